//! Turns the kernel's requests into calls on the tree, and errors into errno.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fuser::*;
use parking_lot::RwLock;

use super::linger::Linger;
use super::writeback::Writeback;
use crate::error::{Context, ErrorKind, contain_panic};
use crate::threads::{Gate, Pool};
use crate::tree::{Entry, EntryKind, FRESH_AT_LOOKUP, File, Inodes, Listing, STATUS_FOLDER};
use crate::{Result, err};

/// How long the kernel may trust a name or its attributes.
const TTL: Duration = Duration::from_millis(400);
/// Threads for requests that would otherwise hold up the last thread that listens to the kernel.
const WAITING_THREADS: usize = 256;
/// Programs size their buffers by this.
const BLOCK_SIZE: u32 = 128 << 10;
const MAX_WRITE: u32 = 1 << 20;
/// Each write that waits holds a copy of its data, outside the budget.
const BACKGROUND_WRITES: u16 = 8;
/// A folder with no more names than this is listed without looking them up, which may wait for a source.
const LONG_FOLDER: u64 = 500;

pub struct Adapter {
    server: Arc<Server>,
    /// Requests that may be slow run on the thread that received them, while another is left.
    listeners: Gate,
    waiters: Pool,
    linger: Arc<Linger>,
}

struct Server {
    inodes: Arc<Inodes>,
    files: Handles<File>,
    folders: Handles<Listing>,
    owner: (u32, u32),
    writeback: Arc<Writeback>,
}

struct Handles<T> {
    open: RwLock<HashMap<FileHandle, Arc<T>>>,
    next: AtomicU64,
}

impl<T> Handles<T> {
    fn new() -> Self {
        Self { open: RwLock::default(), next: AtomicU64::new(1) }
    }

    fn add(&self, value: Arc<T>) -> FileHandle {
        let handle = FileHandle(self.next.fetch_add(1, Relaxed));
        self.open.write().insert(handle, value);
        handle
    }

    fn get(&self, handle: FileHandle) -> Result<Arc<T>> {
        self.open
            .read()
            .get(&handle)
            .cloned()
            .ok_or_else(|| err!("the kernel used a handle that is not open"))
    }

    fn remove(&self, handle: FileHandle) -> Option<Arc<T>> {
        self.open.write().remove(&handle)
    }
}

impl Adapter {
    pub fn new(
        inodes: &Arc<Inodes>,
        threads: usize,
        linger: &Arc<Linger>,
        writeback: &Arc<Writeback>,
    ) -> Self {
        // SAFETY: neither call takes an argument or can fail.
        let owner = unsafe { (libc::geteuid(), libc::getegid()) };
        let server = Arc::new(Server {
            inodes: inodes.clone(),
            files: Handles::new(),
            folders: Handles::new(),
            owner,
            writeback: writeback.clone(),
        });
        // Each thread keeps a stack and a decoder's state, which the budget does not pay for.
        let waiters = WAITING_THREADS.min(32 + (inodes.tree.engine.memory_limit() >> 23) as usize);
        Self {
            server,
            linger: linger.clone(),
            listeners: Gate::new(threads - 1),
            waiters: Pool::new("wait", waiters),
        }
    }

    /// Serves a request that may have to wait for a source.
    fn serve(&self, request: impl FnOnce(&Server) + Send + 'static) {
        match self.listeners.try_enter() {
            Some(_place) => {
                let arrived = Instant::now();
                request(&self.server);
                self.linger.after(arrived);
            }
            None => {
                let server = self.server.clone();
                self.waiters.run(move || request(&server));
            }
        }
    }
}

impl Server {
    /// The one place where a failure is logged and made an errno.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, Errno> {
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

