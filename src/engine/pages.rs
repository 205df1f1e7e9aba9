//! Anonymous memory on huge pages, which can be cut into pieces that are each freed alone.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapOptions};

use crate::Result;
use crate::error::Context;

pub const HUGE_PAGE: u64 = 2 << 20;

/// A stretch of a mapping that nothing else refers to.
pub struct Pages(&'static mut [u8]);

impl Pages {
    pub fn map(len: usize) -> Result<Self> {
        let mut map = MmapOptions::new().len(len).map_anon().context(|| format!("allocating {len} bytes"))?;
        // It only saves page faults, so a kernel that lacks it does no harm.
        let _ = map.advise(Advice::HugePage);
        let start = map.as_mut_ptr();
        std::mem::forget(map);
        // SAFETY: the mapping lasts until `drop`, and the slice never leaves this type for longer.
        Ok(Self(unsafe { std::slice::from_raw_parts_mut(start, len) }))
    }

    /// `len` must be a whole number of pages.
    pub fn split_front(&mut self, len: usize) -> Self {
        Self(self.0.split_off_mut(..len).expect("the pages are that long"))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: these whole pages are mapped, and this is their only owner.
            unsafe { libc::munmap(self.0.as_mut_ptr().cast(), self.0.len()) };
        }
    }
}
