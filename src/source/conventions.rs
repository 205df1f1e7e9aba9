//! The conventions by which attributes say what numbers mean: CF's and NWB's. Any format that has
//! attributes may follow either.

use super::{Array, Attribute, Attributes};
use crate::dtype::{Element, Number};
use crate::meaning::{Limit, Packing, Stated, ValidRange};

const CF_FACTORS: [&str; 2] = ["scale_factor", "add_offset"];
const NWB_FACTORS: [&str; 2] = ["conversion", "offset"];
pub const NWB_DATA: &str = "data";
/// An array beside NWB's `data`, with a further gain for each channel.
pub const NWB_CHANNEL_GAINS: &str = "channel_conversion";
pub const FILL_VALUE: &str = "_FillValue";
pub const MISSING_VALUE: &str = "missing_value";
const RANGES: [&str; 3] = ["valid_range", "valid_min", "valid_max"];
/// The least and greatest unpacked value of the whole array.
pub const ACTUAL_RANGE: &str = "actual_range";

impl Array {
    /// Adds what the attributes say to what the format has said.
    pub(super) fn read_conventions(&mut self) {
        self.honour_unsigned();
        let (attributes, meaning) = (&self.attributes, &mut self.meaning);
        let present = |names: &[&'static str]| {
            Vec::from_iter(names.iter().copied().filter(|it| attributes.contains_key(*it)))
        };
        // Other conventions have an `offset`, and NWB requires `unit`.
        let is_nwb = attributes.contains_key("unit") && !numbers(attributes, NWB_FACTORS[0]).is_empty();
        meaning.packing = packing(attributes, CF_FACTORS, false)
            .or_else(|| packing(attributes, NWB_FACTORS, true).filter(|_| is_nwb));

        let mut by = present(&[FILL_VALUE, MISSING_VALUE]);
        by.sort_by_key(|name| numbers(attributes, name).is_empty());
        meaning.markers =
            Stated { value: by.iter().flat_map(|name| numbers(attributes, name)).collect(), by };
        meaning.default_fill.take_if(|_| attributes.contains_key(FILL_VALUE));
        meaning.valid = Stated { value: valid_range(attributes), by: present(&RANGES) };
        let by = present(if is_nwb { &["unit"] } else { &["units"] });
        meaning.units =
            Stated { value: by.first().and_then(|name| Some(attributes[*name].value.as_str()?.into())), by };
    }

    /// Reads signed integers as unsigned where the file says that they are, and its markers with them.
    fn honour_unsigned(&mut self) {
        let flag = self.attributes.get("_Unsigned").map(|flag| &flag.value);
        let is_unsigned = flag.is_some_and(|flag| {
            flag == true || flag.as_str().is_some_and(|text| text.eq_ignore_ascii_case("true"))
        });
        if !is_unsigned || !self.dtype.element.is_integer() {
            return;
        }
        let signed = self.dtype.element.integer_range();
        // The signed type's default fill lies in the middle of the unsigned values.
        self.meaning.default_fill.take_if(|_| *signed.start() < 0);
        self.dtype.element = self.dtype.element.unsigned();
        self.attributes.remove("_Unsigned");
        let mask = u64::MAX >> (64 - 8 * self.dtype.size());
        let is_scaled = CF_FACTORS.iter().any(|name| self.attributes.contains_key(*name));
        for name in [FILL_VALUE, MISSING_VALUE, ACTUAL_RANGE].into_iter().chain(RANGES) {
            let Some(Attribute { value, .. }) = self.attributes.get_mut(name) else { continue };
            let values = match value {
                serde_json::Value::Array(values) => values,
                value => std::slice::from_mut(value),
            };
            for value in values {
                let is_unpacked =
                    is_scaled && (name == ACTUAL_RANGE || (RANGES.contains(&name) && value.is_f64()));
                // A marker may be written as a float, and one that the signed type cannot hold marks nothing.
                let whole = value.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128);
                if let Some(negative @ ..0) = value.as_i64().map(i128::from).or(whole)
                    && signed.contains(&negative)
                    && !is_unpacked
                {
                    *value = (negative as u64 & mask).into();
                }
            }
        }
    }
}

/// What netCDF leaves where nothing was written.
pub fn netcdf_fill(element: Element) -> Option<Number> {
    let (least, most) = element.integer_range().into_inner();
    Some(match element {
        Element::I8 | Element::I16 | Element::I32 => Number::Integer(least + 1),
        Element::I64 => Number::Integer(least + 2),
        Element::U8 | Element::U16 | Element::U32 => Number::Integer(most),
        Element::U64 => Number::Integer(most - 1),
        Element::F32 | Element::F64 => Number::Float(9.969209968386869e36),
        _ => return None,
    })
}

/// The same as a marker. A byte has too few values to spare one unless the file says so.
pub fn netcdf_marker(element: Element) -> Option<Number> {
    netcdf_fill(element).filter(|_| element.size() > 1)
}

fn packing(attributes: &Attributes, by: [&'static str; 2], is_gain: bool) -> Option<Packing> {
    let mut packing =
        Packing { scale: 1.0, offset: 0.0, channels: None, types: Vec::new(), by, is_gain, fault: None };
    for (name, factor) in by.into_iter().zip([&mut packing.scale, &mut packing.offset]) {
        let Some(attribute) = attributes.get(name) else { continue };
        packing.types.push(attribute.element.unwrap_or(Element::F64));
        match numbers(attributes, name)[..] {
            [number] => *factor = number.as_f64(),
            _ => {
                packing.fault =
                    Some(format!("`{name}` is {}, and `unpack` needs one number", attribute.value))
            }
        }
    }
    (!packing.types.is_empty()).then_some(packing)
}

/// As in netCDF's own readers, `valid_range` goes before the other two.
fn valid_range(attributes: &Attributes) -> Option<ValidRange> {
    let limits = |name: &str| {
        let is_single = attributes.get(name).is_some_and(|it| it.element == Some(Element::F32));
        Vec::from_iter(numbers(attributes, name).into_iter().map(|value| Limit { value, is_single }))
    };
    let (least, most) = match (&limits(RANGES[0])[..], &limits(RANGES[1])[..], &limits(RANGES[2])[..]) {
        (&[least, most], ..) => (Some(least), Some(most)),
        (_, least, most) => (least.first().copied(), most.first().copied()),
    };
    least.or(most).map(|_| ValidRange { least, most })
}

/// An attribute's numbers, other than NaN.
fn numbers(attributes: &Attributes, name: &str) -> Vec<Number> {
    let Some(Attribute { value, .. }) = attributes.get(name) else { return Vec::new() };
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(Number::from_json).filter(|number| !number.as_f64().is_nan()).collect()
}
