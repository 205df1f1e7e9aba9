//! A source's declaration, from its stored arrays to one value: unpacked, joined or ragged.

use std::mem::take;
use std::sync::Arc;

use bytesize::ByteSize;

use super::coordinates::StoredAxes;
use super::join::Joining;
use super::packing::{ACTUAL_RANGE, honour_unsigned};
use super::{Leaf, Node, Surroundings, Value, View};
use crate::config::{Absent, Ragged, SourceDecl};
use crate::error::Context;
use crate::index::mapping::Take;
use crate::index::picks::Picks;
use crate::index::run::edges_of;
use crate::source::{self, Member, Opened};
use crate::{Result, ensure, err};

pub fn resolve_source(decl: &SourceDecl, surroundings: Surroundings) -> Result<Value> {
    let joining = Joining::of(&decl.concat, &decl.stack)?;
    let check = decl.check.unwrap_or(true);
    let is_checked = check && joining.is_some();
    let mut parts = source::open(decl, surroundings.store, surroundings.folder, |opened| {
        let name = opened.member.name.clone();
        let view = member_view(decl, opened, surroundings, is_checked).context(|| &name)?;
        Ok((name, view))
    })?;

    let ragged = decl.ragged.as_ref().filter(|ragged| !matches!(***ragged, Ragged::Files(false)));
    let view = match (joining, ragged) {
        (None, Some(ragged)) if matches!(**ragged, Ragged::Files(_)) => {
            return ragged.with(|_| items_of_files(parts));
        }
        (Some(joining), _) => decl.path.with(|_| joining.join(parts, false, check))?,
        (None, _) if parts.len() == 1 => parts.remove(0).1,
        (None, _) => {
            let error =
                err!("the source has {} arrays: {}, {} and so on", parts.len(), parts[0].0, parts[1].0);
            return Err(decl
                .path
                .blame(error.cure("join them with `concat` or `stack`, or set `ragged = true`")));
        }
    };
    let Some(ragged) = ragged else { return Ok(Value::Array(view)) };
    ragged.with(|ragged| match ragged {
        Ragged::Files(_) => {
            Err(err!("`ragged = true` keeps the files apart").cure("remove it, or `concat` and `stack`"))
        }
        Ragged::Lengths(lengths) => items_of_lengths(&view, lengths, surroundings),
        Ragged::LengthsFile(reference) => {
            let file = surroundings.index_file(reference)?;
            let sound = file.shape.len() == 1 && !file.is_mask && file.values.iter().all(|&len| len >= 0);
            ensure!(sound, "{reference} must hold one row of lengths, none of them negative");
            items_of_lengths(&view, bytemuck::cast_slice(&file.values), surroundings)
        }
    })
}

/// `is_checked` says that the members are to be checked against each other.
fn member_view(
    decl: &SourceDecl,
    opened: Opened,
    surroundings: Surroundings,
    is_checked: bool,
) -> Result<View> {
    let Opened { mut member, neighbours, is_alone } = opened;
    if decl.absent == Absent::Error {
        member.array.fill = None;
    }
    let mut view = View::stored(member, surroundings.memory)?;
    let own_dims = view.dims.clone();
    if let Some(dims) = &decl.dims {
        view.dims = dims.with(|dims| {
            let (count, shape) = (dims.len(), view.shape());
            ensure!(count == shape.len(), "`dims` has {count} names, and the shape is {shape:?}");
            Ok(dims.iter().cloned().map(Some).collect())
        })?;
    }
    if let Some(neighbours) = neighbours.filter(|_| view.dims.iter().any(Option::is_some)) {
        let dims = view.axes().zip(&*own_dims).map(|(axis, own)| (own.as_deref().or(axis.name), axis.len));
        let dims = dims.map(|(name, len)| (name.map(String::from), len)).collect();
        view.coordinates =
            StoredAxes::coordinates(&neighbours, dims, surroundings.engine, is_checked && !is_alone);
    }
    view.unpacked(decl.unpack.as_deref().copied())
}

impl View {
    /// An array as its file has it.
    pub(super) fn stored(Member { name, mut array, .. }: Member, memory: u64) -> Result<Self> {
        honour_unsigned(&mut array);
        let coordinates = vec![None; array.dims.len()].into();
        let (dims, attributes) = (take(&mut array.dims).into(), Arc::new(take(&mut array.attributes)));
        let leaf = Leaf::new(name, array);
        if leaf.is_coded() && leaf.tile_bytes > memory / 4 {
            let (chunk, memory) = (ByteSize(leaf.tile_bytes), ByteSize(memory));
            return Err(err!(
                "a compressed chunk decodes to {chunk}, past the limit of a quarter of `memory` ({memory})"
            )
            .cure("raise `memory` under [mount], or store smaller chunks"));
        }
        Ok(Self { node: Node::leaf(leaf), dims, coordinates, attributes, parts: None, packed_by: None })
    }
}

fn items_of_files(parts: Vec<(String, View)>) -> Result<Value> {
    let (first_name, element) = (&parts[0].0, parts[0].1.node.element);
    for (name, view) in &parts {
        ensure!(
            view.node.element == element,
            "{name} holds {}, and {first_name} holds {element}",
            view.node.element
        );
    }
    Ok(Value::Ragged(element, parts.into_iter().map(|(_, view)| view).collect()))
}

fn items_of_lengths(view: &View, lengths: &[u64], surroundings: Surroundings) -> Result<Value> {
    surroundings.check_room_for_items(lengths.len() as u64)?;
    let edges = edges_of(lengths.iter().copied());
    let total = edges[lengths.len()];
    ensure!(
        view.shape().first() == Some(&total),
        "the lengths add up to {total}, and the shape is {:?}",
        view.shape()
    );
    let mut view = View { parts: None, ..view.clone() };
    // Done once here, so that the items share their attributes.
    view.forget_attributes(&[ACTUAL_RANGE]);
    let items = edges
        .iter()
        .zip(lengths)
        .map(|(&start, &len)| view.along(0, Take::Picks(Picks::range(start, 1, len))));
    Ok(Value::Ragged(view.node.element, items.collect::<Result<_>>()?))
}
