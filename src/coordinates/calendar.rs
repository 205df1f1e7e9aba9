//! The calendars of the CF conventions: which dates exist, and how many days lie between them.

use std::fmt::{self, Display};

use crate::{Result, ensure, err};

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
}

/// A day. The year before 1 is 0 here, whatever a calendar calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Date {
    pub year: i128,
    pub month: i128,
    pub day: i128,
}

const FIRST_GREGORIAN_DATE: Date = Date { year: 1582, month: 10, day: 15 };
const FIRST_GREGORIAN_DAY: i128 = 578_103;

/// The first name of each is the one that is printed.
const NAMES: [(&str, Calendar); 9] = [
    ("standard", Calendar::Standard),
    ("gregorian", Calendar::Standard),
    ("proleptic_gregorian", Calendar::ProlepticGregorian),
    ("julian", Calendar::Julian),
    ("noleap", Calendar::NoLeap),
    ("365_day", Calendar::NoLeap),
    ("all_leap", Calendar::AllLeap),
    ("366_day", Calendar::AllLeap),
    ("360_day", Calendar::Days360),
];

impl Calendar {
    /// Reads a `calendar` attribute. An axis without one has the default.
    pub fn parse(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|&(_, calendar)| calendar).ok_or_else(|| {
            err!("the calendar {name:?} is not one of {}", NAMES.map(|(known, _)| known).join(", "))
        })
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
            Self::Standard | Self::ProlepticGregorian => {
                julian - multiples_before(100) + multiples_before(400) + 2
            }
            Self::NoLeap => 365 * year,
            Self::AllLeap => 366 * year,
            Self::Days360 => 360 * year,
        }
    }

    fn month_len(self, year: i128, month: i128) -> i128 {
        match month {
            _ if self == Self::Days360 => 30,
            2 => 28 + (self.year_start(year + 1) - self.year_start(year) - 365),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }
}

impl Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(_, calendar)| calendar == self).map_or("", |(name, _)| name))
    }
}
