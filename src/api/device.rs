//! Devices and targets, by name.

use super::Error;
use einsmith_compiler::Code;
use einsmith_compiler::sim::Simulator;
use einsmith_compiler::target::{Backend, Target};
use einsmith_runtime::{Cpu, Device, DeviceInfo};
use itertools::Itertools;
use std::sync::Arc;

const SIMULATOR_PREFIX: &str = "sim:";

/// The device called `cuda[:N]`, `hip[:N]`, `cpu` or `sim:TARGET`. With no name, the first GPU, or else `cpu`.
pub fn open_device(name: Option<&str>) -> Result<Arc<dyn Device>, Error> {
    open_with_threads(name, None)
}

/// As [`open_device`], with a limit on the threads of `cpu`.
pub fn open_with_threads(name: Option<&str>, threads: Option<usize>) -> Result<Arc<dyn Device>, Error> {
    let device = match name {
        Some(name) if let Some(target) = name.strip_prefix(SIMULATOR_PREFIX) => {
            return Ok(Arc::new(Simulator::new(target_named(target)?)));
        }
        Some(name) => einsmith_runtime::open_device(name)?,
        None => einsmith_runtime::default_device()?,
    };
    Ok(match device.info().id.split_once(':').unwrap_or((&device.info().id, "")) {
        ("cpu", "") if threads.is_some() => Arc::new(Cpu::new(threads)?),
        ("cpu", level) if threads.is_some() => Arc::new(Cpu::at_level(level, threads)?),
        _ => device,
    })
}

pub(crate) fn is_simulator(device: &DeviceInfo) -> bool {
    device.id.starts_with(SIMULATOR_PREFIX)
}

pub(crate) fn is_gpu(device: &DeviceInfo) -> bool {
    device.driver.is_some()
}

/// The names that `--target` takes.
pub(crate) fn target_names() -> String {
    Target::all().iter().map(|target| target.name).chain(["cpu"]).unique().join(", ")
}

fn target_named(name: &str) -> Result<&'static Target, Error> {
    Target::named(name).ok_or_else(|| Error::UnknownTarget { name: name.to_owned(), known: target_names() })
}

/// What a kernel is compiled for.
#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) target: &'static Target,
    pub(crate) code: Code,
    pub(crate) units: u32,
    /// The device's name in tuning files, when there is a device.
    pub(crate) model: Option<String>,
}

impl Destination {
    /// The `model` of every simulated device.
    pub(crate) const SIMULATOR: &str = "simulator";

    /// Any device of the target called `name`; as `sim:TARGET`, the simulator.
    pub(crate) fn of_target(name: &str) -> Result<Destination, Error> {
        let simulated = name.strip_prefix(SIMULATOR_PREFIX);
        let target = target_named(simulated.unwrap_or(name))?;
        let code =
            if simulated.is_some() || target.backend == Backend::Simulated { Code::Simulated } else { Code::Native };
        Ok(Destination { target, code, units: target.speeds.units, model: None })
    }

    /// `device`, through `target` or else the best that it runs.
    pub(crate) fn of_device(device: &DeviceInfo, target: Option<&str>) -> Result<Destination, Error> {
        let target = target_named(target.or(device.targets.first().map(String::as_str)).unwrap_or_default())?;
        if !device.targets.iter().any(|runs| runs == target.name) {
            let (target, runs) = (target.name.to_owned(), device.targets.join(", "));
            return Err(Error::TargetNotRun { device: device.id.clone(), target, runs });
        }
        let target = if device.ptx_limit().is_some() { target.for_oldest_driver() } else { target };
        let target = target.on_card(device.units, device.rating);
        let (code, model) =
            if is_simulator(device) { (Code::Simulated, Self::SIMULATOR) } else { (Code::Native, &*device.model) };
        Ok(Destination { target, code, units: device.units, model: Some(model.to_owned()) })
    }
}
