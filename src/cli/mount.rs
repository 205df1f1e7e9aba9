use std::path::{Path, PathBuf};

use arrayfs::config::Config;
use arrayfs::fuse::{Mount, MountPoint};
use arrayfs::store::Location;
use arrayfs::{Result, err};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::daemon::Daemon;
use super::input::{DEFAULT_CONFIG, DataOptions, Input};
use super::{Outcome, note, signals};

/// Check a config, mount it, and return once it can be read
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arrayfs mount\n  arrayfs mount data.h5 mnt\n  arrayfs mount s3://bucket/era5.zarr mnt"
)]
pub struct Args {
    /// A config, or a data file or URL to show whole
    #[arg(default_value = DEFAULT_CONFIG, value_hint = clap::ValueHint::AnyPath)]
    config: String,
    #[command(flatten)]
    options: DataOptions,
    /// The folder to mount on, made if need be [default: the config's `point`, or mnt]
    dir: Option<PathBuf>,
    /// Stay until unmounted, and log to standard error
    #[arg(short, long)]
    foreground: bool,
    /// Let other users read
    #[arg(long)]
    allow_other: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        // A config may come through a pipe that the daemon would close, but data may start threads.
        let early =
            Input::is_config(&self.config).then(|| Input::read(&self.config, self.options)).transpose()?;
        let daemon = (!self.foreground).then(Daemon::fork).transpose()?;
        let input = early.map_or_else(|| Input::read(&self.config, self.options), Ok)?;
        let config = input.parse()?;
        let point = MountPoint::at(&self.dir.unwrap_or_else(|| config.mount_point()))?;

        let mut signals = None;
        let mount = mount(&input, config, &point, self.allow_other, || {
            let ending = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
            // A scheduler's warning to a whole job is not meant for the mount.
            signals::outlive(signals::fatal().filter(|signal| !ending.contains(signal)))?;
            let heeded =
                ending.into_iter().filter(|&signal| signal != SIGHUP || !signals::is_ignored(signal));
            let ended = signals.insert(Signals::new(heeded)?).handle();
            Ok(move || ended.close())
        })?;
        if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            note(format_args!("mounted on {}", point.path().display()));
        }
        daemon.map_or(Ok(()), Daemon::detach)?;
        if signals.is_some_and(|mut signals| signals.forever().next().is_some()) {
            return Ok(mount.detach()?);
        }
        Ok(mount.tree().flush_all()?)
    }
}

/// Checks everything, and only then makes the folder. `listen` is called just before mounting, so
/// that until then a signal ends the process. It gives what to do when the mount has gone.
pub fn mount<F: FnOnce() + Send + 'static>(
    input: &Input,
    config: Config,
    point: &MountPoint,
    allow_other: bool,
    listen: impl FnOnce() -> Result<F>,
) -> Outcome<Mount> {
    check_sources_are_outside(&config, point.path()).map_err(|error| input.blame(error))?;
    point.prepare()?;
    let (allow_other, tree) = (allow_other || config.mount.allow_other, input.tree(config)?);
    let _claim = point.claim()?;
    // Past `ulimit -f` a commit must fail, and not end the process with all that is unsaved.
    signals::outlive([SIGXFSZ])?;
    Ok(Mount::new(tree, point.path(), allow_other, listen()?)?)
}

fn check_sources_are_outside(config: &Config, point: &Path) -> Result<()> {
    config.sources.values().try_for_each(|source| {
        source.path.with(|paths| {
            for path in paths.as_slice().iter().filter(|path| !Location::is_url(path)) {
                if MountPoint::at(&Location::local_path(path, &config.folder))?.path().starts_with(point) {
                    return Err(err!(
                        "{path} lies under the mount point {}, which would hide it",
                        point.display()
                    )
                    .cure("mount on another folder"));
                }
            }
            Ok(())
        })
    })
}
