//! Carries elements from a loaded tile to the output, through their conversions. A block at a
//! time is gathered, converted and scattered while it is in the processor's cache, so elements
//! that a view skips are never converted.

use std::cell::RefCell;
use std::sync::Arc;

use super::copy::{Target, copy};
use crate::Result;
use crate::dtype::Conversion;
use crate::index::nest::Nest;
use crate::plan::Transfer;

const BLOCK_ELEMENTS: usize = 8192;
/// A block keeps this much of the loop that is fastest in the source, so that it can be transposed.
const SOURCE_RUN: usize = 64;

thread_local! {
    static STAGES: RefCell<[Vec<u8>; 2]> = RefCell::default();
}

pub fn carry(source: &[u8], transfers: &[Transfer], target: Target) -> Result<()> {
    for Transfer { nests, conversions, size } in transfers {
        for nest in nests {
            if conversions.is_empty() {
                copy(source, nest, *size, target);
            } else {
                STAGES.with_borrow_mut(|stages| convert(source, nest, conversions, stages, target))?;
            }
        }
    }
    Ok(())
}

fn convert(
    source: &[u8],
    nest: &Nest,
    conversions: &[Arc<Conversion>],
    stages: &mut [Vec<u8>; 2],
    target: Target,
) -> Result<()> {
    let count = nest.element_count();
    if count > BLOCK_ELEMENTS {
        let spacing = |level: &usize| nest.loops[*level].source.spacing(nest.loops[*level].count);
        let fastest = (0..nest.loops.len()).min_by_key(spacing);
        let spared = |level: &usize| Some(*level) == fastest && nest.loops[*level].count <= SOURCE_RUN;
        let level =
            (0..nest.loops.len()).find(|level| !spared(level) && nest.loops[*level].count > 1).unwrap_or(0);
        let halves = nest.split(level, nest.loops[level].count / 2);
        return halves.iter().try_for_each(|half| convert(source, half, conversions, stages, target));
    }
    let (last, earlier) = conversions.split_last().expect("there is a conversion");
    let (from, to) = (conversions[0].input().size(), last.output().size());
    let (gather, scatter) = (nest.clone().packing(from), nest.clone().swapped().packing(to).reversed());
    let [input, output] = stages;

    let mut staged = !gather.is_contiguous(from);
    if staged {
        copy(source, &gather, from, Target::new(stage(input, count * from)));
    }
    let unstaged = || &source[gather.source as usize..][..count * from];
    for conversion in earlier {
        let elements = if staged { &input[..count * conversion.input().size()] } else { unstaged() };
        conversion.apply(elements, stage(output, count * conversion.output().size()))?;
        std::mem::swap(input, output);
        staged = true;
    }
    let elements = if staged { &input[..count * last.input().size()] } else { unstaged() };
    if scatter.is_contiguous(to) {
        // SAFETY: these are exactly the nest's own elements.
        return last.apply(elements, unsafe { target.bytes(scatter.dest_hull(to)) });
    }
    last.apply(elements, stage(output, count * to))?;
    copy(output, &scatter, to, target);
    Ok(())
}

fn stage(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    buffer.resize(len.max(buffer.len()), 0);
    &mut buffer[..len]
}
