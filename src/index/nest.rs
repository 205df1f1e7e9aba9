//! Nested loops that carry elements from one buffer to another: the chunker's merged runs.

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::run::{Run, SHORT_RUN};

/// The offsets that a loop visits on one side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Steps {
    Even(i64),
    /// A table, and where in it the loop starts.
    Listed(Rc<[i64]>, usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub count: usize,
    pub source: Steps,
    pub dest: Steps,
}

/// An element goes from `source` plus one offset of each loop, to `dest` plus the matching ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nest {
    pub source: i64,
    pub dest: i64,
    /// Outermost first.
    pub loops: SmallVec<[Loop; 4]>,
}

impl Steps {
    /// Evenly spaced offsets need no table. Gives the offset from which the steps count.
    fn through(offsets: Vec<i64>) -> (i64, Self) {
        let step = offsets.get(1).map_or(0, |second| second - offsets[0]);
        if offsets.is_sorted_by(|a, b| b - a == step) {
            return (offsets[0], Self::Even(step));
        }
        (0, Self::Listed(offsets.into(), 0))
    }

    #[inline]
    pub fn at(&self, n: usize) -> i64 {
        match self {
            Self::Even(step) => step * n as i64,
            Self::Listed(table, from) => table[from + n],
        }
    }

    /// The lowest and highest of the first `count` offsets.
    fn bounds(&self, count: usize) -> (i64, i64) {
        match self {
            Self::Even(_) => (self.at(count - 1).min(0), self.at(count - 1).max(0)),
            Self::Listed(table, from) => table[*from..][..count]
                .iter()
                .fold((i64::MAX, i64::MIN), |(low, high), &at| (low.min(at), high.max(at))),
        }
    }

    /// The mean distance between neighbouring offsets.
    pub fn spacing(&self, count: usize) -> i64 {
        let (low, high) = self.bounds(count);
        (high - low) / (count as i64 - 1).max(1)
    }

    /// Skips `n` offsets, and gives what the base must move by.
    fn skip(&mut self, n: usize) -> i64 {
        match self {
            Self::Even(step) => *step * n as i64,
            Self::Listed(_, from) => {
                *from += n;
                0
            }
        }
    }
}

impl Loop {
    pub fn even(count: usize, source: i64, dest: i64) -> Self {
        Self { count, source: Steps::Even(source), dest: Steps::Even(dest) }
    }

    /// Its steps in the source and the destination, if both are even.
    pub fn steps(&self) -> Option<(i64, i64)> {
        match (&self.source, &self.dest) {
            (Steps::Even(source), Steps::Even(dest)) => Some((*source, *dest)),
            _ => None,
        }
    }
}

impl Nest {
    /// One element.
    pub fn at(source: i64, dest: i64) -> Self {
        Self { source, dest, loops: SmallVec::new() }
    }

    fn of_loop(source: i64, dest: i64, only: Loop) -> Self {
        Self { source, dest, loops: (only.count > 1).then_some(only).into_iter().collect() }
    }

    /// A loop for each long run, and one table for all the short ones.
    pub fn covering(runs: impl ExactSizeIterator<Item = Run>) -> SmallVec<[Self; 1]> {
        let lone = runs.len() == 1;
        let (mut nests, mut sources, mut dests) = (SmallVec::new(), Vec::new(), Vec::new());
        for run in runs {
            if lone || run.count >= SHORT_RUN {
                let only = Loop::even(run.count as usize, run.step, run.dest_step as i64);
                nests.push(Self::of_loop(run.source as i64, run.dest as i64, only));
            } else {
                sources.extend((0..run.count).map(|n| run.at(n) as i64));
                dests.extend((0..run.count).map(|n| (run.dest + n * run.dest_step) as i64));
            }
        }
        if let count @ 1.. = sources.len() {
            let ((from, source), (to, dest)) = (Steps::through(sources), Steps::through(dests));
            nests.push(Self::of_loop(from, to, Loop { count, source, dest }));
        }
        nests
    }

    /// Runs `inner` at each of its elements.
    pub fn enclose(&mut self, inner: &Self) {
        self.source += inner.source;
        self.dest += inner.dest;
        self.loops.extend(inner.loops.iter().cloned());
    }

    pub fn around(&self, inner: &Self) -> Self {
        let mut nest = self.clone();
        nest.enclose(inner);
        nest
    }

    /// Puts the loops in the order of the destination, and merges those that continue each other.
    pub fn simplify(&mut self) {
        for lone in self.loops.iter().filter(|lone| lone.count == 1) {
            self.source += lone.source.at(0);
            self.dest += lone.dest.at(0);
        }
        self.loops.retain(|kept| kept.count > 1);
        self.loops.sort_by_key(|each| std::cmp::Reverse(each.dest.spacing(each.count)));
        for outer in (1..self.loops.len()).rev().map(|inner| inner - 1) {
            let inner = &self.loops[outer + 1];
            let next = inner.steps().map(|(source, dest)| {
                (source.wrapping_mul(inner.count as i64), dest.wrapping_mul(inner.count as i64))
            });
            if next.is_some() && self.loops[outer].steps() == next {
                self.loops[outer + 1].count *= self.loops[outer].count;
                self.loops.remove(outer);
            }
        }
    }

