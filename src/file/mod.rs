//! What surrounds a view's elements in its files: headers, record markers and descriptions.

mod envi;
mod fortran;
mod json;
mod npy;
mod nrrd;

use std::ops::Range;
use std::sync::Arc;

use self::fortran::Records;
pub use self::fortran::declaration as fortran_declaration;
use crate::config::{At, ViewDecl};
use crate::engine::{Segments, Stream};
use crate::error::Context;
use crate::resolve::{Item, Published};
use crate::{Result, ensure, err};

/// Endings that promise a format which arrayfs does not write.
const FOREIGN_ENDINGS: &str = "\
    nc nc3 nc4 cdf h5 hdf5 he5 hdf h4 hdf4 h5ad nwb nxs mat zarr n5 npz safetensors pt pth pkl pickle onnx gguf \
    grb grb2 gb2 grib grib1 grib2 bufr ctl tif tiff geotiff png jpg jpeg jp2 gif bmp webp exr pgm ppm \
    mrc mrcs nii dcm mha mhd nhdr vtk vti fits fit fts wav flac mp3 ogg mp4 avi mkv mov cbin \
    csv tsv xlsx parquet arrow feather pdf gz bz2 xz zst lz4 zip tar tgz 7z";

/// What a file holds, as its ending says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Raw,
    Npy,
    Json,
    Envi,
    Nrrd,
    Fortran,
}

/// The bytes of one file: a header, then perhaps some of a view's elements.
pub struct Content {
    header: Arc<Vec<u8>>,
    body: Option<Body>,
}

struct Body {
    stream: Arc<Stream>,
    /// Where in the stream the file's elements are.
    bytes: Range<u64>,
    records: Option<Records>,
}

/// A stretch of a file.
pub enum Span {
    Fixed(Vec<u8>),
    /// Bytes of the view's stream.
    Elements(Range<u64>),
}

/// Fails if a view has a `header`, and no file that it could go in.
pub fn check_header_is_used(decl: &ViewDecl) -> Result<()> {
    let (Some(header), Some(files)) = (&decl.header, &decl.files) else { return Ok(()) };
    let is_not_raw = |path: &At<String>| Kind::of(path, true).is_ok_and(|kind| kind != Kind::Raw);
    if !files.is_empty() && files.iter().all(is_not_raw) {
        let error = err!("`header` goes before the elements of a raw file, and `files` lists none");
        return Err(header.blame(error.cure("add one, such as a .bin, or remove `header`")));
    }
    Ok(())
}

impl Kind {
    /// Fails unless every item can be made into a file of this kind.
    pub fn check_fits(self, view: &Published) -> Result<()> {
        let check = |number| view.item(number)?.map_or(Ok(()), |item| Content::new(self, &item).map(drop));
        match self {
            Self::Json => Ok(()),
            // Only these refuse some shapes.
            Self::Envi | Self::Nrrd if view.is_ragged() => (0..view.item_count().unwrap_or(0))
                .try_for_each(|number| check(number).context(|| format!("item {number}"))),
            _ => check(0),
        }
    }

    /// With `has_header`, the user has made the header that a foreign ending promises.
    pub fn of(path: &str, has_header: bool) -> Result<Self> {
        let ending =
            std::path::Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if !has_header && FOREIGN_ENDINGS.split(' ').any(|foreign| foreign == ending) {
            return Err(err!(
                "a reader of {path:?} would expect the .{ending} format, which arrayfs does not write"
            )
            .cure("end it in .bin, .npy, .nrrd, .unf, .hdr or .json, or give the view a `header` of that format"));
        }
        Ok(match &*ending {
            "npy" => Self::Npy,
            "json" => Self::Json,
            "hdr" => Self::Envi,
            "nrrd" => Self::Nrrd,
            "unf" => Self::Fortran,
            _ => Self::Raw,
        })
    }

    pub fn has_elements(self) -> bool {
        !matches!(self, Self::Json | Self::Envi)
    }
}

