//! Element types, and how NumPy spells them.

mod convert;
mod number;

use std::fmt::{self, Display};
use std::str::FromStr;

pub use self::convert::{Cast, Conversion};
pub use self::number::Number;
use crate::error::ErrorKind;
use crate::{Error, Result, err};

/// What one element is, apart from its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
    DateTime(TimeUnit),
    TimeDelta(TimeUnit),
}

/// The tick of a date or a duration, such as `10ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeUnit {
    pub multiple: u32,
    pub name: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DType {
    pub element: Element,
    /// Never set for elements of one byte.
    pub big_endian: bool,
}

/// Each element with its NumPy code, its name, and NumPy's other names for it.
const SPELLINGS: [(Element, &str, &str, &[&str]); 15] = [
    (Element::Bool, "b1", "bool", &["?", "bool_"]),
    (Element::I8, "i1", "int8", &["b", "byte"]),
    (Element::I16, "i2", "int16", &["h", "short"]),
    (Element::I32, "i4", "int32", &["i", "intc"]),
    (Element::I64, "i8", "int64", &["l", "q", "int", "long", "longlong"]),
    (Element::U8, "u1", "uint8", &["B", "ubyte"]),
    (Element::U16, "u2", "uint16", &["H", "ushort"]),
    (Element::U32, "u4", "uint32", &["I", "uintc"]),
    (Element::U64, "u8", "uint64", &["L", "Q", "uint", "ulong", "ulonglong"]),
    (Element::F16, "f2", "float16", &["e", "half"]),
    (Element::BF16, "bfloat16", "bfloat16", &[]),
    (Element::F32, "f4", "float32", &["f", "single"]),
    (Element::F64, "f8", "float64", &["d", "float", "double"]),
    (Element::C64, "c8", "complex64", &["F", "csingle"]),
    (Element::C128, "c16", "complex128", &["D", "complex", "cdouble"]),
];

impl Element {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        use Element::*;
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | C64 | DateTime(_) | TimeDelta(_) => 8,
            C128 => 16,
        }
    }

    /// Bytes that a change of byte order reverses together: each half of a complex number.
    pub fn word_size(self) -> usize {
        if self.is_complex() { self.size() / 2 } else { self.size() }
    }

    pub fn is_integer(self) -> bool {
        use Element::*;
        matches!(self, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::DateTime(_) | Self::TimeDelta(_))
    }

    /// The unsigned integer of the same size, for a signed one.
    pub fn unsigned(self) -> Self {
        match self {
            Self::I8 => Self::U8,
            Self::I16 => Self::U16,
            Self::I32 => Self::U32,
            Self::I64 => Self::U64,
            other => other,
        }
    }

    /// The code (`f4`) and the name (`float32`).
    fn spelling(self) -> (String, String) {
        match self {
            Self::DateTime(unit) => (format!("M8[{unit}]"), format!("datetime64[{unit}]")),
            Self::TimeDelta(unit) => (format!("m8[{unit}]"), format!("timedelta64[{unit}]")),
            _ => {
                let row = SPELLINGS.iter().find(|row| row.0 == self).expect("every element is spelled");
                (row.1.into(), row.2.into())
            }
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some((kind, unit)) = text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            return match kind {
                "M8" | "datetime64" => TimeUnit::parse(unit).map(Self::DateTime),
                "m8" | "timedelta64" => TimeUnit::parse(unit).map(Self::TimeDelta),
                _ => None,
            };
        }
        // Case matters in codes ("U4" is text, "B" is not "b"), and not in names.
        let text = if text.len() > 3 { text.to_lowercase() } else { text.into() };
        let spelled =
            |row: &&(_, &str, &str, &[&str])| row.1 == text || row.2 == text || row.3.contains(&&*text);
        SPELLINGS.iter().find(spelled).map(|row| row.0)
    }
}

impl TimeUnit {
    pub fn parse(text: &str) -> Option<Self> {
        const NAMES: [&str; 13] = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"];
        let (digits, name) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let multiple = if digits.is_empty() { 1 } else { digits.parse().ok()? };
        let name = if name == "μs" { "us" } else { name };
        NAMES.into_iter().find(|known| *known == name).map(|name| Self { multiple, name })
    }
}

impl DType {
    pub fn new(element: Element, big_endian: bool) -> Self {
        Self { element, big_endian: big_endian && element.size() > 1 }
    }

    pub fn little(element: Element) -> Self {
        Self::new(element, false)
    }

    pub fn size(self) -> usize {
        self.element.size()
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let name = trimmed.strip_prefix(['<', '>', '=', '|']).unwrap_or(trimmed);
        let is_text = matches!(name.trim_end_matches(|c: char| c.is_ascii_digit()), "S" | "U" | "O");
        Element::parse(name).map(|element| Self::new(element, trimmed.starts_with('>'))).ok_or_else(|| {
            err!("the element type {text:?} is not a number, boolean or date that arrayfs knows")
                .cure("types are spelled as in NumPy: \"float32\", \">i2\", \"uint8\", \"M8[ns]\"")
                .of_kind(if is_text { ErrorKind::Text } else { ErrorKind::Other })
        })
    }
}

impl Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.multiple != 1 {
            write!(f, "{}", self.multiple)?;
        }
        f.write_str(self.name)
    }
}

/// NumPy's name, such as `float32`.
impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spelling().1)
    }
}

/// NumPy's `.str`, such as `<f4`.
impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let order = match self.element {
            _ if self.big_endian => ">",
            Element::BF16 => "",
            element if element.size() == 1 => "|",
            _ => "<",
        };
        write!(f, "{order}{}", self.element.spelling().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_give_numpys_str() {
        let cases = [
            ("INT16", "<i2"),
            (" >f8 ", ">f8"),
            (">u1", "|u1"),
            ("?", "|b1"),
            ("complex64", "<c8"),
            ("bfloat16", "bfloat16"),
            ("datetime64[ns]", "<M8[ns]"),
            (">m8[10us]", ">m8[10us]"),
        ];
        for (text, expected) in cases {
            assert_eq!(text.parse::<DType>().unwrap().to_string(), expected);
        }
        for text in ["float31", "<U4", "S8", "O", "M8[]", "M8[3]", ""] {
            assert!(text.parse::<DType>().is_err(), "{text}");
        }
    }
}
