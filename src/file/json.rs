//! The `.json` file, which tells a program what the raw file holds.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Item;
use crate::config::Order;
use crate::dtype::Number;
use crate::plan::Chunking;
use crate::resolve::{Ends, View};
use crate::{Error, Result};

#[derive(Serialize)]
struct Description<'a> {
    shape: &'a [u64],
    dtype: String,
    order: Order,
    nbytes: u64,
    dims: &'a [Option<String>],
    coords: BTreeMap<String, Ends>,
    attributes: BTreeMap<&'a str, &'a Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    packing: Map<String, Value>,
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
        packing: packing(view),
        chunking: Chunking::of(&view.node),
        parts: view.parts.as_ref().map(|(_, lengths)| &**lengths),
    };
    // One key a line, since a list of chunks may have a great many entries.
    let Value::Object(fields) = serde_json::to_value(description).map_err(Error::new)? else {
        unreachable!()
    };
    let lines: Vec<_> = fields.iter().map(|(key, value)| format!("  \"{key}\": {value}")).collect();
    Ok(format!("{{\n{}\n}}\n", lines.join(",\n")).into_bytes())
}

/// What a reader must still do to get real values, in one form whatever the source's.
fn packing(view: &View) -> Map<String, Value> {
    let (meaning, element, mut fields) = (&view.meaning, view.node.element, Map::new());
    let float = |value: f64| Number::Float(value).to_json();
    if let Some(packing) = meaning.packing.as_ref().filter(|packing| packing.fault.is_none()) {
        let (axis, scales) = packing.scales();
        let scale = if axis.is_some() { scales.into_iter().map(float).collect() } else { float(scales[0]) };
        fields.insert("scale".into(), scale);
        fields.extend(axis.map(|axis| ("scale_axis".into(), axis.into())));
        fields.insert("offset".into(), float(packing.offset));
    }
    let fault = meaning.packing.as_ref().and_then(|packing| packing.fault.as_deref());
    fields.extend(fault.map(|why| ("unknown".into(), why.into())));
    let valid = meaning.stored_range(element).map(|(least, most)| Value::from([least, most].map(float)));
    fields.extend(valid.map(|range| ("valid".into(), range)));
    let missing = meaning.missing_values(element);
    // Nearly every NetCDF variable has a default fill, which is no news by itself.
    let is_news = !fields.is_empty() || !meaning.markers.value.is_empty();
    if is_news && !missing.is_empty() {
        fields.insert("missing".into(), missing.into_iter().map(Number::to_json).collect());
    }
    fields
}
