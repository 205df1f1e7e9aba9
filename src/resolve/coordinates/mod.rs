//! The coordinates of a view's axes. They follow each step as a recipe, and are read only when
//! something asks for them: a `sel`, the check of a join, or a file that describes the view.

mod check;
mod sel;
mod stored;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

pub(super) use self::check::JoinCheck;
use self::stored::Piece;
pub(super) use self::stored::{Column, Dimension, StoredAxes};
use super::View;
use crate::coordinates::{Coordinate, Geographic, Outline};
use crate::index::picks::Picks;
use crate::index::run::{Run, cell_between, edges_of};
use crate::threads::{map_in_parallel, openers};
use crate::{Result, ensure};

/// Limits on what is read from end to end.
const MAX_COORDINATES: u64 = 100_000_000;
const MAX_PIECES: usize = 200_000;
/// How far an evenly spaced coordinate may be from its place, in steps.
const UNEVENNESS: f64 = 0.01;

/// Those of one axis. Whether its files really have any is not known until they are read.
pub struct Coordinates {
    len: u64,
    recipe: Recipe,
    spacing: OnceLock<Option<Spacing>>,
}

enum Recipe {
    Stored(Arc<StoredAxes>, usize),
    Picked(Arc<Coordinates>, Picks),
    /// Longitudes, some whole turns further east.
    Turned(Arc<Coordinates>, i64),
    /// With the index at which each part starts.
    Joined(Vec<Arc<Coordinates>>, Vec<u64>),
}

#[derive(Serialize)]
pub struct Ends {
    pub first: Coordinate,
    pub last: Coordinate,
}

/// Evenly spaced latitudes or longitudes.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub of: Geographic,
    pub first: f64,
    pub step: f64,
}

impl View {
    /// The name and ends of each axis whose coordinates can be read.
    pub fn coordinate_ends(&self) -> BTreeMap<String, Ends> {
        let ends = |(dim, coordinates): (&Option<String>, &Option<Arc<Coordinates>>)| {
            Some((dim.clone()?, coordinates.as_ref()?.ends()?))
        };
        self.dims.iter().zip(self.coordinates.iter()).filter_map(ends).collect()
    }

    pub fn spacing(&self, axis: usize) -> Option<Spacing> {
        let coordinates = self.coordinates[axis].as_ref()?;
        *coordinates.spacing.get_or_init(|| coordinates.measure_spacing())
    }
}

impl Coordinates {
    fn new(len: u64, recipe: Recipe) -> Arc<Self> {
        Arc::new(Self { len, recipe, spacing: OnceLock::new() })
    }

    pub(super) fn picked(self: &Arc<Self>, picks: &Picks) -> Arc<Self> {
        if picks.is_all(self.len) {
            return self.clone();
        }
        Self::new(picks.count(), Recipe::Picked(self.clone(), picks.clone()))
    }

    fn turned(self: Arc<Self>, turns: i64) -> Arc<Self> {
        if turns == 0 { self } else { Self::new(self.len, Recipe::Turned(self, turns)) }
    }

    fn joined(parts: Vec<Arc<Self>>) -> Arc<Self> {
        let edges = edges_of(parts.iter().map(|part| part.len));
        Self::new(edges[parts.len()], Recipe::Joined(parts, edges))
    }

    fn ends(&self) -> Option<Ends> {
        let last = self.len.checked_sub(1)?;
        Some(Ends { first: self.at(0)?, last: self.at(last)? })
    }

    fn at(&self, index: u64) -> Option<Coordinate> {
        match &self.recipe {
            Recipe::Stored(axes, axis) => axes.at(*axis, index),
            Recipe::Picked(inner, picks) => inner.at(picks.get(index)),
            Recipe::Turned(inner, turns) => inner.at(index).map(|longitude| longitude.turned(*turns)),
            Recipe::Joined(parts, edges) => {
                let (part, Range { start, .. }) = cell_between(edges, index);
                parts[part].at(index - start)
            }
        }
    }

