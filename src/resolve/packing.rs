//! Applies a view's meaning to its values, and keeps its attributes true as they are converted.

use std::sync::Arc;

use super::View;
use super::coordinates::Column;
use crate::dtype::{Cast, Conversion, Element};
use crate::engine::Engine;
use crate::error::Context;
use crate::index::checked_len;
use crate::index::mapping::{Mapping, Take};
use crate::index::picks::Picks;
use crate::meaning::{Channels, Meaning, Stated};
use crate::plan::{Node, Sharing};
use crate::source::Neighbours;
use crate::source::conventions::{ACTUAL_RANGE, NWB_CHANNEL_GAINS, NWB_DATA};
use crate::{Result, ensure, err};

const MAX_CHANNELS: u64 = 1 << 16;
const UNPACK_OR_NOT: &str =
    "set `unpack = true` on the source, or `unpack = false` to take the values as stored";

impl View {
    /// An attribute by which its stored values are not the real ones.
    pub fn packed_by(&self) -> Option<&'static str> {
        self.meaning.packed_by()
    }

    /// Whether the config has said what is to become of its meaning.
    pub fn is_unpack_set(&self) -> bool {
        self.unpack.is_some()
    }

    /// NWB keeps a further gain for each channel in an array beside the data.
    pub(super) fn read_channel_gains(&mut self, neighbours: &Neighbours, engine: &Arc<Engine>) {
        if !self.meaning.packing.as_ref().is_some_and(|packing| packing.is_gain) {
            return;
        }
        let shape = self.shape().to_vec();
        let read = || {
            let Some((member, describe)) = neighbours.beside(NWB_CHANNEL_GAINS, NWB_DATA)? else {
                return Ok(None);
            };
            let axis = member.array.attributes.get("axis").and_then(|axis| axis.value.as_u64()).unwrap_or(1)
                as usize;
            let (own_shape, element) = (member.array.grid.shape(), member.array.dtype.element);
            // Data of one channel may have no axis for it.
            let (axis, channels) = shape.get(axis).map_or((None, 1), |&len| (Some(axis), len));
            ensure!(
                own_shape == [channels],
                "its shape is {own_shape:?}, and the data has {channels} channels"
            );
            ensure!(channels <= MAX_CHANNELS, "{channels} channels are past the limit of {MAX_CHANNELS}");
            let mut gains = Vec::new();
            Column::open(NWB_CHANNEL_GAINS, member, describe, &neighbours.origin, engine)?
                .for_each(Picks::all(channels), |gain| gains.push(gain.as_f64()))?;
            Ok(Some((Channels { axis, gains: gains.into(), by: NWB_CHANNEL_GAINS }, element)))
        };
        let packing = Arc::make_mut(&mut self.meaning).packing.as_mut().expect("it has a gain");
        match read().context(|| format!("`{NWB_CHANNEL_GAINS}`")) {
            Ok(None) => {}
            Ok(Some((channels, element))) => {
                packing.channels = Some(channels);
                packing.types.push(element);
            }
            // The stored values can still be served.
            Err(error) => packing.fault = Some(error.to_string()),
        }
    }

    /// Does what the source's `unpack` says.
    pub(super) fn unpacked(mut self, unpack: Option<bool>) -> Result<Self> {
        self.unpack = unpack;
        if unpack != Some(true) {
            return Ok(self);
        }
        let Some(cast) = self.meaning.unpacking(self.node.element)? else { return Ok(self) };
        checked_len(self.shape(), cast.to.size())?;
        self.node = match self.meaning.packing.as_ref().map(|packing| packing.scales()) {
            Some((Some(axis), scales)) => scaled_by_channel(&self.node, &cast, axis, &scales),
            Some((None, scales)) => self.node.converted(Conversion::Cast(cast.with_scale(scales[0]))),
            None if cast.is_identity() => self.node.clone(),
            None => self.node.converted(Conversion::Cast(cast)),
        };
        self.set_meaning(self.meaning.unpacked());
        Ok(self)
    }

    /// Unpacks a coordinate array, unless it has no need to or float64 would not hold it.
    pub(super) fn unpacked_as_coordinates(mut self) -> Result<Self> {
        let (meaning, element) = (Arc::make_mut(&mut self.meaning), self.node.element);
        // Grids from 0 to 360 often keep the range of one from -180 to 180.
        (meaning.valid, meaning.default_fill) = (Stated::default(), None);
        // Zarr's usual fill value is no reason to lose the equator.
        meaning.markers.value.retain(|marker| marker.as_f64() != 0.0);
        let fits = element.is_float() || element.size() < 8;
        let unpack = meaning.packing.is_some() || (fits && !meaning.markers.value.is_empty());
        self.unpacked(Some(unpack))
    }

    /// Does a view's `dtype`, `scale`, `shift`, `clamp` and `missing`.
    pub(super) fn converted(mut self, cast: &Cast) -> Result<Self> {
        let changes_values = cast.scale_and_shift.is_some() || cast.missing.is_some();
        if let Some(attribute) = self.obstacle_to(cast, changes_values).filter(|_| self.unpack.is_none()) {
            let error = err!("the source has `{attribute}`, so its stored values may not be the real ones");
            return Err(error.cure(UNPACK_OR_NOT));
        }
        let cast = if cast.missing.is_some() { self.meaning.masking(cast.clone()) } else { cast.clone() };
        let has_marker = !self.meaning.markers.value.is_empty() || cast.valid.is_some();
        if cast.missing.is_some() && !cast.from.is_float() && !cast.from.is_complex() && !has_marker {
            let error = err!(
                "`missing` has nothing to stand in for: {} has no NaN, and the source no marker",
                cast.from
            );
            return Err(error.cure("name the marker with `missing_value` on the source, and set `unpack`"));
        }
        if cast.is_identity() {
            return Ok(self);
        }
        checked_len(self.shape(), cast.to.size())?;
        if cast.scale_and_shift.is_some() || cast.clamp {
            self.forget_attributes(&[ACTUAL_RANGE]);
        }
        self.set_meaning(self.meaning.converted(&cast));
        self.node = self.node.converted(Conversion::Cast(cast));
        Ok(self)
    }

    /// An attribute whose meaning a conversion would lose.
    fn obstacle_to(&self, cast: &Cast, changes_values: bool) -> Option<&'static str> {
        let Meaning { packing, markers, valid, lost_range, .. } = &*self.meaning;
        // An instrument's counts are the same counts in another type.
        let is_only_gain = packing.as_ref().is_some_and(|it| it.is_gain) && markers.value.is_empty();
        let packed_by =
            self.packed_by().filter(|_| changes_values || (cast.from != cast.to && !is_only_gain));
        let is_range_lost = valid.value.is_some() && cast.scale_and_shift.is_some() && cast.missing.is_none();
        packed_by
            .or(valid.by.first().copied().filter(|_| is_range_lost))
            .or(lost_range.filter(|_| changes_values))
    }

    /// Parts that were unpacked from different types all take the widest.
    pub(super) fn widen_alike<'a>(parts: impl IntoIterator<Item = &'a mut Self>) {
        let mut parts = Vec::from_iter(parts);
        let is_real = |part: &&mut Self| part.node.element.is_float() || part.node.element.is_integer();
        if parts.iter().all(|part| part.unpack == Some(true) && is_real(part))
            && (parts.iter().any(|part| part.node.element.is_float())
                || parts.iter().all(|part| part.node.element.size() < 8))
            && parts.iter().any(|part| part.node.element != parts[0].node.element)
        {
            for part in parts.iter_mut().filter(|part| part.node.element != Element::F64) {
                part.node = part.node.converted(Conversion::Cast(Cast::new(part.node.element, Element::F64)));
            }
        }
    }

    /// Drops the attributes that stated what is no longer so.
    pub(super) fn set_meaning(&mut self, meaning: Meaning) {
        let kept = Vec::from_iter(meaning.attributes());
        self.forget_attributes(&Vec::from_iter(
            self.meaning.attributes().filter(|name| !kept.contains(name)),
        ));
        self.meaning = Arc::new(meaning);
    }
}

/// Each stretch of channels with one scale is cast by itself, and the stretches are joined again.
fn scaled_by_channel(node: &Arc<Node>, cast: &Cast, axis: usize, scales: &[f64]) -> Arc<Node> {
    let mut start = 0;
    let stretch = |alike: &[f64]| {
        let picks = Picks::range(start, 1, alike.len() as u64);
        start += alike.len() as u64;
        let channels = node.mapped(Mapping::along(&node.shape, axis, Take::Picks(picks)));
        channels.converted(Conversion::Cast(cast.with_scale(alike[0])))
    };
    Node::join(axis, scales.chunk_by(|a, b| a == b).map(stretch).collect(), Sharing::OneArray)
}
