//! Counts the slices that a thread's calls have launched, so that a host can tell how far a long one is.

use std::cell::Cell;

thread_local!(static SLICES: Cell<u64> = const { Cell::new(0) });

/// The count of this thread. A call raises it by its [`Binding::slices`](crate::Binding::slices).
pub fn slices() -> u64 {
    SLICES.get()
}

pub(crate) fn set(slices: u64) {
    SLICES.set(slices);
}
