//! Local files. Each read opens its file and closes it, so descriptors follow the threads at work
//! and not the number of files.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::{Backend, Entry, Part, Sighting, Stamp, changed, hash_of};
use crate::threads::Gate;
use crate::{Result, ensure};

/// Descriptors that are left for the mount itself, and for whatever else the process has open.
const OTHER_DESCRIPTORS: u64 = 32;

/// Keeps the files that are open at once within the process's limit.
pub static DESCRIPTORS: LazyLock<Gate> = LazyLock::new(|| Gate::new(descriptor_share()));

/// How many files may be open at once, and as many sockets.
pub fn descriptor_share() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a valid `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    (limit.rlim_cur.saturating_sub(OTHER_DESCRIPTORS) / 2).clamp(1, 1 << 20) as usize
}

impl Backend for PathBuf {
    fn stat(&self) -> Result<Option<Sighting>> {
        unless_absent(fs::metadata(self))?
            .map_or_else(|| absent(self), |metadata| sighting(metadata).map(Some))
    }

    fn read(&self, parts: &mut [Part]) -> Result<Option<Sighting>> {
        let _descriptor = DESCRIPTORS.enter();
        // Without O_NONBLOCK, opening a named pipe would wait for ever.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self);
        let Some(file) = unless_absent(opened)? else { return absent(self) };
        let before = sighting(file.metadata()?)?;
        ensure!(!before.stamp.is_folder, "it is a folder, not a file");
        let read = parts.iter_mut().try_for_each(|(offset, buffer)| {
            let held = before.stamp.size.saturating_sub(*offset).min(buffer.len() as u64);
            file.read_exact_at(&mut buffer[..held as usize], *offset)
        });
        if sighting(file.metadata()?)?.stamp != before.stamp {
            return Err(changed());
        }
        read?;
        Ok(Some(before))
    }

    fn list(&self) -> Result<Option<Vec<Entry>>> {
        let _descriptor = DESCRIPTORS.enter();
        let Some(entries) = unless_absent(fs::read_dir(self))? else { return Ok(None) };
        let entries = entries.map(|entry| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            Ok(Entry { name: entry.file_name().to_string_lossy().into(), is_folder })
        });
        entries.collect::<Result<_>>().map(Some)
    }
}

pub fn unless_absent<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn sighting(metadata: Metadata) -> Result<Sighting> {
    ensure!(metadata.is_file() || metadata.is_dir(), "it is neither a regular file nor a folder");
    let changed_at = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    // A second change within one tick of the filesystem's clock would leave the same stamp.
    let tick = Duration::from_millis(if changed_at.subsec_nanos() == 0 { 2000 } else { 20 });
    let stamp = Stamp {
        size: metadata.len(),
        modified: metadata.modified()?,
        version: hash_of((metadata.dev(), metadata.ino(), changed_at)),
        is_folder: metadata.is_dir(),
    };
    Ok(Sighting { stamp, settled: now.abs_diff(changed_at) > tick })
}

/// What lies behind a broken link exists somewhere, as in a git-annex clone, and must not become fill.
fn absent(path: &Path) -> Result<Option<Sighting>> {
    let nearest = path.ancestors().find_map(|path| Some((path, path.symlink_metadata().ok()?)));
    if let Some((link, _)) = nearest.filter(|(_, metadata)| metadata.is_symlink()) {
        ensure!(link.exists(), "{} is a link to something that does not exist", link.display());
    }
    Ok(None)
}
