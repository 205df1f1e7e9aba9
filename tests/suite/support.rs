//! What the tests share: a folder with a config in it, read through the library or a real mount.

use std::fmt::Display;
use std::fs;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use arrayfs::config::ConfigText;
use arrayfs::{Result, Tree};
use bytemuck::Pod;
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_arrayfs");

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// 0, 1, 2 and so on.
pub fn counting(count: usize) -> Vec<i32> {
    (0..count as i32).collect()
}

pub fn bytes_of<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

pub fn npy_header(descr: &str, fortran: bool, shape: &[impl Display]) -> Vec<u8> {
    let shape: String = shape.iter().map(|len| format!("{len},")).collect();
    let fortran = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape})}}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes()].concat()
}

/// Waits until the stamps of files that were just written can be trusted.
pub fn settle() {
    std::thread::sleep(Duration::from_millis(25));
}

/// Runs `check` on each seed, or on those that `ARRAYFS_SEEDS=FIRST..END` names, and lists the failures.
pub fn for_each_seed(usual: Range<u64>, check: impl Fn(u64, &mut Rng)) {
    let seeds = std::env::var("ARRAYFS_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("ARRAYFS_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| {
        println!("seed {seed}");
        catch_unwind(AssertUnwindSafe(|| check(seed, &mut Rng::with_seed(!seed)))).is_err()
    };
    let failed = Vec::from_iter(seeds.filter(fails).take(10));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn write_npy<T: Pod>(&self, name: &str, descr: &str, shape: &[u64], values: &[T]) {
        self.write(name, [&npy_header(descr, false, shape), bytemuck::cast_slice(values)].concat());
    }

    /// A Zarr array of int32 with zstd chunks, whose fill value is -1.
    pub fn write_zarr(&self, name: &str, shape: &[u64], chunks: &[u64], values: &[i32]) {
        let metadata = json!({"zarr_format": 2, "shape": shape, "chunks": chunks, "dtype": "<i4", "order": "C",
            "compressor": {"id": "zstd", "level": 1}, "filters": null, "fill_value": -1});
        self.write(&format!("{name}/.zarray"), metadata.to_string());
        let counts: Vec<_> = shape.iter().zip(chunks).map(|(len, size)| len.div_ceil(*size)).collect();
        let (inner, rows) = chunks.split_last().unwrap();
        for chunk in indices(&counts) {
            let mut decoded = Vec::new();
            for row in indices(rows) {
                let start = (0..shape.len()).try_fold(0, |offset, axis| {
                    let index = chunk[axis] * chunks[axis] + row.get(axis).unwrap_or(&0);
                    (index < shape[axis]).then_some(offset * shape[axis] + index)
                });
                let (width, end) = (shape[rows.len()], decoded.len() + *inner as usize);
                decoded.extend(start.map_or(&[][..], |start| {
                    &values[start as usize..][..(width - start % width).min(*inner) as usize]
                }));
                decoded.resize(end, -1);
            }
            let key = Vec::from_iter(chunk.iter().map(u64::to_string)).join(".");
            self.write(
                &format!("{name}/{key}"),
                zstd::bulk::compress(bytemuck::cast_slice::<i32, u8>(&decoded), -5).unwrap(),
            );
        }
    }

    /// Writes `config.toml` and opens it with no kernel.
    pub fn try_tree(&self, config: &str) -> Result<Tree> {
        self.write("config.toml", config);
        Tree::new(ConfigText::read(&self.path("config.toml"))?.parse()?)
    }

    pub fn tree(&self, config: &str) -> Tree {
        self.try_tree(config).unwrap()
    }

    /// What `arrayfs ls` says of a config that it must turn down.
    pub fn refusal(&self, config: &str) -> String {
        self.write("config.toml", config);
        self.complaint(&["ls"])
    }

    /// The standard output of a command that must succeed.
    pub fn printed(&self, arguments: &[&str]) -> String {
        let output = self.arrayfs(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The message of a command that must fail, with paths from this folder.
    pub fn complaint(&self, arguments: &[&str]) -> String {
        let output = self.arrayfs(arguments);
        assert_eq!(output.status.code(), Some(1), "{:?}", fs::read_to_string(self.path("config.toml")));
        String::from_utf8(output.stderr).unwrap().replace(&self.path("").display().to_string(), "")
    }

    /// Runs the binary in this folder.
    pub fn arrayfs(&self, arguments: &[&str]) -> Output {
        Command::new(BINARY).args(arguments).current_dir(self.0.path()).output().unwrap()
    }

    /// Mounts a config on `mnt`, through the kernel.
    pub fn mount(&self, config: &str) -> Mounted<'_> {
        self.write("config.toml", config);
        self.mount_path("config.toml")
    }

    /// Mounts a config or a data file on `mnt`.
    pub fn mount_path(&self, path: &str) -> Mounted<'_> {
        self.mounted(self.arrayfs(&["mount", path, "mnt"]))
    }

    /// Runs the binary in this folder, after `ulimit` commands.
    pub fn limited(&self, limits: &str, arguments: &[&str]) -> Output {
        let script = format!("{limits}; exec \"$0\" \"$@\"");
        Command::new("sh")
            .args(["-ec", &script, BINARY])
            .args(arguments)
            .current_dir(self.0.path())
            .output()
            .unwrap()
    }

    /// The mount that a command has made on `mnt`.
    pub fn mounted(&self, output: Output) -> Mounted<'_> {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Mounted(self)
    }
}

