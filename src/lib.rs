//! Views of chunked arrays as flat files.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("arrayfs needs 64-bit little-endian Linux");

pub mod change;
pub mod clock;
pub mod codec;
pub mod config;
pub mod coordinates;
pub mod dtype;
pub mod engine;
pub mod error;
pub mod file;
pub mod fuse;
pub mod index;
mod machine;
pub mod meaning;
pub mod plan;
pub mod resolve;
pub mod source;
pub mod stats;
pub mod store;
mod threads;
pub mod tree;
mod write;

pub use error::{Error, Result};
pub use tree::Tree;

/// The same for equal values in every run.
fn hash_of(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
}

/// One that this process has not given out before, so that a cache keyed by it holds nothing else's.
fn unique_number() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}
