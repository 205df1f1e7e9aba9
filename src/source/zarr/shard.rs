//! Shards: files that hold many chunks, and an index of where each lies. A chunk may be a shard too.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::keys::Files;
use crate::codec::{Checksum, Codec, Pipeline, Place};
use crate::error::Context;
use crate::source::{Chunk, ChunkIndex};
use crate::store::{Location, Object, Store};
use crate::{Result, bail, ensure, err, hash_of, unique_number};

const ENTRY_SIZE: usize = 16;
const ABSENT: [u64; 2] = [u64::MAX; 2];
const MAX_ENTRIES: u64 = 1 << 24;
/// An index is kept in pages, so that one of any size is read whole only to verify it.
const PAGE_ENTRIES: usize = 4096;

pub struct Shards {
    store: Store,
    files: Files,
    /// From the outermost shard to the innermost.
    indexes: Vec<IndexFormat>,
    /// Names the shards that have been opened in the cache of indexes. A new one forgets them.
    edition: AtomicU64,
}

pub struct IndexFormat {
    /// Each axis of the array with the number of entries along it, from slowest to fastest.
    axes: Vec<(usize, u64)>,
    entry_count: usize,
    checksums: Pipeline,
    big_endian: bool,
    place: Place,
}

/// The offset within its shard, and the length, of each chunk in a page of an index.
type Entries = Vec<[u64; 2]>;

impl ChunkIndex for Shards {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        let (shard, numbers) = self.place(chunk);
        let location = self.files.location(&shard);
        let key = (self.edition.load(Relaxed), hash_of(&location));
        let outermost = self.store.shared().index(key, || self.open(&shard, &location))?;
        let Some((file, first_page)) = &*outermost else {
            return Ok(Chunk::AbsentFrom { file: location, sighting: None });
        };
        let mut bytes = Some(0..file.size());
        for (depth, (index, number)) in self.indexes.iter().zip(numbers.into_iter().rev()).enumerate() {
            let Some(shard) = bytes else { break };
            let offset = index.offset_in(&shard).context(|| &location)?;
            let inner =
                (depth > 0).then(|| file.index(offset, || index.load(file, offset, None))).transpose()?;
            let entry = index.entry(file, offset, inner.as_deref().unwrap_or(first_page), number)?;
            bytes = extent(shard, entry).context(|| &location)?;
        }
        Ok(match bytes {
            Some(bytes) => Chunk::Part { object: file.clone(), bytes, skipped: 0 },
            None => Chunk::AbsentFrom { file: location, sighting: Some(*file.sighting()) },
        })
    }

    fn is_in_anchor(&self) -> bool {
        false
    }

    fn file(&self, chunk: &[u64]) -> Option<Location> {
        Some(self.files.location(&self.place(chunk).0))
    }

    fn forget(&self) {
        self.edition.store(unique_number(), Relaxed);
    }
}

impl Shards {
    pub fn new(store: &Store, files: Files, indexes: Vec<IndexFormat>) -> Self {
        Self { store: store.unwatched(), files, indexes, edition: unique_number().into() }
    }

    /// A chunk's outermost shard, and the number of its entry in each index, from the innermost out.
    fn place(&self, chunk: &[u64]) -> (SmallVec<[u64; 8]>, SmallVec<[usize; 2]>) {
        let mut shard = SmallVec::<[u64; 8]>::from_slice(chunk);
        let numbers = self.indexes.iter().rev().map(|index| index.step_out(&mut shard)).collect();
        (shard, numbers)
    }

    /// A shard's file with the first page of its index, unless it is absent, and their size in memory.
    fn open(&self, shard: &[u64], location: &Location) -> Result<(Option<(Object, Entries)>, usize)> {
        let (store, index) = (&self.store, &self.indexes[0]);
        // An index at the start comes with the request that finds the file.
        let mut start = (index.place == Place::Start).then(|| vec![0; index.stored_len()]);
        let found =
            start.as_mut().map_or_else(|| store.stat(location), |start| store.read_start(location, start))?;
        self.files.note_file(shard, location, found.is_some())?;
        let Some(file) = found else { return Ok((None, 0)) };
        file.check_version(file.sighting())?;
        let offset = index.offset_in(&(0..file.size())).context(|| location)?;
        let (first_page, bytes) = index.load(&file, offset, start)?;
        Ok((Some((file, first_page)), bytes))
    }
}

