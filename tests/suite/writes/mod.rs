//! Writing through a mount. Random views are tried in `model::writes`.

mod failures;
mod refusals;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use bytemuck::{cast_slice, pod_collect_to_vec};
use memmap2::MmapMut;

use crate::support::*;

const ZARR: &str = "sources.a.path = 'a.zarr'\nviews.v = { source = 'a', writable = true }\n";

fn open(mount: &Mounted, name: &str) -> File {
    File::options().read(true).write(true).open(mount.path(name)).unwrap()
}

fn put(file: &File, element: u64, values: &[i32]) {
    file.write_all_at(cast_slice(values), 4 * element).unwrap();
}

fn map(file: File) -> MmapMut {
    // SAFETY: nothing else changes the file while it is mapped.
    unsafe { MmapMut::map_mut(&file) }.unwrap()
}

fn errno<T: std::fmt::Debug>(result: std::io::Result<T>) -> i32 {
    result.unwrap_err().raw_os_error().unwrap()
}

fn stored(folder: &Folder, name: &str) -> Vec<i32> {
    pod_collect_to_vec(&fs::read(folder.path(name)).unwrap())
}

fn unzstd(folder: &Folder, name: &str) -> Vec<i32> {
    pod_collect_to_vec(&zstd::decode_all(File::open(folder.path(name)).unwrap()).unwrap())
}

/// The values of `a.zarr`, which has one axis.
fn in_chunks(folder: &Folder, count: usize) -> Vec<i32> {
    (0..count).flat_map(|n| unzstd(folder, &format!("a.zarr/{n}"))).collect()
}

/// Twelve values in three chunks.
fn small_zarr() -> Folder {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[12], &[4], &counting(12));
    folder
}

#[test]
fn a_chunk_is_replaced_whole_with_its_permissions_and_no_other_is_touched() {
    let folder = small_zarr();
    let metadata = |name: &str| fs::metadata(folder.path(name)).unwrap();
    fs::set_permissions(folder.path("a.zarr/0"), Permissions::from_mode(0o604)).unwrap();
    fs::hard_link(folder.path("a.zarr/0"), folder.path("backup")).unwrap();
    fs::rename(folder.path("a.zarr/1"), folder.path("elsewhere")).unwrap();
    symlink("../elsewhere", folder.path("a.zarr/1")).unwrap();
    let (mount, untouched) = (folder.mount(ZARR), metadata("a.zarr/2").ino());
    put(&open(&mount, "v.bin"), 3, &[30, 40]);

    assert_eq!(in_chunks(&folder, 3), [0, 1, 2, 30, 40, 5, 6, 7, 8, 9, 10, 11]);
    assert_eq!((metadata("a.zarr/0").mode() & 0o7777, metadata("a.zarr/2").ino()), (0o604, untouched));
    assert_eq!(unzstd(&folder, "backup"), [0, 1, 2, 3]);
    assert_eq!(unzstd(&folder, "elsewhere"), [4, 5, 6, 7]);
    assert_eq!(names_in(&folder.path("a.zarr")), [".zarray", "0", "1", "2"]);
}

#[test]
fn chunks_that_are_links_to_one_blob_are_written_apart() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[12], &[4], &[1; 12]);
    fs::copy(folder.path("a.zarr/0"), folder.path("a.zarr/blob")).unwrap();
    for chunk in ["a.zarr/0", "a.zarr/1", "a.zarr/2"] {
        fs::remove_file(folder.path(chunk)).and_then(|()| symlink("blob", folder.path(chunk))).unwrap();
    }
    put(&open(&folder.mount(ZARR), "v.bin"), 3, &[30, 40]);
    assert_eq!(in_chunks(&folder, 3), [1, 1, 1, 30, 40, 1, 1, 1, 1, 1, 1, 1]);

    fs::remove_file(folder.path("a.zarr/2")).and_then(|()| symlink("0", folder.path("a.zarr/2"))).unwrap();
    assert!(folder.refusal(ZARR).contains("the chunk a.zarr/2 is a link to the chunk a.zarr/0"));
    folder.write("t/0/0", [1]);
    symlink("0", folder.path("t/1")).unwrap();
    let tiles = "{ path = 't/{0}/{1}', dtype = 'u1', shape = [2, 1], chunks = [1, 1] }";
    let said = folder.refusal(&ZARR.replace("a.path = 'a.zarr'", &format!("a = {tiles}")));
    assert!(said.contains("one folder of chunks"), "{said}");
}

