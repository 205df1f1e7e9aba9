//! A dataset's messages, made into an [`Array`].

use hdf5_reader::messages::dataspace::{self, DataspaceType};

use super::chunks::{Chunking, Chunks};
use super::datatype::{Class, Datatype};
use super::file::{Fields, File, damaged, is_undefined};
use super::filters;
use super::header::{Header, Kind};
use crate::codec::hdf5::{BitField, Filter};
use crate::codec::{Codec, Pipeline};
use crate::dtype::DType;
use crate::index::checked_len;
use crate::index::grid::Grid;
use crate::source::{Array, Chunk};
use crate::{Error, Result, bail, ensure, err};

pub struct Dataset {
    pub dtype: DType,
    bits: Option<BitField>,
    pub space: Space,
    pub fill: Fill,
    pub storage: Storage,
    filters: Vec<Codec>,
}

pub struct Space {
    pub shape: Vec<u64>,
    /// How long each axis may grow. `None` is without limit.
    pub limits: Vec<Option<u64>>,
}

#[derive(Default)]
pub struct Fill {
    /// Without one, what was never written is zero.
    pub value: Option<Vec<u8>>,
    /// The writer asked that no fill be written, so what it did not write is undefined.
    pub is_off: bool,
}

pub enum Storage {
    Compact(Vec<u8>),
    /// The stated size is missing from the oldest layouts.
    Contiguous {
        address: u64,
        len: Option<u64>,
    },
    Unallocated,
    Chunked(Chunking),
}

impl Dataset {
    pub fn read(file: &File, header: &Header) -> Result<Self> {
        let (dtype, bits) = match Datatype::parse(file.fields(&header.require(file, Kind::Datatype)?))?.class
        {
            Class::Number(dtype, bits) => (dtype, bits),
            Class::Text | Class::VariableText => return Err(Error::holds_text()),
            Class::Sequence => bail!("it holds sequences of variable length, which arrayfs does not read"),
            Class::Other(what) => bail!("it holds {what}, which arrayfs does not read"),
        };
        ensure!(!header.has(Kind::ExternalFiles), "it has external storage, which arrayfs does not read");
        let space = Space::read(file, header)?;
        let storage = Storage::parse(file.fields(&header.require(file, Kind::Layout)?), dtype)?;
        let filters = match (&storage, header.get(file, Kind::Filters)?) {
            (Storage::Chunked(_), Some(message)) => filters::parse(file, &message, dtype)?,
            _ => Vec::new(),
        };
        let mut fill = Fill::read(file, header)?;
        if let Some(value) = &mut fill.value {
            if value.len() != dtype.size() {
                return Err(damaged(format_args!("the fill value has {} bytes", value.len())));
            }
            bits.inspect(|bits| bits.widen(value));
        }
        Ok(Self { dtype, bits, space, fill, storage, filters })
    }

    /// `shape` is the dataset's own, or, if it is chunked, one that reaches past it into fill.
    pub fn into_array(self, file: &File, shape: &[u64]) -> Result<Array> {
        let Self { dtype, bits, space, fill, storage, filters } = self;
        let len = checked_len(&space.shape, dtype.size())? * dtype.size() as u64;
        let check_len = |stated: u64| match stated == len {
            true => Ok(()),
            false => Err(damaged(format_args!("{stated} bytes do not suit the shape {:?}", space.shape))),
        };
        let unchunked = |chunk| Array::new(&file.object, dtype, Grid::unchunked(shape), chunk);
        let (mut array, read_only) = match storage {
            Storage::Contiguous { address, len: stated } if len > 0 => {
                stated.map(check_len).transpose()?;
                (Array::contiguous(&file.object, file.offset(address, len)?, dtype, shape)?, None)
            }
            Storage::Contiguous { .. } | Storage::Unallocated => {
                (unchunked(Chunk::Absent)?, Some("its HDF5 storage has not been allocated"))
            }
            Storage::Compact(data) => {
                check_len(data.len() as u64)?;
                (unchunked(Chunk::Inline(data.into()))?, Some("its HDF5 storage is compact"))
            }
            Storage::Chunked(chunking) => {
                let grid = Grid::regular(shape, &chunking.shape)?;
                let chunks = Chunks::new(file, chunking, &space, dtype, filters.len(), bits.is_some())?;
                (Array::new(&file.object, dtype, grid, chunks)?, Some("its HDF5 storage is chunked"))
            }
        };
        array.read_only = read_only.or(bits.map(|_| "its integers do not use all their bits"));
        let widening = bits.map(|bits| Codec::Hdf5(Filter::BitField(bits)));
        array.codecs = Pipeline(widening.into_iter().chain(filters).collect());
        array.fill = Some(fill.value.filter(|_| !fill.is_off).unwrap_or_else(|| vec![0; dtype.size()]));
        Ok(array)
    }
}

