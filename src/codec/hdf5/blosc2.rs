//! Blosc 2 as HDF5 uses it: each chunk is a frame around one Blosc chunk, whose blocks are either
//! runs of its bytes or, if the frame has a `b2nd` layer, tiles of its shape.

use super::{take, take_big_endian, take_little_endian};
use crate::codec::blosc::Compressor;
use crate::codec::shuffle::{bit_unshuffle, unshuffle};
use crate::codec::{cut_short, damaged, room_for};
use crate::{Result, bail, ensure};

const HEADER_LEN: usize = 32;
const EXTENDED_HEADER: u8 = 5;
const UNCOMPRESSED: u8 = 2;
const NEVER_SPLIT: u8 = 16;

const BYTE_SHUFFLE: u8 = 1;
const BIT_SHUFFLE: u8 = 2;
const TRUNCATION: u8 = 4;

const ZEROS: u8 = 1;

/// `scratch` is twice as long as `out`.
pub fn decode(frame: &[u8], scratch: &mut [u8], out: &mut [u8]) -> Result<usize> {
    ensure!(from(frame, 2)?.starts_with(b"b2frame"), "the data is damaged, or is not a Blosc 2 frame");
    let field = |offset, len| take_big_endian(&mut from(frame, offset)?, len);
    let (body, decoded_len, stored_len) = (from(frame, field(11, 4)?)?, field(30, 8)?, field(39, 8)?);
    let tiles = Tiles::find(frame, field(48, 4)?)?;
    let out = room_for(tiles.as_ref().map_or(decoded_len, |tiles| tiles.array_len), out)?;
    let (spare, tile) = scratch.split_at_mut(scratch.len() / 2);

    let chunk = Chunk::parse(body)?;
    if stored_len == 0 {
        // A chunk of zeros is left out. What is there is the frame's index, which says so.
        let mut offset = [0; 8];
        chunk.block(0, &mut [0; 8], &mut offset)?;
        ensure!(offset[7] == 0x80 | ZEROS, "arrayfs does not read chunks with no data, except zeros");
        out.fill(0);
    } else if chunk.decoded_len != decoded_len {
        bail!("arrayfs does not read frames of several chunks");
    } else if let Some(tiles) = tiles {
        if (tiles.tile_len, tiles.count().checked_mul(tiles.tile_len)) != (chunk.block_len, Some(decoded_len))
        {
            return Err(damaged());
        }
        let tile = room_for(tiles.tile_len, tile)?;
        for number in 0..tiles.count() {
            chunk.block(number, spare, tile)?;
            tiles.place(number, tile, out);
        }
    } else {
        let mut blocks = out.chunks_mut(chunk.block_len).enumerate();
        blocks.try_for_each(|(number, block)| chunk.block(number, spare, block))?;
    }
    Ok(out.len())
}

fn from(bytes: &[u8], offset: usize) -> Result<&[u8]> {
    bytes.get(offset..).ok_or_else(cut_short)
}

struct Chunk<'a> {
    bytes: &'a [u8],
    flags: u8,
    element_size: usize,
    decoded_len: usize,
    block_len: usize,
    shuffle: Option<u8>,
    is_zeros: bool,
}

