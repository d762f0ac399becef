//! The devices that tests run on.

use super::{Lack, amd_model::AmdModel, amd_tables::Tables, cpu_model, emulator::Emulator, skip};
use einsmith_compiler::llvm::{self, Format};
use einsmith_compiler::sim::Simulator;
use einsmith_compiler::target::{Backend, Target};
use einsmith_compiler::{Code, CompileError, ProgramPlan};
use einsmith_runtime::manifest::Variant;
use einsmith_runtime::{Cpu, Device};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

/// Names the devices, with commas between them, in place of the usual ones.
const VARIABLE: &str = "EINSMITH_TEST_DEVICE";
/// Starts the name of an [`AmdModel`], or of a CPU level that runs as [`cpu_model`] writes it.
const MODEL: &str = "model:";
/// One simulator for each family of instructions.
const FAMILIES: [&str; 5] = ["sim:sm_90a", "sim:sm_80", "sim:gfx942", "sim:gfx1100", "sim:simt64"];

/// A device, and one of the targets whose code it runs.
#[derive(Clone)]
pub struct TestDevice {
    /// What selects it: `sim:gfx942`, `model:gfx942`, `cpu`, `cpu:x86-64-v3`, `qemu`, `cuda`, or `cuda@sm_80` for a
    /// lesser target.
    pub name: String,
    pub target: &'static Target,
    /// `None` for a simulator, of which each run has its own so that runs do not wait for each other.
    real: Option<Arc<dyn Device>>,
}

impl TestDevice {
    pub fn named(name: &str) -> TestDevice {
        static OPEN: LazyLock<Mutex<HashMap<String, Arc<dyn Device>>>> = LazyLock::new(Mutex::default);
        let target = |name: &str| Target::named(name).unwrap_or_else(|| panic!("there is no target `{name}`"));
        if let Some(simulated) = name.strip_prefix("sim:") {
            return TestDevice { name: name.to_owned(), target: target(simulated), real: None };
        }
        let (id, wanted) = match name.strip_prefix(MODEL).filter(|level| target(level).backend == Backend::Host) {
            Some(level) => ("cpu", Some(level)),
            None => name.split_once('@').map_or((name, None), |(id, target)| (id, Some(target))),
        };
        let open = || match id.strip_prefix(MODEL) {
            None if id == Emulator::NAME => Arc::new(Emulator::start()) as Arc<dyn Device>,
            Some(name) => Arc::new(AmdModel::new(target(name), Tables::find().expect("a model needs AMD's tables"))),
            None => einsmith_runtime::open_device(id).unwrap_or_else(|error| panic!("{error}")),
        };
        let device = OPEN.lock().unwrap().entry(id.to_owned()).or_insert_with(open).clone();
        TestDevice {
            name: name.to_owned(),
            target: target(wanted.unwrap_or(&device.info().targets[0])),
            real: Some(device),
        }
    }

    pub fn open(&self) -> Arc<dyn Device> {
        self.real.clone().unwrap_or_else(|| Arc::new(Simulator::new(self.target)))
    }

    /// The launches of `plan`, in the kind of code that it loads.
    pub fn compile(&self, plan: &ProgramPlan) -> Result<Variant, CompileError> {
        let mut variant = plan.variant(self.code())?;
        if self.name.starts_with(MODEL) {
            for (launch, kernel) in variant.launches.iter_mut().zip(plan.kernels()?) {
                let kernel = if self.is_cpu() { cpu_model::without_dots(kernel) } else { kernel };
                let format = if self.is_cpu() { Format::Object } else { Format::Ir };
                launch.code = llvm::emit(&kernel, self.loaded_target(), format).unwrap();
                launch.shared_bytes = kernel.shared_bytes();
            }
        }
        Ok(variant)
    }

    /// The target of the code that it loads, which for the model of a CPU level is this machine's.
    pub fn loaded_target(&self) -> &'static Target {
        if self.is_cpu() && self.name.starts_with(MODEL) { Target::named("cpu").unwrap() } else { self.target }
    }

    pub fn code(&self) -> Code {
        if self.is_simulated() || self.name.starts_with(MODEL) { Code::Simulated } else { Code::Native }
    }

    pub fn is_simulated(&self) -> bool {
        self.real.is_none()
    }

    pub fn is_cpu(&self) -> bool {
        self.target.backend == Backend::Host
    }
}

/// The devices of `EINSMITH_TEST_DEVICE`, or else the `usual` ones.
pub fn devices_or(usual: &[&str]) -> Vec<TestDevice> {
    chosen(usual.iter().map(|&name| name.to_owned()))
}

fn chosen(usual: impl IntoIterator<Item = String>) -> Vec<TestDevice> {
    let given = super::variable(VARIABLE).map(|names| names.split(',').map(str::to_owned).collect());
    given.unwrap_or_else(|| Vec::from_iter(usual)).iter().map(|name| TestDevice::named(name)).collect()
}

/// The devices of `EINSMITH_TEST_DEVICE`, or else a simulator for each family of instructions, and the CPU.
pub fn devices() -> Vec<TestDevice> {
    chosen(FAMILIES.into_iter().chain(["cpu"]).map(str::to_owned))
}

/// Whether this machine has a level that only adds dot products to `level`, and so tests all else in it.
fn is_extended(level: &str) -> bool {
    Cpu::levels().into_iter().any(|own| Target::named(own).unwrap().lineage().skip(1).any(|name| name == level))
}

/// As [`devices`], with the CPU at each of its levels.
pub fn devices_at_each_level() -> Vec<TestDevice> {
    let levels = Cpu::levels().into_iter().filter(|level| !is_extended(level)).map(|level| format!("cpu:{level}"));
    chosen(FAMILIES.into_iter().map(str::to_owned).chain(levels))
}

/// The devices of `EINSMITH_TEST_DEVICE`, or else a simulator for each GPU target, the CPU at each of its levels,
/// and NEON under qemu. A target that nothing here can run is reported as skipped.
pub fn all_devices() -> Vec<TestDevice> {
    chosen(Target::all().iter().filter_map(|target| {
        let (lack, reason) = match target.name {
            name if target.backend != Backend::Host => return Some(format!("sim:{name}")),
            name if is_extended(name) => return None,
            name if Cpu::levels().contains(&name) => return Some(format!("cpu:{name}")),
            // The tests of dot products report these.
            _ if target.lineage().count() > 1 => return None,
            Emulator::TARGET if Emulator::is_installed() => return Some(Emulator::NAME.to_owned()),
            Emulator::TARGET => (Lack::Package, "qemu-user or gcc-aarch64-linux-gnu is not installed"),
            _ => (Lack::Machine, "this CPU lacks the level"),
        };
        skip(lack, &format!("on {}: {reason}", target.name));
        None
    }))
}
