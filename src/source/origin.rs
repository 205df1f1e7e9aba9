//! The way back to an array's file, and to the coordinate arrays that lie beside it there.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use super::open::{Input, Opener, member};
use super::{Container, Describe, Member};
use crate::error::{ErrorKind, contain_panic};
use crate::store::{Location, Store, Verdict, Watch};
use crate::{Result, err};

/// An append lengthens an array and its coordinates one after the other, and takes about this at most.
const APPEND_TIME: Duration = Duration::from_millis(500);

/// Where an array came from. It holds nothing open, and no metadata that the array does not.
#[derive(Clone)]
pub struct Origin {
    opener: Arc<Opener>,
    /// Watched along with the array's own metadata.
    store: Store,
    file: Location,
    dataset: String,
    kept: Option<Arc<dyn Container>>,
}

/// An array's file, while it is open.
pub struct Neighbours {
    pub origin: Origin,
    container: Arc<dyn Container>,
    /// The groups that enclose what was opened, from the nearest up.
    above: OnceCell<Vec<(Location, Box<dyn Container>)>>,
}

impl Origin {
    pub fn reopen(&self) -> Result<Neighbours> {
        let container =
            self.kept.clone().map_or_else(|| self.opener.container(&self.file, &self.store), Ok)?;
        Ok(Neighbours { origin: self.clone(), container, above: OnceCell::new() })
    }

    pub fn watch(&self) -> Option<Arc<Watch>> {
        self.store.watch().cloned()
    }

    fn has_changed(&self) -> bool {
        self.store.watch().is_some_and(|watch| watch.check(&self.store, true) == Verdict::Changed)
    }

    pub fn is_remote(&self) -> bool {
        self.file.is_remote()
    }
}

impl Neighbours {
    pub(super) fn new(
        opener: &Arc<Opener>,
        store: &Store,
        file: &Location,
        dataset: &str,
        container: &Arc<dyn Container>,
    ) -> Self {
        let kept = container.is_held_by_its_arrays().then(|| container.clone());
        let origin = Origin {
            opener: opener.clone(),
            store: store.clone(),
            file: file.clone(),
            dataset: dataset.into(),
            kept,
        };
        Self { origin, container: container.clone(), above: OnceCell::new() }
    }

    /// The nearest array of one axis that has a dimension's name and length, in the array's own
    /// group or one above it. `id` is as in [`Array::dim_ids`](super::Array::dim_ids).
    pub fn coordinates(&self, dim: &str, id: Option<u64>, len: u64) -> Result<Option<(Member, Describe)>> {
        if ["", ".", ".."].contains(&dim) || dim.contains('/') {
            return Ok(None);
        }
        let is_of_dim = |(Member { array, .. }, _): &(Member, Describe)| {
            array.dims.len() == 1
                && array.dims[0].as_ref().is_none_or(|own| own == dim)
                && array.dim_ids[0].zip(id).is_none_or(|(own, id)| own == id)
        };
        let mut is_out_of_step = false;
        for found in self.named(dim, &self.origin.dataset) {
            let Some(found) = found?.filter(is_of_dim) else { continue };
            // It may have grown, with the array, since that was described.
            let own = found.0.array.grid.shape()[0];
            if own == len || (own > len && self.origin.has_changed()) {
                return Ok(Some(found));
            }
            let age = found.0.array.anchor.stamp().changed.and_then(|time| time.elapsed().ok());
            is_out_of_step |= !self.origin.is_remote() && age.is_some_and(|age| age < APPEND_TIME);
        }
        if is_out_of_step {
            return Err(
                err!("the coordinates of {dim:?} are not of its length, {len}").of_kind(ErrorKind::Changing)
            );
        }
        Ok(None)
    }

    /// The array of this name in the same group, or else in the one where the array is called `own_name`.
    pub fn beside(&self, name: &str, own_name: &str) -> Result<Option<(Member, Describe)>> {
        let beside = |dataset: &str| {
            self.named(name, dataset).nth(usize::from(dataset.is_empty())).unwrap_or(Ok(None))
        };
        if let Some(found) = beside(&self.origin.dataset)? {
            return Ok(Some(found));
        }
        self.container.home_of(&self.origin.dataset, own_name)?.map_or(Ok(None), |home| beside(&home))
    }

    /// What has this name in each group, from that of `dataset` up.
    fn named(&self, name: &str, dataset: &str) -> impl Iterator<Item = Result<Option<(Member, Describe)>>> {
        let Origin { file, opener, .. } = &self.origin;
        let look = move |container: &dyn Container, file: &Location, path: String| {
            let found = contain_panic(|| member(container, file, &path))?;
            Ok(found.map(|found| (found, opener.describer(Input::File(file.clone()), path, false))))
        };
        let groups = dataset.rmatch_indices('/').map(|(slash, _)| &dataset[..=slash]).chain([""]);
        let within = groups.map(move |group| look(&*self.container, file, format!("{group}{name}")));
        let above = std::iter::once(()).flat_map(|()| self.above());
        within.chain(above.map(move |(folder, group)| look(&**group, folder, name.into())))
    }

    fn above(&self) -> &[(Location, Box<dyn Container>)] {
        self.above.get_or_init(|| {
            std::iter::successors(self.container.parent(), |(_, group)| group.parent()).collect()
        })
    }
}
