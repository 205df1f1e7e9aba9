//! Fills one window: it is drafted, paid for in one step, and its tasks are taken in turn by as
//! many threads as it has scratch for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicUsize,
    Ordering::{AcqRel, Relaxed},
};

use parking_lot::Mutex;

use super::Services;
use super::cache::KeptChunk;
use super::carry::carry;
use super::copy::{Target, copy};
use super::load::{Loaded, Loader, blame};
use super::memory::{Buffer, Memory, Reservation};
use super::task::{self, Scratch, Task, slot_bytes};
use super::window::{Sources, Window};
use crate::Result;
use crate::change::Receipt;
use crate::clock::Moment;
use crate::error::{Context, contain_panic};
use crate::index::nest::Nest;
use crate::plan::{BYTES_PER_ENTRY, Cut, Leaf, Load, Node, Plan, Transfer};
use crate::source::Chunk;
use crate::threads::{Pool, map_stamps};

const MAX_TASK_ROOM: u64 = 64 << 20;
/// A window may be this large however little room its scratch leaves.
const MIN_WINDOW_ROOM: u64 = 8 << 20;

/// A window that is planned, and not yet paid for.
pub struct Draft {
    pub elements: Range<u64>,
    pub plan: Plan,
    /// The bytes of the tiles that it loads.
    pub cost: u64,
    pub threads: usize,
    tasks: Vec<Task>,
    scratch: Scratch,
}

pub struct Fill {
    draft: Draft,
    /// For each load, its place in the chunk cache if it has one.
    kept: Vec<Option<Arc<KeptChunk>>>,
    next_task: AtomicUsize,
    tasks_left: AtomicUsize,
    /// For each array, what is yet to be shown right by a look at its metadata. For a remote one that
    /// is a request, so the last task to end makes one for all.
    unsettled: Mutex<HashMap<u64, Unsettled>>,
    pub window: Arc<Window>,
    services: Arc<Services>,
    _reservation: Reservation,
}

struct Unsettled {
    leaf: Arc<Leaf>,
    receipts: Vec<Receipt>,
}

/// How large one plan may grow. One row of a transposed join takes a little from every part, and
/// windows of less than a row would open each file for each element.
pub fn plan_entries(node: &Arc<Node>, memory: u64) -> u64 {
    let for_parts =
        node.paths.saturating_mul((node.before_reshape().shape.len() as u64 + 3) * BYTES_PER_ENTRY);
    ((memory / 16).max(4 << 20) + for_parts.min(memory / 2 + (4 << 20))) / BYTES_PER_ENTRY
}

impl Draft {
    /// Plans as much of the start of `elements` as `memory` has room for, with its plan and scratch.
    pub fn new(node: &Arc<Node>, elements: Range<u64>, threads: usize, memory: u64) -> Self {
        let (plan, end) =
            Plan::of_prefix(node, std::slice::from_ref(&elements), Cut::Tiles, plan_entries(node, memory));
        let (tasks, scratch) = task::divide(&plan, threads, (memory / 8 / threads as u64).min(MAX_TASK_ROOM));
        // Decoding one of the largest chunks can take most of the budget.
        let room = (memory - memory / 16).saturating_sub(plan.bytes + scratch.footprint());
        let most = room.max(MIN_WINDOW_ROOM) / plan.element_size as u64;
        if end - elements.start > most {
            return Self::new(node, elements.start..elements.start + most, threads, memory);
        }
        let affordable = (memory / 4 / scratch.footprint().max(1)).max(1) as usize;
        let (threads, cost) = (threads.min(tasks.len()).min(affordable), plan.loads().map(task::cost).sum());
        Self { elements: elements.start..end, plan, tasks, scratch, threads, cost }
    }

    pub fn byte_count(&self) -> u64 {
        (self.elements.end - self.elements.start) * self.plan.element_size as u64
    }

    /// Whether it is a transposition of whole chunks, which would take as much room decoded as it does.
    pub fn only_transposes(&self) -> bool {
        let is_transposed = self.tasks.iter().any(|task| task.side_by_side);
        is_transposed
            && self.cost <= self.byte_count() / 4 * 5
            && self.plan.loads().all(|load| load.leaf().is_coded())
    }

    /// The window, the plan and the scratch.
    pub fn footprint(&self) -> u64 {
        Memory::footprint(self.byte_count())
            + self.plan.bytes
            + self.threads as u64 * self.scratch.footprint()
    }
}