    /// Makes one more loop of neighbours that differ only by an even shift.
    pub fn fold(nests: Vec<Self>) -> Vec<Self> {
        if nests.len() < 2 {
            return nests;
        }
        let shift = |pair: &[Self]| (pair[1].source - pair[0].source, pair[1].dest - pair[0].dest);
        let (mut folded, mut rest) = (Vec::new(), &nests[..]);
        while let Some(first) = rest.first() {
            let alike = |pair: &&[Self]| pair[1].loops == first.loops && shift(pair) == shift(rest);
            let count = 1 + rest.windows(2).take_while(alike).count();
            let mut nest = first.clone();
            if count > 1 {
                nest.loops.push(Loop::even(count, shift(rest).0, shift(rest).1));
                nest.simplify();
            }
            folded.push(nest);
            rest = &rest[count..];
        }
        folded
    }

    /// The same loops in the same order, with their two sides exchanged.
    pub fn swapped(mut self) -> Self {
        std::mem::swap(&mut self.source, &mut self.dest);
        self.loops.iter_mut().for_each(|each| std::mem::swap(&mut each.source, &mut each.dest));
        self
    }

    /// The same elements, carried the other way.
    pub fn reversed(self) -> Self {
        let mut nest = self.swapped();
        nest.simplify();
        nest
    }

    /// The loops that take its source elements to consecutive places, in the order of its loops.
    pub fn packing(mut self, size: usize) -> Self {
        self.dest = 0;
        self.loops.iter_mut().rfold(size, |step, each| {
            each.dest = Steps::Even(step as i64);
            step * each.count
        });
        self.simplify();
        self
    }

    pub fn element_count(&self) -> usize {
        self.loops.iter().map(|each| each.count).product()
    }

    /// The first `count` turns of one loop, and the rest.
    pub fn split(&self, level: usize, count: usize) -> [Self; 2] {
        let (mut head, mut tail) = (self.clone(), self.clone());
        head.loops[level].count = count;
        let rest = &mut tail.loops[level];
        rest.count -= count;
        tail.source += rest.source.skip(count);
        tail.dest += rest.dest.skip(count);
        [head, tail]
    }

    /// From the lowest source offset to the end of the element of `size` at the highest.
    pub fn source_hull(&self, size: usize) -> Range<i64> {
        hull(self.source, size, self.loops.iter().map(|each| each.source.bounds(each.count)))
    }

    pub fn dest_hull(&self, size: usize) -> Range<i64> {
        hull(self.dest, size, self.loops.iter().map(|each| each.dest.bounds(each.count)))
    }

    /// Whether it is one stretch of elements of `size` on both sides.
    pub fn is_contiguous(&self, size: usize) -> bool {
        match &self.loops[..] {
            [] => true,
            [only] => only.steps() == Some((size as i64, size as i64)),
            _ => false,
        }
    }

    /// Calls `visit` with the source and destination offsets at each turn of `loops`.
    pub fn walk(loops: &[Loop], source: i64, dest: i64, visit: &mut impl FnMut(i64, i64)) {
        match loops {
            [] => visit(source, dest),
            [only] => (0..only.count).for_each(|n| visit(source + only.source.at(n), dest + only.dest.at(n))),
            [outer, inner @ ..] => (0..outer.count)
                .for_each(|n| Self::walk(inner, source + outer.source.at(n), dest + outer.dest.at(n), visit)),
        }
    }

    /// Sorted, disjoint ranges that hold all that the nests read, with gaps up to `gap` left in.
    pub fn source_ranges<'a>(
        nests: impl Iterator<Item = &'a Self>,
        size: usize,
        gap: usize,
    ) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        for nest in nests {
            let mut sparse = nest.loops.clone();
            sparse.sort_by_key(|each| std::cmp::Reverse(each.source.spacing(each.count)));
            let mut dense = 0..size as i64;
            while let Some(each) = sparse.last() {
                if each.source.spacing(each.count) > dense.end - dense.start + gap as i64 {
                    break;
                }
                let (low, high) = each.source.bounds(each.count);
                dense = dense.start + low..dense.end + high;
                sparse.pop();
            }
            Self::walk(&sparse, nest.source, 0, &mut |at, _| {
                ranges.push((at + dense.start) as usize..(at + dense.end) as usize);
            });
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let near = next.start <= kept.end + gap;
            kept.end = if near { kept.end.max(next.end) } else { kept.end };
            near
        });
        ranges
    }
}

fn hull(base: i64, size: usize, bounds: impl Iterator<Item = (i64, i64)>) -> Range<i64> {
    bounds.fold(base..base + size as i64, |hull, (low, high)| hull.start + low..hull.end + high)
}
