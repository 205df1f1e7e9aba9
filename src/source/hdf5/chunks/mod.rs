//! Finds a dataset's chunks.
//!
//! HDF5 has two kinds of B-tree and two kinds of array for this. Once chunks are numbered, all four
//! are trees of one form: a [`Node`] holds some chunks, and says which block holds which others. So
//! one walk serves them all, and each kind only parses its blocks.

mod arrays;
mod btrees;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::btree::{Pointer, Tree};
use super::dataset::Space;
use super::file::{Fields, File, damaged};
use crate::dtype::DType;
use crate::index::{c_strides, checked_len};
use crate::source::{Chunk, ChunkIndex};
use crate::{Result, bail, ensure};

const MAX_DEPTH: usize = 66;

/// What a layout message says of chunks.
pub struct Chunking {
    pub shape: Vec<u64>,
    /// Whether chunks that reach past the dataset's end are stored with no filters.
    plain_edges: bool,
    kind: Index,
    address: Option<u64>,
}

#[derive(Clone, Copy)]
enum Index {
    /// With its stored size and skipped filters, if it has any filters.
    Single(Option<(u64, u32)>),
    /// Every chunk is there, one after another.
    Implicit,
    Tree(Block),
}

/// What lies at an address in an index.
#[derive(Clone, Copy)]
enum Block {
    OldNode { level: Option<u64> },
    TreeHeader,
    TreeNode(Tree, Pointer),
    FixedHeader,
    ExtensibleHeader,
    Array(arrays::Block),
}

struct Node {
    /// The chunks for which it answers. Those that neither it nor a child has were never written.
    numbers: Range<u64>,
    entries: Vec<Entry>,
    children: Vec<Child>,
}

#[derive(Clone, Copy)]
struct Entry {
    number: u64,
    address: u64,
    /// The stored size. An index of chunks with no filters leaves it out.
    len: u32,
    skipped: u32,
}

#[derive(Clone)]
struct Child {
    numbers: Range<u64>,
    address: u64,
    block: Block,
}

pub struct Chunks {
    id: u64,
    file: File,
    chunking: Chunking,
    axes: Vec<Axis>,
    chunk_bytes: u64,
    has_filters: bool,
    /// The number of codecs that the pipeline has in front of the file's own filters.
    leading_codecs: u32,
    all_filters: u32,
}

struct Axis {
    count: u64,
    /// The number of chunks that lie wholly within the dataset.
    whole: u64,
    /// The step in the chunk's number.
    stride: u64,
}

thread_local! {
    /// The last leaf that this thread used, and the id of its index. The next chunk is most often
    /// in it too, and is then found with no lock and no hashing.
    static LAST_LEAF: RefCell<Option<(u64, Arc<Node>)>> = const { RefCell::new(None) };
}

impl Chunking {
    /// For layouts before version 4.
    pub fn parse_old(fields: &mut Fields, rank: u64, dtype: DType) -> Result<Self> {
        let (address, shape) = (fields.address()?, chunk_shape(fields, rank, 4, dtype)?);
        Ok(Self { shape, plain_edges: false, kind: Index::Tree(Block::OldNode { level: None }), address })
    }

    pub fn parse(fields: &mut Fields, dtype: DType) -> Result<Self> {
        let (flags, rank, size) = (fields.uint(1)?, fields.uint(1)?, fields.uint(1)?);
        let shape = chunk_shape(fields, rank, size, dtype)?;
        // The parameters that are skipped here are in the index's own header too.
        let (kind, parameters) = match fields.uint(1)? {
            1 if flags & 2 != 0 => (Index::Single(Some((fields.length()?, fields.uint(4)? as u32))), 0),
            1 => (Index::Single(None), 0),
            2 => (Index::Implicit, 0),
            3 => (Index::Tree(Block::FixedHeader), 1),
            4 => (Index::Tree(Block::ExtensibleHeader), 5),
            5 => (Index::Tree(Block::TreeHeader), 6),
            kind => bail!("its chunk index is of the unknown kind {kind}"),
        };
        Ok(Self { shape, plain_edges: flags & 1 != 0, kind, address: fields.skip(parameters)?.address()? })
    }

