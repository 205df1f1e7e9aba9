//! NetCDF-3: the classic, 64-bit offset and 64-bit data variants. A header lists the variables, and
//! each lies big-endian in one piece, or in one piece of every record.

use std::ops::Range;

use super::conventions::netcdf_marker;
use super::{Array, Attribute, Chunk, Container};
use crate::dtype::{DType, Element};
use crate::error::{Context, ErrorKind};
use crate::index::checked_len;
use crate::index::grid::Grid;
use crate::store::Object;
use crate::{Result, bail, ensure, err};

const USUAL_HEADER_BYTES: u64 = 32 << 10;
const MAX_HEADER_BYTES: u64 = 64 << 20;
const MAX_RANK: u64 = 1024;

const DIMENSION_LIST: u64 = 10;
const VARIABLE_LIST: u64 = 11;
const ATTRIBUTE_LIST: u64 = 12;

/// Where something lies in the header. Names and values are decoded only for the arrays asked for.
type Span = Range<usize>;

struct NetCdf3 {
    file: Object,
    header: Vec<u8>,
    variables: Vec<Variable>,
    records: u64,
    record_bytes: u64,
}

struct Variable {
    name: Span,
    dimensions: Vec<Dimension>,
    attributes: Vec<StoredAttribute>,
    /// `None` for characters.
    element: Option<Element>,
    /// Its size, or its size in one record.
    bytes: u64,
    begin: u64,
}

#[derive(Clone)]
struct Dimension {
    name: Span,
    /// 0 for the record dimension.
    len: u64,
}

struct StoredAttribute {
    name: Span,
    element: Option<Element>,
    value: Span,
}

pub fn open(file: &Object) -> Result<impl Container + use<>> {
    let mut reader = Reader { file, bytes: Vec::new(), position: 0, count_width: 4, offset_width: 4 };
    let (records, variables) = reader.header()?;

    let in_records: Vec<_> = variables.iter().filter(|variable| variable.is_in_records()).collect();
    let record_bytes = match in_records[..] {
        // A lone record variable is the one thing in the file that is not padded.
        [alone] => alone.bytes,
        _ => {
            in_records.iter().map(|variable| variable.bytes.next_multiple_of(4)).fold(0, u64::saturating_add)
        }
    };
    let records = records.unwrap_or_else(|| {
        let begin = in_records.iter().map(|variable| variable.begin).min();
        begin.map_or(0, |begin| file.size().saturating_sub(begin) / record_bytes)
    });
    Ok(NetCdf3 { file: file.clone(), header: reader.bytes, variables, records, record_bytes })
}

impl Container for NetCdf3 {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.variables.iter().map(|variable| self.text(&variable.name)).collect())
    }

    fn array(&self, name: &str) -> Result<Option<Array>> {
        let named =
            |variable: &&Variable| String::from_utf8_lossy(&self.header[variable.name.clone()]) == name;
        let variable = self.variables.iter().find(named);
        variable.map(|variable| self.describe(variable).context(|| format!("variable {name:?}"))).transpose()
    }
}

impl NetCdf3 {
    fn describe(&self, variable: &Variable) -> Result<Array> {
        let element = variable
            .element
            .ok_or_else(|| err!("it holds text (char), not numbers").of_kind(ErrorKind::Text))?;
        let dtype = DType::new(element, true);
        let len = |dimension: &Dimension| if dimension.len == 0 { self.records } else { dimension.len };
        let shape: Vec<_> = variable.dimensions.iter().map(len).collect();

        let mut array = if shape.contains(&0) {
            Array::new(&self.file, dtype, Grid::unchunked(&shape), Chunk::Absent)?
        } else if variable.is_in_records() && variable.bytes != self.record_bytes {
            let len = (self.records - 1).saturating_mul(self.record_bytes).saturating_add(variable.bytes);
            self.file.check_holds(variable.begin, len)?;
            let bytes = variable.begin..variable.begin + len;
            let chunk = Chunk::Part { object: self.file.clone(), bytes, skipped: 0 };
            let mut array = Array::new(&self.file, dtype, Grid::unchunked(&shape), chunk)?;
            array.layout.record_stride = Some(self.record_bytes);
            array
        } else {
            Array::contiguous(&self.file, variable.begin, dtype, &shape)?
        };
        array.dims = variable.dimensions.iter().map(|dimension| Some(self.text(&dimension.name))).collect();
        array.meaning.default_fill = netcdf_marker(element);
        for StoredAttribute { name, element, value } in &variable.attributes {
            let value = &self.header[value.clone()];
            let attribute = match element {
                Some(element) => Attribute::numbers(DType::new(*element, true), value),
                None => Attribute::texts([value]),
            };
            array.attributes.insert(self.text(name), attribute);
        }
        Ok(array)
    }

    fn text(&self, span: &Span) -> String {
        String::from_utf8_lossy(&self.header[span.clone()]).into()
    }
}

