//! From declarations to trees of nodes: sources, selections, joins, coordinates and packing.

mod coordinates;
mod index_file;
mod join;
mod packing;
mod parts;
mod published;
mod select;
mod sources;
mod steps;

use std::sync::Arc;

use self::coordinates::Coordinates;
pub use self::coordinates::{Ends, Spacing};
pub use self::parts::{Findings, Parts};
pub use self::published::{Item, Published};
pub use self::sources::resolve_source;
pub use self::steps::resolve_view;
use crate::config::{AxisName, suggest};
use crate::dtype::Element;
use crate::index::mapping::{Mapping, Take};
use crate::index::slice::Axis;
use crate::index::{c_strides, checked_len};
use crate::meaning::Meaning;
use crate::plan::Node;
use crate::source::{Attributes, conventions};
use crate::store::{Charge, Store};
use crate::{Result, ensure, err};

/// An array, with what is known about it.
#[derive(Clone)]
pub struct View {
    pub node: Arc<Node>,
    pub dims: Arc<[Option<String>]>,
    coordinates: Arc<[Option<Arc<Coordinates>>]>,
    /// Those that are still true of it.
    pub attributes: Arc<Attributes>,
    /// The axis along which it is joined, and the length of each part.
    pub parts: Option<(usize, Arc<[u64]>)>,
    pub meaning: Arc<Meaning>,
    /// What its source's `unpack` says. Until that does, nothing may be done that would lose the meaning.
    unpack: Option<bool>,
}

/// What a name in the config stands for.
#[derive(Clone)]
pub enum Value {
    Array(View),
    /// Items that each have a shape of their own, and all one element type.
    Ragged(Element, Arc<[View]>),
}

/// What resolving a declaration may draw on.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub store: &'a Store,
    /// Where relative paths start.
    pub folder: &'a std::path::Path,
    /// Pays for the lists and items that the result holds.
    pub charge: &'a Charge,
}

impl Surroundings<'_> {
    /// Unlike the items of a split view, ragged ones are each described in memory.
    fn charge_for_items(self, count: u64) -> Result<()> {
        const ITEM_BYTES: u64 = 512;
        self.charge.add(count.saturating_mul(ITEM_BYTES), &format!("{count} ragged items"))
    }
}

impl Value {
    pub fn element(&self) -> Element {
        match self {
            Self::Array(view) => view.node.element,
            Self::Ragged(element, _) => *element,
        }
    }

    pub fn views(&self) -> &[View] {
        match self {
            Self::Array(view) => std::slice::from_ref(view),
            Self::Ragged(_, items) => items,
        }
    }
}

impl View {
    pub fn shape(&self) -> &[u64] {
        &self.node.shape
    }

    pub fn axis(&self, number: usize) -> Axis<'_> {
        Axis { number, name: self.dims[number].as_deref(), len: self.shape()[number] }
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis<'_>> {
        (0..self.dims.len()).map(|number| self.axis(number))
    }

    pub fn find_axis(&self, axis: &AxisName) -> Result<usize> {
        match axis {
            AxisName::Number(number) => axis_number(*number, self.dims.len()),
            AxisName::Name(name) => self.axis_named(name),
        }
    }

    pub fn axis_named(&self, name: &str) -> Result<usize> {
        let mut named = self.axes().filter(|axis| axis.name == Some(name));
        let Some(axis) = named.next() else {
            let names: Vec<_> = self.dims.iter().flatten().map(String::as_str).collect();
            let cure = if names.is_empty() {
                "number the axis, or give the source `dims`".into()
            } else {
                suggest(name, names)
            };
            return Err(err!("no axis is named {name:?}").cure(cure));
        };
        ensure!(
            named.next().is_none(),
            "several axes are named {name:?}: number the axis, or give the source `dims`"
        );
        Ok(axis.number)
    }

    pub fn mapped(&self, mapping: Mapping) -> Result<Self> {
        checked_len(&mapping.shape, self.node.element.size())?;
        let dims = (0..mapping.shape.len())
            .map(|axis| mapping.follower(axis).and_then(|(old, _)| self.dims[old].clone()));
        let coordinates = (0..mapping.shape.len()).map(|axis| {
            let (old, picks) = mapping.follower(axis)?;
            Some(self.coordinates[old].as_ref()?.picked(picks))
        });
        let (dims, coordinates) = (dims.collect(), coordinates.collect());
        let parts = self.parts.as_ref().and_then(|(axis, lengths)| {
            let source = &mapping.source_axes[*axis];
            Some((source.view_axis?, join::parts_picked(lengths, &source.picks)?))
        });
        let is_whole =
            mapping.source_axes.iter().zip(self.shape()).all(|(axis, &len)| axis.picks.is_all(len));
        let mut meaning = self.meaning.clone();
        if meaning.channels().is_some() {
            Arc::make_mut(&mut meaning).map_channels(&mapping);
        }
        let mut view =
            Self { dims, coordinates, parts, meaning, node: self.node.mapped(mapping), ..self.clone() };
        if !is_whole {
            view.forget_attributes(&[conventions::ACTUAL_RANGE]);
        }
        Ok(view)
    }

    /// Does `take` to one axis, or before it, and leaves the others whole.
    pub fn along(&self, axis: usize, take: Take) -> Result<Self> {
        self.mapped(Mapping::along(self.shape(), axis, take))
    }

    pub fn transposed(&self, order: &[usize]) -> Result<Self> {
        self.mapped(Mapping::transposing(self.shape(), order))
    }

    pub fn reversed(&self) -> Result<Self> {
        self.transposed(&Vec::from_iter((0..self.dims.len()).rev()))
    }

    /// `shape` must have as many elements as the view.
    pub fn reshaped(&self, shape: Vec<u64>) -> Result<Self> {
        checked_len(&shape, self.node.element.size())?;
        // An axis is still the same one if neither its length nor its stride has changed.
        let old: Vec<_> = self.shape().iter().copied().zip(c_strides(self.shape())).collect();
        let kept = |axis: (u64, u64)| old.iter().position(|&old| old == axis && axis.0 > 1);
        let kept: Vec<_> = shape.iter().copied().zip(c_strides(&shape)).map(kept).collect();
        let dims = kept.iter().map(|old| self.dims[(*old)?].clone()).collect();
        let coordinates = kept.iter().map(|old| self.coordinates[(*old)?].clone()).collect();
        let parts = self.parts.clone();
        let parts = parts
            .and_then(|(old, lengths)| Some((kept.iter().position(|&kept| kept == Some(old))?, lengths)));
        let mut view = Self { node: self.node.reshaped(shape), dims, coordinates, parts, ..self.clone() };
        if self.meaning.channels().is_some() {
            let mut meaning = Meaning::clone(&self.meaning);
            meaning.move_channels(|old| kept.iter().position(|&kept| kept == Some(old)));
            view.set_meaning(meaning);
        }
        Ok(view)
    }

    fn forget_attributes(&mut self, names: &[&str]) {
        if names.iter().any(|name| self.attributes.contains_key(*name)) {
            Arc::make_mut(&mut self.attributes).retain(|name, _| !names.contains(&name.as_str()));
        }
    }
}

/// One of `rank` axes, by a number that may count from the end.
fn axis_number(number: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!(rank > 0, "there is no axis {number}: the array is a single value");
    if !(-rank..rank).contains(&number) {
        return Err(err!("there is no axis {number} among {rank}").cure(format!(
            "use {} to {}",
            -rank,
            rank - 1
        )));
    }
    Ok(number.rem_euclid(rank) as usize)
}
