//! What the kernel has looked up and not yet forgotten.
//!
//! An inode holds a name and attributes, and only its open handles hold nodes. All its handles share
//! one page cache, so while any is open it stands for one version of its file. An idle one follows
//! its path to any version of the same size. For another size the path gets a new inode.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::change::FRESH_AT_LOOKUP;
use crate::clock::Moment;
use crate::error::ErrorKind;
use crate::tree::{Entry, File, STATUS_FOLDER, Status, Tree};
use crate::{Error, Result, err, hash_of, unique_number};

const ROOT: u64 = 1;
/// In the status folder, this and a number name an inode that is open, whatever became of its path.
pub const BY_NUMBER: &str = "inode-";
/// An unlisted file there, with such a name for each inode that may have mapped pages to save.
pub const OPEN_FOR_WRITING: &str = "open-for-writing";
/// The kernel tries an `open` again at once, so a thread that comes later than this is not doing so.
const RETRY_WITHIN: Duration = Duration::from_millis(400);
/// While a file is being read, looking for changes takes at most one part in this many of the time.
const SWEEP_SHARE: u32 = 20;
const REMEMBERED_FAILURES: usize = 64;
const PAGE: u64 = 4096;

pub struct Inodes {
    pub tree: Tree,
    table: Mutex<Table>,
    /// By thread and path.
    retries: Mutex<HashMap<(u32, Arc<str>), Retry>>,
}

#[derive(Default)]
struct Table {
    inodes: HashMap<u64, Inode>,
    /// For each path that has had several inodes at once, the latest.
    latest: HashMap<Arc<str>, u64>,
}

struct Inode {
    path: Arc<str>,
    attributes: Attributes,
    lookups: u64,
    /// The [`File::version`] that it stands for.
    version: u64,
    /// What its handles hold.
    open: Weak<File>,
    /// What the kernel's pages are of, once it may have any.
    pages: Option<Pages>,
    /// The latest reads that failed since then.
    failures: Vec<Range<u64>>,
    next_sweep: Moment,
}

#[derive(Clone)]
pub struct Attributes {
    pub kind: Kind,
    pub size: u64,
    pub modified: SystemTime,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File { is_writable: bool },
    Link(PathBuf),
    Status,
}

/// Pages of one version, none of which is older than `outdated`.
#[derive(Clone, Copy)]
struct Pages {
    version: u64,
    outdated: Moment,
}

/// An `open` that was told that its inode is stale, or that comes by the inode's number.
struct Retry {
    at: Instant,
    /// What its lookup has found since, which it gets however fast the source changes.
    looked_up: Option<Arc<File>>,
}

pub struct Handle {
    pub file: Arc<File>,
    pub caching: Caching,
    pub inode: u64,
    /// What the pages are of once the kernel has dropped the old ones, which it does after the reply.
    new_pages: Mutex<Option<Pages>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    KeepPages,
    DropPages,
    /// The pages are another version's, or the file has no size that the kernel could go by.
    Direct,
}

