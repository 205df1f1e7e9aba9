//! Symbolic links among an array's chunks. A chunk that is a link to a blob is replaced by a file of
//! its own when it is written. But a link to another chunk, or to a folder of them, would show what
//! is written to that one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Location;
use crate::{Result, bail};

/// Fails if two chunk names, of the same form as these two, lead to one place.
pub fn check_chunks_are_apart(first: &Location, last: &Location) -> Result<()> {
    let (Some(first), Some(last)) = (first.as_local(), last.as_local()) else { return Ok(()) };
    let Some(top) = first.ancestors().skip(1).find(|folder| last.starts_with(folder)) else { return Ok(()) };
    let Ok(real_top) = top.canonicalize() else { return Ok(()) };
    let forms = Vec::from_iter(first.strip_prefix(top).unwrap_or(first).iter().map(form));

    // By where each really is.
    let mut folders = HashMap::from([(real_top, top.to_owned())]);
    for (depth, wanted) in forms.iter().enumerate() {
        let mut inner = HashMap::<PathBuf, PathBuf>::new();
        for (real, named) in &folders {
            let entries = real.read_dir().into_iter().flatten().flatten();
            for entry in entries.filter(|entry| form(&entry.file_name()) == *wanted) {
                let (is_link, name) = (entry.file_type()?.is_symlink(), named.join(entry.file_name()));
                if depth + 1 < forms.len() {
                    let place = if is_link {
                        entry.path().canonicalize().unwrap_or(entry.path())
                    } else {
                        entry.path()
                    };
                    if let Some(other) = inner.insert(place, name.clone()) {
                        bail!("{} and {} are one folder of chunks", other.display(), name.display());
                    }
                } else if is_link && let Some(chunk) = linked_chunk(&entry.path(), &folders, wanted) {
                    bail!("the chunk {} is a link to the chunk {}", name.display(), chunk.display());
                }
            }
        }
        folders = inner;
    }
    Ok(())
}

/// The chunk that a link names, which may be a link in turn.
fn linked_chunk(link: &Path, folders: &HashMap<PathBuf, PathBuf>, wanted: &str) -> Option<PathBuf> {
    let target = link.with_file_name(link.read_link().ok()?);
    let name = target.file_name().filter(|name| form(name) == wanted)?;
    Some(folders.get(&target.parent()?.canonicalize().ok()?)?.join(name))
}

/// A name with each of its numbers as one `0`.
fn form(name: &std::ffi::OsStr) -> String {
    let mut form =
        Vec::from_iter(name.to_string_lossy().chars().map(|c| if c.is_ascii_digit() { '0' } else { c }));
    form.dedup_by(|a, b| *a == '0' && *b == '0');
    form.into_iter().collect()
}
