//! Byte ranges and change stamps, local or remote. It knows nothing of arrays.

mod allow;
mod changing;
mod links;
mod local;
mod location;
pub mod mounts;
mod object;
mod remote;
mod resident;
mod shared;
mod stamp;
mod watch;
mod write;
mod writers;

use std::sync::Arc;

pub use self::allow::Allowed;
pub use self::changing::{changed, retrying};
pub use self::links::check_chunks_are_apart;
pub use self::location::{Addressing, Credentials, Location, RemoteOptions};
pub use self::object::{Object, replaced};
pub use self::remote::redact;
pub use self::resident::{Charge, Resident};
pub use self::shared::Shared;
pub use self::stamp::{Doubt, Fingerprint, Sighting, Stamp, Verdict};
pub use self::watch::{Dating, Observation, Watch};
pub use self::write::{FileId, Link, LockedFile, LockedName, Replacement, sync_folder};
use crate::error::Context;
use crate::stats::Stats;
use crate::threads::{Gate, Pool};
use crate::{Result, ensure};

/// Reads of a view that may each gather a copy of their bytes at once.
pub const LARGE_READS: usize = 12;

/// An offset in an object, and the buffer for the bytes from there.
pub type Part<'a> = (u64, &'a mut [u8]);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
}

/// How hard a read looks for reasons to doubt a file's stamp.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scrutiny {
    Stamp,
    /// It also asks whether any program has the file open for writing.
    Writers,
}

/// One kind of storage. `None` means that the object is absent, and nothing else does.
trait Backend: Send + Sync {
    fn stat(&self) -> Result<Option<Sighting>>;

    /// Fills as much of each part as the object holds, by the size in the stamp.
    fn read(&self, parts: &mut [Part], scrutiny: Scrutiny) -> Result<Option<Sighting>>;

    fn list(&self) -> Result<Option<Vec<Entry>>>;
}

/// Storage as one source sees it.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    fetchers: Arc<Fetchers>,
    /// Is told of everything that is looked up.
    watch: Option<Arc<Watch>>,
}

/// What waits on the network. Each source has its own, so that a slow one holds up no other.
pub struct Fetchers {
    pub pool: Pool,
    pub large_reads: Gate,
}

impl Store {
    pub fn new(shared: &Arc<Shared>) -> Self {
        let pool = Pool::within(&shared.fetch_threads, remote::REQUESTS_PER_SOURCE);
        let fetchers = Arc::new(Fetchers { pool, large_reads: Gate::new(LARGE_READS) });
        Self { shared: shared.clone(), fetchers, watch: None }
    }

    pub fn watched_by(&self, watch: &Arc<Watch>) -> Self {
        Self { watch: Some(watch.clone()), ..self.clone() }
    }

    pub fn unwatched(&self) -> Self {
        Self { watch: None, ..self.clone() }
    }

    pub fn watch(&self) -> Option<&Arc<Watch>> {
        self.watch.as_ref()
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn fetchers(&self) -> &Arc<Fetchers> {
        &self.fetchers
    }

    pub fn stats(&self) -> &Stats {
        &self.shared.stats
    }

    /// The object as it is now. It may be a folder.
    pub fn stat(&self, location: &Location) -> Result<Option<Object>> {
        self.stats().source_requests.add(1);
        let sighting = location.backend().stat().context(|| location)?;
        Ok(self.sighted(location, sighting))
    }

    /// The stamp of something that has been seen before, for comparing.
    pub fn look_again(&self, location: &Location) -> Result<Option<Sighting>> {
        self.stats().stamps_checked.add(1);
        location.backend().stat().context(|| location)
    }

    /// Reads the start of an object into `buffer`, or all of it if it fits, with one request.
    pub fn read_start(&self, location: &Location, buffer: &mut [u8]) -> Result<Option<Object>> {
        let sighting = self.read(location, &mut [(0, buffer)], Scrutiny::Stamp)?;
        Ok(self.sighted(location, sighting))
    }

    /// Reads a whole metadata file of at most `limit` bytes.
    pub fn document(&self, location: &Location, limit: u64) -> Result<Option<(Object, Vec<u8>)>> {
        const USUAL_SIZE: usize = 1 << 16;
        let mut bytes = vec![0; USUAL_SIZE];
        let Some(object) = self.read_start(location, &mut bytes)? else { return Ok(None) };
        object.check_version(object.sighting())?;
        ensure!(object.size() <= limit, "{location} has {} bytes, past the limit of {limit}", object.size());
        let _room = self.shared.resident.charge(object.size(), "its text").context(|| location)?;
        bytes.resize(object.size() as usize, 0);
        if bytes.len() > USUAL_SIZE {
            object.check_version(&object.read_at(USUAL_SIZE as u64, &mut bytes[USUAL_SIZE..])?)?;
        }
        Ok(Some((object, bytes)))
    }

    /// Dates what is watched by the links and folders in a path that the user gave.
    pub fn note_links(&self, location: &Location) {
        if let (Some(watch), Some(path)) = (&self.watch, location.as_local()) {
            watch.date(Dating { latest: local::latest_turn(path), is_partial: false });
        }
    }

    /// Says that the data depends on files that are not all looked at.
    pub fn note_unseen_files(&self) {
        self.watch.iter().for_each(|watch| watch.date(Dating::at(None)));
    }

    /// What a folder holds, in no order. One that is absent holds nothing.
    pub fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.stats().source_requests.add(1);
        let before = if folder.is_remote() { None } else { self.look_again(folder)? };
        let entries = folder.backend().list().context(|| format!("listing {folder}"))?.unwrap_or_default();
        if let Some(watch) = &self.watch {
            // Only the folder's own date shows that a file has left it.
            let dating = Dating::at(before.and_then(|folder| folder.stamp.changed));
            watch.add(Observation::of_listing(folder, before.as_ref(), &entries), dating);
        }
        Ok(entries)
    }

    /// Whether a local folder holds such a name. It stops at the first, and nothing is watched.
    pub fn holds_name(&self, folder: &Location, is_wanted: impl Fn(&str) -> bool) -> bool {
        let _descriptor = local::DESCRIPTORS.enter();
        let entries = folder.as_local().and_then(|path| std::fs::read_dir(path).ok());
        entries
            .into_iter()
            .flatten()
            .flatten()
            .any(|entry| entry.file_name().to_str().is_some_and(&is_wanted))
    }

    fn read(&self, location: &Location, parts: &mut [Part], scrutiny: Scrutiny) -> Result<Option<Sighting>> {
        let sighting = location.backend().read(parts, scrutiny).context(|| location)?;
        let size = sighting.as_ref().map_or(0, |sighting| sighting.stamp.size);
        let bytes =
            parts.iter().map(|(offset, buffer)| size.saturating_sub(*offset).min(buffer.len() as u64));
        self.stats().source_bytes_read.add(bytes.sum());
        self.stats().source_requests.add(parts.len() as u64);
        Ok(sighting)
    }

    fn sighted(&self, location: &Location, sighting: Option<Sighting>) -> Option<Object> {
        if let Some(watch) = &self.watch {
            watch.saw(location, sighting.as_ref());
        }
        Some(Object::new(self, location, sighting?))
    }
}
