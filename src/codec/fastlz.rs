//! LZF and BloscLZ, which descends from it by way of FastLZ.
//!
//! A token's top three bits are 0 for a run of literal bytes, or else the length of a match. Its
//! other five are the run's length, or the high bits of the match's distance.

use super::{cut_short, damaged, overflows};
use crate::Result;

/// Short runs and matches are copied as this many bytes, which takes no call and no loop.
const STRIDE: usize = 32;

pub fn decode_lzf(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    decode::<false>(encoded, out)
}

pub fn decode_blosclz(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    decode::<true>(encoded, out)
}

fn decode<const BLOSCLZ: bool>(mut encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    let take =
        |encoded: &mut &[u8]| encoded.split_off_first().map(|&byte| usize::from(byte)).ok_or_else(cut_short);
    let mut at = 0;
    while !encoded.is_empty() {
        // BloscLZ starts with literals, and keeps a version in that token's top bits.
        let token = take(&mut encoded)? & if BLOSCLZ && at == 0 { 31 } else { 255 };
        let (mut len, low_bits) = (token >> 5, token & 31);
        if len == 0 {
            at += copy_literals(&mut encoded, low_bits + 1, out, at)?;
            continue;
        }
        let mut continues = len == 7;
        while continues {
            let more = take(&mut encoded)?;
            len += more;
            continues = BLOSCLZ && more == 255;
        }
        let mut distance = low_bits << 8 | take(&mut encoded)?;
        if BLOSCLZ && distance == 0x1fff {
            distance += take(&mut encoded)? << 8 | take(&mut encoded)?;
        }
        at += copy_match(distance + 1, len + 2, out, at)?;
    }
    Ok(at)
}

#[inline(always)]
fn copy_literals(encoded: &mut &[u8], len: usize, out: &mut [u8], at: usize) -> Result<usize> {
    let room = out.len();
    if let (Some(from), Some(to)) = (encoded.first_chunk::<STRIDE>(), out[at..].first_chunk_mut()) {
        *to = *from;
    } else {
        let from = encoded.get(..len).ok_or_else(cut_short)?;
        out.get_mut(at..at + len).ok_or_else(|| overflows(room))?.copy_from_slice(from);
    }
    *encoded = &encoded[len..];
    Ok(len)
}

#[inline(always)]
fn copy_match(distance: usize, len: usize, out: &mut [u8], at: usize) -> Result<usize> {
    let from = at.checked_sub(distance).ok_or_else(damaged)?;
    if len <= distance.min(STRIDE) && at + STRIDE <= out.len() {
        out.copy_within(from..from + STRIDE, at);
    } else if at + len > out.len() {
        return Err(overflows(out.len()));
    } else if distance == 1 {
        let byte = out[from];
        out[at..at + len].fill(byte);
    } else {
        // A match may overlap what it writes. The repeating pattern then doubles with each copy.
        let mut done = 0;
        while done < len {
            let count = (distance + done).min(len - done);
            out.copy_within(from..from + count, at + done);
            done += count;
        }
    }
    Ok(len)
}
