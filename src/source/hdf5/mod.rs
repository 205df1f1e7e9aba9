//! HDF5, and the formats built on it: NetCDF-4, NWB and MATLAB 7.3.
//!
//! Only what a request names is read, so an object that cannot be read never hides its neighbours.
//! `hdf5-reader` supplies the checksum and the simpler messages. Its higher layers drop the bit
//! layout of numbers, hide external links, misread large heaps and load whole indexes.

mod attribute;
mod btree;
mod chunks;
mod dataset;
mod datatype;
mod file;
mod filters;
mod glob;
mod group;
mod header;
mod heap;
mod matlab;
mod netcdf;

use std::collections::{HashSet, VecDeque};

use self::dataset::Dataset;
use self::file::{Allowance, File};
use self::group::{Found, Target};
use self::header::{Header, Kind};
use self::netcdf::{Dimensions, NON_COORDINATE_PREFIX};
use super::conventions::netcdf_marker;
use super::{Array, Container, Pattern};
use crate::error::{Context, contain_panic};
use crate::store::Object;
use crate::{Result, ensure};

pub struct Hdf5 {
    file: File,
    dimensions: Dimensions,
}

/// `None` if the file has no HDF5 signature, at its start or after a user block.
pub fn open(object: &Object) -> Result<Option<Hdf5>> {
    let Some(file) = File::open(object)? else { return Ok(None) };
    if let Some(extension) = file.extension {
        // With such an image, the metadata in its usual places may be out of date.
        let cached = file.blame(Header::read(&file, extension))?.has(Kind::CacheImage);
        ensure!(!cached, "{} has a metadata cache image, which arrayfs does not read", object.location());
    }
    Ok(Some(Hdf5 { file, dimensions: Dimensions::default() }))
}

impl Container for Hdf5 {
    fn names(&self) -> Result<Vec<String>> {
        self.file.blame(contain_panic(|| self.walk()))
    }

    fn names_matching(&self, pattern: &Pattern) -> Result<Vec<String>> {
        self.file.blame(contain_panic(|| self.matches(pattern)))
    }

    fn home_of(&self, name: &str, own_name: &str) -> Result<Option<String>> {
        let Some(found) = group::find(&self.file, name)? else { return Ok(None) };
        if found.path.last().is_some_and(|last| last == own_name) {
            return Ok(Some(found.path.join("/")));
        }
        let is_it = |path: &String| {
            path.rsplit('/').next() == Some(own_name)
                && matches!(group::find(&self.file, path), Ok(Some(other)) if other.header.address == found.header.address)
        };
        Ok(self.walk()?.into_iter().find(is_it))
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        self.file.blame(contain_panic(|| self.describe(name)).context(|| format!("dataset {name:?}")))
    }
}

impl Hdf5 {
    /// Follows hard links alone, and enters each group once, by its shortest path.
    fn walk(&self) -> Result<Vec<String>> {
        let (mut names, mut allowance) = (Vec::new(), Allowance::default());
        let mut entered = HashSet::from([self.file.root]);
        let mut groups = VecDeque::from([(String::new(), self.file.root)]);
        while let Some((prefix, group)) = groups.pop_front() {
            for link in group::links(&self.file, &Header::read(&self.file, group)?, None)? {
                let path =
                    [&prefix, link.name.strip_prefix(NON_COORDINATE_PREFIX).unwrap_or(&link.name)].concat();
                allowance.spend(path.len() as u64)?;
                match link.target {
                    Target::Hard(address) => match Header::read(&self.file, address) {
                        Ok(header) if header.is_group() => {
                            groups.extend(entered.insert(address).then(|| (path + "/", address)));
                        }
                        Ok(header) if matches!(self.is_array(&header), Ok(false)) => {}
                        // What is damaged is listed, so that `array` gets to say what is wrong.
                        _ => names.push(path),
                    },
                    Target::Soft(_) => {}
                    Target::Elsewhere => names.push(path),
                }
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn is_array(&self, header: &Header) -> Result<bool> {
        Ok(header.has(Kind::Layout) && !netcdf::is_bare_dimension(&self.file, header)?)
    }

    fn find_array(&self, path: &str) -> Result<Option<Found>> {
        let (group, name) = path.rsplit_once('/').unwrap_or(("", path));
        for path in [path, &format!("{group}/{NON_COORDINATE_PREFIX}{name}")] {
            if let Some(found) = group::find(&self.file, path)?
                && self.is_array(&found.header)?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn describe(&self, path: &str) -> Result<Option<Array>> {
        let Some(found) = self.find_array(path)? else { return Ok(None) };
        let mut dataset = Dataset::read(&self.file, &found.header)?;
        let attributes = attribute::read(&self.file, &found.header, None)?;
        matlab::check_holds_numbers(&self.file, &attributes)?;
        let is_netcdf = self.dimensions.is_variable(&self.file, &dataset, &attributes)?;
        let axes = self.dimensions.of(&self.file, &found, &attributes, &dataset.space)?;
        let shape: Vec<_> = axes.iter().map(|axis| axis.len).collect();
        if shape != dataset.space.shape {
            netcdf::fill_missing_records(&mut dataset, &shape)?;
        }

        let mut array = dataset.into_array(&self.file, &shape)?;
        array.meaning.default_fill = netcdf_marker(array.dtype.element).filter(|_| is_netcdf);
        array.dim_ids = axes.iter().map(|axis| axis.scale).collect();
        array.dims = axes.into_iter().map(|axis| axis.name).collect();
        for attribute in netcdf::visible(&self.file, &attributes)? {
            array.attributes.insert(attribute.name.clone(), attribute.value(&self.file)?);
        }
        Ok(Some(array))
    }
}
