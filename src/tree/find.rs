//! From a path to what is there: a listed file, an item, or a slice written in the name.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::Resolved;
use super::layout::ViewFile;
use super::layout::{Folder, ITEM, Listed};
use super::version::Freshness;
use super::{Entry, Tree};
use crate::config::suggest;
use crate::error::{Context, ErrorKind};
use crate::file::{Content, Kind};
use crate::resolve::{Published, Value};
use crate::{Error, Result, err, hash_of};

/// Something that exists, before the work of making its header.
pub struct Found<'a> {
    /// With an item's number unpadded.
    pub path: String,
    what: What<'a>,
}

enum What<'a> {
    Ready(Entry),
    Item { view: Arc<Resolved>, number: u64, file: &'a ViewFile },
    Slice { view: Arc<Resolved>, slice: String, reversed: bool, kind: Kind },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Folder,
    File,
    Link,
}

/// A folder's names. Those of items are made on demand, since there may be millions.
#[derive(Default)]
pub struct Listing(Vec<Names>);

struct Names {
    before: String,
    after: String,
    /// `None` for a single name with no number in it.
    count: Option<u64>,
    kind: EntryKind,
}

impl Tree {
    pub fn find(&self, path: &str, age: Duration) -> Result<Found<'_>> {
        let (listed, item) = match self.walk(path, age)? {
            Some(walked) => walked,
            None if self.is_unlisted_folder(path) => (None, None),
            None => return self.find_slice(path, age),
        };
        let entry = match listed {
            None | Some(Listed::Folder(_)) => Entry::Folder,
            Some(Listed::Link(target)) => Entry::Link(target.clone()),
            Some(Listed::Status(status)) => Entry::Status(*status),
            Some(Listed::File(file)) => {
                let (view, number) = (self.catalog.get(&file.view, age)?, item.unwrap_or(0));
                let path = file.path.trim_start_matches("./").replace(ITEM, &number.to_string());
                return Ok(Found { path, what: What::Item { view, number, file } });
            }
        };
        Ok(Found { path: path.into(), what: What::Ready(entry) })
    }

    pub(super) fn load(&self, Found { path, what }: &Found, freshness: Freshness) -> Result<Entry> {
        let content = |published: Option<&Published>, number, kind| {
            let item = published.map(|published| published.item(number)).transpose()?.flatten();
            Content::new(kind, &item.ok_or_else(|| err!("the item has gone").of_kind(ErrorKind::NotFound))?)
        };
        let (content, view, writer) = match what {
            What::Ready(entry) => return Ok(entry.clone()),
            What::Item { view, number, file } => {
                let writable = self.writable.get(&file.view).filter(|_| file.is_first);
                let writer = writable.map(|it| it.writer(&file.view, view)).transpose()?.flatten();
                let make = || content(view.published.as_ref(), *number, file.kind);
                (self.content(path, view, file.kind, make), view, writer)
            }
            What::Slice { view, slice, reversed, kind } => {
                let make = || {
                    let sliced = view.value.sliced(slice)?;
                    let sliced = if *reversed { sliced.reversed()? } else { sliced };
                    content(Some(&Published::plain(&Value::Array(sliced))?), 0, *kind)
                };
                (
                    self.content(path, view, *kind, make).map_err(|error| error.of_kind(ErrorKind::BadSlice)),
                    view,
                    None,
                )
            }
        };
        self.file(path, content.context(|| path)?, view, writer, freshness).map(Entry::File)
    }

    /// A description may take long to make and holds no nodes, so it is kept while there is room.
    fn content(
        &self,
        path: &str,
        view: &Resolved,
        kind: Kind,
        make: impl Fn() -> Result<Content>,
    ) -> Result<Content> {
        if kind.has_elements() {
            return make();
        }
        let text = || make().map(|content| (content.header().to_vec(), content.header().len()));
        self.engine.shared().index((view.generation, hash_of(path)), text).map(Content::of_bytes)
    }

    pub fn list(&self, path: &str, age: Duration) -> Result<Listing> {
        let (folder, item) = match self.walk(path, age)? {
            Some((None, item)) => (&self.root, item),
            Some((Some(Listed::Folder(folder)), item)) => (folder, item),
            None if self.is_unlisted_folder(path) => return Ok(Listing::default()),
            _ => return Err(self.not_found(path)),
        };
        let mut names = Vec::new();
        for (name, listed) in &folder.named {
            if self.has_item(listed, item, age)? {
                names.push(Names {
                    before: name.clone(),
                    after: String::new(),
                    count: None,
                    kind: kind_of(listed),
                });
            }
        }
        for ((before, after), (listed, views)) in &folder.numbered {
            let count = Some(self.item_count(views, age)?);
            names.push(Names { before: before.clone(), after: after.clone(), count, kind: kind_of(listed) });
        }
        Ok(Listing(names))
    }

    /// What is listed at `path`, which is nothing for the root, and the number of its item.
    fn walk(&self, path: &str, age: Duration) -> Result<Option<(Option<&Listed>, Option<u64>)>> {
        let (mut listed, mut item) = (None::<&Listed>, None);
        for name in path.split('/').filter(|name| !name.is_empty() && *name != ".") {
            let folder: &Folder = match listed {
                None => &self.root,
                Some(Listed::Folder(folder)) => folder,
                Some(_) => return Ok(None),
            };
            let Some((next, numbered)) = folder.find(name) else { return Ok(None) };
            if let Some((number, views)) = numbered {
                if number >= self.item_count(views, age)? {
                    return Ok(None);
                }
                item = Some(number);
            }
            if !self.has_item(next, item, age)? {
                return Ok(None);
            }
            listed = Some(next);
        }
        Ok(Some((listed, item)))
    }

    /// A slice of `group/name` is found in `group`, even if no listed file is there.
    fn is_unlisted_folder(&self, path: &str) -> bool {
        let (config, start) = (self.config(), format!("{path}/"));
        let source = config.sources.range(start.clone()..).next().map(|(name, _)| name);
        let view = config.views.range(start.clone()..).next().map(|(name, _)| name);
        source.into_iter().chain(view).any(|name| name.starts_with(&start))
    }

    /// Views of unequal lengths may share numbered folders.
    fn has_item(&self, listed: &Listed, item: Option<u64>, age: Duration) -> Result<bool> {
        let (Listed::File(file), Some(number)) = (listed, item) else { return Ok(true) };
        Ok(number < self.item_count(std::slice::from_ref(&file.view), age)?)
    }

    fn item_count(&self, views: &[String], age: Duration) -> Result<u64> {
        views.iter().try_fold(0, |most, view| {
            let view = self.catalog.get(view, age)?;
            Ok(most.max(view.published.as_ref().and_then(Published::item_count).unwrap_or(0)))
        })
    }

    /// `NAME[SLICE].bin`, `.npy` or `.json`, with `.T` before the ending to reverse the axes.
    fn find_slice(&self, path: &str, age: Duration) -> Result<Found<'_>> {
        let parsed = || {
            let (stem, ending) = path.rsplit_once('.')?;
            let kind = Kind::of(path, false).ok().filter(|_| ["bin", "npy", "json"].contains(&ending))?;
            let (stem, reversed) = stem.strip_suffix(".T").map_or((stem, false), |stem| (stem, true));
            if reversed && self.catalog.has(stem) {
                return Some((stem, "", reversed, kind));
            }
            // A name may have brackets of its own.
            let stem = stem.strip_suffix(']')?;
            let (bracket, _) = stem.rmatch_indices('[').find(|&(at, _)| self.catalog.has(&stem[..at]))?;
            Some((&stem[..bracket], &stem[bracket + 1..], reversed, kind))
        };
        let (name, slice, reversed, kind) = parsed().ok_or_else(|| self.not_found(path))?;
        let view = self.catalog.get(name, age)?;
        Ok(Found { path: path.into(), what: What::Slice { view, slice: slice.into(), reversed, kind } })
    }

    fn not_found(&self, path: &str) -> Error {
        let paths = self.listed.iter().flat_map(|(_, files)| files).map(|file| &*file.path);
        let cure = suggest(path, paths.take(1000));
        let items = if cure.contains(ITEM) {
            " ({i} is the number of an item, from 0; `ls` counts them)"
        } else {
            ""
        };
        err!("there is no file {path:?}").of_kind(ErrorKind::NotFound).cure(cure + items)
    }
}

impl Listing {
    /// The names from the `skip`th on. Numbers are padded to one width, so that they sort.
    pub fn from(&self, mut skip: u64) -> impl Iterator<Item = (String, EntryKind)> {
        self.0.iter().flat_map(move |Names { before, after, count, kind }| {
            let total = count.unwrap_or(1);
            let (first, width) = (skip.min(total), total.saturating_sub(1).to_string().len());
            skip -= first;
            (first..total).map(move |n| {
                (count.map_or(before.clone(), |_| format!("{before}{n:0width$}{after}")), *kind)
            })
        })
    }
}

fn kind_of(listed: &Listed) -> EntryKind {
    match listed {
        Listed::Folder(_) => EntryKind::Folder,
        Listed::Link(_) => EntryKind::Link,
        Listed::File(_) | Listed::Status(_) => EntryKind::File,
    }
}
