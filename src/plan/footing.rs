//! What one file stands on: the stored arrays that its elements come from, and which parts of them.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::planner::{Reach, reaches};
use super::{Leaf, Node, Step};
use crate::change::{Scope, Tracked};
use crate::index::MAX_AXES;
use crate::index::chunker::{Chunked, Indices};
use crate::index::selection::Allowance;

/// A file whose selections have more lines than this is taken to stand on all of its view's arrays.
const MAX_LINES: u64 = 1 << 14;

pub enum Footing {
    Traced(Vec<Reach>),
    Untraced(Vec<Arc<Tracked>>),
}

impl Footing {
    pub fn of(node: &Arc<Node>, elements: Range<u64>) -> Self {
        match reaches(node, &[elements], &mut Allowance(MAX_LINES)) {
            Ok(reaches) => Self::Traced(reaches),
            Err(_) => Self::Untraced(arrays_beneath(node)),
        }
    }

    /// The same for two files just if they take the same elements of the same arrays in the same
    /// order. So an item stays the file that it was while its source grows around it.
    pub fn digest(&self) -> Option<u64> {
        let Self::Traced(reaches) = self else { return None };
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        reaches.iter().for_each(|reach| {
            (reach.leaf.tracked.id, &reach.selection, &reach.conversions).hash(&mut hasher)
        });
        Some(hasher.finish())
    }

    pub fn scopes(&self) -> Vec<Scope> {
        let whole = |tracked: &Arc<Tracked>| Scope { tracked: tracked.clone(), chunks: None };
        let reaches = match self {
            Self::Untraced(arrays) => return arrays.iter().map(whole).collect(),
            Self::Traced(reaches) => reaches,
        };
        let mut sorted = Vec::from_iter(reaches);
        sorted.sort_by_key(|reach| reach.leaf.tracked.id);
        let scope =
            |reaches: &[&Reach]| Scope { chunks: chunks_of(reaches), ..whole(&reaches[0].leaf.tracked) };
        sorted.chunk_by(|a, b| a.leaf.tracked.id == b.leaf.tracked.id).map(scope).collect()
    }
}

/// The chunks of one array that are reached, if they are fewer than the files that it has served.
fn chunks_of(reaches: &[&Reach]) -> Option<Vec<Indices>> {
    let served = reaches[0].leaf.tracked.files_served() as u64;
    let (mut lines, mut pieces, mut chunks) = (Allowance(served), Allowance(served), Vec::new());
    for Reach { leaf, selection, .. } in reaches {
        let Leaf { array, .. } = &**leaf;
        let chunked = Chunked::new(selection, &array.grid, &[u64::MAX; MAX_AXES], &mut lines).ok()?;
        pieces.spend(chunked.piece_count()).ok()?;
        chunks.extend((0..chunked.piece_count()).map(|number| chunked.piece(number).chunk(&array.grid)));
    }
    Some(chunks)
}

/// Views that join themselves have many paths to each node, so a shared one is visited once.
fn arrays_beneath(node: &Arc<Node>) -> Vec<Arc<Tracked>> {
    let (mut arrays, mut pending) = (Vec::new(), vec![node]);
    let mut visited = HashSet::with_hasher(foldhash::fast::FixedState::default());
    while let Some(node) = pending.pop() {
        if !visited.insert(Arc::as_ptr(node)) {
            continue;
        }
        match &node.step {
            Step::Leaf(leaf) => arrays.push(leaf.tracked.clone()),
            Step::Join(join) => pending.extend(&join.parts),
            Step::Map { inner, .. } | Step::Reshape(inner) | Step::Convert(inner, _) => pending.push(inner),
        }
    }
    arrays
}
