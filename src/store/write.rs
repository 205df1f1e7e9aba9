//! Changing local files so that a crash loses nothing that was reported as saved.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{Location, Object, local};
use crate::error::Context;
use crate::{Result, err};

impl Location {
    /// Replaces a file whole or not at all, with its permissions kept. Gives the folders to pass
    /// to [`sync_folder`], after which the new file is sure to last.
    pub fn replace(&self, bytes: &[u8]) -> Result<Vec<PathBuf>> {
        let _descriptor = local::DESCRIPTORS.enter();
        let path = self.writable_path()?;
        replace(&path.canonicalize().unwrap_or(path.into()), bytes).context(|| format!("writing {self}"))
    }

    fn writable_path(&self) -> Result<&Path> {
        self.as_local().ok_or_else(|| err!("{self} is remote, and cannot be written"))
    }
}

fn replace(path: &Path, bytes: &[u8]) -> Result<Vec<PathBuf>> {
    let folder = path.with_file_name("");
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&folder)?;
    // Renaming over a file needs no right to write it, so opening it is what asks.
    let old = local::unless_absent(File::options().write(true).open(path).and_then(|old| old.metadata()))?;

    let mut new = tempfile::Builder::new()
        .prefix(".arrayfs-")
        .permissions(Permissions::from_mode(0o666))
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
    Ok(folder.ancestors().take(missing + 1).map(PathBuf::from).collect())
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    let _descriptor = local::DESCRIPTORS.enter();
    File::open(folder)
        .and_then(|folder| folder.sync_all())
        .context(|| format!("syncing {}", folder.display()))
}

impl Object {
    /// Opens the file to change it in place, if it is still this version.
    pub fn open_for_writing(&self) -> Result<File> {
        let location = self.location();
        let file =
            File::options().read(true).write(true).open(location.writable_path()?).context(|| location)?;
        self.compare(Some(local::sighting(file.metadata()?)?))?;
        Ok(file)
    }
}
