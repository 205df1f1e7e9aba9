//! A folder to mount on: what is there now, and clearing it.

use std::ffi::CString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::{END_COMMAND, FILESYSTEM_NAME};
use crate::error::Context;
use crate::store::mounts;
use crate::tree::STATUS_FOLDER;
use crate::{Error, Result, bail, ensure, err};

/// Mounting holds a folder's lock for a few milliseconds, so any longer is someone else's use of it.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct MountPoint(PathBuf);

#[derive(PartialEq, Eq)]
pub enum State {
    Unmounted,
    Live,
    /// An arrayfs mount whose process has gone.
    Dead,
    Foreign(String),
}

impl MountPoint {
    pub fn at(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).context(|| path.display())?;
        // A dead mount cannot be resolved, and a folder that is yet to be made neither.
        let resolved = path.ancestors().find_map(|known| {
            let rest = path.strip_prefix(known).ok()?;
            Some(known.canonicalize().ok()?.components().chain(rest.components()).collect())
        });
        Ok(Self(resolved.unwrap_or(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn status_file(&self, name: &str) -> PathBuf {
        self.0.join(STATUS_FOLDER).join(name)
    }

    pub fn state(&self) -> Result<State> {
        let mounts = mounts::mounted().context(|| "reading /proc/self/mounts")?;
        let Some(mounted) = mounts.into_iter().rfind(|mounted| mounted.point == self.0) else {
            return Ok(State::Unmounted);
        };
        if mounted.source != FILESYSTEM_NAME {
            return Ok(State::Foreign(mounted.kind));
        }
        // The kernel may answer a `stat` from its cache, so a file is opened.
        Ok(match File::open(self.status_file("stats.json")).map_err(|error| error.kind()) {
            Err(ErrorKind::NotConnected | ErrorKind::ConnectionAborted) => State::Dead,
            _ => State::Live,
        })
    }

    /// Clears a dead mount, and refuses a folder that is in use. It makes nothing.
    pub fn prepare(&self) -> Result<()> {
        let shown = self.0.display();
        if self.state()? == State::Dead {
            // Of two that found it dead, the second must not take away what the first has mounted.
            let _clearing = self.0.parent().and_then(|parent| lock(parent).ok());
            while self.state()? == State::Dead {
                self.detach()?;
            }
        }
        match self.state()? {
            State::Live => {
                return Err(
                    err!("{shown} is mounted already").cure(format!("run `arrayfs unmount {shown}` first"))
                );
            }
            State::Foreign(kind) if kind.starts_with("fuse") => {
                bail!("{shown} has another filesystem ({kind}) mounted on it")
            }
            _ => {}
        }
        match std::fs::read_dir(&self.0).map(|mut entries| entries.next().is_some()) {
            Ok(true) => {
                Err(err!("{shown} holds files, which a mount would hide").cure("name an empty or new folder"))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::from(error).context(shown)),
            _ => Ok(()),
        }
    }

    /// Makes the folder, and keeps any other mount off it until the result is dropped.
    pub fn claim(&self) -> Result<File> {
        std::fs::create_dir_all(&self.0).context(|| format!("making {}", self.0.display()))?;
        loop {
            let locked = lock(&self.0).context(|| self.0.display());
            self.prepare()?;
            // What was locked may have been a mount that has gone since.
            let (locked, inode) = (locked?, |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino()));
            if locked.metadata().ok().map(inode) == Some(inode(self.0.metadata()?)) {
                return Ok(locked);
            }
        }
    }

    /// Has the kernel send the pages that mappings have changed in the files that `names` lists, and
    /// waits for them. Only `fsync` does that on every kernel. What fails, the mount's own sync reports.
    pub fn save_mapped_pages(&self, names: &str) {
        for name in names.lines() {
            let _ = File::open(self.status_file(name)).and_then(|file| file.sync_all());
        }
    }

    /// Has the process that serves an open file save what it can, and end.
    pub fn end_process_of(file: &File) -> Result<()> {
        // SAFETY: the descriptor is open, and the command takes no argument.
        let failed = unsafe { libc::ioctl(file.as_raw_fd(), END_COMMAND as _) } != 0;
        let error = std::io::Error::last_os_error();
        let has_ended = matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::ConnectionAborted);
        ensure!(!failed || has_ended, "cannot ask the mount's process to end: {error}");
        Ok(())
    }

    /// Gives `false`, and does nothing, if files are open.
    pub fn unmount(&self) -> Result<bool> {
        match self.release(0, "-u") {
            Err(error) if error.message().contains("busy") => Ok(false),
            done => done.map(|()| true),
        }
    }

    /// Unmounts even if files are open.
    pub fn detach(&self) -> Result<()> {
        self.release(libc::MNT_DETACH, "-uz")
    }

    fn release(&self, flags: i32, helper_flags: &str) -> Result<()> {
        let path = CString::new(self.0.as_os_str().as_bytes()).map_err(Error::new)?;
        // SAFETY: the path is a C string that outlives the call.
        if unsafe { libc::umount2(path.as_ptr(), flags) } == 0 {
            return Ok(());
        }
        let error = std::io::Error::last_os_error();
        ensure!(error.kind() == ErrorKind::PermissionDenied, "cannot unmount {}: {error}", self.0.display());
        let run =
            |helper| Command::new(helper).env("LC_ALL", "C").args([helper_flags, "--"]).arg(&self.0).output();
        let helper = run("fusermount3").or_else(|_| run("fusermount")).context(|| "running fusermount3")?;
        ensure!(helper.status.success(), "{}", String::from_utf8_lossy(&helper.stderr).trim());
        Ok(())
    }
}

fn lock(folder: &Path) -> Result<File> {
    let (folder, start) = (File::open(folder)?, Instant::now());
    // On a filesystem that has no locks, there is only the look at the table of mounts.
    while let Err(std::fs::TryLockError::WouldBlock) = folder.try_lock() {
        ensure!(start.elapsed() < LOCK_PATIENCE, "another program has it locked");
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(folder)
}