    fn attributes(&self, inode: u64, entry: &Entry) -> FileAttr {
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

    fn open(&self, inode: u64, thread: u32, access: OpenAccMode) -> Result<(FileHandle, FopenFlags)> {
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
    fn sync(&self, handle: FileHandle, reply: ReplyEmpty) {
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
    fn change(&self, inode: u64, changes: &SetAttr) -> Result<Entry> {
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
    fn list(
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
    fn add_looked_up(&self, listed: Listed, reply: &mut ReplyDirectoryPlus) -> bool {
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
struct Listed {
    inode: INodeNo,
    /// The offset of the entry after it.
    next: u64,
    kind: FileType,
    name: String,
    path: String,
}

impl Listed {
    fn add_name(self, reply: &mut ReplyDirectoryPlus) -> bool {
        reply.add_without_attr(self.inode, self.next, self.kind, self.name)
    }
}

/// A glob or a link may lead this process into its own mount, where it would wait for itself. To
/// it, the mount is empty, and names that the kernel still remembers do not open.
fn is_ours(request: &Request) -> bool {
    // SAFETY: signal 0 only asks whether the thread is one of this process's.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), request.pid(), 0) == 0 }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Each is a wish, which an older kernel may not grant.
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        let _ = config.add_capabilities(InitFlags::FUSE_DO_READDIRPLUS | InitFlags::FUSE_READDIRPLUS_AUTO);
        let _ = config.set_max_write(MAX_WRITE);
        let is_writable = self.server.inodes.tree.is_writable();
        let _ = config.set_max_background(if is_writable {
            BACKGROUND_WRITES
        } else {
            WAITING_THREADS as u16 / 2
        });
        // It would scatter one large direct read over many threads, in no order.
        config.remove_capabilities(InitFlags::FUSE_ASYNC_DIO);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let Some(name) = name.to_str().filter(|_| !is_ours(request)).map(str::to_owned) else {
            return reply.error(Errno::ENOENT);
        };
        self.serve(move |server| {
            match server.attempt(|| server.inodes.look_up(&server.inodes.path(parent.0, &name)?)) {
                Ok((inode, entry)) => reply.entry(&TTL, &server.attributes(inode, &entry), Generation(0)),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.server.inodes.forget(inode.0, lookups);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.server.attempt(|| self.server.inodes.entry(inode.0)) {
            Ok(entry) => reply.attr(&TTL, &self.server.attributes(inode.0, &entry)),
            Err(errno) => reply.error(errno),
        }
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        match self.server.inodes.entry(inode.0) {
            Ok(Entry::Link(target)) => reply.data(target.as_os_str().as_bytes()),
            _ => reply.error(Errno::EINVAL),
        }
    }

    fn open(&self, request: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if is_ours(request) {
            return reply.error(Errno::ELOOP);
        }
        let thread = request.pid();
        self.serve(move |server| match server.attempt(|| server.open(inode.0, thread, flags.acc_mode())) {
            Ok((handle, flags)) => reply.opened(handle, flags),
            Err(errno) => reply.error(errno),
        });
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // The kernel takes a short reply for the end of the file, so any failure fails it whole.
        self.serve(move |server| {
            let read = || {
                let file = server.files.get(handle)?;
                server
                    .inodes
                    .tree
                    .read(&file, offset..offset + u64::from(size))
                    .context(|| format!("reading {}", file.path))
            };
            match server.attempt(read) {
                Ok(segments) => reply.data_vectored(&segments.io_slices()),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let pending = flags.contains(WriteFlags::FUSE_WRITE_CACHE).then(|| self.server.writeback.begin());
        let write = move |server: &Server, data: &[u8]| {
            match server.attempt(|| server.inodes.tree.write(&*server.files.get(handle)?, offset, data)) {
                Ok(len) => reply.written(len as u32),
                Err(errno) => reply.error(errno),
            }
            drop(pending);
        };
        if let Some(_place) = self.listeners.try_enter() {
            return write(&self.server, data);
        }
        let data = data.to_vec();
        self.serve(move |server| write(server, &data));
    }

    fn setattr(
        &self,
        _: &Request,
        inode: INodeNo,
        changes: SetAttr,
        _: Option<FileHandle>,
        _: bool,
        reply: ReplyAttr,
    ) {
        match self.server.attempt(|| self.server.change(inode.0, &changes)) {
            Ok(entry) => reply.attr(&TTL, &self.server.attributes(inode.0, &entry)),
            Err(errno) => reply.error(errno),
        }
    }

    fn flush(&self, _: &Request, _: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.serve(move |server| server.sync(handle, reply));
    }

    fn fsync(&self, _: &Request, _: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(move |server| server.sync(handle, reply));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        flags: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        reply.ok();
        // A mapping may have written since the last `close`. A failure is logged, and its data kept.
        if let Some(file) =
            self.server.files.remove(handle).filter(|_| flags.acc_mode() != OpenAccMode::O_RDONLY)
        {
            self.serve(move |server| _ = server.attempt(|| server.inodes.tree.flush(&file)));
        }
    }

    fn mknod(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: FileType,
        _: Mode,
        _: Mode,
        _: u32,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        reply.error(Errno::EROFS);
    }

    fn mkdir(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: Mode,
        _: Mode,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        reply.error(Errno::EROFS);
    }

    fn unlink(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEmpty) {
        reply.error(Errno::EROFS);
    }

    fn rmdir(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEmpty) {
        reply.error(Errno::EROFS);
    }

    fn rename(
        &self,
        _: &Request,
        _: INodeNo,
        _: &OsStr,
        _: INodeNo,
        _: &OsStr,
        _: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        reply.error(Errno::EROFS);
    }

    fn opendir(&self, request: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let ours = is_ours(request);
        self.serve(move |server| {
            let list = || server.inodes.tree.list(&server.inodes.path(inode.0, "")?, FRESH_AT_LOOKUP);
            match if ours { Ok(Listing::default()) } else { server.attempt(list) } {
                Ok(listing) => reply.opened(server.folders.add(Arc::new(listing)), FopenFlags::empty()),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.serve(move |server| {
            let add = |listed: Listed| reply.add(listed.inode, listed.next, listed.kind, listed.name);
            match server.attempt(|| server.list(inode.0, handle, offset, add)) {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readdirplus(
        &self,
        _: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        // The kernel asks this way for the start of any listing, but for the rest only while the
        // reader looks the names up. So a plain `ls` makes few inodes.
        self.serve(move |server| {
            let is_long = server.folders.get(handle).is_ok_and(|all| all.from(LONG_FOLDER).next().is_some());
            let add = |listed: Listed| match listed.next {
                3.. if is_long => server.add_looked_up(listed, &mut reply),
                _ => listed.add_name(&mut reply),
            };
            match server.attempt(|| server.list(inode.0, handle, offset, add)) {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.server.folders.remove(handle);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        const BLOCK: u32 = 4096;
        let inodes = &self.server.inodes;
        reply.statfs(
            inodes.tree.bytes_at_opening.div_ceil(BLOCK.into()),
            0,
            0,
            inodes.count() as u64,
            0,
            BLOCK_SIZE,
            255,
            BLOCK,
        );
    }
}
