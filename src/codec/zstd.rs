//! Zstandard, with one context a thread.

use std::cell::RefCell;

use zstd::bulk::Compressor;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::{cut_short, overflows};
use crate::{Result, err};

/// Decodes any number of frames, which need not state their sizes.
pub fn decode(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    const OUT_TOO_SMALL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    if encoded.is_empty() {
        return Err(cut_short());
    }
    CONTEXT.with_borrow_mut(|context| context.decompress(out, encoded)).map_err(|code| match code {
        OUT_TOO_SMALL => overflows(out.len()),
        _ => err!("the data is damaged or cut short ({})", get_error_name(code)),
    })
}

pub fn encode(decoded: &[u8], level: i32, checksum: bool) -> Result<Vec<u8>> {
    thread_local!(static CONTEXT: RefCell<Compressor<'static>> = RefCell::default());
    CONTEXT.with_borrow_mut(|context| {
        context.set_compression_level(level)?;
        context.include_checksum(checksum)?;
        Ok(context.compress(decoded)?)
    })
}
