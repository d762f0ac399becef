//! Divides a program into kernels: the schedules and the cost model judge what is fused.

use super::statement::best_schedule;
use crate::contraction::fusion::{self, Fused, Judge, Offer};
use crate::contraction::{Contraction, Sequence};
use crate::expression::Tensor;
use crate::plan::{PlanError, find};
use crate::schedule::{Schedule, Schedules};
use crate::search::Search;
use crate::setting::Setting;
use crate::target::Backend;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// A fused kernel may be estimated at this many times its parts. Estimates err by about as much, and fusing
/// saves memory and the host's time.
const TOLERANCE: f64 = 1.08;
/// Offers are weighed by a quick search. One that misses by less than this factor gets the full one too.
const NEAR_MISS: f64 = 1.5;
/// A kernel weighs no more statements after declining this many, since each costs a search.
const MOST_DECLINED: usize = 3;

/// One kernel of a program.
#[derive(Clone, Debug)]
pub struct Unit {
    /// What it computes.
    pub fused: Fused,
    /// The items that it must obey.
    pub given: Schedule,
    /// The schedule that a search has already chosen for it, if one has.
    pub chosen: Option<Schedule>,
}

/// A program divided into kernels.
#[derive(Clone, Debug)]
pub struct Division {
    /// In the order in which they run.
    pub units: Vec<Unit>,
    /// The tensors between them.
    pub temporaries: Vec<Arc<Tensor>>,
    /// The one that computes the costliest statement.
    pub main: usize,
    /// Why a statement was not fused into the kernel of another, by the positions of the two.
    pub refusals: BTreeMap<(usize, usize), String>,
}

/// The position of the statement that items without `for` address.
pub fn costliest(setting: &Setting, statements: &[Contraction]) -> usize {
    let terms =
        |statement: &Contraction| setting.volume(&statement.indices) * if statement.reduces() { 2.0 } else { 1.0 };
    statements.iter().map(terms).position_max_by(f64::total_cmp).unwrap_or(0)
}

/// The kernels of `sequence` under `schedules`.
pub fn divide(setting: &Setting, sequence: &Sequence, schedules: &Schedules) -> Result<Division, PlanError> {
    let mut judge = CostJudge::new(setting, &sequence.contractions, schedules)?;
    let (kernels, temporaries) = fusion::fuse(setting, sequence, &mut judge);
    for (&last, included) in &judge.included {
        let kernel = kernels.iter().find(|kernel| kernel.statements[0] == last);
        if let Some(&left) =
            included.iter().find(|statement| kernel.is_none_or(|kernel| !kernel.statements.contains(statement)))
        {
            let why = judge.refusals.get(&(left, last)).map_or("the two share nothing", String::as_str);
            let reason = format!("`{}` cannot join the kernel of `{}`: {why}", judge.name(left), judge.name(last));
            return Err(PlanError::refused("include", reason).in_statement(judge.name(last)));
        }
    }
    let own = kernels.iter().position(|kernel| kernel.statements[0] == judge.unnamed);
    let main = own.or_else(|| kernels.iter().rposition(|kernel| kernel.statements.contains(&judge.costliest)));
    let unit = |fused: Fused| {
        let chosen = judge.estimates.remove(&fused.statements).and_then(|estimate| estimate.ok()?.schedule);
        Unit { given: judge.given(&fused.statements), chosen, fused }
    };
    let units = kernels.into_iter().map(unit).collect_vec();
    Ok(Division { main: main.unwrap_or(units.len() - 1), units, temporaries, refusals: judge.refusals })
}

struct Estimate {
    seconds: f64,
    /// The schedule, unless the search was quicker than the one that the kernel is due.
    schedule: Option<Schedule>,
}

struct CostJudge<'a> {
    setting: &'a Setting,
    statements: &'a [Contraction],
    costliest: usize,
    /// The last statement of the kernel that items without `for` address.
    unnamed: usize,
    /// The items of each kernel that has some, by its last statement, without those about fusion.
    items: HashMap<usize, Schedule>,
    /// The statements of each kernel that has an `include`, by the last of them.
    included: BTreeMap<usize, BTreeSet<usize>>,
    /// Those of `keep`.
    kept: BTreeSet<usize>,
    /// For each list of statements that has been weighed as a kernel, what the search found.
    estimates: HashMap<Vec<usize>, Result<Estimate, PlanError>>,
    declined: HashMap<usize, usize>,
    refusals: BTreeMap<(usize, usize), String>,
}

