//! Which kernels form runs, and how finely each is sliced.

use super::cost::{Choice, Model};
use super::group::{Flow, Group};
use super::rewrite::Writer;
use super::trim::Trim;
use super::{Sliced, workspace_bytes};
use crate::contraction::Contraction;
use crate::expression::Tensor;
use crate::setting::Setting;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

/// For the caches' sake, a run has at most this many kernels. Each one that joins costs a search over all.
const LONGEST_FOR_SPEED: usize = 32;

/// A GPU's workspace that is above this, and above its inputs and results, is cut to one of these shares of itself,
/// if that is estimated at no more than so many times as long.
const LARGE_WORKSPACE: u64 = 1 << 30;
const THRIFTY_SHARES: [u64; 2] = [8, 4];
const THRIFT_TOLERANCE: f64 = 1.08;

/// A group, with the ways to run it from the fastest to the smallest.
struct Study<'a> {
    group: Group<'a>,
    trim: Option<Trim>,
    choices: Vec<Choice>,
}

/// All kernels in groups, in an order in which those can run.
type Grouping<'a> = Vec<Rc<Study<'a>>>;

/// Slices one program.
pub struct Slicer<'a> {
    pub(super) setting: &'a Setting,
    pub(super) kernels: &'a [Contraction],
    temporaries: &'a [Arc<Tensor>],
}

impl<'a> Slicer<'a> {
    /// The slicer of `kernels`, which are in order and closed, and have these `temporaries` between them.
    pub fn new(setting: &'a Setting, kernels: &'a [Contraction], temporaries: &'a [Arc<Tensor>]) -> Slicer<'a> {
        Slicer { setting, kernels, temporaries }
    }

    pub(super) fn writer(&self) -> Writer<'a> {
        Writer::new(self.setting, self.kernels, self.temporaries)
    }

    /// The kernels as they are.
    pub fn whole(&self) -> Sliced {
        let mut writer = self.writer();
        (0..self.kernels.len()).for_each(|kernel| writer.whole(kernel));
        writer.finish()
    }

    /// The way to take with no cap. A CPU gains by slices that keep temporaries in its caches. A GPU gains no speed,
    /// and takes them only where they spare much memory for next to nothing.
    pub fn fastest(&self) -> Sliced {
        if self.setting.target.level().is_none() {
            return self.thrifty();
        }
        let flow = Flow::new(self.setting, self.kernels);
        let mut search = Search { slicer: self, flow: &flow, studies: HashMap::new() };
        if search.large_temporaries().is_empty() {
            return self.whole();
        }
        let grouping = search.fastest();
        search.write(&grouping, &vec![0; grouping.len()])
    }

    fn thrifty(&self) -> Sliced {
        let whole = self.whole();
        let tensors = self.kernels.iter().flat_map(|it| it.reads().chain(it.writes())).map(|access| &access.tensor);
        let given = tensors.filter(|it| !matches!(it.storage, Storage::Workspace(_))).unique_by(|it| it.storage);
        let given = given.map(|tensor| self.setting.bytes(tensor)).sum::<f64>() as u64;
        let needed = workspace_bytes(self.setting, &whole.temporaries, &whole.repeats);
        if needed <= LARGE_WORKSPACE.max(given) {
            return whole;
        }
        let (most, mut caps) =
            (THRIFT_TOLERANCE * self.best(u64::MAX).cycles, THRIFTY_SHARES.iter().map(|it| needed / it));
        let cheap =
            caps.find_map(|cap| Some(self.best(cap)).filter(|found| found.bytes <= cap && found.cycles <= most));
        cheap.map_or(whole, |found| found.sliced)
    }

    /// The fastest way whose temporaries fit in `cap` bytes, or else the one that needs least.
    pub fn within(&self, cap: u64) -> Sliced {
        self.best(cap).sliced
    }

    fn best(&self, cap: u64) -> Found {
        let flow = Flow::new(self.setting, self.kernels);
        let mut search = Search { slicer: self, flow: &flow, studies: HashMap::new() };
        let (mut grouping, mut found) = (search.fastest(), Vec::new());
        found.push(search.fit(&grouping, cap));
        // Temporaries of about one size join together, the largest first. No step depends on the cap.
        for (_, alike) in &search.temporaries().into_iter().chunk_by(|(_, bytes)| bytes.max(1.0).log2() as u32 / 2) {
            let mut has_grown = false;
            for (storage, _) in alike {
                let least = |study: &Study| study.choices.last().map_or(0.0, |choice| choice.bytes);
                has_grown |= search.join(&mut grouping, storage, usize::MAX, least);
            }
            found.extend(has_grown.then(|| search.fit(&grouping, cap)));
        }
        let best = found
            .into_iter()
            .min_by(|a, b| a.bytes.max(cap).cmp(&b.bytes.max(cap)).then(a.cycles.total_cmp(&b.cycles)));
        best.expect("the first grouping is always there")
    }
}

/// A grouping with a choice for each group.
struct Found {
    sliced: Sliced,
    bytes: u64,
    cycles: f64,
}

struct Search<'a> {
    slicer: &'a Slicer<'a>,
    flow: &'a Flow<'a>,
    studies: HashMap<Vec<usize>, Rc<Study<'a>>>,
}

