//! Finds the statements that run as chains, before the other rules of fusion see them.
//!
//! The largest temporary comes first. To keep it on the chip, its statement joins all that read it, and those join
//! their own readers while what they write is about as large. The group is kept if it beats its parts.

use super::judge::CostJudge;
use crate::contraction::fusion::{self, Fused, Member};
use crate::contraction::{Contraction, Sequence};
use crate::plan::classify;
use crate::search::cost::peak_rate;
use crate::setting::Setting;
use crate::target::Backend;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// No more groups are weighed after this many have been declined or after so many in all, since each costs a search.
const MOST_DECLINED: usize = 4;
const MOST_WEIGHED: usize = 24;
const MOST_STATEMENTS: usize = 24;
/// A tensor is about as large as another if it has this share of its elements.
const ABOUT_AS_LARGE: f64 = 0.3;
/// A chain may be estimated at this many times its parts if it spares more memory than its inputs and results take.
const MOST_TOLERANCE: f64 = 1.3;
/// Otherwise it may be slower by this share for each launch that it saves after the second, since errors add up.
const TOLERANCE_PER_LAUNCH: f64 = 0.15;
/// A second pass over a tensor of so many bytes is worth a search.
const LARGE_READ: f64 = 1e6;
/// A launch takes this many seconds beyond its work.
const LAUNCH: f64 = 2e-6;

type Group = BTreeSet<usize>;

/// A chain, and the seconds that it saves.
struct Found {
    fused: Fused,
    gain: f64,
}

struct Finder<'a, 'j> {
    setting: &'a Setting,
    statements: &'a [Contraction],
    judge: &'j mut CostJudge<'a>,
    /// For each statement, the later ones that read its tensor and are needed.
    readers: Vec<Vec<usize>>,
    found: Vec<Found>,
    weighed: HashSet<Group>,
    declined: usize,
    refusals: BTreeMap<usize, String>,
}

/// The chains of `sequence`, and why some statements are in none with those that read them.
pub fn find<'a>(
    setting: &'a Setting,
    sequence: &'a Sequence,
    judge: &mut CostJudge<'a>,
) -> (Vec<Fused>, BTreeMap<usize, String>) {
    let statements = &sequence.contractions[..];
    if setting.target.backend == Backend::Host {
        return Default::default();
    }
    let writers: HashMap<_, _> =
        statements.iter().enumerate().map(|(statement, it)| (storage(it), statement)).collect();
    let mut readers = vec![Vec::new(); statements.len()];
    for (statement, own) in statements.iter().enumerate().rev() {
        if matches!(storage(own), Storage::Parameter(_))
            || judge.items.is_addressed(statement)
            || !readers[statement].is_empty()
        {
            let read = own.reads().filter_map(|read| writers.get(&read.tensor.storage)).unique();
            read.for_each(|&writer| readers[writer].push(statement));
        }
    }
    let mut finder = Finder {
        setting,
        statements,
        judge,
        readers,
        found: Vec::new(),
        weighed: HashSet::new(),
        declined: 0,
        refusals: BTreeMap::new(),
    };
    for group in finder.judge.items.included.values().cloned().collect_vec() {
        finder.obey(&group);
    }
    let largest_first =
        (0..statements.len()).rev().sorted_by_cached_key(|&statement| std::cmp::Reverse(finder.size(statement) as u64));
    for statement in largest_first {
        if finder.declined < MOST_DECLINED && finder.weighed.len() < MOST_WEIGHED {
            finder.keep_on_chip(statement);
        }
    }
    for members in finder.found.iter().map(|found| found.fused.statements.clone()).collect_vec() {
        finder.share_pass(&members.into_iter().collect());
    }
    (finder.found.into_iter().map(|found| found.fused).collect(), finder.refusals)
}

fn storage(statement: &Contraction) -> Storage {
    statement.writes().next().expect("a statement stores its tensor").tensor.storage
}

impl Finder<'_, '_> {
    /// The elements of a statement's tensor.
    fn size(&self, statement: usize) -> f64 {
        let own = &self.statements[statement];
        self.setting.volume(&own.indices[..own.parallel])
    }

    fn is_result(&self, statement: usize) -> bool {
        matches!(storage(&self.statements[statement]), Storage::Parameter(_))
    }

    fn is_stored(&self, statement: usize, group: &Group) -> bool {
        self.is_result(statement)
            || self.readers[statement].is_empty()
            || !self.readers[statement].iter().all(|reader| group.contains(reader))
    }

