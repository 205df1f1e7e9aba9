//! The nodes of both kinds of B-tree. What their keys and records mean is up to the caller.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::file::{CHECKSUM_BYTES, File, bytes_for, damaged};
use crate::Result;

/// A node of a version 1 tree: keys, with a child between each two. It has no checksum.
pub struct OldNode {
    /// 0 where the children are what the tree indexes.
    pub level: u64,
    key_size: usize,
    entry_size: usize,
    entries: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum OldTree {
    Group = 0,
    Chunks = 1,
}

impl OldNode {
    /// `level` is the one that the node's parent implies, if it has a parent.
    pub fn read(file: &File, address: u64, tree: OldTree, key_size: u64, level: Option<u64>) -> Result<Self> {
        const USUAL_CHILDREN: u64 = 64;
        let (prefix, entry_size) = (8 + 2 * file.sizes.address, key_size + file.sizes.address);
        let len = |children| prefix + children * entry_size + key_size;
        let mut bytes = file.read_up_to(address, len(USUAL_CHILDREN))?;
        let mut fields = file.fields(&bytes);
        let (kind, found, children) = (fields.signature(b"TREE")?.uint(1)?, fields.uint(1)?, fields.uint(2)?);
        if kind != tree as u64 || level.is_some_and(|level| level != found || children == 0) {
            return Err(damaged(format_args!("the B-tree node at address {address} is out of place")));
        }
        if len(children) > bytes.len() as u64 {
            bytes = file.read(address, len(children))?;
        }
        let entries = bytes[prefix as usize..len(children) as usize].into();
        Ok(Self { level: found, key_size: key_size as usize, entry_size: entry_size as usize, entries })
    }

    /// For each child: the key before it, its address, and the key after it.
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.windows(self.entry_size + self.key_size).step_by(self.entry_size)
    }
}

/// A version 2 tree, whose records lie in nodes of every depth.
#[derive(Clone, Copy)]
pub struct Tree {
    pub record_size: u64,
    node_size: u64,
}

#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: u64,
    records: u16,
    depth: u16,
}

pub struct Node {
    record_size: usize,
    records: Vec<u8>,
    /// One before each record and one after the last, or none in a leaf.
    pub children: Vec<Pointer>,
}

/// A node's signature, version and type.
const NODE_PREFIX: u64 = 6;
const NODE_OVERHEAD: u64 = NODE_PREFIX + CHECKSUM_BYTES;

impl Tree {
    /// The tree, and its root unless it is empty.
    pub fn open(file: &File, address: u64) -> Result<(Self, Option<Pointer>)> {
        let bytes = file.checked_block(address, b"BTHD\0", 18 + file.sizes.address + file.sizes.length)?;
        let mut fields = file.fields(&bytes);
        let (node_size, record_size, depth) =
            (fields.skip(1)?.uint(4)?, fields.uint(2)?, fields.uint(2)? as u16);
        let (root, records) = (fields.skip(2)?.address()?, fields.uint(2)? as u16);
        if record_size == 0 || node_size < NODE_OVERHEAD + record_size || depth > 64 {
            return Err(damaged(format_args!("the B-tree at address {address} has impossible sizes")));
        }
        Ok((Self { record_size, node_size }, root.map(|address| Pointer { address, records, depth })))
    }

    pub fn node(&self, file: &File, pointer: Pointer) -> Result<Node> {
        let (count_size, total_size) = self.count_sizes(file, pointer.depth);
        let records_len = u64::from(pointer.records) * self.record_size;
        let (signature, children) = match pointer.depth {
            0 => (b"BTLF\0", 0),
            _ => (b"BTIN\0", u64::from(pointer.records) + 1),
        };
        let len = NODE_PREFIX + records_len + children * (file.sizes.address + count_size + total_size);
        let bytes = file.checked_block(pointer.address, signature, len)?;
        let mut fields = file.fields(&bytes);
        let records = fields.skip(1)?.take(records_len)?.into();
        let children = (0..children).map(|_| {
            let (address, records) = (fields.defined_address()?, fields.uint(count_size)? as u16);
            fields.skip(total_size)?;
            Ok(Pointer { address, records, depth: pointer.depth - 1 })
        });
        Ok(Node {
            record_size: self.record_size as usize,
            records,
            children: children.collect::<Result<_>>()?,
        })
    }

    /// A node counts the records in each child, and in all that lies below it. These are the
    /// sizes of the two counts.
    fn count_sizes(&self, file: &File, depth: u16) -> (u64, u64) {
        let room = self.node_size - NODE_OVERHEAD;
        let mut most_below = room / self.record_size;
        let (count_size, mut total_size) = (bytes_for(most_below), 0);
        for _ in 1..depth {
            let pointer_size = file.sizes.address + count_size + total_size;
            let most_here = room.saturating_sub(pointer_size) / (self.record_size + pointer_size);
            most_below = most_below.saturating_mul(most_here + 1).saturating_add(most_here);
            total_size = bytes_for(most_below);
        }
        (count_size, total_size)
    }
}

impl Node {
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.records.chunks_exact(self.record_size)
    }
}

/// Visits the records of a version 2 tree that `compare` finds equal to what is sought.
pub fn search(
    file: &File,
    address: u64,
    compare: impl Fn(&[u8]) -> Result<Ordering>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (tree, root) = Tree::open(file, address)?;
    let (mut pending, mut visited) = (Vec::from_iter(root), Visited::default());
    while let Some(pointer) = pending.pop() {
        visited.enter(pointer.address)?;
        let node = tree.node(file, pointer)?;
        let (mut before, mut matching) = (0, 0);
        for record in node.records() {
            match compare(record)? {
                Ordering::Less => before += 1,
                Ordering::Equal => visit(record).map(|()| matching += 1)?,
                Ordering::Greater => break,
            }
        }
        pending.extend(node.children.iter().skip(before).take(matching + 1));
    }
    Ok(())
}

/// Keeps a walk from going round in circles.
#[derive(Default)]
pub struct Visited(HashSet<u64>);

impl Visited {
    pub fn enter(&mut self, address: u64) -> Result<()> {
        let is_new = self.0.insert(address).then_some(());
        is_new.ok_or_else(|| damaged(format_args!("a B-tree leads to address {address} twice")))
    }
}
