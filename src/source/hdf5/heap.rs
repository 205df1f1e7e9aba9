//! The three heaps: fractal for many links or attributes, local for the names in an old group, and
//! global for values of variable length.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hdf5_reader::checksum::jenkins_lookup3;

use super::btree;
use super::file::{Allowance, Fields, File, bytes_for, damaged, until_zero};
use crate::{Result, ensure};

/// A table of blocks, `width` to a row, that double in size from the third row on. Blocks up to a
/// certain size hold objects, and each larger one is such a table again.
pub struct FractalHeap<'a> {
    file: &'a File,
    width: u64,
    first_block_len: u64,
    /// The bytes of an object's offset and length in its id.
    offset_size: u64,
    len_size: u64,
    /// The rows of a table whose blocks hold objects.
    direct_rows: u64,
    root: Option<u64>,
    root_rows: u64,
    /// The B-tree of objects that are too large for any block.
    huge_objects: Option<u64>,
    has_checksums: bool,
    verified: HashSet<u64>,
}

impl<'a> FractalHeap<'a> {
    pub fn open(file: &'a File, address: u64) -> Result<Self> {
        let sizes = file.sizes;
        let filters_len = file.fields(&file.read(address, 9)?).signature(b"FRHP\0")?.skip(2)?.uint(2)?;
        ensure!(filters_len == 0, "its links are compressed, which arrayfs does not read");
        let bytes = file.checked_block(address, b"FRHP\0", 22 + 12 * sizes.length + 3 * sizes.address)?;
        let mut fields = file.fields(&bytes);
        let (flags, max_object_len) = (fields.skip(4)?.uint(1)?, fields.uint(4)?);
        let huge_objects = fields.skip(sizes.length)?.address()?;
        let width = fields.skip(9 * sizes.length + sizes.address)?.uint(2)?;
        let (first_block_len, max_block_len, offset_bits) =
            (fields.length()?, fields.length()?, fields.uint(2)?);
        let (root, root_rows) = (fields.skip(2)?.address()?, fields.uint(2)?);
        if ![width, first_block_len, max_block_len].iter().all(|len| len.is_power_of_two())
            || !(first_block_len..1 << 32).contains(&max_block_len)
            || offset_bits > 62
        {
            return Err(damaged(format_args!("the heap at address {address} has impossible sizes")));
        }
        Ok(Self {
            file,
            width,
            first_block_len,
            offset_size: offset_bits.div_ceil(8),
            len_size: bytes_for(max_object_len.min(max_block_len - 1)),
            direct_rows: u64::from((max_block_len / first_block_len).ilog2()) + 2,
            root,
            root_rows,
            huge_objects,
            has_checksums: flags & 2 != 0,
            verified: HashSet::new(),
        })
    }

    pub fn get(&mut self, id: &[u8]) -> Result<Vec<u8>> {
        let mut id = self.file.fields(id);
        let first = id.uint(1)?;
        match first >> 4 {
            0 => self.in_block(id.uint(self.offset_size)?, id.uint(self.len_size)?),
            1 => self.huge(id),
            2 => Ok(id.take((first & 15) + 1)?.into()),
            _ => Err(no_object()),
        }
    }

    fn in_block(&mut self, mut offset: u64, len: u64) -> Result<Vec<u8>> {
        let address_size = self.file.sizes.address;
        let prefix = 5 + address_size + self.offset_size;
        let (mut address, mut rows, mut block_len) = (self.root, self.root_rows, self.first_block_len);
        // Each table is smaller than the one above it, so this ends.
        while rows > 0 {
            let row = (offset / (self.width * self.first_block_len)).checked_ilog2().map_or(0, |log| log + 1);
            block_len = self.first_block_len << row.saturating_sub(1);
            let (row, column) = (u64::from(row), offset / block_len % self.width);
            let table_len = prefix + rows * self.width * address_size;
            let table = self.file.checked_block(address.ok_or_else(no_object)?, b"FHIB\0", table_len)?;
            let slot = prefix - 5 + (row * self.width + column) * address_size;
            address = self.file.fields(&table).skip(slot)?.address()?;
            offset %= block_len;
            rows = if row < self.direct_rows { 0 } else { row.saturating_sub(self.width.ilog2().into()) };
        }
        let address = address.filter(|_| offset.saturating_add(len) <= block_len).ok_or_else(no_object)?;
        if self.verified.insert(address) {
            self.verify(self.file.read(address, block_len)?, prefix)?;
        }
        self.file.read(address + offset, len)
    }

