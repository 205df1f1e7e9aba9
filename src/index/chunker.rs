//! The index chunker: cuts a selection by a grid, and gives each chunk's part as loops.
//!
//! Each strand is cut on its own and the pieces are the product, so cost follows the chunks that
//! are touched, never the elements or the array.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::c_strides;
use super::grid::Grid;
use super::nest::Nest;
use super::run::{Run, row_of};
use super::selection::{Allowance, Line, Selection, TooLarge};

pub type Indices = SmallVec<[u64; 4]>;

/// A selection, cut into pieces that each lie in one tile of one chunk.
pub struct Chunked {
    strands: Vec<CutStrand>,
}

struct CutStrand {
    axes: SmallVec<[usize; 2]>,
    cells: SmallVec<[Cell; 1]>,
}

/// The lines of a strand that fall in one tile.
struct Cell {
    /// The C-order offset of the tile's first element, over the strand's axes.
    corner: u64,
    lines: SmallVec<[Line; 1]>,
}

/// Where a chunk's elements lie in its stored form.
pub struct Frame {
    /// The array index of the first element that it holds.
    pub origin: Indices,
    /// The offset of that element, which padding may precede.
    pub offset: u64,
    pub strides: Indices,
}

impl Chunked {
    /// `tile` cuts each chunk further, for chunks that can be read in part.
    pub fn new(
        selection: &Selection,
        grid: &Grid,
        tile: &[u64],
        allowance: &mut Allowance,
    ) -> Result<Self, TooLarge> {
        let strides = c_strides(&grid.shape());
        let cell_of = |axis: usize, index: u64| {
            let chunk = grid.axes[axis].extent(grid.axes[axis].chunk_of(index));
            if tile[axis] >= chunk.end - chunk.start {
                return chunk;
            }
            let within = row_of(index - chunk.start, tile[axis]);
            chunk.start + within.start..chunk.end.min(chunk.start.saturating_add(within.end))
        };
        let strands = selection.strands.iter().map(|strand| {
            let mut cells = Cells::default();
            for line in &strand.lines {
                let Some(&axis) = strand.axes.get(line.moving) else {
                    cells.add(0, line.clone());
                    continue;
                };
                let held = strand.axes.iter().zip(&line.start).filter(|&(&held, _)| held != axis);
                let corner: u64 =
                    held.map(|(&axis, &index)| cell_of(axis, index).start * strides[axis]).sum();
                let cell_and_start = |index| {
                    let cell = cell_of(axis, index);
                    (cell.start, cell)
                };
                for (start, run) in line.on(line.moving).cut(cell_and_start) {
                    allowance.spend(1)?;
                    cells.add(corner + start * strides[axis], line.with(line.moving, run));
                }
            }
            Ok(CutStrand { axes: strand.axes.clone(), cells: cells.cells })
        });
        // A plan over a join holds one of these for each part, so none has room to spare.
        let mut cut = Vec::with_capacity(selection.strands.len());
        for strand in strands {
            cut.push(strand?);
        }
        Ok(Self { strands: cut })
    }

    pub fn piece_count(&self) -> u64 {
        self.strands.iter().map(|strand| strand.cells.len() as u64).fold(1, u64::saturating_mul)
    }

    pub fn piece(&self, mut number: u64) -> Piece<'_> {
        let mut piece = Piece { corner: 0, strands: SmallVec::new() };
        for strand in self.strands.iter().rev() {
            let cell = &strand.cells[(number % strand.cells.len() as u64) as usize];
            number /= strand.cells.len() as u64;
            piece.corner += cell.corner;
            piece.strands.push((&strand.axes, &cell.lines));
        }
        piece
    }
}

#[derive(Default)]
struct Cells {
    by_corner: HashMap<u64, usize, foldhash::fast::FixedState>,
    cells: SmallVec<[Cell; 1]>,
}

impl Cells {
    fn add(&mut self, corner: u64, line: Line) {
        // Most strands lie in one cell, and need no table.
        match &mut self.cells[..] {
            [] => return self.cells.push(Cell { corner, lines: smallvec![line] }),
            [.., last] if last.corner == corner => return last.lines.push(line),
            [only] => drop(self.by_corner.insert(only.corner, 0)),
            _ => {}
        }
        match *self.by_corner.entry(corner).or_insert(self.cells.len()) {
            cell if cell == self.cells.len() => self.cells.push(Cell { corner, lines: smallvec![line] }),
            cell => self.cells[cell].lines.push(line),
        }
    }
}

/// The part of a selection that lies in one chunk.
pub struct Piece<'a> {
    /// The C-order offset of its tile's first element, which names the tile.
    pub corner: u64,
    strands: SmallVec<[(&'a [usize], &'a [Line]); 4]>,
}

impl Piece<'_> {
    /// The place in the output of one of its elements, as a rule the first.
    pub fn first_dest(&self) -> u64 {
        self.strands.iter().map(|(_, lines)| lines[0].dest).sum()
    }

    /// Its chunk's number along each axis.
    pub fn chunk(&self, grid: &Grid) -> Indices {
        let mut chunk = Indices::from_elem(0, grid.axes.len());
        for (axes, lines) in &self.strands {
            for (&axis, &index) in axes.iter().zip(&lines[0].start) {
                chunk[axis] = grid.axes[axis].chunk_of(index);
            }
        }
        chunk
    }

    pub fn element_count(&self) -> u64 {
        self.strands.iter().map(|(_, lines)| lines.iter().map(|line| line.count).sum::<u64>()).product()
    }

    /// The first and last place in the output that it fills, as a range.
    pub fn dest_hull(&self) -> Range<u64> {
        let sum = |end: fn(&[Line]) -> Option<u64>| {
            self.strands.iter().filter_map(|(_, lines)| end(lines)).sum::<u64>()
        };
        let first = sum(|lines| lines.iter().map(|line| line.dest).min());
        first..sum(|lines| lines.iter().map(|line| line.dest + (line.count - 1) * line.dest_step).max()) + 1
    }

    /// The loops that copy it from `frame` to an output whose elements are `dest_size` apart.
    pub fn nests(&self, frame: &Frame, dest_size: u64) -> Vec<Nest> {
        let mut nests = vec![Nest::at(frame.offset as i64, 0)];
        for (axes, lines) in &self.strands {
            let strides: Indices = axes.iter().map(|&axis| frame.strides[axis]).collect();
            let origin = axes.iter().map(|&axis| frame.origin[axis] * frame.strides[axis]).sum();
            let choices = Nest::covering(lines.iter().map(|line| {
                let run = line.flatten(&strides).relative_to(origin);
                Run { dest: run.dest * dest_size, dest_step: run.dest_step.wrapping_mul(dest_size), ..run }
            }));
            match &choices[..] {
                [only] => nests.iter_mut().for_each(|nest| nest.enclose(only)),
                _ => {
                    nests = nests
                        .iter()
                        .flat_map(|nest| choices.iter().map(|choice| nest.around(choice)))
                        .collect()
                }
            }
        }
        nests.iter_mut().for_each(Nest::simplify);
        Nest::fold(nests)
    }
}
