//! Compressors that model numbers and not bytes: pcodec and zfp. A stream states its own type.

use bytemuck::Pod;
use half::f16;
use pco::ChunkConfig;
use pco::data_types::{Number, NumberType};
use pco::standalone::{FileDecompressor, simple_compress, simple_decompress_into};
use zfp_rs::{ZfpBitStream, ZfpFieldMut, ZfpHeaderMask, ZfpScalar, ZfpScalarType};

use super::{damaged, overflows, room_for};
use crate::dtype::Element;
use crate::{Error, Result, bail, err};

pub fn decode_pcodec(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    fn decode<T: Number + Pod>(encoded: &[u8], out: &mut [u8]) -> Result<usize> {
        let room = out.len();
        as_numbers(out, |numbers: &mut [T]| {
            match simple_decompress_into(encoded, numbers).map_err(unsound)? {
                progress if progress.finished => Ok(progress.n_processed),
                _ => Err(overflows(room)),
            }
        })
    }
    let (file, chunks) = FileDecompressor::new(encoded).map_err(unsound)?;
    match file.peek_number_type_or_termination(chunks).map_err(unsound)? {
        None => Ok(0),
        Some(NumberType::U8) => decode::<u8>(encoded, out),
        Some(NumberType::I8) => decode::<i8>(encoded, out),
        Some(NumberType::U16) => decode::<u16>(encoded, out),
        Some(NumberType::I16) => decode::<i16>(encoded, out),
        Some(NumberType::U32) => decode::<u32>(encoded, out),
        Some(NumberType::I32) => decode::<i32>(encoded, out),
        Some(NumberType::U64) => decode::<u64>(encoded, out),
        Some(NumberType::I64) => decode::<i64>(encoded, out),
        Some(NumberType::F16) => decode::<f16>(encoded, out),
        Some(NumberType::F32) => decode::<f32>(encoded, out),
        Some(NumberType::F64) => decode::<f64>(encoded, out),
        Some(other) => bail!("numbers of the type {other:?} are not supported"),
    }
}

pub fn encode_pcodec(decoded: &[u8], element: Element, level: usize) -> Result<Vec<u8>> {
    fn encode<T: Number + Pod>(decoded: &[u8], level: usize) -> Result<Vec<u8>> {
        let config = ChunkConfig::default().with_compression_level(level);
        simple_compress(&bytemuck::pod_collect_to_vec::<u8, T>(decoded), &config).map_err(Error::new)
    }
    match element {
        Element::U16 => encode::<u16>(decoded, level),
        Element::I16 => encode::<i16>(decoded, level),
        Element::U32 => encode::<u32>(decoded, level),
        Element::I32 => encode::<i32>(decoded, level),
        Element::U64 => encode::<u64>(decoded, level),
        Element::I64 | Element::DateTime(_) | Element::TimeDelta(_) => encode::<i64>(decoded, level),
        Element::F16 => encode::<f16>(decoded, level),
        Element::F32 => encode::<f32>(decoded, level),
        Element::F64 => encode::<f64>(decoded, level),
        _ => bail!("the codec pcodec cannot write {element}"),
    }
}

/// The stream starts with zfp's full header, unless that is kept `apart`.
pub fn decode_zfp(apart: Option<&[u8]>, encoded: &[u8], out: &mut [u8]) -> Result<usize> {
    fn decode<T: ZfpScalar + Pod>(
        dims: [usize; 4],
        out: &mut [u8],
        mut decompress: impl FnMut(&mut ZfpFieldMut) -> Result<usize>,
    ) -> Result<usize> {
        let len = dims.iter().fold(size_of::<T>(), |len, &dim| len.saturating_mul(dim.max(1)));
        as_numbers(room_for(len, out)?, |numbers: &mut [T]| {
            decompress(&mut ZfpFieldMut::new(numbers, dims).map_err(unsound)?)?;
            Ok(numbers.len())
        })
    }
    let mut stream = ZfpBitStream::from_bytes(apart.unwrap_or(encoded)).map_err(Error::new)?;
    let header = stream.read_header(ZfpHeaderMask::FULL).map_err(unsound)?;
    if apart.is_some() {
        stream = ZfpBitStream::from_bytes(encoded).map_err(Error::new)?;
    }
    let (field, config) = header.metadata.zip(header.config).ok_or_else(damaged)?;
    let decompress = |field: &mut ZfpFieldMut| stream.decompress(&config, field).map_err(unsound);
    match field.scalar_type {
        ZfpScalarType::I32 => decode::<i32>(field.dims, out, decompress),
        ZfpScalarType::I64 => decode::<i64>(field.dims, out, decompress),
        ZfpScalarType::F32 => decode::<f32>(field.dims, out, decompress),
        ZfpScalarType::F64 => decode::<f64>(field.dims, out, decompress),
    }
}

/// Lets `fill` write numbers to `out`, by way of a copy if it is not aligned for them. `fill`
/// counts numbers, and the result counts bytes.
fn as_numbers<T: Pod>(out: &mut [u8], fill: impl FnOnce(&mut [T]) -> Result<usize>) -> Result<usize> {
    let room = out.len() / size_of::<T>();
    let out = &mut out[..room * size_of::<T>()];
    if let Ok(numbers) = bytemuck::try_cast_slice_mut(out) {
        return Ok(fill(numbers)? * size_of::<T>());
    }
    let mut numbers = vec![T::zeroed(); room];
    let count = fill(&mut numbers)?;
    out.copy_from_slice(bytemuck::cast_slice(&numbers));
    Ok(count * size_of::<T>())
}

fn unsound(cause: impl std::fmt::Display) -> Error {
    err!("the data is damaged or cut short ({cause})")
}
