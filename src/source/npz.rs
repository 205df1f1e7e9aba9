//! NumPy's `.npz`: a zip archive of npy files.
//!
//! A stored member is read in place. A deflated one can only be inflated whole, so it is one chunk.

use std::collections::BTreeMap;

use miniz_oxide::DataFormat;
use miniz_oxide::inflate::stream::{InflateState, inflate};

use super::npy::Header;
use super::{Array, Chunk, Container};
use crate::codec::{Codec, Pipeline};
use crate::error::Context;
use crate::index::checked_len;
use crate::index::grid::Grid;
use crate::store::Object;
use crate::{Error, Result, bail, ensure, err};

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const DIRECTORY_END: &[u8] = b"PK\x05\x06";
const ZIP64_DIRECTORY_END: &[u8] = b"PK\x06\x06";
const ZIP64_LOCATOR: &[u8] = b"PK\x06\x07";
const ZIP64_EXTRA: u64 = 1;
/// A size or offset with this value is given in full in the zip64 extra field.
const SEE_ZIP64: u64 = u32::MAX as u64;

const STORED: u64 = 0;
const DEFLATED: u64 = 8;

const MAX_DIRECTORY_LEN: u64 = 64 << 20;

pub struct Npz {
    file: Object,
    members: BTreeMap<String, Member>,
}

struct Member {
    is_encrypted: bool,
    method: u64,
    crc32: u32,
    len: u64,
    stored_len: u64,
    header_offset: u64,
}

pub fn open(file: &Object) -> Result<Npz> {
    let members = read_directory(file).and_then(|directory| parse_directory(&directory));
    Ok(Npz { file: file.clone(), members: members.context(|| file.location())? })
}

impl Container for Npz {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.members.keys().cloned().collect())
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let member = self.members.get(name).or_else(|| self.members.get(name.strip_suffix(".npy")?));
        let array = member.map(|member| member.array(&self.file)).transpose();
        array.context(|| format!("{name} in {}", self.file.location()))
    }
}

impl Member {
    fn array(&self, file: &Object) -> Result<Array> {
        ensure!(!self.is_encrypted, "encrypted members are not supported");
        let local = file.read(self.header_offset, 30)?;
        let local = Record::new(&local, LOCAL_HEADER, 30)?;
        let start = self.header_offset + 30 + local.number(26, 2) + local.number(28, 2);
        file.check_holds(start, self.stored_len)?;
        let stored = |len: u64| file.read(start, len.min(self.stored_len));
        let header = match self.method {
            STORED if self.len == self.stored_len => Header::read(stored)?,
            STORED => return Err(damaged()),
            // Twice the length allows for the tables of codes, and for bytes that do not compress.
            DEFLATED => Header::read(|len| inflate_start(&stored(2 * len)?, len as usize))?,
            method => bail!("the zip compression method {method} is not supported, only stored and deflated"),
        };
        let Header { dtype, ref shape, data_offset, .. } = header;
        let len = data_offset + checked_len(shape, dtype.size())? * dtype.size() as u64;
        ensure!(len == self.len, "it has {} bytes, and its header calls for {len}", self.len);
        let array = if self.method == STORED {
            Array::contiguous(file, start + data_offset, dtype, shape)?
        } else {
            let chunk =
                Chunk::Part { object: file.clone(), bytes: start..start + self.stored_len, skipped: 0 };
            let codecs =
                vec![Codec::Header { len: data_offset as usize }, Codec::ZipDeflate { crc32: self.crc32 }];
            Array { codecs: Pipeline(codecs), ..Array::new(file, dtype, Grid::unchunked(shape), chunk)? }
        };
        Ok(Array {
            layout: header.layout(),
            read_only: Some("an npz archive holds a checksum of each array"),
            ..array
        })
    }
}

