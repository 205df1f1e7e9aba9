//! One stored array, for as long as it is the same one: through growth and writes in place, but not
//! past being replaced or laid out anew.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Timeline;
use super::ledger::{ANCHOR, Ledger};
use crate::clock::{Latest, Moment};
use crate::error::ErrorKind;
use crate::index::chunker::Indices;
use crate::source::{Chunk, Describe, Encoding, Placement};
use crate::store::{
    Fingerprint, Location, Observation, Replacement, Scrutiny, Sighting, Store, Verdict, Watch, changed,
    replaced,
};
use crate::{Error, Result, err, hash_of, unique_number};

pub struct Tracked {
    pub id: u64,
    pub store: Store,
    pub(super) timeline: Arc<Timeline>,
    /// As it was first found. Its chunks keep these numbers as it grows.
    pub(super) first: Arc<Encoding>,
    placement: Mutex<Arc<Placement>>,
    describe: Describe,
    /// The start of the last check that found the placement right.
    confirmed: Latest,
    /// When it was last found to be back, after being gone or replaced.
    returned: Latest,
    /// Held for that check. It says why the last one failed, if it did.
    refusal: Mutex<Option<Box<Refusal>>>,
    /// Whether it has been found replaced, so that new opens must describe it afresh.
    is_retired: AtomicBool,
    pub(super) ledger: Mutex<Ledger>,
    /// When anything read from it was last outdated.
    pub(super) outdated: Latest,
    /// For coordinates, on whose values a layout may depend: the watch of the file that they are of.
    dependent: Option<Arc<Watch>>,
}

struct Refusal {
    /// The description that was turned down, if one could be made. It is not made again.
    described_by: Option<Vec<Observation>>,
    error: Error,
}

/// Where a chunk was found to lie.
pub struct Located {
    pub chunk: Chunk,
    pub index: Indices,
    placement: Arc<Placement>,
    at: Moment,
}

/// What a chunk's bytes rest on.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// That of its file in the ledger.
    key: u64,
    /// When they were read, if only a later look at the metadata can show that they belong to it.
    read: Option<Period>,
    /// The version of the anchor that said where they lie, if it does.
    placed_by: Option<u64>,
}

#[derive(Clone, Copy)]
struct Period {
    start: Moment,
    end: Moment,
}

