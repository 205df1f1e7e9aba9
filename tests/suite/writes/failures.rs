//! Full disks, changed sources, signals and kills: nothing that was reported as saved is lost.

use std::os::fd::IntoRawFd;
use std::time::Duration;

use super::*;

fn signal(pid: u64, signal: i32) {
    // SAFETY: the call takes no pointers, and the process is a mount that the test started.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

fn close(file: File) -> std::io::Result<()> {
    // SAFETY: the descriptor is open, and no longer owned.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 {
        Ok(())
    } else {
        Err(std::io::Error::last_os_error())
    }
}

/// A small limit is as good as a full disk, and any user can set one.
fn limit_file_size(mount: &Mounted, bytes: u64) {
    let (pid, limit) = (mount.stat("pid") as i32, libc::rlimit { rlim_cur: bytes, rlim_max: u64::MAX });
    // SAFETY: the pointer is to a valid `rlimit`, and the old one is not asked for.
    assert_eq!(unsafe { libc::prlimit(pid, libc::RLIMIT_FSIZE, &limit, std::ptr::null_mut()) }, 0);
}

/// With no kernel, so that nothing else in this process can cause a commit by closing a file.
fn write(tree: &arrayfs::Tree, name: &str, element: u64, values: &[i32]) -> impl Fn() -> Result<(), String> {
    let file = tree.open(name).unwrap();
    tree.write(&file, 4 * element, cast_slice(values)).unwrap();
    move || tree.flush(&file).map_err(|error| error.to_string())
}

#[test]
fn a_full_disk_reaches_the_writer_and_unmount_and_the_data_waits_for_room() {
    let folder = small_zarr();
    let mount = folder.mount(ZARR);
    let file = open(&mount, "v.bin");
    // The write fits, and no chunk does.
    limit_file_size(&mount, 8);
    put(&file, 0, &[-7, -8]);
    assert_eq!((errno(file.sync_all()), errno(close(file))), (libc::ENOSPC, libc::ENOSPC));
    let said = folder.complaint(&["unmount"]);
    assert!(said.contains("could not be saved") && said.contains("a.zarr/0"), "{said}");
    assert_eq!(mount.values::<i32>("v.bin")[..3], [-7, -8, 2]);
    assert_eq!(in_chunks(&folder, 3), counting(12));
    assert_eq!(names_in(&folder.path("a.zarr")), [".zarray", "0", "1", "2"]);

    limit_file_size(&mount, u64::MAX);
    folder.printed(&["unmount"]);
    assert_eq!(unzstd(&folder, "a.zarr/0"), [-7, -8, 2, 3]);
}

#[test]
fn a_mapping_that_cannot_be_saved_after_its_file_was_closed_fails_unmount() {
    let folder = small_zarr();
    let mount = folder.mount(ZARR);
    let mut mapped = map(open(&mount, "v.bin"));
    mapped[0] = 9;
    fs::remove_file(folder.path("a.zarr/1")).and_then(|()| fs::create_dir(folder.path("a.zarr/1"))).unwrap();
    drop(mapped);
    assert!(folder.complaint(&["unmount", "--force"]).contains("a.zarr/1"));
    assert_eq!(unzstd(&folder, "a.zarr/0"), [9, 1, 2, 3]);
    assert!(names_in(&folder.path("mnt")).is_empty());
}

#[test]
fn a_chunk_that_fails_holds_up_no_other_and_is_saved_once_mended() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[400], &[4], &counting(400));
    let (tree, first) = (folder.tree(ZARR), fs::read(folder.path("a.zarr/0")).unwrap());
    folder.write("a.zarr/0", "damaged");
    let flush = write(&tree, "v.bin", 1, &[5; 399]);
    assert!(flush().unwrap_err().contains("a.zarr/0"));
    assert!((1..100).all(|n| unzstd(&folder, &format!("a.zarr/{n}")) == [5; 4]));
    folder.write("a.zarr/0", first);
    flush().unwrap();
    assert_eq!((unzstd(&folder, "a.zarr/0"), tree.stat("dirty_bytes")), (vec![0, 5, 5, 5], 0));
}

#[test]
fn a_write_is_never_saved_to_a_source_that_has_taken_the_place_of_its_own() {
    let folder = small_zarr();
    let tree = folder.tree(ZARR);
    let flush = write(&tree, "v.bin", 5, &[50]);
    fs::rename(folder.path("a.zarr"), folder.path("old.zarr")).unwrap();
    assert!(flush().is_err() && !folder.path("a.zarr").exists());
    folder.write_zarr("a.zarr", &[12], &[4], &[1; 12]);
    assert!(flush().unwrap_err().contains("has been replaced"));
    write(&tree, "v.bin", 0, &[2])().unwrap();
    assert_eq!(in_chunks(&folder, 3), [2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
    assert!(tree.flush_all().is_err());

    fs::remove_dir_all(folder.path("a.zarr")).unwrap();
    fs::rename(folder.path("old.zarr"), folder.path("a.zarr")).unwrap();
    flush().unwrap();
    assert_eq!(unzstd(&folder, "a.zarr/1"), [4, 50, 6, 7]);
}

#[test]
fn a_write_to_the_old_edge_of_a_grown_array_keeps_what_was_appended() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[6], &[4], &counting(6));
    let tree = folder.tree(ZARR);
    let flush = write(&tree, "v.bin", 4, &[40, 50]);
    folder.write_zarr("a.zarr", &[12], &[4], &counting(12));
    flush().unwrap();
    assert_eq!(unzstd(&folder, "a.zarr/1"), [40, 50, 6, 7]);
}

