//! The stored arrays that a declaration names: each dataset of each file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::conventions::MISSING_VALUE;
use super::{Array, Container, Neighbours, Pattern, format, glob, raw};
use crate::config::{Absent, Compression, Format, SourceDecl, listing, suggest};
use crate::error::{Context, ErrorKind, contain_panic};
use crate::store::{Location, RemoteOptions, Shared, Store, Watch, retrying};
use crate::{Error, Result, ensure, err, present_keys};

/// Describes an array as its file is now.
pub type Describe = Box<dyn Fn() -> Result<Array> + Send + Sync>;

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
pub struct Opener {
    pub decl: SourceDecl,
    pub store: Store,
    folder: PathBuf,
    options: RemoteOptions,
    format: Option<Format>,
}

/// One of the things that a source's `path` names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Input {
    File(Location),
    /// A chunk-file pattern, by its number in the list of paths.
    Pattern(usize),
}

/// What is known of an input from before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    First,
    /// It held a sound array, in the file that has this identity.
    Again(Option<u64>),
    /// An array of it is in use, and is described only to see whether it is still the same.
    Checking,
}

/// A member, while its file is open.
pub struct Opened {
    pub member: Member,
    pub describe: Describe,
    /// Raw data has none.
    pub neighbours: Option<Neighbours>,
    /// Whether its file has no other that the source takes.
    pub is_alone: bool,
}

impl Opener {
    pub fn new(decl: &SourceDecl, shared: &Arc<Shared>, folder: &Path) -> Result<Arc<Self>> {
        let options = RemoteOptions {
            endpoint: decl.endpoint.clone(),
            region: decl.region.clone(),
            credentials: decl.credentials,
            addressing: decl.addressing,
            coding: decl.compression.as_deref().map(|compression| match compression {
                Compression::Gzip => "gzip",
                Compression::Zlib => "deflate",
                Compression::Zstd => "zstd",
            }),
            ..RemoteOptions::default()
        };
        let format = decl.format.as_deref().copied().or(decl.dtype.as_ref().map(|_| Format::Raw));
        let mut raw_keys = present_keys!(decl; dtype, shape, order, offset, trailing, chunks, chunk_offset, compression, fill_value);
        if let Some((key, place)) = raw_keys.next().filter(|_| format != Some(Format::Raw)) {
            let cure = "raw data needs `dtype` and `shape`, and other formats describe themselves";
            return Err(place.blame(err!("`{key}` is for raw data only").cure(cure)));
        }
        decl.path.with(|paths| {
            ensure!(!paths.as_slice().is_empty(), "the list of paths is empty");
            (format == Some(Format::Raw)).then(|| raw::Raw::new(decl)).transpose()
        })?;
        Ok(Arc::new(Self {
            decl: decl.clone(),
            store: Store::new(shared),
            folder: folder.into(),
            options,
            format,
        }))
    }

    /// What the paths name now. There is at least one. `watch` learns what that rests on.
    pub fn inputs(&self, watch: &Arc<Watch>) -> Result<Vec<Input>> {
        let (store, paths) = (self.store.watched_by(watch), self.decl.path.as_slice());
        for path in paths {
            store.note_links(&Location::parse(path, &self.folder, &self.options)?);
        }
        if self.decl.chunks.is_some() {
            return Ok((0..paths.len()).map(Input::Pattern).collect());
        }
        let files =
            paths.iter().map(|path| glob::files(path, self.access(&store))).collect::<Result<Vec<_>>>()?;
        Ok(files.into_iter().flatten().map(Input::File).collect())
    }

    pub fn is_remote(&self, input: &Input) -> bool {
        match input {
            Input::File(file) => file.is_remote(),
            Input::Pattern(number) => Location::is_url(&self.decl.path.as_slice()[*number]),
        }
    }

    /// What `take` makes of each of an input's members, and the watch of all that was looked at.
    pub fn open<T>(
        self: &Arc<Self>,
        input: &Input,
        visit: Visit,
        take: impl Fn(Opened) -> Result<T>,
    ) -> Result<(Vec<T>, Arc<Watch>)> {
        self.at_rest(visit, |store| {
            let opened = |member: Member, neighbours, is_alone| {
                let describe = self.describer(input.clone(), member.dataset.clone(), true);
                take(Opened { member: self.as_declared(member)?, describe, neighbours, is_alone })
            };
            let (Input::File(file), false) = (input, self.format == Some(Format::Raw)) else {
                return Ok(vec![opened(self.raw_member(input, store, visit)?, None, true)?]);
            };
            let container = self.container(file, store)?;
            let members = datasets(&self.decl, &*container, file)?;
            let is_alone = members.len() == 1;
            let members = members.into_iter().map(|member| {
                let neighbours = Neighbours::new(self, store, file, &member.dataset, &container);
                opened(member, Some(neighbours), is_alone)
            });
            members.collect()
        })
    }

