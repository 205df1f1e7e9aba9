//! Selections as people write them: NumPy's slices and netCDF's sections.

use super::picks::Picks;
use crate::{Error, Result, bail, ensure, err};

/// One item of a slice, before it meets an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Entry(Entry),
    List(Vec<Entry>),
    /// `@file.npy`
    File(&'a str),
    Ellipsis,
    NewAxis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Index(i128),
    Range { start: Option<i128>, stop: Option<i128>, step: i128 },
}

/// An axis, as messages name it.
#[derive(Clone, Copy)]
pub struct Axis<'a> {
    pub number: usize,
    pub name: Option<&'a str>,
    pub len: u64,
}

impl std::fmt::Display for Axis<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "axis {}", self.number)?;
        self.name.map_or(Ok(()), |name| write!(f, " ({name:?})"))
    }
}

impl Axis<'_> {
    /// An index from the start, given one that may count from the end.
    pub fn index(self, index: i128) -> Result<u64> {
        let len = i128::from(self.len);
        if !(-len..len).contains(&index) {
            return Err(self.out_of_range(index, -len));
        }
        Ok(if index < 0 { index + len } else { index } as u64)
    }

    fn out_of_range(self, index: i128, lowest: i128) -> Error {
        let error = err!("index {index} is out of range for {self}, which has {} elements", self.len);
        if self.len == 0 { error } else { error.cure(format!("use {lowest} to {}", self.len - 1)) }
    }
}

impl Entry {
    pub const ALL: Self = Self::Range { start: None, stop: None, step: 1 };

    /// An index must be in range, and a range is clipped.
    pub fn picks(self, axis: Axis) -> Result<Picks> {
        let (start, stop, step) = match self {
            Self::Index(index) => return axis.index(index).map(Picks::one),
            Self::Range { start, stop, step } => (start, stop, step),
        };
        let len = i128::from(axis.len);
        let (first, last) = if step > 0 { (0, len) } else { (len - 1, -1) };
        let clip =
            |end: i128| (if end < 0 { end + len } else { end }).clamp(first.min(last), first.max(last));
        let (start, stop) = (start.map_or(first, clip), stop.map_or(last, clip));
        let count = ((stop - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        Ok(Picks::range(if count == 0 { 0 } else { start as u64 }, step as i64, count as u64))
    }

    /// The entries one after another, with neighbouring indices in one table.
    pub fn chain(entries: &[Self], axis: Axis) -> Result<Picks> {
        let parts =
            entries.chunk_by(|a, b| matches!((a, b), (Self::Index(_), Self::Index(_)))).map(
                |part| match part {
                    [only] => only.picks(axis),
                    _ => part
                        .iter()
                        .map(|entry| Ok(entry.picks(axis)?.get(0)))
                        .collect::<Result<_>>()
                        .map(Picks::Table),
                },
            );
        Ok(Picks::chain(parts.collect::<Result<_>>()?))
    }
}

pub fn parse_slice(text: &str) -> Result<Vec<Item<'_>>> {
    let (mut items, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let end = if rest.starts_with('[') { rest.find(']').unwrap_or(0) } else { 0 };
        let (item, after) = rest[end..]
            .find(',')
            .map_or((rest, ""), |comma| (&rest[..end + comma], &rest[end + comma + 1..]));
        items.push(parse_item(item)?);
        rest = after.trim_start();
    }
    Ok(items)
}

pub fn parse_item(text: &str) -> Result<Item<'_>> {
    let text = text.trim();
    if let Some(list) = text.strip_prefix('[') {
        let Some(list) = list.strip_suffix(']') else {
            bail!("the list {} has no closing bracket", quoted(text))
        };
        let entries = list.trim().split_terminator(',').map(parse_entry);
        return entries.collect::<Result<_>>().map(Item::List);
    }
    Ok(match text {
        "..." | "…" => Item::Ellipsis,
        "None" | "newaxis" | "np.newaxis" => Item::NewAxis,
        _ if text.starts_with('@') => Item::File(text),
        _ => Item::Entry(parse_entry(text)?),
    })
}

