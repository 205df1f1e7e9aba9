//! The filters of numcodecs that work on numbers. Each rounds exactly as NumPy does for it.

use half::{bf16, f16};

use super::{cut_short, damaged, room_for};
use crate::dtype::{DType, Element};
use crate::{Result, ensure};

/// Elements that are widened, worked on and narrowed together.
const BATCH: usize = 512;

/// A filter that stores each element of one type as one of another, which may be the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Retype {
    filter: Filter,
    decoded: DType,
    encoded: DType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    AsType,
    Quantize,
    /// The difference from the element before.
    Delta,
    /// `(value - offset) * scale`, rounded.
    ScaleOffset {
        scale: f64,
        offset: f64,
    },
}

impl Retype {
    pub fn new(filter: Filter, decoded: DType, encoded: DType) -> Result<Self> {
        let retype = Self { filter, decoded, encoded };
        for element in [decoded.element, encoded.element] {
            let is_real = element.is_integer() || element.is_float();
            ensure!(
                is_real || (element.is_time() && retype.is_exact()),
                "the codec {} is not supported for {element}",
                retype.name()
            );
        }
        Ok(retype)
    }

    pub(super) fn name(&self) -> &'static str {
        match self.filter {
            Filter::AsType => "astype",
            Filter::Quantize => "quantize",
            Filter::Delta => "delta",
            Filter::ScaleOffset { .. } => "fixedscaleoffset",
        }
    }

    pub(super) fn encoded_len(&self, decoded_len: usize) -> usize {
        (decoded_len / self.decoded.size()).saturating_mul(self.encoded.size())
    }

    /// Whether it is worked out in integers, which wrap and never round.
    fn is_exact(&self) -> bool {
        let (decoded, encoded) = (self.decoded.element, self.encoded.element);
        // NumPy rescales when it casts between units of time.
        let is_rescaled = decoded.is_time() && encoded.is_time() && decoded != encoded;
        matches!(self.filter, Filter::AsType | Filter::Delta)
            && !(decoded.is_float() || encoded.is_float() || is_rescaled)
    }

    pub(super) fn is_lossless(&self) -> bool {
        let is_real_cast = self.filter == Filter::AsType && self.decoded.element.is_float();
        let widens = self.encoded.size() >= self.decoded.size();
        widens && (self.is_exact() || (is_real_cast && self.encoded.element.is_float()))
    }

    pub(super) fn decode(&self, encoded: &[u8], out: &mut [u8]) -> Result<usize> {
        if !encoded.len().is_multiple_of(self.encoded.size()) {
            return Err(cut_short());
        }
        let out = room_for(encoded.len() / self.encoded.size() * self.decoded.size(), out)?;
        let (from, to) = ((self.encoded, encoded), (self.decoded, &mut *out));
        match self.filter {
            Filter::Delta if self.is_exact() => {
                let mut sum = 0i64;
                map(from, to, |difference| {
                    sum = sum.wrapping_add(difference);
                    sum
                });
            }
            Filter::Delta => {
                let precision = float_size(self.decoded.element).max(float_size(self.encoded.element));
                let mut sum = -0.0;
                map(from, to, |difference: f64| {
                    sum = rounded(sum + difference, precision);
                    sum
                });
            }
            Filter::ScaleOffset { scale, offset } if self.encoded.element.is_float() => {
                let round = |value| rounded(value, self.encoded.size());
                map(from, to, |value: f64| round(round(value / round(scale)) + round(offset)));
            }
            Filter::ScaleOffset { scale, offset } => map(from, to, |value: f64| value / scale + offset),
            _ if self.is_exact() => map(from, to, |value: i64| value),
            _ => map(from, to, |value: f64| value),
        }
        Ok(out.len())
    }

    /// For a filter that is lossless.
    pub(super) fn encode(&self, decoded: &[u8]) -> Result<Vec<u8>> {
        ensure!(decoded.len().is_multiple_of(self.decoded.size()), "the chunk holds a part of an element");
        let mut encoded = vec![0; self.encoded_len(decoded.len())];
        let (from, to) = ((self.decoded, decoded), (self.encoded, &mut encoded[..]));
        let mut last = 0;
        match self.filter {
            Filter::Delta => {
                map(from, to, |value: i64| value.wrapping_sub(std::mem::replace(&mut last, value)))
            }
            _ if self.is_exact() => map(from, to, |value: i64| value),
            _ => map(from, to, |value: f64| value),
        }
        Ok(encoded)
    }
}

