//! Chunk indexes that are B-trees, sorted by the chunk's place along each axis in turn.

use super::{Block, Child, Chunks, Entry, Node};
use crate::Result;
use crate::source::hdf5::btree::{OldNode, OldTree, Pointer, Tree};
use crate::source::hdf5::file::{Fields, damaged};

/// Where a key falls among the dataset's chunks.
#[derive(Clone, Copy)]
struct Place {
    /// How many chunks come before it.
    number: u64,
    /// Whether it is the key of a chunk. One that a dataset left behind as it shrank is not.
    is_chunk: bool,
}

impl Chunks {
    pub(super) fn old_node(&self, node: &mut Node, address: u64, level: Option<u64>) -> Result<()> {
        let key_size = 16 + 8 * self.axes.len() as u64;
        let stored = OldNode::read(&self.file, address, OldTree::Chunks, key_size, level)?;
        for entry in stored.entries() {
            let mut fields = self.file.fields(entry);
            let (len, skipped) = (fields.uint(4)? as u32, fields.uint(4)? as u32);
            let Place { number, is_chunk } = self.place(&mut fields, |axis| self.chunking.shape[axis])?;
            let address = fields.skip(8)?.defined_address()?;
            if let Some(level) = stored.level.checked_sub(1) {
                let start = node.children.last_mut().map_or(node.numbers.start, |previous| {
                    previous.numbers.end = number;
                    number
                });
                let block = Block::OldNode { level: Some(level) };
                node.children.push(Child { numbers: start..node.numbers.end, address, block });
            } else if !self.has_filters && u64::from(len) != self.chunk_bytes {
                return Err(damaged(format_args!(
                    "a chunk of {} bytes is stored in {len}",
                    self.chunk_bytes
                )));
            } else if is_chunk {
                node.entries.push(Entry { number, address, len, skipped });
            }
        }
        Ok(())
    }

    pub(super) fn tree_header(&self, node: &mut Node, address: u64) -> Result<()> {
        if let (tree, Some(root)) = Tree::open(&self.file, address)? {
            let block = Block::TreeNode(tree, root);
            node.children.push(Child { numbers: node.numbers.clone(), address: root.address, block });
        }
        Ok(())
    }

    pub(super) fn tree_node(&self, node: &mut Node, tree: Tree, pointer: Pointer) -> Result<()> {
        let stored = tree.node(&self.file, pointer)?;
        let entry_size = tree.record_size.saturating_sub(8 * self.axes.len() as u64);
        let (mut gaps, mut start) = (Vec::new(), node.numbers.start);
        for record in stored.records() {
            let mut fields = self.file.fields(record);
            let mut entry = self.file.fields(fields.take(entry_size)?);
            let Place { number, is_chunk } = self.place(&mut fields, |_| 1)?;
            node.entries.extend(self.entry(&mut entry, entry_size, number)?.filter(|_| is_chunk));
            gaps.push(start..number);
            start = number + u64::from(is_chunk);
        }
        gaps.push(start..node.numbers.end);
        for (numbers, &child) in gaps.into_iter().zip(&stored.children) {
            node.children.push(Child {
                numbers,
                address: child.address,
                block: Block::TreeNode(tree, child),
            });
        }
        Ok(())
    }

    /// Reads a key, in which one chunk along an axis counts as `unit(axis)`.
    fn place(&self, key: &mut Fields, unit: impl Fn(usize) -> u64) -> Result<Place> {
        let mut place = Place { number: 0, is_chunk: true };
        for (number, axis) in self.axes.iter().enumerate() {
            let (offset, unit) = (key.uint(8)?, unit(number));
            if !offset.is_multiple_of(unit) {
                return Err(damaged(format_args!("a chunk of size {unit} starts at index {offset}")));
            }
            if place.is_chunk {
                place.number += (offset / unit).min(axis.count) * axis.stride;
                place.is_chunk = offset / unit < axis.count;
            }
        }
        Ok(place)
    }
}
