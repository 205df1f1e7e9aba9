//! A file that is caught in the middle of a change.

use std::time::{Duration, Instant};

use crate::error::ErrorKind;
use crate::{Error, Result, err};

/// How long a read is tried again while its source changes beneath it.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn changed() -> Error {
    err!("it changed while it was being read").of_kind(ErrorKind::Changing)
}

/// Tries again for as long as the source was only caught in the middle of a change.
pub fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut first_failure, mut pause) = (None, Duration::ZERO);
    loop {
        match attempt() {
            Err(error)
                if error.kind() == ErrorKind::Changing
                    && first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
            {
                std::thread::sleep(pause);
                pause = (pause * 2).clamp(Duration::from_micros(100), Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