#[test]
fn two_mounts_never_undo_each_others_writes() {
    const ROWS: usize = 512;
    let sources = [
        "{ path = 'a.zarr' }",
        "{ path = 'a.npy' }",
        "{ path = 'new/{0}', dtype = 'i4', shape = [512, 2], chunks = [64, 2], fill_value = 0 }",
    ];
    for source in sources {
        let folder = Folder::new();
        folder.write_zarr("a.zarr", &[ROWS as u64, 2], &[64, 2], &[0; 2 * ROWS]);
        folder.write_npy("a.npy", "<i4", &[ROWS as u64, 2], &[0; 2 * ROWS]);
        folder.write("new/kept", "");
        let config = |column| {
            format!(
                "sources.a = {source}\nviews.v = {{ source = 'a', slice = ':, {column}', writable = true }}"
            )
        };
        let trees = [0, 1].map(|column| folder.tree(&config(column)));
        for value in 1..20 {
            std::thread::scope(|scope| {
                for tree in &trees {
                    let file = tree.open("v.bin").unwrap();
                    tree.write(&file, 0, cast_slice(&[value; ROWS])).unwrap();
                    scope.spawn(move || tree.flush(&file).unwrap());
                }
            });
            let stored = folder.tree(&format!("sources.a = {source}")).values::<i32>("a.bin");
            assert!(stored == [value; 2 * ROWS], "{source}");
        }
    }
}

#[test]
fn saving_an_item_costs_the_same_however_many_there_are() {
    let work = |items: usize| {
        let folder = Folder::new();
        (0..items).for_each(|n| folder.write_npy(&format!("{n}.npy"), "<i4", &[2], &[0, 0]));
        settle();
        let tree = folder.tree(
            "sources.a = { path = '*.npy', ragged = true }\nviews.v = { source = 'a', writable = true }",
        );
        let before = tree.stat("source_requests");
        for item in 0..10 {
            let file = tree.open(&format!("v/{item}.bin")).unwrap();
            tree.write(&file, 0, &[7]).and_then(|_| tree.flush(&file)).unwrap();
        }
        tree.stat("source_requests") - before
    };
    assert!(work(500) <= 100);
}

#[test]
fn a_compressed_file_is_written_again_and_again_through_one_handle() {
    let folder = Folder::new();
    folder.write("a.zst", zstd::bulk::compress(cast_slice(&counting(4)), 1).unwrap());
    let mount = folder.mount(&ZARR.replace(
        "a.path = 'a.zarr'",
        "a = { path = 'a.zst', dtype = 'i4', shape = [4], compression = 'zstd' }",
    ));
    let file = open(&mount, "v.bin");
    for element in 0..3 {
        put(&file, element, &[9]);
        file.sync_all().unwrap();
    }
    assert_eq!(
        (unzstd(&folder, "a.zst"), mount.values::<i32>("v.bin")),
        (vec![9, 9, 9, 3], vec![9, 9, 9, 3])
    );
}

#[test]
fn bytes_outside_the_view_never_change_and_other_views_show_the_write() {
    let folder = Folder::new();
    folder.write("a.raw", cast_slice(&counting(10)));
    let mount = folder.mount(
        "sources.a = { path = 'a.raw', dtype = 'i4', shape = [2, 3], offset = 8, trailing = true }
         views.v = { source = 'a', slice = ':, ::-2', dtype = '>i4', order = 'F', writable = true }
         views.all.source = 'a'",
    );
    assert_eq!(mount.values::<i32>("all.bin"), [2, 3, 4, 5, 6, 7]);
    put(&open(&mount, "v.bin"), 0, &[40, 70, 20, 50].map(i32::to_be));
    assert_eq!(stored(&folder, "a.raw"), [0, 1, 20, 3, 40, 50, 6, 70, 8, 9]);
    assert_eq!(mount.values::<i32>("all.bin"), [20, 3, 40, 50, 6, 70]);
}

