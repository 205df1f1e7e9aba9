use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;

use arrayfs::source::{Survey, survey};
use arrayfs::{Result, err};

use super::{Outcome, note, print};

/// Print a config for these data files, to edit
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arrayfs init era5.nc movie.zarr > config.toml")]
pub struct Args {
    /// Files, Zarr folders or URLs
    #[arg(required = true, value_hint = clap::ValueHint::AnyPath)]
    data: Vec<String>,
}

const VIEW_EXAMPLE: &str = r#"# With no views, each source is shown whole. With any, only the views are listed:
#
# [views.example]
# source = SOURCE
# slice = "..., ::2"
# dtype = "float32"
"#;

impl Args {
    pub fn run(self) -> Outcome {
        let text = config_for(&self.data)?;
        print(|out| Ok(out.write_all(text.as_bytes())?))
    }
}

/// A source for each array that can be read. The others are named on standard error.
pub fn config_for(paths: &[String]) -> Result<String> {
    let (mut text, mut names, mut example) = (String::new(), HashSet::new(), None);
    let quoted = |text: &str| {
        toml_writer::ToTomlValue::to_toml_value(&toml_writer::TomlStringBuilder::new(text).as_basic())
    };
    for path in paths {
        let Survey { file, arrays, skipped } = survey(path, &std::env::current_dir()?)?;
        if arrays.is_empty() {
            return Err(skipped.into_iter().next().unwrap_or_else(|| err!("{file} holds no array")));
        }
        skipped.iter().for_each(|error| note(format_args!("skipping {}", error.message())));
        let stem = Path::new(&file.name())
            .file_stem()
            .map_or("array".into(), |stem| stem.to_string_lossy().into_owned());
        for (dataset, array) in &arrays {
            let base = match (dataset.as_str(), arrays.len() + skipped.len()) {
                (_, 1) | ("", _) => stem.clone(),
                _ if paths.len() > 1 => format!("{stem}/{dataset}"),
                _ => dataset.clone(),
            };
            // A dataset's name may be anything, and a file's may not.
            let parts = base
                .split('/')
                .map(|part| if ["", ".", "..", ".arrayfs"].contains(&part) { "_" } else { part });
            let base = Vec::from_iter(parts).join("/").replace(['\0'], "_").replace("{i}", "(i)");
            let name = (1..)
                .map(|n| if n == 1 { base.clone() } else { format!("{base}_{n}") })
                .find(|name| names.insert(name.clone()));
            let name = name.unwrap_or(base);
            let key = toml_writer::ToTomlKey::to_toml_key(&*name);
            let _ = writeln!(
                text,
                "[sources.{key}]  # {} {:?}\npath = {}",
                array.dtype.element,
                array.grid.shape(),
                quoted(path)
            );
            if !dataset.is_empty() {
                let _ = writeln!(text, "dataset = {}", quoted(dataset));
            }
            if ["scale_factor", "add_offset"].iter().any(|key| array.attributes.contains_key(*key)) {
                text += "# unpack = true  # the stored values are packed: this gives the real ones\n";
            }
            text.push('\n');
            example.get_or_insert(quoted(&name));
        }
    }
    Ok(text + &VIEW_EXAMPLE.replace("SOURCE", &example.unwrap_or_default()))
}
