//! The time by which changes are checked. Tests move it on, so that they need not wait.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Nanoseconds on a [`Clock`]. The default is before anything that has happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

/// When something last happened, for many threads to note.
#[derive(Default)]
pub struct Latest(AtomicU64);

pub struct Clock {
    start: Instant,
    skipped_nanos: AtomicU64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { start: Instant::now(), skipped_nanos: 1.into() }
    }
}

impl Clock {
    pub fn now(&self) -> Moment {
        Moment(nanos(self.start.elapsed()) + self.skipped_nanos.load(SeqCst))
    }

    pub fn ago(&self, age: Duration) -> Moment {
        Moment(self.now().0.saturating_sub(nanos(age)))
    }

    /// Acts as if this much time had passed.
    pub fn advance(&self, by: Duration) {
        self.skipped_nanos.fetch_add(nanos(by), SeqCst);
    }
}

impl Moment {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn after(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(nanos(wait)))
    }
}

impl Latest {
    pub fn get(&self) -> Moment {
        Moment(self.0.load(SeqCst))
    }

    pub fn note(&self, moment: Moment) {
        self.0.fetch_max(moment.0, SeqCst);
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
