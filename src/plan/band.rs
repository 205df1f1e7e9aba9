//! Bands: stretches of a view's axis that share no chunk with the rest of it. A window that ends
//! where a band does decodes nothing twice. They guide cost only; any cut gives the right bytes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::leaf::Leaf;
use super::node::{Node, Sharing, Step};
use crate::index::mapping::Mapping;
use crate::index::picks::Picks;
use crate::index::run::{Run, cell_between, row_of};
use crate::index::{c_strides, reshape};

/// Uncompressed data is worth reading in stretches of at least this many bytes.
const PLAIN_STRETCH: u64 = 4 << 10;
/// A window that crosses a join opens each of its files, which is worth doing for this many elements.
const PART_STRETCH: u64 = 32 << 10;
/// A longer list than this is taken to be one band.
const MAX_LISTED_BANDS: usize = 1 << 21;

/// For each axis of a map that does not rise or fall steadily, the edges of its bands.
#[derive(Default)]
pub struct MapBands(OnceLock<Box<[Option<Vec<u64>>]>>);

impl Node {
    /// The elements, in C order, that are best filled together with the one `at`: whole bands of
    /// about `target` elements, or an even share of a band that has more than `limit`.
    pub fn window(self: &Arc<Self>, at: u64, target: u64, limit: u64) -> Range<u64> {
        let node = self.before_reshape();
        for (axis, row) in c_strides(&node.shape).into_iter().enumerate() {
            let (len, index) = (node.shape[axis], at / row % node.shape[axis]);
            let band = node.band(axis, index);
            let band_len = band.end - band.start;
            if row > limit || (row > target && band_len == 1) {
                continue;
            }
            let most = limit / row;
            let rows = if band_len > most {
                let share = row_of(index - band.start, band_len.div_ceil(band_len.div_ceil(most)));
                band.start + share.start..band.end.min(band.start + share.end)
            } else {
                let last =
                    node.band(axis, (index + target.div_ceil(row)).min(band.start + most).min(len) - 1);
                band.start..band.end.max(if last.end - band.start <= most { last.end } else { last.start })
            };
            let base = at - at % (row * len);
            return base + rows.start * row..base + rows.end * row;
        }
        at..at + 1
    }

    fn band(&self, axis: usize, index: u64) -> Range<u64> {
        self.band_in(axis, index, false)
    }

    /// `is_widened` says that a join above has made the band wide enough to be worth its files.
    /// Were each join in a chain to do so, the work would double with each.
    fn band_in(&self, axis: usize, index: u64, is_widened: bool) -> Range<u64> {
        match &self.step {
            Step::Leaf(leaf) => leaf_band(leaf, axis, index),
            Step::Convert(inner, _) => inner.band_in(axis, index, is_widened),
            Step::Map { inner, mapping, bands } => bands.find(inner, mapping, axis, index, is_widened),
            Step::Join(join) if axis == join.axis && join.sharing != Sharing::Nothing => 0..self.shape[axis],
            Step::Join(join) if axis == join.axis => {
                let (part, extent) = cell_between(&join.edges, index);
                let band = join.parts[part].band_in(axis, index - extent.start, is_widened);
                extent.start + band.start..extent.start + band.end
            }
            Step::Join(join) => {
                // The parts are nearly always chunked alike, so the one in the middle speaks for all.
                let part = &join.parts[cell_between(&join.edges, self.shape[join.axis] / 2).0];
                if is_widened || self.coded || axis > join.axis {
                    return part.band_in(axis, index, is_widened);
                }
                let rows = row_of(index, PART_STRETCH.div_ceil(part.shape[axis + 1..].iter().product()));
                let last = rows.end.min(self.shape[axis]) - 1;
                part.band_in(axis, rows.start, true).start..part.band_in(axis, last, true).end
            }
            Step::Reshape(inner) => {
                let groups = reshape::groups(&self.shape, &inner.shape);
                let Some(group) = groups.iter().find(|group| group.new.contains(&axis)) else { return 0..1 };
                let after = group.new.iter().skip_while(|&&new| new != axis).skip(1);
                let row: u64 = after.map(|&new| self.shape[new]).product();
                let old_row: u64 = group.old[1..].iter().map(|&old| inner.shape[old]).product();
                let band = inner.band_in(group.old[0], index * row / old_row, is_widened);
                band.start * old_row / row..(band.end * old_row).div_ceil(row).min(self.shape[axis])
            }
        }
    }
}

fn leaf_band(leaf: &Leaf, axis: usize, index: u64) -> Range<u64> {
    let grid = &leaf.array.grid;
    let chunk = grid.axes[axis].extent(grid.axes[axis].chunk_of(index));
    if leaf.is_coded() {
        return chunk;
    }
    let stride = leaf.strides(&grid.max_chunk_shape())[axis].max(1);
    // Each read of a chunk file opens it, so a tile is taken whole.
    let rows =
        if leaf.is_unchunked() && !leaf.remote { (PLAIN_STRETCH / stride).max(1) } else { leaf.tile[axis] };
    let band = row_of(index - chunk.start, rows);
    chunk.start + band.start..chunk.end.min(chunk.start + band.end)
}

impl MapBands {
    fn find(
        &self,
        inner: &Node,
        mapping: &Mapping,
        axis: usize,
        position: u64,
        is_widened: bool,
    ) -> Range<u64> {
        let Some((inner_axis, picks)) = mapping.follower(axis) else { return 0..1 };
        let listed = self.0.get_or_init(|| {
            let axes = mapping.source_axes.iter().enumerate();
            axes.map(|(axis, source)| listed_edges(inner, axis, &source.picks)).collect()
        });
        if let Some(edges) = &listed[inner_axis] {
            return cell_between(edges, position).1;
        }
        let band = inner.band_in(inner_axis, picks.get(position), is_widened);
        let inside = |position| band.contains(&picks.get(position));
        first_where(0..position, inside)..first_where(position..picks.count(), |position| !inside(position))
    }
}

/// Cuts a list wherever nothing after the cut returns to a band that was visited before it.
fn listed_edges(inner: &Node, axis: usize, picks: &Picks) -> Option<Vec<u64>> {
    if matches!(picks, Picks::Range { .. }) || picks.rises() {
        return None;
    }
    let visits = picks.in_order(Run::of(0..picks.count())).flat_map(|run| {
        run.cut(|index| {
            let band = inner.band(axis, index);
            (band.clone(), band)
        })
    });
    let (mut edges, mut first_visits) = (vec![0], HashMap::<_, _, foldhash::fast::FixedState>::default());
    let mut unvisited = inner.shape[axis];
    for (number, (band, run)) in visits.enumerate() {
        // Once every band is tied into one stretch, whatever follows returns to it.
        if number == MAX_LISTED_BANDS || (unvisited == 0 && edges.len() == 2) {
            return Some(vec![0, picks.count()]);
        }
        let first_visit = *first_visits.entry(band.start).or_insert(run.dest);
        unvisited = unvisited.saturating_sub(if first_visit == run.dest { band.end - band.start } else { 0 });
        edges.truncate(edges.partition_point(|&edge| edge <= first_visit));
        edges.push(run.dest + run.count);
    }
    Some(edges)
}

/// The first value that passes a test which, once passed, stays so.
fn first_where(mut range: Range<u64>, passes: impl Fn(u64) -> bool) -> u64 {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if passes(middle) { range.end = middle } else { range.start = middle + 1 }
    }
    range.start
}
