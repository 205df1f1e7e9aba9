//! Views of remote sources: what they fetch, and how they fail.

use std::fs;
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, SystemTime};

use arrayfs::error::ErrorKind;
use parking_lot::RwLock;
use serde_json::json;

use super::assert_mentions;
use super::server::{Reply, Request, Server};
use crate::support::{Files, Folder, bytes_of, counting, eventually};

/// Serves a folder's files, unless `fault` gives a status.
fn serve(folder: &Folder, fault: impl Fn(&Request) -> Option<u16> + Send + Sync + 'static) -> Server {
    let root = folder.path("");
    Server::start(move |request| {
        Some(match (fault(request), fs::read(root.join(&request.path[1..]))) {
            (None, Ok(file)) => Reply::ranged(request, &file),
            (status, _) => Reply::new(status.unwrap_or(404), ""),
        })
    })
}

#[test]
fn a_scan_asks_for_each_chunk_once() {
    let (folder, values) = (Folder::new(), counting(40 * 100 * 100));
    folder.write_zarr("a.zarr", &[40, 100, 100], &[4, 20, 50], &values);
    let server = serve(&folder, |_| None);
    let mount = folder.mount(&format!("sources.a.path = '{}/a.zarr'", server.url));
    assert_eq!(mount.values::<i32>("a.bin"), values);
    let chunks = server.requests().into_iter().filter(|request| request.path.ends_with(char::is_numeric));
    assert_eq!(chunks.map(|request| request.nth).collect::<Vec<_>>(), [0; 100]);
}

#[test]
fn neighbouring_chunks_share_requests() {
    for compressor in [json!({"id": "zstd"}), json!(null)] {
        let (folder, mut values) = (Folder::new(), counting(1024 * 64));
        let zarray = json!({"zarr_format": 2, "shape": [65536], "chunks": [64], "dtype": "<i4", "compressor": compressor});
        let (mut references, mut blob) = (json!({".zarray": zarray.to_string()}), Vec::new());
        for (number, chunk) in values.chunks(64).map(bytes_of).enumerate().filter(|(number, _)| *number != 7)
        {
            let stored =
                if compressor.is_null() { chunk.into() } else { zstd::bulk::compress(chunk, 1).unwrap() };
            blob.push(0);
            references[number.to_string()] = json!(["blob", blob.len(), stored.len()]);
            blob.extend(stored);
        }
        values[7 * 64..8 * 64].fill(0);
        folder.write("blob", blob);
        folder.write("a.json", references.to_string());
        let server = serve(&folder, |_| None);
        let tree = folder.tree(&format!("sources.a.path = '{}/a.json'", server.url));
        assert_eq!(tree.values::<i32>("a.bin"), values);
        assert!(server.requests().len() < 200, "{} requests for 1,024 chunks", server.requests().len());
        assert_eq!(tree.values::<i32>("a[::-3].bin"), Vec::from_iter(values.into_iter().rev().step_by(3)));
    }
}

