//! XLA's threads flush subnormal floats to zero, and the CPU's pool does not.
//!
//! A result would then depend on which thread took a task. A pool that started under XLA would also inherit its mode,
//! and keep it for calls from NumPy.

use std::arch::asm;

/// Does `work` with subnormals kept.
pub fn with_subnormals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            set(self.0);
        }
    }
    let before = Restore(get());
    set(before.0 & !FLUSHING);
    work()
}

#[cfg(target_arch = "x86_64")]
type Mode = u32;
#[cfg(target_arch = "aarch64")]
type Mode = u64;

/// MXCSR's bits FTZ and DAZ, or FPCR's bit FZ.
const FLUSHING: Mode = if cfg!(target_arch = "x86_64") { 1 << 15 | 1 << 6 } else { 1 << 24 };

fn get() -> Mode {
    let mut mode: Mode = 0;
    // SAFETY: it only reads the register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) mode, options(nostack));
    }
    mode
}

fn set(mode: Mode) {
    // SAFETY: the mode is the one that Rust assumes, or the one that the caller had.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}
