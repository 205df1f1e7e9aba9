//! A resolved view: a small tree of five kinds of node, with stored arrays at its leaves.

use std::sync::Arc;

use super::band::MapBands;
use super::leaf::Leaf;
use crate::dtype::{Conversion, Element};
use crate::index::mapping::Mapping;
use crate::index::run::edges_of;
use crate::store::Fetchers;

pub struct Node {
    pub shape: Vec<u64>,
    pub element: Element,
    pub step: Step,
    /// Whether any array beneath it is compressed.
    pub coded: bool,
    /// How many paths lead from it to a stored array.
    pub paths: u64,
    /// If any array beneath it is remote, the threads of the first such source.
    pub fetchers: Option<Arc<Fetchers>>,
}

pub enum Step {
    Leaf(Arc<Leaf>),
    Map { inner: Arc<Node>, mapping: Mapping, bands: MapBands },
    Join(Join),
    Reshape(Arc<Node>),
    Convert(Arc<Node>, Arc<Conversion>),
}

pub struct Join {
    pub axis: usize,
    pub parts: Vec<Arc<Node>>,
    pub edges: Vec<u64>,
    pub sharing: Sharing,
}

/// What the parts of a join have in common. Those that draw on the same chunks are best read together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Nothing,
    Chunks,
    /// They are the stretches of one array, in order.
    OneArray,
}

impl Node {
    /// A stored array, as little-endian elements.
    pub fn leaf(leaf: Arc<Leaf>) -> Arc<Self> {
        let (shape, dtype) = (leaf.array.grid.shape(), leaf.array.dtype);
        let (coded, fetchers) = (leaf.is_coded(), leaf.remote.then(|| leaf.tracked.store.fetchers().clone()));
        let node = Arc::new(Self {
            shape,
            element: dtype.element,
            coded,
            fetchers,
            paths: 1,
            step: Step::Leaf(leaf),
        });
        if dtype.big_endian { node.converted(Conversion::Swap(dtype.element)) } else { node }
    }

    /// The parts must agree in their element and their other axes.
    pub fn join(axis: usize, mut parts: Vec<Arc<Self>>, sharing: Sharing) -> Arc<Self> {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let edges = edges_of(parts.iter().map(|part| part.shape[axis]));
        let mut shape = parts[0].shape.clone();
        shape[axis] = edges[parts.len()];
        let coded = parts.iter().any(|part| part.coded);
        let fetchers = parts.iter().find_map(|part| part.fetchers.clone());
        let element = parts[0].element;
        Arc::new(Self {
            shape,
            element,
            coded,
            fetchers,
            paths: parts.iter().map(|part| part.paths).fold(0, u64::saturating_add),
            step: Step::Join(Join { axis, parts, edges, sharing }),
        })
    }

    pub fn mapped(self: &Arc<Self>, mapping: Mapping) -> Arc<Self> {
        if mapping.is_identity(&self.shape) {
            return self.clone();
        }
        let shape = mapping.shape.clone();
        self.above(
            shape,
            self.element,
            Step::Map { inner: self.clone(), mapping, bands: MapBands::default() },
        )
    }

    pub fn reshaped(self: &Arc<Self>, shape: Vec<u64>) -> Arc<Self> {
        let inner = self.before_reshape();
        if inner.shape == shape {
            inner.clone()
        } else {
            self.above(shape, self.element, Step::Reshape(inner.clone()))
        }
    }

    pub fn converted(self: &Arc<Self>, conversion: Conversion) -> Arc<Self> {
        // A reshape stays on top, where it costs nothing.
        let inner = self.before_reshape();
        let (element, conversion) = (conversion.output(), Arc::new(conversion));
        inner
            .above(inner.shape.clone(), element, Step::Convert(inner.clone(), conversion))
            .reshaped(self.shape.clone())
    }

    /// The same elements in the same C order, on the axes that follow the chunks.
    pub fn before_reshape(self: &Arc<Self>) -> &Arc<Self> {
        if let Step::Reshape(inner) = &self.step { inner } else { self }
    }

    pub fn is_remote(&self) -> bool {
        self.fetchers.is_some()
    }

    pub fn element_count(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn byte_count(&self) -> u64 {
        self.element_count() * self.element.size() as u64
    }

    fn above(&self, shape: Vec<u64>, element: Element, step: Step) -> Arc<Self> {
        Arc::new(Self {
            shape,
            element,
            step,
            coded: self.coded,
            paths: self.paths,
            fetchers: self.fetchers.clone(),
        })
    }
}
