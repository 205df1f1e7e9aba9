//! What a front-to-back read would cost, worked out from its windows with nothing read.

use std::collections::HashSet;
use std::ops::Range;

use super::reader::WINDOW_BYTES;
use super::{Engine, Stream, task};

#[derive(Default)]
pub struct Cost {
    /// How much of the range the other figures are for.
    pub elements: u64,
    pub chunks: u64,
    pub decodes: u64,
    /// Decoded from compressed chunks, or taken from uncompressed ones.
    pub bytes_loaded: u64,
    /// That of the largest window, with its scratch.
    pub memory: u64,
}

impl Engine {
    /// The cost of `elements`, or of as much of their start as has `most_tiles`.
    pub fn cost(&self, stream: &Stream, elements: Range<u64>, most_tiles: u64) -> Cost {
        let (size, mut cost, mut tiles) = (stream.element_size(), Cost::default(), 0);
        let (mut chunks, mut previous) = (HashSet::new(), HashSet::new());
        while elements.start + cost.elements < elements.end && tiles < most_tiles {
            let at = elements.start + cost.elements;
            let window = stream.node.window(at, WINDOW_BYTES / size, self.memory_for_work() / 2 / size);
            let draft = self.draft(stream, at..elements.end.min(window.end));
            let shared = draft.plan.loads().filter(|load| previous.contains(&load.tile()));
            if shared.map(task::cost).sum::<u64>() > self.memory_for_work() / 4 {
                previous.clear();
            }
            for load in draft.plan.loads() {
                let leaf = load.leaf();
                chunks.insert((leaf.id, leaf.array.grid.chunk_number(&load.chunk())));
                let decoded = leaf.is_coded() && !previous.contains(&load.tile());
                let plain =
                    if leaf.is_coded() { 0 } else { load.element_count() * leaf.array.dtype.size() as u64 };
                cost.decodes += u64::from(decoded);
                cost.bytes_loaded =
                    cost.bytes_loaded.saturating_add(if decoded { leaf.tile_bytes } else { plain });
            }
            previous = draft.plan.loads().map(|load| load.tile()).collect();
            tiles += previous.len() as u64;
            (cost.elements, cost.memory) =
                (draft.elements.end - elements.start, cost.memory.max(draft.footprint()));
        }
        Cost { chunks: chunks.len() as u64, ..cost }
    }
}
