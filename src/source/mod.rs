//! Formats. Each turns a file or folder into [`Array`]s, and knows nothing of views.

mod array;
mod attribute;
pub mod conventions;
mod format;
mod glob;
pub mod hdf5;
pub mod kerchunk;
pub mod netcdf3;
pub mod npy;
pub mod npz;
mod open;
mod origin;
mod placement;
mod raw;
pub mod safetensors;
mod signature;
pub mod zarr;

pub use self::array::{Array, Chunk, ChunkIndex, Layout};
pub use self::attribute::{Attribute, Attributes};
pub use self::glob::Pattern;
use self::open::Access;
pub use self::open::{Describe, Input, Member, Opened, Opener, Survey, Visit, survey};
pub use self::origin::{Neighbours, Origin};
pub use self::placement::{Encoding, Placement};
use crate::Result;
use crate::store::Location;

/// An opened file or folder of arrays.
pub trait Container: Send + Sync {
    /// The path of each array in it, with no leading slash, including those that `array` refuses.
    /// A file that is just one array, such as an npy file, gives one empty name.
    fn names(&self) -> Result<Vec<String>>;

    /// The paths that a glob matches, in no order.
    fn names_matching(&self, pattern: &Pattern) -> Result<Vec<String>> {
        Ok(self.names()?.into_iter().filter(|name| pattern.matches(name)).collect())
    }

    /// The array at this path, or `None` if there is none. What cannot be read is an error that
    /// names the cause.
    fn array(&self, name: &str) -> Result<Option<Array>>;

    /// Where links give an array several paths: the one, ending in `own_name`, that it was made under.
    fn home_of(&self, _name: &str, _own_name: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The group that it lies in, if it is only a part of a hierarchy.
    fn parent(&self) -> Option<(Location, Box<dyn Container>)> {
        None
    }

    /// Whether keeping it costs nothing while one of its arrays lives.
    fn is_held_by_its_arrays(&self) -> bool {
        false
    }
}
