//! Merges, prunes and orders a group's candidates, keeping a few words of each.

use super::candidate::{Candidate, Numbered};
use super::sweep::Sweep;
use itertools::Itertools;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// How much slower each further member of a family is taken to be, so that the first few candidates differ in more
/// than the order of their tiles.
const REPEAT_PENALTY: f64 = 0.02;

/// The candidates of a group that are yet to run, the most promising first.
pub struct Ranking {
    queue: VecDeque<u64>,
    /// The candidates that differ from all others in their schedule or their conditions.
    pub distinct: u64,
    /// How many candidates were rejected for each reason.
    pub rejections: BTreeMap<String, u64>,
}

/// A candidate's number, and digests of it and of its [`family`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    family: u64,
    digest: u64,
    ordinal: u64,
}

impl Ranking {
    pub fn new(sweep: &Sweep) -> Ranking {
        let mut ranking = Ranking { queue: VecDeque::new(), distinct: 0, rejections: BTreeMap::new() };
        let entries = ranking.distinct_entries(sweep);
        let families = entries.chunk_by(|a, b| a.family == b.family).collect_vec();
        let promise = |members: &&[Entry]| {
            promise(sweep, &family(sweep.candidate(members[0].ordinal).map_err(|why| why.to_string())?))
        };
        let promises: Vec<_> = families.par_iter().map(promise).collect();
        let mut ranked = Vec::new();
        for (members, promise) in families.into_iter().zip(promises) {
            match promise {
                Err(reason) => ranking.reject(reason, members.len() as u64),
                Ok((sizes, cost)) => {
                    let ordinals = members.iter().map(|entry| entry.ordinal).sorted().enumerate();
                    let cost = |nth: usize| (cost * (1.0 + REPEAT_PENALTY * nth as f64)).to_bits();
                    ranked.extend(ordinals.map(|(nth, ordinal)| (Reverse(sizes), cost(nth), ordinal)));
                }
            }
        }
        ranked.sort_unstable();
        ranking.queue = ranked.into_iter().map(|(.., ordinal)| ordinal).collect();
        ranking
    }

    /// One entry for each distinct candidate, with the members of a family together.
    fn distinct_entries(&mut self, sweep: &Sweep) -> Vec<Entry> {
        let digest = |candidate: &Candidate| BuildHasherDefault::<DefaultHasher>::default().hash_one(candidate);
        let (mut entries, rejected): (Vec<_>, Vec<_>) = (0..sweep.group.fork.count())
            .into_par_iter()
            .map(|ordinal| {
                sweep.candidate(ordinal).map(|it| Entry { digest: digest(&it), family: digest(&family(it)), ordinal })
            })
            .partition_map(|entry| entry.map_or_else(rayon::iter::Either::Right, rayon::iter::Either::Left));
        entries.sort_unstable();
        entries.dedup_by_key(|entry| entry.digest);
        self.distinct = (entries.len() + rejected.len()) as u64;
        rejected.into_iter().counts().into_iter().for_each(|(why, count)| self.reject(why.to_string(), count as u64));
        entries
    }

    fn reject(&mut self, reason: String, count: u64) {
        *self.rejections.entry(reason).or_default() += count;
    }

    /// The next `count` candidates that the compiler accepts, or as many as there are.
    pub fn take(&mut self, sweep: &Sweep, count: usize) -> Vec<Numbered> {
        let mut taken = Vec::new();
        while taken.len() < count && !self.queue.is_empty() {
            let ordinals = self.queue.drain(..self.queue.len().min(count - taken.len())).collect_vec();
            let check = |ordinal| {
                let candidate = sweep.candidate(ordinal).map_err(|why| why.to_string())?;
                promise(sweep, &candidate).map(|_| Numbered { ordinal, candidate })
            };
            for checked in ordinals.into_par_iter().map(check).collect::<Vec<_>>() {
                match checked {
                    Ok(candidate) => taken.push(candidate),
                    Err(reason) => self.reject(reason, 1),
                }
            }
        }
        taken
    }

    /// How many candidates have been neither taken nor rejected.
    pub fn left(&self) -> usize {
        self.queue.len()
    }
}

/// A candidate without the items that only reorder its work. One estimate serves all that share it.
fn family(mut candidate: Candidate) -> Candidate {
    let schedule = &mut candidate.schedule;
    (schedule.order, schedule.band, schedule.stagger) = (Vec::new(), None, None);
    if let Some(split) = &mut schedule.split_k {
        (split.interleaved, split.adjacent) = (false, false);
    }
    candidate
}

/// How many sizes a candidate is for, and its estimate on the largest of them as a multiple of that size's floor.
fn promise(sweep: &Sweep, candidate: &Candidate) -> Result<(usize, f64), String> {
    let reason =
        if sweep.cases.is_empty() { "the group has no sizes" } else { "no size satisfies its Assert parameters" };
    let case = sweep.largest(&candidate.conditions).ok_or(reason)?;
    let plan = sweep.job(case).plan_candidate(&candidate.schedules()).map_err(|error| error.to_string())?;
    let sizes = sweep.cases.iter().filter(|case| sweep.admits(&candidate.conditions, case)).count();
    Ok((sizes, plan.estimate() / plan.floor().seconds.max(f64::MIN_POSITIVE)))
}
