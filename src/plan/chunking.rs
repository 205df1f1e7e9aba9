//! A view's own chunk grid, which tells a reader how to cut its work.

use std::hash::BuildHasher;

use serde::Serialize;

use super::node::{Node, Sharing, Step};
use super::used_parts::UsedParts;
use crate::index::reshape;
use crate::index::run::{Run, cell_between, row_of};
use crate::index::selection::Allowance;

const MAX_LISTED_RUNS: usize = 100_000;
/// Past this many runs, the summary is that of the ones before.
const MAX_EXAMINED_RUNS: usize = 2_000_000;
/// For each axis. Views that join themselves have more paths through them than can be followed.
const MAX_VISITS: u64 = 16_000_000;
const BLOCK_BYTES: u64 = 100_000_000;

#[derive(Default, Serialize)]
pub struct Chunking {
    /// For each axis, the lengths of the runs of indices that lie in one source chunk.
    chunks: Vec<Option<Vec<u64>>>,
    chunk_shape: Vec<u64>,
    chunk_offset: Vec<u64>,
    max_chunk_shape: Vec<u64>,
}

/// The start of a run of indices that lies in one chunk.
struct Stay {
    chunk: u64,
    count: u64,
    /// Whether it is a stored chunk, and not a block that was made up for an unchunked array.
    stored: bool,
}

impl Chunking {
    pub fn of(node: &Node) -> Self {
        let size = node.element.size() as u64;
        Self::following_source(node).unwrap_or_else(|| {
            let block = block_shape(&node.shape, (0..node.shape.len()).rev(), size);
            let mut chunking = Self::default();
            for (&len, block) in node.shape.iter().zip(block) {
                let runs = (0..len.div_ceil(block)).map(|n| block.min(len - n * block));
                chunking.add_axis(len, runs.take(MAX_EXAMINED_RUNS).collect());
            }
            chunking
        })
    }

    fn following_source(node: &Node) -> Option<Self> {
        let (mut chunking, mut stored, reach) = (Self::default(), false, UsedParts::of(node));
        for (axis, &len) in node.shape.iter().enumerate() {
            let (mut runs, mut index, mut last_chunk, mut visits) =
                (Vec::new(), 0, None, Allowance(MAX_VISITS));
            for _ in 0..MAX_EXAMINED_RUNS {
                if index == len {
                    break;
                }
                let stay = node.stay(axis, Run::of(index..len), &reach, &mut visits)?;
                match runs.last_mut() {
                    Some(run) if last_chunk == Some(stay.chunk) => *run += stay.count,
                    _ => runs.push(stay.count),
                }
                (index, last_chunk, stored) = (index + stay.count, Some(stay.chunk), stored || stay.stored);
            }
            chunking.add_axis(len, runs);
        }
        let largest = chunking.max_chunk_shape.iter().product::<u64>() * node.element.size() as u64;
        (stored || largest <= BLOCK_BYTES).then_some(chunking)
    }

    fn add_axis(&mut self, len: u64, mut runs: Vec<u64>) {
        if runs.is_empty() {
            runs.push(0);
        }
        let (longest, examined) = (runs.iter().copied().max().unwrap_or(0), runs.iter().sum::<u64>());
        let regular = runs.get(1..runs.len() - 1).unwrap_or_default().iter().all(|&inner| inner == longest);
        let mean = (examined as f64 / runs.len() as f64).round_ties_even() as u64;
        self.chunk_shape.push(if regular { longest } else { mean });
        self.chunk_offset.push(if regular { longest - runs[0] } else { 0 });
        self.max_chunk_shape.push(longest);
        self.chunks.push((examined == len && runs.len() <= MAX_LISTED_RUNS).then_some(runs));
    }
}

impl Node {
    /// `None` where the axis no longer follows one of the source's, or takes too many visits to follow.
    fn stay(&self, axis: usize, indices: Run, reach: &UsedParts, visits: &mut Allowance) -> Option<Stay> {
        visits.spend(1).ok()?;
        let on_new_axis = Some(Stay { chunk: 0, count: indices.count, stored: false });
        match &self.step {
            Step::Leaf(leaf) if leaf.is_unchunked() => {
                let fastest_first = leaf.array.layout.order.iter().rev().copied();
                let block = block_shape(&self.shape, fastest_first, self.element.size() as u64);
                let extent = row_of(indices.source, block[axis]);
                Some(Stay { chunk: extent.start, count: indices.while_in(&extent).count, stored: false })
            }
            Step::Leaf(leaf) => {
                let grid = &leaf.array.grid.axes[axis];
                let chunk = grid.chunk_of(indices.source);
                Some(Stay { chunk, count: indices.while_in(&grid.extent(chunk)).count, stored: true })
            }
            Step::Convert(inner, _) => inner.stay(axis, indices, reach, visits),
            Step::Map { inner, mapping, .. } => match mapping.follower(axis) {
                Some((axis, picks)) => inner.stay(axis, picks.lead(indices), reach, visits),
                None => on_new_axis,
            },
            Step::Join(join) if axis == join.axis => {
                let (part, extent) = cell_between(&join.edges, indices.source);
                let stay = join.parts[part].stay(
                    axis,
                    indices.while_in(&extent).relative_to(extent.start),
                    reach,
                    visits,
                )?;
                let part = if join.sharing == Sharing::OneArray { 0 } else { part as u64 };
                Some(Stay { chunk: mix(part, stay.chunk), ..stay })
            }
            Step::Join(join) => reach.parts(join).try_fold(on_new_axis?, |all, part| {
                let one = part.stay(axis, indices.part(0, all.count), reach, visits)?;
                Some(Stay {
                    chunk: mix(all.chunk, one.chunk),
                    count: one.count,
                    stored: all.stored || one.stored,
                })
            }),
            Step::Reshape(_) if self.shape[axis] == 1 => on_new_axis,
            Step::Reshape(inner) => {
                let kept = reshape::groups(&self.shape, &inner.shape)
                    .into_iter()
                    .find(|group| group.new == [axis])?;
                if let [old] = kept.old[..] { inner.stay(old, indices, reach, visits) } else { None }
            }
        }
    }
}

/// The largest block, within the limit, that is contiguous where the axes vary in this order.
fn block_shape(shape: &[u64], fastest_first: impl Iterator<Item = usize>, element_size: u64) -> Vec<u64> {
    let (mut block, mut room) = (vec![1; shape.len()], BLOCK_BYTES / element_size);
    for axis in fastest_first {
        block[axis] = shape[axis].clamp(1, room);
        room /= block[axis];
    }
    block
}

fn mix(a: u64, b: u64) -> u64 {
    foldhash::quality::FixedState::default().hash_one((a, b))
}
