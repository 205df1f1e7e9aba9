//! Joins, ragged and split views, chunk grids, and how a config is refused. The examples of
//! docs/views.md cover each kind of selection.

use serde_json::json;

use crate::support::*;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<i4", &[10, 20], &counting(200));
    folder.write_npy("narrow.npy", "<i4", &[10, 3], &counting(30));
    folder.write_npy("mask.npy", "|b1", &[3], &[1u8; 3]);
    folder
}

/// A config whose sixth line is the first of `keys`.
fn with_view(keys: &str) -> String {
    format!("[sources.a]\npath = 'a.npy'\ndims = ['y', 'x']\n[views.v]\nsource = 'a'\n{keys}")
}

#[test]
fn a_refusal_points_at_its_line_and_gives_the_cure() {
    assert_eq!(
        folder().refusal(&with_view("slice = ':, [0, 25]'")),
        r#"error: view "v": index 25 is out of range for axis 1 ("x"), which has 20 elements
 --> config.toml:6:9
  |
6 | slice = ':, [0, 25]'
  |         ^^^^^^^^^^^^ use -20 to 19
"#
    );
}

/// Each paragraph is the last keys of a config, then its message. The fault is on the last line of keys.
const REFUSALS: &str = r#"slice = '-11'
view "v": index -11 is out of range for axis 0 ("y"), which has 10 elements; use -10 to 9

slice = '::0'
view "v": the step of "::0" is 0, and must be another whole number

slice = '1, 2, 3'
view "v": the slice has 3 items, and the array has 2 axes: [10, 20]

slice = '1;2'
view "v": "1;2" is not an index or a range; write it as in NumPy: 5, -1, 10:20, ::2, [7, 2, 10:20], ... or None

slice = '@mask.npy'
view "v": @mask.npy: the mask has 3 elements, and axis 0 ("y") has 10

slice = { z = '1' }
view "v": no axis is named "z"; use one of `y`, `x`

section = '0:10, :'
view "v": index 10 is out of range for axis 0 ("y"), which has 10 elements; use 0 to 9

hyperslab = { offset = [0, 0], count = [2, 2], block = [2, 2] }
view "v": on axis 0 ("y"), which has 10 elements: blocks of 2 overlap at a stride of 1

hyperslab = { offset = [0, 15], count = [2, 2], stride = [1, 5] }
view "v": on axis 1 ("x"), which has 20 elements: the blocks reach index 20, and the last is 19

points = [[0, 0], [3, 20]]
view "v": point 1: index 20 is out of range for axis 1 ("x"), which has 20 elements; use -20 to 19

slice = '1'
section = '1, 1'
view "v": a view takes one selection, and this has both `slice` and `section`; make a view of a view to apply one after the other

squeeze = [0]
view "v": cannot squeeze axis 0 ("y"), which has 10 elements and not 1

transpose = [0, 0]
view "v": `transpose` must name each of the 2 axes once, and it names [0, 0]

split = 2
view "v": there is no axis 2 among 2; use -2 to 1

reshape = [7, -1]
view "v": the shape [7, -1] cannot hold exactly 200 elements

scale = 2
view "v": `scale` needs `dtype`; say what type the scaled values have

scale = 2
dtype = 'u1'
view "v": scaled values may not fit in uint8; add `clamp = true` to round and saturate

transpoze = true
unknown key `transpoze`; did you mean `transpose`?

files = 'v.bin'
invalid type: string "v.bin", expected a list, in square brackets

hyperslab = { offset = [-1, 0], count = [1, 1] }
invalid value: integer `-1`, expected a whole number, 0 or more

[sources]
path = 'a.npy'
invalid type: string "a.npy", expected a table such as [sources.NAME], with a `path`

files = ['../v.bin']
view "v": "../v.bin" is not a path within the mount; write it as "name.bin" or "folder/name.bin"

files = ['v.tif']
view "v": a reader of "v.tif" would expect the .tif format, which arrayfs does not write; end it in .bin, .npy, .nrrd, .unf, .hdr or .json, or give the view a `header` of that format

