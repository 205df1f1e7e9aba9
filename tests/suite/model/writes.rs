//! Mixed reads and writes: through any view that maps one to one, and to scratch for the rest.

use std::collections::HashMap;

use super::*;

impl Case {
    /// Whether the last view may be written through. `None` where a conversion leaves it open.
    fn is_one_to_one(&self) -> Option<bool> {
        let mut seen = HashSet::new();
        let is_distinct = self.files.iter().flat_map(|due| &due.cells).all(|cell| seen.insert(cell.place()));
        (!self.config.contains("clamp")).then_some(is_distinct)
    }

    /// Checks every source and view, as a new mount finds them, against what the files now hold.
    fn check_all(&self, folder: &Folder, written: &HashMap<(u32, u32), Vec<u8>>) {
        let tree = folder.tree(&self.config);
        for (number, Value { items, ragged }) in self.values.iter().enumerate() {
            for (item, Model { element, cells, .. }) in items.iter().enumerate() {
                let mut due = encode(cells.iter().map(|cell| cell.value), element, false);
                for (bytes, cell) in due.chunks_mut(size_of(element)).zip(cells) {
                    written.get(&cell.place()).inspect(|new| bytes.copy_from_slice(new));
                }
                let path =
                    if *ragged { format!("all{number}/{item}.bin") } else { format!("all{number}.bin") };
                assert!(tree.bytes(&path) == due, "{path}");
            }
        }
    }
}

impl Cell {
    fn place(&self) -> (u32, u32) {
        (self.chunk, self.offset)
    }
}

#[test]
fn reads_see_every_write_and_the_sources_change_just_there() {
    for_each_seed(400..520, |seed, rng| {
        let (mut case, folder) = (Case::new(seed, 0, any_size(rng).min(40_000)), Folder::new());
        let (through, element) =
            (case.is_one_to_one(), case.values.last().unwrap().items.first().map(|it| it.element));
        let Some(element) = element else { return };
        let swap = |bytes: &mut [u8]| bytes.chunks_mut(size_of(element).min(8)).for_each(<[u8]>::reverse);
        let big_endian = through.is_some() && rng.bool();
        if big_endian {
            case.config += &format!("dtype = '>{element}'\n");
            case.files.iter_mut().for_each(|due| swap(&mut due.bytes));
        }
        case.config += if through == Some(true) { "writable = true\n" } else { "writable = 'scratch'\n" };
        case.config.extend((0..case.values.len()).map(|n| format!("[views.all{n}]\nsource = 'n{n}'\n")));
        let tree = case.open(&folder, rng.choice([1 << 20, 1 << 30]).unwrap(), rng.usize(1..4));
        if through == Some(false) {
            let refusal =
                folder.try_tree(&case.config.replace("'scratch'", "true")).err().unwrap().to_string();
            assert!(refusal.contains("repeats") || refusal.contains("twice"), "{refusal}");
        }

        let handles = Vec::from_iter(case.files.iter().map(|due| fresh(&tree, &due.path)));
        for _ in 0..20 {
            let Some((due, range)) = case.any_read(rng) else { break };
            let number = case.files.iter().position(|each| each.path == due.path).unwrap();
            let (due, file) = (&mut case.files[number], &handles[number]);
            match rng.u8(..10) {
                0 => tree.flush(file).unwrap(),
                1..5 => due.check(&tree, file, range),
                _ => {
                    let range = range.start..range.end.min(due.bytes.len());
                    rng.fill(&mut due.bytes[range.clone()]);
                    assert_eq!(
                        tree.write(file, range.start as u64, &due.bytes[range.clone()]).unwrap(),
                        range.len()
                    );
                }
            }
        }
        tree.flush_all().unwrap();
        case.scan(&tree, any_piece(rng));

        let mut written = HashMap::new();
        for due in case.files.iter_mut().filter(|_| through == Some(true)) {
            if big_endian {
                swap(&mut due.bytes);
            }
            written.extend(
                due.cells.iter().map(Cell::place).zip(due.bytes.chunks(size_of(element)).map(Vec::from)),
            );
        }
        case.check_all(&folder, &written);
    });
}
