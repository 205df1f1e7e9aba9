//! One version of a view's file, and how fresh it is.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::Tree;
use super::catalog::Resolved;
use crate::change::{Contents, Scope, Tracked, sweep};
use crate::clock::Moment;
use crate::error::ErrorKind;
use crate::file::Content;
use crate::plan::Footing;
use crate::write::Writer;
use crate::{Error, Result, err, hash_of};

/// A file of no more local arrays than this looks at their metadata at every `open`.
const ALWAYS_CHECKED_ARRAYS: usize = 64;

/// Its size, its header and the stored element behind each of its own are fixed. Only their values
/// may change.
pub struct File {
    pub path: String,
    pub content: Content,
    /// The same for two files just if all that is.
    pub(crate) version: u64,
    /// When it was found: what had been read of it before this was out of date.
    pub(crate) outdated: Moment,
    /// Whether one of its arrays had been replaced by then.
    pub(super) is_retired: bool,
    layout_modified: SystemTime,
    values_modified: SystemTime,
    last_look: Arc<Mutex<Option<Look>>>,
    pub(super) writer: Option<Arc<Writer>>,
}

/// How fresh a file must be.
#[derive(Clone, Copy)]
pub struct Freshness {
    pub age: Duration,
    /// Whether it is about to be read, so that a source that was replaced a moment ago would fail it.
    pub is_for_reading: bool,
}

/// What the last look beneath a file found, which spares the next one while it is current. Its lock
/// is held for the look, so that those who open the file meanwhile wait for the same one.
struct Look {
    digest: Option<u64>,
    contents: Contents,
    /// The local arrays, if there are few.
    always_checked: Vec<Weak<Tracked>>,
}

impl Tree {
    pub(super) fn file(
        &self,
        path: &str,
        content: Content,
        view: &Resolved,
        writer: Option<Arc<Writer>>,
        freshness: Freshness,
    ) -> Result<Arc<File>> {
        let (timeline, key) = (self.engine.timeline(), (view.generation, hash_of((path, "look"))));
        let trust = timeline.trust_in_contents(freshness.age);
        let last_look =
            self.engine.shared().index(key, || Ok((Mutex::new(None::<Look>), size_of::<Look>())))?;
        let mut last = last_look.lock();
        let check_arrays = |look: &Look| {
            // A failure retires the array, which the sweep reports.
            let arrays = look.always_checked.iter().filter(|_| freshness.is_for_reading);
            arrays.filter_map(Weak::upgrade).for_each(|tracked| drop(tracked.confirm_now()));
        };
        last.iter().for_each(check_arrays);
        if !last.as_ref().is_some_and(|look| look.contents.is_current(timeline, trust)) {
            let (digest, scopes) = self.footing(&content);
            let few =
                scopes.iter().filter(|_| scopes.len() <= ALWAYS_CHECKED_ARRAYS).map(|scope| &scope.tracked);
            let always_checked = few.filter(|it| !it.placement().is_remote()).map(Arc::downgrade).collect();
            let mut look = Look { digest, contents: sweep(timeline, &scopes, trust, true), always_checked };
            if last.is_none() {
                check_arrays(&look);
                look.contents.is_retired |= scopes.iter().any(|scope| scope.tracked.is_retired());
            }
            *last = Some(look);
        }
        let Look { digest, contents, .. } = *last.as_ref().expect("it has just been made");
        drop(last);

        let (elements, edition) = (digest.unwrap_or(view.generation), writer.as_ref().map(|it| it.edition()));
        Ok(Arc::new(File {
            path: path.into(),
            version: hash_of((content.header(), content.size(), elements, edition)),
            content,
            outdated: contents.outdated,
            is_retired: contents.is_retired,
            layout_modified: view.modified,
            values_modified: contents.modified,
            last_look,
            writer,
        }))
    }

    /// Looks for changes to the values of a file that is open, so that its reads show any that are
    /// older than `age`.
    pub fn contents(&self, file: &File, age: Duration) -> Contents {
        let timeline = self.engine.timeline();
        let trust = timeline.trust_in_contents(age);
        let _looking = file.last_look.lock();
        let contents = sweep(timeline, &self.footing(&file.content).1, trust, false);
        contents.no_older_than(file.values_modified())
    }

    /// Its [`Footing::digest`] and [`Footing::scopes`].
    fn footing(&self, content: &Content) -> (Option<u64>, Vec<Scope>) {
        let Some((stream, bytes)) = content.stream().zip(content.stream_bytes(0..content.size())) else {
            return (Some(0), Vec::new());
        };
        let _tracing = self.tracers.enter();
        let size = stream.element_size();
        let footing = Footing::of(&stream.node, bytes.start / size..bytes.end / size);
        (footing.digest(), footing.scopes())
    }
}

impl File {
    pub(crate) fn of_bytes(path: &str, bytes: Vec<u8>) -> Arc<Self> {
        let now = SystemTime::now();
        Arc::new(Self {
            path: path.into(),
            content: Content::of_bytes(bytes.into()),
            version: 0,
            outdated: Moment::default(),
            is_retired: false,
            layout_modified: now,
            values_modified: now,
            last_look: Arc::default(),
            writer: None,
        })
    }

    pub fn size(&self) -> u64 {
        self.content.size()
    }

    pub fn modified(&self) -> SystemTime {
        self.layout_modified.max(self.values_modified())
    }

    pub(crate) fn values_modified(&self) -> SystemTime {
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
