//! The values along an axis: dates, latitudes and the like. Nothing here reads a file.

pub mod calendar;
mod outline;
mod scale;
pub mod time;
mod value;
mod wanted;

pub use self::outline::Outline;
pub use self::scale::{Geographic, Scale};
pub use self::value::Coordinate;
pub use self::wanted::{Interval, Wanted};
