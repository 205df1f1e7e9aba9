//! Globs over files and dataset names, in natural order.

use globset::{GlobBuilder, GlobMatcher};

use super::Access;
use crate::error::ErrorKind;
use crate::store::{Location, Store};
use crate::{Result, ensure, err};

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// Links may lead `**` round in a circle.
const MAX_DEPTH: usize = 32;

/// The files that a path names. One that exists as written is never a glob.
pub fn files(path: &str, access: Access) -> Result<Vec<Location>> {
    let parse = |text| Location::parse(text, access.folder, access.options);
    let literal =
        parse(if Location::is_url(path) && !path.contains('?') { path.trim_end_matches('/') } else { path })?;
    // HTTP cannot list, and its `?` starts a query.
    let lists = !literal.is_remote() || !path.to_lowercase().starts_with("http");
    let Some(wildcard) = path.find(WILDCARDS).filter(|_| lists) else { return Ok(vec![literal]) };
    match access.store.stat(&literal) {
        Ok(Some(_)) => return Ok(vec![literal]),
        // The right to list only some of a bucket leaves absent objects refused.
        Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
        _ => {}
    }
    let (root, pattern) = path.split_at(path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    // In a bucket, an empty part of a key is a part like any other.
    let parts = pattern.trim_end_matches('/').split('/');
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty() || literal.is_remote()));
    let mut found = Vec::new();
    expand(access.store, &parse(root)?, &parts, 0, &mut found)?;
    if found.is_empty() {
        let error = err!("no file matches {literal}");
        return Err(if path.contains("{0") {
            error.cure("chunk files need `dtype`, `shape` and `chunks`")
        } else {
            error
        });
    }
    Ok(found)
}

fn expand(
    store: &Store,
    folder: &Location,
    parts: &[&str],
    depth: usize,
    found: &mut Vec<Location>,
) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "the glob goes more than {MAX_DEPTH} folders deep, at {folder}");
    let [part, rest @ ..] = parts else {
        found.push(folder.clone());
        return Ok(());
    };
    if *part == ".." || *part == "." {
        return expand(store, &folder.join(part), rest, depth + 1, found);
    }
    if part.is_empty() {
        return expand(store, &folder.join("/"), rest, depth + 1, found);
    }
    let entries = store.list(folder)?;
    let names = entries.iter().filter(|entry| entry.is_folder || (rest.is_empty() && *part != "**"));
    // As in a shell, wildcards pass over hidden files, such as the `._` ones that macOS leaves.
    let names =
        names.map(|entry| entry.name.as_str()).filter(|name| !name.starts_with('.') || part.starts_with('.'));
    if entries.iter().any(|entry| entry.name == *part) {
        return expand(store, &folder.join(part), rest, depth + 1, found);
    }
    let next = if *part == "**" { parts } else { rest };
    if *part == "**" {
        expand(store, folder, rest, depth + 1, found)?;
    }
    matching(part, names)?
        .into_iter()
        .try_for_each(|name| expand(store, &folder.join(name), next, depth + 1, found))
}

/// A glob over the paths of datasets.
pub struct Pattern {
    whole: GlobMatcher,
    /// Those of its parts that each stand for one name, from the first.
    leading: Vec<GlobMatcher>,
    is_recursive: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        // Braces with a slash in them do not parse when cut there, and may stand for any depth.
        let leading = pattern.split('/').map_while(|part| matcher(part).ok().filter(|_| part != "**"));
        let leading = Vec::from_iter(leading);
        Ok(Self {
            whole: matcher(pattern)?,
            is_recursive: leading.len() < pattern.split('/').count(),
            leading,
        })
    }

    pub fn matches(&self, path: &str) -> bool {
        self.whole.is_match(path)
    }

    pub fn is_recursive(&self) -> bool {
        self.is_recursive
    }

    pub fn may_match_beneath(&self, group: &str) -> bool {
        (self.is_recursive || group.split('/').count() < self.leading.len())
            && group.split('/').zip(&self.leading).all(|(name, part)| part.is_match(name))
    }
}

/// The names that match, with `2` before `10`.
fn matching<'a>(pattern: &str, names: impl Iterator<Item = &'a str>) -> Result<Vec<&'a str>> {
    let matcher = matcher(pattern)?;
    let mut names: Vec<_> = names.filter(|name| matcher.is_match(name)).collect();
    sort_naturally(&mut names);
    Ok(names)
}

pub fn sort_naturally(names: &mut [impl AsRef<str>]) {
    names.sort_by(|a, b| {
        natural_key(a.as_ref()).cmp(natural_key(b.as_ref())).then(a.as_ref().cmp(b.as_ref()))
    });
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| err!("{pattern:?} is not a glob: {}", error.kind()))?.compile_matcher())
}

/// Text as it is, and each number by its value, whatever its padding.
fn natural_key(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let stretches = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    stretches.map(|stretch| {
        let value = &stretch[stretch.iter().take_while(|&&digit| digit == b'0').count()..];
        (if stretch[0].is_ascii_digit() { b'0' } else { stretch[0] }, value.len(), value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value_whatever_their_padding() {
        let sorted =
            ["t.nc", "t1.nc", "t1_9.nc", "t1_10.nc", "t2.nc", "t09.nc", "t010.nc", "t11.nc", "u0.nc"];
        assert_eq!(matching("*.nc", sorted.into_iter().rev().chain(["t3.txt"])).unwrap(), sorted);
    }
}
