//! The winners of a run as a contraction of a kernel library.

use super::benchmark::{Benchmark, Winner};
use einsmith_compiler::facts::Facts;
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::{Condition, Manifest, Variant};
use itertools::Itertools;

/// Each size of groups that share a contraction, with the fastest winner that any of them has for it.
pub fn winners<'a>(benchmarks: &[&'a Benchmark<'a>]) -> Vec<(&'a Benchmark<'a>, usize, &'a Winner)> {
    let all = benchmarks.iter().flat_map(|&benchmark| {
        benchmark.winners.iter().enumerate().filter_map(move |(case, winner)| Some((benchmark, case, winner.as_ref()?)))
    });
    let fastest_first = all.enumerate().sorted_by(|(_, a), (_, b)| a.2.seconds.total_cmp(&b.2.seconds));
    let fastest = fastest_first.unique_by(|(_, (benchmark, case, _))| &benchmark.sweep.cases[*case].size);
    fastest.sorted_by_key(|(position, _)| *position).map(|(_, winner)| winner).collect()
}

/// A benchmarked size runs its winner; a like size, the winner of a large one; and any other call, a general kernel.
pub fn manifest(name: &str, benchmarks: &[&Benchmark]) -> miette::Result<Option<Manifest>> {
    let mut winners = winners(benchmarks);
    winners.sort_by(|a, b| b.2.seconds.total_cmp(&a.2.seconds));
    let Some(&(Benchmark { sweep, .. }, case, _)) = winners.first() else { return Ok(None) };
    let job = sweep.job(&sweep.cases[case]).assuming(Facts::default());
    let general = job.compile_candidate(&Schedules::default())?.variant;

    let broad =
        winners.iter().map(|(.., winner)| &winner.kernel.variant).unique_by(|variant| &variant.guard).collect_vec();
    let exact = winners.iter().filter_map(|(benchmark, case, winner)| {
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
