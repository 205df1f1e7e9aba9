//! A described array in two halves: how its elements are encoded, which an open file relies on for
//! as long as it is open, and where its chunks are, which may move.

use std::sync::Arc;

use super::{Array, ChunkIndex, Layout};
use crate::codec::Pipeline;
use crate::dtype::DType;
use crate::hash_of;
use crate::index::grid::Grid;
use crate::store::{Object, Observation, Sighting};

/// The fields are those of [`Array`].
#[derive(PartialEq)]
pub struct Encoding {
    pub dtype: DType,
    pub grid: Grid,
    pub layout: Layout,
    pub codecs: Pipeline,
    pub fill: Option<Vec<u8>>,
    pub read_only: Option<&'static str>,
    pub remote: bool,
    /// As [`ChunkIndex::is_packed`].
    pub is_packed: bool,
    /// A digest of what its stored numbers stand for.
    meaning: u64,
}

pub struct Placement {
    pub encoding: Arc<Encoding>,
    pub anchor: Object,
    /// In rising order.
    pub identities: Vec<u64>,
    pub described_by: Vec<Observation>,
    pub chunks: Box<dyn ChunkIndex>,
}

impl Array {
    /// It leaves out the names, the attributes and the meaning.
    pub fn into_placement(self) -> Placement {
        let (meaning, is_packed) = (hash_of((&self.dims, &self.meaning)), self.chunks.is_packed());
        let Self { dtype, grid, layout, codecs, fill, read_only, remote, .. } = self;
        let encoding =
            Arc::new(Encoding { dtype, grid, layout, codecs, fill, read_only, remote, is_packed, meaning });
        let Self { anchor, mut identities, described_by, chunks, .. } = self;
        identities.sort_unstable();
        Placement { encoding, anchor, identities, described_by, chunks }
    }
}

impl Encoding {
    /// Whether `new` has each of this array's elements at the same place in the same chunk, with
    /// the same meaning.
    pub fn is_continued_by(&self, new: &Self) -> bool {
        // Plain elements with no chunks to speak of can grow where they end.
        let open_axis = self.layout.order.first().filter(|_| self.codecs.is_empty());
        let mut axes = self.grid.axes.iter().zip(&new.grid.axes).enumerate();
        (self.dtype, &self.layout, &self.codecs, &self.fill, self.meaning)
            == (new.dtype, &new.layout, &new.codecs, &new.fill, new.meaning)
            && axes.all(|(axis, (old, new))| {
                let are_whole = old.is_whole() && new.is_whole() && old.axis_len() <= new.axis_len();
                old.grows_into(new) || (open_axis == Some(&axis) && are_whole)
            })
    }
}

impl Placement {
    /// Whether its metadata is remote. Local references may lead to remote chunks.
    pub fn is_remote(&self) -> bool {
        self.anchor.location().is_remote()
    }

    /// Whether a read that saw the anchor so needs no other check.
    pub fn is_shown_right_by(&self, seen: &Sighting) -> bool {
        self.anchor.is_version_in(seen) && self.anchor.sighting().doubt.is_none()
    }

    pub fn is_described_like(&self, other: &Self) -> bool {
        self.described_by.len() == other.described_by.len()
            && self.described_by.iter().zip(&other.described_by).all(|(ours, theirs)| ours.is_like(theirs))
    }
}