impl<'a> CostJudge<'a> {
    fn new(
        setting: &'a Setting,
        statements: &'a [Contraction],
        schedules: &Schedules,
    ) -> Result<CostJudge<'a>, PlanError> {
        let costliest = costliest(setting, statements);
        let mut judge = CostJudge {
            setting,
            statements,
            costliest,
            unnamed: costliest,
            items: HashMap::new(),
            included: BTreeMap::new(),
            kept: BTreeSet::new(),
            estimates: HashMap::new(),
            declined: HashMap::new(),
            refusals: BTreeMap::new(),
        };
        schedules.0.iter().try_for_each(|(name, schedule)| judge.read(name.as_deref(), schedule))?;
        judge.follow_into_included()?;
        let mut included =
            judge.included.iter().flat_map(|(last, all)| all.iter().filter(move |statement| *statement != last));
        match included.find(|statement| judge.kept.contains(statement)) {
            Some(&both) => {
                Err(PlanError::refused("keep", format!("`{}` is included in another kernel", judge.name(both))))
            }
            None => Ok(judge),
        }
    }

    /// Takes in the items for the statement `name`.
    fn read(&mut self, name: Option<&str>, schedule: &Schedule) -> Result<(), PlanError> {
        let names = self.statements.iter().map(|statement| statement.name.as_str());
        let addressed = name.map_or(Ok(self.costliest), |name| {
            find("for", "result", name, names.clone()).map_err(|error| error.in_statement(name))
        })?;
        let positions = |item, list: &[String]| -> Result<BTreeSet<usize>, PlanError> {
            let position = |name: &String| {
                find(item, "statement", name, names.clone())
                    .map_err(|error| error.in_statement(&self.statements[addressed].name))
            };
            list.iter().map(position).collect()
        };
        let (mut included, kept) = (positions("include", &schedule.include)?, positions("keep", &schedule.keep)?);
        self.kept.extend(kept);
        let items = schedule.without_fusion();
        if items == Schedule::default() && included.is_empty() {
            // That is how a kernel with nothing to choose is printed.
            self.kept
                .extend((name.is_some() && *schedule == items && addressed != self.costliest).then_some(addressed));
            return Ok(());
        }
        let last = included.last().map_or(addressed, |&last| last.max(addressed));
        if self.items.insert(last, items).is_some() {
            return Err(self.addressed_twice(last));
        }
        if !included.is_empty() {
            included.insert(addressed);
            self.included.insert(last, included);
        }
        if addressed == self.costliest {
            self.unnamed = last;
        }
        Ok(())
    }

    /// Gives the items without `for` to the kernel that another group has put the costliest statement in.
    fn follow_into_included(&mut self) -> Result<(), PlanError> {
        let taker = self.included.iter().find(|(last, all)| **last != self.costliest && all.contains(&self.costliest));
        let Some(last) = taker.map(|(last, _)| *last).filter(|_| self.items_follow(self.costliest)) else {
            return Ok(());
        };
        let items = self.items.remove(&self.costliest).unwrap_or_default();
        self.unnamed = last;
        match self.items.insert(last, items).is_some_and(|own| own != Schedule::default()) {
            true => Err(self.addressed_twice(last)),
            false => Ok(()),
        }
    }

    fn addressed_twice(&self, last: usize) -> PlanError {
        let reason = match last == self.costliest {
            true => {
                format!("`{}` is the costliest statement, so the items without `for` address it too", self.name(last))
            }
            false => format!("two groups of items address the kernel of `{}`", self.name(last)),
        };
        PlanError::refused("for", reason).help("give each item in one place").in_statement(self.name(last))
    }

    fn name(&self, statement: usize) -> &'a str {
        &self.statements[statement].name
    }

    /// Whether the items without `for` go with the costliest statement into whichever kernel takes it.
    fn items_follow(&self, statement: usize) -> bool {
        statement == self.costliest && self.items.contains_key(&statement) && !self.included.contains_key(&statement)
    }

    /// The items for the kernel of `statements`.
    fn given(&self, statements: &[usize]) -> Schedule {
        let follower = statements.iter().find(|&&statement| self.items_follow(statement));
        self.items.get(&statements[0]).or_else(|| self.items.get(follower?)).cloned().unwrap_or_default()
    }

    fn search(&self, statements: &[usize], contraction: &Contraction, is_quick: bool) -> Result<Estimate, PlanError> {
        let (given, contraction) = (&self.given(statements), &contraction.closed());
        let search = Search { is_quick, ..Search::new(self.setting, contraction, given, self.statements.len()) };
        let (schedule, seconds) = best_schedule(search)?;
        Ok(Estimate { seconds, schedule: (!is_quick || contraction.reduction_count() < 2).then_some(schedule) })
    }

    /// The estimate for the kernel of `statements`, of which it has to be known whether it is within `limit`.
    fn seconds(&mut self, statements: &[usize], contraction: &Contraction, limit: f64) -> Result<f64, PlanError> {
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
        let is_sure = offer.is_pure_gain && self.given(&together) == Schedule::default() && fused.reduction_count() < 2;
        if self.included.contains_key(&last) || is_sure {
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
        if self.items_follow(offer.statement) && offer.takers > 1 {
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
        Err(format!("the estimate is {:.1} us together, and {:.1} us apart", (seconds + repeated) * 1e6, apart * 1e6))
    }
}

impl Judge for CostJudge<'_> {
    fn allows(&self, kernel: usize, statement: usize) -> bool {
        if let Some(included) = self.included.get(&kernel) {
            return included.contains(&statement);
        }
        let is_claimed = self.included.values().any(|included| included.contains(&statement));
        let can_follow = self.items_follow(statement) && !self.items.contains_key(&kernel);
        !is_claimed && !self.kept.contains(&statement) && (can_follow || !self.items.contains_key(&statement))
    }

    fn insists(&self, kernel: usize) -> bool {
        self.included.contains_key(&kernel)
    }

    fn is_kept(&self, statement: usize) -> bool {
        self.kept.contains(&statement) || (self.items.contains_key(&statement) && !self.items_follow(statement))
    }

    fn is_addressed(&self, statement: usize) -> bool {
        self.kept.contains(&statement) || self.items.contains_key(&statement)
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
