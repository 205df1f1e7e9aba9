//! Formats. Each turns a file or folder into [`Array`]s, and knows nothing of views.

mod array;
mod attribute;
mod format;
mod glob;
pub mod hdf5;
pub mod kerchunk;
pub mod netcdf3;
pub mod npy;
pub mod npz;
mod open;
mod raw;
pub mod safetensors;
pub mod zarr;

pub use self::array::{Array, Chunk, ChunkIndex, Layout};
pub use self::attribute::{Attribute, Attributes};
use self::open::Access;
pub use self::open::{Member, Survey, open, survey};
use crate::Result;

/// An opened file or folder of arrays.
pub trait Container {
    /// The path of each array in it, with no leading slash, including those that `array` refuses.
    /// A file that is just one array, such as an npy file, gives one empty name.
    fn names(&self) -> Result<Vec<String>>;

    /// The array at this path, or `None` if there is none. What cannot be read is an error that
    /// names the cause.
    fn array(&self, name: &str) -> Result<Option<Array>>;
}
