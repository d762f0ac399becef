//! A contraction that compiles what its calls need.

mod einsums;
mod family;
mod instances;
mod lock;
mod part;
mod policy;
mod recent;
mod report;
mod tasks;
mod variants;
mod worker;

use super::tunings::Tunings;
use super::{Error, Stages, cache, source};
use einsmith_compiler::Cap;
use einsmith_compiler::expression::Precision;
use einsmith_compiler::network::Network;
use einsmith_compiler::order::Path;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::manifest::Manifest;
use einsmith_runtime::{Argument, Binding, Call, Device, Element, Executable, Problem, Signature};
pub(super) use einsums::Einsums;
use einsums::Request;
pub(super) use instances::Instances;
use policy::Policy;
pub use policy::{Choice, Occasion, Specialize};
pub use recent::Recent;
pub use report::ProductOrder;
use std::fmt;
use std::sync::Arc;
pub use tasks::Tasks;
pub(super) use variants::{Site, Variants};
pub use worker::Worker;

/// The calls whose bindings a kernel keeps.
const MOST_CALLS: usize = 256;

/// A contraction that can be called on one device, from any thread. Clones share their code.
///
/// A new shape runs general kernels, which take any extents, and gets a kernel of its own once its calls would have
/// saved the time that compiling takes. So does a large problem at its first call, and so does one of the tuning file.
/// [`Specialize`] has the other choices.
///
/// A call whose temporaries do not fit in the device's free memory is computed in slices, as is one that passes the
/// limit of [`with_max_workspace`](Kernel::with_max_workspace).
#[derive(Clone)]
pub struct Kernel {
    shared: Arc<Shared>,
    max_workspace: Option<u64>,
    specialize: Specialize,
}

struct Shared {
    /// It has the signature, and no code but a library's.
    shell: Executable,
    body: Body,
    /// The other kernels of a generic contraction.
    instances: Option<Instances>,
    /// By the problem and the settings, encoded.
    calls: Recent<Vec<u8>, Choice, MOST_CALLS>,
}

enum Body {
    /// All that there is has been compiled.
    Library,
    Source(Arc<Variants>),
    Einsum {
        einsums: Arc<Einsums>,
        tunings: Arc<Tunings>,
        precision: Precision,
        path: Option<Path>,
        /// The einsum under its own labels. Most calls never need it, and checking it takes longer than they do.
        written: Mutex<Option<Arc<Variants>>>,
    },
}

impl Kernel {
    pub(super) fn of_source(
        variants: Variants,
        instances: Option<Instances>,
        site: &Site,
        specialize: Specialize,
    ) -> Result<Kernel, Error> {
        Kernel::new(variants.signature().clone(), Body::Source(variants.into()), instances, site, specialize)
    }

    pub(super) fn of_einsum(
        signature: Signature,
        (precision, path): (Precision, Option<Path>),
        einsums: &Arc<Einsums>,
        tunings: Arc<Tunings>,
        specialize: Specialize,
    ) -> Result<Kernel, Error> {
        let body = Body::Einsum { einsums: Arc::clone(einsums), tunings, precision, path, written: Mutex::default() };
        Kernel::new(signature, body, None, &einsums.site, specialize)
    }

    /// The contraction of a library, for a caller that treats it as any other.
    #[doc(hidden)]
    pub fn of_library(shell: Executable) -> Kernel {
        let shared = Shared { shell, body: Body::Library, instances: None, calls: Recent::default() };
        Kernel { shared: Arc::new(shared), max_workspace: None, specialize: Specialize::Never }
    }

    fn new(
        signature: Signature,
        body: Body,
        instances: Option<Instances>,
        site: &Site,
        specialize: Specialize,
    ) -> Result<Kernel, Error> {
        let target = site.destination.target.name.into();
        // SAFETY: it has no code.
        let shell = unsafe {
            Executable::new(&site.device, Manifest { target, signature, variants: vec![], definition: [0; 32] })
        }?;
        Ok(Kernel {
            shared: Arc::new(Shared { shell, body, instances, calls: Recent::default() }),
            max_workspace: None,
            specialize,
        })
    }

