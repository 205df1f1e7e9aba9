//! Writing to a view's stream. Writes gather in an overlay, which reads through the writer consult,
//! until they are committed to the source or, for scratch, until the mount ends.
//!
//! A writer belongs to one generation of its view, so what it accepts is saved to the elements that
//! the writing handle saw at those offsets, whatever the view has become since.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::overlay::Overlay;
use super::ranges::Ranges;
use crate::engine::{Engine, Segments, Stream, Written};
use crate::error::{Context, ErrorKind};
use crate::{Result, err};

/// Finished bands are committed once they make this much for each thread.
const BATCH_BYTES: u64 = 8 << 20;
/// A writer may get this many batches ahead of the commits.
const BATCHES_AHEAD: u64 = 6;

/// The right to commit, which one thread has at a time.
type Turn<'a> = MutexGuard<'a, ()>;

/// What the writers of one mount share.
pub struct Committer {
    engine: Arc<Engine>,
    /// Held by the one commit at a time, since views may share chunks and files.
    turn: Mutex<()>,
}

impl Committer {
    pub fn new(engine: &Arc<Engine>) -> Arc<Self> {
        Arc::new(Self { engine: engine.clone(), turn: Mutex::default() })
    }
}

pub struct Writer {
    committer: Arc<Committer>,
    pub view: String,
    pub generation: u64,
    pub stream: Arc<Stream>,
    pub pending: Arc<Pending>,
    /// The most that may wait to be committed.
    limit: u64,
    /// Whether it is known to map one to one.
    is_checked: AtomicBool,
    /// Whether its last commit found that the source had been replaced.
    is_stranded: AtomicBool,
}

/// What has been written and is in no source.
pub struct Pending {
    overlay: RwLock<Overlay>,
    /// For scratch, a digest of the type and shapes that give its offsets their meaning.
    pub scratch_layout: Option<u64>,
    /// Bytes of a mapping that could not be accepted. The kernel reports that once, and then takes
    /// them for saved, so they fail every sync until they are written again.
    lost: Mutex<Ranges>,
    modified: Mutex<SystemTime>,
    /// Whether there have been writes since the last sync.
    is_dirty: AtomicBool,
}

impl Pending {
    pub fn for_source() -> Result<Self> {
        Ok(Self::new(Overlay::in_memory()?, None))
    }

    pub fn for_scratch(folder: &Path, layout: u64) -> Result<Self> {
        Ok(Self::new(Overlay::on_disk(folder)?, Some(layout)))
    }

    fn new(overlay: Overlay, scratch_layout: Option<u64>) -> Self {
        let (overlay, modified) = (RwLock::new(overlay), Mutex::new(SystemTime::UNIX_EPOCH));
        Self { overlay, scratch_layout, lost: Mutex::default(), modified, is_dirty: false.into() }
    }

    pub fn bytes(&self) -> u64 {
        self.overlay.read().bytes()
    }

    /// The kernel drops a file's pages whenever its mtime moves, so that is done for the first write
    /// and at the sync, and not for each.
    fn set_dirty(&self, is_dirty: bool) {
        if self.is_dirty.swap(is_dirty, Relaxed) != is_dirty {
            *self.modified.lock() = SystemTime::now();
        }
    }
}

impl Writer {
    pub fn new(
        committer: &Arc<Committer>,
        view: &str,
        generation: u64,
        stream: &Arc<Stream>,
        pending: Arc<Pending>,
        limit: u64,
    ) -> Self {
        Self {
            committer: committer.clone(),
            view: view.into(),
            generation,
            stream: stream.clone(),
            pending,
            limit,
            is_checked: false.into(),
            is_stranded: false.into(),
        }
    }

    pub fn is_scratch(&self) -> bool {
        self.pending.scratch_layout.is_some()
    }

    /// Differs between writers whose files hold other bytes over the same stored elements.
    pub fn edition(&self) -> Option<u64> {
        self.pending.scratch_layout
    }

    pub fn is_checked(&self) -> bool {
        self.is_checked.load(Relaxed)
    }

    pub fn note_checked(&self) {
        self.is_checked.store(true, Relaxed);
    }

    pub fn is_stranded(&self) -> bool {
        self.is_stranded.load(Relaxed)
    }

    pub fn modified(&self) -> SystemTime {
        *self.pending.modified.lock()
    }

    pub fn has_unsaved(&self) -> bool {
        self.pending.bytes() > 0 || self.pending.lost.lock().total() > 0
    }

    pub fn read(&self, bytes: Range<u64>) -> Result<Segments> {
        let overlay = self.pending.overlay.read();
        if overlay.overlapping(bytes.clone()).next().is_none() {
            return self.committer.engine.read(&self.stream, bytes);
        }
        let mut out = vec![0; (bytes.end - bytes.start) as usize];
        self.read_over(&overlay, bytes.start, &mut out)?;
        Ok(Segments(vec![out.into()]))
    }

    /// One thread at a time may call it, since it makes room and then fills it.
    pub fn write(&self, at: u64, data: &[u8]) -> Result<()> {
        let overlay = &self.pending.overlay;
        self.pending.set_dirty(true);
        if self.is_scratch() {
            overlay.write().write(at, data).context(|| "writing to the scratch file")?;
        } else {
            let most = self.limit as usize;
            for (at, data) in (at..).step_by(most).zip(data.chunks(most)) {
                let is_over = |limit| overlay.read().footprint() + data.len() as u64 > limit;
                if is_over(self.limit.min(BATCHES_AHEAD * self.batch())) {
                    self.commit_finished_bands(&self.committer.turn.lock(), at.saturating_sub(1))?;
                }
                if is_over(self.limit) {
                    self.commit_all()?;
                }
                overlay.write().write(at, data)?;
            }
        }
        self.pending.lost.lock().remove(at..at + data.len() as u64);
        Ok(())
    }