/// The size of the float to which NumPy promotes this type.
fn float_size(element: Element) -> usize {
    if element.is_float() { element.size() } else { (2 * element.size()).min(8) }
}

fn rounded(value: f64, float_size: usize) -> f64 {
    match float_size {
        2 => f16::from_f64(value).into(),
        4 => (value as f32).into(),
        _ => value,
    }
}

/// Widens each element, applies `work`, and narrows the result.
fn map<W: Wide>(from: (DType, &[u8]), to: (DType, &mut [u8]), mut work: impl FnMut(W) -> W) {
    let mut batch = [W::default(); BATCH];
    for (input, output) in from.1.chunks(BATCH * from.0.size()).zip(to.1.chunks_mut(BATCH * to.0.size())) {
        let batch = &mut batch[..input.len() / from.0.size()];
        W::load(from.0, input, batch);
        batch.iter_mut().for_each(|value| *value = work(*value));
        W::store(to.0, batch, output);
    }
}

/// A type that arithmetic is done in. A value that does not fit an integer wraps, as it did in
/// NumPy when it was written.
trait Wide: Copy + Default {
    fn load(dtype: DType, bytes: &[u8], values: &mut [Self]);
    fn store(dtype: DType, values: &[Self], bytes: &mut [u8]);
}

macro_rules! wide {
    ($wide:ty) => {
        wide!($wide: I8 i8 i64, I16 i16 i64, I32 i32 i64, U8 u8 i64, U16 u16 i64, U32 u32 i64, U64 u64 i128,
            F32 f32 f32, F64 f64 f64);
    };
    ($wide:ty: $($element:ident $narrow:ident $via:ident),+) => {
        impl Wide for $wide {
            fn load(dtype: DType, bytes: &[u8], values: &mut [Self]) {
                match dtype.element {
                    $(Element::$element => load(dtype, bytes, values, |x| <$narrow>::from_le_bytes(x) as Self),)+
                    Element::F16 => load(dtype, bytes, values, |x| f16::from_le_bytes(x).to_f64() as Self),
                    Element::BF16 => load(dtype, bytes, values, |x| bf16::from_le_bytes(x).to_f64() as Self),
                    _ => load(dtype, bytes, values, |x| i64::from_le_bytes(x) as Self),
                }
            }

            fn store(dtype: DType, values: &[Self], bytes: &mut [u8]) {
                match dtype.element {
                    $(Element::$element => store(dtype, values, bytes, |x| (x as $via as $narrow).to_le_bytes()),)+
                    Element::F16 => store(dtype, values, bytes, |x| f16::from_f64(x as f64).to_le_bytes()),
                    Element::BF16 => store(dtype, values, bytes, |x| bf16::from_f64(x as f64).to_le_bytes()),
                    _ => store(dtype, values, bytes, |x| (x as i64).to_le_bytes()),
                }
            }
        }
    };
}

wide!(i64);
wide!(f64);

fn load<W, const N: usize>(dtype: DType, bytes: &[u8], values: &mut [W], widen: impl Fn([u8; N]) -> W) {
    for (value, &element) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = widen(reordered(dtype, element));
    }
}

fn store<W: Copy, const N: usize>(
    dtype: DType,
    values: &[W],
    bytes: &mut [u8],
    narrow: impl Fn(W) -> [u8; N],
) {
    for (&value, element) in values.iter().zip(bytes.as_chunks_mut().0) {
        *element = reordered(dtype, narrow(value));
    }
}

/// From little-endian to the byte order of `dtype`, or back.
fn reordered<const N: usize>(dtype: DType, mut element: [u8; N]) -> [u8; N] {
    if dtype.big_endian {
        element.reverse();
    }
    element
}

/// The number of bits that pad the last byte, then the bits, highest first.
pub fn pack_bits(booleans: &[u8]) -> Vec<u8> {
    let padding = booleans.len().wrapping_neg() % 8;
    let pack =
        |eight: &[u8]| eight.iter().enumerate().map(|(n, &set)| u8::from(set != 0) << (7 - n)).sum::<u8>();
    std::iter::once(padding as u8).chain(booleans.chunks(8).map(pack)).collect()
}

pub fn unpack_bits(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    let (&padding, bits) = encoded.split_first().ok_or_else(cut_short)?;
    let len = (8 * bits.len()).checked_sub(padding.into()).filter(|_| padding < 8).ok_or_else(damaged)?;
    for (eight, byte) in room_for(len, out)?.chunks_mut(8).zip(bits) {
        eight.iter_mut().enumerate().for_each(|(n, boolean)| *boolean = byte >> (7 - n) & 1);
    }
    Ok(len)
}
