//! Attributes, whether they lie in an object's header or in a heap of their own.

use hdf5_reader::messages::attribute_info;
use serde_json::Value;

use super::btree;
use super::dataset::Space;
use super::datatype::{Class, Datatype};
use super::file::{Allowance, File, damaged, is_undefined, until_zero};
use super::group::by_name;
use super::header::{self, Header, Kind, SHARED};
use super::heap::{FractalHeap, GlobalHeap};
use crate::Result;
use crate::source::Attribute;

/// Past this many elements an attribute is data, and would swamp a view's description.
const MAX_SHOWN_ELEMENTS: usize = 1 << 16;

pub struct Stored {
    pub name: String,
    datatype: Datatype,
    data: Vec<u8>,
}

/// All of an object's attributes, or only the one of this name.
pub fn read(file: &File, object: &Header, only: Option<&str>) -> Result<Vec<Stored>> {
    let (mut attributes, mut allowance) = (Vec::new(), Allowance::default());
    let mut add = |message: &[u8]| {
        allowance.spend(message.len() as u64)?;
        parse(file, message, only).map(|attribute| attributes.extend(attribute))
    };
    object.all(file, Kind::Attribute).try_for_each(|message| add(&message?))?;
    let Some(info) = object.get(file, Kind::AttributeInfo)? else { return Ok(attributes) };
    let info = file.parse(attribute_info::parse, &info)?;
    if !is_undefined(info.fractal_heap_address, file.sizes.address) {
        let mut heap = FractalHeap::open(file, info.fractal_heap_address)?;
        btree::search(file, info.btree_name_index_address, by_name(file, 13, only), |record| {
            let mut fields = file.fields(record);
            match (fields.take(8)?, fields.uint(1)? & SHARED) {
                (id, 0) => add(&heap.get(id)?),
                (id, _) => add(&header::from_shared_heap(file, Kind::Attribute, id)?),
            }
        })?;
    }
    Ok(attributes)
}

pub fn get(file: &File, object: &Header, name: &str) -> Result<Option<Stored>> {
    Ok(read(file, object, Some(name))?.pop())
}

fn parse(file: &File, message: &[u8], only: Option<&str>) -> Result<Option<Stored>> {
    let mut fields = file.fields(message);
    let (flags, alignment, encoding_size) = match (fields.uint(1)?, fields.uint(1)?) {
        (1, _) => (0, 8, 0),
        (2, flags) => (flags, 1, 0),
        (3, flags) => (flags, 1, 1),
        (version, _) => return Err(damaged(format_args!("an attribute has the version {version}"))),
    };
    let (name_len, datatype_len, space_len) = (fields.uint(2)?, fields.uint(2)?, fields.uint(2)?);
    let name = String::from_utf8_lossy(until_zero(fields.skip(encoding_size)?.padded(name_len, alignment)?));
    if only.is_some_and(|only| only != name) {
        return Ok(None);
    }
    let datatype =
        header::resolve(file, Kind::Datatype, fields.padded(datatype_len, alignment)?, flags & 1 != 0)?;
    let space = header::resolve(file, Kind::Dataspace, fields.padded(space_len, alignment)?, flags & 2 != 0)?;
    let datatype = Datatype::parse(file.fields(&datatype))?;
    let len = Space::parse(file, &space)?
        .map_or(0, |space| space.shape.into_iter().fold(datatype.size, u64::saturating_mul));
    Ok(Some(Stored { name: name.into(), datatype, data: fields.take(len)?.into() }))
}

impl Stored {
    pub fn elements(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.data.chunks_exact(self.datatype.size as usize)
    }

    pub fn is_sequence(&self) -> bool {
        matches!(self.datatype.class, Class::Sequence)
    }

    /// Null for anything but numbers and text.
    pub fn value(&self, file: &File) -> Result<Attribute> {
        Ok(match self.datatype.class {
            _ if self.elements().len() > MAX_SHOWN_ELEMENTS => Value::Null.into(),
            Class::Number(dtype, bits) => {
                let mut data = self.data.clone();
                bits.inspect(|bits| bits.widen(&mut data));
                Attribute::numbers(dtype, &data)
            }
            // This is how netCDF writes an empty string.
            Class::Text if self.data.is_empty() => Attribute::texts([""]),
            Class::Text => Attribute::texts(self.elements()),
            Class::VariableText => Attribute::texts(self.sequences(file, 1)?),
            Class::Sequence | Class::Other(_) => Value::Null.into(),
        })
    }

    /// The value, as a list even if it has one element.
    pub fn list(&self, file: &File) -> Result<Vec<Value>> {
        Ok(match self.value(file)?.value {
            Value::Array(list) => list,
            one => vec![one],
        })
    }

    /// What each element points to, in an attribute of variable length.
    pub fn sequences(&self, file: &File, element_size: u64) -> Result<Vec<Vec<u8>>> {
        let mut heap = GlobalHeap::new(file);
        self.elements().map(|pointer| heap.get(pointer, element_size)).collect()
    }
}
