//! The `zarr.json` of a version 3 array.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::codecs::Chain;
use super::keys::{Files, Keys};
use super::shard::{IndexFormat, Shards};
use super::{attributes, fill, json};
use crate::codec::{Pipeline, Place};
use crate::dtype::{DType, Element};
use crate::index::grid::{AxisGrid, Grid};
use crate::source::Array;
use crate::store::{Location, Object};
use crate::{Result, bail, ensure, err};

const SHARDING: &str = "sharding_indexed";
/// Codecs that mean without the prefix `numcodecs.` what they mean with it. `packbits` does not.
const PLAIN_NAMES: [&str; 7] = ["gzip", "zstd", "blosc", "crc32c", "zlib", "bz2", "bitround"];
const MAX_LISTED_CHUNKS: usize = 1 << 22;

#[derive(Deserialize)]
struct Metadata {
    zarr_format: u64,
    node_type: String,
    shape: Vec<u64>,
    data_type: Extension,
    chunk_grid: Extension,
    chunk_key_encoding: Extension,
    fill_value: Value,
    codecs: Vec<Extension>,
    #[serde(default)]
    attributes: Value,
    dimension_names: Option<Vec<Option<String>>>,
    storage_transformers: Option<Vec<Extension>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// A name with its configuration. One that needs none may be just the name.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Extension {
    name: String,
    config: Value,
}

#[derive(Deserialize)]
struct Sharding {
    chunk_shape: Vec<u64>,
    codecs: Vec<Extension>,
    index_codecs: Vec<Extension>,
    index_location: Option<Place>,
}

/// What a list of codecs comes to, once the shards in it are opened up.
struct Encoding {
    /// The axes of a stored chunk, from slowest to fastest.
    order: Vec<usize>,
    chunk_shape: Vec<u64>,
    /// The index of a shard, then of a shard within it, and so on.
    indexes: Vec<IndexFormat>,
    big_endian: bool,
    /// What is applied to each innermost chunk, by numcodecs' names.
    codecs: Vec<Extension>,
}

pub fn array(anchor: &Object, json: &Value, folder: &Location) -> Result<Array> {
    let metadata: Metadata = json::read(json, "its zarr.json")?;
    metadata.check_understood()?;
    let (element, grid, rank) = (metadata.element()?, metadata.grid()?, metadata.shape.len());
    let keys = metadata.keys()?;
    let encoding = Encoding::new(metadata.codecs, grid.max_chunk_shape())?;
    let dtype = DType::new(element, encoding.big_endian);
    let codecs = encoding.chain(dtype)?.pipeline;
    let files = |codecs: &Pipeline| Files::new(anchor.store(), folder, keys, rank, codecs);
    let mut array = if encoding.indexes.is_empty() {
        Array::new(anchor, dtype, grid, files(&codecs))?
    } else {
        let is_regular = grid.axes.iter().all(|axis| matches!(axis, AxisGrid::Regular { .. }));
        ensure!(is_regular, "{SHARDING} is not supported with a rectilinear chunk grid");
        let grid = Grid::regular(&metadata.shape, &encoding.chunk_shape)?;
        let shards = Shards::new(anchor.store(), files(&Pipeline::default()), encoding.indexes);
        Array { read_only: Some("it is sharded"), ..Array::new(anchor, dtype, grid, shards)? }
    };
    array.codecs = codecs;
    array.layout.order = encoding.order;
    array.fill = Some(fill::parse(&metadata.fill_value, dtype)?);
    array.dims =
        metadata.dimension_names.unwrap_or_else(|| attributes::dims(&metadata.attributes, json, rank));
    ensure!(array.dims.len() == rank, "it has {} dimension_names for {rank} axes", array.dims.len());
    array.attributes = attributes::convert(&metadata.attributes);
    attributes::decode_missing_marker(&mut array.attributes);
    Ok(array)
}

impl Metadata {
    fn check_understood(&self) -> Result<()> {
        ensure!(self.zarr_format == 3, "its zarr.json has the zarr_format {}, not 3", self.zarr_format);
        ensure!(self.node_type == "array", "the node_type {:?} is not supported", self.node_type);
        if let Some(transformer) = self.storage_transformers.iter().flatten().next() {
            bail!("the storage transformer {:?} is not supported", transformer.name);
        }
        for (name, value) in &self.others {
            let says_nothing = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
            ensure!(
                says_nothing || value["must_understand"] == false,
                "the extension {name:?} is not supported"
            );
        }
        Ok(())
    }

