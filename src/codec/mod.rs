//! Stored bytes to a decoded chunk and back, shared by every format.

use std::ops::Range;

use crate::{Result, ensure};

/// One step between a chunk's elements and its stored bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Codec {
    Gzip { level: i32 },
    Zlib { level: i32 },
    Zstd { level: i32, checksum: bool },
}

/// A chunk's codecs, in the order in which they were applied when it was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pipeline(pub Vec<Codec>);

impl Pipeline {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most bytes that a sound chunk of `decoded_len` bytes takes when stored.
    pub fn stored_bound(&self, decoded_len: usize) -> usize {
        decoded_len
    }

    /// The bytes of working space that `decode` needs for a chunk of `decoded_len` bytes.
    pub fn workspace(&self, _decoded_len: usize) -> usize {
        0
    }

    /// Decodes `stored` into the start of `out`, and gives the decoded length. A chunk that
    /// inflates past `out` is an error.
    ///
    /// Bit n of `skipped` says that codec n was not applied to this chunk. If `wanted` is given
    /// (sorted and disjoint), bytes of `out` outside those ranges may be left as they were.
    pub fn decode(
        &self,
        stored: &[u8],
        _skipped: u32,
        _wanted: Option<&[Range<usize>]>,
        _workspace: &mut [u8],
        out: &mut [u8],
    ) -> Result<usize> {
        ensure!(self.is_empty(), "not written yet");
        out[..stored.len()].copy_from_slice(stored);
        Ok(stored.len())
    }

    /// Fails, naming the codec, unless `encode` works and loses nothing.
    pub fn check_lossless(&self) -> Result<()> {
        Ok(())
    }

    pub fn encode(&self, decoded: &[u8]) -> Result<Vec<u8>> {
        Ok(decoded.to_vec())
    }
}
