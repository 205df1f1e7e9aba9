//! Random configs, reads, damage and changes, with no kernel, against a model of every element.
//!
//! `ARRAYFS_SEEDS=1000..2000` names other seeds, for a longer search or to repeat a failure.

mod array;
mod changes;
mod decodes;
mod sources;
mod views;
mod writes;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrayfs::Tree;
use arrayfs::tree::{Entry, File};
use fastrand::Rng;

use self::array::{Cell, ELEMENTS, Model, encode, size_of};
use self::sources::StoredChunk;
use crate::support::{Files, Folder, for_each_seed, settle};

#[derive(Clone)]
struct Value {
    items: Vec<Model>,
    ragged: bool,
}

impl From<Model> for Value {
    fn from(model: Model) -> Self {
        Self { items: vec![model], ragged: false }
    }
}

/// A config and its data. Editions of one seed differ only in the contents of some chunks.
struct Case {
    rng: Rng,
    edition: u64,
    /// About how large its arrays are.
    elements: usize,
    config: String,
    /// Value n is named `n{n}`.
    values: Vec<Value>,
    chunks: Vec<StoredChunk>,
    side_files: Vec<(String, Vec<u8>)>,
    names: usize,
    /// Those of the last view.
    files: Vec<Expected>,
}

struct Expected {
    path: String,
    bytes: Vec<u8>,
    /// In the order of the file.
    cells: Vec<Cell>,
}

impl Case {
    fn new(seed: u64, edition: u64, elements: usize) -> Self {
        let (config, values, chunks, side_files, files) = <_>::default();
        let rng = Rng::with_seed(seed);
        let mut case = Self { rng, edition, elements, config, values, chunks, side_files, names: 0, files };
        let (mut shape, mut room) = (Vec::new(), elements as f64);
        for left in (1..=case.rng.i32(1..5)).rev() {
            let len = room.powf(if left == 1 { 1.0 } else { case.rng.f64() * 1.9 / f64::from(left) }).ceil();
            shape.insert(case.rng.usize(..=shape.len()), len as usize);
            room /= len;
        }
        let element = case.rng.choice(ELEMENTS).unwrap();
        let mut last = case.any_source(&shape, element);
        for _ in 0..case.rng.usize(1..5) {
            last = case.view(last);
        }
        case.publish(last);
        case
    }

    fn declare(&mut self, table: &str, keys: String, value: Value) -> usize {
        self.config += &format!("\n[{table}.n{}]\n{keys}\n", self.values.len());
        self.values.push(value);
        self.values.len() - 1
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("f{}", self.names)
    }

    /// Adds the keys that concern only the files of the last view, and works out what those hold.
    fn publish(&mut self, view: usize) {
        let big_endian = self.config.rsplit("\n[").next().unwrap().contains("dtype = '>");
        let Value { mut items, mut ragged } = self.values[view].clone();
        let axis = self.rng.usize(..8);
        if !ragged && items[0].shape.get(axis).is_some_and(|&len| len < 100) {
            self.config += &format!("split = {axis}\n");
            let item = |index| {
                let mut item = items[0].along(axis, vec![index]);
                item.shape.remove(axis);
                item
            };
            (items, ragged) = ((0..items[0].shape[axis]).map(item).collect(), true);
        }
        if self.rng.u8(..4) == 0 {
            self.config += "order = 'F'\n";
            items.iter_mut().for_each(|item| *item = item.reversed());
        }
        for (number, Model { element, cells, .. }) in items.into_iter().enumerate() {
            let path = if ragged { format!("n{view}/{number}.bin") } else { format!("n{view}.bin") };
            let bytes = encode(cells.iter().map(|cell| cell.value), element, big_endian);
            self.files.push(Expected { path, bytes, cells });
        }
    }

    fn write(&self, folder: &Folder) {
        self.side_files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
        self.chunks.iter().for_each(|chunk| chunk.write(folder));
    }

    /// Writes its files, and opens them with a budget of at least `memory`.
    fn open(&self, folder: &Folder, memory: usize, threads: usize) -> Tree {
        self.write(folder);
        settle();
        let largest = self.chunks.iter().filter(|chunk| chunk.coded).map(|chunk| chunk.decoded_len).max();
        let memory = memory.max(4 * largest.unwrap_or(0));
        let config = format!("mount = {{ memory = {memory}, threads = {threads} }}\n{}", self.config);
        println!("{config}");
        folder.tree(&config)
    }

    /// How many chunks must be decoded for these elements.
    fn decodes<'a>(&self, cells: impl Iterator<Item = &'a Cell>) -> u64 {
        let mut needed = vec![false; self.chunks.len()];
        cells.for_each(|cell| needed[cell.chunk as usize] = true);
        self.chunks
            .iter()
            .zip(needed)
            .filter(|(chunk, needed)| *needed && chunk.coded && chunk.bytes.is_some())
            .count() as u64
    }

    fn scan(&self, tree: &Tree, piece: usize) {
        for due in &self.files {
            let file = tree.open(&due.path).unwrap();
            assert_eq!(file.size(), due.bytes.len() as u64, "the size of {}", due.path);
            (0..due.bytes.len())
                .step_by(piece)
                .for_each(|start| due.check(tree, &file, start..start + piece));
        }
    }

    /// A file with elements in it, and a range that starts within it.
    fn any_read(&self, rng: &mut Rng) -> Option<(&Expected, Range<usize>)> {
        let due = rng.choice(Vec::from_iter(self.files.iter().filter(|due| !due.bytes.is_empty())))?;
        let (start, longest) = (rng.usize(..due.bytes.len()), rng.choice([20, 5000, 200_000]).unwrap());
        Some((due, start..start + rng.usize(1..longest)))
    }
}

