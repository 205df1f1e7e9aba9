//! `sel`: from values along an axis to its indices.

use std::ops::Bound::{Excluded, Included};
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use super::{Coordinates, Ends, Piece};
use crate::config::Sel;
use crate::coordinates::{Coordinate, Interval, Outline, Wanted};
use crate::error::Context;
use crate::index::mapping::Take;
use crate::index::picks::Picks;
use crate::index::run::edges_of;
use crate::index::slice::Axis;
use crate::resolve::View;
use crate::{Error, Result, ensure, err};

/// The indices whose coordinates are wanted, among `len`.
#[derive(Default)]
struct Hits {
    ranges: Vec<Range<u64>>,
    len: u64,
    are_times: bool,
    /// Where they are longitudes, those that are wanted after some number of turns.
    on_circle: Option<Vec<Longitude>>,
}

struct Longitude {
    index: u64,
    turns: i64,
    /// Once turned.
    value: f64,
    slack: f64,
}

/// What a `sel` finds on one axis.
pub struct Found {
    /// Each with the turns by which its longitudes move.
    stretches: Vec<(Picks, i64)>,
    keeps_axis: bool,
}

impl Found {
    pub fn take(&self) -> Take {
        let picks = Picks::chain(self.stretches.iter().map(|(picks, _)| picks.clone()).collect());
        if self.keeps_axis { Take::Picks(picks) } else { Take::Index(picks.get(0)) }
    }
}

impl View {
    /// Has an axis that a `sel` has been taken along show its longitudes as they were asked for.
    pub(in crate::resolve) fn turn_longitudes(&mut self, axis: usize, found: &Found) {
        let is_turned = found.stretches.iter().any(|(_, turns)| *turns != 0);
        let Some(taken) = self.coordinates[axis].clone().filter(|_| is_turned) else { return };
        let edges = edges_of(found.stretches.iter().map(|(picks, _)| picks.count()));
        let stretches = found.stretches.iter().zip(edges).map(|((picks, turns), start)| {
            taken.picked(&Picks::range(start, 1, picks.count())).turned(*turns)
        });
        Arc::make_mut(&mut self.coordinates)[axis] = Some(Coordinates::joined(stretches.collect()));
    }

    pub(in crate::resolve) fn find_coordinates(&self, axis: usize, sel: &Sel) -> Result<Found> {
        let (coordinates, axis) = (self.coordinates[axis].as_ref(), self.axis(axis));
        let text = match sel {
            Sel::Integer(integer) => integer.to_string(),
            Sel::Float(float) => format!("{float:?}"),
            Sel::Date(date) => date.to_string(),
            Sel::Text(text) => text.clone(),
            Sel::List(items) => {
                ensure!(!items.is_empty(), "the list of coordinates for {axis} is empty");
                let mut stretches = Vec::new();
                for item in items {
                    stretches.extend(self.find_coordinates(axis.number, item)?.stretches);
                }
                return Ok(Found { stretches, keeps_axis: true });
            }
        };
        ensure!(axis.len > 0, "{axis} is empty, so nothing on it matches {text}");
        coordinates.ok_or_else(|| has_none(axis))?.find(&text, axis)
    }
}

impl Coordinates {
    fn find(&self, text: &str, axis: Axis) -> Result<Found> {
        let wanted = Wanted::parse(text)?;
        let pieces = self.map_pieces(|piece| Hits::in_piece(piece, wanted)).context(|| axis)?;
        let mut hits = Hits::default();
        pieces.ok_or_else(|| has_none(axis))?.into_iter().for_each(|piece| hits.append(piece));

        let keeps_axis = wanted.is_range || hits.are_times;
        let stretches = hits.into_stretches(wanted.is_range);
        match stretches.iter().map(|(picks, _)| picks.count()).sum() {
            0u64 => Err(self.matches_none(text, axis, keeps_axis)),
            2.. if !keeps_axis => Err(err!("{text} matches several coordinates of {axis}")
                .cure(format!("write \"{text}..{text}\" to take them all"))),
            _ => Ok(Found { stretches, keeps_axis }),
        }
    }

    fn matches_none(&self, text: &str, axis: Axis, is_range: bool) -> Error {
        let ends = self.ends().map(|Ends { first, last }| format!(", which runs from {first} to {last}"));
        let error = err!("{text} matches no coordinate of {axis}{}", ends.unwrap_or_default());
        match text.trim().parse().ok().filter(|_| !is_range).and_then(|value| self.nearest(value)) {
            Some(nearest) => error.cure(format!("the nearest is {nearest}: give that exactly, or a range")),
            None => error,
        }
    }

