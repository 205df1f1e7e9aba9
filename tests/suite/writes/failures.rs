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
fn a_source_that_changed_is_written_as_it_is_now_or_not_at_all() {
    let folder = small_zarr();
    let tree = folder.tree(ZARR);
    let flush = write(&tree, "v.bin", 5, &[50]);
    folder.write_zarr("a.zarr", &[18], &[6], &[1; 18]);
    assert!(flush().unwrap_err().contains("has changed its shape or type"));
    fs::remove_dir_all(folder.path("a.zarr")).unwrap();
    assert!(flush().is_err() && !folder.path("a.zarr").exists());
    folder.write_zarr("a.zarr", &[12], &[6], &[1; 12]);
    flush().unwrap();
    assert_eq!(in_chunks(&folder, 2), [1, 1, 1, 1, 1, 50, 1, 1, 1, 1, 1, 1]);
}

#[test]
fn an_index_file_that_changed_is_checked_again() {
    for (ragged, slice, before, after, reason) in [
        ("", "@list.npy", [0u64, 1], [1u64, 1], "it repeats an element"),
        ("", "@list.npy", [0, 1], [0, 11], "overlap"),
        (", ragged = '@list.npy'", ":1", [4, 8], [5, 7], "has changed its shape"),
        (", ragged = '@list.npy'", ":, :4", [3, 9], [9, 3], "has changed its shape"),
    ] {
        let folder = small_zarr();
        folder.write_npy("list.npy", "<u8", &[2], &before);
        let tree = folder.tree(&format!(
            "sources = {{ a = {{ path = 'a.zarr' {ragged} }}, b.path = 'a.zarr' }}
             views.v = {{ source = 'a', slice = '{slice}', writable = true }}
             views.w = {{ source = 'b', slice = '11:', writable = true }}"
        ));
        let flush = write(&tree, if ragged.is_empty() { "v.bin" } else { "v/0.bin" }, 0, &[70, 80]);
        folder.write_npy("list.npy", "<u8", &[2], &after);
        assert!(flush().unwrap_err().contains(reason), "{:?}", flush());
        assert_eq!(in_chunks(&folder, 3), counting(12));
    }
}

#[test]
fn a_new_file_under_a_glob_is_checked_again() {
    let folder = Folder::new();
    ["1.raw", "3.raw"].iter().for_each(|name| folder.write(name, [0; 4]));
    let tree = folder.tree(
        "sources.a = { path = '*.raw', dtype = 'i4', shape = [1], concat = 0 }
         views.v = { source = 'a', slice = ':2', writable = true }",
    );
    let flush = write(&tree, "v.bin", 0, &[70, 80]);
    symlink("1.raw", folder.path("2.raw")).unwrap();
    assert!(flush().unwrap_err().contains("twice"));
    assert_eq!(stored(&folder, "1.raw"), [0]);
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