    /// The stored coordinates that it is made of, in order.
    fn pieces(&self) -> Result<Vec<Piece<'_>>> {
        check_len(self.len)?;
        let mut pieces = Vec::new();
        if self.len > 0 {
            self.collect(Run::of(0..self.len), 0, &mut pieces)?;
        }
        Ok(pieces)
    }

    fn collect<'a>(&'a self, run: Run, turns: i64, pieces: &mut Vec<Piece<'a>>) -> Result<()> {
        match &self.recipe {
            Recipe::Picked(inner, picks) => {
                picks.in_order(run).try_for_each(|run| inner.collect(run, turns, pieces))
            }
            Recipe::Turned(inner, more) => inner.collect(run, turns.saturating_add(*more), pieces),
            Recipe::Joined(parts, edges) => (run.cut(|index| cell_between(edges, index)))
                .try_for_each(|(part, run)| parts[part].collect(run.relative_to(edges[part]), turns, pieces)),
            Recipe::Stored(axes, axis) => {
                let picks = Picks::range(run.source, run.step, run.count);
                match pieces.last_mut().filter(|last| {
                    std::ptr::eq(last.axes, &**axes) && (last.axis, last.turns) == (*axis, turns)
                }) {
                    Some(last) => last.picks.push(picks),
                    None => pieces.push(Piece { axes, axis: *axis, turns, picks: vec![picks] }),
                }
                ensure!(pieces.len() <= MAX_PIECES, "the coordinates are in more than {MAX_PIECES} pieces");
                Ok(())
            }
        }
    }

    /// What `work` makes of each piece, or `None` if some piece turns out to have no coordinates.
    fn map_pieces<T: Send>(
        &self,
        work: impl Fn(&Piece) -> Result<Option<T>> + Sync,
    ) -> Result<Option<Vec<T>>> {
        let pieces = self.pieces()?;
        let threads = openers(pieces.iter().any(|piece| piece.axes.is_remote()));
        Ok(map_in_parallel(&pieces, threads, work)?.into_iter().collect())
    }

    fn outline(&self) -> Result<Option<Outline>> {
        let outlines = self.map_pieces(|piece| piece.outline())?;
        Ok(outlines.into_iter().flatten().reduce(|mut all, next| {
            all.append(&next);
            all
        }))
    }

    fn measure_spacing(&self) -> Option<Spacing> {
        let (mut of, mut places) = (None, Vec::new());
        for piece in self.pieces().ok().filter(|_| self.len > 1)? {
            let column = piece.column().ok()??;
            of = Some(column.scale.geographic?);
            let visit = |mut place: Coordinate| {
                if let Some(last) = places.last().filter(|_| column.scale.is_longitude()) {
                    let jump: f64 = last - place.decimal();
                    place = place.turned(if jump.abs() > 180.0 { (jump / 360.0).round() as i64 } else { 0 });
                }
                places.push(place.decimal());
            };
            piece.for_each(&column, visit).ok()?;
        }
        let (first, last) = (*places.first()?, *places.last()?);
        let step = (last - first) / (self.len - 1) as f64;
        let is_in_place = |(place, index): (&f64, u32)| {
            let slack = UNEVENNESS * step.abs() + place.abs() * f64::from(f32::EPSILON);
            (place - (first + f64::from(index) * step)).abs() <= slack.min(step.abs() / 2.0)
        };
        // A map that runs on across Greenwich begins west of it.
        let has_crossed = last > 360.0 && self.at(self.len - 1)?.decimal() < last;
        let first_on_map = Coordinate::Double(first).turned(-i64::from(has_crossed)).decimal();
        (step.is_normal() && places.iter().zip(0..).all(is_in_place)).then_some(Spacing {
            of: of?,
            first: first_on_map,
            step,
        })
    }
}

fn check_len(len: u64) -> Result<()> {
    ensure!(len <= MAX_COORDINATES, "{len} coordinates are past the limit of {MAX_COORDINATES}");
    Ok(())
}
