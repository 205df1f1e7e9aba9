//! Tells a file's format from its content, and opens it.

use super::signature::{Foreign, SIGNATURE_BYTES};
use super::{Access, Container, hdf5, kerchunk, netcdf3, npy, npz, safetensors, zarr};
use crate::config::Format;
use crate::store::{Location, Object};
use crate::{Result, bail, err};

/// The format that these first bytes announce beyond doubt, and its name.
pub fn announced(start: &[u8]) -> Option<(Format, &'static str)> {
    match start {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Some((Format::Npy, "npy")),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some((Format::Npz, "zip")),
        [0x89, b'H', b'D', b'F', b'\r', b'\n', 0x1a, b'\n', ..] => Some((Format::Hdf5, "HDF5")),
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => Some((Format::Netcdf, "NetCDF")),
        _ if start.starts_with(b"MATLAB 7.3") => Some((Format::Hdf5, "MATLAB 7.3")),
        _ => None,
    }
}

pub fn open(location: &Location, format: Option<Format>, access: Access) -> Result<Box<dyn Container>> {
    let as_zarr = || zarr::open(access.store, location).map(|zarr| zarr.map(boxed));
    // A remote folder has no stamp, and asking for one costs a round trip.
    let likely_zarr = format == Some(Format::Zarr)
        || (location.is_remote() && format.is_none() && location.name().ends_with(".zarr"));
    if likely_zarr && let Some(zarr) = as_zarr()? {
        return Ok(zarr);
    }
    let object = match access.store.stat(location) {
        Ok(Some(file)) if !file.is_folder() && format != Some(Format::Zarr) => {
            return open_file(&file, format, access)
                .or_else(|error| or_remote_zarr(location, as_zarr, error));
        }
        Ok(object) => object,
        Err(error) => return or_remote_zarr(location, as_zarr, error),
    };
    match (if likely_zarr { None } else { as_zarr()? }, object) {
        (Some(zarr), _) => Ok(zarr),
        (None, None) if location.to_string().starts_with("http") && location.name().contains('*') => {
            Err(err!("{location} does not exist").cure("HTTP has no globs, so give a list of URLs"))
        }
        (None, None) => bail!("{location} does not exist"),
        (None, Some(_)) => Err(err!("{location} has no Zarr metadata (zarr.json, .zarray or .zgroup)")
            .cure("name a Zarr folder, a file, or a glob of files")),
    }
}

/// A web server may answer for a folder with a page or a refusal.
fn or_remote_zarr<T>(
    location: &Location,
    as_zarr: impl Fn() -> Result<Option<T>>,
    error: crate::Error,
) -> Result<T> {
    location.is_remote().then(as_zarr).and_then(|zarr| zarr.ok()?).ok_or(error)
}

fn open_file(file: &Object, format: Option<Format>, access: Access) -> Result<Box<dyn Container>> {
    let location = file.location();
    let start = file.read(0, file.size().min(SIGNATURE_BYTES as u64))?;
    let announced = announced(&start).map(|(format, _)| format);
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let guessed = match start.split_first_chunk() {
        Some((len, [b'{', ..])) if u64::from_le_bytes(*len) >> 32 == 0 => Some(Format::Safetensors),
        _ => text.starts_with(b"{").then_some(Format::Kerchunk),
    };
    Ok(match format.or(announced).or(guessed) {
        Some(Format::Npy) => boxed(npy::open(file)?),
        Some(Format::Npz) => boxed(npz::open(file)?),
        Some(Format::Safetensors) => boxed(safetensors::open(file)?),
        Some(Format::Netcdf) if announced == Some(Format::Netcdf) => boxed(netcdf3::open(file)?),
        Some(Format::Kerchunk) if ["zarr.json", ".zarray", ".zgroup"].contains(&&*location.name()) => {
            return Err(err!("{location} is Zarr metadata").cure("name the folder that holds it"));
        }
        Some(Format::Kerchunk) => boxed(kerchunk::open(file, access.allow, access.folder, access.options)?),
        // HDF5's signature may come after a user block.
        _ => boxed(hdf5::open(file)?.ok_or_else(|| {
            match (Foreign::of(location, &start), format) {
                (Some(foreign), _) => foreign.refusal(location),
                (_, Some(_)) => err!("{location} ({} bytes) is neither HDF5 nor NetCDF", file.size()),
                (_, None) => err!("{location} ({} bytes) is in no format that arrayfs knows", file.size())
                    .cure("if it is raw data, give its `dtype` and `shape` in a config"),
            }
        })?),
    })
}

fn boxed(container: impl Container + 'static) -> Box<dyn Container> {
    Box::new(container)
}
