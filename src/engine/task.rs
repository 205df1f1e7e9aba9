//! Groups a plan's loads into tasks, each a worthwhile amount of work for one thread.

use std::ops::Range;

use super::memory::Memory;
use crate::plan::{Load, Plan};

/// Small tiles are grouped until they make this much, so that their reads can be merged.
const LOCAL_TASK_BYTES: u64 = 256 << 10;
const REMOTE_TASK_BYTES: u64 = 4 << 20;
const MAX_LOCAL_LOADS: usize = 64;
/// Tiles that start within this many bytes of each other in the output write to the same cache
/// lines. If they have enough elements, they are decoded side by side and transposed together.
const INTERLEAVE_BYTES: u64 = 128;
const INTERLEAVE_ELEMENTS: u64 = 1024;
/// The least that a tile counts for, since finding and fetching it is work too.
const LOCAL_TILE_COST: u64 = 4 << 10;
const REMOTE_TILE_COST: u64 = 128 << 10;

pub struct Task {
    pub loads: Range<usize>,
    pub side_by_side: bool,
}

/// The parts of a thread's scratch buffer, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Scratch {
    pub slots: usize,
    pub stored: usize,
    pub workspace: usize,
}

impl Scratch {
    pub fn total(self) -> usize {
        self.slots + self.stored + self.workspace
    }

    pub fn footprint(self) -> u64 {
        Memory::footprint(self.total() as u64)
    }

    fn make_room_for(&mut self, plan: &Plan, task: &Task) {
        let loads = task.loads.clone().map(|n| plan.load(n));
        let slots = loads.clone().map(slot_bytes);
        self.slots = self.slots.max(if task.side_by_side { slots.sum() } else { slots.max().unwrap_or(0) });
        let mut merged = 0;
        for leaf in loads.map(Load::leaf).filter(|leaf| leaf.is_fetched_whole()) {
            let (codecs, decoded) = (&leaf.array.codecs, leaf.tile_bytes as usize);
            let stored = codecs.stored_bound(decoded);
            merged = (merged + stored)
                .min(if leaf.remote { REMOTE_TASK_BYTES } else { LOCAL_TASK_BYTES } as usize);
            self.stored = self.stored.max(stored.max(merged).next_multiple_of(64));
            self.workspace = self.workspace.max(codecs.workspace(decoded));
        }
    }
}

/// The room for one loaded tile, which ends on a cache line.
pub fn slot_bytes(load: Load) -> usize {
    load.leaf().tile_bytes.next_multiple_of(64) as usize
}

/// The work that loading a tile is, in bytes.
pub fn cost(load: Load) -> u64 {
    let leaf = load.leaf();
    let least = if leaf.remote { REMOTE_TILE_COST } else { LOCAL_TILE_COST };
    // Of an uncompressed tile, only the stretches around its elements are read.
    let loaded = if leaf.is_coded() {
        leaf.tile_bytes
    } else {
        leaf.tile_bytes.min(load.element_count().saturating_mul(least))
    };
    loaded.max(least)
}

/// Tasks for `threads` threads, and the scratch that each thread needs. `room` bounds what one
/// task holds at once.
pub fn divide(plan: &Plan, threads: usize, room: u64) -> (Vec<Task>, Scratch) {
    let (mut tasks, mut scratch, mut start) = (Vec::new(), Scratch::default(), 0);
    let (count, size) = (plan.load_count(), plan.element_size as u64);
    let fair_share = count.div_ceil(threads);
    while start < count {
        let (first, leaf) = (plan.load(start), plan.load(start).leaf());
        let leading = |limit: u64, most: usize, belongs: &dyn Fn(Load) -> bool| {
            let mut bytes = slot_bytes(first) as u64;
            let fits = |load: &Load| {
                bytes += slot_bytes(*load) as u64;
                bytes <= limit && belongs(*load)
            };
            1 + (start + 1..count.min(start + most)).map(|n| plan.load(n)).take_while(fits).count()
        };
        // A remote task waits for each of its tiles in turn, so it takes several only if their requests merge.
        let interleaved = match leaf.remote || first.element_count() < INTERLEAVE_ELEMENTS {
            true => 1,
            false => leading(room, count, &|load| (load.dest() - first.dest()) * size < INTERLEAVE_BYTES),
        };
        let len = match interleaved {
            2.. => interleaved,
            _ if !leaf.remote => {
                leading(LOCAL_TASK_BYTES, fair_share.min(MAX_LOCAL_LOADS), &|load| !load.leaf().remote)
            }
            _ if leaf.is_fetched_whole() && leaf.array.is_packed => {
                leading(REMOTE_TASK_BYTES.min(room), fair_share, &|load| load.leaf().id == leaf.id)
            }
            _ => 1,
        };
        scratch.make_room_for(
            plan,
            tasks.push_mut(Task { loads: start..start + len, side_by_side: interleaved > 1 }),
        );
        start += len;
    }
    (tasks, scratch)
}
