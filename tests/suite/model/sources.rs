//! Random sources: their files, their part of the config, and what they hold.

use std::ops::Range;

use serde_json::json;

use super::array::{Cell, Model, encode, size_of, strides, sums};
use super::{Case, Value};
use crate::support::npy_header;

const FILL: i32 = 7;
/// Stands for an offset in a chunk's padding, and stays past any array when others are added to it.
const PADDING: usize = 1 << 40;

pub struct StoredChunk {
    pub file: String,
    /// `None` if it was never written.
    pub bytes: Option<Vec<u8>>,
    pub coded: bool,
    pub decoded_len: usize,
}

#[derive(Clone, Default)]
struct Storage {
    /// For each axis, the indices of each chunk, padding included.
    grid: Vec<Vec<Range<i64>>>,
    fortran: bool,
    big_endian: bool,
    header: Vec<u8>,
    compression: Option<&'static str>,
    may_trim: bool,
    may_be_absent: bool,
}

impl Case {
    /// Adds a source of any kind, near this shape.
    pub fn any_source(&mut self, shape: &[usize], element: &'static str) -> usize {
        let (axis, count) = (self.rng.usize(..shape.len()), self.rng.usize(1..5));
        let (key, ragged) = match self.rng.u8(..10) {
            0 | 1 => (format!("concat = {axis}"), false),
            2 => (format!("stack = {axis}"), false),
            3 => ("ragged = true".into(), true),
            4 => return self.source_of_lengths(shape, element),
            _ => return self.source(shape, element),
        };
        let mut shape = shape.to_vec();
        let share = shape[axis].div_ceil(count);
        let parts = (0..count).map(|_| {
            shape[axis] = if key.starts_with("stack") { share } else { self.rng.usize(..=2 * share) };
            self.described(&shape, element)
        });
        let (paths, parts): (Vec<_>, Vec<_>) = parts.unzip();
        let items = match &key[..5] {
            "conca" => vec![Model::concat(&parts, axis)],
            "stack" => vec![Model::stack(parts, axis)],
            _ => parts,
        };
        self.declare("sources", format!("path = {paths:?}\n{key}"), Value { items, ragged })
    }

    /// Adds a source of just this shape.
    pub fn source(&mut self, shape: &[usize], element: &'static str) -> usize {
        let (keys, model) = self.stored(shape, element);
        self.declare("sources", keys, model.into())
    }

    fn source_of_lengths(&mut self, shape: &[usize], element: &'static str) -> usize {
        let ((keys, model), pieces) = (self.stored(shape, element), self.rng.usize(1..30));
        let mut edges = Vec::from_iter((1..pieces).map(|_| self.rng.usize(..=shape[0])).chain([0, shape[0]]));
        edges.sort();
        let lengths = Vec::from_iter(edges.windows(2).map(|pair| pair[1] - pair[0]));
        let items = edges.windows(2).map(|pair| model.along(0, (pair[0]..pair[1]).collect())).collect();
        self.declare("sources", format!("{keys}\nragged = {lengths:?}"), Value { items, ragged: true })
    }

    fn stored(&mut self, shape: &[usize], element: &'static str) -> (String, Model) {
        if shape.is_empty() || shape.contains(&0) || self.rng.bool() {
            let (path, model) = self.described(shape, element);
            return (format!("path = {path:?}"), model);
        }
        let (name, mut storage) = (self.fresh_name(), self.storage(shape));
        storage.header = vec![1; self.rng.choice([0, 0, 3, 4096]).unwrap()];
        storage.compression =
            self.rng.choice([None, None, Some("zstd"), Some("zstd"), Some("zlib")]).unwrap();
        let mut keys = format!(
            "dtype = {:?}\nshape = {shape:?}\norder = {:?}\noffset = {}\n",
            storage.dtype(element),
            storage.order(),
            storage.header.len()
        );
        keys.extend(storage.compression.map(|name| format!("compression = {name:?}\n")));
        if self.rng.u8(..4) == 0 {
            let model = self.store(shape, element, &storage, |_| name.clone());
            return (keys + &format!("path = {name:?}"), model);
        }

        let (mut sizes, mut offsets) = (Vec::new(), Vec::new());
        for (axis, size) in self.chunk_shape(shape).into_iter().enumerate() {
            let offset = if self.rng.u8(..3) == 0 { self.rng.usize(..size) } else { 0 };
            storage.grid[axis] = regular(shape[axis], size, offset);
            offsets.push(offset);
            sizes.push(size.to_string());
            if offset == 0 && self.rng.u8(..3) == 0 {
                storage.grid[axis] = self.irregular(shape[axis], size);
                sizes[axis] =
                    format!("{:?}", Vec::from_iter(storage.grid[axis].iter().map(|it| it.end - it.start)));
            }
        }
        (storage.may_trim, storage.may_be_absent) = (true, true);
        let fields = Vec::from_iter((0..shape.len()).map(|axis| format!("{{{axis}}}"))).join("_");
        keys += &format!("path = '{name}/{fields}'\nchunks = [{}]\n", sizes.join(", "));
        keys += &format!("chunk_offset = {offsets:?}\nfill_value = {FILL}");
        self.side_files.push((format!("{name}/kept"), Vec::new()));
        (keys, self.store(shape, element, &storage, |chunk| format!("{name}/{}", chunk.join("_"))))
    }

