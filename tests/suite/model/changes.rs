//! Sources that are replaced, grown and rewritten under open handles, on disk and behind a server.
//! No test here waits: each moves the clock.

use std::fs;
use std::io::Write;
use std::time::SystemTime;

use arrayfs::error::ErrorKind;
use serde_json::json;

use super::*;
use crate::remote::server::Server;
use crate::support::{bytes_of, counting, npy_header};

/// A folder, and how a tree reaches it.
struct Site {
    folder: Folder,
    server: Option<Server>,
}

impl Site {
    fn new(is_remote: bool) -> Self {
        let folder = Folder::new();
        Self { server: is_remote.then(|| Server::of_folder(folder.path(""))), folder }
    }

    fn prefix(&self) -> String {
        self.server.as_ref().map(|server| format!("{}/", server.url)).unwrap_or_default()
    }

    /// Lets as much time pass as a change may take to show.
    fn wait(&self, tree: &Tree) {
        settle();
        tree.pass_seconds(if self.server.is_some() { 60 } else { 1 });
    }
}

/// A case, open, with some of it read through the handles that are returned.
fn start(seed: u64, rng: &mut Rng) -> (Case, Site, Tree, Vec<Arc<File>>) {
    let mut case = Case::new(seed, 0, any_size(rng).min(20_000));
    // A server cannot show that an array of chunk files is there but by one of them.
    let has_witness = case.chunks.iter().all(|chunk| chunk.bytes.is_some() || !chunk.file.ends_with("0"));
    let site = Site::new(rng.bool() && has_witness);
    let lines = case.config.lines().map(|line| match line.starts_with("path") {
        true => ["\"", "'"].iter().fold(line.into(), |line: String, quote| {
            line.replace(&format!("{quote}f"), &format!("{quote}{}f", site.prefix()))
        }),
        false => line.into(),
    });
    case.config = Vec::from_iter(lines).join("\n");
    let tree = case.open(&site.folder, rng.choice([1 << 20, 1 << 30]).unwrap(), 2);
    let handles = Vec::from_iter(case.files.iter().map(|due| tree.open(&due.path).unwrap()));
    match case.any_read(rng).filter(|_| rng.bool()) {
        Some((due, range)) => due.check(&tree, &tree.open(&due.path).unwrap(), range),
        None => case.scan(&tree, any_piece(rng)),
    }
    (case, site, tree, handles)
}

/// Reads a handle piece by piece. Each piece is an error of a source that has changed, or passes `is_right`.
fn read_through(tree: &Tree, file: &Arc<File>, is_right: impl Fn(Range<usize>, &[u8]) -> bool) -> bool {
    let mut has_failed = false;
    for start in (0..file.size() as usize).step_by(4096) {
        match read(tree, file, &(start..start + 4096)) {
            Ok(found) => assert!(is_right(start..start + found.len(), &found), "{} at {start}", file.path),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Stale, "{error}");
                has_failed = true;
            }
        }
    }
    has_failed
}

fn is_either(old: &Expected, new: &Expected, range: Range<usize>, found: &[u8]) -> bool {
    let size = old.element_size();
    let either = old.bytes[range.clone()].chunks(size).zip(new.bytes[range].chunks(size));
    found.chunks(size).zip(either).all(|(found, (old, new))| found == old || found == new)
}

/// Every file opens with the new bytes, and with a later mtime unless it is as it was.
fn check_fresh(tree: &Tree, old: &Case, new: &Case, were_modified: &[SystemTime]) {
    for ((old, new), before) in old.files.iter().zip(&new.files).zip(were_modified) {
        let file = tree.open(&new.path).unwrap();
        new.check(tree, &file, 0..new.bytes.len());
        tree.pass_seconds(1);
        assert!(old.bytes == new.bytes || tree.open(&new.path).unwrap().modified() > *before, "{}", new.path);
    }
}

#[test]
fn a_handle_on_a_replaced_source_gives_old_values_or_an_error() {
    for_each_seed(600..660, |seed, rng| {
        let (old, site, tree, handles) = start(seed, rng);
        let (new, spare) = (Case::new(seed, 1, old.elements), Folder::new());
        new.write(&spare);
        let modified = Vec::from_iter(handles.iter().map(|file| file.modified()));
        for name in crate::support::names_in(&spare.path("")) {
            fs::rename(site.folder.path(&name), spare.path(&format!("old {name}"))).unwrap();
            fs::rename(spare.path(&name), site.folder.path(&name)).unwrap();
        }
        // To a client, chunk files with no metadata have only been rewritten.
        let seems_rewritten = site.server.is_some() && old.config.contains("chunk_offset");
        let check_handles = || {
            for ((old, new), file) in old.files.iter().zip(&new.files).zip(&handles) {
                read_through(&tree, file, |range, found| match seems_rewritten {
                    true => is_either(old, new, range, found),
                    false => found == &old.bytes[range],
                });
            }
        };
        if rng.bool() {
            check_handles();
        }
        site.wait(&tree);
        new.scan(&tree, any_piece(rng));
        check_handles();
        // A server's dates count whole seconds, so they cannot tell that an unread chunk is new.
        if site.server.is_none() || !seems_rewritten {
            check_fresh(&tree, &old, &new, &modified);
        }
    });
}

