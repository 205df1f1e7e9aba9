//! The stamps of everything that one generation of a source has served, absences included.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::{Entry, Location, Sighting, hash_of};

/// Past this many chunks, checking each costs more than starting afresh.
const LOCAL_CHUNK_STAMPS: usize = 20_000;
const REMOTE_STAMPS: usize = 16;
/// A chunk this young may have been written just now, by a server whose clock is not ours.
const YOUNG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Watch(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    fingerprints: HashMap<(Location, Aspect), Option<u64>>,
    limit: Option<usize>,
    /// Something was served that no stamp vouches for.
    unsure: bool,
    remote: bool,
    modified: Option<SystemTime>,
    suspected: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Aspect {
    Content,
    Listing,
}

impl Watch {
    pub fn saw(&self, location: &Location, sighting: Option<&Sighting>) {
        let key = (location.clone(), Aspect::Content);
        let mut seen = self.0.lock();
        seen.record(key, sighting.map(content_fingerprint));
        let is_new = |time: SystemTime| Some(time) > seen.modified && time > SystemTime::now() - YOUNG;
        if location.is_remote() && sighting.is_none_or(|sighting| is_new(sighting.stamp.modified)) {
            seen.suspected = Some(Instant::now());
        }
        if let Some(Sighting { stamp, settled }) = sighting.filter(|sighting| !sighting.stamp.is_folder) {
            seen.unsure |= !settled;
            seen.modified = seen.modified.max(Some(stamp.modified));
        }
    }

    pub fn listed(&self, folder: &Location, entries: &[Entry]) {
        self.0.lock().record((folder.clone(), Aspect::Listing), Some(listing_fingerprint(entries)));
    }

    pub fn opened(&self) {
        let mut seen = self.0.lock();
        seen.limit = Some(seen.fingerprints.len() + LOCAL_CHUNK_STAMPS);
    }

    pub fn expire(&self) {
        self.0.lock().unsure = true;
    }

    pub fn suspected(&self) -> Option<Instant> {
        self.0.lock().suspected
    }

    pub fn expect_remote(&self) {
        self.0.lock().remote = true;
    }

    pub fn is_remote(&self) -> bool {
        self.0.lock().remote
    }

    pub fn modified(&self) -> SystemTime {
        self.0.lock().modified.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub fn is_unchanged(&self) -> bool {
        let seen = self.0.lock();
        let is_unsure = seen.unsure || (seen.remote && seen.fingerprints.len() > REMOTE_STAMPS);
        drop(seen);
        !is_unsure && self.has_same_stamps(|_| true)
    }

    pub fn has_same_stamps(&self, counts: impl Fn(&Location) -> bool) -> bool {
        let seen = self.0.lock();
        let fingerprints = seen.fingerprints.iter().filter(|((location, _), _)| counts(location));
        let fingerprints = Vec::from_iter(fingerprints.map(|(key, then)| (key.clone(), *then)));
        drop(seen);
        fingerprints.into_iter().all(|((location, aspect), then)| {
            let backend = location.backend();
            let now = match aspect {
                Aspect::Content => backend.stat().map(|now| now.as_ref().map(content_fingerprint)),
                Aspect::Listing => {
                    backend.list().map(|now| Some(listing_fingerprint(&now.unwrap_or_default())))
                }
            };
            now.is_ok_and(|now| now == then)
        })
    }
}

impl Seen {
    fn record(&mut self, key: (Location, Aspect), fingerprint: Option<u64>) {
        self.remote |= key.0.is_remote();
        self.unsure |= self.limit.is_some_and(|limit| self.fingerprints.len() >= limit);
        if !self.unsure {
            self.unsure = *self.fingerprints.entry(key).or_insert(fingerprint) != fingerprint;
        }
    }
}

/// A folder's own times change with any file beside the ones that matter, so they are left out.
fn content_fingerprint(Sighting { stamp, .. }: &Sighting) -> u64 {
    if stamp.is_folder { 0 } else { hash_of((stamp.size, stamp.modified, stamp.version)) }
}

fn listing_fingerprint(entries: &[Entry]) -> u64 {
    entries.iter().map(hash_of).fold(0, u64::wrapping_add)
}
