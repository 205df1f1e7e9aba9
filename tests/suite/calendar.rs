//! CF times, against a table from cftime.

use arrayfs::coordinates::calendar::Calendar::{self, *};
use arrayfs::coordinates::time::TimeUnits;

fn units(text: &str, calendar: Calendar) -> TimeUnits {
    TimeUnits::parse(text, calendar).unwrap().unwrap()
}

#[test]
fn numbers_give_the_dates_that_cftime_does() {
    for row in include_str!("../fixtures/times.tsv").lines() {
        let [calendar, text, count, date] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let calendar = Calendar::parse(calendar).unwrap();
        let units = units(text, calendar);
        let instant = units.float(count.parse().unwrap()).unwrap();
        assert!(count.parse().ok().is_none_or(|count| units.integer(count) == instant), "{row}");
        let unpadded = if date.contains('.') { date.trim_end_matches("000") } else { date };
        assert_eq!(calendar.iso(instant), unpadded, "{row}");
    }
}

#[test]
fn a_date_stands_for_its_whole_period() {
    for (calendar, date, start, end) in [
        (Standard, "2020", "2020-01-01T00:00:00", "2021-01-01T00:00:00"),
        (Standard, "-1", "-0001-01-01T00:00:00", "0001-01-01T00:00:00"),
        (Standard, "2020-12", "2020-12-01T00:00:00", "2021-01-01T00:00:00"),
        (Standard, "1582-10-04", "1582-10-04T00:00:00", "1582-10-15T00:00:00"),
        (NoLeap, "2020-02-28", "2020-02-28T00:00:00", "2020-03-01T00:00:00"),
        (Days360, "2020-2-30 23", "2020-02-30T23:00:00", "2020-03-01T00:00:00"),
        (Julian, "1900-02-29T06:30", "1900-02-29T06:30:00", "1900-02-29T06:31:00"),
        (Standard, "2020-01-03_06:00:00.25", "2020-01-03T06:00:00.250", "2020-01-03T06:00:00.260"),
        (Standard, "2020-01-03 UTC", "2020-01-03T00:00:00", "2020-01-04T00:00:00"),
        (Standard, "2020-01-03 0:0:0 0:00", "2020-01-03T00:00:00", "2020-01-03T00:00:01"),
        (Standard, "2020-01-03T00+01", "2020-01-02T23:00:00", "2020-01-03T00:00:00"),
        (Standard, "2020-01-03 00:00 -630", "2020-01-03T06:30:00", "2020-01-03T06:31:00"),
    ] {
        let period = calendar.period(date).unwrap();
        assert_eq!([period.start, period.end].map(|instant| calendar.iso(instant)), [start, end], "{date}");
    }
}

#[test]
fn what_is_no_date_is_refused() {
    let dates = ["", "soon", "0", "20200103", "2020-13", "2020-00", "2021-02-29", "1582-10-10", "2020-01-00"];
    let times = ["2020-01-01T24", "2020-01-01T0630", "2020-01-011", "2020-01 06", "2020-01-01 00:00 CET"];
    for date in dates.into_iter().chain(times) {
        assert!(Standard.period(date).is_err(), "{date}");
    }
    assert!(TimeUnits::parse("months since 2020-01-01", Standard).is_err());
    assert!(TimeUnits::parse("degrees_north", Standard).unwrap().is_none());
    assert!(units("days since 2020", Standard).float(f64::NAN).is_err());
    assert!(Calendar::parse("none").is_err());
}

#[test]
fn instants_are_exact_across_units() {
    let one_o_clock = Standard.period("2020-01-01T01").unwrap().start;
    let julian_days = units("days since -4713-01-01 12:00", Standard);
    assert_eq!(julian_days.float(2458849.5 + 1.0 / 24.0).unwrap(), one_o_clock);
    let nanoseconds = units("nanoseconds since 1970-01-01", Standard);
    assert_eq!(nanoseconds.integer(1_577_840_400_000_000_000), one_o_clock);
    assert_eq!(Standard.iso(nanoseconds.integer(i64::MAX)), "2262-04-11T23:47:16.854775807");
}

#[test]
fn hours_that_are_stored_as_float32_days_stay_in_their_hour() {
    let (days, hours) = (units("days since 1900-01-01", Standard), units("hours since 1900-01-01", Standard));
    for hour in (0..48).chain(1_051_896..1_051_944) {
        assert_eq!(days.single((hour as f64 / 24.0) as f32).unwrap(), hours.integer(hour), "{hour}");
    }
}

/// The expected text is what `np.datetime64(count, tick)` gives.
#[test]
fn every_tick_of_datetime64_is_understood() {
    let ticks = |tick| TimeUnits::of_ticks(arrayfs::dtype::TimeUnit::parse(tick).unwrap());
    for (tick, count, start) in [
        ("Y", 50, "2020-01-01T00:00:00"),
        ("M", -1, "1969-12-01T00:00:00"),
        ("3M", 5, "1971-04-01T00:00:00"),
        ("W", 2, "1970-01-15T00:00:00"),
        ("D", 31, "1970-02-01T00:00:00"),
        ("10m", 7, "1970-01-01T01:10:00"),
        ("ms", 1500, "1970-01-01T00:00:01.500"),
    ] {
        assert_eq!(ProlepticGregorian.iso(ticks(tick).unwrap().integer(count)), start, "{tick}");
    }
    assert!(ProlepticGregorian.iso(ticks("100Y").unwrap().integer(i64::MAX)).ends_with("-01-01T00:00:00"));
    assert!(ticks("4000000000W").is_err() && ticks("ps").is_err());
}

proptest::proptest! {
    #[test]
    fn text_reads_back(calendar in 0..6usize, count: i64, shift in 19..40) {
        let calendar = [Standard, ProlepticGregorian, Julian, NoLeap, AllLeap, Days360][calendar];
        let instant = units("seconds since 1582-01-01", calendar).integer(count >> shift);
        assert_eq!(calendar.period(&calendar.iso(instant)).unwrap().start, instant);
    }
}
