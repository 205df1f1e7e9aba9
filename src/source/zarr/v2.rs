//! The `.zarray` of version 2.

use serde::Deserialize;
use serde_json::Value;

use super::attributes::{self, MISSING_MARKER, XARRAY_DIMENSIONS};
use super::codecs::Chain;
use super::keys::{Files, Keys};
use super::{fill, json};
use crate::dtype::DType;
use crate::index::grid::Grid;
use crate::source::{Array, ChunkIndex, Layout};
use crate::store::{Location, Object};
use crate::{Result, bail, ensure};

#[derive(Deserialize)]
pub struct Metadata {
    zarr_format: u64,
    shape: Vec<u64>,
    chunks: Vec<u64>,
    dtype: Value,
    #[serde(default)]
    fill_value: Value,
    order: Option<Order>,
    filters: Option<Vec<Value>>,
    compressor: Option<Value>,
    dimension_separator: Option<String>,
    #[serde(flatten)]
    others: Value,
}

#[derive(Deserialize, PartialEq)]
enum Order {
    C,
    F,
}

pub fn array(anchor: &Object, zarray: &Value, zattrs: &Value, folder: &Location) -> Result<Array> {
    let mut metadata = Metadata::parse(zarray)?;
    // Before zarr-python 2.8, keys could be nested with no word of it in the metadata. Every chunk
    // of such an array would seem absent.
    if metadata.dimension_separator.is_none()
        && metadata.shape.len() > 1
        && !folder.is_remote()
        && anchor.store().stat(&folder.join("0"))?.is_some_and(|first| first.is_folder())
    {
        metadata.dimension_separator = Some("/".into());
    }
    let files = Files { folder: folder.clone(), keys: metadata.keys()? };
    metadata.array(anchor, zattrs, files)
}

impl Metadata {
    pub fn parse(zarray: &Value) -> Result<Self> {
        let metadata: Self = json::read(zarray, "its .zarray")?;
        ensure!(metadata.zarr_format == 2, "its .zarray has the zarr_format {}, not 2", metadata.zarr_format);
        Ok(metadata)
    }

    pub fn keys(&self) -> Result<Keys> {
        Keys::new(false, self.dimension_separator.as_deref())
    }

    pub fn array(&self, anchor: &Object, zattrs: &Value, chunks: impl ChunkIndex + 'static) -> Result<Array> {
        let Some(dtype) = self.dtype.as_str() else { bail!("structured element types are not supported") };
        let (dtype, rank): (DType, _) = (dtype.parse()?, self.shape.len());
        // An empty axis may have been given empty chunks.
        let mut chunk_shape = self.chunks.clone();
        chunk_shape
            .iter_mut()
            .zip(&self.shape)
            .for_each(|(size, &len)| *size = (*size).max((len == 0).into()));
        let mut array = Array::new(anchor, dtype, Grid::regular(&self.shape, &chunk_shape)?, chunks)?;
        let mut chain = Chain::v2(dtype);
        for config in self.filters.iter().flatten().chain(&self.compressor) {
            chain.push(json::read(&config["id"], "the id of a codec")?, config, &chunk_shape)?;
        }
        array.codecs = chain.pipeline;
        if self.order == Some(Order::F) {
            array.layout = Layout::fortran_order(rank);
        }
        array.fill = Some(fill::parse(&self.fill_value, dtype)?);
        array.dims = attributes::dims(zattrs, &self.others, rank);
        array.attributes = attributes::convert(zattrs);
        if zattrs.get(XARRAY_DIMENSIONS).is_some()
            && let Some(marker) = attributes::typed(&self.fill_value, dtype.element)
        {
            array.attributes.insert(MISSING_MARKER.into(), marker);
        }
        Ok(array)
    }
}
