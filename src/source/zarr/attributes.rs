//! What xarray, NCZarr and OME-Zarr keep in attributes: names of axes, types and missing markers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{fill, json};
use crate::dtype::{DType, Element};
use crate::hash_of;
use crate::source::conventions::FILL_VALUE;
use crate::source::{Attribute, Attributes};

pub const XARRAY_DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

/// The array's own attributes, without the ones that only describe the format.
pub fn convert(attributes: &Value) -> Attributes {
    let types = &nczarr(attributes, "_nczarr_attr")["types"];
    let is_own = |name: &str| name != XARRAY_DIMENSIONS && !name.to_ascii_lowercase().starts_with("_nczarr_");
    let attribute = |(name, value): (&String, &Value)| {
        let dtype = types[name].as_str().and_then(|dtype| dtype.parse::<DType>().ok());
        let typed = dtype.and_then(|dtype| typed(value, dtype.element));
        (name.clone(), typed.unwrap_or_else(|| value.clone().into()))
    };
    attributes.as_object().into_iter().flatten().filter(|(name, _)| is_own(name)).map(attribute).collect()
}

/// A number, or a list of them, of a known type.
pub fn typed(value: &Value, element: Element) -> Option<Attribute> {
    let value = match value {
        Value::Array(numbers) => {
            numbers.iter().map(|number| fill::as_stored(number, element)).collect::<Option<_>>()?
        }
        number => fill::as_stored(number, element)?,
    };
    Some(Attribute::typed(value, element))
}

/// In version 3, xarray writes a float marker as the base64 of a little-endian float64.
pub fn decode_missing_marker(attributes: &mut Attributes) {
    if let Some(Attribute { value, .. }) = attributes.get_mut(FILL_VALUE)
        && let Some(bytes) = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok())
        && let Ok(bytes) = bytes.try_into()
    {
        *value = json::from_float(f64::from_le_bytes(bytes));
    }
}

/// The names that xarray or NCZarr gave the axes. Older NCZarr keeps them in the array's `metadata`.
pub fn dims(attributes: &Value, metadata: &Value, rank: usize) -> Vec<Option<String>> {
    let from_paths = dimension_paths(attributes, metadata)
        .filter_map(|paths| names(paths, rank, |path| path.as_str()?.rsplit('/').next()));
    let mut found = names(&attributes[XARRAY_DIMENSIONS], rank, Value::as_str).into_iter().chain(from_paths);
    found.next().unwrap_or_else(|| vec![None; rank])
}

/// NCZarr gives each dimension's whole path, which tells it from another group's of the same name.
pub fn dim_ids(attributes: &Value, metadata: &Value, rank: usize) -> Vec<Option<u64>> {
    let paths = dimension_paths(attributes, metadata).find_map(|paths| names(paths, rank, Value::as_str));
    paths.unwrap_or_else(|| vec![None; rank]).into_iter().map(|path| path.map(hash_of)).collect()
}

fn dimension_paths<'a>(attributes: &'a Value, metadata: &'a Value) -> impl Iterator<Item = &'a Value> {
    let paths = |json| ["dimension_references", "dimrefs"].map(|key| &nczarr(json, "_nczarr_array")[key]);
    [attributes, metadata].into_iter().flat_map(paths)
}

/// The axes that a group's attributes give the level of an OME-Zarr image at `path` within it.
pub fn image_axes(group: &Value, path: &str, rank: usize) -> Option<Vec<Option<String>>> {
    let images = group.get("ome").unwrap_or(group)["multiscales"].as_array()?;
    let has_level = |image: &&Value| {
        image["datasets"].as_array().into_iter().flatten().any(|level| level["path"] == path)
    };
    // Before 0.3 the axes were always these five, and before 0.4 they were bare names.
    let implied = Value::from(["t", "c", "z", "y", "x"]);
    let axes = images.iter().find(has_level)?.get("axes").unwrap_or(&implied);
    names(axes, rank, |axis| axis.get("name").unwrap_or(axis).as_str())
}

fn names(list: &Value, rank: usize, name: impl Fn(&Value) -> Option<&str>) -> Option<Vec<Option<String>>> {
    let list = list.as_array().filter(|list| list.len() == rank)?;
    Some(list.iter().map(|item| name(item).map(String::from)).collect())
}

/// NCZarr once wrote its keys in capitals.
fn nczarr<'a>(json: &'a Value, key: &str) -> &'a Value {
    json.get(key).unwrap_or_else(|| &json[key.to_ascii_uppercase()])
}
