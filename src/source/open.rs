//! The stored arrays that a declaration names: each dataset of each file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Array, Container, Neighbours, format, glob, raw};
use crate::config::{Credentials, Format, SourceDecl, listing, suggest};
use crate::error::{Context, contain_panic};
use crate::store::{Location, RemoteOptions, Shared, Store};
use crate::threads::{map_in_parallel, openers};
use crate::{Error, Result, ensure, err, present_keys};

pub struct Member {
    /// Its file and dataset, for messages.
    pub name: String,
    /// Its path within the file.
    pub dataset: String,
    pub array: Array,
}

/// What a format may need besides its file.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub store: &'a Store,
    pub folder: &'a Path,
    pub options: &'a RemoteOptions,
    pub allow: &'a [String],
}

/// Opens the files of one source, at mount or later.
pub(super) struct Opener {
    store: Store,
    folder: PathBuf,
    options: RemoteOptions,
    allow: Vec<String>,
    format: Option<Format>,
}

impl Opener {
    pub fn open(&self, file: &Location) -> Result<Arc<dyn Container>> {
        contain_panic(|| format::open(file, self.format, self.access())).map(Arc::from)
    }

    fn access(&self) -> Access<'_> {
        Access { store: &self.store, folder: &self.folder, options: &self.options, allow: &self.allow }
    }
}

/// A member, while its file is open.
pub struct Opened {
    pub member: Member,
    /// Raw data has none.
    pub neighbours: Option<Neighbours>,
    /// Whether it is known to be the only one.
    pub is_alone: bool,
}

/// What `take` makes of each member, on many threads. There is at least one.
pub fn open<T: Send>(
    decl: &SourceDecl,
    store: &Store,
    folder: &Path,
    take: impl Fn(Opened) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let options = RemoteOptions {
        endpoint: decl.endpoint.clone(),
        region: decl.region.clone(),
        instance_credentials: decl.credentials == Some(Credentials::Instance),
        ..RemoteOptions::default()
    };
    let format = decl.format.as_deref().copied().or(decl.dtype.as_ref().map(|_| Format::Raw));
    let (folder, allow) = (folder.into(), decl.allow.clone());
    let opener = Arc::new(Opener { store: store.clone(), folder, options, allow, format });
    let access = opener.access();
    let take_raw = |member| take(Opened { member, neighbours: None, is_alone: false });
    if format != Some(Format::Raw) {
        let mut raw_keys = present_keys!(decl; dtype, shape, order, offset, trailing, chunks, chunk_offset, compression, fill_value);
        if let Some((key, place)) = raw_keys.next() {
            let cure = "raw data needs `dtype` and `shape`, and other formats describe themselves";
            return Err(place.blame(err!("`{key}` is for raw data only").cure(cure)));
        }
    }
    decl.path.with(|paths| {
        ensure!(!paths.as_slice().is_empty(), "the list of paths is empty");
        let raw = (format == Some(Format::Raw)).then(|| raw::Raw::new(decl)).transpose()?;
        if let Some(raw) = raw.as_ref().filter(|_| decl.chunks.is_some()) {
            return paths
                .as_slice()
                .iter()
                .map(|pattern| take_raw(raw.chunk_files(pattern, access)?))
                .collect();
        }
        let files = paths
            .as_slice()
            .iter()
            .map(|path| glob::files(path, access))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let threads = openers(files.iter().any(Location::is_remote));
        let members = map_in_parallel(&files, threads, |file| {
            contain_panic(|| {
                if let Some(raw) = &raw {
                    let array = raw.whole_file(file, store)?;
                    return Ok(vec![take_raw(Member {
                        name: file.to_string(),
                        dataset: String::new(),
                        array,
                    })?]);
                }
                let container = opener.open(file)?;
                let members = datasets(decl, &*container, file)?;
                let is_alone = files.len() == 1 && members.len() == 1;
                let members = members.into_iter().map(|member| {
                    let neighbours = Some(Neighbours::new(&opener, file, &member.dataset, &container));
                    take(Opened { member, neighbours, is_alone })
                });
                members.collect()
            })
        })?;
        Ok(members.into_iter().flatten().collect())
    })
}

fn datasets(decl: &SourceDecl, container: &dyn Container, file: &Location) -> Result<Vec<Member>> {
    let member = |dataset: &str| member(container, file, dataset);
    let Some(wanted) = &decl.dataset else {
        return match &container.names()?[..] {
            [] => Err(err!("{file} holds no array")),
            [only] => Ok(Vec::from_iter(member(only)?)),
            names => {
                Err(err!("{file} holds {} arrays: {}", names.len(), listing(names))
                    .cure("choose with `dataset`"))
            }
        };
    };
    wanted.with(|wanted| {
        let mut members = Vec::new();
        for dataset in wanted.as_slice().iter().map(|dataset| dataset.trim_matches('/')) {
            if let Some(member) = member(dataset)? {
                members.push(member);
                continue;
            }
            let names = container.names().context(|| format!("{file} has no array {dataset:?}"))?;
            let matches = glob::matching(dataset, names.iter().map(String::as_str))?;
            if matches.is_empty() {
                let cure = if names == [""] {
                    "it is one array, so remove `dataset`".into()
                } else {
                    suggest(dataset, names.iter().map(String::as_str))
                };
                return Err(err!("{file} has no array {dataset:?}").cure(cure));
            }
            for name in matches {
                members.extend(member(name)?);
            }
        }
        ensure!(!members.is_empty(), "the list of datasets is empty");
        Ok(members)
    })
}

/// Every array in one file, and why the others cannot be read.
pub struct Survey {
    pub file: Location,
    pub arrays: Vec<(String, Array)>,
    pub skipped: Vec<Error>,
}

pub fn survey(path: &str, folder: &Path) -> Result<Survey> {
    let (store, options) = (Store::new(&Shared::new(1 << 20)), RemoteOptions::default());
    let file = Location::parse(path, folder, &options)?;
    let container = contain_panic(|| {
        format::open(&file, None, Access { store: &store, folder, options: &options, allow: &[] })
    })?;
    let (mut arrays, mut skipped) = (Vec::new(), Vec::new());
    for dataset in container.names()? {
        match contain_panic(|| member(&*container, &file, &dataset)) {
            Ok(member) => arrays.extend(member.map(|member| (dataset, member.array))),
            Err(error) => skipped.push(error),
        }
    }
    Ok(Survey { file, arrays, skipped })
}

pub(super) fn member(container: &dyn Container, file: &Location, dataset: &str) -> Result<Option<Member>> {
    let name = if dataset.is_empty() { file.to_string() } else { format!("{file} ({dataset})") };
    let named =
        |error: Error| if error.message().contains(&file.to_string()) { error } else { error.context(&name) };
    Ok(container.array(dataset).map_err(named)?.map(|array| Member { name, dataset: dataset.into(), array }))
}
