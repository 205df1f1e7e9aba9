//! Byte and bit shuffles, which gather like parts of elements so that they compress better.
//!
//! A byte shuffle stores a plane for each byte of an element. A bit shuffle stores eight rows for
//! each plane, one for each bit. Bytes that make no whole element follow as they are.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// Bytes of planes that are rebuilt from bit rows at a time, in the first-level cache.
const TILE: usize = 16 << 10;

pub fn shuffle(size: usize, plain: &[u8]) -> Vec<u8> {
    let size = size.max(1);
    let count = plain.len() / size;
    let mut shuffled = plain.to_vec();
    for (byte, plane) in shuffled.chunks_exact_mut(count.max(1)).take(size.min(count * size)).enumerate() {
        plane.iter_mut().zip(plain.chunks_exact(size)).for_each(|(to, element)| *to = element[byte]);
    }
    shuffled
}

/// `out` is as long as `shuffled`.
pub fn unshuffle(size: usize, shuffled: &[u8], out: &mut [u8]) {
    unshuffle_part(size, shuffled, 0..out.len(), out);
}

/// Like [`unshuffle`], but may leave alone the bytes of `out` outside `part`.
pub fn unshuffle_part(size: usize, shuffled: &[u8], part: Range<usize>, out: &mut [u8]) {
    let size = size.max(1);
    let count = shuffled.len() / size;
    let (first, end) = (part.start / size, part.end.div_ceil(size).min(count));
    if first < end {
        interleave(size, &shuffled[first..], count, &mut out[first * size..end * size]);
    }
    out[count * size..].copy_from_slice(&shuffled[count * size..]);
}

/// Shuffles whole groups of eight elements. The bytes after them follow as they are.
pub fn bit_shuffle(size: usize, plain: &[u8]) -> Vec<u8> {
    let row_len = plain.len() / size / 8;
    let mut shuffled = plain.to_vec();
    for (column, group) in plain.chunks_exact(8 * size).enumerate() {
        for byte in 0..size {
            let bits = transpose_bits(std::array::from_fn(|element| group[element * size + byte]));
            (0..8).for_each(|bit| shuffled[(8 * byte + bit) * row_len + column] = bits[bit]);
        }
    }
    shuffled
}

/// Undoes [`bit_shuffle`]. `out` is as long as `shuffled`, and `size` is not 0.
pub fn bit_unshuffle(size: usize, shuffled: &[u8], out: &mut [u8]) {
    let row_len = shuffled.len() / size / 8;
    let (groups, rest) = out.split_at_mut(8 * size * row_len);
    rest.copy_from_slice(&shuffled[groups.len()..]);
    let plane_from = |rows: &[u8], plane: &mut [u8]| {
        dispatch!(Level::new(), simd => plane_from_rows(simd, rows, row_len, plane));
    };
    if size == 1 {
        return plane_from(shuffled, groups);
    }
    let mut tile = [0; TILE];
    let columns = TILE / 8 / size;
    if columns == 0 {
        for (at, byte) in groups.iter_mut().enumerate() {
            let (element, rows) = (at / size, &shuffled[at % size * 8 * row_len..]);
            *byte = eight_from_rows(rows, row_len, element / 8)[element % 8];
        }
        return;
    }
    for (n, out) in groups.chunks_mut(8 * size * columns).enumerate() {
        let count = out.len() / size;
        for (byte, plane) in tile[..out.len()].chunks_exact_mut(count).enumerate() {
            plane_from(&shuffled[8 * byte * row_len + n * columns..], plane);
        }
        interleave(size, &tile, count, out);
    }
}

/// Fills `out` with elements whose bytes come from `size` planes, `pitch` bytes apart.
fn interleave(size: usize, planes: &[u8], pitch: usize, out: &mut [u8]) {
    let done = match size {
        1 => return out.copy_from_slice(&planes[..out.len()]),
        2 => dispatch!(Level::new(), simd => interleave_vectors::<_, 2>(simd, planes, pitch, out)),
        4 => dispatch!(Level::new(), simd => interleave_vectors::<_, 4>(simd, planes, pitch, out)),
        8 => dispatch!(Level::new(), simd => interleave_vectors::<_, 8>(simd, planes, pitch, out)),
        16 => dispatch!(Level::new(), simd => interleave_vectors::<_, 16>(simd, planes, pitch, out)),
        _ => 0,
    };
    for (index, element) in out.chunks_exact_mut(size).enumerate().skip(done) {
        element.iter_mut().enumerate().for_each(|(byte, to)| *to = planes[byte * pitch + index]);
    }
}

