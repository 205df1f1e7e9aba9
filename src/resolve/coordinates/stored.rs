//! The coordinate arrays of one stored array, read through the engine like any other.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Coordinates, Recipe, check_len};
use crate::Result;
use crate::change::Tracked;
use crate::coordinates::{Coordinate, Outline, Scale};
use crate::engine::{Engine, Stream};
use crate::error::{Context, ErrorKind};
use crate::index::mapping::{Mapping, Take};
use crate::index::picks::Picks;
use crate::resolve::View;
use crate::source::{Describe, Member, Neighbours, Origin};
use crate::store::retrying;

const REMEMBERED_COORDINATES: usize = 256;

pub struct StoredAxes {
    origin: Origin,
    engine: Arc<Engine>,
    dims: Vec<Dimension>,
    /// Taken while the file was first open, if it is to be checked against others.
    outlines: Vec<Result<Option<Outline>>>,
    /// Looked up when the array is first described.
    columns: OnceLock<Vec<Option<Arc<Column>>>>,
    /// By axis and index, since all the items of a split view ask for the same few.
    remembered: Mutex<HashMap<(usize, u64), Option<Coordinate>>>,
}

/// An axis as its file knows it.
pub struct Dimension {
    pub name: Option<String>,
    /// What tells it from others of that name, in other groups.
    pub id: Option<u64>,
    pub len: u64,
}

/// Some of the coordinates of one stored axis.
pub struct Piece<'a> {
    pub axes: &'a StoredAxes,
    pub axis: usize,
    /// By which longitudes are moved east.
    pub turns: i64,
    pub picks: Vec<Picks>,
}

/// A coordinate array.
pub struct Column {
    pub scale: Scale,
    stream: Arc<Stream>,
    engine: Arc<Engine>,
}

impl StoredAxes {
    /// The coordinates of each axis of an array whose file is open. Only `outline` reads anything.
    pub fn coordinates(
        neighbours: &Neighbours,
        dims: Vec<Dimension>,
        engine: &Arc<Engine>,
        outline: bool,
    ) -> Arc<[Option<Arc<Coordinates>>]> {
        let (origin, engine) = (neighbours.origin.clone(), engine.clone());
        let (outlines, columns, remembered) = Default::default();
        let mut axes = Self { origin, engine, dims, outlines, columns, remembered };
        if outline {
            let outline = |axis: usize| match axes.look_up(neighbours, axis)? {
                Some(column) => column.outline(Picks::all(axes.dims[axis].len), 0),
                None => Ok(None),
            };
            axes.outlines = (0..axes.dims.len()).map(outline).collect();
            // What was caught changing is looked up again when it is needed.
            if axes
                .outlines
                .iter()
                .any(|outline| outline.as_ref().is_err_and(|error| error.kind() == ErrorKind::Changing))
            {
                axes.outlines.clear();
            }
        }
        let axes = Arc::new(axes);
        let coordinates = axes.dims.iter().enumerate().map(|(axis, Dimension { name, len, .. })| {
            name.as_ref().map(|_| Coordinates::new(*len, Recipe::Stored(axes.clone(), axis)))
        });
        coordinates.collect()
    }

    pub(super) fn is_remote(&self) -> bool {
        self.origin.is_remote()
    }

    /// One coordinate, for a description, which does without those that cannot be read.
    pub(super) fn at(&self, axis: usize, index: u64) -> Option<Coordinate> {
        match self.outlines.get(axis) {
            Some(Ok(None) | Err(_)) => return None,
            Some(Ok(Some(outline))) if index == 0 => return Some(outline.first),
            Some(Ok(Some(outline))) if index + 1 == self.dims[axis].len => return Some(outline.last),
            _ => {}
        }
        let columns = self.columns.get_or_init(|| {
            let Some(neighbours) = or_warn(self.origin.reopen()) else { return Vec::new() };
            (0..self.dims.len()).map(|axis| or_warn(retrying(|| self.look_up(&neighbours, axis)))?).collect()
        });
        let (column, mut remembered) = (columns.get(axis)?.as_ref()?, self.remembered.lock());
        if remembered.len() == REMEMBERED_COORDINATES {
            remembered.clear();
        }
        *remembered.entry((axis, index)).or_insert_with(|| or_warn(column.at(index))?)
    }

