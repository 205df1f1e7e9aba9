//! A mount's life, and its manners, through the kernel.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::thread::sleep;
use std::time::Duration;

use crate::reading::{Way, errno};
use crate::support::*;

const CONFIG: &str = "sources.a.path = 'a.npy'";

#[test]
fn a_strided_view_of_a_zarr_array_reads_through_a_mount() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 6], &[3, 4], &counting(24));
    let mount = folder.mount("sources.a.path = 'a.zarr'\nviews.v = { source = 'a', slice = '1:, ::-4' }");
    assert_eq!(mount.values::<i32>("v.bin"), [11, 7, 17, 13, 23, 19]);
    assert_eq!(mount.stat("chunks_decoded"), 4);
    assert_eq!(mount.errors(), "");
}

fn folder_with_data() -> Folder {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[3], &[1, 2, 3]);
    folder.write("config.toml", CONFIG);
    folder
}

/// The options of the mount on `mnt`, if there is one.
fn mount_options(folder: &Folder) -> Option<String> {
    let (mounts, point) = (fs::read_to_string("/proc/self/mounts").unwrap(), folder.path("mnt"));
    let mut lines = mounts.lines().map(|line| Vec::from_iter(line.split(' ')));
    lines.find(|fields| point == Path::new(fields[1])).map(|fields| fields[3].into())
}

/// Sends a signal to a mount's process, and waits for that to end.
fn end_with(signal: i32, pid: u64) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
    let has_ended = || {
        let status = fs::read_to_string(format!("/proc/{pid}/status"));
        status.map_or(true, |status| status.contains("zombie") && status.contains("Threads:\t1\n"))
    };
    assert!((0..3000).inspect(|_| sleep(Duration::from_millis(10))).any(|_| has_ended()), "it lives on");
}

#[track_caller]
fn assert_refused(output: Output, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(words), "{output:?}");
}

fn is_root() -> bool {
    // SAFETY: the call takes no argument and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// Runs a script as a user who is not root. Root becomes one in a mount namespace of its own, where
/// /dev/fuse is a private node of the given mode.
fn as_ordinary_user(folder: &Folder, device_mode: &str, script: &str) -> Output {
    fs::copy(BINARY, folder.path("arrayfs")).unwrap();
    let mut command = Command::new(if is_root() { "unshare" } else { "sh" });
    if is_root() {
        // The namespace starts with copies of other tests' mounts, which would keep those alive.
        let setup = format!(
            "grep '^arrayfs ' /proc/self/mounts | cut -d' ' -f2 | xargs -rn1 umount -cl
             set -e; mkdir dev; chown -R 65534 .; mount -t tmpfs none dev
             mknod -m {device_mode} dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
             exec setpriv --reuid 65534 --regid 65534 --clear-groups sh \"$@\""
        );
        command.args(["--mount", "--propagation=private", "sh", "-c", &setup, "sh"]);
    }
    command.args(["-ec", script]).current_dir(folder.path("")).output().unwrap()
}

#[test]
fn a_signal_unmounts_even_with_a_file_open() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let folder = folder_with_data();
        let mount = folder.mount(CONFIG);
        let file = Way::Direct.open(&mount.path("a.bin")).unwrap();
        end_with(signal, mount.stat("pid"));
        assert_eq!(mount_options(&folder), None);
        assert_eq!(errno(file.read(0..4)), Some(libc::ENOTCONN));
    }
}

#[test]
fn a_killed_mount_is_replaced_by_mount_and_cleared_by_unmount() {
    let folder = folder_with_data();
    let killed = folder.mount(CONFIG);
    let _held = File::open(killed.path("a.bin")).unwrap();
    end_with(libc::SIGKILL, killed.stat("pid"));
    let mount = folder.mount(CONFIG);
    assert_eq!(mount.values::<i32>("a.bin"), [1, 2, 3]);
    end_with(libc::SIGKILL, mount.stat("pid"));
    assert!(folder.arrayfs(&["unmount"]).status.success());
    assert_eq!(mount_options(&folder), None);
}

#[test]
fn a_process_that_has_lost_its_folder_leaves_the_next_mount_there_alone() {
    let folder = folder_with_data();
    let first = folder.mount(CONFIG);
    let (pid, _held) = (first.stat("pid"), File::open(first.path("a.bin")).unwrap());
    arrayfs::fuse::MountPoint::at(&folder.path("mnt")).unwrap().detach().unwrap();
    let second = folder.mount(CONFIG);
    end_with(libc::SIGTERM, pid);
    assert_eq!(second.values::<i32>("a.bin"), [1, 2, 3]);
}

