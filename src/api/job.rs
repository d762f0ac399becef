//! One kernel to compile: where its schedule comes from, and its way through the cache.

use super::cache::{self, Cache, Key};
use super::device::Destination;
use super::error::{self, Error, ScheduleError};
use super::source;
use super::statistics::{CACHED, COMPILED};
use einsmith_compiler::PlanError;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Program, Source, check};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::schedule::syntax::{self, WrittenSchedules};
use einsmith_compiler::target::Speeds;
use einsmith_compiler::{Candidate, Cap, Code, CompileRequest, Explanation, Floor, ProgramPlan, Work};
use einsmith_runtime::manifest::{Manifest, Variant};
use einsmith_runtime::{Device, DeviceInfo, Executable, Problem};
use itertools::Itertools;
use miette::NamedSource;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The stack of each thread that compiles.
pub(crate) const STACK_BYTES: usize = 64 << 20;
/// The schedule of another tuned problem is passed over if its estimate is this many times the default's.
const TOLERANCE: f64 = 1.15;
/// How many legal schedules of other tuned problems are considered.
const MOST_NEARBY: usize = 4;

/// All that decides one variant of a contraction.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) program: Program,
    pub(crate) destination: Destination,
    /// The problem that guides the choice of schedule.
    pub(crate) problem: Problem,
    /// What the code may assume.
    pub(crate) facts: Facts,
    /// The limit on the problem's workspace.
    pub(crate) cap: Option<Cap>,
    /// The items that people gave, the strongest first.
    written: Vec<WrittenSchedules>,
    /// The schedules of tuned problems, nearest first.
    tuned: Vec<Tuned>,
}

/// The schedule of a tuned problem.
#[derive(Clone)]
pub(super) struct Tuned {
    pub(super) schedules: Schedules,
    /// Whether its problem is the job's.
    pub(super) is_own: bool,
}

/// The code of one schedule that a search tries.
#[derive(Serialize, Deserialize)]
pub(crate) struct CompiledCandidate {
    pub(crate) variant: Variant,
    /// The cost model's seconds.
    pub(crate) estimate: f64,
}

/// A compiled [`Job`].
pub(crate) struct Compiled {
    pub(crate) variant: Variant,
    pub(crate) summary: Summary,
    /// Whether the cache had it.
    pub(crate) was_cached: bool,
}

/// What reports need of a plan, so that a cached kernel needs none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The bytes of every tensor, once.
    pub(crate) bytes: f64,
    pub(crate) operations: f64,
    /// The seconds that the bytes or the operations take at the target's peak, whichever is longer.
    pub(crate) floor: f64,
    /// The cost model's seconds.
    pub(crate) estimate: f64,
    pub(crate) origin: Origin,
    /// The workspace that the problem would need with no cap.
    pub(crate) uncapped_bytes: u64,
}

/// What chose a schedule. It prints as the words that follow "from".
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Compiler,
    /// The compiler, within the items given.
    Given,
    Tuned,
    Nearby,
    /// The compiler, though other sizes are tuned.
    PassedOver,
    /// The compiler, though this very problem is tuned.
    Unfit,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Origin::Compiler => "the compiler",
            Origin::Given => "the items given, and the compiler",
            Origin::Tuned => "the tuning file",
            Origin::Nearby => "the tuning file, for a nearby problem",
            Origin::PassedOver => "the compiler, since the nearest tuned schedules are estimated to be slower here",
            Origin::Unfit => "the compiler, since the tuned schedule does not fit",
        })
    }
}

/// Parses the items of `--schedule`, or of whatever else `origin` names.
pub(crate) fn parse_schedule(origin: &str, items: &str) -> Result<WrittenSchedules, Error> {
    Ok(syntax::parse(&Source::new(origin, items))?)
}

/// `program` for the target of `destination`, with these variants.
pub(crate) fn manifest(program: &Program, destination: &Destination, variants: Vec<Variant>) -> Manifest {
    let (target, signature) = (destination.target.name.into(), program.signature().clone());
    Manifest { target, signature, variants, definition: digest(program) }
}

