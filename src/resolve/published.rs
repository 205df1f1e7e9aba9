//! A view as its files show it: in their order and byte order, and cut into items.

use std::ops::Range;
use std::sync::Arc;

use super::{Surroundings, Value, View};
use crate::config::{Order, ViewDecl};
use crate::dtype::{Conversion, DType};
use crate::engine::Stream;
use crate::index::checked_len;
use crate::index::mapping::{Mapping, Take};
use crate::index::run::edges_of;
use crate::plan::{Node, Sharing};
use crate::{Result, bail};

pub struct Published {
    pub dtype: DType,
    pub order: Order,
    header: Vec<u8>,
    has_header: bool,
    items: Items,
    /// Every item's elements, one item after another, so that they share windows and scans. It is
    /// missing only where there are no items.
    pub stream: Option<Arc<Stream>>,
}

enum Items {
    One(View),
    Split(View, usize),
    /// With the element at which each starts.
    Ragged(Arc<[View]>, Vec<u64>),
}

/// The array that one set of files shows.
pub struct Item<'a> {
    pub view: View,
    pub dtype: DType,
    pub order: Order,
    /// What the user puts before the elements in raw files.
    pub header: &'a [u8],
    pub stream: &'a Arc<Stream>,
    pub bytes: Range<u64>,
}

impl Published {
    pub fn plain(value: &Value) -> Result<Self> {
        Self::new(value, None, Order::C, false)
    }

    pub fn declared(value: &Value, decl: &ViewDecl, surroundings: Surroundings) -> Result<Self> {
        let split = decl.split.as_ref().map(|split| {
            split.with(|axis| match value {
                Value::Array(view) => view.find_axis(axis),
                Value::Ragged(..) => bail!("the view is ragged, so it is split into items already"),
            })
        });
        let dtype = decl.dtype.as_ref().map(|dtype| dtype.parse::<DType>()).transpose()?;
        let header =
            decl.header.as_ref().map(|header| header.with(|reference| surroundings.side_file(reference)));
        let published =
            Self::new(value, split.transpose()?, decl.order, dtype.is_some_and(|dtype| dtype.big_endian))?;
        Ok(Self {
            has_header: header.is_some(),
            header: header.transpose()?.unwrap_or_default(),
            ..published
        })
    }

    fn new(value: &Value, split: Option<usize>, order: Order, big_endian: bool) -> Result<Self> {
        let in_file_order = |view: &View| {
            let mut axes: Vec<_> = (0..view.dims.len()).filter(|&axis| Some(axis) != split).collect();
            if order == Order::F {
                axes.reverse();
            }
            view.node
                .mapped(Mapping::transposing(view.shape(), &Vec::from_iter(split.into_iter().chain(axes))))
        };
        let (items, node) = match (value, split) {
            (Value::Array(view), None) => (Items::One(view.clone()), Some(in_file_order(view))),
            (Value::Array(view), Some(axis)) => (Items::Split(view.clone(), axis), Some(in_file_order(view))),
            (Value::Ragged(element, views), _) => {
                let edges = edges_of(views.iter().map(|view| view.node.element_count()));
                checked_len(&edges[views.len()..], element.size())?;
                let flat =
                    views.iter().map(|view| in_file_order(view).reshaped(vec![view.node.element_count()]));
                (
                    Items::Ragged(views.clone(), edges),
                    (!views.is_empty()).then(|| Node::join(0, flat.collect(), Sharing::Nothing)),
                )
            }
        };
        let dtype = DType::new(value.element(), big_endian);
        let node =
            node.map(
                |node| if dtype.big_endian { node.converted(Conversion::Swap(dtype.element)) } else { node },
            );
        Ok(Self { dtype, order, header: Vec::new(), has_header: false, items, stream: node.map(Stream::new) })
    }

    pub fn has_header(&self) -> bool {
        self.has_header
    }

    /// How many items there are, if the view is ragged or split.
    pub fn item_count(&self) -> Option<u64> {
        match &self.items {
            Items::One(_) => None,
            Items::Split(view, axis) => Some(view.shape()[*axis]),
            Items::Ragged(views, _) => Some(views.len() as u64),
        }
    }

    pub fn byte_count(&self) -> u64 {
        self.stream.as_ref().map_or(0, |stream| stream.node.byte_count())
    }

    /// Whether its items may differ in shape.
    pub fn is_ragged(&self) -> bool {
        matches!(self.items, Items::Ragged(..))
    }

    /// A view that is neither ragged nor split is its own item 0.
    pub fn item(&self, number: u64) -> Result<Option<Item<'_>>> {
        let Some(stream) = self.stream.as_ref().filter(|_| number < self.item_count().unwrap_or(1)) else {
            return Ok(None);
        };
        let (view, first) = match &self.items {
            Items::One(view) => (view.clone(), 0),
            Items::Split(view, axis) => (
                view.along(*axis, Take::Index(number))?,
                view.node.element_count() / view.shape()[*axis] * number,
            ),
            Items::Ragged(views, edges) => (views[number as usize].clone(), edges[number as usize]),
        };
        let start = first * self.dtype.size() as u64;
        let bytes = start..start + view.node.byte_count();
        Ok(Some(Item { view, dtype: self.dtype, order: self.order, header: &self.header, stream, bytes }))
    }
}

impl Item<'_> {
    /// The lengths of the axes, from the one that varies fastest in the file.
    pub fn fastest_first(&self) -> Vec<u64> {
        let mut shape = self.view.shape().to_vec();
        if self.order == Order::C {
            shape.reverse();
        }
        shape
    }
}