    fn batch(&self) -> u64 {
        (BATCH_BYTES * self.committer.engine.threads() as u64).min(self.limit / 4)
    }

    /// Commits the stretch that was written up to `at`, if it makes a batch. The band that it ends
    /// in stays behind, so that its chunks are encoded once.
    fn commit_finished_bands(&self, turn: &Turn, at: u64) -> Result<()> {
        let stretch = self.pending.overlay.read().overlapping(at..at + 1).next();
        let Some(written) = stretch.filter(|written| written.end - written.start >= self.batch()) else {
            return Ok(());
        };
        let (node, size) = (&self.stream.node, self.stream.element_size());
        let next = written.end / size;
        let finished = if next < node.element_count() {
            node.window(next, 1, node.element_count()).start * size
        } else {
            written.end
        };
        if finished > written.start { self.commit(turn, written.start..finished) } else { Ok(()) }
    }

    /// Commits what a write that reached the byte `at` has finished, unless a commit is under way.
    pub fn write_behind(&self, at: u64) -> Result<()> {
        self.committer.turn.try_lock().map_or(Ok(()), |turn| self.commit_finished_bands(&turn, at))
    }

    pub fn note_lost(&self, bytes: Range<u64>) {
        self.pending.lost.lock().add(bytes);
    }

    pub fn has_lost(&self, bytes: Range<u64>) -> bool {
        self.pending.lost.lock().overlapping(bytes).next().is_some()
    }

    pub fn commit_all(&self) -> Result<()> {
        if self.is_scratch() || self.pending.bytes() == 0 {
            return Ok(());
        }
        self.commit(&self.committer.turn.lock(), 0..u64::MAX)
    }

    /// Commits all that waits, and fails if anything that was written to `bytes` is not saved.
    pub fn flush(&self, bytes: Range<u64>) -> Result<()> {
        self.pending.set_dirty(false);
        let committed = self.commit_all();
        if self.pending.overlay.read().overlapping(bytes.clone()).next().is_some() {
            committed?;
        }
        let lost: u64 = self.pending.lost.lock().overlapping(bytes).map(|lost| lost.end - lost.start).sum();
        if lost > 0 {
            let error =
                err!("{lost} bytes that were written to view {:?} through a mapping were lost", self.view);
            return Err(error.cure("write them again"));
        }
        Ok(())
    }

    /// Saves what has been written within `bytes`. What cannot be saved stays, for the next try.
    fn commit(&self, _: &Turn, mut bytes: Range<u64>) -> Result<()> {
        let mut result = Ok(());
        while !bytes.is_empty() && self.pending.overlay.read().overlapping(bytes.clone()).next().is_some() {
            let tried = self.commit_some(&bytes);
            let (end, saved) = tried.unwrap_or_else(|error| (bytes.end, Err(error)));
            (bytes.start, result) = (end, result.and(saved));
        }
        self.is_stranded.store(result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Stale), Relaxed);
        result.context(|| format!("saving view {:?}", self.view))
    }

    /// Tries to save the start of `bytes`, and says where that ends and how it went. Writing goes
    /// on meanwhile, and what it touches stays in the overlay.
    fn commit_some(&self, bytes: &Range<u64>) -> Result<(u64, Result<()>)> {
        let size = self.stream.element_size();
        let mut overlay = self.pending.overlay.write();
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
        let mut data = self.committer.engine.staging(ranges.iter().map(len).sum())?;
        let mut rest = &mut data[..];
        for range in &ranges {
            let out = rest.split_off_mut(..len(range)).unwrap_or_default();
            self.read_over(&overlay, range.start * size, out)?;
        }
        overlay.begin_commit();
        drop(overlay);

        let written = self.committer.engine.write(&self.stream, &ranges, &data);
        let saved = saved_elements(&ranges, &written);
        let saved = saved.overlapping(0..u64::MAX).map(|elements| elements.start * size..elements.end * size);
        self.pending.overlay.write().end_commit(saved);
        Ok((written.end * size, written.error.map_or(Ok(()), Err)))
    }

    fn read_over(&self, overlay: &Overlay, at: u64, out: &mut [u8]) -> Result<()> {
        overlay.read(at, out, |gap, out| {
            out.copy_from_slice(&self.committer.engine.read(&self.stream, gap)?.into_vec());
            Ok(())
        })
    }
}

/// Which of the elements in `ranges` a write of them has saved.
fn saved_elements(ranges: &[Range<u64>], written: &Written) -> Ranges {
    let (mut saved, mut unsaved, mut place) = (Ranges::default(), Ranges::default(), 0);
    written.unsaved.iter().for_each(|places| unsaved.add(places.clone()));
    for range in ranges.iter().take_while(|range| range.start < written.end) {
        let places = place..place + (range.end.min(written.end) - range.start);
        let element = |at: u64| range.start + (at.clamp(places.start, places.end) - places.start);
        saved.add(range.start..element(places.end));
        unsaved
            .overlapping(places.clone())
            .for_each(|lost| saved.remove(element(lost.start)..element(lost.end)));
        place = places.end;
    }
    saved
}
