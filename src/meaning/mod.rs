//! What an array's numbers stand for. Every format fills in this one description, views carry it
//! through their steps, and outputs read it. It knows no format and no file.

mod units;
mod unpack;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use self::units::are_same_units;
use crate::dtype::{Cast, Element, Number};
use crate::index::mapping::Mapping;

/// The default says that each number is just what it seems.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Meaning {
    pub packing: Option<Packing>,
    /// Stored values that stand for no value.
    pub markers: Stated<Vec<Number>>,
    /// What the format leaves where nothing was written, if no marker says otherwise.
    pub default_fill: Option<Number>,
    /// Values outside it are missing too.
    pub valid: Stated<Option<ValidRange>>,
    /// The attribute of a valid range that a join or a cast has made untrue, with invalid values left in.
    pub lost_range: Option<&'static str>,
    /// Whether NaN has taken the place of missing values.
    pub has_nan: bool,
    /// Those of the unpacked values.
    pub units: Stated<Option<String>>,
}

/// A fact, and the attributes that state it. They go when it is no longer true.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Stated<T> {
    pub value: T,
    pub by: Vec<&'static str>,
}

/// A real value is the stored one × `scale` × its channel's gain + `offset`.
#[derive(Clone, Debug, PartialEq)]
pub struct Packing {
    pub scale: f64,
    pub offset: f64,
    pub channels: Option<Channels>,
    /// Those of the factors: float64 for one that has no type.
    pub types: Vec<Element>,
    /// The attributes that state the scale and the offset, whether or not the file has both.
    pub by: [&'static str; 2],
    /// Whether it is an instrument's gain, whose counts programs expect, and not a way to save room.
    pub is_gain: bool,
    /// Why it cannot be applied, if it cannot.
    pub fault: Option<String>,
}

/// A gain for each index of one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Channels {
    /// With none, one channel has been picked.
    pub axis: Option<usize>,
    pub gains: Arc<[f64]>,
    pub by: &'static str,
}

/// The least and the greatest valid value, ends included.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct ValidRange {
    pub least: Option<Limit>,
    pub most: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Limit {
    /// A float limit on packed integers is in unpacked units, and any other in stored ones.
    pub value: Number,
    pub is_single: bool,
}

impl Hash for Packing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let gains = self.channels.iter().flat_map(|channels| channels.gains.iter());
        gains.chain([&self.scale, &self.offset]).for_each(|factor| factor.to_bits().hash(state));
        (&self.types, &self.fault).hash(state);
    }
}

impl Packing {
    /// Whether it leaves every value as it is.
    pub fn is_idle(&self) -> bool {
        let are_ones = self.channels.iter().all(|channels| channels.gains.iter().all(|&gain| gain == 1.0));
        (self.scale, self.offset) == (1.0, 0.0) && are_ones && self.fault.is_none()
    }

    /// The scale of all its values, or of each index of this axis.
    pub fn scales(&self) -> (Option<usize>, Vec<f64>) {
        match &self.channels {
            Some(Channels { axis, gains, .. }) if gains.iter().any(|gain| *gain != gains[0]) => {
                (*axis, gains.iter().map(|gain| self.scale * gain).collect())
            }
            channels => {
                let gain = channels.as_ref().and_then(|channels| channels.gains.first());
                (None, vec![self.scale * gain.unwrap_or(&1.0)])
            }
        }
    }
}

