use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use arrayfs::error::Context;
use arrayfs::fuse::MountPoint;
use arrayfs::{Result, err};
use signal_hook::consts::SIGCHLD;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::input::{DEFAULT_CONFIG, DataOptions, Input};
use super::mount::mount;
use super::signals::{fatal, is_ignored};
use super::{Outcome, failed_reads};

type Signals = SignalsInfo<WithRawSiginfo>;

/// Mount, run a command, unmount, and exit with the command's status, or 1 if a read failed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arrayfs run config.toml -- ./model --input {}/alps.bin")]
pub struct Args {
    /// A config, or a data file or URL to show whole
    #[arg(default_value = DEFAULT_CONFIG, value_hint = clap::ValueHint::AnyPath)]
    config: String,
    #[command(flatten)]
    options: DataOptions,
    /// The folder to mount on [default: the config's `point`, or a temporary folder]
    #[arg(long, value_name = "DIR")]
    at: Option<PathBuf>,
    /// The command. {} in its arguments, and $ARRAYFS_MOUNT, name the folder
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Outcome<ExitCode> {
        let input = Input::read(&self.config, self.options)?;
        let config = input.parse()?;
        let stated = self.at.or_else(|| config.mount.point.is_some().then(|| config.mount_point()));
        let temporary =
            stated.is_none().then(|| tempfile::tempdir().map(tempfile::TempDir::keep)).transpose()?;
        let point =
            MountPoint::at(stated.as_ref().or(temporary.as_ref()).expect("there is one or the other"))?;

        let mut signals = None;
        let listen = || {
            signals = Some(Signals::new(fatal().filter(|&signal| !is_ignored(signal)).chain([SIGCHLD]))?);
            Ok(|| ())
        };
        let status = mount(&input, config, &point, false, listen).and_then(|mount| {
            let status = supervise(&self.command, &point, signals.expect("mounting listens"));
            mount.detach()?;
            let (status, tree) = (status?, mount.tree());
            // Some programs take a failed read for the end of the file, or for zeros.
            match failed_reads(tree.engine.shared().stats.reads_failed.get(), &tree.errors.text()) {
                Some(failures) if status.success() => {
                    Err(err!("the command succeeded, but {failures}").into())
                }
                Some(failures) => Ok(status).inspect(|_| super::note(failures)),
                None => Ok(status),
            }
        });
        if let Some(folder) = temporary {
            // Only if it is empty: were the mount still there, anything more would reach into it.
            let _ = std::fs::remove_dir(folder);
        }
        let status = status?;
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

/// The mount must outlive the command, so signals go to the command and not to this process.
fn supervise(words: &[OsString], point: &MountPoint, mut signals: Signals) -> Result<ExitStatus> {
    let folder = point.path().to_string_lossy();
    let mut words = words
        .iter()
        .map(|word| word.to_str().map_or(word.clone(), |word| word.replace("{}", &folder).into()));
    let program = words.next().unwrap_or_default();
    let spawned = Command::new(&program).args(words).env("ARRAYFS_MOUNT", point.path()).spawn();
    let mut child = spawned.context(|| format!("running {}", program.display()))?;
    for signal in signals.forever() {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // What comes from the terminal has reached the command already.
        if signal.si_signo != SIGCHLD && signal.si_code != libc::SI_KERNEL {
            // SAFETY: the child has not been waited for, so its number is still its own.
            unsafe { libc::kill(child.id() as i32, signal.si_signo) };
        }
    }
    Ok(child.wait()?)
}
