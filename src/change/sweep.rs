//! Looks again at the chunks that one file has served, and at no others.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::ledger::{ANCHOR, Batch, Entry};
use super::{Timeline, Tracked, Trust};
use crate::clock::Moment;
use crate::error::ErrorKind;
use crate::hash_of;
use crate::index::chunker::Indices;
use crate::store::{Fingerprint, Location, Sighting, Verdict};
use crate::threads::{map_in_parallel, map_stamps, openers};

/// For each remote stamp, how long a file that is being read waits before its next sweep.
const REMOTE_PAUSE: Duration = Duration::from_millis(100);

/// An array that a file draws on, and which of its chunks. `None` stands for all.
pub struct Scope {
    pub tracked: Arc<Tracked>,
    pub chunks: Option<Vec<Indices>>,
}

/// How the data beneath a file stands.
#[derive(Clone, Copy)]
pub struct Contents {
    /// What was read before this is out of date.
    pub outdated: Moment,
    pub modified: SystemTime,
    /// Whether an array has been replaced, so that a new open must not get this file.
    pub is_retired: bool,
    /// A rest after which sweeping again makes few requests a second.
    pub pause: Duration,
    /// The oldest checks that it rests on.
    checked: Trust,
    /// When its figures were taken.
    taken: Moment,
}

impl Contents {
    pub fn no_older_than(self, modified: SystemTime) -> Self {
        Self { modified: self.modified.max(modified), ..self }
    }

    /// Whether a sweep would have nothing to look at, and nothing else to say.
    pub fn is_current(&self, timeline: &Timeline, trust: Trust) -> bool {
        (self.checked.local >= trust.local && self.checked.remote >= trust.remote)
            && self.taken > timeline.outdated.get().max(timeline.retired.get())
    }
}

/// A stamp to look at again.
struct Due<'a> {
    tracked: &'a Tracked,
    key: u64,
    chunk: u64,
}

/// With `is_strict`, data whose stamps were not all kept is taken to have changed.
pub fn sweep(timeline: &Timeline, scopes: &[Scope], trust: Trust, is_strict: bool) -> Contents {
    let began = timeline.now();
    let mut checked = Trust { local: began, remote: began };
    let due = Vec::from_iter(scopes.iter().flat_map(|scope| scope.due(trust, &mut checked)));
    let (remote, local): (Vec<_>, Vec<_>) = due.into_iter().partition(Due::is_remote);
    look_again(&local, false);
    look_again(&remote, true);
    let in_batches: usize = scopes.iter().map(|scope| scope.tracked.check_batches(trust, &mut checked)).sum();
    let pause = REMOTE_PAUSE * (remote.len() + in_batches) as u32;

    let taken = timeline.now();
    if timeline.saved.get() < began {
        let took = taken.since(began);
        checked = Trust { local: checked.local.after(took), remote: checked.remote.after(took) };
    }
    let (outdated, modified) = (Moment::default(), SystemTime::UNIX_EPOCH);
    let mut contents = Contents { outdated, modified, is_retired: false, pause, checked, taken };
    for Scope { tracked, .. } in scopes {
        if is_strict && tracked.ledger.lock().is_incomplete {
            tracked.start_afresh();
        }
        let ledger = tracked.ledger.lock();
        contents.outdated = contents.outdated.max(tracked.outdated.get());
        contents.modified = contents.modified.max(ledger.modified);
        contents.is_retired |= tracked.is_retired();
    }
    contents
}

fn look_again(due: &[Due], remote: bool) {
    let Some(first) = due.first() else { return };
    let began = first.tracked.timeline.now();
    let arrays = due.chunk_by(|a, b| a.tracked.id == b.tracked.id);
    // Only what differs is kept, since there may be millions.
    let found = map_stamps(due, remote, |due| {
        Ok(match due.look() {
            Ok(now) if due.is_as_recorded(now.as_ref()) => None,
            // It is the read of a chunk that fails for it, not the open.
            Err(error) if remote => return Err(error),
            now => Some(Box::new(now.ok().flatten())),
        })
    });
    let Ok(found) = found else { return arrays.for_each(|due| due[0].tracked.start_afresh()) };
    // Dated from its start, a sweep that takes longer than it is trusted would never be of use. But
    // it does not vouch for what this mount has saved meanwhile.
    let timeline = &first.tracked.timeline;
    let (mut found, ended) =
        (&found[..], if !remote && timeline.saved.get() >= began { began } else { timeline.now() });
    for due in arrays {
        let found = found.split_off(..due.len()).expect("there is a result for each");
        due[0].tracked.take_in(due, found, began, ended);
    }
}

impl Tracked {
    /// How many files it has served data from.
    pub fn files_served(&self) -> usize {
        self.ledger.lock().entries().len()
    }

