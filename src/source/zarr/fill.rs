//! Fill values, in the spellings of both versions.

use half::{bf16, f16};
use serde_json::Value;

use super::json;
use crate::dtype::{DType, Element};
use crate::{Result, err};

/// One element of `dtype`. Null means 0, or for dates and durations NaT.
pub fn parse(fill: &Value, dtype: DType) -> Result<Vec<u8>> {
    let element = dtype.element;
    let little_endian = match fill {
        Value::Null if element.is_time() => Some(i64::MIN.to_le_bytes().into()),
        Value::Null => Some(vec![0; element.size()]),
        Value::Array(parts) if element.is_complex() && parts.len() == 2 => {
            complex(&parts[0], &parts[1], element)
        }
        _ if element.is_complex() => complex(fill, &0.into(), element),
        _ if element.is_float() => float(fill, element),
        _ => integer(fill, element).map(|integer| integer.to_le_bytes()[..element.size()].to_vec()),
    };
    let mut bytes = little_endian.ok_or_else(|| err!("the fill_value {fill} is not a value of {element}"))?;
    if dtype.big_endian {
        bytes.chunks_mut(element.word_size()).for_each(<[u8]>::reverse);
    }
    Ok(bytes)
}

/// A real number as `element` holds it.
pub fn as_stored(number: &Value, element: Element) -> Option<Value> {
    if element.is_integer() {
        return serde_json::Number::from_i128(integer(number, element)?).map(Value::Number);
    }
    let number = json::to_float(number)?;
    Some(json::from_float(match element {
        Element::F16 => f16::from_f64(number).into(),
        Element::BF16 => bf16::from_f64(number).into(),
        Element::F32 => (number as f32).into(),
        Element::F64 => number,
        _ => return None,
    }))
}

fn integer(fill: &Value, element: Element) -> Option<i128> {
    let integer = match fill {
        Value::Bool(set) => i128::from(*set),
        _ if element.is_time() && fill == "NaT" => i64::MIN.into(),
        _ => json::to_integer(fill)?,
    };
    let count = 1i128 << (8 * element.size());
    let range = match element {
        Element::Bool => 0..2,
        _ if element.is_integer() && element == element.unsigned() => 0..count,
        _ => -count / 2..count / 2,
    };
    range.contains(&integer).then_some(integer)
}

fn float(fill: &Value, element: Element) -> Option<Vec<u8>> {
    let bits = match fill.as_str().and_then(|text| text.strip_prefix("0x")) {
        Some(digits) => {
            u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2 * element.size())?
        }
        None => match (json::to_float(fill)?, element) {
            (number, Element::F16) => f16::from_f64(number).to_bits().into(),
            (number, Element::BF16) => bf16::from_f64(number).to_bits().into(),
            (number, Element::F32) => (number as f32).to_bits().into(),
            (number, _) => number.to_bits(),
        },
    };
    Some(bits.to_le_bytes()[..element.size()].to_vec())
}

fn complex(real: &Value, imaginary: &Value, element: Element) -> Option<Vec<u8>> {
    let part = if element == Element::C64 { Element::F32 } else { Element::F64 };
    Some([float(real, part)?, float(imaginary, part)?].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_gives_numpys_bytes() {
        let cases: [(_, _, &[u8]); 13] = [
            (json!(null), ">f4", &[0; 4]),
            (json!(null), ">m8[s]", &[0x80, 0, 0, 0, 0, 0, 0, 0]),
            (json!(true), "b1", &[1]),
            (json!(-2), ">i2", &[0xff, 0xfe]),
            (json!(7.0), "u1", &[7]),
            (json!(u64::MAX), "u8", &[0xff; 8]),
            (json!("NaT"), ">M8[s]", &[0x80, 0, 0, 0, 0, 0, 0, 0]),
            (json!("NaN"), ">f2", &[0x7e, 0]),
            (json!("NaN"), ">f4", &[0x7f, 0xc0, 0, 0]),
            (json!("-Infinity"), "bfloat16", &[0x80, 0xff]),
            (json!(-0.0), "<f2", &[0, 0x80]),
            (json!("0x7fc00001"), "<f4", &[1, 0, 0xc0, 0x7f]),
            (json!([1, "Infinity"]), ">c8", &[0x3f, 0x80, 0, 0, 0x7f, 0x80, 0, 0]),
        ];
        for (fill, dtype, bytes) in cases {
            assert_eq!(parse(&fill, dtype.parse().unwrap()).unwrap(), bytes, "{fill} as {dtype}");
        }
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused() {
        let cases = [
            (json!(128), "i1"),
            (json!(-1), "u8"),
            (json!(1.5), "i4"),
            (json!("NaN"), "i4"),
            (json!("0x00"), "f4"),
        ];
        for (fill, dtype) in cases {
            assert!(parse(&fill, dtype.parse().unwrap()).is_err(), "{fill} as {dtype}");
        }
    }
}
