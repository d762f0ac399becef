//! What each way to slice a group costs, in memory and in cycles. Only the order of the estimates matters.

use super::group::Group;
use super::trim::Trim;
use crate::contraction::Contraction;
use crate::expression::{Access, Value};
use crate::order::MOST_WIDENED;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Kind};
use itertools::Itertools;

/// A run is sliced of its own accord only if that is estimated at this share of its time, or less.
const WORTHWHILE: f64 = 0.97;
/// The positions of the indices that an operand lacks which share one fetch of it.
const SHARED_FETCH: f64 = 512.0;
/// What it costs to start a run of neighbouring bytes, in bytes.
const RUN_START: f64 = 128.0;
/// A CPU's cycles for a byte in its second cache, and for one that comes from afar.
const NEAR: f64 = 1.0 / 24.0;
const FAR: f64 = 1.0 / 4.0;
/// Its cycles for each byte of the workspace, whose pages the system first clears.
const FRESH: f64 = 0.5;
/// Its cycles to start a launch on one thread, and the cycles of any device to start one on all its units.
const LAUNCH_ALONE: f64 = 3e3;
const LAUNCH: f64 = 15e3;
/// How much longer a slice takes where all threads share each launch: they wait for each other, and for each other's caches.
const SHARING: f64 = 1.15;
/// Where slices run at once and add up a reduction, each worker has this many totals to fill in turn.
pub const WAYS_PER_WORKER: i64 = 16;

/// One way to run a group.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The step along each class that is cut.
    pub steps: Vec<Option<i64>>,
    /// The slices that run at once.
    pub workers: u32,
    /// The temporaries that the group writes, if none shared memory.
    pub bytes: f64,
    pub cycles: f64,
}

impl Choice {
    pub fn is_sliced(&self) -> bool {
        self.steps.iter().any(Option::is_some)
    }
}

/// One member's reading or writing of a tensor.
struct Use {
    element_bytes: f64,
    /// The classes that move it, contiguous first, and the member's others.
    moving: Vec<usize>,
    lacking: Vec<usize>,
    /// Whether a slice has met these elements before, or will do so only within itself.
    is_warm: bool,
    /// Whether they count towards what the cache must hold, as all that is warm does once.
    is_held: bool,
    /// Whether it is the store of a temporary, and of a local one.
    is_temporary: bool,
    is_local: bool,
}

/// The estimator for one group.
pub struct Model<'a> {
    group: &'a Group<'a>,
    trim: Option<&'a Trim>,
    extents: Vec<i64>,
    uses: Vec<Use>,
    /// The cycles of one unit for each term of each member.
    term_cycles: Vec<f64>,
}

/// The type in which the parts of a reduction over `element` are added up, where it has so many `elements`.
pub fn total_type(element: Element, elements: f64) -> Element {
    match element {
        Element::F32 if elements <= MOST_WIDENED => Element::F64,
        Element::C64 if elements <= MOST_WIDENED => Element::C128,
        _ => element,
    }
}

/// About half of `step`. One that divides `extent` leaves no short slice, and a multiple of 16 keeps vectors whole.
/// A long one `is_tiled` by a GPU's widest tiles.
fn halve(step: i64, extent: i64, is_tiled: bool) -> i64 {
    let granule = if is_tiled && step > 2048 {
        256
    } else if step > 48 {
        16
    } else {
        1
    };
    let half = (step + 1) / 2;
    let near = (0..(step / 6).min(1024) + 1).flat_map(|distance| [half + distance, half - distance]);
    let mut even = near.filter(|&it| it > 0 && it < step && extent % it == 0 && it % granule == 0);
    even.next().unwrap_or((half + granule - 1) / granule * granule)
}

