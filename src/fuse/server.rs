//! What the kernel's requests do to the tree: handles, attributes, and errors as errno.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fuser::*;
use parking_lot::RwLock;

use super::writeback::Writeback;
use crate::error::{ErrorKind, contain_panic};
use crate::tree::{Entry, EntryKind, File, Inodes, Listing, STATUS_FOLDER};
use crate::{Result, err};

/// How long the kernel may trust a name or its attributes.
pub const TTL: Duration = Duration::from_millis(400);
/// Programs size their buffers by this.
pub const BLOCK_SIZE: u32 = 128 << 10;

pub struct Server {
    pub inodes: Arc<Inodes>,
    pub files: Handles<File>,
    pub folders: Handles<Listing>,
    owner: (u32, u32),
    pub writeback: Arc<Writeback>,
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
    pub fn new(inodes: &Arc<Inodes>, writeback: &Arc<Writeback>) -> Arc<Self> {
        // SAFETY: neither call takes an argument or can fail.
        let owner = unsafe { (libc::geteuid(), libc::getegid()) };
        Arc::new(Self {
            inodes: inodes.clone(),
            files: Handles::new(),
            folders: Handles::new(),
            owner,
            writeback: writeback.clone(),
        })
    }

    /// The one place where a failure is logged and made an errno.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, Errno> {
        contain_panic(work).map_err(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Replaced) {
                self.inodes.tree.errors.record(&error);
            }
            match error.kind() {
                ErrorKind::Other | ErrorKind::Stale | ErrorKind::Denied => Errno::EIO,
                ErrorKind::NotFound | ErrorKind::BadSlice => Errno::ENOENT,
                ErrorKind::Replaced => Errno::ESTALE,
                ErrorKind::ReadOnly => Errno::EACCES,
                ErrorKind::Fixed => Errno::EPERM,
                ErrorKind::NoSpace => Errno::ENOSPC,
            }
        })
    }

    pub fn attributes(&self, inode: u64, entry: &Entry) -> FileAttr {
        let opened = self.inodes.tree.opened;
        let (kind, perm, size, time) = match entry {
            Entry::Folder => (FileType::Directory, 0o755, 0, opened),
            Entry::File(file) => (
                FileType::RegularFile,
                if file.is_writable() { 0o644 } else { 0o444 },
                file.size(),
                file.modified(),
            ),
            Entry::Link(target) => (FileType::Symlink, 0o777, target.as_os_str().len() as u64, opened),
            Entry::Status(_) => (FileType::RegularFile, 0o444, 0, opened),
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
        let (file, mut flags) = match self.inodes.open(inode, thread)? {
            (Entry::File(file), true) => (file, FopenFlags::FOPEN_KEEP_CACHE),
            (Entry::File(file), false) => (file, FopenFlags::empty()),
            // Its size is listed as 0, so the kernel must not go by that.
            _ => (self.inodes.tree.open(&self.inodes.path(inode, "")?)?, FopenFlags::FOPEN_DIRECT_IO),
        };
        match access {
            OpenAccMode::O_RDONLY => flags |= FopenFlags::FOPEN_NOFLUSH,
            _ if !file.is_writable() => return Err(file.refuse_writing()),
            _ => {}
        }
        Ok((self.files.add(file), flags))
    }

    /// Syncing a status file syncs the whole mount, which is how `unmount` learns of a failure.
    pub fn sync(&self, handle: FileHandle, reply: ReplyEmpty) {
        let tree = &self.inodes.tree;
        let flush = |file: Arc<File>| {
            if !tree.is_writable() || !file.path.starts_with(STATUS_FOLDER) {
                return tree.flush(&file);
            }
            self.writeback.wait();
            tree.flush_all()
        };
        match self.attempt(|| flush(self.files.get(handle)?)) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    /// Times may be set, and are not kept, since tools set them as a matter of course.
    pub fn change(&self, inode: u64, changes: &SetAttr) -> Result<Entry> {
        let entry = self.inodes.entry(inode)?;
        let Entry::File(file) = &entry else {
            return Err(err!("only a view's file can be changed").of_kind(ErrorKind::Fixed));
        };
        if !file.is_writable() {
            return Err(file.refuse_writing());
        }
        if changes.size.is_some_and(|size| size != file.size())
            || changes.mode.is_some()
            || changes.uid.or(changes.gid).is_some()
        {
            let cure = "open it without truncating, as `dd conv=notrunc` and NumPy's mode \"r+\" do";
            return Err(err!("the size, mode and owner of {} are fixed", file.path)
                .cure(cure)
                .of_kind(ErrorKind::Fixed));
        }
        Ok(entry)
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
        let Ok((inode, entry)) = self.inodes.look_up(&listed.path) else { return listed.add_name(reply) };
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