/// The bytes of the file that an entry in the index of `shard` points to.
fn extent(shard: Range<u64>, entry: Option<[u64; 2]>) -> Result<Option<Range<u64>>> {
    let shard_len = shard.end - shard.start;
    match entry {
        Some(ABSENT) => Ok(None),
        Some([offset, len]) if offset.saturating_add(len) <= shard_len => {
            Ok(Some(shard.start + offset..shard.start + offset + len))
        }
        _ => bail!("the shard is damaged or cut short: its index points past its {shard_len} bytes"),
    }
}

impl IndexFormat {
    pub fn new(axes: Vec<(usize, u64)>, checksums: Pipeline, big_endian: bool, place: Place) -> Result<Self> {
        if let Some(codec) = checksums.0.iter().find(|codec| !matches!(codec, Codec::Checksum(..))) {
            bail!("the codec {:?} is not supported for a shard's index", codec.name());
        }
        let entry_count = axes.iter().fold(1, |product: u64, (_, count)| product.saturating_mul(*count));
        ensure!(
            entry_count <= MAX_ENTRIES,
            "a shard of {entry_count} chunks is past the limit of {MAX_ENTRIES}"
        );
        Ok(Self { axes, entry_count: entry_count as usize, checksums, big_endian, place })
    }

    /// Turns a chunk's place in the grid into that of its shard, and gives the number of its entry.
    fn step_out(&self, chunk: &mut [u64]) -> usize {
        self.axes.iter().fold(0, |number, &(axis, count)| {
            let within = chunk[axis] % count;
            chunk[axis] /= count;
            number * count + within
        }) as usize
    }

    fn stored_len(&self) -> usize {
        self.checksums.stored_bound(self.entry_count * ENTRY_SIZE)
    }

    fn offset_in(&self, shard: &Range<u64>) -> Result<u64> {
        let (shard_len, len) = (shard.end - shard.start, self.stored_len() as u64);
        let spare = shard_len.checked_sub(len);
        let spare = spare
            .ok_or_else(|| err!("the shard is cut short: it has {shard_len} bytes, and its index {len}"))?;
        Ok(shard.start + if self.place == Place::Start { 0 } else { spare })
    }

    /// Verifies the index at `offset`, which may be `stored` already. It gives the first page with
    /// its size, and leaves the others in the cache.
    fn load(&self, file: &Object, offset: u64, stored: Option<Vec<u8>>) -> Result<(Entries, usize)> {
        let stored = stored.map_or_else(|| file.read_unchanged(offset, self.stored_len() as u64), Ok)?;
        let verified = self.checksums.0.iter().try_rfold(&stored[..], |bytes, codec| codec.unwrap(bytes));
        let verified = verified.context(|| format!("the index of the shard {}", file.location()))?;
        let mut pages = verified.chunks(PAGE_ENTRIES * ENTRY_SIZE);
        let first = self.page(pages.next().unwrap_or_default());
        for (number, bytes) in (1..).zip(pages) {
            file.index(self.page_offset(offset, number), || Ok(self.page(bytes)))?;
        }
        Ok(first)
    }

    /// An entry of the index at `offset`, which `load` has verified in this version of the file.
    fn entry(
        &self,
        file: &Object,
        offset: u64,
        first_page: &Entries,
        number: usize,
    ) -> Result<Option<[u64; 2]>> {
        let (page, within) = (number / PAGE_ENTRIES, number % PAGE_ENTRIES);
        if page == 0 {
            return Ok(first_page.get(within).copied());
        }
        let offset = self.page_offset(offset, page);
        let len = (self.entry_count - page * PAGE_ENTRIES).min(PAGE_ENTRIES) * ENTRY_SIZE;
        Ok(file
            .index(offset, || Ok(self.page(&file.read_unchanged(offset, len as u64)?)))?
            .get(within)
            .copied())
    }

    fn page_offset(&self, index_offset: u64, page: usize) -> u64 {
        let in_front =
            self.checksums.0.iter().filter(|codec| matches!(codec, Codec::Checksum(_, Place::Start)));
        index_offset + (in_front.count() * Checksum::SIZE + page * PAGE_ENTRIES * ENTRY_SIZE) as u64
    }

    fn page(&self, bytes: &[u8]) -> (Entries, usize) {
        let mut entries: Entries = bytemuck::pod_collect_to_vec(bytes);
        if self.big_endian {
            entries.as_flattened_mut().iter_mut().for_each(|number| *number = number.swap_bytes());
        }
        (entries, bytes.len())
    }
}
