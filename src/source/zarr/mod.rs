//! Zarr, versions 2 and 3. This file finds the metadata of a hierarchy's arrays and groups.

mod attributes;
mod codecs;
mod fill;
mod json;
mod keys;
mod shard;
mod v2;
mod v3;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::json::parse as parse_json;
pub use self::keys::Keys;
use super::{Array, ChunkIndex, Container};
use crate::error::{Context, ErrorKind};
use crate::store::{Location, Object, Observation, Store};
use crate::{Result, ensure};

const MAX_DOCUMENT_LEN: u64 = 256 << 20;
const MAX_GROUPS: usize = 100_000;

/// An array, or a group with all that lies beneath it.
pub struct Zarr {
    store: Store,
    folder: Location,
    version: Version,
    root: Node,
    /// The copy of all the metadata that a remote group may hold. It saves requests, and lists a
    /// store that cannot list itself. It may also be out of date, so local groups do without it.
    consolidated: Option<(Object, Map<String, Value>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    V2,
    V3,
}

#[derive(Clone)]
enum Node {
    Array(Document),
    /// With its `zarr.json`, in version 3.
    Group(Option<Document>),
}

/// Metadata, and the file that it came from.
#[derive(Clone)]
struct Document {
    file: Object,
    json: Arc<Value>,
}

/// The array or group in `folder`, or `None` if no Zarr metadata is there.
pub fn open(store: &Store, folder: &Location) -> Result<Option<Zarr>> {
    // Without the right to list a bucket, each name that is tried in vain is refused.
    let mut denial = None;
    let mut read = |key| match read_json(store, &folder.join(key)) {
        Err(error) if error.kind() == ErrorKind::Denied => {
            denial.get_or_insert(error);
            Ok(None)
        }
        other => other,
    };
    let found = |version, root, consolidated| {
        Ok(Some(Zarr { store: store.clone(), folder: folder.clone(), version, root, consolidated }))
    };
    if let Some((file, mut json)) = read("zarr.json")? {
        let consolidated = take_members(&mut json, "/consolidated_metadata/metadata");
        let consolidated = consolidated.filter(|_| folder.is_remote()).map(|members| (file.clone(), members));
        return found(Version::V3, Node::of_v3(Document::new(file, json)), consolidated);
    }
    if let Some((file, json)) = read(".zarray")? {
        return found(Version::V2, Node::Array(Document::new(file, json)), None);
    }
    if folder.is_remote()
        && let Some((file, mut json)) = read(".zmetadata")?
    {
        return found(
            Version::V2,
            Node::Group(None),
            take_members(&mut json, "/metadata").map(|members| (file, members)),
        );
    }
    match (store.stat(&folder.join(".zgroup")), denial) {
        (Ok(Some(_)), _) => found(Version::V2, Node::Group(None), None),
        (_, Some(denial)) => Err(denial),
        (absent, None) => absent.map(|_| None),
    }
}

/// The version 2 array with this `.zarray` and `.zattrs` (or null), whose chunks lie elsewhere
/// than in a folder. `chunks` makes their index from the form of their keys.
pub fn array_v2<C: ChunkIndex + 'static>(
    anchor: &Object,
    zarray: &Value,
    zattrs: &Value,
    chunks: impl FnOnce(Keys) -> C,
) -> Result<Array> {
    let metadata = v2::Metadata::parse(zarray)?;
    let keys = metadata.keys()?;
    metadata.array(anchor, zattrs, |_| chunks(keys))
}

