//! Chunk indexes that are arrays, with an entry for every chunk that there may be.
//!
//! A fixed array is one data block. An extensible array has a few entries in its index block, and
//! then rows of ever more and ever larger data blocks, the later rows each under a secondary block.
//! A large data block is cut into pages, and a bitmap tells which of them were ever written.

use std::ops::Range;

use super::{Child, Chunks, Node};
use crate::Result;
use crate::source::hdf5::file::{CHECKSUM_BYTES, Fields, damaged};

#[derive(Clone, Copy)]
pub struct Block {
    kind: Kind,
    entry_size: u8,
    page_bits: u8,
    growth: Growth,
}

#[derive(Clone, Copy)]
enum Kind {
    FixedData,
    Index,
    Secondary { row: u8 },
    Data,
    Page,
}

/// The proportions of an extensible array.
#[derive(Clone, Copy, Default)]
struct Growth {
    /// The bits in an entry's number.
    number_bits: u8,
    index_entries: u8,
    first_block_entries: u8,
    /// The data blocks in the first row that has a secondary block.
    first_secondary_blocks: u8,
}

impl Growth {
    fn is_sound(self) -> bool {
        (8..=62).contains(&self.number_bits)
            && self.first_block_entries.is_power_of_two()
            && self.first_secondary_blocks.is_power_of_two()
    }

    fn rows(self) -> u8 {
        1 + self.number_bits - self.first_block_entries.ilog2() as u8
    }

    /// The data blocks in a row, and the entries in each.
    fn row(self, row: u8) -> (u64, u64) {
        (1 << (row / 2), u64::from(self.first_block_entries) << row.div_ceil(2))
    }

    fn has_secondary(self, row: u8) -> bool {
        self.row(row).0 >= self.first_secondary_blocks.into()
    }

    /// The bytes in which a block states its first entry's number.
    fn number_size(self) -> u64 {
        self.number_bits.div_ceil(8).into()
    }
}

impl Block {
    fn child(self, kind: Kind, address: u64, numbers: Range<u64>) -> Child {
        Child { numbers, address, block: super::Block::Array(Self { kind, ..self }) }
    }

    fn bytes(self, entries: u64) -> u64 {
        entries.saturating_mul(self.entry_size.into())
    }

    fn page_size(self) -> u64 {
        self.bytes(1 << self.page_bits) + CHECKSUM_BYTES
    }

    /// The pages in a data block of this many entries. A small one has none.
    fn pages(self, entries: u64) -> u64 {
        Some(entries.div_ceil(1 << self.page_bits)).filter(|&pages| pages > 1).unwrap_or(0)
    }

    /// The written ones among the pages that lie from `address`. Their bits start at `first_bit`.
    fn written_pages(
        self,
        address: u64,
        numbers: Range<u64>,
        bitmap: &[u8],
        first_bit: u64,
    ) -> impl Iterator<Item = Child> {
        let is_set = move |bit: u64| bitmap[bit as usize / 8] & 0x80 >> (bit % 8) != 0;
        let (entries, size) = (1 << self.page_bits, self.page_size());
        let pages = 0..self.pages(numbers.end - numbers.start);
        pages.filter(move |page| is_set(first_bit + page)).map(move |page| {
            let start = numbers.start + page * entries;
            let end = start.saturating_add(entries).min(numbers.end);
            self.child(Kind::Page, address.saturating_add(page.saturating_mul(size)), start..end)
        })
    }
}

impl Chunks {
    pub(super) fn fixed_header(&self, node: &mut Node, address: u64) -> Result<()> {
        let sizes = self.file.sizes;
        let bytes = self.file.checked_block(address, b"FAHD\0", 8 + sizes.length + sizes.address)?;
        let mut fields = self.file.fields(&bytes[3..]);
        let (entries, data) = (fields.length()?, fields.address()?);
        let (kind, growth) = (Kind::FixedData, Growth::default());
        let block = Block { kind, entry_size: bytes[1], page_bits: bytes[2], growth };
        let last: u64 = self.axes.iter().map(|axis| axis.count.saturating_sub(1) * axis.stride).sum();
        if block.page_bits > 32 || entries <= last {
            return Err(impossible(address));
        }
        node.children.extend(data.map(|data| block.child(kind, data, 0..entries)));
        Ok(())
    }

    pub(super) fn extensible_header(&self, node: &mut Node, address: u64) -> Result<()> {
        let statistics = 6 * self.file.sizes.length;
        let bytes = self.file.checked_block(address, b"EAHD\0", 12 + statistics + self.file.sizes.address)?;
        let growth = Growth {
            number_bits: bytes[2],
            index_entries: bytes[3],
            first_block_entries: bytes[4],
            first_secondary_blocks: bytes[5],
        };
        let block = Block { kind: Kind::Index, entry_size: bytes[1], page_bits: bytes[6], growth };
        if block.page_bits > 32 || !growth.is_sound() {
            return Err(impossible(address));
        }
        let index = self.file.fields(&bytes[7..]).skip(statistics)?.address()?;
        node.children.extend(index.map(|index| block.child(Kind::Index, index, node.numbers.clone())));
        Ok(())
    }

