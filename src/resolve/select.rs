//! The ways to write a selection. Each becomes a mapping, over the flattened array if need be.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::index_file::IndexFile;
use super::{Surroundings, Value, View};
use crate::config::{At, Hyperslab, Points, Sel, SliceText};
use crate::error::Context;
use crate::index::hyperslab::{self, Blocks, SetOp};
use crate::index::mapping::{Mapping, Take};
use crate::index::picks::Picks;
use crate::index::slice::{Axis, Entry, Item, parse_item, parse_section_item};
use crate::{Result, bail, ensure, err};

pub const ONE_AFTER_THE_OTHER: &str = "make a view of a view to apply one after the other";

/// Selects from views. It reads each index file once, however many items it is applied to.
pub struct Selector<'a> {
    /// With none, index files are not read.
    surroundings: Option<Surroundings<'a>>,
    files: RefCell<HashMap<String, Rc<IndexFile>>>,
}

impl<'a> Selector<'a> {
    pub fn new(surroundings: Option<Surroundings<'a>>) -> Self {
        Self { surroundings, files: RefCell::default() }
    }

    /// Over ragged items, the first item of a slice picks among them, and the rest is left for each.
    pub fn pick_items<'i, 't>(
        &self,
        value: &Value,
        items: &'i [Item<'t>],
    ) -> Result<(Value, &'i [Item<'t>])> {
        let (Value::Ragged(element, views), [first, rest @ ..]) = (value, items) else {
            return Ok((value.clone(), items));
        };
        if *first == Item::Ellipsis {
            return Ok((value.clone(), items));
        }
        let picked =
            match self.take(first, Axis { number: 0, name: Some("items"), len: views.len() as u64 })? {
                Take::Index(index) => Value::Array(views[index as usize].clone()),
                Take::Picks(picks) => {
                    self.charge(picks.count().saturating_mul(size_of::<View>() as u64), "the items picked")?;
                    Value::Ragged(
                        *element,
                        (0..picks.count()).map(|n| views[picks.get(n) as usize].clone()).collect(),
                    )
                }
                Take::NewAxis => bail!("a slice of ragged items must start by picking items, not with None"),
            };
        Ok((picked, rest))
    }

    pub fn slice(&self, view: &View, items: &[Item]) -> Result<View> {
        let count = |kind: &Item| items.iter().filter(|item| *item == kind).count();
        let (rank, ellipses) = (view.dims.len(), count(&Item::Ellipsis));
        let given = items.len() - ellipses - count(&Item::NewAxis);
        ensure!(ellipses <= 1, "a slice may have `...` only once");
        ensure!(
            given <= rank,
            "the slice has {given} items, and the array has {rank} axes: {:?}",
            view.shape()
        );

        let whole = |axis: Axis| Take::Picks(Picks::all(axis.len));
        let (mut takes, mut axes) = (Vec::new(), view.axes());
        for item in items {
            match item {
                Item::Ellipsis => takes.extend(axes.by_ref().take(rank - given).map(whole)),
                Item::NewAxis => takes.push(Take::NewAxis),
                _ => takes.push(self.take(item, axes.next().expect("the items were counted"))?),
            }
        }
        takes.extend(axes.map(whole));
        view.mapped(Mapping::taking(takes))
    }

    /// A `slice` table and a `sel`, which name different axes.
    pub fn by_name(
        &self,
        view: &View,
        items: &BTreeMap<String, SliceText>,
        sel: Option<&BTreeMap<String, At<Sel>>>,
    ) -> Result<View> {
        let mut takes: Vec<_> = view.axes().map(|axis| Take::Picks(Picks::all(axis.len))).collect();
        for (name, text) in items {
            let (axis, text) = (view.axis_named(name)?, text.to_string());
            let item = parse_item(&text)?;
            ensure!(item != Item::NewAxis, "None adds an axis, so it cannot stand for {name:?}");
            takes[axis] = self.take(&item, view.axis(axis))?;
        }
        let mut all_found = Vec::new();
        for (name, wanted) in sel.into_iter().flatten() {
            wanted.with(|wanted| {
                if items.contains_key(name) {
                    return Err(err!("`sel` and `slice` both select on {name:?}").cure(ONE_AFTER_THE_OTHER));
                }
                let axis = view.axis_named(name)?;
                let found = view.find_coordinates(axis, wanted)?;
                takes[axis] = found.take();
                all_found.push((axis, found));
                Ok(())
            })?;
        }
        let mapping = Mapping::taking(takes);
        let mut selected = view.mapped(mapping.clone())?;
        for (axis, found) in all_found {
            mapping.source_axes[axis].view_axis.inspect(|&axis| selected.turn_longitudes(axis, &found));
        }
        Ok(selected)
    }

    pub fn points(&self, view: &View, points: &Points) -> Result<View> {
        let offset = |(number, point): (usize, &[i64])| {
            ensure!(
                point.len() == view.dims.len(),
                "the point {point:?} needs an index for each axis of {:?}",
                view.shape()
            );
            let mut axes = view.axes().zip(point);
            let offset = axes.try_fold(0, |offset, (axis, &index)| {
                Ok::<_, crate::Error>(offset * axis.len + axis.index(index.into())?)
            });
            offset.context(|| format!("point {number}"))
        };
        let offsets = match points {
            Points::List(points) => {
                points.iter().map(Vec::as_slice).enumerate().map(offset).collect::<Result<_>>()?
            }
            Points::File(reference) => {
                let file = self.file(reference)?;
                ensure!(
                    !file.is_mask && matches!(file.shape.len(), 1 | 2),
                    "{reference} must hold a row of integers for each point"
                );
                let width = file.shape.get(1).map_or(1, |&width| width.max(1) as usize);
                self.table(file.values.chunks(width).enumerate().map(offset), reference)?
            }
        };
        at_offsets(view, Picks::Table(offsets))
    }

    fn take(&self, item: &Item, axis: Axis) -> Result<Take> {
        Ok(match item {
            Item::Entry(Entry::Index(index)) => Take::Index(axis.index(*index)?),
            Item::Entry(range) => Take::Picks(range.picks(axis)?),
            Item::List(entries) => Take::Picks(Entry::chain(entries, axis)?),
            Item::File(reference) => {
                Take::Picks(self.listed(&*self.file(reference)?, axis).context(|| reference)?)
            }
            Item::Ellipsis => Take::Picks(Picks::all(axis.len)),
            Item::NewAxis => Take::NewAxis,
        })
    }

    fn file(&self, reference: &str) -> Result<Rc<IndexFile>> {
        let Some(surroundings) = self.surroundings else { bail!("{reference} is read only from a config") };
        if let Some(file) = self.files.borrow().get(reference) {
            return Ok(file.clone());
        }
        let file = Rc::new(surroundings.index_file(reference)?);
        self.files.borrow_mut().insert(reference.into(), file.clone());
        Ok(file)
    }

    fn listed(&self, file: &IndexFile, axis: Axis) -> Result<Picks> {
        ensure!(
            file.shape.len() == 1,
            "it has the shape {:?}, and a list of indices has one axis",
            file.shape
        );
        if !file.is_mask {
            let indices = file.values.iter().map(|&index| axis.index(index.into()));
            return self.table(indices, "its indices").map(Picks::Table);
        }
        ensure!(
            file.shape[0] == axis.len,
            "the mask has {} elements, and {axis} has {}",
            file.shape[0],
            axis.len
        );
        self.charge(Picks::footprint_of_runs(&file.runs), "the mask")?;
        Ok(Picks::of_runs(&file.runs))
    }

    /// Collects indices with no second copy of them.
    fn table(&self, indices: impl ExactSizeIterator<Item = Result<u64>>, what: &str) -> Result<Arc<[u64]>> {
        self.charge(8 * indices.len() as u64, what)?;
        let mut table: Arc<[u64]> = std::iter::repeat_n(0, indices.len()).collect();
        for (place, index) in Arc::make_mut(&mut table).iter_mut().zip(indices) {
            *place = index?;
        }
        Ok(table)
    }

    fn charge(&self, bytes: u64, what: &str) -> Result<()> {
        self.surroundings.map_or(Ok(()), |it| it.charge.add(bytes, what))
    }
}