impl Fill {
    /// `began` is from before the kept chunks were looked up.
    pub(super) fn new(
        draft: Draft,
        mut reservation: Reservation,
        kept: Vec<Option<Arc<KeptChunk>>>,
        began: Moment,
        services: &Arc<Services>,
    ) -> Result<Arc<Self>> {
        // Buffers are reused as they are, so a gap in the plan would serve another view's bytes.
        let planned: u64 = draft.plan.loads().map(Load::element_count).sum();
        assert_eq!(planned, draft.elements.end - draft.elements.start, "the plan does not cover its window");
        let bytes = draft.byte_count();
        let (buffer, share) =
            (services.cache.memory.buffer(bytes as usize)?, reservation.split_off(Memory::footprint(bytes)));
        let window = Arc::new(Window::new(
            draft.elements.clone(),
            draft.plan.element_size,
            draft.tasks.len(),
            Sources::new(draft.plan.leaves().map(|leaf| &leaf.tracked), began),
            buffer,
            share,
        ));
        Ok(Arc::new(Self {
            tasks_left: draft.tasks.len().into(),
            unsettled: Mutex::default(),
            draft,
            kept,
            next_task: 0.into(),
            window,
            services: services.clone(),
            _reservation: reservation,
        }))
    }

    pub fn enlist(self: &Arc<Self>, pool: &Pool, threads: usize) {
        for _ in 0..threads {
            let fill = self.clone();
            pool.run(move || fill.work());
        }
    }

    /// Does tasks until none is left to start.
    pub fn work(&self) {
        let mut scratch = None;
        while let Some(task) = self.draft.tasks.get(self.next_task.fetch_add(1, Relaxed)) {
            let failure = contain_panic(|| self.run(task, &mut scratch)).err().map(|error| {
                let hulls = task.loads.clone().flat_map(|n| self.draft.plan.load(n).dest_hulls());
                (hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default(), error)
            });
            let is_last = self.tasks_left.fetch_sub(1, AcqRel) == 1;
            let refusal = contain_panic(|| self.settle(is_last)).err();
            let everything = 0..self.draft.elements.end - self.draft.elements.start;
            self.window.finish_task(refusal.map(|error| (everything, error)).into_iter().chain(failure));
        }
    }

    fn note(&self, leaf: &Arc<Leaf>, receipt: Receipt) {
        if leaf.tracked.is_settled(&receipt) {
            return;
        }
        let mut unsettled = self.unsettled.lock();
        let new = || Unsettled { leaf: leaf.clone(), receipts: Vec::new() };
        let Unsettled { receipts, .. } = unsettled.entry(leaf.tracked.id).or_insert_with(new);
        match receipts.last().and_then(|last| last.and(receipt)) {
            Some(both) => *receipts.last_mut().expect("there is a last") = both,
            None => receipts.push(receipt),
        }
    }

    fn settle(&self, with_remote: bool) -> Result<()> {
        let is_due = |_: &u64, each: &mut Unsettled| with_remote || !each.leaf.remote;
        let unsettled = Vec::from_iter(self.unsettled.lock().extract_if(is_due).map(|(_, entry)| entry));
        let settle = |Unsettled { leaf, receipts }: &Unsettled| {
            receipts.iter().try_for_each(|receipt| leaf.tracked.settle(receipt)).context(|| &leaf.name)
        };
        map_stamps(&unsettled, unsettled.iter().any(|each| each.leaf.remote), settle).map(drop)
    }

