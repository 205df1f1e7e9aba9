//! Damage fails only the pages that need it, is named in the log, and heals.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;
use std::path::Path;

use arrayfs::change::Tracked;
use arrayfs::engine::{Engine, Stream};
use arrayfs::index::grid::Grid;
use arrayfs::plan::{Leaf, Node};
use arrayfs::source::{Array, Chunk, ChunkIndex};
use arrayfs::store::{Location, Store};

use crate::reading::{PAGE, WAYS, Way, errno};
use crate::support::*;

/// Bytes in a chunk, which does not end where a page does.
const ROW: usize = 100_000;

fn rows(folder: &Folder) -> Vec<u8> {
    let values = counting(2 * ROW);
    folder.write_zarr("a.zarr", &[8, ROW as u64 / 4], &[1, ROW as u64 / 4], &values);
    bytemuck::cast_slice(&values).to_vec()
}

fn pages_of(bytes: Range<usize>) -> Range<usize> {
    bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE)
}

fn packed(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, 1).unwrap()
}

#[test]
fn a_bad_chunk_fails_just_its_own_pages_by_any_way_of_reading_and_heals() {
    type Harm = fn(&Path, &[u8]) -> std::io::Result<()>;
    let harms: [(&str, Harm); 9] = [
        ("corrupt", |chunk, _| fs::write(chunk, "not zstd")),
        ("empty", |chunk, _| fs::write(chunk, "")),
        ("cut", |chunk, good| fs::write(chunk, &good[..good.len() - 1])),
        ("short", |chunk, _| fs::write(chunk, packed(&[1; ROW - 4]))),
        ("inflating", |chunk, _| fs::write(chunk, packed(&vec![1; 20 << 20]))),
        ("huge", |chunk, _| fs::File::create(chunk)?.set_len(1 << 32)),
        ("folder", |chunk, _| fs::create_dir(chunk)),
        ("unreadable", |chunk, _| symlink(chunk, chunk)),
        ("dangling", |chunk, _| symlink("not fetched yet", chunk)),
    ];
    let folder = Folder::new();
    let (due, chunk) = (rows(&folder), folder.path("a.zarr/3.0"));
    let (good, bad) = (fs::read(&chunk).unwrap(), pages_of(3 * ROW..4 * ROW));
    for ((name, harm), way) in harms.into_iter().flat_map(|harm| WAYS.map(|way| (harm, way))) {
        fs::remove_file(&chunk).and_then(|()| harm(&chunk, &good)).unwrap();
        let mount = folder.mount("sources.a.path = 'a.zarr'");
        let file = way.open(&mount.path("a.bin")).unwrap();
        assert!(file.read(0..bad.start).unwrap() == due[..bad.start], "{name}, {way:?}");
        for page in [bad.start, bad.start + 9 * PAGE, bad.end - PAGE] {
            assert_eq!(errno(file.read(page..page + PAGE)), Some(libc::EIO), "{name}, {way:?}");
        }
        assert!(file.read(bad.end..due.len()).unwrap() == due[bad.end..], "{name}, {way:?}");
        assert_eq!(errno(file.read(0..due.len())), Some(libc::EIO), "{name}, {way:?}");
        assert!(mount.errors().contains("a.zarr/3.0"), "{name}: {}", mount.errors());

        fs::remove_file(&chunk).or_else(|_| fs::remove_dir(&chunk)).unwrap();
        fs::write(&chunk, &good).unwrap();
        assert!(file.read(0..due.len()).unwrap() == due, "{name}, {way:?}");
    }
}

#[test]
fn an_absent_chunk_is_fill_unless_the_config_says_otherwise() {
    let folder = Folder::new();
    rows(&folder);
    fs::remove_file(folder.path("a.zarr/3.0")).unwrap();
    let mount =
        folder.mount("sources = { a.path = 'a.zarr', strict = { path = 'a.zarr', absent = 'error' } }");
    assert!(mount.read("a.bin")[3 * ROW..4 * ROW].iter().all(|&byte| byte == 0xff));
    assert_eq!(errno(fs::read(mount.path("strict.bin"))), Some(libc::EIO));
    assert!(mount.errors().contains("a.zarr/3.0"), "{}", mount.errors());
}

