//! An array's attributes, in one form for every format.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::dtype::Element;

pub type Attributes = BTreeMap<String, Attribute>;

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// Text, a number, or a list. Floats are widened exactly, and the ones that JSON lacks are
    /// the strings `NaN`, `Infinity` and `-Infinity`.
    pub value: Value,
    /// The type in which numbers are stored, where the format has one.
    pub element: Option<Element>,
}

impl From<Value> for Attribute {
    fn from(value: Value) -> Self {
        Self { value, element: None }
    }
}
