//! One coordinate, and how two compare.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use super::calendar::Calendar;
use super::time::Instant;

/// Numbers compare at the coarser of their two precisions, and times only where their calendars agree.
#[derive(Clone, Copy, Debug)]
pub enum Coordinate {
    Integer(i128),
    Single(f32),
    Double(f64),
    Time(Instant, Calendar),
}

impl Coordinate {
    /// It compares with nothing.
    pub const MISSING: Self = Self::Double(f64::NAN);

    /// A float32 gives the decimal that it prints as, so that 59.7 stays 59.7.
    pub fn decimal(self) -> f64 {
        match self {
            Self::Single(single) => single.to_string().parse().unwrap_or(f64::NAN),
            _ => self.as_f64(),
        }
    }

    /// The same longitude, some whole turns further east.
    pub fn turned(self, turns: i64) -> Self {
        // So that 359.9 becomes -0.1, without the error that its sum would bring to light.
        let decimal = || ((self.decimal() + 360.0 * turns as f64) * 1e11).round() / 1e11;
        match self {
            _ if turns == 0 => self,
            Self::Integer(integer) => Self::Integer(integer + 360 * i128::from(turns)),
            Self::Single(_) => Self::Single(decimal() as f32),
            _ => Self::Double(decimal()),
        }
    }

    /// Between times, in seconds.
    pub fn distance(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Time(a, _), Self::Time(b, _)) => a.seconds_from(b).abs(),
            (Self::Integer(a), Self::Integer(b)) => a.abs_diff(b) as f64,
            _ => (self.as_f64() - other.as_f64()).abs(),
        }
    }

    /// NaN for a time.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Single(single) => single.into(),
            Self::Double(double) => double,
            Self::Time(..) => f64::NAN,
        }
    }
}

impl PartialEq for Coordinate {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Coordinate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Self::Time(a, own), Self::Time(b, calendar)) => {
                own.agrees_from(calendar, a.max(b)).then(|| a.cmp(&b))
            }
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            (Self::Single(a), b) => a.partial_cmp(&(b.as_f64() as f32)),
            (a, Self::Single(b)) => (a.as_f64() as f32).partial_cmp(&b),
            (a, b) => a.as_f64().partial_cmp(&b.as_f64()),
        }
    }
}

impl Display for Coordinate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Single(single) => single.fmt(f),
            Self::Double(double) => double.fmt(f),
            Self::Time(instant, calendar) => f.write_str(&calendar.iso(*instant)),
        }
    }
}

impl Serialize for Coordinate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(integer) => serializer.serialize_i128(*integer),
            Self::Time(..) => serializer.collect_str(self),
            _ => serializer.serialize_f64(self.decimal()),
        }
    }
}