impl StoredChunk {
    fn write(&self, folder: &Folder) {
        match &self.bytes {
            Some(bytes) => folder.write(&self.file, bytes),
            None => drop(std::fs::remove_file(folder.path(&self.file))),
        }
    }
}

impl Expected {
    fn element_size(&self) -> usize {
        self.bytes.len() / self.cells.len()
    }

    fn cells_in(&self, range: &Range<usize>) -> &[Cell] {
        &self.cells
            [range.start / self.element_size()..range.end.div_ceil(self.element_size()).min(self.cells.len())]
    }

    fn check(&self, tree: &Tree, file: &Arc<File>, range: Range<usize>) {
        let found = read(tree, file, &range).unwrap();
        assert!(
            found == self.bytes[range.start..range.end.min(self.bytes.len())],
            "{range:?} of {}",
            self.path
        );
    }
}

fn read(tree: &Tree, file: &Arc<File>, range: &Range<usize>) -> arrayfs::Result<Vec<u8>> {
    Ok(tree.read(file, range.start as u64..range.end as u64)?.into_vec())
}

/// The file as an `open` would find it a second from now.
fn fresh(tree: &Tree, path: &str) -> Arc<File> {
    let Entry::File(file) = tree.entry(path, Duration::ZERO).unwrap() else { panic!("{path} is no file") };
    file
}

fn any_size(rng: &mut Rng) -> usize {
    rng.choice([30, 30, 700, 700, 700, 15_000, 15_000, 15_000, 200_000]).unwrap()
}

fn any_piece(rng: &mut Rng) -> usize {
    rng.choice([4096, 50_001, 128 << 10, 1 << 20]).unwrap()
}

#[test]
fn any_view_reads_right_from_many_threads_in_any_budget() {
    for_each_seed(0..100, |seed, rng| {
        let (case, folder) = (Case::new(seed, 0, any_size(rng)), Folder::new());
        let tree =
            case.open(&folder, rng.choice([1 << 20, 1 << 20, 3 << 20, 1 << 30]).unwrap(), rng.usize(1..5));
        let (case, tree) = (&case, &tree);
        std::thread::scope(|scope| {
            for piece in [any_piece(rng), any_piece(rng)] {
                scope.spawn(move || case.scan(tree, piece));
            }
            for (due, range) in (0..30).filter_map(|_| case.any_read(rng)) {
                due.check(tree, &fresh(tree, &due.path), range);
            }
        });
        assert!(tree.engine.memory_in_use() <= tree.engine.memory_limit());
        for due in case.files.iter().take(2) {
            assert!(tree.bytes(&due.path.replace(".bin", ".npy")).ends_with(&due.bytes));
            assert_eq!(tree.json(&due.path.replace(".bin", ".json"))["nbytes"], due.bytes.len());
        }
    });
}

#[test]
fn a_read_decodes_what_it_needs_once_and_nothing_else() {
    for_each_seed(100..150, |seed, rng| {
        let (case, folder) = (Case::new(seed, 0, any_size(rng)), Folder::new());
        let tree = case.open(&folder, 1 << 30, 2);
        let mut needed = case.decodes(case.files.iter().flat_map(|due| &due.cells));
        match case.any_read(rng).filter(|_| rng.u8(..3) == 0) {
            Some((due, range)) => {
                needed = case.decodes(due.cells_in(&range).iter());
                (0..2).for_each(|_| due.check(&tree, &fresh(&tree, &due.path), range.clone()));
            }
            None => case.scan(&tree, any_piece(rng)),
        }
        assert_eq!(tree.stat("chunks_decoded"), needed);
    });
}

#[test]
fn a_damaged_chunk_fails_just_the_reads_that_need_it_until_it_is_repaired() {
    for_each_seed(300..340, |seed, rng| {
        let (case, folder) = (Case::new(seed, 0, any_size(rng)), Folder::new());
        let tree = case.open(&folder, rng.choice([1 << 20, 1 << 30]).unwrap(), 2);
        let handles = Vec::from_iter(case.files.iter().map(|due| fresh(&tree, &due.path)));
        let cut = |&number: &usize| {
            let StoredChunk { file, bytes, .. } = &case.chunks[number];
            // One byte less is neither the padded form nor the trimmed one, if elements are wider.
            let len = bytes.as_ref().filter(|_| file.contains('/')).map(|bytes| bytes.len() - 1);
            let wide = size_of(case.values[0].items[0].element) > 1 && !case.config.contains("u1");
            len.map(|len| folder.write(file, &bytes.as_ref().unwrap()[..if wide { len } else { 0 }]))
                .is_some()
        };
        let damaged: HashSet<_> =
            rng.choose_multiple(0..case.chunks.len(), 2).into_iter().filter(cut).collect();
        let piece = any_piece(rng).min(50_001);
        for (due, file) in case.files.iter().zip(&handles) {
            for range in (0..due.bytes.len()).step_by(piece).map(|start| start..start + piece) {
                if due.cells_in(&range).iter().any(|cell| damaged.contains(&(cell.chunk as usize))) {
                    let error = read(&tree, file, &range).unwrap_err().to_string();
                    assert!(
                        damaged.iter().any(|&number| error.contains(&case.chunks[number].file)),
                        "{error}"
                    );
                } else {
                    due.check(&tree, file, range);
                }
            }
        }
        damaged.iter().for_each(|&number| case.chunks[number].write(&folder));
        for (due, file) in case.files.iter().zip(&handles) {
            due.check(&tree, file, 0..due.bytes.len());
        }
    });
}