fn parse_entry(text: &str) -> Result<Entry> {
    let unreadable = || {
        err!("{} is not an index or a range", quoted(text.trim()))
            .cure("write it as in NumPy: 5, -1, 10:20, ::2, [7, 2, 10:20], ... or None")
    };
    let number = |field: &str| match field.trim() {
        "" | "None" => Ok(None),
        // TOML and Python both let digits be grouped, and documents print a longer minus sign.
        digits => digits
            .replace('_', "")
            .replace('−', "-")
            .parse::<i64>()
            .map(|n| Some(n.into()))
            .map_err(|_| unreadable()),
    };
    let (start, stop, step) =
        match text.split(':').map(number).collect::<Result<smallvec::SmallVec<[_; 3]>>>()?[..] {
            [Some(index)] => return Ok(Entry::Index(index)),
            [start, stop] => (start, stop, 1),
            [start, stop, step] => (start, stop, step.unwrap_or(1)),
            _ => return Err(unreadable()),
        };
    ensure!(step != 0, "the step of {} is 0, and must be another whole number", quoted(text.trim()));
    Ok(Entry::Range { start, stop, step })
}

/// One axis of a netCDF section: the end is included, and an index keeps its axis.
pub fn parse_section_item(text: &str, axis: Axis) -> Result<Picks> {
    let within = |index| {
        u64::try_from(index).ok().filter(|&n| n < axis.len).ok_or_else(|| axis.out_of_range(index, 0))
    };
    match parse_entry(text)? {
        Entry::Index(index) => within(index).map(Picks::one),
        Entry::Range { start: None, stop: None, step: 1 } => Ok(Picks::all(axis.len)),
        Entry::Range { start, stop, step } => {
            let (first, last) =
                (within(start.unwrap_or(0))?, within(stop.unwrap_or(i128::from(axis.len) - 1))?);
            ensure!(
                step > 0 && first <= last,
                "{} runs backwards on {axis}, which only `slice` can",
                quoted(text.trim())
            );
            Ok(Picks::range(first, step as i64, (last - first) / step as u64 + 1))
        }
    }
}

fn quoted(text: &str) -> String {
    const SHOWN: usize = 40;
    format!("\"{text:.SHOWN$}{}\"", if text.chars().count() > SHOWN { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const AXIS: Axis = Axis { number: 1, name: Some("lat"), len: 10 };

    fn indices(picks: Picks) -> Vec<u64> {
        (0..picks.count()).map(|n| picks.get(n)).collect()
    }

    #[test]
    fn lists_and_ranges_pick_what_python_does() {
        let cases: [(&str, &[u64]); 8] = [
            ("[ : : -3 ]", &[9, 6, 3, 0]),
            ("[-3:]", &[7, 8, 9]),
            ("[8:99]", &[8, 9]),
            ("[99:6:-1]", &[9, 8, 7]),
            ("[2:-99:-1]", &[2, 1, 0]),
            ("[5:2]", &[]),
            ("[7, -1, -1, 0:2, 3,]", &[7, 9, 9, 0, 1, 3]),
            ("[::9223372036854775807]", &[0]),
        ];
        for (text, expected) in cases {
            let [Item::List(entries)] = &parse_slice(text).unwrap()[..] else { panic!("{text}") };
            assert_eq!(indices(Entry::chain(entries, AXIS).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_section_includes_its_end() {
        assert_eq!(indices(parse_section_item("0:9:3", AXIS).unwrap()), [0, 3, 6, 9]);
        assert_eq!(
            parse_section_item("0:10", AXIS).unwrap_err().to_string(),
            "index 10 is out of range for axis 1 (\"lat\"), which has 10 elements; use 0 to 9"
        );
    }

    proptest! {
        #[test]
        fn any_text_gives_indices_in_range_or_an_error(text in r"([-\[\]:,.@ é]|[0-9]{1,20}|None){0,12}") {
            let entries = parse_slice(&text).into_iter().flatten().map(|item| match item {
                Item::Entry(entry) => vec![entry],
                Item::List(entries) => entries,
                _ => Vec::new(),
            });
            let picked = entries.map(|entries| Entry::chain(&entries, AXIS)).chain([parse_section_item(&text, AXIS)]);
            prop_assert!(picked.flatten().flat_map(indices).all(|index| index < AXIS.len));
        }
    }
}
