//! npy, npz and safetensors.

use std::fs;
use std::path::{Path, PathBuf};

use arrayfs::Result;
use arrayfs::source::{Array, Container, npy, npz, safetensors};
use fastrand::Rng;
use tempfile::TempDir;

use super::{assert_fails, elements, fixture, local, mutated, served, store};

const NPZ: [&str; 3] = ["stored.npz", "deflated.npz", "zip64.npz"];

fn open(path: &Path) -> Result<Box<dyn Container>> {
    let file = store().stat(&local(path))?.unwrap();
    Ok(match path.extension().unwrap().to_str().unwrap() {
        "npy" => Box::new(npy::open(&file)?),
        "npz" => Box::new(npz::open(&file)?),
        _ => Box::new(safetensors::open(&file)?),
    })
}

fn array(path: &Path, name: &str) -> Result<Array> {
    Ok(open(path)?.array(name)?.unwrap())
}

fn archive(name: &str) -> PathBuf {
    fixture("archives").join(name)
}

fn altered(folder: &TempDir, name: &str, alter: impl FnOnce(&mut Vec<u8>)) -> PathBuf {
    let (mut bytes, path) = (fs::read(archive(name)).unwrap(), folder.path().join(name));
    alter(&mut bytes);
    fs::write(&path, bytes).unwrap();
    path
}

fn position(bytes: &[u8], part: &[u8]) -> usize {
    bytes.windows(part.len()).position(|window| window == part).unwrap()
}

#[track_caller]
fn assert_counts(file: &str, name: &str, shape: &[u64]) {
    let array = array(&archive(file), name).unwrap();
    let counting: Vec<_> = (0..shape.iter().product::<u64>() as i16).flat_map(i16::to_le_bytes).collect();
    assert_eq!(served(&archive(file), name, "..."), counting, "{name} in {file}");
    assert_eq!((array.grid.shape(), elements(&array).unwrap()), (shape.into(), counting), "{name} in {file}");
    assert_eq!(array.read_only.is_none(), file.ends_with(".npy"));
}

#[test]
fn every_npy_version_is_read() {
    for major in 1..=3 {
        assert_counts(&format!("version{major}.npy"), "", &[2, 3, 4]);
    }
}

#[test]
fn a_long_npy_header_is_read() {
    let folder = TempDir::new().unwrap();
    let path = altered(&folder, "version1.npy", |bytes| {
        bytes.splice(100..100, [b' '; 64 * 256]);
        bytes[9] += 64;
    });
    let expected = elements(&array(&archive("version1.npy"), "").unwrap());
    assert_eq!(elements(&array(&path, "").unwrap()).unwrap(), expected.unwrap());
}

#[test]
fn members_are_listed_and_read() {
    for file in NPZ {
        let npz = open(&archive(file)).unwrap();
        assert_eq!(npz.names().unwrap(), ["empty", "fortran", "plain", "scalar", "text"]);
        assert!(npz.array("absent").unwrap().is_none());
        assert_fails(npz.array("text"), &[file, "text", "<U3"]);
        assert_counts(file, "fortran.npy", &[2, 3, 4]);
    }
    assert_eq!(open(&archive("tensors.safetensors")).unwrap().names().unwrap().len(), 3);
    for file in NPZ.into_iter().chain(["tensors.safetensors"]) {
        assert_counts(file, "plain", &[4, 5]);
        assert_counts(file, "scalar", &[]);
        assert_counts(file, "empty", &[0, 3]);
    }
}

#[test]
fn a_cut_file_is_refused_with_its_size() {
    let folder = TempDir::new().unwrap();
    for (file, name) in [("version1.npy", ""), ("deflated.npz", "plain"), ("tensors.safetensors", "plain")] {
        for len in [7, 50, fs::metadata(archive(file)).unwrap().len() as usize - 5] {
            let path = altered(&folder, file, |bytes| bytes.truncate(len));
            assert_fails(array(&path, name), &[file, "cut short", &format!(" {len} bytes")]);
        }
    }
}

#[test]
fn a_deflated_members_checksum_is_verified() {
    let folder = TempDir::new().unwrap();
    let path = altered(&folder, "deflated.npz", |bytes| {
        let first_entry = position(bytes, b"PK\x01\x02");
        bytes[first_entry + 16] ^= 1;
    });
    assert_fails(elements(&array(&path, "plain").unwrap()), &["checksum"]);
}

#[test]
fn a_tensor_must_fill_its_place() {
    let folder = TempDir::new().unwrap();
    let path = altered(&folder, "tensors.safetensors", |bytes| {
        let shape = position(bytes, b"[4,5]");
        bytes[shape + 1] = b'3';
    });
    assert_fails(array(&path, "plain"), &["plain", "30 bytes"]);
}

#[test]
fn mutated_files_never_panic() {
    let (folder, rng) = (TempDir::new().unwrap(), &mut Rng::with_seed(1));
    for file in NPZ.into_iter().chain(["version1.npy", "version3.npy", "tensors.safetensors"]) {
        let mut read = || -> Result<()> {
            let container = open(&altered(&folder, file, |bytes| *bytes = mutated(rng, bytes)))?;
            let names = container.names()?.into_iter().filter(|name| name != "text");
            names.into_iter().try_for_each(|name| elements(&container.array(&name)?.unwrap()).map(drop))
        };
        let refused = (0..400).filter(|_| read().is_err()).count();
        assert!((1..400).contains(&refused), "{refused} mutations of {file} were refused");
    }
}
