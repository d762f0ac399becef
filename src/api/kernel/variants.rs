//! The code of one contraction: a variant for each shape that has earned one, and general variants for the rest.

use super::family::{Family, SizeClass};
use super::lock::LongLock;
use super::policy::{Choice, Ledger, MOST_OWN, Occasion, Policy, Specialize, break_even};
use super::recent::Recent;
use crate::api::Error;
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::job::Job;
use crate::api::tunings::{Tuning, Tunings};
use einsmith_compiler::program::Program;
use einsmith_compiler::schedule::syntax::WrittenSchedules;
use einsmith_compiler::target::{Backend, VECTOR_BYTES};
use einsmith_compiler::{Cap, Work};
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{ArgumentLayout, Binding, Device, Executable, Problem, Signature, interrupt};
use std::cell::LazyCell;
use std::sync::Arc;

/// How many times the floor a general variant is expected to take, and the seconds of a launch on a CPU and on a GPU.
const OVER_THE_FLOOR: f64 = 2.0;
const LAUNCH_SECONDS: [f64; 2] = [1e-6, 3e-6];
/// `bind` takes shapes to keep changing once this many have had their own code that differ in one extent at most,
/// or the second many in all.
const MOST_BOUND: [usize; 2] = [3, 32];

/// Where kernels run, and where their code is kept.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) destination: Destination,
    pub(crate) cache: Cache,
}

/// The extents of a problem, and then its strides, with 0 for those that are never stepped along.
type Shape = Vec<i64>;

pub(crate) struct Variants {
    program: Program,
    site: Site,
    schedule: Option<WrittenSchedules>,
    tunings: Vec<Tuning>,
    tuned: Vec<Problem>,
    /// A shape has several where its calls differ in their alignment or their cap.
    own: Recent<Shape, Arc<[Loaded]>, MOST_OWN>,
    family: Mutex<Family<Arc<General>>>,
    ledger: Ledger<Shape>,
    work: Mutex<Option<Arc<Work>>>,
    /// Calls that arrive together compile once.
    compiling: LongLock,
}

#[derive(Clone)]
struct Loaded {
    executable: Executable,
    /// Those of its first call.
    alignments: Vec<u32>,
    /// The cap that changed its plan, if one did, and the workspace of its first call.
    cap: Option<(Cap, u64)>,
}

struct General {
    loaded: Loaded,
    class: SizeClass,
    /// With its products in its own order, which may suit some shapes badly.
    work: Work,
}

impl Site {
    /// The code of `job`, which an interrupt leaves to be finished in the background.
    pub(super) fn compile(&self, job: Job) -> Result<(Executable, u64), Error> {
        let job = Arc::new(job);
        let (shared, cache) = (Arc::clone(&job), self.cache.clone());
        let compiled = interrupt::abandonable(move || shared.compile(&cache))??;
        Ok((job.load(&self.device, compiled.variant)?, compiled.summary.uncapped_bytes))
    }
}

impl Variants {
    pub(crate) fn new(program: Program, site: Site, schedule: Option<WrittenSchedules>, tunings: &Tunings) -> Variants {
        let tunings = tunings.of(&program, &site.destination);
        let tuned = tunings.iter().flat_map(|tuning| tuning.problem.problem(program.signature())).collect();
        let (own, work, compiling) = Default::default();
        let (family, ledger) = (Mutex::new(Family::new()), Ledger::new());
        Variants { program, site, schedule, tunings, tuned, own, family, ledger, work, compiling }
    }

