//! `config.toml` as declarations, with spans for messages. It does no I/O on data.

mod declaration;
mod value;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::declaration::*;
pub use self::value::*;
use crate::error::Context;
use crate::store::{Dating, Location, redact};
use crate::{Error, Result, ensure, err};

const MAX_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 256;
/// Serde speaks of Rust's types, and a config's author knows TOML's.
const PLAIN_WORDS: [(&str, &str); 9] = [
    ("missing field", "missing key"),
    ("invalid type: sequence", "invalid type: list"),
    ("invalid type: map", "invalid type: table"),
    ("expected a sequence", "expected a list, in square brackets"),
    ("expected a map", "expected a table"),
    ("expected u64", "expected a whole number, 0 or more"),
    ("expected i64", "expected a whole number"),
    ("expected f64", "expected a number"),
    ("expected a nonzero u16", "expected a whole number from 1 to 65535"),
];

/// Sources, and the views of them that a mount shows.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "arrayfs config")]
pub struct Config {
    pub mount: MountDecl,
    /// Stored arrays, by name.
    pub sources: BTreeMap<String, At<SourceDecl>>,
    /// Views, by name. With none, each source is shown whole.
    pub views: BTreeMap<String, At<ViewDecl>>,
    /// Paths in the mount, each shown as a symbolic link to a real path.
    pub links: BTreeMap<String, At<String>>,
    /// Where relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
    /// When it was last edited. No view is older.
    #[serde(skip)]
    pub dating: Dating,
}

/// A config as it was written, for parsing it and for pointing into it.
pub struct ConfigText {
    /// `None` for a config that arrayfs made up for a data file.
    pub path: Option<PathBuf>,
    pub text: String,
}

impl ConfigText {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "{} is past the limit of 16 MiB for a config",
            path.display()
        );
        read.context(|| format!("reading the config {}", path.display()))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let line =
                error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            err!("{}:{line}: the config is not UTF-8 text", path.display()).cure("save it as UTF-8")
        })?;
        Ok(Self { path: Some(path.into()), text })
    }

    pub fn parse(&self) -> Result<Config> {
        let mut config: Config = toml::from_str(&self.text).map_err(toml_error)?;
        let file = std::path::absolute(self.path.as_deref().unwrap_or(Path::new("config.toml")))?;
        config.folder = file.parent().unwrap_or(&file).into();
        config.dating = self.path.as_deref().map(Dating::of_file).unwrap_or_default();
        config.check_names()?;
        Ok(config)
    }

    /// The error as a compiler would show it, with its line of the config and its cure.
    pub fn render(&self, error: &Error) -> String {
        let (Some(span), Some(path)) = (error.span(), &self.path) else { return format!("error: {error}") };
        let text = redact(&self.text);
        let span = text.floor_char_boundary(span.start)..text.floor_char_boundary(span.end);
        let mark = AnnotationKind::Primary.span(span).label(error.advice());
        let snippet = Snippet::source(&text).path(path.to_string_lossy()).annotation(mark);
        Renderer::plain().render(&[Level::ERROR.primary_title(error.message()).element(snippet)])
    }
}

impl Config {
    /// Where to mount when a command names no folder.
    pub fn mount_point(&self) -> PathBuf {
        Location::local_path(self.mount.point.as_deref().unwrap_or("mnt"), &self.folder)
    }

    /// Each view's sources must exist, with no cycle and within the limit on depth.
    fn check_names(&self) -> Result<()> {
        if self.sources.is_empty() {
            return Err(
                err!("the config declares no source").cure("add a [sources.NAME] table with a `path`")
            );
        }
        let mut depths = HashMap::new();
        for (name, view) in &self.views {
            if self.sources.contains_key(name) {
                return Err(view.blame(err!("{name:?} names both a source and a view").cure("rename one")));
            }
            self.depth(name, &mut Vec::new(), &mut depths)?;
        }
        Ok(())
    }

    fn depth<'a>(
        &'a self,
        name: &'a str,
        trail: &mut Vec<&'a str>,
        depths: &mut HashMap<&'a str, usize>,
    ) -> Result<usize> {
        let Some(view) = self.views.get(name) else { return Ok(0) };
        if let Some(&depth) = depths.get(name) {
            return Ok(depth);
        }
        view.source.with(|inputs| {
            ensure!(!trail.contains(&name), "the views form a cycle: {} -> {name}", trail.join(" -> "));
            let too_deep = || err!("views of views go deeper than the limit of {MAX_DEPTH}");
            trail.push(name);
            let mut depth = 1;
            for input in inputs.as_slice() {
                if !self.sources.contains_key(input) && !self.views.contains_key(input) {
                    let known = self.sources.keys().chain(self.views.keys()).map(String::as_str);
                    return Err(err!("no source or view is named {input:?}").cure(suggest(input, known)));
                }
                if trail.len() > MAX_DEPTH {
                    return Err(too_deep());
                }
                depth = depth.max(1 + self.depth(input, trail, depths)?);
            }
            trail.pop();
            depths.insert(name, depth);
            if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(depth) }
        })
    }
}

/// Names the nearest of the `known` words, or lists them if none is near.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let likeness =
        |word: &&str| (1000.0 * strsim::jaro_winkler(&wrong.to_lowercase(), &word.to_lowercase())) as u32;
    match known.iter().copied().max_by_key(likeness) {
        Some(nearest) if likeness(&nearest) > 750 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of {}", listing(&known)),
        None => "there are none".into(),
    }
}

/// The first few of some names, for a message.
pub fn listing(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 30;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{}`", name.as_ref())).collect();
    let more = names.len().saturating_sub(SHOWN);
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

fn toml_error(error: toml::de::Error) -> Error {
    let message = redact(error.message());
    // Serde quotes the unknown word first, and then each that it knows.
    let words: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let reworded = match &words[..] {
        [wrong, known @ ..] if message.starts_with("unknown ") => {
            let what = if message.starts_with("unknown field") { "key" } else { "value" };
            err!("unknown {what} `{wrong}`").cure(suggest(wrong, known.iter().copied()))
        }
        _ => Error::new(
            PLAIN_WORDS.iter().fold(message.to_string(), |text, (serdes, plain)| text.replace(serdes, plain)),
        ),
    };
    error.span().into_iter().fold(reworded, Error::at)
}
