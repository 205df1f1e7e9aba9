//! A mount among other processes: rivals for its folder, signals, and namespaces.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::*;

fn shell(folder: &Folder, script: &str) -> std::process::Output {
    Command::new("sh").args(["-c", script, BINARY]).current_dir(folder.path("")).output().unwrap()
}

fn small_folder() -> Folder {
    let folder = Folder::new();
    folder.write_npy("a.npy", "|u1", &[2], b"ok");
    folder.write("config.toml", "sources.a.path = 'a.npy'");
    folder
}

#[test]
fn of_mounts_that_race_for_a_folder_one_is_let_in() {
    let folder = small_folder();
    for _ in 0..10 {
        let start =
            || Command::new(BINARY).arg("mount").current_dir(folder.path("")).stderr(Stdio::null()).spawn();
        let rivals = [(); 4].map(|()| start().unwrap());
        let mounted = rivals
            .into_iter()
            .filter_map(|mut rival| rival.wait().unwrap().success().then(|| Mounted(&folder)));
        assert_eq!(Vec::from_iter(mounted).len(), 1);
    }
}

#[test]
fn run_passes_on_every_signal_that_would_end_it_and_undoes_no_nohup() {
    let folder = small_folder();
    for signal in [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU, libc::SIGRTMIN() + 1] {
        let job = format!("trap 'cat {{}}/a.bin; exit 0' {signal}; echo; while :; do sleep 0.02; done");
        let mut command = Command::new(BINARY);
        command.args(["run", "--", "sh", "-c", &job]).current_dir(folder.path("")).stdout(Stdio::piped());
        let mut run = command.spawn().unwrap();
        let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
        lines.next();
        // SAFETY: the call takes no pointers, and the process is one that the test started.
        unsafe { libc::kill(run.id() as i32, signal) };
        assert_eq!((lines.next().unwrap().unwrap(), run.wait().unwrap().code()), ("ok".into(), Some(0)));
    }
    let survivor = shell(&folder, "nohup $0 run -- sh -c 'kill -HUP $PPID $$; sleep 0.1; cat {}/a.bin'");
    assert_eq!((&survivor.stdout[..], survivor.status.code()), (&b"ok"[..], Some(0)));
}

#[test]
fn a_read_that_failed_is_reported_unless_nobody_needed_it() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[8, 2048], &[1, 2048], &counting(8 * 2048));
    folder.write("a.zarr/3.0", "bad");
    folder.write("config.toml", "sources.a.path = 'a.zarr'");
    for (operands, status) in
        [("count=3", 0), ("skip=4", 0), ("count=4", 1), ("skip=3 count=1 iflag=direct", 1)]
    {
        let job = format!("dd if={{}}/a.bin of=/dev/null bs=8192 {operands} 2>/dev/null; true");
        let output = folder.arrayfs(&["run", "--", "sh", "-c", &job]);
        assert_eq!(output.status.code(), Some(status), "{operands}");
    }
    assert_eq!(folder.arrayfs(&["run", "--", "sh", "-c", "cat {}/a.bin; exit 7"]).status.code(), Some(7));

    let mount = folder.mount_path("config.toml");
    std::fs::read(mount.path("a.bin")).unwrap_err();
    let said = String::from_utf8(folder.arrayfs(&["unmount"]).stderr).unwrap();
    assert!(said.contains(" failed: ") && said.contains("a.zarr/3.0"), "{said}");
}