impl<'a> Model<'a> {
    pub fn new(group: &'a Group<'a>, trim: Option<&'a Trim>) -> Model<'a> {
        let (setting, mut uses) = (group.flow.setting, Vec::<(Storage, Use)>::new());
        // No tensor between members has such a class, so it is seldom cut, and each takes all of it.
        let is_private = |class: usize| group.classes[class].indices.iter().flatten().count() == 1;
        for (member, kernel) in group.kernels() {
            let (class_of, reads) = (&group.class_of[member], kernel.reads().unique().map(|read| (read, false)));
            for (access, is_store) in reads.chain(kernel.writes().map(|to: &Access| (to, true))) {
                let (moving, lacking): (Vec<_>, Vec<_>) = (0..class_of.len()).partition(|&index| access.uses(index));
                let moving = setting.memory_order(access, moving).into_iter().map(|it| class_of[it]).collect_vec();
                let (storage, lacking) = (access.tensor.storage, lacking.into_iter().filter(|_| !is_store));
                let is_same = |(a, b): (&usize, &usize)| a == b || (is_private(*a) && is_private(*b));
                let is_alike = |it: &Use| it.moving.len() == moving.len() && it.moving.iter().zip(&moving).all(is_same);
                let earlier = uses.iter_mut().find(|(own, it)| *own == storage && is_alike(it));
                let is_local = group.locals.contains(&storage);
                let is_warm = earlier.map(|(_, first)| first.is_held = true).is_some() || is_local;
                let each = Use {
                    element_bytes: access.tensor.element.bytes().into(),
                    lacking: lacking.map(|index| class_of[index]).collect(),
                    moving,
                    is_warm,
                    is_held: is_local && is_store,
                    is_temporary: is_store && matches!(storage, Storage::Workspace(_)),
                    is_local,
                };
                uses.push((storage, each));
            }
        }
        let term_cycles = |(_, kernel): (usize, &Contraction)| {
            let (speeds, all) = (setting.target.speeds, kernel.indices.len());
            let terms = kernel.reductions().into_iter().map(|reduction| reduction.term).collect_vec();
            let values = if terms.is_empty() { kernel.values().collect_vec() } else { terms.iter().collect() };
            // A product's operands are computed once for many terms.
            let is_outer = |value: &Value| value.reads().iter().all(|read| (0..all).any(|index| !read.uses(index)));
            let cycles = |value: &&Value| {
                let rate = if value.element().real().bytes() > 4 { speeds.f64_rate } else { speeds.f32_rate };
                let parts = if value.element().kind() == Kind::Complex { 4.0 } else { 1.0 };
                (if is_outer(value) { parts } else { value.weight().max(1.0) }) / f64::from(rate.max(1))
            };
            values.iter().map(cycles).sum()
        };
        Model {
            extents: group.classes.iter().map(|class| setting.typical(&class.index.extent).max(1)).collect(),
            uses: uses.into_iter().map(|(_, each)| each).collect(),
            term_cycles: group.kernels().map(term_cycles).collect(),
            group,
            trim,
        }
    }

    /// The fastest choice, and then each that needs less memory than all faster ones.
    pub fn choices(&self) -> Vec<Choice> {
        let (classes, setting) = (&self.group.classes, self.group.flow.setting);
        let mut whole = self.choice(vec![None; classes.len()], 1);
        whole.cycles *= WORTHWHILE;
        let cuts = (0..classes.len()).filter(|&class| self.group.can_cut(&classes[class])).collect_vec();
        // Totals can cost more memory than their cuts save.
        let parallel = cuts.iter().copied().filter(|&class| !classes[class].is_reduced).collect_vec();
        let paths = [&parallel, &cuts].into_iter().dedup().flat_map(|cuts| self.path(cuts));
        let workers = [1, setting.target.level().map_or(1, |_| setting.units)].into_iter().dedup().collect_vec();
        let sliced = paths.cartesian_product(workers).map(|(mut steps, workers)| {
            // A later call may be longer along an open extent, and then has more slices and no more memory.
            let open = parallel.iter().filter(|&&it| setting.facts.value(&classes[it].index.extent).is_none());
            for &class in open.filter(|&&class| self.uses.iter().any(|it| it.is_local && it.moving.contains(&class))) {
                steps[class].get_or_insert(self.extents[class]);
            }
            self.choice(steps, workers)
        });
        // A GPU keeps nothing in its caches that would pay for the launches.
        let floor = if setting.target.level().is_some() { 0.0 } else { whole.cycles };
        let all =
            [whole].into_iter().chain(sliced).sorted_by(|a, b| a.cycles.max(floor).total_cmp(&b.cycles.max(floor)));
        all.coalesce(|faster, next| if next.bytes < faster.bytes { Err((faster, next)) } else { Ok(faster) }).collect()
    }

    /// Ever smaller slices along `cuts`. Each halves the step that frees memory at the least cost.
    fn path(&self, cuts: &[usize]) -> Vec<Vec<Option<i64>>> {
        let (mut path, mut steps) = (Vec::new(), vec![None; self.extents.len()]);
        let is_tiled = self.group.flow.setting.target.level().is_none();
        loop {
            // On a GPU only the workspace counts, and a cut must free more than its totals take.
            let taken = |steps: &[Option<i64>]| {
                let totals = if is_tiled { self.totals(steps, &self.sizes(&vec![None; steps.len()])) } else { 0.0 };
                self.held(&self.sizes(steps)) + totals
            };
            let (held, cycles) = (taken(&steps), self.cycles(&steps, 1, NEAR));
            let halved = |&class: &usize| {
                let (mut next, step) = (steps.clone(), steps[class].unwrap_or(self.extents[class]));
                next[class] = Some(halve(step, self.extents[class], is_tiled)).filter(|_| step > 1);
                let freed = held - taken(&next);
                (step > 1 && freed > 0.0).then(|| ((self.cycles(&next, 1, NEAR) - cycles) / freed, next))
            };
            let Some((_, next)) = cuts.iter().filter_map(halved).min_by(|a, b| a.0.total_cmp(&b.0)) else {
                return path;
            };
            path.push(next.clone());
            steps = next;
        }
    }

    /// The size of a slice along each class, before any is trimmed.
    fn sizes(&self, steps: &[Option<i64>]) -> Vec<f64> {
        steps.iter().zip(&self.extents).map(|(step, extent)| step.unwrap_or(*extent) as f64).collect()
    }

    /// The size of an average slice along each class.
    fn mean_sizes(&self, steps: &[Option<i64>]) -> Vec<f64> {
        let mean = |(size, &extent): (f64, &i64)| extent as f64 / (extent as f64 / size).ceil();
        let mut sizes = self.sizes(steps).into_iter().zip(&self.extents).map(mean).collect_vec();
        if let Some(trim) = self.trim.filter(|it| steps[it.class].is_none() && steps.iter().any(Option::is_some)) {
            let middle = |class: usize| {
                let size = steps[class].unwrap_or(self.extents[class]);
                [(self.extents[class] - size) / 2, size].map(HostExpr::Const)
            };
            sizes[trim.class] = self.group.flow.setting.typical(&trim.span(middle)[1]) as f64;
        }
        sizes
    }

    /// The bytes that one slice uses more than once.
    fn held(&self, sizes: &[f64]) -> f64 {
        let is_cached = self.group.flow.setting.target.level().is_some();
        self.uses.iter().filter(|it| it.is_held && (is_cached || it.is_local)).map(|it| it.bytes(sizes)).sum()
    }

    fn slices(&self, steps: &[Option<i64>]) -> f64 {
        self.sizes(steps).iter().zip(&self.extents).map(|(size, &extent)| (extent as f64 / size).ceil()).product()
    }

    /// The bytes of the totals of the members whose reductions are cut, where each class has one of `sizes`.
    fn totals(&self, steps: &[Option<i64>], sizes: &[f64]) -> f64 {
        let bytes = |(member, kernel): (usize, &Contraction)| {
            let (parallel, reduced) = self.group.class_of[member].split_at(kernel.parallel);
            let elements: f64 = parallel.iter().map(|&class| sizes[class]).product();
            let element = kernel.writes().map(|to| to.tensor.element.bytes().max(4)).max().unwrap_or(4);
            if reduced.iter().any(|&class| steps[class].is_some()) { elements * f64::from(element) } else { 0.0 }
        };
        self.group.kernels().map(bytes).sum()
    }

    /// The cycles of all slices, where a byte that is warm takes `warm`.
    fn cycles(&self, steps: &[Option<i64>], workers: u32, warm: f64) -> f64 {
        let (setting, sizes, slices) = (self.group.flow.setting, self.mean_sizes(steps), self.slices(steps));
        let (speeds, units) = (setting.target.speeds, f64::from(setting.units));
        let (warm, cold) = match setting.target.level() {
            Some(_) => (warm, FAR),
            None => (units * speeds.clock / speeds.bandwidth, units * speeds.clock / speeds.bandwidth),
        };
        let volume = |classes: &[usize]| classes.iter().map(|&class| sizes[class]).product::<f64>();
        let moving = |each: &Use| {
            let unbroken = each.moving.iter().position(|&class| steps[class].is_some() && !each.is_local);
            let run = each.element_bytes * volume(&each.moving[..unbroken.map_or(each.moving.len(), |at| at + 1)]);
            let passes = (volume(&each.lacking) / SHARED_FETCH).max(1.0);
            each.bytes(&sizes) * passes * (1.0 + RUN_START / run) * if each.is_warm { warm } else { cold }
        };
        let computing = self.group.class_of.iter().zip(&self.term_cycles).map(|(all, cycles)| volume(all) * cycles);
        let slice =
            self.uses.iter().map(moving).chain(computing).sum::<f64>() + 2.0 * self.totals(steps, &sizes) * cold;
        let launches = self.group.members.len() as f64;
        match workers {
            1 => slices * (slice / units + launches * LAUNCH),
            // Threads never end together.
            _ => ((slices / f64::from(workers)).ceil() + 0.25) * (slice + launches * LAUNCH_ALONE) + LAUNCH,
        }
    }

    fn choice(&self, steps: Vec<Option<i64>>, workers: u32) -> Choice {
        let (setting, sizes, whole) =
            (self.group.flow.setting, self.sizes(&steps), self.sizes(&vec![None; steps.len()]));
        let copies = f64::from(workers);
        let own = |each: &Use| if each.is_local { copies * each.bytes(&sizes) } else { each.bytes(&whole) };
        let ways = if workers == 1 { 1.0 } else { self.slices(&steps).min(copies * WAYS_PER_WORKER as f64) };
        let bytes =
            self.uses.iter().filter(|it| it.is_temporary).map(own).sum::<f64>() + ways * self.totals(&steps, &whole);
        let units = f64::from(setting.units);
        let cycles = match setting.target.level() {
            // A cache fades out: from half of its size to 32 times that, ever more comes from afar.
            Some(level) => {
                let excess = self.held(&self.mean_sizes(&steps)) / f64::from(level.l2 / 2);
                let warm = NEAR * (FAR / NEAR).powf((excess.log2() / 6.0).clamp(0.0, 1.0));
                let is_shared = workers < setting.units && steps.iter().any(Option::is_some);
                self.cycles(&steps, workers, warm) * if is_shared { SHARING } else { 1.0 } + FRESH * bytes / units
            }
            None => self.cycles(&steps, workers, FAR),
        };
        Choice { steps, workers, bytes, cycles }
    }
}

impl Use {
    fn bytes(&self, sizes: &[f64]) -> f64 {
        self.element_bytes * self.moving.iter().map(|&class| sizes[class]).product::<f64>()
    }
}
