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
use crate::change::Located;
use crate::error::{Context, contain_panic};
use crate::index::chunker::Frame;
use crate::index::nest::Nest;
use crate::plan::{Cut, Load, Plan, Transfer};
use crate::source::Chunk;
use crate::store::{Link, retrying, sync_folder};
use crate::threads::map_in_parallel;
use crate::{Error, Result, bail};

/// Writers spend much of their time waiting for the disk, so there are more of them than may encode.
const WRITERS_PER_THREAD: usize = 4;
/// Bytes between the elements of a strided view are written back as they were, up to this gap.
const GAP: usize = 4 << 10;

/// How far a write got.
pub struct Written {
    /// The element at which it stopped.
    pub end: u64,
    /// Stretches of the data, in elements, that hold all that could not be saved.
    pub unsaved: Vec<Range<u64>>,
    pub error: Option<Error>,
}

impl Written {
    fn note<'a>(&mut self, loads: impl IntoIterator<Item = &'a Load<'a>>, result: Result<()>) {
        if let Err(error) = result {
            self.unsaved.extend(loads.into_iter().flat_map(|load| load.dest_hulls()));
            self.error.get_or_insert(error);
        }
    }
}

impl Engine {
    /// Saves the leading ranges of elements, whose bytes lie end to end in `data`. A chunk or file
    /// that fails keeps no other from being saved.
    pub fn write(&self, stream: &Stream, ranges: &[Range<u64>], data: &[u8]) -> Written {
        let entries = plan_entries(&stream.node, self.memory_for_work());
        let (plan, end) = Plan::of_prefix(&stream.node, ranges, Cut::InPlaceTiles, entries);
        let (in_place, whole): (Vec<_>, Vec<_>) =
            plan.loads().partition(|load| load.leaf().is_written_in_place());
        let mut written = Written { end, unsaved: Vec::new(), error: None };
        self.replace_chunks(&whole, data, &mut written);
        write_in_place(in_place, data, &mut written);
        written
    }

    fn replace_chunks(&self, loads: &[Load], data: &[u8], written: &mut Written) {
        let writers = self.decoders.width() * WRITERS_PER_THREAD;
        let replace = |&load: &Load| Ok(retrying(|| contain_panic(|| self.replace_chunk(load, data))));
        let replaced = map_in_parallel(loads, writers, replace).expect("failures are kept as results");
        let folders = Vec::from_iter(BTreeSet::from_iter(replaced.iter().flatten()));
        let synced = map_in_parallel(&folders, writers, |folder| sync_folder(folder));
        loads.iter().zip(replaced).for_each(|(load, replaced)| written.note([load], replaced.map(drop)));
        written.note(loads, synced.map(drop));
    }

    /// Gives the folder to sync.
    fn replace_chunk(&self, load: Load, data: &[u8]) -> Result<PathBuf> {
        let (leaf, cache) = (load.leaf(), &self.services.cache);
        let (codecs, len) = (&leaf.array.codecs, leaf.chunk_bytes as usize);
        let scratch = codecs.stored_bound(len) + codecs.workspace(len);
        let _reservation = cache.reserve(Memory::footprint(len as u64) + Memory::footprint(scratch as u64));
        let located = leaf.locate(load.chunk()).context(|| &leaf.name)?;
        let replace = || {
            let name = match &located.chunk {
                Chunk::File(location) => location.lock_name(Link::Replace)?,
                Chunk::Part { object, .. } => object.location().lock_name(Link::Follow)?,
                _ => bail!("it has no file of its own"),
            };
            let encoded = {
                let _turn = self.services.coders.enter();
                let (mut decoded, len, frame) = self.chunk_to_change(load, &located)?;
                carry(data, &reversed(load.transfers(&frame)), Target::new(&mut decoded[..len]))?;
                self.shared().stats.chunks_encoded.add(1);
                codecs.encode(&decoded[..len])?
            };
            leaf.tracked.confirm_now()?;
            Ok(leaf.tracked.replace(&located, || name.replace(&encoded))?.folder)
        };
        replace().map_err(|error| blame(error, load, &located))
    }

    /// The chunk's decoded bytes, their length and their frame. One that will be wholly
    /// overwritten is not read.
    fn chunk_to_change(&self, load: Load, located: &Located) -> Result<(Buffer, usize, Frame)> {
        let (leaf, index, memory) = (load.leaf(), load.chunk(), &self.services.cache.memory);
        let (layout, codecs, room) = (&leaf.array.layout, &leaf.array.codecs, leaf.chunk_bytes as usize);
        // If the array has grown, a chunk at its old edge holds elements that the view never had.
        let grid = &leaf.tracked.confirm_now()?.encoding.grid;
        let extents = grid.axes.iter().zip(&index).map(|(axis, &number)| axis.extent(number));
        let is_covered =
            load.element_count() == extents.map(|extent| extent.end - extent.start).product::<u64>();
        if !is_covered || layout.header_bytes > 0 || leaf.known_frame(&index).is_none() {
            let mut scratch = memory.buffer(codecs.stored_bound(room) + codecs.workspace(room))?;
            let (stored, workspace) = scratch.split_at_mut(codecs.stored_bound(room));
            if let Some((decoded, len)) =
                Loader::new(&self.services, stored, workspace).whole(load, &[located])?.buffer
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

/// Each file is opened and locked once, and written only while it still holds the same arrays.
fn write_in_place(mut loads: Vec<Load>, data: &[u8], written: &mut Written) {
    let anchor = |load: &Load| load.leaf().tracked.placement().anchor.clone();
    let file_of = |load: &Load| anchor(load).stamp().identity;
    loads.sort_by_cached_key(|load| (file_of(load), load.leaf().id));
    let write_file = |loads: &[Load]| {
        let object = anchor(&loads[0]);
        let file = object.open_for_writing()?;
        let before = file.sighting()?;
        let write_array = |loads: &[Load]| {
            let leaf = loads[0].leaf();
            leaf.tracked.confirm_now()?;
            let located = leaf.locate(loads[0].chunk())?;
            let written = loads.iter().try_for_each(|&load| write_tile(load, &located, &file.0, data));
            leaf.tracked.saved(&located, Some(&before), &file.sighting()?);
            written
        };
        let written = loads.chunk_by(|a, b| a.leaf().id == b.leaf().id).try_for_each(write_array);
        written.and_then(|()| Ok(file.0.sync_data()?)).context(|| format!("writing {}", object.location()))
    };
    loads.chunk_by(|a, b| file_of(a) == file_of(b)).for_each(|loads| written.note(loads, write_file(loads)));
}

fn write_tile(load: Load, located: &Located, file: &std::fs::File, data: &[u8]) -> Result<()> {
    let (leaf, index) = (load.leaf(), load.chunk());
    let Chunk::Part { bytes, .. } = &located.chunk else { bail!("it has no place in the file") };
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
