//! Whether selections share an element, worked out from their runs.

use std::ops::Range;

use super::run::{Run, SHORT_RUN};
use super::selection::{Allowance, Selection, Strand, TooLarge};
use super::{c_strides, gcd};

/// The numbers of two selections that share an element of an array of this shape, if any do.
pub fn find_overlap(
    selections: &[&Selection],
    shape: &[u64],
    allowance: &mut Allowance,
) -> Result<Option<(usize, usize)>, TooLarge> {
    // Only those whose hulls meet are compared, along the axis on which that is fewest.
    let sweep = |axis| {
        let mut hulls = Vec::from_iter(selections.iter().map(|selection| selection.hull(axis)).zip(0..));
        hulls.sort_unstable_by_key(|(hull, _)| hull.start);
        let reach = |(hull, _): &(Range<u64>, _)| hulls.partition_point(|(later, _)| later.start < hull.end);
        Vec::from_iter(hulls.iter().map(|each| (each.1, reach(each))))
    };
    let sweeps = (0..shape.len().max(1)).map(sweep);
    let sweep =
        sweeps.min_by_key(|sweep| sweep.iter().map(|(_, reach)| reach).sum::<usize>()).unwrap_or_default();
    for (place, &(first, reach)) in sweep.iter().enumerate() {
        for &(second, _) in &sweep[place + 1..reach] {
            if selections[first].overlaps(selections[second], shape, allowance)? {
                return Ok(Some((first, second)));
            }
        }
    }
    Ok(None)
}

impl Selection {
    /// Whether it takes some element of an array of this shape twice.
    pub fn repeats(&self, shape: &[u64]) -> bool {
        self.strands.iter().any(|strand| {
            let runs = offsets(strand, shape);
            runs.iter().any(|run| run.count > 1 && run.step == 0) || any_meet(runs.into_iter().enumerate())
        })
    }

    fn overlaps(&self, other: &Self, shape: &[u64], allowance: &mut Allowance) -> Result<bool, TooLarge> {
        let meet = |ours: Vec<Run>, theirs: Vec<Run>| {
            any_meet(ours.into_iter().map(|run| (0, run)).chain(theirs.into_iter().map(|run| (1, run))))
        };
        let strands = || self.strands.iter().chain(&other.strands);
        allowance.spend(strands().map(|strand| strand.lines.len() as u64).sum())?;
        if !(0..shape.len()).all(|axis| meet(self.indices(axis), other.indices(axis))) {
            return Ok(false);
        }
        // Axes that a reshape has tied together may each meet where their elements do not.
        let tied = Vec::from_iter(strands().filter(|it| it.axes.len() > 1).flat_map(|it| it.axes.clone()));
        Ok(meet(self.offsets_on(&tied, shape, allowance)?, other.offsets_on(&tied, shape, allowance)?))
    }

    fn indices(&self, axis: usize) -> Vec<Run> {
        let slots =
            self.strands.iter().filter_map(|it| Some((it, it.axes.iter().position(|&held| held == axis)?)));
        slots.flat_map(|(strand, slot)| strand.lines.iter().map(move |line| line.on(slot))).collect()
    }

    fn hull(&self, axis: usize) -> Range<u64> {
        let hulls =
            self.indices(axis).into_iter().map(rising).map(|run| run.source..run.at(run.count - 1) + 1);
        hulls.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..1)
    }

    /// The offsets of its elements, were every other axis at index 0. `axes` holds whole strands.
    fn offsets_on(
        &self,
        axes: &[usize],
        shape: &[u64],
        allowance: &mut Allowance,
    ) -> Result<Vec<Run>, TooLarge> {
        let strands = self.strands.iter().filter(|strand| strand.axes.iter().any(|axis| axes.contains(axis)));
        let count = |runs: &[Run]| runs.iter().map(|run| run.count).sum::<u64>();
        let mut strands = Vec::from_iter(strands.map(|strand| offsets(strand, shape)));
        // The strand with the longest runs keeps them, and the others are spelled out.
        strands.sort_by_key(|runs| count(runs) / runs.len().max(1) as u64);
        let longest = strands.pop().unwrap_or(vec![Run::single(0)]);
        strands.iter().try_fold(longest, |all, runs| {
            allowance.spend(count(runs).saturating_mul(all.len() as u64))?;
            let shifts = runs.iter().flat_map(|&run| (0..run.count).map(move |n| run.at(n)));
            Ok(shifts
                .flat_map(|by| all.iter().map(move |&run| Run { source: run.source + by, ..run }))
                .collect())
        })
    }
}

fn offsets(strand: &Strand, shape: &[u64]) -> Vec<Run> {
    let strides = c_strides(shape);
    let strides: Vec<_> = strand.axes.iter().map(|&axis| strides[axis]).collect();
    strand.lines.iter().map(|line| line.flatten(&strides)).collect()
}

fn rising(run: Run) -> Run {
    run.reading(run.source.min(run.at(run.count - 1)), run.step.abs())
}

/// Whether two runs with different owners share an index.
fn any_meet(runs: impl Iterator<Item = (usize, Run)>) -> bool {
    // A shuffled list makes short runs with long steps, which would all be open at once.
    let pieces = |(owner, run): (usize, Run)| {
        let len = if run.count < SHORT_RUN && run.step.abs() > 1 { 1 } else { run.count };
        (0..run.count / len).map(move |n| (owner, rising(run.part(n, len))))
    };
    let mut runs = Vec::from_iter(runs.flat_map(pieces));
    // So would the columns of a table, which their remainders keep apart.
    let steps = runs.iter().filter(|(_, run)| run.count > 1).map(|(_, run)| run.step as u64);
    let period = steps.fold(0, gcd).max(1);
    runs.sort_unstable_by_key(|(_, run)| (run.source % period, run.source));
    let mut open = Vec::<(usize, Run)>::new();
    runs.into_iter().any(|(owner, run)| {
        open.retain(|(_, earlier)| {
            earlier.source % period == run.source % period && earlier.at(earlier.count - 1) >= run.source
        });
        let met = open.iter().any(|&(other, earlier)| other != owner && meet(earlier, run));
        open.push((owner, run));
        met
    })
}

/// Both rise, and `later` starts within `earlier`. Its remainders repeat within one step of `earlier`.
fn meet(earlier: Run, later: Run) -> bool {
    let (step, last) = (earlier.step.max(1) as u64, earlier.at(earlier.count - 1));
    let candidates = (0..later.count.min(step / gcd(step, later.step as u64))).map(|n| later.at(n));
    candidates.take_while(|&index| index <= last).any(|index| (index - earlier.source).is_multiple_of(step))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn run() -> impl Strategy<Value = Run> {
        (500..640u64, -7..8i64, 1..60u64).prop_map(|(source, step, count)| Run {
            source,
            step,
            count,
            dest: 0,
            dest_step: 1,
        })
    }

    proptest! {
        #[test]
        fn runs_meet_where_their_indices_do(a in run(), b in run()) {
            let shared = (0..a.count).any(|n| (0..b.count).any(|k| a.at(n) == b.at(k)));
            prop_assert_eq!(any_meet([(0, a), (1, b)].into_iter()), shared);
        }
    }
}
