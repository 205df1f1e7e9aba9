//! The fixtures as a user meets them: through a config, the engine and its files.

use super::{Sample, expectations};
use crate::formats::assert_fails;
use crate::support::{Files, Folder};

#[test]
fn views_hold_what_each_formats_own_library_reads() {
    let folder = Folder::new();
    for arrays in expectations().chunk_by(|a, b| a["file"] == b["file"]) {
        let file = arrays[0]["file"].as_str().unwrap();
        folder.write(file, Sample::new(file).bytes);
        for due in arrays {
            let source = format!("[sources.a]\npath = {file:?}\ndataset = {}\nunpack = false\n", due["name"]);
            if let Some(word) = due["refused"].as_str() {
                assert_fails(folder.try_tree(&source), &[file, word]);
                continue;
            }
            let whole = folder.tree(&source).bytes("a.bin");
            assert_eq!(libdeflater::crc32(&whole), due["crc32"], "{due}");

            // A small read lets codecs skip the blocks that it does not need.
            if let Some(rows @ 1..) = due["shape"][0].as_u64() {
                let row_len = whole.len() / rows as usize;
                let row = folder.tree(&source).bytes(&format!("a[{}].bin", rows / 2));
                assert_eq!(row, whole[rows as usize / 2 * row_len..][..row_len], "{due}");
            }
        }
    }
}
