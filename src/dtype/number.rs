//! Single values from a config or an attribute, and how each element type stores them.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};
use serde_json::Value;

use super::Element;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// A number, a boolean, or a name such as `NaN`.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(truth) => Some(Self::Integer((*truth).into())),
            Value::Number(number) => number.as_i128().map(Self::Integer).or(number.as_f64().map(Self::Float)),
            Value::String(text) => text.trim().parse().ok().map(Self::Float),
            _ => None,
        }
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    /// The number that this little-endian element is, or its real part.
    pub fn from_stored(bytes: &[u8], element: Element) -> Self {
        Self::Integer(match element {
            Element::F16 => return Self::Float(read::<f16>(bytes).into()),
            Element::BF16 => return Self::Float(read::<bf16>(bytes).into()),
            Element::F32 | Element::C64 => return Self::Float(read::<f32>(&bytes[..4]).into()),
            Element::F64 | Element::C128 => return Self::Float(read(&bytes[..8])),
            Element::Bool | Element::U8 => bytes[0].into(),
            Element::U16 => read::<u16>(bytes).into(),
            Element::U32 => read::<u32>(bytes).into(),
            Element::U64 => read::<u64>(bytes).into(),
            Element::I8 => read::<i8>(bytes).into(),
            Element::I16 => read::<i16>(bytes).into(),
            Element::I32 => read::<i32>(bytes).into(),
            Element::I64 | Element::DateTime(_) | Element::TimeDelta(_) => read::<i64>(bytes).into(),
        })
    }

    /// As an element of this type would hold it, if one can.
    pub fn rounded_to(self, element: Element) -> Option<Self> {
        self.stored_as(element).map(|bytes| Self::from_stored(&bytes, element))
    }

    /// The floats that JSON lacks are the strings `NaN`, `Infinity` and `-Infinity`.
    pub fn to_json(self) -> Value {
        match self {
            Self::Integer(integer) => {
                serde_json::Number::from_i128(integer).map_or(self.as_f64().into(), Value::Number)
            }
            Self::Float(f64::INFINITY) => "Infinity".into(),
            Self::Float(f64::NEG_INFINITY) => "-Infinity".into(),
            Self::Float(float) if float.is_nan() => "NaN".into(),
            Self::Float(float) => float.into(),
        }
    }

    /// Its little-endian bytes as an element. Floats round, and an integer type must hold it exactly.
    pub fn stored_as(self, element: Element) -> Option<Vec<u8>> {
        let float = self.as_f64();
        let bits: u128 = match (element, self) {
            (Element::F16, _) => f16::from_f32(round_to_odd(float)).to_bits().into(),
            (Element::BF16, _) => bf16::from_f32(round_to_odd(float)).to_bits().into(),
            (Element::F32 | Element::C64, _) => (float as f32).to_bits().into(),
            (Element::F64 | Element::C128, _) => float.to_bits().into(),
            (_, Self::Float(_)) if float.fract() == 0.0 => {
                return Self::Integer(float as i128).stored_as(element);
            }
            (_, Self::Integer(integer)) if element.integer_range().contains(&integer) => integer as u128,
            _ => return None,
        };
        Some(bits.to_le_bytes()[..element.size()].to_vec())
    }
}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Integer(integer) => integer.hash(state),
            // Adding zero makes -0 and 0 one value.
            Self::Float(float) => (float + 0.0).to_bits().hash(state),
        }
    }
}

impl Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Float(float) => float.fmt(f),
        }
    }
}

impl Element {
    /// The values of an element that is stored as an integer.
    pub fn integer_range(self) -> std::ops::RangeInclusive<i128> {
        let bits = 8 * self.size().min(8);
        match self {
            Self::Bool => 0..=1,
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 0..=(1 << bits) - 1,
            _ => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        }
    }
}

/// Narrows so that rounding the result again gives what rounding once would have.
#[inline(always)]
pub(super) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let inexact = f64::from(nearest) != value && !value.is_nan();
    let overshot = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | u32::from(inexact))
}
