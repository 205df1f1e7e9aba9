//! CF packing: scale factors, missing markers and `_Unsigned`.

use super::View;
use crate::dtype::{Cast, Conversion, Element, Number};
use crate::source::{Array, Attribute};
use crate::{Result, bail, ensure};

const FACTORS: [&str; 2] = ["scale_factor", "add_offset"];
const MARKERS: [&str; 2] = ["_FillValue", "missing_value"];
pub const PACKING_ATTRIBUTES: [&str; 4] = [FACTORS[0], FACTORS[1], MARKERS[0], MARKERS[1]];
/// The least and greatest value of the whole array.
pub const ACTUAL_RANGE: &str = "actual_range";
pub const RANGE_ATTRIBUTES: [&str; 4] = ["valid_range", "valid_min", "valid_max", ACTUAL_RANGE];
/// Unlike these, `actual_range` is of the unpacked values.
const STORED_RANGES: &[&str] = RANGE_ATTRIBUTES.split_at(3).0;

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

impl View {
    /// Does what the source's `unpack` says.
    pub(super) fn unpacked(mut self, unpack: Option<bool>) -> Result<Self> {
        match unpack {
            None => {
                self.packed_by = PACKING_ATTRIBUTES.into_iter().find(|name| !self.numbers(name).is_empty())
            }
            Some(false) => {}
            Some(true) => {
                let cast = self.unpacking()?;
                if !cast.is_identity() {
                    self.node = self.node.converted(Conversion::Cast(cast.clone()));
                }
                self.forget_attributes(&PACKING_ATTRIBUTES);
                if cast.scale_and_shift.is_some() {
                    self.forget_attributes(STORED_RANGES);
                }
            }
        }
        Ok(self)
    }

    /// Unpacks a coordinate array, unless it has no need to or float64 would not hold it.
    pub(super) fn unpacked_as_coordinates(mut self) -> Result<Self> {
        // Zarr's usual fill value is no reason to lose the equator.
        if self.numbers(MARKERS[0]).iter().all(|marker| marker.as_f64() == 0.0) {
            self.forget_attributes(&MARKERS[..1]);
        }
        let (has, element) = (|name: &&str| !self.numbers(name).is_empty(), self.node.element);
        let fits = element.is_float() || element.size() < 8;
        let unpack = FACTORS.iter().any(has) || (fits && MARKERS.iter().any(has));
        self.unpacked(Some(unpack))
    }

    /// An attribute by which the two are packed differently, while the config leaves that open.
    pub(super) fn packing_difference(&self, other: &Self) -> Option<&'static str> {
        self.packed_by.or(other.packed_by)?;
        let floats = |view: &Self, name| Vec::from_iter(view.numbers(name).into_iter().map(Number::as_f64));
        let differs = |name: &&'static str| floats(self, *name) != floats(other, *name);
        let marks_others = self.markers() != other.markers();
        FACTORS.into_iter().find(differs).or(MARKERS.into_iter().find(differs).filter(|_| marks_others))
    }

    /// One factor is not true of a join without the other, so they go if either differs in `parts`.
    pub(super) fn forget_unshared_factors<'a>(&mut self, mut parts: impl Iterator<Item = &'a Self>) {
        if parts
            .any(|part| FACTORS.iter().any(|name| part.attributes.get(*name) != self.attributes.get(*name)))
        {
            self.forget_attributes(&FACTORS);
        }
    }

    /// Once a number stands in for NaN, only the markers that are numbers still mark anything.
    pub(super) fn forget_nan_markers(&mut self) {
        let names = Vec::from_iter(MARKERS.into_iter().filter(|name| self.numbers(name).is_empty()));
        self.forget_attributes(&names);
    }

    /// The stored elements that stand for NaN.
    fn markers(&self) -> Vec<Vec<u8>> {
        let (element, numbers) = (self.node.element, MARKERS.iter().flat_map(|name| self.numbers(name)));
        // Zero has two forms as a float, and they are equal.
        let other_zero = |marker: Number| (marker.as_f64() == 0.0).then(|| Number::Float(-marker.as_f64()));
        let numbers = numbers.flat_map(|marker| other_zero(marker).into_iter().chain([marker]));
        let mut markers = Vec::from_iter(numbers.filter_map(|marker| marker.stored_as(element)));
        markers.sort();
        markers.dedup();
        markers
    }

    fn unpacking(&self) -> Result<Cast> {
        let from = self.node.element;
        ensure!(
            !from.is_complex() && !from.is_time(),
            "`unpack` needs real numbers, and the array holds {from}"
        );
        let factors: Vec<_> = FACTORS.iter().filter_map(|name| self.attributes.get(*name)).collect();
        let single = factors.iter().all(|factor| factor.element == Some(Element::F32));
        let to =
            if single && (!factors.is_empty() || from == Element::F32) { Element::F32 } else { Element::F64 };
        let factor = |name, default| match (self.attributes.get(name), &self.numbers(name)[..]) {
            (None, _) => Ok(default),
            (_, [number]) => Ok(number.as_f64()),
            (Some(other), _) => bail!("`{name}` is {}, and `unpack` needs one number", other.value),
        };
        let scale_and_shift = (factor(FACTORS[0], 1.0)?, factor(FACTORS[1], 0.0)?);
        let mut cast = Cast { markers: self.markers(), ..Cast::new(from, to) };
        cast.scale_and_shift = (!factors.is_empty()).then_some(scale_and_shift);
        Ok(cast)
    }

    /// An attribute's numbers, other than NaN.
    fn numbers(&self, name: &str) -> Vec<Number> {
        let Some(Attribute { value, .. }) = self.attributes.get(name) else { return Vec::new() };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().filter_map(Number::from_json).filter(|number| !number.as_f64().is_nan()).collect()
    }
}
