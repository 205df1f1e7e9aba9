//! Integration tests, in one binary so that they link once.

mod calendar;
mod formats;
mod kerchunk;
mod mount;
mod remote;
#[allow(dead_code)]
mod support;
