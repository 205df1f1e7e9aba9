//! What follows when a source changes. Three things may, and they are kept apart:
//!
//! | | changes when | decides |
//! |---|---|---|
//! | identity | another file or store takes the name | whether open files go on |
//! | layout | shape, type, chunking or packing differ | the same, unless it only grew |
//! | content | a chunk's stamp differs | what is cached of that chunk, and the mtime |
//!
//! A [`Tracked`] array holds all three for one stored array. It knows nothing of views.

mod ledger;
mod sweep;
mod tracked;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

pub use self::sweep::{Contents, Scope, sweep};
pub use self::tracked::{Located, Receipt, Tracked};
use crate::clock::{Latest, Moment};
use crate::store::{Dating, Shared};

/// For how long an `open` relies on a check. With the check's own time it stays under a second.
pub const FRESH_AT_OPEN: Duration = Duration::from_millis(800);
/// The kernel keeps what a lookup says for as long again.
pub const FRESH_AT_LOOKUP: Duration = Duration::from_millis(400);
/// Remote stamps cost a request each, so they are relied on for longer.
const FRESH_IF_REMOTE: Duration = Duration::from_secs(55);

const MIN_LEDGER_BYTES: u64 = 8 << 20;

/// When things last happened anywhere in a mount.
pub struct Timeline {
    pub shared: Arc<Shared>,
    pub started: SystemTime,
    /// When something cached was last found to be out of date.
    pub outdated: Latest,
    /// When an array was last found to have been replaced.
    pub retired: Latest,
    /// When the mount last wrote to a source.
    saved: Latest,
    last_open: Mutex<SystemTime>,
    /// How many more stamps the ledgers may hold.
    ledger_room: AtomicI64,
    /// The part of that which is only for batches.
    batch_room: i64,
}

/// Which earlier checks still count: those that ended at or after these moments.
#[derive(Clone, Copy)]
pub struct Trust {
    pub local: Moment,
    pub remote: Moment,
}

impl Timeline {
    pub fn new(shared: &Arc<Shared>, memory: u64) -> Arc<Self> {
        let started = SystemTime::now();
        let stamps = Self::room_for_ledgers(memory).max(MIN_LEDGER_BYTES) / ledger::BYTES_PER_STAMP;
        Arc::new(Self {
            shared: shared.clone(),
            started,
            outdated: Latest::default(),
            retired: Latest::default(),
            saved: Latest::default(),
            last_open: Mutex::new(started),
            ledger_room: AtomicI64::new(stamps as i64),
            batch_room: stamps as i64 / 3,
        })
    }

    pub fn room_for_ledgers(memory: u64) -> u64 {
        memory / 32
    }

    pub fn now(&self) -> Moment {
        self.shared.clock.now()
    }

    /// For checks of what sources are and how they are laid out. Saving changes neither.
    pub fn trust_in_layouts(&self, age: Duration) -> Trust {
        self.trust(age, self.retired.get())
    }

    pub fn trust_in_contents(&self, age: Duration) -> Trust {
        self.trust(age, self.saved.get())
    }

    fn trust(&self, age: Duration, not_before: Moment) -> Trust {
        let clock = &self.shared.clock;
        Trust { local: clock.ago(age).max(not_before), remote: clock.ago(age.max(FRESH_IF_REMOTE)) }
    }

    pub fn note_open(&self) {
        *self.last_open.lock() = SystemTime::now();
    }

    /// The mtime of data that has not changed since the mount began.
    pub fn first_date(&self, dating: Dating) -> SystemTime {
        let unknown = dating.is_partial.then_some(self.started);
        dating.latest.max(unknown).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The mtime after a change. The change's own time is what the next mount will find too. But if
    /// a file was opened since then, a copy of its old bytes may be newer, and must not stay so.
    pub fn next_date(&self, previous: SystemTime, changed: Option<SystemTime>) -> SystemTime {
        let floor = previous.max(*self.last_open.lock());
        let found = || SystemTime::now().max(floor + Duration::from_nanos(1));
        changed.filter(|&changed| changed > floor).unwrap_or_else(found)
    }

    fn take_ledger_room(&self, is_for_batch: bool) -> bool {
        let floor = if is_for_batch { 0 } else { self.batch_room };
        self.ledger_room.fetch_update(Relaxed, Relaxed, |room| (room > floor).then(|| room - 1)).is_ok()
    }

    fn return_ledger_room(&self, stamps: usize) {
        self.ledger_room.fetch_add(stamps as i64, Relaxed);
    }
}
