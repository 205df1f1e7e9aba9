//! Dimensions, and the rest of what netCDF's library makes of an HDF5 file.
//!
//! A dimension is a dataset marked as a *scale*, which may be a variable too. Each variable points
//! to its scales, and each scale back to its variables.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::attribute::{self, Stored};
use super::dataset::{Dataset, Fill, Space, Storage};
use super::file::File;
use super::group::{self, Found, Target};
use super::header::Header;
use crate::dtype::DType;
use crate::source::conventions::netcdf_fill;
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
    /// The address of its scale.
    pub scale: Option<u64>,
}

/// What has been learnt of a file's dimensions, which its variables share.
#[derive(Default)]
pub struct Dimensions {
    /// For each group, the names of its members by address.
    members: Mutex<HashMap<u64, HashMap<u64, String>>>,
    /// For each unlimited scale, the length of its longest variable.
    lengths: Mutex<HashMap<u64, u64>>,
    is_marked_netcdf: OnceLock<Result<bool>>,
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
    /// Whether netCDF wrote a dataset. Older versions mark no file, but have always set their fill value.
    pub fn is_variable(&self, file: &File, dataset: &Dataset, attributes: &[Stored]) -> Result<bool> {
        let has_their_fill =
            dataset.fill.value.is_some() && dataset.fill.value == default_fill(dataset.dtype);
        let is_marked = [DIMENSION_ID, DIMENSION_IDS].iter().any(|name| named(attributes, name).is_some());
        // The largest value of an unsigned type is anyone's choice of fill.
        let is_telling = dataset.dtype.element.is_float() || named(attributes, SCALES).is_some();
        Ok(is_marked || (has_their_fill && is_telling) || self.is_marked_netcdf(file)?)
    }

    fn is_marked_netcdf(&self, file: &File) -> Result<bool> {
        let look = || {
            let root = Header::read(file, file.root)?;
            let has = |name| attribute::get(file, &root, name).is_ok_and(|found| found.is_some());
            Ok(has("_NCProperties") || has("_nc3_strict"))
        };
        self.is_marked_netcdf.get_or_init(look).clone()
    }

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
            let mut axis = Axis { name: label.map(Into::into), len: space.shape[number], scale };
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
            Entry::Vacant(entry) => *entry.insert(self.longest_variable(file, &Header::read(file, scale)?)?),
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

impl Dimensions {
    /// The length that netCDF gives an unlimited dimension, or 0 for any other scale.
    fn longest_variable(&self, file: &File, scale: &Header) -> Result<u64> {
        let (space, is_bare) = (Space::read(file, scale)?, is_bare_dimension(file, scale)?);
        let is_netcdf =
            is_bare || attribute::get(file, scale, DIMENSION_ID)?.is_some() || self.is_marked_netcdf(file)?;
        if !is_netcdf || space.limits.first() != Some(&None) {
            return Ok(0);
        }
        let mut lengths = Vec::new();
        for user in attribute::get(file, scale, USERS)?.iter().flat_map(Stored::elements) {
            let mut fields = file.fields(user);
            let (address, axis) = (file.fields(fields.take(8)?).defined_address()?, fields.take(4)?);
            // An axis is a small number, whatever the byte order of the machine that wrote it.
            let len = length_on_scale(file, address, usize::from(axis[0] | axis[3]), scale.address);
            // Deleting a dataset leaves it on this list, and anything may take its place in the file.
            lengths.extend(len.ok().flatten().map(|len| (address, len)));
        }
        let own = if is_bare { 0 } else { space.shape[0] };
        if lengths.iter().any(|&(_, len)| len > own)
            && lengths.iter().any(|&(_, len)| len != lengths[0].1 || !is_bare)
        {
            let alive = group::reachable(file)?;
            lengths.retain(|(address, _)| alive.contains(address));
        }
        Ok(lengths.into_iter().map(|(_, len)| len).fold(own, u64::max))
    }
}

/// The length of a dataset's axis, if that has this scale.
fn length_on_scale(file: &File, dataset: u64, axis: usize, scale: u64) -> Result<Option<u64>> {
    let header = Header::read(file, dataset)?;
    let Some(attached) = attribute::get(file, &header, SCALES)?.filter(Stored::is_sequence) else {
        return Ok(None);
    };
    let scales = attached.sequences(file, file.sizes.address)?;
    let mut own =
        scales.get(axis).into_iter().flat_map(|addresses| addresses.chunks(file.sizes.address as usize));
    let is_attached =
        own.any(|address| file.fields(address).address().is_ok_and(|address| address == Some(scale)));
    Ok(Space::read(file, &header)?.shape.get(axis).copied().filter(|_| is_attached))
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
    let mut bytes = netcdf_fill(dtype.element)?.stored_as(dtype.element)?;
    if dtype.big_endian {
        bytes.reverse();
    }
    Some(bytes)
}
