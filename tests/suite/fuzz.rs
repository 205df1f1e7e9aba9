//! Hostile configs, paths, index files and data, through the whole reader. Each must give bytes or
//! an error. `ARRAYFS_SEEDS=0..100000` makes the search longer, and `--nocapture` shows the counts.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrayfs::config::ConfigText;
use arrayfs::{Result, Tree};
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::Value;

use crate::support::*;

const SMALL: &str = "0 1 1 1 2 2 3 4 6 -1";
const EXTREME: &str = "-2 -7 32 255 4096 2147483648 4294967296 1099511627776 1152921504606846975 \
    4611686018427387904 6500000000000000000 9223372036854775807 -9223372036854775808 18446744073709551615";
const FLOATS: &str = "0.0 -0.0 1.5 -9999 1e308 5e-324 nan inf -inf";
const DTYPES: &str = "u1 u1 >i2 i4 u8 f2 >f4 f8 c8 >c16 bool bfloat16 M8[ns] m8[0s] M8[4294967296D] M8[ f3 é";
const SCRAPS: [&str; 24] = [
    "[", "]", "{", "}", ",", ":", "-", "...", "None", "@", "/", "..", "*", "**", "{i}", "{0}", "{1:255}",
    ".T", "é", "\0", "\n", " ", "=", "\u{feff}",
];

/// In these, `%` and a letter stand for something random: see [`expand`].
const SOURCES: [&str; 12] = [
    "path = 'a.zarr'",
    "path = 'a.npy'\ndims = ['y', 'x']",
    "path = './%p'\n%j",
    "path = ['a.npy', 'a.zarr']\n%j\nunpack = true",
    "path = 'a.zarr'\nragged = %L",
    "path = 'a.raw'\ndtype = '%d'\nshape = %L\noffset = %n\ntrailing = true\norder = 'F'",
    "path = 'a.raw'\ndtype = '%d'\nshape = [-1, %n]\ntrailing = true",
    "path = 'a.zarr/0.0'\ndtype = '%d'\nshape = %L\ncompression = 'zstd'\noffset = %n\ntrailing = true",
    "path = 't/{0}_{1}'\ndtype = '%d'\nshape = [%e, %n]\nchunks = [%e, %n]\nfill_value = 0",
    "path = 't/{0}'\ndtype = 'u1'\nshape = [%e]\nchunks = [%e]\nchunk_offset = [%e]\noffset = %n\nfill_value = %n",
    "path = 'a.zarr/{0}.{1}'\ndtype = 'i4'\nshape = [%n, 6]\nchunks = [%n, %L]\ncompression = 'zstd'\nfill_value = %f",
    "path = 't/%p'\ndtype = '%d'\nshape = [4, 6]\nchunks = [4, %n]\nfill_value = %f",
];
const STEPS: [&str; 20] = [
    "slice = '%s'",
    "slice = '%i'",
    "slice = '%r, %i'",
    "slice = { y = '%i', x = %n }",
    "section = '%r, %r'",
    "hyperslab = { offset = [%n, 0], count = [%n, 1], stride = [%n, %n], block = [%n, %n] }",
    "hyperslabs = [{ offset = [0, 0], count = [%n, 1], stride = [%n, 2] }, { op = 'xor', offset = [%n, 0], count = [%n, %n] }]",
    "hyperslabs = []",
    "points = [%L, [%n, %n]]",
    "squeeze = %L",
    "transpose = true",
    "transpose = %L",
    "reshape = %L",
    "reshape = [-1, %n]",
    "dtype = '%d'\nclamp = true",
    "dtype = '%d'\nscale = %f\nshift = %f\nmissing = %f",
    "order = 'F'",
    "split = %n",
    "files = ['%p', '%p.unf']",
    "files = ['f%n.unf', 'f.nrrd', 'f.hdr', 'f.img']\nheader = '@a.raw'",
];

fn expand(rng: &mut Rng, template: &str) -> String {
    let word = |rng: &mut Rng, words: &str| rng.choice(Vec::from_iter(words.split(' '))).unwrap().to_owned();
    let any = |rng: &mut Rng, templates: &[&str]| {
        let template = rng.choice(templates).unwrap();
        expand(rng, template)
    };
    let several =
        |rng: &mut Rng, template| Vec::from_iter((0..rng.usize(..4)).map(|_| expand(rng, template)));
    let mut parts = template.split('%');
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, part| {
        let value = match &part[..1] {
            "n" if rng.u8(..4) > 0 => word(rng, SMALL),
            "n" | "e" => word(rng, EXTREME),
            "f" => word(rng, FLOATS),
            "d" => word(rng, DTYPES),
            "L" => format!("[{}]", several(rng, "%n").join(", ")),
            "r" => any(rng, &[":", "%n:", ":%n", "::%n", "%n:%n:%n"]),
            "i" => any(rng, &["%n", "%r", "%r", "%L", "[%r, %n, %r]", "None", "..."]),
            "s" => several(rng, "%i").join(","),
            "j" => any(rng, &["concat = %n", "stack = %n", "stack = 'y'"]),
            "x" => rng.choice(SCRAPS).unwrap().escape_debug().to_string(),
            _ => any(rng, &["%x%x", "a%x", "%x.npy", "a.%x%xpy", "%x/%x%x", "{%n:%n}{1}", "[%x-%x]*"]),
        };
        text + &value + &part[1..]
    })
}

