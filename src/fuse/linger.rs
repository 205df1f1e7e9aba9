//! Keeps a core awake between the requests of a program that makes them one after another.
//!
//! Waking an idle core takes longer than serving a small read, above all in a virtual machine. So
//! while requests follow each other closely, one thread watches for the next instead of sleeping.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::threads::cores;

const PATIENCE: Duration = Duration::from_micros(100);

pub struct Linger {
    /// The connection to the kernel, once there is one.
    device: OnceLock<OwnedFd>,
    /// When the last request was answered. The thread that lingers holds it.
    answered: Mutex<Instant>,
}

impl Linger {
    pub fn new() -> Self {
        Self { device: OnceLock::new(), answered: Mutex::new(Instant::now()) }
    }

    pub fn watch(&self, device: OwnedFd) {
        self.device.get_or_init(|| device);
    }

    /// Call it once a request that `arrived` then has been answered.
    pub fn after(&self, arrived: Instant) {
        let (Some(device), Some(mut answered)) = (self.device.get(), self.answered.try_lock()) else {
            return;
        };
        let followed_closely = arrived.saturating_duration_since(*answered) < 2 * PATIENCE;
        *answered = Instant::now();
        let mut request = libc::pollfd { fd: device.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: one valid entry is passed.
        while followed_closely
            && cores() > 1
            && answered.elapsed() < PATIENCE
            && unsafe { libc::poll(&mut request, 1, 0) } == 0
        {
            // Any thread with real work goes first.
            std::thread::yield_now();
        }
    }
}
