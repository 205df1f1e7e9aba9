//! The CONFIG argument: a config file, or data for which one is made up.

use std::io::Read;
use std::path::Path;

use arrayfs::config::{Config, ConfigText};
use arrayfs::store::Location;
use arrayfs::{Error, Tree, err};

use super::{Failure, Outcome, init};

pub const DEFAULT_CONFIG: &str = "config.toml";

pub struct Input(ConfigText);

/// How data is shown where there is no config to say.
#[derive(clap::Args, Clone, Copy)]
pub struct DataOptions {
    /// With no config: give packed arrays their real values, and missing ones as NaN
    #[arg(long)]
    pub unpack: bool,
}

impl Input {
    pub fn read(argument: &str, options: DataOptions) -> Outcome<Self> {
        let path = Path::new(argument);
        if argument == DEFAULT_CONFIG && !path.exists() {
            let cure = "name a config or a data file, or make one with `arrayfs init DATA > config.toml`";
            return Err(err!("there is no {DEFAULT_CONFIG} here").cure(cure).into());
        }
        Ok(Self(if Self::is_config(argument) {
            if options.unpack {
                let error = err!("--unpack is for data with no config");
                return Err(error.cure("set `unpack = true` on the sources that need it").into());
            }
            ConfigText::read(path)?
        } else {
            ConfigText { path: None, text: init::config_for(&[argument.into()], options)? }
        }))
    }

    /// Whatever its name, a config is a pipe or a file of text that is not JSON.
    pub fn is_config(argument: &str) -> bool {
        let path = Path::new(argument);
        if Location::is_url(argument)
            || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
        {
            return !Location::is_url(argument);
        }
        if !path.is_file() {
            return path.exists() && !path.is_dir();
        }
        let mut start = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(1 << 16).read_to_end(&mut start));
        read.is_ok()
            && !start.contains(&0)
            && !start.trim_ascii_start().starts_with(b"{")
            && start.windows(7).any(|word| word == b"sources")
    }

    pub fn parse(&self) -> Outcome<Config> {
        self.0.parse().map_err(|error| self.blame(error))
    }

    pub fn tree(&self, config: Config) -> Outcome<Tree> {
        Tree::new(config).map_err(|error| self.blame(error))
    }

    pub fn blame(&self, error: Error) -> Failure {
        Failure(self.0.render(&error))
    }
}

pub fn open(argument: &str, options: DataOptions) -> Outcome<Tree> {
    let input = Input::read(argument, options)?;
    input.tree(input.parse()?)
}
