//! Bytes that have been written over a view, kept in a sparse file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Result;
use crate::error::Context;

const PAGE: u64 = 4096;
/// A view may be far larger than any file can be, so only its blocks that are written get a place.
const BLOCK: u64 = 2 << 20;

pub struct Overlay {
    file: File,
    /// Where in the file each block starts, by its number.
    blocks: BTreeMap<u64, u64>,
    /// The end of each written range, by its start. No two touch.
    written: BTreeMap<u64, u64>,
    bytes: u64,
    /// What a commit has copied out, for as long as nothing has been written over it since.
    pub copied: Option<Range<u64>>,
}

impl Overlay {
    pub fn in_memory() -> Result<Self> {
        // SAFETY: the name is a C string, and a result that is not negative is a new descriptor.
        match unsafe { libc::memfd_create(c"arrayfs".as_ptr(), libc::MFD_CLOEXEC) } {
            ..0 => Err(std::io::Error::last_os_error().into()),
            descriptor => Ok(Self::over(unsafe { File::from_raw_fd(descriptor) })),
        }
    }

    /// The file has no name, so it goes with the process however that ends.
    pub fn on_disk(folder: &Path) -> Result<Self> {
        tempfile::tempfile_in(folder)
            .map(Self::over)
            .context(|| format!("making a scratch file in {}", folder.display()))
    }

    fn over(file: File) -> Self {
        Self { file, blocks: BTreeMap::new(), written: BTreeMap::new(), bytes: 0, copied: None }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The most that its pages take.
    pub fn footprint(&self) -> u64 {
        self.bytes + 2 * PAGE * self.written.len() as u64
    }

    pub fn write(&mut self, at: u64, data: &[u8]) -> Result<()> {
        self.copied.take_if(|copied| at < copied.end && copied.start < at + data.len() as u64);
        for (block, within, part) in by_block(at, data.len()) {
            let next = self.blocks.len() as u64 * BLOCK;
            self.file.write_all_at(&data[part], *self.blocks.entry(block).or_insert(next) + within)?;
        }
        let mut merged = at..at + data.len() as u64;
        for touching in Vec::from_iter(self.overlapping(at.saturating_sub(1)..merged.end + 1)) {
            merged = merged.start.min(touching.start)..merged.end.max(touching.end);
            self.remove(touching);
        }
        self.insert(merged);
        Ok(())
    }

    /// The written ranges that reach into `range`, whole and in order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let before = self.written.range(..range.start).next_back().filter(|&(_, &end)| end > range.start);
        before.into_iter().chain(self.written.range(range)).map(|(&start, &end)| start..end)
    }

    /// Fills `out` from `at`, with `beneath` for whatever has not been written.
    pub fn read(
        &self,
        at: u64,
        out: &mut [u8],
        mut beneath: impl FnMut(Range<u64>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (end, mut done) = (at + out.len() as u64, at);
        let part = |range: &Range<u64>| (range.start - at) as usize..(range.end - at) as usize;
        for written in self
            .overlapping(at..end)
            .map(|written| written.start.max(at)..written.end.min(end))
            .chain(std::iter::once(end..end))
        {
            if done < written.start {
                beneath(done..written.start, &mut out[part(&(done..written.start))])?;
            }
            let out = &mut out[part(&written)];
            for (block, within, part) in by_block(written.start, out.len()) {
                self.file.read_exact_at(&mut out[part], self.blocks[&block] + within)?;
            }
            done = written.end;
        }
        Ok(())
    }

    /// Forgets what was written in `range`, and frees its pages.
    pub fn forget(&mut self, range: Range<u64>) {
        for written in Vec::from_iter(self.overlapping(range.clone())) {
            self.remove(written.clone());
            self.insert(written.start..range.start);
            self.insert(range.end..written.end);
        }
        // A page is freed only when it is punched whole, so the hole reaches to what is left.
        let start = self.written.range(..range.start).next_back().map_or(0, |(_, &end)| end);
        let end = self.written.range(range.end..).next().map_or(u64::MAX, |(&start, _)| start);
        for (block, place) in self.blocks.range(range.start / BLOCK..range.end.div_ceil(BLOCK)) {
            let (from, to) = (start.saturating_sub(block * BLOCK), BLOCK.min(end - block * BLOCK));
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the descriptor is open. Were it to fail, pages would be held that nothing reads.
            unsafe {
                libc::fallocate(self.file.as_raw_fd(), mode, (place + from) as i64, (to - from) as i64)
            };
        }
        if self.written.is_empty() {
            self.blocks.clear();
        }
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.bytes += range.end - range.start;
            self.written.insert(range.start, range.end);
        }
    }

    fn remove(&mut self, range: Range<u64>) {
        self.bytes -= range.end - range.start;
        self.written.remove(&range.start);
    }
}

/// Cuts `len` bytes from `at` into each block's number, the offset in it, and its part of them.
fn by_block(at: u64, len: usize) -> impl Iterator<Item = (u64, u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, next) = (done, at + done as u64);
        done = len.min(start + (BLOCK - next % BLOCK) as usize);
        (start < len).then_some((next / BLOCK, next % BLOCK, start..done))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn it_holds_what_is_not_forgotten_and_no_more_pages_than_it_says() {
        const FIRST: u64 = (1 << 62) - 30_000;
        let (mut rng, mut overlay) = (fastrand::Rng::with_seed(1), Overlay::in_memory().unwrap());
        let (mut due, mut found) = (vec![0; 60_000], vec![0; 60_000]);
        for _ in 0..500 {
            let (at, len, byte) = (rng.usize(..40_000), rng.usize(1..20_000), rng.u8(..) * rng.u8(..2));
            due[at..at + len].fill(byte);
            match byte {
                0 => overlay.forget(FIRST + at as u64..FIRST + (at + len) as u64),
                _ => overlay.write(FIRST + at as u64, &due[at..at + len]).unwrap(),
            }
            let zeros = |_, out: &mut [u8]| {
                out.fill(0);
                Ok(())
            };
            overlay.read(FIRST, &mut found, zeros).unwrap();
            assert!(found == due);
            assert_eq!(overlay.bytes(), due.iter().filter(|&&byte| byte != 0).count() as u64);
            assert!(overlay.file.metadata().unwrap().blocks() * 512 <= overlay.footprint());
        }
    }
}
