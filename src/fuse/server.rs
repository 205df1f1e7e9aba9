//! What the kernel's requests do to the tree: handles, attributes, and errors as errno.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fuser::*;
use parking_lot::RwLock;

use super::inodes::{Attributes, Caching, Handle, Inodes, Kind};
use crate::engine::Segments;
use crate::error::{Context, ErrorKind, contain_panic};
use crate::tree::{EntryKind, File, Listing, STATUS_FOLDER};
use crate::{Result, err};

/// How long the kernel may trust a name or its attributes.
pub const TTL: Duration = Duration::from_millis(400);
/// Programs size their buffers by this.
pub const BLOCK_SIZE: u32 = 128 << 10;

pub struct Server {
    pub inodes: Arc<Inodes>,
    pub files: Handles<Handle>,
    pub folders: Handles<Listing>,
    pub owner: (u32, u32),
    /// Set once the kernel is connected.
    pub notifier: OnceLock<Notifier>,
}

pub struct Handles<T> {
    open: RwLock<HashMap<FileHandle, Arc<T>>>,
    next: AtomicU64,
}

impl<T> Handles<T> {
    fn new() -> Self {
        Self { open: RwLock::default(), next: AtomicU64::new(1) }
    }

    pub fn add(&self, value: Arc<T>) -> FileHandle {
        let handle = FileHandle(self.next.fetch_add(1, Relaxed));
        self.open.write().insert(handle, value);
        handle
    }

    pub fn get(&self, handle: FileHandle) -> Result<Arc<T>> {
        self.open
            .read()
            .get(&handle)
            .cloned()
            .ok_or_else(|| err!("the kernel used a handle that is not open"))
    }

    pub fn remove(&self, handle: FileHandle) -> Option<Arc<T>> {
        self.open.write().remove(&handle)
    }
}

impl Server {
    pub fn new(inodes: &Arc<Inodes>) -> Arc<Self> {
        // SAFETY: neither call takes an argument or can fail.
        let owner = unsafe { (libc::geteuid(), libc::getegid()) };
        Arc::new(Self {
            inodes: inodes.clone(),
            files: Handles::new(),
            folders: Handles::new(),
            owner,
            notifier: OnceLock::new(),
        })
    }

