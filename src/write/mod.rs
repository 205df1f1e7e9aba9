//! Data on its way to a source: which views may take it, where it waits, and when it is committed.
//! It knows views as streams of elements, and nothing of files or paths.

mod one_to_one;
mod overlay;
mod ranges;
mod writer;

pub use self::one_to_one::check_writable;
pub use self::writer::{Committer, Pending, Writer};
