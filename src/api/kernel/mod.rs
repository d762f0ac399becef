//! A contraction that compiles what each call needs.

mod history;
mod lock;

use super::cache::Cache;
use super::device::Destination;
use super::job::Job;
use super::tunings::Tuning;
use super::{Error, Stages};
use einsmith_compiler::Cap;
use einsmith_compiler::program::Program;
use einsmith_compiler::schedule::syntax::WrittenSchedules;
use einsmith_runtime::{Argument, Binding, Call, Device, Executable, Problem, Signature, fork, interrupt};
use history::{Exactness, History, ShapeClass};
use itertools::Itertools;
use lock::LongLock;
use std::cell::LazyCell;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

/// A contraction that can be called on one device, from any thread. Clones share their code.
///
/// A call runs a variant that is already compiled for its sizes, strides and alignments, or else compiles one. An
/// extent that keeps changing is no longer assumed, and has one variant for each power of two, so a count of tokens or
/// a batch size soon stops compiling. Nor is a stride that keeps changing. A problem of the tuning file always has a
/// variant of its own.
///
/// A call whose temporaries do not fit in the device's free memory is computed in slices, as is one that passes the
/// limit of [`with_max_workspace`](Kernel::with_max_workspace).
#[derive(Clone)]
pub struct Kernel {
    shared: Arc<Shared>,
    max_workspace: Option<u64>,
}

struct Shared {
    settings: Settings,
    tuned: Vec<Problem>,
    variants: RwLock<Vec<Loaded>>,
    history: fork::Mutex<History>,
    /// Calls that arrive together compile once.
    compiling: LongLock,
}

/// All that a [`Kernel`] is made of.
pub(crate) struct Settings {
    pub(crate) program: Program,
    pub(crate) device: Arc<dyn Device>,
    pub(crate) destination: Destination,
    pub(crate) schedule: Option<WrittenSchedules>,
    pub(crate) tunings: Vec<Tuning>,
    pub(crate) cache: Cache,
}

struct Loaded {
    executable: Executable,
    /// The calls that it is meant for.
    class: ShapeClass,
    /// The cap that changed its plan, if one did, and the workspace of its first call.
    cap: Option<(Cap, u64)>,
}

impl Kernel {
    pub(crate) fn new(settings: Settings) -> Kernel {
        let problems = settings.tunings.iter().flat_map(|tuning| tuning.problem.problem(settings.program.signature()));
        let tuned = problems.collect();
        let (variants, history, compiling) = Default::default();
        Kernel { shared: Arc::new(Shared { settings, tuned, variants, history, compiling }), max_workspace: None }
    }

    /// This kernel, for calls whose workspace may take at most `bytes`. The two share their code.
    ///
    /// A call that cannot be sliced that finely is refused, with the least that would do.
    pub fn with_max_workspace(&self, bytes: u64) -> Kernel {
        Kernel { max_workspace: Some(bytes), ..self.clone() }
    }

    /// Its name, and what it takes and gives.
    pub fn signature(&self) -> &Signature {
        self.shared.settings.program.signature()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.shared.settings.device
    }

    /// Computes the results, which are the last of `arguments`, and waits for them.
    pub fn run(&self, arguments: &[Argument]) -> Result<(), Error> {
        Ok(self.executable(&self.signature().problem_of(arguments)?)?.run(arguments)?)
    }

    /// Encodes a call once, to be launched any number of times on the caller's stream.
    pub fn prepare(&self, arguments: &[Argument]) -> Result<Call, Error> {
        Ok(self.executable(&self.signature().problem_of(arguments)?)?.prepare(arguments)?)
    }

    /// Compiles and loads what `problem` needs, to be called at any addresses and with the caller's workspace.
    /// `problem` comes from this kernel's [`signature`](Kernel::signature).
    pub fn bind(&self, problem: &Problem) -> Result<Binding, Error> {
        Ok(self.executable(problem)?.bind(problem)?)
    }

    /// What each stage of the compiler makes of `problem`, as a first call.
    pub fn stages(&self, problem: &Problem) -> Result<Stages, Error> {
        Stages::of(&self.job(problem.clone()).capped(Some(self.cap())))
    }

    /// How many variants its calls have needed so far.
    pub fn variant_count(&self) -> usize {
        self.with_variants(<[_]>::len)
    }

