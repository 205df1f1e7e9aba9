//! Views of chunked arrays as flat files.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("arrayfs needs 64-bit little-endian Linux");

pub mod codec;
pub mod coordinates;
pub mod dtype;
pub mod error;
pub mod index;
pub mod source;
pub mod stats;
pub mod store;

pub use error::{Error, Result};
