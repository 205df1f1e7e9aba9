//! Sequences of indices along one axis, each as small as its description.

use std::ops::Range;
use std::sync::Arc;

use super::run::{Run, cell_between, edges_of, row_of};

#[derive(Clone, Debug)]
pub enum Picks {
    Range {
        start: u64,
        step: i64,
        count: u64,
    },
    Table(Arc<[u64]>),
    /// One sequence after another.
    Chain(Arc<Chain>),
    /// A pattern, shifted by `start`, then by `start + stride`, and so on.
    Repeat {
        pattern: Arc<Picks>,
        width: u64,
        start: u64,
        stride: u64,
        count: u64,
    },
}

#[derive(Debug)]
pub struct Chain {
    parts: Vec<Picks>,
    edges: Vec<u64>,
}

impl Picks {
    /// What one part of a chain takes.
    const LINK_BYTES: u64 = size_of::<Self>() as u64 + 8;

    pub fn range(start: u64, step: i64, count: u64) -> Self {
        Self::Range { start, step: if count > 1 { step } else { 1 }, count }
    }

    pub fn all(len: u64) -> Self {
        Self::range(0, 1, len)
    }

    pub fn one(index: u64) -> Self {
        Self::range(index, 1, 1)
    }

    pub fn chain(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| part.count() > 0);
        if parts.len() <= 1 {
            return parts.pop().unwrap_or(Self::all(0));
        }
        Self::Chain(Arc::new(Chain { edges: edges_of(parts.iter().map(Self::count)), parts }))
    }

    /// Stretches of indices, in whichever form is the smaller.
    pub fn of_runs(runs: &[Range<u64>]) -> Self {
        let count: u64 = runs.iter().map(|run| run.end - run.start).sum();
        if runs.len() as u64 * Self::LINK_BYTES < count * 8 || runs.len() == 1 {
            return Self::chain(
                runs.iter().map(|run| Self::range(run.start, 1, run.end - run.start)).collect(),
            );
        }
        // A range of known length is collected with no second copy.
        let mut indices = runs.iter().cloned().flatten();
        Self::Table((0..count).map(|_| indices.next().unwrap_or_default()).collect())
    }

    /// What [`of_runs`](Self::of_runs) will take in memory.
    pub fn footprint_of_runs(runs: &[Range<u64>]) -> u64 {
        let count: u64 = runs.iter().map(|run| run.end - run.start).sum();
        (runs.len() as u64 * Self::LINK_BYTES).min(count.saturating_mul(8))
    }

    pub fn repeat(self, start: u64, stride: u64, count: u64) -> Self {
        match self {
            _ if count == 0 || self.count() == 0 => Self::all(0),
            Self::Range { start: first, count: 1, .. } => Self::range(start + first, stride as i64, count),
            Self::Range { start: first, step, count: width }
                if count == 1 || i128::from(step) * i128::from(width) == stride.into() =>
            {
                Self::range(start + first, step, count * width)
            }
            _ => Self::Repeat { width: self.count(), pattern: Arc::new(self), start, stride, count },
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Range { count, .. } => *count,
            Self::Table(indices) => indices.len() as u64,
            Self::Chain(chain) => chain.edges[chain.parts.len()],
            Self::Repeat { width, count, .. } => width * count,
        }
    }

    pub fn is_all(&self, len: u64) -> bool {
        matches!(self, Self::Range { start: 0, step: 1, count } if *count == len)
    }

    pub fn get(&self, position: u64) -> u64 {
        self.lead(Run::single(position)).source
    }

    /// Looks up the start of a run of positions: as much of it as gives evenly spaced indices.
    pub fn lead(&self, positions: Run) -> Run {
        match self {
            Self::Range { start, step, .. } => {
                let first = start.wrapping_add_signed(step * positions.source as i64);
                positions.reading(first, step.wrapping_mul(positions.step))
            }
            Self::Table(indices) => {
                let index = |n| indices[positions.at(n) as usize] as i64;
                let step = if positions.count > 1 { index(1) - index(0) } else { 1 };
                let even = (1..positions.count).take_while(|&n| index(n) - index(n - 1) == step).count();
                // Any two indices are evenly spaced, which says nothing of their being close.
                let count = if even > 1 || step == 1 { even as u64 + 1 } else { 1 };
                positions.part(0, count).reading(index(0) as u64, step)
            }
            Self::Chain(chain) => {
                let (part, extent) = cell_between(&chain.edges, positions.source);
                chain.parts[part].lead(positions.while_in(&extent).relative_to(extent.start))
            }
            Self::Repeat { pattern, width, start, stride, .. } => {
                let row = row_of(positions.source, *width);
                let shift = start + positions.source / width * stride;
                let run = pattern.lead(positions.while_in(&row).relative_to(row.start));
                run.reading(run.source + shift, run.step)
            }
        }
    }

    /// Looks up a run of positions, as runs of indices in order.
    pub fn in_order(&self, positions: Run) -> impl Iterator<Item = Run> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let run =
                (done < positions.count).then(|| self.lead(positions.part(done, positions.count - done)))?;
            done += run.count;
            Some(run)
        })
    }

    /// Looks up a run of positions, as few runs of indices, in any order.
    pub fn look_up<E>(&self, positions: Run, emit: &mut dyn FnMut(Run) -> Result<(), E>) -> Result<(), E> {
        match self {
            Self::Range { .. } | Self::Table(_) => self.in_order(positions).try_for_each(emit),
            Self::Chain(chain) => {
                positions.cut(|position| cell_between(&chain.edges, position)).try_for_each(|(part, run)| {
                    chain.parts[part].look_up(run.relative_to(chain.edges[part]), emit)
                })
            }
            Self::Repeat { pattern, width, start, stride, .. } => {
                positions.cut_table(*width).try_for_each(|run| {
                    let (row, column) = (run.source / width, run.source % width);
                    let shift = start + row * stride;
                    match run.row_step(*width) {
                        Some(rows) => {
                            emit(run.reading(shift + pattern.get(column), rows.wrapping_mul(*stride as i64)))
                        }
                        None => pattern.look_up(run.relative_to(row * width), &mut |run| {
                            emit(run.reading(run.source + shift, run.step))
                        }),
                    }
                })
            }
        }
    }

    /// Whether the indices strictly rise. Repeats always do: blocks and unions are made so.
    pub fn rises(&self) -> bool {
        match self {
            Self::Range { step, .. } => *step > 0,
            Self::Table(indices) => indices.is_sorted_by(|a, b| a < b),
            Self::Chain(chain) => {
                chain.parts.iter().all(Self::rises)
                    && chain.parts.is_sorted_by(|a, b| a.get(a.count() - 1) < b.get(0))
            }
            Self::Repeat { .. } => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_picks(rng: &mut fastrand::Rng, depth: u32) -> (Picks, Vec<u64>) {
        match rng.u32(0..if depth == 0 { 2 } else { 4 }) {
            0 => {
                let (start, step, count) = (rng.u64(300..400), rng.i64(-5..6), rng.u64(1..50));
                (
                    Picks::range(start, step, count),
                    (0..count as i64).map(|n| (start as i64 + n * step) as u64).collect(),
                )
            }
            1 => {
                let indices: Vec<_> = (0..rng.usize(1..20)).map(|_| rng.u64(0..5)).collect();
                (Picks::Table(indices.clone().into()), indices)
            }
            2 => {
                let (parts, indices): (_, Vec<_>) = (0..3).map(|_| random_picks(rng, depth - 1)).unzip();
                (Picks::chain(parts), indices.concat())
            }
            _ => {
                let (pattern, indices) = random_picks(rng, depth - 1);
                let (start, stride, count) = (rng.u64(0..9), rng.u64(1..60), rng.u64(1..40));
                let all =
                    (0..count).flat_map(|n| indices.iter().map(move |index| index + start + n * stride));
                (pattern.repeat(start, stride, count), all.collect())
            }
        }
    }

    #[test]
    fn runs_hold_the_indices_that_were_picked() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (picks, indices) = random_picks(&mut rng, 2);
            let source = rng.u64(0..indices.len() as u64);
            let step = rng.choice([1, 1, 2, 7, -1, -3]).unwrap();
            let positions =
                Run { source, step, count: 9999, dest: 0, dest_step: 1 }.while_in(&(0..picks.count()));
            let expected: Vec<_> =
                (0..positions.count).map(|n| (n, indices[positions.at(n) as usize])).collect();
            let elements = |run: Run| (0..run.count).map(move |n| (run.dest + n * run.dest_step, run.at(n)));

            assert_eq!(picks.in_order(positions).flat_map(elements).collect::<Vec<_>>(), expected);
            let mut found = Vec::new();
            let mut collect = |run| {
                found.extend(elements(run));
                Ok::<_, ()>(())
            };
            picks.look_up(positions, &mut collect).unwrap();
            found.sort();
            assert_eq!(found, expected);
        }
    }
}
