//! The `.json` file, which tells a program what the raw file holds.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Item;
use crate::config::Order;
use crate::view::{Chunking, Ends};
use crate::{Error, Result};

#[derive(Serialize)]
struct Description<'a> {
    shape: &'a [u64],
    dtype: String,
    order: Order,
    nbytes: u64,
    dims: &'a [Option<String>],
    coords: BTreeMap<String, Ends>,
    attributes: BTreeMap<&'a str, &'a serde_json::Value>,
    #[serde(flatten)]
    chunking: Chunking,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<&'a [u64]>,
}

pub fn description(Item { view, dtype, order, .. }: &Item) -> Result<Vec<u8>> {
    let description = Description {
        shape: view.shape(),
        dtype: dtype.to_string(),
        order: *order,
        nbytes: view.node.byte_count(),
        dims: &view.dims,
        coords: view.coordinate_ends(),
        attributes: view.attributes.iter().map(|(name, attribute)| (&**name, &attribute.value)).collect(),
        chunking: Chunking::of(&view.node),
        parts: view.parts.as_ref().map(|(_, lengths)| &**lengths),
    };
    // One key a line, since a list of chunks may have a great many entries.
    let serde_json::Value::Object(fields) = serde_json::to_value(description).map_err(Error::new)? else {
        unreachable!()
    };
    let lines: Vec<_> = fields.iter().map(|(key, value)| format!("  \"{key}\": {value}")).collect();
    Ok(format!("{{\n{}\n}}\n", lines.join(",\n")).into_bytes())
}
