//! Files that say what they are, in a format that arrayfs does not read. Taken for raw data they
//! would give plausible numbers, so they are refused by name.

use crate::config::Compression;
use crate::store::Location;
use crate::{Error, err};

/// Enough for the signature that lies furthest in.
pub const SIGNATURE_BYTES: usize = 352;

pub struct Foreign {
    name: &'static str,
    /// Where in the file any one of `signatures` lies.
    at: usize,
    signatures: &'static [&'static [u8]],
    body: Body,
}

enum Body {
    /// Plain elements follow a header, which `offset` can skip.
    AfterHeader,
    Compressed(Compression),
    Intricate,
}

const fn foreign(name: &'static str, at: usize, signatures: &'static [&'static [u8]], body: Body) -> Foreign {
    Foreign { name, at, signatures, body }
}

const FORMATS: &[Foreign] = &[
    foreign("TIFF", 0, &[b"II*\0", b"MM\0*", b"II+\0\x08\0", b"MM\0+\0\x08"], Body::Intricate),
    foreign("GRIB", 0, &[b"GRIB"], Body::Intricate),
    foreign("BUFR", 0, &[b"BUFR"], Body::Intricate),
    foreign("HDF4", 0, &[b"\x0e\x03\x13\x01"], Body::Intricate),
    foreign("MATLAB 5", 0, &[b"MATLAB 5.0"], Body::Intricate),
    foreign("PNG", 0, &[b"\x89PNG"], Body::Intricate),
    foreign(
        "JPEG",
        0,
        &[b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xdb", b"\xff\xd8\xff\xee"],
        Body::Intricate,
    ),
    foreign("JPEG 2000", 0, &[b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"], Body::Intricate),
    foreign("GIF", 0, &[b"GIF87a", b"GIF89a"], Body::Intricate),
    foreign("RAR", 0, &[b"Rar!\x1a\x07"], Body::Intricate),
    foreign("compress (.Z)", 0, &[b"\x1f\x9d\x90"], Body::Intricate),
    foreign("DICOM", 128, &[b"DICM"], Body::Intricate),
    foreign("CZI", 0, &[b"ZISRAWFILE"], Body::Intricate),
    foreign("FLAC", 0, &[b"fLaC"], Body::Intricate),
    foreign("Ogg", 0, &[b"OggS"], Body::Intricate),
    foreign("WavPack", 0, &[b"wvpk"], Body::Intricate),
    foreign("MP4", 4, &[b"ftyp"], Body::Intricate),
    foreign("Parquet", 0, &[b"PAR1"], Body::Intricate),
    foreign("Arrow", 0, &[b"ARROW1"], Body::Intricate),
    foreign("tar", 257, &[b"ustar"], Body::Intricate),
    foreign("7z", 0, &[b"7z\xbc\xaf\x27\x1c"], Body::Intricate),
    foreign("bzip2", 4, &[b"1AY&SY"], Body::Intricate),
    foreign("xz", 0, &[b"\xfd7zXZ\0"], Body::Intricate),
    foreign("LZ4", 0, &[b"\x04\x22\x4d\x18"], Body::Intricate),
    foreign("gzip", 0, &[b"\x1f\x8b\x08"], Body::Compressed(Compression::Gzip)),
    foreign("zstd", 0, &[b"\x28\xb5\x2f\xfd"], Body::Compressed(Compression::Zstd)),
    foreign("FITS", 0, &[b"SIMPLE  ="], Body::AfterHeader),
    foreign("MRC", 208, &[b"MAP "], Body::AfterHeader),
    foreign("NIfTI", 344, &[b"n+1\0"], Body::AfterHeader),
    foreign("NIfTI", 4, &[b"n+2\0"], Body::AfterHeader),
    foreign("NRRD", 0, &[b"NRRD000"], Body::AfterHeader),
    foreign("WAV", 8, &[b"WAVE"], Body::AfterHeader),
];
/// It is zlib streams with no signature, so only its name tells.
static MTSCOMP: Foreign = foreign("mtscomp (.cbin)", 0, &[], Body::Intricate);

impl Foreign {
    /// `start` has the file's first bytes.
    pub fn of(file: &Location, start: &[u8]) -> Option<&'static Self> {
        // A weather bulletin has a few lines of text before its message.
        let message = start.windows(7).position(|text| text == b"\r\r\nGRIB" || text == b"\r\r\nBUFR");
        let start = &start[message.map_or(0, |line_end| line_end + 3)..];
        let is_signed = |format: &&Self| {
            format
                .signatures
                .iter()
                .any(|signature| start.get(format.at..).is_some_and(|it| it.starts_with(signature)))
        };
        file.name()
            .to_lowercase()
            .ends_with(".cbin")
            .then_some(&MTSCOMP)
            .or_else(|| FORMATS.iter().find(is_signed))
    }

    /// Whether a source that says this of its raw data has allowed for the format.
    pub fn is_allowed_for(&self, offset: u64, compression: Option<Compression>) -> bool {
        match self.body {
            Body::AfterHeader => offset > self.at as u64,
            Body::Compressed(own) => compression == Some(own),
            Body::Intricate => false,
        }
    }

    pub fn refusal(&self, file: &Location) -> Error {
        let name = self.name;
        match self.body {
            Body::Compressed(_) => err!("{file} is compressed with {name}")
                .cure(format!("decompress it, or if it holds bare elements, set `compression = \"{name}\"`")),
            _ => err!("{file} is in the {name} format, which arrayfs does not read")
                .cure("convert it to Zarr, HDF5, NetCDF or npy"),
        }
    }
}
