use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrayfs::config::{Config, ConfigText};
use arrayfs::error::Context;
use arrayfs::fuse::{MountPoint, OPEN_FOR_WRITING, State};
use arrayfs::tree::pid_namespace;
use arrayfs::{Error, Result, bail, err};
use serde::Deserialize;

use super::input::DEFAULT_CONFIG;
use super::{Outcome, failed_reads, note};

const EXIT_WAIT: Duration = Duration::from_secs(60);
/// The kernel lets go of a file a moment after it is closed.
const BUSY_RETRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// Flush, unmount, and wait for the mount's process to end
#[derive(clap::Args)]
pub struct Args {
    /// The mounted folder [default: the `point` of ./config.toml, or mnt]
    dir: Option<PathBuf>,
    /// Unmount even if files are open, or a flush fails
    #[arg(short, long)]
    force: bool,
}

#[derive(Deserialize)]
struct Report {
    pid: i32,
    pid_namespace: Option<u64>,
    #[serde(default)]
    reads_failed: u64,
    scratch_bytes: u64,
}

impl Args {
    pub fn run(self) -> Outcome {
        let config = || {
            ConfigText::read(Path::new(DEFAULT_CONFIG))
                .and_then(|text| text.parse())
                .unwrap_or_else(|_| Config::default())
        };
        let point = MountPoint::at(&self.dir.unwrap_or_else(|| config().mount_point()))?;
        Ok(unmount(&point, self.force)?)
    }
}

fn unmount(point: &MountPoint, force: bool) -> Result<()> {
    let shown = point.path().display();
    match point.state()? {
        State::Live => {}
        State::Dead => return point.detach(),
        State::Unmounted => bail!("nothing is mounted on {shown}"),
        State::Foreign(kind) => bail!("{shown} is a mount of {kind}, not of arrayfs"),
    }
    let flushed = flush(point);
    let report =
        std::fs::read(point.status_file("stats.json")).context(|| format!("asking the mount on {shown}"))?;
    let report: Report = serde_json::from_slice(&report).map_err(Error::new)?;
    let log = std::fs::read_to_string(point.status_file("errors.log")).unwrap_or_default();
    // In another namespace, its number is that of some other process here.
    let is_known_here = report.pid_namespace.is_some() && report.pid_namespace == pid_namespace();
    let process = is_known_here.then(|| Process::find(report.pid)).flatten();

    if let (Err(error), false) = (&flushed, force) {
        return Err(error.clone().cure(
            "the mount stays, with that data: mend the cause and try again, or use --force to lose it",
        ));
    }

    let mut retries = if force { 0 } else { BUSY_RETRIES };
    while !point.unmount()? {
        if force {
            let line = File::open(point.status_file("stats.json"))?;
            point.detach()?;
            MountPoint::end_process_of(&line)?;
            break;
        }
        retries = retries.checked_sub(1).ok_or_else(|| {
            err!("{shown} is busy: a program has a file or folder open in it")
                .cure("close it, or use --force")
        })?;
        std::thread::sleep(BUSY_PAUSE);
    }
    if report.scratch_bytes > 0 {
        note(format_args!("discarded {} bytes written to scratch", report.scratch_bytes));
    }
    failed_reads(report.reads_failed, &log).into_iter().for_each(note);
    process.map_or(Ok(()), Process::wait).and(flushed)
}

/// Syncing a status file syncs the whole mount, and the log's last line says why that failed.
fn flush(point: &MountPoint) -> Result<()> {
    point
        .save_mapped_pages(&std::fs::read_to_string(point.status_file(OPEN_FOR_WRITING)).unwrap_or_default());
    let log = point.status_file("errors.log");
    File::open(&log)?.sync_all().map_err(|error| {
        let logged = std::fs::read_to_string(&log).unwrap_or_default();
        let reason = logged
            .lines()
            .last()
            .and_then(|line| line.split_once(' '))
            .map_or(error.to_string(), |(_, reason)| reason.into());
        err!("written data could not be saved: {reason}")
    })
}

/// A process by a handle that, unlike its number, cannot come to mean another.
struct Process(OwnedFd, i32);

impl Process {
    fn find(pid: i32) -> Option<Self> {
        // SAFETY: the call takes no pointers, and a result that is not negative is a new descriptor.
        unsafe {
            let descriptor = libc::syscall(libc::SYS_pidfd_open, pid, 0);
            (descriptor >= 0).then(|| Self(OwnedFd::from_raw_fd(descriptor as i32), pid))
        }
    }

    fn wait(self) -> Result<()> {
        let mut exit = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: one valid entry is passed.
        if unsafe { libc::poll(&mut exit, 1, EXIT_WAIT.as_millis() as i32) } == 0 {
            bail!(
                "the folder is unmounted, but process {} has not ended: something still uses the mount",
                self.1
            );
        }
        Ok(())
    }
}
