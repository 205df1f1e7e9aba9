//! The keys under which chunks are stored, such as `c/0/3` and `0.3`.

use std::fmt::Write;

use crate::source::{Chunk, ChunkIndex};
use crate::store::Location;
use crate::{Result, bail};

#[derive(Clone, Copy)]
pub struct Keys {
    /// Whether a key starts with `c`, as it does by default in version 3.
    is_prefixed: bool,
    separator: char,
}

/// A file for each chunk.
pub struct Files {
    pub folder: Location,
    pub keys: Keys,
}

impl Keys {
    pub fn new(is_prefixed: bool, separator: Option<&str>) -> Result<Self> {
        let separator = match separator {
            None if is_prefixed => '/',
            Some("/") => '/',
            None | Some(".") => '.',
            Some(other) => bail!("the separator {other:?} in chunk keys is not supported"),
        };
        Ok(Self { is_prefixed, separator })
    }

    pub fn of(self, chunk: &[u64]) -> String {
        let mut key = String::from(if self.is_prefixed { "c" } else { "" });
        for index in chunk {
            key.extend((!key.is_empty()).then_some(self.separator));
            write!(key, "{index}").expect("a string takes anything");
        }
        if key.is_empty() { "0".into() } else { key }
    }
}

impl Files {
    pub fn location(&self, chunk: &[u64]) -> Location {
        self.folder.join(&self.keys.of(chunk))
    }
}

impl ChunkIndex for Files {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        Ok(Chunk::File(self.location(chunk)))
    }

    fn is_packed(&self) -> bool {
        false
    }

    fn is_in_anchor(&self) -> bool {
        false
    }

    fn file(&self, chunk: &[u64]) -> Option<Location> {
        Some(self.location(chunk))
    }
}
