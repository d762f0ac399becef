//! Divides a program into kernels.

use super::chains;
use super::items::Items;
use super::judge::CostJudge;
use crate::contraction::Sequence;
use crate::contraction::fusion::{self, Fused};
use crate::expression::Tensor;
use crate::plan::PlanError;
use crate::schedule::{Schedule, Schedules};
use crate::setting::Setting;
use itertools::{Itertools, iproduct};
use std::collections::BTreeMap;
use std::sync::Arc;

pub use super::items::costliest;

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

/// The kernels of `sequence` under `schedules`.
pub fn divide(setting: &Setting, sequence: &Sequence, schedules: &Schedules) -> Result<Division, PlanError> {
    let mut judge =
        CostJudge::new(setting, &sequence.contractions, Items::new(setting, &sequence.contractions, schedules)?);
    let (chains, declined) = chains::find(setting, sequence, &mut judge);
    let (kernels, temporaries) = fusion::fuse(setting, sequence, chains, &mut judge);
    // A chain is the last resort, so its reason says the most.
    for ((statement, why), kernel) in iproduct!(&declined, &kernels) {
        judge.refusals.insert((*statement, kernel.statements[0]), why.clone());
    }
    for (&last, included) in &judge.items.included {
        let kernel = kernels.iter().find(|kernel| kernel.statements[0] == last);
        if let Some(&left) =
            included.iter().find(|statement| kernel.is_none_or(|kernel| !kernel.statements.contains(statement)))
        {
            let why = judge.refusals.get(&(left, last)).map_or("the two share nothing", String::as_str);
            let reason =
                format!("`{}` cannot join the kernel of `{}`: {why}", judge.items.name(left), judge.items.name(last));
            return Err(PlanError::refused("include", reason).in_statement(judge.items.name(last)));
        }
    }
    let own = kernels.iter().position(|kernel| kernel.statements[0] == judge.items.unnamed);
    let main = own.or_else(|| kernels.iter().rposition(|kernel| kernel.statements.contains(&judge.items.costliest)));
    let unit = |fused: Fused| {
        let chosen = judge.take_schedule(&fused.statements);
        Unit { given: judge.items.given(&fused.statements), chosen, fused }
    };
    let units = kernels.into_iter().map(unit).collect_vec();
    Ok(Division { main: main.unwrap_or(units.len() - 1), units, temporaries, refusals: judge.refusals })
}
