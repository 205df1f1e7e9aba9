//! The tree of nodes that a view is, and planning a range of its elements as pieces of stored chunks.
//! It reads no data, and knows nothing of configs or buffers.

mod band;
mod chunking;
mod footing;
mod leaf;
mod node;
mod planner;
mod runs;
mod used_parts;

pub use self::chunking::Chunking;
pub use self::footing::Footing;
pub use self::leaf::Leaf;
pub use self::node::{Node, Sharing, Step};
pub use self::planner::{BYTES_PER_ENTRY, Cut, Load, Plan, Reach, TileId, Transfer, reaches};
pub use self::runs::{ChunkRun, chunk_runs};
