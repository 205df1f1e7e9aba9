//! A set of elements with the place of each in the output, as it passes from a view to its source.
//!
//! A selection is the product of strands, so its size is the sum of theirs. A strand usually has
//! one axis; it has several only where a reshape has tied them together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::c_strides;
use super::mapping::Mapping;
use super::run::{Run, cell_between};

/// Every way of taking one element from each strand. Each axis belongs to exactly one strand, and
/// an element's place in the output is the sum of its places in the strands.
#[derive(Clone, Debug, Default, Hash)]
pub struct Selection {
    pub strands: Vec<Arc<Strand>>,
}

#[derive(Clone, Debug, Hash)]
pub struct Strand {
    pub axes: SmallVec<[usize; 2]>,
    pub lines: Vec<Line>,
}

/// An index on each of a strand's axes.
pub type Start = SmallVec<[u64; 3]>;

/// A run along one of its strand's axes.
#[derive(Clone, Debug, Hash)]
pub struct Line {
    /// The first element's index on each of the strand's axes.
    pub start: Start,
    /// Which of them advances. With a step of 0, none does.
    pub moving: usize,
    pub step: i64,
    pub count: u64,
    pub dest: u64,
    pub dest_step: u64,
}

/// How many more lines a plan may make. It keeps a plan's memory bounded whatever the view.
pub struct Allowance(pub u64);

/// The allowance ran out: plan a smaller range.
#[derive(Debug)]
pub struct TooLarge;

impl Allowance {
    /// For lines that others have replaced.
    pub fn refund(&mut self, lines: u64) {
        self.0 += lines;
    }

    pub fn spend(&mut self, lines: u64) -> Result<(), TooLarge> {
        self.0 = self.0.checked_sub(lines).ok_or(TooLarge)?;
        Ok(())
    }
}

impl Line {
    /// `run`, on the `moving` axis of `start`.
    pub fn new(mut start: Start, moving: usize, run: Run) -> Self {
        start[moving] = run.source;
        Self { start, moving, step: run.step, count: run.count, dest: run.dest, dest_step: run.dest_step }
    }

    /// The indices that it takes on one of its strand's axes.
    pub fn on(&self, slot: usize) -> Run {
        if slot != self.moving {
            return Run::single(self.start[slot]);
        }
        Run {
            source: self.start[slot],
            step: self.step,
            count: self.count,
            dest: self.dest,
            dest_step: self.dest_step,
        }
    }

    /// The line with `run`, made from `self.on(slot)`, in place of that.
    #[inline]
    pub fn with(&self, slot: usize, run: Run) -> Self {
        if slot == self.moving {
            return Self::new(Start::from_slice(&self.start), slot, run);
        }
        let mut line = self.clone();
        line.start[slot] = run.source;
        line
    }

    /// The line as offsets, given the offset from one index to the next on each of its axes.
    pub fn flatten(&self, strides: &[u64]) -> Run {
        let source = self.start.iter().zip(strides).map(|(index, stride)| index * stride).sum();
        let step = self.step.wrapping_mul(strides.get(self.moving).map_or(0, |&stride| stride as i64));
        Run { source, step, count: self.count, dest: self.dest, dest_step: self.dest_step }
            .reading(source, step)
    }
}

impl Strand {
    pub fn single(axis: usize, run: Run) -> Arc<Self> {
        Arc::new(Self { axes: smallvec![axis], lines: vec![Line::new(smallvec![0], 0, run)] })
    }

    /// Forgets axes of length 1. Lines along them still repeat their element.
    pub fn retain_axes(self: &mut Arc<Self>, keep: impl Fn(usize) -> bool) {
        while let Some(slot) = self.axes.iter().position(|&axis| !keep(axis)) {
            let strand = Arc::make_mut(self);
            strand.axes.remove(slot);
            for line in &mut strand.lines {
                line.start.remove(slot);
                line.step = if line.moving == slot { 0 } else { line.step };
                line.moving = line.moving.saturating_sub(usize::from(line.moving >= slot));
            }
        }
    }
}

