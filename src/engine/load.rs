//! Brings one tile into memory: only the bytes that are needed, and straight into place if it can.

use std::ops::Range;

use super::Services;
use super::carry::carry;
use super::copy::Target;
use super::memory::Buffer;
use crate::change::{Located, Receipt};
use crate::clock::Moment;
use crate::index::nest::Nest;
use crate::plan::{Leaf, Load, Transfer};
use crate::source::Chunk;
use crate::store::{Object, Part, Sighting, changed};
use crate::{Error, Result, ensure};

/// Reading through a gap this wide costs less than another request.
const LOCAL_GAP: usize = 4 << 10;
const REMOTE_GAP: usize = 128 << 10;

pub struct Loader<'a> {
    services: &'a Services,
    stored: &'a mut [u8],
    workspace: &'a mut [u8],
    /// What `stored` holds, after a read that took in several chunks.
    held: Option<Held<'a>>,
}

struct Held<'a> {
    object: &'a Object,
    span: Range<u64>,
    seen: Sighting,
    read_at: Moment,
    /// One that serves for each of the chunks, if their file is just as it was found.
    receipt: Option<Receipt>,
}

/// A whole chunk.
pub struct Decoded {
    /// With the decoded length. `None` for a chunk that was never written.
    pub buffer: Option<(Buffer, usize)>,
    pub receipt: Receipt,
}

impl Decoded {
    pub fn bytes(&self) -> Option<&[u8]> {
        self.buffer.as_ref().map(|(buffer, len)| &buffer[..*len])
    }
}

pub enum Loaded<'a> {
    Absent,
    /// Its elements are in the output already.
    InPlace,
    InSlot(Vec<Transfer<'a>>),
}

/// A chunk's stored bytes, and which codecs they skipped.
struct Stored<'a> {
    bytes: &'a [u8],
    skipped: u32,
    workspace: &'a mut [u8],
    services: &'a Services,
}

impl<'a> Loader<'a> {
    pub(super) fn new(services: &'a Services, stored: &'a mut [u8], workspace: &'a mut [u8]) -> Self {
        Self { services, stored, workspace, held: None }
    }

    /// `chunks` starts with the load's own, and goes on with those that will be loaded next.
    pub fn load<'p>(
        &mut self,
        load: Load<'p>,
        chunks: &[&'a Located],
        slot: &mut [u8],
        target: Target,
    ) -> Result<(Loaded<'p>, Receipt)> {
        let leaf = load.leaf();
        if !leaf.is_fetched_whole() {
            let (loaded, seen) = load_plain(load, chunks[0], slot, target)?;
            return Ok((loaded, leaf.tracked.vouch(chunks[0], seen.as_ref(), self.services.timeline.now())?));
        }
        let (stored, receipt) = self.fetch(leaf, chunks)?;
        Ok((stored.map_or(Ok(Loaded::Absent), |stored| stored.load(load, slot, target))?, receipt))
    }

