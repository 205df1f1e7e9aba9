//! Reference files: what they point at, and what they may not.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use arrayfs::Result;
use arrayfs::source::{Array, Chunk, Container, kerchunk};
use arrayfs::store::{Location, RemoteOptions, Shared, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::remote::assert_mentions;
use crate::remote::server::{Reply, Server};

/// Version 0 references to an array `a` with these chunks, of two bytes each, and one more.
fn references(chunks: &[Value]) -> Value {
    let zarray = json!({"zarr_format": 2, "shape": [2 * chunks.len() + 2], "chunks": [2], "dtype": "|u1"});
    let mut references = json!({"a/.zarray": zarray.to_string(), "a/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}});
    for (number, chunk) in chunks.iter().enumerate() {
        references[format!("a/{number}")] = chunk.clone();
    }
    references
}

fn open_at(path: &str, base: &Path, allow: &[&str]) -> Result<Array> {
    let options = RemoteOptions::default();
    let file = Store::new(&Shared::new(1 << 20)).stat(&Location::parse(path, base, &options)?)?.unwrap();
    let allow: Vec<_> = allow.iter().map(ToString::to_string).collect();
    let container = kerchunk::open(&file, &allow, base, &options)?;
    assert_eq!(container.names()?, ["a"]);
    Ok(container.array("a")?.unwrap())
}

/// The references go in `own`, which has a neighbour `owner`.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        let top = TempDir::new().unwrap();
        for (name, bytes) in [("own/blob", "abcdef"), ("own/pair", "gh"), ("owner/blob", "uvwxyz")] {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        symlink("../owner", top.path().join("own/link")).unwrap();
        Self(top)
    }

    fn open(&self, references: &Value, allow: &[&str]) -> Result<Array> {
        fs::write(self.0.path().join("own/refs.json"), references.to_string()).unwrap();
        open_at("own/refs.json", self.0.path(), allow)
    }
}

fn chunk(array: &Array, number: u64) -> Result<String> {
    let bytes = match array.chunks.locate(&[number])? {
        Chunk::Inline(bytes) => bytes.to_vec(),
        Chunk::Part { object, bytes, .. } => object.read(bytes.start, bytes.end - bytes.start)?,
        Chunk::Absent | Chunk::AbsentFrom { .. } => b"absent".into(),
        Chunk::File(file) => panic!("the absence of {file} would pass for fill"),
    };
    Ok(String::from_utf8(bytes).unwrap())
}

fn refusal(opened: Result<Array>) -> String {
    opened.err().expect("it should be refused").to_string()
}

#[test]
fn every_kind_of_reference_reads() {
    let folders = Folders::new();
    let absolute = format!("file://{}/own/blob", folders.0.path().display());
    let chunks = |blob| {
        [json!("hi"), json!("base64:b2s="), json!([blob, 1, 2]), json!([absolute, 4, 2]), json!(["pair"])]
    };
    let version_1 =
        json!({"version": 1, "refs": references(&chunks("{{ u }}ob")), "gen": [], "templates": {"u": "bl"}});
    for references in [references(&chunks("blob")), version_1] {
        let array = folders.open(&references, &[]).unwrap();
        let read: Vec<_> = (0..6).map(|number| chunk(&array, number).unwrap()).collect();
        assert_eq!(read, ["hi", "ok", "bc", "ef", "gh", "absent"]);
        assert_eq!(array.dims, [Some("x".into())]);
        assert!(array.read_only.is_some());
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let folders = Folders::new();
    for (references, word) in [
        (json!({"version": 2}), "versions 0 and 1"),
        (json!({"version": 1, "gen": [{"key": "a/{{i}}"}]}), "gen"),
        (json!({"a/zarr.json": "{}"}), "version 3"),
        (references(&[json!(["{{f(c='x')}}"])]), "arguments"),
        (references(&[json!(["{{u}}"])]), "no template"),
        (references(&[json!(["blob", u64::MAX, 2])]), "a/0"),
        (references(&[json!("base64:?")]), "base64"),
        (references(&[json!(["blob", 5, 2])]), "6 bytes"),
        (references(&[json!(["gone"])]), "gone"),
    ] {
        assert_mentions(&refusal(folders.open(&references, &[])), &[word]);
    }
}

#[test]
fn local_files_elsewhere_must_be_allowed() {
    let folders = Folders::new();
    for path in ["../owner/blob", "link/blob", folders.0.path().join("owner/blob").to_str().unwrap()] {
        let references = references(&[json!([path, 0, 2])]);
        assert_mentions(&refusal(folders.open(&references, &["own"])), &["owner/blob", "`allow`"]);
        for allowed in ["owner", "own/link/", "."] {
            assert_eq!(chunk(&folders.open(&references, &[allowed]).unwrap(), 0).unwrap(), "uv");
        }
    }
}

#[test]
fn a_url_prefix_allows_whole_segments_at_one_origin() {
    let server = Server::start(|request| match &*request.path {
        "/data/blob" => Some(Reply::ranged(request, b"abcdef")),
        _ => Some(Reply::new(404, "")),
    });
    let (folders, url) = (Folders::new(), &server.url);
    let open = |target: &str| folders.open(&references(&[json!([target, 2, 2])]), &[&format!("{url}/data")]);
    let elsewhere =
        ["/database/blob", "/data/../blob", "/data/%2e%2e/blob", "/data/..%2fblob", "@127.0.0.1:1/data/blob"];
    for rest in elsewhere {
        let message = refusal(open(&format!("{url}{rest}?hunter2")));
        assert!(message.contains("`allow`") && !message.contains("hunter2"), "{message}");
    }
    let (present, missing) = (open(&format!("{url}/data/blob")), open(&format!("{url}/data/gone")));
    assert!(server.requests().is_empty(), "mounting asked for data");
    assert_eq!(chunk(&present.unwrap(), 0).unwrap(), "cd");
    assert_mentions(&chunk(&missing.unwrap(), 0).unwrap_err().to_string(), &["no file", "/data/gone"]);
}

#[test]
fn remote_references_reach_their_own_folder_and_no_local_file() {
    let folders = Folders::new();
    let open = |target: &str| {
        let references = references(&[json!([target, 0, 2])]).to_string();
        let server = Server::start(move |request| match (&*request.path, &*request.query) {
            ("/own/refs.json", "key") => Some(Reply::ranged(request, references.as_bytes())),
            ("/own/blob", "key") => Some(Reply::ranged(request, b"remote")),
            _ => Some(Reply::new(403, "")),
        });
        open_at(&format!("{}/own/refs.json?key", server.url), folders.0.path(), &["."])
    };
    assert_eq!(chunk(&open("blob").unwrap(), 0).unwrap(), "re");
    assert_mentions(&refusal(open("../blob")), &["`allow`"]);
    let local = folders.0.path().join("own/blob").display().to_string();
    for target in [format!("file://{local}"), local] {
        assert_mentions(&refusal(open(&target)), &["local"]);
    }
}