files = ['v.bin', 'v.bin/w.bin']
view "v": "v.bin/w.bin" clashes with another path in the mount; rename one

split = 0
files = ['v.bin']
view "v": the view has many items, so "v.bin" needs one {i} for their number

files = ['v.npy']
header = '@mask.npy'
view "v": `header` goes before the elements of a raw file, and `files` lists none; add one, such as a .bin, or remove `header`

[views.w]
source = 'w'
the views form a cycle: w -> w

[sources.b]
path = 'absent.npy'
source "b": absent.npy does not exist

[sources.b]
concat = 0
path = ['a.npy', 'narrow.npy']
source "b": cannot join narrow.npy to a.npy: its shape is [10, 3], against [10, 20]; they may differ only on axis 0

[sources.b]
path = 'a.npy'
ragged = [3, 4]
source "b": the lengths add up to 7, and the shape is [10, 20]

[sources.b]
path = 'a.npy'
ragged = [10, 0]
[views.w]
source = 'b'
files = ['{i}.nrrd']
view "w": item 1: NRRD needs 1 to 16 axes, none empty, and the shape is [0, 20]"#;

#[test]
fn each_fault_has_its_message_and_its_line() {
    let folder = folder();
    for (keys, message) in REFUSALS.split("\n\n").map(|case| case.rsplit_once('\n').unwrap()) {
        let config = with_view(keys);
        let error = folder.try_tree(&config).err().expect(keys);
        assert_eq!(error.to_string().replace(folder.path("").to_str().unwrap(), ""), message);
        assert_eq!(config[..error.span().unwrap().end].lines().count(), config.lines().count(), "{keys}");
    }
}

/// Twelve files of 1 to 3 rows, in alternating byte orders, which together count from 0 to 47.
fn write_days(folder: &Folder) {
    let mut values = 0..;
    for day in 0..12 {
        let (descr, store): (_, fn(i32) -> i32) =
            [("<i4", i32::to_le as _), (">i4", i32::to_be as _)][day % 2];
        let rows = 1 + day % 3;
        let stored: Vec<_> = values.by_ref().take(rows * 2).map(store).collect();
        folder.write_npy(&format!("day{day}.npy"), descr, &[rows as u64, 2], &stored);
    }
}

#[test]
fn a_glob_joins_in_natural_order_across_lengths_and_byte_orders() {
    let folder = Folder::new();
    write_days(&folder);
    let mount = folder.mount("sources.days = { path = 'day*.npy', concat = 0 }");
    assert_eq!(mount.values::<i32>("days.bin"), counting(48));
    assert_eq!(mount.values::<i32>("days[::-5, 1].bin"), [47, 37, 27, 17, 7]);
}

#[test]
fn views_with_unlike_chunks_join_and_keep_their_grids() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 4], &[3, 2], &counting(16));
    let tree = folder.tree(
        "sources.a.path = 'a.zarr'
         views.t = { source = 'a', transpose = true }
         views.v = { source = ['a', 't'], concat = 0, slice = '2:7, [3, 0]' }",
    );
    assert_eq!(tree.values::<i32>("v.bin"), [11, 8, 15, 12, 12, 0, 13, 1, 14, 2]);
    let description = tree.json("v.json");
    assert_eq!(description["chunks"], json!([[1, 1, 2, 1], [1, 1]]));
    assert_eq!(description["parts"], json!([2, 3]));
}

#[test]
fn only_the_selected_parts_of_a_join_cut_its_grid() {
    let folder = Folder::new();
    for width in 2..5 {
        folder.write_zarr(&format!("{width}.zarr"), &[6], &[width], &counting(6));
    }
    let tree = folder.tree("sources.a = { path = '*.zarr', stack = 0 }");
    for (slice, chunks) in [
        (":", json!([[1, 1, 1], [2, 1, 1, 2]])),
        ("1", json!([[3, 3]])),
        ("::-2", json!([[1, 1], [2, 2, 2]])),
        ("[2, 2]", json!([[2], [4, 2]])),
    ] {
        assert_eq!(tree.json(&format!("a[{slice}].json"))["chunks"], chunks, "{slice}");
    }
}