fn mutated(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.usize(1..3) {
        // Most of a data file is padding, so this looks for bytes that are in use.
        let mut places = (0..20).map(|_| rng.usize(..=bytes.len()));
        let at = places.find(|&at| bytes.get(at) != Some(&0)).unwrap_or(0);
        let (end, digit) = (bytes.len().min(at + 1), bytes.get(at).is_some_and(u8::is_ascii_digit));
        let new = match rng.u8(..16) {
            _ if digit => expand(rng, "%n").into(),
            0 => return bytes[..at].into(),
            1..4 => rng.choice(SCRAPS).unwrap().into(),
            4..8 => vec![rng.choice([0, 1, 0x7f, 0xff]).unwrap()],
            _ => vec![bytes.get(at).unwrap_or(&0) ^ 1 << rng.u8(..8)],
        };
        bytes.splice(at..end, new);
    }
    bytes
}

/// Runs an attempt for each seed. Some must succeed and some fail, or the search shows little.
fn fuzz(what: &str, seeds: Range<u64>, attempt: impl Fn(&mut Rng) -> Result<()>) {
    let (read, refused) = (AtomicU64::new(0), AtomicU64::new(0));
    for_each_seed(seeds, |_, rng| {
        let outcome =
            attempt(rng).inspect_err(|error| assert!(!error.message().contains("internal error"), "{error}"));
        (if outcome.is_ok() { &read } else { &refused }).fetch_add(1, Relaxed);
    });
    println!("{what}: {read:?} read, {refused:?} refused");
    assert!(read.into_inner() > 0 && refused.into_inner() > 0);
}

fn open(folder: &Folder, text: String) -> Result<Tree> {
    println!("{text}");
    let config = ConfigText { path: Some(folder.path("config.toml")), text };
    config.parse().and_then(Tree::new).inspect_err(|error| assert!(config.render(error).starts_with("error")))
}

/// Reads at the start, the end and somewhere between.
fn sample(tree: &Tree, path: &str, rng: &mut Rng) -> Result<()> {
    let file = tree.open(path)?;
    [0, file.size().saturating_sub(3000), rng.u64(..=file.size())].into_iter().try_for_each(|start| {
        assert_eq!(tree.read(&file, start..start + 4096)?.size(), 4096.min(file.size() - start));
        Ok(())
    })
}

fn sample_all(tree: &Tree, rng: &mut Rng) -> Result<()> {
    tree.list("", Duration::MAX)?.from(0).take(100).for_each(drop);
    tree.listed.iter().try_for_each(|(name, files)| {
        let resolved = tree.resolved(name, Duration::MAX)?;
        let published = resolved.published.as_ref().unwrap();
        let item = rng.u64(..published.item_count().unwrap_or(1).max(1)).to_string();
        // Describing millions of chunks is slow in a debug build.
        let describes = published.byte_count() < 1 << 20 || rng.u8(..100) == 0;
        let mut files = files.iter().filter(|file| describes || file.kind.has_elements());
        files.try_for_each(|file| sample(tree, &file.path.replace("{i}", &item), rng))
    })
}

fn samples() -> Folder {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 6], &[3, 4], &counting(24));
    folder.write_npy("a.npy", "<i4", &[4, 6], &counting(24));
    folder.write("a.raw", [1; 96]);
    folder.write("t/0_0", [1; 24]);
    folder
}

#[test]
fn configs() {
    let folder = samples();
    fuzz("configs", 0..3000, |rng| {
        let unusual =
            rng.choice(["memory = %e", "memory = '%eEB'", "threads = %n"]).filter(|_| rng.u8(..5) == 0);
        let mount = unusual.unwrap_or("memory = '8MiB'");
        let mut template = format!("[mount]\n{}\n[sources.v0]\n{}\n", mount, rng.choice(SOURCES).unwrap());
        for n in 0..rng.usize(..3) {
            let source = if rng.u8(..6) == 0 { format!("['v{n}', 'v{n}']\n%j") } else { format!("'v{n}'") };
            template += &format!("[views.v{}]\nsource = {source}\n{}\n", n + 1, rng.choice(STEPS).unwrap());
        }
        let mut text = expand(rng, &template);
        if rng.u8(..8) == 0 {
            text = String::from_utf8_lossy(&mutated(rng, text.into())).into();
        }
        let escapes = ["'/", "@/", "/..", "../", "'..'"].iter().any(|start| text.contains(start));
        arrayfs::ensure!(!escapes, "a path might lead out of the test's own folder");
        sample_all(&open(&folder, text)?, rng)
    });
}

