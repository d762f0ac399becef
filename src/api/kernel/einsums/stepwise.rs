//! An einsum as a series of products, each of which is a shape of its own. Most are small, and never earn a kernel.

use super::orders::{MOST_NETWORKS, first_within};
use super::{Einsums, Request};
use crate::api::kernel::part::Part;
use crate::api::kernel::policy::{Account, Choice, Occasion, Policy, Specialize, break_even};
use crate::api::kernel::recent::Recent;
use crate::api::kernel::variants::{Variants, alignments};
use crate::api::tunings::Tunings;
use crate::api::{Error, source};
use einsmith_compiler::Cap;
use einsmith_compiler::expression::Precision;
use einsmith_compiler::network::{Network, Product, Step};
use einsmith_compiler::order::{Graph, Order, Path, Room};
use einsmith_compiler::program::Source;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Binding, Composition, Element, Kind};
use itertools::Itertools;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

/// The calls that are expected of a shape that gets its own kernels at once.
const MANY_CALLS: u64 = 30_000;
/// A network that has been planned makes at least so many times its calls before more of its products are compiled.
const GROWTH: u64 = 4;
/// How often the room for partial products shrinks by a quarter, where the kernels have needed more than was left.
const ATTEMPTS: usize = 6;

/// What is remembered of such einsums.
#[derive(Default)]
pub(super) struct Memory {
    stages: Recent<(Network, Option<Path>, Precision), Stage, MOST_NETWORKS>,
    /// By the types of a total and of its parts.
    adders: Mutex<HashMap<[Element; 2], Arc<Variants>>>,
}

/// The calls that decide which of a network's products have their own kernels, and those after which more will.
#[derive(Clone)]
struct Stage {
    calls: u64,
    next: u64,
    account: Arc<Account>,
}

/// One network that is being bound.
pub(in crate::api::kernel) struct Stepwise<'a> {
    pub einsums: &'a Einsums,
    pub request: Request<'a>,
    pub network: &'a Network,
    /// Its order within a room, or with no cap.
    pub order: &'a dyn Fn(Option<Room>) -> Result<Option<Arc<Order>>, Error>,
    /// A product gets its own kernel if so many calls of the network would pay for that.
    pub calls: u64,
}

/// Launches, and the calls at which a further product would earn its own kernel.
type Bound = (Binding, Option<u64>);

impl Einsums {
    pub(super) fn in_steps(&self, request: Request, network: Network) -> Result<Choice, Error> {
        let (Request { path, precision, policy, .. }, graph) = (request, network.graph());
        let order = &|room| self.order(&graph, path, room);
        let bind = |calls| Stepwise { einsums: self, request, network: &network, order, calls }.bind();
        match (policy.specialize, policy.occasion) {
            (Specialize::Never, _) => return Ok(Choice::lasting(bind(0)?.0)),
            (Specialize::Auto, Occasion::Call | Occasion::Hot) => {}
            _ => return Ok(Choice::lasting(bind(MANY_CALLS)?.0)),
        }
        let key = (network.clone(), path.cloned(), precision);
        let (calls, known) = match self.memory.stages.get(&key) {
            Some(Stage { next, account, .. }) if account.count() => (next, None),
            Some(Stage { calls, account, .. }) => (calls, Some(account)),
            None => (1, None),
        };
        let (binding, next) = bind(calls)?;
        let account = known.or_else(|| {
            let next = next?.max(calls.saturating_mul(GROWTH));
            let account = Arc::new(Account::new(next - calls));
            self.memory.stages.put(key, Stage { calls, next, account: Arc::clone(&account) });
            self.memory.stages.trim();
            Some(account)
        });
        Ok(Choice { binding, account })
    }

    /// The kernel that adds a part of `elements` to a total in place.
    fn adder(&self, types @ [total, part]: [Element; 2], elements: i64, policy: Policy) -> Result<Binding, Error> {
        let known = self.memory.adders.lock().get(&types).cloned();
        let variants = match known {
            Some(known) => known,
            None => {
                let plus = if total.kind() == Kind::Bool { "or" } else { "+" };
                let text = format!(
                    "contraction add(T: {total}[i], P: {part}[i]) -> U: {total}[i] {{ U[i] = T[i] {plus} P[i] }}"
                );
                let program = source::written(&Source::new("add", text))?;
                let new = Variants::new(program, self.site.clone(), None, &Tunings::default());
                Arc::clone(self.memory.adders.lock().entry(types).or_insert(new.into()))
            }
        };
        variants.own(&variants.signature().problem().size("i", elements)?.build()?, policy)
    }
}

