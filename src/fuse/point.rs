//! A folder to mount on: what is there now, and clearing it.

use std::ffi::CString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::FILESYSTEM_NAME;
use crate::error::Context;
use crate::tree::STATUS_FOLDER;
use crate::{Error, Result, bail, ensure, err};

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
        let mounts = std::fs::read("/proc/self/mounts").context(|| "reading /proc/self/mounts")?;
        let escape = |&byte: &u8| {
            if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] }
        };
        let escaped: Vec<_> = self.0.as_os_str().as_bytes().iter().flat_map(escape).collect();
        let mut lines =
            mounts.rsplit(|&byte| byte == b'\n').map(|line| Vec::from_iter(line.split(|&byte| byte == b' ')));
        let Some(fields) = lines.find(|fields| fields.len() > 2 && fields[1] == escaped) else {
            return Ok(State::Unmounted);
        };
        if fields[0] != FILESYSTEM_NAME.as_bytes() {
            return Ok(State::Foreign(String::from_utf8_lossy(fields[2]).into()));
        }
        // The kernel may answer a `stat` from its cache, so a file is opened.
        Ok(match std::fs::File::open(self.status_file("stats.json")).map_err(|error| error.kind()) {
            Err(ErrorKind::NotConnected | ErrorKind::ConnectionAborted) => State::Dead,
            _ => State::Live,
        })
    }

    /// Clears a dead mount, and refuses a folder that is in use. It makes nothing.
    pub fn prepare(&self) -> Result<()> {
        let shown = self.0.display();
        while self.state()? == State::Dead {
            self.detach()?;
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

    /// Has the kernel start to send the pages that mappings have changed.
    pub fn send_mapped_pages(&self) {
        if let Ok(root) = std::fs::File::open(&self.0) {
            // SAFETY: the descriptor is open.
            unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(&root)) };
        }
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
