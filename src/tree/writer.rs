//! Writing to a view's first file. Writes gather in an overlay, which reads of that file consult,
//! until they are committed to the source or, for scratch, until the mount ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::overlay::Overlay;
use super::{File, Tree};
use crate::catalog::{Catalog, Resolved};
use crate::config::{Config, Writable};
use crate::dtype::Element;
use crate::engine::{Segments, Stream};
use crate::error::{Context, ErrorKind};
use crate::file::Span;
use crate::store::Location;
use crate::view::check_writable;
use crate::{Result, err};

/// Finished bands are committed once they make this much for each thread.
const BATCH_BYTES: u64 = 8 << 20;
/// A writer may get this many batches ahead of the commits.
const BATCHES_AHEAD: u64 = 6;

/// The right to commit, which one thread has at a time.
type Turn<'a> = MutexGuard<'a, ()>;

/// By the name of their view.
pub type Writers = BTreeMap<String, Arc<Writer>>;

pub struct Writer {
    view: String,
    /// The type and the shape of each item at mount. Offsets mean nothing with any others.
    layout: (Element, Vec<Vec<u64>>),
    /// The last generation that was found to have that layout.
    suited: AtomicU64,
    pub is_scratch: bool,
    /// The most that may wait to be committed.
    limit: u64,
    overlay: RwLock<Overlay>,
    /// Held from making room until it is filled.
    writing: Mutex<()>,
    pub modified: Mutex<SystemTime>,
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

/// A writer for each writable view, once it is known that they can be written.
pub fn writers(catalog: &Catalog, memory: u64) -> Result<Writers> {
    let (config, mut writers) = (&catalog.config, BTreeMap::new());
    // Half is for the overlays, and half for the copy from which a commit is made.
    let limit = reserved_memory(config, memory) / 2 / writing_through(config).count().max(1) as u64;
    for (name, writable) in
        config.views.iter().filter_map(|(name, view)| Some((name, view.writable.as_ref()?)))
    {
        let resolved = catalog.get(name, Duration::MAX)?;
        let overlay = match (&**writable, &config.mount.scratch_dir) {
            (Writable::Through(false), _) => continue,
            (Writable::Through(true), _) => Overlay::in_memory()?,
            (Writable::Scratch(_), Some(folder)) => {
                folder.with(|folder| Overlay::on_disk(&Location::local_path(folder, &config.folder)))?
            }
            (Writable::Scratch(_), None) => writable.with(|_| Overlay::on_disk(&std::env::temp_dir()))?,
        };
        let writer = Writer {
            view: name.clone(),
            layout: layout_of(&resolved),
            suited: resolved.generation.into(),
            is_scratch: matches!(**writable, Writable::Scratch(_)),
            limit: limit.max(1),
            overlay: RwLock::new(overlay),
            writing: Mutex::default(),
            modified: Mutex::new(resolved.modified),
        };
        writers.insert(name.clone(), Arc::new(writer));
    }
    checked_streams(catalog, &writers, memory)?;
    Ok(writers)
}

fn layout_of(view: &Resolved) -> (Element, Vec<Vec<u64>>) {
    (view.value.element(), view.value.views().iter().map(|item| item.shape().to_vec()).collect())
}

/// The streams of the views that write through, as they are now, once it is known that they may.
/// A view that has lost its source is left out, and holds up no other.
fn checked_streams<'a>(
    catalog: &Catalog,
    writers: &'a Writers,
    memory: u64,
) -> Result<BTreeMap<&'a str, Arc<Stream>>> {
    let through = writers.values().filter(|writer| !writer.is_scratch);
    let streams = BTreeMap::from_iter(through.filter_map(|it| Some((&*it.view, it.stream(catalog).ok()?))));
    let views = Vec::from_iter(streams.iter().map(|(name, stream)| (*name, &stream.node)));
    check_writable(&views, memory).map_err(|(name, error)| {
        let cure = "write to a plainer view, or set `writable = \"scratch\"` to leave the source alone";
        let error = error.context(format_args!("view {name:?} cannot be writable")).cure(cure);
        catalog.config.views[name].writable.iter().fold(error, |error, key| key.blame(error))
    })?;
    Ok(streams)
}

