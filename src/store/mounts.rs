//! Folders on which a disk belongs. While it is away the folder is empty, and its files must not
//! pass for chunks that were never written.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::RwLock;

static POINTS: LazyLock<RwLock<HashSet<PathBuf>>> = LazyLock::new(RwLock::default);

/// One line of a table of mounts.
pub struct Mounted {
    pub source: String,
    pub point: PathBuf,
    pub kind: String,
}

/// What is mounted now, with later mounts on one folder after those that they hide.
pub fn mounted() -> std::io::Result<Vec<Mounted>> {
    table("/proc/self/mounts")
}

/// Notes the folders that have a disk now, or are meant to.
pub fn remember() {
    let tables = [mounted(), table("/etc/fstab")];
    POINTS.write().extend(tables.into_iter().flatten().flatten().map(|mounted| mounted.point));
}

pub fn lacks_its_disk(folder: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    let is_empty = || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    // The cheapest tests come first, since a sparse array asks for each chunk that it lacks.
    let is_likely =
        folder.is_symlink() || POINTS.read().iter().any(|point| point.file_name() == folder.file_name());
    is_likely
        && folder.canonicalize().is_ok_and(|folder| {
            POINTS.read().contains(&folder)
                && device(&folder) == folder.parent().and_then(device)
                && is_empty()
                && mounted().is_ok_and(|all| all.iter().all(|mounted| mounted.point != folder))
        })
}

fn table(path: &str) -> std::io::Result<Vec<Mounted>> {
    let text = std::fs::read(path)?;
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii_start().starts_with(b"#"));
    let entry = |line: &[u8]| {
        let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        let (source, point, kind) = (fields.next()?, fields.next()?, fields.next()?);
        let text = |field| String::from_utf8_lossy(field).into();
        Some(Mounted { source: text(source), point: unescaped(point), kind: text(kind) })
    };
    Ok(lines.filter_map(entry).collect())
}

/// White space and backslashes are written as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8).ok());
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