#[test]
fn a_busy_mount_stays_until_it_is_forced() {
    let folder = folder_with_data();
    let mount = folder.mount(CONFIG);
    let file = Way::Direct.open(&mount.path("a.bin")).unwrap();
    assert_refused(folder.arrayfs(&["unmount"]), "--force");
    assert_refused(folder.arrayfs(&["mount"]), "mounted already");
    assert_eq!(file.read(0..4).unwrap(), 1i32.to_le_bytes());
    assert!(folder.arrayfs(&["unmount", "--force"]).status.success());
    assert_eq!(mount_options(&folder), None);
    assert_eq!(errno(file.read(0..4)), Some(libc::ENOTCONN));
    assert_refused(folder.arrayfs(&["unmount"]), "nothing is mounted");
}

#[test]
fn a_source_under_the_mount_point_is_refused_however_it_is_spelled() {
    let folder = folder_with_data();
    fs::create_dir(folder.path("mnt")).unwrap();
    symlink("mnt", folder.path("link")).unwrap();
    for path in ["mnt/a.npy", "mnt/*.npy", "./mnt/../mnt/deep/a.zarr", "link/a.npy", "mnt"] {
        folder.write("config.toml", format!("sources.a.path = '{path}'"));
        assert_refused(folder.arrayfs(&["mount"]), "under the mount point");
    }
    folder.write("config.toml", CONFIG);
    folder.write("mnt/precious", "");
    assert_refused(folder.arrayfs(&["mount"]), "holds files");
}

#[test]
fn a_glob_or_a_link_that_leads_into_the_mount_does_not_make_it_wait_for_itself() {
    let folder = folder_with_data();
    folder.write_npy("b", "<i4", &[1], &[4]);
    let mount = folder.mount("sources = { a = { path = '**/*.npy', concat = 0 }, b.path = 'b' }");
    assert_eq!(mount.values::<i32>("b.bin"), [4]);
    let file = Way::Direct.open(&mount.path("b.npy")).unwrap();
    fs::remove_file(folder.path("b")).unwrap();
    symlink("mnt/b.npy", folder.path("b")).unwrap();
    assert_eq!(errno(file.read(128..132)), Some(libc::EIO));
    sleep(Duration::from_secs(1));
    assert_eq!(mount.values::<i32>("a.bin"), [1, 2, 3]);
}

#[test]
fn nothing_can_be_changed_through_a_mount() {
    let folder = folder_with_data();
    let mount = folder.mount(CONFIG);
    let (old, new) = (mount.path("a.bin"), mount.path("new"));
    let attempts = [
        fs::write(&old, ""),
        fs::write(&new, ""),
        fs::remove_file(&old),
        fs::rename(&old, &new),
        fs::create_dir(&new),
    ];
    assert_eq!(attempts.map(errno), [Some(libc::EROFS); 5]);
}

#[test]
fn other_users_are_kept_out_unless_they_are_allowed() {
    let folder = folder_with_data();
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o755)).unwrap();
    // Only root can be someone else. For any other user, the kernel's own record must do.
    let admits_others = || match is_root() {
        true => {
            Command::new("cat").arg(folder.path("mnt/a.bin")).uid(65534).output().unwrap().status.success()
        }
        false => mount_options(&folder).unwrap().contains("allow_other"),
    };
    let private = folder.mount(CONFIG);
    assert!(!admits_others());
    drop(private);

    let output = folder.arrayfs(&["mount", "--allow-other"]);
    let settings = fs::read_to_string("/etc/fuse.conf").unwrap_or_default();
    if is_root() || settings.lines().any(|line| line.trim() == "user_allow_other") {
        let _shared = folder.mounted(output);
        assert!(admits_others());
    } else {
        assert_refused(output, "user_allow_other");
    }
}

#[test]
fn an_ordinary_user_mounts_and_unmounts_through_fusermount3() {
    let script = "
        trap './arrayfs unmount --force 2>/dev/null || true' EXIT
        ./arrayfs mount; od -An -td4 mnt/a.bin
        exec 3<mnt/a.bin; ./arrayfs unmount 2>&1 | grep -o busy; exec 3<&-
        kill -KILL $(grep -w pid mnt/.arrayfs/stats.json | tr -dc 0-9)
        while cat mnt/.arrayfs/stats.json >/dev/null 2>&1; do :; done
        ./arrayfs mount; od -An -td4 mnt/a.bin; ./arrayfs unmount; rmdir mnt";
    let output = as_ordinary_user(&folder_with_data(), "666", script);
    let words = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && words.split_whitespace().eq("1 2 3 busy 1 2 3".split(' ')),
        "{output:?}"
    );
}

#[test]
fn an_ordinary_user_who_may_not_mount_is_told_why() {
    let locked = as_ordinary_user(&folder_with_data(), "666", "mkdir -m 555 mnt; ./arrayfs mount");
    assert_refused(locked, "a folder that you own");
    // Only root can take the device away from a user.
    if is_root() {
        assert_refused(
            as_ordinary_user(&folder_with_data(), "600", "./arrayfs mount"),
            "may not open /dev/fuse",
        );
    }
}
