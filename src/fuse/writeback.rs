//! Pages that mappings have changed. The kernel sends them in the background, and most kernels
//! let `munmap` and `syncfs` return before they have been answered.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// The kernel sends what it has queued as fast as it is answered, so this long a pause is its end.
const QUIET: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Writeback(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    begun: u64,
    ended: u64,
}

/// A request that is still to be answered.
pub struct Pending(Arc<Writeback>);

impl Writeback {
    pub fn begin(self: &Arc<Self>) -> Pending {
        self.0.lock().begun += 1;
        Pending(self.clone())
    }

    /// Waits for the pages that are on their way.
    pub fn wait(&self) {
        loop {
            let ended = self.0.lock().ended;
            std::thread::sleep(QUIET);
            if self.0.lock().begun == ended {
                return;
            }
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.0.lock().ended += 1;
    }
}
