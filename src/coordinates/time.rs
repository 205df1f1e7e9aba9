//! Time axes as CF describes them: stored numbers to instants, and instants to and from ISO text.
//! Everything is in UTC, and only the `utc` calendar has leap seconds.
//!
//! ```
//! use arrayfs::coordinates::{calendar::Calendar, time::TimeUnits};
//!
//! let calendar = Calendar::parse("360_day")?;
//! let units = TimeUnits::parse("hours since 2020-1-1", calendar)?.unwrap();
//! let instant = units.integer(59 * 24 + 6);
//! assert_eq!(calendar.iso(instant), "2020-02-30T06:00:00");
//! assert!(calendar.period("2020-02")?.contains(&instant));
//! # Ok::<(), arrayfs::Error>(())
//! ```

use std::ops::Range;
use std::sync::LazyLock;

use super::calendar::{Calendar, Date, FIRST_GREGORIAN_DAY};
use crate::dtype::TimeUnit;
use crate::error::Context;
use crate::{Result, bail, ensure, err};

const SECOND: i128 = 1_000_000_000;
const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;
const DAY: i128 = 24 * HOUR;
const CENTURY: i128 = 36_525 * DAY;

/// The years in which June, and those in which December, ended with a leap second.
const LEAP_JUNES: [i128; 11] = [1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015];
const LEAP_DECEMBERS: [i128; 16] =
    [1972, 1973, 1974, 1975, 1976, 1977, 1978, 1979, 1987, 1989, 1990, 1995, 1998, 2005, 2008, 2016];

/// A moment, to the nanosecond. Two of one calendar compare exactly, whatever their units were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(i128);

impl Instant {
    pub(super) fn seconds_from(self, other: Self) -> f64 {
        (self.0 - other.0) as f64 / SECOND as f64
    }
}

/// What the numbers on a time axis count, and from when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeUnits {
    pub calendar: Calendar,
    step: Step,
    reference: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Nanoseconds(i128),
    /// From January 1970. Only NumPy counts these.
    Months(i128),
}

impl TimeUnits {
    /// Reads a `units` attribute. One that is not `UNIT since DATE` is no time, and gives `None`.
    pub fn parse(units: &str, calendar: Calendar) -> Result<Option<Self>> {
        let lower = units.to_ascii_lowercase();
        let Some((unit, date)) = lower.split_once(" since ") else { return Ok(None) };
        let context = || format!("the units {units:?}");
        let step = Step::Nanoseconds(unit_len(unit.trim(), calendar).context(context)?);
        let reference = calendar.period(date).context(context)?.start;
        Ok(Some(Self { calendar, step, reference }))
    }

    /// Those of NumPy's `datetime64`.
    pub fn of_ticks(tick: TimeUnit) -> Result<Self> {
        let step = |nanoseconds: i128| Step::Nanoseconds(nanoseconds * i128::from(tick.multiple));
        let calendar = Calendar::ProlepticGregorian;
        let step = match tick.name {
            "Y" => Step::Months(12 * i128::from(tick.multiple)),
            "M" => Step::Months(tick.multiple.into()),
            "W" => step(7 * DAY),
            "D" => step(DAY),
            "m" => step(MINUTE),
            name => step(unit_len(name, calendar)?),
        };
        // So that no count overflows.
        let fits = matches!(step, Step::Months(..=1200) | Step::Nanoseconds(..=CENTURY));
        ensure!(fits, "a tick of {tick} is past the limit of a century");
        Ok(Self { calendar, step, reference: calendar.period("1970")?.start })
    }

    pub fn integer(&self, count: i64) -> Instant {
        Instant(match self.step {
            Step::Nanoseconds(unit) => self.reference.0 + i128::from(count) * unit,
            Step::Months(unit) => {
                let months = i128::from(count) * unit;
                let date =
                    Date { year: 1970 + months.div_euclid(12), month: 1 + months.rem_euclid(12), day: 1 };
                self.calendar.day_number(date).expect("every month has a first day") * DAY
            }
        })
    }

    pub fn float(&self, count: f64) -> Result<Instant> {
        self.roundest(count, count.abs().next_up() - count.abs())
    }

    pub fn single(&self, count: f32) -> Result<Instant> {
        self.roundest(count.into(), (count.abs().next_up() - count.abs()).into())
    }