impl Meaning {
    /// An attribute by which the stored values are not the real ones.
    pub fn packed_by(&self) -> Option<&'static str> {
        let packing = self.packing.as_ref().filter(|packing| !(packing.is_gain && packing.is_idle()));
        let factor =
            packing.map(|packing| packing.by[usize::from(packing.scale == 1.0 && packing.offset != 0.0)]);
        factor.or(self.markers.by.first().copied().filter(|_| !self.markers.value.is_empty()))
    }

    /// The stored elements that stand for no value, in a fixed order.
    pub fn stored_markers(&self, element: Element) -> Vec<Vec<u8>> {
        let markers = self.markers.value.iter().chain(&self.default_fill).copied();
        // Zero has two forms as a float, and they are equal.
        let other_zero = |marker: Number| (marker.as_f64() == 0.0).then(|| Number::Float(-marker.as_f64()));
        let markers = markers.flat_map(|marker| other_zero(marker).into_iter().chain([marker]));
        let mut markers = Vec::from_iter(markers.filter_map(|marker| marker.stored_as(element)));
        markers.sort();
        markers.dedup();
        markers
    }

    fn stated_markers(&self, element: Element) -> Vec<Vec<u8>> {
        Self { markers: self.markers.clone(), ..Self::default() }.stored_markers(element)
    }

    /// The values that stand for no value: the stated ones, and then the default.
    pub fn missing_values(&self, element: Element) -> Vec<Number> {
        let mut values = Vec::new();
        for value in self
            .markers
            .value
            .iter()
            .chain(&self.default_fill)
            .filter_map(|marker| marker.rounded_to(element))
        {
            values.extend((!values.contains(&value)).then_some(value));
        }
        values
    }

    /// An attribute by which a stored value means one thing here and another there. Channels along
    /// `joined_axis` have gains of their own, so those may differ.
    pub fn difference(
        &self,
        other: &Self,
        element: Element,
        joined_axis: Option<usize>,
    ) -> Option<&'static str> {
        self.packing_difference(other, joined_axis).or_else(|| {
            let attribute = self.markers.by.first().or(other.markers.by.first())?;
            (self.stated_markers(element) != other.stated_markers(element)).then_some(*attribute)
        })
    }

    fn packing_difference(&self, other: &Self, joined_axis: Option<usize>) -> Option<&'static str> {
        let packing = self.packing.as_ref().or(other.packing.as_ref())?;
        let factors =
            |meaning: &Self| meaning.packing.as_ref().map_or([1.0, 0.0], |it| [it.scale, it.offset]);
        if let Some(factor) = (0..2).find(|&factor| factors(self)[factor] != factors(other)[factor]) {
            return Some(packing.by[factor]);
        }
        let channels = self.channels().or(other.channels())?;
        let is_joined = |meaning: &Self| {
            joined_axis.is_some() && meaning.channels().is_some_and(|it| it.axis == joined_axis)
        };
        let scales = |meaning: &Self| meaning.packing.as_ref().map_or((None, vec![1.0]), Packing::scales);
        (scales(self) != scales(other) && !(is_joined(self) && is_joined(other))).then_some(channels.by)
    }

    /// What is true of parts that are joined along `axis`.
    pub fn of_join(parts: &[&Self], element: Element, axis: usize) -> Self {
        let mut joined = parts[0].clone();
        let all = |is_shared: &dyn Fn(&Self) -> bool| parts.iter().all(|part| is_shared(part));
        if !all(&|part| parts[0].packing_difference(part, Some(axis)).is_none()) {
            joined.packing = None;
        }
        if let Some(channels) = joined.packing.as_mut().and_then(|packing| packing.channels.as_mut())
            && channels.axis == Some(axis)
        {
            let gains = parts.iter().map(|part| part.channels().map(|channels| &channels.gains[..]));
            channels.gains =
                gains.collect::<Option<Vec<_>>>().map_or(channels.gains.clone(), |all| all.concat().into());
        }
        let markers = parts[0].stated_markers(element);
        if !all(&|part| part.stated_markers(element) == markers) {
            joined.markers = Stated::default();
        }
        joined.default_fill.take_if(|fill| parts.iter().any(|part| part.default_fill != Some(*fill)));
        if !all(&|part| part.valid.value == parts[0].valid.value) {
            joined.valid = Stated::default();
            joined.lost_range = parts.iter().find_map(|part| part.valid.by.first().copied());
        }
        let units = parts[0].units.value.as_deref();
        if !all(&|part| units.zip(part.units.value.as_deref()).is_some_and(|(a, b)| are_same_units(a, b))) {
            joined.units = Stated::default();
        }
        joined.lost_range = joined.lost_range.or(parts.iter().find_map(|part| part.lost_range));
        joined.has_nan = parts.iter().any(|part| part.has_nan);
        joined
    }

    pub fn channels(&self) -> Option<&Channels> {
        self.packing.as_ref()?.channels.as_ref()
    }

    /// Follows the channels through a selection or a transpose.
    pub fn map_channels(&mut self, mapping: &Mapping) {
        if let Some(channels) = self.packing.as_mut().and_then(|packing| packing.channels.as_mut())
            && let Some(source) = channels.axis.map(|axis| &mapping.source_axes[axis])
        {
            channels.gains =
                (0..source.picks.count()).map(|n| channels.gains[source.picks.get(n) as usize]).collect();
            channels.axis = source.view_axis;
        }
    }

    /// Follows the channels through a reshape, which gives their axis this number or none.
    pub fn move_channels(&mut self, new_axis: impl Fn(usize) -> Option<usize>) {
        let Some(packing) = &mut self.packing else { return };
        let are_alike = packing.scales().0.is_none();
        if let Some(channels) = &mut packing.channels {
            channels.axis = channels.axis.and_then(new_axis);
            if channels.axis.is_none() && !are_alike {
                packing.fault = Some(format!("the view mixes channels that differ in `{}`", channels.by));
            }
        }
    }

    /// What is true of values that a view has converted, other than by unpacking them.
    pub fn converted(&self, cast: &Cast) -> Self {
        let mut new = self.clone();
        let carried = |marker: &Number| cast.carry(*marker);
        new.markers.value = self.markers.value.iter().filter_map(carried).collect();
        new.default_fill = self.default_fill.as_ref().and_then(carried);
        let (from, to) = (cast.from.integer_range(), cast.to.integer_range());
        let widens = cast.from.is_integer()
            && cast.to.is_integer()
            && to.contains(from.start())
            && to.contains(from.end());
        if cast.scale_and_shift.is_some() || (cast.clamp && !widens) {
            (new.markers.by, new.valid) = <_>::default();
        }
        if cast.scale_and_shift.is_some() {
            (new.packing, new.units) = <_>::default();
        }
        // A float limit would now pass for one in stored units.
        if new.packing.is_some() && cast.from.is_integer() != cast.to.is_integer() {
            new.valid = Stated::default();
        }
        if self.valid.value.is_some() && new.valid.value.is_none() && cast.missing.is_none() {
            new.lost_range = self.valid.by.first().copied();
        }
        if let Some(missing) = cast.missing {
            (new.markers, new.default_fill, new.valid) = <_>::default();
            new.markers.value.extend(Some(missing).filter(|missing| !missing.as_f64().is_nan()));
            new.has_nan = new.markers.value.is_empty();
        }
        new.has_nan &= cast.to.is_float() || cast.to.is_complex();
        new
    }

    /// The attributes that state it.
    pub fn attributes(&self) -> impl Iterator<Item = &'static str> {
        let factors = self.packing.iter().flat_map(|packing| packing.by);
        factors.chain([&self.markers.by, &self.valid.by, &self.units.by].into_iter().flatten().copied())
    }
}
