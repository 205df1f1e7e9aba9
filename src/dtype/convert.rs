//! Converting blocks of elements. Each is widened to 64 bits and narrowed again, a cache-sized
//! block at a time, so that a few vectorised loops serve every pair of types.

use std::hash::{Hash, Hasher};

use bytemuck::Pod;
use half::{bf16, f16};
use multiversion::multiversion;

use super::number::round_to_odd;
use super::{Element, Number};
use crate::{Result, bail, ensure, err};

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Conversion {
    /// Changes the byte order.
    Swap(Element),
    Cast(Cast),
}

/// A change of type or value, between little-endian elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    pub from: Element,
    pub to: Element,
    /// Stored values that stand for NaN.
    pub markers: Vec<Vec<u8>>,
    /// So do stored values outside these two.
    pub valid: Option<(f64, f64)>,
    pub scale_and_shift: Option<(f64, f64)>,
    /// What stands in for NaN, after scaling.
    pub missing: Option<Number>,
    pub clamp: bool,
}

const BLOCK: usize = 1024;

/// Expands `$body` with `$T` as the integer type that stores `$element`.
macro_rules! with_integer {
    ($element:expr, $T:ident => $body:expr) => {
        with_integer!($element, $T => $body; Element::I8 => i8, Element::I16 => i16, Element::I32 => i32,
            Element::Bool | Element::U8 => u8, Element::U16 => u16, Element::U32 => u32, Element::U64 => u64, _ => i64)
    };
    ($element:expr, $T:ident => $body:expr; $($pattern:pat => $type:ty),+) => {
        match $element {
            $($pattern => {
                type $T = $type;
                $body
            })+
        }
    };
}

impl Conversion {
    pub fn input(&self) -> Element {
        match self {
            Self::Swap(element) => *element,
            Self::Cast(cast) => cast.from,
        }
    }

    pub fn output(&self) -> Element {
        match self {
            Self::Swap(element) => *element,
            Self::Cast(cast) => cast.to,
        }
    }

