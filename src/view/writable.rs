//! Which views may be written through: those that reach each element of writable storage once.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytesize::ByteSize;

use super::Node;
use super::plan::{Reach, reaches};
use crate::dtype::Conversion;
use crate::error::Context;
use crate::index::selection::Allowance;
use crate::source::Chunk;
use crate::{Result, bail, ensure, err};

/// The lines that all the writable views' selections may have together.
const MAX_LINES: u64 = 1 << 23;

/// Checks named views, each by itself and against the others.
pub fn check_writable(views: &[(&str, &Arc<Node>)], memory: u64) -> Result<()> {
    let mut allowance = Allowance(MAX_LINES);
    let mut by_storage = HashMap::<_, Vec<(&str, Reach)>>::new();
    for &(name, node) in views {
        let all = reaches(node, std::slice::from_ref(&(0..node.element_count())), &mut allowance);
        for reach in
            all.map_err(|_| err!("its selection is too intricate to show that it maps one to one"))?
        {
            check_storage(&reach, memory).context(|| &reach.leaf.name)?;
            let earlier = by_storage.entry(storage(&reach)?).or_default();
            let shape = reach.leaf.array.grid.shape();
            ensure!(!reach.selection.repeats(&shape), "it repeats an element of {}", reach.leaf.name);
            for (other, earlier) in earlier.iter() {
                let (ours, theirs) = (&reach.leaf.array, &earlier.leaf.array);
                let alike = (&ours.grid, &ours.layout, ours.dtype.size())
                    == (&theirs.grid, &theirs.layout, theirs.dtype.size());
                match !alike || reach.selection.may_overlap(&earlier.selection, &shape) {
                    true if *other == name => bail!("it reaches elements of {} twice", reach.leaf.name),
                    true => bail!("the writable views {other:?} and {name:?} overlap in {}", reach.leaf.name),
                    false => {}
                }
            }
            earlier.push((name, reach));
        }
    }
    Ok(())
}

fn check_storage(Reach { leaf, conversions, .. }: &Reach, memory: u64) -> Result<()> {
    ensure!(!leaf.remote, "it is remote");
    if let Some(reason) = leaf.array.read_only {
        bail!("{reason}");
    }
    leaf.array.codecs.check_lossless()?;
    ensure!(
        conversions.iter().all(|each| matches!(**each, Conversion::Swap(_))),
        "its values are converted on the way to the view"
    );
    let fits = leaf.is_written_in_place() || leaf.chunk_bytes <= memory / 4;
    ensure!(
        fits,
        "a chunk is replaced whole, and {} is more than a quarter of `memory`",
        ByteSize(leaf.chunk_bytes)
    );
    Ok(())
}

/// What tells one stored array from another, by whichever name or link it was opened: the real
/// path of its file or folder, and its place in that.
fn storage(Reach { leaf, .. }: &Reach) -> Result<(PathBuf, String)> {
    let anchor = leaf.array.anchor.location().as_local().map(PathBuf::from).unwrap_or_default();
    let place = match leaf.array.chunks.locate(&vec![0; leaf.tile.len()])? {
        Chunk::File(first) => first.name(),
        Chunk::Part { bytes, .. } => bytes.start.to_string(),
        _ => bail!("{} has no place to write to", leaf.name),
    };
    Ok((anchor.canonicalize()?, place))
}
