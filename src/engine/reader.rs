//! One read on its way through the engine: whether it gets a window, how large, and how many more
//! are filled ahead of it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::cache::Cache;
use super::fill::{Draft, Fill};
use super::memory::Reservation;
use super::scan::{DISORDER_BYTES, Trail};
use super::window::{Segment, Segments, Window};
use super::{Engine, Stream, task};
use crate::Result;
use crate::error::ErrorKind;
use crate::plan::{Load, TileId};
use crate::store::retrying;
use crate::threads::Place;

/// A window that may be any size is about this large, so that it is read while still in the
/// processor's cache, or smaller where that would take more than `WINDOW_COST` of decoding.
pub const WINDOW_BYTES: u64 = 2 << 20;
pub const WINDOW_COST: u64 = 32 << 20;
/// A scan earns a window that is this many times what it has cost so far.
const WINDOW_CREDIT: u64 = 8;
/// A window of fewer rows than this may use too little of each cache line of a kept chunk.
const ROWS_PER_WINDOW: u64 = 24;
/// A local scan is read ahead of once it has come this far.
const READ_AHEAD_FROM: u64 = 2 << 20;
/// Less work than this is not worth waking another thread for.
const PARALLEL_COST: u64 = 512 << 10;

pub struct Reader<'a> {
    engine: &'a Engine,
    cache: &'a Cache,
    stream: &'a Stream,
    trail: Trail,
}

/// What a view's last windows and misses say about its next window.
#[derive(Default)]
pub struct Pacing {
    /// The number of elements to aim for.
    target: u64,
    /// Where the band of the last miss starts, and what the misses in a row there have cost.
    band: u64,
    spent_in_band: u64,
    /// For a view that is better held as chunks: what they take, and the most elements in a window.
    held_as_chunks: Option<(u64, u64)>,
}

/// A window, and who else may read from it.
enum Found {
    Shelved(Arc<Window>),
    Private(Arc<Window>),
}

impl<'a> Reader<'a> {
    pub fn new(engine: &'a Engine, stream: &'a Stream, bytes: &Range<u64>) -> Self {
        let trail = engine.scans.follow(stream.id, bytes, stream.node.byte_count());
        Self { engine, cache: &engine.services.cache, stream, trail }
    }

    pub fn read(mut self, mut bytes: Range<u64>) -> Result<Segments> {
        let (size, mut out) = (self.stream.element_size(), Segments::default());
        while !bytes.is_empty() {
            let elements = bytes.start / size..bytes.end.div_ceil(size);
            let found = match self.shelved(&elements) {
                Some(window) => Found::Shelved(window),
                None => {
                    out.detach();
                    self.miss(&elements)?
                }
            };
            let segment = match found {
                Found::Private(window) => match window.slice(&bytes) {
                    Err(error) if error.kind() == ErrorKind::Changing => self.read_again(&bytes, elements)?,
                    segment => segment?,
                },
                Found::Shelved(window) => {
                    self.read_ahead(&window);
                    // The damage may lie elsewhere in the window, or have been repaired since.
                    window.slice(&bytes).or_else(|_| {
                        out.detach();
                        self.read_again(&bytes, elements)
                    })?
                }
            };
            bytes.start += segment.bytes().len() as u64;
            out.0.push(segment);
        }
        if self.trail.is_scan {
            self.retire();
        }
        Ok(out)
    }

    fn shelved(&self, elements: &Range<u64>) -> Option<Arc<Window>> {
        self.cache.window(self.stream.id, elements, self.engine.timeline())
    }

    /// The start of some bytes, from no more chunks than they need.
    fn read_again(&self, bytes: &Range<u64>, elements: Range<u64>) -> Result<Segment> {
        retrying(|| {
            let planning = self.engine.planners.enter();
            self.fill_private(self.draft(elements.clone()), planning)?.slice(bytes)
        })
    }

