//! Copies row by row. The usual steps are constants, so that the compiler vectorises them.

use multiversion::multiversion;

use super::Ends;
use crate::index::nest::{Loop, Steps};

/// # Safety
/// Every element that the two loops reach from `ends` must be valid.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512vbmi", "x86_64+avx2"))]
pub unsafe fn copy<T: Copy>(ends: Ends, rows: &Loop, columns: &Loop) {
    let (size, count) = (size_of::<T>() as i64, columns.count);
    macro_rules! each {
        ($n:ident => $source:expr, $dest:expr) => {
            for row in 0..rows.count {
                let row = ends.at(rows, row);
                for $n in 0..count as i64 {
                    let element = row.moved($source, $dest);
                    // SAFETY: the caller's promise.
                    unsafe { element.copy::<T>() }
                }
            }
        };
    }
    match (&columns.source, &columns.dest) {
        (&Steps::Even(step), &Steps::Even(dest)) if dest == size => match (step / size, step % size) {
            (0, 0) => each!(n => 0, n * size),
            (2, 0) => each!(n => n * 2 * size, n * size),
            (3, 0) => each!(n => n * 3 * size, n * size),
            (4, 0) => each!(n => n * 4 * size, n * size),
            (-1, 0) => each!(n => -n * size, n * size),
            _ => each!(n => n * step, n * size),
        },
        (&Steps::Even(step), &Steps::Even(dest)) => each!(n => n * step, n * dest),
        (Steps::Listed(table, from), &Steps::Even(dest)) => {
            let table = &table[*from..][..count];
            each!(n => table[n as usize], n * dest)
        }
        (source, dest) => each!(n => source.at(n as usize), dest.at(n as usize)),
    }
}

/// Weaves `N` rows of `count` elements, at `offsets`, into one row of groups.
///
/// # Safety
/// Each of the rows, and `N * count` elements of the destination, must be valid.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512vbmi", "x86_64+avx2"))]
pub unsafe fn weave<T: Copy, const N: usize>(ends: Ends, offsets: [i64; N], count: usize) {
    let size = size_of::<T>() as i64;
    for n in 0..count as i64 {
        for (strand, offset) in offsets.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { ends.moved(offset + n * size, (n * N as i64 + strand as i64) * size).copy::<T>() }
        }
    }
}
