//! Cut, changed and mutated files.

use std::collections::BTreeSet;
use std::ops::Range;

use arrayfs::Result;
use arrayfs::source::{Array, Container};
use fastrand::Rng;
use hdf5_reader::checksum::jenkins_lookup3;

use super::Sample;
use crate::formats::{assert_fails, decode};
use crate::remote::assert_mentions;

/// Up to a dozen chunks of an array, decoded.
fn some_chunks(array: &Array) -> Result<Vec<Vec<u8>>> {
    // The engine refuses chunks that do not fit its budget, and so does this.
    let len = array.grid.max_chunk_shape().iter().product::<u64>() as usize * array.dtype.size();
    if len > 1 << 20 || array.grid.shape().contains(&0) {
        return Ok(Vec::new());
    }
    let mut rng = Rng::with_seed(0);
    let chunks: BTreeSet<Vec<_>> =
        (0..12).map(|_| array.grid.axes.iter().map(|axis| rng.u64(..axis.chunk_count())).collect()).collect();
    chunks.iter().map(|chunk| decode(array, chunk)).collect()
}

fn contents(container: &dyn Container, name: &str) -> Result<Option<Vec<Vec<u8>>>> {
    container.array(name)?.as_ref().map(some_chunks).transpose()
}

/// The metadata blocks that end in a checksum, without it.
fn checksummed_blocks(bytes: &[u8]) -> Vec<Range<usize>> {
    const SIGNATURES: &str = "OHDR OCHK BTHD BTIN BTLF FAHD FADB EAHD EAIB EASB EADB FRHP FHIB SMTB";
    let starts = bytes
        .windows(4)
        .enumerate()
        .filter(|(_, four)| SIGNATURES.split(' ').any(|it| it.as_bytes() == *four));
    let block = |(start, _): (usize, _)| {
        let mut ends = start + 8..(start + 2048).min(bytes.len() - 3);
        ends.find(|&end| bytes[end..end + 4] == jenkins_lookup3(&bytes[start..end]).to_le_bytes())
            .map(|end| start..end)
    };
    starts.filter_map(block).collect()
}

/// Changes a few bytes. Checksums are then put right, or they would turn away almost every change.
fn mutate(bytes: &mut [u8], blocks: &[Range<usize>], rng: &mut Rng) {
    for _ in 0..rng.usize(1..6) {
        // Most of a file is padding, so this looks for bytes that are in use.
        let at =
            (0..20).map(|_| rng.usize(..bytes.len())).find(|&at| !matches!(bytes[at], 0 | b'-')).unwrap_or(0);
        let at = (at + rng.usize(..4)).min(bytes.len() - 1);
        match rng.u8(..4) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = rng.u8(..),
            2 => bytes[at] = rng.u8(..4),
            _ => bytes[at..].iter_mut().take(rng.usize(1..9)).for_each(|byte| *byte = 255),
        }
    }
    for block in blocks {
        let checksum = jenkins_lookup3(&bytes[block.clone()]);
        bytes[block.end..block.end + 4].copy_from_slice(&checksum.to_le_bytes());
    }
}

/// `ARRAYFS_MUTATIONS` sets the rounds for each file, for a longer search.
#[test]
fn mutated_files_give_values_or_errors() {
    let rounds = std::env::var("ARRAYFS_MUTATIONS").map_or(60, |rounds| rounds.parse().unwrap());
    let mut files: Vec<_> =
        super::expectations().iter().map(|due| due["file"].as_str().unwrap().to_owned()).collect();
    files.dedup();
    for file in files {
        let mut sample = Sample::new(&file);
        let blocks = checksummed_blocks(&sample.bytes);
        let (mut read, mut refused) = (0, 0);
        for seed in 0..rounds {
            let mut check = |result: Result<()>| match result {
                Ok(()) => read += 1,
                Err(error) if error.message().contains("internal error") => {
                    panic!("{file}, seed {seed}: {error}")
                }
                Err(_) => refused += 1,
            };
            let opened = sample.open_changed(|bytes| mutate(bytes, &blocks, &mut Rng::with_seed(seed)));
            match opened.and_then(|container| Ok((container.names()?, container))) {
                Ok((names, container)) => {
                    names.iter().for_each(|name| check(contents(&*container, name).map(drop)))
                }
                Err(error) => check(Err(error)),
            }
        }
        assert!(read > 0 && refused > 0, "{file}: {read} read, {refused} refused");
    }
}

#[test]
fn a_flipped_bit_in_checksummed_metadata_never_changes_a_value() {
    let mut sample = Sample::new("shared.h5");
    let sound = sample.open().unwrap();
    let arrays: Vec<_> =
        sound.names().unwrap().into_iter().map(|name| (contents(&*sound, &name).unwrap(), name)).collect();
    let (mut rng, mut refused) = (Rng::with_seed(1), 0);
    for block in checksummed_blocks(&sample.bytes) {
        let opened = sample.open_changed(|bytes| bytes[rng.usize(block)] ^= 1 << rng.u8(..8));
        for (due, name) in &arrays {
            match opened.as_ref().map_err(Clone::clone).and_then(|container| contents(&**container, name)) {
                Ok(found) => assert_eq!(found, *due, "{name}"),
                Err(error) => {
                    assert_mentions(error.message(), &["shared.h5"]);
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 0);
}

#[test]
fn a_cut_file_is_refused_with_its_name_and_size() {
    let cases = [
        ("earliest.h5", "scalar"),
        ("user_block.h5", "scalar"),
        ("netcdf4.nc", "x"),
        ("classic.nc", "short"),
    ];
    for (file, name) in cases {
        let mut sample = Sample::new(file);
        for len in [sample.bytes.len() - 4, sample.bytes.len() / 2] {
            let array =
                sample.open_changed(|bytes| bytes.truncate(len)).and_then(|container| container.array(name));
            assert_fails(array, &[file, &len.to_string()]);
        }
    }
}