    /// A float cannot hold 1/24 of a day, so this gives the roundest instant that it may stand for.
    /// Otherwise one o'clock could fall in the hour before. `gap` is the way to the next float.
    fn roundest(&self, count: f64, gap: f64) -> Result<Instant> {
        ensure!((i64::MIN as f64..i64::MAX as f64).contains(&count), "{count:e} is not a time");
        let Step::Nanoseconds(unit) = self.step else { bail!("months are counted in whole numbers") };
        let exact = self.integer(count as i64).0 + (count.fract() * unit as f64).round() as i128;
        // The floor allows for sums of rounded steps. In days it is about a microsecond.
        let slack = (unit as f64 * (gap / 2.0).max(1e-11)) as i128;
        let rounded =
            [HOUR, MINUTE, SECOND, 1_000_000, 1_000].map(|step| (exact + step / 2).div_euclid(step) * step);
        Ok(Instant(rounded.into_iter().find(|round| (round - exact).abs() <= slack).unwrap_or(exact)))
    }
}

fn unit_len(unit: &str, calendar: Calendar) -> Result<i128> {
    let singular = unit.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(unit);
    Ok(match singular {
        "nanosecond" | "nanosec" | "nsec" | "ns" => 1,
        "microsecond" | "microsec" | "usec" | "us" => 1_000,
        "millisecond" | "millisec" | "msec" | "ms" => 1_000_000,
        "second" | "sec" | "s" => SECOND,
        "minute" | "min" => MINUTE,
        "hour" | "hr" | "h" => HOUR,
        "day" | "d" => DAY,
        "month" if calendar == Calendar::Days360 => 30 * DAY,
        "common_year" if calendar == Calendar::NoLeap => 365 * DAY,
        "month" | "year" | "common_year" => bail!("{unit} have no agreed length in the {calendar} calendar"),
        _ => bail!("{unit:?} is not a unit of time from nanoseconds to days"),
    })
}

impl Calendar {
    /// Whether the two give this moment, and all that follow it, the same date.
    pub fn agrees_from(self, other: Self, instant: Instant) -> bool {
        let is_gregorian = |calendar| matches!(calendar, Self::Standard | Self::ProlepticGregorian);
        self == other || (is_gregorian(self) && is_gregorian(other) && instant.0 >= FIRST_GREGORIAN_DAY * DAY)
    }

    /// The midnights that followed a leap second, in order, by a clock that has none.
    fn leaps(self) -> &'static [i128] {
        static MIDNIGHTS: LazyLock<Vec<i128>> = LazyLock::new(|| {
            let months =
                LEAP_JUNES.map(|year| (year, 7)).into_iter().chain(LEAP_DECEMBERS.map(|year| (year + 1, 1)));
            let days =
                months.flat_map(|(year, month)| Calendar::Utc.day_number(Date { year, month, day: 1 }));
            let mut midnights = Vec::from_iter(days.map(|day| day * DAY));
            midnights.sort();
            midnights
        });
        if self == Self::Utc { &MIDNIGHTS } else { &[] }
    }

    /// The moment at which a clock shows this.
    fn instant(self, clock: i128) -> i128 {
        clock + self.leaps().partition_point(|&midnight| midnight <= clock) as i128 * SECOND
    }

    /// `2020-01-03T06:00:00`, with a fraction of a second if there is one.
    pub fn iso(self, Instant(instant): Instant) -> String {
        let begun = self
            .leaps()
            .iter()
            .zip(0..)
            .filter(|&(midnight, earlier)| instant >= midnight + earlier * SECOND);
        let clock = instant - begun.count() as i128 * SECOND;
        let is_leap_second = self.instant(clock) != instant;
        let Date { year, month, day } = self.date(clock.div_euclid(DAY));
        let year = year - i128::from(year <= 0 && !self.has_year_zero());
        let (sign, year) = (if year < 0 { "-" } else { "" }, year.abs());
        let time = clock.rem_euclid(DAY);
        let (hour, minute, second) = (time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND);
        let second = second + i128::from(is_leap_second);
        let fraction = format!(".{:09}", time % SECOND);
        let fraction = fraction.trim_end_matches("000").trim_end_matches('.');
        format!("{sign}{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}")
    }

    /// All the time that a date stands for: a year for `2020`, an hour for `2020-01-03T06`. Leading
    /// zeros are optional, a space may stand for the `T`, and a zone may follow.
    pub fn period(self, date: &str) -> Result<Range<Instant>> {
        let date = date.trim();
        let Some(written) = Written::parse(&date.to_ascii_uppercase()) else {
            return Err(err!("{date:?} is not a date").cure("write 2020, 2020-01 or 2020-01-03T06:30, say"));
        };
        self.period_of(&written).context(|| date)
    }

    fn period_of(self, written: &Written) -> Result<Range<Instant>> {
        let &Written { year, month, day, time, precision, zone, is_leap_second } = written;
        ensure!(year != 0 || self.has_year_zero(), "there is no year 0 in the {self} calendar");
        let year = year + i128::from(year < 0 && !self.has_year_zero());
        let midnight =
            |year, month, day| self.day_number(Date { year, month, day }).map(|number| number * DAY);
        let start = midnight(year, month.unwrap_or(1), day.unwrap_or(1))? + time;
        let end = match (month, day) {
            (None | Some(12), None) => midnight(year + 1, 1, 1)?,
            (Some(month), None) => midnight(year, month + 1, 1)?,
            (_, Some(_)) => start + precision,
        };
        let (start, end) = (start - zone, end - zone);
        if is_leap_second {
            let midnight = (start.div_euclid(SECOND) + 1) * SECOND;
            ensure!(self.leaps().contains(&midnight), "there is no such second in the {self} calendar");
        }
        let first = self.instant(start) + i128::from(is_leap_second) * SECOND;
        Ok(Instant(first)..Instant(if precision <= SECOND { first + precision } else { self.instant(end) }))
    }
}

