//! The new-to-old mapping: the one form of every slice, transpose and squeeze.

use super::picks::Picks;

/// Each source axis is picked along by one view axis, or held at one index. A view axis that no
/// source axis follows has length 1.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub shape: Vec<u64>,
    pub source_axes: Vec<SourceAxis>,
}

#[derive(Clone, Debug)]
pub struct SourceAxis {
    pub picks: Picks,
    /// With none, `picks` has just one index.
    pub view_axis: Option<usize>,
}

/// What a slice does at one place.
#[derive(Clone, Debug)]
pub enum Take {
    /// Picks along the next source axis.
    Picks(Picks),
    /// Holds the next source axis at an index, and drops it.
    Index(u64),
    /// Adds an axis of length 1.
    NewAxis,
}

impl Mapping {
    pub fn taking(takes: impl IntoIterator<Item = Take>) -> Self {
        let mut mapping = Self { shape: Vec::new(), source_axes: Vec::new() };
        for take in takes {
            match take {
                Take::Picks(picks) => {
                    let view_axis = Some(mapping.shape.len());
                    mapping.shape.push(picks.count());
                    mapping.source_axes.push(SourceAxis { picks, view_axis });
                }
                Take::Index(index) => {
                    mapping.source_axes.push(SourceAxis { picks: Picks::one(index), view_axis: None });
                }
                Take::NewAxis => mapping.shape.push(1),
            }
        }
        // A stack holds one for each part.
        mapping.source_axes.shrink_to_fit();
        mapping
    }

    /// Does `take` to one axis, or before it, and leaves the others whole.
    pub fn along(source_shape: &[u64], axis: usize, take: Take) -> Self {
        let mut takes: Vec<_> = source_shape.iter().map(|&len| Take::Picks(Picks::all(len))).collect();
        match take {
            Take::NewAxis => takes.insert(axis, take),
            _ => takes[axis] = take,
        }
        Self::taking(takes)
    }

    /// View axis n is source axis `order[n]`.
    pub fn transposing(source_shape: &[u64], order: &[usize]) -> Self {
        let source_axes = source_shape.iter().enumerate().map(|(axis, &len)| SourceAxis {
            picks: Picks::all(len),
            view_axis: order.iter().position(|&chosen| chosen == axis),
        });
        Self {
            shape: order.iter().map(|&axis| source_shape[axis]).collect(),
            source_axes: source_axes.collect(),
        }
    }

    /// The source axis that follows a view axis.
    pub fn follower(&self, view_axis: usize) -> Option<(usize, &Picks)> {
        let axis = self.source_axes.iter().position(|source| source.view_axis == Some(view_axis))?;
        Some((axis, &self.source_axes[axis].picks))
    }

    pub fn is_identity(&self, source_shape: &[u64]) -> bool {
        self.shape == source_shape
            && (self.source_axes.iter().enumerate()).all(|(axis, source)| {
                source.view_axis == Some(axis) && source.picks.is_all(source_shape[axis])
            })
    }
}
