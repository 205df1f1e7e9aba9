//! What the stored elements of a coordinate array mean, going by its type and attributes.

use std::sync::Arc;

use serde_json::Value;

use super::calendar::Calendar;
use super::time::TimeUnits;
use super::{Coordinate, Outline};
use crate::dtype::{Element, Number};
use crate::meaning::Meaning;
use crate::source::Attributes;
use crate::{Error, Result, ensure};

#[derive(Clone)]
pub struct Scale {
    element: Element,
    pub time: Option<TimeUnits>,
    /// Units of time that are not understood, and why.
    pub obscure: Option<Arc<(String, Error)>>,
    pub geographic: Option<Geographic>,
    /// Those of plain numbers, if it has any.
    pub units: Option<Arc<str>>,
    /// For heights and depths, if the file says.
    pub counts_down: Option<bool>,
    /// Whether it has been through float32.
    is_single: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Geographic {
    Latitude,
    Longitude,
}

impl Scale {
    /// `element` is the type once unpacked, and the rest is what the file has.
    pub fn new(name: &str, element: Element, attributes: &Attributes, meaning: &Meaning) -> Result<Self> {
        ensure!(!element.is_complex(), "it holds {element}, which has no order");
        let text = |key| attributes.get(key).and_then(|attribute| attribute.value.as_str());
        let units = text("units").unwrap_or_default();
        let geographic = Geographic::of(text("standard_name").unwrap_or(name), units);
        let (time, units) = match element {
            Element::DateTime(tick) => (TimeUnits::of_ticks(tick).map(Some), tick.to_string()),
            _ => (calendar(attributes).and_then(|calendar| TimeUnits::parse(units, calendar)), units.into()),
        };
        let (time, obscure) = match time {
            Ok(time) => (time, None),
            Err(error) => (None, Some(Arc::new((units.clone(), error)))),
        };
        let units = (time.is_none() && obscure.is_none() && !units.trim().is_empty()).then(|| units.into());
        let counts_down = text("positive").map(|way| way.trim().eq_ignore_ascii_case("down"));
        let has_single_factor =
            meaning.packing.as_ref().is_some_and(|it| !it.is_idle() && it.types.contains(&Element::F32));
        Ok(Self {
            element,
            time,
            obscure,
            geographic,
            units,
            counts_down,
            is_single: has_single_factor || element.size() < 8,
        })
    }

    pub fn is_longitude(&self) -> bool {
        self.geographic == Some(Geographic::Longitude) && self.time.is_none()
    }

    pub fn has_rounding_errors(&self) -> bool {
        self.element.is_float() && self.time.is_none()
    }

    /// How far a written number may be from the coordinate that it means, among these. The errors of
    /// a grid go with its largest value, and build up where it was made by adding steps.
    pub fn slack(&self, outline: &Outline) -> f64 {
        let share = match outline.steps {
            _ if !self.has_rounding_errors() => 0.0,
            _ if self.is_single || (outline.fits_single && outline.steps.is_some()) => {
                2.0 * f64::from(f32::EPSILON)
            }
            Some(_) => 1e-10,
            None => 8.0 * f64::EPSILON,
        };
        let magnitude = outline.magnitude.max(if self.is_longitude() { 360.0 } else { 0.0 });
        (share * magnitude).min(outline.steps.map_or(f64::INFINITY, |(least, _)| least / 100.0))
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
        match Number::from_stored(bytes, self.element) {
            Number::Integer(integer) => Coordinate::Integer(integer),
            Number::Float(float) if self.element == Element::F64 => Coordinate::Double(float),
            Number::Float(float) => Coordinate::Single(float as f32),
        }
    }
}

fn calendar(attributes: &Attributes) -> Result<Calendar> {
    let value = |key| attributes.get(key).map(|attribute| &attribute.value);
    let whole =
        |value: &Value| value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
    let name = value("calendar").and_then(Value::as_str);
    let Some(lengths) = value("month_lengths") else {
        return name.map_or(Ok(Calendar::default()), Calendar::parse);
    };
    let lengths = Vec::from_iter(lengths.as_array().into_iter().flatten().filter_map(whole));
    let leap = value("leap_year")
        .and_then(whole)
        .map(|year| (year, value("leap_month").and_then(whole).unwrap_or(2)));
    Calendar::explicit(name, &lengths, leap)
}

impl Geographic {
    /// CF goes by the units. Where they give no direction, the name decides.
    fn of(name: &str, units: &str) -> Option<Self> {
        let units = units.trim().to_ascii_lowercase();
        let direction =
            if units.is_empty() { "" } else { units.strip_prefix("degree").or(units.strip_prefix("deg"))? };
        match (direction.trim_start_matches(['s', '_', ' ']), &*name.to_ascii_lowercase()) {
            ("north" | "n", _) | ("", "lat" | "latitude") => Some(Self::Latitude),
            ("east" | "e", _) | ("", "lon" | "longitude") => Some(Self::Longitude),
            _ => None,
        }
    }
}