#[test]
fn a_write_lands_where_it_was_aimed_though_an_index_file_changes() {
    for (after, refusal) in
        [([5u64, 6], None), ([1, 1], Some("it repeats an element")), ([0, 11], Some("overlap"))]
    {
        let folder = small_zarr();
        folder.write_npy("list.npy", "<u8", &[2], &[0u64, 1]);
        let tree = folder.tree(
            "sources = { a.path = 'a.zarr', b.path = 'a.zarr' }
             views.v = { source = 'a', slice = '@list.npy', writable = true }
             views.w = { source = 'b', slice = '11:', writable = true }",
        );
        let flush = write(&tree, "v.bin", 0, &[70, 80]);
        folder.write_npy("list.npy", "<u8", &[2], &after);
        tree.pass_seconds(1);
        let later = tree.open("v.bin").unwrap();
        flush().unwrap();
        assert_eq!(in_chunks(&folder, 3), [70, 80, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
        match (tree.write(&later, 0, &[1]), refusal) {
            (Err(error), Some(reason)) => assert!(error.message().contains(reason), "{error}"),
            (written, _) => assert_eq!((written.unwrap(), refusal), (1, None)),
        }
    }
}

#[test]
fn the_later_of_two_writes_wins_though_a_glob_shifts_between_them() {
    let folder = Folder::new();
    ["2.raw", "3.raw"].iter().for_each(|name| folder.write(name, [0; 4]));
    let tree = folder.tree(
        "sources.a = { path = '*.raw', dtype = 'i4', shape = [1], concat = 0 }
         views.v = { source = 'a', writable = true }",
    );
    let flush_earlier = write(&tree, "v.bin", 0, &[20, 30]);
    folder.write("1.raw", [0; 4]);
    tree.pass_seconds(1);
    write(&tree, "v.bin", 1, &[21])().and_then(|()| flush_earlier()).unwrap();
    assert_eq!(["1.raw", "2.raw", "3.raw"].map(|name| stored(&folder, name)), [[0], [21], [30]]);
}

#[test]
fn pages_that_a_full_disk_dropped_fail_every_sync_until_they_are_written_again() {
    const LEN: usize = 1 << 20;
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[LEN as u64], &[1 << 14], &vec![0; LEN]);
    let mount = folder.mount(&format!("mount.memory = '4MiB'\n{ZARR}"));
    let mut mapped = map(open(&mount, "v.bin"));
    mapped.fill(255);
    limit_file_size(&mount, 8);
    mapped.flush().unwrap_err();
    limit_file_size(&mount, u64::MAX);
    mapped.flush().unwrap_err();
    assert!(folder.complaint(&["unmount"]).contains("through a mapping were lost"));
    mapped.fill(255);
    mapped.flush().unwrap();
    assert!(in_chunks(&folder, 64) == vec![-1; LEN]);
}

#[test]
fn sigterm_and_a_forced_unmount_save_what_is_still_open_or_mapped() {
    for by_signal in [true, false] {
        let folder = Folder::new();
        folder.write_zarr("a.zarr", &[1 << 20], &[1 << 18], &vec![0; 1 << 20]);
        let mount = folder.mount(ZARR);
        let (mut mapped, file) = (map(open(&mount, "v.bin")), open(&mount, "v.bin"));
        put(&file, 0, &[-1; 1024]);
        mapped[4096..].fill(255);
        match by_signal {
            true => signal(mount.stat("pid"), libc::SIGTERM),
            false => drop(folder.printed(&["unmount", "--force"])),
        }
        eventually(|| fs::read_dir(folder.path("mnt")).is_ok_and(|mut names| names.next().is_none()));
        assert!(in_chunks(&folder, 4) == vec![-1; 1 << 20]);
    }
}

#[test]
fn a_kill_at_any_moment_leaves_every_synced_value_and_every_chunk_whole() {
    const CHUNK: usize = 256;
    const LEN: usize = 8 * CHUNK;
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    folder.write_zarr("a.zarr", &[LEN as u64], &[CHUNK as u64], &[0; LEN]);
    let (mut synced, mut number, mut syncs) = (vec![0; LEN], 0, 0);
    for _ in 0..300 {
        let mount = folder.mount(ZARR);
        assert_eq!(mount.values::<i32>("v.bin"), synced);
        let (file, pid, mut written) = (open(&mount, "v.bin"), mount.stat("pid"), synced.clone());
        // Counting from a sync suits a disk of any speed.
        let (sure, delay) = (rng.usize(..2), Duration::from_micros(rng.u64(..8000)));
        std::thread::scope(|scope| {
            for step in 0.. {
                if step == sure {
                    scope.spawn(|| {
                        std::thread::sleep(delay);
                        signal(pid, libc::SIGKILL);
                    });
                }
                let (start, len) = (rng.usize(..LEN / 2), rng.usize(1..LEN / 2));
                number += 1;
                written[start..start + len].fill(number);
                let saved = file.write_all_at(cast_slice(&written[start..start + len]), 4 * start as u64);
                match saved.and_then(|()| file.sync_all()).map_err(|error| error.raw_os_error()) {
                    Ok(()) => (synced, syncs) = (written.clone(), syncs + 1),
                    Err(Some(libc::ENOTCONN | libc::ECONNABORTED)) => break,
                    Err(other) => panic!("errno {other:?}"),
                }
            }
        });
        let found = in_chunks(&folder, LEN / CHUNK);
        let either = synced.chunks(CHUNK).zip(written.chunks(CHUNK));
        assert!(found.chunks(CHUNK).zip(either).all(|(found, (old, new))| found == old || found == new));
        synced = found;
        folder.write("a.zarr/.arrayfs-left", "a temporary file that a kill left half written");
    }
    assert!(syncs >= 100);
}
