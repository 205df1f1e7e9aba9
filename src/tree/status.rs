//! The mount's own files: its counters and its latest errors.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::Serialize;

use super::{Status, Tree};
use crate::Error;
use crate::stats::Stats;
use crate::store::redact;

const KEPT_ERRORS: usize = 200;

#[derive(Default)]
pub struct ErrorLog(Mutex<VecDeque<Logged>>);

struct Logged {
    at: SystemTime,
    text: String,
    times: u64,
}

impl ErrorLog {
    /// The kernel retries a failed read page by page, so repeats are counted and not listed.
    pub fn record(&self, error: &Error) {
        let (text, mut log) = (redact(&error.to_string()).replace('\n', " "), self.0.lock());
        let earlier = log.iter().position(|logged| logged.text == text).and_then(|n| log.remove(n));
        if earlier.is_none() {
            log::error!("{text}");
        }
        if log.len() == KEPT_ERRORS {
            log.pop_front();
        }
        log.push_back(Logged {
            at: SystemTime::now(),
            text,
            times: 1 + earlier.map_or(0, |logged| logged.times),
        });
    }

    pub fn text(&self) -> String {
        let line = |Logged { at, text, times }: &Logged| {
            let repeats = if *times > 1 { format!(" ({times} times)") } else { String::new() };
            format!("{} {text}{repeats}\n", humantime::format_rfc3339_seconds(*at))
        };
        self.0.lock().iter().map(line).collect()
    }
}

#[derive(Serialize)]
struct Report<'a> {
    pid: u32,
    /// In which that number counts.
    pid_namespace: Option<u64>,
    #[serde(flatten)]
    stats: &'a Stats,
    memory_in_use: u64,
    /// Written, and waiting to be committed to a source.
    dirty_bytes: u64,
    scratch_bytes: u64,
}

impl Tree {
    pub fn status(&self, status: Status) -> Vec<u8> {
        let text = match status {
            Status::Errors => self.errors.text(),
            Status::Stats => {
                let (dirty_bytes, scratch_bytes) = (self.unsaved_bytes(false), self.unsaved_bytes(true));
                let report = Report {
                    dirty_bytes,
                    scratch_bytes,
                    pid: std::process::id(),
                    pid_namespace: pid_namespace(),
                    stats: &self.engine.shared().stats,
                    memory_in_use: self.engine.memory_in_use() + dirty_bytes,
                };
                serde_json::to_string_pretty(&report).expect("numbers always serialise") + "\n"
            }
        };
        text.into_bytes()
    }
}

/// A number that two processes share just if they have the same numbers for processes.
pub fn pid_namespace() -> Option<u64> {
    std::fs::metadata("/proc/self/ns/pid").ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
}
