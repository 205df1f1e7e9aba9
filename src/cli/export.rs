use std::path::PathBuf;
use std::time::Duration;

use arrayfs::error::Context;
use arrayfs::tree::{Entry, EntryKind, STATUS_FOLDER};
use arrayfs::{Result, Tree, err};

use super::cat::{copy, progress_bar};
use super::draft::{Drafts, Existing};
use super::input::DataOptions;
use super::{Outcome, input};

/// Write every listed file for real, with no FUSE, and overwrite nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arrayfs export config.toml /scratch/inputs")]
pub struct Args {
    /// A config, or a data file or URL
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    config: String,
    #[command(flatten)]
    options: DataOptions,
    /// The folder to write into, made if need be
    dir: PathBuf,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (tree, mut bytes) = (input::open(&self.config, self.options)?, 0u64);
        visit(&tree, "", &mut |path, entry| {
            let out = self.dir.join(path);
            if out.symlink_metadata().is_ok() {
                return Err(err!("{} exists, and export overwrites nothing", out.display())
                    .cure("remove it, or name another folder"));
            }
            bytes = bytes.saturating_add(if let Entry::File(file) = entry { file.size() } else { 0 });
            Ok(())
        })?;

        let (bar, drafts) = (progress_bar(bytes), Drafts::new()?);
        Ok(visit(&tree, "", &mut |path, entry| {
            let out = self.dir.join(path);
            let writing = || format!("writing {}", out.display());
            std::fs::create_dir_all(out.with_file_name("")).context(writing)?;
            match entry {
                Entry::Link(target) => std::os::unix::fs::symlink(target, &out).context(writing),
                Entry::File(file) => {
                    drafts.write(&out, Existing::Keep, |out| copy(&tree, &file, 0..file.size(), out, &bar))
                }
                Entry::Folder | Entry::Status(_) => Ok(()),
            }
        })?)
    }
}

/// Every listed file and link beneath a folder.
fn visit(tree: &Tree, folder: &str, each: &mut dyn FnMut(&str, Entry) -> Result<()>) -> Result<()> {
    for (name, kind) in tree.list(folder, Duration::MAX)?.from(0) {
        let path = format!("{folder}{name}");
        match kind {
            EntryKind::Folder if path == STATUS_FOLDER => {}
            EntryKind::Folder => visit(tree, &(path + "/"), each)?,
            _ => each(&path, tree.entry(&path, Duration::MAX)?)?,
        }
    }
    Ok(())
}
