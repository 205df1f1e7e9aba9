//! Shards: files that hold many chunks, and an index of where each lies. A chunk may be a shard too.

use std::ops::Range;

use smallvec::SmallVec;

use super::keys::Files;
use crate::codec::{Codec, Pipeline, Place};
use crate::error::Context;
use crate::source::{Chunk, ChunkIndex};
use crate::store::{Location, Object};
use crate::{Result, bail, ensure, err};

const ENTRY_SIZE: usize = 16;
const ABSENT: [u64; 2] = [u64::MAX; 2];
const MAX_ENTRIES: u64 = 1 << 24;
/// Names a file's outermost index in the store's cache, since its offset is not known until it is loaded.
const OUTERMOST: u64 = u64::MAX;

pub struct Shards {
    pub anchor: Object,
    pub files: Files,
    /// From the outermost shard to the innermost.
    pub indexes: Vec<IndexFormat>,
}

pub struct IndexFormat {
    /// Each axis of the array with the number of entries along it, from slowest to fastest.
    axes: Vec<(usize, u64)>,
    entry_count: usize,
    checksums: Pipeline,
    big_endian: bool,
    place: Place,
}

/// The offset within its shard, and the length, of each chunk.
type Entries = Vec<[u64; 2]>;

impl ChunkIndex for Shards {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        let mut shard = SmallVec::<[u64; 8]>::from_slice(chunk);
        let numbers: SmallVec<[usize; 2]> =
            self.indexes.iter().rev().map(|index| index.step_out(&mut shard)).collect();
        let (store, location) = (self.anchor.store(), self.files.location(&shard));
        let outermost = store.index(&location, OUTERMOST, || self.open(&location))?;
        let Some((file, entries)) = &*outermost else { return Ok(Chunk::Absent) };
        let mut numbers = numbers.into_iter().rev();
        let mut next_within = |shard, entries: &Entries| {
            extent(shard, numbers.next().and_then(|number| entries.get(number))).context(|| &location)
        };
        let mut bytes = next_within(0..file.size(), entries)?;
        for index in &self.indexes[1..] {
            let Some(shard) = bytes else { break };
            let offset = index.offset_in(&shard).context(|| &location)?;
            let entries =
                store.index(&location, offset, || Ok((index.read(file, offset)?, index.stored_len())))?;
            bytes = next_within(shard, &entries)?;
        }
        Ok(bytes.map_or(Chunk::Absent, |bytes| Chunk::Part { object: file.clone(), bytes, skipped: 0 }))
    }
}

impl Shards {
    /// A shard's file with its outermost index, unless it is absent, and their size in memory.
    fn open(&self, location: &Location) -> Result<(Option<(Object, Entries)>, usize)> {
        let (store, index) = (self.anchor.store(), &self.indexes[0]);
        // An index at the start comes with the request that finds the file.
        let mut start = (index.place == Place::Start).then(|| vec![0; index.stored_len()]);
        let found =
            start.as_mut().map_or_else(|| store.stat(location), |start| store.read_start(location, start))?;
        let Some(file) = found else {
            // An absence is kept, so it must not be that of the whole array.
            return self.anchor.check_unchanged().map(|()| (None, 0));
        };
        let offset = index.offset_in(&(0..file.size())).context(|| location)?;
        let entries = start.map_or_else(|| index.read(&file, offset), |start| index.decode(&file, &start))?;
        Ok((Some((file, entries)), index.stored_len()))
    }
}

/// The bytes of the file that an entry in the index of `shard` points to.
fn extent(shard: Range<u64>, entry: Option<&[u64; 2]>) -> Result<Option<Range<u64>>> {
    let shard_len = shard.end - shard.start;
    match entry {
        Some(&ABSENT) => Ok(None),
        Some(&[offset, len]) if offset.saturating_add(len) <= shard_len => {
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

    fn read(&self, file: &Object, offset: u64) -> Result<Entries> {
        self.decode(file, &file.read(offset, self.stored_len() as u64)?)
    }

    fn decode(&self, file: &Object, stored: &[u8]) -> Result<Entries> {
        let mut entries = vec![ABSENT; self.entry_count];
        let decoded = self.checksums.decode(stored, 0, None, &mut [], bytemuck::cast_slice_mut(&mut entries));
        decoded.context(|| format!("the index of the shard {}", file.location()))?;
        if self.big_endian {
            entries.as_flattened_mut().iter_mut().for_each(|number| *number = number.swap_bytes());
        }
        Ok(entries)
    }
}
