//! `concat` and `stack`, of files and of views alike.

use std::sync::Arc;

use super::coordinates::JoinCheck;
use super::{View, axis_number};
use crate::config::{At, AxisName};
use crate::index::checked_len;
use crate::index::mapping::Take;
use crate::index::picks::Picks;
use crate::index::run::{Run, cell_between, edges_of};
use crate::meaning::Meaning;
use crate::plan::{Cut, Node, Plan, Sharing};
use crate::{Result, bail, ensure, err};

/// Enough of a join to plan for telling whether its parts share chunks.
const TRIAL_ENTRIES: u64 = 50_000;

pub enum Joining<'a> {
    Concat(&'a At<AxisName>),
    Stack(&'a At<AxisName>),
}

impl<'a> Joining<'a> {
    pub fn of(concat: &'a Option<At<AxisName>>, stack: &'a Option<At<AxisName>>) -> Result<Option<Self>> {
        match (concat, stack) {
            (Some(_), Some(stack)) => {
                Err(stack.blame(err!("`concat` and `stack` are both set").cure("keep one")))
            }
            _ => Ok(concat.as_ref().map(Self::Concat).or(stack.as_ref().map(Self::Stack))),
        }
    }

    /// Joins named parts. `may_share` says that they may be views of the same chunks, and `check`
    /// that they must line up.
    pub fn join(&self, mut parts: Vec<(String, View)>, may_share: bool, check: bool) -> Result<View> {
        View::widen_alike(parts.iter_mut().map(|(_, part)| part));
        let Some((first_name, first)) = parts.first().cloned() else { bail!("there is nothing to join") };
        let (axis, new_name) = match self {
            Self::Concat(axis) => axis.with(|axis| {
                // Editions of one product may have other names for it.
                let named = parts.iter().find_map(|(_, part)| part.find_axis(axis).ok());
                Ok((
                    named
                        .filter(|&axis| axis < first.dims.len())
                        .map_or_else(|| first.find_axis(axis), Ok)?,
                    None,
                ))
            })?,
            Self::Stack(axis) => axis.with(|axis| match axis {
                AxisName::Number(number) => Ok((axis_number(*number, first.dims.len() + 1)?, None)),
                AxisName::Name(name) if first.dims.contains(&Some(name.clone())) => {
                    Err(err!("`stack` adds an axis, and there is one named {name:?}")
                        .cure("use `concat` to join along it"))
                }
                AxisName::Name(name) => Ok((0, Some(name.clone()))),
            })?,
        };
        let stacks = matches!(self, Self::Stack(_));
        for (name, part) in &parts {
            check_fit((&first_name, &first), (name, part), (!stacks).then_some(axis))?;
        }
        if stacks {
            for (_, part) in &mut parts {
                *part = part.along(axis, Take::NewAxis)?;
            }
        }

        let mut joined = parts[0].1.clone();
        let nodes: Vec<_> = parts.iter().map(|(_, part)| part.node.clone()).collect();
        joined.parts = Some((axis, nodes.iter().map(|node| node.shape[axis]).collect()));
        joined.node = Node::join(axis, nodes.clone(), Sharing::Nothing);
        checked_len(joined.shape(), joined.node.element.size())?;
        joined.coordinates = JoinCheck { parts: &parts, axis, stacks, is_on: check }.coordinates()?;
        if may_share && shares_chunks(&joined.node) {
            joined.node = Node::join(axis, nodes, Sharing::Chunks);
        }
        // A part whose packing the config has left open keeps it open for the join.
        let is_open = parts.iter().any(|(_, part)| {
            part.unpack.is_none() && (part.packed_by().is_some() || part.meaning.valid.value.is_some())
        });
        let mut decided = parts.iter().filter_map(|(_, part)| part.unpack);
        joined.unpack =
            decided.next().map(|first| first && decided.all(|unpack| unpack)).filter(|_| !is_open);
        if new_name.is_some() {
            Arc::make_mut(&mut joined.dims)[axis] = new_name;
        }
        let meanings = Vec::from_iter(parts.iter().map(|(_, part)| &*part.meaning));
        joined.set_meaning(Meaning::of_join(&meanings, joined.node.element, axis));
        Arc::make_mut(&mut joined.attributes)
            .retain(|key, value| parts.iter().all(|(_, part)| part.attributes.get(key) == Some(value)));
        Ok(joined)
    }
}

/// `free_axis` is the one on which the parts may differ in length.
fn check_fit(
    (first_name, first): (&str, &View),
    (name, part): (&str, &View),
    free_axis: Option<usize>,
) -> Result<()> {
    let cannot = format_args!("cannot join {name} to {first_name}");
    let is_open = [first, part].iter().any(|view| view.unpack.is_none() && view.packed_by().is_some());
    if is_open && let Some(attribute) = first.meaning.difference(&part.meaning, first.node.element, free_axis)
    {
        return Err(err!("{cannot}: they differ in `{attribute}`").cure(
            "set `unpack = true` to apply each file's own, or `unpack = false` to join the stored values",
        ));
    }
    let (element, expected) = (part.node.element, first.node.element);
    ensure!(element == expected, "{cannot}: it holds {element}, not {expected}");
    let agree = |axis: usize| Some(axis) == free_axis || part.shape()[axis] == first.shape()[axis];
    if part.dims.len() != first.dims.len() || !(0..part.dims.len()).all(agree) {
        let rule = free_axis.map_or("`stack` needs equal shapes".into(), |axis| {
            format!("they may differ only on axis {axis}")
        });
        return Err(err!("{cannot}: its shape is {:?}, against {:?}", part.shape(), first.shape()).cure(rule));
    }
    // Equal lengths would hide that one part has its axes in another order.
    for (axis, dim) in
        part.dims.iter().enumerate().filter(|(axis, dim)| dim.is_some() && **dim != first.dims[*axis])
    {
        if let Some(other) = first.dims.iter().position(|other| other == dim) {
            let dim = dim.as_deref().unwrap_or_default();
            return Err(err!("{cannot}: {dim:?} is its axis {axis}, and the other's axis {other}")
                .cure("transpose one in a view, or give the source `dims`"));
        }
    }
    Ok(())
}

fn shares_chunks(node: &Arc<Node>) -> bool {
    let everything = 0..node.element_count();
    node.coded
        && Plan::new(node, &[everything], Cut::Chunks, TRIAL_ENTRIES).is_ok_and(|plan| plan.revisits_tiles())
}

/// The lengths of a join's parts once a range has been taken along it. A list has no such parts.
pub fn parts_picked(lengths: &Arc<[u64]>, picks: &Picks) -> Option<Arc<[u64]>> {
    let &Picks::Range { start, step, count } = picks else { return None };
    if picks.is_all(lengths.iter().sum()) {
        return Some(lengths.clone());
    }
    let edges = edges_of(lengths.iter().copied());
    let indices = Run::of(0..count).reading(start, step);
    Some(indices.cut(|index| cell_between(&edges, index)).map(|(_, run)| run.count).collect())
}
