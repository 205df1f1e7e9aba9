//! The Blosc 1 container: a header, the offset of each block, then blocks that were shuffled and
//! compressed one by one. So a reader can skip the blocks that it does not need.

use super::{Wanted, cut_short, damaged, deflate, fastlz, lz4, parts_within, room_for, shuffle, zstd};
use crate::{Error, Result, bail, ensure};

const HEADER_LEN: usize = 16;
const FORMAT_VERSION: u8 = 2;

const BYTE_SHUFFLED: u8 = 1;
const UNCOMPRESSED: u8 = 2;
const BIT_SHUFFLED: u8 = 4;
const RESERVED: u8 = 8;
const NEVER_SPLIT: u8 = 16;

/// How to encode. Decoding needs none of it, since each chunk's header says what was done.
#[derive(Clone, Debug, PartialEq)]
pub struct Blosc {
    pub compressor: Compressor,
    /// From 0, which stores the bytes as they are, to 9.
    pub level: u8,
    pub shuffle: Shuffle,
    pub element_size: usize,
    /// 0 leaves it to the encoder.
    pub block_size: usize,
}

/// Numbered as in the top three bits of the header's flags. LZ4HC writes LZ4's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compressor {
    BloscLz = 0,
    Lz4 = 1,
    Snappy = 2,
    Zlib = 3,
    Zstd = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    None,
    Byte,
    Bit,
}

impl Default for Blosc {
    fn default() -> Self {
        Self { compressor: Compressor::Lz4, level: 5, shuffle: Shuffle::Byte, element_size: 1, block_size: 0 }
    }
}

impl Compressor {
    pub(crate) fn from_flags(flags: u8) -> Result<Self> {
        let known = [Self::BloscLz, Self::Lz4, Self::Snappy, Self::Zlib, Self::Zstd];
        let Some(&compressor) = known.get(usize::from(flags >> 5)) else {
            bail!("the compressor numbered {} is unknown", flags >> 5);
        };
        Ok(compressor)
    }

    /// Decodes a stream that must fill `out`.
    pub(crate) fn decode(self, stream: &[u8], out: &mut [u8]) -> Result<()> {
        let len = match self {
            Self::BloscLz => fastlz::decode_blosclz(stream, out)?,
            Self::Lz4 => lz4::decode_block(stream, out)?,
            Self::Snappy => snap::raw::Decoder::new().decompress(stream, out).map_err(Error::new)?,
            Self::Zlib => deflate::decode_zlib(stream, out)?,
            Self::Zstd => zstd::decode(stream, out)?,
        };
        if len == out.len() { Ok(()) } else { Err(cut_short()) }
    }
}

impl Shuffle {
    /// What is done to a block of `len` bytes. Bits are shuffled only in whole groups of eight elements.
    fn of_block(self, element_size: usize, len: usize) -> Self {
        match self {
            Self::Byte if element_size > 1 => self,
            Self::Bit if (len / element_size).is_multiple_of(8) => self,
            _ => Self::None,
        }
    }
}

struct Header {
    flags: u8,
    element_size: usize,
    decoded_len: usize,
    block_size: usize,
}

impl Header {
    fn parse(encoded: &[u8]) -> Result<Self> {
        let &[version, _, flags, element_size, ..] =
            encoded.first_chunk::<HEADER_LEN>().ok_or_else(cut_short)?;
        ensure!(
            (1..=FORMAT_VERSION).contains(&version) && flags & RESERVED == 0 && element_size > 0,
            "the data is damaged, or is not in Blosc 1's format (its version is {version})"
        );
        if length_at(encoded, 12)? > encoded.len() {
            return Err(cut_short());
        }
        let (decoded_len, block_size) = (length_at(encoded, 4)?, length_at(encoded, 8)?);
        Ok(Self { flags, element_size: element_size.into(), decoded_len, block_size })
    }

    fn shuffle(&self, block_len: usize) -> Shuffle {
        let shuffle = match self.flags {
            flags if flags & BYTE_SHUFFLED != 0 => Shuffle::Byte,
            flags if flags & BIT_SHUFFLED != 0 => Shuffle::Bit,
            _ => Shuffle::None,
        };
        shuffle.of_block(self.element_size, block_len)
    }

    /// Decompresses the block at `offset`, which may be split into a stream for each byte plane.
    fn decompress(&self, encoded: &[u8], mut offset: usize, block: &mut [u8]) -> Result<()> {
        let is_split = self.flags & NEVER_SPLIT == 0
            && block.len() == self.block_size
            && self.element_size <= 16
            && block.len() / self.element_size >= 128;
        let stream_len = if is_split { block.len() / self.element_size } else { block.len() };
        if !block.len().is_multiple_of(stream_len) {
            return Err(damaged());
        }
        for out in block.chunks_exact_mut(stream_len) {
            let len = length_at(encoded, offset)?;
            let stream = encoded[offset + 4..].get(..len).ok_or_else(cut_short)?;
            if len == out.len() {
                out.copy_from_slice(stream);
            } else {
                Compressor::from_flags(self.flags)?.decode(stream, out)?;
            }
            offset += 4 + len;
        }
        Ok(())
    }
}

