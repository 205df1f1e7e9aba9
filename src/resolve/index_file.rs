//! `@file.npy`: indices, masks, points and lengths that are too many to write out.

use std::ops::Range;

use super::Surroundings;
use crate::dtype::{Cast, Conversion, DType, Element};
use crate::error::Context;
use crate::source::npy;
use crate::store::{Charge, Location, Object};
use crate::{Result, ensure, err};

/// A file is read in blocks of this many elements, so that a mask takes only the room of its runs.
const BLOCK_ELEMENTS: u64 = 1 << 18;

pub struct IndexFile {
    pub shape: Vec<u64>,
    pub is_mask: bool,
    /// In C order. A mask has none.
    pub values: Vec<i64>,
    /// Where a mask is true.
    pub runs: Vec<Range<u64>>,
    charge: Charge,
}

impl Surroundings<'_> {
    /// The bytes of the file that `@path` names.
    pub fn side_file(self, reference: &str) -> Result<Vec<u8>> {
        let file = self.find_side_file(reference)?;
        self.charge.add(file.size(), reference)?;
        file.read_unchanged(0, file.size())
    }

    pub fn index_file(self, reference: &str) -> Result<IndexFile> {
        IndexFile::read(&self.find_side_file(reference)?).context(|| reference)
    }

    fn find_side_file(self, reference: &str) -> Result<Object> {
        let Some(path) = reference.trim().strip_prefix('@') else {
            return Err(err!("{reference:?} does not name a file").cure(format!("write \"@{reference}\"")));
        };
        let location = Location::parse(path.trim_start(), self.folder, &<_>::default())?;
        self.store.note_links(&location);
        let file =
            self.store.read_start(&location, &mut [0])?.ok_or_else(|| err!("{location} does not exist"))?;
        file.scrutinise().map(|_| file)
    }
}

impl IndexFile {
    fn read(file: &Object) -> Result<Self> {
        let header = npy::Header::read(|len| file.read_unchanged(0, file.size().min(len)))?;
        let npy::Header { dtype, shape, fortran_order, data_offset } = header;
        let (element, size) = (dtype.element, dtype.size() as u64);
        let (count, is_mask) = (crate::index::checked_len(&shape, 8)?, element == Element::Bool);
        ensure!(
            element.is_integer() || is_mask || count == 0,
            "it holds {element}, not integers or booleans"
        );
        ensure!(
            file.size().saturating_sub(data_offset) / size >= count,
            "it is cut short at {} bytes",
            file.size()
        );

        let listed = if is_mask { 0 } else { count };
        let charge = file.store().shared().resident.charge(8 * listed, "its values")?;
        let mut this = Self { shape, is_mask, values: vec![0; listed as usize], runs: Vec::new(), charge };
        for first in (0..count).step_by(BLOCK_ELEMENTS as usize) {
            let len = BLOCK_ELEMENTS.min(count - first);
            let stored = file.read_unchanged(data_offset + first * size, len * size)?;
            if is_mask {
                this.add_runs(first, &stored)?;
            } else {
                this.add_values(first, &widened(dtype, stored)?, fortran_order);
            }
        }
        Ok(this)
    }

    fn add_runs(&mut self, mut at: u64, mask: &[u8]) -> Result<()> {
        let known = self.runs.len();
        for stretch in mask.chunk_by(|a, b| (*a == 0) == (*b == 0)) {
            let run = at..at + stretch.len() as u64;
            at = run.end;
            match self.runs.last_mut() {
                _ if stretch[0] == 0 => {}
                Some(last) if last.end == run.start => last.end = run.end,
                _ => self.runs.push(run),
            }
        }
        self.charge.add(size_of_val(&self.runs[known..]) as u64, "the mask")
    }

    fn add_values(&mut self, first: u64, values: &[i64], fortran_order: bool) {
        for (stored_at, &value) in (first..).zip(values) {
            let place = match self.shape[..] {
                [rows, columns] if fortran_order => stored_at % rows * columns + stored_at / rows,
                _ => stored_at,
            };
            self.values[place as usize] = value;
        }
    }
}

fn widened(DType { element, big_endian }: DType, mut stored: Vec<u8>) -> Result<Vec<i64>> {
    if big_endian {
        stored.chunks_mut(element.size()).for_each(<[u8]>::reverse);
    }
    let mut values = vec![0i64; stored.len() / element.size()];
    Conversion::Cast(Cast::new(element, Element::I64))
        .apply(&stored, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}
