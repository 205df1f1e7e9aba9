//! Numbers that are stored in fewer bits than their type has.

use super::{from_little_endian, load, take, take_little_endian};
use crate::Result;
use crate::codec::{copy, cut_short, damaged, room_for};
use crate::dtype::{DType, Element};

/// The `precision` bits from `offset` up that count in an integer. They lie within it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitField {
    pub dtype: DType,
    pub offset: u32,
    pub precision: u32,
}

impl BitField {
    /// Replaces each element by the value of its field.
    pub fn widen(self, elements: &mut [u8]) {
        let is_signed = self.dtype.element != self.dtype.element.unsigned();
        for element in elements.chunks_exact_mut(self.dtype.size()) {
            let top = load(element, self.dtype.big_endian) >> self.offset << (64 - self.precision);
            let unused = 64 - self.precision;
            store(if is_signed { (top as i64 >> unused) as u64 } else { top >> unused }, self.dtype, element);
        }
    }

    pub(super) fn unpack(self, packed: &[u8], count: usize, out: &mut [u8]) -> Result<usize> {
        let out = room_for(count * self.dtype.size(), out)?;
        unpack(packed, self.precision, self.dtype, out, |field| field << self.offset)
    }
}

/// Each element as its distance from the chunk's least, in as few bits as the greatest needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScaleOffset {
    /// An integer, `F32` or `F64`.
    pub dtype: DType,
    pub count: usize,
    /// The decimal places that a float keeps.
    pub decimals: i32,
    /// The bits of the fill value, for which the greatest distance then stands.
    pub fill: Option<u64>,
}

impl ScaleOffset {
    pub(super) fn decode(self, mut encoded: &[u8], out: &mut [u8]) -> Result<usize> {
        let size = self.dtype.size();
        let out = room_for(self.count * size, out)?;
        let (width, least_size) =
            (take_little_endian(&mut encoded, 4)?, take_little_endian(&mut encoded, 1)?);
        let least = load(&take(&mut encoded, 16)?[..least_size.min(8)], false);
        if width > 8 * size {
            return Err(damaged());
        }
        if width == 8 * size {
            copy(take(&mut encoded, out.len())?, out)?;
            from_little_endian(self.dtype, out);
            return Ok(out.len());
        }
        // Floats must be rounded at each step just as HDF5's own library rounds them.
        let (scale32, scale64) = (10f32.powf(self.decimals as f32), 10f64.powf(self.decimals.into()));
        unpack(encoded, width as u32, self.dtype, out, |distance| match (self.fill, self.dtype.element) {
            (Some(fill), _) if distance == (1 << width) - 1 => fill,
            (_, Element::F32) => (distance as f32 / scale32 + f32::from_bits(least as u32)).to_bits().into(),
            (_, Element::F64) => (distance as f64 / scale64 + f64::from_bits(least)).to_bits(),
            _ => least.wrapping_add(distance),
        })
    }
}

/// Fills `out` with what `element` makes of fields of `width` bits, highest bit first.
fn unpack(
    packed: &[u8],
    width: u32,
    dtype: DType,
    out: &mut [u8],
    element: impl Fn(u64) -> u64,
) -> Result<usize> {
    let (mut bytes, mut pending, mut pending_bits) = (packed.iter(), 0u128, 0);
    for slot in out.chunks_exact_mut(dtype.size()) {
        while pending_bits < width {
            pending = pending << 8 | u128::from(*bytes.next().ok_or_else(cut_short)?);
            pending_bits += 8;
        }
        pending_bits -= width;
        store(element((pending >> pending_bits & ((1 << width) - 1)) as u64), dtype, slot);
    }
    Ok(out.len())
}

fn store(value: u64, dtype: DType, element: &mut [u8]) {
    element.copy_from_slice(&value.to_le_bytes()[..element.len()]);
    if dtype.big_endian {
        element.reverse();
    }
}
