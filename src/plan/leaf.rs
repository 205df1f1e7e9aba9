//! One stored array at the foot of a view, and the geometry of its chunks in bytes.

use std::ops::Range;
use std::sync::Arc;

use crate::change::{Located, Tracked};
use crate::index::chunker::{Frame, Indices};
use crate::source::{Chunk, Encoding};
use crate::{Result, bail, err, unique_number};

/// Uncompressed data is read in tiles that stay in the processor's cache, or that are worth a request.
const LOCAL_TILE_BYTES: u64 = 128 << 10;
const REMOTE_TILE_BYTES: u64 = 1 << 20;
/// A remote chunk this small is fetched whole even if it is uncompressed, along with its neighbours.
const MERGED_CHUNK_BYTES: u64 = 256 << 10;
/// How far a compressed file may go on after its elements, where that is allowed.
const TRAILING_BYTES: u64 = 1 << 20;

pub struct Leaf {
    pub id: u64,
    /// Its file and dataset, for messages.
    pub name: String,
    /// As it was when this was made. It may have grown since.
    pub array: Arc<Encoding>,
    pub tracked: Arc<Tracked>,
    /// The shape of what is read in one go: a compressed chunk, or a part of an uncompressed one.
    pub tile: Vec<u64>,
    /// The room that one tile needs once it is loaded.
    pub tile_bytes: u64,
    /// The same for a whole chunk.
    pub chunk_bytes: u64,
    pub remote: bool,
}

impl Leaf {
    pub fn new(name: String, array: Arc<Encoding>, tracked: Arc<Tracked>) -> Self {
        let (id, tile, remote) = (unique_number(), array.grid.max_chunk_shape(), array.remote);
        let mut leaf = Self { id, name, array, tracked, tile, tile_bytes: 0, chunk_bytes: 0, remote };
        let strides = leaf.strides(&leaf.tile);
        let around =
            leaf.array.layout.header_bytes + if leaf.array.layout.trailing { TRAILING_BYTES } else { 0 };
        leaf.chunk_bytes = leaf.span(&leaf.tile, &strides).saturating_add(around);
        leaf.tile_bytes = leaf.chunk_bytes;
        if !leaf.is_fetched_whole() {
            let bytes = if remote { REMOTE_TILE_BYTES } else { LOCAL_TILE_BYTES };
            leaf.tile
                .iter_mut()
                .zip(&strides)
                .for_each(|(len, stride)| *len = (bytes / stride.max(&1)).clamp(1, *len));
            leaf.tile_bytes = leaf.span(&leaf.tile, &strides);
        }
        leaf
    }

    pub fn is_coded(&self) -> bool {
        !self.array.codecs.is_empty()
    }

    /// Whether it is one stretch of plain bytes, with no chunks to speak of.
    pub fn is_unchunked(&self) -> bool {
        !self.is_coded() && self.array.grid.axes.iter().all(|axis| axis.chunk_count() <= 1)
    }

    /// Whether its chunks are read whole, so that they can be kept, and one request can take in several.
    pub fn is_fetched_whole(&self) -> bool {
        // A small remote file costs less whole than a request for its size would.
        let small = if self.array.is_packed { MERGED_CHUNK_BYTES } else { REMOTE_TILE_BYTES };
        let is_one_stretch = self.array.is_packed && self.is_unchunked();
        self.is_coded() || (self.remote && self.chunk_bytes <= small && !is_one_stretch)
    }

    /// Whether a write changes bytes of a larger file, and does not replace a chunk's own.
    pub fn is_written_in_place(&self) -> bool {
        !self.is_coded() && self.array.is_packed
    }

    /// Bytes from one index to the next on each axis, in a chunk of this shape.
    pub fn strides(&self, chunk_shape: &[u64]) -> Indices {
        let layout = &self.array.layout;
        let mut strides = Indices::from_elem(0, chunk_shape.len());
        layout.order.iter().rfold(self.array.dtype.size() as u64, |stride, &axis| {
            strides[axis] = stride;
            stride * chunk_shape[axis]
        });
        if let Some((stride, &slowest)) = layout.record_stride.zip(layout.order.first()) {
            strides[slowest] = stride;
        }
        strides
    }