/// What a manifest keeps of the text of `program`.
pub(crate) fn digest(program: &Program) -> [u8; 32] {
    let text = source::unspaced(&program.definition());
    blake3::hash(text.trim_start_matches(|letter| !matches!(letter, '(' | '<')).as_bytes()).into()
}

impl Job {
    /// A kernel for calls like `problem`, under the schedule items of the program's source.
    pub(crate) fn new(program: &Program, destination: &Destination, problem: Problem) -> Job {
        Job {
            program: program.clone(),
            destination: destination.clone(),
            facts: Facts::of(program.signature(), &problem, &[]),
            problem,
            written: program.written_schedules(destination.target).into_iter().cloned().collect(),
            tuned: vec![],
            cap: None,
        }
    }

    /// Adds items that beat those given so far.
    pub(crate) fn scheduled(mut self, items: Option<&WrittenSchedules>) -> Job {
        self.written.splice(..0, items.cloned());
        self
    }

    /// Lets the code assume `facts` and nothing else.
    pub(crate) fn assuming(self, facts: Facts) -> Job {
        Job { facts, ..self }
    }

    /// Limits the workspace.
    pub(crate) fn capped(self, cap: Option<Cap>) -> Job {
        Job { cap, ..self }
    }

    /// Limits the workspace to the `given` bytes, or else to what `device` will have free once it holds the tensors.
    pub(crate) fn capped_for(self, given: Option<u64>, device: &dyn Device) -> Job {
        let signature = self.program.signature();
        let tensors = signature.parameters.iter().enumerate().filter(|(_, parameter)| parameter.shape.is_some());
        let bytes = tensors.map(|(position, parameter)| {
            let span = self.problem.span(signature, position);
            span.end.abs_diff(span.start).saturating_mul(parameter.element.bytes().into())
        });
        let cap = given.map_or_else(|| Cap::Free(bytes.fold(device.free_bytes(), u64::saturating_sub)), Cap::Given);
        self.capped(Some(cap))
    }

    /// Leaves every item to the tunings and the compiler.
    pub(crate) fn unscheduled(self) -> Job {
        Job { written: vec![], ..self }
    }

    /// Lets the first of `tuned` that is legal, and obeys the items given, be the schedule.
    pub(super) fn with_tuned(self, tuned: Vec<Tuned>) -> Job {
        Job { tuned, ..self }
    }

    /// What another process needs to compile and run candidates: the source, the target, the problem and its limits.
    pub(crate) fn encode(&self) -> Vec<u8> {
        cache::encode(&(self.program.text(), self.destination.target.name, &self.problem, &self.facts, self.cap))
    }

    /// The job that [`Job::encode`] was given, for `device`.
    pub(crate) fn decode(bytes: &[u8], device: &DeviceInfo) -> Result<Job, Error> {
        let (text, target, problem, facts, cap): (&str, &str, _, _, _) =
            postcard::from_bytes(bytes).map_err(|error| Error::Internal(format!("a job is damaged: {error}")))?;
        let program = check(&Source::new("the request", text))?.pop();
        let program = program.ok_or_else(|| Error::Internal("a job has no contraction".to_owned()))?;
        Ok(Job::new(&program, &Destination::of_device(device, Some(target))?, problem).assuming(facts).capped(cap))
    }

    /// The items that people gave.
    pub(crate) fn given(&self) -> Schedules {
        self.written.iter().rfold(Schedules::default(), |lower, upper| self.resolve(upper).overlay(&lower))
    }

    /// The items of `written`, with those of the costliest statement under no name, as complete schedules have them.
    fn resolve(&self, written: &WrittenSchedules) -> Schedules {
        if written.schedules.0.iter().all(|(statement, _)| statement.is_none()) {
            return written.schedules.clone();
        }
        written.schedules.without_name(&einsmith_compiler::costliest(&self.request(&written.schedules)))
    }

    /// Whether the complete `schedules` obey the items given.
    pub(crate) fn admits(&self, schedules: &Schedules) -> bool {
        schedules.obeys(&self.given())
    }

    /// Whether the complete `schedules` are legal here.
    pub(crate) fn fits(&self, schedules: &Schedules) -> bool {
        self.plan_stored(schedules).is_some()
    }

