//! For how long a request is sent again.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::{Origin, Url};

use super::transport::{Fault, STALL_TIMEOUT};
use crate::{Result, ensure, err};

const RETRY_FOR: Duration = Duration::from_secs(20);
/// The waits that a server asks for come on top, up to this in all.
const MAX_ASKED_WAIT: Duration = Duration::from_secs(120);
/// A host that has never been reached is more likely misspelt than down.
const RETRY_FIRST_CONTACT_FOR: Duration = Duration::from_secs(1);
/// The engine and the kernel both ask again at once for what failed. A request that follows this
/// closely on one that was given up meets the same fault, which has had its time to pass.
const SAME_FAULT_WITHIN: Duration = Duration::from_secs(3);
/// With this many paths given up at once, the fault is taken to be the host's.
const OUTAGE_PATHS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct History {
    reached: bool,
    has_served: bool,
    /// When each path was last given up on, if that was a moment ago.
    given_up: HashMap<String, Instant>,
}

impl History {
    fn of_host(url: &Url) -> Arc<Mutex<Self>> {
        static HOSTS: LazyLock<Mutex<HashMap<Origin, Arc<Mutex<History>>>>> = LazyLock::new(Mutex::default);
        HOSTS.lock().entry(url.origin()).or_default().clone()
    }

    /// Whether this path, or the whole host, has only just failed for as long as retries last.
    fn is_hopeless(&mut self, path: &str) -> bool {
        self.given_up.retain(|_, when| when.elapsed() < SAME_FAULT_WITHIN);
        let outage_paths = if self.has_served { OUTAGE_PATHS } else { 1 };
        self.given_up.contains_key(path) || self.given_up.len() >= outage_paths
    }
}

/// The attempts at one request.
pub struct Attempts<'a> {
    history: Arc<Mutex<History>>,
    path: &'a str,
    hopeless: bool,
    failing_since: Option<Instant>,
    pause: Duration,
    /// What the server has asked for so far.
    asked: Duration,
}

impl<'a> Attempts<'a> {
    pub fn at(url: &'a Url) -> Self {
        let (history, path) = (History::of_host(url), url.path());
        let hopeless = history.lock().is_hopeless(path);
        Self { history, path, hopeless, failing_since: None, pause: FIRST_PAUSE, asked: Duration::ZERO }
    }

    /// `None` comes after a pause, and means that another attempt is due.
    pub async fn make<T>(&mut self, attempt: impl Future<Output = Result<T, Fault>>) -> Result<Option<T>> {
        let fault = match attempt.await {
            Ok(value) => {
                let mut history = self.history.lock();
                (history.reached, history.has_served) = (true, true);
                return Ok(Some(value));
            }
            Err(fault) => fault,
        };
        let asked = if let Fault::Busy(_, wait) = fault { wait } else { Duration::ZERO };
        let left = self.time_left_after(fault)?;
        // The jitter keeps requests that failed together from returning together.
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0).min(left).max(asked)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(None)
    }

    fn time_left_after(&mut self, fault: Fault) -> Result<Duration> {
        let (mut history, now) = (self.history.lock(), Instant::now());
        history.reached |= !matches!(fault, Fault::Unreachable(_));
        let (error, since) = match fault {
            Fault::Lasting(error) => return Err(error),
            Fault::Busy(error, wait) => {
                self.asked = self.asked.saturating_add(wait);
                ensure!(
                    self.asked <= MAX_ASKED_WAIT,
                    "{error}, and asks for a wait of {:?} in all, past the limit of {MAX_ASKED_WAIT:?}",
                    self.asked
                );
                (error, now)
            }
            Fault::Passing(error) | Fault::Unreachable(error) => (error, now),
            Fault::Stalled => (err!("timed out after {STALL_TIMEOUT:?} of silence"), now - STALL_TIMEOUT),
        };
        let patience = if history.reached { RETRY_FOR + self.asked } else { RETRY_FIRST_CONTACT_FOR };
        let left = patience.saturating_sub(now - *self.failing_since.get_or_insert(since));
        if left.is_zero() {
            history.given_up.insert(self.path.into(), now);
        }
        if self.hopeless || history.is_hopeless(self.path) {
            return Err(error.context(format_args!("gave up after {patience:?} of retries")));
        }
        log::debug!("retrying: {error}");
        Ok(left)
    }
}