    /// Makes a chain of the statements that an `include` lists, unless the other rules can join them.
    fn obey(&mut self, group: &Group) {
        if let (false, Ok(fused)) = (self.is_flat(group), self.join(group)) {
            self.found.push(Found { fused, gain: f64::INFINITY });
        }
    }

    /// Tries to spare the tensor of `statement` its trip through memory.
    fn keep_on_chip(&mut self, statement: usize) {
        let own = self.found.iter().find(|found| found.fused.statements.contains(&statement));
        if self.readers[statement].is_empty()
            || own.is_some_and(|own| self.readers[statement].iter().all(|it| own.fused.statements.contains(it)))
        {
            return;
        }
        let groups = [true, false].map(|upstream| self.grown(statement, upstream));
        for group in groups.into_iter().flatten().dedup() {
            if self.weighed.contains(&group) || self.is_flat(&group) {
                continue;
            }
            match self.weigh(&group) {
                Ok(found) => {
                    self.found.retain(|other| !group.contains(&other.fused.statements[0]));
                    self.refusals.remove(&statement);
                    return self.found.push(found);
                }
                Err(why) => self.refusals.insert(statement, why),
            };
        }
    }

    /// Tries to give the chain of `members` the other reductions of a large tensor that it reads, which spares them a pass.
    fn share_pass(&mut self, members: &Group) {
        let passes_over = |statement: usize| {
            let own = &self.statements[statement];
            let spanning =
                own.reads().filter(|read| read.plain_indices().is_some_and(|it| it.len() == own.indices.len()));
            spanning.filter(|read| self.setting.bytes(&read.tensor) >= LARGE_READ).map(|read| read.tensor.storage)
        };
        let shared: HashSet<_> = members.iter().flat_map(|&member| passes_over(member)).collect();
        let is_free = |other: &usize| {
            self.statements[*other].reduces()
                && (self.is_result(*other) || !self.readers[*other].is_empty())
                && self.found.iter().all(|found| !found.fused.statements.contains(other))
                && passes_over(*other).any(|tensor| shared.contains(&tensor))
        };
        let group: Group = (0..self.statements.len()).filter(is_free).chain(members.iter().copied()).collect();
        let is_new = group.len() > members.len() && group.len() <= MOST_STATEMENTS && self.weighed.len() < MOST_WEIGHED;
        if is_new
            && self.judge.items.may_be_one_kernel(&group)
            && let Ok(found) = self.weigh(&group)
        {
            self.found.retain(|other| !group.contains(&other.fused.statements[0]));
            self.found.push(found);
        }
    }

    /// The statements that must join `statement`, if they are not too many. With `upstream`, those that write tensors
    /// as large for them are among them.
    fn grown(&self, statement: usize, upstream: bool) -> Option<Group> {
        let is_large = |other: usize| self.size(other) >= ABOUT_AS_LARGE * self.size(statement);
        let mut group = Group::from([statement]);
        loop {
            let (count, first, last) = (group.len(), *group.first()?, *group.last()?);
            let spared = group.iter().filter(|&&member| member == statement || is_large(member));
            let mut more = spared.flat_map(|&member| &self.readers[member]).copied().collect_vec();
            // A kernel runs where its last statement does, so whatever reads another of them before that must join.
            more.extend(group.iter().flat_map(|&member| &self.readers[member]).filter(|&&reader| reader < last));
            let chains = self.found.iter().map(|found| &found.fused.statements);
            more.extend(chains.filter(|members| members.iter().any(|member| group.contains(member))).flatten());
            let feeds =
                |other: &usize| is_large(*other) && self.readers[*other].iter().any(|reader| group.contains(reader));
            more.extend((first.saturating_sub(MOST_STATEMENTS)..last).filter(|_| upstream).filter(feeds));
            group.extend(more);
            match group.len() {
                grown if grown > MOST_STATEMENTS => return None,
                grown if grown == count => return self.judge.items.may_be_one_kernel(&group).then_some(group),
                _ => {}
            }
        }
    }

