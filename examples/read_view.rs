//! Reads a view through the library, with no mount, and prints the range of its values.
//!
//!     cargo run --example read_view

use std::path::Path;

use arrayfs::config::ConfigText;
use arrayfs::{Result, Tree};

const PIECE_BYTES: u64 = 1 << 20;

fn main() -> Result<()> {
    let (lowest, highest) = extremes(Path::new("config.toml"), "strided.bin")?;
    println!("from {lowest} K to {highest} K");
    Ok(())
}

/// `path` names a raw file of float32, as it would in a mount.
pub fn extremes(config: &Path, path: &str) -> Result<(f32, f32)> {
    let tree = Tree::new(ConfigText::read(config)?.parse()?)?;
    let file = tree.open(path)?;
    let (mut lowest, mut highest) = (f32::INFINITY, f32::NEG_INFINITY);
    for start in (0..file.size()).step_by(PIECE_BYTES as usize) {
        let bytes = tree.read(&file, start..start + PIECE_BYTES)?.into_vec();
        for value in bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes) {
            (lowest, highest) = (lowest.min(value), highest.max(value));
        }
    }
    Ok((lowest, highest))
}
