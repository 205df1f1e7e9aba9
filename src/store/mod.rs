//! Byte ranges and change stamps, local or remote. It knows nothing of arrays.

mod allow;
mod local;
mod location;
mod remote;
mod watch;
mod write;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

pub use self::allow::Allowed;
pub use self::location::{Location, RemoteOptions};
pub use self::remote::redact;
use self::watch::Watch;
pub use self::write::{FileId, sync_folder};
use crate::error::{Context, ErrorKind};
use crate::stats::Stats;
use crate::{Error, Result, ensure, err};

/// An offset in an object, and the buffer for the bytes from there.
pub type Part<'a> = (u64, &'a mut [u8]);

/// What differs between two versions of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub size: u64,
    pub modified: SystemTime,
    /// A hash of the inode and its change time, or of the ETag.
    pub version: u64,
    pub is_folder: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
}

/// An object's stamp, and whether a change made right now would be sure to alter it.
struct Sighting {
    stamp: Stamp,
    settled: bool,
}

/// One kind of storage. `None` means that the object is absent, and nothing else does.
trait Backend: Send + Sync {
    fn stat(&self) -> Result<Option<Sighting>>;

    /// Fills as much of each part as the object holds. Every byte belongs to the stamp's version.
    fn read(&self, parts: &mut [Part]) -> Result<Option<Sighting>>;

    fn list(&self) -> Result<Option<Vec<Entry>>>;
}

/// A generation, a file, its version if that is known, and an offset.
type IndexKey = (u64, Location, Option<Stamp>, u64);
type Index = (Arc<dyn Any + Send + Sync>, u64);

#[derive(Clone)]
struct IndexWeight;

impl<K> quick_cache::Weighter<K, Index> for IndexWeight {
    fn weight(&self, _: &K, index: &Index) -> u64 {
        index.1 + 256
    }
}

/// What all the stores of a mount have in common.
pub struct Shared {
    pub stats: Stats,
    indexes: quick_cache::sync::Cache<IndexKey, Index, IndexWeight>,
}

impl Shared {
    /// `index_bytes` bounds the chunk indexes that are kept.
    pub fn new(index_bytes: u64) -> Arc<Self> {
        let mut options = quick_cache::OptionsBuilder::new();
        // An entry must fit in one shard, so there are few of them.
        options.shards((index_bytes >> 25).clamp(1, 16) as usize);
        let options = options.estimated_items_capacity(1024).weight_capacity(index_bytes).build();
        let options = options.expect("both capacities are set");
        let indexes =
            quick_cache::sync::Cache::with_options(options, IndexWeight, <_>::default(), <_>::default());
        Arc::new(Self { stats: Stats::default(), indexes })
    }

    pub fn index_bytes_in_use(&self) -> u64 {
        self.indexes.weight()
    }
}

/// Storage as one generation of one source sees it. It remembers the stamp of all that it has
/// served, so that it can tell when that generation is over.
#[derive(Clone)]
pub struct Store(Arc<Generation>);

struct Generation {
    number: u64,
    shared: Arc<Shared>,
    watch: Watch,
}

impl Store {
    pub fn new(shared: &Arc<Shared>) -> Self {
        static GENERATIONS: AtomicU64 = AtomicU64::new(0);
        let number = GENERATIONS.fetch_add(1, Relaxed);
        Self(Arc::new(Generation { number, shared: shared.clone(), watch: Watch::default() }))
    }

    /// The object as it is now. It may be a folder.
    pub fn stat(&self, location: &Location) -> Result<Option<Object>> {
        self.stats().source_requests.add(1);
        let sighting = location.backend().stat().context(|| location)?;
        Ok(self.sighted(location, sighting))
    }

    /// Reads the start of an object into `buffer`, or all of it if it fits, with one request.
    pub fn read_start(&self, location: &Location, buffer: &mut [u8]) -> Result<Option<Object>> {
        let sighting = self.read(location, &mut [(0, buffer)])?;
        Ok(self.sighted(location, sighting))
    }

    /// Reads a whole metadata file of at most `limit` bytes.
    pub fn document(&self, location: &Location, limit: u64) -> Result<Option<(Object, Vec<u8>)>> {
        const USUAL_SIZE: usize = 1 << 16;
        let mut bytes = vec![0; USUAL_SIZE];
        let Some(object) = self.read_start(location, &mut bytes)? else { return Ok(None) };
        ensure!(object.size() <= limit, "{location} has {} bytes, past the limit of {limit}", object.size());
        bytes.resize(object.size() as usize, 0);
        if bytes.len() > USUAL_SIZE {
            object.read_at(USUAL_SIZE as u64, &mut bytes[USUAL_SIZE..])?;
        }
        Ok(Some((object, bytes)))
    }