#[test]
fn chunk_files_keep_their_form_and_an_absent_one_is_made() {
    let folder = Folder::new();
    folder.write("t/0/0", cast_slice(&[99, 0, 1]));
    folder.write("t/0/1", cast_slice(&[2, 3]));
    let mount = folder.mount(
        "views.v = { source = 'a', writable = true }
         [sources.a]
         path = 't/{0}/{1}'\ndtype = 'i4'\nshape = [2, 4]\nchunks = [1, 3]\nchunk_offset = [0, 1]\nfill_value = 7",
    );
    put(&open(&mount, "v.bin"), 0, &[10, 11, 12, 13, 14]);
    assert_eq!(
        ["t/0/0", "t/0/1", "t/1/0"].map(|name| stored(&folder, name)),
        [&[99, 10, 11][..], &[12, 13], &[14, 7]]
    );
    assert!(!folder.path("t/1/1").exists());
}

#[test]
fn one_file_may_be_written_through_two_sources_and_two_names() {
    let folder = Folder::new();
    folder.write("a.raw", cast_slice(&counting(4)));
    fs::hard_link(folder.path("a.raw"), folder.path("b.raw")).unwrap();
    let mount = folder.mount(
        "sources.head = { path = 'a.raw', dtype = 'i4', shape = [2], trailing = true }
         sources.tail = { path = 'b.raw', dtype = 'i4', shape = [2], offset = 8 }
         views.v = { source = ['tail', 'head'], concat = 0, writable = true }",
    );
    put(&open(&mount, "v.bin"), 0, &[20, 30, 40, 50]);
    assert_eq!(stored(&folder, "a.raw"), [40, 50, 20, 30]);
}

#[test]
fn headers_markers_and_sizes_are_fixed() {
    let folder = small_zarr();
    let mount = folder.mount(
        "sources.a.path = 'a.zarr'
         views.n = { source = 'a', slice = ':4', files = ['n.npy', 'n.bin'], writable = true }
         views.f = { source = 'a', slice = '4:', reshape = [2, 4], files = ['f.unf'], writable = true }",
    );
    let mut mapped = map(open(&mount, "n.npy"));
    mapped[128] = 9;
    mapped.flush().unwrap();
    let records = open(&mount, "f.unf");
    put(&records, 4, &[70, 16, 16, 80]);
    records.sync_all().unwrap();

    assert_eq!(errno(open(&mount, "n.npy").write_at(b"x", 1)), libc::EPERM);
    assert_eq!(errno(records.write_at(&[1; 8], 16)), libc::EPERM);
    assert_eq!(errno(records.write_at(b"x", 48)), libc::ENOSPC);
    assert_eq!(errno(records.set_len(4)), libc::EPERM);
    assert_eq!(errno(File::create(mount.path("f.unf"))), libc::EPERM);
    assert_eq!(errno(File::options().write(true).open(mount.path("n.bin"))), libc::EACCES);
    drop((mapped, records));
    assert_eq!(in_chunks(&folder, 3), [9, 1, 2, 3, 4, 5, 6, 70, 80, 9, 10, 11]);
}

#[test]
fn dd_encodes_each_chunk_once_and_decodes_none() {
    let (folder, shape) = (Folder::new(), [50, 250, 250]);
    folder.write_zarr("a.zarr", &shape, &[3, 100, 250], &vec![0; 50 * 250 * 250]);
    let new = Vec::from_iter((0..50 * 250 * 250).map(|n| n / 1000));
    folder.write("new", cast_slice(&new));
    // The smaller budget holds a few bands, and the larger holds them all.
    for memory in ["32MiB", "1GiB"] {
        let mount = folder.mount(&format!("mount.memory = '{memory}'\n{ZARR}"));
        let operands = ["if=new", "of=mnt/v.bin", "bs=1M", "conv=notrunc,fsync", "status=none"];
        assert!(Command::new("dd").args(operands).current_dir(folder.path("")).status().unwrap().success());
        assert_eq!(["chunks_encoded", "chunks_decoded"].map(|name| mount.stat(name)), [17 * 3, 0]);
        assert!(mount.values::<i32>("v.bin") == new);
    }
}

