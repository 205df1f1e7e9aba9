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
    let lengths = item.view.shape();
    let shape = Vec::from_iter(lengths.iter().map(u64::to_string)).join(", ")
        + if lengths.len() == 1 { "," } else { "" };
    // NumPy says C wherever the two orders are the same.
    let orders_differ = !lengths.contains(&0) && lengths.iter().filter(|&&len| len > 1).count() > 1;
    let (fortran_order, slowest) = match item.order {
        Order::F if orders_differ => ("True", lengths.last()),
        _ => ("False", lengths.first()),
    };
    let text =
        format!("{{'descr': '{}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}", item.dtype);
    let growth = slowest.map_or(0, |len| GROWTH_DIGITS - len.to_string().len());
    let prefix = MAGIC.len() + 2;
    let width = (prefix + text.len() + growth + 2).next_multiple_of(ALIGNMENT) - prefix - 1;
    Ok([MAGIC, &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat())
}
