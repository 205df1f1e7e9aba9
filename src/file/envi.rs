//! An ENVI header, by which GDAL and remote-sensing tools read the raw file beside it.

use super::Item;
use crate::config::Order;
use crate::coordinates::Geographic;
use crate::dtype::{Element, Number};
use crate::meaning::Meaning;
use crate::resolve::View;
use crate::{Result, bail, err};

const MAX_PACKED_BANDS: u64 = 1 << 20;

pub fn header(item: &Item) -> Result<Vec<u8>> {
    let (bands, lines, samples) = match *item.view.shape() {
        [lines, samples] => (1, lines, samples),
        [bands, lines, samples] => (bands, lines, samples),
        ref shape => {
            bail!("ENVI needs (lines, samples) or (bands, lines, samples), and the shape is {shape:?}")
        }
    };
    if item.order == Order::F {
        return Err(err!("ENVI cannot describe Fortran order").cure("remove `order`, or use `transpose`"));
    }
    let data_type = match item.dtype.element {
        Element::Bool | Element::U8 => 1,
        Element::I16 => 2,
        Element::I32 => 3,
        Element::F32 => 4,
        Element::F64 => 5,
        Element::C64 => 6,
        Element::C128 => 9,
        Element::U16 => 12,
        Element::U32 => 13,
        Element::I64 => 14,
        Element::U64 => 15,
        other => return Err(err!("ENVI has no {other}").cure("set `dtype` to a wider type")),
    };
    let (offset, byte_order) = (item.header.len(), u8::from(item.dtype.big_endian));
    let text = format!(
        "ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\nheader offset = {offset}\n\
         file type = ENVI Standard\ndata type = {data_type}\ninterleave = bsq\nbyte order = {byte_order}\n"
    );
    Ok((text + &meaning(&item.view, bands)? + &map_info(&item.view).unwrap_or_default()).into_bytes())
}

/// The marker of missing values, and each band's gain and offset.
fn meaning(view: &View, bands: u64) -> Result<String> {
    const UNPACK: &str = "set `unpack = true` on the source";
    let Meaning { markers, valid, lost_range, .. } = &*view.meaning;
    if let Some(range) =
        valid.value.and(valid.by.first().copied()).or(*lost_range).filter(|_| !view.is_unpack_set())
    {
        let error = err!("ENVI cannot say that values outside `{range}` are missing");
        return Err(error.cure(format!("{UNPACK}, or `unpack = false` to take them as stored")));
    }
    // A writer that names a marker does not use the default one.
    let missing = Meaning {
        default_fill: view.meaning.default_fill.filter(|_| markers.value.is_empty()),
        ..Meaning::clone(&view.meaning)
    };
    let mut text = match missing.missing_values(view.node.element)[..] {
        [] if view.meaning.has_nan => "data ignore value = nan\n".into(),
        [] => String::new(),
        [marker] => format!("data ignore value = {}\n", number(marker)),
        [a, b, ..] => {
            return Err(
                err!("ENVI has one marker of missing values, and the view has {a} and {b}").cure(UNPACK)
            );
        }
    };
    let Some(packing) = view.meaning.packing.as_ref().filter(|packing| !packing.is_idle()) else {
        return Ok(text);
    };
    let scales = match (packing.scales(), &packing.fault) {
        (_, Some(fault)) => bail!("{fault}"),
        _ if bands > MAX_PACKED_BANDS => {
            return Err(err!("{bands} bands are too many to list a gain for each").cure(UNPACK));
        }
        ((None, scales), _) => scales.repeat(bands as usize),
        ((Some(0), scales), _) if view.dims.len() == 3 => scales,
        _ => return Err(err!("ENVI has a gain for each band, and the view's differ within one").cure(UNPACK)),
    };
    for (key, values) in [("gain", scales), ("offset", vec![packing.offset; bands as usize])] {
        // GDAL refuses a long line.
        let values = Vec::from_iter(values.into_iter().map(|value| number(Number::Float(value))));
        text += &format!("data {key} values = {{{}}}\n", values.join(",\n "));
    }
    Ok(text)
}

/// With an exponent where that is shorter.
fn number(value: Number) -> String {
    match value {
        Number::Integer(integer) => integer.to_string(),
        Number::Float(float) => format!("{float:?}"),
    }
}

/// Coordinates are of the middles of pixels, and ENVI places the outer corner of the first.
fn map_info(view: &View) -> Option<String> {
    let rank = view.dims.len();
    let lat = view.spacing(rank - 2).filter(|spacing| spacing.of == Geographic::Latitude)?;
    let lon = view.spacing(rank - 1).filter(|spacing| spacing.of == Geographic::Longitude)?;
    let (x, y) = (lon.first - lon.step / 2.0, lat.first - lat.step / 2.0);
    let (width, height) = (lon.step, -lat.step);
    Some(format!(
        "map info = {{Geographic Lat/Lon, 1, 1, {x}, {y}, {width}, {height}, WGS-84, units=Degrees}}\n"
    ))
}
