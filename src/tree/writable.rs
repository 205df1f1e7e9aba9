//! The views that may be written, each with a writer for every generation that is still in use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::catalog::{Catalog, Resolved};
use super::{File, Tree};
use crate::change::FRESH_AT_OPEN;
use crate::config::{Config, Writable};
use crate::engine::{Engine, Stream};
use crate::error::ErrorKind;
use crate::store::Location;
use crate::write::{Committer, Pending, Writer, check_writable};
use crate::{Error, Result};

/// By their names.
pub type WritableViews = BTreeMap<String, WritableView>;

pub struct WritableView {
    committer: Arc<Committer>,
    /// Where what is written goes, if not to the source.
    scratch_folder: Option<PathBuf>,
    /// The most that may wait to be committed.
    limit: u64,
    /// Oldest first.
    writers: Mutex<Vec<Arc<Writer>>>,
    /// The generation that was last written to. It is held while a write is accepted.
    last_written: Mutex<u64>,
}

/// The part of `memory` that is set aside for data on its way to the sources.
pub fn reserved_memory(config: &Config, memory: u64) -> u64 {
    if writing_through(config).next().is_some() { memory / 4 } else { 0 }
}

fn writing_through(config: &Config) -> impl Iterator<Item = &String> {
    config
        .views
        .iter()
        .filter(|(_, view)| matches!(view.writable.as_deref(), Some(Writable::Through(true))))
        .map(|(name, _)| name)
}

/// Each writable view, once it is known that they can be written.
pub fn writable_views(catalog: &Catalog, engine: &Arc<Engine>, memory: u64) -> Result<WritableViews> {
    let committer = Committer::new(engine);
    let (config, mut views) = (&catalog.config, BTreeMap::new());
    // Half is for the overlays, and half for the copy from which a commit is made.
    let limit = (reserved_memory(config, memory) / 2 / writing_through(config).count().max(1) as u64).max(1);
    for (name, writable) in
        config.views.iter().filter_map(|(name, view)| Some((name, view.writable.as_ref()?)))
    {
        let (scratch_folder, place) = match (&**writable, &config.mount.scratch_dir) {
            (Writable::Through(false), _) => continue,
            (Writable::Through(true), _) => (None, writable.place()),
            (Writable::Scratch(_), Some(folder)) => {
                (Some(Location::local_path(folder, &config.folder)), folder.place())
            }
            (Writable::Scratch(_), None) => (Some(std::env::temp_dir()), writable.place()),
        };
        let view = WritableView {
            committer: committer.clone(),
            scratch_folder,
            limit,
            writers: Mutex::default(),
            last_written: Mutex::default(),
        };
        place.with(|()| view.writer(name, &*catalog.get(name, Duration::MAX)?))?;
        views.insert(name.clone(), view);
    }
    check_views(catalog, None, memory)?;
    views.values().flat_map(WritableView::writers).for_each(|writer| writer.note_checked());
    Ok(views)
}

/// Whether the views that write through may, with one of them in a given generation. A view that has
/// lost its source is left out, and holds up no other.
fn check_views(catalog: &Catalog, given: Option<&Writer>, memory: u64) -> Result<()> {
    let stream_of = |name: &String| match given.filter(|writer| writer.view == *name) {
        Some(writer) => Some(writer.stream.clone()),
        None => catalog.get(name, given.map_or(Duration::MAX, |_| FRESH_AT_OPEN)).ok()?.stream().cloned(),
    };
    let streams: Vec<(&str, Arc<Stream>)> =
        writing_through(&catalog.config).filter_map(|name| Some((&**name, stream_of(name)?))).collect();
    let views = Vec::from_iter(streams.iter().map(|(name, stream)| (*name, &stream.node)));
    check_writable(&views, memory).map_err(|(name, error)| {
        let cure = "write to a plainer view, or set `writable = \"scratch\"` to leave the source alone";
        let error = error.context(format_args!("view {name:?} cannot be writable")).cure(cure);
        catalog.config.views[name].writable.iter().fold(error, |error, key| key.blame(error))
    })
}

