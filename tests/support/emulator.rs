//! A device for `aarch64` code on any machine: each kernel is linked to `emulator.c`, and runs under `qemu-aarch64`.

use einsmith_runtime::{Device, DeviceError, DeviceInfo, LaunchArg, Module, Prepared, ResolvedLaunch, Stream};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use std::process::Command;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

const LINKER: &str = "aarch64-linux-gnu-gcc";
const QEMU: &str = "qemu-aarch64";

/// Its memory is a nameless file that only grows, and its addresses are places in that file.
pub struct Emulator {
    info: DeviceInfo,
    memory: File,
    end: Mutex<u64>,
}

impl Emulator {
    /// The name that selects it.
    pub const NAME: &str = "qemu";
    /// The target whose code it runs.
    pub const TARGET: &str = "aarch64";

    pub fn is_installed() -> bool {
        [LINKER, QEMU].iter().all(|tool| Command::new(tool).arg("--version").output().is_ok())
    }

    pub fn start() -> Emulator {
        let (memory, id) = (tempfile::tempfile().unwrap(), Emulator::NAME.to_owned());
        let targets = vec![Emulator::TARGET.to_owned()];
        let info = DeviceInfo {
            id,
            model: QEMU.to_owned(),
            targets,
            units: 4,
            memory: 1 << 32,
            driver: None,
            rating: Default::default(),
        };
        Emulator { info, memory, end: Mutex::new(256) }
    }
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let complaint = || format!("{command:?}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    output.status.success().then_some(()).ok_or_else(complaint)
}

// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for Emulator {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        let mut end = self.end.lock().unwrap();
        let start = *end;
        *end += (bytes as u64).next_multiple_of(256);
        self.memory.set_len(*end).unwrap();
        Ok(start)
    }

    unsafe fn free(&self, _: u64) {}

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        self.memory.write_all_at(bytes, address).map_err(|error| DeviceError::Fault(error.to_string()))
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError> {
        self.memory.read_exact_at(bytes, address).map_err(|error| DeviceError::Fault(error.to_string()))
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("kernel.o"), code).unwrap();
        fs::write(folder.path().join("emulator.c"), include_str!("emulator.c")).unwrap();
        let arguments = [&format!("-DKERNEL={entry}"), "emulator.c", "kernel.o"];
        run(Command::new(LINKER).args(arguments).current_dir(&folder))
            .map_err(|reason| DeviceError::Load { entry: entry.to_owned(), reason })?;
        Ok(Arc::new(folder))
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let argument = |argument: &LaunchArg| match argument {
            LaunchArg::Pointer(address, _) => format!("@{address}"),
            LaunchArg::Word(word) => word.to_string(),
            LaunchArg::TensorMap(_) => unreachable!("a CPU has no tensor maps"),
        };
        let counts = [launch.grid, launch.shared_bytes].map(|count| count.to_string());
        let words = counts.into_iter().chain(launch.args.iter().map(argument)).collect();
        Ok(Box::new(Emulation {
            folder: module.clone().downcast().unwrap(),
            memory: self.memory.try_clone().unwrap(),
            words,
        }))
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }
}

/// A linked program and its arguments.
struct Emulation {
    folder: Arc<TempDir>,
    memory: File,
    words: Vec<String>,
}

impl Prepared for Emulation {
    unsafe fn launch(&self, _: Stream) -> Result<(), DeviceError> {
        let mut command = Command::new(QEMU);
        command.args(["-L", "/usr/aarch64-linux-gnu", "a.out"]).args(&self.words).current_dir(self.folder.path());
        run(command.stdin(self.memory.try_clone().unwrap())).map_err(DeviceError::Fault)
    }
}
