//! An HDF5 file as addresses and fields: the superblock, cached reads, and checksummed blocks.

use std::num::NonZeroUsize;

use hdf5_reader::checksum::jenkins_lookup3;
use hdf5_reader::io::Cursor;
use lru::LruCache;
use parking_lot::Mutex;

use crate::error::Context;
use crate::store::{Object, Part, Scrutiny};
use crate::{Error, Result, bail, ensure, err};

const SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";
const MAX_SUPERBLOCK_BYTES: u64 = 100;
/// The flag that a single-writer, multiple-reader (SWMR) writer sets.
const SHARED_WRITING: u8 = 4;
pub const CHECKSUM_BYTES: u64 = 4;

/// The most that one piece of metadata may take, with all that it points to.
const MAX_METADATA_BYTES: u64 = 64 << 20;

const LOCAL_BLOCK_BYTES: u64 = 16 << 10;
const REMOTE_BLOCK_BYTES: u64 = 128 << 10;
const CACHED_BLOCKS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

/// A message parser of `hdf5-reader`. It takes the sizes of an address, a length and the message.
type Parser<T> = fn(&mut Cursor, u8, u8, usize) -> hdf5_reader::error::Result<T>;

pub struct File {
    pub object: Object,
    /// The offset of the superblock, from which addresses count.
    base: u64,
    pub sizes: Sizes,
    pub root: u64,
    pub extension: Option<u64>,
    blocks: Option<Mutex<LruCache<u64, Vec<u8>>>>,
}

/// The bytes in this file's addresses and lengths.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub address: u64,
    pub length: u64,
}

impl File {
    pub fn open(object: &Object) -> Result<Option<Self>> {
        let blocks = Some(Mutex::new(LruCache::new(CACHED_BLOCKS)));
        let sizes = Sizes { address: 8, length: 8 };
        let mut file = Self { object: object.clone(), base: 0, sizes, root: 0, extension: None, blocks };
        let Some(base) = file.find_signature()? else { return Ok(None) };
        file.base = base;
        let len = file.read_superblock();
        object.check_holds(base, file.blame(len)?)?;
        Ok(Some(file))
    }

    fn find_signature(&self) -> Result<Option<u64>> {
        if self.read_up_to(0, 8)? == SIGNATURE {
            return Ok(Some(0));
        }
        let offsets = (9..63).map(|power| 1 << power).take_while(|offset| offset + 8 <= self.object.size());
        let mut probes: Vec<_> = offsets.map(|offset| (offset, [0; 8])).collect();
        let mut parts: Vec<Part> =
            probes.iter_mut().map(|(offset, bytes)| (*offset, &mut bytes[..])).collect();
        if !parts.is_empty() {
            self.object.read_parts(&mut parts, Scrutiny::Stamp)?;
        }
        Ok(probes.iter().find(|(_, bytes)| *bytes == SIGNATURE).map(|(offset, _)| *offset))
    }

    /// Gives the number of bytes that the file should have from the superblock on.
    fn read_superblock(&mut self) -> Result<u64> {
        self.object.check_holds(self.base, 48)?;
        let bytes = self.read_up_to(0, MAX_SUPERBLOCK_BYTES)?;
        let version = bytes[8];
        let (sizes_at, addresses_at) = match version {
            0 => (13, 24),
            1 => (13, 28),
            2 | 3 => (9, 12),
            _ => bail!("its superblock has the unknown version {version}"),
        };
        self.sizes = Sizes { address: bytes[sizes_at].into(), length: bytes[sizes_at + 1].into() };
        for size in [self.sizes.address, self.sizes.length] {
            ensure!(matches!(size, 2 | 4 | 8), "arrayfs does not read HDF5 addresses of {size} bytes");
        }
        let mut fields = self.fields(&bytes[addresses_at..]);
        let (stated_base, extension, end) =
            (fields.defined_address()?, fields.address()?, fields.defined_address()?);
        if version < 2 {
            fields.skip(self.sizes.address + self.sizes.length)?;
        } else {
            self.checked_block(0, b"", addresses_at as u64 + 4 * self.sizes.address)?;
            self.extension = extension;
        }
        self.root = fields.defined_address()?;
        // A writer that lets others read meanwhile states room that it has yet to fill.
        if version == 3 && bytes[11] & SHARED_WRITING != 0 {
            return Ok(0);
        }
        // The stated base differs from the real one where a user block was added or cut off later.
        Ok(end.saturating_sub(stated_base))
    }

    /// The same file with no cache, for an index that outlives the container.
    pub fn uncached(&self) -> Self {
        Self { object: self.object.clone(), blocks: None, ..*self }
    }

