//! Whether some program may be changing a local file without moving its stamp.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;

use super::{Doubt, Stamp};

/// A changed page is written back within this time, after which its next change moves the stamp.
const WRITEBACK: Duration = Duration::from_secs(60);
/// The `fcntl` command, which the libc crate lacks. It has this number on every 64-bit Linux.
const F_SETSIG: i32 = 10;

pub fn doubt(file: &File, stamp: &Stamp) -> Option<Doubt> {
    let kind = filesystem_kind(file);
    // Network filesystems refuse a lease for reasons of their own.
    let grants_leases =
        [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC, libc::TMPFS_MAGIC]
            .contains(&kind);
    let is_recent = || stamp.changed.is_some_and(|time| time.elapsed().unwrap_or_default() < WRITEBACK);
    match grants_leases.then(|| has_writers(file)).flatten() {
        Some(true) => Some(Doubt::BeingWritten),
        // There, a mapped page that was read before it is written never moves the stamp.
        _ if kind == libc::TMPFS_MAGIC => Some(Doubt::MayBeMapped),
        Some(false) => None,
        None => is_recent().then_some(Doubt::MayBeMapped),
    }
}

/// Linux grants a read lease just if nobody has the file open for writing or mapped so, and only
/// to its owner. It is given back at once.
fn has_writers(file: &File) -> Option<bool> {
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor is open, and these commands take integers.
    let control = |command, argument: i32| unsafe { libc::fcntl(descriptor, command, argument) } == 0;
    // A writer that comes meanwhile has this process signalled, by default fatally.
    control(F_SETSIG, libc::SIGURG).then_some(())?;
    if control(libc::F_SETLEASE, libc::F_RDLCK) {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return Some(false);
    }
    (std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(true)
}

fn filesystem_kind(file: &File) -> libc::c_long {
    // SAFETY: all zero is a valid `statfs`, and the pointer is to one.
    unsafe {
        let mut about: libc::statfs = std::mem::zeroed();
        libc::fstatfs(file.as_raw_fd(), &mut about);
        about.f_type as libc::c_long
    }
}
