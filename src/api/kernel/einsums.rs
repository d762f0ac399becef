//! The code that all einsums of one compiler share: the general kernels, and one kernel for each network that has earned it.

use super::lock::LongLock;
use super::policy::{Choice, Ledger, MOST_OWN, Policy, Specialize, break_even};
use super::recent::Recent;
use super::variants::{Site, Variants, alignments};
use crate::api::job::{self, Job};
use crate::api::tunings::Tunings;
use crate::api::{Error, error, source};
use einsmith_compiler::Cap;
use einsmith_compiler::general::{Form, General, Itinerary};
use einsmith_compiler::network::Network;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{ArgumentLayout, Binding, Composition, Executable, Problem};
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;

/// General kernels may take one part in so many of the free memory. A network's own kernel often needs none.
const SHARE_OF_FREE: u64 = 4;

/// A kernel keeps the tunings that it was made with, so a file that changes has several states in use.
const MOST_TUNINGS: usize = 8;

pub(crate) struct Einsums {
    pub(super) site: Site,
    general: General,
    forms: Mutex<HashMap<Form, Executable>>,
    own: Recent<Network, Arc<Own>, MOST_OWN>,
    /// The einsums of each state of the tuning file, by its address, which the entry keeps from being reused.
    tuned: Recent<usize, (Arc<Tunings>, Arc<Tuned>), MOST_TUNINGS>,
    ledger: Ledger<Network>,
    compiling: LongLock,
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
pub(super) struct Request<'a> {
    /// It has the einsum's signature, and no code.
    pub shell: &'a Executable,
    pub problem: &'a Problem,
    pub policy: Policy,
    pub tunings: &'a Arc<Tunings>,
    /// The einsum as it was written.
    pub written: &'a dyn Fn() -> Result<Arc<Variants>, Error>,
}

impl Einsums {
    pub(crate) fn new(site: Site) -> Einsums {
        let general = General::new(site.destination.target, site.destination.units);
        let (forms, own, tuned, compiling) = Default::default();
        Einsums { site, general, forms, own, tuned, ledger: Ledger::new(), compiling }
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
        let Request { shell, problem, policy, tunings, written } = request;
        let start = || Composition::new(shell.clone(), problem);
        let (composition, (network, parameters)) = (start()?, Network::of(shell.signature(), problem));
        let given = alignments(problem);
        let alignments = parameters.iter().map(|&position| given[position]).collect_vec();
        let known =
            self.tuned(tunings).and_then(|tuned| tuned.get(&network).cloned()).or_else(|| self.own.get(&network));
        if !policy.is_at_once(|| known.is_some())
            && let Some(itinerary) = error::contain(|| Ok::<_, Error>(self.general.plan(&network, &alignments)))?
        {
            let (target, products) = (self.site.destination.target, network.operands().len().max(2) - 1);
            let is_auto = policy.specialize == Specialize::Auto;
            let calls = break_even(target, products, itinerary.seconds);
            let account = is_auto.then(|| self.ledger.admit(&network, calls)).flatten();
            if (account.is_some() || !is_auto)
                && let Some(binding) = self.follow(itinerary, composition, &parameters, policy)?
            {
                return Ok(Choice { binding, account });
            }
        }
        self.ledger.close(&network);
        let own = match known {
            Some(own) => own,
            // Schedules name the indices, so those of nearby problems suit only the spelling that was tuned.
            None if tunings.len() > 0 && !written()?.tuned().is_empty() => {
                return written()?.own(problem, policy).map(Choice::lasting);
            }
            None => self.specialise(network, policy)?,
        };
        let (mut problem, mut tensors) = (own.problem.clone(), vec![Storage::Parameter(0); parameters.len()]);
        for (tensor, &position) in own.parameters.iter().enumerate() {
            tensors[position] = Storage::Parameter(parameters[tensor]);
            if let ArgumentLayout::Tensor { alignment, .. } = &mut problem.arguments[position] {
                *alignment = alignments[tensor];
            }
        }
        let mut composition = start()?;
        // SAFETY: problems with one network cover the same elements of each tensor.
        unsafe { composition.push(own.variants.own(&problem, policy)?, tensors) };
        Ok(Choice::lasting(composition.finish()?))
    }

    /// The launches of `itinerary`, unless they need too much memory.
    fn follow(
        &self,
        Itinerary { launches, temporaries, .. }: Itinerary,
        mut composition: Composition,
        parameters: &[usize],
        policy: Policy,
    ) -> Result<Option<Binding>, Error> {
        let fits = |bytes: u64| match policy.max_workspace {
            Some(most) => bytes <= most,
            None => bytes <= Cap::ALWAYS_FREE || bytes <= self.site.device.free_bytes() / SHARE_OF_FREE,
        };
        if !fits(temporaries.iter().fold(0, |most, &bytes| most.max(bytes as u64))) {
            return Ok(None);
        }
        temporaries.into_iter().for_each(|bytes| composition.temporary(bytes));
        for mut launch in launches {
            for storage in &mut launch.tensors {
                if let Storage::Parameter(tensor) = storage {
                    *tensor = parameters[*tensor];
                }
            }
            // SAFETY: an itinerary stays within the network's tensors and its own temporaries.
            unsafe { composition.push(self.form(launch.form)?.bind(&launch.problem)?, launch.tensors) };
        }
        Ok(Some(composition.finish()?).filter(|binding| fits(binding.workspace_bytes() as u64)))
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
        let job = Job::new(&source::einsum(&form.signature())?, &self.site.destination, form.guide());
        let job = job.assuming(self.general.facts(&form));
        let (executable, _) = match self.site.compile(job.clone().scheduled(Some(&items))) {
            // The items are written for all targets and types, and the planner has the last word on each.
            Err(Error::Schedule(_)) => self.site.compile(job),
            compiled => compiled,
        }?;
        self.forms.lock().insert(form, executable.clone());
        Ok(executable)
    }

    fn specialise(&self, network: Network, policy: Policy) -> Result<Arc<Own>, Error> {
        let variants =
            Variants::new(source::einsum(&network.signature())?, self.site.clone(), None, &Tunings::default());
        let (problem, parameters) = (network.problem(), (0..network.tensors.len()).collect());
        let own = self.own.get_or_put(network, Arc::new(Own { variants: variants.into(), problem, parameters }));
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