impl WritableView {
    /// The writer of a generation, unless that has no items.
    pub fn writer(&self, name: &str, view: &Resolved) -> Result<Option<Arc<Writer>>> {
        let Some(stream) = view.stream() else { return Ok(None) };
        let mut writers = self.writers.lock();
        if let Some(writer) = writers.iter().find(|writer| writer.generation == view.generation) {
            return Ok(Some(writer.clone()));
        }
        let pending = match &self.scratch_folder {
            None => Arc::new(Pending::for_source()?),
            Some(folder) => {
                // Scratch belongs to the file and not to the source, so it lasts while its offsets do.
                let shapes =
                    crate::hash_of(Vec::from_iter(view.value.views().iter().map(|item| item.shape())));
                let layout = crate::hash_of((view.value.element(), shapes));
                let same = writers.iter().find(|writer| writer.pending.scratch_layout == Some(layout));
                same.map_or_else(
                    || Pending::for_scratch(folder, layout).map(Arc::new),
                    |it| Ok(it.pending.clone()),
                )?
            }
        };
        let is_needed = |writer: &Arc<Writer>| {
            Arc::strong_count(writer) > 1 || (writer.has_unsaved() && !Arc::ptr_eq(&writer.pending, &pending))
        };
        writers.retain(is_needed);
        // The last source to be replaced may yet come back, and its data keeps `unmount` failing.
        let is_abandoned = |writer: &Arc<Writer>| Arc::strong_count(writer) == 1 && writer.is_stranded();
        let last = writers.iter().rposition(is_abandoned).unwrap_or(0);
        for writer in writers.extract_if(..last, |writer| is_abandoned(writer)) {
            log::error!(
                "dropped {} bytes written to view {name:?}, whose source was replaced before they were saved",
                writer.pending.bytes()
            );
        }
        Ok(Some(
            writers
                .push_mut(Arc::new(Writer::new(
                    &self.committer,
                    name,
                    view.generation,
                    stream,
                    pending,
                    self.limit,
                )))
                .clone(),
        ))
    }

    fn writers(&self) -> Vec<Arc<Writer>> {
        self.writers.lock().clone()
    }
}

impl Tree {
    /// Fails unless the file may be written. A generation is checked when it is first to be.
    pub fn check_writable<'a>(&self, file: &'a File) -> Result<&'a Arc<Writer>> {
        let writer = file.writer.as_ref().ok_or_else(|| File::refuse_writing(&file.path))?;
        if !writer.is_scratch() && !writer.is_checked() {
            check_views(&self.catalog, Some(writer), self.memory)
                .map_err(|error| error.of_kind(ErrorKind::ReadOnly))?;
            writer.note_checked();
        }
        Ok(writer)
    }

    /// Accepts bytes of a view's stream. Whatever other generations hold is saved first, since it
    /// may be for the same elements, and must not land on top of these.
    pub(super) fn accept(&self, writer: &Writer, at: u64, data: &[u8]) -> Result<()> {
        let view = &self.writable[&writer.view];
        let mut last_written = view.last_written.lock();
        if *last_written != writer.generation {
            for other in view.writers().iter().filter(|other| other.generation != writer.generation) {
                // What was meant for a source that has been replaced can land nowhere.
                let is_harmless = |error: &Error| error.kind() == ErrorKind::Stale;
                other.commit_all().or_else(|error| if is_harmless(&error) { Ok(()) } else { Err(error) })?;
            }
            *last_written = writer.generation;
        }
        writer.write(at, data)
    }

    /// Tries every view, even after one has failed.
    pub fn flush_all(&self) -> Result<()> {
        self.writers().map(|writer| writer.flush(0..u64::MAX)).fold(Ok(()), Result::and)
    }

    pub fn is_writable(&self) -> bool {
        !self.writable.is_empty()
    }

    /// Bytes that are in no source: those in scratch, or else those that wait to be committed.
    pub fn unsaved_bytes(&self, scratch: bool) -> u64 {
        let mut all = Vec::from_iter(
            self.writers().filter(|it| it.is_scratch() == scratch).map(|it| it.pending.clone()),
        );
        all.sort_by_key(Arc::as_ptr);
        all.dedup_by_key(|pending| Arc::as_ptr(pending));
        all.iter().map(|pending| pending.bytes()).sum()
    }

    fn writers(&self) -> impl Iterator<Item = Arc<Writer>> {
        self.writable.values().flat_map(WritableView::writers)
    }
}