    fn look_up(&self, neighbours: &Neighbours, axis: usize) -> Result<Option<Arc<Column>>> {
        let Dimension { name: Some(name), id, len: len @ 1.. } = &self.dims[axis] else { return Ok(None) };
        let Some((member, describe)) = neighbours.coordinates(name, *id, *len)? else { return Ok(None) };
        let context = member.name.clone();
        let column = Column::open(name, member, describe, &self.origin, &self.engine);
        column.context(|| context).map(|column| Some(Arc::new(column)))
    }
}

impl Piece<'_> {
    pub fn picks(&self) -> Picks {
        Picks::chain(self.picks.clone())
    }

    /// The outline of the whole stored axis, if it is at hand.
    pub fn known_outline(&self) -> Option<&Outline> {
        self.axes.outlines.get(self.axis).filter(|_| self.turns == 0)?.as_ref().ok()?.as_ref()
    }

    pub fn column(&self) -> Result<Option<Arc<Column>>> {
        if let Some(Ok(None)) = self.axes.outlines.get(self.axis) {
            return Ok(None);
        }
        match self.axes.columns.get().and_then(|columns| columns.get(self.axis)?.clone()) {
            Some(column) => Ok(Some(column)),
            None => self.axes.look_up(&self.axes.origin.reopen()?, self.axis),
        }
    }

    pub fn outline(&self) -> Result<Option<Outline>> {
        let picks = self.picks();
        match self.axes.outlines.get(self.axis) {
            Some(outline) if self.turns == 0 && picks.is_all(self.axes.dims[self.axis].len) => {
                outline.clone()
            }
            _ => self.column()?.map_or(Ok(None), |column| column.outline(picks, self.turns)),
        }
    }

    pub fn for_each(&self, column: &Column, mut visit: impl FnMut(Coordinate)) -> Result<()> {
        column.for_each(self.picks(), |coordinate| visit(coordinate.turned(self.turns)))
    }
}

impl Column {
    pub fn open(
        name: &str,
        member: Member,
        describe: Describe,
        origin: &Origin,
        engine: &Arc<Engine>,
    ) -> Result<Self> {
        let track = |placement| Tracked::new(placement, describe, engine.timeline(), origin.watch());
        let (stored, _) = View::stored(member, engine.memory_limit(), track)?;
        let node = stored.clone().unpacked_as_coordinates()?.node;
        let scale = Scale::new(name, node.element, &stored.attributes, &stored.meaning)?;
        Ok(Self { scale, stream: Stream::new(node), engine: engine.clone() })
    }

    pub fn for_each(&self, picks: Picks, mut visit: impl FnMut(Coordinate)) -> Result<()> {
        let (node, len, size) = (&self.stream.node, picks.count(), self.stream.element_size());
        check_len(len)?;
        let stream = Stream::new(node.mapped(Mapping::taking([Take::Picks(picks)])));
        let (mut done, at_once) = (0, self.engine.memory_limit() / 8 / size);
        while done < len {
            let segment = self.engine.read_once(&stream, done..len.min(done + at_once))?;
            self.scale.decode(segment.bytes()).for_each(&mut visit);
            done += segment.bytes().len() as u64 / size;
        }
        Ok(())
    }

    pub(super) fn outline(&self, picks: Picks, turns: i64) -> Result<Option<Outline>> {
        let mut outline = None::<Outline>;
        self.for_each(picks, |coordinate| match &mut outline {
            Some(outline) => outline.push(coordinate.turned(turns)),
            None => outline = Some(Outline::of(&self.scale, coordinate.turned(turns))),
        })?;
        Ok(outline)
    }

    fn at(&self, index: u64) -> Result<Option<Coordinate>> {
        let size = self.stream.element_size();
        let bytes = self.engine.read(&self.stream, index * size..(index + 1) * size)?.into_vec();
        Ok(self.scale.decode(&bytes).next())
    }
}

fn or_warn<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| log::warn!("coordinates are left out: {error}")).ok()
}
