//! Datatypes: which of them are numbers that arrayfs has, and what to call the others.

use super::file::{Fields, damaged, until_zero};
use crate::Result;
use crate::codec::hdf5::BitField;
use crate::dtype::{DType, Element};

pub struct Datatype {
    pub size: u64,
    pub class: Class,
}

pub enum Class {
    /// With the bits that count, for an integer that does not use them all.
    Number(DType, Option<BitField>),
    Text,
    VariableText,
    Sequence,
    /// Anything else, by the name under which it is refused.
    Other(&'static str),
}

/// Where a float's sign, exponent and mantissa lie, and its bias, for each size in bytes.
const FLOATS: [(Element, [u64; 6]); 4] = [
    (Element::F16, [15, 10, 5, 0, 10, 15]),
    (Element::BF16, [15, 7, 8, 0, 7, 127]),
    (Element::F32, [31, 23, 8, 0, 23, 127]),
    (Element::F64, [63, 52, 11, 0, 52, 1023]),
];

/// What h5py, MATLAB and others call the two halves of a complex number.
const COMPLEX_NAMES: [[&[u8]; 2]; 3] = [[b"r", b"i"], [b"real", b"imag"], [b"re", b"im"]];

const COMPOUND: Class = Class::Other("compound records");

/// The fields with which every datatype begins.
#[derive(Clone, Copy)]
struct Prefix {
    class: u64,
    version: u64,
    flags: u64,
    size: u64,
}

impl Datatype {
    pub fn parse(mut fields: Fields) -> Result<Self> {
        let prefix = Prefix::parse(&mut fields)?;
        let class = match prefix.class {
            0 | 1 | 4 => prefix.scalar(&mut fields)?,
            2 => Class::Other("HDF5 times"),
            3 => Class::Text,
            5 => prefix.opaque(&mut fields)?,
            6 => prefix.compound(&mut fields)?,
            7 => Class::Other("references"),
            8 => prefix.enumeration(&mut fields)?,
            9 if prefix.flags & 15 == 1 => Class::VariableText,
            9 => Class::Sequence,
            10 => Class::Other("elements that are arrays themselves"),
            11 => prefix.complex(&mut fields)?,
            _ => Class::Other("elements of an unknown class"),
        };
        if prefix.size == 0 || matches!(class, Class::Number(dtype, _) if dtype.size() as u64 != prefix.size)
        {
            return Err(damaged(format_args!("a datatype has the wrong size, {}", prefix.size)));
        }
        Ok(Self { size: prefix.size, class })
    }
}

impl Prefix {
    fn parse(fields: &mut Fields) -> Result<Self> {
        let first = fields.uint(1)?;
        Ok(Self { class: first & 15, version: first >> 4, flags: fields.uint(3)?, size: fields.uint(4)? })
    }

    fn name_alignment(self) -> u64 {
        if self.version < 3 { 8 } else { 1 }
    }

    fn scalar(self, fields: &mut Fields) -> Result<Class> {
        match self.class {
            0 | 4 => self.integer(fields),
            1 => self.float(fields),
            _ => Ok(COMPOUND),
        }
    }

    /// Also a bit field, which is read as an unsigned integer.
    fn integer(self, fields: &mut Fields) -> Result<Class> {
        let (offset, precision) = (fields.uint(2)?, fields.uint(2)?);
        let signed = match self.size {
            1 => Element::I8,
            2 => Element::I16,
            4 => Element::I32,
            8 => Element::I64,
            _ => return Ok(Class::Other("integers that do not have 1, 2, 4 or 8 bytes")),
        };
        if precision == 0 || offset + precision > 8 * self.size {
            return Err(damaged("an integer's bits lie outside it"));
        }
        let is_signed = self.class == 0 && self.flags & 8 != 0;
        let dtype = DType::new(if is_signed { signed } else { signed.unsigned() }, self.flags & 1 != 0);
        let bits = BitField { dtype, offset: offset as u32, precision: precision as u32 };
        Ok(Class::Number(dtype, (precision < 8 * self.size).then_some(bits)))
    }

