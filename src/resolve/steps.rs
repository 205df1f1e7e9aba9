//! A view's declaration, applied step by step to its sources.

use super::join::Joining;
use super::select::{self, Selector};
use super::{Surroundings, Value, View};
use crate::config::{At, Axes, Scalar, Slice, ViewDecl};
use crate::dtype::{Cast, DType, Element};
use crate::error::Context;
use crate::index::complete_shape;
use crate::index::mapping::{Mapping, Take};
use crate::index::picks::Picks;
use crate::index::slice::{Item, parse_slice};
use crate::{Result, bail, ensure, err, present_keys};

/// `inputs` are the values of the names in the view's `source`.
pub fn resolve_view(decl: &ViewDecl, inputs: &[&Value], surroundings: Surroundings) -> Result<Value> {
    let mut selections = present_keys!(decl; slice, sel, section, hyperslab, hyperslabs, points)
        .filter(|(key, _)| *key != "sel" || !matches!(decl.slice.as_deref(), Some(Slice::ByName(_))));
    if let (Some((first, _)), Some((second, place))) = (selections.next(), selections.next()) {
        let error = err!("a view takes one selection, and this has both `{first}` and `{second}`");
        return Err(place.blame(error.cure(select::ONE_AFTER_THE_OTHER)));
    }
    let selector = Selector::new(Some(surroundings));
    let text = match decl.slice.as_deref() {
        Some(Slice::ByPosition(text)) => text.to_string(),
        _ => String::new(),
    };
    let in_slice = |error| decl.slice.iter().fold(error, |error, slice| slice.blame(error));
    let items = parse_slice(&text).map_err(in_slice)?;
    let (value, items) = selector.pick_items(&joined(decl, inputs)?, &items).map_err(in_slice)?;

    let cast = cast(decl, value.element())?;
    let finish = |view: &View| {
        let mut view = selected(decl, view, items, &selector)?;
        view = step(view, &decl.squeeze, squeezed)?;
        view = step(view, &decl.transpose, transposed)?;
        view = step(view, &decl.reshape, |view, shape| {
            view.reshaped(complete_shape(shape, view.node.element_count())?)
        })?;
        let blame =
            |error| present_keys!(decl; missing, dtype).fold(error, |error, (_, key)| key.blame(error));
        view.converted(&cast).map_err(blame)
    };
    Ok(match value {
        Value::Array(view) => Value::Array(finish(&view)?),
        Value::Ragged(_, views) => {
            surroundings.charge_for_items(views.len() as u64)?;
            let views =
                views.iter().enumerate().map(|(n, view)| finish(view).context(|| format!("item {n}")));
            Value::Ragged(cast.to, views.collect::<Result<_>>()?)
        }
    })
}

impl Value {
    /// The array that a slice in a path selects.
    pub fn sliced(&self, text: &str) -> Result<View> {
        let (selector, items) = (Selector::new(None), parse_slice(text)?);
        match selector.pick_items(self, &items)? {
            (Self::Array(view), items) => selector.slice(&view, items),
            _ => bail!("the items are ragged, so the slice must start with the index of one"),
        }
    }
}

fn step<T>(view: View, key: &Option<At<T>>, apply: impl FnOnce(&View, &T) -> Result<View>) -> Result<View> {
    match key {
        Some(key) => key.with(|value| apply(&view, value)),
        None => Ok(view),
    }
}

fn joined(decl: &ViewDecl, inputs: &[&Value]) -> Result<Value> {
    let names = decl.source.as_slice();
    let Some(joining) = Joining::of(&decl.concat, &decl.stack)? else {
        let [only] = inputs else {
            let error = err!("the view has {} sources", inputs.len());
            return Err(decl.source.blame(error.cure("name one, or join them with `concat` or `stack`")));
        };
        return Ok((*only).clone());
    };
    decl.source.with(|_| {
        let parts = names.iter().zip(inputs).map(|(name, input)| match input {
            Value::Array(view) => Ok((name.clone(), view.clone())),
            Value::Ragged(..) => bail!("{name:?} is ragged, and only arrays can be joined"),
        });
        joining.join(parts.collect::<Result<_>>()?, true, decl.check.unwrap_or(true)).map(Value::Array)
    })
}

fn selected(decl: &ViewDecl, view: &View, items: &[Item], selector: &Selector) -> Result<View> {
    let mut view = step(view.clone(), &decl.slice, |view, slice| match slice {
        Slice::ByName(items) => selector.by_name(view, items, decl.sel.as_deref()),
        Slice::ByPosition(_) => selector.slice(view, items),
    })?;
    if decl.slice.is_none() {
        view = step(view, &decl.sel, |view, sel| selector.by_name(view, &<_>::default(), Some(sel)))?;
    }
    view = step(view, &decl.section, |view, text| select::section(view, text))?;
    view = step(view, &decl.hyperslab, select::hyperslab)?;
    view = step(view, &decl.hyperslabs, |view, slabs| select::hyperslabs(view, slabs))?;
    step(view, &decl.points, |view, points| selector.points(view, points))
}

fn squeezed(view: &View, axes: &Axes) -> Result<View> {
    let dropped: Vec<_> = match axes {
        Axes::All(all) => view.axes().filter(|axis| *all && axis.len == 1).map(|axis| axis.number).collect(),
        Axes::These(axes) => axes.iter().map(|axis| view.find_axis(axis)).collect::<Result<_>>()?,
    };
    let takes = view.axes().map(|axis| match (dropped.contains(&axis.number), axis.len) {
        (false, len) => Ok(Take::Picks(Picks::all(len))),
        (true, 1) => Ok(Take::Index(0)),
        (true, len) => bail!("cannot squeeze {axis}, which has {len} elements and not 1"),
    });
    view.mapped(Mapping::taking(takes.collect::<Result<Vec<_>>>()?))
}

fn transposed(view: &View, axes: &Axes) -> Result<View> {
    let order: Vec<_> = match axes {
        Axes::All(true) => return view.reversed(),
        Axes::All(false) => return Ok(view.clone()),
        Axes::These(axes) => axes.iter().map(|axis| view.find_axis(axis)).collect::<Result<_>>()?,
    };
    let rank = view.dims.len();
    let each_once = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    ensure!(each_once, "`transpose` must name each of the {rank} axes once, and it names {order:?}");
    view.transposed(&order)
}

fn cast(decl: &ViewDecl, from: Element) -> Result<Cast> {
    let missing = decl.missing.as_ref().map(|missing| missing.with(Scalar::number)).transpose()?;
    let mut cast = Cast { clamp: decl.clamp, missing, ..Cast::new(from, from) };
    if let Some((key, place)) = present_keys!(decl; scale, shift).next() {
        if decl.dtype.is_none() {
            return Err(
                place.blame(err!("`{key}` needs `dtype`").cure("say what type the scaled values have"))
            );
        }
        cast.scale_and_shift =
            Some((*decl.scale.as_deref().unwrap_or(&1.0), *decl.shift.as_deref().unwrap_or(&0.0)));
    }
    if let Some(dtype) = &decl.dtype {
        cast.to = dtype.with(|text| text.parse::<DType>())?.element;
    }
    present_keys!(decl; dtype, missing).try_for_each(|(_, place)| place.with(|()| cast.check()))?;
    Ok(cast)
}
