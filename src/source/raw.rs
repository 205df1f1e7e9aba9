//! Raw data: a file that holds nothing but elements, or one such file for each chunk.

use super::format::announced;
use super::signature::{Foreign, SIGNATURE_BYTES};
use super::{Access, Array, Chunk, ChunkIndex, Layout, Member, Visit};
use crate::codec::{Codec, Pipeline};
use crate::config::{At, ChunkSizes, Compression, Order, SourceDecl};
use crate::dtype::DType;
use crate::index::grid::{AxisGrid, Grid};
use crate::index::{c_strides, checked_len, complete_shape};
use crate::store::{Doubt, Location, Object, Observation, Store};
use crate::threads::{map_in_parallel, openers};
use crate::{Result, bail, ensure, err, present_keys};

pub struct Raw<'a> {
    decl: &'a SourceDecl,
    dtype: DType,
    shape: &'a At<Vec<i64>>,
    layout: Layout,
}

impl<'a> Raw<'a> {
    pub fn new(decl: &'a SourceDecl) -> Result<Self> {
        let (Some(dtype), Some(shape)) = (&decl.dtype, &decl.shape) else {
            return Err(err!("raw data needs both `dtype` and `shape`")
                .cure("to convert another format, put `dtype` in a view"));
        };
        if let Some(dataset) = &decl.dataset {
            return Err(dataset.blame(err!("`dtype` makes the source raw data, which has no `dataset`")));
        }
        if let (None, Some((key, place))) =
            (&decl.chunks, present_keys!(decl; chunk_offset, fill_value).next())
        {
            return Err(place.blame(err!("`{key}` is for chunk files, which need `chunks`")));
        }
        let fortran = decl.order.as_deref() == Some(&Order::F);
        let layout = Layout {
            header_bytes: decl.offset.as_deref().copied().unwrap_or(0),
            trailing: decl.trailing.as_deref().copied().unwrap_or(false),
            trimmed_edges: true,
            ..if fortran { Layout::fortran_order(shape.len()) } else { Layout::c_order(shape.len()) }
        };
        Ok(Self { decl, dtype: dtype.with(|text| text.parse())?, shape, layout })
    }

    pub fn whole_file(&self, location: &Location, store: &Store, visit: Visit) -> Result<Array> {
        let file = self.open(location, store)?.ok_or_else(|| err!("{location} does not exist"))?;
        let shape = if self.decl.compression.is_some() {
            self.stated_shape()?
        } else {
            self.shape.with(|_| self.shape_of(&file, visit))?
        };
        let chunk = Chunk::Part { object: file.clone(), bytes: 0..file.size(), skipped: 0 };
        self.array(&file, Grid::unchunked(&shape), chunk)
    }

    /// Fails if the file says that it is not what the source takes it for, unless that insists.
    fn open(&self, location: &Location, store: &Store) -> Result<Option<Object>> {
        let mut start = [0; SIGNATURE_BYTES];
        let Some(file) = store.read_start(location, &mut start)? else { return Ok(None) };
        let start = &start[..SIGNATURE_BYTES.min(file.size() as usize)];
        let compression = self.decl.compression.as_deref().copied();
        match (announced(start), Foreign::of(location, start)) {
            _ if self.decl.format.is_some() => Ok(Some(file)),
            (Some((_, name)), _) => {
                Err(err!("{location} is in the {name} format, and `dtype` would read it as raw data")
                    .cure("remove `dtype` and `shape`, or insist with `format = \"raw\"`"))
            }
            (_, Some(foreign)) if !foreign.is_allowed_for(self.layout.header_bytes, compression) => {
                Err(foreign.refusal(location))
            }
            _ => Ok(Some(file)),
        }
    }