impl Variable {
    fn is_in_records(&self) -> bool {
        self.dimensions.first().is_some_and(|dimension| dimension.len == 0)
    }
}

/// Parses the header, whose size is not stated, and fetches more of it as it goes.
struct Reader<'a> {
    file: &'a Object,
    bytes: Vec<u8>,
    position: usize,
    count_width: u64,
    offset_width: u64,
}

impl Reader<'_> {
    /// The number of records, unless the writer was streaming, and the variables.
    fn header(&mut self) -> Result<(Option<u64>, Vec<Variable>)> {
        let magic = self.take(4)?;
        (self.count_width, self.offset_width) = match &self.bytes[magic] {
            b"CDF\x01" => (4, 4),
            b"CDF\x02" => (4, 8),
            b"CDF\x05" => (8, 8),
            _ => bail!("{} is not a NetCDF-3 file", self.file.location()),
        };
        let streaming = u64::MAX >> (64 - 8 * self.count_width);
        let records = Some(self.count()?).filter(|&records| records != streaming);
        let dimensions = self.list(DIMENSION_LIST, Self::dimension)?;
        self.list(ATTRIBUTE_LIST, Self::attribute)?;
        Ok((records, self.list(VARIABLE_LIST, |reader| reader.variable(&dimensions))?))
    }

    fn dimension(&mut self) -> Result<Dimension> {
        Ok(Dimension { name: self.name()?, len: self.count()? })
    }

    fn attribute(&mut self) -> Result<StoredAttribute> {
        let (name, element, count) = (self.name()?, self.element()?, self.count()?);
        let value = self.take(count.saturating_mul(element.map_or(1, Element::size) as u64))?;
        Ok(StoredAttribute { name, element, value })
    }

    fn variable(&mut self, known: &[Dimension]) -> Result<Variable> {
        let name = self.name()?;
        let mut dimensions = Vec::new();
        let rank = self.count()?;
        if rank > MAX_RANK {
            return Err(self.damaged("a variable's number of dimensions"));
        }
        for axis in 0..rank {
            let dimension = known.get(self.count()? as usize).filter(|found| axis == 0 || found.len > 0);
            dimensions.push(dimension.ok_or_else(|| self.damaged("a dimension's number"))?.clone());
        }
        let (attributes, element) = (self.list(ATTRIBUTE_LIST, Self::attribute)?, self.element()?);
        // The stated size is of no use: it is padded, and wrong from 4 GiB up.
        self.count()?;
        let size = element.map_or(1, Element::size);
        let lens: Vec<_> = dimensions.iter().map(|dimension| dimension.len).filter(|&len| len > 1).collect();
        let bytes = checked_len(&lens, size).context(|| self.file.location())? * size as u64;
        Ok(Variable { name, dimensions, attributes, element, bytes, begin: self.number(self.offset_width)? })
    }

    fn list<T>(&mut self, tag: u64, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (found, count) = (self.number(4)?, self.count()?);
        if found != tag && (found, count) != (0, 0) {
            return Err(self.damaged("a list's tag"));
        }
        (0..count).map(|_| item(self)).collect()
    }

    fn element(&mut self) -> Result<Option<Element>> {
        use Element::*;
        Ok(Some(match self.number(4)? {
            1 => I8,
            2 => return Ok(None),
            3 => I16,
            4 => I32,
            5 => F32,
            6 => F64,
            7 => U8,
            8 => U16,
            9 => U32,
            10 => I64,
            11 => U64,
            _ => return Err(self.damaged("an element type")),
        }))
    }

    fn name(&mut self) -> Result<Span> {
        match self.count()? {
            0 => Err(self.damaged("a name")),
            // Some old writers counted a zero byte at the end.
            len => {
                self.take(len).map(|Range { start, end }| start..end - usize::from(self.bytes[end - 1] == 0))
            }
        }
    }

    fn count(&mut self) -> Result<u64> {
        self.number(self.count_width)
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        let span = self.take(width)?;
        Ok(self.bytes[span].iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The next `len` bytes. It steps over the padding after them.
    fn take(&mut self, len: u64) -> Result<Span> {
        self.file.check_holds(self.position as u64, len)?;
        let span = self.position..self.position + len as usize;
        let (held, needed) = (self.bytes.len(), span.end as u64);
        if span.end > held {
            let location = self.file.location();
            ensure!(needed <= MAX_HEADER_BYTES, "{location} has a header past the limit of 64 MiB");
            let wanted = (2 * needed).clamp(USUAL_HEADER_BYTES, MAX_HEADER_BYTES).min(self.file.size());
            self.bytes.resize(wanted as usize, 0);
            self.file.read_at(held as u64, &mut self.bytes[held..])?;
        }
        self.position = span.end.next_multiple_of(4);
        Ok(span)
    }

    fn damaged(&self, what: &str) -> crate::Error {
        err!("{} is damaged: {what} before byte {} is not valid", self.file.location(), self.position)
    }
}
