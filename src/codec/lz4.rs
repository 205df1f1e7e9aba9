//! LZ4 blocks, through the reference library.

use std::ffi::c_int;

use super::{cut_short, damaged, room_for};
use crate::{Result, ensure, err};

const MAX_BLOCK: usize = 0x7e00_0000;

pub fn decode_block(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    let len = c_int::try_from(encoded.len()).map_err(|_| damaged())?;
    let room = out.len().min(MAX_BLOCK) as c_int;
    // SAFETY: the function keeps within both lengths, whatever the input.
    let written =
        unsafe { lz4_sys::LZ4_decompress_safe(encoded.as_ptr().cast(), out.as_mut_ptr().cast(), len, room) };
    usize::try_from(written).map_err(|_| err!("the data is damaged or cut short"))
}

pub fn encode_block(decoded: &[u8]) -> Result<Vec<u8>> {
    ensure!(decoded.len() <= MAX_BLOCK, "{} bytes are more than one block can hold", decoded.len());
    let mut encoded = vec![0u8; decoded.len() + decoded.len() / 255 + 16];
    let (len, room) = (decoded.len() as c_int, encoded.len() as c_int);
    // SAFETY: the function keeps within both lengths. It cannot fail, given room for its worst case.
    let written = unsafe {
        lz4_sys::LZ4_compress_default(decoded.as_ptr().cast(), encoded.as_mut_ptr().cast(), len, room)
    };
    encoded.truncate(written as usize);
    Ok(encoded)
}

/// A block after its decoded length.
pub fn decode_sized(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    let (len, block) = encoded.split_first_chunk().ok_or_else(cut_short)?;
    let out = room_for(u32::from_le_bytes(*len) as usize, out)?;
    if decode_block(block, out)? == out.len() { Ok(out.len()) } else { Err(cut_short()) }
}

pub fn encode_sized(decoded: &[u8]) -> Result<Vec<u8>> {
    Ok([&(decoded.len() as u32).to_le_bytes(), &encode_block(decoded)?[..]].concat())
}
