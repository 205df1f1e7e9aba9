//! Integration tests, in one binary so that they link once.

mod bounds;
mod calendar;
mod commands;
mod coordinates;
mod damage;
mod docs;
mod formats;
mod freshness;
mod fuzz;
mod kerchunk;
mod language;
mod layers;
mod life;
mod manners;
mod model;
mod mount;
mod packing;
mod reading;
mod remote;
mod soak;
mod spelling;
mod support;
mod writes;
