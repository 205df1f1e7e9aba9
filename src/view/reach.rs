//! Which parts of the joins beneath a view it draws on. The others' chunks do not cut its grid.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::node::{Join, Node, Step};
use crate::index::reshape;
use crate::index::run::{Run, cell_between};
use crate::index::selection::Allowance;

/// Past this many, every part is taken to be reached.
const MAX_RUNS: u64 = 1_000_000;

/// The numbers of each join's parts. A join that is not listed has all of them reached.
#[derive(Default)]
pub struct Reach(HashMap<*const Join, BTreeSet<usize>>);

impl Reach {
    pub fn of(node: &Node) -> Self {
        let mut reach = Self::default();
        let is_known =
            node.element_count() > 0 && reach.follow(node, &whole(node), &mut Allowance(MAX_RUNS)).is_some();
        if is_known { reach } else { Self::default() }
    }

    pub fn parts<'a>(&'a self, join: &'a Join) -> Box<dyn Iterator<Item = &'a Node> + 'a> {
        match self.0.get(&std::ptr::from_ref(join)) {
            Some(numbers) => Box::new(numbers.iter().map(|&number| &*join.parts[number])),
            None => Box::new(join.parts.iter().map(|part| &**part).filter(|part| part.shape[join.axis] > 0)),
        }
    }

    /// `wanted` has the indices that the view takes on each of the node's axes.
    fn follow(&mut self, node: &Node, wanted: &[Vec<Run>], runs: &mut Allowance) -> Option<()> {
        runs.spend(wanted.iter().map(|axis| axis.len() as u64).sum::<u64>() + 1).ok()?;
        match &node.step {
            Step::Leaf(_) => Some(()),
            Step::Convert(inner, _) => self.follow(inner, wanted, runs),
            Step::Map { inner, mapping, .. } => {
                let only = [Run::of(0..1)];
                let picked = mapping.source_axes.iter().map(|axis| {
                    let positions = axis.view_axis.map_or(&only[..], |axis| &wanted[axis]);
                    let picked = positions.iter().flat_map(|&run| axis.picks.in_order(run));
                    picked.map(|run| runs.spend(1).ok().map(|()| run)).collect()
                });
                self.follow(inner, &picked.collect::<Option<Vec<_>>>()?, runs)
            }
            Step::Reshape(inner) => {
                let mut kept = whole(inner);
                for group in reshape::groups(&node.shape, &inner.shape) {
                    if let (&[new], &[old]) = (&group.new[..], &group.old[..]) {
                        kept[old].clone_from(&wanted[new]);
                    }
                }
                self.follow(inner, &kept, runs)
            }
            Step::Join(join) => {
                let mut by_part = BTreeMap::<_, Vec<_>>::new();
                for (part, run) in
                    wanted[join.axis].iter().flat_map(|run| run.cut(|index| cell_between(&join.edges, index)))
                {
                    runs.spend(1).ok()?;
                    by_part.entry(part).or_default().push(run.relative_to(join.edges[part]));
                }
                self.0.entry(join).or_default().extend(by_part.keys());
                let mut wanted = wanted.to_vec();
                by_part.into_iter().try_for_each(|(part, within)| {
                    wanted[join.axis] = within;
                    self.follow(&join.parts[part], &wanted, runs)
                })
            }
        }
    }
}

fn whole(node: &Node) -> Vec<Vec<Run>> {
    node.shape.iter().map(|&len| vec![Run::of(0..len)]).collect()
}
