//! Dimensions, and the rest of what netCDF's library makes of an HDF5 file.
//!
//! A dimension is a dataset marked as a *scale*, which may be a variable too. Each variable points
//! to its scales, and each scale back to its variables.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use parking_lot::Mutex;

use super::attribute::{self, Stored};
use super::dataset::{Dataset, Fill, Space, Storage};
use super::file::File;
use super::group::{self, Found, Target};
use super::header::{Header, Kind};
use crate::dtype::{DType, Element};
use crate::{Result, err};

/// Marks a variable that has the name of a dimension, and is not its coordinates.
pub const NON_COORDINATE_PREFIX: &str = "_nc4_non_coord_";

const BARE_DIMENSION: &[u8] = b"This is a netCDF dimension but not a netCDF variable";
const DIMENSION_ID: &str = "_Netcdf4Dimid";
const DIMENSION_IDS: &str = "_Netcdf4Coordinates";
const SCALES: &str = "DIMENSION_LIST";
const USERS: &str = "REFERENCE_LIST";
const LABELS: &str = "DIMENSION_LABELS";

pub struct Axis {
    pub name: Option<String>,
    pub len: u64,
}

/// What has been learnt of a file's dimensions, which its variables share.
#[derive(Default)]
pub struct Dimensions {
    /// For each group, the names of its members by address.
    members: Mutex<HashMap<u64, HashMap<u64, String>>>,
    /// For each unlimited scale, the length of its longest variable.
    lengths: Mutex<HashMap<u64, u64>>,
}

pub fn is_bare_dimension(file: &File, dataset: &Header) -> Result<bool> {
    let name = attribute::get(file, dataset, "NAME")?;
    Ok(name.is_some_and(|name| name.elements().any(|text| text.starts_with(BARE_DIMENSION))))
}

/// The attributes that are more than the bookkeeping of dimensions.
pub fn visible<'a>(file: &File, attributes: &'a [Stored]) -> Result<impl Iterator<Item = &'a Stored>> {
    let is_scale = is_scale(file, attributes)?;
    Ok(attributes.iter().filter(move |attribute| match &*attribute.name {
        DIMENSION_ID | DIMENSION_IDS | SCALES | USERS | LABELS | "_nc3_strict" => false,
        "CLASS" | "NAME" => !is_scale,
        _ => true,
    }))
}

fn is_scale(file: &File, attributes: &[Stored]) -> Result<bool> {
    Ok(list(file, attributes, "CLASS")? == ["DIMENSION_SCALE"])
}

fn named<'a>(attributes: &'a [Stored], name: &str) -> Option<&'a Stored> {
    attributes.iter().find(|attribute| attribute.name == name)
}

fn list(file: &File, attributes: &[Stored], name: &str) -> Result<Vec<serde_json::Value>> {
    named(attributes, name).map_or(Ok(Vec::new()), |attribute| attribute.list(file))
}

impl Dimensions {
    pub fn of(
        &self,
        file: &File,
        variable: &Found,
        attributes: &[Stored],
        space: &Space,
    ) -> Result<Vec<Axis>> {
        let scales = self.scales(file, variable, attributes, space.shape.len())?;
        let labels = list(file, attributes, LABELS)?;
        let axis = |(number, scale): (usize, Option<u64>)| {
            let label = labels.get(number).and_then(|label| label.as_str()).filter(|label| !label.is_empty());
            let mut axis = Axis { name: label.map(Into::into), len: space.shape[number] };
            // As in netCDF, a variable sees the dimensions of its own group and of those above.
            if let Some(scale) = scale
                && let Some(name) =
                    self.search(file, &variable.groups, |members| Ok(members.get(&scale).cloned()))?
            {
                axis.name = Some(name);
                if space.limits[number].is_none() {
                    axis.len = axis.len.max(self.unlimited_len(file, scale)?);
                }
            }
            Ok(axis)
        };
        scales.into_iter().enumerate().map(axis).collect()
    }

    /// The address of each axis's scale.
    fn scales(
        &self,
        file: &File,
        variable: &Found,
        attributes: &[Stored],
        rank: usize,
    ) -> Result<Vec<Option<u64>>> {
        let mut scales = vec![None; rank];
        if let Some(attached) = named(attributes, SCALES).filter(|attached| attached.is_sequence()) {
            for (scale, addresses) in scales.iter_mut().zip(attached.sequences(file, file.sizes.address)?) {
                *scale = file.fields(&addresses).address().unwrap_or(None);
            }
        } else if rank > 0 && is_scale(file, attributes)? {
            scales[0] = Some(variable.header.address);
        }
        // A scale cannot have scales, so coordinates with several axes give the others by number.
        for (scale, id) in scales.iter_mut().zip(list(file, attributes, DIMENSION_IDS)?) {
            if scale.is_none() {
                *scale = self.search(file, &variable.groups, |members| scale_with_id(file, members, &id))?;
            }
        }
        Ok(scales)
    }