    /// A block's checksum follows its prefix, and covers all of it with zeros in that place.
    fn verify(&self, mut block: Vec<u8>, prefix: u64) -> Result<()> {
        let checksum = self.file.fields(&block).signature(b"FHDB\0")?.skip(prefix - 5)?.uint(4)?;
        block[prefix as usize..][..4].fill(0);
        let is_sound = !self.has_checksums || checksum == u64::from(jenkins_lookup3(&block));
        is_sound.then_some(()).ok_or_else(|| damaged("the checksum of a heap block is wrong"))
    }

    /// An id with room for the object's address and length has them. Any other is a key to them.
    fn huge(&self, mut id: Fields) -> Result<Vec<u8>> {
        let place_size = self.file.sizes.address + self.file.sizes.length;
        let read = |mut place: Fields| self.file.read(place.defined_address()?, place.length()?);
        if id.rest.len() as u64 >= place_size {
            return read(id);
        }
        let (key, mut object) = (id.uint(id.rest.len().min(8) as u64)?, None);
        let compare = |record: &[u8]| Ok(self.file.fields(record).skip(place_size)?.length()?.cmp(&key));
        btree::search(self.file, self.huge_objects.ok_or_else(no_object)?, compare, |record| {
            read(self.file.fields(record)).map(|bytes| object = Some(bytes))
        })?;
        object.ok_or_else(no_object)
    }
}

fn no_object() -> crate::Error {
    damaged("an id leads to no object in its heap")
}

pub struct LocalHeap<'a> {
    file: &'a File,
    address: u64,
    len: u64,
}

impl<'a> LocalHeap<'a> {
    pub fn open(file: &'a File, address: u64) -> Result<Self> {
        let bytes = file.read(address, 8 + 2 * file.sizes.length + file.sizes.address)?;
        let mut fields = file.fields(&bytes);
        let len = fields.signature(b"HEAP\0")?.skip(3)?.length()?;
        Ok(Self { file, len, address: fields.skip(file.sizes.length)?.defined_address()? })
    }

    pub fn name(&self, offset: u64) -> Result<Vec<u8>> {
        for guess in [64, 1 << 10, 1 << 20] {
            let len = self.len.saturating_sub(offset).min(guess);
            let bytes = self.file.read(self.address.saturating_add(offset), len)?;
            if bytes.contains(&0) {
                return Ok(until_zero(&bytes).into());
            }
        }
        Err(damaged("a name has no end"))
    }
}

/// The collections of the global heap that have been needed so far.
pub struct GlobalHeap<'a> {
    file: &'a File,
    collections: HashMap<u64, Collection>,
    allowance: Allowance,
}

struct Collection {
    bytes: Vec<u8>,
    objects: HashMap<u64, Range<usize>>,
}

impl<'a> GlobalHeap<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, collections: HashMap::new(), allowance: Allowance::default() }
    }

    /// The value to which `pointer` points, given the size of its elements.
    pub fn get(&mut self, pointer: &[u8], element_size: u64) -> Result<Vec<u8>> {
        let mut fields = self.file.fields(pointer);
        let (count, address, index) =
            (fields.uint(4)?, fields.uint(self.file.sizes.address)?, fields.uint(4)?);
        if count == 0 || address == 0 {
            return Ok(Vec::new());
        }
        if !self.collections.contains_key(&address) {
            let collection = Collection::read(self.file, address)?;
            self.allowance.spend(collection.bytes.len() as u64)?;
            self.collections.insert(address, collection);
        }
        self.allowance.spend(count * element_size)?;
        let Collection { bytes, objects } = &self.collections[&address];
        let object = &bytes[objects.get(&index).ok_or_else(no_object)?.clone()];
        Ok(self.file.fields(object).take(count * element_size)?.into())
    }
}

impl Collection {
    fn read(file: &File, address: u64) -> Result<Self> {
        // Both the collection and each object in it begin with this many bytes.
        const PREFIX: u64 = 16;
        const FREE_SPACE: u64 = 0;
        let len = file.fields(&file.read(address, PREFIX)?).signature(b"GCOL\x01")?.skip(3)?.length()?;
        let bytes = file.read(address + PREFIX, len.saturating_sub(PREFIX))?;
        let (mut fields, mut objects) = (file.fields(&bytes), HashMap::new());
        while let Ok(prefix) = fields.take(PREFIX) {
            let mut prefix = file.fields(prefix);
            let (index, len) = (prefix.uint(2)?, prefix.skip(6)?.length()?);
            if index == FREE_SPACE {
                break;
            }
            let start = bytes.len() - fields.rest.len();
            objects.insert(index, start..start + fields.padded(len, 8)?.len());
        }
        Ok(Self { bytes, objects })
    }
}
