//! Serves byte ranges of views, within one memory budget.
//!
//! File order is not chunk order, so a scan is served from *windows* of output, each filled by
//! decoding its chunks once, in parallel and ahead of the reader. A small read must not pay for a
//! whole window: it decodes just the chunks that it touches, and those are kept instead.

mod cache;
mod carry;
mod copy;
mod cost;
mod fill;
mod load;
mod memory;
mod pages;
mod reader;
mod scan;
mod task;
mod window;
mod write;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;

use self::cache::Cache;
pub use self::cost::Cost;
use self::fill::{Draft, Fill};
use self::memory::Memory;
use self::reader::{Pacing, Reader, WINDOW_COST};
use self::scan::Scans;
pub use self::window::{Segment, Segments};
pub use self::write::Written;
use crate::change::Timeline;
use crate::plan::Node;
use crate::store::{LARGE_READS, Shared, retrying};
use crate::threads::{Gate, Pool};
use crate::{Result, unique_number};

const LARGE_READ_BYTES: u64 = 32 << 10;

pub struct Engine {
    services: Arc<Services>,
    scans: Scans,
    decoders: Pool,
    /// A plan takes memory before it is paid for, so only a few readers may have one in hand.
    planners: Gate,
    /// Nor are the copies paid for that a large read gathers from several windows.
    large_reads: Gate,
    memory: u64,
}

/// What the threads that fill windows share.
struct Services {
    cache: Cache,
    shared: Arc<Shared>,
    timeline: Arc<Timeline>,
    /// For threads that mostly wait, on the network or the disk, to take turns at the processor.
    coders: Gate,
}

/// A view's elements in the order of its files, as the engine knows them.
pub struct Stream {
    /// Never reused, so no window outlives its generation.
    id: u64,
    pub node: Arc<Node>,
    /// Held while a window is laid out.
    pacing: Mutex<Pacing>,
    /// Where a scan was when reading ahead last found no room. Asking again costs a plan.
    refused_at: AtomicU64,
}

impl Stream {
    pub fn new(node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { id: unique_number(), node, pacing: Mutex::default(), refused_at: u64::MAX.into() })
    }

    pub fn element_size(&self) -> u64 {
        self.node.element.size() as u64
    }
}

impl Engine {
    pub fn new(memory: u64, threads: usize) -> Self {
        let shared = Shared::new(memory);
        let for_buffers = memory - Shared::room_for_indexes(memory) - Timeline::room_for_ledgers(memory);
        let services = Arc::new(Services {
            cache: Cache::new(Memory::new(for_buffers, &shared.resident)),
            timeline: Timeline::new(&shared, memory),
            shared,
            coders: Gate::new(threads),
        });
        let alive = Arc::downgrade(&services);
        std::thread::spawn(move || {
            while alive.upgrade().map(|services| services.cache.tidy()).is_some() {
                std::thread::sleep(Duration::from_secs(1));
            }
        });
        let scans = Scans::new((2 * WINDOW_COST).min(memory / 4));
        let planners = Gate::new((threads + 1).min(2 + (memory >> 25) as usize));
        let large_reads = Gate::new(LARGE_READS + (memory >> 25) as usize);
        Self {
            services,
            scans,
            decoders: Pool::for_computing("decode", threads),
            planners,
            large_reads,
            memory,
        }
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.services.shared
    }

    pub fn timeline(&self) -> &Arc<Timeline> {
        &self.services.timeline
    }

    pub fn threads(&self) -> usize {
        self.decoders.width()
    }

    /// A buffer for data to be written, which is paid for outside the engine's budget.
    pub fn staging(&self, len: usize) -> Result<impl std::ops::DerefMut<Target = [u8]>> {
        self.services.cache.memory.buffer(len)
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory
    }

    pub fn memory_in_use(&self) -> u64 {
        let shared = self.shared();
        self.services.cache.memory.in_use() + shared.index_bytes_in_use() + shared.resident.within_budget()
    }

    /// What descriptions have left of the budget.
    fn memory_for_work(&self) -> u64 {
        self.memory - self.shared().resident.within_budget()
    }

    /// These bytes of the stream, or an error. The caller must hold no other segments, since
    /// their memory may be waited for.
    pub fn read(&self, stream: &Stream, bytes: Range<u64>) -> Result<Segments> {
        let gate = stream.node.fetchers.as_ref().map_or(&self.large_reads, |fetchers| &fetchers.large_reads);
        let _place = (bytes.end - bytes.start > LARGE_READ_BYTES).then(|| gate.enter());
        Reader::new(self, stream, &bytes).read(bytes)
    }

    /// The start of these elements, for a reader that will not be back: no chunk is kept for it.
    pub fn read_once(&self, stream: &Stream, elements: Range<u64>) -> Result<Segment> {
        let size = stream.element_size();
        retrying(|| {
            let draft = self.draft(stream, elements.clone());
            let reservation = self.services.cache.reserve(draft.footprint());
            let (kept, helpers) = (vec![None; draft.plan.load_count()], draft.threads - 1);
            let fill = Fill::new(draft, reservation, kept, self.timeline().now(), &self.services)?;
            fill.enlist(self.pool(stream), helpers);
            fill.work();
            fill.window.clone().slice(&(elements.start * size..elements.end * size))
        })
    }

    fn pool<'a>(&'a self, stream: &'a Stream) -> &'a Pool {
        stream.node.fetchers.as_ref().map_or(&self.decoders, |fetchers| &fetchers.pool)
    }

    fn draft(&self, stream: &Stream, elements: Range<u64>) -> Draft {
        Draft::new(&stream.node, elements, self.pool(stream).width(), self.memory_for_work())
    }
}