    fn element(&self) -> Result<Element> {
        let Extension { name, config } = &self.data_type;
        let numpy_name = match name.as_str() {
            "string" | "fixed_length_utf32" | "null_terminated_bytes" => {
                return Err(crate::Error::holds_text());
            }
            "complex_float32" => "complex64".into(),
            "complex_float64" => "complex128".into(),
            "numpy.datetime64" | "numpy.timedelta64" => {
                let unit = config["unit"].as_str().unwrap_or_default();
                format!("{}[{}{unit}]", &name["numpy.".len()..], config["scale_factor"].as_u64().unwrap_or(1))
            }
            _ => name.clone(),
        };
        let dtype = numpy_name.parse::<DType>().ok().filter(|dtype| !dtype.big_endian);
        dtype.map(|dtype| dtype.element).ok_or_else(|| err!("the data_type {numpy_name:?} is not supported"))
    }

    fn grid(&self) -> Result<Grid> {
        let Extension { name, config } = &self.chunk_grid;
        let axes: Vec<Value> = match name.as_str() {
            "regular" => json::read::<Vec<u64>>(&config["chunk_shape"], "the chunk_shape")?
                .into_iter()
                .map(Value::from)
                .collect(),
            "rectilinear" if config["kind"] == "inline" => {
                json::read(&config["chunk_shapes"], "the chunk_shapes")?
            }
            _ => bail!("the chunk grid {name:?} is not supported"),
        };
        ensure!(
            axes.len() == self.shape.len(),
            "its chunks have {} axes, and its shape {}",
            axes.len(),
            self.shape.len()
        );
        let axes = self.shape.iter().zip(&axes).map(|(&len, sizes)| axis_grid(len, sizes));
        Ok(Grid { axes: axes.collect::<Result<_>>()? })
    }

    fn keys(&self) -> Result<Keys> {
        let Extension { name, config } = &self.chunk_key_encoding;
        ensure!(name == "default" || name == "v2", "the chunk key encoding {name:?} is not supported");
        Keys::new(name == "default", json::read(&config["separator"], "the separator")?)
    }
}

/// `sizes` is one size, or a list of sizes and of `[size, count]` pairs that covers the axis.
fn axis_grid(len: u64, sizes: &Value) -> Result<AxisGrid> {
    let Some(runs) = sizes.as_array() else {
        // An empty axis may have been given empty chunks.
        return AxisGrid::regular(len, json::read::<u64>(sizes, "a chunk size")?.max((len == 0).into()), 0);
    };
    let (mut sizes, mut covered) = (Vec::new(), 0u64);
    for run in runs {
        let (size, count) =
            run.as_u64().map_or_else(|| json::read(run, "a run of chunks"), |size| Ok((size, 1u64)))?;
        for _ in 0..count.min((len.saturating_sub(covered)).div_ceil(size.max(1))) {
            ensure!(sizes.len() < MAX_LISTED_CHUNKS, "an axis lists more than {MAX_LISTED_CHUNKS} chunks");
            sizes.push(size);
            covered = covered.saturating_add(size);
        }
    }
    match sizes.first() {
        Some(&size) if covered >= len && sizes.iter().all(|&other| other == size) => {
            AxisGrid::regular(len, size, 0)
        }
        _ if covered > len => {
            bail!("a rectilinear chunk grid whose last chunk overhangs the array is not supported")
        }
        _ => AxisGrid::irregular(len, &sizes),
    }
}

impl TryFrom<Value> for Extension {
    type Error = String;

    fn try_from(json: Value) -> Result<Self, String> {
        let name = json.get("name").unwrap_or(&json).as_str().ok_or_else(|| format!("{json} has no name"))?;
        Ok(Self { name: name.into(), config: json["configuration"].clone() })
    }
}

impl Encoding {
    fn new(codecs: Vec<Extension>, chunk_shape: Vec<u64>) -> Result<Self> {
        let order = (0..chunk_shape.len()).collect();
        let mut encoding =
            Self { order, chunk_shape, indexes: Vec::new(), big_endian: false, codecs: Vec::new() };
        encoding.extend(codecs)?;
        Ok(encoding)
    }

