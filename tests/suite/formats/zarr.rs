//! Zarr, from the stores in `zarr_stores.json`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::Folder;
use arrayfs::Result;
use arrayfs::dtype::{DType, Element};
use arrayfs::source::zarr::{self, Zarr};
use arrayfs::source::{Array, Container};
use arrayfs::store::{Location, RemoteOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_fails, decode, elements, fixture, local, mutated, served, store};
use crate::remote::server::{Reply, Server};

#[derive(Deserialize)]
struct Bundle {
    arrays: BTreeMap<String, Summary>,
    /// Metadata as JSON, and chunks as base64.
    files: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Summary {
    dtype: String,
    shape: Vec<u64>,
    crc32: u32,
}

static BUNDLE: LazyLock<Bundle> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(fixture("zarr_stores.json")).unwrap()).unwrap());

fn content(path: &str) -> Option<Vec<u8>> {
    let file = BUNDLE.files.get(path)?;
    Some(file.as_str().map_or_else(|| file.to_string().into(), |text| BASE64_STANDARD.decode(text).unwrap()))
}

fn files_of(folder: &str) -> impl Iterator<Item = &'static str> {
    let prefix = format!("{folder}/");
    BUNDLE.files.keys().map(String::as_str).filter(move |path| path.starts_with(&prefix))
}

fn summary(array: &Array) -> Summary {
    let (dtype, shape) = (DType::little(array.dtype.element).to_string(), array.grid.shape());
    Summary { dtype, shape, crc32: libdeflater::crc32(&elements(array).unwrap()) }
}

fn open_url(server: &Server, path: &str) -> Zarr {
    let location = Location::parse(&format!("{}/{path}", server.url), "".as_ref(), &RemoteOptions::default());
    zarr::open(&store(), &location.unwrap()).unwrap().unwrap()
}

fn serve_bundle() -> Server {
    Server::start(|request| {
        let file = content(&request.path[1..]);
        Some(file.map_or_else(|| Reply::new(404, ""), |file| Reply::ranged(request, &file)))
    })
}

/// A copy on disk of a store, or of an array within one.
struct Unpacked {
    top: TempDir,
    folder: PathBuf,
}

impl Unpacked {
    fn new(folder: &str) -> Self {
        let top = TempDir::new().unwrap();
        let unpacked = Self { folder: top.path().join(folder), top };
        files_of(folder).for_each(|path| unpacked.write(path, &content(path).unwrap()));
        unpacked
    }

