//! Threads that come when there is work and go when there is none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Result;

const IDLE_LIFETIME: Duration = Duration::from_secs(10);

pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many files to open at once. Opening a remote one is nearly all waiting.
pub fn openers(remote: bool) -> usize {
    if remote { 32 } else { cores() }
}

/// The results in order, or the error of the first item that failed.
pub fn map_in_parallel<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if threads <= 1 || items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::with_capacity(items.len())));
    let worker = || {
        while let number = next.fetch_add(1, Relaxed)
            && let Some(item) = items.get(number)
        {
            let result = work(item).inspect_err(|_| next.store(items.len(), Relaxed));
            results.lock().push((number, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            scope.spawn(worker);
        }
        worker();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}

/// [`map_in_parallel`] for work that takes a microsecond or two if it is local, and so is handed
/// out in batches.
pub fn map_stamps<T: Sync, U: Send>(
    items: &[T],
    remote: bool,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    const LOCAL_BATCH: usize = 256;
    let batches = Vec::from_iter(items.chunks(if remote { 1 } else { LOCAL_BATCH }));
    let done = map_in_parallel(&batches, openers(remote), |batch| {
        batch.iter().map(&work).collect::<Result<Vec<_>>>()
    })?;
    Ok(done.into_iter().flatten().collect())
}

/// Runs jobs in the order given, on up to `width` threads.
pub struct Pool(Arc<Workers>);

struct Workers {
    name: &'static str,
    width: usize,
    gives_way: bool,
    /// Lends it threads, if it makes none of its own.
    lender: Option<Arc<Pool>>,
    queue: Mutex<Queue>,
    wake: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl Pool {
    /// For jobs that mostly wait.
    pub fn for_waiting(name: &'static str, width: usize) -> Self {
        Self::new(name, width, false, None)
    }

    /// For jobs that keep a core busy.
    pub fn for_computing(name: &'static str, width: usize) -> Self {
        Self::new(name, width, true, None)
    }

    /// Uses up to `width` of another pool's threads, each only while it has work for it.
    pub fn within(lender: &Arc<Self>, width: usize) -> Self {
        Self::new(lender.0.name, width, false, Some(lender.clone()))
    }

    fn new(name: &'static str, width: usize, gives_way: bool, lender: Option<Arc<Self>>) -> Self {
        Self(Arc::new(Workers {
            name,
            width,
            gives_way,
            lender,
            queue: Mutex::default(),
            wake: Condvar::new(),
        }))
    }

    pub fn width(&self) -> usize {
        self.0.width
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.run_boxed(Box::new(job));
    }

    fn run_boxed(&self, job: Box<dyn FnOnce() + Send>) {
        let mut queue = self.0.queue.lock();
        queue.jobs.push_back(job);
        if self.0.wake.notify_one() || queue.threads == self.0.width {
            return;
        }
        queue.threads += 1;
        drop(queue);
        let workers = self.0.clone();
        if let Some(lender) = &self.0.lender {
            return lender.run(move || workers.work(Duration::ZERO));
        }
        let work = move || {
            if workers.gives_way {
                give_way();
            }
            workers.work(IDLE_LIFETIME);
        };
        if std::thread::Builder::new().name(self.0.name.into()).spawn(work).is_err() {
            // The system has no thread to spare, and the job must not be lost.
            self.0.work(Duration::ZERO);
        }
    }
}

/// Tells the scheduler that this thread wants throughput: it keeps its share of the processor, but
/// the reader that it works for, and the thread that answers that reader, go first when they wake.
fn give_way() {
    const TIME_SLICE: Duration = Duration::from_millis(20);
    // SAFETY: all zero is a valid `sched_attr`, and the pointer is to one of the size that it states.
    unsafe {
        let mut wish = libc::sched_attr { size: size_of::<libc::sched_attr>() as u32, ..std::mem::zeroed() };
        (wish.sched_policy, wish.sched_runtime) = (libc::SCHED_BATCH as u32, TIME_SLICE.as_nanos() as u64);
        wish.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        libc::syscall(libc::SYS_sched_setattr, 0, &wish, 0);
    }
}

impl Workers {
    fn work(&self, patience: Duration) {
        let mut queue = self.queue.lock();
        loop {
            match queue.jobs.pop_front() {
                Some(job) => MutexGuard::unlocked(&mut queue, job),
                None if self.wake.wait_for(&mut queue, patience).timed_out() && queue.jobs.is_empty() => {
                    break;
                }
                None => {}
            }
        }
        queue.threads -= 1;
    }
}

/// Lets only so many threads do something at once.
pub struct Gate {
    places: Mutex<usize>,
    freed: Condvar,
}

pub struct Place<'a>(&'a Gate);

impl Gate {
    pub fn new(places: usize) -> Self {
        Self { places: Mutex::new(places), freed: Condvar::new() }
    }

    pub fn enter(&self) -> Place<'_> {
        let mut places = self.places.lock();
        self.freed.wait_while(&mut places, |places| *places == 0);
        *places -= 1;
        Place(self)
    }

    pub fn try_enter(&self) -> Option<Place<'_>> {
        let mut places = self.places.lock();
        *places = places.checked_sub(1)?;
        Some(Place(self))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *self.0.places.lock() += 1;
        self.0.freed.notify_one();
    }
}