impl Tracked {
    pub fn new(
        placement: Placement,
        describe: Describe,
        timeline: &Arc<Timeline>,
        dependent: Option<Arc<Watch>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: unique_number(),
            store: placement.anchor.store().unwatched(),
            timeline: timeline.clone(),
            first: placement.encoding.clone(),
            placement: Mutex::new(Arc::new(placement)),
            describe,
            confirmed: Latest::default(),
            returned: Latest::default(),
            refusal: Mutex::default(),
            is_retired: false.into(),
            ledger: Mutex::new(Ledger::new(timeline)),
            outdated: Latest::default(),
            dependent,
        })
    }

    pub fn placement(&self) -> Arc<Placement> {
        self.placement.lock().clone()
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// Takes on a newer description, unless it is of another array or its chunks have other numbers.
    pub fn adopt(&self, new: Placement) -> Result<(), Box<Placement>> {
        let _confirming = self.refusal.lock();
        let keeps_numbers = self.first.grid.shape().get(1..) == new.encoding.grid.shape().get(1..);
        if self.is_retired() || !keeps_numbers || self.check_continues(&new).is_err() {
            return Err(new.into());
        }
        self.switch_to(new);
        Ok(())
    }

    pub fn locate(&self, index: Indices) -> Result<Located> {
        let placement = self.placement();
        match placement.chunks.locate(&index) {
            Ok(chunk) => Ok(Located { chunk, index, placement, at: self.timeline.now() }),
            Err(error) => Err(self.diagnose_in(error, &placement, &index)),
        }
    }

    /// A file of plain elements may be written through a mapping, which its stamp does not show.
    pub fn scrutiny(&self, located: &Located) -> Scrutiny {
        let is_at_risk = self.first.codecs.is_empty() && !self.first.remote;
        if is_at_risk && !self.ledger.lock().is_scrutinised(located.key()) {
            Scrutiny::Writers
        } else {
            Scrutiny::Stamp
        }
    }

    /// Call it once a chunk has been read at `read_at`, and before its bytes are used. `seen` is how
    /// its file was, if it has one.
    pub fn vouch(&self, located: &Located, seen: Option<&Sighting>, read_at: Moment) -> Result<Receipt> {
        let Located { chunk, placement, .. } = located;
        let (anchor, has_places) = (&placement.anchor, placement.chunks.is_in_anchor());
        let Some(file) = located.own_file() else {
            if !anchor.location().is_remote() && !seen.is_some_and(|seen| placement.is_shown_right_by(seen)) {
                self.check_still_there(located, if seen.is_some() { read_at } else { located.at })?;
            }
            self.record(ANCHOR, located, anchor.location(), seen.or(Some(anchor.sighting())));
            return Ok(Receipt { key: ANCHOR, read: None, placed_by: None });
        };
        let (key, seen) = match chunk {
            Chunk::AbsentFrom { sighting, .. } => (located.key(), sighting.as_ref()),
            _ => (located.key(), seen),
        };
        if let (Chunk::Part { object, .. }, Some(seen), false) = (chunk, seen, has_places) {
            // The place came from an index in that file.
            object.check_version(seen)?;
        }
        if let Chunk::File(_) = chunk {
            placement.chunks.note_file(&located.index, file, seen.is_some())?;
        }
        self.record(key, located, file, seen);
        if has_places {
            self.record(ANCHOR, located, anchor.location(), Some(anchor.sighting()));
        }
        Ok(Receipt {
            key,
            read: Some(Period { start: located.at, end: read_at }),
            placed_by: has_places.then_some(anchor.stamp().version),
        })
    }

    /// Whether [`settle`](Self::settle) is sure to pass.
    pub fn is_settled(&self, receipt: &Receipt) -> bool {
        let is_covered = |read: Period| self.confirmed.get() > read.end && self.returned.get() < read.start;
        receipt.placed_by.is_none() && receipt.read.is_none_or(is_covered)
    }

    /// Fails unless the metadata was still the same after the bytes were read. Only then is it known
    /// that they were decoded by the right description, and that an absent chunk is fill.
    pub fn settle(&self, receipt: &Receipt) -> Result<()> {
        let Some(read) = receipt.read else { return Ok(()) };
        let placement = self.confirm(read.end)?;
        if self.returned.get() >= read.start {
            return Err(changed().context(placement.anchor.location()));
        }
        if receipt.placed_by.is_some_and(|version| version != placement.anchor.stamp().version) {
            self.start_afresh();
            return Err(changed().context(placement.anchor.location()));
        }
        Ok(())
    }

    /// Whether what was read from it is still good, if the reading began at `began`.
    pub fn holds_good(&self, receipt: Option<&Receipt>, began: Moment) -> bool {
        began > self.outdated.get()
            || receipt.is_some_and(|receipt| self.ledger.lock().holds_good(receipt.key, began))
    }

    /// The placement as a check that began after `after` found it. It fails if the array is no
    /// longer the same one.
    pub fn confirm(&self, after: Moment) -> Result<Arc<Placement>> {
        if self.confirmed.get() <= after {
            self.confirm_afresh(after)?;
        }
        Ok(self.placement())
    }

    pub fn confirm_now(&self) -> Result<Arc<Placement>> {
        self.confirm(self.timeline.now())
    }

    /// Says what a failure to load a chunk comes down to, and whether to try again.
    pub fn diagnose(&self, error: Error, located: &Located) -> Error {
        self.diagnose_in(error, &located.placement, &located.index)
    }

    /// Takes in a write of this mount to a chunk's file.
    pub fn saved(&self, located: &Located, before: Option<&Sighting>, after: &Sighting) {
        let chunk = self.first.grid.chunk_number(&located.index);
        self.ledger.lock().saved(located.key(), chunk, before, after);
        self.note_outdated();
        self.timeline.saved.note(self.timeline.now());
    }

    /// Has `replace` put a new file in the place of a chunk's. If that is the array's only file, the
    /// new one is still this array, since this mount made it.
    pub fn replace(
        &self,
        located: &Located,
        replace: impl FnOnce() -> Result<Replacement>,
    ) -> Result<Replacement> {
        let confirming = located.own_file().is_none().then(|| self.refusal.lock());
        let new = replace()?;
        self.saved(located, new.before.as_ref(), &new.after);
        if confirming.is_some() {
            *self.placement.lock() = Arc::new(self.describe_again()?);
        }
        Ok(new)
    }

    pub(super) fn start_afresh(&self) {
        self.ledger.lock().clear();
        self.placement().chunks.forget();
        self.note_outdated();
    }

    pub(super) fn note_outdated(&self) {
        self.outdated.note(self.timeline.now());
        self.timeline.outdated.note(self.timeline.now());
    }

    fn record(&self, key: u64, located: &Located, file: &Location, seen: Option<&Sighting>) {
        match &self.dependent {
            Some(watch) => watch.saw(file, seen),
            None => {
                let chunk = || self.first.grid.chunk_number(&located.index);
                self.ledger.lock().record(key, chunk, seen, located.at);
            }
        }
    }

    /// For a chunk that was read from a file that has changed: fails unless it lies there still.
    fn check_still_there(&self, located: &Located, after: Moment) -> Result<()> {
        let placement = self.confirm(after)?;
        if Arc::ptr_eq(&placement, &located.placement)
            || placement
                .chunks
                .locate(&located.index)?
                .goes_on_from(&located.chunk, self.first.codecs.is_empty())
        {
            return Ok(());
        }
        Err(changed().context(placement.anchor.location()))
    }

    fn confirm_afresh(&self, after: Moment) -> Result<()> {
        let mut refusal = self.refusal.lock();
        // Many threads wait for one check.
        if self.confirmed.get() > after {
            return Ok(());
        }
        let (began, placement) = (self.timeline.now(), self.placement());
        let is_as_described = |described_by: &[Observation]| {
            let verdict = Observation::check_all(described_by, &self.store)?;
            // A store's doubts never clear up by asking again.
            Ok::<_, Error>(verdict == Verdict::Same || (verdict == Verdict::Unsure && placement.is_remote()))
        };
        if let Some(Refusal { described_by: Some(described_by), error }) = refusal.as_deref()
            && is_as_described(described_by)?
        {
            return Err(error.clone());
        }
        if !is_as_described(&placement.described_by)?
            && let Err(mut refused) = self.renew()
        {
            refused.error = self.retire(refused.error.of_kind(ErrorKind::Stale));
            return Err(refusal.insert(refused).error.clone());
        }
        // It is back, and what was read while it was away is another's.
        if refusal.take().is_some() {
            self.start_afresh();
            self.returned.note(self.timeline.now());
        }
        self.confirmed.note(began);
        Ok(())
    }

    fn renew(&self) -> Result<(), Box<Refusal>> {
        let new = self.describe_again().map_err(|error| Refusal { described_by: None, error })?;
        if let Err(error) = self.check_continues(&new) {
            let error = error.context(new.anchor.location());
            return Err(Refusal { described_by: Some(new.described_by), error }.into());
        }
        self.switch_to(new);
        Ok(())
    }

    fn describe_again(&self) -> Result<Placement> {
        (self.describe)().map(|array| array.into_placement())
    }

    fn check_continues(&self, new: &Placement) -> Result<()> {
        let old = self.placement();
        if !old.identities.iter().all(|identity| new.identities.binary_search(identity).is_ok()) {
            return Err(replaced());
        }
        if !old.encoding.is_continued_by(&new.encoding) {
            let error = err!("its shape, type, chunks or packing have changed since the file was opened");
            return Err(error.of_kind(ErrorKind::Stale));
        }
        // A store does not tell a new array from a changed one, so only growth is given the benefit.
        let has_grown = old.encoding.grid != new.encoding.grid;
        if old.is_remote()
            && !old.is_described_like(new)
            && !(has_grown && self.has_its_old_chunks(&old, new))
        {
            return Err(replaced());
        }
        Ok(())
    }

    /// Whether one chunk that was served, and that appending has no cause to touch, is as it was.
    fn has_its_old_chunks(&self, old: &Placement, new: &Placement) -> bool {
        let axes = old.encoding.grid.axes.iter().zip(&new.encoding.grid.axes).enumerate();
        let grown = Vec::from_iter(axes.filter(|(_, (old, new))| old != new));
        let is_inner = |index: &Indices| {
            grown.iter().all(|(axis, (old_axis, new_axis))| {
                let mut appended = index.clone();
                appended[*axis] = new_axis.chunk_of(old_axis.axis_len());
                new.chunks.file(&appended) != new.chunks.file(index)
            })
        };
        let ledger = self.ledger.lock();
        let served = ledger.entries().values().filter(|entry| {
            entry.checked <= self.confirmed.get() && !entry.fingerprint.matches(Fingerprint::of(None))
        });
        let mut served = served.map(|entry| (self.first.grid.chunk_index(entry.chunk), entry.fingerprint));
        let witness = served.find(|(index, _)| is_inner(index));
        drop(ledger);
        witness.and_then(|(index, then)| Some((old.chunks.file(&index)?, then))).is_none_or(|(file, then)| {
            self.store.look_again(&file).is_ok_and(|now| then.matches(Fingerprint::of(now.as_ref())))
        })
    }

    fn switch_to(&self, new: Placement) {
        let old = self.placement();
        if new.chunks.is_in_anchor() && !old.is_described_like(&new) {
            self.ledger.lock().note_new_anchor(new.anchor.stamp().changed);
        }
        *self.placement.lock() = Arc::new(new);
    }

    fn retire(&self, error: Error) -> Error {
        if !self.is_retired.swap(true, Relaxed) {
            self.timeline.retired.note(self.timeline.now());
        }
        error
    }

    fn diagnose_in(&self, error: Error, used: &Arc<Placement>, index: &[u64]) -> Error {
        let has_changed = matches!(error.kind(), ErrorKind::Stale | ErrorKind::Changing);
        // Asking a store that has just failed would double the wait.
        if used.encoding.remote && !has_changed {
            return error;
        }
        let file = used.chunks.file(index).unwrap_or_else(|| used.anchor.location().clone());
        let is_young =
            || self.store.look_again(&file).is_ok_and(|now| now.is_some_and(|it| it.doubt.is_some()));
        match self.confirm_now() {
            Err(refusal) if refusal.kind() == ErrorKind::Stale => refusal,
            Ok(placement) if !Arc::ptr_eq(&placement, used) => error.of_kind(ErrorKind::Changing),
            _ if !used.chunks.is_in_anchor() && (has_changed || is_young()) => {
                used.chunks.forget();
                error.of_kind(ErrorKind::Changing)
            }
            _ if has_changed && (file.is_remote() || error.kind() == ErrorKind::Stale) => {
                self.retire(error.of_kind(ErrorKind::Stale))
            }
            _ if is_young() => error.of_kind(ErrorKind::Changing),
            _ => error,
        }
    }
}

impl Located {
    /// The file that holds the chunk, unless that is the one which describes the array.
    pub fn own_file(&self) -> Option<&Location> {
        match &self.chunk {
            Chunk::File(file) | Chunk::AbsentFrom { file, .. } => Some(file),
            Chunk::Part { object, .. } if !object.is_same(&self.placement.anchor) => Some(object.location()),
            _ => None,
        }
    }

    fn key(&self) -> u64 {
        self.own_file().map_or(ANCHOR, hash_of)
    }
}

impl Receipt {
    /// One whose settling settles both, if there is one.
    pub fn and(self, other: Self) -> Option<Self> {
        let (ours, theirs) = self.read.zip(other.read).filter(|_| self.placed_by == other.placed_by)?;
        Some(Self {
            read: Some(Period { start: ours.start.min(theirs.start), end: ours.end.max(theirs.end) }),
            ..self
        })
    }
}
