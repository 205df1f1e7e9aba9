//! Index arithmetic. Nothing here does I/O or knows a format.
//!
//! A range of a file becomes a [`selection::Selection`] of the view, which a [`mapping::Mapping`]
//! turns from new indices to old. The [`chunker`] cuts that by a [`grid::Grid`], and gives for
//! each chunk the [`nest::Nest`]s of loops that copy its elements.

pub mod chunker;
pub mod grid;
pub mod hyperslab;
pub mod mapping;
pub mod nest;
pub mod overlap;
pub mod picks;
pub mod reshape;
pub mod run;
pub mod selection;
pub mod slice;

use crate::{Result, ensure, err};

pub const MAX_AXES: usize = 32;

/// The number of elements in an array of this shape, if it is within the stated limits.
///
/// Every shape passes through here once, so offsets computed from it later cannot overflow.
pub fn checked_len(shape: &[u64], element_size: usize) -> Result<u64> {
    ensure!(shape.len() <= MAX_AXES, "{} axes are more than the limit of {MAX_AXES}", shape.len());
    let bytes = shape.iter().try_fold(element_size as u64, |bytes, &len| bytes.checked_mul(len.max(1)));
    bytes.filter(|&bytes| bytes < 1 << 63).map(|_| shape.iter().product()).ok_or_else(|| {
        err!("the shape {shape:?} of {element_size}-byte elements is past the limit of 2^63 bytes")
    })
}

/// Elements from one index to the next on each axis, in C order.
pub fn c_strides(shape: &[u64]) -> Vec<u64> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// A shape of `len` elements, in which one entry may be -1.
pub fn complete_shape(shape: &[i64], len: u64) -> Result<Vec<u64>> {
    let unknowns = shape.iter().filter(|&&entry| entry < 0).count();
    ensure!(
        unknowns <= 1 && shape.iter().all(|&entry| entry >= -1),
        "in the shape {shape:?}, only one entry may be negative, and it must be -1"
    );
    let known = checked_len(&Vec::from_iter(shape.iter().map(|entry| entry.unsigned_abs())), 1)?;
    let unknown = if unknowns == 1 { len.checked_div(known).unwrap_or(0) } else { 1 };
    ensure!(known * unknown == len, "the shape {shape:?} cannot hold exactly {len} elements");
    Ok(shape.iter().map(|&entry| u64::try_from(entry).unwrap_or(unknown)).collect())
}
