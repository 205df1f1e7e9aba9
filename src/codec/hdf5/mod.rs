//! The filters that only HDF5 files use. All of them are read, and none is written.

mod bits;
mod blocks;
mod blosc2;

pub use self::bits::{BitField, ScaleOffset};
use super::blosc::Compressor;
use super::{Wanted, copy, cut_short, typed};
use crate::dtype::DType;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    /// No filter in the file: the step from integers that use some of their bits to whole ones.
    BitField(BitField),
    /// The bits that count in each of `count` elements, packed together.
    NBit {
        bits: BitField,
        count: usize,
    },
    ScaleOffset(ScaleOffset),
    /// The filter's own four parameters.
    Szip([u32; 4]),
    Lz4,
    /// `block` is in elements of `size` bytes, and 0 for the default.
    BitShuffle {
        size: usize,
        block: usize,
        compressor: Option<Compressor>,
    },
    Blosc2,
    /// zfp decodes to little-endian numbers, whatever the byte order of `dtype`.
    Zfp {
        header: Vec<u8>,
        dtype: DType,
    },
}

impl Filter {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::BitField(_) => "bit field",
            Self::NBit { .. } => "n-bit",
            Self::ScaleOffset(_) => "scale-offset",
            Self::Szip(_) => "szip",
            Self::Lz4 => "lz4",
            Self::BitShuffle { .. } => "bitshuffle",
            Self::Blosc2 => "blosc2",
            Self::Zfp { .. } => "zfp",
        }
    }

    /// The bytes that framing and padding may add to `len`, beyond a compressor's usual margin.
    pub(super) fn overhead(&self, len: usize) -> usize {
        const BLOCK_FRAMING: usize = 32;
        match self {
            Self::BitShuffle { size, block: block @ 1.., .. } => {
                (len / size / block).saturating_mul(BLOCK_FRAMING)
            }
            Self::Blosc2 | Self::Zfp { .. } => len.saturating_mul(3),
            _ => 0,
        }
    }

    /// The bytes of scratch that decoding to `len` bytes needs.
    pub(super) fn scratch(&self, len: usize) -> usize {
        match self {
            Self::BitShuffle { compressor: Some(_), .. } => len,
            Self::Blosc2 => len.saturating_mul(2),
            _ => 0,
        }
    }

    pub(super) fn decode(
        &self,
        encoded: &[u8],
        wanted: Wanted,
        scratch: &mut [u8],
        out: &mut [u8],
    ) -> Result<usize> {
        match self {
            Self::BitField(bits) => copy(encoded, out).inspect(|&len| bits.widen(&mut out[..len])),
            Self::NBit { bits, count } => bits.unpack(encoded, *count, out),
            Self::ScaleOffset(filter) => filter.decode(encoded, out),
            Self::Szip(parameters) => {
                let decoded =
                    hdf5_reader::filters::szip::decompress_with_limit(encoded, parameters, out.len());
                copy(&decoded.map_err(Error::new)?, out)
            }
            Self::Lz4 => blocks::decode_lz4(encoded, wanted, out),
            Self::BitShuffle { size, block, compressor: None } => {
                blocks::unshuffle_bits(*size, *block, encoded, out)
            }
            Self::BitShuffle { size, compressor: Some(compressor), .. } => {
                blocks::decode_bitshuffle(*size, *compressor, encoded, wanted, scratch, out)
            }
            Self::Blosc2 => blosc2::decode(encoded, scratch, out),
            Self::Zfp { header, dtype } => typed::decode_zfp(Some(header), encoded, out)
                .inspect(|&len| from_little_endian(*dtype, &mut out[..len])),
        }
    }
}

/// Takes `len` bytes from the front.
fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
    bytes.split_off(..len).ok_or_else(cut_short)
}

fn take_big_endian(bytes: &mut &[u8], len: usize) -> Result<usize> {
    take(bytes, len).map(|word| load(word, true) as usize)
}

fn take_little_endian(bytes: &mut &[u8], len: usize) -> Result<usize> {
    take(bytes, len).map(|word| load(word, false) as usize)
}

fn from_little_endian(dtype: DType, elements: &mut [u8]) {
    if dtype.big_endian {
        elements.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}

fn load(word: &[u8], big_endian: bool) -> u64 {
    let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    if big_endian { word.iter().fold(0, append) } else { word.iter().rfold(0, append) }
}
