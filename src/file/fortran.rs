//! Fortran's unformatted sequential records, as gfortran writes them.

use std::ops::Range;

use super::{Item, Span};
use crate::dtype::Element;

const MARKER: u64 = 4;
/// gfortran cuts a longer record into subrecords of this size.
const MAX_SUBRECORD: u64 = 2_147_483_639;

/// Equal records, each between two markers that give its length.
#[derive(Clone, Copy)]
pub struct Records {
    count: u64,
    len: u64,
    subrecord: u64,
    big_endian: bool,
}

/// Where a byte of the file lies.
struct Place {
    record: u64,
    /// The subrecord, and its length without markers.
    part: u64,
    len: u64,
    /// From the start of the subrecord's first marker.
    at: u64,
}

impl Records {
    /// One record for each index of the slowest axis.
    pub fn of(item: &Item) -> Self {
        let mut shape = item.fastest_first();
        let count = shape.pop().unwrap_or(1);
        let len = shape.iter().product::<u64>() * item.dtype.size() as u64;
        Self { count, len, subrecord: MAX_SUBRECORD, big_endian: item.dtype.big_endian }
    }

    pub fn size(self) -> u64 {
        self.count.saturating_mul(self.stored_len())
    }

    /// The marker or the elements with which a range of the file starts.
    pub fn first_span(self, range: Range<u64>) -> Span {
        let (Place { part, len, at, .. }, wanted) = (self.place(range.start), range.end - range.start);
        if (MARKER..MARKER + len).contains(&at) {
            let start = self.element_bytes_before(range.start);
            return Span::Elements(start..start + wanted.min(MARKER + len - at));
        }
        // A marker is negative where the record goes on beyond it.
        let (continues, at) =
            if at < MARKER { (part + 1 < self.parts(), at) } else { (part > 0, at - MARKER - len) };
        let marker = if continues { -(len as i32) } else { len as i32 };
        let marker = if self.big_endian { marker.to_be_bytes() } else { marker.to_le_bytes() };
        Span::Fixed(marker[at as usize..MARKER.min(at + wanted) as usize].to_vec())
    }

    /// How many of the bytes before this offset are not markers.
    pub fn element_bytes_before(self, offset: u64) -> u64 {
        let Place { record, part, len, at } = self.place(offset);
        record * self.len + part * self.subrecord + at.saturating_sub(MARKER).min(len)
    }

    fn place(self, offset: u64) -> Place {
        let (record, within) = (offset / self.stored_len(), offset % self.stored_len());
        let (part, at) = (within / (self.subrecord + 2 * MARKER), within % (self.subrecord + 2 * MARKER));
        Place { record, part, len: self.subrecord.min(self.len - part * self.subrecord), at }
    }

    fn parts(self) -> u64 {
        self.len.div_ceil(self.subrecord).max(1)
    }

    fn stored_len(self) -> u64 {
        self.len + 2 * MARKER * self.parts()
    }
}

/// The variable that one record is read into, and how many records there are.
pub fn declaration(item: &Item) -> String {
    let element = item.dtype.element;
    let kind = match element {
        Element::Bool => "logical",
        Element::F32 | Element::F64 => "real",
        Element::C64 | Element::C128 => "complex",
        _ => "integer",
    };
    let mut lengths: Vec<_> = item.fastest_first().iter().map(u64::to_string).collect();
    let records = lengths.pop().unwrap_or("1".into());
    let bounds = if lengths.is_empty() { String::new() } else { format!("({})", lengths.join(", ")) };
    let convert = if item.dtype.big_endian { ", with convert='big_endian'" } else { "" };
    let bits =
        if element.is_float() && kind == "integer" || element.is_integer() && element == element.unsigned() {
            format!(", holding the bits of {element}")
        } else {
            String::new()
        };
    format!("{kind}({}) :: a{bounds}  ! {records} records{convert}{bits}", element.word_size())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected words are what `gfortran -fmax-subrecord-length=8` writes for five integers.
    #[test]
    fn a_long_record_is_cut_into_subrecords() {
        let records = Records { count: 2, len: 20, subrecord: 8, big_endian: false };
        let elements: Vec<_> = (101..=110i32).flat_map(i32::to_le_bytes).collect();
        let mut file = Vec::new();
        while (file.len() as u64) < records.size() {
            match records.first_span(file.len() as u64..file.len() as u64 + 3) {
                Span::Fixed(bytes) => file.extend(bytes),
                Span::Elements(bytes) => file.extend(&elements[bytes.start as usize..bytes.end as usize]),
            }
        }
        let words: Vec<i32> = file.chunks(4).map(bytemuck::pod_read_unaligned).collect();
        assert_eq!(words[..13], [-8, 101, 102, 8, -8, 103, 104, -8, 4, 105, -4, -8, 106]);
    }
}