#[test]
fn local_references_to_remote_data_are_fetched_side_by_side() {
    let (folder, together) = (Folder::new(), Barrier::new(8));
    let server = Server::start(move |request| {
        if request.nth == 1 {
            together.wait();
        }
        Some(Reply::ranged(request, &[request.path[1..].parse().unwrap()]))
    });
    let zarray = json!({"zarr_format": 2, "shape": [8], "chunks": [1], "dtype": "|u1"});
    let mut references = json!({".zarray": zarray.to_string()});
    (0..8).for_each(|n| references[n.to_string()] = json!([format!("{}/{n}", server.url), 0, 1]));
    folder.write("a.json", references.to_string());
    let config = format!("mount.threads = 1\nsources.a = {{ path = 'a.json', allow = ['{}'] }}", server.url);
    assert_eq!(folder.tree(&config).bytes("a.bin"), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(server.requests().len(), 16, "a timeout let the others through");
}

#[test]
fn local_references_to_remote_data_are_as_fresh_as_any_local_file() {
    let (folder, server) = (Folder::new(), Server::start(|request| Some(Reply::ranged(request, &[7, 8]))));
    let refer_to = |len: u64| {
        let zarray = json!({"zarr_format": 2, "shape": [len], "chunks": [len], "dtype": "|u1"});
        let references = json!({".zarray": zarray.to_string(), "0": [format!("{}/b", server.url), 0, len]});
        folder.write("a.json", references.to_string());
    };
    refer_to(1);
    let tree = folder.tree(&format!("sources.a = {{ path = 'a.json', allow = ['{}'] }}", server.url));
    assert_eq!(tree.bytes("a.bin"), [7]);
    refer_to(2);
    eventually(|| tree.json("a.json")["shape"] == json!([2]));
    assert_eq!(tree.bytes("a.bin"), [7, 8]);
}

#[test]
fn a_refused_chunk_is_an_error_that_keeps_the_secret() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[3, 2048], &[1, 2048], &counting(3 * 2048));
    fs::remove_file(folder.path("a.zarr/0.0")).unwrap();
    let server = serve(&folder, |request| {
        (request.query != "hunter2" || request.path.ends_with("2.0")).then_some(403)
    });
    let config = format!("sources.a.path = '{}/a.zarr?hunter2'", server.url);
    let mount = folder.mount(&config);
    assert_eq!(mount.values::<i32>("a[:2, 5].bin"), [-1, 2053]);
    assert_eq!(fs::read(mount.path("a[2].bin")).unwrap_err().raw_os_error(), Some(libc::EIO));
    assert_mentions(&mount.errors(), &["403", "a.zarr/2.0"]);

    let mut told = mount.errors() + &String::from_utf8(mount.read("a.json")).unwrap();
    for mistake in
        [config.replace("path", "paht"), config.replace("a.zarr", "b.zarr"), config.replace("2'", "2")]
    {
        told += &folder.refusal(&mistake);
    }
    let url = format!("{}/a.zarr/.zarray?hunter2", server.url);
    for keys in [format!("slice = '@{url}'"), format!("header = '{url}'")] {
        told += &folder.refusal(&format!("{config}\nviews.v = {{ source = 'a', {keys} }}"));
    }
    told += &String::from_utf8(folder.arrayfs(&["ls", "extra", &url]).stderr).unwrap();
    assert!(!told.contains("hunter2"), "{told}");
}

#[test]
fn a_slow_source_holds_up_no_other() {
    let (folder, values) = (Folder::new(), counting(256 * 1024));
    folder.write_zarr("a.zarr", &[256, 1024], &[1, 1024], &values);
    let (gate, (arrive, arrivals)) = (Arc::new(RwLock::new(())), mpsc::channel());
    let server_gate = gate.clone();
    let is_slow = |request: &Request| request.query == "slow" && request.path.ends_with(".0");
    let server = serve(&folder, move |request| {
        if is_slow(request) {
            let _ = arrive.send(());
            drop(server_gate.read());
        }
        None
    });
    let mount = folder.mount(&format!(
        "sources = {{ slow.path = '{0}/a.zarr?slow', quick.path = '{0}/a.zarr', local.path = 'a.zarr' }}",
        server.url
    ));
    std::thread::scope(|scope| {
        let closed = gate.write();
        // Separate files, so that more reads wait than the kernel would let one file have.
        let read = |n| mount.values::<i32>(&format!("slow[{}:{}].bin", 8 * n, 8 * n + 8));
        let waiting: Vec<_> = (0..32).map(|n| scope.spawn(move || read(n))).collect();
        assert_eq!(arrivals.iter().take(64).count(), 64);
        assert_eq!(mount.values::<i32>("quick.bin"), values);
        assert_eq!(mount.values::<i32>("local.bin"), values);
        drop(closed);
        assert_eq!(waiting.into_iter().flat_map(|reader| reader.join().unwrap()).collect::<Vec<_>>(), values);
    });
    assert_eq!(
        server.requests().into_iter().filter(is_slow).count(),
        256,
        "a timeout let the others through"
    );
}

