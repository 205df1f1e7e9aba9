use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use arrayfs::config::Order;
use arrayfs::file::{Kind, fortran_declaration};
use arrayfs::resolve::Ends;
use arrayfs::tree::ViewFile;
use arrayfs::{Error, Result, Tree};
use bytesize::ByteSize;
use serde::Serialize;

use super::input::{self, DEFAULT_CONFIG, DataOptions};
use super::{Outcome, print};

/// Check a config, and list each view with its shape, type, size and files
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arrayfs ls\n  arrayfs ls data.h5 --json")]
pub struct Args {
    /// A config, or a data file or URL
    #[arg(default_value = DEFAULT_CONFIG, value_hint = clap::ValueHint::AnyPath)]
    config: String,
    #[command(flatten)]
    options: DataOptions,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    /// For a ragged or split view, that of the first item.
    shape: Option<Vec<u64>>,
    dims: Vec<Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    coords: BTreeMap<String, Ends>,
    dtype: String,
    /// An attribute by which the values are not yet the real ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    packed: Option<&'static str>,
    order: Order,
    nbytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<u64>,
    files: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fortran: Option<String>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let tree = input::open(&self.config, self.options)?;
        let summaries = tree.listed.iter().map(|(name, files)| Summary::of(&tree, name, files));
        let summaries = summaries.collect::<Result<Vec<_>>>()?;
        print(|out| match self.json {
            true => Ok(writeln!(out, "{}", serde_json::to_string_pretty(&summaries).map_err(Error::new)?)?),
            false => summaries.iter().try_for_each(|summary| summary.write(out)),
        })
    }
}

impl<'a> Summary<'a> {
    fn of(tree: &Tree, name: &'a str, files: &'a [ViewFile]) -> Result<Self> {
        let resolved = tree.resolved(name, Duration::MAX)?;
        let published = resolved.published.as_ref().expect("a listed view has files");
        let item = published.item(0)?;
        let has_records = files.iter().any(|file| file.kind == Kind::Fortran);
        Ok(Self {
            name,
            shape: item.as_ref().map(|item| item.view.shape().into()),
            dims: item.as_ref().map_or(Vec::new(), |item| item.view.dims.to_vec()),
            coords: item.as_ref().map(|item| item.view.coordinate_ends()).unwrap_or_default(),
            dtype: published.dtype.to_string(),
            packed: item.as_ref().and_then(|item| item.view.packed_by()),
            order: published.order,
            nbytes: published.byte_count(),
            items: published.item_count(),
            files: files.iter().map(|file| &*file.path).collect(),
            fortran: item.as_ref().filter(|_| has_records).map(fortran_declaration),
        })
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        let axes = describe_axes(self.shape.as_deref().unwrap_or_default(), &self.dims);
        let shape = match self.items {
            None => axes,
            Some(0) => "no items".into(),
            Some(items) => format!("{items} items, the first {axes}"),
        };
        let order = if self.order == Order::F { "  Fortran order" } else { "" };
        let packed = self.packed.map(|attribute| format!("  packed ({attribute})")).unwrap_or_default();
        writeln!(out, "{}  {shape}  {}{order}  {}{packed}", self.name, self.dtype, ByteSize(self.nbytes))?;
        for (dim, Ends { first, last }) in
            self.dims.iter().filter_map(|dim| self.coords.get_key_value(dim.as_ref()?))
        {
            writeln!(out, "    {dim}: {first} to {last}")?;
        }
        writeln!(
            out,
            "    {}",
            if self.files.is_empty() { "(no files)".into() } else { self.files.join("  ") }
        )?;
        Ok(self.fortran.iter().try_for_each(|declaration| writeln!(out, "    {declaration}"))?)
    }
}

/// As in `(time: 12, 37)`, and on one line whatever a file calls its dimensions.
pub fn describe_axes(shape: &[u64], dims: &[Option<String>]) -> String {
    let axes = shape.iter().zip(dims).map(|(len, dim)| match dim {
        Some(dim) => format!("{}: {len}", dim.escape_debug()),
        None => len.to_string(),
    });
    format!("({})", Vec::from_iter(axes).join(", "))
}
