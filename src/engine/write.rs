//! Writes elements back to their chunks, along the same runs by which they are read.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::carry::carry;
use super::copy::Target;
use super::fill::plan_entries;
use super::load::{Loader, blame, needed};
use super::memory::{Buffer, Memory};
use super::{Engine, Stream};
use crate::error::{Context, contain_panic};
use crate::index::chunker::Frame;
use crate::index::nest::Nest;
use crate::source::Chunk;
use crate::store::sync_folder;
use crate::threads::map_in_parallel;
use crate::view::{Cut, Load, Plan, Transfer};
use crate::{Result, bail};

/// Writers spend much of their time waiting for the disk, so there are more of them than may encode.
const WRITERS_PER_THREAD: usize = 4;
/// Bytes between the elements of a strided view are written back as they were, up to this gap.
const GAP: usize = 4 << 10;

impl Engine {
    /// Saves the leading ranges of elements, whose bytes lie end to end in `data`, and says at
    /// which element it stopped. A chunk or file that fails keeps no other from being saved. The
    /// stream's generation is over afterwards, whatever the result.
    pub fn write(&self, stream: &Stream, ranges: &[Range<u64>], data: &[u8]) -> (u64, Result<()>) {
        let (plan, end) = Plan::of_prefix(&stream.node, ranges, Cut::InPlaceTiles, plan_entries(self.memory));
        let (in_place, whole): (Vec<_>, Vec<_>) =
            plan.loads().partition(|load| load.leaf().is_written_in_place());
        let written = self.replace_chunks(&whole, data).and(write_in_place(in_place, data));
        plan.loads().for_each(|load| load.leaf().array.anchor.store().expire());
        (end, written)
    }

    fn replace_chunks(&self, loads: &[Load], data: &[u8]) -> Result<()> {
        let writers = self.decoders.width() * WRITERS_PER_THREAD;
        let replaced = map_in_parallel(loads, writers, |&load| {
            Ok(load.leaf().array.chunks.locate(&load.chunk()).and_then(|chunk| {
                contain_panic(|| self.replace_chunk(load, &chunk, data))
                    .map_err(|error| blame(error, load, &chunk))
            }))
        })?;
        let folders = Vec::from_iter(BTreeSet::from_iter(replaced.iter().flatten()));
        let synced = map_in_parallel(&folders, writers, |folder| sync_folder(folder));
        replaced.into_iter().try_for_each(|replaced| replaced.map(drop)).and(synced.map(drop))
    }

    fn replace_chunk(&self, load: Load, chunk: &Chunk, data: &[u8]) -> Result<PathBuf> {
        let (leaf, cache) = (load.leaf(), &self.services.cache);
        let location = match chunk {
            Chunk::File(location) => location,
            Chunk::Part { object, .. } => object.location(),
            _ => bail!("it has no file of its own"),
        };
        let (codecs, len) = (&leaf.array.codecs, leaf.chunk_bytes as usize);
        let scratch = codecs.stored_bound(len) + codecs.workspace(len);
        let _reservation = cache.reserve(Memory::footprint(len as u64) + Memory::footprint(scratch as u64));
        let encoded = {
            let _turn = self.services.coders.enter();
            let (mut decoded, len, frame) = self.chunk_to_change(load, chunk)?;
            carry(data, &reversed(load.transfers(&frame)), Target::new(&mut decoded[..len]))?;
            self.shared().stats.chunks_encoded.add(1);
            codecs.encode(&decoded[..len])?
        };
        leaf.check_anchor()?;
        location.replace(&encoded)
    }

    /// The chunk's decoded bytes, their length and their frame. One that will be wholly
    /// overwritten is not read.
    fn chunk_to_change(&self, load: Load, chunk: &Chunk) -> Result<(Buffer, usize, Frame)> {
        let (leaf, index, memory) = (load.leaf(), load.chunk(), &self.services.cache.memory);
        let (layout, codecs, room) = (&leaf.array.layout, &leaf.array.codecs, leaf.chunk_bytes as usize);
        let is_covered = load.element_count()
            == leaf.extents(&index).map(|extent| extent.end - extent.start).product::<u64>();
        if !is_covered || layout.header_bytes > 0 || leaf.known_frame(&index).is_none() {
            let mut scratch = memory.buffer(codecs.stored_bound(room) + codecs.workspace(room))?;
            let (stored, workspace) = scratch.split_at_mut(codecs.stored_bound(room));
            if let Some((decoded, len)) =
                Loader::new(&self.services, stored, workspace).whole(load, &[chunk])?
            {
                return Ok((decoded, len, leaf.frame(&index, len as u64)?));
            }
        }
        let (frame, len) = leaf.usual_frame(&index);
        let mut decoded = memory.buffer(len as usize)?;
        if !is_covered || load.element_count() * (leaf.array.dtype.size() as u64) < len {
            // Padding needs no fill value, but elements that are not written do.
            let fill = if is_covered { leaf.fill().unwrap_or(&[0]) } else { leaf.fill()? };
            decoded.fill(0);
            if fill.iter().any(|&byte| byte != 0) {
                let elements = decoded[layout.header_bytes as usize..].chunks_mut(fill.len());
                elements.for_each(|element| element.copy_from_slice(fill));
            }
        }
        Ok((decoded, len as usize, frame))
    }
}

/// Each file is opened once, while it is still the version that its offsets came from.
fn write_in_place(mut loads: Vec<Load>, data: &[u8]) -> Result<()> {
    let file_of = |load: &Load| load.leaf().array.anchor.version();
    loads.sort_by_key(file_of);
    let write_file = |loads: &[Load]| {
        let object = &loads[0].leaf().array.anchor;
        let file = object.open_for_writing()?;
        let written = loads.iter().try_for_each(|&load| write_tile(load, &file, data));
        written.and_then(|()| Ok(file.sync_data()?)).context(|| format!("writing {}", object.location()))
    };
    loads.chunk_by(|a, b| file_of(a) == file_of(b)).map(write_file).fold(Ok(()), Result::and)
}

fn write_tile(load: Load, file: &std::fs::File, data: &[u8]) -> Result<()> {
    let (leaf, index) = (load.leaf(), load.chunk());
    let Chunk::Part { bytes, .. } = leaf.array.chunks.locate(&index)? else {
        bail!("it has no place in the file")
    };
    let mut transfers = load.transfers(&leaf.frame(&index, bytes.end - bytes.start)?);
    let size = leaf.array.dtype.size();
    let ranges = needed(&transfers, size, GAP);
    let (first, has_gaps) = (
        ranges[0].start,
        ranges.iter().map(Range::len).sum::<usize>() as u64 > load.element_count() * size as u64,
    );
    let mut tile = vec![0; ranges[ranges.len() - 1].end - first];
    for range in ranges.iter().filter(|_| has_gaps) {
        file.read_exact_at(
            &mut tile[range.start - first..range.end - first],
            bytes.start + range.start as u64,
        )?;
    }
    transfers.iter_mut().for_each(|transfer| transfer.shift_source(-(first as i64)));
    carry(data, &reversed(transfers), Target::new(&mut tile))?;
    ranges.iter().try_for_each(|range| {
        Ok(file
            .write_all_at(&tile[range.start - first..range.end - first], bytes.start + range.start as u64)?)
    })
}

/// A writable view converts nothing but byte order, which is its own inverse.
fn reversed(transfers: Vec<Transfer>) -> Vec<Transfer> {
    transfers
        .into_iter()
        .map(|each| Transfer { nests: each.nests.into_iter().map(Nest::reversed).collect(), ..each })
        .collect()
}
