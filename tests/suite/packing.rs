//! The corners of CF packing: what becomes NaN, what may be joined, and which attributes stay.

use bytemuck::Pod;
use serde_json::{Value, json};

use crate::remote::assert_mentions;
use crate::support::{Files, Folder, bytes_of};

fn write<T: Pod>(folder: &Folder, name: &str, dtype: &str, values: &[T], attributes: Value) {
    let zarray = json!({"zarr_format": 2, "shape": [values.len()], "chunks": [values.len()], "dtype": dtype});
    folder.write(&format!("{name}/.zarray"), zarray.to_string());
    folder.write(&format!("{name}/.zattrs"), attributes.to_string());
    folder.write(&format!("{name}/0"), bytes_of(values));
}

/// As text, in which NaN equals itself, and with the attributes that are left.
fn unpacked<T: Pod>(dtype: &str, values: &[T], attributes: Value) -> (String, Value) {
    let folder = Folder::new();
    write(&folder, "a", dtype, values, attributes);
    let tree =
        folder.tree("sources.a = { path = 'a', unpack = true }\nviews.v = { source = 'a', dtype = 'f8' }");
    (format!("{:?}", tree.values::<f64>("v.bin")), tree.json("v.json")["attributes"].clone())
}

#[test]
fn factors_may_be_integers_or_lists_of_one() {
    let attributes = json!({"scale_factor": [2], "add_offset": -1, "missing_value": [3, 4], "valid_min": 0});
    assert_eq!(unpacked("<i2", &[2i16, 3, 4], attributes), ("[3.0, NaN, NaN]".into(), json!({})));
}

#[test]
fn markers_are_compared_as_numbers_of_the_stored_type() {
    assert_eq!(unpacked("<f4", &[1e20f32, 1.0], json!({"missing_value": 1e20})).0, "[NaN, 1.0]");
    assert_eq!(unpacked("<f4", &[0.0f32, -0.0, 1.0], json!({"_FillValue": 0})).0, "[NaN, NaN, 1.0]");
    assert_eq!(unpacked("<f4", &[f32::NAN, 0.0], json!({"_FillValue": "NaN"})).0, "[NaN, 0.0]");
    assert_eq!(unpacked("<i2", &[0i16, 1], json!({"missing_value": [0.5, 65537, "NaN"]})).0, "[0.0, 1.0]");
}

#[test]
fn unsigned_markers_are_those_that_the_signed_type_holds() {
    let attributes = json!({"_Unsigned": "true", "_FillValue": -1.0, "missing_value": [-9999, 254, -3],
        "add_offset": -100, "actual_range": [-100, 141]});
    let expected = ("[NaN, NaN, NaN, 141.0]".into(), json!({"actual_range": [-100, 141]}));
    assert_eq!(unpacked("|i1", &[255u8, 254, 253, 241], attributes), expected);
}

#[test]
fn a_join_goes_by_what_each_file_means() {
    let folder = Folder::new();
    write(&folder, "a", "<f4", &[1f32], json!({"scale_factor": 2, "add_offset": 1}));
    write(&folder, "b", "<f4", &[1f32], json!({"scale_factor": 2}));
    write(&folder, "c", "<f8", &[1f64], json!({}));
    write(&folder, "d", "<f4", &[1f32], json!({"_FillValue": 1e20}));
    write(&folder, "e", "<f4", &[2f32], json!({"missing_value": 1e20f32}));
    let join = |keys: &str| format!("sources.j = {{ concat = 0, {keys} }}");
    assert_eq!(folder.tree(&join("path = '[abc]', unpack = true")).values::<f64>("j.bin"), [3.0, 2.0, 1.0]);
    assert_mentions(&folder.refusal(&join("path = '[bc]'")), &["scale_factor", "unpack"]);
    assert_eq!(folder.tree(&join("path = '[ab]', unpack = false")).json("j.json")["attributes"], json!({}));
    assert_eq!(folder.tree(&join("path = '[de]'")).values::<f32>("j.bin"), [1.0, 2.0]);
}

#[test]
fn missing_takes_the_place_of_a_marker_too() {
    let folder = Folder::new();
    write(&folder, "a", "<f4", &[f32::NAN, 7.0], json!({"_FillValue": "NaN", "missing_value": 7}));
    let config = "views.v = { source = 'a', missing = -1 }\nsources.a.path = 'a'\n";
    assert!(folder.refusal(config).contains("unpack"));
    for unpack in [true, false] {
        let tree = folder.tree(&format!("{config}sources.a.unpack = {unpack}"));
        assert_eq!(tree.values::<f32>("v.bin"), [-1.0, -1.0]);
        assert_eq!(tree.json("v.json")["attributes"], json!({}));
    }
}

#[test]
fn the_actual_range_is_that_of_the_whole_array() {
    let folder = Folder::new();
    write(&folder, "a", "<f4", &[1f32, 2.0], json!({"actual_range": [1, 2]}));
    let tree = folder.tree("sources.a.path = 'a'");
    assert_eq!(tree.json("a[None].json")["attributes"], json!({"actual_range": [1, 2]}));
    assert_eq!(tree.json("a[:1].json")["attributes"], json!({}));
}