#[test]
fn a_store_that_refuses_what_is_absent_still_opens() {
    let (folder, values) = (Folder::new(), counting(12));
    folder.write_zarr("g/a", &[3, 4], &[2, 2], &values);
    folder.write("g/.zgroup", r#"{"zarr_format": 2}"#);
    let root = folder.path("");
    let server = serve(&folder, move |request| (!root.join(&request.path[1..]).is_file()).then_some(403));
    for source in ["{ path = 'URL/g/a' }", "{ path = 'URL/g', dataset = 'a' }"] {
        let config = format!("sources.a = {}", source.replace("URL", &server.url));
        assert_eq!(folder.tree(&config).values::<i32>("a.bin"), values);
    }
    assert_mentions(&folder.refusal(&format!("sources.a.path = '{}/b.zarr'", server.url)), &["403"]);

    let guarded = serve(&folder, |request| request.path.ends_with(".zattrs").then_some(403));
    assert_mentions(&folder.refusal(&format!("sources.a.path = '{}/g/a'", guarded.url)), &["403", ".zattrs"]);
}

#[test]
fn chunk_files_open_without_their_first() {
    let folder = Folder::new();
    let server = serve(&folder, |_| None);
    let config = format!(
        "sources.a = {{ path = '{}/{{0}}_{{1}}', dtype = 'u1', shape = [2, 4], chunks = [1, 2], fill_value = 9 }}",
        server.url
    );
    assert_mentions(&folder.refusal(&config), &["0_0 does not exist", "3 other chunks"]);
    folder.write("1_0", [1, 2]);
    assert_eq!(folder.tree(&config).bytes("a.bin"), [9, 9, 9, 9, 1, 2, 9, 9]);
}

#[test]
fn an_array_that_is_removed_or_replaced_under_an_open_file_fails_at_once() {
    for replaced in [false, true] {
        let folder = Folder::new();
        folder.write_zarr("a.zarr", &[4, 4], &[2, 4], &counting(16));
        let root = folder.path("");
        let server = Server::start(move |request| {
            let path = root.join(&request.path[1..]);
            let Ok(file) = fs::read(&path) else { return Some(Reply::new(404, "")) };
            let date = httpdate::fmt_http_date(path.metadata().unwrap().modified().unwrap());
            Some(Reply::ranged(request, &file).with("last-modified", date))
        });
        let tree = folder.tree(&format!("sources.a.path = '{}/a.zarr'", server.url));
        let file = tree.open("a.bin").unwrap();
        fs::remove_dir_all(folder.path("a.zarr")).unwrap();
        if replaced {
            folder.write_zarr("a.zarr", &[4, 4], &[4, 2], &counting(16));
            let chunk = fs::File::open(folder.path("a.zarr/0.0")).unwrap();
            chunk.set_modified(SystemTime::now() + Duration::from_secs(2)).unwrap();
        }
        assert_eq!(tree.read(&file, 0..16).err().map(|error| error.kind()), Some(ErrorKind::Stale));
    }
}

#[test]
fn a_shard_index_larger_than_the_cache_is_not_read_for_each_chunk() {
    const CHUNKS: u64 = 600_000;
    let (folder, bytes) = (Folder::new(), json!({"name": "bytes", "configuration": {"endian": "little"}}));
    let sharding = json!({"chunk_shape": [1], "codecs": [bytes], "index_codecs": [bytes]});
    let metadata = json!({"zarr_format": 3, "node_type": "array", "shape": [CHUNKS], "data_type": "int32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [CHUNKS]}}, "fill_value": 0,
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}]});
    folder.write("a/zarr.json", metadata.to_string());
    let index = Vec::from_iter((0..CHUNKS).map(|number| [4 * number, 4]));
    folder.write("a/c/0", [bytes_of(&counting(CHUNKS as usize)), bytes_of(&index)].concat());
    let tree = folder.tree("mount.memory = '16MiB'\nsources.a.path = 'a'");
    let every = Vec::from_iter((CHUNKS as i32 % 4001..CHUNKS as i32).step_by(4001));
    assert_eq!(tree.values::<i32>(&format!("a[{}::4001].bin", every[0])), every);
    assert!(tree.stat("source_bytes_read") < 3 * 16 * CHUNKS);
}
