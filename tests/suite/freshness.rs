//! What changed shows at the next open, and what did not stays cached.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use memmap2::MmapMut;

use crate::reading::{WAYS, Way, errno};
use crate::support::*;

fn wait_a_second() {
    std::thread::sleep(Duration::from_secs(1));
}

/// With no `stat`, which would make the kernel ask for the size again.
fn values(mount: &Mounted, name: &str) -> Vec<i32> {
    let (mut file, mut bytes) = (File::open(mount.path(name)).unwrap(), vec![0; 1 << 20]);
    let len = file.read(&mut bytes).unwrap();
    bytemuck::pod_collect_to_vec(&bytes[..len])
}

#[test]
fn every_kind_of_change_shows_a_second_later() {
    let folder = Folder::new();
    let npy = |name: &str, values: &[i32]| folder.write_npy(name, "<i4", &[values.len() as u64], values);
    for name in ["changed", "filled", "emptied", "rechunked"] {
        folder.write_zarr(name, &[4], &[2], &[1, 2, 3, 4]);
    }
    fs::remove_file(folder.path("filled/1")).unwrap();
    for name in ["disguised", "grown", "shrunk", "renamed", "parts/1.npy", "first", "picks"] {
        npy(name, &[1, 2]);
    }
    npy("second", &[8, 9]);
    symlink("first", folder.path("linked")).unwrap();
    settle();
    let plain =
        ["changed", "filled", "emptied", "rechunked", "disguised", "grown", "shrunk", "renamed", "linked"];
    let config = plain.map(|name| format!("sources.{name}.path = '{name}'\n")).concat()
        + "sources.glob = { path = 'parts/*.npy', concat = 0 }
           sources.ragged = { path = 'parts/*.npy', ragged = true }
           views.items.source = 'ragged'
           views.picked = { source = 'changed', slice = '@picks' }
           views.above = { source = ['picked', 'glob'], concat = 0 }";
    let mount = folder.mount(&config);
    let cases: [(&str, &[i32], &[i32]); 11] = [
        ("changed[:].bin", &[1, 2, 3, 4], &[1, 2, 5, 6]),
        ("filled[:].bin", &[1, 2, -1, -1], &[1, 2, 3, 4]),
        ("emptied[:].bin", &[1, 2, 3, 4], &[-1, -1, 3, 4]),
        ("rechunked[:].bin", &[1, 2, 3, 4], &[5, 6, 7, 8]),
        ("disguised[:].bin", &[1, 2], &[3, 4]),
        ("grown[:].bin", &[1, 2], &[1, 2, 3]),
        ("shrunk[:].bin", &[1, 2], &[7]),
        ("renamed[:].bin", &[1, 2], &[5, 6]),
        ("linked[:].bin", &[1, 2], &[8, 9]),
        ("picked.bin", &[2, 3], &[6, 1]),
        ("above.bin", &[2, 3, 1, 2], &[6, 1, 1, 2, 7]),
    ];
    cases.iter().for_each(|(name, old, _)| assert_eq!(values(&mount, name), *old, "{name}"));
    assert!(!mount.path("items/1.bin").exists());
    let held = cases.map(|(name, ..)| File::open(mount.path(name)).unwrap());

    folder.write("changed/1", zstd::bulk::compress(bytemuck::bytes_of(&[5, 6]), 1).unwrap());
    fs::copy(folder.path("emptied/1"), folder.path("filled/1")).unwrap();
    fs::remove_file(folder.path("emptied/0")).unwrap();
    folder.write_zarr("rechunked", &[4], &[3], &[5, 6, 7, 8]);
    let modified = fs::metadata(folder.path("disguised")).unwrap().modified().unwrap();
    npy("disguised", &[3, 4]);
    File::open(folder.path("disguised")).unwrap().set_modified(modified).unwrap();
    npy("grown", &[1, 2, 3]);
    npy("shrunk", &[7]);
    npy("new", &[5, 6]);
    fs::rename(folder.path("new"), folder.path("renamed")).unwrap();
    fs::remove_file(folder.path("linked")).unwrap();
    symlink("second", folder.path("linked")).unwrap();
    npy("picks", &[3, 0]);
    npy("parts/10.npy", &[7]);
    // Lookups in the meantime keep the kernel's names warm, which must not delay anything.
    for _ in 0..10 {
        cases.iter().for_each(|(name, ..)| drop(fs::metadata(mount.path(name))));
        std::thread::sleep(Duration::from_millis(100));
    }
    cases.iter().for_each(|(name, _, new)| assert_eq!(values(&mount, name), *new, "{name}"));
    assert_eq!(values(&mount, "items/1.bin"), [7]);
    assert_eq!(fs::read_dir(mount.path("items")).unwrap().count(), 6);
    assert_eq!(mount.errors(), "");
    drop(held);
}

