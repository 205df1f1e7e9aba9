//! Views of remote sources: what they fetch, and how they fail.

use std::fs;
use std::sync::{Arc, mpsc};

use parking_lot::RwLock;

use super::assert_mentions;
use super::server::{Reply, Request, Server};
use crate::support::{Files, Folder, counting};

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
    let (folder, values) = (Folder::new(), counting(1024 * 64));
    let zarray = r#"{"zarr_format": 2, "shape": [65536], "chunks": [64], "dtype": "<i4", "compressor": {"id": "zstd"}}"#;
    let (mut references, mut blob) = (serde_json::json!({".zarray": zarray}), Vec::new());
    for (number, chunk) in values.chunks(64).enumerate() {
        let stored = zstd::bulk::compress(bytemuck::cast_slice(chunk), 1).unwrap();
        references[number.to_string()] = serde_json::json!(["blob", blob.len(), stored.len()]);
        blob.extend(stored);
    }
    folder.write("blob", blob);
    folder.write("a.json", references.to_string());
    let server = serve(&folder, |_| None);
    let tree = folder.tree(&format!("sources.a.path = '{}/a.json'", server.url));
    assert_eq!(tree.values::<i32>("a.bin"), values);
    assert!(server.requests().len() < 100, "{} requests for 1,024 chunks", server.requests().len());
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
    assert!(!told.contains("hunter2"), "{told}");
}

#[test]
fn a_slow_source_holds_up_no_other() {
    let (folder, values) = (Folder::new(), counting(256 * 1024));
    folder.write_zarr("a.zarr", &[256, 1024], &[1, 1024], &values);
    let (gate, (arrive, arrivals)) = (Arc::new(RwLock::new(())), mpsc::channel());
    let server_gate = gate.clone();
    let slow = serve(&folder, move |request| {
        if request.path.ends_with(".0") {
            let _ = arrive.send(());
            drop(server_gate.read());
        }
        None
    });
    let quick = serve(&folder, |_| None);
    let mount = folder.mount(&format!(
        "sources = {{ slow.path = '{}/a.zarr', quick.path = '{}/a.zarr', local.path = 'a.zarr' }}",
        slow.url, quick.url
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
    assert!(
        slow.requests().iter().all(|request| request.nth == 0 || !request.path.ends_with(".0")),
        "a timeout let the others through"
    );
}
