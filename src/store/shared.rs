//! What all the stores of a mount have in common.

use std::any::Any;
use std::sync::Arc;

use super::Resident;
use crate::clock::Clock;
use crate::stats::Stats;
use crate::threads::Pool;
use crate::{Result, err};

const MIN_INDEX_BYTES: u64 = 8 << 20;
/// Enough for eight sources to have all their requests under way.
const FETCH_THREADS: usize = 512;

/// The number of what an index belongs to, and its place in that.
pub type IndexKey = (u64, u64);
type Index = (Arc<dyn Any + Send + Sync>, u64);

#[derive(Clone)]
struct IndexWeight;

impl<K> quick_cache::Weighter<K, Index> for IndexWeight {
    fn weight(&self, _: &K, index: &Index) -> u64 {
        index.1 + 256
    }
}

pub struct Shared {
    pub stats: Stats,
    pub clock: Clock,
    pub resident: Arc<Resident>,
    pub(super) fetch_threads: Arc<Pool>,
    indexes: quick_cache::sync::Cache<IndexKey, Index, IndexWeight>,
}

impl Shared {
    pub fn new(memory: u64) -> Arc<Self> {
        super::mounts::remember();
        let index_bytes = Self::room_for_indexes(memory).max(MIN_INDEX_BYTES);
        let mut options = quick_cache::OptionsBuilder::new();
        // An entry must fit in one shard, so there are few of them.
        options.shards((index_bytes >> 25).clamp(1, 16) as usize);
        let options = options.estimated_items_capacity(1024).weight_capacity(index_bytes).build();
        let options = options.expect("both capacities are set");
        let indexes =
            quick_cache::sync::Cache::with_options(options, IndexWeight, <_>::default(), <_>::default());
        Arc::new(Self {
            stats: Stats::default(),
            clock: Clock::default(),
            resident: Resident::new(memory),
            fetch_threads: Arc::new(Pool::for_waiting("fetch", FETCH_THREADS)),
            indexes,
        })
    }

    pub fn room_for_indexes(memory: u64) -> u64 {
        memory / 16
    }

    pub fn index_bytes_in_use(&self) -> u64 {
        self.indexes.weight()
    }

    /// A part of a chunk index. It is loaded once however many threads ask, and kept while there
    /// is room. `load` gives it with its size in bytes.
    pub fn index<T: Any + Send + Sync>(
        &self,
        key: IndexKey,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let load = || load().map(|(index, bytes)| (Arc::new(index) as _, bytes as u64));
        let (index, _) = self.indexes.get_or_insert_with(&key, load)?;
        index.downcast().map_err(|_| err!("it is damaged: two kinds of index claim byte {}", key.1))
    }
}