    fn write(&self, path: &str, bytes: &[u8]) {
        let path = self.top.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The array whose metadata is at `path`, with these fields replaced.
    fn edited(path: &str, fields: Value) -> Self {
        let (unpacked, mut metadata) =
            (Self::new(path.rsplit_once('/').unwrap().0), BUNDLE.files[path].clone());
        metadata.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        unpacked.write(path, metadata.to_string().as_bytes());
        unpacked
    }

    fn open(&self, name: &str) -> Result<Zarr> {
        Ok(zarr::open(&store(), &local(&self.folder.join(name)))?.unwrap())
    }

    fn array(&self) -> Result<Array> {
        self.open("")?.array("")?.ok_or_else(|| arrayfs::err!("it is a group"))
    }
}

#[test]
fn every_array_is_listed_and_read_as_its_writer_reads_it() {
    let (server, mut read) = (serve_bundle(), 0);
    for store in ["v2.zarr", "v3.zarr", "tensorstore.zarr"] {
        let unpacked = Unpacked::new(store);
        let (local, remote) = (unpacked.open("").unwrap(), open_url(&server, store));
        for name in local.names().unwrap() {
            for group in [&local, &remote] {
                let array = group.array(&name).unwrap().unwrap();
                assert_eq!(summary(&array), BUNDLE.arrays[&format!("{store}/{name}")], "{name} in {store}");
            }
            read += 1;
        }
    }
    assert_eq!(read, BUNDLE.arrays.len());
}

#[test]
fn every_array_is_served_whole_and_in_part() {
    for (path, expected) in &BUNDLE.arrays {
        let (unpacked, size) = (Unpacked::new(path), expected.dtype.parse::<DType>().unwrap().size());
        let whole = served(&unpacked.folder, "", "...");
        assert_eq!(libdeflater::crc32(&whole), expected.crc32, "{path}");
        if let Some(&rows) = expected.shape.first() {
            let row_len = size * expected.shape[1..].iter().product::<u64>() as usize;
            let part = served(&unpacked.folder, "", &format!("{}:", rows / 2));
            assert!(part == whole[rows as usize / 2 * row_len..], "{path}");
        }
    }
}

#[test]
fn lossless_codecs_write_what_they_read() {
    let mut refused = Vec::new();
    for name in BUNDLE.arrays.keys() {
        let unpacked = Unpacked::new(name);
        let array = unpacked.array().unwrap();
        let (codecs, chunk) = (&array.codecs, decode(&array, &vec![0; array.dims.len()]).unwrap());
        if codecs.check_lossless().is_err() {
            refused.push(name.rsplit('/').next().unwrap());
            continue;
        }
        let (mut again, mut workspace) = (vec![0; chunk.len()], vec![0; codecs.workspace(chunk.len())]);
        codecs.decode(&codecs.encode(&chunk).unwrap(), 0, None, &mut workspace, &mut again).unwrap();
        assert!(again == chunk, "{name}");
    }
    let lossy = "lzma_alone thin_zfpy zfpy bitround delta float_delta float_scale_offset quantize scale_offset filters";
    assert_eq!(refused.join(" "), lossy);
}

#[test]
fn only_metadata_makes_an_array() {
    let unpacked = Unpacked::new("v3.zarr");
    assert!(zarr::open(&store(), &local(unpacked.top.path())).unwrap().is_none());
    for name in ["", "image", "absent", "plain/c", "../v3.zarr/plain"] {
        assert!(unpacked.open("").unwrap().array(name).unwrap().is_none(), "{name}");
    }
    assert_eq!(unpacked.open("plain").unwrap().names().unwrap(), [""]);
}

#[test]
fn a_local_group_trusts_its_folders_over_consolidated_metadata() {
    let unpacked = Unpacked::new("v3.zarr");
    fs::remove_dir_all(unpacked.folder.join("plain")).unwrap();
    fs::rename(unpacked.folder.join("scalar"), unpacked.folder.join("plain")).unwrap();
    std::os::unix::fs::symlink("..", unpacked.folder.join("image/cycle")).unwrap();
    let group = unpacked.open("").unwrap();
    assert_eq!(summary(&group.array("plain").unwrap().unwrap()), BUNDLE.arrays["v3.zarr/scalar"]);
    assert!(group.names().unwrap().iter().all(|name| name != "scalar" && !name.contains("cycle")));
}

#[test]
fn consolidated_metadata_is_all_that_a_remote_group_fetches() {
    for (store, requests) in [("v3.zarr", 1), ("v2.zarr", 3)] {
        let server = serve_bundle();
        let group = open_url(&server, store);
        let names = group.names().unwrap();
        assert_eq!(names, Unpacked::new(store).open("").unwrap().names().unwrap());
        assert!(names.iter().all(|name| group.array(name).unwrap().is_some()));
        assert_eq!(server.requests().len(), requests, "{:?}", server.requests());
    }
}

#[test]
fn axes_and_missing_markers_are_found() {
    let dims = |array: &Array| serde_json::to_value(&array.dims).unwrap();
    let marker = |array: &Array| array.attributes["_FillValue"].value.as_f64().unwrap();
    let array = Unpacked::new("v2.zarr/xarray").array().unwrap();
    assert_eq!((dims(&array), marker(&array)), (json!(["time"]), f64::from(0.1f32)));
    assert!(array.attributes.keys().eq(["_FillValue", "units", "valid_max"]));
    let array = Unpacked::new("v3.zarr/xarray").array().unwrap();
    assert_eq!((dims(&array), marker(&array)), (json!(["time", null]), -9999.5));
    let array = Unpacked::edited("v2.zarr/xarray/.zarray", json!({"fill_value": null})).array().unwrap();
    assert!(!array.attributes.contains_key("_FillValue"));
    assert!(Unpacked::new("v3.zarr/plain").array().unwrap().attributes.is_empty());
    for unpacked in ["v2.zarr", "v3.zarr"].map(Unpacked::new) {
        for (opened, name) in [("", "image/0"), ("image", "0"), ("image/0", "")] {
            assert_eq!(
                dims(&unpacked.open(opened).unwrap().array(name).unwrap().unwrap()),
                json!(["y", "x"])
            );
        }
    }
}

#[test]
fn nczarr_gives_axes_and_the_types_of_attributes() {
    let unpacked = Unpacked::new("v2.zarr/codec/gzip");
    let zattrs = json!({
        "scale_factor": 0.1,
        "_nczarr_array": {"dimension_references": ["/y", "/group/x"]},
        "_nczarr_attr": {"types": {"scale_factor": "<f4"}},
    });
    unpacked.write("v2.zarr/codec/gzip/.zattrs", zattrs.to_string().as_bytes());
    let Array { dims, attributes, .. } = unpacked.array().unwrap();
    assert_eq!(dims, [Some("y".into()), Some("x".into())]);
    let scale = &attributes["scale_factor"];
    assert_eq!(
        (attributes.len(), scale.value.as_f64(), scale.element),
        (1, Some(0.1f32.into()), Some(Element::F32))
    );
}

#[test]
fn nested_keys_are_found_without_a_separator() {
    let unpacked = Unpacked::edited("v2.zarr/layout/nested/.zarray", json!({"dimension_separator": null}));
    assert_eq!(summary(&unpacked.array().unwrap()), BUNDLE.arrays["v2.zarr/layout/nested"]);
}

fn rectilinear(chunk_shapes: Value) -> Value {
    json!({"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": chunk_shapes}})
}

