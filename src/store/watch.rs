//! Everything that was looked at to describe a file or to resolve a name, absences and listings
//! included, so that a second look can tell whether the result still holds.

use std::path::Path;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{Backend, Entry, Fingerprint, Location, Sighting, Store, Verdict, local};
use crate::error::ErrorKind;
use crate::threads::map_stamps;
use crate::{Result, hash_of};

/// Up to this many observations are searched for a repeat. Past it, repeats are rare and harmless.
const SEARCHED: usize = 32;

#[derive(Default)]
pub struct Watch(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    observations: Vec<Observation>,
    dating: Dating,
}

/// When some objects last changed, as far as their stamps say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dating {
    pub latest: Option<SystemTime>,
    /// Whether some have no date, or were not looked at.
    pub is_partial: bool,
}

#[derive(Clone)]
pub struct Observation {
    location: Location,
    aspect: Aspect,
    fingerprint: Fingerprint,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aspect {
    Content,
    Presence,
    /// The names in a folder. While a local folder has this version, they need not be read again.
    Listing {
        version: Option<u64>,
    },
}

impl Dating {
    pub fn and(self, other: Self) -> Self {
        Self { latest: self.latest.max(other.latest), is_partial: self.is_partial || other.is_partial }
    }

    /// What is not a regular file, such as a pipe, has no date.
    pub fn of_file(path: &Path) -> Self {
        let changed = path.to_owned().stat().ok().flatten().and_then(|file| file.stamp.changed);
        Self::at(changed).and(Self { latest: local::latest_turn(path), is_partial: false })
    }

    pub fn at(time: Option<SystemTime>) -> Self {
        Self { latest: time, is_partial: time.is_none() }
    }
}

impl Watch {
    pub fn add(&self, observation: Observation, dating: Dating) {
        let mut seen = self.0.lock();
        seen.dating = seen.dating.and(dating);
        let is_repeat = |earlier: &Observation| {
            earlier.is_like(&observation) && earlier.fingerprint.doubt >= observation.fingerprint.doubt
        };
        if !seen.observations.iter().rev().take(SEARCHED).any(is_repeat) {
            // Most files have just one, and there may be a great many files.
            if seen.observations.is_empty() {
                seen.observations.reserve_exact(1);
            }
            seen.observations.push(observation);
        }
    }

    pub fn saw(&self, location: &Location, sighting: Option<&Sighting>) {
        let file = sighting.filter(|sighting| !sighting.stamp.is_folder);
        let dating = file.map(|file| Dating::at(file.stamp.changed)).unwrap_or_default();
        self.add(Observation::of_content(location, sighting), dating);
    }

    pub fn date(&self, dating: Dating) {
        let mut seen = self.0.lock();
        seen.dating = seen.dating.and(dating);
    }

    pub fn dating(&self) -> Dating {
        self.0.lock().dating
    }

    /// Whether anything that it saw had only just been written, and so may have been half written.
    pub fn saw_a_change_under_way(&self) -> bool {
        let is_young = |seen: &Observation| !seen.location.is_remote() && seen.fingerprint.doubt.is_some();
        self.0.lock().observations.iter().any(is_young)
    }

    pub fn has_changed_locally(&self, store: &Store) -> bool {
        let local = Vec::from_iter(
            self.0.lock().observations.iter().filter(|seen| !seen.location.is_remote()).cloned(),
        );
        let has_changed =
            |seen: &Observation| seen.now(store).is_ok_and(|now| !now.matches(seen.fingerprint));
        local.iter().any(has_changed)
    }

    /// Looks again at all that is local, and at what is remote too if `with_remote`.
    pub fn check(&self, store: &Store, with_remote: bool) -> Verdict {
        let is_due = |seen: &&Observation| with_remote || !seen.location.is_remote();
        let due = Vec::from_iter(self.0.lock().observations.iter().filter(is_due).cloned());
        Observation::check_all(&due, store).unwrap_or(Verdict::Changed)
    }
}

impl Observation {
    pub fn of_content(location: &Location, sighting: Option<&Sighting>) -> Self {
        Self { location: location.clone(), aspect: Aspect::Content, fingerprint: Fingerprint::of(sighting) }
    }

    /// That something is there, whatever it holds.
    pub fn of_presence(location: &Location) -> Self {
        Self { location: location.clone(), aspect: Aspect::Presence, fingerprint: presence(true) }
    }

    /// `folder` is how a local one was just before it was listed.
    pub(super) fn of_listing(location: &Location, folder: Option<&Sighting>, entries: &[Entry]) -> Self {
        let version = folder.filter(|folder| folder.doubt.is_none()).map(|folder| folder.stamp.version);
        Self {
            location: location.clone(),
            aspect: Aspect::Listing { version },
            fingerprint: listing(entries),
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.fingerprint.matches(other.fingerprint)
            && self.aspect == other.aspect
            && self.location == other.location
    }

    /// The worst of the verdicts. Remote objects are asked side by side.
    pub fn check_all(observations: &[Self], store: &Store) -> Result<Verdict> {
        let is_remote = observations.iter().any(|seen| seen.location.is_remote());
        Ok(map_stamps(observations, is_remote, |seen| Ok(seen.fingerprint.verdict(seen.now(store)?)))?
            .into_iter()
            .max()
            .unwrap_or_default())
    }

    fn now(&self, store: &Store) -> Result<Fingerprint> {
        let (location, absent) = (&self.location, Fingerprint::of(None));
        Ok(match self.aspect {
            Aspect::Content => match store.look_again(location) {
                // Some stores refuse what they do not have.
                Err(error) if error.kind() == ErrorKind::Denied && self.fingerprint == absent => absent,
                now => Fingerprint::of(now?.as_ref()),
            },
            Aspect::Presence => presence(store.look_again(location)?.is_some()),
            Aspect::Listing { version: Some(version) }
                if store.look_again(location)?.is_some_and(|now| now.stamp.version == version) =>
            {
                self.fingerprint
            }
            Aspect::Listing { .. } => listing(&location.backend().list()?.unwrap_or_default()),
        })
    }
}

fn presence(is_there: bool) -> Fingerprint {
    Fingerprint { hash: is_there.into(), doubt: None }
}

fn listing(entries: &[Entry]) -> Fingerprint {
    Fingerprint { hash: entries.iter().map(hash_of).fold(0, u64::wrapping_add), doubt: None }
}