#[test]
fn a_source_that_is_rewritten_in_place_shows_through_and_keeps_the_rest_of_its_cache() {
    for_each_seed(700..760, |seed, rng| {
        let (old, site, tree, handles) = start(seed, rng);
        old.scan(&tree, any_piece(rng));
        let new = Case::new(seed, 1, old.elements);
        let modified = Vec::from_iter(handles.iter().map(|file| file.modified()));
        for (_, chunk) in old.chunks.iter().zip(&new.chunks).filter(|(old, new)| old.bytes != new.bytes) {
            chunk.write(&site.folder);
        }
        // A remote file that changes is another file.
        let may_fail = site.server.is_some();
        for ((old, new), file) in old.files.iter().zip(&new.files).zip(&handles).filter(|_| rng.bool()) {
            assert!(!read_through(&tree, file, |range, found| is_either(old, new, range, found)) || may_fail);
        }
        site.wait(&tree);
        for (new, file) in new.files.iter().zip(&handles).filter(|_| !may_fail) {
            tree.contents(file, Duration::from_secs(1));
            new.check(&tree, file, 0..new.bytes.len());
        }
        check_fresh(&tree, &old, &new, &modified);
    });
}

#[test]
fn a_handle_on_a_source_that_grows_keeps_all_that_it_had() {
    for_each_seed(800..860, |seed, rng| {
        let (mut case, site, tree, handles) = start(seed, rng);
        for _ in 0..3 {
            for (name, bytes) in case.side_files.iter_mut().filter(|(name, _)| name.ends_with(".zarray")) {
                let mut metadata: serde_json::Value = serde_json::from_slice(bytes).unwrap();
                let axis = rng.usize(..metadata["shape"].as_array().unwrap().len());
                metadata["shape"][axis] = json!(metadata["shape"][axis].as_u64().unwrap() + rng.u64(1..50));
                *bytes = metadata.to_string().into();
                site.folder.write("spare", bytes);
                fs::rename(site.folder.path("spare"), site.folder.path(name)).unwrap();
            }
            let is_plain_file = |chunk: &&StoredChunk| !chunk.file.contains('/') && !chunk.coded;
            for chunk in case.chunks.iter().filter(is_plain_file).filter(|_| site.server.is_none()) {
                let mut file = fs::File::options().append(true).open(site.folder.path(&chunk.file)).unwrap();
                file.write_all(&vec![9; rng.usize(1..5000)]).unwrap();
            }
            if rng.bool() {
                site.wait(&tree);
                // The config may no longer suit the source, which is no concern of the handles.
                case.files.iter().for_each(|due| drop(tree.open(&due.path)));
            }
            for (due, file) in case.files.iter().zip(&handles) {
                due.check(&tree, file, 0..due.bytes.len());
            }
        }
    });
}

#[test]
fn each_handle_has_the_rows_that_there_were_when_it_was_opened() {
    const WIDTH: usize = 6;
    for_each_seed(900..930, |_, rng| {
        let kind = rng.choice(["zarr", "npy", "raw", "glob"]).unwrap();
        let site = Site::new(kind == "zarr" && rng.bool());
        let grow_to = |had: usize, rows: usize| {
            let (values, folder) = (counting(rows * WIDTH), &site.folder);
            let header = npy_header("<i4", false, &[rows, WIDTH]);
            match kind {
                "zarr" => {
                    let spare = Folder::new();
                    spare.write_zarr("a", &[rows as u64, WIDTH as u64], &[3, WIDTH as u64], &values);
                    for name in
                        (had / 3..rows.div_ceil(3)).map(|n| format!("a/{n}.0")).chain(["a/.zarray".into()])
                    {
                        folder.write(&name, fs::read(spare.path(&name)).unwrap());
                    }
                }
                "npy" => folder.write("a", [&header, bytes_of(&values)].concat()),
                "raw" => folder.write("a", bytes_of(&values)),
                _ => folder.write_npy(
                    &format!("a{rows}"),
                    "<i4",
                    &[(rows - had) as u64, WIDTH as u64],
                    &values[had * WIDTH..],
                ),
            }
        };
        let keys = match kind {
            "raw" => format!("path = 'a', dtype = 'i4', shape = [-1, {WIDTH}]"),
            "glob" => "path = 'a*', concat = 0".into(),
            _ => format!("path = '{}a'", site.prefix()),
        };
        let mut rows = 7;
        grow_to(0, rows);
        let tree = site.folder.tree(&format!("sources.a = {{ {keys} }}"));
        let mut handles = Vec::new();
        for _ in 0..8 {
            let cells =
                counting(rows * WIDTH).into_iter().map(|value| Cell { value, ..<_>::default() }).collect();
            let all = Model { shape: vec![rows, WIDTH], element: "i4", cells };
            let views = [
                ("a.bin", all.clone()),
                ("a.T.bin", all.reversed()),
                ("a[-1].bin", all.along(0, vec![rows - 1])),
            ];
            handles.extend(views.map(|(path, model)| {
                (tree.open(path).unwrap(), encode(model.cells.iter().map(|cell| cell.value), "i4", false))
            }));
            let had = rows;
            rows += rng.usize(1..5);
            grow_to(had, rows);
            for (file, due) in handles.iter().filter(|_| rng.bool()) {
                assert!(read(&tree, file, &(0..1 << 20)).unwrap() == *due, "{} of {kind}", file.path);
            }
            site.wait(&tree);
        }
    });
}

