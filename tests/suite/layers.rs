//! Each module uses only those beneath it in the picture in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// How far each module is from the top.
fn depths() -> BTreeMap<&'static str, usize> {
    let page = include_str!("../../docs/architecture.md");
    let picture = page.split("## Layers").nth(1).unwrap().split("```").nth(1).unwrap();
    let layers = picture.lines().skip(1).enumerate();
    layers.flat_map(|(depth, layer)| layer.split_whitespace().map(move |module| (module, depth))).collect()
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The name that follows each `crate::`, and those in braces after one.
fn names_from_the_root(code: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(move |path| path.trim_start().split(|c| !is_in_name(c)).next())
}

#[test]
fn modules_use_only_the_layers_beneath_them() {
    let (depths, source) = (depths(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut faults = Vec::new();
    for file in files_in(&source) {
        let path = file.strip_prefix(&source).unwrap();
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = depths.get(module).unwrap_or_else(|| panic!("{module} is not in the picture"));
        for name in names_from_the_root(&fs::read_to_string(&file).unwrap()) {
            let used = if name == "Tree" { "tree" } else { name };
            if used != module && depths.get(used).is_some_and(|depth| depth <= own) {
                faults.push(format!("{} uses {used}", path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
