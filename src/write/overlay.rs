//! Bytes that have been written over a view, kept in a sparse file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::ranges::Ranges;
use crate::Result;
use crate::error::Context;

const PAGE: u64 = 4096;
/// A view may be far larger than any file can be, so only its blocks that are written get a place.
const BLOCK: u64 = 2 << 20;

pub struct Overlay {
    file: File,
    /// Where in the file each block starts, by its number.
    blocks: BTreeMap<u64, u64>,
    written: Ranges,
    /// While a commit is under way, what has been written since it took its copy.
    rewritten: Option<Ranges>,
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
        Self { file, blocks: BTreeMap::new(), written: Ranges::default(), rewritten: None }
    }

    pub fn bytes(&self) -> u64 {
        self.written.total()
    }

    /// The most that its pages take.
    pub fn footprint(&self) -> u64 {
        self.bytes() + 2 * PAGE * self.written.count() as u64
    }

    pub fn write(&mut self, at: u64, data: &[u8]) -> Result<()> {
        let range = at..at + data.len() as u64;
        self.rewritten.iter_mut().for_each(|rewritten| rewritten.add(range.clone()));
        for (block, within, part) in by_block(at, data.len()) {
            let next = self.blocks.len() as u64 * BLOCK;
            self.file.write_all_at(&data[part], *self.blocks.entry(block).or_insert(next) + within)?;
        }
        self.written.add(range);
        Ok(())
    }

    /// The written ranges that reach into `range`, whole and in order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.written.overlapping(range)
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

    pub fn begin_commit(&mut self) {
        self.rewritten = Some(Ranges::default());
    }

    /// Forgets what has been saved, but for what was written over meanwhile.
    pub fn end_commit(&mut self, saved: impl Iterator<Item = Range<u64>>) {
        let rewritten = self.rewritten.take().unwrap_or_default();
        for mut saved in saved {
            for newer in rewritten.overlapping(saved.clone()) {
                self.forget(saved.start..newer.start);
                saved.start = newer.end;
            }
            self.forget(saved);
        }
    }

    /// Forgets what was written in `range`, and frees its pages.
    fn forget(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.written.remove(range.clone());
        // A page is freed only when it is punched whole, so the hole reaches to what is left.
        let Range { start, end } = self.written.gap_around(&range);
        for (block, place) in self.blocks.range(range.start / BLOCK..range.end.div_ceil(BLOCK)) {
            let (from, to) = (start.saturating_sub(block * BLOCK), BLOCK.min(end - block * BLOCK));
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the descriptor is open. Were it to fail, pages would be held that nothing reads.
            unsafe {
                libc::fallocate(self.file.as_raw_fd(), mode, (place + from) as i64, (to - from) as i64)
            };
        }
        if self.bytes() == 0 {
            self.blocks.clear();
        }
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
