//! Stored bytes to a decoded chunk and back, shared by every format. It knows nothing of where
//! chunks lie, and takes every large buffer from its caller.

pub mod blosc;
mod checksum;
mod deflate;
pub(crate) mod fastlz;
pub mod hdf5;
pub(crate) mod lz4;
mod numeric;
mod pipeline;
pub mod shuffle;
mod stream;
#[cfg(test)]
mod tests;
mod typed;
pub(crate) mod zstd;

use std::ops::Range;

pub use self::blosc::Blosc;
pub use self::checksum::{Checksum, Place};
pub use self::numeric::{Filter, Retype};
pub use self::pipeline::Pipeline;
use crate::dtype::Element;
use crate::{Error, Result, bail, err};

/// The bytes of a decoded chunk that a reader needs: sorted and disjoint ranges, or all of them.
pub type Wanted<'a> = Option<&'a [Range<usize>]>;

/// One step between a chunk's elements and its stored bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Codec {
    Gzip {
        level: i32,
    },
    Zlib {
        level: i32,
    },
    /// A member of a zip archive: bare deflate, and the CRC-32 of what it inflates to.
    ZipDeflate {
        crc32: u32,
    },
    Zstd {
        level: i32,
        checksum: bool,
    },
    Blosc(Blosc),
    /// One LZ4 block after its decoded length, as numcodecs writes it.
    Lz4,
    Lzf,
    Bzip2 {
        level: u32,
    },
    /// LZMA in the xz container.
    Xz {
        preset: u32,
    },
    /// LZMA in the older `.lzma` container.
    Lzma,
    /// The first byte of every element of `size` bytes, then the second, and so on.
    Shuffle {
        size: usize,
    },
    Checksum(Checksum, Place),
    /// This many bytes come before the elements.
    Header {
        len: usize,
    },
    /// Low bits of floats were rounded away, which leaves nothing to undo.
    BitRound,
    Retype(Retype),
    /// Booleans, eight to a byte.
    PackBits,
    Pcodec {
        element: Element,
        level: usize,
    },
    /// zfp pads each axis to a multiple of four, which grows a thin chunk by up to `padding` times.
    Zfp {
        padding: usize,
    },
    Hdf5(hdf5::Filter),
}

impl Codec {
    pub const CRC32C: Self = Self::Checksum(Checksum::Crc32c, Place::End);
    pub const FLETCHER32: Self = Self::Checksum(Checksum::Fletcher32, Place::End);