impl Writer {
    /// The view's stream in this generation, unless its shape or type is no longer that at mount.
    pub fn stream_of<'a>(&self, view: &'a Resolved) -> Option<&'a Arc<Stream>> {
        if self.suited.load(Relaxed) != view.generation && layout_of(view) != self.layout {
            return None;
        }
        self.suited.store(view.generation, Relaxed);
        view.stream()
    }

    fn stream(&self, catalog: &Catalog) -> Result<Arc<Stream>> {
        let view = catalog.get(&self.view, Duration::MAX)?;
        let changed = || {
            err!("the source of view {:?} has changed its shape or type", self.view)
                .cure("mount it again to write to it")
        };
        self.stream_of(&view).cloned().ok_or_else(changed)
    }

    pub fn read(&self, tree: &Tree, bytes: Range<u64>) -> Result<Segments> {
        let overlay = self.overlay.read();
        let stream = self.stream(&tree.catalog)?;
        if overlay.overlapping(bytes.clone()).next().is_none() {
            return tree.engine.read(&stream, bytes);
        }
        let mut out = vec![0; (bytes.end - bytes.start) as usize];
        read_over(tree, &stream, &overlay, bytes.start, &mut out)?;
        Ok(Segments(vec![out.into()]))
    }

    fn write(&self, tree: &Tree, at: u64, data: &[u8]) -> Result<()> {
        *self.modified.lock() = SystemTime::now();
        if self.is_scratch {
            return self.overlay.write().write(at, data).context(|| "writing to the scratch file");
        }
        let (_writing, most) = (self.writing.lock(), self.limit as usize);
        for (at, data) in (at..).step_by(most).zip(data.chunks(most)) {
            let is_over = |limit| self.overlay.read().footprint() + data.len() as u64 > limit;
            if is_over(self.limit.min(BATCHES_AHEAD * self.batch(tree))) {
                self.commit_finished_bands(tree, &tree.commits.lock(), at.saturating_sub(1))?;
            }
            if is_over(self.limit) {
                self.flush(tree)?;
            }
            self.overlay.write().write(at, data)?;
        }
        Ok(())
    }

    fn batch(&self, tree: &Tree) -> u64 {
        (BATCH_BYTES * tree.engine.threads() as u64).min(self.limit / 4)
    }

    /// Commits the stretch that was written up to `at`, if it makes a batch. The band that it ends
    /// in stays behind, so that its chunks are encoded once.
    fn commit_finished_bands(&self, tree: &Tree, turn: &Turn, at: u64) -> Result<()> {
        let stretch = self.overlay.read().overlapping(at..at + 1).next();
        let Some(written) = stretch.filter(|written| written.end - written.start >= self.batch(tree)) else {
            return Ok(());
        };
        let stream = self.stream(&tree.catalog)?;
        let (size, next) = (stream.element_size(), written.end / stream.element_size());
        let finished = if next < stream.node.element_count() {
            stream.node.window(next, 1, stream.node.element_count()).start * size
        } else {
            written.end
        };
        if finished > written.start { self.commit(tree, turn, written.start..finished) } else { Ok(()) }
    }

    fn flush(&self, tree: &Tree) -> Result<()> {
        if self.is_scratch || self.overlay.read().bytes() == 0 {
            return Ok(());
        }
        self.commit(tree, &tree.commits.lock(), 0..u64::MAX)
    }

    /// Saves what has been written within `bytes`. What cannot be saved stays, for the next try.
    fn commit(&self, tree: &Tree, _: &Turn, mut bytes: Range<u64>) -> Result<()> {
        let mut result = Ok(());
        while !bytes.is_empty() && self.overlay.read().overlapping(bytes.clone()).next().is_some() {
            // The source may have changed a moment ago, and is never written through an old index.
            tree.catalog.distrust();
            let tried = self.commit_some(tree, &bytes);
            let (end, saved) = tried.unwrap_or_else(|error| (bytes.end, Err(error)));
            (bytes.start, result) = (end, result.and(saved));
        }
        result.context(|| format!("saving view {:?}", self.view))
    }

    /// Tries to save the start of `bytes`, and says where that ends and how it went. Writing goes
    /// on meanwhile, and what it touches stays in the overlay.
    fn commit_some(&self, tree: &Tree, bytes: &Range<u64>) -> Result<(u64, Result<()>)> {
        let stream = checked_streams(&tree.catalog, &tree.writers, tree.memory)?.remove(&*self.view);
        let Some(stream) = stream else {
            return Err(self.stream(&tree.catalog).err().unwrap_or_else(|| err!("its source is changing")));
        };
        let (size, mut overlay) = (stream.element_size(), self.overlay.write());
        let elements = |written: Range<u64>| {
            written.start.max(bytes.start) / size..written.end.min(bytes.end).div_ceil(size)
        };
        let mut ranges: Vec<_> = overlay.overlapping(bytes.clone()).map(elements).collect();
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { next.end } else { kept.end };
            touches
        });
        let len = |range: &Range<u64>| ((range.end - range.start) * size) as usize;
        let mut data = tree.engine.staging(ranges.iter().map(len).sum())?;
        let mut rest = &mut data[..];
        for range in &ranges {
            read_over(
                tree,
                &stream,
                &overlay,
                range.start * size,
                rest.split_off_mut(..len(range)).unwrap_or_default(),
            )?;
        }
        overlay.copied = Some(ranges[0].start * size..ranges[ranges.len() - 1].end * size);
        drop(overlay);

        let (end, saved) = tree.engine.write(&stream, &ranges, &data);
        tree.catalog.distrust();
        let mut overlay = self.overlay.write();
        if let Some(copied) = overlay.copied.take().filter(|_| saved.is_ok()) {
            overlay.forget(copied.start..end * size);
        }
        Ok((end * size, saved))
    }
}

