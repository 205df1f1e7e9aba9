//! LZ4 and bitshuffle, which frame a chunk alike: its size, the size of a block, and then each block
//! after its own length. So a reader can step over the blocks that it does not need.

use super::{take, take_big_endian};
use crate::Result;
use crate::codec::blosc::Compressor;
use crate::codec::shuffle::bit_unshuffle;
use crate::codec::{Wanted, damaged, parts_within, room_for};

pub fn decode_lz4(mut encoded: &[u8], wanted: Wanted, out: &mut [u8]) -> Result<usize> {
    let out = room_for(take_big_endian(&mut encoded, 8)?, out)?;
    let block_len = take_big_endian(&mut encoded, 4)?;
    each_block(&mut encoded, block_len, wanted, out, |stream, block| {
        if stream.len() != block.len() {
            return Compressor::Lz4.decode(stream, block);
        }
        block.copy_from_slice(stream);
        Ok(())
    })?;
    Ok(out.len())
}

pub fn decode_bitshuffle(
    size: usize,
    compressor: Compressor,
    mut encoded: &[u8],
    wanted: Wanted,
    scratch: &mut [u8],
    out: &mut [u8],
) -> Result<usize> {
    let out = room_for(take_big_endian(&mut encoded, 8)?, out)?;
    let block_len = shuffled_block_len(size, take_big_endian(&mut encoded, 4)? / size)?;
    // What makes no whole group of eight elements follows the blocks as it is.
    let (groups, rest) = out.split_at_mut(out.len() - out.len() % (8 * size));
    each_block(&mut encoded, block_len, wanted, groups, |stream, block| {
        let shuffled = room_for(block.len(), scratch)?;
        compressor.decode(stream, shuffled).map(|()| bit_unshuffle(size, shuffled, block))
    })?;
    rest.copy_from_slice(take(&mut encoded, rest.len())?);
    Ok(out.len())
}

/// Bitshuffle with no compression, which has no framing either.
pub fn unshuffle_bits(size: usize, block: usize, shuffled: &[u8], out: &mut [u8]) -> Result<usize> {
    let (out, block_len) = (room_for(shuffled.len(), out)?, shuffled_block_len(size, block)?);
    for (shuffled, block) in shuffled.chunks(block_len).zip(out.chunks_mut(block_len)) {
        bit_unshuffle(size, shuffled, block);
    }
    Ok(out.len())
}

fn shuffled_block_len(size: usize, elements: usize) -> Result<usize> {
    match elements {
        0 => Ok((8192 / size / 8 * 8).max(128) * size),
        _ if elements.is_multiple_of(8) => Ok(elements * size),
        _ => Err(damaged()),
    }
}

fn each_block(
    encoded: &mut &[u8],
    block_len: usize,
    wanted: Wanted,
    out: &mut [u8],
    mut decode: impl FnMut(&[u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    if block_len == 0 {
        return Err(damaged());
    }
    for (start, block) in (0..).step_by(block_len).zip(out.chunks_mut(block_len)) {
        let len = take_big_endian(encoded, 4)?;
        let stream = take(encoded, len)?;
        if parts_within(wanted, start..start + block.len()).next().is_some() {
            decode(stream, block)?;
        }
    }
    Ok(())
}
