//! The files of a config, by path. It is all of a mount but the kernel.

mod catalog;
mod find;
mod layout;
mod status;
mod version;
mod writable;
mod writing;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use self::catalog::{Catalog, Resolved};
pub use self::find::{EntryKind, Listing};
use self::layout::Folder;
pub use self::layout::{STATUS_FOLDER, Status, ViewFile};
use self::status::ErrorLog;
pub use self::status::pid_namespace;
pub use self::version::File;
use self::version::Freshness;
use self::writable::WritableViews;
use crate::change::FRESH_AT_OPEN;
use crate::config::Config;
use crate::engine::{Engine, Segments};
use crate::error::Context;
use crate::machine::available_memory;
use crate::threads::{Gate, cores};
use crate::{Result, ensure, err};

const MIN_MEMORY: u64 = 1 << 20;
/// How many times a path is followed afresh if what it led to has been replaced meanwhile.
const REPLACEMENTS: usize = 3;

pub struct Tree {
    catalog: Catalog,
    pub engine: Arc<Engine>,
    root: Folder,
    /// Each view that has files, with them.
    pub listed: Vec<(String, Vec<ViewFile>)>,
    writable: WritableViews,
    /// Tracing what a file stands on takes memory that the budget does not pay for.
    tracers: Gate,
    /// The whole budget, of which the engine has what is not set aside for writing.
    memory: u64,
    pub errors: ErrorLog,
    pub opened: SystemTime,
    /// The size of all the listed views.
    pub bytes_at_opening: u64,
}

#[derive(Clone)]
pub enum Entry {
    Folder,
    File(Arc<File>),
    Link(PathBuf),
    Status(Status),
}

impl Tree {
    /// Opens every source and checks every view, reading only metadata and the coordinates needed.
    pub fn new(config: Config) -> Result<Self> {
        let memory = config.mount.memory.as_ref().map_or(Ok(available_memory() / 4), |memory| {
            memory.with(|size| {
                let bytes = size.bytes()?;
                ensure!(bytes >= MIN_MEMORY, "`memory` is {}, and must be at least 1 MiB", ByteSize(bytes));
                Ok(bytes)
            })
        })?;
        let threads = config.mount.threads.map_or(cores(), |threads| threads.get().into());
        let engine = Arc::new(Engine::new(memory - writable::reserved_memory(&config, memory), threads));
        let catalog = Catalog::open(config, &engine, memory)?;

        let (config, mut root, mut listed) = (&catalog.config, Folder::root(), Vec::new());
        let mut bytes_at_opening = 0u64;
        for name in config.sources.keys().chain(config.views.keys()) {
            let Some(published) = &catalog.get(name, Duration::MAX)?.published else { continue };
            let (files, place) = match config.views.get(name) {
                Some(view) => (view.files.as_deref().map(Vec::as_slice), view.place()),
                None => (None, config.sources[name].place()),
            };
            let files = place
                .with(|()| root.add_view(name, published, files))
                .context(|| format!("view {name:?}"))?;
            bytes_at_opening =
                bytes_at_opening.saturating_add(if files.is_empty() { 0 } else { published.byte_count() });
            listed.push((name.clone(), files));
        }
        root.add_links(config)?;
        let writable = writable::writable_views(&catalog, &engine, memory)?;
        for (name, files) in listed.iter().filter(|(name, _)| writable.contains_key(name)) {
            if !files.first().is_some_and(|first| first.kind.has_elements()) {
                let error =
                    err!("only a view's first file is writable, and that of {name:?} holds no elements");
                return Err(config.views[name].blame(error.cure("put a .bin or .npy file first in `files`")));
            }
        }
        Ok(Self {
            catalog,
            engine,
            root,
            listed,
            writable,
            tracers: Gate::new(cores().min(4)),
            memory,
            errors: ErrorLog::default(),
            opened: SystemTime::now(),
            bytes_at_opening,
        })
    }

    pub fn config(&self) -> &Config {
        &self.catalog.config
    }

    /// A source or view, as it was at most `age` ago.
    pub fn resolved(&self, name: &str, age: Duration) -> Result<Arc<Resolved>> {
        self.catalog.get(name, age)
    }

    /// The one spelling that all the paths which lead to the same thing have in common.
    pub(crate) fn usual_path(&self, path: &str) -> Result<String> {
        Ok(self.find(path, Duration::MAX)?.path)
    }

    /// What is at `path`, as it was at most `age` ago.
    pub fn entry(&self, path: &str, age: Duration) -> Result<Entry> {
        Ok(self.named_entry(path, age)?.1)
    }

    /// The same, with its [usual path](Self::usual_path).
    pub(crate) fn named_entry(&self, path: &str, age: Duration) -> Result<(String, Entry)> {
        self.follow(path, Freshness { age, is_for_reading: false })
    }

    fn follow(&self, path: &str, freshness: Freshness) -> Result<(String, Entry)> {
        let (mut age, mut tries) = (freshness.age, REPLACEMENTS);
        loop {
            let found = self.find(path, age)?;
            match self.load(&found, freshness)? {
                Entry::File(file) if file.is_retired && tries > 0 => {
                    (age, tries) = (Duration::ZERO, tries - 1)
                }
                entry => return Ok((found.path, entry)),
            }
        }
    }

    /// The file at `path`, as an `open` would find it.
    pub fn open(&self, path: &str) -> Result<Arc<File>> {
        match self.follow(path, Freshness { age: FRESH_AT_OPEN, is_for_reading: true })?.1 {
            Entry::File(file) => Ok(file),
            Entry::Status(status) => Ok(File::of_bytes(path, self.status(status))),
            Entry::Folder => Err(err!("{path:?} is a folder, not a file")),
            Entry::Link(target) => Err(err!("{path:?} is a link to {}", target.display())),
        }
    }

    /// A range of a file, which comes short only at its end. Drop the result before the next
    /// read on this thread: it holds memory that a read may wait for.
    pub fn read(&self, file: &File, range: Range<u64>) -> Result<Segments> {
        let read = file.content.assemble(range, |stream, bytes| match &file.writer {
            Some(writer) => writer.read(bytes),
            None => self.engine.read(stream, bytes),
        })?;
        self.engine.shared().stats.bytes_served.add(read.size());
        Ok(read)
    }
}
