//! How many requests may be under way. Each source has its own limit, so that a slow one holds up
//! no other, even at the same host.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use tokio::sync::Semaphore;

use super::transport::REQUESTS_PER_SOURCE;
use crate::store::local::descriptor_share;

/// Clones share one limit. It is no part of what a location names, so all are equal.
#[derive(Clone, Debug)]
pub struct Slots(Arc<Semaphore>);

impl Slots {
    /// Makes a request once its source has a slot for it, and the process a socket.
    pub(super) async fn run<T>(&self, request: impl Future<Output = T>) -> T {
        static SOCKETS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(descriptor_share()));
        let _slot = self.0.acquire().await;
        let _socket = SOCKETS.acquire().await;
        request.await
    }
}

impl Default for Slots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(REQUESTS_PER_SOURCE)))
    }
}

impl PartialEq for Slots {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Slots {}

impl Hash for Slots {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
