//! The code that all einsums of one compiler share: the general kernels, and one kernel for each network that has earned it.

mod orders;
mod stepwise;

use super::lock::LongLock;
use super::part::Part;
use super::policy::{Choice, Ledger, MOST_OWN, Policy, Specialize, break_even};
use super::recent::Recent;
use super::variants::{Site, Variants, alignments};
use crate::api::job::{self, Job};
use crate::api::tunings::Tunings;
use crate::api::{Error, error, source};
use einsmith_compiler::Cap;
use einsmith_compiler::expression::Precision;
use einsmith_compiler::general::{Form, General, Itinerary, Launch};
use einsmith_compiler::network::Network;
use einsmith_compiler::order::Path;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{ArgumentLayout, Composition, Executable, Problem};
use itertools::Itertools;
use orders::Searched;
pub(super) use orders::first_within;
use std::collections::HashMap;
use std::sync::Arc;
use stepwise::Memory;
pub(super) use stepwise::Stepwise;

/// General kernels may take one part in so many of the free memory. A network's own kernel often needs none.
const SHARE_OF_FREE: u64 = 4;

/// A kernel keeps the tunings that it was made with, so a file that changes has several states in use.
const MOST_TUNINGS: usize = 8;

pub(crate) struct Einsums {
    pub(super) site: Site,
    general: General,
    forms: Mutex<HashMap<Form, Executable>>,
    own: Recent<(Network, Precision), Arc<Own>, MOST_OWN>,
    /// The einsums of each state of the tuning file, by its address, which the entry keeps from being reused.
    tuned: Recent<usize, (Arc<Tunings>, Arc<Tuned>), MOST_TUNINGS>,
    ledger: Ledger<Network>,
    compiling: LongLock,
    searched: Searched,
    memory: Memory,
}

type Tuned = HashMap<Network, Arc<Own>>;

/// The contraction that computes one network, and its problem.
struct Own {
    variants: Arc<Variants>,
    problem: Problem,
    /// The parameter behind each tensor of the network.
    parameters: Vec<usize>,
}

/// One call of an einsum.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    /// It has the einsum's signature, and no code.
    pub shell: &'a Executable,
    pub problem: &'a Problem,
    pub policy: Policy,
    pub tunings: &'a Arc<Tunings>,
    pub precision: Precision,
    /// The order that the user has asked for.
    pub path: Option<&'a Path>,
    /// The einsum as it was written.
    pub written: &'a dyn Fn() -> Result<Arc<Variants>, Error>,
}

impl Einsums {
    pub(crate) fn new(site: Site) -> Einsums {
        let general = General::new(site.destination.target, site.destination.units);
        let (forms, own, tuned, compiling, searched, memory) = Default::default();
        Einsums { site, general, forms, own, tuned, ledger: Ledger::new(), compiling, searched, memory }
    }

    /// How many kernels are loaded.
    pub(super) fn count(&self) -> usize {
        let of_tuned = |tuned: &Tuned| {
            tuned.values().map(|own| &own.variants).unique_by(|it| Arc::as_ptr(it)).map(|it| it.count()).sum()
        };
        let of_forms = self.forms.lock().len();
        of_forms + self.tuned.sum(|_, (_, tuned)| of_tuned(tuned)) + self.own.sum(|_, own| own.variants.count())
    }

    /// The code for a problem whose result is not empty.
    pub(super) fn choose(&self, request: Request) -> Result<Choice, Error> {
        let Request { shell, problem, policy, tunings, precision, path, written } = request;
        let network = Network::written(shell.signature(), problem);
        let is_stepwise = path.is_some() || network.is_many();
        if is_stepwise && !network.extents.contains(&0) {
            return self.in_steps(request, network);
        } else if !is_stepwise && precision != Precision::default() {
            // The kernels that einsums share lose nothing.
            return written()?.choose(problem, policy);
        }
        let ((network, parameters), given) = (network.canonical(), alignments(problem));
        let alignments = parameters.iter().map(|&position| given[position]).collect_vec();
        let compose = |part: Part| {
            let mut composition = Composition::new(shell.clone(), problem)?;
            // SAFETY: problems with one network cover the same elements of each tensor.
            unsafe {
                part.append_to(&mut composition, &parameters.iter().copied().map(Storage::Parameter).collect_vec())
            };
            composition.finish()
        };
        let tuned = self.tuned(tunings).and_then(|tuned| tuned.get(&network).cloned());
        let known = tuned.or_else(|| self.own.get(&(network.clone(), Precision::default())));
        if !policy.is_at_once(|| known.is_some())
            && let Some(itinerary) = self.itinerary(&network, &alignments)?
        {
            let (target, products) = (self.site.destination.target, network.operands().len().max(2) - 1);
            let is_auto = policy.specialize == Specialize::Auto;
            let calls = break_even(target, products, itinerary.seconds);
            let account = is_auto.then(|| self.ledger.admit(&network, calls)).flatten();
            let fits = |bytes: u64| match policy.max_workspace {
                Some(most) => bytes <= most,
                None => bytes <= Cap::ALWAYS_FREE || bytes <= self.site.device.free_bytes() / SHARE_OF_FREE,
            };
            if (account.is_some() || !is_auto) && fits(itinerary.temporaries.iter().max().map_or(0, |&it| it as u64)) {
                let binding = compose(self.general_part(itinerary)?)?;
                if fits(binding.workspace_bytes() as u64) {
                    return Ok(Choice { binding, account });
                }
            }
        }
        self.ledger.close(&network);
        let own = match known {
            Some(own) => own,
            // Schedules name the indices, so those of nearby problems suit only the spelling that was tuned.
            None if !is_stepwise && tunings.len() > 0 && !written()?.tuned().is_empty() => {
                return written()?.own(problem, policy).map(Choice::lasting);
            }
            None => self.specialise(network, Precision::default(), policy)?,
        };
        Ok(Choice::lasting(compose(own.part(&alignments, policy)?)?))
    }

