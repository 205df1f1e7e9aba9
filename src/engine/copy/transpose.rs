//! Copies where the source's fastest loop is not the destination's. It goes tile by tile through
//! a small buffer, so that each cache line on either side is visited once, whatever the strides.

use std::mem::MaybeUninit;

use super::{Ends, rows};
use crate::index::nest::{Loop, Nest, Steps};

const CACHE_LINE: usize = 64;
const VECTOR: usize = 16;
/// A tile is one cache line of the source deep, and this much of the destination wide.
const TILE_WIDTH: usize = 256;

/// Does the copy if it is a transposition, and says whether it was.
///
/// # Safety
/// Every element that the loops reach from `ends` must be valid.
pub unsafe fn try_copy<T: Copy>(mut ends: Ends, loops: &[Loop]) -> bool {
    let size = size_of::<T>();
    let spacing = |each: &Loop| each.source.spacing(each.count) as usize;
    let Some(level) =
        (0..loops.len()).filter(|&n| spacing(&loops[n]) > 0).min_by_key(|&n| spacing(&loops[n]))
    else {
        return false;
    };
    // The columns are the innermost loops that make one stretch of the destination.
    let (mut first_column, mut width) = (loops.len(), size);
    while first_column > level + 1 && loops[first_column - 1].dest == Steps::Even(width as i64) {
        first_column -= 1;
        width *= loops[first_column].count;
    }
    let (mut rows, columns) = (loops[level].clone(), &loops[first_column..]);
    if let Some((source, dest)) = rows.steps().filter(|&(source, _)| source == -(size as i64)) {
        ends = ends.at(&rows, rows.count - 1);
        rows = Loop::even(rows.count, -source, -dest);
    }
    let vectorises = rows.source == Steps::Even(size as i64) && rows.count * size >= VECTOR && rows.count > 4;
    if !columns
        .last()
        .is_some_and(|inner| vectorises || (spacing(inner) >= CACHE_LINE && spacing(&rows) < CACHE_LINE))
    {
        return false;
    }

    let outer: Vec<_> = (0..first_column).filter(|&n| n != level).map(|n| loops[n].clone()).collect();
    let mut offsets = Vec::with_capacity(TILE_WIDTH / size);
    Nest::walk(&outer, 0, 0, &mut |source, dest| {
        let mut strip = ends.moved(source, dest);
        let mut left = width / size;
        Nest::walk(columns, 0, 0, &mut |column, _| {
            offsets.push(column);
            left -= 1;
            if offsets.len() == TILE_WIDTH / size || left == 0 {
                // SAFETY: these are some of the columns, at each of the rows.
                unsafe { copy_strip::<T>(strip, &rows, &offsets) };
                strip = strip.moved(0, (offsets.len() * size) as i64);
                offsets.clear();
            }
        });
    });
    true
}

/// Copies the columns at the source `offsets` to adjacent places, at each of the rows.
unsafe fn copy_strip<T: Copy>(ends: Ends, rows: &Loop, offsets: &[i64]) {
    let size = size_of::<T>();
    let (width, lanes, depth) = (size * offsets.len(), VECTOR / size, CACHE_LINE / size);
    let adjacent = rows.source == Steps::Even(size as i64);
    // SAFETY: each branch touches the strip's elements and no others, and the tile is written
    // wherever it is read.
    unsafe {
        match *offsets {
            _ if !adjacent || rows.dest != Steps::Even(width as i64) => {}
            [a, b] => return rows::weave::<T, 2>(ends, [a, b], rows.count),
            [a, b, c] => return rows::weave::<T, 3>(ends, [a, b, c], rows.count),
            [a, b, c, d] => return rows::weave::<T, 4>(ends, [a, b, c, d], rows.count),
            _ => {}
        }
        let mut tile = MaybeUninit::<[[u8; TILE_WIDTH]; CACHE_LINE]>::uninit();
        let staged = Ends { to: tile.as_mut_ptr().cast(), ..ends };
        let place = |row: usize, column: usize| (row * TILE_WIDTH + column * size) as i64;
        for first in (0..rows.count).step_by(depth) {
            let count = depth.min(rows.count - first);
            if adjacent && size.is_power_of_two() && count >= lanes && offsets.len() >= lanes {
                // A last square that would stick out is moved back, and overlaps the one before.
                for column in
                    (0..offsets.len().div_ceil(lanes)).map(|n| (n * lanes).min(offsets.len() - lanes))
                {
                    for row in (0..count.div_ceil(lanes)).map(|n| (n * lanes).min(count - lanes)) {
                        let corner = staged.moved(((first + row) * size) as i64, place(row, column));
                        square::<T>(corner, &offsets[column..][..lanes]);
                    }
                }
            } else {
                for row in 0..count {
                    let source = rows.source.at(first + row);
                    for (column, offset) in offsets.iter().enumerate() {
                        staged.moved(source + offset, place(row, column)).copy::<T>();
                    }
                }
            }
            for row in 0..count {
                let to = ends.moved(0, rows.dest.at(first + row)).to;
                std::ptr::copy_nonoverlapping(staged.to.add(row * TILE_WIDTH), to, width);
            }
        }
    }
}

/// Transposes a square that is one vector wide, in registers: zipping the first half of the
/// vectors with the second, once for each halving, turns columns into rows.
#[inline(always)]
unsafe fn square<T>(corner: Ends, offsets: &[i64]) {
    let lanes = VECTOR / size_of::<T>();
    let mut vectors = [[0; VECTOR]; VECTOR];
    // SAFETY: the caller gives a square of valid elements, and room for it in the tile.
    unsafe {
        for lane in 0..lanes {
            vectors[lane] = corner.moved(offsets[lane], 0).from.cast::<Vector>().read_unaligned();
        }
        for _ in 0..lanes.ilog2() {
            let before = vectors;
            for pair in 0..lanes / 2 {
                [vectors[2 * pair], vectors[2 * pair + 1]] = zip::<T>(before[pair], before[pair + lanes / 2]);
            }
        }
        for (lane, vector) in vectors[..lanes].iter().enumerate() {
            corner.to.add(lane * TILE_WIDTH).cast::<Vector>().write_unaligned(*vector);
        }
    }
}

type Vector = [u8; VECTOR];

/// The elements of `a` and `b` in turn.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn zip<T>(a: Vector, b: Vector) -> [Vector; 2] {
    use std::arch::x86_64::*;
    let [a, b]: [__m128i; 2] = bytemuck::cast([a, b]);
    // SAFETY: every x86-64 processor has SSE2.
    bytemuck::cast(unsafe {
        match size_of::<T>() {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn zip<T>(a: Vector, b: Vector) -> [Vector; 2] {
    let size = size_of::<T>();
    bytemuck::cast(std::array::from_fn::<u8, { 2 * VECTOR }, _>(|n| {
        [a, b][n / size % 2][n / size / 2 * size + n % size]
    }))
}