#[test]
fn dirty_data_stays_within_the_budget() {
    let folder = Folder::new();
    folder.write("a.raw", vec![0; 8 << 20]);
    let mount = folder.mount(
        "mount.memory = '2MiB'\nsources.a = { path = 'a.raw', dtype = 'u1', shape = [-1] }
         views.v = { source = 'a', writable = true }",
    );
    let (file, mut due, mut rng) = (open(&mount, "v.bin"), vec![0; 8 << 20], fastrand::Rng::with_seed(1));
    for byte in 1..100 {
        let (at, len) = (rng.usize(..6 << 20), rng.choice([1, 5000, 2 << 20]).unwrap());
        due[at..at + len].fill(byte);
        file.write_all_at(&due[at..at + len], at as u64).unwrap();
        assert!(mount.stat("dirty_bytes") <= 256 << 10 && mount.stat("memory_in_use") <= 2 << 20);
    }
    drop(file);
    assert!(fs::read(folder.path("a.raw")).unwrap() == due);
}

#[test]
fn scratch_takes_writes_at_any_offset_and_says_what_it_discards() {
    const LAST: u64 = (1 << 58) - 2;
    let folder = Folder::new();
    folder.write("t/0", cast_slice(&counting(1024)));
    let mount = folder.mount(&format!(
        "sources.a = {{ path = 't/{{0}}', dtype = 'i4', shape = [{}], chunks = [1024], fill_value = 7 }}
         views.v = {{ source = 'a', shift = 1, dtype = 'i4', clamp = true, writable = 'scratch' }}",
        LAST + 2
    ));
    for (element, due) in [(0, [1, -5]), (LAST, [8, -5])] {
        put(&open(&mount, "v.bin"), element + 1, &[-5]);
        let mut found = [0; 8];
        open(&mount, "v.bin").read_exact_at(&mut found, 4 * element).unwrap();
        assert_eq!(found, cast_slice::<i32, u8>(&due));
    }
    let output = folder.arrayfs(&["unmount"]);
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("discarded 8 bytes"));
    assert_eq!((stored(&folder, "t/0"), names_in(&folder.path("t")).len()), (counting(1024), 1));
}

#[test]
fn a_reader_that_has_cached_a_page_sees_a_write_only_handle_change_it() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[8], &[4], &counting(8));
    let mount = folder.mount(ZARR);
    let (reader, mut second) = (File::open(mount.path("v.bin")).unwrap(), [0; 4]);
    reader.read_exact_at(&mut second, 4).unwrap();
    assert_eq!(i32::from_le_bytes(second), 1);

    let writer = File::options().write(true).open(mount.path("v.bin")).unwrap();
    reader.read_exact_at(&mut second, 4).unwrap();
    put(&writer, 1, &[77]);
    reader.read_exact_at(&mut second, 4).unwrap();
    assert_eq!(i32::from_le_bytes(second), 77);
}

#[test]
fn a_mapping_and_a_write_only_handle_may_share_a_page() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[1024], &[1024], &[0; 1024]);
    let mount = folder.mount(ZARR);
    let mut mapped = map(open(&mount, "v.bin"));
    let writer = File::options().write(true).open(mount.path("v.bin")).unwrap();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| (1..1024).for_each(|n| put(&writer, n, &[n as i32])));
        while !writing.is_finished() {
            std::hint::black_box(&mut mapped)[0] = 0;
        }
    });
    mapped.flush().unwrap();
    writer.sync_all().unwrap();
    assert!(in_chunks(&folder, 1) == counting(1024));
}