#[test]
fn rectilinear_chunks_have_their_own_sizes() {
    let grid = rectilinear(json!([[[1, 2], 2, [5, 1u64 << 60]], [2, 2]]));
    let fields = json!({"shape": [4, 3], "chunk_grid": grid, "codecs": ["bytes"], "fill_value": 9});
    let unpacked = Unpacked::edited("v3.zarr/image/0/zarr.json", fields);
    unpacked.write("v3.zarr/image/0/c/0/0", &[1, 2]);
    unpacked.write("v3.zarr/image/0/c/2/1", &[3, 4, 5, 6]);
    assert_eq!(elements(&unpacked.array().unwrap()).unwrap(), [1, 2, 9, 9, 9, 9, 9, 9, 3, 9, 9, 5]);
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let (v2, v3) = ("v2.zarr/xarray/.zarray", "v3.zarr/plain/zarr.json");
    let shard = &BUNDLE.files["v3.zarr/sharded/zarr.json"]["codecs"][0];
    let transpose = |order| json!({"name": "transpose", "configuration": {"order": order}});
    let cases = [
        (v2, json!({"compressor": {"id": "homemade"}}), "homemade"),
        (v2, json!({"compressor": {"id": "lzma", "format": 3}}), "lzma"),
        (v2, json!({"dtype": "<U3"}), "<U3"),
        (v2, json!({"dtype": [["x", "<f4"]]}), "structured"),
        (v2, json!({"chunks": [0]}), "chunk size"),
        (v2, json!({"shape": [1u64 << 62]}), "2^63"),
        (v3, json!({"data_type": "string"}), "string"),
        (v3, json!({"fill_value": 40000}), "40000"),
        (v3, json!({"storage_transformers": [{"name": "mirror"}]}), "mirror"),
        (v3, json!({"homemade": {"must_understand": true}}), "homemade"),
        (v3, json!({"chunk_key_encoding": "homemade"}), "homemade"),
        (v3, json!({"chunk_grid": rectilinear(json!([[3, 5], 6]))}), "overhangs"),
        (v3, json!({"codecs": ["packbits"]}), "packbits"),
        (v3, json!({"codecs": [shard, "gzip"]}), "gzip"),
        (v3, json!({"codecs": ["numcodecs.delta", shard]}), "delta"),
        (v3, json!({"codecs": [transpose([1, 0]), shard]}), "do not divide"),
        (v3, json!({"codecs": [transpose([1, 1]), "bytes"]}), "[1,1]"),
    ];
    for (path, fields, word) in cases {
        assert_fails(Unpacked::edited(path, fields).array(), &[path.rsplit_once('/').unwrap().0, word]);
    }
    assert!(Unpacked::edited(v3, json!({"homemade": {"must_understand": false}})).array().is_ok());
}

