//! The `.zarray` of version 2.

use serde::Deserialize;
use serde_json::Value;

use super::attributes::{self, XARRAY_DIMENSIONS};
use super::codecs::Chain;
use super::keys::{Files, Keys};
use super::{fill, json};
use crate::codec::Pipeline;
use crate::dtype::DType;
use crate::index::grid::Grid;
use crate::source::conventions::FILL_VALUE;
use crate::source::{Array, ChunkIndex, Layout};
use crate::store::{Location, Object};
use crate::{Error, Result, bail, ensure};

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
    let metadata = Metadata::parse(zarray)?;
    let (keys, rank) = (metadata.keys()?, metadata.shape.len());
    metadata.array(anchor, zattrs, |codecs| Files::new(anchor.store(), folder, keys, rank, codecs))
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

    pub fn array<C: ChunkIndex + 'static>(
        &self,
        anchor: &Object,
        zattrs: &Value,
        chunks: impl FnOnce(&Pipeline) -> C,
    ) -> Result<Array> {
        let Some(dtype) = self.dtype.as_str() else { bail!("structured element types are not supported") };
        // An array of objects says what they are by its first filter.
        if self
            .filters
            .iter()
            .flatten()
            .any(|filter| filter["id"] == "vlen-utf8" || filter["id"] == "vlen-bytes")
        {
            return Err(Error::holds_text());
        }
        let (dtype, rank): (DType, _) = (dtype.parse()?, self.shape.len());
        // An empty axis may have been given empty chunks.
        let mut chunk_shape = self.chunks.clone();
        chunk_shape
            .iter_mut()
            .zip(&self.shape)
            .for_each(|(size, &len)| *size = (*size).max((len == 0).into()));
        let grid = Grid::regular(&self.shape, &chunk_shape)?;
        let mut chain = Chain::v2(dtype);
        for config in self.filters.iter().flatten().chain(&self.compressor) {
            chain.push(json::read(&config["id"], "the id of a codec")?, config, &chunk_shape)?;
        }
        let mut array = Array::new(anchor, dtype, grid, chunks(&chain.pipeline))?;
        array.codecs = chain.pipeline;
        if self.order == Some(Order::F) {
            array.layout = Layout::fortran_order(rank);
        }
        array.fill = Some(fill::parse(&self.fill_value, dtype)?);
        array.dims = attributes::dims(zattrs, &self.others, rank);
        array.dim_ids = attributes::dim_ids(zattrs, &self.others, rank);
        array.attributes = attributes::convert(zattrs);
        if zattrs.get(XARRAY_DIMENSIONS).is_some()
            && let Some(marker) = attributes::typed(&self.fill_value, dtype.element)
        {
            array.attributes.insert(FILL_VALUE.into(), marker);
        }
        Ok(array)
    }
}
