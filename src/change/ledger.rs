//! The stamps of the files from which one array has served data, and since when what was read from
//! each has been good.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::Timeline;
use crate::clock::Moment;
use crate::store::{Doubt, Fingerprint, Sighting, Verdict};

/// An entry, with the slack of the table that holds it.
pub const BYTES_PER_STAMP: u64 = 96;
/// The key of the file that describes the array. Any other's is a hash of its location.
pub const ANCHOR: u64 = 0;
/// So many stamps are paid for with the array's description, so that no array goes without.
const FREE_STAMPS: usize = 3;

pub struct Ledger {
    timeline: Arc<Timeline>,
    entries: HashMap<u64, Entry, foldhash::fast::FixedState>,
    /// By the number of their first chunk. They take what the entries have no room for.
    batches: HashMap<u64, Batch, foldhash::fast::FixedState>,
    pub batches_checked: Moment,
    /// Nothing that was read before this is good.
    valid_from: Moment,
    /// Whether data has been served for whose stamp there was no room.
    pub is_incomplete: bool,
    pub modified: SystemTime,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// The number of a chunk in that file, by which the file is found again.
    pub chunk: u64,
    pub fingerprint: Fingerprint,
    pub checked: Moment,
    valid_from: Moment,
    /// Whether it has been asked if a program has the file open for writing.
    is_scrutinised: bool,
}

/// Neighbouring chunks with one fingerprint between them. It tells that one has changed, and not which.
#[derive(Clone, Copy)]
pub struct Batch {
    first: u64,
    /// A bit for each chunk from the first.
    served: u64,
    pub fingerprint: Fingerprint,
}

impl Batch {
    pub fn chunks(self) -> impl Iterator<Item = u64> {
        (0..u64::BITS.into()).filter(move |bit| self.served >> bit & 1 == 1).map(move |bit| self.first + bit)
    }
}

impl Ledger {
    pub fn new(timeline: &Arc<Timeline>) -> Self {
        Self {
            timeline: timeline.clone(),
            entries: HashMap::default(),
            batches: HashMap::default(),
            batches_checked: Moment::default(),
            valid_from: Moment::default(),
            is_incomplete: false,
            modified: SystemTime::UNIX_EPOCH,
        }
    }

    pub fn entries(&self) -> &HashMap<u64, Entry, impl std::hash::BuildHasher> {
        &self.entries
    }

    pub fn batches(&self) -> impl Iterator<Item = Batch> {
        self.batches.values().copied()
    }

    /// Takes in that some batch is not as it was, or may not be.
    pub fn forget_batches(&mut self, verdict: Verdict) {
        self.timeline.return_ledger_room(std::mem::take(&mut self.batches).len());
        self.outdate(ANCHOR);
        if verdict == Verdict::Changed {
            self.move_date(None);
        }
    }

    /// Whether data from that file is good if its reading began at `began`.
    pub fn holds_good(&self, key: u64, began: Moment) -> bool {
        began > self.valid_from && self.entries.get(&key).is_none_or(|entry| began > entry.valid_from)
    }