    pub fn name(&self) -> &'static str {
        match self {
            Self::Gzip { .. } => "gzip",
            Self::Zlib { .. } => "zlib",
            Self::ZipDeflate { .. } => "deflate",
            Self::Zstd { .. } => "zstd",
            Self::Blosc(_) => "blosc",
            Self::Lz4 => "lz4",
            Self::Lzf => "lzf",
            Self::Bzip2 { .. } => "bzip2",
            Self::Xz { .. } | Self::Lzma => "lzma",
            Self::Shuffle { .. } => "shuffle",
            Self::Checksum(checksum, _) => checksum.name(),
            Self::Header { .. } => "header",
            Self::BitRound => "bitround",
            Self::Retype(retype) => retype.name(),
            Self::PackBits => "packbits",
            Self::Pcodec { .. } => "pcodec",
            Self::Zfp { .. } => "zfp",
            Self::Hdf5(filter) => filter.name(),
        }
    }

    /// The most bytes that encoding `len` bytes gives.
    fn bound(&self, len: usize) -> usize {
        match self {
            Self::Shuffle { .. } | Self::BitRound => len,
            Self::Checksum(..) => len.saturating_add(Checksum::SIZE),
            Self::Header { len: header } => len.saturating_add(*header),
            Self::Retype(retype) => retype.encoded_len(len),
            Self::PackBits => len.div_ceil(8) + 1,
            Self::Zfp { padding } => compressed_bound(len.saturating_mul(*padding)),
            Self::Hdf5(filter) => compressed_bound(len).saturating_add(filter.overhead(len)),
            _ => compressed_bound(len),
        }
    }

    /// The bytes of scratch that decoding to `len` bytes needs.
    fn scratch(&self, len: usize) -> usize {
        match self {
            Self::Blosc(_) => len,
            Self::Hdf5(filter) => filter.scratch(len),
            _ => 0,
        }
    }

    /// Whether the decoded bytes are a part of the encoded ones, so that `unwrap` finds them.
    fn is_wrapper(&self) -> bool {
        matches!(self, Self::Checksum(..) | Self::Header { .. } | Self::BitRound)
    }

    pub fn unwrap<'a>(&self, encoded: &'a [u8]) -> Result<&'a [u8]> {
        match self {
            Self::Checksum(checksum, place) => checksum.verify(*place, encoded),
            Self::Header { len } => encoded.get(*len..).ok_or_else(cut_short),
            _ => Ok(encoded),
        }
    }

    fn decode(&self, encoded: &[u8], wanted: Wanted, scratch: &mut [u8], out: &mut [u8]) -> Result<usize> {
        match self {
            Self::Gzip { .. } => deflate::decode_gzip(encoded, out),
            Self::Zlib { .. } => deflate::decode_zlib(encoded, out),
            Self::ZipDeflate { crc32 } => deflate::decode_zip_member(encoded, *crc32, out),
            Self::Zstd { .. } => zstd::decode(encoded, out),
            Self::Blosc(_) => blosc::decode(encoded, wanted, scratch, out),
            Self::Lz4 => lz4::decode_sized(encoded, out),
            Self::Lzf => fastlz::decode_lzf(encoded, out),
            Self::Bzip2 { .. } => stream::decode_bzip2(encoded, out),
            Self::Xz { .. } => stream::decode_xz(encoded, out),
            Self::Lzma => stream::decode_lzma(encoded, out),
            Self::Shuffle { size } => {
                let out = room_for(encoded.len(), out)?;
                for part in parts_within(wanted, 0..out.len()) {
                    shuffle::unshuffle_part(*size, encoded, part, out);
                }
                Ok(out.len())
            }
            Self::Hdf5(filter) => filter.decode(encoded, wanted, scratch, out),
            Self::Retype(retype) => retype.decode(encoded, out),
            Self::PackBits => numeric::unpack_bits(encoded, out),
            Self::Pcodec { .. } => typed::decode_pcodec(encoded, out),
            Self::Zfp { .. } => typed::decode_zfp(None, encoded, out),
            Self::Checksum(..) | Self::Header { .. } | Self::BitRound => copy(self.unwrap(encoded)?, out),
        }
    }

    fn check_lossless(&self) -> Result<()> {
        let loses = match self {
            Self::BitRound => true,
            Self::Retype(retype) => !retype.is_lossless(),
            _ => return self.encode(&[]).map(drop),
        };
        if loses { Err(err!("the codec {} is lossy", self.name())) } else { Ok(()) }
    }

    fn encode(&self, decoded: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Gzip { level } => deflate::encode_gzip(decoded, *level),
            Self::Zlib { level } => deflate::encode_zlib(decoded, *level),
            Self::Zstd { level, checksum } => zstd::encode(decoded, *level, *checksum),
            Self::Blosc(blosc) => blosc.encode(decoded),
            Self::Lz4 => lz4::encode_sized(decoded),
            Self::Bzip2 { level } => stream::encode_bzip2(decoded, *level),
            Self::Xz { preset } => stream::encode_xz(decoded, *preset),
            Self::Shuffle { size } => Ok(shuffle::shuffle(*size, decoded)),
            Self::Checksum(checksum, place) => Ok(checksum.attach(*place, decoded)),
            Self::Retype(retype) if retype.is_lossless() => retype.encode(decoded),
            Self::PackBits => Ok(numeric::pack_bits(decoded)),
            Self::Pcodec { element, level } => typed::encode_pcodec(decoded, *element, *level),
            _ => bail!("the codec {} can be read but not written", self.name()),
        }
    }
}

/// The worst is deflate's fixed code, with nine bits a byte, after a header that holds a name.
fn compressed_bound(len: usize) -> usize {
    len.saturating_add(len / 8 + 4096)
}

pub(crate) fn cut_short() -> Error {
    err!("the data is cut short")
}

pub(crate) fn damaged() -> Error {
    err!("the data is damaged")
}

pub(crate) fn overflows(room: usize) -> Error {
    err!("the data inflates past its declared size of {room} bytes")
}

/// The first `len` bytes of `out`, if it has that many.
pub(crate) fn room_for(len: usize, out: &mut [u8]) -> Result<&mut [u8]> {
    let room = out.len();
    out.get_mut(..len).ok_or_else(|| overflows(room))
}

fn copy(bytes: &[u8], out: &mut [u8]) -> Result<usize> {
    room_for(bytes.len(), out)?.copy_from_slice(bytes);
    Ok(bytes.len())
}

/// The wanted parts of `span`, counted from its start. Near ones are merged, since a short gap
/// costs less to decode than to skip.
pub(crate) fn parts_within(wanted: Wanted, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const SHORT_GAP: usize = 1024;
    let Range { start, end } = span;
    let ranges = wanted.unwrap_or(&[Range { start: 0, end: usize::MAX }]);
    let ranges = &ranges[ranges.partition_point(|range| range.end <= start)..];
    ranges[..ranges.partition_point(|range| range.start < end)]
        .chunk_by(|before, after| after.start <= before.end + SHORT_GAP)
        .map(move |near| near[0].start.max(start) - start..near[near.len() - 1].end.min(end) - start)
}
