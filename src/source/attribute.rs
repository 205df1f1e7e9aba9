//! An array's attributes, in one form for every format.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::dtype::{DType, Element, Number};
use crate::hash_of;

pub type Attributes = BTreeMap<String, Attribute>;

/// Of a join's parts, an attribute that takes more than this is held only as a digest.
const LONG_BYTES: u64 = 2 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attribute {
    /// Text, a number, or a list. Floats are widened exactly, and the ones that JSON lacks are
    /// the strings `NaN`, `Infinity` and `-Infinity`.
    pub value: Value,
    /// The type in which numbers are stored, where the format has one.
    pub element: Option<Element>,
    /// Whether `value` is a digest of the real one, good only for comparing.
    is_abridged: bool,
}

impl From<Value> for Attribute {
    fn from(value: Value) -> Self {
        Self { value, element: None, is_abridged: false }
    }
}

impl Attribute {
    /// From stored elements. One alone is a number, and a complex number counts as two.
    pub fn numbers(dtype: DType, bytes: &[u8]) -> Self {
        let numbers = bytes.chunks_exact(dtype.element.word_size()).map(|word| number(dtype, word));
        Self::typed(one_or_list(numbers), dtype.element)
    }

    pub fn typed(value: Value, element: Element) -> Self {
        Self { element: Some(element), ..value.into() }
    }

    pub fn is_long(&self) -> bool {
        footprint(&self.value) > LONG_BYTES
    }

    pub fn is_abridged(&self) -> bool {
        self.is_abridged
    }

    pub fn abridge(&mut self) {
        if self.is_long() {
            (self.value, self.is_abridged) = (hash_of(&self.value).into(), true);
        }
    }

    /// About what they take in memory.
    pub fn footprint_of(attributes: &Attributes) -> u64 {
        const ENTRY_BYTES: u64 = 128;
        attributes.iter().map(|(name, it)| ENTRY_BYTES + name.len() as u64 + footprint(&it.value)).sum()
    }

    /// From stored strings, each of which ends at its first zero byte if it has one.
    pub fn texts(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
        };
        one_or_list(strings.into_iter().map(|string| text(string.as_ref()))).into()
    }
}

fn footprint(value: &Value) -> u64 {
    let within = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(footprint).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| 64 + key.len() as u64 + footprint(field)).sum()
        }
        _ => 0,
    };
    size_of::<Value>() as u64 + within
}

fn one_or_list(values: impl Iterator<Item = Value>) -> Value {
    match <[Value; 1]>::try_from(values.collect::<Vec<_>>()) {
        Ok([one]) => one,
        Err(list) => list.into(),
    }
}

fn number(dtype: DType, word: &[u8]) -> Value {
    let mut word = word.to_vec();
    if dtype.big_endian {
        word.reverse();
    }
    match dtype.element {
        Element::Bool => (word[0] != 0).into(),
        element => Number::from_stored(&word, element).to_json(),
    }
}
