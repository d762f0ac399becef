//! The host's processors as a device.
//!
//! A kernel is a C function `(arguments: *const u64, task: u64, scratch: *mut u8)`, called once for each work-group.

mod elf;
mod memory;
mod pool;
#[cfg(target_arch = "x86_64")]
mod x86;

use crate::fork::Mutex;
use crate::{Device, DeviceError, DeviceInfo, LaunchArg, Module, Prepared, ResolvedLaunch, Stream, interrupt};
use elf::Image;
pub use elf::POLL_SYMBOL;
use memory::Allocation;
use pool::Pool;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

const THREADS_VARIABLE: &str = "EINSMITH_THREADS";
const MOST_THREADS: usize = 1024;
/// A launch whose tensors span fewer bytes starts on the calling thread alone.
const SMALL_LAUNCH: u64 = 256 << 10;

/// The host's processors. Kernels run on the calling thread and, if they are large enough, on a pool beside it.
pub struct Cpu {
    info: DeviceInfo,
    pool: Arc<Pool>,
    allocations: Mutex<HashMap<u64, Allocation>>,
}

impl Cpu {
    /// The device with `threads` threads; by default as many as `EINSMITH_THREADS` says, or else one for each core.
    pub fn new(threads: Option<usize>) -> Result<Cpu, DeviceError> {
        Cpu::open("cpu".to_owned(), &Cpu::levels(), threads)
    }

    /// As [`Cpu::new`], for the code of one of [`Cpu::levels`] and of those below it.
    pub fn at_level(level: &str, threads: Option<usize>) -> Result<Cpu, DeviceError> {
        #[cfg(target_arch = "x86_64")]
        let levels = x86::supported();
        #[cfg(not(target_arch = "x86_64"))]
        let levels = Cpu::levels();
        let id = format!("cpu:{level}");
        match levels.iter().position(|known| *known == level) {
            Some(best) => Cpu::open(id, &levels[best..], threads),
            None => Err(unavailable(&id, format!("this machine's levels are {}", levels.join(", ")))),
        }
    }

    /// The CPU targets whose code this machine runs, best first.
    pub fn levels() -> Vec<&'static str> {
        #[cfg(target_arch = "x86_64")]
        return x86::by_speed();
        #[cfg(not(target_arch = "x86_64"))]
        Vec::from_iter(cfg!(target_arch = "aarch64").then_some("aarch64"))
    }

    fn open(id: String, levels: &[&str], threads: Option<usize>) -> Result<Cpu, DeviceError> {
        let variable = std::env::var(THREADS_VARIABLE).ok();
        let threads = thread_count(threads, variable.as_deref()).map_err(|reason| unavailable(&id, reason))?;
        if levels.is_empty() {
            return Err(unavailable(&id, format!("there is no target for {}", std::env::consts::ARCH)));
        }
        let info = DeviceInfo {
            id,
            model: system_fact("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
            targets: levels.iter().map(|level| (*level).to_owned()).collect(),
            units: threads as u32,
            memory: system_bytes("MemTotal"),
            driver: None,
            rating: Default::default(),
        };
        Ok(Cpu { info, pool: Arc::new(Pool::new(threads)), allocations: Mutex::default() })
    }
}

fn unavailable(device: &str, reason: String) -> DeviceError {
    DeviceError::Unavailable { device: device.to_owned(), reason }
}

fn out_of_memory(bytes: usize) -> DeviceError {
    DeviceError::OutOfMemory { device: "cpu".to_owned(), needed: bytes as u64, available: system_bytes("MemAvailable") }
}

fn thread_count(given: Option<usize>, variable: Option<&str>) -> Result<usize, String> {
    let (count, origin) = match (given, variable.map(str::trim).filter(|text| !text.is_empty())) {
        (Some(count), _) => (count, count.to_string()),
        (None, Some(text)) => (text.parse().unwrap_or(0), format!("{THREADS_VARIABLE}={text}")),
        (None, None) => return Ok(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
    };
    let is_valid = (1..=MOST_THREADS).contains(&count);
    is_valid.then_some(count).ok_or_else(|| format!("the number of threads is from 1 to {MOST_THREADS}, not {origin}"))
}

/// The value on the first `key: value` line of one of the kernel's files.
fn system_fact(path: &str, key: &str) -> Option<String> {
    use std::io::BufRead;
    let mut lines = std::io::BufReader::new(std::fs::File::open(path).ok()?).lines().map_while(Result::ok);
    lines.find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim().to_owned()))
}

fn system_bytes(key: &str) -> u64 {
    let kib = system_fact("/proc/meminfo", key).and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    kib.map_or(u64::MAX, |kib| kib << 10)
}

