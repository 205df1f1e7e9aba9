//! What the readers make of sound files, and how much they read to do it.

use std::collections::BTreeMap;

use arrayfs::dtype::{DType, Element};
use arrayfs::source::{Array, Chunk};
use serde_json::{Value, json};

use super::{Sample, expectations};
use crate::formats::{assert_fails, elements};

fn array(sample: &Sample, name: &str) -> Array {
    sample.open().unwrap().array(name).unwrap().unwrap()
}

#[test]
fn every_array_is_as_its_own_library_reads_it() {
    for arrays in expectations().chunk_by(|a, b| a["file"] == b["file"]) {
        let sample = Sample::new(arrays[0]["file"].as_str().unwrap());
        let container = sample.open().unwrap();
        let by_name: BTreeMap<_, _> = arrays.iter().map(|due| (due["name"].as_str().unwrap(), due)).collect();
        let mut names = container.names().unwrap();
        names.sort();
        assert!(names.iter().eq(by_name.keys()), "{names:?}");

        for (name, due) in by_name {
            let array = container.array(name);
            if let Some(word) = due["refused"].as_str() {
                assert_fails(array, &[word, name]);
                continue;
            }
            let array = array.unwrap().unwrap();
            assert_eq!(libdeflater::crc32(&elements(&array).unwrap()), due["crc32"], "{due}");
            assert_eq!(DType::little(array.dtype.element).to_string(), due["dtype"], "{due}");
            let attributes: Value = array.attributes.into_iter().map(|(key, it)| (key, it.value)).collect();
            let told = json!([array.grid.shape(), array.dims, attributes]);
            assert_eq!(told, json!([due["shape"], due["dims"], due["attributes"]]), "{due}");
        }
    }
}

#[test]
fn numeric_attributes_keep_their_type() {
    for file in ["classic.nc", "netcdf4.nc"] {
        let attributes = array(&Sample::new(file), "packed").attributes;
        let elements = ["scale_factor", "_FillValue", "units"].map(|name| attributes[name].element);
        assert_eq!(elements, [Some(Element::F32), Some(Element::I16), None]);
    }
}

#[test]
fn links_are_followed_and_their_cycles_refused() {
    for file in ["earliest.h5", "latest.h5"] {
        let sample = Sample::new(file);
        for path in ["/rows/gzip", "rows/near", "alias/near", "rows/root/rows/./gzip"] {
            assert_eq!(array(&sample, path).grid.shape(), [5, 7]);
        }
        let container = sample.open().unwrap();
        for path in ["dangling", "rows", "scalar/below", "zzz", ""] {
            assert!(container.array(path).unwrap().is_none(), "{path}");
        }
        assert_fails(container.array("loop"), &[file, "soft links"]);
    }
}

#[test]
fn every_link_of_a_large_group_is_found_by_name() {
    for file in ["large_earliest.h5", "large_latest.h5"] {
        let sample = Sample::new(file);
        let container = sample.open().unwrap();
        for number in 0..=200 {
            let found = container.array(&format!("links/{number}{}", "-".repeat(3000))).unwrap();
            assert_eq!(found.is_some(), number < 200);
        }
    }
}

#[test]
fn a_dimension_with_no_variable_is_no_array() {
    let sample = Sample::new("netcdf4.nc");
    assert!(sample.open().unwrap().array("bare").unwrap().is_none());
}

#[test]
fn only_whole_numbers_in_allocated_contiguous_storage_are_writable() {
    let (layouts, types) = (Sample::new("latest.h5"), Sample::new("types.h5"));
    assert_eq!(array(&layouts, "contiguous").read_only, None);
    for name in ["compact", "unallocated", "implicit"] {
        assert!(array(&layouts, name).read_only.is_some(), "{name}");
    }
    assert!(array(&types, "11 bits signed").read_only.is_some());
}

#[test]
fn opening_loads_no_index_and_a_lookup_only_its_path() {
    let cases = [
        ("large_earliest.h5", "tree", &[89, 89][..], 3),
        ("large_latest.h5", "tree", &[89, 89], 4),
        ("large_latest.h5", "fixed", &[2999], 3),
        ("large_latest.h5", "extensible", &[139_999], 4),
    ];
    for (file, name, chunk, depth) in cases {
        let sample = Sample::new(file);
        let requests = || sample.store.stats().source_requests.get();
        let array = array(&sample, name);
        let to_open = requests();
        assert!(to_open <= 5, "{to_open} requests to open {name} in {file}");
        for _ in 0..2 {
            assert!(matches!(array.chunks.locate(chunk), Ok(Chunk::Part { .. })));
            assert_eq!(requests() - to_open, depth, "{name} in {file}");
        }
    }
}

#[test]
fn a_streamed_netcdf3_file_has_the_records_that_fit() {
    for (file, count_size) in [("classic.nc", 4), ("offset64.nc", 4), ("data64.nc", 8)] {
        let mut sample = Sample::new(file);
        let container = sample.open_changed(|bytes| bytes[4..4 + count_size].fill(255)).unwrap();
        assert_eq!(container.array("packed").unwrap().unwrap().grid.shape(), [5, 3]);
    }
}

#[test]
fn a_user_block_may_be_added_or_cut_off_later() {
    let (mut plain, mut blocked) = (Sample::new("latest.h5"), Sample::new("user_block.h5"));
    let offset = |array: Array| match array.chunks.locate(&[0, 0]) {
        Ok(Chunk::Part { bytes, .. }) => bytes.start,
        _ => panic!("the array is in the file"),
    };
    let before = [&plain, &blocked].map(|sample| offset(array(sample, "contiguous")));
    plain.open_changed(|bytes| drop(bytes.splice(..0, [0; 512]))).unwrap();
    blocked.open_changed(|bytes| drop(bytes.drain(..1024))).unwrap();
    let after = [&plain, &blocked].map(|sample| offset(array(sample, "contiguous")));
    assert_eq!(after, [before[0] + 512, before[1] - 1024]);
}
