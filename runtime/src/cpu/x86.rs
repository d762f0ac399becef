//! The levels of an x86-64 processor.

use std::arch::x86_64::__cpuid_count;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

macro_rules! has {
    ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
}

const BF16: &str = "x86-64-v4-bf16";

/// A name, and whether this process has what that level adds to the one before.
type Level = (&'static str, fn() -> bool);

const LEVELS: [Level; 6] = [
    ("x86-64", || true),
    ("x86-64-v3", || has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe")),
    ("x86-64-v4", || has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl")),
    ("x86-64-v4-vnni", || has!("avx512vnni")),
    (BF16, || has!("avx512bf16")),
    ("x86-64-v4-amx", || has_amx() && is_amx_granted()),
];

/// The [`supported`] levels, best first. Intel's `bf16` dot product on vectors is no faster than `f32`, and can be half as fast.
pub fn by_speed() -> Vec<&'static str> {
    let mut levels = supported();
    if levels[0] == BF16 && __cpuid_count(0, 0).ebx == u32::from_le_bytes(*b"Genu") {
        levels.swap(0, 1);
    }
    levels
}

/// The levels whose code this process may run. Each has all that the next one has.
pub fn supported() -> Vec<&'static str> {
    // No lock, which a fork could leave held. Threads that race find the same count.
    static COUNT: AtomicU8 = AtomicU8::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.fetch_max(LEVELS.iter().take_while(|(_, is_present)| is_present()).count() as u8, Relaxed);
    }
    LEVELS[..COUNT.load(Relaxed).into()].iter().rev().map(|(name, _)| *name).collect()
}

fn has_amx() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
}

/// Asks Linux for the tile registers. The grant holds for every thread and for forked children.
///
/// Kernels before 5.16 refuse, as do some sandboxes, and any kernel if a thread's signal stack is too small for them.
fn is_amx_granted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}