    /// An absence that is an error is not kept, so that the chunk reads once it is there.
    pub fn for_keeping(&mut self, load: Load, chunks: &[&'a Located]) -> Result<Decoded> {
        let decoded = self.whole(load, chunks)?;
        if decoded.buffer.is_none() {
            load.leaf().fill()?;
        }
        Ok(decoded)
    }

    /// Decodes a whole chunk into a buffer of its own.
    pub fn whole(&mut self, load: Load, chunks: &[&'a Located]) -> Result<Decoded> {
        let (leaf, memory) = (load.leaf(), &self.services.cache.memory);
        let (stored, receipt) = self.fetch(leaf, chunks)?;
        let Some(stored) = stored else { return Ok(Decoded { buffer: None, receipt }) };
        let mut buffer = memory.buffer(leaf.chunk_bytes as usize)?;
        let len = stored.decode(leaf, None, &mut buffer)?;
        leaf.frame(&chunks[0].index, len as u64)?;
        Ok(Decoded { buffer: Some((buffer, len)), receipt })
    }

    fn fetch(&mut self, leaf: &Leaf, chunks: &[&'a Located]) -> Result<(Option<Stored<'_>>, Receipt)> {
        let (located, timeline) = (chunks[0], &self.services.timeline);
        let vouch = |seen: Option<&Sighting>| leaf.tracked.vouch(located, seen, timeline.now());
        let room = self.stored.len() as u64;
        let check_len = |len: u64| {
            ensure!(
                len <= room,
                "it takes {len} bytes, too many for a chunk that decodes to {}",
                leaf.chunk_bytes
            );
            Ok(len as usize)
        };
        let (bytes, skipped, receipt): (&[u8], _, _) = match &located.chunk {
            Chunk::Absent | Chunk::AbsentFrom { .. } => return Ok((None, vouch(None)?)),
            Chunk::Inline(bytes) => (bytes, 0, vouch(None)?),
            Chunk::File(location) => {
                self.held = None;
                let Some(file) = leaf.tracked.store.read_start(location, self.stored)? else {
                    return Ok((None, vouch(None)?));
                };
                file.check_version(file.sighting())?;
                (&self.stored[..check_len(file.size())?], 0, vouch(Some(file.sighting()))?)
            }
            Chunk::Part { object, bytes, skipped } => {
                let len = check_len(bytes.end - bytes.start)?;
                let held = self.held.take().filter(|Held { object: held, span, .. }| {
                    held.is_same_sighting(object) && span.start <= bytes.start && bytes.end <= span.end
                });
                let held = match held {
                    Some(held) => held,
                    None => {
                        let span = merged_span(object, bytes, &chunks[1..], room);
                        let seen = object
                            .read_at(span.start, &mut self.stored[..(span.end - span.start) as usize])?;
                        Held { object, span, seen, read_at: timeline.now(), receipt: None }
                    }
                };
                let receipt = held
                    .receipt
                    .map_or_else(|| leaf.tracked.vouch(located, Some(&held.seen), held.read_at), Ok)?;
                let is_as_found = object.is_version_in(&held.seen) && object.sighting().doubt.is_none();
                let start = (bytes.start - held.span.start) as usize;
                self.held = Some(Held { receipt: is_as_found.then_some(receipt), ..held });
                (&self.stored[start..start + len], *skipped, receipt)
            }
        };
        Ok((Some(Stored { bytes, skipped, workspace: self.workspace, services: self.services }), receipt))
    }
}

impl Stored<'_> {
    fn load<'p>(self, load: Load<'p>, slot: &mut [u8], target: Target) -> Result<Loaded<'p>> {
        let leaf = load.leaf();
        if !leaf.is_coded() {
            return carry_plain(load, self.bytes, target);
        }
        let index = load.chunk();
        let Some((frame, len)) = leaf.known_frame(&index) else {
            let len = self.decode(leaf, None, slot)?;
            return Ok(Loaded::InSlot(load.transfers(&leaf.frame(&index, len as u64)?)));
        };
        let (transfers, size) = (load.transfers(&frame), leaf.array.dtype.size());
        let in_place = as_one_stretch(&transfers).filter(|nest| (nest.element_count() * size) as u64 == len);
        let decoded = match in_place {
            // SAFETY: these are exactly the load's own elements.
            Some(nest) => self.decode(leaf, None, unsafe { target.bytes(nest.dest_hull(size)) })?,
            None => {
                self.decode(leaf, Some(&needed(&transfers, size, LOCAL_GAP)), &mut slot[..len as usize])?
            }
        };
        ensure!(decoded as u64 == len, "it holds {decoded} bytes, and should hold {len}");
        Ok(if in_place.is_some() { Loaded::InPlace } else { Loaded::InSlot(transfers) })
    }

    fn decode(self, leaf: &Leaf, wanted: Option<&[Range<usize>]>, out: &mut [u8]) -> Result<usize> {
        // Many more threads fetch than may decode.
        let _turn = leaf.remote.then(|| self.services.coders.enter());
        self.services.shared.stats.chunks_decoded.add(leaf.is_coded().into());
        leaf.array.codecs.decode(self.bytes, self.skipped, wanted, self.workspace, out)
    }
}

/// `bytes`, extended over the chunks that follow it closely in the same object.
fn merged_span(object: &Object, bytes: &Range<u64>, next: &[&Located], room: u64) -> Range<u64> {
    let (mut span, gap) = (bytes.clone(), gap(object) as u64);
    for located in next {
        match &located.chunk {
            Chunk::Part { object: other, bytes, .. }
                if other.is_same_sighting(object)
                    && (span.end..=span.end.saturating_add(gap)).contains(&bytes.start)
                    && bytes.end - span.start <= room
                    && bytes.end <= object.size() =>
            {
                span.end = bytes.end;
            }
            _ => break,
        }
    }
    span
}