    pub(super) fn signature(&self) -> &Signature {
        self.program.signature()
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    /// The problems of its tuning entries.
    pub(super) fn tuned(&self) -> &[Problem] {
        &self.tuned
    }

    /// How many variants are loaded.
    pub(super) fn count(&self) -> usize {
        self.own.sum(|_, variants| variants.len()) + self.family.lock().variants.len()
    }

    pub(super) fn job(&self, problem: Problem) -> Job {
        Job::new(&self.program, &self.site.destination, problem).scheduled(self.schedule.as_ref()).tuned(&self.tunings)
    }

    /// The code for `problem`, whose results are not all empty.
    pub(super) fn choose(&self, problem: &Problem, policy: Policy) -> Result<Choice, Error> {
        let (shape, is_auto) = (self.shape(problem), policy.specialize == Specialize::Auto);
        let is_favoured = || {
            self.own.get(&shape).is_some()
                || self.tuned.iter().any(|tuned| tuned.extents == problem.extents && self.shape(tuned) == shape)
                || (policy.occasion == Occasion::Bind && !self.keeps_changing(&problem.extents))
        };
        // Something must be compiled for the first call in a layout, and its own variant costs no more than a general one.
        let is_first = self.family.lock().introduce(self.signature(), problem);
        if !policy.is_at_once(|| is_first || is_favoured()) {
            let (work, target) = (self.work(problem)?, self.site.destination.target);
            let launching = LAUNCH_SECONDS[usize::from(target.backend != Backend::Host)];
            let calls =
                |work: &Work| break_even(target, work.statements(), launching + OVER_THE_FLOOR * work.seconds(problem));
            if (calls(&work) > 0 || !is_auto)
                && let Some(general) = self.general(problem, policy, &work)?
            {
                let account = is_auto.then(|| self.ledger.admit(&shape, calls(&general.work))).flatten();
                if account.is_some() || !is_auto {
                    return Ok(Choice { binding: general.loaded.executable.bind(problem)?, account });
                }
            }
        }
        self.ledger.close(&shape);
        self.own(problem, policy).map(Choice::lasting)
    }

    /// The binding of the variant that is made for the shape of `problem`.
    pub(super) fn own(&self, problem: &Problem, policy: Policy) -> Result<Binding, Error> {
        let shape = self.shape(problem);
        let known = || self.own.get(&shape).unwrap_or_default();
        // Code for tensors that are less aligned would be right, but slower.
        let alignments = alignments(problem);
        let find =
            || known().iter().find(|it| it.alignments == alignments && self.serves(it, problem, policy)).cloned();
        if let Some(loaded) = find() {
            return Ok(loaded.executable.bind(problem)?);
        }
        let _guard = self.compiling.lock()?;
        if let Some(loaded) = find() {
            return Ok(loaded.executable.bind(problem)?);
        }
        let loaded = self.compile(self.job(problem.clone()), problem, policy)?;
        // A call that even its own variant refuses fails each time, and must not leave a variant each time.
        if self.serves(&loaded, problem, policy) {
            self.own.put(shape.clone(), known().iter().chain([&loaded]).cloned().collect());
        }
        if policy.may_unload() {
            self.own.trim();
        }
        Ok(loaded.executable.bind(problem)?)
    }

    /// A general variant that takes `problem`. A schedule that was given, or a cap, may hold for one call and not for all.
    fn general(&self, problem: &Problem, policy: Policy, work: &Work) -> Result<Option<Arc<General>>, Error> {
        let class = SizeClass::of(self.site.destination.target, problem, work);
        let find = || {
            let known = Vec::from_iter(self.family.lock().variants.iter().filter(|it| it.class == class).cloned());
            known.into_iter().find(|general| self.serves(&general.loaded, problem, policy))
        };
        if let Some(general) = find() {
            return Ok(Some(general));
        }
        let _guard = self.compiling.lock()?;
        if let Some(general) = find() {
            return Ok(Some(general));
        }
        let facts = self.family.lock().admit(self.signature(), problem, policy.specialize == Specialize::Never);
        let job = self.job(class.guide(self.signature(), problem, &facts, work)).assuming(facts);
        let work = job.work()?;
        match self.compile(job, problem, policy) {
            Ok(loaded) if self.serves(&loaded, problem, policy) => {
                let general = Arc::new(General { loaded, class, work });
                self.family.lock().variants.push(Arc::clone(&general));
                Ok(Some(general))
            }
            Err(error) if interrupt::is_requested() => Err(error),
            _ => Ok(None),
        }
    }

    fn shape(&self, problem: &Problem) -> Shape {
        let strides = self.signature().parameters.iter().enumerate().flat_map(|(position, parameter)| {
            let axes = parameter.shape.iter().flatten().zip(problem.strides(position));
            axes.map(|(&extent, &stride)| if problem.extents[extent] > 1 { stride } else { 0 })
        });
        problem.extents.iter().copied().chain(strides).collect()
    }

    fn keeps_changing(&self, extents: &[i64]) -> bool {
        let free = || self.signature().extents.iter().map(|extent| extent.formula.is_none());
        let differences =
            |shape: &Shape| free().zip(shape).zip(extents).filter(|((is_free, a), b)| *is_free && a != b).count();
        self.own.sum(|shape, _| usize::from(differences(shape) <= 1)) >= MOST_BOUND[0]
            || self.own.sum(|_, _| 1) >= MOST_BOUND[1]
    }

    fn work(&self, problem: &Problem) -> Result<Arc<Work>, Error> {
        if let Some(work) = self.work.lock().clone() {
            return Ok(work);
        }
        let work = Arc::new(self.job(problem.clone()).work()?);
        Ok(Arc::clone(self.work.lock().get_or_insert(work)))
    }

    fn compile(&self, job: Job, problem: &Problem, policy: Policy) -> Result<Loaded, Error> {
        let (cap, units) = (policy.cap(&*self.site.device), self.site.destination.units);
        let (executable, uncapped_bytes) = self.site.compile(job.capped(Some(cap)))?;
        let bytes = executable.manifest().variants[0].workspace_bytes(problem, units);
        Ok(Loaded {
            executable,
            alignments: alignments(problem),
            cap: (uncapped_bytes > cap.bytes()).then_some((cap, bytes)),
        })
    }

    /// Whether `loaded` takes `problem` within the cap. The device is asked what it has free only for a large workspace.
    fn serves(&self, loaded: &Loaded, problem: &Problem, policy: Policy) -> bool {
        let Some(variant) = loaded.executable.variant(problem) else { return false };
        let device = &*self.site.device;
        let cap = LazyCell::new(|| policy.cap(device));
        let bytes =
            if variant.workspace.is_empty() { 0 } else { variant.workspace_bytes(problem, device.info().units) };
        match (policy.max_workspace, loaded.cap) {
            (Some(most), None) => bytes <= most,
            (Some(most), Some((own, _))) => own == Cap::Given(most) && bytes <= most,
            (None, None) => bytes <= Cap::ALWAYS_FREE || bytes <= cap.bytes(),
            (None, Some((Cap::Given(_), _))) => false,
            // With as little free as it was made for, compiling again would give no smaller plan.
            (None, Some((own, first))) => bytes <= cap.bytes() || (bytes <= first && own.settled() == cap.settled()),
        }
    }
}

/// The alignment of each tensor, as far as code can use it.
pub(super) fn alignments(problem: &Problem) -> Vec<u32> {
    let useful = |argument: &ArgumentLayout| match argument {
        ArgumentLayout::Tensor { alignment, .. } => Some(VECTOR_BYTES.min(*alignment)),
        ArgumentLayout::Scalar(_) => None,
    };
    problem.arguments.iter().filter_map(useful).collect()
}