#[test]
fn reopening_reads_nothing_again_even_if_the_neighbours_change() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[64, 4096], &[4, 4096], &counting(64 * 4096));
    folder.write_npy("b.npy", "<i4", &[1], &[1]);
    settle();
    let mount = folder.mount("sources = { a.path = 'a.zarr', b.path = 'b.npy' }");
    let bytes = mount.read("a.bin");
    let work = || ["chunks_decoded", "bytes_served"].map(|name| mount.stat(name));
    assert_eq!(work()[0], 16);
    folder.write_npy("b.npy", "<i4", &[1], &[2]);
    folder.write("a.zarr/notes.txt", "");
    wait_a_second();
    assert!(mount.read("a.bin") == bytes);
    assert_eq!(work()[0], 16);
    // Only the status file itself has been served since: the rest came from the page cache.
    assert!(work()[1] < bytes.len() as u64 + 10_000);
}

#[test]
fn an_open_file_never_reads_a_rewritten_source_by_its_old_layout() {
    let (folder, values) = (Folder::new(), counting(1 << 16));
    folder.write_zarr("same.zarr", &[256, 256], &[16, 256], &values);
    folder.write_npy("other.npy", "<i4", &[256, 256], &values);
    let mount = folder.mount("sources = { same.path = 'same.zarr', other.path = 'other.npy' }");
    let open = |name| WAYS.map(|way: Way| way.open(&mount.path(name)).unwrap());
    let (same, other) = (open("same.bin"), open("other.bin"));
    // Both keep the names and the sizes of their files.
    folder.write_zarr("same.zarr", &[256, 256], &[64, 64], &values);
    folder.write_npy("other.npy", "<f4", &[256, 256], &values);
    same.iter().chain(&other).for_each(|file| assert_eq!(errno(file.read(0..4096)), Some(libc::EIO)));
    assert!(mount.read("same.bin") == bytes_of(&values));
}

#[test]
fn a_source_that_was_broken_at_one_open_is_back_at_a_later_one() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[1], &[1]);
    let mount = folder.mount("sources.a.path = 'a.npy'");
    assert_eq!(values(&mount, "a.bin"), [1]);
    folder.write("a.npy", "");
    wait_a_second();
    assert_eq!(errno(File::open(mount.path("a.bin"))), Some(libc::EIO));
    assert!(mount.errors().contains("a.npy"), "{}", mount.errors());
    folder.write_npy("a.npy", "<i4", &[2], &[2, 3]);
    assert_eq!(values(&mount, "a.bin"), [2, 3]);
}

fn modified(mount: &Mounted, name: &str) -> SystemTime {
    fs::metadata(mount.path(name)).unwrap().modified().unwrap()
}

fn first_value(file: &File) -> i32 {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, 0).unwrap();
    i32::from_le_bytes(bytes)
}

#[test]
fn the_mtime_is_the_same_at_each_mount_until_something_changes() {
    let folder = Folder::new();
    let npy = |name: &str| folder.write_npy(name, "<i4", &[2], &[0, 1]);
    ["a.npy", "older.npy", "rows.npy", "parts/1.npy", "parts/2.npy", "first/a.npy", "second/a.npy"]
        .into_iter()
        .for_each(npy);
    symlink("first", folder.path("current")).unwrap();
    let config =
        "sources = { a.path = 'a.npy', b = { path = 'parts/*', concat = 0 }, c.path = 'current/a.npy' }
                  views.v = { source = 'a', slice = '@rows.npy' }";
    folder.write("config.toml", config);
    let times = || {
        settle();
        let mount = folder.mount_path("config.toml");
        ["a[:].bin", "b[:].bin", "c[:].bin", "v.bin"].map(|name| modified(&mount, name))
    };
    let changes: [(&dyn Fn(), _); 6] = [
        (&|| npy("unrelated.npy"), [false; 4]),
        (&|| fs::rename(folder.path("older.npy"), folder.path("a.npy")).unwrap(), [true, false, false, true]),
        (&|| npy("rows.npy"), [false, false, false, true]),
        (&|| fs::remove_file(folder.path("parts/1.npy")).unwrap(), [false, true, false, false]),
        (
            &|| {
                fs::remove_file(folder.path("current"))
                    .and_then(|()| symlink("second", folder.path("current")))
                    .unwrap()
            },
            [false, false, true, false],
        ),
        (&|| folder.write("config.toml", config), [true; 4]),
    ];
    let mut before = times();
    for (change, moves) in changes {
        change();
        let after = times();
        assert_eq!(std::array::from_fn(|n| after[n].cmp(&before[n])), moves.map(|moves| moves.cmp(&false)));
        before = after;
    }
}