/// Also gives how the chunk's file was, if it was read.
fn load_plain<'p>(
    load: Load<'p>,
    located: &Located,
    slot: &mut [u8],
    target: Target,
) -> Result<(Loaded<'p>, Option<Sighting>)> {
    let (leaf, index, store) = (load.leaf(), &located.index, &load.leaf().tracked.store);
    let (loaded, seen) = match &located.chunk {
        Chunk::Absent | Chunk::AbsentFrom { .. } => return Ok((Loaded::Absent, None)),
        Chunk::Inline(bytes) => return Ok((carry_plain(load, bytes, target)?, None)),
        // Its elements are few, and it is only what may follow them that makes it large.
        Chunk::File(location) if leaf.remote && leaf.padded_frame(index).1 <= slot.len() as u64 => {
            let Some(file) = store.read_start(location, slot)? else { return Ok((Loaded::Absent, None)) };
            (Loaded::InSlot(load.transfers(&leaf.frame(index, file.size())?)), *file.sighting())
        }
        Chunk::File(location) => {
            let Some(file) = store.stat(location)? else { return Ok((Loaded::Absent, None)) };
            let (loaded, seen) = read_tile(load, located, &file, 0..file.size(), slot, target)?;
            // Its size told how its elements lie.
            if seen.stamp.size != file.size() {
                return Err(changed());
            }
            (loaded, seen)
        }
        Chunk::Part { object, bytes, .. } => read_tile(load, located, object, bytes.clone(), slot, target)?,
    };
    Ok((loaded, Some(seen)))
}

/// Reads what a load needs of the plain chunk that lies in these bytes of `object`.
fn read_tile<'p>(
    load: Load<'p>,
    located: &Located,
    object: &Object,
    bytes: Range<u64>,
    slot: &mut [u8],
    target: Target,
) -> Result<(Loaded<'p>, Sighting)> {
    let leaf = load.leaf();
    let (size, scrutiny) = (leaf.array.dtype.size(), leaf.tracked.scrutiny(located));
    let mut transfers = load.transfers(&leaf.frame(&located.index, bytes.end - bytes.start)?);
    if let Some(nest) = as_one_stretch(&transfers) {
        // SAFETY: these are exactly the load's own elements.
        let place = unsafe { target.bytes(nest.dest_hull(size)) };
        let seen = object.read_parts(&mut [(bytes.start + nest.source as u64, place)], scrutiny)?;
        return Ok((Loaded::InPlace, seen));
    }
    let ranges = needed(&transfers, size, gap(object));
    let (first, mut rest) = (ranges[0].start, slot);
    let mut done = first;
    let parts = ranges.iter().map(|range| {
        let part = rest.split_off_mut(..range.end - done).expect("a slot has room for its tile");
        let skip = range.start - std::mem::replace(&mut done, range.end);
        (bytes.start + range.start as u64, &mut part[skip..])
    });
    let seen = object.read_parts(&mut parts.collect::<Vec<Part>>(), scrutiny)?;
    transfers.iter_mut().for_each(|transfer| transfer.shift_source(-(first as i64)));
    Ok((Loaded::InSlot(transfers), seen))
}

fn carry_plain<'p>(load: Load<'p>, chunk: &[u8], target: Target) -> Result<Loaded<'p>> {
    carry(chunk, &load.transfers(&load.leaf().frame(&load.chunk(), chunk.len() as u64)?), target)?;
    Ok(Loaded::InPlace)
}

fn gap(object: &Object) -> usize {
    if object.location().is_remote() { REMOTE_GAP } else { LOCAL_GAP }
}

pub fn needed(transfers: &[Transfer], size: usize, gap: usize) -> Vec<Range<usize>> {
    Nest::source_ranges(transfers.iter().flat_map(|transfer| &transfer.nests), size, gap)
}

/// The one nest of a load whose bytes need neither moving apart nor converting.
fn as_one_stretch<'t>(transfers: &'t [Transfer]) -> Option<&'t Nest> {
    let [Transfer { nests, conversions: [], size }] = transfers else { return None };
    if let [nest] = &nests[..] { nest.is_contiguous(*size).then_some(nest) } else { None }
}

/// Names the chunk, and its file, in an error, and finds out whether a change was the cause.
pub fn blame(error: Error, load: Load, located: &Located) -> Error {
    let leaf = load.leaf();
    let error = leaf.tracked.diagnose(error, located);
    let file = located.own_file().map_or(leaf.name.clone(), ToString::to_string);
    match (leaf.is_unchunked(), error.message().contains(&file)) {
        (true, true) => error,
        (true, false) => error.context(file),
        (false, true) => error.context(format_args!("chunk {:?}", load.chunk())),
        (false, false) => error.context(format_args!("chunk {:?} in {file}", load.chunk())),
    }
}
