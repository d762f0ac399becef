//! Searches for a contraction after [`ragged`] has rewritten it, and adds the launches that make its tables.

use crate::expression::ragged::Groups;
use crate::plan::{PlanError, require};
use crate::ragged::{self, Rewritten};
use crate::schedule::{Schedule, SplitK};
use crate::search::Search;
use crate::target::Backend;
use crate::tile::table::{TableJob, TableKernel};

/// The seconds of one launch that makes a table, and those that it takes for each point that it sorts.
const GPU_TABLE: [f64; 2] = [2.5e-6, 2e-11];
const CPU_TABLE: [f64; 2] = [1e-6, 3e-9];

/// What `find` makes of `search` after rewriting, and what that came to. `find` is given no contraction twice.
pub fn searched<T>(
    search: Search,
    find: impl Fn(Search) -> Result<T, PlanError>,
) -> Result<(T, Option<Rewritten>), PlanError> {
    let Some(rewritten) = ragged::rewrite(search.setting, search.contraction, search.first_temporary) else {
        return Ok((find(search)?, None));
    };
    let Rewritten { setting, contraction, tables, .. } = &rewritten;
    let first_temporary = search.first_temporary + tables.len();
    match items(&rewritten, search.given)
        .and_then(|given| find(Search { setting, contraction, given: &given, first_temporary, ..search }))
    {
        Ok(found) => Ok((found, Some(rewritten))),
        // A schedule may have been written for a `select` as a mask, which it still can be.
        Err(_) if !ragged::asks_for_rewriting(search.contraction) => Ok((find(search)?, None)),
        Err(refusal) => Err(refusal),
    }
}

/// The `given` items, and those that the ragged indices need.
fn items(
    Rewritten { setting, contraction, tile, order, .. }: &Rewritten,
    given: &Schedule,
) -> Result<Schedule, PlanError> {
    let mut items = given.clone();
    let followed = setting.ragged.ranges.iter().flat_map(|range| &range.followed);
    for name in followed.map(|&index| &contraction.indices[index].name) {
        for (item, sizes) in [("tile", &given.tile), ("micro", &given.micro)] {
            let is_one = sizes.iter().all(|(own, size)| own != name || *size == 1);
            require!(is_one, item, "each value of `{name}` has a range of its own, so it must be 1");
        }
        items.tile.extend(items.tile.iter().all(|(own, _)| own != name).then(|| (name.clone(), 1)));
    }
    for narrow in tile {
        items.tile.extend(items.tile.iter().all(|(own, _)| *own != narrow.0).then(|| narrow.clone()));
    }
    if items.order.is_empty() {
        items.order.clone_from(order);
    }
    if setting.target.backend == Backend::Host && !setting.ragged.is_empty() {
        let ways = items.split_k.get_or_insert(SplitK { ways: 1, ..SplitK::default() }).ways;
        require!(ways == 1, "split_k", "on a CPU the parts of a sum cannot depend on the data");
    }
    Ok(items)
}

/// What makes the tables of `rewritten`, where `rows` gives those that a tile of its groups covers.
pub fn jobs(rewritten: &Rewritten, rows: impl Fn(&Groups) -> u32) -> Vec<TableJob> {
    let list = rewritten.setting.ragged.groups.iter().map(|groups| TableJob::List(groups.clone(), rows(groups)));
    rewritten.sorts.iter().flat_map(TableJob::of).chain(list).collect()
}

/// Those launches, for the kernel called `name`.
pub fn kernels(rewritten: &Rewritten, jobs: Vec<TableJob>, name: &str) -> Vec<TableKernel> {
    let setting = &rewritten.setting;
    let kernel = |(number, job)| {
        let (signature, facts) = (setting.signature.clone(), setting.facts.clone());
        TableKernel { name: format!("{name}_table{number}"), target: setting.target, signature, facts, job }
    };
    jobs.into_iter().enumerate().map(kernel).collect()
}

/// Their estimated seconds.
pub fn seconds(rewritten: Option<&Rewritten>) -> f64 {
    let Some(rewritten @ Rewritten { setting, .. }) = rewritten else { return 0.0 };
    let [launch, each] = if setting.target.backend == Backend::Host { CPU_TABLE } else { GPU_TABLE };
    let points = |job: &TableJob| match job {
        TableJob::Sort(sort) | TableJob::Count(sort, _) | TableJob::Place(sort, _) => {
            setting.typical(&sort.points()) as f64
        }
        TableJob::Starts(_) | TableJob::List(..) => 0.0,
    };
    let is_needed = |job: &&TableJob| match job {
        TableJob::Count(sort, pass) | TableJob::Place(sort, pass) => setting.typical(&sort.needs(*pass)) > 0,
        _ => true,
    };
    jobs(rewritten, |_| 1).iter().filter(is_needed).map(|job| launch + each * points(job)).sum()
}