impl Stepwise<'_> {
    /// The launches, within the cap or else the device's free memory.
    pub fn bind(&self) -> Result<Bound, Error> {
        let (graph, policy) = (self.network.graph(), self.request.policy);
        let whole = (self.order)(None)?.ok_or_else(|| Error::Internal("a network has no order".to_owned()))?;
        let unsliced = |most: u64| match whole.fits(&graph, self.network.room(most)) {
            true => self.follow(&whole, &|_| None, most),
            false => Ok(None),
        };
        // Asking the device takes longer than a small call.
        if let Some(bound) = unsliced(policy.max_workspace.unwrap_or(Cap::ALWAYS_FREE))? {
            return Ok(bound);
        }
        let cap = policy.cap(&*self.einsums.site.device);
        if let Some(bound) = if let Cap::Free(_) = cap { unsliced(cap.bytes())? } else { None } {
            return Ok(bound);
        }
        first_within(cap, |bytes| self.within(&graph, bytes))
    }

    fn within(&self, graph: &Graph, cap: u64) -> Result<Option<Bound>, Error> {
        for bytes in std::iter::successors(Some(cap), |bytes| Some(bytes / 4 * 3)).take(ATTEMPTS) {
            let Some(order) = (self.order)(Some(self.network.room(bytes)))? else { break };
            let held = order.held(graph, self.network.room(cap).element);
            // The gaps between temporaries are not known until all are laid out.
            for share in [0.75, 0.0] {
                let spare = |step: usize| Some((share * (cap as f64 - held.get(step).unwrap_or(&0.0))) as u64);
                if let Some(bound) = self.follow(&order, &spare, cap)? {
                    return Ok(Some(bound));
                }
            }
        }
        Ok(None)
    }

    /// The launches of `order`, if they need at `most` so many bytes. The kernels of each step may add its `spare` ones.
    fn follow(&self, order: &Order, spare: &dyn Fn(usize) -> Option<u64>, most: u64) -> Result<Option<Bound>, Error> {
        let Request { shell, problem, policy, .. } = self.request;
        let Some(all) = self.network.steps(order, &alignments(problem)) else { return Ok(None) };
        let products = all.steps.iter().filter_map(|step| if let Step::Product(it) = step { Some(it) } else { None });
        let alike = products.into_group_map_by(|product| (&product.network, &product.alignments));
        let (mut composition, mut parts, mut next) = (Composition::new(shell.clone(), problem)?, HashMap::new(), None);
        all.temporaries.iter().for_each(|&bytes| _ = composition.temporary(bytes));
        for step in &all.steps {
            match step {
                Step::Product(product) => {
                    let key = (&product.network, &product.alignments);
                    if let Entry::Vacant(entry) = parts.entry(key) {
                        let times = alike[&key].iter().map(|it| it.times).sum();
                        let spare = alike[&key].iter().filter_map(|it| spare(it.step)).min();
                        match self.part(product, times, spare, &mut next) {
                            Err(error) if error.is_of_the_cap() => return Ok(None),
                            part => entry.insert(part?),
                        };
                    }
                    // SAFETY: the steps keep each tensor within its memory.
                    unsafe { parts[&key].append_to(&mut composition, &product.tensors) };
                }
                &Step::Add(elements, [(of_total, total), (of_part, part)]) => {
                    let adder = self.einsums.adder([of_total, of_part], elements, policy)?;
                    // SAFETY: both are temporaries of that length.
                    unsafe { composition.push(adder, vec![total, part, total]) };
                }
                Step::Repeat(slices, advances) => composition.repeat(slices.clone(), advances.clone()),
                Step::End => composition.end(),
            }
        }
        Ok(Some((composition.finish()?, next)).filter(|(binding, _)| binding.workspace_bytes() as u64 <= most))
    }

    /// The launches of a `product` that runs so many `times` in a call. `next` falls to the calls that would earn it more.
    fn part(&self, product: &Product, times: f64, spare: Option<u64>, next: &mut Option<u64>) -> Result<Part, Error> {
        let (einsums, Product { network, alignments, .. }) = (self.einsums, product);
        let tuned = einsums.tuned(self.request.tunings).and_then(|tuned| tuned.get(network).cloned());
        let is_tuned = tuned.is_some() && self.request.policy.specialize != Specialize::Never;
        if !is_tuned && let Some(itinerary) = einsums.itinerary(network, alignments)? {
            let calls = break_even(einsums.site.destination.target, 1, itinerary.seconds * times);
            let fits = |bytes: u64| spare.is_none_or(|spare| bytes <= spare);
            if calls >= self.calls && fits(itinerary.temporaries.iter().sum::<i64>() as u64) {
                let part = einsums.general_part(itinerary)?;
                if fits(part.bytes()) {
                    *next = next.iter().copied().chain(calls.checked_add(1)).min();
                    return Ok(part);
                }
            }
        }
        let (mut precision, policy) = (self.request.precision, self.request.policy);
        // Partial products of narrow floats are kept in `f32` for its range, and `tf32` has their precision.
        precision.tf32 |= self.network.tensors.iter().all(|node| node.element.bytes() < 4);
        let own = tuned.map_or_else(|| einsums.specialise(network.clone(), precision, policy), Ok)?;
        own.part(alignments, Policy { max_workspace: Some(spare.unwrap_or(u64::MAX)), ..policy })
    }
}
