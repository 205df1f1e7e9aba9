//! A mount as everyday programs see it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::process::Command;

use crate::support::*;

const CONFIG: &str = "
    sources.a.path = 'a.npy'
    views.v = { source = 'a', transpose = true, files = ['v.bin', 'deep/er/v.npy'] }
    views.rows = { source = 'a', slice = ':2', split = 0, files = ['rows/{i}.bin'] }
    links.notes = 'config.toml'";
const ITEMS: &str = "sources.a.path = 'a.npy'\nviews.v = { source = 'a', split = 0, files = ['v/{i}'] }";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[64, 1024], &counting(64 << 10));
    folder
}

/// What a shell script prints. It must succeed, and warn of nothing.
fn shell(folder: &Folder, script: &str) -> String {
    let mut command = Command::new("sh");
    let output =
        command.args(["-ec", script]).env("LC_ALL", "C").current_dir(folder.path("")).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// `statfs` counts the inodes that the kernel has looked up and not forgotten.
fn live_inodes(folder: &Folder) -> u64 {
    shell(folder, "stat -f -c %c mnt").trim().parse().unwrap()
}

#[test]
fn ls_du_df_and_find_see_true_sizes_and_kinds() {
    let folder = folder();
    let _mount = folder.mount(CONFIG);
    assert_eq!(
        shell(&folder, "ls -lL mnt/rows | awk 'NR > 1 { print $1, $5 }'"),
        "-r--r--r-- 4096\n".repeat(2)
    );
    assert_eq!(shell(&folder, "du -k mnt/v.bin mnt/rows"), "256\tmnt/v.bin\n8\tmnt/rows\n");
    assert_eq!(shell(&folder, "df -k --output=source,used,avail mnt | tail -1 | xargs"), "arrayfs 264 0\n");
    assert_eq!(
        shell(&folder, "find mnt -mindepth 1 -name .arrayfs -prune -o -printf '%P:%y\\n' | sort | xargs"),
        "deep/er/v.npy:f deep/er:d deep:d notes:l rows/0.bin:f rows/1.bin:f rows:d v.bin:f\n"
    );
}

#[test]
fn cp_and_tar_copy_a_whole_mount() {
    let folder = folder();
    let _mount = folder.mount(CONFIG);
    folder.printed(&["export", "config.toml", "exported"]);
    shell(
        &folder,
        "cp -a mnt copied; tar -cSf all.tar -C mnt .; mkdir untarred; tar -xf all.tar -C untarred",
    );
    shell(&folder, "diff -r -x .arrayfs exported copied; diff -r -x .arrayfs exported untarred");
}

#[test]
fn a_slice_in_a_path_opens_and_is_not_listed() {
    let folder = folder();
    let mount = folder.mount(CONFIG);
    assert_eq!(mount.values::<i32>("a[1:3, -1].bin"), [2047, 3071]);
    assert_eq!(mount.values::<i32>("v[:2, :2].T.bin"), [0, 1, 1024, 1025]);
    assert_eq!(names_in(&mount.path("")), [".arrayfs", "deep", "notes", "rows", "v.bin"]);

    folder.write_npy("rows.npy", "<i4", &[1], &[3]);
    for (name, reason) in [("a[64].bin", "use -64 to 63"), ("a[@rows.npy].bin", "only from a config")] {
        assert_eq!(fs::metadata(mount.path(name)).unwrap_err().kind(), ErrorKind::NotFound);
        assert!(mount.errors().contains(reason), "{}", mount.errors());
    }
}

/// Only root can drop the kernel's caches. But it also forgets a name that has come to mean another inode.
#[test]
fn inodes_are_freed_when_the_kernel_forgets_them() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[1000], &counting(1000));
    let mount = folder.mount(ITEMS);
    let sizes = || -> Vec<_> {
        let slices = (0..50).map(|n| fs::metadata(mount.path(&format!("a[{n}].bin"))));
        let items = fs::read_dir(mount.path("v")).unwrap().map(|entry| entry.unwrap().metadata());
        slices.chain(items).map(|status| status.unwrap().len()).collect()
    };
    let before = live_inodes(&folder);
    assert_eq!(sizes(), [4; 1050]);
    let expected = before + 50 + 1 + 1000;
    assert_eq!(live_inodes(&folder), expected);

    folder.write_npy("a.npy", "<i2", &[1000], &[0i16; 1000]);
    eventually(|| sizes() == [2; 1050]);
    eventually(|| live_inodes(&folder) == expected);
}

#[test]
fn a_folder_of_100_000_items_lists_without_an_inode_for_each() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[100_000], &counting(100_000));
    let mount = folder.mount(ITEMS);
    assert!(names_in(&mount.path("v")).into_iter().eq((0..100_000).map(|n| format!("{n:05}"))));
    assert!(live_inodes(&folder) < 10_000);

    for entry in fs::read_dir(mount.path("v")).unwrap().take(3000).map(Result::unwrap) {
        let status = entry.metadata().unwrap();
        assert_eq!((status.len(), status.ino()), (4, entry.ino()));
    }
    assert_eq!(
        ["v/02999", "v/7", "v/0000099999"].map(|name| mount.values::<i32>(name)[0]),
        [2999, 7, 99_999]
    );
    assert!(!mount.path("v/100000").exists());
}