impl Content {
    pub fn new(kind: Kind, item: &Item) -> Result<Self> {
        let header = match kind {
            Kind::Raw => item.header.to_vec(),
            Kind::Npy => npy::header(item)?,
            Kind::Json => json::description(item)?,
            Kind::Envi => envi::header(item)?,
            Kind::Nrrd => nrrd::header(item)?,
            Kind::Fortran => Vec::new(),
        };
        let records = (kind == Kind::Fortran).then(|| Records::of(item));
        let body = kind.has_elements().then(|| Body {
            stream: item.stream.clone(),
            bytes: item.bytes.clone(),
            records,
        });
        let content = Self { header: header.into(), body };
        ensure!(content.size() < 1 << 63, "the file would be past the limit of 2^63 bytes");
        Ok(content)
    }

    pub fn of_bytes(bytes: Arc<Vec<u8>>) -> Self {
        Self { header: bytes, body: None }
    }

    pub fn size(&self) -> u64 {
        let body = self
            .body
            .as_ref()
            .map_or(0, |body| body.records.map_or(body.bytes.end - body.bytes.start, Records::size));
        body.saturating_add(self.header.len() as u64)
    }

    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.body.as_ref().map(|body| &body.stream)
    }

    /// Which of the stream's elements is the file's first. The items of a view share a stream.
    pub fn first_element(&self) -> u64 {
        self.body.as_ref().map_or(0, |body| body.bytes.start / body.stream.element_size())
    }

    /// What comes before the elements, or all of a file that has none.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// What makes up a range of the file, as far as the file goes.
    pub fn spans(&self, range: Range<u64>) -> impl Iterator<Item = Span> {
        let (mut at, end, header_len) = (range.start, range.end.min(self.size()), self.header.len() as u64);
        std::iter::from_fn(move || {
            let span = match self.body.as_ref().filter(|_| at >= header_len) {
                _ if at >= end => return None,
                None => Span::Fixed(self.header[at as usize..end.min(header_len) as usize].to_vec()),
                Some(Body { bytes, records, .. }) => {
                    let within = at - header_len..end - header_len;
                    match records.map_or(Span::Elements(within.clone()), |records| records.first_span(within))
                    {
                        Span::Elements(span) => {
                            Span::Elements(bytes.start + span.start..bytes.start + span.end)
                        }
                        fixed => fixed,
                    }
                }
            };
            at += span.size();
            Some(span)
        })
    }

    /// The bytes of the stream that a range of the file holds.
    pub fn stream_bytes(&self, range: Range<u64>) -> Option<Range<u64>> {
        let Body { bytes, records, .. } = self.body.as_ref()?;
        let [start, end] = [range.start, range.end].map(|at| {
            let at = at.min(self.size()).saturating_sub(self.header.len() as u64);
            bytes.start + records.map_or(at, |records| records.element_bytes_before(at))
        });
        (start < end).then_some(start..end)
    }

    /// A range of the file, which comes short only at its end. `elements` reads bytes of the stream.
    pub fn assemble(
        &self,
        range: Range<u64>,
        elements: impl FnOnce(&Stream, Range<u64>) -> Result<Segments>,
    ) -> Result<Segments> {
        let mut read = match self.stream().zip(self.stream_bytes(range.clone())) {
            Some((stream, bytes)) => elements(stream, bytes)?,
            None => Segments::default(),
        };
        if self.body.as_ref().is_none_or(|body| body.records.is_none()) {
            if let Some(Span::Fixed(header)) = self.spans(range).next() {
                read.0.insert(0, header.into());
            }
            return Ok(read);
        }
        let (elements, mut bytes) = (read.into_vec(), Vec::new());
        let mut rest = &elements[..];
        for span in self.spans(range) {
            match span {
                Span::Fixed(marker) => bytes.extend(marker),
                Span::Elements(_) => bytes.extend(rest.split_off(..span.size() as usize).unwrap_or_default()),
            }
        }
        Ok(Segments(vec![bytes.into()]))
    }
}

impl Span {
    pub fn size(&self) -> u64 {
        match self {
            Self::Fixed(bytes) => bytes.len() as u64,
            Self::Elements(bytes) => bytes.end - bytes.start,
        }
    }
}
