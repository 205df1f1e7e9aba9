//! The examples in the docs and at the top of the repository do what they say.
//!
//! Each TOML block of a page runs after the page's first. In it, `# FILE: JSON` states what a file
//! holds, perhaps over several lines, and `# error: TEXT` how the config is refused.

use std::path::Path;

use arrayfs::Tree;
use serde_json::{Value, json};

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/read_view.rs"]
mod read_view;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_page_on_views() {
    check_page(include_str!("../../docs/views.md"));
}

#[test]
fn the_page_on_the_config() {
    check_page(include_str!("../../docs/config.md"));
}

#[test]
fn every_key_is_in_the_docs() {
    let pages = [include_str!("../../docs/config.md"), include_str!("../../docs/views.md")].concat();
    let schema: Value = serde_json::from_str(&Folder::new().printed(&["generate", "schema"])).unwrap();
    for table in ["MountDecl", "SourceDecl", "ViewDecl", "Hyperslab"] {
        for key in schema["$defs"][table]["properties"].as_object().unwrap().keys() {
            assert!(pages.contains(&format!("`{key}`")), "{key}");
        }
    }
}

/// NumPy gives these figures for `temperature[::3, ::-1, ::2]`.
#[test]
fn the_sample_config_mounts_and_the_library_example_reads_it() {
    let config = Path::new(ROOT).join("config.toml");
    assert_eq!(read_view::extremes(&config, "strided.bin").unwrap(), (235.0, 305.0));

    let folder = Folder::new();
    let mount = folder.mount_path(config.to_str().unwrap());
    let values = mount.values::<f32>("strided.bin");
    assert_eq!((values.len(), values.into_iter().map(f64::from).sum()), (4 * 37 * 36, 1496940.0));
}

fn check_page(page: &str) {
    let blocks: Vec<_> = page.split("```toml\n").skip(1).flat_map(|rest| rest.split("```").next()).collect();
    assert!(page.contains("\n# ") && blocks.len() > 1);
    let folder = files_of_the_examples();
    for (number, block) in blocks.iter().enumerate() {
        let tree = folder.try_tree(&[if number > 0 { blocks[0] } else { "" }, block].concat());
        if let Some((_, message)) = block.split_once("# error: ") {
            let error = tree.err().expect(block).to_string();
            assert!(error.ends_with(message.trim()), "{error}");
            continue;
        }
        let (tree, block) = (tree.expect(block), format!("\n{block}").replace("\n#  ", ""));
        for statement in block.lines().filter_map(|line| line.strip_prefix("# ")) {
            let (path, stated) = statement.split_once(": ").expect(statement);
            let stated: Value = serde_json::from_str(stated).expect(statement);
            assert_eq!(as_floats(&held(&tree, path, &stated)), as_floats(&stated), "{path}");
        }
    }
}

fn files_of_the_examples() -> Folder {
    let folder = Folder::new();
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), folder.path("examples")).unwrap();
    folder.write_zarr("grid.zarr", &[4, 6], &[3, 4], &counting(24));
    folder.write_npy("real.npy", "<f8", &[5], &[0.25, 0.75, -1e9, 1e9, f64::NAN]);
    folder.write_npy("rows.npy", "<i8", &[2], &[3i64, 1]);
    folder.write_npy("mask.npy", "|b1", &[6], &[1u8, 0, 1, 0, 0, 0]);
    folder.write("counts.dat", Vec::from_iter(0..10));
    folder.write("tiles/00.bin", [1, 2]);
    folder.write("tiles/02.bin", [5]);
    folder
}

/// The stated keys of a `.json`, the nested values of an `.npy`, or the flat ones of a `.bin`.
fn held(tree: &Tree, path: &str, stated: &Value) -> Value {
    let (stem, ending) = path.rsplit_once('.').unwrap();
    let description = tree.json(&format!("{stem}.json"));
    if ending == "json" {
        return stated.as_object().unwrap().keys().map(|key| (key, description[key].clone())).collect();
    }
    let shape: Vec<usize> = serde_json::from_value(description["shape"].clone()).unwrap();
    let (bytes, dtype) = (tree.bytes(path), description["dtype"].as_str().unwrap());
    let elements = &bytes[bytes.len() - description["nbytes"].as_u64().unwrap() as usize..];
    let flat = elements.chunks(dtype[2..].parse().unwrap()).map(|bytes| match dtype {
        "|u1" => bytes[0].into(),
        "<i2" => i16::from_le_bytes(bytes.try_into().unwrap()).into(),
        "<i4" => i32::from_le_bytes(bytes.try_into().unwrap()).into(),
        ">f4" => f32::from_be_bytes(bytes.try_into().unwrap()).into(),
        "<f8" => f64::from_le_bytes(bytes.try_into().unwrap()),
        other => panic!("no example had {other} before"),
    });
    let flat: Vec<_> = flat.map(|value| if value.is_nan() { json!("NaN") } else { json!(value) }).collect();
    let inner = if ending == "npy" { &shape[1..] } else { &[] };
    inner.iter().rfold(flat, |rows, &len| rows.chunks(len).map(Value::from).collect()).into()
}

/// JSON values tell 1 from 1.0.
fn as_floats(value: &Value) -> Value {
    match value {
        Value::Array(values) => values.iter().map(as_floats).collect(),
        Value::Number(number) => json!(number.as_f64()),
        other => other.clone(),
    }
}
