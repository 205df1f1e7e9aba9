//! The one operation on a view: planning a range of its elements as pieces of stored chunks.

use std::ops::Range;
use std::sync::Arc;

use super::leaf::Leaf;
use super::node::{Node, Step};
use crate::dtype::Conversion;
use crate::index::chunker::{Chunked, Frame, Indices, Piece};
use crate::index::nest::Nest;
use crate::index::selection::{Allowance, Selection, TooLarge};
use crate::index::{MAX_AXES, reshape};

/// What one line or piece of a plan takes, near enough for a memory budget.
pub const BYTES_PER_ENTRY: u64 = 128;

/// How finely to cut uncompressed chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    Tiles,
    /// Only those that are written in place, and not replaced whole.
    InPlaceTiles,
    Chunks,
}

pub struct Plan {
    parts: Vec<Part>,
    /// Grouped by tile.
    entries: Vec<Entry>,
    /// Each tile's entries, in the order of the output.
    loads: Vec<Range<usize>>,
    pub element_size: usize,
    pub bytes: u64,
}

/// What one path through a view takes from its leaf.
pub struct Reach {
    pub leaf: Arc<Leaf>,
    /// Innermost first.
    pub conversions: Arc<[Arc<Conversion>]>,
    pub selection: Selection,
}

/// A reach, cut by its leaf's grid.
struct Part {
    leaf: Arc<Leaf>,
    conversions: Arc<[Arc<Conversion>]>,
    chunked: Chunked,
}

struct Entry {
    part: usize,
    piece: u64,
    tile: TileId,
    dest: u64,
}

/// A tile, by its leaf and its corner.
pub type TileId = (u64, u64);

/// One tile, with all that a plan takes from it.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    plan: &'a Plan,
    entries: &'a [Entry],
}

/// Loops over a tile, and the conversions that their elements go through.
pub struct Transfer<'a> {
    pub nests: Vec<Nest>,
    pub conversions: &'a [Arc<Conversion>],
    /// Of an element in the output.
    pub size: usize,
}

impl Plan {
    /// Plans ranges of elements, to be laid end to end in the output, in at most `entries` entries.
    pub fn new(node: &Arc<Node>, ranges: &[Range<u64>], cut: Cut, entries: u64) -> Result<Self, TooLarge> {
        let (mut allowance, mut parts) = (Allowance(entries), Vec::new());
        for Reach { leaf, conversions, selection } in reaches(node, ranges, &mut allowance)? {
            let tiled = !leaf.is_coded()
                && (cut == Cut::Tiles || (cut == Cut::InPlaceTiles && leaf.is_written_in_place()));
            let tile = if tiled { &leaf.tile[..] } else { &[u64::MAX; MAX_AXES] };
            let chunked = Chunked::new(&selection, &leaf.array.grid, tile, &mut allowance)?;
            allowance.spend(chunked.piece_count())?;
            parts.push(Part { leaf, conversions, chunked });
        }
        let bytes = entries.saturating_sub(allowance.0) * BYTES_PER_ENTRY;

        let mut entries = Vec::new();
        for (part, Part { leaf, chunked, .. }) in parts.iter().enumerate() {
            entries.extend((0..chunked.piece_count()).map(|number| {
                let piece = chunked.piece(number);
                Entry { part, piece: number, tile: (leaf.id, piece.corner), dest: piece.first_dest() }
            }));
        }
        entries.sort_unstable_by_key(|entry| (entry.tile, entry.dest));
        let mut loads: Vec<Range<usize>> = Vec::new();
        for group in entries.chunk_by(|a, b| a.tile == b.tile) {
            let start = loads.last().map_or(0, |load| load.end);
            loads.push(start..start + group.len());
        }
        loads.sort_unstable_by_key(|load| entries[load.start].dest);
        Ok(Self { parts, entries, loads, element_size: node.element.size(), bytes })
    }

    /// Plans as much of the start of some ranges as `entries` allows, and says where that ends.
    pub fn of_prefix(node: &Arc<Node>, ranges: &[Range<u64>], cut: Cut, entries: u64) -> (Self, u64) {
        let mut ranges = ranges.to_vec();
        loop {
            let is_smallest = matches!(&ranges[..], [only] if only.end - only.start <= 1);
            match (
                Self::new(node, &ranges, cut, if is_smallest { u64::MAX / 2 } else { entries }),
                &mut ranges[..],
            ) {
                (Ok(plan), ranges) => return (plan, ranges[ranges.len() - 1].end),
                (Err(TooLarge), [only]) => only.end = only.start.midpoint(only.end),
                (Err(TooLarge), _) => ranges.truncate(ranges.len() / 2),
            }
        }
    }

    /// One may come more than once.
    pub fn leaves(&self) -> impl Iterator<Item = &Arc<Leaf>> {
        self.parts.iter().map(|part| &part.leaf)
    }

    pub fn load_count(&self) -> usize {
        self.loads.len()
    }