    /// How the index numbers its chunks. B-trees do not, so for them any rising order will do.
    fn strides(&self, space: &Space) -> Result<Vec<u64>> {
        let is_btree = matches!(self.kind, Index::Tree(Block::OldNode { .. } | Block::TreeHeader));
        let count = |axis: usize| {
            let room = space.limits[axis].filter(|_| !is_btree);
            room.unwrap_or(space.shape[axis]).div_ceil(self.shape[axis])
        };
        // An array leaves room for every chunk that there may be, with the unlimited axis slowest.
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| is_btree || space.limits[axis].is_some());
        let counts: Vec<_> = order.iter().map(|&axis| count(axis)).collect();
        checked_len(&counts, 1)?;
        let mut strides = vec![0; order.len()];
        order.into_iter().zip(c_strides(&counts)).for_each(|(axis, stride)| strides[axis] = stride);
        Ok(strides)
    }
}

/// The file counts the bytes of an element as a last axis.
fn chunk_shape(fields: &mut Fields, rank: u64, size: u64, dtype: DType) -> Result<Vec<u64>> {
    let mut shape = (0..rank).map(|_| fields.uint(size)).collect::<Result<Vec<_>>>()?;
    if shape.pop() != Some(dtype.size() as u64) || shape.contains(&0) {
        return Err(damaged(format_args!("chunks of {shape:?} do not suit the dataset")));
    }
    Ok(shape)
}

