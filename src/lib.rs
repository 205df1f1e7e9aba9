//! Views of chunked arrays as flat files.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("arrayfs needs 64-bit little-endian Linux");

pub mod catalog;
pub mod codec;
pub mod config;
pub mod coordinates;
pub mod dtype;
pub mod engine;
pub mod error;
pub mod file;
pub mod fuse;
pub mod index;
pub mod source;
pub mod stats;
pub mod store;
mod threads;
pub mod tree;
pub mod view;

pub use error::{Error, Result};
pub use tree::Tree;
