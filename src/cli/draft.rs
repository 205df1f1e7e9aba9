//! Output files that take their names only when whole, so that a failure or Ctrl-C leaves nothing.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrayfs::error::Context;
use arrayfs::{Result, ensure};
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::signals::is_ignored;

/// Writes files one at a time, and knows the temporary name of the latest.
pub struct Drafts(Arc<Mutex<Option<PathBuf>>>);

/// What becomes of a file that has the name already.
pub enum Existing {
    Replace,
    Keep,
}

impl Drafts {
    pub fn new() -> Result<Self> {
        let (drafts, mut signals) = (
            Self(Arc::default()),
            Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&it| !is_ignored(it)))?,
        );
        let latest = drafts.0.clone();
        std::thread::spawn(move || {
            for signal in signals.forever() {
                // Held to the end, so that no other draft is begun.
                let latest = latest.lock();
                let _ = latest.as_ref().map(std::fs::remove_file);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
        Ok(drafts)
    }

    pub fn write(
        &self,
        path: &Path,
        existing: Existing,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let writing = || format!("writing {}", path.display());
        let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let folder = std::path::absolute(path)?.with_file_name("");
        ensure!(folder.is_dir(), "{}: there is no folder {}", writing(), folder.display());

        let mut latest = self.0.lock();
        let mut draft =
            tempfile::Builder::new().permissions(permissions).tempfile_in(folder).context(writing)?;
        *latest = Some(draft.path().into());
        drop(latest);

        fill(draft.as_file_mut())?;
        let named = match existing {
            Existing::Replace => draft.persist(path),
            Existing::Keep => draft.persist_noclobber(path),
        };
        named.map(drop).map_err(|failure| failure.error).context(writing)
    }
}
