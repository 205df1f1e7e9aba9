//! What the kernel has looked up and not yet forgotten.
//!
//! An inode stands for one generation of a file. When a source changes its files get new inodes,
//! so the kernel never mixes the sizes or cached pages of two generations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Entry, FRESH_AT_OPEN, Tree};
use crate::error::ErrorKind;
use crate::{Error, Result, err};

pub const ROOT: u64 = 1;
/// Younger than what `open` allows, so that a file is not replaced between a `stat` and its `open`.
pub const FRESH_AT_LOOKUP: Duration = Duration::from_millis(400);

pub struct Inodes {
    pub tree: Tree,
    table: Mutex<HashMap<u64, Inode>>,
    /// When each thread was last told that its inode was stale.
    sent_back: Mutex<HashMap<u32, Instant>>,
}

#[derive(Clone)]
struct Inode {
    path: Arc<str>,
    entry: Entry,
    lookups: u64,
    looked_up: Instant,
}

impl Inodes {
    pub fn new(tree: Tree) -> Self {
        let root =
            Inode { path: "".into(), entry: Entry::Folder, lookups: u64::MAX / 2, looked_up: Instant::now() };
        Self { tree, table: Mutex::new([(ROOT, root)].into()), sent_back: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.table.lock().len()
    }

    pub fn entry(&self, inode: u64) -> Result<Entry> {
        Ok(self.get(inode)?.entry)
    }

    pub fn path(&self, folder: u64, name: &str) -> Result<String> {
        Ok(format!("{}/{name}", self.get(folder)?.path).trim_matches('/').into())
    }

    /// The inode that `path` would be given.
    pub fn peek(&self, path: &str) -> Result<u64> {
        Ok(self.tree.find(path, Duration::MAX)?.id)
    }

    pub fn look_up(&self, path: &str) -> Result<(u64, Entry)> {
        let (looked_up, found) = (Instant::now(), self.tree.find(path, FRESH_AT_LOOKUP)?);
        let id = found.id;
        let entry = self.entry(id).or_else(|_| found.load())?;
        let mut table = self.table.lock();
        let inode = table.entry(id).or_insert(Inode { path: path.into(), entry, lookups: 0, looked_up });
        (inode.lookups, inode.looked_up) = (inode.lookups + 1, looked_up);
        Ok((id, inode.entry.clone()))
    }

    pub fn forget(&self, inode: u64, lookups: u64) {
        let mut table = self.table.lock();
        let Some(known) = table.get_mut(&inode) else { return };
        known.lookups = known.lookups.saturating_sub(lookups);
        if known.lookups == 0 {
            table.remove(&inode);
        }
    }

    /// Fails as stale if the path now leads elsewhere. The kernel then looks it up again, and tries once more.
    /// Otherwise it also says whether the kernel may keep the pages that it has cached.
    pub fn open(&self, inode: u64, thread: u32) -> Result<(Entry, bool)> {
        let Inode { path, entry, looked_up, .. } = self.get(inode)?;
        let sent_back = self.sent_back.lock().remove(&thread);
        let is_retry = sent_back.is_some_and(|at| at <= looked_up && at.elapsed() < FRESH_AT_LOOKUP);
        let found = self.tree.find(&path, FRESH_AT_OPEN)?;
        if is_retry || found.id == inode {
            let keeps_cache = matches!(&entry, Entry::File(file) if file.keeps_cache_in(found.generation()));
            return Ok((entry, keeps_cache));
        }
        let mut sent_back = self.sent_back.lock();
        sent_back.retain(|_, at| at.elapsed() < FRESH_AT_LOOKUP);
        sent_back.insert(thread, Instant::now());
        Err(replaced())
    }

    fn get(&self, inode: u64) -> Result<Inode> {
        self.table.lock().get(&inode).cloned().ok_or_else(replaced)
    }
}

fn replaced() -> Error {
    err!("the file has been replaced").of_kind(ErrorKind::Replaced)
}
