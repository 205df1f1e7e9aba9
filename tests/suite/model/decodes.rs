//! Decode counts for scans of many windows, in a budget that is far smaller than the array.

use std::sync::LazyLock;

use arrayfs::Tree;

use crate::support::{Files, Folder, counting, indices, settle};

/// 24 MiB each: `cubes` in 192 chunks and bands of 2 MiB, `planes` in 96, and `odd` in 96.
fn tree(folder: &Folder, memory: &str, views: &str) -> Tree {
    static VALUES: LazyLock<Vec<i32>> = LazyLock::new(|| counting(96 << 16));
    let mut config = format!("mount.memory = '{memory}'\n{views}\n");
    for (name, chunks) in [("cubes", [8, 64, 64]), ("planes", [1, 256, 256]), ("odd", [13, 100, 70])] {
        if views.contains(name) {
            if !folder.path(name).exists() {
                folder.write_zarr(name, &[96, 256, 256], &chunks, &VALUES);
                settle();
            }
            config += &format!("sources.{name}.path = '{name}'\n");
        }
    }
    folder.tree(&config)
}

/// Reads a file, or each item in turn, and drops the bytes.
fn scan(tree: &Tree, view: &str, piece: u64) {
    let items = (0..).map_while(|number| tree.open(&format!("{view}/{number}.bin")).ok());
    for file in tree.open(&format!("{view}.bin")).into_iter().chain(items) {
        for start in (0..file.size()).step_by(piece as usize) {
            tree.read(&file, start..start + piece).unwrap();
        }
    }
}

#[test]
fn a_scan_decodes_each_chunk_once_in_pieces_of_any_size() {
    let mut shuffled = Vec::from_iter(0..96);
    shuffled.chunks_mut(16).for_each(|part| fastrand::Rng::with_seed(1).shuffle(part));
    let view = |keys: &str| format!("views.v = {{ {keys} }}");
    let of = |inner: &str, keys: &str| {
        format!("views.w = {{ {inner} }}\n{}", view(&format!("source = 'w', {keys}")))
    };
    let ragged = "sources.r = { path = 'cubes', ragged = [3, 0, 20, 1, 1, 30, 41] }\n";
    let cases = [
        (view("source = 'cubes'"), 192),
        (view("source = 'odd', slice = '::-1, ::-1, 1::2', dtype = '>i4'"), 96),
        (view("source = 'cubes', slice = '4:, :64, 100:'"), 36),
        (view("source = 'cubes', transpose = [0, 2, 1], split = 0"), 192),
        (view("source = 'cubes', reshape = [-1, 3]"), 192),
        (view(&format!("source = 'cubes', slice = '{shuffled:?}'")), 192),
        (view("source = ['cubes', 'odd', 'planes'], concat = 0"), 384),
        (view("source = ['planes', 'cubes'], concat = 1"), 288),
        (view("source = ['cubes', 'planes'], concat = 2"), 288),
        (view("source = ['cubes', 'odd'], stack = 1"), 288),
        (of("source = 'odd', reshape = [32, 3, 65536]", "slice = '::-1, :, 5:'"), 96),
        (of("source = 'cubes', reshape = [-1, 16384]", "slice = '1:, 1:'"), 192),
        (ragged.to_owned() + &view("source = 'r'"), 192),
        (ragged.to_owned() + &view("source = 'r', slice = ':, :, ::-1'"), 192),
    ];
    let (folder, mut misses) = (Folder::new(), Vec::new());
    for (views, needed) in cases {
        for piece in [4 << 10, 128 << 10, 1 << 20] {
            let tree = tree(&folder, if views.contains("stack") { "32MiB" } else { "20MiB" }, &views);
            scan(&tree, "v", piece);
            let decoded = tree.stat("chunks_decoded");
            misses
                .extend((decoded != needed).then(|| format!("{decoded} for {needed}, by {piece}: {views}")));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn scans_at_once_are_each_still_a_scan() {
    let views = "views = { a.source = 'cubes', b.source = 'odd', c.source = 'planes' }";
    let folder = Folder::new();
    let tree = &tree(&folder, "32MiB", views);
    std::thread::scope(|scope| {
        for view in ["a", "b", "c"] {
            scope.spawn(move || scan(tree, view, 128 << 10));
        }
    });
    // What a scan's first reads decoded may give way to the others before it has a window.
    assert!(tree.stat("chunks_decoded") <= 192 + 96 + 96 + 24, "{}", tree.stat("chunks_decoded"));
}

#[test]
fn what_cannot_be_held_is_decoded_about_once_for_each_half_of_the_budget() {
    let folder = Folder::new();
    let tree = tree(&folder, "12MiB", "views.v = { source = 'planes', transpose = [1, 0, 2] }");
    scan(&tree, "v", 128 << 10);
    assert!(tree.stat("chunks_decoded") <= 96 * 6, "{}", tree.stat("chunks_decoded"));
}

#[test]
fn a_large_transpose_is_served_in_windows_from_chunks_that_are_decoded_once() {
    let (folder, [frames, rows, columns]) = (Folder::new(), [64, 512, 256]);
    folder.write_zarr("a.zarr", &[frames, rows, columns], &[2, 256, 256], &counting(1 << 23));
    let row_order: Vec<_> = (0..128).chain(256..512).chain(128..256).collect();
    let tree = folder.tree(
        "sources.a.path = 'a.zarr'
         views.v = { source = 'a', slice = ':, [:128, 256:, 128:256], ::-1', transpose = [1, 2, 0], dtype = '>i4' }",
    );
    let shape = [rows, columns, frames];
    let expected = indices(&shape).map(|at| {
        (((at[2] * rows + row_order[at[0] as usize]) * columns + columns - 1 - at[1]) as i32).to_be()
    });
    assert!(tree.values::<i32>("v.bin").into_iter().eq(expected));
    assert_eq!(tree.stat("chunks_decoded"), 64);
}

#[test]
fn a_scan_from_the_end_decodes_each_chunk_once_and_keeps_little() {
    let (folder, values, piece) = (Folder::new(), counting(6 << 20), 17 << 12);
    folder.write_zarr("a.zarr", &[96, 256, 256], &[4, 128, 256], &values);
    let tree = folder.tree("sources.a.path = 'a.zarr'");
    let (file, expected) = (tree.open("a.bin").unwrap(), bytemuck::cast_slice::<i32, u8>(&values));
    for (n, part) in expected.chunks(piece).enumerate().rev() {
        let start = (n * piece) as u64;
        assert!(tree.read(&file, start..start + piece as u64).unwrap().into_vec() == part);
    }
    assert_eq!(tree.stat("chunks_decoded"), 48);
    assert!(tree.stat("memory_in_use") < 12 << 20);
}