    /// What a folder holds, in no order. One that is absent holds nothing.
    pub fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.stats().source_requests.add(1);
        let entries = folder.backend().list().context(|| format!("listing {folder}"))?.unwrap_or_default();
        self.0.watch.listed(folder, &entries);
        Ok(entries)
    }

    /// What is learnt by opening a file of chunks. It is loaded once however many threads ask, and
    /// kept while there is room. `load` gives it with its size in bytes.
    pub fn index<T: Any + Send + Sync>(
        &self,
        location: &Location,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.kept_index(location, None, 0, load)
    }

    fn kept_index<T: Any + Send + Sync>(
        &self,
        location: &Location,
        version: Option<Stamp>,
        offset: u64,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let key = (self.0.number, location.clone(), version, offset);
        let load = || load().map(|(index, bytes)| (Arc::new(index) as _, bytes as u64));
        let (index, _) = self.0.shared.indexes.get_or_insert_with(&key, load)?;
        index.downcast().map_err(|_| err!("{location} is damaged: two kinds of index claim byte {offset}"))
    }

    /// Marks the end of the metadata. Stamps taken from here on are those of chunks, of which
    /// only so many are kept.
    pub fn opened(&self) {
        self.0.watch.opened();
    }

    /// Ends this generation, because its data has been written to or cannot be watched.
    pub fn expire(&self) {
        self.0.watch.expire();
    }

    /// Whether everything served so far is sure to be unchanged.
    pub fn is_unchanged(&self) -> bool {
        self.0.watch.is_unchanged()
    }

    /// Whether a local file of a remote source, such as its references, is known to have changed.
    pub fn has_changed_locally(&self) -> bool {
        !self.0.watch.has_same_stamps(|location| !location.is_remote())
    }

    /// When a remote object was last found absent or newly written, as the chunks of an array are
    /// once it has been removed or replaced.
    pub fn suspected(&self) -> Option<Instant> {
        self.0.watch.suspected()
    }

    /// A number that no other store has.
    pub fn generation(&self) -> u64 {
        self.0.number
    }

    /// Makes the source remote before any such object is seen, so that it is read as one.
    pub fn expect_remote(&self) {
        self.0.watch.expect_remote();
    }

    pub fn is_remote(&self) -> bool {
        self.0.watch.is_remote()
    }

    /// The latest modification time among what has been served.
    pub fn modified(&self) -> SystemTime {
        self.0.watch.modified()
    }

    pub fn stats(&self) -> &Stats {
        &self.0.shared.stats
    }

    fn read(&self, location: &Location, parts: &mut [Part]) -> Result<Option<Sighting>> {
        let sighting = location.backend().read(parts).context(|| location)?;
        let size = sighting.as_ref().map_or(0, |sighting| sighting.stamp.size);
        let bytes =
            parts.iter().map(|(offset, buffer)| size.saturating_sub(*offset).min(buffer.len() as u64));
        self.stats().source_bytes_read.add(bytes.sum());
        self.stats().source_requests.add(parts.len() as u64);
        Ok(sighting)
    }

    fn sighted(&self, location: &Location, sighting: Option<Sighting>) -> Option<Object> {
        self.0.watch.saw(location, sighting.as_ref());
        let stamp = sighting?.stamp;
        Some(Object(Arc::new(Version { store: self.clone(), location: location.clone(), stamp })))
    }
}

/// One version of a file. Once the file changes its reads fail as stale, so an offset that was
/// learnt from one version is never applied to another.
#[derive(Clone)]
pub struct Object(Arc<Version>);

struct Version {
    store: Store,
    location: Location,
    stamp: Stamp,
}

impl Object {
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    pub fn size(&self) -> u64 {
        self.0.stamp.size
    }

    pub fn is_folder(&self) -> bool {
        self.0.stamp.is_folder
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.stamp == other.0.stamp && self.location() == other.location())
    }

    /// Fails unless the object holds `len` bytes from `offset`.
    pub fn check_holds(&self, offset: u64, len: u64) -> Result<()> {
        let (end, size) = (offset.saturating_add(len), self.size());
        ensure!(end <= size, "{} is cut short: it has {size} bytes, and {end} are needed", self.location());
        Ok(())
    }

    /// Fills every part, or fails.
    pub fn read_parts(&self, parts: &mut [Part]) -> Result<()> {
        for (offset, buffer) in &*parts {
            self.check_holds(*offset, buffer.len() as u64)?;
        }
        self.compare(self.store().read(self.location(), parts)?)
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_parts(&mut [(offset, buffer)])
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check_holds(offset, len)?;
        let mut bytes = vec![0; len as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The part of a chunk index that lies at `offset` in this version, kept as by [`Store::index`].
    pub fn index<T: Any + Send + Sync>(
        &self,
        offset: u64,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.store().kept_index(self.location(), Some(self.0.stamp.clone()), offset, load)
    }

    /// Fails if the object has changed or gone. A folder need only be there.
    pub fn check_unchanged(&self) -> Result<()> {
        match self.location().backend().stat().context(|| self.location())? {
            Some(now) if now.stamp.is_folder && self.is_folder() => Ok(()),
            now => self.compare(now),
        }
    }

    fn compare(&self, now: Option<Sighting>) -> Result<()> {
        match now {
            Some(now) if now.stamp == self.0.stamp => Ok(()),
            Some(_) => Err(changed().context(self.location())),
            None => Err(err!("{} has gone", self.location()).of_kind(ErrorKind::Stale)),
        }
    }
}

fn changed() -> Error {
    err!("it changed while it was being read").of_kind(ErrorKind::Stale)
}

fn hash_of(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
