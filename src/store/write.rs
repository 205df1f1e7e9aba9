//! Changing local files so that a crash loses nothing that was reported as saved.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Location, Object, local};
use crate::error::Context;
use crate::{Error, Result, err};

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

    /// Replaces a file whole or not at all, with its permissions kept. Gives the folder to pass
    /// to [`sync_folder`], after which the new file is sure to last.
    pub fn replace(&self, bytes: &[u8]) -> Result<PathBuf> {
        let _descriptor = local::DESCRIPTORS.enter();
        let path = self.writable_path()?;
        replace(&path.canonicalize().unwrap_or(path.into()), bytes).context(|| format!("writing {self}"))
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

fn replace(path: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let folder = path.with_file_name("");
    make_folder(&folder)?;
    // Renaming over a file needs no right to write it, so opening it is what asks.
    let old = local::unless_absent(File::options().write(true).open(path).and_then(|old| old.metadata()))?;

    let mut new = tempfile::Builder::new()
        .prefix(".arrayfs-")
        .permissions(Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 }))
        .tempfile_in(&folder)?;
    if let Some(old) = old {
        // Only root may give a file away, and anyone else still keeps its group where they can.
        let keep_owner = |user| std::os::unix::fs::fchown(new.as_file(), user, Some(old.gid()));
        let _ = keep_owner(Some(old.uid())).or_else(|_| keep_owner(None));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file_mut().write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(path).map_err(|failure| failure.error)?;
    Ok(folder)
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    let _descriptor = local::DESCRIPTORS.enter();
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .context(|| format!("syncing {}", folder.display()))
}

impl Object {
    /// The same under every name of this version of a local file.
    pub fn version(&self) -> u64 {
        self.0.stamp.version
    }

    /// Opens the file to change it in place, if it is still this version.
    pub fn open_for_writing(&self) -> Result<File> {
        let location = self.location();
        let file =
            File::options().read(true).write(true).open(location.writable_path()?).context(|| location)?;
        self.compare(Some(local::sighting(file.metadata()?)?))?;
        Ok(file)
    }
}