/// Unmounts when dropped.
pub struct Mounted<'a>(pub &'a Folder);

impl Mounted<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path("mnt").join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn values<T: Pod>(&self, name: &str) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.read(name))
    }

    pub fn stat(&self, name: &str) -> u64 {
        serde_json::from_slice::<Value>(&self.read(".arrayfs/stats.json")).unwrap()[name].as_u64().unwrap()
    }

    /// A figure such as `VmRSS` for the mount's process, in bytes.
    pub fn memory(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.stat("pid"))).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn errors(&self) -> String {
        String::from_utf8(self.read(".arrayfs/errors.log")).unwrap()
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        self.0.arrayfs(&["unmount", "--force", "mnt"]);
    }
}

/// Whole files of a tree, read front to back as a mount would.
pub trait Files {
    fn try_bytes(&self, path: &str) -> Result<Vec<u8>>;

    fn stat(&self, name: &str) -> u64;

    /// Moves the clock by which changes are checked.
    fn pass_seconds(&self, seconds: u64);

    fn bytes(&self, path: &str) -> Vec<u8> {
        self.try_bytes(path).unwrap()
    }

    fn values<T: Pod>(&self, path: &str) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes(path))
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_slice(&self.bytes(path)).unwrap()
    }
}

impl Files for Tree {
    fn pass_seconds(&self, seconds: u64) {
        self.engine.shared().clock.advance(Duration::from_secs(seconds));
    }

    fn try_bytes(&self, path: &str) -> Result<Vec<u8>> {
        let (file, mut bytes) = (self.open(path)?, Vec::new());
        while (bytes.len() as u64) < file.size() {
            bytes.extend(self.read(&file, bytes.len() as u64..bytes.len() as u64 + (1 << 20))?.into_vec());
        }
        Ok(bytes)
    }

    fn stat(&self, name: &str) -> u64 {
        serde_json::from_slice::<Value>(&self.status(arrayfs::tree::Status::Stats)).unwrap()[name]
            .as_u64()
            .unwrap()
    }
}

/// Every index of an array of this shape, in C order.
pub fn indices(shape: &[u64]) -> impl Iterator<Item = Vec<u64>> {
    (0..shape.iter().product()).map(move |mut offset: u64| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            (index[axis], offset) = (offset % shape[axis], offset / shape[axis]);
        }
        index
    })
}

/// The names in a folder, sorted.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Waits for something that another process, or the kernel, will do soon.
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
    while !has_happened() {
        assert!(std::time::Instant::now() < deadline, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