    /// Looks at all its batches if they are due, and says how many requests that took. `oldest` is as
    /// in [`Scope::due`].
    fn check_batches(&self, trust: Trust, oldest: &mut Trust) -> usize {
        let (remote, began, ledger) = (self.first.remote, self.timeline.now(), self.ledger.lock());
        let oldest = if remote { &mut oldest.remote } else { &mut oldest.local };
        if ledger.batches().next().is_none() {
            return 0;
        }
        if ledger.batches_checked >= if remote { trust.remote } else { trust.local } {
            *oldest = ledger.batches_checked.min(*oldest);
            return 0;
        }
        let batches = Vec::from_iter(ledger.batches());
        drop(ledger);
        let verdict = |batch: &Batch| {
            let mut now = Fingerprint::of(None);
            for chunk in batch.chunks() {
                now = now.and(Fingerprint::of(self.store.look_again(&self.file_of(Some(chunk)))?.as_ref()));
            }
            Ok(batch.fingerprint.verdict(now))
        };
        let verdicts = map_in_parallel(&batches, openers(remote), verdict);
        let verdict = verdicts.map_or(Verdict::Changed, |all| all.into_iter().max().unwrap_or_default());
        if verdict != Verdict::Same && !self.is_replaced(began) {
            self.ledger.lock().forget_batches(verdict);
            self.placement().chunks.forget();
            self.note_outdated();
        }
        self.ledger.lock().batches_checked =
            if self.timeline.saved.get() >= began { began } else { self.timeline.now() };
        batches.iter().filter(|_| remote).flat_map(|batch| batch.chunks()).count()
    }

    /// Files that are open on an array that has been replaced keep what they have of it.
    fn is_replaced(&self, since: Moment) -> bool {
        self.confirm(since).is_err_and(|error| error.kind() == ErrorKind::Stale)
    }

    /// That of the chunk with this number, or else the anchor.
    fn file_of(&self, chunk: Option<u64>) -> Location {
        let placement = self.placement();
        let own = chunk.and_then(|chunk| placement.chunks.file(&self.first.grid.chunk_index(chunk)));
        own.unwrap_or_else(|| placement.anchor.location().clone())
    }

    fn take_in(&self, due: &[Due], found: &[Option<Box<Option<Sighting>>>], began: Moment, ended: Moment) {
        let heeds_changes = found.iter().any(Option::is_some) && !self.is_replaced(began);
        let (mut ledger, mut is_outdated) = (self.ledger.lock(), false);
        for (Due { key, .. }, found) in due.iter().zip(found) {
            match found.as_deref().filter(|_| heeds_changes) {
                Some(now) => is_outdated |= ledger.update(*key, now.as_ref(), ended),
                None => ledger.checked(*key, ended),
            }
        }
        drop(ledger);
        if is_outdated {
            self.placement().chunks.forget();
            self.note_outdated();
        }
    }
}

impl Scope {
    /// `oldest` is lowered to the checks that still count.
    fn due(&self, trust: Trust, oldest: &mut Trust) -> Vec<Due<'_>> {
        let tracked = &*self.tracked;
        let keys = self.chunks.as_ref().map(|chunks| {
            let placement = tracked.placement();
            let files = chunks.iter().filter_map(|index| placement.chunks.file(index));
            let mut keys = Vec::from_iter(files.map(hash_of).chain([ANCHOR]));
            keys.sort_unstable();
            keys.dedup();
            keys
        });
        let mut due = |(&key, entry): (&u64, &Entry)| {
            let due = Due { tracked, key, chunk: entry.chunk };
            let (trusted, oldest) = if due.is_remote() {
                (trust.remote, &mut oldest.remote)
            } else {
                (trust.local, &mut oldest.local)
            };
            if entry.checked < trusted {
                return Some(due);
            }
            *oldest = entry.checked.min(*oldest);
            None
        };
        let ledger = tracked.ledger.lock();
        match keys {
            Some(keys) => keys.iter().filter_map(|key| due(ledger.entries().get_key_value(key)?)).collect(),
            None => ledger.entries().iter().filter_map(due).collect(),
        }
    }
}

impl Due<'_> {
    fn is_remote(&self) -> bool {
        self.tracked.first.remote && (self.key != ANCHOR || self.tracked.placement().is_remote())
    }

    fn look(&self) -> crate::Result<Option<Sighting>> {
        let Self { tracked, key, chunk } = *self;
        tracked.store.look_again(&tracked.file_of((key != ANCHOR).then_some(chunk)))
    }

    fn is_as_recorded(&self, now: Option<&Sighting>) -> bool {
        self.tracked.ledger.lock().is_as_recorded(self.key, now)
    }
}