    /// Where the elements lie in a chunk that is stored whole, and its length.
    pub fn padded_frame(&self, chunk: &[u64]) -> (Frame, u64) {
        self.frame_of(chunk, self.array.grid.axes.iter().zip(chunk).map(|(axis, &n)| axis.padded(n)))
    }

    /// Where the elements lie in an edge chunk that holds its part alone, and its length.
    fn trimmed_frame(&self, chunk: &[u64]) -> (Frame, u64) {
        self.frame_of(chunk, self.extents(chunk).map(|extent| (extent.end - extent.start, 0)))
    }

    /// The form in which a new chunk is stored.
    pub fn usual_frame(&self, chunk: &[u64]) -> (Frame, u64) {
        if self.array.layout.trimmed_edges { self.trimmed_frame(chunk) } else { self.padded_frame(chunk) }
    }

    /// Where the elements lie in a chunk and its length, if it can have just one form.
    pub fn known_frame(&self, chunk: &[u64]) -> Option<(Frame, u64)> {
        let (layout, (frame, len)) = (&self.array.layout, self.padded_frame(chunk));
        (!layout.trailing && (!layout.trimmed_edges || self.trimmed_frame(chunk).1 == len))
            .then_some((frame, len))
    }

    /// Where the elements lie in a chunk whose decoded form has `len` bytes.
    pub fn frame(&self, chunk: &[u64], len: u64) -> Result<Frame> {
        let layout = &self.array.layout;
        let (padded, padded_len) = self.padded_frame(chunk);
        let may_go_on = layout.trailing || layout.record_stride.is_some();
        if len == padded_len || (len > padded_len && may_go_on) {
            return Ok(padded);
        }
        match self.trimmed_frame(chunk) {
            (trimmed, trimmed_len) if layout.trimmed_edges && trimmed_len != padded_len => {
                if len == trimmed_len || (len > trimmed_len && may_go_on) {
                    return Ok(trimmed);
                }
                bail!("it holds {len} bytes, and should hold {trimmed_len}, or {padded_len} if padded")
            }
            _ => bail!("it holds {len} bytes, and should hold {padded_len}"),
        }
    }

    /// The element that an absent chunk is full of.
    pub fn fill(&self) -> Result<&[u8]> {
        self.array
            .fill
            .as_deref()
            .ok_or_else(|| err!("it is absent, and the source has no fill value for that"))
    }

    /// A frame in which every element is the one at offset 0.
    pub fn constant_frame(&self) -> Frame {
        let zeros = Indices::from_elem(0, self.tile.len());
        Frame { origin: zeros.clone(), offset: 0, strides: zeros }
    }

    /// The indices that a chunk holds on each axis.
    pub fn extents<'a>(&'a self, chunk: &'a [u64]) -> impl Iterator<Item = Range<u64>> + 'a {
        self.array.grid.axes.iter().zip(chunk).map(|(axis, &n)| axis.extent(n))
    }

    pub fn locate(&self, chunk: Indices) -> Result<Located> {
        let mut located = self.tracked.locate(chunk)?;
        let has_no_chunks = located.own_file().is_none() && self.is_unchunked();
        // What has been appended since is no part of it.
        if let (Chunk::Part { bytes, .. }, true) = (&mut located.chunk, has_no_chunks) {
            bytes.end = bytes.end.min(bytes.start + self.chunk_bytes);
        }
        Ok(located)
    }

    /// `axes` gives the stored length of each axis, and how much of that is padding in front.
    fn frame_of(&self, chunk: &[u64], axes: impl Iterator<Item = (u64, u64)>) -> (Frame, u64) {
        let (shape, leads): (Indices, Indices) = axes.unzip();
        let strides = self.strides(&shape);
        let header = self.array.layout.header_bytes;
        let len = header + self.span(&shape, &strides);
        let offset = header + leads.iter().zip(&strides).map(|(lead, stride)| lead * stride).sum::<u64>();
        (Frame { origin: self.extents(chunk).map(|extent| extent.start).collect(), offset, strides }, len)
    }

    /// Bytes from the first element of a box to the end of its last.
    fn span(&self, shape: &[u64], strides: &[u64]) -> u64 {
        shape.iter().zip(strides).map(|(len, stride)| (len - 1) * stride).sum::<u64>()
            + self.array.dtype.size() as u64
    }
}