/// Gives the number of elements done, which is all but those that fill no vector.
#[inline(always)]
fn interleave_vectors<S: Simd, const N: usize>(
    simd: S,
    planes: &[u8],
    pitch: usize,
    out: &mut [u8],
) -> usize {
    let mut done = 0;
    for out in out.chunks_exact_mut(N * S::u8s::LEN) {
        store_interleaved::<S, N>(load(simd, &planes[done..], pitch), out);
        done += S::u8s::LEN;
    }
    done
}

/// Fills `plane` from the eight rows of its bits, which are `pitch` bytes apart.
#[inline(always)]
fn plane_from_rows<S: Simd>(simd: S, rows: &[u8], pitch: usize, plane: &mut [u8]) {
    let mut done = 0;
    for out in plane.chunks_exact_mut(8 * S::u8s::LEN) {
        // Each lane is a matrix of 8 by 8 bits, transposed by swapping ever larger corners.
        let mut vectors = load::<S, 8>(simd, &rows[done..], pitch);
        swap_corners::<S, 1>(simd, &mut vectors, 0x55);
        swap_corners::<S, 2>(simd, &mut vectors, 0x33);
        swap_corners::<S, 4>(simd, &mut vectors, 0x0f);
        store_interleaved::<S, 8>(vectors, out);
        done += S::u8s::LEN;
    }
    for (column, eight) in plane.as_chunks_mut().0.iter_mut().enumerate().skip(done) {
        *eight = eight_from_rows(rows, pitch, column);
    }
}

#[inline(always)]
fn swap_corners<S: Simd, const SIDE: usize>(simd: S, rows: &mut [S::u8s; 8], mask: u8) {
    let mask: S::u64s = S::u8s::splat(simd, mask).bitcast();
    for pair in 0..4 {
        let row = pair / SIDE * 2 * SIDE + pair % SIDE;
        let (upper, lower): (S::u64s, S::u64s) = (rows[row].bitcast(), rows[row + SIDE].bitcast());
        let differing = ((upper >> SIDE as u32) ^ lower) & mask;
        rows[row] = (upper ^ (differing << SIDE as u32)).bitcast();
        rows[row + SIDE] = (lower ^ differing).bitcast();
    }
}

#[inline(always)]
fn load<S: Simd, const N: usize>(simd: S, rows: &[u8], pitch: usize) -> [S::u8s; N] {
    let mut vectors = [S::u8s::splat(simd, 0); N];
    for (row, vector) in vectors.iter_mut().enumerate() {
        *vector = S::u8s::from_slice(simd, &rows[row * pitch..][..S::u8s::LEN]);
    }
    vectors
}

/// Stores the first byte of each vector, then the second, and so on: log2(N) perfect shuffles.
#[inline(always)]
fn store_interleaved<S: Simd, const N: usize>(mut vectors: [S::u8s; N], out: &mut [u8]) {
    for _ in 0..N.ilog2() {
        let before = vectors;
        for n in 0..N / 2 {
            (vectors[2 * n], vectors[2 * n + 1]) = before[n].interleave(before[n + N / 2]);
        }
    }
    for (n, vector) in vectors.iter().enumerate() {
        vector.store_slice(&mut out[n * S::u8s::LEN..][..S::u8s::LEN]);
    }
}

fn eight_from_rows(rows: &[u8], pitch: usize, column: usize) -> [u8; 8] {
    transpose_bits(std::array::from_fn(|bit| rows[bit * pitch + column]))
}

/// Bit j of byte i becomes bit i of byte j.
fn transpose_bits(bytes: [u8; 8]) -> [u8; 8] {
    let swaps = [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0x0000_0000_f0f0_f0f0)];
    let swap = |bits: u64, (distance, mask): (u32, u64)| {
        let differing = (bits ^ (bits >> distance)) & mask;
        bits ^ differing ^ (differing << distance)
    };
    swaps.into_iter().fold(u64::from_le_bytes(bytes), swap).to_le_bytes()
}