impl Container for Zarr {
    fn names(&self) -> Result<Vec<String>> {
        let mut names = match (&self.root, &self.consolidated) {
            (Node::Array(_), _) => vec![String::new()],
            (Node::Group(_), None) => self.walk()?,
            (Node::Group(_), Some((_, members))) => {
                let name = |(key, json): (&String, &Value)| match self.version {
                    Version::V2 => key.strip_suffix(".zarray").map(|name| name.trim_matches('/').into()),
                    Version::V3 => (json["node_type"] == "array").then(|| key.trim_matches('/').into()),
                };
                members.iter().filter_map(name).collect()
            }
        };
        super::glob::sort_naturally(&mut names);
        Ok(names)
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let name = name.trim_matches('/');
        let node = match &self.root {
            root if name.is_empty() => Some(root.clone()),
            Node::Group(_) if name.split('/').all(|part| part != "..") => self.node(name)?,
            _ => None,
        };
        let Some(Node::Array(Document { file, json })) = node else { return Ok(None) };
        let folder = if name.is_empty() { self.folder.clone() } else { self.folder.join(name) };
        let (mut array, zattrs) = match self.version {
            Version::V2 => {
                let zattrs = self.document(name, ".zattrs")?;
                let attributes = zattrs.as_ref().map(|document| document.json.clone()).unwrap_or_default();
                let absent = || Observation::of_content(&folder.join(".zattrs"), None);
                let seen = match zattrs {
                    Some(document) => (!document.file.is_same(&file)).then(|| document.file.observation()),
                    None => file.location().name().eq(".zarray").then(absent),
                };
                (v2::array(&file, &json, &attributes, &folder).context(|| &folder)?, seen)
            }
            Version::V3 => (v3::array(&file, &json, &folder).context(|| &folder)?, None),
        };
        array.described_by.extend(zattrs);
        // Writers replace the metadata file as a matter of course, so the array is its folder.
        let own = if folder.is_remote() { None } else { self.store.stat(&folder)? };
        array.identities = Vec::from_iter(own.iter().map(|folder| folder.stamp().identity));
        array.described_by.extend(own.iter().map(Object::observation));
        let rank = array.dims.len();
        if (2..=5).contains(&rank) && array.dims.iter().all(Option::is_none) {
            array.dims = self.image_axes(name, rank).unwrap_or(array.dims);
        }
        Ok(Some(array))
    }

    /// What lies above may be out of reach, so failing to read it is no error.
    fn parent(&self) -> Option<(Location, Box<dyn Container>)> {
        let name = self.folder.name();
        let folder = self.folder.parent().filter(|_| !name.is_empty() && !name.ends_with(".zarr"))?;
        let group = open(&self.store, &folder).ok()??;
        matches!(group.root, Node::Group(_)).then(|| (folder, Box::new(group) as _))
    }
}

impl Zarr {
    /// The metadata file `name` of the node at `path`.
    fn document(&self, path: &str, name: &str) -> Result<Option<Document>> {
        let key_of = |name: &str| if path.is_empty() { name.into() } else { format!("{path}/{name}") };
        let key = key_of(name);
        if let Some((file, members)) = &self.consolidated {
            if let Some(json) = members.get(if self.version == Version::V2 { key.as_str() } else { path }) {
                return Ok(Some(Document::new(file.clone(), json.clone())));
            }
            // A node that was consolidated has no file that was left out.
            if [".zarray", ".zgroup"].iter().any(|kind| members.contains_key(&key_of(kind))) {
                return Ok(None);
            }
        }
        match read_json(&self.store, &self.folder.join(&key)) {
            Err(error) if error.kind() == ErrorKind::Denied && self.denies_what_is_absent() => {
                self.store.watch().inspect(|watch| watch.saw(&self.folder.join(&key), None));
                Ok(None)
            }
            read => Ok(read?.map(|(file, json)| Document::new(file, json))),
        }
    }

    /// Asks for the other version's metadata, which is not there. If that is found to be absent,
    /// a refusal is a real one, and may hide attributes that change what the values mean.
    fn denies_what_is_absent(&self) -> bool {
        let absent = self.folder.join(if self.version == Version::V2 { "zarr.json" } else { ".zarray" });
        self.store.stat(&absent).is_err_and(|error| error.kind() == ErrorKind::Denied)
    }