/// What a container's limit leaves. The cache of files counts as free, since it is given up on demand.
fn group_room() -> Option<u64> {
    let read = |name: &str| std::fs::read_to_string(format!("/sys/fs/cgroup/memory.{name}")).ok();
    let limit: u64 = read("max")?.trim().parse().ok()?;
    let used: u64 = read("stat")?.lines().find_map(|line| line.strip_prefix("anon ")?.parse().ok())?;
    Some(limit.saturating_sub(used))
}

// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let allocation = Allocation::new(bytes).ok_or_else(|| out_of_memory(bytes))?;
        let address = allocation.start() as u64;
        self.allocations.lock().insert(address, allocation);
        Ok(address)
    }

    fn free_bytes(&self) -> u64 {
        system_bytes("MemAvailable").min(group_room().unwrap_or(u64::MAX))
    }

    unsafe fn free(&self, address: u64) {
        self.allocations.lock().remove(&address);
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the device's range, and a borrowed slice cannot be written to.
        unsafe { self.copy(address, bytes.as_ptr() as u64, bytes.len()) }
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for the device's range, and the slice is borrowed exclusively.
        unsafe { self.copy(bytes.as_mut_ptr() as u64, address, bytes.len()) }
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), DeviceError> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        match Image::load(code, entry) {
            Ok(image) => Ok(Arc::new(image)),
            Err(reason) => Err(DeviceError::Load { entry: entry.to_owned(), reason: reason.to_string() }),
        }
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let foreign = || self.info.foreign_module();
        let (mut arguments, mut bytes) = (Vec::with_capacity(launch.args.len()), 0u64);
        for argument in &launch.args {
            arguments.push(match argument {
                LaunchArg::Pointer(address, span) => {
                    bytes = bytes.saturating_add(span.end - span.start);
                    *address
                }
                LaunchArg::Word(word) => *word,
                LaunchArg::TensorMap(_) => return Err(foreign()),
            });
        }
        Ok(Box::new(Tasks {
            image: module.clone().downcast().map_err(|_| foreign())?,
            pool: self.pool.clone(),
            arguments,
            count: launch.grid.into(),
            scratch_bytes: launch.shared_bytes as usize,
            is_small: bytes < SMALL_LAUNCH,
        }))
    }

    fn share(&self, workers: u64, work: &(dyn Fn(u64) -> Result<(), DeviceError> + Sync)) -> Result<(), DeviceError> {
        if workers == 1 {
            return work(0);
        }
        let failure = std::sync::OnceLock::new();
        let run = |mut own: std::ops::Range<u64>| {
            pool::alone(|| own.try_for_each(work)).map_err(|error| _ = failure.set(error)).is_ok()
        };
        match self.pool.run(workers, false, &run) {
            true => Ok(()),
            false => Err(failure.into_inner().unwrap_or(DeviceError::Interrupted)),
        }
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }

    fn uses_host_memory(&self) -> bool {
        true
    }
}

struct Tasks {
    image: Arc<Image>,
    pool: Arc<Pool>,
    arguments: Vec<u64>,
    count: u64,
    scratch_bytes: usize,
    is_small: bool,
}

impl Prepared for Tasks {
    unsafe fn launch(&self, _: Stream) -> Result<(), DeviceError> {
        let run = |tasks: std::ops::Range<u64>| {
            let had_room = memory::with_scratch(self.scratch_bytes, |scratch| {
                for task in tasks.take_while(|_| !interrupt::is_requested()) {
                    // SAFETY: the caller vouches for the arguments, and the scratch memory is this thread's own.
                    unsafe { self.image.entry()(self.arguments.as_ptr(), task, scratch) };
                }
                // Stores that pass the caches are not ordered before what tells another thread that they are done.
                #[cfg(target_arch = "x86_64")]
                // SAFETY: every x86-64 processor has the instruction.
                unsafe {
                    std::arch::x86_64::_mm_sfence()
                };
            });
            had_room && !interrupt::is_requested()
        };
        match self.pool.run(self.count, self.is_small, &run) {
            true => Ok(()),
            false if interrupt::is_requested() => Err(DeviceError::Interrupted),
            false => Err(out_of_memory(self.scratch_bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_explicit_thread_count_beats_the_variable() {
        assert_eq!(thread_count(Some(3), Some("5")), Ok(3));
        assert_eq!(thread_count(None, Some(" 5")), Ok(5));
        assert_eq!(thread_count(None, Some("")), thread_count(None, None));
    }

    #[test]
    fn a_bad_thread_count_is_quoted() {
        assert!(thread_count(None, Some("many")).unwrap_err().ends_with("not EINSMITH_THREADS=many"));
        assert!(thread_count(Some(0), None).unwrap_err().ends_with("not 0"));
    }

    #[test]
    fn an_allocation_beyond_the_machine_says_how_much_there_is() {
        let error = Cpu::new(Some(1)).unwrap().allocate(1 << 60).unwrap_err();
        assert!(matches!(error, DeviceError::OutOfMemory { needed, available, .. } if available < needed));
    }
}
