//! Local files. Each read opens its file and closes it, so descriptors follow the threads at work
//! and not the number of files.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::{Backend, Doubt, Entry, Part, Scrutiny, Sighting, Stamp, changed, mounts, writers};
use crate::threads::Gate;
use crate::{Result, ensure, hash_of};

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

    fn read(&self, parts: &mut [Part], scrutiny: Scrutiny) -> Result<Option<Sighting>> {
        let _descriptor = DESCRIPTORS.enter();
        // Without O_NONBLOCK, opening a named pipe would wait for ever.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(self);
        let Some(file) = unless_absent(opened)? else { return absent(self) };
        let mut before = sighting(file.metadata()?)?;
        ensure!(!before.stamp.is_folder, "it is a folder, not a file");
        if scrutiny == Scrutiny::Writers {
            before.doubt = before.doubt.max(writers::doubt(&file, &before.stamp));
        }
        let read = parts.iter_mut().try_for_each(|(offset, buffer)| {
            let held = before.stamp.size.saturating_sub(*offset).min(buffer.len() as u64);
            file.read_exact_at(&mut buffer[..held as usize], *offset)
        });
        if sighting(file.metadata()?)?.stamp != before.stamp {
            read.map_err(|_| changed())?;
            return Ok(Some(Sighting { doubt: Some(Doubt::Torn), ..before }));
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
    let changed = change_time(&metadata);
    // A second change within one tick of the filesystem's clock would leave the same stamp.
    let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 20 });
    let age = changed.elapsed().unwrap_or_else(|ahead| ahead.duration());
    // A new file often gets the inode number of one that was just deleted.
    let identity = hash_of((metadata.dev(), metadata.ino(), metadata.created().ok()));
    let stamp = Stamp {
        identity,
        version: hash_of((identity, changed, metadata.modified()?)),
        size: metadata.len(),
        changed: Some(changed),
        is_folder: metadata.is_dir(),
    };
    Ok(Sighting { stamp, doubt: (age <= tick).then_some(Doubt::Young) })
}

fn change_time(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// When the way to `path` last changed: a link on it was made, or a folder on it was moved there.
/// What it leads to may be older.
pub fn latest_turn(path: &Path) -> Option<SystemTime> {
    /// Linux follows no more.
    const MAX_LINKS: usize = 40;
    let (mut ways, mut followed, mut latest) = (vec![path.to_owned()], HashSet::new(), None);
    while let Some(way) = ways.pop() {
        for (step, about) in way.ancestors().filter_map(|step| Some((step, step.symlink_metadata().ok()?))) {
            // New names in a folder move both of its times, and its own new name only one.
            let was_moved = about.is_dir() && about.modified().is_ok_and(|time| time != change_time(&about));
            latest = latest.max((was_moved || about.is_symlink()).then(|| change_time(&about)));
            if about.is_symlink() && followed.len() < MAX_LINKS && followed.insert((about.dev(), about.ino()))
            {
                ways.extend(step.read_link().map(|target| step.parent().unwrap_or(step).join(target)));
            }
        }
    }
    latest
}

/// What lies behind a broken link, as in a git-annex clone, or on a disk that is not mounted exists
/// somewhere, and must not become fill.
fn absent(path: &Path) -> Result<Option<Sighting>> {
    let nearest = path.ancestors().find_map(|path| Some((path, path.symlink_metadata().ok()?)));
    if let Some((nearest, metadata)) = nearest {
        let shown = nearest.display();
        ensure!(
            !metadata.is_symlink() || nearest.exists(),
            "{shown} is a link to something that does not exist"
        );
        ensure!(!mounts::lacks_its_disk(nearest), "the disk that belongs on {shown} is not mounted");
    }
    Ok(None)
}
