//! Takes a selection of a reshaped array back to the axes that it had before.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::c_strides;
use super::run::Run;
use super::selection::{Allowance, Line, Selection, Strand, TooLarge};

/// New axes and old axes that hold the same elements. Axes of length 1 are in no group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub new: Vec<usize>,
    pub old: Vec<usize>,
}

/// The smallest groups into which a reshape falls. An array with no elements has none.
pub fn groups(new_shape: &[u64], old_shape: &[u64]) -> Vec<Group> {
    if new_shape.contains(&0) {
        return Vec::new();
    }
    let mut old_axes = (0..old_shape.len()).filter(|&axis| old_shape[axis] > 1);
    let (mut groups, mut group) = (Vec::new(), Group::default());
    let (mut new_len, mut old_len) = (1, 1);
    for axis in (0..new_shape.len()).filter(|&axis| new_shape[axis] > 1) {
        group.new.push(axis);
        new_len *= new_shape[axis];
        while old_len < new_len {
            let axis = old_axes.next().expect("both shapes have as many elements");
            group.old.push(axis);
            old_len *= old_shape[axis];
        }
        if old_len == new_len {
            groups.push(std::mem::take(&mut group));
        }
    }
    groups
}

/// The same elements, by their indices in `old_shape`.
pub fn undo(
    mut selection: Selection,
    new_shape: &[u64],
    old_shape: &[u64],
    allowance: &mut Allowance,
) -> Result<Vec<Selection>, TooLarge> {
    selection.strands.iter_mut().for_each(|strand| strand.retain_axes(|axis| new_shape[axis] > 1));
    let (mut settled, tied): (Vec<_>, Vec<_>) =
        selection.strands.into_iter().partition(|strand| strand.axes.is_empty());
    let lone_axes = (0..old_shape.len()).filter(|&axis| old_shape[axis] == 1);
    settled.extend(lone_axes.map(|axis| Strand::single(axis, Run::single(0))));

    let mut selections = vec![Selection { strands: settled }];
    for group in tie(groups(new_shape, old_shape), &tied) {
        let strands = tied.iter().filter(|strand| group.new.contains(&strand.axes[0]));
        let (lines, row) = (
            strands.clone().map(|strand| strand.lines.len() as u64).sum::<u64>(),
            old_shape[group.old[group.old.len() - 1]],
        );
        let offsets = flatten(strands, &group.new, new_shape, row, allowance)?;
        allowance.refund(lines);
        let choices = unflatten(offsets, &group.old, old_shape, allowance)?;
        allowance.spend((selections.len() * choices.len()) as u64)?;
        let both =
            |a: &Selection, b: &Selection| Selection { strands: [&a.strands[..], &b.strands].concat() };
        selections = selections.iter().flat_map(|a| choices.iter().map(move |b| both(a, b))).collect();
    }
    Ok(selections)
}

/// Merges the groups that one strand spans.
fn tie(mut groups: Vec<Group>, strands: &[Arc<Strand>]) -> Vec<Group> {
    for strand in strands.iter().filter(|strand| strand.axes.len() > 1) {
        let mut merged = Group::default();
        for group in groups.extract_if(.., |group| group.new.iter().any(|axis| strand.axes.contains(axis))) {
            merged.new.extend(group.new);
            merged.old.extend(group.old);
        }
        merged.new.sort_unstable();
        merged.old.sort_unstable();
        groups.push(merged);
    }
    groups
}

fn lengths(axes: &[usize], shape: &[u64]) -> Vec<u64> {
    axes.iter().map(|&axis| shape[axis]).collect()
}

/// The product of the strands, as C-order offsets over `axes`, in runs that suit old rows of `row`.
fn flatten<'a>(
    strands: impl Iterator<Item = &'a Arc<Strand>>,
    axes: &[usize],
    shape: &[u64],
    row: u64,
    allowance: &mut Allowance,
) -> Result<Vec<Run>, TooLarge> {
    let strides = c_strides(&lengths(axes, shape));
    let stride_of =
        |axis: &usize| strides[axes.binary_search(axis).expect("the group has the strand's axes")];
    let mut factors: Vec<Vec<Run>> = strands
        .map(|strand| {
            let strides: Vec<_> = strand.axes.iter().map(stride_of).collect();
            strand.lines.iter().map(|line| line.flatten(&strides)).collect()
        })
        .collect();
    factors.sort_by_key(|runs| std::cmp::Reverse(runs[0].dest_step));

    let mut product = factors.pop().expect("each axis has a strand");
    while let Some(factor) = factors.pop() {
        let inner_runs = std::mem::take(&mut product);
        for (outer, inner) in
            factor.iter().flat_map(|outer| inner_runs.iter().map(move |inner| (*outer, *inner)))
        {
            let sum = |long: Run, short: Run| Run {
                source: long.source + short.source,
                dest: long.dest + short.dest,
                ..long
            };
            if outer.step == inner.step.wrapping_mul(inner.count as i64)
                && outer.dest_step == inner.dest_step.wrapping_mul(inner.count)
            {
                allowance.spend(1)?;
                product.push(Run { count: outer.count * inner.count, ..sum(inner, outer) });
            } else {
                let lines = |long: Run, short: Run| short.count.saturating_mul(long.table_cuts(row).0);
                let (long, short) =
                    if lines(outer, inner) < lines(inner, outer) { (outer, inner) } else { (inner, outer) };
                allowance.spend(short.count)?;
                product.extend((0..short.count).map(|n| sum(long, short.part(n, 1))));
            }
        }
    }
    Ok(product)
}

/// C-order offsets over `axes`, as selections on those axes.
fn unflatten(
    offsets: Vec<Run>,
    axes: &[usize],
    shape: &[u64],
    allowance: &mut Allowance,
) -> Result<Vec<Selection>, TooLarge> {
    let shape = lengths(axes, shape);
    if let [run @ Run { step: 1, .. }] = offsets[..] {
        return Ok(Selection::boxes(axes, &shape, run));
    }
    let strides = c_strides(&shape);
    let mut lines = Vec::with_capacity(offsets.len());
    for run in offsets {
        straighten(run, &strides, 0, &mut |moving, run| {
            let mut start: SmallVec<_> = smallvec![];
            strides.iter().fold(run.source, |rest, stride| {
                start.push(rest / stride);
                rest % stride
            });
            let run = run.reading(start[moving], run.step / strides[moving] as i64);
            lines.push(Line::new(start, moving, run));
            allowance.spend(1)
        })?;
    }
    Ok(vec![Selection { strands: vec![Arc::new(Strand { axes: axes.into(), lines })] }])
}

/// Cuts a run that keeps to one index of the axes before `slot` into runs along one axis each.
fn straighten(
    run: Run,
    strides: &[u64],
    slot: usize,
    emit: &mut impl FnMut(usize, Run) -> Result<(), TooLarge>,
) -> Result<(), TooLarge> {
    if run.row_step(strides[slot]).is_some() {
        return emit(slot, run);
    }
    run.cut_table(strides[slot]).try_for_each(|run| match run.row_step(strides[slot]) {
        Some(_) => emit(slot, run),
        None => straighten(run, strides, slot + 1, emit),
    })
}