    fn miss(&mut self, elements: &Range<u64>) -> Result<Found> {
        let planning = self.engine.planners.enter();
        let small = self.draft(elements.clone());
        self.engine.scans.add_cost(&mut self.trail, small.cost);
        if self.trail.is_scan || self.is_too_large_to_keep(&small) || is_scattered(&small) {
            let mut pacing = self.stream.pacing.lock();
            if let Some(window) = self.shelved(elements) {
                return Ok(Found::Shelved(window));
            }
            if let Some(draft) = self.window_instead_of(&small, &mut pacing) {
                drop(small);
                (pacing.target, pacing.spent_in_band) = (next_target(&draft), 0);
                let (handed_on, passed) =
                    (self.handed_on(&draft, &pacing), elements.end >= draft.elements.end);
                let reservation = self.cache.reserve(draft.footprint() + handed_on.values().sum::<u64>());
                return self.fill_shelved(draft, reservation, &handed_on, passed).map(Found::Shelved);
            }
        }
        self.fill_private(small, planning).map(Found::Private)
    }

    /// The window around a read, if that is likely to cost less than serving such reads one by one.
    fn window_instead_of(&self, small: &Draft, pacing: &mut Pacing) -> Option<Draft> {
        let (Trail { is_scan, cost, .. }, Range { start, end }) =
            (self.trail.clone(), small.elements.clone());
        let target = if is_scan { next_target(small).max(pacing.target) } else { 1 };
        let extent = self.extent(start, target.max(end - start), pacing);
        let bytes = (extent.end - extent.start) * self.stream.element_size();
        let spent = if pacing.band == extent.start { pacing.spent_in_band } else { 0 };
        (pacing.band, pacing.spent_in_band) = (extent.start, spent.saturating_add(small.cost));

        let earned = cost.saturating_mul(WINDOW_CREDIT) >= bytes || cost > self.engine.memory_for_work() / 4;
        if earned && (is_scan || self.is_too_large_to_keep(small)) {
            let draft = self.draft_around(extent, start);
            if pacing.held_as_chunks.is_none()
                && let Some(held) = self.held_as_chunks(&draft)
            {
                pacing.held_as_chunks = Some(held);
                return Some(self.draft_around(self.extent(start, target.max(end - start), pacing), start));
            }
            return Some(draft);
        }
        // Any other read gets a window that decodes nothing more, or that reads out of order have
        // paid for twice over.
        let may_be_free = earned && self.stream.node.coded && small.cost > WINDOW_COST / 4;
        let draft = (may_be_free || spent / 2 >= bytes).then(|| self.draft_around(extent, start))?;
        ((may_be_free && draft.cost <= small.cost) || spent / 2 >= draft.cost).then_some(draft)
    }

    /// A view that is one large band would keep its reader waiting for all the work, and then leave
    /// the cores idle. If its chunks are kept instead, they are transposed while the reader reads.
    fn held_as_chunks(&self, draft: &Draft) -> Option<(u64, u64)> {
        let node = self.stream.node.before_reshape();
        let is_whole = draft.elements == (0..node.element_count());
        let windows = (node.shape.first()? / ROWS_PER_WINDOW).min(draft.byte_count() / (4 * WINDOW_BYTES));
        (self.trail.is_scan && is_whole && windows >= 4 && draft.only_transposes())
            .then(|| (draft.cost, node.element_count() / windows))
    }

    fn is_too_large_to_keep(&self, draft: &Draft) -> bool {
        self.stream.node.coded && draft.cost > self.engine.memory_for_work() / 4
    }