/// Up to `len` bytes from the start of a deflate stream, which libdeflate cannot give.
fn inflate_start(deflated: &[u8], len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let state = &mut InflateState::new_boxed(DataFormat::Raw);
    let written = inflate(state, deflated, &mut bytes, miniz_oxide::MZFlush::None).bytes_written;
    ensure!(written > 0, "its deflated data is damaged");
    bytes.truncate(written);
    Ok(bytes)
}

/// The central directory, which is found from a record that only a comment may follow.
fn read_directory(file: &Object) -> Result<Vec<u8>> {
    const LONGEST_TAIL: u64 = 56 + 20 + 22 + u16::MAX as u64;
    let tail_start = file.size().saturating_sub(LONGEST_TAIL);
    let tail = file.read(tail_start, file.size() - tail_start)?;
    let read = |offset: u64, len: u64| {
        file.check_holds(offset, len)?;
        match offset.checked_sub(tail_start) {
            Some(at) => Ok(tail[at as usize..][..len as usize].to_vec()),
            None => file.read(offset, len),
        }
    };
    let Some(at) = (0..tail.len().saturating_sub(21)).rfind(|&at| tail[at..].starts_with(DIRECTORY_END))
    else {
        bail!("it is cut short or is no zip archive: its {} bytes do not end in a directory", file.size());
    };
    let (len, offset) = match Record::new(&tail[at.saturating_sub(20)..at], ZIP64_LOCATOR, 20) {
        Ok(locator) => {
            let end = read(locator.number(8, 8), 56)?;
            let end = Record::new(&end, ZIP64_DIRECTORY_END, 56)?;
            (end.number(40, 8), end.number(48, 8))
        }
        Err(_) => (Record(&tail[at..]).number(12, 4), Record(&tail[at..]).number(16, 4)),
    };
    ensure!(len <= MAX_DIRECTORY_LEN, "its directory has {len} bytes, past the limit of {MAX_DIRECTORY_LEN}");
    read(offset, len)
}

/// The npy members, by their names without that ending.
fn parse_directory(mut directory: &[u8]) -> Result<BTreeMap<String, Member>> {
    let mut members = BTreeMap::new();
    while !directory.is_empty() {
        let mut take = |len: u64| directory.split_off(..len as usize).ok_or_else(damaged);
        let entry = Record::new(take(46)?, DIRECTORY_ENTRY, 46)?;
        let (name, extra) = (take(entry.number(28, 2))?, take(entry.number(30, 2))?);
        take(entry.number(32, 2))?;
        let mut wide = zip64_extra(extra).as_chunks().0.iter().map(|number| u64::from_le_bytes(*number));
        let mut widened = |at| match entry.number(at, 4) {
            SEE_ZIP64 => wide.next().ok_or_else(damaged),
            number => Ok(number),
        };
        let member = Member {
            is_encrypted: entry.number(8, 2) & 1 != 0,
            method: entry.number(10, 2),
            crc32: entry.number(16, 4) as u32,
            len: widened(24)?,
            stored_len: widened(20)?,
            header_offset: widened(42)?,
        };
        if let Some(name) = name.strip_suffix(b".npy") {
            members.insert(String::from_utf8_lossy(name).into(), member);
        }
    }
    Ok(members)
}

fn zip64_extra(mut extra: &[u8]) -> &[u8] {
    while let Some(field) = extra.split_off(..4).map(Record) {
        let body = extra.split_off(..field.number(2, 2) as usize).unwrap_or_default();
        if field.number(0, 2) == ZIP64_EXTRA {
            return body;
        }
    }
    &[]
}

/// Bytes that hold little-endian numbers at fixed places.
struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    fn new(bytes: &'a [u8], signature: &[u8], len: usize) -> Result<Self> {
        bytes.get(..len).filter(|bytes| bytes.starts_with(signature)).map(Self).ok_or_else(damaged)
    }

    fn number(&self, at: usize, size: usize) -> u64 {
        self.0[at..at + size].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }
}

fn damaged() -> Error {
    err!("the zip archive is damaged")
}
