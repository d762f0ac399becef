//! The winners of a run as a contraction of a kernel library.

use super::benchmark::{Benchmark, Winner};
use einsmith_compiler::facts::Facts;
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::{Condition, Manifest, Variant};
use itertools::Itertools;

/// The fastest winner of one size.
#[derive(Clone, Copy)]
pub struct Best<'a> {
    pub benchmark: &'a Benchmark<'a>,
    pub case: usize,
    pub winner: &'a Winner,
}

/// Each size of groups that share a contraction, with the fastest winner that any of them has for it.
pub fn winners<'a>(benchmarks: &[&'a Benchmark<'a>]) -> Vec<Best<'a>> {
    let all = benchmarks.iter().flat_map(|&benchmark| {
        let winners = benchmark.winners.iter().enumerate();
        winners.filter_map(move |(case, winner)| Some(Best { benchmark, case, winner: winner.as_ref()? }))
    });
    let fastest_first = all.enumerate().sorted_by(|(_, a), (_, b)| a.winner.seconds.total_cmp(&b.winner.seconds));
    let fastest = fastest_first.unique_by(|(_, best)| &best.benchmark.sweep.cases[best.case].size);
    fastest.sorted_by_key(|(position, _)| *position).map(|(_, best)| best).collect()
}

/// A benchmarked size runs its winner; a like size, the winner of a large one; and any other call, a general kernel.
pub fn manifest(name: &str, benchmarks: &[&Benchmark]) -> miette::Result<Option<Manifest>> {
    let mut winners = winners(benchmarks);
    winners.sort_by(|a, b| b.winner.seconds.total_cmp(&a.winner.seconds));
    let Some(&Best { benchmark: Benchmark { sweep, .. }, case, .. }) = winners.first() else { return Ok(None) };
    let job = sweep.job(&sweep.cases[case]).assuming(Facts::default());
    let general = job.compile_candidate(&Schedules::default())?.variant;

    let broad =
        winners.iter().map(|best| &best.winner.kernel.variant).unique_by(|variant| &variant.guard).collect_vec();
    let exact = winners.iter().filter_map(|Best { benchmark, case, winner }| {
        let (problem, variant) = (&benchmark.sweep.cases[*case].problem, &winner.kernel.variant);
        let chosen = broad.iter().find(|other| other.accepts(problem, sweep.destination.units));
        let extents = problem.extents.iter().enumerate().map(|(at, &n)| Condition::Within(HostExpr::Extent(at), n, n));
        (chosen != Some(&variant))
            .then(|| Variant { guard: extents.chain(variant.guard.clone()).collect(), ..variant.clone() })
    });
    let variants = exact.chain(broad.iter().copied().cloned()).chain([general]).collect();
    let mut manifest = job.manifest(variants);
    manifest.signature.name = name.into();
    Ok(Some(manifest))
}