impl Selection {
    /// Consecutive elements of an array in C order, as a few boxes on the given axes.
    pub fn boxes(axes: &[usize], shape: &[u64], elements: Run) -> Vec<Self> {
        if axes.is_empty() {
            let Run { count, dest, dest_step, .. } = elements;
            let lines = vec![Line { start: smallvec![], moving: 0, step: 0, count, dest, dest_step }];
            return vec![Self { strands: vec![Arc::new(Strand { axes: smallvec![], lines })] }];
        }
        let strides = c_strides(shape);
        let (mut boxes, mut done) = (Vec::new(), 0);
        while done < elements.count {
            let rest = elements.part(done, elements.count - done);
            // The box runs along the slowest axis of which a whole index starts here.
            let fits = |&stride: &u64| rest.source.is_multiple_of(stride) && stride <= rest.count;
            let along = strides.iter().position(fits).expect("the last stride is 1");
            let strands = (0..axes.len()).map(|n| {
                let start = rest.source / strides[n] % shape[n];
                let count = if n < along { 1 } else { (shape[n] - start).min(rest.count / strides[n]) };
                done += if n == along { count * strides[n] } else { 0 };
                let (dest, dest_step) =
                    (if n == 0 { rest.dest } else { 0 }, strides[n].wrapping_mul(rest.dest_step));
                Strand::single(axes[n], Run { source: start, step: 1, count, dest, dest_step })
            });
            boxes.push(Self { strands: strands.collect() });
        }
        boxes
    }

    /// The same elements, by their indices in the mapping's source.
    pub fn mapped(mut self, mapping: &Mapping, allowance: &mut Allowance) -> Result<Self, TooLarge> {
        for strand in &mut self.strands {
            strand.retain_axes(|axis| mapping.follower(axis).is_some());
            let strand = Arc::make_mut(strand);
            for (slot, axis) in strand.axes.iter_mut().enumerate() {
                let (source_axis, picks) = mapping.follower(*axis).expect("the others were dropped");
                let mut lines = Vec::with_capacity(strand.lines.len());
                for line in &strand.lines {
                    picks.look_up(line.on(slot), &mut |run| {
                        lines.push(line.with(slot, run));
                        allowance.spend(1)
                    })?;
                }
                allowance.refund(strand.lines.len() as u64);
                (*axis, strand.lines) = (source_axis, lines);
            }
        }
        let held = mapping.source_axes.iter().enumerate().filter(|(_, source)| source.view_axis.is_none());
        self.strands
            .extend(held.map(|(axis, source)| Strand::single(axis, Run::single(source.picks.get(0)))));
        Ok(self)
    }

    /// What falls in each part of a join, by that part's own indices.
    pub fn split(
        &self,
        axis: usize,
        edges: &[u64],
        allowance: &mut Allowance,
    ) -> Result<Vec<(usize, Self)>, TooLarge> {
        let holder = self
            .strands
            .iter()
            .position(|strand| strand.axes.contains(&axis))
            .expect("each axis has a strand");
        let strand = &self.strands[holder];
        let slot = strand.axes.iter().position(|&held| held == axis).expect("it was just found");
        let mut parts = BTreeMap::<usize, Vec<Line>>::new();
        for line in &strand.lines {
            for (part, run) in line.on(slot).cut(|index| cell_between(edges, index)) {
                allowance.spend(1)?;
                parts
                    .entry(part)
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(line.with(slot, run.relative_to(edges[part])));
            }
        }
        let selections = parts.into_iter().map(|(part, lines)| {
            let mut selection = self.clone();
            selection.strands[holder] = Arc::new(Strand { axes: strand.axes.clone(), lines });
            (part, selection)
        });
        Ok(selections.collect())
    }

    /// A range of an array's elements in C order, bound for the output from `dest` on.
    pub fn of_range(shape: &[u64], elements: Range<u64>, dest: u64) -> Vec<Self> {
        Self::boxes(&Vec::from_iter(0..shape.len()), shape, Run { dest, ..Run::of(elements) })
    }
}