#[test]
fn a_shards_index_is_read_once() {
    for (name, requests_a_shard) in [("v3.zarr/sharded", 2), ("tensorstore.zarr/index_first", 1)] {
        let unpacked = Unpacked::new(name);
        let array = unpacked.array().unwrap();
        assert!(array.read_only.is_some() && array.chunks.is_packed());
        let requests = &array.anchor.store().stats().source_requests;
        let before = requests.get();
        for row in [0, 1, 0] {
            array.chunks.locate(&[row, 2, 0][..array.dims.len()]).unwrap();
        }
        assert_eq!(requests.get() - before, requests_a_shard);
    }
}

#[test]
fn a_damaged_shard_fails_alone_and_heals() {
    let (unpacked, shard) = (Unpacked::new("v3.zarr/sharded"), "v3.zarr/sharded/c/0/1");
    let (array, sound) = (unpacked.array().unwrap(), content(shard).unwrap());
    for (bytes, word) in [(&sound[..sound.len() - 1], "checksum"), (&[], "cut short")] {
        unpacked.write(shard, bytes);
        assert_fails(decode(&array, &[0, 2]), &[shard, word]);
        decode(&array, &[3, 3]).unwrap();
    }
    unpacked.write(shard, &sound);
    assert_eq!(summary(&array), BUNDLE.arrays["v3.zarr/sharded"]);
}

#[test]
fn the_shards_of_a_store_that_has_gone_are_not_absent() {
    let unpacked = Unpacked::new("v3.zarr/sharded");
    let (folder, moved) = (Folder::new(), unpacked.top.path().join("moved"));
    let tree = folder.tree(&format!("sources.a.path = {:?}", unpacked.folder));
    let file = tree.open("a.bin").unwrap();
    fs::rename(&unpacked.folder, &moved).unwrap();
    assert_fails(tree.read(&file, 0..file.size()), &["does not exist"]);
    fs::rename(moved, &unpacked.folder).unwrap();
    assert!(
        tree.read(&file, 0..file.size()).unwrap().into_vec() == elements(&unpacked.array().unwrap()).unwrap()
    );
}

/// Replaces one value, at any depth, with one that is extreme or of another kind.
fn mutate_json(rng: &mut Rng, json: &mut Value) {
    let within = match json {
        Value::Array(items) => rng.choice(items),
        Value::Object(fields) => rng.choice(fields.values_mut()),
        _ => None,
    };
    match within {
        Some(within) if rng.u8(..8) > 0 => mutate_json(rng, within),
        _ => {
            let values =
                json!([null, 0, 1, 3, -1, 1.5, 1u64 << 32, i64::MAX, u64::MAX, "", "<f8", [], [0], {}]);
            *json = rng.choice(values.as_array().unwrap()).unwrap().clone();
        }
    }
}

#[test]
fn mutated_stores_never_panic() {
    let (rng, mut read, mut refused) = (&mut Rng::with_seed(1), 0, 0);
    for name in
        BUNDLE.arrays.keys().filter(|name| BUNDLE.arrays[*name].shape.iter().product::<u64>() < 20_000)
    {
        let (unpacked, files) = (Unpacked::new(name), Vec::from_iter(files_of(name)));
        for _ in 0..80 {
            let path = *rng.choice(&files).unwrap();
            let (mut json, sound) = (BUNDLE.files[path].clone(), content(path).unwrap());
            let bytes = if json.is_string() || rng.u8(..8) == 0 {
                mutated(rng, &sound)
            } else {
                mutate_json(rng, &mut json);
                json.to_string().into()
            };
            unpacked.write(path, &bytes);
            let outcome = unpacked.array().and_then(|array| elements(&array));
            *if outcome.is_ok() { &mut read } else { &mut refused } += 1;
            unpacked.write(path, &sound);
        }
    }
    assert!(read > 500 && refused > 500, "{read} were read and {refused} refused");
}
