use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrayfs::error::Context;
use arrayfs::tree::File;
use arrayfs::{Result, Tree};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::draft::{Drafts, Existing};
use super::input::DataOptions;
use super::{Outcome, input, print};

const PIECE_BYTES: u64 = 1 << 20;

/// Print the bytes that a file of the mount would hold, with no FUSE
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arrayfs cat config.toml alps.bin | ./model\n  arrayfs cat data.h5 't2m[0].npy' -o first.npy"
)]
pub struct Args {
    #[command(flatten)]
    read: Read,
    /// Write to this file, not to standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

/// A range of one file.
#[derive(clap::Args)]
pub struct Read {
    /// A config, or a data file or URL
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    config: String,
    #[command(flatten)]
    options: DataOptions,
    /// A path in the mount, such as v.bin or 'v[0, ::2].npy'
    file: String,
    /// Start at this byte
    #[arg(long, default_value_t = 0, value_name = "N")]
    offset: u64,
    /// Stop after this many bytes
    #[arg(long, value_name = "N")]
    length: Option<u64>,
}

impl Read {
    pub fn open(&self) -> Outcome<(Tree, Arc<File>, Range<u64>)> {
        let tree = input::open(&self.config, self.options)?;
        let file = tree.open(&self.file)?;
        let end = file.size().min(self.offset.saturating_add(self.length.unwrap_or(u64::MAX)));
        Ok((tree, file, self.offset.min(end)..end))
    }
}

impl Args {
    pub fn run(self) -> Outcome {
        let (tree, file, range) = self.read.open()?;
        let shares_terminal = self.output.is_none() && std::io::IsTerminal::is_terminal(&std::io::stdout());
        let bar = if shares_terminal { ProgressBar::hidden() } else { progress_bar(range.end - range.start) };
        let write = |out: &mut dyn Write| copy(&tree, &file, range, out, &bar);
        match &self.output {
            None => print(write),
            Some(path) if path.exists() && !path.is_file() => {
                Ok(write(&mut std::fs::File::create(path).context(|| path.display())?)?)
            }
            Some(path) => {
                let path = path.canonicalize().unwrap_or(path.clone());
                Ok(Drafts::new()?.write(&path, Existing::Replace, write)?)
            }
        }
    }
}

/// It shows only on a terminal.
pub fn progress_bar(bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.expect("the template is sound"))
        .with_finish(ProgressFinish::AndClear)
}

pub fn copy(
    tree: &Tree,
    file: &Arc<File>,
    range: Range<u64>,
    out: &mut dyn Write,
    bar: &ProgressBar,
) -> Result<()> {
    for start in range.clone().step_by(PIECE_BYTES as usize) {
        let piece = tree
            .read(file, start..range.end.min(start + PIECE_BYTES))
            .context(|| format!("reading {}", file.path))?;
        piece
            .0
            .iter()
            .try_for_each(|segment| out.write_all(segment.bytes()))
            .context(|| "writing the output")?;
        bar.inc(piece.size());
    }
    Ok(())
}