impl Inodes {
    pub fn new(tree: Tree) -> Self {
        let mut table = Table::default();
        let root = Inode::new("".into(), Attributes::of(&Entry::Folder, &tree), 0);
        table.inodes.insert(ROOT, Inode { lookups: u64::MAX / 2, ..root });
        Self { tree, table: Mutex::new(table), retries: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.table.lock().inodes.len()
    }

    pub fn path(&self, folder: u64, name: &str) -> Result<String> {
        self.with(folder, |inode| format!("{}/{name}", inode.path).trim_matches('/').into())
    }

    /// As they were last found.
    pub fn attributes(&self, inode: u64) -> Result<Attributes> {
        self.with(inode, |inode| inode.attributes.clone())
    }

    /// The inode that a listed path would be given.
    pub fn peek(&self, path: &str) -> Result<u64> {
        let path = self.tree.usual_path(path)?;
        Ok(self.table.lock().number_of(&path))
    }

    /// The name by number of each inode that is open and can be written, one to a line.
    pub fn open_for_writing(&self) -> String {
        let is_written = |inode: &Inode| inode.open.upgrade().is_some_and(|file| file.writes_through());
        self.table
            .lock()
            .inodes
            .iter()
            .filter(|(_, inode)| is_written(inode))
            .map(|(number, _)| format!("{BY_NUMBER}{number}\n"))
            .collect()
    }

    pub fn look_up(&self, path: &str, thread: u32) -> Result<(u64, Attributes)> {
        let name = path.strip_prefix(STATUS_FOLDER).and_then(|rest| rest.strip_prefix('/'));
        if let Some(number) = name.and_then(|name| name.strip_prefix(BY_NUMBER)?.parse().ok()) {
            return self.look_up_by_number(number, thread);
        }
        let (path, entry) = match name {
            Some(OPEN_FOR_WRITING) => (path.into(), Entry::Status(Status::Stats)),
            _ => self.tree.named_entry(path, FRESH_AT_LOOKUP)?,
        };
        let (path, attributes) = (Arc::<str>::from(path), Attributes::of(&entry, &self.tree));
        let file = if let Entry::File(file) = entry { Some(file) } else { None };
        if let Some(retry) = self.retries.lock().get_mut(&(thread, path.clone())) {
            *retry = Retry { at: Instant::now(), looked_up: file.clone() };
        }

        let mut table = self.table.lock();
        let mut number = table.number_of(&path);
        if table.inodes.get_mut(&number).zip(file.as_ref()).is_some_and(|(inode, file)| !inode.take_on(file))
        {
            number = number_for((&path, unique_number()));
            table.latest.insert(path.clone(), number);
        }
        let version = file.as_ref().map_or(0, |file| file.version);
        let inode = table.inodes.entry(number).or_insert_with(|| Inode::new(path, attributes, version));
        inode.lookups += 1;
        Ok((number, inode.attributes.clone()))
    }

    fn look_up_by_number(&self, number: u64, thread: u32) -> Result<(u64, Attributes)> {
        let mut table = self.table.lock();
        let found = table.inodes.get_mut(&number).and_then(|inode| Some((inode.open.upgrade()?, inode)));
        let (file, inode) =
            found.ok_or_else(|| err!("inode {number} is not open").of_kind(ErrorKind::NotFound))?;
        inode.lookups += 1;
        self.expect_open(thread, inode.path.clone(), Some(file));
        Ok((number, inode.attributes.clone()))
    }

    pub fn forget(&self, number: u64, lookups: u64) {
        let mut table = self.table.lock();
        let Some(inode) = table.inodes.get_mut(&number) else { return };
        inode.lookups = inode.lookups.saturating_sub(lookups);
        if inode.lookups == 0
            && let Some(inode) = table.inodes.remove(&number)
            && table.latest.get(&inode.path) == Some(&number)
        {
            table.latest.remove(&inode.path);
        }
    }

    /// For a `stat`, which may come through a descriptor or a bind mount with no lookup. A source
    /// that is broken is left for an `open` to report.
    pub fn refresh(&self, number: u64) -> Result<Attributes> {
        let (path, Attributes { kind, .. }) =
            self.with(number, |inode| (inode.path.clone(), inode.attributes.clone()))?;
        let Kind::File { .. } = kind else { return self.attributes(number) };
        let found = self.tree.entry(&path, FRESH_AT_LOOKUP);
        let left_behind = self.with(number, |inode| match found {
            Ok(Entry::File(file)) if inode.take_on(&file) => None,
            Ok(Entry::File(file)) if inode.attributes.size == file.size() => {
                // A new handle would get this version even so.
                inode.touch(file.modified());
                inode.open.upgrade()
            }
            _ => inode.open.upgrade(),
        })?;
        // The kernel trusts this reply for reads too.
        left_behind.map_or_else(|| self.attributes(number), |file| self.refresh_open(number, &file))
    }

    /// For a read from the page cache, which the kernel drops if the mtime has moved.
    pub fn refresh_open(&self, number: u64, file: &File) -> Result<Attributes> {
        let timeline = self.tree.engine.timeline();
        let began = timeline.now();
        if self.with(number, |inode| inode.next_sweep <= began)? {
            let contents = self.tree.contents(file, FRESH_AT_LOOKUP);
            let pause = contents.pause.max(timeline.now().since(began) * SWEEP_SHARE);
            self.with(number, |inode| {
                inode.touch(contents.modified);
                inode.next_sweep = began.after(pause);
            })?;
        }
        self.attributes(number)
    }

    /// Fails as superseded if the path now leads to another inode. The kernel then looks it up, and
    /// tries once more. If it comes back with the same inode, it has no path to go by.
    pub fn open(&self, number: u64, thread: u32) -> Result<Handle> {
        let (path, kind) = self.with(number, |inode| (inode.path.clone(), inode.attributes.kind.clone()))?;
        let direct =
            |file| Handle { file, caching: Caching::Direct, inode: number, new_pages: Mutex::default() };
        if kind == Kind::Status {
            return Ok(direct(match path.ends_with(OPEN_FOR_WRITING) {
                true => File::of_bytes(&path, self.open_for_writing().into()),
                false => self.tree.open(&path)?,
            }));
        }
        let retry = self.retries.lock().remove(&(thread, path.clone())).filter(Retry::is_due);
        let looked_up = retry.as_ref().and_then(|retry| retry.looked_up.clone());
        let is_looked_up = looked_up.is_some();
        let file = looked_up.map_or_else(|| self.tree.open(&path), Ok)?;
        self.tree.engine.timeline().note_open();

        self.with(number, |inode| match (inode.take_on(&file), inode.open.upgrade()) {
            (true, open) => Ok(inode.handle(number, open.unwrap_or(file.clone()), file.outdated)),
            _ if retry.is_none() => {
                self.expect_open(thread, path, None);
                Err(superseded())
            }
            _ if !is_looked_up && inode.attributes.size == file.size() => Ok(direct(file)),
            // It is a version that the lookup could have found, or all that a descriptor has left.
            (false, Some(open)) => Ok(inode.handle(number, open, Moment::default())),
            (false, None) => Err(superseded()),
        })?
    }

    /// Whether a request of a [`Caching::Direct`] handle may fill the inode's pages, as one for a
    /// private mapping does.
    pub fn shares_pages(&self, handle: &Handle) -> bool {
        handle.caching != Caching::Direct
            || self.with(handle.inode, |it| it.version == handle.file.version).unwrap_or(false)
    }

    /// Any request on a handle shows that its `open` is over.
    pub fn note_use(&self, handle: &Handle) {
        if let Some(pages) = handle.new_pages.lock().take() {
            let _ = self.with(handle.inode, |inode| inode.pages = Some(pages));
        }
    }

    /// Whether a program was waiting for a read that failed to fill pages. The kernel first asks for
    /// them along with others that it reads ahead, and again, alone, only if one is needed.
    pub fn was_needed(&self, handle: &Handle, bytes: Range<u64>) -> bool {
        let is_retry_of = |earlier: &Range<u64>| {
            let is_within = earlier.start <= bytes.start && bytes.end <= earlier.end;
            is_within && (bytes.end - bytes.start <= PAGE || bytes != *earlier)
        };
        let note = |inode: &mut Inode| {
            let was_needed = inode.failures.iter().any(is_retry_of);
            if !was_needed {
                inode.failures.insert(0, bytes.clone());
                inode.failures.truncate(REMEMBERED_FAILURES);
            }
            was_needed
        };
        self.with(handle.inode, note).unwrap_or(true)
    }

    /// Whether this thread has just looked up an inode by its number, or been sent back.
    pub fn awaits(&self, thread: u32) -> bool {
        self.retries.lock().iter().any(|((waiting, _), retry)| *waiting == thread && retry.is_due())
    }

    fn expect_open(&self, thread: u32, path: Arc<str>, looked_up: Option<Arc<File>>) {
        let mut retries = self.retries.lock();
        // One whose lookup is still under way must stay, however long that takes.
        retries.retain(|_, retry| {
            retry.is_due() || (retry.looked_up.is_none() && retry.at.elapsed().as_secs() < 600)
        });
        retries.insert((thread, path), Retry { at: Instant::now(), looked_up });
    }

    fn with<T>(&self, number: u64, work: impl FnOnce(&mut Inode) -> T) -> Result<T> {
        self.table.lock().inodes.get_mut(&number).map(work).ok_or_else(superseded)
    }
}

impl Table {
    fn number_of(&self, path: &str) -> u64 {
        self.latest.get(path).copied().unwrap_or_else(|| number_for(path))
    }
}

impl Inode {
    fn new(path: Arc<str>, attributes: Attributes, version: u64) -> Self {
        let (open, pages, failures, next_sweep) = <_>::default();
        Self { path, attributes, lookups: 0, version, open, pages, failures, next_sweep }
    }

