//! A source's declaration, from its parts to one value: joined or ragged.

use super::join::Joining;
use super::{Parts, Surroundings, Value, View};
use crate::config::{Ragged, SourceDecl};
use crate::index::mapping::Take;
use crate::index::picks::Picks;
use crate::index::run::edges_of;
use crate::source::conventions::ACTUAL_RANGE;
use crate::{Result, ensure, err};

pub fn resolve_source(decl: &SourceDecl, files: &Parts, surroundings: Surroundings) -> Result<Value> {
    let joining = Joining::of(&decl.concat, &decl.stack)?;
    let mut parts = Vec::from_iter(files.iter().map(|part| (part.leaf.name.clone(), part.view.clone())));
    let ragged = decl.ragged.as_ref().filter(|ragged| !matches!(***ragged, Ragged::Files(false)));
    let view = match (joining, ragged) {
        (None, Some(ragged)) if matches!(**ragged, Ragged::Files(_)) => {
            return ragged.with(|_| items_of_files(parts));
        }
        (Some(joining), _) => decl.path.with(|_| {
            let mut joined = joining.join(parts, false, decl.check.unwrap_or(true))?;
            files.restore_attributes(&mut joined, surroundings).map(|()| joined)
        })?,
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

fn items_of_files(mut parts: Vec<(String, View)>) -> Result<Value> {
    View::widen_alike(parts.iter_mut().map(|(_, view)| view));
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
    surroundings.charge_for_items(lengths.len() as u64)?;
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