    /// How general kernels would compute `network`, if they can.
    fn itinerary(&self, network: &Network, alignments: &[u32]) -> Result<Option<Itinerary>, Error> {
        error::contain(|| Ok(self.general.plan(network, alignments)))
    }

    fn general_part(&self, Itinerary { launches, temporaries, .. }: Itinerary) -> Result<Part, Error> {
        let bind = |launch: Launch| Ok::<_, Error>((self.form(launch.form)?.bind(&launch.problem)?, launch.tensors));
        Ok(Part { launches: launches.into_iter().map(bind).try_collect()?, temporaries })
    }

    fn form(&self, form: Form) -> Result<Executable, Error> {
        let find = || self.forms.lock().get(&form).cloned();
        if let Some(executable) = find() {
            return Ok(executable);
        }
        let _guard = self.compiling.lock()?;
        if let Some(executable) = find() {
            return Ok(executable);
        }
        let items = job::parse_schedule("a general kernel", &self.general.schedule(&form).to_string())?;
        let job =
            Job::new(&source::einsum(&form.signature(), Precision::default())?, &self.site.destination, form.guide());
        let job = job.assuming(self.general.facts(&form));
        let (executable, _) = match self.site.compile(job.clone().scheduled(Some(&items))) {
            // The items are written for all targets and types, and the planner has the last word on each.
            Err(Error::Schedule(_)) => self.site.compile(job),
            compiled => compiled,
        }?;
        self.forms.lock().insert(form, executable.clone());
        Ok(executable)
    }

    fn specialise(&self, network: Network, precision: Precision, policy: Policy) -> Result<Arc<Own>, Error> {
        let key @ (network, _) = &(network, precision);
        if let Some(known) = self.own.get(key) {
            return Ok(known);
        }
        let program = source::einsum(&network.signature(), precision)?;
        let variants = Variants::new(program, self.site.clone(), None, &Tunings::default());
        let (problem, parameters) = (network.problem(), (0..network.tensors.len()).collect());
        let own = self.own.get_or_put(key.clone(), Arc::new(Own { variants: variants.into(), problem, parameters }));
        if policy.may_unload() {
            self.own.trim();
            self.tuned.trim();
        }
        Ok(own)
    }

    /// The tuned problems of einsums, under whatever labels they were tuned.
    fn tuned(&self, tunings: &Arc<Tunings>) -> Option<Arc<Tuned>> {
        (tunings.len() > 0).then_some(())?;
        let address = Arc::as_ptr(tunings) as usize;
        if let Some((_, tuned)) = self.tuned.get(&address) {
            return Some(tuned);
        }
        let mut tuned = Tuned::new();
        for program in tunings.einsums(&self.site.destination) {
            let variants = Arc::new(Variants::new(program, self.site.clone(), None, tunings));
            for problem in variants.tuned().iter().filter(|problem| !problem.extents.contains(&0)) {
                let (network, parameters) = Network::of(variants.signature(), problem);
                let own = || Arc::new(Own { variants: Arc::clone(&variants), problem: problem.clone(), parameters });
                tuned.entry(network).or_insert_with(own);
            }
        }
        Some(self.tuned.get_or_put(address, (Arc::clone(tunings), tuned.into())).1)
    }
}

impl Own {
    /// Its launches, for tensors of the network that have these `alignments`.
    fn part(&self, alignments: &[u32], policy: Policy) -> Result<Part, Error> {
        let (mut problem, mut tensors) = (self.problem.clone(), vec![Storage::Parameter(0); alignments.len()]);
        for (tensor, &position) in self.parameters.iter().enumerate() {
            tensors[position] = Storage::Parameter(tensor);
            if let ArgumentLayout::Tensor { alignment, .. } = &mut problem.arguments[position] {
                *alignment = alignments[tensor];
            }
        }
        Ok(Part { launches: vec![(self.variants.own(&problem, policy)?, tensors)], temporaries: Vec::new() })
    }
}
