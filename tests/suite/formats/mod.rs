//! The formats, against files that their own libraries wrote.

mod archives;
mod hdf5;
mod zarr;

use std::collections::HashMap;
use std::path::Path;

use arrayfs::source::{Array, Chunk};
use arrayfs::store::{Location, Shared, Store};
use arrayfs::{Result, ensure};
use fastrand::Rng;

use crate::support::{Files, Folder, fixture};

/// What the whole library shows of an array, as a mount would.
fn served(path: &Path, dataset: &str, slice: &str) -> Vec<u8> {
    let dataset = if dataset.is_empty() { String::new() } else { format!("dataset = {dataset:?}") };
    let config =
        format!("[sources.s]\npath = {path:?}\n{dataset}\n[views.v]\nsource = 's'\nslice = {slice:?}");
    Folder::new().tree(&config).bytes("v.bin")
}

fn store() -> Store {
    Store::new(&Shared::new(1 << 20))
}

fn local(path: &Path) -> Location {
    Location::Local(path.into())
}

/// The elements, little-endian in C order, found one by one with no help from the engine.
fn elements(array: &Array) -> Result<Vec<u8>> {
    let (axes, shape, size) = (&array.grid.axes, array.grid.shape(), array.dtype.size());
    let is_small = |shape: &[u64]| shape.iter().product::<u64>() < 1 << 20;
    ensure!(is_small(&shape) && is_small(&array.grid.max_chunk_shape()), "too large for a test");
    let (mut elements, mut decoded) = (Vec::new(), HashMap::new());
    let (mut chunk, mut within) = (shape.clone(), shape.clone());
    for mut number in 0..shape.iter().product() {
        for (n, axis) in axes.iter().enumerate().rev() {
            chunk[n] = axis.chunk_of(number % shape[n]);
            within[n] = number % shape[n] - axis.extent(chunk[n]).start;
            number /= shape[n];
        }
        if !decoded.contains_key(&chunk) {
            decoded.insert(chunk.clone(), decode(array, &chunk)?);
        }
        let at = array.layout.order.iter().fold(0, |at, &n| at * axes[n].padded(chunk[n]).0 + within[n]);
        elements.extend(&decoded[&chunk][at as usize * size..][..size]);
    }
    if array.dtype.big_endian {
        elements.chunks_mut(array.dtype.element.word_size()).for_each(<[u8]>::reverse);
    }
    Ok(elements)
}

fn decode(array: &Array, chunk: &[u64]) -> Result<Vec<u8>> {
    let count: u64 = array.grid.axes.iter().zip(chunk).map(|(axis, &n)| axis.padded(n).0).product();
    let located = array.chunks.locate(chunk)?;
    let skipped = if let Chunk::Part { skipped, .. } = located { skipped } else { 0 };
    let stored = match located {
        Chunk::Absent | Chunk::AbsentFrom { .. } => None,
        Chunk::Inline(bytes) => Some(bytes.to_vec()),
        Chunk::File(location) => array.anchor.store().document(&location, u64::MAX)?.map(|file| file.1),
        Chunk::Part { object, bytes, .. } => Some(object.read(bytes.start, bytes.end - bytes.start)?),
    };
    let Some(mut stored) = stored else { return Ok(array.fill.as_ref().unwrap().repeat(count as usize)) };
    let (codecs, len) = (&array.codecs, count as usize * array.dtype.size());
    if let Some(stride) = array.layout.record_stride {
        let record_len = len / array.grid.shape()[0] as usize;
        stored = stored.chunks(stride as usize).flat_map(|record| &record[..record_len]).copied().collect();
    }
    ensure!(stored.len() <= codecs.stored_bound(len), "the chunk is too long");
    let mut decoded = vec![0; len];
    let decoded_len =
        codecs.decode(&stored, skipped, None, &mut vec![0; codecs.workspace(len)], &mut decoded)?;
    ensure!(decoded_len == len, "the chunk is too short");
    Ok(decoded)
}

/// Cuts the bytes short, or changes a few of them.
fn mutated(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let at = rng.usize(..bytes.len());
    match rng.u8(..6) {
        0 => bytes.truncate(at),
        1 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
        2 => bytes[at] = rng.choice(*b"\0\x0109").unwrap(),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    bytes
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, words: &[&str]) {
    let Err(error) = outcome else { panic!("no error that mentions {words:?}") };
    crate::remote::assert_mentions(&error.to_string(), words);
}
