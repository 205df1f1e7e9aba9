//! The one operation on a view: planning a range of its elements as pieces of stored chunks.

use std::ops::Range;
use std::sync::Arc;

use super::leaf::Leaf;
use super::node::{Node, Step};
use crate::dtype::Conversion;
use crate::index::chunker::{Chunked, Frame, Indices, Piece};
use crate::index::nest::Nest;
use crate::index::reshape;
use crate::index::selection::{Allowance, Selection, TooLarge};

/// What one line or piece of a plan takes, near enough for a memory budget.
pub const BYTES_PER_ENTRY: u64 = 128;

/// How finely to cut uncompressed chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    Tiles,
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

/// What one path through the view takes from its leaf.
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
        let node = node.before_reshape();
        let mut planner =
            Planner { parts: Vec::new(), conversions: Vec::new(), allowance: Allowance(entries), cut };
        let mut dest = 0;
        for range in ranges {
            for selection in Selection::of_range(&node.shape, range.clone(), dest) {
                planner.descend(node, selection)?;
            }
            dest += range.end - range.start;
        }
        let bytes = entries.saturating_sub(planner.allowance.0) * BYTES_PER_ENTRY;

        let mut entries = Vec::new();
        for (part, Part { leaf, chunked, .. }) in planner.parts.iter().enumerate() {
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
        Ok(Self { parts: planner.parts, entries, loads, element_size: node.element.size(), bytes })
    }

    /// Plans as much of the start of a range as `entries` allows, and says where that ends.
    pub fn of_prefix(node: &Arc<Node>, mut range: Range<u64>, cut: Cut, entries: u64) -> (Self, u64) {
        loop {
            let len = range.end - range.start;
            match Self::new(
                node,
                std::slice::from_ref(&range),
                cut,
                if len > 1 { entries } else { u64::MAX / 2 },
            ) {
                Ok(plan) => return (plan, range.end),
                Err(TooLarge) => range.end = range.start + len / 2,
            }
        }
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

struct Planner {
    parts: Vec<Part>,
    /// Those above the node being visited, outermost first.
    conversions: Vec<Arc<Conversion>>,
    allowance: Allowance,
    cut: Cut,
}

impl Planner {
    fn descend(&mut self, node: &Node, selection: Selection) -> Result<(), TooLarge> {
        match &node.step {
            Step::Leaf(leaf) => self.arrive(leaf, &selection),
            Step::Map { inner, mapping, .. } => {
                let selection = selection.mapped(mapping, &mut self.allowance)?;
                self.descend(inner, selection)
            }
            Step::Join(join) => (selection.split(join.axis, &join.edges, &mut self.allowance)?.into_iter())
                .try_for_each(|(part, selection)| self.descend(&join.parts[part], selection)),
            Step::Reshape(inner) => {
                (reshape::undo(selection, &node.shape, &inner.shape, &mut self.allowance)?.into_iter())
                    .try_for_each(|selection| self.descend(inner, selection))
            }
            Step::Convert(inner, conversion) => {
                self.conversions.push(conversion.clone());
                self.descend(inner, selection)?;
                self.conversions.pop();
                Ok(())
            }
        }
    }

    fn arrive(&mut self, leaf: &Arc<Leaf>, selection: &Selection) -> Result<(), TooLarge> {
        let whole = [u64::MAX; crate::index::MAX_AXES];
        let tile = if self.cut == Cut::Tiles && !leaf.is_coded() { &leaf.tile[..] } else { &whole };
        let chunked = Chunked::new(selection, &leaf.array.grid, tile, &mut self.allowance)?;
        self.allowance.spend(chunked.piece_count())?;
        let conversions = match &self.conversions[..] {
            [outer, inner] if matches!(**inner, Conversion::Swap(_)) && outer == inner => Arc::default(),
            all => all.iter().rev().cloned().collect(),
        };
        self.parts.push(Part { leaf: leaf.clone(), conversions, chunked });
        Ok(())
    }
}
