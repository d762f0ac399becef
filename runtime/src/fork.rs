//! Keeps `fork` from copying a lock that another thread holds, which nothing in the child would ever release.
//!
//! A thread [`postpone`]s forks for as long as it holds a lock, or runs code that has locks of its own, as LLVM does.
//! Meanwhile it must not wait for a thread that may fork: it takes no lock of the host's, such as Python's GIL.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{self, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static GATE: RwLock<()> = RwLock::new(());
static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Whether this thread holds the gate. Taking it again would wait for a fork that waits for this thread.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// It has no destructor, since registering one would take the loader's lock in the middle of a fork.
    static CLOSED: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// While it lives, a fork by another thread waits.
#[must_use]
pub struct Postponed(Option<RwLockReadGuard<'static, ()>>);

/// Makes forks wait until the value is dropped. Calls may nest.
pub fn postpone() -> Postponed {
    Postponed((!IS_INSIDE.replace(true)).then(|| GATE.read().unwrap_or_else(PoisonError::into_inner)))
}

impl Drop for Postponed {
    fn drop(&mut self) {
        IS_INSIDE.set(self.0.is_none());
    }
}

/// The value of `lazy`. A child that was forked while another thread made it would wait for that thread for good.
pub fn force<T>(lazy: &LazyLock<T>) -> &T {
    let _postponed = postpone();
    lazy
}

/// How many forks lie between the program's start and this process. No thread of an earlier generation is here.
pub fn generation() -> u64 {
    GENERATION.load(SeqCst)
}

/// A mutex that no fork finds locked, and that a panic does not poison.
#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

/// Access to the value of a [`Mutex`].
pub struct MutexGuard<'a, T> {
    value: sync::MutexGuard<'a, T>,
    _postponed: Postponed,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Mutex<T> {
        Mutex(sync::Mutex::new(value))
    }

    /// Waits for the value.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let _postponed = postpone();
        MutexGuard { value: self.0.lock().unwrap_or_else(PoisonError::into_inner), _postponed }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The loader calls it. Registering on first use would need a lock that a fork could copy.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    unsafe extern "C" {
        safe fn pthread_atfork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) -> c_int;
    }
    pthread_atfork(close, open, open_in_child);
}

extern "C" fn close() {
    // A signal handler may fork on a thread that is inside.
    if !IS_INSIDE.get() {
        CLOSED.set(Some(ManuallyDrop::new(GATE.write().unwrap_or_else(PoisonError::into_inner))));
    }
}

extern "C" fn open() {
    drop(CLOSED.take().map(ManuallyDrop::into_inner));
}

extern "C" fn open_in_child() {
    GENERATION.fetch_add(1, SeqCst);
    open();
}
