//! What the schedules say of a program's kernels: which statements each computes, and which items it obeys.

use crate::contraction::Contraction;
use crate::plan::{PlanError, find};
use crate::schedule::{Schedule, Schedules};
use crate::setting::Setting;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The position of the statement that items without `for` address.
pub fn costliest(setting: &Setting, statements: &[Contraction]) -> usize {
    let terms =
        |statement: &Contraction| setting.volume(&statement.indices) * if statement.reduces() { 2.0 } else { 1.0 };
    statements.iter().map(terms).position_max_by(f64::total_cmp).unwrap_or(0)
}

/// Schedules, with their names resolved to the positions of statements.
pub struct Items<'a> {
    statements: &'a [Contraction],
    pub costliest: usize,
    /// The last statement of the kernel that items without `for` address.
    pub unnamed: usize,
    /// The items of each kernel that has some, by its last statement, without those about fusion.
    own: HashMap<usize, Schedule>,
    /// The statements of each kernel that has an `include`, by the last of them.
    pub included: BTreeMap<usize, BTreeSet<usize>>,
    /// Those of `keep`.
    kept: BTreeSet<usize>,
}

impl<'a> Items<'a> {
    pub fn new(
        setting: &'a Setting,
        statements: &'a [Contraction],
        schedules: &Schedules,
    ) -> Result<Items<'a>, PlanError> {
        let costliest = costliest(setting, statements);
        let mut items = Items {
            statements,
            costliest,
            unnamed: costliest,
            own: HashMap::new(),
            included: BTreeMap::new(),
            kept: BTreeSet::new(),
        };
        schedules.0.iter().try_for_each(|(name, schedule)| items.read(name.as_deref(), schedule))?;
        items.follow_into_included()?;
        let mut included =
            items.included.iter().flat_map(|(last, all)| all.iter().filter(move |statement| *statement != last));
        match included.find(|statement| items.kept.contains(statement)) {
            Some(&both) => {
                Err(PlanError::refused("keep", format!("`{}` is included in another kernel", items.name(both))))
            }
            None => Ok(items),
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
        if self.own.insert(last, items).is_some() {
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
        let Some(last) = taker.map(|(last, _)| *last).filter(|_| self.follow(self.costliest)) else {
            return Ok(());
        };
        let items = self.own.remove(&self.costliest).unwrap_or_default();
        self.unnamed = last;
        match self.own.insert(last, items).is_some_and(|own| own != Schedule::default()) {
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

    pub fn name(&self, statement: usize) -> &'a str {
        &self.statements[statement].name
    }

    /// Whether the items without `for` go with the costliest statement into whichever kernel takes it.
    pub fn follow(&self, statement: usize) -> bool {
        statement == self.costliest && self.own.contains_key(&statement) && !self.included.contains_key(&statement)
    }

    /// The items for the kernel of `statements`.
    pub fn given(&self, statements: &[usize]) -> Schedule {
        let follower = statements.iter().find(|&&statement| self.follow(statement));
        self.own.get(&statements[0]).or_else(|| self.own.get(follower?)).cloned().unwrap_or_default()
    }

    /// Whether the kernel that is named after the statement `kernel` may take `statement`.
    pub fn allows(&self, kernel: usize, statement: usize) -> bool {
        if let Some(included) = self.included.get(&kernel) {
            return included.contains(&statement);
        }
        let is_claimed = self.included.values().any(|included| included.contains(&statement));
        let can_follow = self.follow(statement) && !self.own.contains_key(&kernel);
        !is_claimed && !self.kept.contains(&statement) && (can_follow || !self.own.contains_key(&statement))
    }

    /// Whether the last of `statements` may take all the others of its own accord.
    pub fn may_be_one_kernel(&self, statements: &BTreeSet<usize>) -> bool {
        let Some(&last) = statements.last() else { return false };
        self.included.values().all(|included| !included.contains(&last))
            && statements.range(..last).all(|&statement| self.allows(last, statement))
    }

    /// Whether `statement` keeps a kernel of its own even if nothing reads its tensor.
    pub fn is_kept(&self, statement: usize) -> bool {
        self.kept.contains(&statement) || (self.own.contains_key(&statement) && !self.follow(statement))
    }

    /// Whether a schedule addresses `statement`.
    pub fn is_addressed(&self, statement: usize) -> bool {
        self.kept.contains(&statement) || self.own.contains_key(&statement)
    }
}