#[test]
fn what_is_written_in_place_shows_through_a_handle_that_has_it_cached() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4], &[2], &[1, 2, 3, 4]);
    folder.write("b.raw", bytes_of(&[1, 2]));
    // SAFETY: nothing else changes the file while it is mapped.
    let mut mapped = unsafe {
        MmapMut::map_mut(&File::options().read(true).write(true).open(folder.path("b.raw")).unwrap())
    }
    .unwrap();
    // Only the first change to a mapped page moves the file's times.
    mapped[4] = 9;
    settle();
    let mount =
        folder.mount("sources = { a.path = 'a.zarr', b = { path = 'b.raw', dtype = 'i4', shape = [2] } }");
    let names = ["a.bin", "b.bin"];
    let (held, before) =
        (names.map(|name| File::open(mount.path(name)).unwrap()), names.map(|name| modified(&mount, name)));
    assert_eq!(held.each_ref().map(first_value), [1, 1]);

    fs::copy(folder.path("a.zarr/1"), folder.path("a.zarr/0")).unwrap();
    mapped[0] = 3;
    drop(mapped);
    wait_a_second();
    assert_eq!(held.each_ref().map(first_value), [3, 3]);
    assert_eq!(names.map(|name| values(&mount, name)[0]), [3, 3]);
    assert!(names.iter().zip(before).all(|(name, before)| modified(&mount, name) > before));
}

#[test]
fn a_descriptor_reopens_to_the_new_version_and_keeps_the_old() {
    let folder = Folder::new();
    let replace = |values: &[i32]| {
        folder.write_npy("new.npy", "<i4", &[values.len() as u64], values);
        fs::rename(folder.path("new.npy"), folder.path("a.npy")).unwrap();
        wait_a_second();
    };
    folder.write_npy("a.npy", "<i4", &[1], &[1]);
    let mount = folder.mount("sources.a.path = 'a.npy'");
    let held = File::open(mount.path("a.bin")).unwrap();
    // Like a bind mount, it holds the inode and has no handle.
    let pinned = File::options().read(true).custom_flags(libc::O_PATH).open(mount.path("a.npy")).unwrap();
    let reopen = |file: &File| fs::read(format!("/dev/fd/{}", file.as_raw_fd())).unwrap();
    assert_eq!((first_value(&held), reopen(&pinned)[128]), (1, 1));

    replace(&[2]);
    assert_eq!((reopen(&held)[0], reopen(&pinned)[128], values(&mount, "a.bin")[0]), (2, 2, 2));
    assert_ne!(held.read_at(&mut [0; 4], 0).ok().map(|_| first_value(&held)), Some(2));
}

#[test]
fn a_source_that_is_appended_to_without_a_pause_can_be_read_and_copied() {
    const WIDTH: usize = 1024;
    let (folder, rows) = (Folder::new(), counting(300 * WIDTH));
    folder.write("a.raw", bytes_of(&rows));
    let mount = folder.mount(
        "sources.a = { path = 'a.raw', dtype = 'i4', shape = [-1, 1024] }
         views = { v.source = 'a', rows = { source = 'a', slice = ':300', split = 0, files = ['rows/{i}'] } }",
    );
    let mut appended = File::options().append(true).open(folder.path("a.raw")).unwrap();
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| {
            let held = File::open(mount.path("v.bin")).unwrap();
            for round in 0..6 {
                let mut found = vec![0; 4 * rows.len()];
                for file in [&held, &File::open(mount.path("v.bin")).unwrap()] {
                    file.read_exact_at(&mut found, 0).unwrap();
                    assert!(found == bytes_of(&rows));
                }
                let copy = Command::new("cp")
                    .arg("-r")
                    .args([mount.path("rows"), folder.path(&round.to_string())])
                    .output();
                assert_eq!(String::from_utf8(copy.unwrap().stderr).unwrap(), "");
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        while !reading.is_finished() {
            appended.write_all(&[7; 100]).unwrap();
            std::thread::sleep(Duration::from_micros(50));
        }
    });
    assert!(fs::metadata(mount.path("v.bin")).unwrap().len() > 4 * rows.len() as u64);
}
