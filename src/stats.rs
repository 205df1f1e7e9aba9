//! Counts of the work done, as `.arrayfs/stats.json` shows them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;

/// On a cache line of its own, since every decoding thread adds to these.
#[derive(Debug, Default, Serialize)]
#[repr(align(64))]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Stats {
    pub chunks_decoded: Counter,
    pub chunks_encoded: Counter,
    pub source_bytes_read: Counter,
    pub source_requests: Counter,
    /// Second looks at files, to see whether they have changed.
    pub stamps_checked: Counter,
    pub bytes_served: Counter,
    /// Reads that failed while a program waited for them.
    pub reads_failed: Counter,
}