    /// Names the file in an error that does not already.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let location = self.object.location().to_string();
            if error.message().contains(&location) { error } else { error.context(location) }
        })
    }

    /// The offset in the object of `len` bytes at `address`, if it holds them.
    pub fn offset(&self, address: u64, len: u64) -> Result<u64> {
        let offset = self.base.saturating_add(address);
        self.object.check_holds(offset, len).map(|()| offset)
    }

    fn bytes_from(&self, address: u64) -> u64 {
        (self.object.size() - self.base).saturating_sub(address)
    }

    pub fn read(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        let start = self.offset(address, len)?;
        Allowance::default().spend(len)?;
        let block_len =
            if self.object.location().is_remote() { REMOTE_BLOCK_BYTES } else { LOCAL_BLOCK_BYTES };
        let Some(blocks) = self.blocks.as_ref().filter(|_| len <= block_len) else {
            return self.object.read(start, len);
        };
        let (mut blocks, mut bytes) = (blocks.lock(), Vec::with_capacity(len as usize));
        for first in (start - start % block_len..start + len).step_by(block_len as usize) {
            let load = || self.object.read(first, block_len.min(self.object.size() - first));
            let wanted = start.saturating_sub(first) as usize..(start + len - first).min(block_len) as usize;
            bytes.extend_from_slice(&blocks.try_get_or_insert(first, load)?[wanted]);
        }
        Ok(bytes)
    }

    /// For a structure whose size is not known before it is read.
    pub fn read_up_to(&self, address: u64, len: u64) -> Result<Vec<u8>> {
        self.read(address, len.min(self.bytes_from(address)))
    }

    /// What follows the signature in a block of `len` bytes, which a checksum follows in turn.
    pub fn checked_block(&self, address: u64, signature: &[u8], len: u64) -> Result<Vec<u8>> {
        let mut bytes = self.read(address, len.saturating_add(CHECKSUM_BYTES))?;
        let checksum = bytes.split_off(len as usize);
        self.fields(&bytes).signature(signature).context(|| format!("address {address}"))?;
        if checksum != jenkins_lookup3(&bytes).to_le_bytes() {
            return Err(damaged(format_args!("the checksum of the block at address {address} is wrong")));
        }
        bytes.drain(..signature.len());
        Ok(bytes)
    }

    pub fn fields<'a>(&self, bytes: &'a [u8]) -> Fields<'a> {
        Fields { rest: bytes, sizes: self.sizes }
    }

    pub fn parse<T>(&self, parser: Parser<T>, message: &[u8]) -> Result<T> {
        let Sizes { address, length } = self.sizes;
        parser(&mut Cursor::new(message), address as u8, length as u8, message.len()).map_err(damaged)
    }
}

/// Counts bytes of metadata. A file's size is no bound on them, since many pointers may lead to
/// the same bytes.
#[derive(Default)]
pub struct Allowance(u64);

impl Allowance {
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.0 = self.0.saturating_add(bytes);
        ensure!(self.0 <= MAX_METADATA_BYTES, "{} bytes of metadata are past the limit of 64 MiB", self.0);
        Ok(())
    }
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    err!("the HDF5 metadata is damaged: {cause}")
}

/// Whether a field of `size` bytes has every bit set, which means "none" or "no limit".
pub fn is_undefined(value: u64, size: u64) -> bool {
    value == u64::MAX >> (64 - 8 * size)
}

/// Takes little-endian fields from the front of a structure.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub rest: &'a [u8],
    pub sizes: Sizes,
}

impl<'a> Fields<'a> {
    pub fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        self.rest.split_off(..len as usize).ok_or_else(|| damaged("a structure ends too soon"))
    }

    pub fn skip(&mut self, len: u64) -> Result<&mut Self> {
        self.take(len)?;
        Ok(self)
    }

    pub fn uint(&mut self, size: u64) -> Result<u64> {
        Ok(self.take(size)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn length(&mut self) -> Result<u64> {
        self.uint(self.sizes.length)
    }

    pub fn address(&mut self) -> Result<Option<u64>> {
        Ok(Some(self.uint(self.sizes.address)?).filter(|&address| !is_undefined(address, self.sizes.address)))
    }

    pub fn defined_address(&mut self) -> Result<u64> {
        self.address()?.ok_or_else(|| damaged("an address is missing"))
    }

    /// Bytes that follow their own count, which takes `size` bytes.
    pub fn counted(&mut self, size: u64) -> Result<&'a [u8]> {
        let len = self.uint(size)?;
        self.take(len)
    }

    /// `len` bytes, which are padded to a multiple of `alignment`.
    pub fn padded(&mut self, len: u64, alignment: u64) -> Result<&'a [u8]> {
        let bytes = self.take(len)?;
        self.skip(len.next_multiple_of(alignment) - len)?;
        Ok(bytes)
    }

    /// A name that ends in a zero byte, and is padded with it to a multiple of `alignment`.
    pub fn name(&mut self, alignment: u64) -> Result<&'a [u8]> {
        let name = until_zero(self.rest);
        self.padded(name.len() as u64 + 1, alignment).map(|_| name)
    }

    pub fn signature(&mut self, expected: &[u8]) -> Result<&mut Self> {
        if self.take(expected.len() as u64)? != expected {
            return Err(damaged(format_args!("the signature {} is missing", expected[..4].escape_ascii())));
        }
        Ok(self)
    }
}

/// The size of a field that has just the bytes that its greatest value needs.
pub fn bytes_for(most: u64) -> u64 {
    u64::from(most.max(1).ilog2() / 8 + 1)
}

pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