#[test]
fn an_unchanged_source_keeps_its_cache_and_a_changed_chunk_alone_is_decoded_again() {
    const CHUNKS: u64 = 300;
    for site in [false, true].map(Site::new) {
        site.folder.write_zarr("a.zarr", &[CHUNKS, 4], &[1, 4], &counting(4 * CHUNKS as usize));
        settle();
        let tree = site.folder.tree(&format!("sources.a.path = '{}a.zarr'", site.prefix()));
        let work = || {
            site.wait(&tree);
            let before = ["chunks_decoded", "stamps_checked"].map(|name| tree.stat(name));
            let (row, all) = (tree.values::<i32>("a[7].bin"), tree.stat("stamps_checked") - before[1]);
            tree.bytes("a.bin");
            assert!(all < 20, "one row looked at {all} stamps");
            (row[0], tree.stat("chunks_decoded") - before[0])
        };
        assert_eq!([work(), work()], [(28, CHUNKS), (28, 0)]);
        site.folder.write("a.zarr/7.0", fs::read(site.folder.path("a.zarr/1.0")).unwrap());
        assert_eq!([work(), work()], [(4, 1), (4, 0)]);
    }
}

#[test]
fn rewritten_packing_never_applies_to_the_other_version() {
    for site in [false, true].map(Site::new) {
        let write = |factor: i32| {
            site.folder.write_zarr("spare", &[2, 4], &[1, 4], &[12 / factor; 8]);
            ["0.0", "1.0"].iter().for_each(|name| {
                site.folder.write(
                    &format!("a.zarr/{name}"),
                    fs::read(site.folder.path(&format!("spare/{name}"))).unwrap(),
                );
            });
            site.folder.write("a.zarr/.zattrs", json!({"scale_factor": factor}).to_string());
        };
        write(2);
        fs::copy(site.folder.path("spare/.zarray"), site.folder.path("a.zarr/.zarray")).unwrap();
        let tree =
            site.folder.tree(&format!("sources.a = {{ path = '{}a.zarr', unpack = true }}", site.prefix()));
        let file = tree.open("a.bin").unwrap();
        write(3);
        assert_eq!(read(&tree, &file, &(0..64)).unwrap_err().kind(), ErrorKind::Stale);
        assert_eq!(tree.values::<f64>("a.bin"), [12.0; 8]);
    }
}

#[test]
fn a_longer_remote_array_in_the_place_of_another_is_not_taken_for_growth() {
    let site = Site::new(true);
    site.folder.write_zarr("a.zarr", &[4, 4], &[1, 4], &[1; 16]);
    let tree = site.folder.tree(&format!("sources.a.path = '{}a.zarr'", site.prefix()));
    let file = tree.open("a.bin").unwrap();
    assert_eq!(read(&tree, &file, &(0..4)).unwrap(), bytes_of(&[1]));
    site.folder.write_zarr("a.zarr", &[6, 4], &[1, 4], &[2; 24]);
    assert_eq!(read(&tree, &file, &(32..36)).unwrap_err().kind(), ErrorKind::Stale);
}

#[test]
fn a_glob_that_gains_a_file_opens_just_that_one() {
    let site = Site::new(false);
    (0..200).for_each(|n| site.folder.write_npy(&format!("{n}.npy"), "<i4", &[1], &[n]));
    settle();
    let tree = site.folder.tree("sources.a = { path = '*.npy', concat = 0 }");
    site.folder.write_npy("200.npy", "<i4", &[1], &[200]);
    site.wait(&tree);
    let before = tree.stat("source_requests");
    assert_eq!(tree.open("a.bin").unwrap().size(), 4 * 201);
    assert!(tree.stat("source_requests") - before < 10);
}

#[test]
fn a_check_that_takes_longer_than_it_is_trusted_still_counts() {
    let (folder, tree) = (Folder::new(), Arc::new(std::sync::OnceLock::<Tree>::new()));
    folder.write_npy("a.npy", "<i4", &[1], &[7]);
    let (slowed, bytes) = (tree.clone(), fs::read(folder.path("a.npy")).unwrap());
    let server = Server::start(move |request| {
        slowed.get().inspect(|tree| tree.pass_seconds(100));
        Some(crate::remote::server::Reply::ranged(request, &bytes))
    });
    let tree = tree.get_or_init(|| folder.tree(&format!("sources.a.path = '{}/a.npy'", server.url)));
    tree.pass_seconds(100);
    tree.open("a.bin").unwrap();
    let asked = server.requests().len();
    tree.open("a.bin").unwrap();
    assert_eq!(server.requests().len(), asked);
}