#[test]
fn paths_in_the_mount() {
    let folder = samples();
    let tree = folder.tree(
        "sources.a.path = 'a.zarr'
         sources.r = { path = 'a.npy', ragged = [1, 0, 3] }
         sources.huge = { path = 't/{0}-{1}', dtype = 'u1', shape = [1152921504606846975, 3], chunks = [999, 2], fill_value = 1 }
         views.v = { source = 'a', split = 0, files = ['v/{i}/x.npy', '{i}.unf'] }",
    );
    let shapes = [
        "a[%s].npy",
        "a[%s].T.json",
        "r[%s].bin",
        "huge[%s].T.bin",
        "huge[%i].npy",
        "v/%n/x.npy",
        "%n.unf",
        "%p",
    ];
    fuzz("paths", 0..3000, |rng| {
        let shape = rng.choice(shapes).unwrap();
        let mut path = expand(rng, shape);
        if rng.u8(..4) == 0 && !path.starts_with("huge") {
            path = String::from_utf8_lossy(&mutated(rng, path.into())).into();
        }
        println!("{path:?}");
        drop(tree.list(&path, Duration::MAX));
        sample(&tree, &path, rng)
    });
}

#[test]
fn index_files() {
    let folder = samples();
    fuzz("index files", 0..1500, |rng| {
        let uses = ["slice = '@i.npy'", "slice = ':, @i.npy'", "points = '@i.npy'"];
        let config = match rng.choice(uses).filter(|_| rng.u8(..4) > 0) {
            Some(key) => format!("sources.a.path = 'a.npy'\nviews.v = {{ source = 'a', {key} }}"),
            None => "sources.a = { path = 'a.npy', ragged = '@i.npy' }".into(),
        };
        let dtype = if rng.bool() { expand(rng, "%d") } else { "i1".into() };
        let shape = Vec::from_iter((0..rng.usize(..3)).map(|_| expand(rng, "%n")));
        let mut bytes = npy_header(&dtype, rng.bool(), &shape);
        bytes.extend((0..96).map(|_| rng.choice([0, 0, 0, 0, 1, 1, 2, 2, 3, 0xff]).unwrap()));
        folder.write("i.npy", if rng.u8(..4) == 0 { mutated(rng, bytes) } else { bytes });
        sample_all(&open(&folder, config)?, rng)
    });
}

/// Every fixture's files by path, and its arrays: a path and a dataset.
type Fixtures = (BTreeMap<String, Vec<u8>>, Vec<(String, String)>);

fn fixtures() -> Fixtures {
    let (mut files, mut arrays) = Fixtures::default();
    let zarr: Value = serde_json::from_slice(&fs::read(fixture("zarr_stores.json")).unwrap()).unwrap();
    for (path, file) in zarr["files"].as_object().unwrap() {
        let bytes = file
            .as_str()
            .map_or_else(|| file.to_string().into(), |text| BASE64_STANDARD.decode(text).unwrap());
        files.insert(path.clone(), bytes);
    }
    arrays.extend(zarr["arrays"].as_object().unwrap().keys().map(|path| (path.clone(), String::new())));
    for line in fs::read_to_string(fixture("hdf5/arrays.jsonl")).unwrap().lines() {
        let array: Value = serde_json::from_str(line).unwrap();
        let [file, name] = ["file", "name"].map(|key| array[key].as_str().unwrap().to_owned());
        let unpack =
            || zstd::decode_all(fs::File::open(fixture(&format!("hdf5/{file}.zst"))).unwrap()).unwrap();
        files.entry(file.clone()).or_insert_with(unpack);
        arrays.push((file, name));
    }
    for name in
        ["deflated.npz", "stored.npz", "zip64.npz", "tensors.safetensors", "version1.npy", "version3.npy"]
    {
        files.insert(name.into(), fs::read(fixture(&format!("archives/{name}"))).unwrap());
        let survey = arrayfs::source::survey(name, &fixture("archives")).unwrap();
        arrays.extend(survey.arrays.into_iter().map(|(dataset, _)| (name.into(), dataset)));
    }
    (files, arrays)
}

/// The formats' own tests stop at small decoded chunks. This goes on through views and the engine,
/// with whatever shapes, grids and attributes the damage yields.
#[test]
fn fixtures_through_the_whole_reader() {
    let ((files, arrays), folder) = (fixtures(), Folder::new());
    files.iter().for_each(|(path, bytes)| folder.write(path, bytes));
    fuzz("fixtures", 0..1000, |rng| {
        let (path, dataset) = rng.choice(&arrays).unwrap();
        let own = files.iter().filter(|(name, _)| *name == path || name.starts_with(&format!("{path}/")));
        let (name, sound) = rng.choice(Vec::from_iter(own)).unwrap();
        folder.write(name, mutated(rng, sound.clone()));
        let dataset = if dataset.is_empty() { String::new() } else { format!("dataset = {dataset:?}, ") };
        let step =
            rng.choice(["order = 'C'", "order = 'F'", "slice = '..., ::-2'", "dtype = '>f4'"]).unwrap();
        let config = format!(
            "mount.memory = '8MiB'\nsources.a = {{ path = {path:?}, {dataset}unpack = {} }}\nviews.v = {{ source = 'a', {step} }}",
            rng.u8(..4) == 0
        );
        let outcome = open(&folder, config).and_then(|tree| sample_all(&tree, rng));
        folder.write(name, sound);
        outcome
    });
}
