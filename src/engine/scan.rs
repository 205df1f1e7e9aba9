//! Tells readers that go in order from the rest, by their offsets alone: one scan may use many
//! handles and files, and one handle may serve many scans. A scan may also run backwards, which is
//! how glibc often copies a mapping.

use std::ops::Range;
use std::time::Instant;

use parking_lot::Mutex;

use super::cache::LIVE;

/// A reader that has got this far in order is taken to go on.
const ESTABLISHED_BYTES: u64 = 512 << 10;
/// How far out of order the kernel's requests for one scan may arrive.
pub const DISORDER_BYTES: u64 = 4 << 20;
/// So many steps back, with none forward, are not disorder.
const RETREATS: u64 = 4;
const REMEMBERED: usize = 128;

pub struct Scans {
    trails: Mutex<Vec<Trail>>,
    /// Touching this much in order also establishes a scan, however little it yields.
    established_cost: u64,
}

/// Reads that have followed each other.
#[derive(Clone)]
pub struct Trail {
    stream: u64,
    /// Where it began, which names it.
    start: u64,
    /// The ends of what it has covered.
    lowest: u64,
    highest: u64,
    /// The bytes that it has read.
    pub served: u64,
    /// The bytes of the tiles that its reads touched, where they found no window.
    pub cost: u64,
    pub is_scan: bool,
    advances: u64,
    /// Steps back since the last advance.
    retreats: u64,
    finished: bool,
    used: Instant,
}

impl Scans {
    pub fn new(established_cost: u64) -> Self {
        Self { trails: Mutex::default(), established_cost }
    }

    /// Adds a read to the trail that it continues, or starts one.
    pub fn follow(&self, stream: u64, bytes: &Range<u64>, stream_len: u64) -> Trail {
        let (mut trails, used) = (self.trails.lock(), Instant::now());
        let distance = |trail: &Trail| {
            trail.highest.abs_diff(bytes.start).min(if bytes.end == trail.lowest { 0 } else { u64::MAX })
        };
        let near = |trail: &&mut Trail| {
            trail.stream == stream && distance(trail) <= trail.served.min(DISORDER_BYTES)
        };
        let trail = match trails.iter_mut().filter(near).min_by_key(|trail| distance(trail)) {
            Some(trail) => trail,
            None => {
                if trails.len() == REMEMBERED {
                    let oldest = (0..REMEMBERED).min_by_key(|&n| (trails[n].is_live(used), trails[n].used));
                    trails.swap_remove(oldest.unwrap_or(0));
                }
                let start = bytes.start;
                trails.push_mut(Trail {
                    stream,
                    start,
                    lowest: start,
                    highest: start,
                    retreats: 0,
                    served: 0,
                    cost: 0,
                    is_scan: false,
                    advances: 0,
                    finished: false,
                    used,
                })
            }
        };
        // Reading one place again and again is no progress.
        trail.advances += u64::from(bytes.end > trail.highest);
        trail.retreats = if bytes.end > trail.highest {
            0
        } else {
            trail.retreats + u64::from(bytes.start < trail.lowest)
        };
        (trail.lowest, trail.highest) = (trail.lowest.min(bytes.start), trail.highest.max(bytes.end));
        trail.served = (trail.served + (bytes.end - bytes.start)).min(trail.highest - trail.lowest);
        trail.is_scan |= trail.served >= ESTABLISHED_BYTES;
        (trail.finished, trail.used) =
            (trail.position() == if trail.is_backward() { 0 } else { stream_len }, used);
        trail.clone()
    }

    pub fn add_cost(&self, trail: &mut Trail, cost: u64) {
        trail.cost = trail.cost.saturating_add(cost);
        trail.is_scan |= trail.advances > 1 && trail.cost >= self.established_cost;
        if let Some(kept) = self.trails.lock().iter_mut().find(|kept| kept.is(trail)) {
            kept.cost = kept.cost.saturating_add(cost);
            kept.is_scan |= trail.is_scan;
        }
    }

    /// How many scans share the budget, counting the reader of `trail`.
    pub fn sharing_with(&self, trail: &Trail) -> u64 {
        let now = Instant::now();
        1 + self.trails.lock().iter().filter(|each| each.is_live(now) && !each.is(trail)).count() as u64
    }

    /// Where each live scan of a stream has got to.
    pub fn positions(&self, stream: u64) -> Vec<u64> {
        let (trails, now) = (self.trails.lock(), Instant::now());
        trails
            .iter()
            .filter(|trail| trail.stream == stream && trail.is_live(now))
            .map(Trail::position)
            .collect()
    }
}

impl Trail {
    pub fn is_backward(&self) -> bool {
        self.retreats >= RETREATS
    }

    pub fn position(&self) -> u64 {
        if self.is_backward() { self.lowest } else { self.highest }
    }

    fn is(&self, other: &Self) -> bool {
        (self.stream, self.start) == (other.stream, other.start)
    }

    fn is_live(&self, now: Instant) -> bool {
        self.is_scan && !self.finished && now - self.used < LIVE
    }
}