impl Space {
    pub fn read(file: &File, dataset: &Header) -> Result<Self> {
        let space = Self::parse(file, &dataset.require(file, Kind::Dataspace)?)?;
        space.ok_or_else(|| err!("it has a null dataspace, with no shape and no elements"))
    }

    /// `None` for a null dataspace.
    pub fn parse(file: &File, message: &[u8]) -> Result<Option<Self>> {
        let space = file.parse(dataspace::parse, message)?;
        let limits = space.max_dims.as_ref().unwrap_or(&space.dims).iter();
        let limits: Vec<_> =
            limits.map(|&most| (!is_undefined(most, file.sizes.length)).then_some(most)).collect();
        if space.dims.iter().zip(&limits).any(|(&len, limit)| limit.is_some_and(|limit| len > limit)) {
            return Err(damaged(format_args!("the shape {:?} is past its own limits", space.dims)));
        }
        Ok((space.dataspace_type != DataspaceType::Null).then_some(Self { shape: space.dims, limits }))
    }
}

impl Fill {
    fn read(file: &File, dataset: &Header) -> Result<Self> {
        const NEVER: u64 = 1;
        let value =
            |fields: &mut Fields| Ok(Some(fields.counted(4)?.to_vec()).filter(|value| !value.is_empty()));
        let Some(message) = dataset.get(file, Kind::Fill)? else {
            let Some(message) = dataset.get(file, Kind::OldFill)? else { return Ok(Self::default()) };
            return value(&mut file.fields(&message)).map(|value| Self { value, is_off: false });
        };
        let mut fields = file.fields(&message);
        let (time, has_value) = match (fields.uint(1)?, fields.uint(1)?) {
            (1 | 2, _) => (fields.uint(1)?, fields.uint(1)? != 0),
            (3, flags) => (flags >> 2 & 3, flags & 32 != 0),
            (version, _) => bail!("its fill value has the unknown version {version}"),
        };
        Ok(Self { value: if has_value { value(&mut fields)? } else { None }, is_off: time == NEVER })
    }
}

impl Storage {
    fn parse(mut fields: Fields, dtype: DType) -> Result<Self> {
        const COMPACT: u64 = 0;
        const CONTIGUOUS: u64 = 1;
        const CHUNKED: u64 = 2;
        const VIRTUAL: u64 = 3;
        let contiguous = |address: Option<u64>, len| {
            address.map_or(Self::Unallocated, |address| Self::Contiguous { address, len })
        };
        let version = fields.uint(1)?;
        let old_rank = fields.uint((version < 3).into())?;
        Ok(match (version, fields.uint(1)?) {
            (1 | 2, COMPACT) => Self::Compact(fields.skip(5 + 4 * old_rank)?.counted(4)?.into()),
            (1 | 2, CONTIGUOUS) => contiguous(fields.skip(5)?.address()?, None),
            (1 | 2, CHUNKED) => Self::Chunked(Chunking::parse_old(fields.skip(5)?, old_rank, dtype)?),
            (3..=5, COMPACT) => Self::Compact(fields.counted(2)?.into()),
            (3..=5, CONTIGUOUS) => contiguous(fields.address()?, Some(fields.length()?)),
            (3, CHUNKED) => {
                let rank = fields.uint(1)?;
                Self::Chunked(Chunking::parse_old(&mut fields, rank, dtype)?)
            }
            (4 | 5, CHUNKED) => Self::Chunked(Chunking::parse(&mut fields, dtype)?),
            (_, VIRTUAL) => bail!("it is a virtual dataset, which arrayfs does not read"),
            (_, class) => bail!("its layout has the unknown version {version} or class {class}"),
        })
    }
}
