//! `@file.npy`: indices, masks, points and lengths that are too many to write out.

use super::Surroundings;
use crate::dtype::{Cast, Conversion, DType, Element};
use crate::error::Context;
use crate::source::npy;
use crate::store::Location;
use crate::{Result, ensure, err};

pub struct IndexFile {
    pub shape: Vec<u64>,
    pub is_mask: bool,
    /// In C order.
    pub values: Vec<i64>,
}

impl Surroundings<'_> {
    /// The bytes of the file that `@path` names.
    pub fn side_file(self, reference: &str) -> Result<Vec<u8>> {
        let Some(path) = reference.trim().strip_prefix('@') else {
            return Err(err!("{reference:?} does not name a file").cure(format!("write \"@{reference}\"")));
        };
        let location = Location::parse(path.trim_start(), self.folder, &<_>::default())?;
        let (_, bytes) =
            self.store.document(&location, self.memory)?.ok_or_else(|| err!("{location} does not exist"))?;
        Ok(bytes)
    }

    pub fn index_file(self, reference: &str) -> Result<IndexFile> {
        IndexFile::parse(&self.side_file(reference)?).context(|| reference)
    }
}

impl IndexFile {
    fn parse(bytes: &[u8]) -> Result<Self> {
        let npy::Header { dtype, shape, fortran_order, data_offset } = npy::Header::parse(bytes)?;
        let DType { element, big_endian } = dtype;
        let (count, is_mask) = (crate::index::checked_len(&shape, 8)? as usize, element == Element::Bool);
        ensure!(
            element.is_integer() || is_mask || count == 0,
            "it holds {element}, not integers or booleans"
        );
        let stored = bytes.get(data_offset as usize..).and_then(|data| data.get(..count * element.size()));
        let mut stored = stored.ok_or_else(|| err!("it is cut short at {} bytes", bytes.len()))?;

        let mut swapped = Vec::new();
        if big_endian {
            swapped.resize(stored.len(), 0);
            Conversion::Swap(element).apply(stored, &mut swapped)?;
            stored = &swapped;
        }
        let mut values = vec![0i64; count];
        Conversion::Cast(Cast::new(element, Element::I64))
            .apply(stored, bytemuck::cast_slice_mut(&mut values))?;
        if let (true, &[rows, columns]) = (fortran_order, &shape[..]) {
            values = (0..count as u64).map(|n| values[(n % columns * rows + n / columns) as usize]).collect();
        }
        Ok(Self { shape, is_mask, values })
    }
}
