//! safetensors: the length of a JSON header, the header, then the tensors, little-endian in C order.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Array, Container};
use crate::dtype::{DType, Element};
use crate::error::Context;
use crate::index::checked_len;
use crate::store::Object;
use crate::{Result, bail, ensure, err};

/// The format's own limit.
const MAX_HEADER_LEN: u64 = 100_000_000;

pub struct Safetensors {
    file: Object,
    data_offset: u64,
    tensors: Map<String, Value>,
}

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub fn open(file: &Object) -> Result<Safetensors> {
    let (location, mut len) = (file.location(), [0; 8]);
    file.read_at(0, &mut len)?;
    let len = u64::from_le_bytes(len);
    ensure!(len <= MAX_HEADER_LEN, "{location} is not safetensors: its header would have {len} bytes");
    let mut tensors: Map<_, _> = serde_json::from_slice(&file.read(8, len)?)
        .map_err(|error| err!("{location}: the safetensors header is damaged: {error}"))?;
    tensors.shift_remove("__metadata__");
    Ok(Safetensors { file: file.clone(), data_offset: 8 + len, tensors })
}

impl Container for Safetensors {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.tensors.keys().cloned().collect())
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let array = self.tensors.get(name).map(|entry| self.tensor(entry)).transpose();
        array.context(|| format!("{name} in {}", self.file.location()))
    }
}

impl Safetensors {
    fn tensor(&self, entry: &Value) -> Result<Array> {
        let Tensor { dtype, shape, data_offsets: [start, end] } =
            Tensor::deserialize(entry).map_err(|error| err!("its entry is damaged: {error}"))?;
        let dtype = DType::little(element(&dtype)?);
        let len = checked_len(&shape, dtype.size())? * dtype.size() as u64;
        ensure!(
            end.checked_sub(start) == Some(len),
            "it lies at {start}..{end}, and its shape calls for {len} bytes"
        );
        let array = Array::contiguous(&self.file, self.data_offset.saturating_add(start), dtype, &shape)?;
        Ok(Array { read_only: Some("safetensors files are only read"), ..array })
    }
}

fn element(name: &str) -> Result<Element> {
    Ok(match name {
        "BOOL" => Element::Bool,
        "I8" => Element::I8,
        "I16" => Element::I16,
        "I32" => Element::I32,
        "I64" => Element::I64,
        "U8" => Element::U8,
        "U16" => Element::U16,
        "U32" => Element::U32,
        "U64" => Element::U64,
        "F16" => Element::F16,
        "BF16" => Element::BF16,
        "F32" => Element::F32,
        "F64" => Element::F64,
        "C64" => Element::C64,
        _ => bail!("the element type {name} is not supported"),
    })
}
