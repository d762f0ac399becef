//! Weighs each fusion that the rules offer: the schedules decide, and else the cost model.

use super::items::Items;
use super::statement::best_schedule;
use crate::contraction::Contraction;
use crate::contraction::fusion::{Judge, Offer};
use crate::plan::PlanError;
use crate::schedule::Schedule;
use crate::search::Search;
use crate::setting::Setting;
use crate::target::Backend;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

/// A fused kernel may be estimated at this many times its parts. Estimates err by about as much, and fusing
/// saves memory and the host's time.
const TOLERANCE: f64 = 1.08;
/// Offers are weighed by a quick search. One that misses by less than this factor gets the full one too.
const NEAR_MISS: f64 = 1.5;
/// A kernel weighs no more statements after declining this many, since each costs a search.
const MOST_DECLINED: usize = 3;

struct Estimate {
    seconds: f64,
    /// The schedule, unless the search was quicker than the one that the kernel is due.
    schedule: Option<Schedule>,
}

pub struct CostJudge<'a> {
    setting: &'a Setting,
    statements: &'a [Contraction],
    pub items: Items<'a>,
    /// For each list of statements that has been weighed as a kernel, what the search found.
    estimates: HashMap<Vec<usize>, Result<Estimate, PlanError>>,
    declined: HashMap<usize, usize>,
    /// Why a statement was not fused into the kernel of another, by the positions of the two.
    pub refusals: BTreeMap<(usize, usize), String>,
}

impl<'a> CostJudge<'a> {
    pub fn new(setting: &'a Setting, statements: &'a [Contraction], items: Items<'a>) -> CostJudge<'a> {
        CostJudge {
            setting,
            statements,
            items,
            estimates: HashMap::new(),
            declined: HashMap::new(),
            refusals: BTreeMap::new(),
        }
    }

    /// The schedule that a search has found for the kernel of `statements`, if one has.
    pub fn take_schedule(&mut self, statements: &[usize]) -> Option<Schedule> {
        self.estimates.remove(statements)?.ok()?.schedule
    }

    fn search(&self, statements: &[usize], contraction: &Contraction, is_quick: bool) -> Result<Estimate, PlanError> {
        let (given, contraction) = (&self.items.given(statements), &contraction.closed());
        let search = Search { is_quick, ..Search::new(self.setting, contraction, given, self.statements.len()) };
        let (schedule, seconds) = best_schedule(search)?;
        Ok(Estimate {
            seconds,
            schedule: (!is_quick || contraction.is_chain() || contraction.reduction_count() < 2).then_some(schedule),
        })
    }

    /// The estimate for the kernel of `statements`, of which it has to be known whether it is within `limit`.
    pub fn seconds(&mut self, statements: &[usize], contraction: &Contraction, limit: f64) -> Result<f64, PlanError> {
        let mut known = self.estimates.remove(statements).unwrap_or_else(|| self.search(statements, contraction, true));
        if let Ok(Estimate { seconds, schedule: None }) = known
            && (limit..limit * NEAR_MISS).contains(&seconds)
        {
            known = self.search(statements, contraction, false);
        }
        let seconds = known.as_ref().map(|estimate| estimate.seconds).map_err(PlanError::clone);
        self.estimates.insert(statements.to_vec(), known);
        seconds
    }

    fn weigh(&mut self, offer: &Offer) -> Result<(), String> {
        let (fused, last) = (offer.fused?, offer.kernel.statements[0]);
        let together = offer.kernel.statements.iter().copied().chain([offer.statement]).unique().collect_vec();
        // Inlining a statement once more changes the kernel, but not its list of statements.
        let stale = self.estimates.remove(&together);
        // One reduction always has a plan. Several may no longer suit one tile.
        let is_sure =
            offer.is_pure_gain && self.items.given(&together) == Schedule::default() && fused.reduction_count() < 2;
        if self.items.included.contains_key(&last) || is_sure {
            return Ok(());
        }
        let verdict = self.compare(offer, &together, fused);
        if verdict.is_err() {
            self.estimates.remove(&together);
            self.estimates.extend(stale.map(|stale| (together, stale)));
        }
        verdict
    }

    fn compare(&mut self, offer: &Offer, together: &[usize], fused: &Contraction) -> Result<(), String> {
        if self.items.follow(offer.statement) && offer.takers > 1 {
            return Err("it has a schedule, and another kernel reads it".to_owned());
        }
        let declined = self.declined.get(&together[0]).copied().unwrap_or(0);
        if declined >= MOST_DECLINED && !offer.is_pure_gain {
            return Err(format!("{declined} other statements were weighed first"));
        }
        let target = self.setting.target;
        self.seconds(together, fused, f64::INFINITY).map_err(|error| error.reason().to_owned())?;
        // A GPU that exists only in the simulator has no speed to lose.
        if offer.is_pure_gain
            || offer.kernel.statements.contains(&offer.statement)
            || target.backend == Backend::Simulated
        {
            return Ok(());
        }
        let repeated =
            offer.repeated_work / (f64::from(self.setting.units * target.speeds.f32_rate) * target.speeds.clock);
        let statement = &self.statements[offer.statement];
        let mut alone = |statements: &[usize], contraction| {
            self.seconds(statements, contraction, f64::INFINITY).unwrap_or(f64::INFINITY)
        };
        let apart = alone(&offer.kernel.statements, &offer.kernel.contraction)
            + alone(&[offer.statement], statement) / offer.takers as f64;
        let limit = apart * TOLERANCE - repeated;
        let seconds = self.seconds(together, fused, limit).map_err(|error| error.reason().to_owned())?;
        if seconds <= limit {
            return Ok(());
        }
        self.declined.insert(together[0], declined + 1);
        let [together, apart] = [seconds + repeated, apart].map(crate::units::seconds);
        Err(format!("the kernels would take about {together} together, and {apart} apart"))
    }
}

impl Judge for CostJudge<'_> {
    fn allows(&self, kernel: usize, statement: usize) -> bool {
        self.items.allows(kernel, statement)
    }

    fn insists(&self, kernel: usize) -> bool {
        self.items.included.contains_key(&kernel)
    }

    fn is_kept(&self, statement: usize) -> bool {
        self.items.is_kept(statement)
    }

    fn is_addressed(&self, statement: usize) -> bool {
        self.items.is_addressed(statement)
    }

    fn accepts(&mut self, offer: Offer) -> bool {
        let key = (offer.statement, offer.kernel.statements[0]);
        match self.weigh(&offer) {
            Ok(()) => _ = self.refusals.remove(&key),
            Err(why) => _ = self.refusals.insert(key, why),
        }
        !self.refusals.contains_key(&key)
    }
}
