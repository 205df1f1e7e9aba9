//! Checksums of four little-endian bytes, before or after the data.

use fearless_simd::{Level, dispatch};

use super::cut_short;
use crate::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Crc32c,
    Crc32,
    Adler32,
    Fletcher32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Start,
    End,
}

impl Checksum {
    pub const SIZE: usize = 4;

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Crc32c => "crc32c",
            Self::Crc32 => "crc32",
            Self::Adler32 => "adler32",
            Self::Fletcher32 => "fletcher32",
        }
    }

    pub(super) fn attach(self, place: Place, data: &[u8]) -> Vec<u8> {
        let sum = self.of(data).to_le_bytes();
        match place {
            Place::Start => [&sum, data].concat(),
            Place::End => [data, &sum].concat(),
        }
    }

    /// The data, if it matches the checksum beside it.
    pub(super) fn verify(self, place: Place, encoded: &[u8]) -> Result<&[u8]> {
        let split = match place {
            Place::Start => encoded.split_first_chunk().map(|(sum, data)| (data, sum)),
            Place::End => encoded.split_last_chunk(),
        };
        let (data, stored) = split.ok_or_else(cut_short)?;
        self.compare(data, u32::from_le_bytes(*stored)).map(|()| data)
    }

    pub(super) fn compare(self, data: &[u8], stored: u32) -> Result<()> {
        let computed = self.of(data);
        // HDF5 before 1.6.3 swapped the bytes of each half, and the library still accepts that.
        let is_old_form = self == Self::Fletcher32 && stored == computed.swap_bytes().rotate_left(16);
        ensure!(
            stored == computed || is_old_form,
            "the data is damaged: its checksum is {computed:08x}, and {stored:08x} was stored"
        );
        Ok(())
    }

    fn of(self, data: &[u8]) -> u32 {
        match self {
            Self::Crc32c => crc32c::crc32c(data),
            Self::Crc32 => libdeflater::crc32(data),
            Self::Adler32 => libdeflater::adler32(data),
            Self::Fletcher32 => dispatch!(Level::new(), _ => fletcher32(data)),
        }
    }
}

/// HDF5's form: big-endian words, and ones' complement sums, which are 0 only if every word is.
#[inline(always)]
fn fletcher32(data: &[u8]) -> u32 {
    const LANES: usize = 32;
    /// Few enough that a lane's sum of sums fits in 32 bits.
    const ROWS: usize = 256;
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (rows, rest) = data.as_chunks::<{ 2 * LANES }>();
    let (mut sum, mut sum_of_sums) = (0, 0);
    for rows in rows.chunks(ROWS) {
        let (mut sums, mut sums_of_sums) = ([0u32; LANES], [0u32; LANES]);
        for row in rows {
            for (lane, word) in row.as_chunks().0.iter().enumerate() {
                sums[lane] += u32::from(u16::from_be_bytes(*word));
                sums_of_sums[lane] += sums[lane];
            }
        }
        sum_of_sums += sum * (rows.len() * LANES) as u64;
        for lane in 0..LANES {
            sum += u64::from(sums[lane]);
            sum_of_sums += LANES as u64 * u64::from(sums_of_sums[lane]) - lane as u64 * u64::from(sums[lane]);
        }
        (sum, sum_of_sums) = (fold(sum), fold(sum_of_sums));
    }
    for word in rest.chunks(2) {
        sum += u64::from(u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
        sum_of_sums += sum;
    }
    (fold(sum_of_sums) << 16 | fold(sum)) as u32
}
