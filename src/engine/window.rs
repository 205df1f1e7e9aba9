//! A range of a view's elements in memory, filled by many threads and then read by many.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use super::copy::Target;
use super::memory::{Buffer, Reservation};
use crate::change::{Timeline, Tracked};
use crate::clock::{Latest, Moment};
use crate::{Error, Result};

pub struct Window {
    pub elements: Range<u64>,
    element_size: usize,
    /// How many tasks fill it.
    pub tasks: usize,
    /// Bytes handed out so far.
    served: AtomicU64,
    pub sources: Sources,
    /// That of `buffer`, which tasks write through while the window is shared.
    start: AtomicPtr<u8>,
    progress: Mutex<Progress>,
    filled: Condvar,
    buffer: Buffer,
    _reservation: Reservation,
}

/// The stored arrays that a window is read from, and when the reading began.
pub struct Sources {
    arrays: Vec<Weak<Tracked>>,
    began: Moment,
    /// None of them had changed by this time.
    verified: Latest,
}

impl Sources {
    pub fn new<'a>(arrays: impl Iterator<Item = &'a Arc<Tracked>>, began: Moment) -> Self {
        let mut arrays = Vec::from_iter(arrays);
        arrays.dedup_by_key(|tracked| tracked.id);
        let verified = Latest::default();
        verified.note(began);
        Self { arrays: arrays.into_iter().map(Arc::downgrade).collect(), began, verified }
    }

    pub fn are_unchanged(&self, timeline: &Timeline) -> bool {
        if self.verified.get() > timeline.outdated.get() {
            return true;
        }
        let now = timeline.now();
        let holds_good =
            |array: &Weak<Tracked>| array.upgrade().is_some_and(|it| it.holds_good(None, self.began));
        let are_unchanged = self.arrays.iter().all(holds_good);
        if are_unchanged {
            self.verified.note(now);
        }
        are_unchanged
    }
}

struct Progress {
    tasks_left: usize,
    /// Places in the window that a failed task may have left unfilled.
    failures: Vec<(Range<u64>, Error)>,
}

impl Window {
    pub fn new(
        elements: Range<u64>,
        element_size: usize,
        tasks: usize,
        sources: Sources,
        mut buffer: Buffer,
        reservation: Reservation,
    ) -> Self {
        assert_eq!(buffer.len() as u64, (elements.end - elements.start) * element_size as u64);
        let start = AtomicPtr::new(buffer.as_mut_ptr());
        let (progress, filled) =
            (Mutex::new(Progress { tasks_left: tasks, failures: Vec::new() }), Condvar::new());
        Self {
            elements,
            element_size,
            tasks,
            served: 0.into(),
            sources,
            start,
            progress,
            filled,
            buffer,
            _reservation: reservation,
        }
    }

    pub fn byte_count(&self) -> u64 {
        (self.elements.end - self.elements.start) * self.element_size as u64
    }

    pub fn is_used_up(&self) -> bool {
        self.served.load(Relaxed) >= self.byte_count()
    }

    /// # Safety
    /// Only for one of its tasks, before [`finish_task`](Self::finish_task), and only to write
    /// elements that no other task writes.
    pub unsafe fn target(&self) -> Target<'_> {
        // SAFETY: the buffer has these bytes while the window lives, and the caller promises the rest.
        unsafe { Target::from_raw(self.start.load(Relaxed), self.byte_count() as usize) }
    }

    pub fn finish_task(&self, failures: impl IntoIterator<Item = (Range<u64>, Error)>) {
        let mut progress = self.progress.lock();
        progress.failures.extend(failures);
        progress.tasks_left -= 1;
        if progress.tasks_left == 0 {
            self.filled.notify_all();
        }
    }

    /// Waits until it is filled, and gives as much of the start of these bytes of the view as it
    /// holds, unless a failure may touch them.
    pub fn slice(self: Arc<Self>, bytes: &Range<u64>) -> Result<Segment> {
        let size = self.element_size as u64;
        let start = self.elements.start * size;
        let within = bytes.start - start..self.byte_count().min(bytes.end - start);
        let mut progress = self.progress.lock();
        self.filled.wait_while(&mut progress, |progress| progress.tasks_left > 0);
        let mut failures = progress.failures.iter();
        if let Some((_, error)) =
            failures.find(|(hull, _)| hull.start * size < within.end && within.start < hull.end * size)
        {
            return Err(error.clone());
        }
        drop(progress);
        self.served.fetch_add(within.end - within.start, Relaxed);
        Ok(Segment(Held::Window(self, within.start as usize..within.end as usize)))
    }
}

/// Bytes to reply with. Those in a window are not copied.
pub struct Segment(Held);

enum Held {
    Window(Arc<Window>, Range<usize>),
    Owned(Vec<u8>),
}

impl From<Vec<u8>> for Segment {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Held::Owned(bytes))
    }
}

impl Segment {
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Held::Window(window, range) => &window.buffer[range.clone()],
            Held::Owned(bytes) => bytes,
        }
    }
}

/// The answer to a read.
#[derive(Default)]
pub struct Segments(pub Vec<Segment>);

impl Segments {
    pub fn io_slices(&self) -> Vec<IoSlice<'_>> {
        self.0.iter().map(|segment| IoSlice::new(segment.bytes())).collect()
    }

    pub fn size(&self) -> u64 {
        self.0.iter().map(|segment| segment.bytes().len() as u64).sum()
    }

    pub fn into_vec(self) -> Vec<u8> {
        Vec::from_iter(self.0.iter().map(Segment::bytes)).concat()
    }

    /// Lets go of the windows, so that their memory can be waited for.
    pub(super) fn detach(&mut self) {
        for segment in self.0.iter_mut().filter(|segment| matches!(segment.0, Held::Window(..))) {
            *segment = segment.bytes().to_vec().into();
        }
    }
}
