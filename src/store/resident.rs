//! Memory that stays taken for as long as a source or view is in use: descriptions of files, their
//! attributes and references, and lists of indices. The engine has that much less for buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytesize::ByteSize;

use crate::{Result, err};

/// What may be held beyond half of `memory`, out of the 64 MiB that the process has on top of it.
const BEYOND_THE_BUDGET: u64 = 32 << 20;

pub struct Resident {
    memory: u64,
    held: AtomicU64,
}

/// A share of it, given back when dropped.
pub struct Charge {
    resident: Arc<Resident>,
    bytes: AtomicU64,
}

impl Resident {
    pub fn new(memory: u64) -> Arc<Self> {
        Arc::new(Self { memory, held: 0.into() })
    }

    /// How much of `memory` it takes from the engine.
    pub fn within_budget(&self) -> u64 {
        self.held.load(Relaxed).min(self.memory / 2)
    }

    pub fn empty_charge(self: &Arc<Self>) -> Charge {
        Charge { resident: self.clone(), bytes: 0.into() }
    }

    pub fn charge(self: &Arc<Self>, bytes: u64, what: &str) -> Result<Charge> {
        let charge = self.empty_charge();
        charge.add(bytes, what).map(|()| charge)
    }
}

impl Charge {
    /// `what` names the thing that needs the room, for the message if there is none.
    pub fn add(&self, bytes: u64, what: &str) -> Result<()> {
        let limit = self.resident.memory / 2 + BEYOND_THE_BUDGET;
        let fits = |held: u64| held.checked_add(bytes).filter(|&held| held <= limit);
        if let Err(held) = self.resident.held.fetch_update(Relaxed, Relaxed, fits) {
            let (needed, limit) = (ByteSize(held.saturating_add(bytes)), ByteSize(limit));
            let error =
                err!("with {what}, descriptions take {needed}, and `memory` has room for {limit} of them");
            return Err(error.cure("raise `memory` under [mount]"));
        }
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Hands the room on to what is about to take its holder's place, which could not be made otherwise.
    pub fn release(&self) {
        self.resident.held.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}
