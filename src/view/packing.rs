//! CF packing: scale factors, missing markers and `_Unsigned`.

use super::View;
use crate::dtype::{Cast, Conversion, Element, Number};
use crate::source::Attribute;
use crate::source::meaning::{FACTORS, MARKERS, PACKING_ATTRIBUTES, STORED_RANGES};
use crate::{Result, bail, ensure};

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
