//! Whether selections share an element, worked out from their runs.

use super::c_strides;
use super::run::Run;
use super::selection::{Selection, Strand};

impl Selection {
    /// Whether it takes some element of an array of this shape twice.
    pub fn repeats(&self, shape: &[u64]) -> bool {
        self.strands.iter().any(|strand| {
            let runs = offsets(strand, shape);
            runs.iter().any(|run| run.count > 1 && run.step == 0) || any_meet(runs.into_iter().enumerate())
        })
    }

    /// Exact where the two tie the same axes together. Otherwise each axis is judged by itself,
    /// which may find an overlap where there is none, and never misses one.
    pub fn may_overlap(&self, other: &Self, shape: &[u64]) -> bool {
        let meet = |ours: Vec<Run>, theirs: Vec<Run>| {
            any_meet(ours.into_iter().map(|run| (0, run)).chain(theirs.into_iter().map(|run| (1, run))))
        };
        let mut pairs =
            self.strands.iter().flat_map(|ours| other.strands.iter().map(move |theirs| (ours, theirs)));
        pairs.all(|(ours, theirs)| {
            if ours.axes == theirs.axes && ours.axes.len() > 1 {
                return meet(offsets(ours, shape), offsets(theirs, shape));
            }
            ours.axes.iter().all(|&axis| {
                indices(ours, axis).zip(indices(theirs, axis)).is_none_or(|(ours, theirs)| meet(ours, theirs))
            })
        })
    }
}

fn offsets(strand: &Strand, shape: &[u64]) -> Vec<Run> {
    let strides = c_strides(shape);
    let strides: Vec<_> = strand.axes.iter().map(|&axis| strides[axis]).collect();
    strand.lines.iter().map(|line| line.flatten(&strides)).collect()
}

fn indices(strand: &Strand, axis: usize) -> Option<Vec<Run>> {
    let slot = strand.axes.iter().position(|&held| held == axis)?;
    Some(strand.lines.iter().map(|line| line.on(slot)).collect())
}

/// Whether two runs with different owners share an index.
fn any_meet(runs: impl Iterator<Item = (usize, Run)>) -> bool {
    let rising = |run: Run| run.reading(run.source.min(run.at(run.count - 1)), run.step.abs());
    let mut runs: Vec<_> = runs.map(|(owner, run)| (owner, rising(run))).collect();
    runs.sort_unstable_by_key(|(_, run)| run.source);
    let mut open = Vec::<(usize, Run)>::new();
    runs.into_iter().any(|(owner, run)| {
        open.retain(|(_, earlier)| earlier.at(earlier.count - 1) >= run.source);
        let met = open.iter().any(|&(other, earlier)| other != owner && meet(earlier, run));
        open.push((owner, run));
        met
    })
}

/// Both rise, and `later` starts within `earlier`. Its remainders repeat within one step of `earlier`.
fn meet(earlier: Run, later: Run) -> bool {
    let (step, last) = (earlier.step.max(1) as u64, earlier.at(earlier.count - 1));
    let candidates = (0..later.count.min(step / super::gcd(step, later.step as u64))).map(|n| later.at(n));
    candidates.take_while(|&index| index <= last).any(|index| (index - earlier.source).is_multiple_of(step))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn run() -> impl Strategy<Value = Run> {
        (100..140u64, -7..8i64, 1..12u64).prop_map(|(source, step, count)| Run {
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
