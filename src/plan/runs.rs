//! A plan spelled out run by run, for people and programs that want to see it.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::{Cut, Load, Node, Plan};
use crate::index::nest::{Loop, Nest};

const PLAN_ENTRIES: u64 = 1 << 18;

/// Elements that are evenly spaced in one source chunk and adjacent in the view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ChunkRun {
    pub chunk: Vec<u64>,
    /// The first element, within the chunk as it is stored.
    pub source: u64,
    pub count: u64,
    pub step: i64,
    /// The first element, within the view.
    pub dest: u64,
    /// The stored array that the chunk belongs to.
    pub array: String,
}

/// The runs of a range of a view, chunk by chunk.
pub fn chunk_runs(node: &Arc<Node>, mut elements: Range<u64>) -> impl Iterator<Item = ChunkRun> {
    let plans = std::iter::from_fn(move || {
        let first = (!elements.is_empty()).then_some(elements.start)?;
        let (plan, end) = Plan::of_prefix(node, std::slice::from_ref(&elements), Cut::Chunks, PLAN_ENTRIES);
        elements.start = end;
        Some((first, plan))
    });
    let runs = plans
        .flat_map(|(first, plan)| (0..plan.load_count()).flat_map(move |n| runs_of(plan.load(n), first)));
    let mut runs = runs.peekable();
    std::iter::from_fn(move || {
        let mut run = runs.next()?;
        while let Some(next) = runs.next_if(|next| run.step_into(next).is_some()) {
            (run.step, run.count) = (run.step_into(&next)?, run.count + next.count);
        }
        Some(run)
    })
}

impl ChunkRun {
    /// The step of the one run that it and `next` make together, if they do.
    fn step_into(&self, next: &Self) -> Option<i64> {
        let step = next.source as i64 - (self.source as i64 + self.step * (self.count as i64 - 1));
        let even = [self, next].iter().all(|run| run.count == 1 || run.step == step);
        (even
            && next.dest == self.dest + self.count
            && (&next.chunk, &next.array) == (&self.chunk, &self.array))
            .then_some(step)
    }
}

fn runs_of(load: Load, first: u64) -> impl Iterator<Item = ChunkRun> + use<> {
    let (leaf, chunk) = (load.leaf(), load.chunk());
    let (mut frame, _) = leaf.usual_frame(&chunk);
    frame.offset -= leaf.array.layout.header_bytes;
    let (stored, array) = (leaf.array.dtype.size() as i64, leaf.name.clone());
    // What lies between one record and the next is no element of the chunk.
    if leaf.array.layout.record_stride.is_some() {
        let record = leaf.extents(&chunk).skip(1).map(|extent| extent.end - extent.start);
        frame.strides[0] = record.product::<u64>() * stored as u64;
    }
    let nests = load.transfers(&frame).into_iter().flat_map(|transfer| {
        let size = transfer.size as i64;
        transfer.nests.into_iter().map(move |nest| (nest, size))
    });
    Vec::from_iter(nests).into_iter().flat_map(move |(Nest { source, dest, mut loops }, size)| {
        let inner = loops.last().and_then(Loop::steps).filter(|&(_, dest)| dest == size);
        let (count, step) = inner
            .map_or((1, 1), |(step, _)| (loops.pop().map_or(1, |inner| inner.count as u64), step / stored));
        let (chunk, array) = (chunk.to_vec(), array.clone());
        (0..loops.iter().map(|each| each.count).product()).map(move |number: usize| {
            let (source, dest, _) =
                loops.iter().rfold((source, dest, number), |(source, dest, rest), each| {
                    (
                        source + each.source.at(rest % each.count),
                        dest + each.dest.at(rest % each.count),
                        rest / each.count,
                    )
                });
            let (source, dest) = ((source / stored) as u64, first + (dest / size) as u64);
            ChunkRun { chunk: chunk.clone(), source, count, step, dest, array: array.clone() }
        })
    })
}
