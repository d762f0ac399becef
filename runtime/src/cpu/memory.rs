//! Aligned memory for tensors and for the scratch space of tasks.

use memmap2::MmapMut;
use std::cell::Cell;

const HUGE_PAGE: usize = 2 << 20;
/// From this size on, memory is worth whole huge pages: they spare the TLB, and fill a cache's sets evenly.
const LARGE: usize = HUGE_PAGE / 8;

/// Zeroed memory that starts at a multiple of 256 bytes.
pub struct Allocation {
    _owner: Box<dyn Send>,
    start: usize,
    bytes: usize,
}

impl Allocation {
    /// `None` if the system has no room.
    pub fn new(bytes: usize) -> Option<Allocation> {
        if bytes < LARGE {
            let mut owner = vec![0u8; bytes + 256];
            let start = (owner.as_mut_ptr() as usize).next_multiple_of(256);
            return Some(Allocation { _owner: Box::new(owner), start, bytes });
        }
        let mut owner = MmapMut::map_anon(bytes.checked_add(2 * HUGE_PAGE)?).ok()?;
        // Only advice: where the system has no huge pages, small ones serve.
        #[cfg(target_os = "linux")]
        let _ = owner.advise(memmap2::Advice::HugePage);
        let start = (owner.as_mut_ptr() as usize).next_multiple_of(HUGE_PAGE);
        // The rest of the last page then serves a kernel that needs a little more.
        Some(Allocation { _owner: Box::new(owner), start, bytes: bytes.next_multiple_of(HUGE_PAGE) })
    }

    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }
}

/// Calls `work` with `bytes` of memory that this thread keeps between launches; `false` if there is no room.
pub fn with_scratch(bytes: usize, work: impl FnOnce(*mut u8)) -> bool {
    thread_local!(static SCRATCH: Cell<Option<Allocation>> = const { Cell::new(None) });
    let kept = SCRATCH.take().filter(|scratch| scratch.bytes >= bytes);
    let Some(scratch) = kept.or_else(|| Allocation::new(bytes)) else { return false };
    work(scratch.start());
    SCRATCH.set(Some(scratch));
    true
}
