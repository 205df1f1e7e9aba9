//! Anonymous memory on huge pages, which can be cut into pieces that are each freed alone.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapOptions};

use crate::Result;
use crate::error::Context;

pub const HUGE_PAGE: u64 = 2 << 20;
pub const LARGEST_SMALL_PAGE: usize = 64 << 10;

/// A stretch of a mapping that nothing else refers to.
pub struct Pages {
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its bytes as a `Box` does, and lends them only by `&self` and `&mut self`.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub fn map(len: usize) -> Result<Self> {
        let mut map = MmapOptions::new().len(len).map_anon().context(|| format!("allocating {len} bytes"))?;
        // It only saves page faults, so a kernel that lacks it does no harm.
        let _ = map.advise(Advice::HugePage);
        let start = map.as_mut_ptr();
        std::mem::forget(map);
        Ok(Self { start, len })
    }

    /// `len` must be a whole number of pages, or freeing one piece would take some of the next.
    pub fn split_front(&mut self, len: usize) -> Self {
        assert!(
            len <= self.len && len.is_multiple_of(LARGEST_SMALL_PAGE),
            "cannot cut {len} bytes from {}",
            self.len
        );
        let front = Self { start: self.start, len };
        self.start = self.start.wrapping_add(len);
        self.len -= len;
        front
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped until `drop`, and no other piece overlaps them.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` shuts out every other borrow.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: these whole pages are mapped, and this is their only owner.
            unsafe { libc::munmap(self.start.cast(), self.len) };
        }
    }
}
