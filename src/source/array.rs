//! What a format says about one stored array. It never sees a view.

use std::ops::Range;
use std::sync::Arc;

use super::Attributes;
use crate::Result;
use crate::codec::Pipeline;
use crate::dtype::DType;
use crate::index::checked_len;
use crate::index::grid::Grid;
use crate::meaning::Meaning;
use crate::store::{Location, Object, Observation, Sighting};

pub struct Array {
    /// The file that describes the array.
    pub anchor: Object,
    /// Those of the files and folders that make it this array, and not another of the same name.
    pub identities: Vec<u64>,
    /// The metadata by which its chunks are decoded. They count only while that is unchanged, and
    /// an absent one is fill only while it is still there.
    pub described_by: Vec<Observation>,
    /// Whether any of its chunks are.
    pub remote: bool,
    /// The type of the decoded elements, with the byte order that they have.
    pub dtype: DType,
    pub grid: Grid,
    pub layout: Layout,
    pub codecs: Pipeline,
    /// One element of `dtype`. Without it, an absent chunk is an error.
    pub fill: Option<Vec<u8>>,
    /// A name for each axis, where it has one.
    pub dims: Vec<Option<String>>,
    /// Where a file has several dimensions of one name, what tells each axis's from the others.
    pub dim_ids: Vec<Option<u64>>,
    pub attributes: Attributes,
    pub meaning: Meaning,
    /// Why the array cannot be written through, if it cannot.
    pub read_only: Option<&'static str>,
    pub chunks: Box<dyn ChunkIndex>,
}

/// How the elements lie in a decoded chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The axes from slowest to fastest.
    pub order: Vec<usize>,
    /// Bytes from one index of the slowest axis to the next, where other data lies between them.
    pub record_stride: Option<u64>,
    /// Whether an edge chunk may hold its part alone. If not, it is always padded to full size.
    pub trimmed_edges: bool,
    /// Bytes before the first element.
    pub header_bytes: u64,
    /// Whether other bytes may follow the last.
    pub trailing: bool,
}

/// Finds chunks. An index is loaded on first use, never at mount.
pub trait ChunkIndex: Send + Sync {
    /// `chunk` has the chunk's number along each axis.
    fn locate(&self, chunk: &[u64]) -> Result<Chunk>;

    /// Whether neighbouring chunks lie in one object, so that requests for them may be merged.
    fn is_packed(&self) -> bool {
        true
    }

    /// Whether the anchor says where each chunk lies. If not, a chunk's name does.
    fn is_in_anchor(&self) -> bool {
        true
    }

    /// The file that holds a chunk, unless that is the anchor. It reads nothing.
    fn file(&self, _chunk: &[u64]) -> Option<Location> {
        None
    }

    /// Is told whether a [`Chunk::File`] was there. It fails if the chunk is to be looked for again.
    fn note_file(&self, _chunk: &[u64], _tried: &Location, _is_there: bool) -> Result<()> {
        Ok(())
    }

    /// Drops what it has learnt from the files of chunks, since one of them has changed.
    fn forget(&self) {}
}

/// Where a chunk's stored bytes are.
#[derive(Clone)]
pub enum Chunk {
    /// It was never written.
    Absent,
    /// It is not in the shard that would hold it, which was found so or not at all.
    AbsentFrom { file: Location, sighting: Option<Sighting> },
    /// They are in the metadata.
    Inline(Arc<[u8]>),
    /// They are a file of their own, which may turn out to be absent.
    File(Location),
    /// They are a part of a file. Bit n of `skipped` says that codec n was not applied to them.
    Part { object: Object, bytes: Range<u64>, skipped: u32 },
}

impl Chunk {
    /// Whether the bytes that were read as `earlier` are still this chunk's. Plain ones may have
    /// had more appended.
    pub fn goes_on_from(&self, earlier: &Self, is_plain: bool) -> bool {
        match (self, earlier) {
            (Self::Part { bytes, skipped, .. }, Self::Part { bytes: old, skipped: was_skipped, .. }) => {
                (bytes.start, skipped) == (old.start, was_skipped) && (is_plain || bytes.end == old.end)
            }
            (Self::Inline(bytes), Self::Inline(old)) => bytes == old,
            (Self::Absent, Self::Absent) => true,
            _ => false,
        }
    }
}

/// The index of an unchunked array is its one chunk.
impl ChunkIndex for Chunk {
    fn locate(&self, _: &[u64]) -> Result<Chunk> {
        Ok(self.clone())
    }
}

impl Layout {
    pub fn c_order(rank: usize) -> Self {
        Self {
            order: (0..rank).collect(),
            record_stride: None,
            trimmed_edges: false,
            header_bytes: 0,
            trailing: false,
        }
    }

    pub fn fortran_order(rank: usize) -> Self {
        Self { order: (0..rank).rev().collect(), ..Self::c_order(rank) }
    }
}

impl Array {
    /// An array in C order with no codecs, fill, names or attributes. Formats set what differs.
    pub fn new(anchor: &Object, dtype: DType, grid: Grid, chunks: impl ChunkIndex + 'static) -> Result<Self> {
        let rank = grid.axes.len();
        checked_len(&grid.shape(), dtype.size())?;
        checked_len(&grid.max_chunk_shape(), dtype.size())?;
        Ok(Self {
            anchor: anchor.clone(),
            identities: vec![anchor.stamp().identity],
            described_by: vec![anchor.observation()],
            remote: anchor.location().is_remote(),
            dtype,
            grid,
            layout: Layout::c_order(rank),
            codecs: Pipeline::default(),
            fill: None,
            dims: vec![None; rank],
            dim_ids: vec![None; rank],
            attributes: Attributes::new(),
            meaning: Meaning::default(),
            read_only: None,
            chunks: Box::new(chunks),
        })
    }

    /// An unchunked array whose elements lie one after another from `offset`.
    pub fn contiguous(object: &Object, offset: u64, dtype: DType, shape: &[u64]) -> Result<Self> {
        let len = checked_len(shape, dtype.size())? * dtype.size() as u64;
        object.check_holds(offset, len)?;
        let chunk = Chunk::Part { object: object.clone(), bytes: offset..offset + len, skipped: 0 };
        Self::new(object, dtype, Grid::unchunked(shape), chunk)
    }
}