/// A date as text gives it, before any calendar judges it. Durations are in nanoseconds.
struct Written {
    year: i128,
    month: Option<i128>,
    day: Option<i128>,
    /// Since midnight.
    time: i128,
    /// What one of the last digit given is worth, from the day down.
    precision: i128,
    /// How far the clock is ahead of UTC.
    zone: i128,
    /// Whether it names second 60, for which `time` has 59.
    is_leap_second: bool,
}

impl Written {
    fn parse(text: &str) -> Option<Self> {
        let mut text = Cursor(text);
        let year = if text.skip("-") { -text.number("", 6)? } else { text.number("", 6)? };
        let (month, day) = (text.number("-", 2), text.number("-", 2));
        let (mut time, mut precision, mut is_leap_second) = (0, DAY, false);
        let has_time = day.is_some() && (text.skip("T") || text.skip("_") || text.skip_spaces());
        if has_time {
            for (separator, unit, limit) in [("", HOUR, 24), (":", MINUTE, 60), (":", SECOND, 60)] {
                let Some(count) = text.number(separator, 2) else { break };
                is_leap_second = (unit, count) == (SECOND, 60);
                let count = count - i128::from(is_leap_second);
                (time, precision) = (time + (count < limit).then_some(count)? * unit, unit);
            }
        }
        if precision == SECOND && text.skip(".") {
            while let Some(digit) = text.number("", 1) {
                (time, precision) = (time + digit * (precision / 10), (precision / 10).max(1));
            }
        }
        let zone = if day.is_some() { text.zone()? } else { 0 };
        text.0.is_empty().then_some(Self { year, month, day, time, precision, zone, is_leap_second })
    }
}

struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn skip(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn skip_spaces(&mut self) -> bool {
        let any = self.skip(" ");
        self.0 = self.0.trim_start();
        any
    }

    /// Takes `prefix` and up to `digits` digits, or nothing.
    fn number(&mut self, prefix: &str, digits: usize) -> Option<i128> {
        let rest = self.0.strip_prefix(prefix)?;
        let (number, rest) = rest.split_at(rest.bytes().take(digits).take_while(u8::is_ascii_digit).count());
        number.parse().ok().inspect(|_| self.0 = rest)
    }

    /// Nothing, `Z`, `UTC`, `-6`, `+05:30`, `+0530`, `UTC+1`, or `0:00` after a space.
    fn zone(&mut self) -> Option<i128> {
        let spaced = self.skip_spaces();
        let _ = self.skip("Z") || self.skip("UTC") || self.skip("GMT");
        self.skip_spaces();
        if self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.skip("-") { -1 } else { (self.skip("+") || spaced).then_some(1)? };
        // In `-600` the hour has one digit.
        let packed = self.0.len() == 3 && !self.0.contains(':');
        let hours = self.number("", if packed { 1 } else { 2 })?;
        let minutes = self.number(":", 2).or_else(|| self.number("", 2)).unwrap_or(0);
        (hours < 24 && minutes < 60).then_some(sign * (hours * HOUR + minutes * MINUTE))
    }
}
