//! A lock for long work. Waiting for it can be interrupted, and a fork need not wait for it.

use einsmith_runtime::{DeviceError, fork, interrupt};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

const FREE: u64 = 0;
/// Short beside a compilation.
const NAP: Duration = Duration::from_millis(1);

/// It is [`FREE`], or holds one more than the generation of the process that took it.
#[derive(Default)]
pub(super) struct LongLock(AtomicU64);

/// Dropping it lets the next thread go.
pub(super) struct Guard<'a>(&'a LongLock);

impl LongLock {
    /// Waits until no other thread of this process holds it. That a parent's thread held it counts for nothing.
    pub(super) fn lock(&self) -> Result<Guard<'_>, DeviceError> {
        let taken = fork::generation() + 1;
        while self.0.swap(taken, SeqCst) == taken {
            if interrupt::is_requested() {
                return Err(DeviceError::Interrupted);
            }
            thread::sleep(NAP);
        }
        Ok(Guard(self))
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.0.store(FREE, SeqCst);
    }
}
