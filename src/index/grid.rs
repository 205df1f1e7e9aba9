//! How an array's axes are cut into chunks.

use std::ops::Range;
use std::sync::Arc;

use super::chunker::Indices;
use super::run::{cell_between, edges_of};
use crate::{Result, ensure};

/// The chunks along one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AxisGrid {
    /// Chunks of one size, where the axis starts `offset` elements into the first.
    Regular { len: u64, size: u64, offset: u64 },
    /// The index at which each chunk starts, and last the length of the axis.
    Irregular { edges: Arc<[u64]> },
}

impl AxisGrid {
    pub fn regular(len: u64, size: u64, offset: u64) -> Result<Self> {
        ensure!((1..1 << 63).contains(&size), "a chunk size must be from 1 to 2^63, not {size}");
        ensure!(offset < size, "the chunk offset {offset} must be less than the chunk size {size}");
        Ok(Self::Regular { len, size, offset })
    }

    pub fn irregular(len: u64, sizes: &[u64]) -> Result<Self> {
        ensure!(!sizes.contains(&0), "a chunk size must be at least 1, not 0");
        let total: u128 = sizes.iter().map(|&size| u128::from(size)).sum();
        ensure!(total == len.into(), "the chunk sizes add up to {total}, and the axis has {len} elements");
        Ok(Self::Irregular { edges: edges_of(sizes.iter().copied()).into() })
    }

    /// One chunk for the whole axis.
    pub fn whole(len: u64) -> Self {
        Self::Regular { len, size: len.max(1), offset: 0 }
    }

    pub fn is_whole(&self) -> bool {
        *self == Self::whole(self.axis_len())
    }

    /// Whether `longer` has the same chunks, and perhaps more.
    pub fn grows_into(&self, longer: &Self) -> bool {
        match (self, longer) {
            (Self::Regular { len, size, offset }, Self::Regular { len: new_len, .. }) => {
                len <= new_len && *longer == Self::Regular { len: *new_len, size: *size, offset: *offset }
            }
            (Self::Irregular { edges }, Self::Irregular { edges: more }) => more.starts_with(edges),
            _ => false,
        }
    }

    pub fn axis_len(&self) -> u64 {
        match self {
            Self::Regular { len, .. } => *len,
            Self::Irregular { edges } => edges[edges.len() - 1],
        }
    }

    pub fn chunk_count(&self) -> u64 {
        self.axis_len().checked_sub(1).map_or(0, |last| self.chunk_of(last) + 1)
    }

    /// The number of the chunk that holds `index`.
    pub fn chunk_of(&self, index: u64) -> u64 {
        match self {
            Self::Regular { size, offset, .. } => (index + offset) / size,
            Self::Irregular { edges } => cell_between(edges, index).0 as u64,
        }
    }

    /// The indices that a chunk holds.
    pub fn extent(&self, chunk: u64) -> Range<u64> {
        match self {
            Self::Regular { len, size, offset } => {
                (chunk * size).saturating_sub(*offset)..(chunk * size).saturating_add(size - offset).min(*len)
            }
            Self::Irregular { edges } => edges[chunk as usize]..edges[chunk as usize + 1],
        }
    }

    /// A chunk's size if it is stored whole, and how many of those elements lie before the array.
    pub fn padded(&self, chunk: u64) -> (u64, u64) {
        match self {
            Self::Regular { size, offset, .. } => (*size, if chunk == 0 { *offset } else { 0 }),
            Self::Irregular { .. } => (self.extent(chunk).count() as u64, 0),
        }
    }

    /// The length of the axis, if it ends before this chunk does.
    pub fn cut_at(&self, chunk: u64) -> Option<u64> {
        let Self::Regular { len, .. } = *self else { return None };
        (self.chunk_of(len) == chunk).then_some(len)
    }

    /// The size of the largest chunk, padding included.
    pub fn max_size(&self) -> u64 {
        match self {
            Self::Regular { size, .. } => *size,
            Self::Irregular { edges } => edges.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1),
        }
    }
}

/// An array's shape and its chunks. An unchunked array is one chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    pub axes: Vec<AxisGrid>,
}

impl Grid {
    pub fn regular(shape: &[u64], chunk_shape: &[u64]) -> Result<Self> {
        ensure!(
            shape.len() == chunk_shape.len(),
            "chunks of {chunk_shape:?} do not suit the shape {shape:?}"
        );
        let axes = shape.iter().zip(chunk_shape).map(|(&len, &size)| AxisGrid::regular(len, size, 0));
        Ok(Self { axes: axes.collect::<Result<_>>()? })
    }

    pub fn unchunked(shape: &[u64]) -> Self {
        Self { axes: shape.iter().map(|&len| AxisGrid::whole(len)).collect() }
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(AxisGrid::axis_len).collect()
    }

    pub fn max_chunk_shape(&self) -> Vec<u64> {
        self.axes.iter().map(AxisGrid::max_size).collect()
    }

    /// A chunk's place among all the chunks, in C order.
    pub fn chunk_number(&self, chunk: &[u64]) -> u64 {
        self.axes.iter().zip(chunk).fold(0, |number, (axis, index)| number * axis.chunk_count() + index)
    }

    /// The inverse of [`chunk_number`](Self::chunk_number), also past the end of the first axis.
    pub fn chunk_index(&self, mut number: u64) -> Indices {
        let mut chunk = Indices::from_elem(0, self.axes.len());
        for (axis, grid) in self.axes.iter().enumerate().rev() {
            let count = if axis == 0 { u64::MAX } else { grid.chunk_count().max(1) };
            (chunk[axis], number) = (number % count, number / count);
        }
        chunk
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn extents_tile_the_axis(len in 0..200u64, size in 1..40u64, offset in 0..40u64) {
            let regular = AxisGrid::regular(len, size, offset % size).unwrap();
            let sizes: Vec<_> = (0..regular.chunk_count()).map(|n| regular.extent(n).count() as u64).collect();
            for grid in [regular, AxisGrid::irregular(len, &sizes).unwrap()] {
                let indices: Vec<_> = (0..grid.chunk_count()).flat_map(|n| grid.extent(n)).collect();
                prop_assert_eq!(indices, (0..len).collect::<Vec<_>>());
                for index in 0..len {
                    prop_assert_eq!(grid.chunk_of(index), (index + offset % size) / size);
                }
            }
        }
    }
}