    pub fn load(&self, number: usize) -> Load<'_> {
        Load { plan: self, entries: &self.entries[self.loads[number].clone()] }
    }

    pub fn loads(&self) -> impl Iterator<Item = Load<'_>> + Clone {
        (0..self.loads.len()).map(|number| self.load(number))
    }

    /// Whether many of its tiles are reached by more than one path through the view.
    pub fn revisits_tiles(&self) -> bool {
        (self.entries.len() - self.loads.len()) * 8 > self.loads.len()
    }
}

impl<'a> Load<'a> {
    pub fn leaf(self) -> &'a Arc<Leaf> {
        &self.plan.parts[self.entries[0].part].leaf
    }

    pub fn tile(self) -> TileId {
        self.entries[0].tile
    }

    /// Names its tile for as long as the stored array is the same one, however it grows. What was
    /// padding in a chunk at the edge becomes data as it does, so such a chunk gets a new name.
    pub fn cache_key(self) -> TileId {
        let Leaf { tracked, array, .. } = &**self.leaf();
        let cuts = array.grid.axes.iter().zip(self.chunk()).map(|(axis, chunk)| axis.cut_at(chunk));
        (cuts.fold(tracked.id, |id, cut| cut.map_or(id, |len| crate::hash_of((id, len)))), self.tile().1)
    }

    pub fn chunk(self) -> Indices {
        self.piece(&self.entries[0]).chunk(&self.leaf().array.grid)
    }

    /// The place in the output of one of its elements, as a rule the first.
    pub fn dest(self) -> u64 {
        self.entries[0].dest
    }

    pub fn element_count(self) -> u64 {
        self.entries.iter().map(|entry| self.piece(entry).element_count()).sum()
    }

    /// Ranges of the output that hold all of its elements.
    pub fn dest_hulls(self) -> impl Iterator<Item = Range<u64>> + 'a {
        self.entries.iter().map(move |entry| self.piece(entry).dest_hull())
    }

    /// How to carry its elements from `frame` to the output, in bytes.
    pub fn transfers(self, frame: &Frame) -> Vec<Transfer<'a>> {
        let transfer = |entry: &Entry| Transfer {
            nests: self.piece(entry).nests(frame, self.plan.element_size as u64),
            conversions: &self.plan.parts[entry.part].conversions,
            size: self.plan.element_size,
        };
        self.entries.iter().map(transfer).collect()
    }

    fn piece(self, entry: &Entry) -> Piece<'a> {
        self.plan.parts[entry.part].chunked.piece(entry.piece)
    }
}

impl Transfer<'_> {
    /// For a tile that lies this many bytes further on in its buffer.
    pub fn shift_source(&mut self, bytes: i64) {
        self.nests.iter_mut().for_each(|nest| nest.source += bytes);
    }
}

/// Follows ranges of a view's elements, laid end to end in the output, down to its leaves.
pub fn reaches(
    node: &Arc<Node>,
    ranges: &[Range<u64>],
    allowance: &mut Allowance,
) -> Result<Vec<Reach>, TooLarge> {
    let (node, mut dest) = (node.before_reshape(), 0);
    let mut planner = Planner { reaches: Vec::new(), conversions: Vec::new(), allowance };
    for range in ranges.iter().filter(|range| !range.is_empty()) {
        for selection in Selection::of_range(&node.shape, range.clone(), dest) {
            planner.descend(node, selection)?;
        }
        dest += range.end - range.start;
    }
    Ok(planner.reaches)
}

struct Planner<'a> {
    reaches: Vec<Reach>,
    /// Those above the node being visited, outermost first.
    conversions: Vec<Arc<Conversion>>,
    allowance: &'a mut Allowance,
}

impl Planner<'_> {
    fn descend(&mut self, node: &Node, selection: Selection) -> Result<(), TooLarge> {
        match &node.step {
            Step::Leaf(leaf) => {
                let conversions = match &self.conversions[..] {
                    [outer, inner] if matches!(**inner, Conversion::Swap(_)) && outer == inner => {
                        Arc::default()
                    }
                    all => all.iter().rev().cloned().collect(),
                };
                self.reaches.push(Reach { leaf: leaf.clone(), conversions, selection });
                Ok(())
            }
            Step::Map { inner, mapping, .. } => {
                let selection = selection.mapped(mapping, self.allowance)?;
                self.descend(inner, selection)
            }
            Step::Join(join) => (selection.split(join.axis, &join.edges, self.allowance)?.into_iter())
                .try_for_each(|(part, selection)| self.descend(&join.parts[part], selection)),
            Step::Reshape(inner) => (reshape::undo(selection, &node.shape, &inner.shape, self.allowance)?
                .into_iter())
            .try_for_each(|selection| self.descend(inner, selection)),
            Step::Convert(inner, conversion) => {
                self.conversions.push(conversion.clone());
                self.descend(inner, selection)?;
                self.conversions.pop();
                Ok(())
            }
        }
    }
}
