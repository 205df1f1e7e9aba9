//! Integration tests, in one binary so that they link once.

mod calendar;
mod commands;
mod coordinates;
mod docs;
mod formats;
mod kerchunk;
mod language;
mod manners;
mod mount;
mod remote;
#[allow(dead_code)]
mod support;