    /// Converts every element of `input` into `output`. Neither needs to be aligned.
    pub fn apply(&self, input: &[u8], output: &mut [u8]) -> Result<()> {
        match self {
            Self::Swap(element) => match element.word_size() {
                2 => map(input, output, u16::swap_bytes),
                4 => map(input, output, u32::swap_bytes),
                8 => map(input, output, u64::swap_bytes),
                _ => output.copy_from_slice(input),
            },
            Self::Cast(cast) => {
                let mut wide = [0; 2 * 8 * BLOCK];
                let blocks =
                    input.chunks(BLOCK * cast.from.size()).zip(output.chunks_mut(BLOCK * cast.to.size()));
                for (input, output) in blocks {
                    if cast.is_between_integers() && cast.masks() {
                        cast.masked_integers(input, &mut wide, output)?;
                    } else if cast.is_between_integers() {
                        cast.integers(input, &mut wide, output)?;
                    } else {
                        cast.floats(input, &mut wide, output);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Hash for Cast {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let pairs =
            [self.valid, self.scale_and_shift].map(|pair| pair.map(|(a, b)| [a, b].map(Number::Float)));
        (self.from, self.to, &self.markers, pairs, self.missing, self.clamp).hash(state);
    }
}

impl Cast {
    pub fn new(from: Element, to: Element) -> Self {
        Self {
            from,
            to,
            markers: Vec::new(),
            valid: None,
            scale_and_shift: None,
            missing: None,
            clamp: false,
        }
    }

    pub fn is_identity(&self) -> bool {
        let may_be_nan = !is_stored_as_integer(self.from);
        self.from == self.to
            && !self.masks()
            && self.scale_and_shift.is_none()
            && !(may_be_nan && self.missing.is_some())
    }

    pub fn with_scale(&self, scale: f64) -> Self {
        Self { scale_and_shift: self.scale_and_shift.map(|(_, shift)| (scale, shift)), ..self.clone() }
    }

    /// What a stored value becomes, unless it does not fit, or saturates and so is lost among others.
    pub fn carry(&self, value: Number) -> Option<Number> {
        let (stored, mut output) = (value.stored_as(self.from)?, vec![0; self.to.size()]);
        let (scale, shift) = self.scale_and_shift.unwrap_or((1.0, 0.0));
        Conversion::Cast(self.clone()).apply(&stored, &mut output).ok()?;
        let carried = Number::from_stored(&output, self.to);
        let is_saturated = self.clamp && (carried.as_f64() - (value.as_f64() * scale + shift)).abs() > 0.5;
        (!is_saturated || !is_stored_as_integer(self.to)).then_some(carried)
    }

    fn masks(&self) -> bool {
        !self.markers.is_empty() || self.valid.is_some()
    }

    /// Refuses a cast that would have to guess.
    pub fn check(&self) -> Result<()> {
        let Self { from, to, .. } = *self;
        ensure!(
            !from.is_complex() || to.is_complex(),
            "{from} cannot become {to}: the imaginary part would be lost"
        );
        if (from.is_time() || to.is_time()) && !self.is_identity() {
            let as_ticks = self.is_between_integers() && [from, to].contains(&Element::I64);
            ensure!(
                as_ticks,
                "{from} cannot become {to}: dates and durations convert only to and from int64, unscaled"
            );
        }
        if is_stored_as_integer(to) && !self.is_between_integers() && !self.clamp {
            let what = if is_stored_as_integer(from) { "scaled values".into() } else { from.to_string() };
            return Err(err!("{what} may not fit in {to}").cure("add `clamp = true` to round and saturate"));
        }
        match self.missing {
            Some(missing) if missing.stored_as(to).is_none() => {
                bail!("`missing` is {missing}, which {to} cannot hold")
            }
            _ => Ok(()),
        }
    }

    fn is_between_integers(&self) -> bool {
        is_stored_as_integer(self.from) && is_stored_as_integer(self.to) && self.scale_and_shift.is_none()
    }

    fn integers(&self, input: &[u8], wide: &mut [u8], output: &mut [u8]) -> Result<()> {
        let wide = &mut wide[..input.len() / self.from.size() * 8];
        let range = self.to.integer_range();
        let (low, high) = (*range.start() as i64, i64::try_from(*range.end()).unwrap_or(i64::MAX));
        let too_large = self.from == Element::U64 && any(input, |value: u64| value > i64::MAX as u64);
        match self.from {
            Element::U64 => map(input, wide, |value: u64| value.min(i64::MAX as u64)),
            Element::Bool => map(input, wide, |value: u8| i64::from(value != 0)),
            _ => with_integer!(self.from, T => map(input, wide, |value: T| i128::from(value) as i64)),
        }
        if !self.clamp && (too_large || any(wide, |value: i64| value < low || value > high)) {
            let values = input.chunks(self.from.size());
            let mut values = values.map(|bytes| with_integer!(self.from, T => i128::from(read::<T>(bytes))));
            let value = values.find(|value| !range.contains(value)).unwrap_or_default();
            return Err(err!(
                "the value {value} does not fit in {}, which holds {low} to {}",
                self.to,
                range.end()
            )
            .cure("use a wider dtype, or add `clamp = true` to saturate"));
        }
        with_integer!(self.to, T => map(wide, output, |value: i64| value.max(low).min(high) as T));
        Ok(())
    }

    /// A float64 does not hold every integer, so it only tells which are missing. Those need not fit.
    fn masked_integers(&self, input: &[u8], wide: &mut [u8], output: &mut [u8]) -> Result<()> {
        let (masked, wide) = wide.split_at_mut(8 * BLOCK);
        let masked = &mut masked[..input.len() / self.from.size() * 8];
        self.widen(input, masked);
        self.mask(input, masked);
        let mut present = [0; 8 * BLOCK];
        let present = &mut present[..input.len()];
        present.copy_from_slice(input);
        with_integer!(self.from, T => put_where_nan(masked, T::default(), present));
        self.integers(present, wide, output)?;
        self.put_missing(masked, output);
        Ok(())
    }

    fn floats(&self, input: &[u8], wide: &mut [u8], output: &mut [u8]) {
        let wide = &mut wide[..input.len() / self.from.word_size() * 8];
        self.widen(input, wide);
        self.mask(input, wide);
        match self.scale_and_shift {
            Some((scale, shift)) if self.from.is_complex() => {
                update(wide, |[real, imaginary]: [f64; 2]| [real * scale + shift, imaginary * scale]);
            }
            Some((scale, shift)) => update(wide, |value: f64| value * scale + shift),
            None => {}
        }
        match self.missing.map(Number::as_f64) {
            // A float64 does not hold every 64-bit integer, so this one goes in after narrowing.
            Some(_) if self.to.is_integer() && self.to.size() == 8 => {
                self.narrow(wide, output);
                return self.put_missing(wide, output);
            }
            Some(missing) if self.from.is_complex() => {
                update(
                    wide,
                    |value: [f64; 2]| {
                        if value[0].is_nan() || value[1].is_nan() { [missing, 0.0] } else { value }
                    },
                );
            }
            Some(missing) => update(wide, |value: f64| if value.is_nan() { missing } else { value }),
            None => {}
        }
        self.narrow(wide, output);
    }

    /// Makes NaN of the widened values that are missing.
    fn mask(&self, input: &[u8], wide: &mut [u8]) {
        if self.from.is_complex() {
            return;
        }
        if let Some((least, most)) = self.valid {
            update(wide, |value: f64| if value < least || value > most { f64::NAN } else { value });
        }
        for marker in &self.markers {
            match marker.len() {
                1 => mark(input, read::<u8>(marker), wide),
                2 => mark(input, read::<u16>(marker), wide),
                4 => mark(input, read::<u32>(marker), wide),
                _ => mark(input, read::<u64>(marker), wide),
            }
        }
    }

    fn widen(&self, input: &[u8], wide: &mut [u8]) {
        // A 64-bit integer bound for a narrower float must not be rounded twice.
        let narrows = self.to.word_size() < 8 && self.scale_and_shift.is_none();
        match self.from {
            Element::F16 => map(input, wide, |value: u16| f64::from(widen_f16(value))),
            Element::BF16 => map(input, wide, |value: u16| f64::from(f32::from_bits(u32::from(value) << 16))),
            Element::F32 | Element::C64 => map(input, wide, |value: f32| f64::from(value)),
            Element::F64 | Element::C128 => wide.copy_from_slice(input),
            Element::Bool => map(input, wide, |value: u8| f64::from(value != 0)),
            Element::U64 if narrows => map(input, wide, sticky),
            Element::I64 if narrows => {
                map(input, wide, |value: i64| sticky(value.unsigned_abs()).copysign(value as f64))
            }
            _ => with_integer!(self.from, T => map(input, wide, |value: T| value as f64)),
        }
    }

    /// For an output of integers.
    fn put_missing(&self, wide: &[u8], output: &mut [u8]) {
        let missing =
            self.missing.and_then(|missing| missing.stored_as(self.to)).expect("the cast was checked");
        with_integer!(self.to, T => put_where_nan(wide, read::<T>(&missing), output));
    }

    fn narrow(&self, wide: &[u8], output: &mut [u8]) {
        match self.to {
            Element::C64 if !self.from.is_complex() => map(wide, output, |value: f64| [value as f32, 0.0]),
            Element::C128 if !self.from.is_complex() => map(wide, output, |value: f64| [value, 0.0]),
            Element::F16 => map(wide, output, |value: f64| f16::from_f32(round_to_odd(value))),
            Element::BF16 => map(wide, output, |value: f64| bf16::from_f32(round_to_odd(value))),
            Element::F32 | Element::C64 => map(wide, output, |value: f64| value as f32),
            Element::F64 | Element::C128 => output.copy_from_slice(wide),
            Element::I64 => map(wide, output, |value: f64| value.round_ties_even() as i64),
            Element::U64 => map(wide, output, |value: f64| value.round_ties_even() as u64),
            _ => {
                let (low, high) = self.to.integer_range().into_inner();
                let (low, high) = (low as f64, high as f64);
                with_integer!(self.to, T => map(wide, output, |value: f64| round_within(value, low, high) as T));
            }
        }
    }
}

fn is_stored_as_integer(element: Element) -> bool {
    !element.is_float() && !element.is_complex()
}

/// Rounds half to even, to an integer of at most 32 bits. Adding 1.5 × 2^52 leaves that integer in
/// the low bits, which vectorises where a saturating `as` does not.
#[inline(always)]
fn round_within(value: f64, low: f64, high: f64) -> u64 {
    let value = if value.is_nan() { 0.0 } else { value.clamp(low, high) };
    (value + 1.5 * (1u64 << 52) as f64).to_bits()
}

/// An exact float64 that any narrower float rounds as it would `value`.
#[inline(always)]
fn sticky(value: u64) -> f64 {
    const LOW: u64 = (1 << 11) - 1;
    (if value >> 53 == 0 { value } else { (value & !LOW) | u64::from(value & LOW != 0) << 11 }) as f64
}

/// Without the branches of `half`'s own, so that it vectorises.
#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff) << 13;
    let finite = (f32::from_bits(magnitude) * f32::from_bits(0x7780_0000)).to_bits();
    let unsigned = if bits & 0x7c00 == 0x7c00 { magnitude | 0x7f80_0000 } else { finite };
    f32::from_bits(unsigned | u32::from(bits & 0x8000) << 16)
}

#[inline(always)]
fn read<T: Pod>(bytes: &[u8]) -> T {
    bytemuck::pod_read_unaligned(bytes)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2+f16c"))]
fn map<A: Pod, B: Pod>(input: &[u8], output: &mut [u8], convert: impl Fn(A) -> B) {
    for (from, to) in input.chunks_exact(size_of::<A>()).zip(output.chunks_exact_mut(size_of::<B>())) {
        to.copy_from_slice(bytemuck::bytes_of(&convert(read(from))));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn update<T: Pod>(values: &mut [u8], change: impl Fn(T) -> T) {
    for value in values.chunks_exact_mut(size_of::<T>()) {
        let changed = change(read(value));
        value.copy_from_slice(bytemuck::bytes_of(&changed));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn any<T: Pod>(values: &[u8], test: impl Fn(T) -> bool) -> bool {
    values.chunks_exact(size_of::<T>()).fold(false, |found, value| found | test(read(value)))
}

#[multiversion(targets("x86_64+avx2"))]
fn mark<T: Pod + Eq>(stored: &[u8], marker: T, wide: &mut [u8]) {
    for (stored, value) in stored.chunks_exact(size_of::<T>()).zip(wide.chunks_exact_mut(8)) {
        let marked = if read::<T>(stored) == marker { f64::NAN } else { read(value) };
        value.copy_from_slice(&marked.to_le_bytes());
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn put_where_nan<T: Pod>(wide: &[u8], stand_in: T, elements: &mut [u8]) {
    for (value, element) in wide.chunks_exact(8).zip(elements.chunks_exact_mut(size_of::<T>())) {
        let kept = if read::<f64>(value).is_nan() { stand_in } else { read(element) };
        element.copy_from_slice(bytemuck::bytes_of(&kept));
    }
}

#[cfg(test)]
mod tests {
    use Element::*;
    use proptest::prelude::*;

    use super::*;

    fn cast<A: Pod, B: Pod>(cast: Cast, value: A) -> Result<B> {
        let mut output = vec![0; size_of::<B>()];
        Conversion::Cast(cast).apply(bytemuck::bytes_of(&value), &mut output)?;
        Ok(read(&output))
    }

    fn clamping(from: Element, to: Element) -> Cast {
        Cast { clamp: true, ..Cast::new(from, to) }
    }

    #[test]
    fn every_float16_widens_exactly() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let wide = widen_f16(value.to_bits());
            assert!(
                wide.to_bits() == value.to_f32().to_bits() || (wide.is_nan() && value.is_nan()),
                "{value}"
            );
        }
    }

    #[test]
    fn values_just_past_a_tie_are_rounded_once() {
        let past_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(cast::<f64, u16>(Cast::new(F64, F16), past_tie).unwrap(), 0x3c01);
        assert_eq!(cast::<f64, u16>(Cast::new(F64, F16), 1e300).unwrap(), 0x7c00);
        let past_tie = (1i64 << 60) + (1 << 36) + 1;
        assert_eq!(cast::<i64, f32>(Cast::new(I64, F32), -past_tie).unwrap(), -past_tie as f32);
    }

    #[test]
    fn an_integer_that_does_not_fit_is_named() {
        let error = cast::<u64, i64>(Cast::new(U64, I64), u64::MAX).unwrap_err();
        assert!(error.message().starts_with("the value 18446744073709551615 does not fit in int64"));
    }

    proptest! {
        #[test]
        fn clamping_is_rusts_rounding_and_saturation(value in prop_oneof![proptest::num::f64::ANY, (-9999..9999).prop_map(|n| f64::from(n) / 2.0)]) {
            prop_assert_eq!(cast::<f64, i8>(clamping(F64, I8), value).unwrap(), value.round_ties_even() as i8);
            prop_assert_eq!(cast::<f64, u32>(clamping(F64, U32), value).unwrap(), value.round_ties_even() as u32);
        }

        #[test]
        fn integers_fit_or_fail(value in proptest::num::i64::ANY, shift in 0..64) {
            let value = value >> shift;
            prop_assert_eq!(cast::<i64, u16>(Cast::new(I64, U16), value).ok(), u16::try_from(value).ok());
            prop_assert_eq!(cast::<i64, u64>(clamping(I64, U64), value).unwrap(), value.max(0) as u64);
        }
    }
}
