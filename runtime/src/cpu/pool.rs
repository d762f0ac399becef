//! Shares a launch's tasks between the calling thread and a pool that starts when it is first needed.
//!
//! Each thread starts on its own range of tasks, the same in every launch: kernels fetch ahead into the task after
//! theirs, and a repeated call finds its data in the same core's cache. Then it helps with the others' ranges.

use crate::{fork, interrupt};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long a launch that looked small runs alone. Waking a thread takes a good part of this.
const PATIENCE: Duration = Duration::from_micros(100);
/// How long a thread with nothing to do stays awake, so that a series of launches pays for waking it only once.
const LINGERING: Duration = Duration::from_micros(500);
/// Each thread's range is taken in about this many pieces, so that one that is held up delays the launch little.
const PIECES_PER_THREAD: u64 = 64;

type Work<'a> = dyn Fn(Range<u64>) -> bool + Sync + 'a;

thread_local!(static IS_ALONE: Cell<bool> = const { Cell::new(false) });

/// Does `work`, whose launches stay on this thread since the others have work of their own.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_ALONE.replace(true);
    let outcome = work();
    IS_ALONE.set(before);
    outcome
}

pub struct Pool {
    threads: usize,
    /// The other threads, and the [`fork::generation`] that started them.
    helpers: fork::Mutex<Option<(u64, Arc<Helpers>)>>,
}

impl Pool {
    pub fn new(threads: usize) -> Pool {
        Pool { threads, helpers: fork::Mutex::new(None) }
    }

    /// Calls `work` on ranges that together are `0..count`, and tells whether it always succeeded.
    ///
    /// After a failure, or when the caller is interrupted, the other threads are interrupted too.
    pub fn run(&self, count: u64, is_small: bool, work: &Work) -> bool {
        if self.threads == 1 || count <= 1 || IS_ALONE.get() {
            return work(0..count);
        }
        let piece = count.div_ceil(self.threads as u64 * PIECES_PER_THREAD);
        let (start, mut first, mut succeeded) = (Instant::now(), 0, true);
        while first < count && (is_small && start.elapsed() < PATIENCE || first + piece >= count) {
            succeeded &= work(first..count.min(first + piece));
            first += piece;
        }
        if first >= count {
            return succeeded;
        }
        let Some(helpers) = self.helpers() else { return work(first..count) && succeeded };
        let seats = (count - first).min(self.threads as u64);
        let bound = |seat: u64| first + (count - first) * seat / seats;
        let job = Arc::new(Job {
            // SAFETY: a job calls `work` only for tasks that are unfinished, and this function waits for those.
            work: unsafe { std::mem::transmute::<&Work, *const Work<'static>>(work) },
            shares: (0..seats).map(|seat| Share { next: bound(seat).into(), end: bound(seat + 1) }).collect(),
            piece,
            unfinished: (count - first).into(),
            succeeded: succeeded.into(),
            ending: Default::default(),
        });
        helpers.post(&job);
        job.help(0);
        let is_finished = || job.unfinished.load(SeqCst) == 0;
        linger_until(is_finished);
        let (lock, ended) = &job.ending;
        while !is_finished() {
            if interrupt::is_requested() {
                job.succeeded.store(false, SeqCst);
            }
            let guard = lock.lock().unwrap_or_else(PoisonError::into_inner);
            drop(ended.wait_timeout_while(guard, interrupt::INTERVAL, |()| !is_finished()));
        }
        job.succeeded.load(SeqCst)
    }

    /// `None` if the system refuses more threads.
    fn helpers(&self) -> Option<Arc<Helpers>> {
        let mut helpers = self.own_helpers();
        if helpers.is_none() {
            *helpers = Some((fork::generation(), Arc::new(Helpers::start(self.threads - 1)?)));
        }
        helpers.as_ref().map(|(_, helpers)| helpers.clone())
    }

    fn own_helpers(&self) -> fork::MutexGuard<'_, Option<(u64, Arc<Helpers>)>> {
        let mut helpers = self.helpers.lock();
        // A forked process inherits the pool without its threads, so that it can be neither used nor stopped.
        std::mem::forget(helpers.take_if(|(owner, _)| *owner != fork::generation()));
        helpers
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.own_helpers().take();
    }
}

/// The tasks of one launch.
struct Job {
    work: *const Work<'static>,
    shares: Vec<Share>,
    piece: u64,
    unfinished: AtomicU64,
    succeeded: AtomicBool,
    /// Wakes the caller. Parking would give a C program's thread a handle that is never freed.
    ending: (Mutex<()>, Condvar),
}

// SAFETY: the pointer is to something that is `Sync`, and so are the other fields.
unsafe impl Send for Job {}
// SAFETY: as for `Send`.
unsafe impl Sync for Job {}

/// The tasks of one thread's range that nobody has taken, on cache lines of their own.
#[repr(align(128))]
struct Share {
    next: AtomicU64,
    end: u64,
}

