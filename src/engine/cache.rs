//! What is kept between reads: windows for scans, and decoded chunks for small reads. Both give
//! way, least recently used first, when the budget is needed.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::load::Decoded;
use super::memory::{Memory, Reservation};
use super::window::Window;
use crate::Result;
use crate::change::{Receipt, Timeline};
use crate::clock::Moment;
use crate::plan::{Load, TileId};

/// A window used this recently may have a request on its way, and yields to nothing.
const IN_USE: Duration = Duration::from_millis(20);
/// A window used this recently belongs to a live scan, and yields only to a read that must have room.
pub const LIVE: Duration = Duration::from_secs(2);
const ABANDONED: Duration = Duration::from_secs(30);
/// What a kept chunk takes besides its bytes.
const CHUNK_OVERHEAD: u64 = 256;

pub struct Cache {
    pub memory: Arc<Memory>,
    /// In the order of their first elements.
    windows: Mutex<Vec<Shelved>>,
    chunks: Mutex<LruCache<TileId, (Arc<KeptChunk>, Instant)>>,
    /// Held by the one reader that is waiting for room, so that a large request is not starved.
    turn: Mutex<()>,
}

struct Shelved {
    stream: u64,
    window: Arc<Window>,
    used: Instant,
    /// Whether a read has reached its end.
    passed: bool,
}

/// A place for one decoded chunk, which the first to need it fills.
pub struct KeptChunk {
    decoded: OnceLock<Decoded>,
    /// No later than its reading began.
    began: Moment,
    loading: Mutex<()>,
    /// Kept only to get it from one window to the next.
    in_transit: bool,
    _reservation: Reservation,
}

impl KeptChunk {
    pub fn get(&self) -> Option<&Decoded> {
        self.decoded.get()
    }

    /// A failure is not kept, so a chunk that is repaired reads again.
    pub fn get_or_load(&self, load: impl FnOnce() -> Result<Decoded>) -> Result<&Decoded> {
        let _loading = self.loading.lock();
        match self.get() {
            Some(decoded) => Ok(decoded),
            None => load().map(|decoded| self.decoded.get_or_init(|| decoded)),
        }
    }

    fn receipt(&self) -> Option<&Receipt> {
        self.get().map(|decoded| &decoded.receipt)
    }
}