    /// This kernel, for calls whose workspace may take at most `bytes`. The two share their code.
    ///
    /// A call that cannot be sliced that finely is refused, with the least that would do.
    pub fn with_max_workspace(&self, bytes: u64) -> Kernel {
        Kernel { max_workspace: Some(bytes), ..self.clone() }
    }

    /// This kernel, with another rule for which shapes get code of their own. The two share their code.
    pub fn with_specialize(&self, specialize: Specialize) -> Kernel {
        Kernel { specialize, ..self.clone() }
    }

    /// The kernel of a generic contraction for the types and the ranks of `arguments`; of any other, this kernel.
    ///
    /// [`run`](Kernel::run) and [`prepare`](Kernel::prepare) find it themselves. Ask for it to have its
    /// [`signature`](Kernel::signature), or to [`bind`](Kernel::bind) it. The results may be left out of `arguments`.
    pub fn instance(&self, arguments: &[Argument]) -> Result<Kernel, Error> {
        let tensor = |argument: &Argument| match argument {
            Argument::Tensor(view) => Some((view.element(), view.shape().len())),
            Argument::Scalar(_) => None,
        };
        self.instance_for(arguments.iter().map(tensor))
    }

    /// As [`instance`](Kernel::instance), from the type and the rank of each parameter that is a tensor and is given.
    #[doc(hidden)]
    pub fn instance_for(&self, tensors: impl Iterator<Item = Option<(Element, usize)>>) -> Result<Kernel, Error> {
        let other = self.shared.instances.as_ref().map(|instances| instances.kernel(&Vec::from_iter(tensors)));
        let shared = other.transpose()?.flatten().map_or_else(|| Arc::clone(&self.shared), |other| other.shared);
        Ok(Kernel { shared, ..*self })
    }