    fn node(&self, path: &str) -> Result<Option<Node>> {
        if self.version == Version::V3 {
            return Ok(self.document(path, "zarr.json")?.map(Node::of_v3));
        }
        match self.document(path, ".zarray")? {
            Some(document) => Ok(Some(Node::Array(document))),
            None => Ok(self.document(path, ".zgroup")?.map(|_| Node::Group(None))),
        }
    }

    /// The document that holds the attributes of the node at `path`, or null.
    fn attributes(&self, path: &str) -> Result<Arc<Value>> {
        let document = match &self.root {
            Node::Group(Some(root)) if path.is_empty() => Some(root.clone()),
            _ => self.document(path, self.version.attributes_file())?,
        };
        Ok(document.map(|document| document.json).unwrap_or_default())
    }

    fn walk(&self) -> Result<Vec<String>> {
        let (mut names, mut groups) = (Vec::new(), vec![(String::new(), Vec::new())]);
        let mut visits = 0..MAX_GROUPS;
        while let Some((prefix, mut trail)) = groups.pop() {
            let folder = self.folder.join(&prefix);
            ensure!(
                visits.next().is_some(),
                "{} has more than {MAX_GROUPS} groups, counting links",
                self.folder
            );
            // Symbolic links may lead back to a group.
            if let Some(path) = folder.as_local() {
                let real = path.canonicalize().context(|| &folder)?;
                if trail.contains(&real) {
                    continue;
                }
                trail.push(real);
            }
            for entry in self.store.list(&folder)?.into_iter().filter(|entry| entry.is_folder) {
                let path = format!("{prefix}{}", entry.name);
                match self.node(&path) {
                    Ok(None) => {}
                    Ok(Some(Node::Group(_))) => groups.push((path + "/", trail.clone())),
                    // Damaged metadata is reported by `array`, and hides none of its neighbours.
                    Ok(Some(Node::Array(_))) | Err(_) => names.push(path),
                }
            }
        }
        Ok(names)
    }

    /// The axes of an OME-Zarr image, which a group above its arrays names. That group may lie
    /// outside what was opened, and out of reach, so failing to read it is no error.
    fn image_axes(&self, name: &str, rank: usize) -> Option<Vec<Option<String>>> {
        let levels = if self.folder.is_remote() { 1 } else { 2 };
        let (mut within, mut folder, mut below) = (name, self.folder.clone(), Vec::new());
        for _ in 0..levels {
            let group = if !within.is_empty() {
                let (parent, child) = within.rsplit_once('/').unwrap_or(("", within));
                below.insert(0, child.to_owned());
                within = parent;
                self.attributes(within).ok()?
            } else if folder.name().ends_with(".zarr") {
                return None;
            } else {
                below.insert(0, folder.name());
                folder = folder.parent()?;
                let document = read_json(&self.store, &folder.join(self.version.attributes_file())).ok()?;
                document.map(|(_, json)| json.into()).unwrap_or_default()
            };
            let attributes = if self.version == Version::V2 { &group } else { &group["attributes"] };
            if let Some(axes) = attributes::image_axes(attributes, &below.join("/"), rank) {
                return Some(axes);
            }
        }
        None
    }
}

impl Version {
    fn attributes_file(self) -> &'static str {
        if self == Self::V2 { ".zattrs" } else { "zarr.json" }
    }
}

impl Node {
    fn of_v3(document: Document) -> Self {
        if document.json["node_type"] == "group" {
            Self::Group(Some(document))
        } else {
            Self::Array(document)
        }
    }
}

impl Document {
    fn new(file: Object, json: Value) -> Self {
        Self { file, json: json.into() }
    }
}

fn read_json(store: &Store, location: &Location) -> Result<Option<(Object, Value)>> {
    let Some((file, bytes)) = store.document(location, MAX_DOCUMENT_LEN)? else { return Ok(None) };
    Ok(Some((file, json::parse(&bytes).context(|| location)?)))
}

fn take_members(json: &mut Value, pointer: &str) -> Option<Map<String, Value>> {
    json.pointer_mut(pointer)?.as_object_mut().map(std::mem::take)
}
