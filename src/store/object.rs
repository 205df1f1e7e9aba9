//! One file, as it was found.

use std::any::Any;
use std::sync::Arc;

use super::{Doubt, Location, Observation, Part, Scrutiny, Sighting, Stamp, Store};
use crate::error::{Context, ErrorKind};
use crate::{Error, Result, ensure, err, unique_number};

/// Its reads fail once another file has taken its name. A local file that changes in place goes on
/// being read, so whoever holds offsets into it must compare the stamp that each read gives.
#[derive(Clone)]
pub struct Object(Arc<Found>);

struct Found {
    /// Names what is learnt from it in the cache of indexes.
    id: u64,
    store: Store,
    location: Location,
    sighting: Sighting,
}

impl Object {
    pub(super) fn new(store: &Store, location: &Location, sighting: Sighting) -> Self {
        Self(Arc::new(Found {
            id: unique_number(),
            store: store.clone(),
            location: location.clone(),
            sighting,
        }))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    pub fn sighting(&self) -> &Sighting {
        &self.0.sighting
    }

    pub fn stamp(&self) -> &Stamp {
        &self.0.sighting.stamp
    }

    pub fn observation(&self) -> Observation {
        Observation::of_content(self.location(), Some(self.sighting()))
    }

    pub fn size(&self) -> u64 {
        self.stamp().size
    }

    pub fn is_folder(&self) -> bool {
        self.stamp().is_folder
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.is_same_sighting(other)
            || (self.stamp().version == other.stamp().version && self.location() == other.location())
    }

    /// Whether the two come from one look at the file, and so belong to one description.
    pub fn is_same_sighting(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether what a read saw is just the version that was found.
    pub fn is_version_in(&self, seen: &Sighting) -> bool {
        seen.stamp.version == self.stamp().version && seen.stamp.size == self.size() && !seen.is_torn()
    }

    /// Fails unless the object holds `len` bytes from `offset`.
    pub fn check_holds(&self, offset: u64, len: u64) -> Result<()> {
        self.check_size(offset.saturating_add(len), self.size())
    }

    /// Fills every part, or fails. It gives how the file was meanwhile.
    pub fn read_parts(&self, parts: &mut [Part], scrutiny: Scrutiny) -> Result<Sighting> {
        let end = parts.iter().map(|(offset, buffer)| offset.saturating_add(buffer.len() as u64)).max();
        self.check_size(end.unwrap_or(0), self.size())?;
        let seen = self.check_identity(self.store().read(self.location(), parts, scrutiny)?)?;
        self.check_size(end.unwrap_or(0), seen.stamp.size).map(|()| seen)
    }

    /// Asks whether some program may be writing to it, and tells whatever watches its store.
    pub fn scrutinise(&self) -> Result<Option<Doubt>> {
        if self.location().is_remote() {
            return Ok(None);
        }
        let seen = self.read_parts(&mut [], Scrutiny::Writers)?;
        self.store().watch().iter().for_each(|watch| watch.saw(self.location(), Some(&seen)));
        Ok(seen.doubt)
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<Sighting> {
        self.read_parts(&mut [(offset, buffer)], Scrutiny::Stamp)
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check_holds(offset, len)?;
        let mut bytes = vec![0; len as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Like [`read`](Self::read), but it fails unless the file is still just as it was found.
    pub fn read_unchanged(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check_holds(offset, len)?;
        let mut bytes = vec![0; len as usize];
        self.check_version(&self.read_at(offset, &mut bytes)?).map(|()| bytes)
    }

    pub fn check_version(&self, seen: &Sighting) -> Result<()> {
        if self.is_version_in(seen) { Ok(()) } else { Err(super::changed().context(self.location())) }
    }

    /// The part of a chunk index that lies at `offset`, kept while there is room.
    pub fn index<T: Any + Send + Sync>(
        &self,
        offset: u64,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.store().shared().index((self.0.id, offset), load)
    }

    pub(super) fn check_identity(&self, now: Option<Sighting>) -> Result<Sighting> {
        match now {
            Some(now) if now.stamp.identity == self.stamp().identity => Ok(now),
            Some(_) => Err(replaced()).context(|| self.location()),
            None => Err(err!("{} has gone", self.location()).of_kind(ErrorKind::Stale)),
        }
    }

    fn check_size(&self, needed: u64, size: u64) -> Result<()> {
        ensure!(
            needed <= size,
            "{} is cut short: it has {size} bytes, and {needed} are needed",
            self.location()
        );
        Ok(())
    }
}

pub fn replaced() -> Error {
    err!("it has been replaced since the file was opened").of_kind(ErrorKind::Stale)
}
