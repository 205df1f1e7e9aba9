//! The configurations of codecs: those of numcodecs, and those of version 3 that work on bytes.

use serde_json::Value;

use super::json;
use crate::codec::blosc::{Compressor, Shuffle};
use crate::codec::{Blosc, Checksum, Codec, Filter, Pipeline, Place, Retype};
use crate::dtype::{DType, Element};
use crate::error::Context;
use crate::{Result, bail, ensure, err};

/// Codecs in the order of writing, and the type of what the last of them puts out.
pub struct Chain {
    pub pipeline: Pipeline,
    dtype: DType,
    /// The byte order of every type, if the codecs' own spellings do not decide it.
    big_endian: Option<bool>,
}

impl Chain {
    pub fn v2(dtype: DType) -> Self {
        Self { pipeline: Pipeline::default(), dtype, big_endian: None }
    }

    /// In version 3 filters pass on numbers, and one later codec gives them a byte order.
    pub fn v3(dtype: DType) -> Self {
        Self { big_endian: Some(dtype.big_endian), ..Self::v2(dtype) }
    }

    /// Adds the codec that numcodecs calls `id`.
    pub fn push(&mut self, id: &str, config: &Value, chunk_shape: &[u64]) -> Result<()> {
        let codec = self.codec(id, Config(config), chunk_shape).context(|| format!("the codec {id:?}"))?;
        let codec = codec.ok_or_else(|| err!("the codec {id:?} is not supported"))?;
        if !matches!(codec, Codec::Retype(_) | Codec::BitRound) {
            self.dtype = DType::little(Element::U8);
        }
        self.pipeline.0.push(codec);
        Ok(())
    }

    fn codec(&mut self, id: &str, config: Config, chunk_shape: &[u64]) -> Result<Option<Codec>> {
        Ok(Some(match id {
            "gzip" => Codec::Gzip { level: config.integer("level", 1)? },
            "zlib" => Codec::Zlib { level: config.integer("level", 1)? },
            "zstd" => {
                Codec::Zstd { level: config.integer("level", 0)?, checksum: config.0["checksum"] == true }
            }
            "blosc" => Codec::Blosc(config.blosc(self.dtype.size())?),
            "lz4" => Codec::Lz4,
            "bz2" => Codec::Bzip2 { level: config.integer("level", 1)? },
            "lzma" => match config.integer("format", 1)? {
                // The top bit of a preset asks for a slower search.
                1 => Codec::Xz { preset: config.integer("preset", 6u32)? & 0xf },
                2 => Codec::Lzma,
                format => bail!("its format {format} is not supported, only 1 (xz) and 2 (lzma)"),
            },
            "shuffle" => match config.integer("elementsize", 4)? {
                // This is how netCDF says "that of the elements".
                0 => Codec::Shuffle { size: self.dtype.size() },
                size => Codec::Shuffle { size },
            },
            "crc32c" => Codec::Checksum(Checksum::Crc32c, config.place(Place::End)?),
            "crc32" => Codec::Checksum(Checksum::Crc32, config.place(Place::Start)?),
            "adler32" => Codec::Checksum(Checksum::Adler32, config.place(Place::Start)?),
            "fletcher32" => Codec::FLETCHER32,
            "bitround" => Codec::BitRound,
            "packbits" => Codec::PackBits,
            "astype" => self.retype(Filter::AsType, &config.0["decode_dtype"], &config.0["encode_dtype"])?,
            "delta" | "quantize" | "fixedscaleoffset" => {
                let filter = match id {
                    "delta" => Filter::Delta,
                    "quantize" => Filter::Quantize,
                    _ => {
                        Filter::ScaleOffset { scale: config.float("scale")?, offset: config.float("offset")? }
                    }
                };
                self.retype(filter, &config.0["dtype"], &config.0["astype"])?
            }
            "pcodec" | "zfpy" if self.dtype.big_endian => {
                bail!("it is not supported for big-endian elements")
            }
            "pcodec" => Codec::Pcodec { element: self.dtype.element, level: config.integer("level", 8)? },
            "zfpy" => {
                ensure!(chunk_shape.len() <= 4, "it takes at most 4 axes, not {}", chunk_shape.len());
                let growth = chunk_shape.iter().map(|&len| len.next_multiple_of(4) as f64 / len as f64);
                Codec::Zfp { padding: growth.product::<f64>().ceil() as usize }
            }
            _ => return Ok(None),
        }))
    }

    /// Where a type is not given, it is the one before it.
    fn retype(&mut self, filter: Filter, decoded: &Value, encoded: &Value) -> Result<Codec> {
        let dtype = |name: &Value, default: DType| -> Result<DType> {
            let dtype = json::read::<Option<&str>>(name, "its type")?.map_or(Ok(default), str::parse)?;
            Ok(DType::new(dtype.element, self.big_endian.unwrap_or(dtype.big_endian)))
        };
        let decoded = dtype(decoded, self.dtype)?;
        self.dtype = dtype(encoded, decoded)?;
        Retype::new(filter, decoded, self.dtype).map(Codec::Retype)
    }
}

#[derive(Clone, Copy)]
struct Config<'a>(&'a Value);

impl Config<'_> {
    fn integer<T: TryFrom<i128>>(self, key: &str, default: T) -> Result<T> {
        match &self.0[key] {
            Value::Null => Ok(default),
            value => json::to_integer(value).and_then(|n| n.try_into().ok()).ok_or_else(|| self.invalid(key)),
        }
    }

    fn float(self, key: &str) -> Result<f64> {
        json::to_float(&self.0[key]).ok_or_else(|| self.invalid(key))
    }

    fn place(self, default: Place) -> Result<Place> {
        Ok(json::read::<Option<_>>(&self.0["location"], "its location")?.unwrap_or(default))
    }

    fn blosc(self, element_size: usize) -> Result<Blosc> {
        let compressor = match self.0["cname"].as_str() {
            Some("blosclz") => Compressor::BloscLz,
            Some("lz4" | "lz4hc") | None => Compressor::Lz4,
            Some("snappy") => Compressor::Snappy,
            Some("zlib") => Compressor::Zlib,
            Some("zstd") => Compressor::Zstd,
            Some(other) => bail!("its compressor {other:?} is not supported"),
        };
        // GDAL has names of its own, and numcodecs has -1 for whichever suits the elements.
        let shuffle = &self.0["shuffle"];
        let shuffle = match (shuffle.as_str(), json::to_integer(shuffle)) {
            (Some("noshuffle" | "NONE"), _) | (_, Some(0)) => Shuffle::None,
            (Some("bitshuffle" | "BIT"), _) | (_, Some(2)) => Shuffle::Bit,
            (_, Some(-1)) if element_size == 1 => Shuffle::Bit,
            _ => Shuffle::Byte,
        };
        let (level, block_size) = (self.integer("clevel", 5)?, self.integer::<u32>("blocksize", 0)? as usize);
        Ok(Blosc {
            compressor,
            level,
            shuffle,
            element_size: self.integer("typesize", element_size)?,
            block_size,
        })
    }

    fn invalid(self, key: &str) -> crate::Error {
        err!("its {key} cannot be {}", self.0[key])
    }
}
