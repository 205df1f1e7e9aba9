//! The keys under which chunks are stored, such as `c/0/3` and `0.3`.

use std::fmt::Write;
use std::sync::OnceLock;

use crate::codec::{Codec, Pipeline};
use crate::error::ErrorKind;
use crate::source::{Chunk, ChunkIndex};
use crate::store::{Location, Store, changed};
use crate::{Result, bail, ensure};

#[derive(Clone, Copy)]
pub struct Keys {
    /// Whether a key starts with `c`, as it does by default in version 3.
    is_prefixed: bool,
    separator: char,
}

/// A file for each chunk.
///
/// Before zarr-python 2.8, keys could be nested with no word of it in the metadata, and copying tools
/// change the one without the other. Every chunk would then seem absent, so the files have the last word.
pub struct Files {
    store: Store,
    folder: Location,
    declared: Keys,
    /// The form in which a chunk has been found.
    proven: OnceLock<Keys>,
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

    pub fn separator(self) -> char {
        self.separator
    }

    pub fn with_other_separator(self) -> Self {
        Self { separator: if self.separator == '/' { '.' } else { '/' }, ..self }
    }

    /// Whether an array's folder would hold this name for some chunk.
    fn starts_with(self, name: &str, rank: usize) -> bool {
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let own = self.of(&vec![0; rank]);
        let parts = own.split('/').next().unwrap_or_default().split('.');
        parts.clone().count() == name.split('.').count()
            && parts
                .zip(name.split('.'))
                .all(|(own, part)| if own == "c" { part == own } else { is_number(part) })
    }
}

impl Files {
    /// `codecs` are those of a whole file.
    pub fn new(store: &Store, folder: &Location, declared: Keys, rank: usize, codecs: &Pipeline) -> Self {
        let folder = folder.expecting(match codecs.0.last() {
            Some(Codec::Gzip { .. }) => Some("gzip"),
            Some(Codec::Zstd { .. }) => Some("zstd"),
            Some(Codec::Zlib { .. }) => Some("deflate"),
            _ => None,
        });
        let files = Self { store: store.unwatched(), folder, declared, proven: OnceLock::new() };
        // A write may come before any read, so a local folder is looked into at once.
        let holds = |keys: &Keys| store.holds_name(&files.folder, |name| keys.starts_with(name, rank));
        [declared, Keys { is_prefixed: !declared.is_prefixed, ..declared }]
            .into_iter()
            .flat_map(|keys| [keys, keys.with_other_separator()])
            .find(holds)
            .map(|keys| files.proven.set(keys));
        files
    }

    pub fn location(&self, chunk: &[u64]) -> Location {
        self.folder.join(&self.proven.get().unwrap_or(&self.declared).of(chunk))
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

    fn note_file(&self, chunk: &[u64], tried: &Location, is_there: bool) -> Result<()> {
        if is_there {
            self.proven.get_or_init(|| self.declared);
            return Ok(());
        }
        let (proven, own) = (self.proven.get(), self.location(chunk));
        let other = proven.unwrap_or(&self.declared).with_other_separator();
        let elsewhere = self.folder.join(&other.of(chunk));
        // A second request for every absent chunk would be dear, so a store is asked only until it is proven.
        if elsewhere != own && *tried == own && !(proven.is_some() && own.is_remote()) {
            match self.store.stat(&elsewhere) {
                Ok(Some(file)) if !file.is_folder() => {
                    let keys = self.proven.get_or_init(|| other);
                    ensure!(
                        keys.separator == other.separator,
                        "{} has chunks under both separators, such as {elsewhere}",
                        self.folder
                    );
                }
                Err(error) if self.folder.is_remote() && error.kind() != ErrorKind::Denied => {
                    return Err(error);
                }
                _ => {}
            }
        }
        if *tried == self.location(chunk) { Ok(()) } else { Err(changed()) }
    }
}