    fn members(&self, group: &Group) -> Vec<Member<'_>> {
        let member =
            |&member: &usize| Member { statement: &self.statements[member], is_stored: self.is_stored(member, group) };
        group.iter().map(member).collect()
    }

    /// Whether the rules Inline and Siblings can join `group`, in a kernel whose products share one tile.
    fn is_flat(&self, group: &Group) -> bool {
        // What has no reduction can also be inlined here, and again where else it is read.
        let inlined = self.members(group).into_iter().zip(group).map(|(member, &position)| {
            let is_inlined =
                !member.statement.reduces() && !self.is_result(position) && Some(&position) != group.last();
            Member { is_stored: member.is_stored && !is_inlined, ..member }
        });
        [inlined.collect(), self.members(group)].iter().any(|members| {
            fusion::flat(self.setting, members).is_some_and(|kernel| classify(self.setting, &kernel.closed()).is_ok())
        })
    }

    fn join(&self, group: &Group) -> Result<Fused, &'static str> {
        let last = *group.last().expect("a group has a statement");
        if group
            .iter()
            .flat_map(|&member| &self.readers[member])
            .any(|reader| *reader < last && !group.contains(reader))
        {
            return Err("a statement that is not in this kernel reads it too");
        }
        Ok(Fused {
            contraction: fusion::chain(self.setting, &self.members(group))?,
            statements: group.iter().rev().copied().collect(),
        })
    }

    fn weigh(&mut self, group: &Group) -> Result<Found, String> {
        let fused = self.join(group)?;
        self.weighed.insert(group.clone());
        self.declined += 1;
        let seconds = self
            .judge
            .seconds(&fused.statements, &fused.contraction, f64::INFINITY)
            .map_err(|error| error.reason().to_owned())?;
        let parts = self.found.iter().filter(|found| group.contains(&found.fused.statements[0]));
        let gained: f64 = parts.clone().map(|found| found.gain).sum();
        let parts = parts.map(|found| found.fused.statements.iter().copied().collect::<Group>()).collect_vec();
        let is_spared_already =
            |member: usize| parts.iter().any(|part| part.contains(&member) && !self.is_stored(member, part));
        let bytes = |access: &crate::expression::Access| self.setting.bytes(&access.tensor);
        let outside =
            fused.contraction.reads().chain(fused.contraction.writes()).unique_by(|access| access.tensor.storage);
        let spared = group
            .iter()
            .filter(|&&member| !self.is_stored(member, group) && !is_spared_already(member))
            .flat_map(|&member| self.statements[member].writes());
        let spares_much = spared.map(bytes).sum::<f64>() > outside.map(bytes).sum::<f64>();
        // A statement with no reduction would mostly be inlined, so it counts for nothing.
        let kernels =
            group.iter().copied().filter(|&member| self.statements[member].reduces() || self.is_stored(member, group));
        let kernels = kernels.collect_vec();
        let launches = parts.len() + kernels.iter().filter(|it| parts.iter().all(|part| !part.contains(it))).count();
        let tolerance = 1.0 + TOLERANCE_PER_LAUNCH * launches.saturating_sub(3) as f64;
        let tolerance = if spares_much { MOST_TOLERANCE } else { tolerance.min(MOST_TOLERANCE) };
        let mut apart: f64 = kernels.iter().map(|&member| self.floor(member)).sum();
        let is_simulated = self.setting.target.backend == Backend::Simulated;
        if !is_simulated && seconds > (apart - gained) * tolerance && seconds < 4.0 * apart {
            let alone = |member: usize| {
                self.judge.seconds(&[member], &self.statements[member], f64::INFINITY).unwrap_or(f64::INFINITY)
            };
            apart = kernels.into_iter().map(alone).sum();
        }
        if is_simulated || seconds <= (apart - gained) * tolerance {
            self.declined -= 1;
            return Ok(Found { fused, gain: (apart - seconds).max(gained) });
        }
        let [together, apart] = [seconds, apart - gained].map(crate::units::seconds);
        Err(format!("the kernels would take about {together} together, and {apart} apart"))
    }

    /// The time below which `statement` cannot go in a kernel of its own.
    fn floor(&self, statement: usize) -> f64 {
        let (setting, own) = &crate::ragged::typical(self.setting, &self.statements[statement]);
        let accesses = own.reads().chain(own.writes()).unique_by(|access| access.tensor.storage);
        let bytes: f64 = accesses.map(|access| setting.reached(access, &own.indices)).sum();
        let rate = classify(setting, own).map_or(1.0, |nest| peak_rate(&nest)) * f64::from(setting.units);
        LAUNCH
            + (bytes / setting.target.speeds.bandwidth)
                .max(setting.volume(&own.indices) / rate / setting.target.speeds.clock)
    }
}
