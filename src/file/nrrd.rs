//! A NRRD header, for 3D Slicer, ITK and ParaView.

use super::Item;
use crate::dtype::Element;
use crate::{Result, ensure, err};

const MAX_AXES: usize = 16;
const ALIGNMENT: usize = 16;

pub fn header(item: &Item) -> Result<Vec<u8>> {
    let kind = match item.dtype.element {
        Element::Bool => "uint8".into(),
        Element::F32 => "float".into(),
        Element::F64 => "double".into(),
        integer if integer.is_integer() => integer.to_string(),
        other => {
            return Err(err!("NRRD has no {other}").cure("set `dtype` to an integer, float32 or float64"));
        }
    };
    let sizes = item.fastest_first();
    let fits = (1..=MAX_AXES).contains(&sizes.len()) && !sizes.contains(&0);
    ensure!(fits, "NRRD needs 1 to {MAX_AXES} axes, none empty, and the shape is {:?}", item.view.shape());
    let (dimension, endian) = (sizes.len(), if item.dtype.big_endian { "big" } else { "little" });
    let sizes = Vec::from_iter(sizes.iter().map(u64::to_string)).join(" ");
    let text = format!(
        "NRRD0004\ntype: {kind}\ndimension: {dimension}\nsizes: {sizes}\nendian: {endian}\nencoding: raw\n#"
    );
    // The comment pads the header, so that mapped elements are aligned.
    let width = (text.len() + 2).next_multiple_of(ALIGNMENT) - 2;
    Ok(format!("{text:width$}\n\n").into_bytes())
}
