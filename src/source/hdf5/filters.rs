//! A dataset's filters, as codecs. Each filter gives one, since a chunk skips them by position.

use hdf5_reader::messages::filter_pipeline::{self, FilterDescription};

use super::file::{File, damaged};
use crate::codec::blosc::Compressor;
use crate::codec::hdf5::{BitField, Filter, ScaleOffset};
use crate::codec::{Blosc, Codec};
use crate::dtype::{DType, Element};
use crate::{Result, ensure, err};

/// A chunk's mask has 32 bits, and one is kept for the codec that widens integers.
const MAX_FILTERS: usize = 31;

/// The filter did nothing, as it had nothing to gain.
const IDLE: Codec = Codec::Header { len: 0 };

/// Registered filters that are not read. A file need not hold a filter's name.
const OTHERS: [(u16, &str); 7] = [
    (305, "LZO"),
    (32003, "Snappy"),
    (32017, "SZ"),
    (32018, "FCIDECOMP"),
    (32019, "JPEG"),
    (32024, "SZ3"),
    (32028, "SPERR"),
];

pub fn parse(file: &File, message: &[u8], dtype: DType) -> Result<Vec<Codec>> {
    let filters = file.parse(filter_pipeline::parse, message)?.filters;
    ensure!(filters.len() <= MAX_FILTERS, "{} filters are past the limit of {MAX_FILTERS}", filters.len());
    filters.iter().map(|filter| codec(filter, dtype)).collect()
}

fn codec(filter: &FilterDescription, dtype: DType) -> Result<Codec> {
    let parameters = &filter.client_data[..];
    let level = parameters.first().copied().unwrap_or(0);
    let optional = |position: usize| parameters.get(position).copied().unwrap_or(0);
    let unusual =
        |name: &str| err!("arrayfs does not read the filter {name} with the parameters {parameters:?}");
    Ok(match (filter.id, parameters) {
        (1, _) => Codec::Zlib { level: level as i32 },
        (2, &[size @ 1..=u32::MAX, ..]) => Codec::Shuffle { size: size as usize },
        (2, _) => return Err(damaged("the shuffle filter has no element size")),
        (3, _) => Codec::FLETCHER32,
        (4, _) => Codec::Hdf5(Filter::Szip(parameters.try_into().map_err(|_| unusual("szip"))?)),
        (5, _) => n_bit(parameters, dtype).ok_or_else(|| unusual("n-bit"))?,
        (6, _) => scale_offset(parameters, dtype).ok_or_else(|| unusual("scale-offset"))?,
        (307, _) => Codec::Bzip2 { level },
        (32000, _) => Codec::Lzf,
        (32001, _) => Codec::Blosc(Blosc::default()),
        (32004, _) => Codec::Hdf5(Filter::Lz4),
        (32008, _) => {
            let compressor = match (optional(2), optional(4)) {
                (1.., 0) => None,
                (1.., 2) => Some(Compressor::Lz4),
                (1.., 3) => Some(Compressor::Zstd),
                _ => return Err(unusual("bitshuffle")),
            };
            Codec::Hdf5(Filter::BitShuffle {
                size: optional(2) as usize,
                block: optional(3) as usize,
                compressor,
            })
        }
        (32013, _) => zfp(parameters, dtype)?.ok_or_else(|| unusual("zfp"))?,
        (32015, _) => Codec::Zstd { level: level as i32, checksum: false },
        (32022 | 32023, _) => Codec::BitRound,
        // Blosc 2 has filters and compressors of its own, of which delta and plugins are not read.
        (32026, _) if matches!((optional(5), optional(6)), (0 | 1 | 2 | 4, 0..=5)) => {
            Codec::Hdf5(Filter::Blosc2)
        }
        (32026, _) => return Err(unusual("blosc2")),
        (id, _) => {
            let known = OTHERS.iter().find(|other| other.0 == id).map(|other| other.1);
            let name = known.or(filter.name.as_deref()).unwrap_or("with no name");
            return Err(err!("arrayfs does not read the filter {name} (number {id})")
                .cure("rewrite it with another filter, as `h5repack -f GZIP=4` does"));
        }
    })
}

fn n_bit(parameters: &[u32], dtype: DType) -> Option<Codec> {
    const ATOMIC: u32 = 1;
    match *parameters {
        [_, 1, ..] => Some(IDLE),
        [_, 0, count, ATOMIC, size, order, precision @ 1..=64, offset @ 0..64]
            if describes(dtype, size, order) && offset + precision <= 8 * size && size <= 8 =>
        {
            Some(Codec::Hdf5(Filter::NBit {
                bits: BitField { dtype, offset, precision },
                count: count as usize,
            }))
        }
        _ => None,
    }
}

fn scale_offset(parameters: &[u32], dtype: DType) -> Option<Codec> {
    const DECIMAL: u32 = 0;
    const INTEGER: u32 = 2;
    let &[scaling, factor, count, _, size, _, order, has_fill, low, high] = parameters.first_chunk()?;
    let fill = (has_fill != 0).then_some(u64::from(high) << 32 | u64::from(low));
    let filter = ScaleOffset { dtype, count: count as usize, decimals: factor as i32, fill };
    match (scaling, dtype.element) {
        _ if !describes(dtype, size, order) => None,
        (INTEGER, _) if factor == 8 * size => Some(IDLE),
        (INTEGER, element) if element.is_integer() => Some(Codec::Hdf5(Filter::ScaleOffset(filter))),
        (DECIMAL, Element::F32 | Element::F64) => Some(Codec::Hdf5(Filter::ScaleOffset(filter))),
        _ => None,
    }
}

/// After the versions, the parameters are zfp's header, in the byte order of the machine that wrote it.
/// That machine took the dataset's bytes for numbers of its own, so they come back in its order too.
fn zfp(parameters: &[u32], dtype: DType) -> Result<Option<Codec>> {
    const NEWEST_CODEC: u32 = 5;
    /// The last 12 of the header's 96 bits.
    const REVERSIBLE: [u8; 2] = [0x00, 0x88];
    let Some((_, words)) =
        parameters.split_first().filter(|(versions, _)| *versions >> 12 & 15 <= NEWEST_CODEC)
    else {
        return Ok(None);
    };
    for big_endian in [false, true] {
        let in_order = if big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        let header = Vec::from_iter(words.iter().copied().flat_map(in_order));
        if header.starts_with(b"zfp") {
            let is_reversible =
                header.get(10..12).is_some_and(|mode| [mode[0] & 0xf0, mode[1]] == REVERSIBLE);
            ensure!(
                is_reversible || big_endian == dtype.big_endian,
                "zfp compressed its values with loss and in the wrong byte order, which has destroyed them"
            );
            return Ok(Some(Codec::Hdf5(Filter::Zfp {
                header,
                dtype: DType::new(dtype.element, big_endian),
            })));
        }
    }
    Ok(None)
}

/// Whether a filter's own note of the element size and byte order agrees with the dataset.
fn describes(dtype: DType, size: u32, order: u32) -> bool {
    size as usize == dtype.size() && DType::new(dtype.element, order == 1) == dtype
}