    fn nearest(&self, value: f64) -> Option<Coordinate> {
        let (mut nearest, mut least) = (None, f64::INFINITY);
        for piece in self.pieces().ok()? {
            let column = piece.column().ok()??;
            let visit = |coordinate: Coordinate| {
                let turns = ((value - coordinate.as_f64()) / 360.0).round() as i64;
                let coordinate = coordinate.turned(if column.scale.is_longitude() { turns } else { 0 });
                let distance = (coordinate.as_f64() - value).abs();
                if distance < least {
                    (nearest, least) = (Some(coordinate), distance);
                }
            };
            piece.for_each(&column, visit).ok()?;
        }
        nearest
    }
}

impl Hits {
    fn in_piece(piece: &Piece, wanted: Wanted) -> Result<Option<Self>> {
        let (picks, mut hits) = (piece.picks(), Self::default());
        if let Some(outline) = piece.known_outline().filter(|outline| !outline.scale.is_longitude())
            && let Some(all) =
                holds_all_or_none(&wanted.on(&outline.scale, outline.scale.slack(outline))?, outline)
        {
            hits.are_times = outline.scale.time.is_some();
            hits.push(picks.count(), all);
            return Ok(Some(hits));
        }
        let Some(column) = piece.column()? else { return Ok(None) };
        let outline = match piece.known_outline() {
            None if column.scale.has_rounding_errors() => column.outline(picks, piece.turns)?,
            known => known.cloned(),
        };
        let slack = outline.map_or(0.0, |outline| column.scale.slack(&outline));
        let (interval, span) = (wanted.on(&column.scale, slack)?, wanted.span(&column.scale, slack)?);
        hits.are_times = column.scale.time.is_some();
        let mut on_circle = Vec::new();
        piece.for_each(&column, |coordinate| {
            if let Some(turns) = span.and_then(|span| span.turns_to(coordinate)) {
                on_circle.push(Longitude {
                    index: hits.len,
                    turns,
                    value: coordinate.turned(turns).decimal(),
                    slack,
                });
            }
            hits.push(1, interval.contains(&coordinate));
        })?;
        Ok(Some(Self { on_circle: span.map(|_| on_circle), ..hits }))
    }

    /// Longitudes that had to be turned, or that cross a seam, run from west to east. Anything else is
    /// in stored order.
    fn into_stretches(self, is_range: bool) -> Vec<(Picks, i64)> {
        let as_stored = Picks::of_runs(&self.ranges);
        let Some(mut all) = self.on_circle else { return vec![(as_stored, 0)] };
        let stored = all.iter().map(|longitude| longitude.value - 360.0 * longitude.turns as f64);
        let (rises, falls) = (stored.clone().is_sorted(), stored.rev().is_sorted());
        let is_enough =
            if is_range { as_stored.count() == self.len && (rises || falls) } else { as_stored.count() > 0 };
        if is_enough {
            return vec![(as_stored, 0)];
        }
        all.sort_by(|a, b| a.value.total_cmp(&b.value));
        // Some grids repeat their first column at the end, and a box shows it once.
        all.dedup_by(|next, kept| {
            let is_repeat = next.turns != kept.turns && next.value - kept.value <= next.slack.max(kept.slack);
            if is_repeat && next.turns.unsigned_abs() < kept.turns.unsigned_abs() {
                std::mem::swap(next, kept);
            }
            is_repeat
        });
        if falls && all.iter().all(|longitude| longitude.turns == 0) {
            all.sort_by_key(|longitude| longitude.index);
        }
        let stretch = |alike: &[Longitude]| {
            let runs = alike
                .chunk_by(|a, b| a.index + 1 == b.index)
                .map(|run| run[0].index..run[0].index + run.len() as u64);
            (Picks::of_runs(&Vec::from_iter(runs)), alike[0].turns)
        };
        all.chunk_by(|a, b| a.turns == b.turns).map(stretch).collect()
    }

    fn push(&mut self, count: u64, are_wanted: bool) {
        if are_wanted {
            self.add(0..count);
        }
        self.len += count;
    }

    fn append(&mut self, next: Self) {
        // One part that is not of longitudes is enough to make it no circle.
        let moved = next
            .on_circle
            .map(|all| all.into_iter().map(|it| Longitude { index: self.len + it.index, ..it }));
        self.on_circle = match (self.on_circle.take(), moved) {
            (Some(mut all), Some(more)) => {
                all.extend(more);
                Some(all)
            }
            (None, Some(first)) if self.len == 0 => Some(first.collect()),
            _ => None,
        };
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