impl Job {
    /// Runs tasks until all are taken, those of `seat` first.
    fn help(&self, seat: usize) {
        let mut finished = 0;
        for share in self.shares.iter().cycle().skip(seat).take(self.shares.len()) {
            let take = |first: u64| (first < share.end).then_some(first + self.piece);
            while let Ok(first) = share.next.fetch_update(SeqCst, SeqCst, take) {
                let tasks = first..share.end.min(first + self.piece);
                finished += tasks.end - tasks.start;
                // SAFETY: these tasks are unfinished, so the caller still waits and `work` lives.
                if !catch_unwind(AssertUnwindSafe(|| unsafe { (*self.work)(tasks) })).unwrap_or(false) {
                    self.succeeded.store(false, SeqCst);
                }
            }
        }
        if finished > 0 && self.unfinished.fetch_sub(finished, SeqCst) == finished {
            drop(self.ending.0.lock());
            self.ending.1.notify_one();
        }
    }
}

struct Helpers {
    threads: ThreadPool,
    board: Arc<Board>,
    /// Dropped after `threads`, which tells them to end.
    _handles: Joined,
}

/// Threads that are waited for, so that none outlives a library that is unloaded.
struct Joined(Vec<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Where helpers look for work. A job that another caller's replaces is finished by its own caller.
#[derive(Default)]
struct Board {
    latest: RwLock<Option<Arc<Job>>>,
    posted: AtomicU64,
    /// The helpers that will see the next job without being woken.
    awake: AtomicUsize,
}

impl Helpers {
    fn start(count: usize) -> Option<Helpers> {
        let mut handles = Joined(Vec::new());
        let builder = ThreadPoolBuilder::new().num_threads(count).spawn_handler(|helper| {
            let name = format!("einsmith-{}", helper.index());
            thread::Builder::new().name(name).spawn(|| helper.run()).map(|handle| handles.0.push(handle))
        });
        let threads = builder.build().ok()?;
        // A starting thread takes locks of the whole process, so each is awaited while forks are still postponed.
        threads.broadcast(|_| ());
        Some(Helpers { threads, board: Arc::default(), _handles: handles })
    }

    fn post(&self, job: &Arc<Job>) {
        *self.board.latest.write().unwrap_or_else(PoisonError::into_inner) = Some(job.clone());
        self.board.posted.fetch_add(1, SeqCst);
        for _ in self.board.awake.load(SeqCst)..job.shares.len() - 1 {
            let board = self.board.clone();
            board.awake.fetch_add(1, SeqCst);
            self.threads.spawn(move || board.serve(rayon::current_thread_index().map_or(0, |index| index + 1)));
        }
    }
}

impl Board {
    /// Helps with jobs for as long as they keep coming.
    fn serve(&self, seat: usize) {
        loop {
            let seen = self.posted.load(SeqCst);
            let job = self.latest.read().unwrap_or_else(PoisonError::into_inner).clone();
            job.inspect(|job| interrupt::checking(&|| !job.succeeded.load(SeqCst), || job.help(seat)));
            let has_news = || self.posted.load(SeqCst) != seen;
            if !linger_until(has_news) {
                self.awake.fetch_sub(1, SeqCst);
                // A job that was posted just now counted on this thread.
                if !has_news() {
                    return;
                }
                self.awake.fetch_add(1, SeqCst);
            }
        }
    }
}

/// Whether `condition` comes to hold within [`LINGERING`].
fn linger_until(condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > LINGERING {
            return false;
        }
        thread::yield_now();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_awake(pool: &Pool) -> bool {
        pool.helpers.lock().is_some()
    }

    #[test]
    fn every_task_runs_once() {
        let pool = Pool::new(3);
        for (count, is_small) in [(0, false), (1, false), (2, true), (47, false), (1000, true), (1001, false)] {
            let runs: Vec<_> = (0..count).map(|_| AtomicU64::new(0)).collect();
            assert!(
                pool.run(count, is_small, &|mut tasks| tasks.all(|task| runs[task as usize].fetch_add(1, SeqCst) == 0))
            );
            assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1));
        }
    }

    #[test]
    fn a_small_launch_wakes_the_pool_only_once_it_proves_slow() {
        let pool = Pool::new(4);
        assert!(pool.run(1, false, &|_| true) && pool.run(2, true, &|_| true));
        assert!(!is_awake(&pool));
        pool.run(8, true, &|_| {
            std::thread::sleep(PATIENCE);
            true
        });
        assert!(is_awake(&pool));
    }

    #[test]
    fn callers_may_share_a_pool() {
        let pool = Pool::new(3);
        let caller = || {
            for count in 2..200 {
                let total = AtomicU64::new(0);
                assert!(pool.run(count, false, &|tasks| total.fetch_add(tasks.sum(), SeqCst) < u64::MAX));
                assert_eq!(total.into_inner(), (0..count).sum());
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(caller)));
    }

    #[test]
    fn a_failed_piece_fails_the_launch() {
        assert!(!Pool::new(2).run(100, false, &|tasks| !tasks.contains(&57)));
    }
}
