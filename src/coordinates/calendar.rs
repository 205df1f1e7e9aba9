//! The calendars of the CF conventions: which dates exist, and how many days lie between them.

use std::fmt::{self, Display};

use crate::{Result, bail, ensure, err};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Calendar {
    /// Julian up to 4 October 1582, and Gregorian from the next day, the 15th.
    #[default]
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
    /// Gregorian, by the atomic clock.
    Tai,
    /// Gregorian, and the only one whose leap seconds are counted.
    Utc,
    Explicit(Months),
}

/// A calendar that a file spells out, as those of other planets and ages are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Months {
    lengths: [u8; 12],
    /// The first leap year from 0, with one in every four, and the month that gains the day.
    leap: Option<(u8, u8)>,
}

/// A day. The year before 1 is 0 here, whatever a calendar calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Date {
    pub year: i128,
    pub month: i128,
    pub day: i128,
}

const FIRST_GREGORIAN_DATE: Date = Date { year: 1582, month: 10, day: 15 };
pub(super) const FIRST_GREGORIAN_DAY: i128 = 578_103;

/// The first name of each is the one that is printed.
const NAMES: [(&str, Calendar); 11] = [
    ("standard", Calendar::Standard),
    ("gregorian", Calendar::Standard),
    ("proleptic_gregorian", Calendar::ProlepticGregorian),
    ("julian", Calendar::Julian),
    ("noleap", Calendar::NoLeap),
    ("365_day", Calendar::NoLeap),
    ("all_leap", Calendar::AllLeap),
    ("366_day", Calendar::AllLeap),
    ("360_day", Calendar::Days360),
    ("tai", Calendar::Tai),
    ("utc", Calendar::Utc),
];

impl Calendar {
    /// Reads a `calendar` attribute. An axis without one has the default.
    pub fn parse(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|&(_, calendar)| calendar).ok_or_else(|| {
            err!("the calendar {name:?} is not one of {}", NAMES.map(|(known, _)| known).join(", "))
        })
    }

    /// The one that the attributes `month_lengths`, `leap_year` and `leap_month` describe. If it has a
    /// well-known name as well, the two must agree.
    pub fn explicit(name: Option<&str>, lengths: &[i128], leap: Option<(i128, i128)>) -> Result<Self> {
        let days = lengths.iter().map(|&days| u8::try_from(days).ok().filter(|&days| days > 0));
        let days = days.collect::<Option<Vec<_>>>().and_then(|days| days.try_into().ok());
        let Some(days) = days else { bail!("`month_lengths` must be twelve numbers from 1 to 255") };
        ensure!(leap.is_none_or(|(_, month)| (1..=12).contains(&month)), "`leap_month` must be from 1 to 12");
        let Some(Ok(named)) = name.map(Self::parse) else {
            let leap = leap.map(|(year, month)| (year.rem_euclid(4) as u8, month as u8));
            return Ok(Self::Explicit(Months { lengths: days, leap }));
        };
        let agree = (1..=12).map(|month| named.month_len(1, month)).eq(lengths.iter().copied());
        ensure!(agree, "`month_lengths` are not those of the {named} calendar");
        Ok(named)
    }

    /// Whether the year before 1 is written 0. If not, it is -1.
    pub(super) fn has_year_zero(self) -> bool {
        !matches!(self, Self::Standard | Self::Julian)
    }

    /// Days are counted so that the standard, Julian and Gregorian calendars agree on each.
    pub(super) fn day_number(self, date: Date) -> Result<i128> {
        let rules = self.rules(date >= FIRST_GREGORIAN_DATE);
        let months = (1..date.month.min(13)).map(|month| rules.month_len(date.year, month));
        let number = rules.year_start(date.year) + months.sum::<i128>() + date.day - 1;
        ensure!(self.date(number) == date, "there is no such day in the {self} calendar");
        Ok(number)
    }

    pub(super) fn date(self, day_number: i128) -> Date {
        let rules = self.rules(day_number >= FIRST_GREGORIAN_DAY);
        // Every calendar repeats within 400 years, so this guess is at most one year out.
        let guess = (day_number * 400).div_euclid(rules.year_start(400) - rules.year_start(0));
        let year = [guess + 1, guess].into_iter().find(|&year| rules.year_start(year) <= day_number);
        let year = year.unwrap_or(guess - 1);
        let mut date = Date { year, month: 1, day: day_number - rules.year_start(year) + 1 };
        while date.day > rules.month_len(year, date.month) {
            date.day -= rules.month_len(year, date.month);
            date.month += 1;
        }
        date
    }

    fn rules(self, after_switch: bool) -> Self {
        match self {
            Self::Standard if after_switch => Self::ProlepticGregorian,
            Self::Standard => Self::Julian,
            uniform => uniform,
        }
    }

    fn year_start(self, year: i128) -> i128 {
        let multiples_before = |of: i128| (year + of - 1).div_euclid(of);
        let julian = 365 * year + multiples_before(4);
        match self {
            Self::Julian => julian,
            Self::Standard | Self::ProlepticGregorian | Self::Tai | Self::Utc => {
                julian - multiples_before(100) + multiples_before(400) + 2
            }
            Self::NoLeap => 365 * year,
            Self::AllLeap => 366 * year,
            Self::Days360 => 360 * year,
            Self::Explicit(Months { lengths, leap }) => {
                let leap_days = leap.map_or(0, |(first, _)| (year - i128::from(first) + 3).div_euclid(4));
                lengths.map(i128::from).iter().sum::<i128>() * year + leap_days
            }
        }
    }

    fn month_len(self, year: i128, month: i128) -> i128 {
        match (self, month) {
            (Self::Explicit(Months { lengths, leap }), _) => {
                let gains_a_day = leap == Some((year.rem_euclid(4) as u8, month as u8));
                i128::from(lengths[month as usize - 1]) + i128::from(gains_a_day)
            }
            (Self::Days360, _) => 30,
            (_, 2) => 28 + (self.year_start(year + 1) - self.year_start(year) - 365),
            (_, 4 | 6 | 9 | 11) => 30,
            _ => 31,
        }
    }
}

impl Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = NAMES.iter().find(|(_, calendar)| calendar == self);
        f.write_str(name.map_or("`month_lengths`", |(name, _)| name))
    }
}