    /// Its name, and what it takes and gives. That of a generic contraction has its default types and axes.
    pub fn signature(&self) -> &Signature {
        self.shared.shell.signature()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Arc<dyn Device> {
        self.shared.shell.device()
    }

    /// Computes the results, which are the last of `arguments`, and waits for them.
    pub fn run(&self, arguments: &[Argument]) -> Result<(), Error> {
        let kernel = self.instance(arguments)?;
        let binding = kernel.bind_once(&kernel.signature().problem_of(arguments)?)?;
        // SAFETY: the binding is for these arguments.
        Ok(unsafe { binding.run(arguments) }?)
    }

    /// Encodes a call once, to be launched any number of times on the caller's stream. Its shape gets its own kernel.
    pub fn prepare(&self, arguments: &[Argument]) -> Result<Call, Error> {
        let kernel = self.instance(arguments)?;
        Ok(kernel
            .bind_for(&kernel.signature().problem_of(arguments)?, Occasion::Prepare)?
            .prepare_arguments(arguments)?)
    }

    /// Compiles and loads what `problem` needs, to be called at any addresses and with the caller's workspace.
    /// `problem` comes from this kernel's [`signature`](Kernel::signature).
    ///
    /// The shape gets its own kernel, unless those that are bound keep changing: from the fourth that differs in one
    /// extent or in strides alone, and from the 33rd in all, binding counts as one call.
    pub fn bind(&self, problem: &Problem) -> Result<Binding, Error> {
        self.bind_for(problem, Occasion::Bind)
    }

    /// As [`bind`](Kernel::bind), for a single launch. It counts as a call of [`run`](Kernel::run), and is cheap to repeat.
    pub fn bind_once(&self, problem: &Problem) -> Result<Binding, Error> {
        let key = cache::encode(&(problem, self.max_workspace, self.specialize));
        let occasion = match self.shared.calls.get(&key) {
            Some(choice) if !choice.is_outgrown() => return Ok(choice.binding),
            Some(_) => Occasion::Hot,
            None => Occasion::Call,
        };
        let choice = self.choose(problem, occasion)?;
        // Whether a larger workspace fits is asked anew each time.
        if choice.binding.workspace_bytes() as u64 <= self.max_workspace.unwrap_or(Cap::ALWAYS_FREE) {
            self.shared.calls.put(key, choice.clone());
            self.shared.calls.trim();
        }
        Ok(choice.binding)
    }

    /// A binding whose code is that of [`stages`](Kernel::stages), where it is the shape's own.
    #[doc(hidden)]
    pub fn bind_for(&self, problem: &Problem, occasion: Occasion) -> Result<Binding, Error> {
        let is_stepwise = || match &self.shared.body {
            Body::Library => true,
            Body::Source(_) => false,
            Body::Einsum { path, .. } => path.is_some() || Network::written(self.signature(), problem).is_many(),
        };
        if self.specialize == Specialize::Never || problem.is_empty(self.signature()) || is_stepwise() {
            return Ok(self.choose(problem, occasion)?.binding);
        }
        Ok(self.written()?.choose(problem, self.policy(occasion))?.binding)
    }

    /// The kernels for `problem`, for a caller that keeps them and counts its further calls.
    #[doc(hidden)]
    pub fn choose(&self, problem: &Problem, occasion: Occasion) -> Result<Choice, Error> {
        let (Shared { shell, body, .. }, policy) = (&*self.shared, self.policy(occasion));
        match body {
            _ if problem.is_empty(self.signature()) => Ok(Choice::lasting(shell.bind(problem)?)),
            Body::Library => Ok(Choice::lasting(shell.bind(problem)?)),
            Body::Source(variants) => variants.choose(problem, policy),
            Body::Einsum { einsums, tunings, precision, path, .. } => {
                let (precision, path, written) = (*precision, path.as_ref(), &|| self.written());
                einsums.choose(Request { shell, problem, policy, tunings, precision, path, written })
            }
        }
    }

    /// The order in which an einsum multiplies its operands for `problem`, within the cap. It compiles nothing.
    ///
    /// A contraction from source has none here: [`stages`](Kernel::stages) explains it.
    pub fn order(&self, problem: &Problem) -> Result<Option<ProductOrder>, Error> {
        let Body::Einsum { einsums, path, .. } = &self.shared.body else { return Ok(None) };
        let network = Network::written(self.signature(), problem);
        let order = einsums.order_within(&network, path.as_ref(), self.policy(Occasion::Call).cap(&**self.device()))?;
        Ok(Some(ProductOrder::new(self.signature(), &network, &order)))
    }

    /// What each stage of the compiler makes of `problem`, for a kernel of its own.
    pub fn stages(&self, problem: &Problem) -> Result<Stages, Error> {
        let cap = self.policy(Occasion::Prepare).cap(&**self.device());
        Stages::of(&self.written()?.job(problem.clone()).capped(Some(cap)))
    }

    /// How many variants are loaded for its calls. The einsums of one compiler share most of theirs, and each counts those.
    pub fn variant_count(&self) -> usize {
        match &self.shared.body {
            Body::Library => self.shared.shell.manifest().variants.len(),
            Body::Source(variants) => variants.count(),
            Body::Einsum { einsums, written, .. } => {
                let written = written.lock().clone();
                einsums.count() + written.map_or(0, |variants| variants.count())
            }
        }
    }

    fn policy(&self, occasion: Occasion) -> Policy {
        Policy { specialize: self.specialize, occasion, max_workspace: self.max_workspace }
    }

    fn written(&self) -> Result<Arc<Variants>, Error> {
        let (einsums, tunings, precision, written) = match &self.shared.body {
            Body::Library => return Err(Error::NoSource(self.signature().name.clone())),
            Body::Source(variants) => return Ok(Arc::clone(variants)),
            Body::Einsum { einsums, tunings, precision, written, .. } => (einsums, tunings, *precision, written),
        };
        if let Some(variants) = written.lock().clone() {
            return Ok(variants);
        }
        let variants = Variants::new(source::einsum(self.signature(), precision)?, einsums.site.clone(), None, tunings);
        Ok(Arc::clone(written.lock().get_or_insert(variants.into())))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.signature(), self.device().info().id)
    }
}
