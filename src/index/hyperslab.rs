//! HDF5's hyperslabs, and set operations on them, in no more memory than their description.

use std::collections::HashMap;

use super::picks::Picks;
use super::{c_strides, gcd};
use crate::{Result, ensure};

/// Strides that share no factor repeat together only after their product, and one such period is
/// spelled out. This bounds the work.
const MAX_STEPS: u64 = 1 << 24;

/// One axis of a hyperslab: `count` blocks of `block` indices, `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    pub offset: u64,
    pub count: u64,
    pub stride: u64,
    pub block: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SetOp {
    #[default]
    Or,
    And,
    Xor,
    /// Removes the hyperslab.
    Not,
}

impl Blocks {
    pub fn check(self, len: u64) -> Result<()> {
        let Self { offset, count, stride, block } = self;
        ensure!(stride > 0 && block > 0, "stride and block must be at least 1, not {stride} and {block}");
        ensure!(count <= 1 || block <= stride, "blocks of {block} overlap at a stride of {stride}");
        let end =
            u128::from(offset) + u128::from(count.saturating_sub(1)) * u128::from(stride) + u128::from(block);
        ensure!(
            count == 0 || end <= len.into(),
            "the blocks reach index {}, and the last is {}",
            end - 1,
            len as i64 - 1
        );
        Ok(())
    }

    pub fn picks(self) -> Picks {
        Picks::all(self.block).repeat(self.offset, self.stride, self.count)
    }

    fn end(self) -> u64 {
        self.offset + (self.count - 1) * self.stride + self.block
    }

    fn is_solid(self) -> bool {
        self.count == 1 || self.block == self.stride
    }

    /// Whether it holds `index`, which lies between its ends, and the next index where that changes.
    fn at(self, index: u64) -> (bool, u64) {
        if self.is_solid() {
            return (true, self.end());
        }
        let phase = (index - self.offset) % self.stride;
        (phase < self.block, index - phase + if phase < self.block { self.block } else { self.stride })
    }
}

/// The C-order offsets of the elements that checked hyperslabs select, combined from left to right.
pub fn combine(shape: &[u64], slabs: &[(SetOp, Vec<Blocks>)]) -> Result<Picks> {
    let inhabited = (0..slabs.len()).filter(|&slab| slabs[slab].1.iter().all(|blocks| blocks.count > 0));
    Combiner { slabs, strides: c_strides(shape), known: HashMap::new(), steps: 0 }
        .picks(0, inhabited.collect())
}

struct Combiner<'a> {
    slabs: &'a [(SetOp, Vec<Blocks>)],
    strides: Vec<u64>,
    known: HashMap<(usize, Vec<usize>), Picks>,
    steps: u64,
}

