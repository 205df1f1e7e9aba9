//! JSON as Zarr's writers produce it, which is not always to the standard.

use serde::Deserialize;
use serde_json::Value;

use crate::dtype::Number;
use crate::{Result, err};

const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Allows a byte-order mark, and Python's bare `NaN`, `Infinity` and `-Infinity`, which become strings.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&quote_non_finite(text)))
        .map_err(|error| err!("it is not valid JSON: {error}"))
}

/// `what` says which part of the metadata this is.
pub fn read<'a, T: Deserialize<'a>>(json: &'a Value, what: &str) -> Result<T> {
    T::deserialize(json).map_err(|error| err!("{what} is not valid: {error}"))
}

pub fn from_float(value: f64) -> Value {
    Number::Float(value).to_json()
}

/// Some writers put numbers in quotes.
pub fn to_float(json: &Value) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok())
}

/// Some writers put integers in quotes, or give them a decimal point.
pub fn to_integer(json: &Value) -> Option<i128> {
    let exact = json.as_number().and_then(|number| number.as_i128()).or_else(|| json.as_str()?.parse().ok());
    exact.or_else(|| to_float(json).filter(|float| float.fract() == 0.0).map(|float| float as i128))
}

fn quote_non_finite(mut text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut in_string, mut escaped) = (false, false);
    while let Some(next) = text.chars().next() {
        if !in_string && let Some(word) = NON_FINITE.into_iter().find(|word| text.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            text = &text[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        text = &text[next.len_utf8()..];
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_json_is_read() {
        let text = concat!('\u{feff}', r#"{"a \"NaN\\": [NaN, -Infinity, -1], "é": Infinity}"#);
        let expected = serde_json::json!({"a \"NaN\\": ["NaN", "-Infinity", -1], "é": "Infinity"});
        assert_eq!(parse(text.as_bytes()).unwrap(), expected);
        assert!(parse(b"{\"a\": NaNa}").is_err());
    }
}
