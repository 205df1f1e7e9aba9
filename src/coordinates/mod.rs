//! The values along an axis: dates, latitudes and the like.

pub mod calendar;
pub mod time;