    pub fn chunk_files(&self, pattern: &str, access: Access, visit: Visit) -> Result<Member> {
        let parse = |text| Location::parse(text, access.folder, access.options);
        let (name, grid) = (parse(pattern)?.to_string(), self.grid()?);
        let (path, query) = pattern
            .split_at(pattern.find('?').filter(|_| pattern.starts_with("http")).unwrap_or(pattern.len()));
        let first_field =
            path.match_indices('{').map(|(at, _)| at).find(|&at| field_at(&path[at..]).is_some());
        let (folder, key) =
            path.split_at(path[..first_field.unwrap_or(path.len())].rfind('/').map_or(0, |slash| slash + 1));
        let files = ChunkFiles::new(parse(&format!("{folder}{query}"))?, key, &grid)?;

        let anchor = files.witness(&grid, access.store)?;
        let sample = if anchor.is_folder() {
            files.location(&vec![0; grid.axes.len()])
        } else {
            anchor.location().clone()
        };
        // A chunk that cannot be read fails only the reads that need it.
        if visit == Visit::First
            && access.store.unwatched().stat(&sample).is_ok_and(|it| it.is_some_and(|it| !it.is_folder()))
        {
            self.open(&sample, &access.store.unwatched())?;
        }
        let mut array = self.array(&anchor, grid, files)?;
        if array.remote {
            // The anchor is just some chunk, which may change as any other does.
            array.identities.clear();
            array.described_by = vec![Observation::of_presence(anchor.location())];
        }
        if let Some(fill) = &self.decl.fill_value {
            let (number, element) = (fill.with(|fill| fill.number())?, self.dtype.element);
            let mut bytes = fill
                .with(|_| number.stored_as(element).ok_or_else(|| err!("{element} cannot hold {number}")))?;
            bytes.chunks_mut(element.word_size()).filter(|_| self.dtype.big_endian).for_each(<[u8]>::reverse);
            array.fill = Some(bytes);
        }
        Ok(Member { name, dataset: String::new(), array })
    }

    fn array(&self, anchor: &Object, grid: Grid, chunks: impl ChunkIndex + 'static) -> Result<Array> {
        let codec = self.decl.compression.as_deref().map(|compression| match compression {
            Compression::Gzip => Codec::Gzip { level: 6 },
            Compression::Zlib => Codec::Zlib { level: 6 },
            Compression::Zstd => Codec::Zstd { level: 3, checksum: true },
        });
        let array = Array::new(anchor, self.dtype, grid, chunks)?;
        let Layout { header_bytes, .. } = self.layout;
        let chunk_bytes = array.grid.max_chunk_shape().iter().product::<u64>() * self.dtype.size() as u64;
        ensure!(
            header_bytes.saturating_add(chunk_bytes) < 1 << 63,
            "an `offset` of {header_bytes} takes a file past the limit of 2^63 bytes"
        );
        Ok(Array { layout: self.layout.clone(), codecs: Pipeline(Vec::from_iter(codec)), ..array })
    }

    fn stated_shape(&self) -> Result<Vec<u64>> {
        self.shape.with(|shape| {
            let whole = shape.iter().map(|&len| len.try_into()).collect::<Result<Vec<u64>, _>>();
            let whole = whole.map_err(|_| {
                err!("chunk files and compressed files need their whole shape, not {shape:?}")
            })?;
            checked_len(&whole, self.dtype.size())?;
            Ok(whole)
        })
    }

    fn shape_of(&self, file: &Object, visit: Visit) -> Result<Vec<u64>> {
        let (location, size, offset) = (file.location(), file.size(), self.layout.header_bytes);
        let known = Vec::from_iter(self.shape.iter().map(|len| len.unsigned_abs()));
        let unit = checked_len(&known, self.dtype.size())? * self.dtype.size() as u64;
        let open_ended = self.shape.contains(&-1);
        let bytes =
            if open_ended { size.saturating_sub(offset).checked_div(unit).unwrap_or(0) * unit } else { unit };
        let needed = offset.saturating_add(bytes);
        let wanted = format_args!("the shape {:?} of {}", **self.shape, self.dtype.element);
        ensure!(size >= needed, "{location} has {size} bytes, and {wanted} needs {needed}");
        // A file that once fitted, or that a program has open, is being appended to, and its last row is on its way.
        let has_fitted = visit == Visit::Again(Some(file.stamp().identity));
        let has_writer = || file.scrutinise().is_ok_and(|doubt| doubt >= Some(Doubt::BeingWritten));
        let is_growing = || visit == Visit::Checking || (open_ended && (has_fitted || has_writer()));
        if size > needed && !self.layout.trailing && !is_growing() {
            return Err(err!(
                "{location} has {size} bytes, and {wanted} leaves {} of them over",
                size - needed
            )
            .cure("correct `shape`, `dtype` or `offset`, or set `trailing = true`"));
        }
        complete_shape(self.shape, bytes / self.dtype.size() as u64)
    }