impl Chunks {
    pub fn new(
        file: &File,
        chunking: Chunking,
        space: &Space,
        dtype: DType,
        filters: usize,
        is_widened: bool,
    ) -> Result<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let axes = space.shape.iter().zip(&chunking.shape).zip(chunking.strides(space)?);
        let axes =
            axes.map(|((len, size), stride)| Axis { count: len.div_ceil(*size), whole: len / size, stride });
        Ok(Self {
            id: IDS.fetch_add(1, Relaxed),
            file: file.uncached(),
            axes: axes.collect(),
            chunk_bytes: checked_len(&chunking.shape, dtype.size())? * dtype.size() as u64,
            chunking,
            has_filters: filters > 0,
            leading_codecs: is_widened.into(),
            all_filters: (1 << filters) - 1,
        })
    }

    /// A chunk's address, stored size and skipped filters.
    fn find(&self, number: u64) -> Result<Option<(u64, u64, u32)>> {
        let Some(address) = self.chunking.address else { return Ok(None) };
        Ok(match self.chunking.kind {
            Index::Single(_) if number > 0 => return Err(damaged("there is one chunk where more are due")),
            Index::Single(Some((len, skipped))) => Some((address, len, skipped)),
            Index::Single(None) | Index::Implicit => {
                Some((address.saturating_add(number.saturating_mul(self.chunk_bytes)), self.chunk_bytes, 0))
            }
            Index::Tree(block) => {
                self.search(Child { numbers: 0..u64::MAX, address, block }, number)?.map(|entry| {
                    let len = if self.has_filters { entry.len.into() } else { self.chunk_bytes };
                    (entry.address, len, entry.skipped)
                })
            }
        })
    }

    fn search(&self, root: Child, number: u64) -> Result<Option<Entry>> {
        let nearby = LAST_LEAF.with_borrow(|last| {
            let leaf = last.as_ref().filter(|(id, leaf)| *id == self.id && leaf.numbers.contains(&number));
            leaf.map(|(_, leaf)| leaf.entry(number))
        });
        if let Some(entry) = nearby {
            return Ok(entry);
        }
        let mut child = root;
        for _ in 0..MAX_DEPTH {
            let node = self.node(&child)?;
            let entry = node.entry(number);
            match node.child(number) {
                Some(next) if entry.is_none() => child = next.clone(),
                _ => {
                    if node.children.is_empty() {
                        LAST_LEAF.set(Some((self.id, node)));
                    }
                    return Ok(entry);
                }
            }
        }
        Err(damaged("the chunk index has no end"))
    }

    fn node(&self, child: &Child) -> Result<Arc<Node>> {
        let object = &self.file.object;
        let node = object.index(child.address, || {
            let node = self.load(child)?;
            let bytes = size_of_val(&node.entries[..]) + size_of_val(&node.children[..]);
            Ok((node, bytes))
        })?;
        if node.numbers != child.numbers {
            return Err(damaged(format_args!("the chunk index leads to address {} twice", child.address)));
        }
        Ok(node)
    }

    fn load(&self, child: &Child) -> Result<Node> {
        let mut node = Node { numbers: child.numbers.clone(), entries: Vec::new(), children: Vec::new() };
        let address = child.address;
        match child.block {
            Block::OldNode { level } => self.old_node(&mut node, address, level),
            Block::TreeHeader => self.tree_header(&mut node, address),
            Block::TreeNode(tree, pointer) => self.tree_node(&mut node, tree, pointer),
            Block::FixedHeader => self.fixed_header(&mut node, address),
            Block::ExtensibleHeader => self.extensible_header(&mut node, address),
            Block::Array(block) => self.array_block(&mut node, address, block),
        }?;
        // A search that went astray would take a written chunk for fill.
        if !node.is_in_order() {
            return Err(damaged(format_args!("the chunk index is out of order at address {address}")));
        }
        node.entries.shrink_to_fit();
        node.children.shrink_to_fit();
        Ok(node)
    }

    /// A chunk as the newer indexes record it, in `size` bytes.
    fn entry(&self, fields: &mut Fields, size: u64, number: u64) -> Result<Option<Entry>> {
        let address = fields.address()?;
        let (len, skipped) = match (self.has_filters, size.wrapping_sub(self.file.sizes.address)) {
            (false, 0) => (0, 0),
            (true, rest @ 5..=12) => (fields.uint(rest - 4)?, fields.uint(4)? as u32),
            _ => return Err(damaged(format_args!("the chunk index has entries of {size} bytes"))),
        };
        ensure!(len <= u32::MAX.into(), "a filtered chunk of {len} bytes is past the limit of 4 GiB");
        Ok(address.map(|address| Entry { number, address, len: len as u32, skipped }))
    }

    fn chunk(&self, chunk: &[u64]) -> Result<Chunk> {
        let (mut number, mut is_edge) = (0, false);
        for (axis, &index) in self.axes.iter().zip(chunk) {
            // A netCDF variable may have more records than its dataset.
            if index >= axis.count {
                return Ok(Chunk::Absent);
            }
            number += index * axis.stride;
            is_edge |= index >= axis.whole;
        }
        let Some((address, len, skipped)) = self.find(number)? else { return Ok(Chunk::Absent) };
        let skipped = if is_edge && self.chunking.plain_edges { u32::MAX } else { skipped };
        let skipped = (skipped & self.all_filters) << self.leading_codecs;
        let offset = self.file.offset(address, len)?;
        Ok(Chunk::Part { object: self.file.object.clone(), bytes: offset..offset + len, skipped })
    }
}

impl ChunkIndex for Chunks {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        self.file.blame(self.chunk(chunk))
    }
}

impl Node {
    fn entry(&self, number: u64) -> Option<Entry> {
        // Where every chunk was written, its number tells its place.
        let guess = self.entries.get(number.wrapping_sub(self.entries.first()?.number) as usize);
        guess.filter(|entry| entry.number == number).copied().or_else(|| {
            self.entries.binary_search_by_key(&number, |entry| entry.number).ok().map(|at| self.entries[at])
        })
    }

    fn child(&self, number: u64) -> Option<&Child> {
        let at = self.children.partition_point(|child| child.numbers.end <= number);
        self.children.get(at).filter(|child| child.numbers.start <= number)
    }

    fn is_in_order(&self) -> bool {
        let edges = self.children.iter().flat_map(|child| [child.numbers.start, child.numbers.end]);
        [self.numbers.start].into_iter().chain(edges).chain([self.numbers.end]).is_sorted()
            && self.entries.is_sorted_by(|a, b| a.number < b.number)
            && self.entries.iter().all(|entry| self.numbers.contains(&entry.number))
    }
}