    fn executable(&self, problem: &Problem) -> Result<Executable, Error> {
        let needed = self.exactness_for(problem);
        if let Some(executable) = self.find(problem, needed) {
            return Ok(executable);
        }
        if problem.is_empty(self.signature()) {
            return self.job(problem.clone()).load(self.device(), None);
        }
        let _guard = self.shared.compiling.lock()?;
        if let Some(executable) = self.find(problem, needed) {
            return Ok(executable);
        }
        let exact = ShapeClass::exactly(&problem.extents);
        let class = match needed {
            Exactness::None => self.shared.history.lock().add(self.signature(), problem),
            Exactness::Extents => self.shared.history.lock().add_exact_extents(problem),
            Exactness::ExtentsAndStrides => exact.clone(),
        };
        // A schedule that was given or tuned may hold for this call and not for all that are like it.
        let narrower = class.only(&problem.extents);
        let general = [class, narrower].into_iter().dedup().filter(|class| *class != exact);
        let cap = self.cap();
        let serves = |loaded: &Loaded| self.serves(loaded, problem, &|| cap);
        let mut outcomes = general.map(|class| self.compile(problem, class, cap));
        let found = outcomes.find(|outcome| outcome.as_ref().map_or_else(|_| interrupt::is_requested(), serves));
        let loaded = found.unwrap_or_else(|| self.compile(problem, exact.clone(), cap))?;
        let executable = loaded.executable.clone();
        // A call that even its own variant refuses fails each time, and must not leave a variant each time.
        if serves(&loaded) {
            let _postponed = fork::postpone();
            self.shared.variants.write().unwrap_or_else(PoisonError::into_inner).push(loaded);
        }
        Ok(executable)
    }

    /// How much `problem` shares with a tuned one, which its variant must then assume.
    fn exactness_for(&self, problem: &Problem) -> Exactness {
        let shared = |tuned: &Problem| {
            let same_strides = (0..tuned.arguments.len()).all(|at| tuned.strides(at) == problem.strides(at));
            if same_strides { Exactness::ExtentsAndStrides } else { Exactness::Extents }
        };
        let same_extents = self.shared.tuned.iter().filter(|tuned| tuned.extents == problem.extents);
        same_extents.map(shared).max().unwrap_or(Exactness::None)
    }

    fn compile(&self, problem: &Problem, class: ShapeClass, cap: Cap) -> Result<Loaded, Error> {
        let guide = Problem { extents: class.guide(&problem.extents), ..problem.clone() };
        let job = Arc::new(self.job(guide).assuming(class.facts(self.signature(), problem)).capped(Some(cap)));
        let (shared, cache) = (Arc::clone(&job), self.shared.settings.cache.clone());
        let compiled = interrupt::abandonable(move || shared.compile(&cache))??;
        let bytes = compiled.variant.workspace_bytes(problem, self.device().info().units);
        let cap = (compiled.summary.uncapped_bytes > cap.bytes()).then_some((cap, bytes));
        Ok(Loaded { executable: job.load(self.device(), compiled.variant)?, class, cap })
    }

    fn cap(&self) -> Cap {
        self.max_workspace.map_or_else(|| Cap::Free(self.device().free_bytes()), Cap::Given)
    }

    /// Whether `loaded` takes `problem` within the cap. The device is asked what it has free only for a large workspace.
    fn serves(&self, loaded: &Loaded, problem: &Problem, cap: &dyn Fn() -> Cap) -> bool {
        let Some(variant) = loaded.executable.variant(problem) else { return false };
        let bytes =
            if variant.workspace.is_empty() { 0 } else { variant.workspace_bytes(problem, self.device().info().units) };
        match (self.max_workspace, loaded.cap) {
            (Some(most), None) => bytes <= most,
            (Some(most), Some((own, _))) => own == Cap::Given(most) && bytes <= most,
            (None, None) => bytes <= Cap::ALWAYS_FREE || bytes <= cap().bytes(),
            (None, Some((Cap::Given(_), _))) => false,
            // With as little free as it was made for, compiling again would give no smaller plan.
            (None, Some((own, first))) => {
                bytes <= cap().bytes() || (bytes <= first && own.settled() == cap().settled())
            }
        }
    }

    fn find(&self, problem: &Problem, needed: Exactness) -> Option<Executable> {
        let cap = LazyCell::new(|| self.cap());
        let serves = |loaded @ Loaded { class, .. }: &&Loaded| {
            class.exactness() >= needed && class.includes(&problem.extents) && self.serves(loaded, problem, &|| *cap)
        };
        self.with_variants(|variants| variants.iter().find(serves).map(|loaded| loaded.executable.clone()))
    }

    fn with_variants<T>(&self, read: impl FnOnce(&[Loaded]) -> T) -> T {
        let _postponed = fork::postpone();
        read(&self.shared.variants.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn job(&self, problem: Problem) -> Job {
        let Settings { program, destination, schedule, tunings, .. } = &self.shared.settings;
        Job::new(program, destination, problem).scheduled(schedule.as_ref()).tuned(tunings)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.signature(), self.device().info().id)
    }
}