    fn grid(&self) -> Result<Grid> {
        let (shape, chunks) =
            (self.stated_shape()?, self.decl.chunks.as_ref().expect("chunk files have `chunks`"));
        let zeros = At::nowhere(vec![0; shape.len()]);
        let offsets = self.decl.chunk_offset.as_ref().unwrap_or(&zeros);
        for (key, len, place) in
            [("chunks", chunks.len(), chunks.place()), ("chunk_offset", offsets.len(), offsets.place())]
        {
            if len != shape.len() {
                return Err(
                    place.blame(err!("`{key}` has {len} entries, and needs one for each axis of {shape:?}"))
                );
            }
        }
        let axes =
            shape.iter().zip(chunks.iter()).zip(offsets.iter()).map(|((&len, sizes), &offset)| match sizes {
                ChunkSizes::Regular(size) => AxisGrid::regular(len, *size, offset),
                ChunkSizes::Irregular(sizes) if offset == 0 => AxisGrid::irregular(len, sizes),
                ChunkSizes::Irregular(_) => {
                    bail!("an axis with a list of sizes takes no `chunk_offset`, and has {offset}")
                }
            });
        Ok(Grid { axes: chunks.with(|_| axes.collect())? })
    }
}

/// Files whose names hold their chunk's number along each axis.
struct ChunkFiles {
    folder: Location,
    /// Text, and the axis and width of the number after it.
    fields: Vec<(String, usize, usize)>,
    ending: String,
}

impl ChunkFiles {
    fn new(folder: Location, pattern: &str, grid: &Grid) -> Result<Self> {
        let (mut fields, mut done) = (Vec::new(), 0);
        for (at, _) in pattern.match_indices('{') {
            if let Some((axis, width, len)) = field_at(&pattern[at..]) {
                ensure!(
                    axis < grid.axes.len(),
                    "the pattern has {{{axis}}}, and the array has {} axes",
                    grid.axes.len()
                );
                fields.push((pattern[done..at].to_owned(), axis, width));
                done = at + len;
            }
        }
        for (axis, _) in grid.axes.iter().enumerate().filter(|(_, grid)| grid.chunk_count() > 1) {
            if !fields.iter().any(|field| field.1 == axis) {
                return Err(err!(
                    "axis {axis} has several chunks, and the path has no {{{axis}}} to tell their files apart"
                )
                .cure("write it as \"tiles/{0}_{1:03}.bin\""));
            }
        }
        Ok(Self { folder, fields, ending: pattern[done..].into() })
    }

    /// What shows that the array exists: its folder or, as a remote one has no stamp, one of its chunks.
    fn witness(&self, grid: &Grid, store: &Store) -> Result<Object> {
        const MOST_TRIED: u64 = 256;
        if !self.folder.is_remote() {
            return store.stat(&self.folder)?.ok_or_else(|| err!("{} does not exist", self.folder));
        }
        let counts = Vec::from_iter(grid.axes.iter().map(|axis| axis.chunk_count().max(1)));
        let (total, strides) = (counts.iter().product::<u64>(), c_strides(&counts));
        let file = |number: u64| {
            self.location(&Vec::from_iter(
                strides.iter().zip(&counts).map(|(stride, count)| number / stride % count),
            ))
        };
        // The step is odd so that it does not keep to one column of the usual grids.
        let tried = Vec::from_iter((0..total).step_by(total.div_ceil(MOST_TRIED) as usize | 1).map(file));
        for batch in [&tried[..1]].into_iter().chain(tried[1..].chunks(openers(true))) {
            let found = map_in_parallel(batch, batch.len(), |file| store.stat(file))?;
            if let Some(chunk) = found.into_iter().flatten().next() {
                return Ok(chunk);
            }
        }
        bail!("{} does not exist, nor does any of {} other chunks that were tried", tried[0], tried.len() - 1)
    }

    fn location(&self, chunk: &[u64]) -> Location {
        let fields = self.fields.iter().map(|(text, axis, width)| format!("{text}{:0width$}", chunk[*axis]));
        self.folder.join(&(fields.collect::<String>() + &self.ending))
    }
}

impl ChunkIndex for ChunkFiles {
    fn locate(&self, chunk: &[u64]) -> Result<Chunk> {
        Ok(Chunk::File(self.location(chunk)))
    }

    fn is_packed(&self) -> bool {
        false
    }

    fn is_in_anchor(&self) -> bool {
        false
    }

    fn file(&self, chunk: &[u64]) -> Option<Location> {
        Some(self.location(chunk))
    }
}

/// The axis, the width and the length of a field such as `{1:03}` at the start of `text`.
fn field_at(text: &str) -> Option<(usize, usize, usize)> {
    let (field, _) = text.strip_prefix('{')?.split_once('}')?;
    let (axis, width) = field.split_once(':').unwrap_or((field, "0"));
    let width: u8 = width.trim_end_matches('d').parse().ok().or((width == "d").then_some(0))?;
    Some((axis.parse().ok()?, width.into(), field.len() + 2))
}
