//! `sel`: from values along an axis to its indices.

use std::ops::Bound::{Excluded, Included};
use std::ops::{Range, RangeBounds};

use super::{Coordinates, Ends, Piece};
use crate::config::Sel;
use crate::coordinates::{Coordinate, Interval, Outline, Wanted};
use crate::error::Context;
use crate::index::mapping::Take;
use crate::index::picks::Picks;
use crate::index::slice::Axis;
use crate::view::View;
use crate::{Error, Result, ensure, err};

/// The indices whose coordinates are wanted, among `len`.
#[derive(Default)]
struct Hits {
    ranges: Vec<Range<u64>>,
    len: u64,
    are_times: bool,
}

impl View {
    pub(in crate::view) fn take_by_coordinate(&self, axis: usize, sel: &Sel) -> Result<Take> {
        let (coordinates, axis) = (self.coordinates[axis].as_ref(), self.axis(axis));
        let text = match sel {
            Sel::Integer(integer) => integer.to_string(),
            Sel::Float(float) => format!("{float:?}"),
            Sel::Date(date) => date.to_string(),
            Sel::Text(text) => text.clone(),
            Sel::List(items) => {
                ensure!(!items.is_empty(), "the list of coordinates for {axis} is empty");
                let picks = items.iter().map(|item| match self.take_by_coordinate(axis.number, item)? {
                    Take::Picks(picks) => Ok(picks),
                    Take::Index(index) => Ok(Picks::one(index)),
                    Take::NewAxis => unreachable!("coordinates add no axis"),
                });
                return Ok(Take::Picks(Picks::chain(picks.collect::<Result<_>>()?)));
            }
        };
        ensure!(axis.len > 0, "{axis} is empty, so nothing on it matches {text}");
        coordinates.ok_or_else(|| has_none(axis))?.take(&text, axis)
    }
}

impl Coordinates {
    fn take(&self, text: &str, axis: Axis) -> Result<Take> {
        let wanted = Wanted::parse(text)?;
        let pieces = self.map_pieces(|piece| Hits::in_piece(piece, wanted)).context(|| axis)?;
        let mut hits = Hits::default();
        pieces.ok_or_else(|| has_none(axis))?.into_iter().for_each(|piece| hits.append(piece));

        let keeps_axis = wanted.is_range || hits.are_times;
        match &hits.ranges[..] {
            [] => {
                let ends =
                    self.ends().map(|Ends { first, last }| format!(", which runs from {first} to {last}"));
                let error = err!("{text} matches no coordinate of {axis}{}", ends.unwrap_or_default());
                Err(
                    match text
                        .trim()
                        .parse()
                        .ok()
                        .filter(|_| !keeps_axis)
                        .and_then(|value| self.nearest(value))
                    {
                        Some(nearest) => {
                            error.cure(format!("the nearest is {nearest}: give that exactly, or a range"))
                        }
                        None => error,
                    },
                )
            }
            _ if keeps_axis => Ok(Take::Picks(Picks::of_runs(&hits.ranges))),
            [only] if only.end - only.start == 1 => Ok(Take::Index(only.start)),
            _ => Err(err!("{text} matches several coordinates of {axis}")
                .cure(format!("write \"{text}..{text}\" to take them all"))),
        }
    }

    /// For a message: 0.1 × 3 is stored as 0.30000000000000004, which nobody would guess.
    fn nearest(&self, value: f64) -> Option<Coordinate> {
        let (mut nearest, mut least) = (None, f64::INFINITY);
        for piece in self.pieces().ok()? {
            let visit = |coordinate: Coordinate| {
                let distance = (coordinate.as_f64() - value).abs();
                if distance < least {
                    (nearest, least) = (Some(coordinate), distance);
                }
            };
            piece.column().ok()??.for_each(piece.picks(), visit).ok()?;
        }
        nearest
    }
}

impl Hits {
    fn in_piece(piece: &Piece, wanted: Wanted) -> Result<Option<Self>> {
        let (picks, mut hits) = (piece.picks(), Self::default());
        if let Some(outline) = piece.known_outline()
            && let Some(all) = holds_all_or_none(&wanted.on(&outline.scale)?, outline)
        {
            hits.are_times = outline.scale.time.is_some();
            hits.push(picks.count(), all);
            return Ok(Some(hits));
        }
        let Some(column) = piece.column()? else { return Ok(None) };
        let interval = wanted.on(&column.scale)?;
        hits.are_times = column.scale.time.is_some();
        column.for_each(picks, |coordinate| hits.push(1, interval.contains(&coordinate)))?;
        Ok(Some(hits))
    }

    fn push(&mut self, count: u64, are_wanted: bool) {
        if are_wanted {
            self.add(0..count);
        }
        self.len += count;
    }

    fn append(&mut self, next: Self) {
        next.ranges.into_iter().for_each(|range| self.add(range));
        self.len += next.len;
        self.are_times |= next.are_times;
    }

    /// `range` counts from the end of those so far.
    fn add(&mut self, range: Range<u64>) {
        let range = self.len + range.start..self.len + range.end;
        match self.ranges.last_mut().filter(|last| last.end == range.start) {
            Some(last) => last.end = range.end,
            None => self.ranges.push(range),
        }
    }
}

/// Which of the two it is, if the ends tell. So only the files at a range's ends are read again.
fn holds_all_or_none(interval: &Interval, outline: &Outline) -> Option<bool> {
    let (least, most) = match outline {
        Outline { rises: true, first, last, .. } => (first, last),
        Outline { falls: true, first, last, .. } => (last, first),
        _ => return None,
    };
    let is_below = matches!(&interval.0, Included(start) if most < start);
    let is_above = matches!(&interval.1, Included(end) | Excluded(end) if least > end);
    let is_within = interval.contains(least) && interval.contains(most);
    (is_within || is_below || is_above).then_some(is_within)
}

fn has_none(axis: Axis) -> Error {
    err!("{axis} has no coordinates: they are a one-dimensional array of its name, in each of its files")
        .cure("select by index, with `slice`")
}
