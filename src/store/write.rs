//! Changing local files so that a crash loses nothing that was reported as saved.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Location, Object, Sighting, changed, local};
use crate::error::Context;
use crate::{Error, Result, ensure, err};

/// How long another writer may keep a file locked before saving fails.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// What replacing a file does if its name is a symbolic link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Follow,
    /// Other names may lead to the same file, and must keep what it holds.
    Replace,
}

/// A name that no other mount replaces while this lasts, so that its file can be read, changed
/// and written back.
pub struct LockedName {
    path: PathBuf,
    /// Holds the lock. An absent file has none, and the first to make it wins.
    old: Option<File>,
}

/// A file that has taken a name.
pub struct Replacement {
    /// For [`sync_folder`], after which the file is sure to last.
    pub folder: PathBuf,
    pub before: Option<Sighting>,
    pub after: Sighting,
}

/// What tells one file from another, by whichever name or link it is reached: a device, an inode,
/// and for a file that need not exist, its path from the folder with that inode.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId(u64, u64, PathBuf);

impl Location {
    /// Fails unless this user may write to the file.
    pub fn writable_file(&self) -> Result<FileId> {
        identify(self.writable_path()?, Path::new(""))
    }

    /// Fails unless this user may make a file of this name.
    pub fn writable_name(&self) -> Result<FileId> {
        let path = self.writable_path()?;
        let folder = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(path);
        identify(folder, path.strip_prefix(folder).unwrap_or(path))
    }

    pub fn lock_name(&self, link: Link) -> Result<LockedName> {
        let path = self.writable_path()?;
        let target = path.canonicalize().ok().filter(|_| link == Link::Follow);
        LockedName::new(target.unwrap_or(path.into())).context(|| format!("writing {self}"))
    }

    fn writable_path(&self) -> Result<&Path> {
        self.as_local().ok_or_else(|| err!("{self} is remote, and cannot be written"))
    }
}

fn identify(existing: &Path, rest: &Path) -> Result<FileId> {
    let name = CString::new(existing.as_os_str().as_bytes()).map_err(Error::new)?;
    // SAFETY: the name is a C string that outlives the call.
    if unsafe { libc::access(name.as_ptr(), libc::W_OK) } != 0 {
        return Err(std::io::Error::last_os_error())
            .context(|| format!("cannot write to {}", existing.display()));
    }
    let metadata = existing.metadata()?;
    Ok(FileId(metadata.dev(), metadata.ino(), rest.into()))
}

/// Each new folder is synced as it is made, since a later try could not tell that it is new.
fn make_folder(folder: &Path) -> std::io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    make_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

/// Locks all of a file until it is closed. Unlike `flock`, this kind of lock does not meet those
/// that HDF5's own library holds while it reads.
fn lock(file: &File) -> Result<()> {
    // SAFETY: all zero is a valid `flock`, and means the whole file.
    let whole = libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { std::mem::zeroed() } };
    let start = Instant::now();
    // SAFETY: the descriptor is open, and the pointer is to a valid `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole) } != 0 {
        let error = std::io::Error::last_os_error();
        if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) {
            log::debug!("writing with no lock: {error}");
            break;
        }
        ensure!(start.elapsed() < LOCK_PATIENCE, "another program has kept it locked for {LOCK_PATIENCE:?}");
        std::thread::sleep(LOCK_PAUSE);
    }
    Ok(())
}

impl LockedName {
    fn new(path: PathBuf) -> Result<Self> {
        loop {
            // Renaming over a file needs no right to write it, so opening it is what asks.
            let old = local::unless_absent(File::options().write(true).open(&path))?;
            let Some(file) = &old else { return Ok(Self { path, old }) };
            lock(file)?;
            // Whoever had the lock before may have put another file in its place.
            let inode = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
            if local::unless_absent(path.metadata())?.map(inode) == Some(inode(file.metadata()?)) {
                return Ok(Self { path, old });
            }
        }
    }

    /// Replaces the file whole or not at all, with its permissions kept. If there was none and
    /// another writer has made it meanwhile, the error is one to try again after.
    pub fn replace(&self, bytes: &[u8]) -> Result<Replacement> {
        self.write_and_rename(bytes).context(|| format!("writing {}", self.path.display()))
    }

    fn write_and_rename(&self, bytes: &[u8]) -> Result<Replacement> {
        let _descriptor = local::DESCRIPTORS.enter();
        let folder = self.path.with_file_name("");
        make_folder(&folder)?;
        let old = self.old.as_ref().map(File::metadata).transpose()?;
        let mut new = tempfile::Builder::new()
            .prefix(".arrayfs-")
            .permissions(Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 }))
            .tempfile_in(&folder)?;
        if let Some(old) = &old {
            // Only root may give a file away, and anyone else still keeps its group where they can.
            let keep_owner = |user| std::os::unix::fs::fchown(new.as_file(), user, Some(old.gid()));
            let _ = keep_owner(Some(old.uid())).or_else(|_| keep_owner(None));
            new.as_file().set_permissions(old.permissions())?;
        }
        new.as_file_mut().write_all(bytes)?;
        new.as_file().sync_all()?;
        let is_free = old.is_none() && !self.path.is_symlink();
        let named = if is_free { new.persist_noclobber(&self.path) } else { new.persist(&self.path) };
        let file = named.map_err(|failure| match failure.error.kind() {
            std::io::ErrorKind::AlreadyExists => changed(),
            _ => failure.error.into(),
        })?;
        let before = old.map(local::sighting).transpose()?;
        Ok(Replacement { folder, before, after: local::sighting(file.metadata()?)? })
    }
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    let _descriptor = local::DESCRIPTORS.enter();
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .context(|| format!("syncing {}", folder.display()))
}

/// A file that is open to be changed in place, and that no other mount changes meanwhile.
pub struct LockedFile(pub File);

impl LockedFile {
    pub fn sighting(&self) -> Result<Sighting> {
        local::sighting(self.0.metadata()?)
    }
}

impl Object {
    /// Fails if another file has taken its name.
    pub fn open_for_writing(&self) -> Result<LockedFile> {
        let location = self.location();
        let opened = File::options().read(true).write(true).open(location.writable_path()?);
        let file = LockedFile(opened.context(|| location)?);
        self.check_identity(Some(file.sighting()?))?;
        lock(&file.0).context(|| location).map(|()| file)
    }
}
