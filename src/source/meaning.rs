//! The attributes that say what an array's stored numbers stand for.

use super::{Array, Attribute};
use crate::hash_of;

pub const FACTORS: [&str; 2] = ["scale_factor", "add_offset"];
pub const MARKERS: [&str; 2] = ["_FillValue", "missing_value"];
pub const PACKING_ATTRIBUTES: [&str; 4] = [FACTORS[0], FACTORS[1], MARKERS[0], MARKERS[1]];
/// The least and greatest value of the whole array.
pub const ACTUAL_RANGE: &str = "actual_range";
pub const RANGE_ATTRIBUTES: [&str; 4] = ["valid_range", "valid_min", "valid_max", ACTUAL_RANGE];
/// Unlike these, `actual_range` is of the unpacked values.
pub const STORED_RANGES: &[&str] = RANGE_ATTRIBUTES.split_at(3).0;

/// Differs between two descriptions under which the same stored numbers would mean other things.
pub fn digest(array: &Array) -> u64 {
    let names = PACKING_ATTRIBUTES.iter().chain(STORED_RANGES).chain(&["units", "calendar"]);
    let values = names.map(|name| array.attributes.get(*name).map(|it| &it.value));
    hash_of((&array.dims, Vec::from_iter(values)))
}

/// Reads signed integers as unsigned where the file says that they are, and its markers with them.
pub fn honour_unsigned(array: &mut Array) {
    let flag = array.attributes.get("_Unsigned").map(|flag| &flag.value);
    let unsigned = flag.is_some_and(|flag| {
        flag == true || flag.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
    });
    if !unsigned || !array.dtype.element.is_integer() {
        return;
    }
    let signed = array.dtype.element.integer_range();
    array.dtype.element = array.dtype.element.unsigned();
    array.attributes.remove("_Unsigned");
    let mask = u64::MAX >> (64 - 8 * array.dtype.size());
    let is_scaled = FACTORS.iter().any(|name| array.attributes.contains_key(*name));
    for name in MARKERS.iter().chain(if is_scaled { STORED_RANGES } else { &RANGE_ATTRIBUTES }) {
        let Some(Attribute { value, .. }) = array.attributes.get_mut(*name) else { continue };
        let values = match value {
            serde_json::Value::Array(values) => values,
            value => std::slice::from_mut(value),
        };
        for value in values {
            // A marker may be written as a float, and one that the signed type cannot hold marks nothing.
            let whole = value.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128);
            if let Some(negative @ ..0) = value.as_i64().map(i128::from).or(whole)
                && signed.contains(&negative)
            {
                *value = (negative as u64 & mask).into();
            }
        }
    }
}