impl<'a> Chunk<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = bytes.first_chunk::<HEADER_LEN>().ok_or_else(cut_short)?;
        let (flags, element_size, mut lens) = (header[2], usize::from(header[3]), &header[4..]);
        let (decoded_len, block_len) = (take_little_endian(&mut lens, 4)?, take_little_endian(&mut lens, 4)?);
        if flags & EXTENDED_HEADER != EXTENDED_HEADER || element_size == 0 || block_len == 0 {
            return Err(damaged());
        }
        let mut shuffle = None;
        for (&filter, &parameter) in header[16..22].iter().zip(&header[24..]) {
            match (filter, parameter, shuffle) {
                (0 | TRUNCATION, ..) => {}
                (BYTE_SHUFFLE | BIT_SHUFFLE, 0, None) => shuffle = Some(filter),
                _ => bail!("arrayfs does not read its filter {filter}"),
            }
        }
        let is_zeros = header[31] == ZEROS << 4;
        ensure!(header[30] == 0 && (header[31] == 0 || is_zeros), "arrayfs does not read chunks of its kind");
        Ok(Self { bytes, flags, element_size, decoded_len, block_len, shuffle, is_zeros })
    }

    fn block(&self, number: usize, spare: &mut [u8], block: &mut [u8]) -> Result<()> {
        if self.is_zeros {
            block.fill(0);
        } else if self.flags & UNCOMPRESSED != 0 {
            let mut plain = from(self.bytes, HEADER_LEN + number * self.block_len)?;
            block.copy_from_slice(take(&mut plain, block.len())?);
        } else if let Some(shuffle) = self.shuffle {
            let shuffled = room_for(block.len(), spare)?;
            self.decompress(number, shuffled)?;
            (if shuffle == BIT_SHUFFLE { bit_unshuffle } else { unshuffle })(
                self.element_size,
                shuffled,
                block,
            );
        } else {
            self.decompress(number, block)?;
        }
        Ok(())
    }

    /// A whole block may be split into a stream for each byte of an element.
    fn decompress(&self, number: usize, block: &mut [u8]) -> Result<()> {
        let offset = take_little_endian(&mut from(self.bytes, HEADER_LEN + 4 * number)?, 4)?;
        let mut streams = from(self.bytes, offset)?;
        let is_split = self.flags & NEVER_SPLIT == 0 && block.len() == self.block_len;
        let count = if is_split { self.element_size } else { 1 };
        if !block.len().is_multiple_of(count) {
            return Err(damaged());
        }
        for out in block.chunks_exact_mut(block.len() / count) {
            match take_little_endian(&mut streams, 4)? as i32 {
                0 => out.fill(0),
                repeated @ -255..0 if take(&mut streams, 1)? == [1] => out.fill(-repeated as u8),
                len if len as usize == out.len() => out.copy_from_slice(take(&mut streams, out.len())?),
                len => Compressor::from_flags(self.flags)?.decode(take(&mut streams, len as usize)?, out)?,
            }
        }
        Ok(())
    }
}

/// An array cut into tiles, each padded to full size. The last axis is counted in bytes.
struct Tiles {
    /// For each axis, the length of the array and of a tile.
    axes: Vec<(usize, usize)>,
    array_len: usize,
    tile_len: usize,
}

impl Tiles {
    /// The frame's layers are in MessagePack, with every number at a fixed width after its tag.
    fn find(frame: &[u8], element_size: usize) -> Result<Option<Self>> {
        let mut layers = from(frame, 92)?;
        for _ in 0..take_big_endian(&mut layers, 2)? {
            let len = take_big_endian(&mut layers, 1)? & 31;
            let (name, offset) = (take(&mut layers, len)?, tagged(&mut layers, 4)?);
            if name == b"b2nd" {
                return Self::parse(from(frame, offset + 7)?, element_size).map(Some);
            }
        }
        Ok(None)
    }

    fn parse(mut layer: &[u8], element_size: usize) -> Result<Self> {
        let rank = take_big_endian(&mut layer, 1)?;
        let mut lens = |size| -> Result<Vec<_>> {
            take(&mut layer, 1)?;
            (0..rank).map(|_| tagged(&mut layer, size)).collect()
        };
        let (shape, chunk_shape, tile_shape) = (lens(8)?, lens(4)?, lens(4)?);
        ensure!(shape == chunk_shape, "arrayfs does not read frames of several chunks");
        let mut axes: Vec<_> = shape.into_iter().zip(tile_shape).collect();
        let last = axes.last_mut().ok_or_else(damaged)?;
        *last = (last.0.saturating_mul(element_size), last.1 * element_size);
        let product = |len: fn(&(usize, usize)) -> usize| {
            axes.iter()
                .map(len)
                .try_fold(1, usize::checked_mul)
                .filter(|&product| product > 0)
                .ok_or_else(damaged)
        };
        Ok(Self { array_len: product(|axis| axis.0)?, tile_len: product(|axis| axis.1)?, axes })
    }

    fn count(&self) -> usize {
        self.axes.iter().map(|(len, size)| len.div_ceil(*size)).product()
    }

    fn place(&self, number: usize, tile: &[u8], out: &mut [u8]) {
        let (&(row_len, tile_row_len), outer) = self.axes.split_last().expect("there is an axis");
        let across = row_len.div_ceil(tile_row_len);
        let column = number % across * tile_row_len;
        let kept = tile_row_len.min(row_len - column);
        'rows: for (mut row, bytes) in tile.chunks_exact(tile_row_len).enumerate() {
            let (mut number, mut offset, mut stride) = (number / across, column, row_len);
            for &(len, size) in outer.iter().rev() {
                let index = number % len.div_ceil(size) * size + row % size;
                if index >= len {
                    continue 'rows;
                }
                offset += index * stride;
                (number, row, stride) = (number / len.div_ceil(size), row / size, stride * len);
            }
            out[offset..offset + kept].copy_from_slice(&bytes[..kept]);
        }
    }
}

fn tagged(bytes: &mut &[u8], size: usize) -> Result<usize> {
    take(bytes, 1)?;
    take_big_endian(bytes, size)
}