impl Combiner<'_> {
    /// The offsets on `axis` and those after it, at a place that the `members` slabs hold.
    fn picks(&mut self, axis: usize, members: Vec<usize>) -> Result<Picks> {
        let key = (axis, members);
        if let Some(picks) = self.known.get(&key) {
            return Ok(picks.clone());
        }
        let members = &key.1;
        let picks = if axis == self.strides.len() || members.is_empty() {
            Picks::all(self.selects(members).into())
        } else {
            let blocks: Vec<_> = members.iter().map(|&slab| (slab, self.slabs[slab].1[axis])).collect();
            let mut edges: Vec<_> =
                blocks.iter().flat_map(|(_, blocks)| [blocks.offset, blocks.end()]).collect();
            edges.sort_unstable();
            edges.dedup();
            let zones = edges.windows(2).map(|zone| self.zone(axis, &blocks, zone[0], zone[1]));
            Picks::chain(zones.collect::<Result<_>>()?)
        };
        self.known.insert(key, picks.clone());
        Ok(picks)
    }

    fn selects(&self, members: &[usize]) -> bool {
        self.slabs.iter().enumerate().fold(false, |selected, (slab, (op, _))| {
            let member = members.binary_search(&slab).is_ok();
            match op {
                SetOp::Or => selected || member,
                SetOp::And => selected && member,
                SetOp::Xor => selected != member,
                SetOp::Not => selected && !member,
            }
        })
    }

    /// A stretch of an axis in which no slab starts or ends, so that its pattern is periodic.
    fn zone(&mut self, axis: usize, blocks: &[(usize, Blocks)], start: u64, end: u64) -> Result<Picks> {
        let blocks: Vec<_> =
            blocks.iter().copied().filter(|(_, each)| (each.offset..each.end()).contains(&start)).collect();
        let strides = blocks.iter().filter(|(_, each)| !each.is_solid()).map(|(_, each)| each.stride);
        let period = strides
            .fold(1, |period, stride| (period / gcd(period, stride)).saturating_mul(stride).min(end - start));
        let (repeats, rest) = ((end - start) / period, (end - start) % period);
        let stride = self.strides[axis];
        let body =
            self.pattern(axis, &blocks, start, period)?.repeat(start * stride, period * stride, repeats);
        let tail = self.pattern(axis, &blocks, start, rest)?.repeat((end - rest) * stride, 1, 1);
        Ok(Picks::chain(vec![body, tail]))
    }

    /// The offsets within `len` indices from `start`, counted from there.
    fn pattern(&mut self, axis: usize, blocks: &[(usize, Blocks)], start: u64, len: u64) -> Result<Picks> {
        let (mut parts, mut index) = (Vec::new(), start);
        while index < start + len {
            self.steps += blocks.len() as u64 + 8;
            ensure!(
                self.steps < MAX_STEPS,
                "the hyperslabs cross in too many ways; use fewer, or strides with common factors"
            );
            let members = blocks.iter().filter(|(_, each)| each.at(index).0).map(|(slab, _)| *slab).collect();
            let next = blocks.iter().map(|(_, each)| each.at(index).1).fold(start + len, u64::min);
            let stride = self.strides[axis];
            parts.push(self.picks(axis + 1, members)?.repeat((index - start) * stride, stride, next - index));
            index = next;
        }
        Ok(Picks::chain(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_operations_match_a_mask() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let shape: Vec<u64> = (0..rng.usize(1..4)).map(|_| rng.u64(1..24)).collect();
            let mut mask = vec![false; shape.iter().product::<u64>() as usize];
            let mut slabs = Vec::new();
            for op in [SetOp::Or, SetOp::Xor, SetOp::Or, rng.choice([SetOp::And, SetOp::Not]).unwrap()] {
                let random_blocks = |&len: &u64| {
                    let offset = rng.u64(0..len.div_ceil(2));
                    let block = rng.u64(1..=(len - offset).min(3));
                    let stride = block + rng.u64(0..3);
                    Blocks { offset, block, stride, count: rng.u64(1..=(len - offset - block) / stride + 1) }
                };
                let slab: Vec<_> = shape.iter().map(random_blocks).collect();
                for (offset, selected) in mask.iter_mut().enumerate() {
                    let member =
                        slab.iter().zip(c_strides(&shape)).zip(&shape).all(|((each, stride), len)| {
                            let index = offset as u64 / stride % len;
                            (0..each.count)
                                .any(|n| (0..each.block).any(|k| each.offset + n * each.stride + k == index))
                        });
                    *selected =
                        [*selected | member, *selected & member, *selected ^ member, *selected & !member]
                            [op as usize];
                }
                slabs.push((op, slab));
            }
            let picks = combine(&shape, &slabs).unwrap();
            let expected: Vec<_> = (0..mask.len() as u64).filter(|&offset| mask[offset as usize]).collect();
            assert_eq!((0..picks.count()).map(|n| picks.get(n)).collect::<Vec<_>>(), expected);
            assert!(picks.rises());
        }
    }

    #[test]
    fn a_union_over_a_petabyte_is_counted_without_listing_it() {
        let every = |stride: u64| {
            (SetOp::Or, vec![Blocks { offset: 0, count: 120_000 / stride, stride, block: 1 }; 3])
        };
        let picks = combine(&[120_000; 3], &[every(2), every(3)]).unwrap();
        assert_eq!(picks.count(), 60_000u64.pow(3) + 40_000u64.pow(3) - 20_000u64.pow(3));
    }
}