#[test]
fn a_store_that_has_gone_is_never_fill_and_reads_again_when_it_is_back() {
    let tiles = "path = 'a.zarr/{0}.{1}', dtype = 'i4', shape = [8, 25000], chunks = [1, 25000], \
                 compression = 'zstd', fill_value = 0";
    for keys in ["path = 'a.zarr'", tiles] {
        let folder = Folder::new();
        let (due, store, moved) = (rows(&folder), folder.path("a.zarr"), folder.path("moved"));
        let mount = folder.mount(&format!("sources.a = {{ {keys} }}"));
        let files = WAYS.map(|way| way.open(&mount.path("a.bin")).unwrap());
        fs::rename(&store, &moved).unwrap();
        files.iter().for_each(|file| assert_eq!(errno(file.read(0..PAGE)), Some(libc::EIO), "{keys}"));
        assert!(mount.errors().contains("a.zarr"), "{}", mount.errors());
        fs::rename(&moved, &store).unwrap();
        files.iter().for_each(|file| assert!(file.read(0..due.len()).unwrap() == due, "{keys}"));
    }
}

#[test]
fn a_folder_of_chunks_behind_a_broken_link_is_not_fill() {
    let folder = Folder::new();
    folder.write("tiles/0/0", [1, 2]);
    symlink("/no/such/disk", folder.path("tiles/1")).unwrap();
    let tree = folder.tree(
        "sources.a = { path = 'tiles/{0}/{1}', dtype = 'u1', shape = [3, 2], chunks = [1, 2], fill_value = 9 }",
    );
    assert_eq!(tree.bytes("a[::2].bin"), [1, 2, 9, 9]);
    assert!(tree.try_bytes("a[1].bin").unwrap_err().to_string().contains("tiles/1"));
}

#[test]
fn a_file_that_is_cut_under_its_readers_gives_errors_and_spares_the_other_sources() {
    let (folder, values) = (Folder::new(), counting(1 << 20));
    folder.write_npy("a.npy", "<i4", &[1 << 20], &values);
    folder.write_npy("b.npy", "<i4", &[3], &[1, 2, 3]);
    let mount = folder.mount("sources = { a.path = 'a.npy', b.path = 'b.npy' }");
    let files = WAYS.map(|way| way.open(&mount.path("a.bin")).unwrap());
    fs::File::options().write(true).open(folder.path("a.npy")).unwrap().set_len(1 << 20).unwrap();
    files.iter().for_each(|file| assert_eq!(errno(file.read(3 << 20..4 << 20)), Some(libc::EIO)));
    assert!(mount.errors().contains("a.npy"), "{}", mount.errors());
    assert_eq!(mount.values::<i32>("b.bin"), [1, 2, 3]);
    assert_eq!(fs::read_dir(mount.path("")).unwrap().count(), 7);

    folder.write_npy("a.npy", "<i4", &[1 << 20], &values);
    files.iter().for_each(|file| assert!(file.read(0..4 << 20).unwrap() == bytes_of(&values)));
}

#[test]
fn a_value_that_does_not_fit_fails_just_its_own_page() {
    let (folder, mut values) = (Folder::new(), vec![1; 300 * PAGE]);
    values[200 * PAGE + 5] = 256;
    folder.write_zarr("a.zarr", &[values.len() as u64], &[values.len() as u64], &values);
    let mount = folder.mount("sources.a.path = 'a.zarr'\nviews.v = { source = 'a', dtype = 'u1' }");
    let file = Way::Read.open(&mount.path("v.bin")).unwrap();
    let failed = (0..300).filter(|page| file.read(page * PAGE..(page + 1) * PAGE).is_err());
    assert_eq!(Vec::from_iter(failed), [200]);
    assert!(mount.errors().contains("256"), "{}", mount.errors());
}

#[test]
fn a_panic_fails_its_own_read_and_leaks_nothing() {
    const CHUNK: u64 = 1 << 19;
    struct Mined;
    impl ChunkIndex for Mined {
        fn locate(&self, chunk: &[u64]) -> arrayfs::Result<Chunk> {
            assert_ne!(chunk, [9]);
            Ok(Chunk::Inline(vec![chunk[0] as u8; CHUNK as usize].into()))
        }
    }
    let (folder, engine) = (Folder::new(), Engine::new(4 << 20, 1));
    let anchor = Store::new(engine.shared()).stat(&Location::Local(folder.path(""))).unwrap().unwrap();
    let grid = Grid::regular(&[16 * CHUNK], &[CHUNK]).unwrap();
    let array = Array::new(&anchor, "u1".parse().unwrap(), grid, Mined).unwrap();
    let placement = array.into_placement();
    let encoding = placement.encoding.clone();
    let tracked =
        Tracked::new(placement, Box::new(|| unreachable!("it never changes")), engine.timeline(), None);
    let stream = Stream::new(Node::leaf(Leaf::new("mined".into(), encoding, tracked).into()));
    for chunk in (0..16).cycle().take(160) {
        match engine.read(&stream, chunk * CHUNK..(chunk + 1) * CHUNK) {
            Ok(read) => assert!(chunk != 9 && read.into_vec() == [chunk as u8; CHUNK as usize]),
            Err(error) => assert!(chunk == 9 && error.message().contains("internal error"), "{error}"),
        }
    }
}
