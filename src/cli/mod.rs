//! The commands: one file each, and the only place that prints.

mod cat;
mod daemon;
mod draft;
mod explain;
mod export;
mod generate;
mod init;
mod input;
mod ls;
mod mount;
mod run;
mod signals;
mod unmount;

use std::io::Write;
use std::process::ExitCode;

use arrayfs::store::redact;
use arrayfs::{Error, Result};
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  arrayfs mount data.h5 mnt           show the arrays in a file, with no config
  cp 'mnt/t2m[0, ::2].npy' first.npy  read a slice by naming it
  arrayfs unmount mnt
  arrayfs init data.h5 > config.toml  start a config, to add views to
  arrayfs run -- ./model {}/v.bin     mount it, run a program, and unmount

RUST_LOG sets the level of the log.";

/// Show views of Zarr, HDF5 and NetCDF arrays as flat files
#[derive(Parser)]
#[command(name = "arrayfs", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Mount(mount::Args),
    Unmount(unmount::Args),
    Run(run::Args),
    Ls(ls::Args),
    Cat(cat::Args),
    Export(export::Args),
    Explain(explain::Args),
    Init(init::Args),
    Generate(generate::Args),
}

/// A message that is ready to print.
struct Failure(String);

type Outcome<T = ()> = Result<T, Failure>;

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(format!("error: {}", error.into()))
    }
}

pub fn main() -> ExitCode {
    // Each of glibc's heaps keeps what was freed in it, and by default there are eight for each core.
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 4);
    }
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        // It may quote an argument that is a URL.
        Err(error) if error.use_stderr() => {
            note(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    // Only arrayfs's own log is on: those of its dependencies may hold URLs, secrets and all.
    let filter = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("warn"))
        .format_target(false)
        .build();
    log::set_max_level(filter.filter());
    let _ = log::set_boxed_logger(Box::new(OwnLog(filter)));

    let outcome = match command {
        Command::Run(args) => return args.run().unwrap_or_else(report),
        Command::Mount(args) => args.run(),
        Command::Unmount(args) => args.run(),
        Command::Ls(args) => args.run(),
        Command::Cat(args) => args.run(),
        Command::Export(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Init(args) => args.run(),
        Command::Generate(args) => args.run(),
    };
    outcome.map_or_else(report, |()| ExitCode::SUCCESS)
}

fn report(Failure(message): Failure) -> ExitCode {
    note(message);
    ExitCode::FAILURE
}

/// What to say of the reads that failed in a mount, if any did, given its log of errors.
fn failed_reads(count: u64, log: &str) -> Option<String> {
    let mut reasons = log.lines().filter_map(|line| Some(line.split_once(' ')?.1));
    let last = reasons.rfind(|reason| reason.starts_with("reading")).map(|reason| format!(": {reason}"));
    let reads = if count == 1 { "read" } else { "reads" };
    (count > 0).then(|| format!("{count} {reads} failed{}", last.unwrap_or_default()))
}

/// Prints to standard error, which may have been closed, and hides the secrets of any URL.
fn note(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{}", redact(&message.to_string()));
}

/// Prints to standard output. A reader such as `head` may leave early, which is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Outcome {
    let mut out = Stdout {
        file: std::io::BufWriter::new(
            std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?.into(),
        ),
        closed: false,
    };
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(error) if !out.closed => Err(error.into()),
        _ => Ok(()),
    }
}

/// Standard output without the line buffering, which would search every block for newlines.
struct Stdout {
    file: std::io::BufWriter<std::fs::File>,
    closed: bool,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.file
            .write(bytes)
            .inspect_err(|error| self.closed = error.kind() == std::io::ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush().inspect_err(|error| self.closed = error.kind() == std::io::ErrorKind::BrokenPipe)
    }
}

struct OwnLog(env_logger::Logger);

impl log::Log for OwnLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        let is_safe = metadata.target().starts_with("arrayfs")
            || (metadata.target().starts_with("fuser") && metadata.level() != log::Level::Warn);
        is_safe && self.0.enabled(metadata)
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            self.0.log(record);
        }
    }

    fn flush(&self) {}
}
