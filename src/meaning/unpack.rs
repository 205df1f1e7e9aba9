//! From stored numbers to real ones, with NaN for those that are missing.

use super::{Limit, Meaning, Packing, Stated};
use crate::dtype::{Cast, Element, Number};
use crate::{Result, bail, ensure};

impl Meaning {
    /// The cast that unpacks elements of this type, unless they stay as they are. Where each channel
    /// has a gain, its scale is still to be multiplied by that.
    pub fn unpacking(&self, from: Element) -> Result<Option<Cast>> {
        let is_stated =
            self.packing.is_some() || !self.markers.value.is_empty() || self.valid.value.is_some();
        if !is_stated && !from.is_float() {
            return Ok(None);
        }
        ensure!(
            !from.is_complex() && !from.is_time(),
            "`unpack` needs real numbers, and the array holds {from}"
        );
        if let Some(fault) = self.packing.as_ref().and_then(|packing| packing.fault.as_ref()) {
            bail!("{fault}");
        }
        let mut cast = self.masking(Cast::new(from, self.unpacked_type(from)));
        cast.scale_and_shift = self.packing.as_ref().map(|packing| (packing.scale, packing.offset));
        Ok(Some(cast))
    }

    /// What is true once it has been applied.
    pub fn unpacked(&self) -> Self {
        let has_nan =
            !self.markers.value.is_empty() || self.default_fill.is_some() || self.valid.value.is_some();
        // With no factors, the range is still that of the values.
        let valid = if self.packing.is_none() { self.valid.by.clone() } else { Vec::new() };
        Self {
            has_nan,
            valid: Stated { value: None, by: valid },
            units: self.units.clone(),
            ..Self::default()
        }
    }

    /// Has a cast take each missing value for NaN.
    pub fn masking(&self, cast: Cast) -> Cast {
        Cast { markers: self.stored_markers(cast.from), valid: self.stored_range(cast.from), ..cast }
    }

    /// The least and the greatest valid stored value.
    pub fn stored_range(&self, element: Element) -> Option<(f64, f64)> {
        let range = self.valid.value?;
        let (mut least, mut most) = (f64::NEG_INFINITY, f64::INFINITY);
        for (limit, is_upper) in [(range.least, false), (range.most, true)] {
            let Some(limit) = limit else { continue };
            let (stored, is_upper) = match (&self.packing, limit.value) {
                (Some(packing), Number::Float(_)) if element.is_integer() => {
                    self.stored_limit(packing, element, limit, is_upper)
                }
                (_, value) if element.is_float() => {
                    (value.rounded_to(element).unwrap_or(value).as_f64(), is_upper)
                }
                (_, value) => (value.as_f64(), is_upper),
            };
            if is_upper { most = most.min(stored) } else { least = least.max(stored) }
        }
        Some((least, most))
    }

    /// Float32 holds every value of the smaller integers, and no more digits than its own factors give.
    fn unpacked_type(&self, from: Element) -> Element {
        let types = self.packing.as_ref().map_or(&[][..], |packing| &packing.types);
        let is_single = match from {
            Element::F32 => !types.contains(&Element::F64),
            _ if from.is_integer() && from.size() <= 2 => {
                !types.is_empty() && types.iter().all(|&it| it == Element::F32)
            }
            _ => false,
        };
        if is_single { Element::F32 } else { Element::F64 }
    }

    /// The last stored integer that unpacks to within a limit, and whether it is an upper one. It is
    /// searched for, since dividing by the scale could round it to the wrong side.
    fn stored_limit(&self, packing: &Packing, element: Element, limit: Limit, is_upper: bool) -> (f64, bool) {
        let is_single = limit.is_single || self.unpacked_type(element) == Element::F32;
        let rounded = |value: f64| if is_single { f64::from(value as f32) } else { value };
        let is_within = |stored: i128| {
            let (value, limit) =
                (rounded(stored as f64 * packing.scale + packing.offset), rounded(limit.value.as_f64()));
            if is_upper { value <= limit } else { value >= limit }
        };
        let bounds_from_above = is_upper == (packing.scale >= 0.0);
        let (mut low, mut high) = (*element.integer_range().start(), *element.integer_range().end() + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            if is_within(middle) == bounds_from_above { low = middle + 1 } else { high = middle }
        }
        ((low - i128::from(bounds_from_above)) as f64, bounds_from_above)
    }
}