#[test]
fn ragged_files_are_picked_and_then_each_is_sliced() {
    let folder = Folder::new();
    write_days(&folder);
    let mount = folder.mount(
        "sources.days = { path = 'day*.npy', ragged = true }
         views.v = { source = 'days', slice = '::-1, 1:', order = 'F', files = ['{i}/rest.bin'] }",
    );
    assert_eq!(names_in(&mount.path(""))[1..], Vec::from_iter((0..12).map(|n| format!("{n:02}"))));
    assert_eq!(mount.values::<i32>("00/rest.bin"), [44, 46, 45, 47]);
    assert_eq!(mount.values::<i32>("10/rest.bin"), [4, 5]);
    assert!(mount.read("11/rest.bin").is_empty());
    assert!(
        folder.complaint(&["cat", "config.toml", "12/rest.bin"]).contains("{i} is the number of an item")
    );
    assert_eq!(mount.values::<i32>("days[2, :, 0].bin"), [6, 8, 10]);
}

#[test]
fn the_items_of_a_split_view_share_their_decoded_chunks() {
    let folder = Folder::new();
    folder.write_zarr("a.zarr", &[4, 6], &[3, 4], &counting(24));
    let mount = folder.mount("sources.a.path = 'a.zarr'\nviews.v = { source = 'a', split = -1 }");
    for x in 0..6 {
        assert_eq!(mount.values::<i32>(&format!("v/{x}.bin")), [x, x + 6, x + 12, x + 18]);
    }
    assert_eq!(mount.stat("chunks_decoded"), 4);
}

#[test]
fn a_views_chunk_grid_follows_its_selection() {
    let folder = Folder::new();
    for (grid, slice, runs, size, offset) in [
        ("chunks = [8]", "3:21", json!([5, 8, 5]), 8, 3),
        ("chunks = [8]", "::-1", json!([6, 8, 8, 8]), 8, 2),
        ("chunks = [8]", "[1, 2, 9, 3]", json!([2, 1, 1]), 1, 0),
        ("chunks = [8]", "5:5", json!([0]), 0, 0),
        ("chunks = [8], chunk_offset = [6]", "::2", json!([1, 4, 4, 4, 2]), 4, 3),
        ("chunks = [[4, 15, 2, 9]]", "1:", json!([3, 15, 2, 9]), 7, 0),
    ] {
        let config =
            format!("sources.a = {{ path = '{{0}}', dtype = 'u1', shape = [30], fill_value = 0, {grid} }}");
        let found = folder.tree(&config).json(&format!("a[{slice}].json"));
        let found = ["chunks", "chunk_shape", "chunk_offset"].map(|key| found[key][0].clone());
        assert_eq!(found, [runs, json!(size), json!(offset)], "{grid} [{slice}]");
    }
}

#[test]
fn an_integer_that_does_not_fit_fails_its_read() {
    let folder = folder();
    let tree = folder.tree(&with_view("dtype = 'int8'"));
    assert_eq!(tree.values::<i8>("v[6, 6:8].bin"), [126, 127]);
    assert!(tree.try_bytes("v[6, 8].bin").unwrap_err().to_string().contains("128"));
}

#[test]
fn missing_keeps_every_digit_of_a_64_bit_integer() {
    let folder = Folder::new();
    folder.write_npy("a.npy", "<f4", &[1, 2], &[1.5, f32::NAN]);
    let tree = folder.tree(&with_view("dtype = 'i8'\nclamp = true\nmissing = -9223372036854775806"));
    assert_eq!(tree.values::<i64>("v.bin"), [2, i64::MIN + 2]);
}

#[test]
fn a_hidden_name_with_a_slash_opens_with_a_slice() {
    let folder = folder();
    let mount =
        folder.mount("sources.'g/h/a'.path = 'a.npy'\nviews.v = { source = 'g/h/a', files = ['v.bin'] }");
    assert_eq!(mount.values::<i32>("g/h/a[1, :2].bin"), [20, 21]);
    assert_eq!(names_in(&mount.path("")), [".arrayfs", "v.bin"]);
    assert!(names_in(&mount.path("g")).is_empty());
}
