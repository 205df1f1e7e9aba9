//! Kerchunk: a Zarr version 2 hierarchy in one JSON file, whose chunks are parts of other files.

mod references;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use self::references::{Reference, References};
use super::{Array, Chunk, ChunkIndex, Container, zarr};
use crate::error::Context;
use crate::store::{Allowed, Location, Object, RemoteOptions, Store};
use crate::{Result, ensure, err};

const MAX_FILE_LEN: u64 = 512 << 20;
const MAX_METADATA_LEN: u64 = 16 << 20;

struct Kerchunk {
    file: Object,
    references: Arc<References>,
    allowed: Allowed,
}

/// `allow` has the places beyond its own folder to which `file` may refer, relative to `base`.
pub fn open(
    file: &Object,
    allow: &[String],
    base: &Path,
    options: &RemoteOptions,
) -> Result<impl Container + use<>> {
    let (location, size) = (file.location(), file.size());
    ensure!(!file.is_folder(), "{location} is a folder, and references in Parquet are not supported");
    ensure!(size <= MAX_FILE_LEN, "{location} has {size} bytes, past the limit of {MAX_FILE_LEN}");
    let resident = &file.store().shared().resident;
    let _text = resident.charge(size, "its text").context(|| location)?;
    let references = References::parse(&file.read_unchanged(0, size)?, resident.empty_charge());
    let references = Arc::new(references.context(|| location)?);
    Ok(Kerchunk { file: file.clone(), references, allowed: Allowed::new(location, allow, base, options)? })
}

impl Container for Kerchunk {
    fn names(&self) -> Result<Vec<String>> {
        let folders = self.references.beneath("").filter_map(|(key, _)| key.strip_suffix(".zarray"));
        Ok(folders.map(|folder| folder.trim_end_matches('/').into()).collect())
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let name = name.trim_matches('/');
        let prefix = if name.is_empty() { String::new() } else { format!("{name}/") };
        if self.references.get(&format!("{prefix}.zarray")).is_none() {
            return Ok(None);
        }
        self.array_at(prefix).map(Some).context(|| self.file.location())
    }

    fn is_held_by_its_arrays(&self) -> bool {
        true
    }
}

impl Kerchunk {
    fn array_at(&self, prefix: String) -> Result<Array> {
        let keys = Keys { targets: self.targets(&prefix)?, references: self.references.clone(), prefix };
        let (zarray, zattrs) = (keys.json(".zarray")?, keys.json(".zattrs")?);
        let is_remote = keys.targets.values().any(|target| target.location.is_remote());
        let local = keys.targets.values().filter(|target| !target.location.is_remote());
        let identities =
            local.map(|target| Ok(target.object()?.stamp().identity)).collect::<Result<Vec<_>>>()?;
        let mut array = zarr::array_v2(&self.file, &zarray, &zattrs, |form| Chunks::new(form, keys))?;
        array.identities.extend(identities);
        array.remote |= is_remote;
        array.read_only = Some("it is made of kerchunk references");
        Ok(array)
    }

    /// The files to which one array refers. All must be allowed, and local ones must be complete.
    fn targets(&self, prefix: &str) -> Result<BTreeMap<usize, Target>> {
        let mut needed = BTreeMap::new();
        for (_, reference) in self.references.beneath(prefix) {
            if let Reference::Part { file, bytes } = reference {
                let end = needed.entry(*file).or_insert(0);
                *end = bytes.as_ref().map_or(0, |bytes| bytes.end).max(*end);
            }
        }
        let target = |(file, end)| {
            let location = self.allowed.resolve(&self.references.url(file)?)?;
            let target = Target { store: self.file.store().clone(), location, object: Mutex::default() };
            if target.location.is_remote() {
                target.store.note_unseen_files();
            } else {
                target.object()?.check_holds(0, end)?;
            }
            Ok((file, target))
        };
        needed.into_iter().map(target).collect()
    }
}

/// The keys of one array.
struct Keys {
    references: Arc<References>,
    prefix: String,
    targets: BTreeMap<usize, Target>,
}

struct Chunks {
    form: zarr::Keys,
    keys: Keys,
}

impl Chunks {
    /// The keys that there are decide their form, as files do.
    fn new(declared: zarr::Keys, keys: Keys) -> Self {
        let names = keys.references.beneath(&keys.prefix).map(|(key, _)| &key[keys.prefix.len()..]);
        let first = { names }.find(|name| name.starts_with(|c: char| c.is_ascii_digit()));
        let other = declared.with_other_separator();
        let is_contradicted = first.is_some_and(|name| name.contains(other.separator()));
        Self { form: if is_contradicted { other } else { declared }, keys }
    }
}

impl ChunkIndex for Chunks {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        self.keys.locate(&self.form.of(chunk))
    }

    fn file(&self, chunk: &[u64]) -> Option<Location> {
        match self.keys.reference(&self.form.of(chunk))? {
            Reference::Part { file, .. } => Some(self.keys.targets[file].location.clone()),
            Reference::Inline(_) => None,
        }
    }
}

impl Keys {
    fn reference(&self, key: &str) -> Option<&Reference> {
        self.references.get(&format!("{}{key}", self.prefix))
    }

    fn locate(&self, key: &str) -> Result<Chunk> {
        Ok(match self.reference(key) {
            None => Chunk::Absent,
            Some(Reference::Inline(bytes)) => Chunk::Inline(bytes.clone()),
            // Never `Chunk::File`, whose absence would mean fill.
            Some(Reference::Part { file, bytes }) => {
                let object = self.targets[file].object()?;
                let bytes = bytes.clone().unwrap_or(0..object.size());
                object.check_holds(0, bytes.end)?;
                Chunk::Part { object, bytes, skipped: 0 }
            }
        })
    }

    /// A metadata document, or null.
    fn json(&self, key: &str) -> Result<Value> {
        match self.locate(key)? {
            Chunk::Inline(bytes) => zarr::parse_json(&bytes),
            Chunk::Part { object, bytes, .. } => {
                let len = bytes.end - bytes.start;
                ensure!(
                    len <= MAX_METADATA_LEN,
                    "{key} has {len} bytes, past the limit of {MAX_METADATA_LEN}"
                );
                zarr::parse_json(&object.read(bytes.start, len)?)
            }
            _ => Ok(Value::Null),
        }
        .context(|| format!("{}{key}", self.prefix))
    }
}

/// A file that is referred to. It is looked up once, when first needed.
struct Target {
    store: Store,
    location: Location,
    object: Mutex<Option<Object>>,
}

impl Target {
    fn object(&self) -> Result<Object> {
        let mut object = self.object.lock();
        if object.is_none() {
            *object = self.store.stat(&self.location)?.filter(|object| !object.is_folder());
        }
        object.clone().ok_or_else(|| err!("there is no file {}, to which a chunk refers", self.location))
    }
}
