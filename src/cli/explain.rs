use std::io::Write;
use std::ops::Range;

use arrayfs::engine::Stream;
use arrayfs::view::{ChunkRun, chunk_runs};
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

impl Args {
    pub fn run(self) -> Outcome {
        let (tree, file, range) = self.read.open()?;
        let ends = [
            range.start..range.end.min(range.start + (1 << 20)),
            range.end.saturating_sub(1 << 20).max(range.start)..range.end,
        ];
        let bytes = ends
            .into_iter()
            .filter_map(|end| file.content.stream_bytes(end))
            .reduce(|first, last| first.start..last.end);
        print(|out| {
            let Some((stream, bytes)) = file.content.stream().zip(bytes) else {
                return if self.json {
                    Ok(())
                } else {
                    Ok(writeln!(out, "the read touches no element, and so no chunk")?)
                };
            };
            let elements = bytes.start / stream.element_size()..bytes.end.div_ceil(stream.element_size());
            if !self.json {
                return summarise(&tree, stream, elements, out);
            }
            chunk_runs(&stream.node, elements).try_for_each(|run| {
                Ok(writeln!(out, "{}", serde_json::to_string(&run).map_err(Error::new)?)?)
            })
        })
    }
}

fn summarise(tree: &Tree, stream: &Stream, elements: Range<u64>, out: &mut dyn Write) -> Result<()> {
    let cost = tree.engine.cost(stream, elements.clone(), EXAMINED_TILES);
    let (count, size) = (elements.end - elements.start, stream.element_size());
    writeln!(out, "elements        {} to {} ({})", elements.start, elements.end - 1, ByteSize(count * size))?;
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
    for ChunkRun { chunk, source, count, step, dest, .. } in
        chunk_runs(&stream.node, elements).take(SHOWN_RUNS)
    {
        writeln!(out, "    chunk {chunk:?}: {count} elements from {source} in steps of {step}, to {dest}")?;
    }
    Ok(())
}