impl<'a> Search<'a> {
    fn study(&mut self, members: Vec<usize>) -> Rc<Study<'a>> {
        let flow = self.flow;
        let study = self.studies.entry(members).or_insert_with_key(|members| {
            let group = Group::new(flow, members.clone());
            let trim = (members.len() > 1).then(|| Trim::find(&group)).flatten();
            let choices = Model::new(&group, trim.as_ref()).choices();
            Rc::new(Study { group, trim, choices })
        });
        study.clone()
    }

    /// Each temporary with its bytes, the largest first.
    fn temporaries(&self) -> Vec<(Storage, f64)> {
        let stored = self.flow.writers.iter().filter(|(storage, _)| matches!(storage, Storage::Workspace(_)));
        let sized = stored.map(|(storage, (_, to))| (*storage, self.flow.setting.bytes(&to.tensor)));
        sized.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect()
    }

    /// On a CPU, the temporaries whose kernels move more than the cores' own caches hold.
    fn large_temporaries(&self) -> Vec<Storage> {
        let Flow { setting, kernels, writers, .. } = self.flow;
        let Some(level) = setting.target.level() else { return Vec::new() };
        let is_large = |storage: &Storage| {
            let kernel = &kernels[writers[storage].0];
            let bytes = kernel.reads().chain(kernel.writes()).map(|access| setting.bytes(&access.tensor));
            bytes.fold(0.0, f64::max) > f64::from(level.l2) * f64::from(setting.units)
        };
        self.temporaries().into_iter().map(|(storage, _)| storage).filter(is_large).collect()
    }

    fn fastest(&mut self) -> Grouping<'a> {
        let mut grouping = (0..self.flow.kernels.len()).map(|kernel| self.study(vec![kernel])).collect();
        for storage in self.large_temporaries() {
            let cycles = |study: &Study| match &study.choices[0] {
                best if best.is_sliced() || study.group.members.len() == 1 => best.cycles,
                _ => f64::INFINITY,
            };
            self.join(&mut grouping, storage, LONGEST_FOR_SPEED, cycles);
        }
        grouping
    }

    /// Makes one group of those that write or read `storage` and all between them, if that lowers `measure`.
    fn join(&mut self, grouping: &mut Grouping<'a>, storage: Storage, most: usize, measure: fn(&Study) -> f64) -> bool {
        let flow = self.flow;
        let mut position_of = vec![0; flow.kernels.len()];
        for (position, study) in grouping.iter().enumerate() {
            study.group.members.iter().for_each(|&kernel| position_of[kernel] = position);
        }
        let users = flow.readers.get(&storage).into_iter().flatten().chain([&flow.writers[&storage].0]);
        let users: BTreeSet<_> = users.map(|&kernel| position_of[kernel]).collect();
        let Some((&first, &last)) = users.first().zip(users.last()).filter(|_| users.len() > 1) else { return false };
        let sources = |position: usize| {
            grouping[position].group.members.iter().flat_map(|&it| flow.sources(it)).map(|it| position_of[it])
        };
        let (mut after, mut before) = (users.clone(), users);
        for position in first..=last {
            after.extend(sources(position).any(|source| after.contains(&source)).then_some(position));
        }
        for position in (first..=last).rev() {
            if before.contains(&position) {
                before.extend(sources(position));
            }
        }
        let joined = (&after & &before).into_iter().map(|position| &grouping[position]).collect_vec();
        let members = joined.iter().flat_map(|study| study.group.members.clone()).sorted().collect_vec();
        let Some(study) = (members.len() <= most).then(|| self.study(members)) else { return false };
        if measure(&study) >= joined.iter().map(|study| measure(study)).sum() {
            return false;
        }
        let (later, earlier): (Vec<_>, Vec<_>) = (first..=last).partition(|position| after.contains(position));
        let later = later.into_iter().filter(|position| !before.contains(position)).map(|it| grouping[it].clone());
        let order = earlier.into_iter().map(|it| grouping[it].clone()).chain([study]).chain(later).collect_vec();
        grouping.splice(first..=last, order);
        true
    }

    /// Slices the largest group more finely until all fit in `cap`, or none can be.
    fn fit(&self, grouping: &Grouping, cap: u64) -> Found {
        let mut picks = vec![0; grouping.len()];
        loop {
            let chosen = || grouping.iter().zip(&picks).map(|(study, &pick)| (study, &study.choices[pick]));
            let finer = chosen().enumerate().filter(|(at, (study, _))| picks[*at] + 1 < study.choices.len());
            let next = finer.max_by(|a, b| a.1.1.bytes.total_cmp(&b.1.1.bytes)).map(|(position, _)| position);
            // However its temporaries share memory, a group needs the largest of them.
            let stores = |study: &Study| study.group.kernels().map(|(_, it)| it.writes().count() + 1).sum::<usize>();
            if next.is_none() || chosen().all(|(study, choice)| choice.bytes / stores(study) as f64 <= cap as f64) {
                let sliced = self.write(grouping, &picks);
                let bytes = workspace_bytes(self.flow.setting, &sliced.temporaries, &sliced.repeats);
                if next.is_none() || bytes <= cap {
                    return Found { sliced, bytes, cycles: chosen().map(|(_, choice)| choice.cycles).sum() };
                }
            }
            next.inspect(|&position| picks[position] += 1);
        }
    }

    fn write(&self, grouping: &Grouping, picks: &[usize]) -> Sliced {
        let mut writer = self.slicer.writer();
        for (study, &pick) in grouping.iter().zip(picks) {
            match &study.choices[pick] {
                choice if choice.is_sliced() => writer.run(&study.group, study.trim.as_ref(), choice),
                _ => study.group.members.iter().for_each(|&kernel| writer.whole(kernel)),
            }
        }
        writer.finish()
    }
}