    /// Keeps enough windows filling beyond `current` for every thread to have work.
    fn read_ahead(&self, current: &Window) {
        let Trail { is_scan, served, cost, .. } = self.trail;
        let (position, backward) = (self.trail.position(), self.trail.is_backward());
        let under_way = served >= READ_AHEAD_FROM || cost >= WINDOW_COST || self.stream.node.is_remote();
        let just_refused =
            self.stream.refused_at.load(Relaxed).abs_diff(position) < current.byte_count() / 16;
        if !is_scan || !under_way || just_refused || self.cache.is_contended() {
            return;
        }
        let Some(mut pacing) = self.stream.pacing.try_lock() else { return };
        let Some(_planning) = self.engine.planners.try_enter() else { return };
        let (size, threads) = (self.stream.element_size(), self.engine.pool(self.stream).width());
        let (edge, last) = if backward {
            (current.elements.start, 0)
        } else {
            (current.elements.end, self.stream.node.element_count())
        };
        loop {
            let (at, bytes, tasks) = self.cache.ahead(self.stream.id, edge, backward);
            if at == last || (tasks > threads && bytes >= 3 * pacing.target * size) {
                return;
            }
            let extent = if backward {
                self.extent_before(at, &pacing)
            } else {
                at..self.extent(at, pacing.target.max(1), &pacing).end
            };
            if extent.is_empty()
                || current.byte_count() + bytes + (extent.end - extent.start) * size > self.share() * 3 / 2
            {
                return;
            }
            let draft = self.draft(extent.clone());
            if backward && draft.elements != extent {
                return;
            }
            let handed_on = self.handed_on(&draft, &pacing);
            let needed = draft.footprint() + handed_on.values().sum::<u64>();
            let Some(reservation) = self.cache.try_reserve(needed) else {
                return self.stream.refused_at.store(position, Relaxed);
            };
            pacing.target = next_target(&draft);
            if self.fill_shelved(draft, reservation, &handed_on, false).is_err() {
                return;
            }
        }
    }

    /// Drops the windows that the scan has left behind, unless another is about to read them.
    fn retire(&self) {
        let (size, positions) = (self.stream.element_size(), self.engine.scans.positions(self.stream.id));
        let (position, backward) = (self.trail.position(), self.trail.is_backward());
        self.cache.retire(self.stream.id, |window| {
            let Range { start, end } = window.elements;
            let stragglers = if window.is_used_up() { 1 } else { DISORDER_BYTES };
            let (before, after) =
                if backward { (stragglers, DISORDER_BYTES) } else { (DISORDER_BYTES, stragglers) };
            let wanted = (start * size).saturating_sub(before)..end * size + after;
            let is_behind = if backward { position < wanted.start } else { position >= wanted.end };
            is_behind && !positions.iter().any(|position| wanted.contains(position))
        });
    }

    /// The most that one window of this reader may take.
    fn share(&self) -> u64 {
        self.engine.memory_for_work() / 2 / self.engine.scans.sharing_with(&self.trail)
    }

    /// The most elements in a window, if the view is held as chunks and there is still room for them.
    fn held_window(&self, pacing: &Pacing) -> Option<u64> {
        pacing.held_as_chunks.filter(|&(bytes, _)| bytes <= self.share() / 2).map(|(_, elements)| elements)
    }

    fn limit(&self, pacing: &Pacing) -> u64 {
        self.held_window(pacing).unwrap_or(self.share() / self.stream.element_size()).max(1)
    }

    fn extent(&self, at: u64, target: u64, pacing: &Pacing) -> Range<u64> {
        let limit = self.limit(pacing);
        self.cache.gap(self.stream.id, self.stream.node.window(at, target.min(limit), limit), at)
    }

    fn extent_before(&self, end: u64, pacing: &Pacing) -> Range<u64> {
        let limit = self.limit(pacing);
        let start =
            self.stream.node.window(end.saturating_sub(pacing.target.clamp(1, limit)), 1, limit).start;
        self.cache.gap(self.stream.id, start..end, end - 1)
    }

    fn draft(&self, elements: Range<u64>) -> Draft {
        self.engine.draft(self.stream, elements)
    }

    /// A draft that is sure to hold the element `at`.
    fn draft_around(&self, extent: Range<u64>, at: u64) -> Draft {
        let whole = Some(self.draft(extent.clone())).filter(|draft| draft.elements.contains(&at));
        whole.unwrap_or_else(|| self.draft(at..extent.end))
    }

