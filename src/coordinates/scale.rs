//! What the stored elements of a coordinate array mean, going by its type and attributes.

use std::sync::Arc;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};

use super::Coordinate;
use super::calendar::Calendar;
use super::time::TimeUnits;
use crate::dtype::{Element, Number};
use crate::source::Attributes;
use crate::{Error, Result, ensure};

/// Unpacking leaves rounding errors, so a number may be off by this share of `scale_factor`.
const PACKED_SLACK: f64 = 0.01;

#[derive(Clone)]
pub struct Scale {
    element: Element,
    pub time: Option<TimeUnits>,
    /// Units of time that are not understood, and why.
    pub obscure: Option<Arc<(String, Error)>>,
    pub geographic: Option<Geographic>,
    /// How far a written number may be from the coordinate that it means.
    pub(super) slack: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Geographic {
    Latitude,
    Longitude,
}

impl Scale {
    /// `element` is the type once unpacked, and `attributes` are those that the file has.
    pub fn new(name: &str, element: Element, attributes: &Attributes) -> Result<Self> {
        ensure!(!element.is_complex(), "it holds {element}, which has no order");
        let text = |key| attributes.get(key).and_then(|attribute| attribute.value.as_str());
        let units = text("units").unwrap_or_default();
        let geographic = Geographic::of(text("standard_name").unwrap_or(name), units);
        let (time, units) = match element {
            Element::DateTime(tick) => (TimeUnits::of_ticks(tick).map(Some), tick.to_string()),
            _ => {
                let calendar = text("calendar").map_or(Ok(Calendar::default()), Calendar::parse);
                (calendar.and_then(|calendar| TimeUnits::parse(units, calendar)), units.into())
            }
        };
        let (time, obscure) = match time {
            Ok(time) => (time, None),
            Err(error) => (None, Some(Arc::new((units, error)))),
        };
        let step = attributes.get("scale_factor").and_then(|factor| factor.value.as_f64());
        Ok(Self { element, time, obscure, geographic, slack: step.unwrap_or(0.0).abs() * PACKED_SLACK })
    }

    /// The coordinates that these little-endian elements stand for.
    pub fn decode<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Coordinate> + 'a {
        bytes.chunks_exact(self.element.size()).map(|bytes| {
            let number = self.number(bytes);
            let Some(units) = &self.time else { return number };
            let instant = match number {
                // The least integer is NumPy's "not a time".
                Coordinate::Integer(count) => {
                    i64::try_from(count).ok().filter(|&count| count > i64::MIN).map(|n| units.integer(n))
                }
                Coordinate::Single(count) => units.single(count).ok(),
                float => units.float(float.as_f64()).ok(),
            };
            instant.map_or(Coordinate::MISSING, |instant| Coordinate::Time(instant, units.calendar))
        })
    }

    /// A number as this array would hold it. Between two integers it stays as it is.
    pub(super) fn rounded(&self, number: Number) -> Coordinate {
        match (number.stored_as(self.element), number) {
            (Some(bytes), _) => self.number(&bytes),
            (None, Number::Integer(integer)) => Coordinate::Integer(integer),
            (None, Number::Float(float)) => Coordinate::Double(float),
        }
    }

    fn number(&self, bytes: &[u8]) -> Coordinate {
        Coordinate::Integer(match self.element {
            Element::F16 => return Coordinate::Single(read::<f16>(bytes).into()),
            Element::BF16 => return Coordinate::Single(read::<bf16>(bytes).into()),
            Element::F32 => return Coordinate::Single(read(bytes)),
            Element::F64 => return Coordinate::Double(read(bytes)),
            Element::Bool | Element::U8 => bytes[0].into(),
            Element::U16 => read::<u16>(bytes).into(),
            Element::U32 => read::<u32>(bytes).into(),
            Element::U64 => read::<u64>(bytes).into(),
            Element::I8 => read::<i8>(bytes).into(),
            Element::I16 => read::<i16>(bytes).into(),
            Element::I32 => read::<i32>(bytes).into(),
            _ => read::<i64>(bytes).into(),
        })
    }
}

impl Geographic {
    /// CF goes by the units. Where they give no direction, the name decides.
    fn of(name: &str, units: &str) -> Option<Self> {
        let units = units.trim().to_ascii_lowercase();
        let direction = if units.is_empty() { "" } else { units.strip_prefix("degree")? };
        match (direction.trim_start_matches(['s', '_', ' ']), &*name.to_ascii_lowercase()) {
            ("north" | "n", _) | ("", "lat" | "latitude") => Some(Self::Latitude),
            ("east" | "e", _) | ("", "lon" | "longitude") => Some(Self::Longitude),
            _ => None,
        }
    }
}
