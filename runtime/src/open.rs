//! Finds devices by name.

use crate::{Cpu, Device, DeviceError, cuda::Cuda, hip::Hip};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Opens `cuda[:N]`, `hip[:N]`, `cpu`, or `cpu:LEVEL` for a CPU held to a level such as `x86-64-v3`.
pub fn open_device(name: &str) -> Result<Arc<dyn Device>, DeviceError> {
    let unknown = || DeviceError::Unknown(name.to_owned());
    let (family, member) = name.split_once(':').map_or((name, None), |(family, member)| (family, Some(member)));
    let ordinal = || member.map_or(Ok(0), str::parse).map_err(|_| unknown());
    Ok(match (family, member) {
        ("cuda", _) => Arc::new(Cuda::open(ordinal()?)?),
        ("hip", _) => Arc::new(Hip::open(ordinal()?)?),
        ("cpu", None) => Arc::new(Cpu::new(None)?),
        ("cpu", Some(level)) => Arc::new(Cpu::at_level(level, None)?),
        _ => return Err(unknown()),
    })
}

/// The names of this machine's devices, GPUs first and `cpu` last. Listing them takes no GPU memory.
///
/// A driver that is installed but cannot be used is listed as one GPU, and opening that tells why.
pub fn device_names() -> Vec<String> {
    gpu_names().chain(["cpu".to_owned()]).collect()
}

/// A vendor's library is loaded only when the list gets that far.
fn gpu_names() -> impl Iterator<Item = String> {
    let families = [("cuda", Cuda::count as fn() -> u32), ("hip", Hip::count)];
    families.into_iter().flat_map(|(family, count)| (0..count()).map(move |n| format!("{family}:{n}")))
}

/// Opens the first GPU that einsmith has a target for, or else the CPU.
///
/// A GPU or a driver that is broken is an error. If the CPU is taken because the GPUs or their driver do not suit,
/// standard error says why, once.
pub fn default_device() -> Result<Arc<dyn Device>, DeviceError> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let mut first_refusal = None;
    for name in gpu_names() {
        match open_device(&name) {
            Err(refusal @ DeviceError::Unavailable { .. }) => _ = first_refusal.get_or_insert(refusal),
            opened => return opened,
        }
    }
    if let Some(refusal) = first_refusal.filter(|_| !HAS_WARNED.swap(true, Ordering::Relaxed)) {
        let _ = writeln!(io::stderr(), "warning: einsmith runs on the CPU, since it {refusal}");
    }
    open_device("cpu")
}