    /// Fills a window for one read, on this thread with help if that pays, and keeps its chunks.
    fn fill_private(&self, draft: Draft, planning: Place) -> Result<Arc<Window>> {
        let reservation = self.cache.reserve(draft.footprint());
        drop(planning);
        let began = self.engine.timeline().now();
        let keep = |load: Load| self.cache.keep_chunk(load, false, began);
        let kept: Vec<_> =
            draft.plan.loads().map(|load| load.leaf().is_fetched_whole().then(|| keep(load))?).collect();
        let unloaded = draft
            .plan
            .loads()
            .zip(&kept)
            .filter(|(_, kept)| kept.as_ref().is_none_or(|kept| kept.get().is_none()));
        let cost: u64 = unloaded.map(|(load, _)| task::cost(load)).sum();
        let helpers = if cost >= PARALLEL_COST || (cost > 0 && self.stream.node.is_remote()) {
            draft.threads - 1
        } else {
            0
        };
        let fill = Fill::new(draft, reservation, kept, began, &self.engine.services)?;
        fill.enlist(self.engine.pool(self.stream), helpers);
        fill.work();
        Ok(fill.window.clone())
    }

    /// The chunks that later windows need too, if they can be held, and the room that each takes.
    fn handed_on(&self, draft: &Draft, pacing: &Pacing) -> HashMap<TileId, u64> {
        let (node, Range { start, end }) = (&self.stream.node, draft.elements.clone());
        // Those that this window inherits count as used, so that making room for it spares them.
        draft.plan.loads().for_each(|load| drop(self.cache.chunk(load, false)));
        let next = match self.trail.is_backward() {
            true => start.saturating_sub(end - start)..start,
            false => end..node.element_count().min(end + (end - start)),
        };
        if !node.coded || next.is_empty() {
            return HashMap::new();
        }
        let next = self
            .held_window(pacing)
            .is_none()
            .then(|| HashSet::<_>::from_iter(self.draft(next).plan.loads().map(Load::tile)));
        let loads = draft.plan.loads().filter(|load| {
            load.leaf().is_coded() && next.as_ref().is_none_or(|next| next.contains(&load.tile()))
        });
        if loads.clone().map(task::cost).sum::<u64>() > self.share() / 2 {
            return HashMap::new();
        }
        let room = |load: Load| match self.cache.chunk(load, false) {
            Some(_) => 0,
            None => Cache::room_for_chunk(load.leaf().tile_bytes),
        };
        loads.map(|load| (load.tile(), room(load))).collect()
    }

    /// Starts to fill a window for a scan. The reservation covers the chunks that are handed on too.
    fn fill_shelved(
        &self,
        draft: Draft,
        mut reservation: Reservation,
        handed_on: &HashMap<TileId, u64>,
        passed: bool,
    ) -> Result<Arc<Window>> {
        let for_window = reservation.split_off(draft.footprint());
        drop(reservation);
        let is_alone = self.engine.scans.positions(self.stream.id).len() <= 1;
        let began = self.engine.timeline().now();
        // The kernel may drop its pages at any time, and a download is dear.
        let is_small = self.stream.node.byte_count() <= self.engine.memory_for_work() / 4;
        let kept = draft.plan.loads().map(|load| match load.leaf() {
            leaf if is_small && leaf.remote && leaf.is_fetched_whole() => {
                self.cache.keep_chunk(load, false, began)
            }
            _ if handed_on.contains_key(&load.tile()) => self.cache.keep_chunk(load, true, began),
            _ => self.cache.chunk(load, is_alone),
        });
        let (kept, threads) = (kept.collect(), draft.threads);
        let fill = Fill::new(draft, for_window, kept, began, &self.engine.services)?;
        fill.enlist(self.engine.pool(self.stream), threads);
        self.cache.shelve(self.stream.id, &fill.window, passed);
        Ok(fill.window.clone())
    }
}

/// How many elements a window should aim for, going by what this one costs.
fn next_target(draft: &Draft) -> u64 {
    let bytes = u128::from(draft.byte_count()) * u128::from(WINDOW_COST) / u128::from(draft.cost.max(1));
    (bytes.min(WINDOW_BYTES.into()) as u64 / draft.plan.element_size as u64).max(1)
}

/// Whether a read takes a little from each of many tiles.
fn is_scattered(draft: &Draft) -> bool {
    draft.plan.load_count() > 4 && draft.cost >= WINDOW_CREDIT * draft.byte_count()
}
