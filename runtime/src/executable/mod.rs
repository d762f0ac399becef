//! A compiled contraction on a device: chooses the variant for a call, and loads it.

mod binding;
mod call;
mod compose;
mod resolve;
mod slices;

use crate::manifest::{Manifest, Variant};
use crate::{Argument, CallError, Device, DeviceError, Module, Problem, Signature};
pub use binding::{Binding, Workspace};
pub use call::{Call, Timer};
pub use compose::Composition;
use std::sync::{Arc, OnceLock};

/// A contraction that is ready to be called on one device. Clones share its loaded code.
///
/// [`run`](Executable::run) is the safe way to call it. To repeat a call, [`prepare`](Executable::prepare) it; to
/// repeat one problem at other addresses, or to supply the workspace, [`bind`](Executable::bind) it.
#[derive(Clone)]
pub struct Executable(Arc<Shared>);

struct Shared {
    device: Arc<dyn Device>,
    manifest: Manifest,
    /// The kernels of each variant, loaded when it is first chosen.
    modules: Vec<OnceLock<Vec<Module>>>,
}

impl Executable {
    /// Makes `manifest` callable on `device`. Each variant's code is loaded when a call first needs it.
    ///
    /// # Safety
    /// `manifest` came from the compiler: its code will be run.
    #[doc(hidden)]
    pub unsafe fn new(device: &Arc<dyn Device>, manifest: Manifest) -> Result<Executable, CallError> {
        manifest.check()?;
        if !device.info().targets.contains(&manifest.target) {
            return Err(wrong_target(&manifest.signature.name, &[&manifest.target], &**device));
        }
        let modules = manifest.variants.iter().map(|_| OnceLock::new()).collect();
        Ok(Executable(Arc::new(Shared { device: Arc::clone(device), manifest, modules })))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.0.device
    }

    /// Its target, signature and variants.
    #[doc(hidden)]
    pub fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.0.manifest.signature
    }

    /// The first variant whose guard `problem` passes.
    #[doc(hidden)]
    pub fn variant(&self, problem: &Problem) -> Option<&Variant> {
        self.choose(problem).map(|variant| &self.0.manifest.variants[variant])
    }

    /// Computes the results, which are the last of `arguments`, and waits for them.
    pub fn run(&self, arguments: &[Argument]) -> Result<(), CallError> {
        // SAFETY: the binding is for these arguments.
        unsafe { self.bind(&self.signature().problem_of(arguments)?)?.run(arguments) }
    }

    /// Checks `arguments` and encodes their launches, with a workspace that the call owns.
    pub fn prepare(&self, arguments: &[Argument]) -> Result<Call, CallError> {
        self.bind(&self.signature().problem_of(arguments)?)?.prepare_arguments(arguments)
    }

    /// Does all the work of a call that does not depend on addresses. `problem` comes from this signature.
    pub fn bind(&self, problem: &Problem) -> Result<Binding, CallError> {
        let (variant, is_empty) = (self.choose(problem), problem.is_empty(self.signature()));
        if variant.is_none() && !is_empty {
            let units = self.device().info().units;
            let capped = self.0.manifest.variants.iter().filter(|variant| variant.accepts(problem, units));
            let needs = capped.filter_map(|it| Some((it.workspace_bytes(problem, units), it.max_workspace?)));
            if let Some((needed, cap)) = needs.min() {
                let (contraction, sizes) = (self.signature().name.clone(), problem.sizes(self.signature()));
                return Err(CallError::MaxWorkspace { contraction, sizes, needed, cap });
            }
            return Err(CallError::NoVariant {
                contraction: self.signature().name.clone(),
                variants: self.0.manifest.variants.len(),
                sizes: problem.sizes(self.signature()),
            });
        }
        Binding::new(self.clone(), variant.filter(|_| !is_empty), problem)
    }

    fn choose(&self, problem: &Problem) -> Option<usize> {
        let units = self.device().info().units;
        let fits =
            |variant: &Variant| variant.max_workspace.is_none_or(|cap| variant.workspace_bytes(problem, units) <= cap);
        self.0.manifest.variants.iter().position(|variant| variant.accepts(problem, units) && fits(variant))
    }

    /// The loaded kernel of each of a variant's launches.
    pub(crate) fn modules(&self, variant: usize) -> Result<&[Module], CallError> {
        if let Some(modules) = self.0.modules[variant].get() {
            return Ok(modules);
        }
        let launches = self.0.manifest.variants[variant].launches.iter();
        // SAFETY: `new` was promised the compiler's code, and checked its target.
        let loaded = launches.map(|launch| unsafe { self.device().load(&launch.code, &launch.entry) });
        let loaded = loaded.collect::<Result<_, _>>().map_err(|error| self.failure(Some(variant), error))?;
        let _postponed = crate::fork::postpone();
        Ok(self.0.modules[variant].get_or_init(|| loaded))
    }

    /// Adds the schedule of the variant at fault to a device's error.
    pub(crate) fn failure(&self, variant: Option<usize>, error: DeviceError) -> CallError {
        let Some(variant) = variant else { return error.into() };
        CallError::Failed {
            contraction: self.signature().name.clone(),
            device: self.device().info().id.clone(),
            schedule: self.0.manifest.variants[variant].schedule.clone(),
            source: Box::new(error),
        }
    }
}

/// The error for a contraction that was `compiled` for no target of `device`.
pub(crate) fn wrong_target(contraction: &str, compiled: &[&str], device: &dyn Device) -> CallError {
    CallError::Target {
        contraction: contraction.to_owned(),
        compiled: compiled.join(", "),
        device: device.info().id.clone(),
        runs: device.info().targets.join(", "),
    }
}
