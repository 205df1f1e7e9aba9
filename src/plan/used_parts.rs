//! Which parts of the joins beneath a view it draws on. The others' chunks do not cut its grid.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::node::{Join, Node, Step};
use crate::index::reshape;
use crate::index::run::{Run, cell_between};
use crate::index::selection::Allowance;

/// Past this many, every part is taken to be reached.
const MAX_RUNS: u64 = 400_000;

/// The indices that the view takes on each of a node's axes.
type Wanted = Vec<Vec<Run>>;

/// The numbers of each join's parts. A join that is not listed has all of them reached.
#[derive(Default)]
pub struct UsedParts(HashMap<*const Join, BTreeSet<usize>>);

impl UsedParts {
    pub fn of(node: &Node) -> Self {
        // A list and not recursion, since a tree may be deeper than the stack has room for.
        let (mut reach, mut runs) = (Self::default(), Allowance(MAX_RUNS));
        let mut pending = Vec::from_iter((node.element_count() > 0).then(|| (node, whole(node))));
        while let Some((node, wanted)) = pending.pop() {
            let Some(beneath) = reach.follow(node, wanted, &mut runs) else { return Self::default() };
            pending.extend(beneath);
        }
        reach
    }

    pub fn parts<'a>(&'a self, join: &'a Join) -> Box<dyn Iterator<Item = &'a Node> + 'a> {
        match self.0.get(&std::ptr::from_ref(join)) {
            Some(numbers) => Box::new(numbers.iter().map(|&number| &*join.parts[number])),
            None => Box::new(join.parts.iter().map(|part| &**part).filter(|part| part.shape[join.axis] > 0)),
        }
    }

    /// What is wanted of the nodes just beneath this one, or `None` once the allowance is spent.
    fn follow<'a>(
        &mut self,
        node: &'a Node,
        wanted: Wanted,
        runs: &mut Allowance,
    ) -> Option<Vec<(&'a Node, Wanted)>> {
        let cost = wanted.iter().map(|axis| axis.len() as u64).sum::<u64>() + 1;
        runs.spend(cost).ok()?;
        Some(match &node.step {
            Step::Leaf(_) => Vec::new(),
            Step::Convert(inner, _) => vec![(inner, wanted)],
            Step::Map { inner, mapping, .. } => {
                let only = [Run::of(0..1)];
                let picked = mapping.source_axes.iter().map(|axis| {
                    let positions = axis.view_axis.map_or(&only[..], |axis| &wanted[axis]);
                    let picked = positions.iter().flat_map(|&run| axis.picks.in_order(run));
                    picked.map(|run| runs.spend(1).ok().map(|()| run)).collect()
                });
                vec![(inner, picked.collect::<Option<_>>()?)]
            }
            Step::Reshape(inner) => {
                let mut kept = whole(inner);
                for group in reshape::groups(&node.shape, &inner.shape) {
                    if let (&[new], &[old]) = (&group.new[..], &group.old[..]) {
                        kept[old].clone_from(&wanted[new]);
                    }
                }
                vec![(inner, kept)]
            }
            Step::Join(join) => {
                let (mut others, mut by_part) = (wanted, BTreeMap::<_, Wanted>::new());
                let along = std::mem::take(&mut others[join.axis]);
                let cost = cost - along.len() as u64;
                for (part, run) in
                    along.iter().flat_map(|run| run.cut(|index| cell_between(&join.edges, index)))
                {
                    runs.spend(if by_part.contains_key(&part) { 1 } else { cost }).ok()?;
                    let wanted = by_part.entry(part).or_insert_with(|| others.clone());
                    wanted[join.axis].push(run.relative_to(join.edges[part]));
                }
                self.0.entry(join).or_default().extend(by_part.keys());
                by_part.into_iter().map(|(part, wanted)| (&*join.parts[part], wanted)).collect()
            }
        })
    }
}

fn whole(node: &Node) -> Wanted {
    node.shape.iter().map(|&len| vec![Run::of(0..len)]).collect()
}