    pub fn is_scrutinised(&self, key: u64) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.is_scrutinised)
    }

    /// Notes how a file was for a read that began at `began`. A change that it shows waits for the
    /// next sweep, or a file that is being appended to would have each read undo the last one's work.
    pub fn record(&mut self, key: u64, chunk: impl FnOnce() -> u64, seen: Option<&Sighting>, began: Moment) {
        if !self.holds_good(key, began) {
            return;
        }
        let fingerprint = Fingerprint::of(seen);
        if let Some(entry) = self.entries.get_mut(&key) {
            let doubt =
                if entry.fingerprint.matches(fingerprint) { fingerprint.doubt } else { Some(Doubt::Torn) };
            // Its youth was weighed when the entry was made.
            entry.fingerprint.doubt =
                entry.fingerprint.doubt.max(doubt.filter(|&doubt| doubt != Doubt::Young));
            entry.is_scrutinised = true;
            return;
        }
        // A chunk that is read for the first time may have changed since the mount began.
        let changed = seen.and_then(|seen| seen.stamp.changed).filter(|&time| time > self.timeline.started);
        self.modified = changed.map_or(self.modified, |time| time.max(self.modified));
        let valid_from = Moment::default();
        self.insert(
            key,
            Entry { chunk: chunk(), fingerprint, checked: began, valid_from, is_scrutinised: true },
        );
    }

    pub fn is_as_recorded(&self, key: u64, now: Option<&Sighting>) -> bool {
        self.entries
            .get(&key)
            .is_none_or(|entry| entry.fingerprint.verdict(Fingerprint::of(now)) == Verdict::Same)
    }

    /// Notes that a sweep which ended at `now` found a file as it was.
    pub fn checked(&mut self, key: u64, now: Moment) {
        self.entries.entry(key).and_modify(|entry| entry.checked = now);
    }

    /// Takes in what a sweep that ended at `now` found. It says whether anything cached is outdated.
    pub fn update(&mut self, key: u64, found: Option<&Sighting>, now: Moment) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else { return false };
        let (old, fingerprint) = (entry.fingerprint, Fingerprint::of(found));
        entry.checked = now;
        if old.verdict(fingerprint) == Verdict::Same {
            return false;
        }
        (entry.fingerprint, entry.is_scrutinised) = (fingerprint, false);
        self.outdate(key);
        if old.verdict(fingerprint) == Verdict::Changed {
            let is_marked = !old.matches(fingerprint);
            self.move_date(found.and_then(|found| found.stamp.changed).filter(|_| is_marked));
        }
        true
    }

    /// Takes in a write by this mount, which found the file as `before` and left it as `after`.
    pub fn saved(&mut self, key: u64, chunk: u64, before: Option<&Sighting>, after: &Sighting) {
        let mut fingerprint = Fingerprint::of(Some(after));
        fingerprint.doubt = self.entries.get(&key).and_then(|old| {
            if old.fingerprint.matches(Fingerprint::of(before)) {
                old.fingerprint.doubt
            } else {
                Some(Doubt::Torn)
            }
        });
        let now = self.timeline.now();
        self.insert(key, Entry { chunk, fingerprint, checked: now, valid_from: now, is_scrutinised: false });
        self.outdate(key);
        self.move_date(after.stamp.changed);
    }

    /// Starts afresh, as if all had changed.
    pub fn clear(&mut self) {
        self.timeline.return_ledger_room(self.entries.len().saturating_sub(FREE_STAMPS));
        (self.entries, self.is_incomplete) = (HashMap::default(), false);
        self.forget_batches(Verdict::Changed);
    }

    /// Takes in a new description whose anchor, which holds the data, changed at this time.
    pub fn note_new_anchor(&mut self, changed: Option<SystemTime>) {
        // If anything was read from the old one, the sweep that outdates that moves the date.
        match self.entries.get_mut(&ANCHOR) {
            Some(entry) => entry.checked = Moment::default(),
            None => self.move_date(changed),
        }
    }

    fn move_date(&mut self, changed: Option<SystemTime>) {
        self.modified = self.timeline.next_date(self.modified, changed);
    }

    /// Where the chunks lie is written in the anchor, so with that all is outdated.
    fn outdate(&mut self, key: u64) {
        let now = self.timeline.now();
        match self.entries.get_mut(&key).filter(|_| key != ANCHOR) {
            Some(entry) => entry.valid_from = now,
            None => self.valid_from = now,
        }
    }

    fn insert(&mut self, key: u64, entry: Entry) {
        let needs_room = self.entries.len() >= FREE_STAMPS && !self.entries.contains_key(&key);
        if !needs_room || self.timeline.take_ledger_room(false) {
            self.entries.insert(key, entry);
            return;
        }
        let (bit, is_first) = (entry.chunk % u64::from(u64::BITS), self.batches.is_empty());
        let first = entry.chunk - bit;
        if key == ANCHOR || !(self.batches.contains_key(&first) || self.timeline.take_ledger_room(true)) {
            self.is_incomplete = true;
            return;
        }
        let batch = self.batches.entry(first).or_insert(Batch {
            first,
            served: 0,
            fingerprint: Fingerprint::of(None),
        });
        if batch.served >> bit & 1 == 0 {
            (batch.served, batch.fingerprint) =
                (batch.served | 1 << bit, batch.fingerprint.and(entry.fingerprint));
        }
        if is_first {
            self.batches_checked = entry.checked;
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.timeline.return_ledger_room(self.entries.len().saturating_sub(FREE_STAMPS) + self.batches.len());
    }
}