    /// The one place where a failure is logged and made an errno.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, Errno> {
        contain_panic(work).map_err(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Superseded) {
                self.inodes.tree.errors.record(&error);
            }
            match error.kind() {
                ErrorKind::Other
                | ErrorKind::Text
                | ErrorKind::Stale
                | ErrorKind::Changing
                | ErrorKind::Denied => Errno::EIO,
                ErrorKind::NotFound | ErrorKind::BadSlice => Errno::ENOENT,
                ErrorKind::Superseded => Errno::ESTALE,
                ErrorKind::ReadOnly => Errno::EACCES,
                ErrorKind::Fixed => Errno::EPERM,
                ErrorKind::NoSpace => Errno::ENOSPC,
            }
        })
    }

    pub fn attributes(&self, inode: u64, attributes: &Attributes) -> FileAttr {
        let &Attributes { ref kind, size, modified: time } = attributes;
        let (kind, perm) = match kind {
            Kind::Folder => (FileType::Directory, 0o755),
            Kind::File { is_writable: true } => (FileType::RegularFile, 0o644),
            Kind::File { is_writable: false } | Kind::Status => (FileType::RegularFile, 0o444),
            Kind::Link(_) => (FileType::Symlink, 0o777),
        };
        FileAttr {
            ino: INodeNo(inode),
            size,
            // With fewer blocks than its size needs, `cp` and `tar` would take a file for sparse.
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm,
            // For a folder, 1 tells `find` that the count of subfolders is unknown.
            nlink: 1,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: BLOCK_SIZE,
            flags: 0,
        }
    }

    pub fn open(&self, inode: u64, thread: u32, access: OpenAccMode) -> Result<(FileHandle, FopenFlags)> {
        let handle = self.inodes.open(inode, thread)?;
        let mut flags = match handle.caching {
            Caching::KeepPages => FopenFlags::FOPEN_KEEP_CACHE,
            Caching::DropPages => FopenFlags::empty(),
            Caching::Direct => FopenFlags::FOPEN_DIRECT_IO,
        };
        match access {
            OpenAccMode::O_RDONLY => flags |= FopenFlags::FOPEN_NOFLUSH,
            _ => drop(self.inodes.tree.check_writable(&handle.file)?),
        }
        Ok((self.files.add(Arc::new(handle)), flags))
    }

    /// `is_direct` says that the bytes go to a program's buffer, and not to the page cache.
    pub fn read(&self, handle: FileHandle, range: Range<u64>, is_direct: bool) -> Result<Segments> {
        let (handle, tree) = (self.files.get(handle)?, &self.inodes.tree);
        self.inodes.note_use(&handle);
        let read = contain_panic(|| match is_direct || self.inodes.shares_pages(&handle) {
            true => tree.read(&handle.file, range.clone()),
            false => {
                Err(err!("it cannot be mapped while an older version is open").cure("open it by its name"))
            }
        });
        if read.is_err() && (is_direct || self.inodes.was_needed(&handle, range)) {
            tree.engine.shared().stats.reads_failed.add(1);
        }
        read.context(|| format!("reading {}", handle.file.path))
    }

    pub fn write(&self, handle: FileHandle, offset: u64, data: &[u8], is_mapped: bool) -> Result<usize> {
        let file = &self.files.get(handle)?.file;
        let written = contain_panic(|| self.inodes.tree.write(file, offset, data));
        if written.is_err() && is_mapped {
            file.note_lost(offset..offset + data.len() as u64);
        }
        written
    }

    /// Syncing a status file syncs the whole mount, which is how `unmount` learns of a failure.
    pub fn sync(&self, handle: FileHandle, reply: ReplyEmpty) {
        let flush = |handle: &Handle| {
            if handle.file.path.starts_with(STATUS_FOLDER) {
                self.inodes.tree.flush_all()
            } else {
                self.flush(handle)
            }
        };
        match self.attempt(|| flush(&*self.files.get(handle)?)) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    /// A file that has grown while it was open has two inodes, each with its own pages. A mapping of
    /// the other would write its old page back over what has been saved, so it is made to read it again.
    pub fn flush(&self, handle: &Handle) -> Result<()> {
        self.inodes.tree.flush(&handle.file)?;
        if !handle.file.writes_through() {
            return Ok(());
        }
        let is_twin =
            |other: &&Arc<Handle>| other.file.path == handle.file.path && other.inode != handle.inode;
        let twins =
            BTreeSet::from_iter(self.files.open.read().values().filter(is_twin).map(|twin| twin.inode));
        for inode in twins {
            // It fails only if the kernel has forgotten the inode, pages and all.
            let _ = self.notifier.get().map(|kernel| kernel.inval_inode(INodeNo(inode), 0, 0));
        }
        Ok(())
    }

    /// Times may be set, and are not kept, since tools set them as a matter of course.
    pub fn change(&self, inode: u64, changes: &SetAttr) -> Result<Attributes> {
        let (attributes, path) = (self.inodes.attributes(inode)?, self.inodes.path(inode, "")?);
        match attributes.kind {
            Kind::File { is_writable: true } => {}
            Kind::File { is_writable: false } => return Err(File::refuse_writing(&path)),
            _ => return Err(err!("only a view's file can be changed").of_kind(ErrorKind::Fixed)),
        }
        if changes.size.is_some_and(|size| size != attributes.size)
            || changes.mode.is_some()
            || changes.uid.or(changes.gid).is_some()
        {
            let cure = "open it without truncating, as `dd conv=notrunc` and NumPy's mode \"r+\" do";
            return Err(err!("the size, mode and owner of {path} are fixed")
                .cure(cure)
                .of_kind(ErrorKind::Fixed));
        }
        Ok(attributes)
    }

    /// Offers a folder's entries to `add`, from `offset` on, until it says that the reply is full.
    pub fn list(
        &self,
        folder: u64,
        handle: FileHandle,
        offset: u64,
        mut add: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        let dots =
            [".", ".."].into_iter().skip(offset as usize).map(|name| (name.to_owned(), EntryKind::Folder));
        let listing = self.folders.get(handle)?;
        for ((name, kind), next) in dots.chain(listing.from(offset.saturating_sub(2))).zip(offset + 1..) {
            let kind = match kind {
                EntryKind::Folder => FileType::Directory,
                EntryKind::File => FileType::RegularFile,
                EntryKind::Link => FileType::Symlink,
            };
            let path = self.inodes.path(folder, &name)?;
            let inode = if next <= 2 { folder } else { self.inodes.peek(&path).unwrap_or(u64::MAX) };
            if add(Listed { inode: INodeNo(inode), next, kind, name, path }) {
                break;
            }
        }
        Ok(())
    }

    /// Adds an entry as if it had been looked up, which spares `ls -l` a request for each file.
    pub fn add_looked_up(&self, listed: Listed, reply: &mut ReplyDirectoryPlus) -> bool {
        let Ok((inode, entry)) = self.inodes.look_up(&listed.path, 0) else { return listed.add_name(reply) };
        let is_full =
            reply.add(listed.next, listed.name, &TTL, &self.attributes(inode, &entry), Generation(0));
        if is_full {
            self.inodes.forget(inode, 1);
        }
        is_full
    }
}

/// An entry of a folder.
pub struct Listed {
    pub inode: INodeNo,
    /// The offset of the entry after it.
    pub next: u64,
    pub kind: FileType,
    pub name: String,
    pub path: String,
}

impl Listed {
    pub fn add_name(self, reply: &mut ReplyDirectoryPlus) -> bool {
        reply.add_without_attr(self.inode, self.next, self.kind, self.name)
    }
}
