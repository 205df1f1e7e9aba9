//! Compressors whose libraries work on streams: bzip2 and LZMA.

use std::io::{ErrorKind, Read, Write};

use bzip2::Compression;
use bzip2::bufread::MultiBzDecoder;
use bzip2::write::BzEncoder;
use lzma_rust2::{LzmaReader, XzOptions, XzReader, XzWriter};

use super::overflows;
use crate::{Result, err};

/// Enough for the 64 MiB dictionary of the highest preset.
const LZMA_MEMORY_KIB: u32 = 80 << 10;

pub fn decode_bzip2(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    drain(MultiBzDecoder::new(encoded), out)
}

pub fn decode_xz(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    drain(XzReader::new_mem_limit(encoded, true, LZMA_MEMORY_KIB), out)
}

pub fn decode_lzma(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    drain(LzmaReader::new_mem_limit(encoded, LZMA_MEMORY_KIB, None)?, out)
}

pub fn encode_bzip2(decoded: &[u8], level: u32) -> Result<Vec<u8>> {
    let mut encoder = BzEncoder::new(Vec::new(), Compression::new(level.clamp(1, 9)));
    encoder.write_all(decoded)?;
    Ok(encoder.finish()?)
}

pub fn encode_xz(decoded: &[u8], preset: u32) -> Result<Vec<u8>> {
    let mut options = XzOptions::with_preset(preset.min(9));
    // The encoder's memory follows its dictionary, which gains nothing by outgrowing the chunk.
    let dictionary = &mut options.lzma_options.dict_size;
    *dictionary = decoded.len().next_power_of_two().clamp(4096, *dictionary as usize) as u32;
    let mut encoder = XzWriter::new(Vec::new(), options)?;
    encoder.write_all(decoded)?;
    Ok(encoder.finish()?)
}

/// Reads to the very end, where the stream's checksum is.
fn drain(mut decoder: impl Read, out: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    loop {
        let buffer = if len < out.len() { &mut out[len..] } else { &mut [0] };
        match decoder.read(buffer) {
            Ok(0) => return Ok(len),
            Ok(_) if len == out.len() => return Err(overflows(len)),
            Ok(read) => len += read,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(super::cut_short()),
            Err(error) => return Err(err!("the data is damaged ({error})")),
        }
    }
}