    pub(super) fn array_block(&self, node: &mut Node, address: u64, block: Block) -> Result<()> {
        let count = node.numbers.end - node.numbers.start;
        let entries = match block.kind {
            Kind::Index => return self.index_block(node, address, block),
            Kind::Secondary { row } => return self.secondary_block(node, address, block, row),
            Kind::FixedData if block.pages(count) > 0 => {
                let bitmap = self.body(address, b"FADB\0", 0, block.pages(count).div_ceil(8))?;
                self.check_bitmap(&bitmap, block)?;
                let first_page = address + self.prefix_size() + bitmap.len() as u64 + CHECKSUM_BYTES;
                node.children.extend(block.written_pages(first_page, node.numbers.clone(), &bitmap, 0));
                return Ok(());
            }
            Kind::FixedData => self.body(address, b"FADB\0", 0, block.bytes(count))?,
            Kind::Data => self.body(address, b"EADB\0", block.growth.number_size(), block.bytes(count))?,
            Kind::Page => self.file.checked_block(address, b"", block.bytes(count))?,
        };
        self.entries(node, &mut self.file.fields(&entries), block, count)
    }

    fn index_block(&self, node: &mut Node, address: u64, block: Block) -> Result<()> {
        let growth = block.growth;
        let mut start = u64::from(growth.index_entries);
        let mut slots = Vec::new();
        for row in 0..growth.rows() {
            let (kind, count, entries) = match growth.row(row) {
                (blocks, entries) if growth.has_secondary(row) => {
                    (Kind::Secondary { row }, 1, blocks * entries)
                }
                (blocks, entries) => (Kind::Data, blocks, entries),
            };
            for _ in 0..count {
                slots.push((kind, start..start + entries));
                start += entries;
            }
        }
        let len = block.bytes(growth.index_entries.into()) + slots.len() as u64 * self.file.sizes.address;
        let body = self.body(address, b"EAIB\0", 0, len)?;
        let mut fields = self.file.fields(&body);
        self.entries(node, &mut fields, block, growth.index_entries.into())?;
        for (kind, numbers) in slots {
            node.children.extend(fields.address()?.map(|address| block.child(kind, address, numbers)));
        }
        Ok(())
    }

    fn secondary_block(&self, node: &mut Node, address: u64, block: Block, row: u8) -> Result<()> {
        let (blocks, entries) = block.growth.row(row);
        let (pages, number_size) = (block.pages(entries), block.growth.number_size());
        let bitmap_len = blocks * pages.div_ceil(8);
        let body =
            self.body(address, b"EASB\0", number_size, bitmap_len + blocks * self.file.sizes.address)?;
        let mut fields = self.file.fields(&body);
        let bitmap = fields.take(bitmap_len)?;
        self.check_bitmap(bitmap, block)?;
        for nth in 0..blocks {
            let Some(data) = fields.address()? else { continue };
            let start = node.numbers.start + nth * entries;
            if pages == 0 {
                node.children.push(block.child(Kind::Data, data, start..start + entries));
            } else {
                let first_page = data.saturating_add(self.prefix_size() + number_size + CHECKSUM_BYTES);
                node.children.extend(block.written_pages(
                    first_page,
                    start..start + entries,
                    bitmap,
                    nth * pages,
                ));
            }
        }
        Ok(())
    }

    /// Fails if there are more written pages than the file has room for. The last may be short.
    fn check_bitmap(&self, bitmap: &[u8], block: Block) -> Result<()> {
        let pages: u64 = bitmap.iter().map(|byte| u64::from(byte.count_ones())).sum();
        self.file.offset(0, pages.saturating_sub(1).saturating_mul(block.page_size())).map(drop)
    }

    fn entries(&self, node: &mut Node, fields: &mut Fields, block: Block, count: u64) -> Result<()> {
        for number in node.numbers.start..node.numbers.start + count {
            node.entries.extend(self.entry(fields, block.entry_size.into(), number)?);
        }
        Ok(())
    }

    /// The bytes of a block's signature, version and kind, and the address of its array's header.
    fn prefix_size(&self) -> u64 {
        6 + self.file.sizes.address
    }

    /// The `len` bytes that a block has after its prefix and `skip` more.
    fn body(&self, address: u64, signature: &[u8], skip: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes =
            self.file.checked_block(address, signature, len.saturating_add(self.prefix_size() + skip))?;
        bytes.drain(..bytes.len() - len as usize);
        Ok(bytes)
    }
}

fn impossible(address: u64) -> crate::Error {
    damaged(format_args!("the chunk index at address {address} has impossible sizes"))
}