    /// Complete schedules that obey the items given, the best estimate first and the refused last.
    pub(crate) fn candidates(&self) -> Result<Vec<Candidate>, Error> {
        error::contain(|| Ok(einsmith_compiler::candidates(&self.request(&self.given()))))
    }

    /// Schedules that obey the items given and differ little from the complete `schedules`, the best estimate first.
    pub(crate) fn neighbours(&self, schedules: &Schedules) -> Result<Vec<Candidate>, Error> {
        error::contain(|| {
            let listed = einsmith_compiler::neighbours(&self.request(&self.given()), schedules);
            Ok(listed.into_iter().filter(|neighbour| self.admits(&neighbour.schedules)).collect())
        })
    }

    /// What the program's calls take.
    pub(crate) fn work(&self) -> Result<Work, Error> {
        error::contain(|| Ok(Work::of(&self.request(&Schedules::default()))))
    }

    /// The plan, and what chose its schedule.
    pub(crate) fn plan(&self) -> Result<(ProgramPlan, Origin), Error> {
        error::contain(|| {
            let admitted = self.tuned.iter().filter(|tuned| self.admits(&tuned.schedules));
            let legal = admitted.clone().filter_map(|tuned| Some((self.plan_stored(&tuned.schedules)?, tuned.is_own)));
            let mut legal = legal.take(MOST_NEARBY).peekable();
            if let Some((plan, _)) = legal.next_if(|(_, is_own)| *is_own) {
                return Ok((plan, Origin::Tuned));
            }
            let origin = match legal.peek() {
                _ if admitted.clone().any(|tuned| tuned.is_own) => Origin::Unfit,
                Some(_) => Origin::PassedOver,
                None if self.given().to_string().is_empty() => Origin::Compiler,
                None => Origin::Given,
            };
            // Another size's winner can be far off: its tiles may leave units idle here, or it may repack for nothing.
            let chosen = self.plan_as_given()?;
            let nearby = legal.find(|(plan, _)| plan.estimate() <= TOLERANCE * chosen.estimate());
            Ok(nearby.map_or((chosen, origin), |(plan, _)| (plan, Origin::Nearby)))
        })
    }

    /// All that `explain` says of `plan`, which [`Job::plan`] gave with its `origin`.
    pub(crate) fn explain(&self, plan: &ProgramPlan, origin: Origin) -> Explanation {
        plan.explanation_with_advice(&self.request(&self.given()), origin == Origin::Tuned)
    }

    /// The variant, from the cache if it is there.
    ///
    /// The job's own key leads to the key of its code, so that a hit needs no search for a schedule, and so that jobs
    /// which differ only in a size that the code does not assume share that code. Its key has the cap only if the
    /// plan would not fit without it.
    pub(crate) fn compile(&self, cache: &Cache) -> Result<Compiled, Error> {
        let Destination { target, code, units, .. } = self.destination;
        // An old driver leaves a target fewer instructions, and each card gives it its own speeds.
        let Speeds { clock, bandwidth, cache: cache_bytes, .. } = target.speeds;
        let target = (target.name, target.mma.len(), clock, bandwidth, cache_bytes);
        let common = (self.program.definition(), target, code == Code::Simulated, self.facts.guard());
        let written: Vec<_> = self.written.iter().map(|written| written.schedules.to_string()).collect();
        let tuned: Vec<_> = self.tuned.iter().map(|tuned| (tuned.schedules.to_string(), tuned.is_own)).collect();
        let job_key = |cap: Option<Cap>| Key::of(&("job", &common, &self.problem, units, &written, &tuned, cap));
        let binding = |uncapped: u64| self.cap.filter(|cap| uncapped > cap.bytes()).map(Cap::settled);
        for cap in [None, self.cap.map(Cap::settled)].into_iter().dedup() {
            if let Some((code_key, summary)) = cache.get::<(Key, Summary)>(job_key(cap))
                && binding(summary.uncapped_bytes) == cap
                && let Some(variant) = cache.get(code_key)
            {
                CACHED.fetch_add(1, Relaxed);
                return Ok(Compiled { variant, summary, was_cached: true });
            }
        }

        let (plan, origin) = self.plan()?;
        let code_key = Key::of(&("code", &common, plan.schedules().to_string(), plan.arrangement()));
        let variant = match cache.get(code_key).inspect(|_| _ = CACHED.fetch_add(1, Relaxed)) {
            Some(variant) => variant,
            None => self.generate(&plan).inspect(|variant| cache.put(code_key, variant))?,
        };
        let (Floor { bytes, operations, seconds, .. }, uncapped_bytes) = (plan.floor(), plan.uncapped_bytes());
        let summary = Summary { bytes, operations, floor: seconds, estimate: plan.estimate(), origin, uncapped_bytes };
        cache.put(job_key(binding(uncapped_bytes)), &(code_key, summary));
        Ok(Compiled { variant, summary, was_cached: false })
    }