    fn float(self, fields: &mut Fields) -> Result<Class> {
        const VAX_ORDER_AND_NORMALISATION: u64 = 0x70;
        const IMPLIED_BIT: u64 = 0x20;
        let (offset, precision) = (fields.uint(2)?, fields.uint(2)?);
        let mut layout = [self.flags >> 8 & 255; 6];
        for (field, size) in layout[1..].iter_mut().zip([1, 1, 1, 1, 4]) {
            *field = fields.uint(size)?;
        }
        let is_usual = (offset, precision) == (0, 8 * self.size)
            && self.flags & VAX_ORDER_AND_NORMALISATION == IMPLIED_BIT;
        let known = FLOATS.iter().find(|row| row.1 == layout && row.0.size() as u64 == self.size);
        Ok(match known {
            Some((element, _)) if is_usual => Class::Number(DType::new(*element, self.flags & 1 != 0), None),
            _ => Class::Other("floats other than float16, bfloat16, float32 and float64"),
        })
    }

    /// h5py keeps NumPy's dates and durations as opaque bytes, with their type as the tag.
    fn opaque(self, fields: &mut Fields) -> Result<Class> {
        let tag = String::from_utf8_lossy(until_zero(fields.take(self.flags & 255)?));
        let dtype = tag.strip_prefix("NUMPY:").and_then(|name| name.parse().ok());
        Ok(dtype.map_or(Class::Other("opaque bytes"), |dtype| Class::Number(dtype, None)))
    }

    fn enumeration(self, fields: &mut Fields) -> Result<Class> {
        let base = Self::parse(fields)?.scalar(fields)?;
        if self.size != 1 || self.flags & 0xffff != 2 {
            return Ok(base);
        }
        let names = [fields.name(self.name_alignment())?, fields.name(self.name_alignment())?];
        Ok(match (names, fields.take(2)?) {
            ([b"FALSE", b"TRUE"], [0, 1]) | ([b"TRUE", b"FALSE"], [1, 0]) => {
                Class::Number(DType::little(Element::Bool), None)
            }
            _ => base,
        })
    }

    fn compound(self, fields: &mut Fields) -> Result<Class> {
        if self.flags & 0xffff != 2 || !matches!(self.size, 8 | 16) {
            return Ok(COMPOUND);
        }
        let mut halves = Vec::new();
        for _ in 0..2 {
            let name = fields.name(self.name_alignment())?.to_ascii_lowercase();
            let offset = fields.uint(if self.version < 3 { 4 } else { 1 })?;
            let is_array = self.version == 1 && fields.take(28)?[0] != 0;
            match Self::parse(fields)?.scalar(fields)? {
                Class::Number(dtype, _) if !is_array => halves.push((offset, name, dtype)),
                _ => return Ok(COMPOUND),
            }
        }
        halves.sort_by_key(|half| half.0);
        let (real, imaginary) = (&halves[0], &halves[1]);
        let is_complex = COMPLEX_NAMES.contains(&[&real.1, &imaginary.1])
            && (real.0, imaginary.0, real.2) == (0, self.size / 2, imaginary.2);
        Ok(self.pair_of(real.2).filter(|_| is_complex).unwrap_or(COMPOUND))
    }

    fn complex(self, fields: &mut Fields) -> Result<Class> {
        const HOMOGENEOUS_AND_RECTANGULAR: u64 = 1;
        let pair = match Self::parse(fields)?.scalar(fields)? {
            Class::Number(half, _) if self.flags & 7 == HOMOGENEOUS_AND_RECTANGULAR => self.pair_of(half),
            _ => None,
        };
        Ok(pair.unwrap_or(Class::Other("complex numbers other than complex64 and complex128")))
    }

    fn pair_of(self, half: DType) -> Option<Class> {
        let element = match (half.element, self.size) {
            (Element::F32, 8) => Element::C64,
            (Element::F64, 16) => Element::C128,
            _ => return None,
        };
        Some(Class::Number(DType::new(element, half.big_endian), None))
    }
}
