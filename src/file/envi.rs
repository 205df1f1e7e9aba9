//! An ENVI header, by which GDAL and remote-sensing tools read the raw file beside it.

use super::Item;
use crate::config::Order;
use crate::coordinates::Geographic;
use crate::dtype::Element;
use crate::view::View;
use crate::{Result, bail, err};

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
    Ok((text + &map_info(&item.view).unwrap_or_default()).into_bytes())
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
