//! Bytes that have been written over a view, each at its own offset in a sparse file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::Result;
use crate::error::Context;

const PAGE: u64 = 4096;

pub struct Overlay {
    file: File,
    /// The end of each written range, by its start. No two touch.
    written: BTreeMap<u64, u64>,
    bytes: u64,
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
        Self { file, written: BTreeMap::new(), bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The most that its pages take.
    pub fn footprint(&self) -> u64 {
        self.bytes + 2 * PAGE * self.written.len() as u64
    }

    pub fn write(&mut self, at: u64, data: &[u8]) -> Result<()> {
        self.file.write_all_at(data, at)?;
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
            self.file.read_exact_at(&mut out[part(&written)], written.start)?;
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
        let start = self.written.range(..range.start).next_back().map_or(0, |(_, &end)| end);
        let end = self
            .written
            .range(range.end..)
            .next()
            .map_or(range.end.next_multiple_of(PAGE), |(&start, _)| start);
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the descriptor is open. Were it to fail, pages would be held that nothing reads.
        unsafe { libc::fallocate(self.file.as_raw_fd(), mode, start as i64, (end - start) as i64) };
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
