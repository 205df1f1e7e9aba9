//! Which views may be written through: those that reach each element of writable storage once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytesize::ByteSize;

use crate::dtype::Conversion;
use crate::error::Context;
use crate::index::overlap::find_overlap;
use crate::index::selection::{Allowance, Selection};
use crate::plan::{Leaf, Node, Reach, reaches};
use crate::source::Chunk;
use crate::store::{FileId, check_chunks_are_apart};
use crate::{Error, Result, bail, ensure, err};

/// The lines that all the writable views' selections may have together, and that may be compared.
const MAX_LINES: u64 = 1 << 23;

/// An error, and the name of the view at fault.
pub type Refusal<'a> = (&'a str, Error);

/// One array in a file, by however many names it was opened, and what each view takes from it.
struct Stored<'a> {
    leaf: Arc<Leaf>,
    bytes: Range<u64>,
    taken: Vec<(&'a str, Selection)>,
}

/// Checks named views, each by itself and against the others.
pub fn check_writable<'a>(views: &[(&'a str, &Arc<Node>)], memory: u64) -> Result<(), Refusal<'a>> {
    let mut allowance = Allowance(MAX_LINES);
    let mut files = BTreeMap::<FileId, Vec<Stored>>::new();
    for &(name, node) in views {
        gather(name, node, memory, &mut files, &mut allowance).map_err(|error| (name, error))?;
    }
    for arrays in files.values() {
        for (number, array) in arrays.iter().enumerate() {
            let overlap = |one: &'a str, other: &'a str| match one == other {
                true => Err((one, err!("it reaches elements of {} twice", array.leaf.name))),
                false => Err((
                    other,
                    err!("the writable views {one:?} and {other:?} overlap in {}", array.leaf.name),
                )),
            };
            if let Some(earlier) = arrays[..number].iter().find(|earlier| earlier.shares_bytes_with(array)) {
                return overlap(earlier.taken[0].0, array.taken[0].0);
            }
            let (names, selections): (Vec<_>, Vec<_>) =
                array.taken.iter().map(|(name, it)| (*name, it)).unzip();
            let found = find_overlap(&selections, &array.leaf.array.grid.shape(), &mut allowance);
            if let Some((a, b)) = found.map_err(|_| (names[0], too_intricate()))? {
                return overlap(names[a.min(b)], names[a.max(b)]);
            }
        }
    }
    Ok(())
}

/// Checks what can be told from one view alone, and adds what it takes to `files`.
fn gather<'a>(
    name: &'a str,
    node: &Arc<Node>,
    memory: u64,
    files: &mut BTreeMap<FileId, Vec<Stored<'a>>>,
    allowance: &mut Allowance,
) -> Result<()> {
    let all = reaches(node, std::slice::from_ref(&(0..node.element_count())), allowance);
    let (mut places, mut replacers) = (HashMap::new(), BTreeMap::new());
    for Reach { leaf, conversions, selection } in all.map_err(|_| too_intricate())? {
        ensure!(
            conversions.iter().all(|each| matches!(**each, Conversion::Swap(_))),
            "the values of {} are converted on the way to the view",
            leaf.name
        );
        ensure!(!selection.repeats(&leaf.array.grid.shape()), "it repeats an element of {}", leaf.name);
        let (file, bytes) = match places.get(&leaf.id) {
            Some(place) => place,
            None => places.entry(leaf.id).or_insert(place_of(&leaf, memory).context(|| &leaf.name)?),
        };
        // Each would replace a chunk that they share, and lose the other's part of it.
        ensure!(
            leaf.is_written_in_place() || *replacers.entry(file.clone()).or_insert(leaf.id) == leaf.id,
            "it opens {} twice, and a chunk is replaced whole",
            leaf.name
        );
        let arrays = files.entry(file.clone()).or_default();
        match arrays.iter_mut().find(|array| array.is(&leaf, bytes)) {
            Some(array) => array.taken.push((name, selection)),
            None => arrays.push(Stored { leaf, bytes: bytes.clone(), taken: vec![(name, selection)] }),
        }
    }
    Ok(())
}

fn too_intricate() -> Error {
    err!("its selection is too intricate to show that it maps one to one")
}

/// The file that holds an array, or its first chunk, and its bytes in that, if it can be written.
fn place_of(leaf: &Leaf, memory: u64) -> Result<(FileId, Range<u64>)> {
    ensure!(!leaf.remote, "it is remote");
    if let Some(reason) = leaf.array.read_only {
        bail!("{reason}");
    }
    leaf.array.codecs.check_lossless()?;
    ensure!(
        leaf.is_written_in_place() || leaf.chunk_bytes <= memory / 4,
        "a chunk is replaced whole, and {} is more than a quarter of `memory`",
        ByteSize(leaf.chunk_bytes)
    );
    let first = vec![0; leaf.tile.len()];
    match leaf.locate(first[..].into())?.chunk {
        Chunk::File(location) => {
            let counts = leaf.array.grid.axes.iter().map(|axis| axis.chunk_count().saturating_sub(1));
            if let Some(last) = leaf.tracked.placement().chunks.file(&Vec::from_iter(counts)) {
                check_chunks_are_apart(&location, &last)?;
            }
            Ok((location.writable_name()?, leaf.array.layout.header_bytes..u64::MAX))
        }
        Chunk::Part { object, bytes, .. } => {
            let (frame, len) = leaf.padded_frame(&first);
            Ok((object.location().writable_file()?, bytes.start + frame.offset..bytes.start + len))
        }
        _ => bail!("it has no place to write to"),
    }
}

impl Stored<'_> {
    fn is(&self, leaf: &Leaf, bytes: &Range<u64>) -> bool {
        let (ours, theirs) = (&self.leaf.array, &leaf.array);
        self.leaf.id == leaf.id
            || (&self.bytes, &ours.grid, &ours.layout.order, ours.layout.record_stride, ours.dtype.size())
                == (
                    bytes,
                    &theirs.grid,
                    &theirs.layout.order,
                    theirs.layout.record_stride,
                    theirs.dtype.size(),
                )
    }

    fn shares_bytes_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.bytes, &other.bytes);
        match (self.leaf.array.layout.record_stride, other.leaf.array.layout.record_stride) {
            // Record variables take turns, so one record of each decides.
            (Some(stride @ 1..), Some(same)) if stride == same => {
                let first =
                    |bytes: &Range<u64>| bytes.start..=bytes.start + (bytes.end - 1 - bytes.start) % stride;
                first(ours).contains(&theirs.start) || first(theirs).contains(&ours.start)
            }
            _ => ours.contains(&theirs.start) || theirs.contains(&ours.start),
        }
    }
}