    /// The first thing that `find` finds among the members of these groups, from the last one up.
    fn search<T>(
        &self,
        file: &File,
        groups: &[u64],
        find: impl Fn(&HashMap<u64, String>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut known = self.members.lock();
        for &group in groups.iter().rev() {
            if let Entry::Vacant(entry) = known.entry(group) {
                let links = group::links(file, &Header::read(file, group)?, None)?;
                let members = links.into_iter().filter_map(|link| match link.target {
                    Target::Hard(address) => Some((address, link.name)),
                    _ => None,
                });
                entry.insert(members.collect());
            }
            if let Some(found) = find(&known[&group])? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn unlimited_len(&self, file: &File, scale: u64) -> Result<u64> {
        Ok(match self.lengths.lock().entry(scale) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => *entry.insert(longest_variable(file, &Header::read(file, scale)?)?),
        })
    }
}

fn scale_with_id(file: &File, members: &HashMap<u64, String>, id: &serde_json::Value) -> Result<Option<u64>> {
    for &address in members.keys() {
        let attributes = attribute::read(file, &Header::read(file, address)?, None)?;
        if is_scale(file, &attributes)? && list(file, &attributes, DIMENSION_ID)?.contains(id) {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// The length that netCDF gives an unlimited dimension, or 0 for any other scale.
fn longest_variable(file: &File, scale: &Header) -> Result<u64> {
    let space = Space::read(file, scale)?;
    // Older versions of netCDF leave no mark but that they track the order of creation.
    let is_netcdf = attribute::get(file, scale, DIMENSION_ID)?.is_some()
        || group::tracks_creation_order(file, &Header::read(file, file.root)?)?;
    if !is_netcdf || space.limits.first() != Some(&None) {
        return Ok(0);
    }
    let mut longest = if is_bare_dimension(file, scale)? { 0 } else { space.shape[0] };
    for user in attribute::get(file, scale, USERS)?.iter().flat_map(Stored::elements) {
        let mut fields = file.fields(user);
        let (address, axis) = (file.fields(fields.take(8)?).defined_address()?, fields.take(4)?);
        // An axis is a small number, whatever the byte order of the machine that wrote it.
        let axis = usize::from(axis[0] | axis[3]);
        let variable = Header::read(file, address)?;
        if variable.has(Kind::Layout) {
            longest = longest.max(Space::read(file, &variable)?.shape.get(axis).copied().unwrap_or(0));
        }
    }
    Ok(longest)
}

/// Gives a variable that is shorter than its dimensions the fill that netCDF shows past its end.
pub fn fill_missing_records(variable: &mut Dataset, shape: &[u64]) -> Result<()> {
    let Dataset { space, fill, dtype, storage, .. } = variable;
    let no_fill = || err!("it has no fill value, and its shape {:?} falls short of {shape:?}", space.shape);
    let Storage::Chunked(chunking) = storage else { return Err(no_fill()) };
    let mut ends = space.shape.iter().zip(shape).zip(&chunking.shape);
    let ends_with_a_chunk = ends.all(|((own, len), size)| own == len || own.is_multiple_of(*size));
    // What a chunk holds past the dataset's end is served as it is, so it must be the same fill.
    let is_exact =
        space.shape.contains(&0) || if fill.is_off { ends_with_a_chunk } else { fill.value.is_some() };
    let value =
        fill.value.take().or_else(|| default_fill(*dtype)).filter(|_| is_exact).ok_or_else(no_fill)?;
    *fill = Fill { value: Some(value), is_off: false };
    Ok(())
}

fn default_fill(dtype: DType) -> Option<Vec<u8>> {
    const FLOAT: f64 = 9.969209968386869e36;
    let bits = match dtype.element {
        Element::I8 | Element::I16 | Element::I32 => (1 << (8 * dtype.size() - 1)) + 1,
        Element::I64 => (1 << 63) + 2,
        Element::U8 | Element::U16 | Element::U32 => u64::MAX,
        Element::U64 => u64::MAX - 1,
        Element::F32 => (FLOAT as f32).to_bits().into(),
        Element::F64 => FLOAT.to_bits(),
        _ => return None,
    };
    let mut bytes = bits.to_le_bytes()[..dtype.size()].to_vec();
    if dtype.big_endian {
        bytes.reverse();
    }
    Some(bytes)
}