    /// Makes it stand for this file, if it can.
    fn take_on(&mut self, file: &File) -> bool {
        if self.version == file.version {
            self.touch(file.values_modified());
        } else if self.attributes.size == file.size() && self.open.strong_count() == 0 {
            self.version = file.version;
            self.touch(file.modified());
        }
        self.version == file.version
    }

    fn touch(&mut self, modified: SystemTime) {
        self.attributes.modified = self.attributes.modified.max(modified);
    }

    fn handle(&mut self, number: u64, file: Arc<File>, outdated: Moment) -> Handle {
        let due = Pages { version: file.version, outdated };
        let pages = *self.pages.get_or_insert(due);
        let are_good = pages.version == due.version && pages.outdated >= outdated && !file.has_lost_pages();
        if !are_good {
            self.failures.clear();
        }
        self.open = Arc::downgrade(&file);
        let caching = if are_good { Caching::KeepPages } else { Caching::DropPages };
        Handle { file, caching, inode: number, new_pages: Mutex::new((!are_good).then_some(due)) }
    }
}

impl Retry {
    fn is_due(&self) -> bool {
        self.at.elapsed() < RETRY_WITHIN
    }
}

impl Attributes {
    fn of(entry: &Entry, tree: &Tree) -> Self {
        let (kind, size, modified) = match entry {
            Entry::Folder => (Kind::Folder, 0, tree.opened),
            Entry::File(file) => {
                (Kind::File { is_writable: file.is_writable() }, file.size(), file.modified())
            }
            Entry::Link(target) => (Kind::Link(target.clone()), target.as_os_str().len() as u64, tree.opened),
            Entry::Status(_) => (Kind::Status, 0, tree.opened),
        };
        Self { kind, size, modified }
    }
}

/// A number that needs no table, so that listing a folder stores nothing. It is never the root's.
fn number_for(what: impl std::hash::Hash) -> u64 {
    hash_of(what) >> 1 | 2
}

fn superseded() -> Error {
    err!("the file has been replaced").of_kind(ErrorKind::Superseded)
}