    /// The plan under `schedules`, in place of the items given and the tunings.
    pub(crate) fn plan_candidate(&self, schedules: &Schedules) -> Result<ProgramPlan, Error> {
        error::contain(|| Ok(self.plan_with(schedules).map_err(|error| ScheduleError::new(error, None))?))
    }

    /// The code of [`Job::plan_candidate`]. It passes the cache by, which a search would fill.
    pub(crate) fn compile_candidate(&self, schedules: &Schedules) -> Result<CompiledCandidate, Error> {
        let plan = self.plan_candidate(schedules)?;
        Ok(CompiledCandidate { variant: self.generate(&plan)?, estimate: plan.estimate() })
    }

    /// The contraction for this job's target, with these variants.
    pub(crate) fn manifest(&self, variants: Vec<Variant>) -> Manifest {
        manifest(&self.program, &self.destination, variants)
    }

    /// Makes a variant of this job callable. A problem whose results are all empty needs none.
    pub(crate) fn load(
        &self,
        device: &Arc<dyn Device>,
        variant: impl Into<Option<Variant>>,
    ) -> Result<Executable, Error> {
        // SAFETY: the variant is the compiler's, fresh or from a cache entry whose checksum held.
        Ok(unsafe { Executable::new(device, self.manifest(Vec::from_iter(variant.into()))) }?)
    }

    fn generate(&self, plan: &ProgramPlan) -> Result<Variant, Error> {
        error::contain_for(plan, || plan.variant(self.destination.code)).inspect(|_| _ = COMPILED.fetch_add(1, Relaxed))
    }

    pub(crate) fn plan_as_given(&self) -> Result<ProgramPlan, ScheduleError> {
        let given = self.given();
        self.plan_with(&given).map_err(|error| {
            let refusal = self.locate(error);
            let [strongest, weaker @ ..] = &self.written[..] else { return refusal };
            let own = self.resolve(strongest);
            let rest = own.remainder(&given);
            if rest.to_string().is_empty() || own.to_string().is_empty() || self.plan_with(&own).is_err() {
                return refusal;
            }
            let (name, others) = (&strongest.source.name, weaker.iter().map(|it| &it.source.name).join(" and "));
            refusal.advise(format!(
                "the items of {name} can be obeyed alone, but not with `{rest}` of {others}: replace or remove those that clash"
            ))
        })
    }

    /// The plan for a schedule of the tuning file, which another release may have written.
    fn plan_stored(&self, schedules: &Schedules) -> Option<ProgramPlan> {
        self.plan_candidate(schedules).ok()
    }

    fn locate(&self, error: PlanError) -> ScheduleError {
        let place = self.written.iter().find_map(|written| {
            let span = written.span(error.statement(), error.item()).or_else(|| written.span(None, error.item()))?;
            Some((NamedSource::new(&written.source.name, written.source.text.clone()), span))
        });
        ScheduleError::new(error, place)
    }

    fn plan_with(&self, schedules: &Schedules) -> Result<ProgramPlan, PlanError> {
        einsmith_compiler::plan(&self.request(schedules))
    }

    fn request<'a>(&'a self, schedules: &'a Schedules) -> CompileRequest<'a> {
        let Destination { target, units, .. } = self.destination;
        CompileRequest {
            program: &self.program,
            target,
            problem: &self.problem,
            facts: self.facts.clone(),
            schedules,
            units,
            cap: self.cap,
        }
    }
}
