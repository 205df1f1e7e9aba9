//! HDF5 and NetCDF, on the files that `fixtures/make_hdf5.py` wrote.

mod damage;
mod structure;
mod views;

use std::fs;
use std::path::PathBuf;

use arrayfs::Result;
use arrayfs::source::{Container, hdf5, netcdf3};
use arrayfs::store::Store;
use serde_json::Value;
use tempfile::TempDir;

use super::{fixture, local, store};

/// For each array: its file and name, and either a word of its refusal or what its library read.
fn expectations() -> Vec<Value> {
    let lines = fs::read_to_string(fixture("hdf5/arrays.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A copy of a fixture, in a folder of its own.
struct Sample {
    _folder: TempDir,
    path: PathBuf,
    bytes: Vec<u8>,
    store: Store,
}

impl Sample {
    fn new(name: &str) -> Self {
        let packed = fs::read(fixture(&format!("hdf5/{name}.zst"))).unwrap();
        let (folder, bytes) = (TempDir::new().unwrap(), zstd::decode_all(&packed[..]).unwrap());
        let path = folder.path().join(name);
        fs::write(&path, &bytes).unwrap();
        Self { _folder: folder, path, bytes, store: store() }
    }

    fn open(&self) -> Result<Box<dyn Container>> {
        let file = self.store.stat(&local(&self.path))?.unwrap();
        Ok(match hdf5::open(&file)? {
            Some(container) => Box::new(container),
            None => Box::new(netcdf3::open(&file)?),
        })
    }

    fn open_changed(&mut self, change: impl FnOnce(&mut Vec<u8>)) -> Result<Box<dyn Container>> {
        let mut bytes = self.bytes.clone();
        change(&mut bytes);
        fs::write(&self.path, bytes).unwrap();
        self.store = store();
        self.open()
    }
}
