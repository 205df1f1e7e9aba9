//! NumPy's `.npy`: a header that holds a Python literal, then the elements.

use super::{Array, Container, Layout};
use crate::dtype::DType;
use crate::error::Context;
use crate::store::Object;
use crate::{Result, bail, ensure, err};

pub const MAGIC: &[u8; 6] = b"\x93NUMPY";

const USUAL_HEADER_LEN: usize = 4096;
const MAX_HEADER_LEN: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub fortran_order: bool,
    /// Where the elements start.
    pub data_offset: u64,
}

pub struct Npy {
    file: Object,
    header: Header,
}

pub fn open(file: &Object) -> Result<Npy> {
    let header = Header::read(|len| file.read(0, file.size().min(len))).context(|| file.location())?;
    Ok(Npy { file: file.clone(), header })
}

impl Container for Npy {
    fn names(&self) -> Result<Vec<String>> {
        Ok(vec![String::new()])
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let Header { dtype, shape, data_offset, .. } = &self.header;
        let array = name.is_empty().then(|| Array::contiguous(&self.file, *data_offset, *dtype, shape));
        Ok(array.transpose()?.map(|array| Array { layout: self.header.layout(), ..array }))
    }
}

impl Header {
    /// Parses the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let span = literal_span(bytes)?;
        let Some(literal) = bytes.get(span.clone()) else {
            bail!("the npy header is cut short: there are {} bytes, and it has {}", bytes.len(), span.end);
        };
        let mut literal = Literal(&String::from_utf8_lossy(literal));
        let (mut dtype, mut shape, mut fortran_order) = (None, None, None);
        literal.sequence("{", "}", |literal| {
            let key = literal.string()?;
            literal.expect(":")?;
            match key {
                "descr" if literal.eat("[") => bail!("structured element types are not supported"),
                "descr" => dtype = Some(literal.string()?.parse()?),
                "shape" => shape = Some(literal.sequence("(", ")", Literal::length)?),
                "fortran_order" => fortran_order = Some(literal.boolean()?),
                _ => bail!("the npy header has the unknown key {key:?}"),
            }
            Ok(())
        })?;
        let (Some(dtype), Some(shape), Some(fortran_order)) = (dtype, shape, fortran_order) else {
            bail!("the npy header lacks one of descr, shape and fortran_order");
        };
        Ok(Self { dtype, shape, fortran_order, data_offset: span.end as u64 })
    }

    /// `start` gives that many leading bytes, or as many as there are.
    pub fn read(start: impl Fn(u64) -> Result<Vec<u8>>) -> Result<Self> {
        let bytes = start(USUAL_HEADER_LEN as u64)?;
        let len = literal_span(&bytes)?.end;
        Self::parse(&if len > USUAL_HEADER_LEN { start(len as u64)? } else { bytes })
    }

    pub(super) fn layout(&self) -> Layout {
        let layout = if self.fortran_order { Layout::fortran_order } else { Layout::c_order };
        layout(self.shape.len())
    }
}

fn literal_span(bytes: &[u8]) -> Result<std::ops::Range<usize>> {
    let (start, len) = match bytes.strip_prefix(MAGIC) {
        None => bail!("it does not start with the signature of npy"),
        Some(&[1, _, a, b, ..]) => (10, u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d, ..]) => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        Some(&[major @ (0 | 4..), minor, ..]) => bail!("npy version {major}.{minor} is not supported"),
        Some(_) => bail!("the npy header is cut short: there are {} bytes", bytes.len()),
    };
    ensure!(len <= MAX_HEADER_LEN, "the npy header has {len} bytes, past the limit of {MAX_HEADER_LEN}");
    Ok(start..start + len)
}

/// What is left to parse of the Python literal.
struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.lacks(token)) }
    }

    fn lacks(&self, expected: &str) -> crate::Error {
        let found: String = self.0.chars().take(20).collect();
        err!("the npy header is damaged: expected {expected} at {:?}", found.trim_end())
    }

    /// Items with commas between them, and perhaps one after.
    fn sequence<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    /// Python 2 marks some strings with `u`.
    fn string(&mut self) -> Result<&'a str> {
        self.eat("u");
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let (text, rest) =
            quote.and_then(|quote| self.0.split_once(quote)).ok_or_else(|| self.lacks("a string"))?;
        self.0 = rest;
        Ok(text)
    }

    /// Python 2 marks long integers with `L`.
    fn length(&mut self) -> Result<u64> {
        let text = self.0.trim_start();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = text[..text.len() - rest.len()].parse().map_err(|_| self.lacks("a length"))?;
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        Ok(length)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.eat("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(literal: &str) -> Result<Header> {
        Header::parse(&[MAGIC, &[1, 0, literal.len() as u8, 0][..], literal.as_bytes()].concat())
    }

    #[test]
    fn literals_parse_however_they_are_spelled() {
        let cases: [(_, &[u64]); 4] = [
            ("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }  \n", &[2, 3]),
            ("{u'shape':(2L,3L),u'fortran_order':True,u'descr':u'>i2'}", &[2, 3]),
            (r#"{"descr": ">i2", "fortran_order": True, "shape": ( 7, )}"#, &[7]),
            ("{'descr': '>i2', 'fortran_order': True, 'shape': ()}", &[]),
        ];
        for (literal, shape) in cases {
            let (dtype, data_offset) = (">i2".parse().unwrap(), 10 + literal.len() as u64);
            assert_eq!(
                parse(literal).unwrap(),
                Header { dtype, shape: shape.into(), fortran_order: true, data_offset }
            );
        }
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let cases = [
            ("{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (1,)}", "structured"),
            ("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "\"|O\""),
            ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "expected a length"),
            ("{'descr': '<f4', 'shape': (1,)}", "lacks"),
            ("{'descr': '<f4", "expected a string"),
        ];
        for (literal, words) in cases {
            assert!(parse(literal).unwrap_err().message().contains(words), "{literal}");
        }
    }
}
