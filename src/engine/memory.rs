//! The one memory budget, and the buffers that it pays for.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::pages::{HUGE_PAGE, LARGEST_SMALL_PAGE, Pages};
use crate::Result;
use crate::store::Resident;

/// Smaller buffers come from the allocator.
const MAPPED_FROM: u64 = LARGEST_SMALL_PAGE as u64;
/// Smaller buffers share huge pages, and so are mapped several at a time.
const SHARED_PAGES_BELOW: u64 = 8 << 20;
/// Fresh pages cost more than most decoding, so this much is kept for reuse.
const MAX_SPARE: u64 = 128 << 20;
/// How far the heap and the mappings may pass the limit together, before one makes way for the other.
const SLACK: u64 = 8 << 20;

pub struct Memory {
    /// Before what descriptions take of it.
    whole: u64,
    resident: Arc<Resident>,
    ledger: Mutex<Ledger>,
    released: Condvar,
}

#[derive(Default)]
struct Ledger {
    reserved: u64,
    /// Bytes in buffers, spare ones included.
    allocated: u64,
    /// Bytes that have gone back to the allocator since it was last trimmed.
    freed: u64,
    /// Oldest first.
    spare: Vec<(Pages, Instant)>,
}

/// A share of the budget, given back when dropped.
pub struct Reservation {
    memory: Arc<Memory>,
    bytes: u64,
}

/// Bytes that hold whatever their last user left.
pub struct Buffer {
    storage: Storage,
    len: usize,
    memory: Arc<Memory>,
}

enum Storage {
    Heap(Vec<u8>),
    Mapped(Pages),
}

impl Memory {
    pub fn new(whole: u64, resident: &Arc<Resident>) -> Arc<Self> {
        Arc::new(Self {
            whole,
            resident: resident.clone(),
            ledger: Mutex::default(),
            released: Condvar::new(),
        })
    }

    /// What a buffer of `len` bytes really takes. Few sizes exist, so that spare buffers fit again.
    pub fn footprint(len: u64) -> u64 {
        let unit = match len {
            ..MAPPED_FROM => 1,
            MAPPED_FROM..SHARED_PAGES_BELOW => MAPPED_FROM.max(len.next_power_of_two() / 16),
            _ => HUGE_PAGE.max(len.next_power_of_two() / 32),
        };
        len.next_multiple_of(unit)
    }

    fn limit(&self) -> u64 {
        self.whole - self.resident.within_budget()
    }

    pub fn in_use(&self) -> u64 {
        self.ledger.lock().reserved
    }

    /// Asking for more than there is takes all of it, so that any one job can run.
    pub fn try_reserve(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        let limit = self.limit();
        let bytes = bytes.min(limit);
        let mut ledger = self.ledger.lock();
        (ledger.reserved + bytes <= limit).then(|| {
            ledger.reserved += bytes;
            Reservation { memory: self.clone(), bytes }
        })
    }

    pub fn wait_for_room(&self, bytes: u64, patience: Duration) {
        let full = |ledger: &mut Ledger| ledger.reserved + bytes.min(self.limit()) > self.limit();
        self.released.wait_while_for(&mut self.ledger.lock(), full, patience);
    }

    /// The caller holds a reservation for its [`footprint`](Self::footprint).
    pub fn buffer(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        let size = Self::footprint(len as u64);
        let buffer = |storage| Buffer { storage, len, memory: self.clone() };
        let mut ledger = self.ledger.lock();
        if size < MAPPED_FROM {
            ledger.allocated += size;
            let surplus = ledger.shed(|ledger| ledger.allocated > self.limit() + SLACK);
            drop((ledger, surplus));
            return Ok(buffer(Storage::Heap(vec![0; len])));
        }
        if let Some(fitting) = ledger.spare.iter().rposition(|(map, _)| map.len() as u64 == size) {
            return Ok(buffer(Storage::Mapped(ledger.spare.remove(fitting).0)));
        }
        // Small pages would cost a fault each, so small buffers are cut from huge ones.
        let several = if size.is_multiple_of(HUGE_PAGE) { 1 } else { (self.limit() / 16 / size).clamp(1, 8) };
        let region = (several * size).next_multiple_of(HUGE_PAGE);
        let surplus = ledger.shed(|ledger| ledger.allocated + region > self.limit());
        let is_crowded = ledger.freed > SLACK && ledger.allocated + ledger.freed + region > self.limit();
        ledger.freed = if is_crowded { 0 } else { ledger.freed };
        drop((ledger, surplus));
        if is_crowded {
            trim_heap();
        }
        let mut rest = Pages::map(region as usize)?;
        let first = rest.split_front(size as usize);
        let (mut ledger, now, others) = (self.ledger.lock(), Instant::now(), (region / size - 1) as usize);
        let place = ledger.spare.len();
        for _ in 0..others {
            ledger.spare.insert(place, (rest.split_front(size as usize), now));
        }
        // What is left over stays mapped too, or its huge page would be lost to its neighbour.
        ledger.spare.extend((!rest.is_empty()).then_some((rest, now)));
        ledger.allocated += region;
        Ok(buffer(Storage::Mapped(first)))
    }

    /// Gives buffers that nobody has wanted for a while back to the system.
    pub fn shed_spares(&self, idle: Duration) {
        let surplus = self.ledger.lock().shed(|ledger| ledger.spare[0].1.elapsed() > idle);
        drop(surplus);
    }
}

impl Ledger {
    /// Takes out the oldest spare buffers while `too_many`, to be unmapped outside the lock.
    fn shed(&mut self, too_many: impl Fn(&Self) -> bool) -> Vec<Pages> {
        let mut surplus = Vec::new();
        while !self.spare.is_empty() && too_many(self) {
            let (map, _) = self.spare.remove(0);
            self.allocated -= map.len() as u64;
            surplus.push(map);
        }
        surplus
    }
}

impl Reservation {
    pub fn split_off(&mut self, bytes: u64) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { memory: self.memory.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.ledger.lock().reserved -= self.bytes;
        self.memory.released.notify_all();
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Mapped(map) => &map[..self.len],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Mapped(map) => &mut map[..self.len],
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let storage = std::mem::replace(&mut self.storage, Storage::Heap(Vec::new()));
        let mut ledger = self.memory.ledger.lock();
        let Storage::Mapped(map) = storage else {
            ledger.allocated -= self.len as u64;
            ledger.freed += self.len as u64;
            return;
        };
        ledger.spare.push((map, Instant::now()));
        let surplus = ledger
            .shed(|ledger| ledger.spare.iter().map(|(map, _)| map.len() as u64).sum::<u64>() > MAX_SPARE);
        drop((ledger, surplus));
    }
}

/// Gives the allocator's free pages back to the system.
fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and locks each heap.
    unsafe {
        libc::malloc_trim(0);
    }
}
