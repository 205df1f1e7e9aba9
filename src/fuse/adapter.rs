//! Takes the kernel's requests, and picks the thread that serves each.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::*;

use super::END_COMMAND;
use super::inodes::{BY_NUMBER, Kind};
use super::linger::Linger;
use super::server::{BLOCK_SIZE, Listed, Server, TTL};
use crate::change::FRESH_AT_LOOKUP;
use crate::threads::{Gate, Pool};
use crate::tree::{Listing, STATUS_FOLDER};

/// Threads for requests that would otherwise hold up the last thread that listens to the kernel.
const WAITING_THREADS: usize = 256;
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

impl Adapter {
    pub fn new(server: Arc<Server>, threads: usize, linger: &Arc<Linger>) -> Self {
        // Each thread keeps a stack and a decoder's state, which the budget does not pay for.
        let waiters = WAITING_THREADS.min(32 + (server.inodes.tree.engine.memory_limit() >> 23) as usize);
        Self {
            server,
            linger: linger.clone(),
            listeners: Gate::new(threads - 1),
            waiters: Pool::for_waiting("wait", waiters),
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
        // With this, reads of an open file look at its mtime, and drop its pages if that has moved.
        let _ = config.add_capabilities(InitFlags::FUSE_AUTO_INVAL_DATA);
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
        let is_open_to =
            |name: &&str| !is_ours(request) || *name == STATUS_FOLDER || name.starts_with(BY_NUMBER);
        let Some(name) = name.to_str().filter(is_open_to).map(str::to_owned) else {
            return reply.error(Errno::ENOENT);
        };
        let (thread, ttl) = (request.pid(), if name.starts_with(BY_NUMBER) { Duration::ZERO } else { TTL });
        self.serve(move |server| {
            match server.attempt(|| server.inodes.look_up(&server.inodes.path(parent.0, &name)?, thread)) {
                Ok((inode, found)) => reply.entry(&ttl, &server.attributes(inode, &found), Generation(0)),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.server.inodes.forget(inode.0, lookups);
    }

    fn getattr(&self, request: &Request, inode: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let ours = is_ours(request);
        self.serve(move |server| {
            let refresh = || match handle.and_then(|handle| server.files.get(handle).ok()) {
                _ if ours => server.inodes.attributes(inode.0),
                Some(handle) => server.inodes.refresh_open(handle.inode, &handle.file),
                None => server.inodes.refresh(inode.0),
            };
            match server.attempt(refresh) {
                Ok(found) => reply.attr(&TTL, &server.attributes(inode.0, &found)),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        match self.server.inodes.attributes(inode.0).map(|attributes| attributes.kind) {
            Ok(Kind::Link(target)) => reply.data(target.as_os_str().as_bytes()),
            _ => reply.error(Errno::EINVAL),
        }
    }

    fn open(&self, request: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let thread = request.pid();
        if is_ours(request) && !self.server.inodes.awaits(thread) {
            return reply.error(Errno::ELOOP);
        }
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
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // The kernel takes a short reply for the end of the file, so any failure fails it whole.
        self.serve(move |server| {
            // Only a direct read has an owner.
            match server.attempt(|| server.read(handle, offset..offset + u64::from(size), owner.is_some())) {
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
        let is_mapped = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        let write = move |server: &Server, data: &[u8]| {
            match server.attempt(|| server.write(handle, offset, data, is_mapped)) {
                Ok(len) => reply.written(len as u32),
                Err(errno) => reply.error(errno),
            }
            // A failure is logged, and reaches the writer when it syncs or closes.
            let end = offset + data.len() as u64;
            if let Ok(handle) = server.files.get(handle) {
                _ = server.attempt(|| server.inodes.tree.write_behind(&handle.file, end));
            }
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
        let Some(handle) = self.server.files.remove(handle) else { return };
        self.server.inodes.note_use(&handle);
        // A mapping may have written since the last `close`. A failure is logged, and its data kept.
        if flags.acc_mode() != OpenAccMode::O_RDONLY {
            self.serve(move |server| _ = server.attempt(|| server.flush(&handle)));
        }
    }

    /// How `unmount` speaks to this process, whose number may mean nothing where that runs.
    fn ioctl(
        &self,
        request: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        match command {
            END_COMMAND if ![Some(0), Some(self.server.owner.0)].contains(&request.uid()) => {
                reply.error(Errno::EPERM)
            }
            END_COMMAND => {
                reply.ioctl(0, &[]);
                // SAFETY: the calls take no pointers.
                unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
            }
            _ => reply.error(Errno::ENOTTY),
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
