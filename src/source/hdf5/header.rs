//! Object headers: the messages that describe a group or dataset. A message is parsed only by
//! whoever asks for it.

use std::borrow::Cow;
use std::collections::{HashSet, VecDeque};

use super::file::{Allowance, CHECKSUM_BYTES, File, damaged};
use super::heap::FractalHeap;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Dataspace = 1,
    LinkInfo = 2,
    Datatype = 3,
    OldFill = 4,
    Fill = 5,
    Link = 6,
    ExternalFiles = 7,
    Layout = 8,
    Filters = 11,
    Attribute = 12,
    SharedTable = 15,
    Continuation = 16,
    SymbolTable = 17,
    AttributeInfo = 21,
    CacheImage = 24,
}

/// The flag of a message that only says where the real one is.
pub const SHARED: u64 = 2;
const PADDING: u64 = 0;

pub struct Header {
    pub address: u64,
    messages: Vec<Message>,
}

struct Message {
    kind: u64,
    is_shared: bool,
    body: Vec<u8>,
}

/// How one header lays out its messages.
struct Framing {
    has_checksums: bool,
    kind_size: u64,
    /// Bytes between a message's flags and its body.
    gap: u64,
}

impl Header {
    pub fn read(file: &File, address: u64) -> Result<Self> {
        let (framing, first) = first_block(file, address)?;
        let mut messages = Vec::new();
        let mut blocks = VecDeque::from([first]);
        let (mut visited, mut allowance) = (HashSet::new(), Allowance::default());
        while let Some(block) = blocks.pop_front() {
            let mut fields = file.fields(&block);
            while fields.rest.len() as u64 >= framing.kind_size + 3 + framing.gap {
                let (kind, len, flags) = (fields.uint(framing.kind_size)?, fields.uint(2)?, fields.uint(1)?);
                let body = fields.skip(framing.gap)?.take(len)?;
                if kind == Kind::Continuation as u64 {
                    let mut fields = file.fields(body);
                    let (next, len) = (fields.defined_address()?, fields.length()?);
                    allowance.spend(len)?;
                    if !visited.insert(next) {
                        return Err(damaged(format_args!("the header at address {address} has no end")));
                    }
                    blocks.push_back(match framing.has_checksums {
                        true => file.checked_block(next, b"OCHK", len.saturating_sub(CHECKSUM_BYTES))?,
                        false => file.read(next, len)?,
                    });
                } else if kind != PADDING {
                    messages.push(Message { kind, is_shared: flags & SHARED != 0, body: body.into() });
                }
            }
        }
        Ok(Self { address, messages })
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.of_kind(kind).next().is_some()
    }

    pub fn is_group(&self) -> bool {
        self.has(Kind::SymbolTable) || self.has(Kind::LinkInfo)
    }

    pub fn all(&self, file: &File, kind: Kind) -> impl Iterator<Item = Result<Cow<'_, [u8]>>> {
        self.of_kind(kind).map(move |message| resolve(file, kind, &message.body, message.is_shared))
    }

    pub fn get(&self, file: &File, kind: Kind) -> Result<Option<Cow<'_, [u8]>>> {
        self.all(file, kind).next().transpose()
    }

    pub fn require(&self, file: &File, kind: Kind) -> Result<Cow<'_, [u8]>> {
        self.get(file, kind)?.ok_or_else(|| missing(kind))
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.kind == kind as u64)
    }

    /// A message that must be here itself, which keeps references from forming a cycle.
    fn own(&self, kind: Kind) -> Result<&[u8]> {
        let message = self.of_kind(kind).find(|message| !message.is_shared);
        message.map(|message| &message.body[..]).ok_or_else(|| missing(kind))
    }
}

fn missing(kind: Kind) -> crate::Error {
    damaged(format_args!("a {kind:?} message is missing"))
}

fn first_block(file: &File, address: u64) -> Result<(Framing, Vec<u8>)> {
    let prefix = file.read_up_to(address, 34)?;
    let mut fields = file.fields(&prefix);
    if prefix.starts_with(&[1]) {
        let block = file.read(address + 16, fields.skip(8)?.uint(4)?)?;
        return Ok((Framing { has_checksums: false, kind_size: 2, gap: 3 }, block));
    }
    let flags = fields.signature(b"OHDR\x02")?.uint(1)?;
    let optional = |flag: u64, len: u64| if flags & flag != 0 { len } else { 0 };
    let (times, attribute_limits, creation_order) = (optional(32, 16), optional(16, 4), optional(4, 2));
    let len = fields.skip(times + attribute_limits)?.uint(1 << (flags & 3))?;
    let start = prefix.len() - fields.rest.len();
    let block = file.checked_block(address, b"", len.saturating_add(start as u64))?.split_off(start);
    Ok((Framing { has_checksums: true, kind_size: 1, gap: creation_order }, block))
}

/// A message itself, from a body that may only point to it.
pub fn resolve<'a>(file: &File, kind: Kind, body: &'a [u8], is_shared: bool) -> Result<Cow<'a, [u8]>> {
    if !is_shared {
        return Ok(body.into());
    }
    let mut fields = file.fields(body);
    let address = match (fields.uint(1)?, fields.uint(1)?) {
        (1, _) => fields.skip(6 + file.sizes.length)?.defined_address()?,
        (3, 1) => return Ok(from_shared_heap(file, kind, fields.take(8)?)?.into()),
        _ => fields.defined_address()?,
    };
    Ok(Header::read(file, address)?.own(kind)?.to_vec().into())
}

/// A message from the heaps in which a file may keep one copy of each.
pub fn from_shared_heap(file: &File, kind: Kind, id: &[u8]) -> Result<Vec<u8>> {
    let extension = Header::read(file, file.extension.ok_or_else(|| missing(Kind::SharedTable))?)?;
    let mut fields = file.fields(extension.own(Kind::SharedTable)?);
    let (address, count) = (fields.skip(1)?.defined_address()?, fields.uint(1)?);
    let table = file.checked_block(address, b"SMTB", 4 + count * (14 + 2 * file.sizes.address))?;
    let flag = 1 << if kind == Kind::OldFill { Kind::Fill } else { kind } as u64;
    let mut fields = file.fields(&table);
    for _ in 0..count {
        let (kinds, heap) = (fields.skip(2)?.uint(2)?, fields.skip(10 + file.sizes.address)?.address()?);
        if let Some(heap) = heap.filter(|_| kinds & flag != 0) {
            return FractalHeap::open(file, heap)?.get(id);
        }
    }
    Err(missing(kind))
}
