//! The keys of a config. Their doc comments are what editors show, through the JSON Schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::value::*;
use crate::index::hyperslab::SetOp;
use crate::store::{Addressing, Credentials};

/// How to mount.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct MountDecl {
    /// Where to mount when the command names no folder. The default is "mnt".
    pub point: Option<String>,
    /// A cap on all buffers together, such as "512MiB". The default is a quarter of the machine's.
    pub memory: Option<At<Size>>,
    /// Decoding threads. The default is the number of cores.
    pub threads: Option<std::num::NonZeroU16>,
    /// Let other users read.
    #[serde(default)]
    pub allow_other: bool,
    /// Where `writable = "scratch"` keeps what is written. The default is the temporary folder.
    pub scratch_dir: Option<At<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [sources.NAME], with a `path`")]
pub struct SourceDecl {
    /// A file, a Zarr folder, a URL, a chunk-file pattern, a glob, or a list of these.
    pub path: At<Names>,
    /// The default is told from the content, or is raw where `dtype` is given.
    pub format: Option<At<Format>>,
    /// The array inside the file or group. A glob or a list joins as files do.
    pub dataset: Option<At<Names>>,
    /// Names for the axes, in place of the file's own.
    pub dims: Option<At<Vec<String>>>,
    /// Join the files along this axis.
    pub concat: Option<At<AxisName>>,
    /// Join the files along a new axis: its position, or a name for a new first axis.
    pub stack: Option<At<AxisName>>,
    /// `false` joins even where coordinates, calendars or units disagree.
    pub check: Option<bool>,
    /// Apply the file's scale and offset, with missing values as NaN.
    pub unpack: Option<At<bool>>,
    /// A stored value that stands for no value, which the file does not name.
    pub missing_value: Option<At<Scalar>>,
    /// What a chunk that was never written reads as.
    #[serde(default)]
    pub absent: Absent,
    /// `true`: each file is an item. Lengths, or "@lengths.npy": the first axis is cut into items.
    pub ragged: Option<At<Ragged>>,
    /// Folders and URL prefixes, beyond its own folder, to which a data file may refer.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The URL of an S3 service.
    pub endpoint: Option<String>,
    /// The region of an S3 bucket.
    pub region: Option<String>,
    /// Whether a bucket's name goes in the endpoint's host or in its path.
    pub addressing: Option<Addressing>,
    /// "instance" asks the machine's role for S3 credentials, and "anonymous" sends none.
    pub credentials: Option<Credentials>,

    /// Raw data: the element type, as NumPy spells it.
    pub dtype: Option<At<String>>,
    /// Raw data: the shape of each file. One entry may be -1.
    pub shape: Option<At<Vec<i64>>>,
    /// Raw data: the order of the elements within each file.
    pub order: Option<At<Order>>,
    /// Raw data: bytes to skip at the start of each file.
    pub offset: Option<At<u64>>,
    /// Raw data: let a file go on after its elements.
    pub trailing: Option<At<bool>>,
    /// Chunk files: for each axis, one size or a list of sizes.
    pub chunks: Option<At<Vec<ChunkSizes>>>,
    /// Chunk files: for each axis, how far into the first chunk the array starts.
    pub chunk_offset: Option<At<Vec<u64>>>,
    /// Raw data: how each whole file is compressed.
    pub compression: Option<At<Compression>>,
    /// Chunk files: the value of a chunk whose file is absent.
    pub fill_value: Option<At<Scalar>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [views.NAME], with a `source`")]
pub struct ViewDecl {
    /// A source or another view, or a list of them with `concat` or `stack`.
    pub source: At<Names>,
    /// Join the listed sources along this axis.
    pub concat: Option<At<AxisName>>,
    /// Join the listed sources along a new axis: its position, or a name for a new first axis.
    pub stack: Option<At<AxisName>>,
    /// `false` joins even where coordinates, calendars or units disagree.
    pub check: Option<bool>,

    /// A selection as in NumPy, such as "0, ::-2, [7, 2]", or a table of items by dimension name.
    pub slice: Option<At<Slice>>,
    /// A selection by coordinate, such as { time = "2020-01", lat = "35..60", level = 500 }.
    pub sel: Option<At<BTreeMap<String, At<Sel>>>>,
    /// A selection as in netCDF, such as "0:9:3, :, 5": ends are included.
    pub section: Option<At<String>>,
    /// A selection as in HDF5.
    pub hyperslab: Option<At<Hyperslab>>,
    /// Hyperslabs combined from left to right, as one axis.
    pub hyperslabs: Option<At<Vec<At<Hyperslab>>>>,
    /// Single elements, as one axis: a list of indices each, or "@points.npy".
    pub points: Option<At<Points>>,

    /// Drop these axes of length 1, or with `true` all of them.
    pub squeeze: Option<At<Axes>>,
    /// The axes in their new order, or `true` to reverse them.
    pub transpose: Option<At<Axes>>,
    /// A new shape, in C order. One entry may be -1.
    pub reshape: Option<At<Vec<i64>>>,

    /// The element type and byte order, as NumPy spells them.
    pub dtype: Option<At<String>>,
    /// Multiply each value by this. It needs `dtype`.
    pub scale: Option<At<f64>>,
    /// Add this after scaling. It needs `dtype`.
    pub shift: Option<At<f64>>,
    /// Round and saturate on the way to an integer type.
    #[serde(default)]
    pub clamp: bool,
    /// The value that stands in for NaN, and for any marker that is left.
    pub missing: Option<At<Scalar>>,

    /// The order of the elements in this view's files.
    #[serde(default)]
    pub order: Order,
    /// Make one file for each index of this axis.
    pub split: Option<At<AxisName>>,
    /// The view's paths in the mount. The ending picks the content, and `{i}` is an item's number.
    pub files: Option<At<Vec<At<String>>>>,
    /// "@file": bytes to put before the elements in raw files.
    pub header: Option<At<String>>,
    /// `true` writes the first file through to the source. "scratch" keeps writes until unmounting.
    pub writable: Option<At<Writable>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `offset` and `count`")]
pub struct Hyperslab {
    /// The first index on each axis.
    pub offset: Vec<u64>,
    /// The number of blocks on each axis.
    pub count: Vec<u64>,
    /// From the start of one block to the next. The default is ones.
    pub stride: Option<Vec<u64>>,
    /// The size of a block. The default is ones.
    pub block: Option<Vec<u64>>,
    /// In `hyperslabs`: how it combines with those before it.
    #[serde(default)]
    pub op: SetOp,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a slice such as \"0, ::2\", an index, or a table by dimension name")]
pub enum Slice {
    ByName(BTreeMap<String, SliceText>),
    ByPosition(SliceText),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `true`, `false` or \"scratch\"")]
pub enum Writable {
    Through(bool),
    Scratch(Scratch),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scratch {
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Raw,
    Npy,
    Npz,
    Safetensors,
    Zarr,
    Hdf5,
    Netcdf,
    Kerchunk,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Absent {
    #[default]
    Fill,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    Zlib,
    Zstd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
pub enum Order {
    #[default]
    #[serde(alias = "c")]
    C,
    #[serde(alias = "f")]
    F,
}
