//! The kinds of value that keys take.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::ops::{Deref, Range};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};

use crate::dtype::Number;
use crate::{Error, Result, err};

/// A value with its place in the config.
#[derive(Clone, Debug, Default)]
pub struct At<T> {
    value: T,
    span: Option<Range<usize>>,
}

impl<T> At<T> {
    /// A value that comes from no config.
    pub fn nowhere(value: T) -> Self {
        Self { value, span: None }
    }

    /// Points an error at this value.
    pub fn blame(&self, error: Error) -> Error {
        self.span.clone().into_iter().fold(error, Error::at)
    }

    /// Uses the value, and points any error at it.
    pub fn with<'a, U>(&'a self, work: impl FnOnce(&'a T) -> Result<U>) -> Result<U> {
        work(&self.value).map_err(|error| self.blame(error))
    }

    /// Its place alone, for checks on which keys are present.
    pub fn place(&self) -> At<()> {
        At { value: (), span: self.span.clone() }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = toml::Spanned::deserialize(deserializer)?;
        Ok(Self { span: Some(spanned.span()), value: spanned.into_inner() })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// The name and place of each of these keys that a declaration has.
#[macro_export]
macro_rules! present_keys {
    ($decl:expr; $($key:ident),+) => {
        [$($decl.$key.as_ref().map(|value| (stringify!($key), value.place()))),+].into_iter().flatten()
    };
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

impl Default for Names {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

/// An axis: a number, negative from the end, or a dimension's name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an axis: a whole number or a dimension's name")]
pub enum AxisName {
    Number(i64),
    Name(String),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `true` or a list of axes")]
pub enum Axes {
    All(bool),
    These(Vec<AxisName>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a slice such as \"::2\", an index or a list of indices")]
pub enum SliceText {
    Text(String),
    Index(i64),
    List(Vec<i64>),
}

impl Display for SliceText {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Index(index) => write!(f, "{index}"),
            Self::List(indices) => write!(f, "{indices:?}"),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, a date, a range such as \"44..48\", or a list of these")]
pub enum Sel {
    Integer(i64),
    Float(f64),
    Text(String),
    List(Vec<Sel>),
    #[schemars(skip)]
    Date(toml::value::Datetime),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of points such as [[0, 5], [9, 1]], or \"@points.npy\"")]
pub enum Points {
    List(Vec<Vec<i64>>),
    File(String),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected `true`, a list of lengths, or \"@lengths.npy\"")]
pub enum Ragged {
    Files(bool),
    Lengths(Vec<u64>),
    LengthsFile(String),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a chunk size or a list of sizes")]
pub enum ChunkSizes {
    Regular(u64),
    Irregular(Vec<u64>),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number")]
pub enum Scalar {
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// Such as "NaN".
    Text(String),
}

impl Scalar {
    pub fn number(&self) -> Result<Number> {
        match self {
            Self::Bool(truth) => Ok(Number::Integer((*truth).into())),
            Self::Integer(integer) => Ok(Number::Integer((*integer).into())),
            Self::Float(float) => Ok(Number::Float(*float)),
            Self::Text(text) => (text.trim().parse().map(Number::Integer))
                .or(text.trim().parse().map(Number::Float))
                .map_err(|_| err!("{text:?} is not a number")),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a size such as \"512MiB\", or a number of bytes")]
pub enum Size {
    Bytes(u64),
    Text(String),
}

impl Size {
    pub fn bytes(&self) -> Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(*bytes),
            Self::Text(text) => (text.trim().parse().map(|size: bytesize::ByteSize| size.as_u64()))
                .map_err(|_| err!("{text:?} is not a size").cure("write it as \"512MiB\" or \"2 GB\"")),
        }
    }
}
