use std::collections::HashSet;
use std::path::Path;

use arrayfs::error::ErrorKind;
use arrayfs::source::{Array, Survey, survey};
use arrayfs::tree::STATUS_FOLDER;
use arrayfs::{Error, Result, err};
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use super::input::DataOptions;
use super::ls::describe_axes;
use super::{Outcome, note, print};

/// Print a config for these data files, to edit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arrayfs init era5.nc movie.zarr > config.toml")]
pub struct Args {
    /// Files, Zarr folders or URLs
    #[arg(required = true, value_hint = clap::ValueHint::AnyPath)]
    data: Vec<String>,
    #[command(flatten)]
    options: DataOptions,
}

const VIEW_EXAMPLE: &str = r#"# With no views, each source is shown whole. With any, only the views are listed:
#
# [views.example]
# source = SOURCE
# slice = "..., ::2"
# transpose = true
"#;
/// It leaves room in a file's name for a number and an ending.
const MAX_STEM_BYTES: usize = 230;

impl Args {
    pub fn run(self) -> Outcome {
        let text = config_for(&self.data, self.options)?;
        print(|out| Ok(out.write_all(text.as_bytes())?))
    }
}

/// A source for each array that can be read. The others are named on standard error.
pub fn config_for(paths: &[String], options: DataOptions) -> Result<String> {
    let mut sources = Vec::new();
    for path in paths {
        let Survey { file, arrays, skipped } = survey(path, &std::env::current_dir()?)?;
        if let ([], [only]) = (&arrays[..], &skipped[..]) {
            return Err(only.clone().context("there is no numeric array to show"));
        }
        report_skipped(&file.to_string(), &skipped);
        if arrays.is_empty() {
            return Err(err!("{file} holds no numeric array that can be read"));
        }
        let stem = Path::new(&file.name())
            .file_stem()
            .map_or("array".into(), |stem| stem.to_string_lossy().into_owned());
        for (dataset, array) in &arrays {
            let name = match (dataset.as_str(), arrays.len() + skipped.len()) {
                (_, 1) | ("", _) => stem.clone(),
                _ if paths.len() > 1 => format!("{stem}/{dataset}"),
                _ => dataset.clone(),
            };
            sources.push((as_file_stem(&name), array.dims.len(), table(path, dataset, array, options)));
        }
    }

    let folders = sources.iter().flat_map(|(name, ..)| name.match_indices('/').map(|(end, _)| &name[..end]));
    // No array's file may have the name of a folder.
    let stems = folders
        .filter_map(|folder| [".bin", ".npy", ".json"].iter().find_map(|ending| folder.strip_suffix(ending)));
    let mut taken: HashSet<_> = stems.map(String::from).collect();
    let (mut text, mut example) = (String::new(), None);
    for (wanted, rank, table) in &sources {
        let mut names = std::iter::once(wanted.clone()).chain((2..).map(|n| format!("{wanted}_{n}")));
        let name = names.find(|name| taken.insert(name.clone())).expect("the numbers never end");
        text += &format!("[sources.{}]  {table}\n", name.to_toml_key());
        // The array with the most axes is likely the data, and not its coordinates.
        example = example.filter(|(most, _)| most >= rank).or(Some((*rank, quoted(&name))));
    }
    Ok(text + &VIEW_EXAMPLE.replace("SOURCE", &example.unwrap_or_default().1))
}

/// Strings may be there by the hundred, and would hide the one array that matters.
fn report_skipped(file: &str, skipped: &[Error]) {
    let (strings, others): (Vec<_>, Vec<_>) =
        skipped.iter().partition(|error| error.kind() == ErrorKind::Text);
    match strings[..] {
        [] => {}
        [only] => note(format_args!("skipping {}", only.message())),
        _ => note(format_args!("skipping {} arrays of strings in {file}", strings.len())),
    }
    others.iter().for_each(|error| note(format_args!("skipping {}", error.message())));
}

/// All of a source's table but its heading.
fn table(path: &str, dataset: &str, array: &Array, options: DataOptions) -> String {
    let axes = describe_axes(&array.grid.shape(), &array.dims);
    let mut text = format!("# {} {axes}\npath = {}\n", array.dtype.element, quoted(path));
    if !dataset.is_empty() {
        text += &format!("dataset = {}\n", quoted(dataset));
    }
    let element = array.dtype.element;
    if options.unpack && (element.is_float() || element.is_integer()) {
        text += "unpack = true\n";
    } else if array.meaning.packing.as_ref().is_some_and(|packing| !packing.is_idle()) {
        text += "# unpack = true  # the stored values are packed: this gives the real ones\n";
    } else if array.meaning.packed_by().is_some() {
        text += "# unpack = true  # this makes missing values NaN\n";
    }
    text
}

/// A dataset's name may be anything, and a file's may not.
fn as_file_stem(name: &str) -> String {
    let parts = name.split('/').map(|part| match part {
        "" | "." | ".." | STATUS_FOLDER => "_",
        _ => &part[..part.floor_char_boundary(MAX_STEM_BYTES)],
    });
    Vec::from_iter(parts).join("/").replace('\0', "_").replace("{i}", "(i)")
}

fn quoted(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}