    /// An array in a format that describes itself.
    fn described(&mut self, shape: &[usize], element: &'static str) -> (String, Model) {
        let (name, mut storage) = (self.fresh_name(), self.storage(shape));
        if shape.is_empty() || self.rng.u8(..4) == 0 {
            storage.header = npy_header(&storage.dtype(element), storage.fortran, shape);
            let model = self.store(shape, element, &storage, |_| name.clone());
            return (name, model);
        }
        let chunks = self.chunk_shape(shape);
        storage.grid = shape.iter().zip(&chunks).map(|(&len, &size)| regular(len, size, 0)).collect();
        (storage.compression, storage.may_be_absent) = ((self.rng.u8(..5) > 0).then_some("zstd"), true);
        let metadata = json!({"zarr_format": 2, "shape": shape, "chunks": chunks, "filters": null,
            "dtype": storage.dtype(element), "order": storage.order(),
            "compressor": storage.compression.map(|id| json!({"id": id, "level": 1})),
            "fill_value": if element == "c16" { json!([FILL, 0]) } else { json!(FILL) }});
        self.side_files.push((format!("{name}/.zarray"), metadata.to_string().into()));
        let model = self.store(shape, element, &storage, |chunk| format!("{name}/{}", chunk.join(".")));
        (name, model)
    }

    fn storage(&mut self, shape: &[usize]) -> Storage {
        let grid = shape.iter().map(|&len| std::iter::once(0..len as i64).collect()).collect();
        Storage { grid, fortran: self.rng.u8(..4) == 0, big_endian: self.rng.u8(..4) == 0, ..<_>::default() }
    }

    fn chunk_shape(&mut self, shape: &[usize]) -> Vec<usize> {
        let (mut chunks, mut most) = (shape.to_vec(), self.rng.usize(1..150));
        let mut axes = Vec::from_iter(0..shape.len());
        self.rng.shuffle(&mut axes);
        for axis in axes {
            let count = self.rng.usize(1..=most);
            let count = self.rng.usize(1..=count).min(shape[axis].max(1));
            chunks[axis] = (shape[axis].div_ceil(count) + self.rng.usize(..2)).max(1);
            most /= count;
        }
        chunks
    }

    fn irregular(&mut self, len: usize, size: usize) -> Vec<Range<i64>> {
        let mut end = 0;
        let next = || {
            let start = (end < len).then_some(end)?;
            end = len.min(start + self.rng.usize(1..=2 * size));
            Some(start as i64..end as i64)
        };
        std::iter::from_fn(next).collect()
    }

    /// Makes up the values and the chunks that hold them. Each edition changes some of the chunks.
    fn store(
        &mut self,
        shape: &[usize],
        element: &'static str,
        storage: &Storage,
        file: impl Fn(Vec<String>) -> String,
    ) -> Model {
        let mut cells = vec![Cell::default(); shape.iter().product()];
        let counts = Vec::from_iter(storage.grid.iter().map(|axis| axis.len() as u64));
        let bits = (8 * size_of(element) - 1).min(22);
        for index in crate::support::indices(&counts) {
            let (chunk, seed, changes) = (self.chunks.len() as u32, self.rng.u64(..), self.rng.u8(..3) == 0);
            let trimmed = storage.may_trim && self.rng.bool();
            let mut rng = fastrand::Rng::with_seed(seed ^ if changes { self.edition } else { 0 });
            let (absent, salt) = (storage.may_be_absent && rng.u8(..12) == 0, rng.u64(..));

            let axes = strides(shape).into_iter().enumerate().map(|(axis, stride)| {
                let offset = |index| {
                    if (0..shape[axis] as i64).contains(&index) { index as usize * stride } else { PADDING }
                };
                let offsets = storage.grid[axis][index[axis] as usize].clone().map(offset);
                Vec::from_iter(offsets.filter(|&offset| !trimmed || offset != PADDING))
            });
            let axes = if storage.fortran { Vec::from_iter(axes.rev()) } else { Vec::from_iter(axes) };
            let values = sums(&axes).into_iter().map(|offset| {
                let hash = (offset as u64 ^ salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits);
                let value = if absent { FILL } else { hash as i32 };
                if offset < PADDING {
                    cells[offset] = Cell { value, chunk, offset: offset as u32 };
                }
                value
            });
            let decoded = [storage.header.clone(), encode(values, element, storage.big_endian)].concat();
            let padded: i64 = index
                .iter()
                .zip(&storage.grid)
                .map(|(_, axis)| axis.iter().map(|it| it.end - it.start).max().unwrap())
                .product();
            self.chunks.push(StoredChunk {
                file: file(index.iter().map(u64::to_string).collect()),
                coded: storage.compression.is_some(),
                decoded_len: storage.header.len() + padded as usize * size_of(element),
                bytes: (!absent).then(|| match storage.compression {
                    Some("zstd") => zstd::bulk::compress(&decoded, -50).unwrap(),
                    Some(_) => miniz_oxide::deflate::compress_to_vec_zlib(&decoded, 0),
                    None => decoded,
                }),
            });
        }
        Model { shape: shape.into(), element, cells }
    }
}

impl Storage {
    fn dtype(&self, element: &str) -> String {
        format!("{}{element}", if self.big_endian { '>' } else { '<' })
    }

    fn order(&self) -> &'static str {
        if self.fortran { "F" } else { "C" }
    }
}

fn regular(len: usize, size: usize, offset: usize) -> Vec<Range<i64>> {
    (-(offset as i64)..len as i64).step_by(size).map(|start| start..start + size as i64).collect()
}
