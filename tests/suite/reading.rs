//! The three ways in which programs read a mounted file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use memmap2::{Mmap, MmapMut};

pub const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Read,
    Direct,
    Mmap,
}

pub const WAYS: [Way; 3] = [Way::Read, Way::Direct, Way::Mmap];

pub struct Handle(Way, File);

impl Way {
    pub fn open(self, path: &Path) -> io::Result<Handle> {
        let flags = if matches!(self, Self::Direct) { libc::O_DIRECT } else { 0 };
        Ok(Handle(self, File::options().read(true).custom_flags(flags).open(path)?))
    }
}

impl Handle {
    /// All of the range, or an error. What would be SIGBUS is `EIO` too.
    pub fn read(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        let (Self(way, file), mut buffer) = (self, MmapMut::map_anon(range.len())?);
        if let Way::Mmap = way {
            // SAFETY: only the kernel reads the mapping, and it reports a bad page as EFAULT.
            let (map, copy) = (unsafe { Mmap::map(file)? }, tempfile::tempfile()?);
            copy.write_all_at(&map[range], 0).map_err(|error| match error.raw_os_error() {
                Some(libc::EFAULT) => io::Error::from_raw_os_error(libc::EIO),
                _ => error,
            })?;
            copy.read_exact_at(&mut buffer, 0)?;
        } else {
            file.read_exact_at(&mut buffer, range.start as u64)?;
        }
        Ok(buffer.to_vec())
    }
}

pub fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err()?.raw_os_error()
}
