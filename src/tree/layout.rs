//! The paths that a config lists, as a tree of names in which `{i}` stands for an item's number.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::config::{At, Config};
use crate::dtype::Element;
use crate::file::Kind;
use crate::resolve::Published;
use crate::store::Location;
use crate::{Result, bail, ensure, err};

pub const STATUS_FOLDER: &str = ".arrayfs";
pub const ITEM: &str = "{i}";
const MAX_NAME_BYTES: usize = 255;
const MAX_ITEM_DIGITS: usize = 19;

#[derive(Default)]
pub struct Folder {
    pub named: BTreeMap<String, Listed>,
    /// By the text before and after the number, with the views whose items are counted.
    pub numbered: BTreeMap<(String, String), (Listed, Vec<String>)>,
}

/// An item's number, and the views that may have such an item.
type Numbered<'a> = (u64, &'a [String]);

pub enum Listed {
    Folder(Folder),
    File(ViewFile),
    Link(PathBuf),
    Status(Status),
}

#[derive(Clone, Debug)]
pub struct ViewFile {
    pub view: String,
    /// As the config has it, `{i}` included.
    pub path: String,
    pub kind: Kind,
    /// Only a view's first file can be written.
    pub is_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Stats,
    Errors,
}

impl Folder {
    pub fn root() -> Self {
        let files = [("stats.json", Status::Stats), ("errors.log", Status::Errors)];
        let named = files.into_iter().map(|(name, status)| (name.into(), Listed::Status(status))).collect();
        let status = Listed::Folder(Self { named, ..Self::default() });
        Self { named: [(STATUS_FOLDER.into(), status)].into(), ..Self::default() }
    }

    /// Adds a view's files, having checked that each can be made.
    pub fn add_view(
        &mut self,
        name: &str,
        published: &Published,
        files: Option<&[At<String>]>,
    ) -> Result<Vec<ViewFile>> {
        let itemised = published.item_count().is_some();
        let endings = ["bin", "npy", "json"]
            .into_iter()
            .filter(|&ending| ending != "npy" || published.dtype.element != Element::BF16);
        let stem = if itemised { format!("{name}/{ITEM}") } else { name.into() };
        let defaults: Vec<_> = endings.map(|ending| At::nowhere(format!("{stem}.{ending}"))).collect();
        let paths = files.unwrap_or(&defaults);
        let add = |(number, path): (usize, &At<String>)| {
            path.with(|path| {
                let file = ViewFile {
                    view: name.into(),
                    path: path.clone(),
                    kind: Kind::of(path, published.has_header())?,
                    is_first: number == 0,
                };
                match (itemised, path.matches(ITEM).count()) {
                    (true, 1) | (false, 0) => {}
                    (true, _) => {
                        bail!("the view has many items, so {path:?} needs one {ITEM} for their number")
                    }
                    (false, _) => {
                        return Err(err!("{path:?} has {ITEM}, and the view has no items")
                            .cure("remove it, or set `split`"));
                    }
                }
                ensure!(
                    file.kind != Kind::Envi || paths.iter().any(|raw| is_described_by(raw, path)),
                    "{path:?} describes the raw file of the same stem, and `files` lists none"
                );
                file.kind.check_fits(published)?;
                self.add(path, Listed::File(file.clone()), Some(name))?;
                Ok(file)
            })
        };
        paths.iter().enumerate().map(add).collect()
    }

    pub fn add_links(&mut self, config: &Config) -> Result<()> {
        config.links.iter().try_for_each(|(path, target)| {
            target.with(|target| {
                self.add(path, Listed::Link(Location::local_path(target, &config.folder)), None)
            })
        })
    }

    /// What `name` is in this folder, and the item's number if the name has one.
    pub fn find(&self, name: &str) -> Option<(&Listed, Option<Numbered<'_>>)> {
        self.named.get(name).map(|listed| (listed, None)).or_else(|| {
            (!self.numbered.is_empty()).then_some(())?;
            let patterns = patterns_of(name).filter_map(|pattern| self.numbered.get_key_value(&pattern));
            let ((before, after), (listed, views)) = patterns.min_by_key(|(pattern, _)| *pattern)?;
            Some((listed, Some((number_in(name, before, after)?, &views[..]))))
        })
    }

    fn add(&mut self, path: &str, listed: Listed, view: Option<&str>) -> Result<()> {
        let names: Vec<_> = path.strip_prefix("./").unwrap_or(path).split('/').collect();
        if names.iter().any(|name| ["", ".", ".."].contains(name) || name.contains('\0')) {
            return Err(err!("{path:?} is not a path within the mount")
                .cure("write it as \"name.bin\" or \"folder/name.bin\""));
        }
        let too_long = |name: &&str| name.replace(ITEM, &"0".repeat(MAX_ITEM_DIGITS)).len() > MAX_NAME_BYTES;
        ensure!(
            !names.iter().any(too_long),
            "{path:?} has a name that is past the limit of {MAX_NAME_BYTES} bytes"
        );
        ensure!(
            names[0] != STATUS_FOLDER,
            "{path:?} is in {STATUS_FOLDER}, which is kept for the mount's own files"
        );
        ensure!(names.len() <= 64, "{path:?} is more than 64 folders deep");
        self.insert(&names, listed, view)
            .ok_or_else(|| err!("{path:?} clashes with another path in the mount").cure("rename one"))
    }

    fn insert(&mut self, names: &[&str], listed: Listed, view: Option<&str>) -> Option<()> {
        let (name, rest) = names.split_first()?;
        let (pattern, empty) = (name.split_once(ITEM).zip(view), || Listed::Folder(Self::default()));
        let (place, is_new) = match pattern {
            Some(((before, after), view)) => {
                let key = (before.to_owned(), after.to_owned());
                let is_new = !self.numbered.contains_key(&key);
                let mut with_digit = self.named.range(format!("{before}0")..format!("{before}:"));
                let taken = with_digit.any(|(name, _)| number_in(name, before, after).is_some());
                (!taken && (!is_new || self.find(&name.replace(ITEM, "0")).is_none())).then_some(())?;
                let (place, views) = self.numbered.entry(key).or_insert_with(|| (empty(), Vec::new()));
                views.push(view.into());
                (place, is_new)
            }
            None => {
                let is_new = !self.named.contains_key(*name);
                (!is_new || self.find(name).is_none()).then_some(())?;
                (self.named.entry((*name).into()).or_insert_with(empty), is_new)
            }
        };
        match place {
            _ if rest.is_empty() => is_new.then(|| *place = listed),
            Listed::Folder(folder) => folder.insert(rest, listed, view),
            _ => None,
        }
    }
}

/// The text before and after each stretch of digits that could be an item's number.
fn patterns_of(name: &str) -> impl Iterator<Item = (String, String)> {
    let digits_from =
        |start: usize| name.as_bytes()[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    (0..name.len()).flat_map(move |start| {
        (start + 1..=start + digits_from(start)).map(move |end| (name[..start].into(), name[end..].into()))
    })
}

fn number_in(name: &str, before: &str, after: &str) -> Option<u64> {
    let digits = name.strip_prefix(before)?.strip_suffix(after)?;
    digits.bytes().all(|digit| digit.is_ascii_digit()).then(|| digits.parse().ok())?
}

/// ENVI readers look for `scene.hdr` or `scene.img.hdr` beside `scene.img`.
fn is_described_by(raw: &str, header: &str) -> bool {
    let stem = |path: &str| std::path::Path::new(path).with_extension("");
    Kind::of(raw, true).is_ok_and(|kind| kind == Kind::Raw)
        && (stem(header) == stem(raw) || stem(header).as_os_str() == raw)
}