/// `scratch` is as long as `out`. Only a block's worth of it is used, which stays in the cache.
pub(crate) fn decode(encoded: &[u8], wanted: Wanted, scratch: &mut [u8], out: &mut [u8]) -> Result<usize> {
    let header = Header::parse(encoded)?;
    let out = room_for(header.decoded_len, out)?;
    if header.flags & UNCOMPRESSED != 0 {
        let plain = encoded[HEADER_LEN..].get(..out.len()).ok_or_else(cut_short)?;
        parts_within(wanted, 0..out.len()).for_each(|part| out[part.clone()].copy_from_slice(&plain[part]));
        return Ok(out.len());
    }
    if header.block_size == 0 && !out.is_empty() {
        return Err(damaged());
    }
    for (n, block) in out.chunks_mut(header.block_size.max(1)).enumerate() {
        let start = n * header.block_size;
        let mut parts = parts_within(wanted, start..start + block.len()).peekable();
        if parts.peek().is_none() {
            continue;
        }
        let offset = length_at(encoded, HEADER_LEN + 4 * n)?;
        let shuffle = header.shuffle(block.len());
        if shuffle == Shuffle::None {
            header.decompress(encoded, offset, block)?;
            continue;
        }
        let shuffled = room_for(block.len(), scratch)?;
        header.decompress(encoded, offset, shuffled)?;
        if shuffle == Shuffle::Bit {
            shuffle::bit_unshuffle(header.element_size, shuffled, block);
        } else {
            parts.for_each(|part| shuffle::unshuffle_part(header.element_size, shuffled, part, block));
        }
    }
    Ok(out.len())
}

fn length_at(encoded: &[u8], offset: usize) -> Result<usize> {
    let bytes = encoded.get(offset..).and_then(<[u8]>::first_chunk).ok_or_else(cut_short)?;
    Ok(u32::from_le_bytes(*bytes) as usize)
}

impl Blosc {
    pub(super) fn encode(&self, decoded: &[u8]) -> Result<Vec<u8>> {
        const USUAL_BLOCK: usize = 256 << 10;
        let len = decoded.len();
        ensure!(len <= i32::MAX as usize - HEADER_LEN, "{len} bytes are more than the limit of 2 GiB");
        let size = if (1..=255).contains(&self.element_size) { self.element_size } else { 1 };
        let block_size = if self.block_size == 0 { USUAL_BLOCK } else { self.block_size.max(128) };
        let block_size = block_size.next_multiple_of(8 * size).min(len).max(1);
        // Readers go by the header, so LZ4 can stand in for BloscLZ, which has no encoder here.
        let compressor =
            if self.compressor == Compressor::BloscLz { Compressor::Lz4 } else { self.compressor };
        let shuffle = match self.shuffle {
            Shuffle::None => 0,
            Shuffle::Byte => BYTE_SHUFFLED,
            Shuffle::Bit => BIT_SHUFFLED,
        };
        let mut flags = (compressor as u8) << 5 | NEVER_SPLIT | shuffle;
        let compressed = (self.level > 0).then(|| self.compress(compressor, size, block_size, decoded));
        let compressed = compressed.transpose()?.filter(|body| body.len() < len);
        flags |= if compressed.is_none() { UNCOMPRESSED } else { 0 };
        let body = compressed.as_deref().unwrap_or(decoded);
        let lengths = [len, block_size, HEADER_LEN + body.len()].map(|len| (len as u32).to_le_bytes());
        Ok([&[FORMAT_VERSION, 1, flags, size as u8], lengths.as_flattened(), body].concat())
    }

    /// The offsets of the blocks, then the blocks.
    fn compress(
        &self,
        compressor: Compressor,
        size: usize,
        block_size: usize,
        decoded: &[u8],
    ) -> Result<Vec<u8>> {
        let mut body = vec![0; 4 * decoded.len().div_ceil(block_size)];
        for (n, block) in decoded.chunks(block_size).enumerate() {
            let block = match self.shuffle.of_block(size, block.len()) {
                Shuffle::None => block,
                Shuffle::Byte => &shuffle::shuffle(size, block),
                Shuffle::Bit => &shuffle::bit_shuffle(size, block),
            };
            let level = i32::from(self.level.min(9));
            let stream = match compressor {
                Compressor::BloscLz | Compressor::Lz4 => lz4::encode_block(block)?,
                Compressor::Snappy => snap::raw::Encoder::new().compress_vec(block).map_err(Error::new)?,
                Compressor::Zlib => deflate::encode_zlib(block, level)?,
                Compressor::Zstd => zstd::encode(block, 2 * level - 1, false)?,
            };
            let stream = if stream.len() < block.len() { &stream } else { block };
            let offset = (HEADER_LEN + body.len()) as u32;
            body[4 * n..][..4].copy_from_slice(&offset.to_le_bytes());
            body.extend((stream.len() as u32).to_le_bytes());
            body.extend(stream);
        }
        Ok(body)
    }
}