pub fn section(view: &View, text: &str) -> Result<View> {
    let text = text.trim().trim_start_matches('(').trim_end_matches(')');
    let items: Vec<_> = text.split_terminator(',').collect();
    ensure!(
        items.len() == view.dims.len(),
        "the section has {} items, and needs one for each axis of {:?}",
        items.len(),
        view.shape()
    );
    let takes =
        items.iter().zip(view.axes()).map(|(item, axis)| parse_section_item(item, axis).map(Take::Picks));
    view.mapped(Mapping::taking(takes.collect::<Result<Vec<_>>>()?))
}

pub fn hyperslab(view: &View, slab: &Hyperslab) -> Result<View> {
    if slab.op != SetOp::Or {
        return Err(
            err!("`op` has nothing to act on in a lone hyperslab").cure("list several under `hyperslabs`")
        );
    }
    view.mapped(Mapping::taking(blocks(view, slab)?.into_iter().map(|blocks| Take::Picks(blocks.picks()))))
}

pub fn hyperslabs(view: &View, slabs: &[At<Hyperslab>]) -> Result<View> {
    let slabs = slabs.iter().map(|slab| slab.with(|slab| Ok((slab.op, blocks(view, slab)?))));
    at_offsets(view, hyperslab::combine(view.shape(), &slabs.collect::<Result<Vec<_>>>()?)?)
}

fn blocks(view: &View, slab: &Hyperslab) -> Result<Vec<Blocks>> {
    let ones = vec![1; view.dims.len()];
    let (stride, block) = (slab.stride.as_ref().unwrap_or(&ones), slab.block.as_ref().unwrap_or(&ones));
    for (key, values) in
        [("offset", &slab.offset), ("count", &slab.count), ("stride", stride), ("block", block)]
    {
        ensure!(
            values.len() == ones.len(),
            "`{key}` is {values:?}, and needs a number for each axis of {:?}",
            view.shape()
        );
    }
    let axes = view.axes().map(|axis| {
        let n = axis.number;
        let blocks =
            Blocks { offset: slab.offset[n], count: slab.count[n], stride: stride[n], block: block[n] };
        blocks.check(axis.len).context(|| format!("on {axis}, which has {} elements", axis.len))?;
        Ok(blocks)
    });
    axes.collect()
}

/// The elements at these C-order offsets, as one axis.
fn at_offsets(view: &View, offsets: Picks) -> Result<View> {
    view.reshaped(vec![view.node.element_count()])?.along(0, Take::Picks(offsets))
}