fn read_over(tree: &Tree, stream: &Stream, overlay: &Overlay, at: u64, out: &mut [u8]) -> Result<()> {
    overlay.read(at, out, |gap, out| {
        out.copy_from_slice(&tree.engine.read(stream, gap)?.into_vec());
        Ok(())
    })
}

impl Tree {
    /// Writes as much of `data` as lies within the file, and says how much that is.
    pub fn write(&self, file: &File, offset: u64, data: &[u8]) -> Result<usize> {
        let writer = file.writer.as_ref().ok_or_else(|| file.refuse_writing())?;
        if offset >= file.size() && !data.is_empty() {
            return Err(
                err!("{} has a fixed size of {} bytes", file.path, file.size()).of_kind(ErrorKind::NoSpace)
            );
        }
        let mut rest = data;
        let spans = file.content.spans(offset..offset.saturating_add(data.len() as u64));
        let spans: Vec<_> =
            spans.map(|span| (rest.split_off(..span.size() as usize).unwrap_or_default(), span)).collect();
        // Whole pages come back from a mapping, so a header may be written as long as it is unchanged.
        if spans.iter().any(|(new, span)| matches!(span, Span::Fixed(old) if old != new)) {
            return Err(
                err!("the header and markers of {} cannot be changed", file.path).of_kind(ErrorKind::Fixed)
            );
        }
        for (data, span) in spans {
            if let Span::Elements(bytes) = span {
                writer.write(self, bytes.start, data)?;
            }
        }
        Ok(data.len() - rest.len())
    }

    /// Commits what a write that ended at `offset` has finished, unless a commit is under way. Done
    /// after the writer has had its answer, it overlaps the writing with the encoding.
    pub fn write_behind(&self, file: &File, offset: u64) -> Result<()> {
        let writer = file.writer.as_ref().filter(|_| file.writes_through());
        match (writer, file.content.stream_bytes(offset.saturating_sub(1)..offset), self.commits.try_lock()) {
            (Some(writer), Some(last), Some(turn)) => writer.commit_finished_bands(self, &turn, last.start),
            _ => Ok(()),
        }
    }

    /// Once this returns, what was written to the file's view is in its source.
    pub fn flush(&self, file: &File) -> Result<()> {
        file.writer.as_ref().map_or(Ok(()), |writer| writer.flush(self))
    }

    /// Tries every view, even after one has failed.
    pub fn flush_all(&self) -> Result<()> {
        self.writers.values().map(|writer| writer.flush(self)).fold(Ok(()), Result::and)
    }

    pub fn is_writable(&self) -> bool {
        !self.writers.is_empty()
    }

    /// Bytes that are in no source: those in scratch, or else those that wait to be committed.
    pub fn unsaved_bytes(&self, scratch: bool) -> u64 {
        self.writers
            .values()
            .filter(|writer| writer.is_scratch == scratch)
            .map(|writer| writer.overlay.read().bytes())
            .sum()
    }
}
