//! MATLAB 7.3 keeps text, objects and empty arrays as numbers that stand for other things.

use super::attribute::Stored;
use super::file::File;
use crate::{Error, Result, bail, ensure};

const NUMERIC_CLASSES: [&str; 11] =
    ["double", "single", "logical", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"];

pub fn check_holds_numbers(file: &File, attributes: &[Stored]) -> Result<()> {
    let value = |name: &str| {
        let attribute = attributes.iter().find(|attribute| attribute.name == name);
        attribute.map(|attribute| Ok::<_, Error>(attribute.value(file)?.value)).transpose()
    };
    let Some(class) = value("MATLAB_class")? else { return Ok(()) };
    match class.as_str().unwrap_or_default() {
        "char" | "string" => Err(Error::holds_text()),
        _ if value("MATLAB_empty")?.is_some_and(|flag| flag != 0) => {
            bail!("it is an empty MATLAB array, of which only the shape is stored")
        }
        class => {
            ensure!(
                NUMERIC_CLASSES.contains(&class),
                "it is a MATLAB object of the class {class:?}, not an array of numbers"
            );
            Ok(())
        }
    }
}