impl Cache {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self {
            memory,
            windows: Mutex::default(),
            chunks: Mutex::new(LruCache::unbounded()),
            turn: Mutex::default(),
        }
    }

    /// Waits for room. The caller must hold no reservation, and nothing that does.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        let _turn = self.turn.lock();
        loop {
            match self.make_room(bytes, LIVE).or_else(|| self.make_room(bytes, IN_USE)) {
                Some(reservation) => return reservation,
                None => self.memory.wait_for_room(bytes, IN_USE / 4),
            }
        }
    }

    /// For what is only nice to have.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        self.make_room(bytes, LIVE)
    }

    /// Whether some reader is asking for room.
    pub fn is_contended(&self) -> bool {
        self.turn.is_locked()
    }

    /// The window that holds the start of `elements`, which counts as a use of it.
    pub fn window(&self, stream: u64, elements: &Range<u64>, timeline: &Timeline) -> Option<Arc<Window>> {
        let mut windows = self.windows.lock();
        let shelved = windows
            .iter_mut()
            .find(|each| each.stream == stream && each.window.elements.contains(&elements.start))?;
        if !shelved.window.sources.are_unchanged(timeline) {
            drop(windows);
            self.drop_windows(|each| !each.window.sources.are_unchanged(timeline));
            return None;
        }
        shelved.used = Instant::now();
        shelved.passed |= elements.end >= shelved.window.elements.end;
        Some(shelved.window.clone())
    }

    /// The unbroken line of windows that leads on from `at`: where it stops, its bytes and its tasks.
    pub fn ahead(&self, stream: u64, mut at: u64, backward: bool) -> (u64, u64, usize) {
        let (mut windows, mut bytes, mut tasks, now) = (self.windows.lock(), 0, 0, Instant::now());
        let count = windows.len();
        for n in 0..count {
            let each = &mut windows[if backward { count - 1 - n } else { n }];
            let Range { start, end } = each.window.elements;
            let (near, far) = if backward { (end, start) } else { (start, end) };
            if each.stream == stream && near == at {
                (at, bytes, tasks) = (far, bytes + each.window.byte_count(), tasks + each.window.tasks);
                each.used = now;
            }
        }
        (at, bytes, tasks)
    }

    /// The part of `elements` around `at` that no window holds.
    pub fn gap(&self, stream: u64, elements: Range<u64>, at: u64) -> Range<u64> {
        let windows = self.windows.lock();
        let taken = windows.iter().filter(|each| each.stream == stream).map(|each| &each.window.elements);
        taken.fold(elements, |gap, taken| {
            if taken.end <= at {
                gap.start.max(taken.end)..gap.end
            } else {
                gap.start..gap.end.min(taken.start)
            }
        })
    }

    pub fn shelve(&self, stream: u64, window: &Arc<Window>, passed: bool) {
        let mut windows = self.windows.lock();
        let place = windows.partition_point(|each| each.window.elements.start < window.elements.start);
        windows.insert(place, Shelved { stream, window: window.clone(), used: Instant::now(), passed });
    }

    /// Drops the windows that have been read to their end and that `is_behind` every reader.
    pub fn retire(&self, stream: u64, is_behind: impl Fn(&Window) -> bool) {
        self.drop_windows(|each| each.stream == stream && each.passed && is_behind(&each.window));
    }

    /// Gives back what no reader is likely to want.
    pub fn tidy(&self) {
        self.drop_windows(|each| {
            Arc::strong_count(&each.window) == 1
                && each.used.elapsed() > if each.passed { LIVE } else { ABANDONED }
        });
        self.memory.shed_spares(LIVE);
    }

    /// A chunk that is kept already. With `last_use`, one that is only in transit is let go.
    pub fn chunk(&self, load: Load, last_use: bool) -> Option<Arc<KeptChunk>> {
        let key = load.cache_key();
        let mut chunks = self.chunks.lock();
        let (chunk, used) = chunks.get_mut(&key)?;
        *used = Instant::now();
        if !load.leaf().tracked.holds_good(chunk.receipt(), chunk.began) {
            chunks.pop(&key);
            return None;
        }
        if last_use && chunk.in_transit {
            chunks.pop(&key).map(|(chunk, _)| chunk)
        } else {
            Some(chunk.clone())
        }
    }

    pub fn room_for_chunk(bytes: u64) -> u64 {
        Memory::footprint(bytes) + CHUNK_OVERHEAD
    }

    /// A chunk's place in the cache, made now if there is room.
    pub fn keep_chunk(&self, load: Load, in_transit: bool, began: Moment) -> Option<Arc<KeptChunk>> {
        self.chunk(load, false).or_else(|| {
            let _reservation = self.try_reserve(Self::room_for_chunk(load.leaf().tile_bytes))?;
            let (decoded, loading) = <_>::default();
            let chunk = Arc::new(KeptChunk { decoded, began, loading, in_transit, _reservation });
            let mut chunks = self.chunks.lock();
            let (kept, _) = chunks.get_or_insert(load.cache_key(), || (chunk.clone(), Instant::now()));
            // Another reader's may have slipped in, from before a change.
            Some(if load.leaf().tracked.holds_good(kept.receipt(), kept.began) {
                kept.clone()
            } else {
                chunk
            })
        })
    }

    fn make_room(&self, bytes: u64, idle: Duration) -> Option<Reservation> {
        loop {
            if let Some(reservation) = self.memory.try_reserve(bytes) {
                return Some(reservation);
            }
            self.evict(idle)?;
        }
    }

    /// Drops the oldest chunk or window that nobody holds. What a scan needs must have been `idle`.
    fn evict(&self, idle: Duration) -> Option<()> {
        let (mut windows, mut chunks) = (self.windows.lock(), self.chunks.lock());
        let free = |each: &Shelved| Arc::strong_count(&each.window) == 1 && each.used.elapsed() > idle;
        let window =
            windows.iter().enumerate().filter(|(_, each)| free(each)).map(|(n, each)| (each.used, n)).min();
        let chunk = chunks.iter().rev().find(|(_, (chunk, used))| {
            Arc::strong_count(chunk) == 1 && (!chunk.in_transit || used.elapsed() > idle)
        });
        let evicted = match (window, chunk.map(|(tile, (_, used))| (*used, *tile))) {
            (window, Some((used, tile))) if window.is_none_or(|window| used < window.0) => {
                (None, chunks.pop(&tile))
            }
            (window, _) => (Some(windows.remove(window?.1)), None),
        };
        drop((windows, chunks, evicted));
        Some(())
    }

    fn drop_windows(&self, unwanted: impl Fn(&Shelved) -> bool) {
        // Unmapping is slow, so it happens after the lock is released.
        let dropped: Vec<_> = self.windows.lock().extract_if(.., |each| unwanted(each)).collect();
        drop(dropped);
    }
}