    fn run(&self, task: &Task, scratch: &mut Option<Buffer>) -> Result<()> {
        // SAFETY: this is one of the window's tasks, and a plan gives each element to one load.
        let target = unsafe { self.window.target() };
        let mut wanted = Vec::new();
        for (load, kept) in task.loads.clone().map(|n| (self.draft.plan.load(n), self.kept[n].as_deref())) {
            let name = || &load.leaf().name;
            let chunk = match kept.and_then(KeptChunk::get) {
                Some(decoded) if !task.side_by_side => {
                    self.note(load.leaf(), decoded.receipt);
                    carry_whole(load, decoded.bytes(), target).context(name)?;
                    continue;
                }
                _ => load.leaf().locate(load.chunk()).context(name)?,
            };
            wanted.push((load, kept, chunk));
        }
        if wanted.is_empty() {
            return Ok(());
        }
        if !task.side_by_side {
            wanted.sort_by_key(|(load, _, located)| match &located.chunk {
                Chunk::Part { object, bytes, .. } => (load.leaf().id, object.size(), bytes.start),
                _ => (load.leaf().id, 0, 0),
            });
        }

        let room = self.draft.scratch;
        let scratch = match scratch {
            Some(scratch) => scratch,
            None => scratch.insert(self.services.cache.memory.buffer(room.total())?),
        };
        let (slots, rest) = scratch.split_at_mut(room.slots);
        let (stored, workspace) = rest.split_at_mut(room.stored);
        let chunks: Vec<_> = wanted.iter().map(|(.., chunk)| chunk).collect();
        let mut loader = Loader::new(&self.services, stored, workspace);
        let (mut slot, mut waiting) = (0, Vec::<Transfer>::new());
        for (n, &(load, kept, ref chunk)) in wanted.iter().enumerate() {
            let leaf = load.leaf();
            let mut one = || {
                let room = &mut slots[slot..][..leaf.tile_bytes as usize];
                let loaded = match kept {
                    None => {
                        let (loaded, receipt) = loader.load(load, &chunks[n..], room, target)?;
                        self.note(leaf, receipt);
                        loaded
                    }
                    Some(kept) => {
                        let decoded = kept.get_or_load(|| loader.for_keeping(load, &chunks[n..]))?;
                        self.note(leaf, decoded.receipt);
                        match decoded.bytes() {
                            Some(decoded) if task.side_by_side => pack(load, decoded, room, target)?,
                            decoded => return carry_whole(load, decoded, target),
                        }
                    }
                };
                match loaded {
                    Loaded::InPlace => {}
                    Loaded::Absent => carry_whole(load, None, target)?,
                    Loaded::InSlot(mut transfers) if task.side_by_side => {
                        transfers.iter_mut().for_each(|transfer| transfer.shift_source(slot as i64));
                        waiting.extend(transfers);
                        let packed =
                            (load.element_count() as usize * leaf.array.dtype.size()).next_multiple_of(64);
                        slot += if kept.is_some() { packed.min(slot_bytes(load)) } else { slot_bytes(load) };
                    }
                    Loaded::InSlot(transfers) => carry(slots, &transfers, target)?,
                }
                Ok(())
            };
            one().map_err(|error| blame(error, load, chunk))?;
        }
        carry(slots, &merged(waiting), target).context(|| &wanted[0].0.leaf().name)
    }
}

/// Carries a load's elements from a whole decoded chunk, or from the fill value if it is absent.
fn carry_whole(load: Load, decoded: Option<&[u8]>, target: Target) -> Result<()> {
    let leaf = load.leaf();
    let (bytes, frame) = match decoded {
        Some(bytes) => (bytes, leaf.frame(&load.chunk(), bytes.len() as u64)?),
        None => (leaf.fill()?, leaf.constant_frame()),
    };
    carry(bytes, &load.transfers(&frame), target)
}

/// Copies a load's elements out of a kept chunk, close together, to lie beside those of others.
fn pack<'p>(load: Load<'p>, decoded: &[u8], slot: &mut [u8], target: Target) -> Result<Loaded<'p>> {
    let (size, mut packed) = (load.leaf().array.dtype.size(), 0);
    if load.element_count() as usize * size > slot.len() {
        return carry_whole(load, Some(decoded), target).map(|()| Loaded::InPlace);
    }
    let mut transfers = load.transfers(&load.leaf().frame(&load.chunk(), decoded.len() as u64)?);
    for nest in transfers.iter_mut().flat_map(|transfer| &mut transfer.nests) {
        let in_source_order = nest.clone().reversed();
        copy(
            decoded,
            &in_source_order.clone().swapped().packing(size),
            size,
            Target::new(&mut slot[packed..]),
        );
        *nest = Nest { source: packed as i64, ..in_source_order.packing(size).reversed() };
        packed += nest.element_count() * size;
    }
    Ok(Loaded::InSlot(transfers))
}

/// Makes the tiles that lie side by side one more loop of their nests.
fn merged(mut transfers: Vec<Transfer>) -> Vec<Transfer> {
    transfers.dedup_by(|next, kept| {
        let alike = next.conversions == kept.conversions;
        if alike {
            kept.nests.append(&mut next.nests);
        }
        alike
    });
    transfers.into_iter().map(|each| Transfer { nests: Nest::fold(each.nests), ..each }).collect()
}
