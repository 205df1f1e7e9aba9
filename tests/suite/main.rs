//! Integration tests, in one binary so that they link once.

mod calendar;
mod kerchunk;
mod remote;
