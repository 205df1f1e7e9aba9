//! Deflate in its three wrappings, through libdeflate.

use std::ffi::c_void;
use std::ptr::NonNull;

use libdeflate_sys as sys;
use libdeflater::{CompressionLvl, Compressor};

use super::{Checksum, overflows};
use crate::{Error, Result, err};

/// A gzip file may hold several members, and then padding.
pub fn decode_gzip(mut encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    loop {
        let (read, written) = inflate(sys::libdeflate_gzip_decompress_ex, encoded, &mut out[len..])?;
        (encoded, len) = (&encoded[read..], len + written);
        if encoded.iter().all(|&byte| byte == 0) {
            return Ok(len);
        }
    }
}

pub fn decode_zlib(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    Ok(inflate(sys::libdeflate_zlib_decompress_ex, encoded, out)?.1)
}

pub fn decode_zip_member(encoded: &[u8], crc32: u32, out: &mut [u8]) -> Result<usize> {
    let (_, len) = inflate(sys::libdeflate_deflate_decompress_ex, encoded, out)?;
    Checksum::Crc32.compare(&out[..len], crc32).map(|()| len)
}

pub fn encode_gzip(decoded: &[u8], level: i32) -> Result<Vec<u8>> {
    let mut compressor = compressor(level);
    let mut encoded = vec![0; compressor.gzip_compress_bound(decoded.len())];
    let len = compressor.gzip_compress(decoded, &mut encoded).map_err(Error::new)?;
    encoded.truncate(len);
    Ok(encoded)
}

pub fn encode_zlib(decoded: &[u8], level: i32) -> Result<Vec<u8>> {
    let mut compressor = compressor(level);
    let mut encoded = vec![0; compressor.zlib_compress_bound(decoded.len())];
    let len = compressor.zlib_compress(decoded, &mut encoded).map_err(Error::new)?;
    encoded.truncate(len);
    Ok(encoded)
}

/// zlib's level -1 means its default.
fn compressor(level: i32) -> Compressor {
    Compressor::new(CompressionLvl::new(level).ok().filter(|_| level >= 0).unwrap_or_default())
}

/// The safe bindings do not say how much input a stream took, which is how gzip members are found.
type Inflate = unsafe extern "C" fn(
    *mut sys::libdeflate_decompressor,
    *const c_void,
    usize,
    *mut c_void,
    usize,
    *mut usize,
    *mut usize,
) -> sys::libdeflate_result;

/// Inflates one stream, and gives the bytes read and written.
fn inflate(wrapping: Inflate, encoded: &[u8], out: &mut [u8]) -> Result<(usize, usize)> {
    thread_local!(static DECOMPRESSOR: Decompressor = Decompressor::new());
    let (mut read, mut written) = (0, 0);
    let (from, to, room) = (encoded.as_ptr().cast(), out.as_mut_ptr().cast(), out.len());
    // SAFETY: the decompressor is this thread's own, and libdeflate keeps within both lengths.
    let result = DECOMPRESSOR.with(|decompressor| unsafe {
        wrapping(decompressor.0.as_ptr(), from, encoded.len(), to, room, &mut read, &mut written)
    });
    match result {
        sys::libdeflate_result_LIBDEFLATE_SUCCESS => Ok((read, written)),
        sys::libdeflate_result_LIBDEFLATE_INSUFFICIENT_SPACE => Err(overflows(room)),
        _ => Err(err!("the data is damaged or cut short")),
    }
}

struct Decompressor(NonNull<sys::libdeflate_decompressor>);

impl Decompressor {
    fn new() -> Self {
        // SAFETY: it only allocates.
        Self(NonNull::new(unsafe { sys::libdeflate_alloc_decompressor() }).expect("out of memory"))
    }
}

impl Drop for Decompressor {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and nothing else frees it.
        unsafe { sys::libdeflate_free_decompressor(self.0.as_ptr()) }
    }
}
