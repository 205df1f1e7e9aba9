//! Brings one tile into memory: only the bytes that are needed, and straight into place if it can.

use std::ops::Range;

use super::Services;
use super::carry::carry;
use super::copy::Target;
use super::memory::Buffer;
use crate::index::nest::Nest;
use crate::source::Chunk;
use crate::store::{Object, Part};
use crate::view::{Leaf, Load, Transfer};
use crate::{Error, Result, ensure};

/// Reading through a gap this wide costs less than another request.
const LOCAL_GAP: usize = 4 << 10;
const REMOTE_GAP: usize = 128 << 10;

pub struct Loader<'a> {
    services: &'a Services,
    stored: &'a mut [u8],
    workspace: &'a mut [u8],
    /// What `stored` holds, after a read that took in several chunks.
    held: Option<(&'a Object, Range<u64>)>,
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
        chunks: &[&'a Chunk],
        slot: &mut [u8],
        target: Target,
    ) -> Result<Loaded<'p>> {
        let leaf = load.leaf();
        if !leaf.is_fetched_whole() {
            return load_plain(load, chunks[0], slot, target);
        }
        let Some(stored) = self.fetch(leaf, chunks)? else { return Ok(Loaded::Absent) };
        if !leaf.is_coded() {
            return carry_plain(load, stored.bytes, target);
        }
        let index = load.chunk();
        let Some((frame, len)) = leaf.known_frame(&index) else {
            let len = stored.decode(leaf, None, slot)?;
            return Ok(Loaded::InSlot(load.transfers(&leaf.frame(&index, len as u64)?)));
        };
        let (transfers, size) = (load.transfers(&frame), leaf.array.dtype.size());
        let in_place = as_one_stretch(&transfers).filter(|nest| (nest.element_count() * size) as u64 == len);
        let decoded = match in_place {
            // SAFETY: these are exactly the load's own elements.
            Some(nest) => stored.decode(leaf, None, unsafe { target.bytes(nest.dest_hull(size)) })?,
            None => {
                stored.decode(leaf, Some(&needed(&transfers, size, LOCAL_GAP)), &mut slot[..len as usize])?
            }
        };
        ensure!(decoded as u64 == len, "it holds {decoded} bytes, and should hold {len}");
        Ok(if in_place.is_some() { Loaded::InPlace } else { Loaded::InSlot(transfers) })
    }

    /// An absence that is an error is not kept, so that the chunk reads once it is there.
    pub fn for_keeping(&mut self, load: Load, chunks: &[&'a Chunk]) -> Result<Option<(Buffer, usize)>> {
        self.whole(load, chunks)?
            .map_or_else(|| load.leaf().fill().map(|_| None), |decoded| Ok(Some(decoded)))
    }

    /// Decodes a whole chunk into a buffer of its own, and gives that with the decoded length.
    pub fn whole(&mut self, load: Load, chunks: &[&'a Chunk]) -> Result<Option<(Buffer, usize)>> {
        let (leaf, memory) = (load.leaf(), &self.services.cache.memory);
        let decoded = match self.fetch(leaf, chunks)? {
            None => None,
            Some(stored) => {
                let mut buffer = memory.buffer(leaf.chunk_bytes as usize)?;
                let len = stored.decode(leaf, None, &mut buffer)?;
                leaf.frame(&load.chunk(), len as u64)?;
                Some((buffer, len))
            }
        };
        if !leaf.is_vouched_for_by(chunks[0]) {
            leaf.check_anchor()?;
        }
        Ok(decoded)
    }

    fn fetch(&mut self, leaf: &Leaf, chunks: &[&'a Chunk]) -> Result<Option<Stored<'_>>> {
        let room = self.stored.len() as u64;
        let check_len = |len: u64| {
            ensure!(
                len <= room,
                "it takes {len} bytes, too many for a chunk that decodes to {}",
                leaf.chunk_bytes
            );
            Ok(len as usize)
        };
        let (bytes, skipped): (&[u8], _) = match chunks[0] {
            Chunk::Absent => return Ok(None),
            Chunk::Inline(bytes) => (bytes, 0),
            Chunk::File(location) => {
                self.held = None;
                let Some(file) = leaf.array.anchor.store().read_start(location, self.stored)? else {
                    return Ok(None);
                };
                (&self.stored[..check_len(file.size())?], 0)
            }
            Chunk::Part { object, bytes, skipped } => {
                let len = check_len(bytes.end - bytes.start)?;
                let held = self.held.take().filter(|(held, span)| {
                    held.is_same(object) && span.start <= bytes.start && bytes.end <= span.end
                });
                let span = match held {
                    Some((_, span)) => span,
                    None => {
                        let span = merged_span(object, bytes, &chunks[1..], room);
                        object.read_at(span.start, &mut self.stored[..(span.end - span.start) as usize])?;
                        span
                    }
                };
                let start = (bytes.start - span.start) as usize;
                self.held = Some((object, span));
                (&self.stored[start..start + len], *skipped)
            }
        };
        Ok(Some(Stored { bytes, skipped, workspace: self.workspace, services: self.services }))
    }
}

impl Stored<'_> {
    fn decode(self, leaf: &Leaf, wanted: Option<&[Range<usize>]>, out: &mut [u8]) -> Result<usize> {
        // Many more threads fetch than may decode.
        let _turn = leaf.remote.then(|| self.services.coders.enter());
        self.services.shared.stats.chunks_decoded.add(1);
        leaf.array.codecs.decode(self.bytes, self.skipped, wanted, self.workspace, out)
    }
}

/// `bytes`, extended over the chunks that follow it closely in the same object.
fn merged_span(object: &Object, bytes: &Range<u64>, next: &[&Chunk], room: u64) -> Range<u64> {
    let (mut span, gap) = (bytes.clone(), gap(object) as u64);
    for chunk in next {
        match chunk {
            Chunk::Part { object: other, bytes, .. }
                if other.is_same(object)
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

fn load_plain<'p>(load: Load<'p>, chunk: &Chunk, slot: &mut [u8], target: Target) -> Result<Loaded<'p>> {
    let (leaf, index) = (load.leaf(), load.chunk());
    let (store, size) = (leaf.array.anchor.store(), leaf.array.dtype.size());
    let (object, bytes) = match chunk {
        Chunk::Absent => return Ok(Loaded::Absent),
        Chunk::Inline(bytes) => return carry_plain(load, bytes, target),
        // A small remote file costs less whole than a request for its size would.
        Chunk::File(location) if leaf.remote && leaf.padded_frame(&index).1 <= slot.len() as u64 => {
            let Some(file) = store.read_start(location, slot)? else { return Ok(Loaded::Absent) };
            return Ok(Loaded::InSlot(load.transfers(&leaf.frame(&index, file.size())?)));
        }
        Chunk::File(location) => match store.stat(location)? {
            Some(file) => (file.clone(), 0..file.size()),
            None => return Ok(Loaded::Absent),
        },
        Chunk::Part { object, bytes, .. } => (object.clone(), bytes.clone()),
    };
    let mut transfers = load.transfers(&leaf.frame(&index, bytes.end - bytes.start)?);
    if let Some(nest) = as_one_stretch(&transfers) {
        // SAFETY: these are exactly the load's own elements.
        object.read_at(bytes.start + nest.source as u64, unsafe { target.bytes(nest.dest_hull(size)) })?;
        return Ok(Loaded::InPlace);
    }
    let ranges = needed(&transfers, size, gap(&object));
    let (first, mut rest) = (ranges[0].start, slot);
    let mut done = first;
    let parts = ranges.iter().map(|range| {
        let part = rest.split_off_mut(..range.end - done).expect("a slot has room for its tile");
        let skip = range.start - std::mem::replace(&mut done, range.end);
        (bytes.start + range.start as u64, &mut part[skip..])
    });
    object.read_parts(&mut parts.collect::<Vec<Part>>())?;
    transfers.iter_mut().for_each(|transfer| transfer.shift_source(-(first as i64)));
    Ok(Loaded::InSlot(transfers))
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

/// Names the chunk, and its file, in an error.
pub fn blame(error: Error, load: Load, chunk: &Chunk) -> Error {
    let leaf = load.leaf();
    let file = match chunk {
        Chunk::File(location) => location.to_string(),
        Chunk::Part { object, .. } if !object.is_same(&leaf.array.anchor) => object.location().to_string(),
        _ => leaf.name.clone(),
    };
    match (leaf.is_unchunked(), error.message().contains(&file)) {
        (true, true) => error,
        (true, false) => error.context(file),
        (false, true) => error.context(format_args!("chunk {:?}", load.chunk())),
        (false, false) => error.context(format_args!("chunk {:?} in {file}", load.chunk())),
    }
}
