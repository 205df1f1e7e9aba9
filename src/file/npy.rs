//! NumPy's header, version 1.0.

use super::Item;
use crate::config::Order;
use crate::dtype::Element;
use crate::{Result, err};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;
/// NumPy leaves room for the slowest axis to grow to this many digits. So do we, to match its bytes.
const GROWTH_DIGITS: usize = 21;

pub fn header(item: &Item) -> Result<Vec<u8>> {
    if item.dtype.element == Element::BF16 {
        return Err(err!("npy has no bfloat16").cure("use a .bin file, or set `dtype = \"float32\"`"));
    }
    let lengths: Vec<_> = item.view.shape().iter().map(u64::to_string).collect();
    let shape = lengths.join(", ") + if lengths.len() == 1 { "," } else { "" };
    let fortran_order = if item.order == Order::F { "True" } else { "False" };
    let text =
        format!("{{'descr': '{}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}", item.dtype);
    let growth = item.fastest_first().last().map_or(0, |len| GROWTH_DIGITS - len.to_string().len());
    let prefix = MAGIC.len() + 2;
    let width = (prefix + text.len() + growth + 2).next_multiple_of(ALIGNMENT) - prefix - 1;
    Ok([MAGIC, &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat())
}
