//! Lets a host stop a long call, as Python does on Ctrl-C.
//!
//! The host is asked on the thread that made the call, since Python handles signals on its main thread alone.

use crate::DeviceError;
use std::cell::Cell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

/// How often the host is asked. An answer from Python may first wait 5 ms for the GIL.
pub(crate) const INTERVAL: Duration = Duration::from_millis(100);

type Check<'a> = dyn Fn() -> bool + 'a;

thread_local!(static CHECK: Cell<Option<*const Check<'static>>> = const { Cell::new(None) });

/// Does `work`, whose compilations and CPU kernels end in [`DeviceError::Interrupted`] once `should_stop` says so.
pub fn interruptible<T>(should_stop: impl Fn() -> bool, work: impl FnOnce() -> T) -> T {
    let (is_stopped, last_asked) = (Cell::new(false), Cell::new(None));
    let check = || {
        match last_asked.get() {
            None => last_asked.set(Some(Instant::now())),
            Some(last) if !is_stopped.get() && last.elapsed() >= INTERVAL => {
                is_stopped.set(should_stop());
                last_asked.set(Some(Instant::now()));
            }
            Some(_) => {}
        }
        is_stopped.get()
    };
    checking(&check, work)
}

/// Does `work`, with `check` as the answer of [`is_requested`].
pub(crate) fn checking<T>(check: &Check, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<*const Check<'static>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CHECK.set(self.0);
        }
    }
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before that ends.
    let check = unsafe { std::mem::transmute::<&Check, *const Check<'static>>(check) };
    let _outer = Restore(CHECK.replace(Some(check)));
    work()
}

/// Whether this thread's work should stop. Once true, it stays so. No lock may be held, since the host's code may run.
pub fn is_requested() -> bool {
    // SAFETY: `checking` keeps the pointer valid.
    CHECK.get().is_some_and(|check| unsafe { (*check)() })
}

/// Does `work` that cannot stop halfway. Under [`interruptible`] it gets a thread, which may be left to end by itself.
pub fn abandonable<T: Send + 'static>(work: impl FnOnce() -> T + Clone + Send + 'static) -> Result<T, DeviceError> {
    let (running, ended) = mpsc::channel::<()>();
    let start = |_| {
        let work = work.clone();
        let thread = thread::Builder::new().name("einsmith-compile".to_owned()).spawn(move || {
            let _running = running;
            work()
        });
        thread.ok()
    };
    let Some(thread) = CHECK.get().and_then(start) else { return Ok(work()) };
    while ended.recv_timeout(INTERVAL / 4) == Err(RecvTimeoutError::Timeout) {
        if is_requested() {
            return Err(DeviceError::Interrupted);
        }
    }
    Ok(thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
}
