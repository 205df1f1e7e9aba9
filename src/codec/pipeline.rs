//! Runs a chunk's codecs one after another, copying as little as it can.

use super::{Codec, Wanted, copy};
use crate::Result;
use crate::error::Context;

/// A chunk's codecs, in the order in which they were applied when it was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pipeline(pub Vec<Codec>);

/// How the workspace is divided: up to two buffers that take turns to hold what lies between
/// codecs, and one codec's scratch.
#[derive(Default)]
struct Division {
    buffers: [usize; 2],
    scratch: usize,
}

impl Pipeline {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The most bytes that a sound chunk of `decoded_len` bytes takes when stored.
    pub fn stored_bound(&self, decoded_len: usize) -> usize {
        self.0.iter().fold(decoded_len, |len, codec| codec.bound(len))
    }

    /// The bytes of working space that `decode` needs for a chunk of `decoded_len` bytes.
    pub fn workspace(&self, decoded_len: usize) -> usize {
        let Division { buffers, scratch } = self.division(decoded_len);
        buffers.into_iter().fold(scratch, usize::saturating_add)
    }

    /// Decodes `stored` into the start of `out`, and gives the decoded length. A chunk that
    /// inflates past `out` is an error. `workspace` has at least `self.workspace(out.len())` bytes.
    ///
    /// Bit n of `skipped` says that codec n was not applied to this chunk. If `wanted` is given
    /// (sorted and disjoint), bytes of `out` outside those ranges may be left as they were.
    pub fn decode(
        &self,
        stored: &[u8],
        skipped: u32,
        wanted: Wanted,
        workspace: &mut [u8],
        out: &mut [u8],
    ) -> Result<usize> {
        let Division { buffers, .. } = self.division(out.len());
        let (mut next, rest) = workspace.split_at_mut(buffers[0]);
        let (mut spare, scratch) = rest.split_at_mut(buffers[1]);
        let applied = |(n, _): &(usize, _)| skipped.unbounded_shr(*n as u32) & 1 == 0;
        let steps = self.0.iter().enumerate().filter(applied).map(|(_, codec)| codec);
        let mut steps = steps.filter(|codec| **codec != Codec::BitRound).rev().peekable();
        let mut bytes = stored;
        while let Some(codec) = steps.next() {
            if codec.is_wrapper() {
                bytes = codec.unwrap(bytes).context(|| codec.name())?;
            } else if steps.peek().is_none() {
                return codec.decode(bytes, wanted, scratch, out).context(|| codec.name());
            } else {
                let len = codec.decode(bytes, None, scratch, next).context(|| codec.name())?;
                std::mem::swap(&mut next, &mut spare);
                bytes = &spare[..len];
            }
        }
        copy(bytes, out)
    }

    /// Fails, naming the codec, unless `encode` works and loses nothing.
    pub fn check_lossless(&self) -> Result<()> {
        self.0.iter().try_for_each(Codec::check_lossless)
    }

    pub fn encode(&self, decoded: &[u8]) -> Result<Vec<u8>> {
        let encode = |codec: &Codec, bytes: &[u8]| codec.encode(bytes).context(|| codec.name());
        let Some((first, rest)) = self.0.split_first() else { return Ok(decoded.to_vec()) };
        rest.iter().try_fold(encode(first, decoded)?, |bytes, codec| encode(codec, &bytes))
    }

    fn division(&self, decoded_len: usize) -> Division {
        let mut division = Division::default();
        let (mut len, mut longest, mut buffered) = (decoded_len, 0, 0);
        for (n, codec) in self.0.iter().filter(|codec| **codec != Codec::BitRound).enumerate() {
            // The first codec decodes straight into the output.
            if n > 0 && !codec.is_wrapper() {
                longest = longest.max(len);
                buffered += 1;
            }
            division.scratch = division.scratch.max(codec.scratch(len));
            len = codec.bound(len);
        }
        division.buffers[..buffered.min(2)].fill(longest);
        division
    }
}