    fn extend(&mut self, codecs: Vec<Extension>) -> Result<()> {
        let mut codecs = codecs.into_iter();
        while let Some(Extension { name, config }) = codecs.next() {
            match name.as_str() {
                "transpose" => self.transpose(&config["order"])?,
                "bytes" | "endian" => {
                    let endian = config["endian"].as_str().unwrap_or("little");
                    ensure!(endian == "little" || endian == "big", "the byte order {endian:?} is not valid");
                    self.big_endian = endian == "big";
                }
                SHARDING => {
                    if let Some(outer) = codecs.next() {
                        bail!(
                            "the codec {:?} is not supported around {SHARDING}, only within it",
                            outer.name
                        );
                    }
                    self.shard(json::read(&config, SHARDING)?)?;
                }
                _ => {
                    let id = name
                        .strip_prefix("numcodecs.")
                        .or(PLAIN_NAMES.into_iter().find(|plain| *plain == name));
                    let id = id.ok_or_else(|| err!("the codec {name:?} is not supported"))?;
                    self.codecs.push(Extension { name: id.into(), config });
                }
            }
        }
        Ok(())
    }

    /// Elements are rearranged after every other codec is undone, which is only the same thing
    /// where those before treat each element alone.
    fn check_can_rearrange(&self, by: &str) -> Result<()> {
        let is_elementwise = |id: &str| matches!(id, "astype" | "bitround" | "fixedscaleoffset" | "quantize");
        match self.codecs.iter().find(|codec| !is_elementwise(&codec.name)) {
            Some(codec) => bail!("the codec {:?} is not supported before {by}", codec.name),
            None => Ok(()),
        }
    }

    fn transpose(&mut self, order: &Value) -> Result<()> {
        self.check_can_rearrange("transpose")?;
        let rank = self.order.len();
        // Drafts of the specification had NumPy's letters.
        let axes: Vec<usize> = match order.as_str() {
            Some("C") => (0..rank).collect(),
            Some("F") => (0..rank).rev().collect(),
            _ => json::read(order, "the order of a transpose")?,
        };
        let is_permutation = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(is_permutation, "the transpose {order} is not an order of {rank} axes");
        self.order = axes.into_iter().map(|axis| self.order[axis]).collect();
        Ok(())
    }

    /// A shard's configuration sees the axes as the transposes before it left them.
    fn shard(&mut self, sharding: Sharding) -> Result<()> {
        self.check_can_rearrange(SHARDING)?;
        let (shard_shape, chunk_shape) = (self.stored_shape(), sharding.chunk_shape);
        let divides = |(shard, chunk): (&u64, &u64)| shard.is_multiple_of(*chunk);
        ensure!(
            chunk_shape.len() == shard_shape.len() && shard_shape.iter().zip(&chunk_shape).all(divides),
            "chunks of {chunk_shape:?} do not divide shards of {shard_shape:?}"
        );
        let counts: Vec<_> =
            shard_shape.iter().zip(&chunk_shape).map(|(shard, chunk)| shard / chunk).collect();
        let index = Self::new(sharding.index_codecs, [&counts[..], &[2]].concat())?;
        ensure!(
            index.order.is_sorted() && index.indexes.is_empty(),
            "a shard's index that is transposed or sharded is not supported"
        );
        let codecs = index.chain(DType::new(Element::U64, index.big_endian))?.pipeline;
        let place = sharding.index_location.unwrap_or(Place::End);
        let axes = self.order.iter().copied().zip(counts).collect();
        self.indexes.push(IndexFormat::new(axes, codecs, index.big_endian, place)?);
        self.order.iter().zip(chunk_shape).for_each(|(&axis, size)| self.chunk_shape[axis] = size);
        self.extend(sharding.codecs)
    }

    fn stored_shape(&self) -> Vec<u64> {
        self.order.iter().map(|&axis| self.chunk_shape[axis]).collect()
    }

    fn chain(&self, dtype: DType) -> Result<Chain> {
        let mut chain = Chain::v3(dtype);
        self.codecs.iter().try_for_each(|codec| chain.push(&codec.name, &codec.config, &self.chunk_shape))?;
        Ok(chain)
    }
}
