use std::io::Write;
use std::ops::Range;

use arrayfs::engine::Stream;
use arrayfs::file::Content;
use arrayfs::plan::{ChunkRun, chunk_runs};
use arrayfs::{Error, Result, Tree};
use bytesize::ByteSize;

use super::cat::Read;
use super::{Outcome, print};

const SHOWN_RUNS: usize = 8;
/// Past this many tiles, the cost of the rest of a read is estimated from them.
const EXAMINED_TILES: u64 = 2_000_000;

/// Show how a read is served: its runs, the chunks that it touches, and what it costs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arrayfs explain config.toml alps.bin --offset 4096 --length 1000000")]
pub struct Args {
    #[command(flatten)]
    read: Read,
    /// Print every run, as one JSON object a line
    #[arg(long)]
    json: bool,
}

/// The elements of a stream that a read needs.
struct Needed<'a> {
    stream: &'a Stream,
    elements: Range<u64>,
    /// The file's first element, from which those that are printed count.
    origin: u64,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (tree, file, range) = self.read.open()?;
        print(|out| match (Needed::by(&file.content, range), self.json) {
            (None, true) => Ok(()),
            (None, false) => Ok(writeln!(out, "the read touches no element, and so no chunk")?),
            (Some(needed), true) => needed.runs().try_for_each(|run| {
                Ok(writeln!(out, "{}", serde_json::to_string(&run).map_err(Error::new)?)?)
            }),
            (Some(needed), false) => summarise(&tree, &needed, out),
        })
    }
}

impl<'a> Needed<'a> {
    fn by(content: &'a Content, range: Range<u64>) -> Option<Self> {
        let (stream, bytes) = (content.stream()?, content.stream_bytes(range)?);
        let elements = bytes.start / stream.element_size()..bytes.end.div_ceil(stream.element_size());
        Some(Self { stream, elements, origin: content.first_element() })
    }

    fn runs(&self) -> impl Iterator<Item = ChunkRun> {
        chunk_runs(&self.stream.node, self.elements.clone())
            .map(|run| ChunkRun { dest: run.dest - self.origin, ..run })
    }
}

fn summarise(tree: &Tree, needed: &Needed, out: &mut dyn Write) -> Result<()> {
    let Needed { stream, elements, origin } = needed;
    let cost = tree.engine.cost(stream, elements.clone(), EXAMINED_TILES);
    let (first, count, size) =
        (elements.start - origin, elements.end - elements.start, stream.element_size());
    writeln!(out, "elements        {first} to {} ({})", first + count - 1, ByteSize(count * size))?;
    let scale = count as f64 / cost.elements as f64;
    let about = |figure: u64| {
        if cost.elements == count {
            figure.to_string()
        } else {
            format!("about {:.0}", figure as f64 * scale)
        }
    };
    writeln!(out, "chunks touched  {}", about(cost.chunks))?;
    writeln!(out, "chunks decoded  {}", about(cost.decodes))?;
    let ratio = cost.bytes_loaded as f64 / (cost.elements * size) as f64;
    writeln!(
        out,
        "bytes decoded   {}, or {ratio:.2} per byte served",
        ByteSize((cost.bytes_loaded as f64 * scale) as u64)
    )?;
    writeln!(
        out,
        "memory needed   {} for the largest window, of {} allowed",
        ByteSize(cost.memory),
        ByteSize(tree.engine.memory_limit())
    )?;
    writeln!(out, "first runs")?;
    for ChunkRun { chunk, source, count, step, dest, .. } in needed.runs().take(SHOWN_RUNS) {
        writeln!(out, "    chunk {chunk:?}: {count} elements from {source} in steps of {step}, to {dest}")?;
    }
    Ok(())
}
