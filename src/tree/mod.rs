//! The files of a config, by path. It is all of a mount but the kernel.

mod find;
mod inodes;
mod layout;
mod overlay;
mod status;
mod writer;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use parking_lot::Mutex;

pub use self::find::{EntryKind, Listing};
pub use self::inodes::{FRESH_AT_LOOKUP, Inodes, ROOT};
use self::layout::Folder;
pub use self::layout::{STATUS_FOLDER, Status, ViewFile};
use self::status::ErrorLog;
use self::writer::{Writer, Writers};
use crate::catalog::{Catalog, Resolved};
use crate::config::Config;
use crate::engine::{Engine, Segments, available_memory};
use crate::error::{Context, ErrorKind};
use crate::file::Content;
use crate::threads::cores;
use crate::{Result, ensure, err};

const MIN_MEMORY: u64 = 1 << 20;
/// An `open` sees every change that is older than this.
pub const FRESH_AT_OPEN: Duration = Duration::from_secs(1);

pub struct Tree {
    catalog: Catalog,
    pub engine: Arc<Engine>,
    root: Folder,
    /// Each view that has files, with them.
    pub listed: Vec<(String, Vec<ViewFile>)>,
    writers: Writers,
    /// The whole budget, of which the engine has what is not set aside for writing.
    memory: u64,
    /// Held by the one commit at a time, since views may share chunks and files.
    commits: Mutex<()>,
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

/// One generation of a view's file.
pub struct File {
    pub path: String,
    pub content: Content,
    modified: SystemTime,
    /// A writable file outlasts generations, so that all its handles share one page cache.
    writer: Option<Arc<Writer>>,
    /// The generation whose bytes the kernel may have cached.
    cached: AtomicU64,
    /// The generation that reads go to since this one's sources changed.
    successor: Mutex<Option<Arc<File>>>,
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
        let engine = Arc::new(Engine::new(memory - writer::reserved_memory(&config, memory), threads));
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
        let writers = writer::writers(&catalog, memory)?;
        for (name, files) in listed.iter().filter(|(name, _)| writers.contains_key(name)) {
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
            writers,
            memory,
            commits: Mutex::default(),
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

    /// What is at `path`, as it was at most `age` ago.
    pub fn entry(&self, path: &str, age: Duration) -> Result<Entry> {
        self.find(path, age)?.load()
    }

    /// The file at `path`, as an `open` would find it.
    pub fn open(&self, path: &str) -> Result<Arc<File>> {
        match self.entry(path, FRESH_AT_OPEN)? {
            Entry::File(file) => Ok(file),
            Entry::Status(status) => {
                Ok(File::new(path, Content::of_bytes(self.status(status)), SystemTime::now(), None))
            }
            Entry::Folder => Err(err!("{path:?} is a folder, not a file")),
            Entry::Link(target) => Err(err!("{path:?} is a link to {}", target.display())),
        }
    }

    /// A range of a file, which comes short only at its end. Drop the result before the next
    /// read on this thread: it holds memory that a read may wait for.
    pub fn read(&self, file: &Arc<File>, range: Range<u64>) -> Result<Segments> {
        let current = file.successor.lock().clone().unwrap_or_else(|| file.clone());
        let read_from = |file: &File| {
            file.content.assemble(range.clone(), |stream, bytes| match &file.writer {
                Some(writer) => writer.read(self, bytes),
                None => self.engine.read(stream, bytes),
            })
        };
        let read = match read_from(&current) {
            // A source that was only touched, or rewritten in the same shape, need not fail its readers.
            Err(stale) if stale.kind() == ErrorKind::Stale => {
                let _no_commits = self.commits.lock();
                self.catalog.distrust();
                let next =
                    self.open(&file.path).ok().filter(|next| next.content.is_laid_out_like(&file.content));
                let next = file.successor.lock().insert(next.ok_or(stale)?).clone();
                read_from(&next)
            }
            read => read,
        }?;
        self.engine.shared().stats.bytes_served.add(read.size());
        Ok(read)
    }
}

impl File {
    fn new(path: &str, content: Content, modified: SystemTime, writer: Option<Arc<Writer>>) -> Arc<Self> {
        Arc::new(Self {
            path: path.into(),
            content,
            modified,
            writer,
            cached: u64::MAX.into(),
            successor: Mutex::default(),
        })
    }

    pub fn size(&self) -> u64 {
        self.content.size()
    }

    pub fn modified(&self) -> SystemTime {
        self.writer.as_ref().map_or(self.modified, |writer| *writer.modified.lock())
    }

    pub fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub fn writes_through(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| !writer.is_scratch)
    }

    pub fn refuse_writing(&self) -> crate::Error {
        let cure =
            "a view's first file is writable if the view sets `writable = true` or `writable = \"scratch\"`";
        err!("{} is read-only", self.path).cure(cure).of_kind(ErrorKind::ReadOnly)
    }

    /// Notes that it is opened in this generation, and says whether its cached pages are still right.
    fn keeps_cache_in(&self, generation: u64) -> bool {
        self.cached.swap(generation, Relaxed) == generation || self.writer.is_none()
    }
}
