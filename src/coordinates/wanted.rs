//! What a `sel` asks of one axis: a value, or all that lie between two.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::calendar::Calendar;
use super::{Coordinate, Scale};
use crate::config::Scalar;
use crate::dtype::Number;
use crate::{Result, ensure, err};

pub type Interval = (Bound<Coordinate>, Bound<Coordinate>);

/// The longitudes from one to another, going east.
#[derive(Clone, Copy)]
pub struct Span {
    west: f64,
    east: f64,
}

impl Span {
    /// The fewest turns east that bring a longitude onto it, if any do.
    pub fn turns_to(self, longitude: Coordinate) -> Option<i64> {
        let degrees = longitude.decimal();
        let turns = ((self.west - degrees) / 360.0).ceil();
        (degrees + 360.0 * turns <= self.east).then_some(turns as i64)
    }
}

/// It stays text until it meets an array, since each file has its own type and calendar.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    ends: [Option<&'a str>; 2],
    pub is_range: bool,
}

impl<'a> Wanted<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        ensure!(!text.contains("..."), "{text:?} has three dots, and a range has two, as in \"44..48\"");
        let Some((from, to)) = text.split_once("..") else {
            return Ok(Self { ends: [Some(text.trim()); 2], is_range: false });
        };
        Ok(Self {
            ends: [from, to].map(|end| Some(end.trim()).filter(|end| !end.is_empty())),
            is_range: true,
        })
    }

    /// A number also takes the coordinates that are within `slack` of it.
    pub fn on(self, scale: &Scale, slack: f64) -> Result<Interval> {
        if let Some((_, why)) = scale.obscure.as_deref() {
            return Err(why.clone().cure("select by index, with `slice`"));
        }
        scale.time.map_or_else(|| self.numbers(scale, slack), |units| self.dates(units.calendar))
    }

    /// The span that it is, if these are longitudes and it has both its ends.
    pub fn span(self, scale: &Scale, slack: f64) -> Result<Option<Span>> {
        let (true, [Some(from), Some(to)]) = (scale.is_longitude(), self.ends) else { return Ok(None) };
        let (west, east) = (number(from)?.as_f64(), number(to)?.as_f64());
        if west > east {
            let turned = Coordinate::Double(west).turned(((east - west) / 360.0).floor() as i64);
            let error = err!("\"{from}..{to}\" could go either way round the globe");
            return Err(error.cure(format!(
                "write \"{turned}..{to}\" to go east from {from}, or \"{to}..{from}\" to go east from {to}"
            )));
        }
        Ok((west.is_finite() && east.is_finite()).then_some(Span { west: west - slack, east: east + slack }))
    }

    fn dates(self, calendar: Calendar) -> Result<Interval> {
        let [from, to] = self.ends.map(|end| end.map(|date| calendar.period(date)).transpose());
        let (from, to) = match (from?, to?) {
            (Some(from), Some(to)) if to.end <= from.start => (Some(to), Some(from)),
            ends => ends,
        };
        Ok((
            from.map_or(Unbounded, |period| Included(Coordinate::Time(period.start, calendar))),
            to.map_or(Unbounded, |period| Excluded(Coordinate::Time(period.end, calendar))),
        ))
    }

    fn numbers(self, scale: &Scale, slack: f64) -> Result<Interval> {
        let [from, to] = self.ends.map(|end| end.map(number).transpose());
        let (from, to) = match (from?, to?) {
            (Some(from), Some(to)) if is_less(to, from) => (Some(to), Some(from)),
            ends => ends,
        };
        let bound = |end: Option<Number>, slack: f64| match end {
            None => Unbounded,
            Some(end) if slack == 0.0 => Included(scale.rounded(end)),
            Some(end) => Included(scale.rounded(Number::Float(end.as_f64() + slack))),
        };
        Ok((bound(from, -slack), bound(to, slack)))
    }
}

fn number(text: &str) -> Result<Number> {
    let number = Scalar::Text(text.into()).number().ok().filter(|number| !number.as_f64().is_nan());
    number.ok_or_else(|| {
        err!("{text:?} is not a number, and the axis has no units of time")
            .cure("write a number, or a range such as \"44..48\"")
    })
}

fn is_less(a: Number, b: Number) -> bool {
    match (a, b) {
        (Number::Integer(a), Number::Integer(b)) => a < b,
        _ => a.as_f64() < b.as_f64(),
    }
}
