//! One version of a view's file, and how fresh it is.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::Tree;
use super::writer::Writer;
use crate::catalog::Resolved;
use crate::change::{Contents, Scope, sweep};
use crate::clock::Moment;
use crate::error::ErrorKind;
use crate::file::Content;
use crate::threads::{Gate, cores};
use crate::view::Footing;
use crate::{Error, err, hash_of};

/// A file of no more local arrays than this looks at their metadata at every `open`.
const ALWAYS_CHECKED_ARRAYS: usize = 64;

/// Its size, its header and the stored element behind each of its own are fixed. Only their values
/// may change.
pub struct File {
    pub path: String,
    pub content: Content,
    /// The same for two files just if all that is.
    pub(super) version: u64,
    /// When it was found: what had been read of it before this was out of date.
    pub(super) outdated: Moment,
    /// Whether one of its arrays had been replaced by then.
    pub(super) is_retired: bool,
    layout_modified: SystemTime,
    values_modified: SystemTime,
    pub(super) writer: Option<Arc<Writer>>,
}

/// How fresh a file must be.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub age: Duration,
    /// Whether it is about to be read, so that a source that was replaced a moment ago would fail it.
    pub is_for_reading: bool,
}

/// The paths that are being swept. Those who open one meanwhile wait, and then find nothing to do.
pub struct Sweeps {
    paths: Mutex<HashSet<String>>,
    ended: Condvar,
    /// Tracing a file takes memory that the budget does not pay for.
    tracers: Gate,
}

struct Sweep<'a>(&'a Sweeps, &'a str);

impl Sweeps {
    pub fn new() -> Self {
        Self { paths: Mutex::default(), ended: Condvar::new(), tracers: Gate::new(cores().min(4)) }
    }

    fn begin<'a>(&'a self, path: &'a str) -> Sweep<'a> {
        self.ended.wait_while(&mut self.paths.lock(), |paths| !paths.insert(path.into()));
        Sweep(self, path)
    }
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        self.0.paths.lock().remove(self.1);
        self.0.ended.notify_all();
    }
}

impl Tree {
    pub(super) fn file(
        &self,
        path: &str,
        content: Content,
        view: &Resolved,
        writer: Option<Arc<Writer>>,
        freshness: Freshness,
    ) -> Arc<File> {
        let (digest, scopes) = self.footing(&content);
        if freshness.is_for_reading && scopes.len() <= ALWAYS_CHECKED_ARRAYS {
            let local = scopes.iter().filter(|scope| !scope.tracked.placement().is_remote());
            // A failure retires the array, which the sweep reports.
            local.for_each(|scope| drop(scope.tracked.confirm_now()));
        }
        let contents = self.sweep(path, &scopes, freshness.age, true);
        let elements = digest.unwrap_or(view.generation);
        Arc::new(File {
            path: path.into(),
            version: hash_of((
                content.header(),
                content.size(),
                elements,
                writer.as_ref().map(|it| it.edition()),
            )),
            content,
            outdated: contents.outdated,
            is_retired: contents.is_retired,
            layout_modified: view.modified,
            values_modified: contents.modified,
            writer,
        })
    }

    /// Looks for changes to the values of a file that is open, so that its reads show any that are
    /// older than `age`.
    pub fn contents(&self, file: &File, age: Duration) -> Contents {
        let contents = self.sweep(&file.path, &self.footing(&file.content).1, age, false);
        Contents { modified: contents.modified.max(file.values_modified()), ..contents }
    }

    fn sweep(&self, path: &str, scopes: &[Scope], age: Duration, is_strict: bool) -> Contents {
        let trust = self.engine.timeline().trust_in_contents(age);
        let _sweep = self.sweeps.begin(path);
        sweep(scopes, trust, is_strict)
    }

    /// Its [`Footing::digest`] and [`Footing::scopes`].
    fn footing(&self, content: &Content) -> (Option<u64>, Vec<Scope>) {
        let Some((stream, bytes)) = content.stream().zip(content.stream_bytes(0..content.size())) else {
            return (Some(0), Vec::new());
        };
        let _tracing = self.sweeps.tracers.enter();
        let size = stream.element_size();
        let footing = Footing::of(&stream.node, bytes.start / size..bytes.end / size);
        (footing.digest(), footing.scopes())
    }
}

impl File {
    pub(super) fn of_bytes(path: &str, bytes: Vec<u8>) -> Arc<Self> {
        let now = SystemTime::now();
        Arc::new(Self {
            path: path.into(),
            content: Content::of_bytes(bytes.into()),
            version: 0,
            outdated: Moment::default(),
            is_retired: false,
            layout_modified: now,
            values_modified: now,
            writer: None,
        })
    }

    pub fn size(&self) -> u64 {
        self.content.size()
    }

    pub fn modified(&self) -> SystemTime {
        self.layout_modified.max(self.values_modified())
    }

    pub(super) fn values_modified(&self) -> SystemTime {
        self.writer.iter().map(|writer| writer.modified()).fold(self.values_modified, SystemTime::max)
    }

    pub fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub fn writes_through(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| !writer.is_scratch())
    }

    pub fn refuse_writing(path: &str) -> Error {
        let cure =
            "a view's first file is writable if the view sets `writable = true` or `writable = \"scratch\"`";
        err!("{path} is read-only").cure(cure).of_kind(ErrorKind::ReadOnly)
    }
}