    pub(super) fn container(&self, file: &Location, store: &Store) -> Result<Arc<dyn Container>> {
        contain_panic(|| format::open(file, self.format, self.access(store))).map(Arc::from)
    }

    /// What the config says of a source's own arrays holds for those beside them only if `is_own`.
    pub(super) fn describer(self: &Arc<Self>, input: Input, dataset: String, is_own: bool) -> Describe {
        let opener = self.clone();
        let describe = move |opener: &Self, store: &Store| match &input {
            Input::File(file) if opener.format != Some(Format::Raw) => {
                let found = member(&*opener.container(file, store)?, file, &dataset)?;
                found.ok_or_else(|| err!("{file} no longer has the array {dataset:?}"))
            }
            _ => opener.raw_member(&input, store, Visit::Checking),
        };
        Box::new(move || {
            let (member, _) = opener.at_rest(Visit::Checking, |store| describe(&opener, store))?;
            Ok(if is_own { opener.as_declared(member)? } else { member }.array)
        })
    }

    fn as_declared(&self, mut member: Member) -> Result<Member> {
        let Array { fill, meaning, dtype, .. } = &mut member.array;
        if self.decl.absent == Absent::Error {
            *fill = None;
        }
        if let Some(marker) = &self.decl.missing_value {
            let (element, name) = (dtype.element, &member.name);
            let marker = marker.with(|marker| {
                let marker = marker.number()?;
                ensure!(
                    marker.stored_as(element).is_some(),
                    "{name} holds {element}, which cannot be {marker}"
                );
                Ok(marker)
            })?;
            meaning.markers.value.extend(Some(marker).filter(|marker| !marker.as_f64().is_nan()));
            meaning.markers.by.insert(0, MISSING_VALUE);
        }
        Ok(member)
    }

    /// Does `work` again if it fails on a file that was caught half written. One that has never
    /// been sound is not waited for, so that bad input is refused at once.
    fn at_rest<T>(&self, visit: Visit, work: impl Fn(&Store) -> Result<T>) -> Result<(T, Arc<Watch>)> {
        retrying(|| {
            let watch = Arc::default();
            match contain_panic(|| work(&self.store.watched_by(&watch))) {
                Ok(done) => Ok((done, watch)),
                Err(error)
                    if (visit != Visit::First && watch.saw_a_change_under_way())
                        || watch.has_changed_locally(&self.store) =>
                {
                    Err(error.of_kind(ErrorKind::Changing))
                }
                Err(error) => Err(error),
            }
        })
    }

    fn raw_member(&self, input: &Input, store: &Store, visit: Visit) -> Result<Member> {
        let raw = raw::Raw::new(&self.decl)?;
        match input {
            Input::Pattern(number) => {
                raw.chunk_files(&self.decl.path.as_slice()[*number], self.access(store), visit)
            }
            Input::File(file) => Ok(Member {
                name: file.to_string(),
                dataset: String::new(),
                array: raw.whole_file(file, store, visit)?,
            }),
        }
    }

    fn access<'a>(&'a self, store: &'a Store) -> Access<'a> {
        Access { store, folder: &self.folder, options: &self.options, allow: &self.decl.allow }
    }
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
            let lacks = || format!("{file} has no array {dataset:?}");
            let is_glob = dataset.contains(glob::WILDCARDS);
            let mut matches =
                if is_glob { container.names_matching(&Pattern::new(dataset)?)? } else { Vec::new() };
            glob::sort_naturally(&mut matches);
            if matches.is_empty() {
                let names = container.names().context(lacks)?;
                let cure = if names == [""] {
                    "it is one array, so remove `dataset`".into()
                } else {
                    suggest(dataset, names.iter().map(String::as_str))
                };
                return Err(Error::new(lacks()).cure(cure));
            }
            for name in matches {
                members.extend(member(&name)?);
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
    let (store, options) =
        (Store::new(&Shared::new(crate::machine::available_memory() / 4)), RemoteOptions::default());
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
    let mut array = container.array(dataset).map_err(named)?;
    array.iter_mut().for_each(Array::read_conventions);
    Ok(array.map(|array| Member { name, dataset: dataset.into(), array }))
}
