//! Random schedules.

use super::program::Drawn;
use super::shape::{Group, Index};
use super::{one_in, pick};
use crate::support::{TestDevice, Trial};
use einsmith_compiler::schedule::{Schedule, Schedules};
use einsmith_compiler::{ProgramPlan, candidates};
use einsmith_runtime::Element;
use fastrand::Rng;
use itertools::Itertools;

/// How often an item that is refused is drawn again before it is left out.
const REDRAWS: usize = 4;
/// The most terms of scalar arithmetic that a case's tiles may cover, with their overhang.
const MOST_PADDED_TERMS: f64 = 2e8;

/// The items, each with how rarely it is given on a GPU and on a CPU; 0 for never.
const ITEMS: [(&str, u32, u32); 22] = [
    ("tile", 1, 1),
    ("threads", 2, 0),
    ("waves", 3, 0),
    ("micro", 0, 2),
    ("lanes", 0, 3),
    ("fuse", 10, 10),
    ("rows", 4, 6),
    ("stages", 2, 0),
    ("cluster", 2, 0),
    ("split_k", 4, 4),
    ("stream_k", 6, 0),
    ("load", 3, 6),
    ("repack", 8, 8),
    ("store", 2, 0),
    ("vector", 6, 0),
    ("producers", 4, 0),
    ("persistent", 3, 0),
    ("order", 5, 5),
    ("band", 5, 0),
    ("stagger", 6, 0),
    ("multiple_of", 10, 10),
    ("decode", 5, 0),
];

/// Plans the default schedule, one of the tuner's, or random items. `asked` always holds what was last asked for.
pub fn draw(
    rng: &mut Rng,
    trial: &Trial,
    drawn: &Drawn,
    device: &TestDevice,
    asked: &mut String,
) -> Result<ProgramPlan, String> {
    let mut plan = |text: String| {
        *asked = text;
        trial.plan(&asked.parse().unwrap())
    };
    let instruction = drawn.family.map(|family| format!("instruction({family})")).unwrap_or_default();
    let instruction = format!("{} {instruction}", drawn.fusion);
    let chosen = match rng.u8(..8) {
        0 => plan(instruction.clone()).ok(),
        1 | 2 => {
            let given: Schedules = instruction.parse().unwrap();
            let legal = candidates(&trial.request(&given)).into_iter().filter(|candidate| candidate.estimate.is_ok());
            let candidate = rng.choice(legal.collect_vec()).map(|candidate| plan(candidate.schedules.to_string()));
            candidate.transpose().map_err(|error| format!("a candidate is refused: {error}"))?
        }
        _ => random_items(rng, &Items { drawn, trial }, device, |items| {
            plan(format!("{instruction} {items}")).map_err(|error| error.item())
        }),
    };
    let chosen = match chosen {
        Some(chosen) => chosen,
        None => plan(drawn.fusion.clone()).map_err(|error| format!("there is no default schedule: {error}"))?,
    };
    let printed = chosen.schedules();
    match trial.plan(&printed.to_string().parse().unwrap()) {
        Ok(again) if again.schedules() == printed => Ok(chosen),
        Ok(again) => Err(format!("planning with {printed}\ngives {}", again.schedules())),
        Err(error) => Err(format!("the complete schedule is refused: {error}\nschedule: {printed}")),
    }
}

/// The `include` of the main kernel in a complete schedule.
pub fn fusion_of(schedules: &Schedules) -> String {
    Schedule { include: schedules.0[0].1.include.clone(), ..Schedule::default() }.to_string()
}

/// Draws items, and redraws or drops the one at fault until `plan` accepts the rest.
fn random_items(
    rng: &mut Rng,
    writer: &Items,
    device: &TestDevice,
    mut plan: impl FnMut(String) -> Result<ProgramPlan, &'static str>,
) -> Option<ProgramPlan> {
    let rarities = ITEMS.map(|(item, gpu, cpu)| (item, if device.is_cpu() { cpu } else { gpu }));
    let names = rarities.into_iter().filter(|(_, rarity)| *rarity > 0 && one_in(rng, *rarity)).collect_vec();
    let mut items = names.into_iter().filter_map(|(item, _)| Some((item, writer.draw(rng, item)?, 0))).collect_vec();
    loop {
        match plan(items.iter().map(|(item, arguments, _)| format!("{item}({arguments})")).join(" ")) {
            Ok(plan) => return Some(plan),
            Err(_) if items.is_empty() => return None,
            Err(refused) => {
                let culprit = items.iter().position(|(item, ..)| *item == refused);
                let (item, _, redraws) = items.remove(culprit.unwrap_or_else(|| rng.usize(..items.len())));
                let again =
                    writer.draw(rng, item).filter(|_| redraws < if item == "tile" { 2 * REDRAWS } else { REDRAWS / 2 });
                items.extend(again.map(|arguments| (item, arguments, redraws + 1)));
            }
        }
    }
}

struct Items<'a> {
    drawn: &'a Drawn,
    trial: &'a Trial<'a>,
}

impl Items<'_> {
    /// The arguments of an item, unless the case has nothing for it to name.
    fn draw(&self, rng: &mut Rng, item: &str) -> Option<String> {
        let (indices, is_matrix) = (&self.drawn.indices, self.drawn.family.is_some());
        let any = rng.choice(indices);
        let side = rng
            .choice(indices.iter().filter(|index| matches!(index.group, Group::Rows | Group::Columns)).collect_vec());
        let number = |rng: &mut Rng, options: &[u32]| pick(rng, options).to_string();
        let arguments = match item {
            "tile" => self.tiles(rng),
            "threads" if !is_matrix => self.per_index(rng, |rng, index| {
                let counts: &[i64] = if index.leads { &[1, 2, 3, 4, 5, 8, 12, 16, 32] } else { &[1, 2, 3] };
                rng.bool().then(|| pick(rng, counts))
            }),
            "waves" if is_matrix => self.per_index(rng, |rng, index| index.leads.then(|| pick(rng, &[1, 1, 2, 2, 3]))),
            "micro" => self.per_index(rng, |rng, index| {
                (index.leads && !index.is_reduced()).then(|| pick(rng, &[1, 2, 3, 4, 6, 8, 16, 24, 32]))
            }),
            "lanes" => any?.name.clone(),
            "fuse" => format!(
                "{}, {}",
                any?.name,
                indices.iter().find(|index| index.group == any.unwrap().group && index.name != any.unwrap().name)?.name
            ),
            "rows" => pick(rng, &["A", "B"]).to_owned(),
            "decode" if is_matrix => pick(rng, &["A", "A", "B", "A, B"]).to_owned(),
            "stages" => number(rng, &[1, 2, 3, 4, 5]),
            "cluster" if is_matrix => format!("{}={}", side?.name, pick(rng, &[2, 2, 2, 3, 4])),
            "split_k" => {
                let flags = ["atomic", "interleaved", "adjacent"].into_iter().filter(|_| one_in(rng, 3)).collect_vec();
                [number(rng, &[2, 3, 4, 7])].into_iter().chain(flags.into_iter().map(str::to_owned)).join(", ")
            }
            "stream_k" => pick(rng, &["on", "on", "off"]).to_owned(),
            "load" => self.per_tensor(rng, &self.operands(), &["tma", "async", "registers", "direct"]),
            "repack" => format!("{}={}", pick(rng, &["A", "B"]), any?.name),
            "store" => pick(rng, &["direct", "staged", "tma", "tma"]).to_owned(),
            "vector" => self.per_tensor(rng, &["A", "B", "D"], &["1", "2", "3", "4", "8"]),
            "producers" => number(rng, &[0, 32, 64, 128, 128, 256]),
            "persistent" => number(rng, &[0, 1, 1, 2]),
            "order" => {
                let mut free =
                    indices.iter().filter(|index| !index.is_reduced()).map(|index| &index.name).collect_vec();
                rng.shuffle(&mut free);
                free.into_iter().join(", ")
            }
            "band" => number(rng, &[0, 1, 2, 3, 8]),
            "stagger" => number(rng, &[2, 3, 4, 32]),
            "multiple_of" => {
                self.per_index(rng, |_, index| [8, 4, 3, 2].into_iter().find(|unit| index.extent % unit == 0))
            }
            _ => return None,
        };
        Some(arguments).filter(|arguments| !arguments.is_empty())
    }

    /// The inputs that can give an operand its name.
    fn operands(&self) -> Vec<&str> {
        let third = self.trial.program.signature().parameter("C").filter(|_| !self.drawn.fusion.is_empty());
        ["A", "B"].into_iter().chain(third.map(|_| "C")).collect()
    }

    /// A tile along every index. It may overhang, but not so far that a long sum would take minutes to simulate.
    fn tiles(&self, rng: &mut Rng) -> String {
        let drawn = self.drawn.indices.iter().map(|index| (index, self.tile(rng, index))).collect_vec();
        let padded = drawn.iter().map(|(index, size)| ((index.extent + size - 1) / size * size) as f64);
        let is_cut = self.drawn.family.is_none() && padded.product::<f64>() > MOST_PADDED_TERMS;
        let size = |index: &Index, size: i64| if is_cut { size.min(index.extent.max(1)) } else { size };
        drawn.into_iter().map(|(index, own)| format!("{}={}", index.name, size(index, own))).join(", ")
    }

    /// A tile's extent: mostly one that the instruction can take, and small enough to leave several tiles.
    fn tile(&self, rng: &mut Rng, index: &Index) -> i64 {
        if self.drawn.family.is_none() {
            return pick(
                rng,
                if index.leads { &[1, 2, 3, 4, 7, 8, 12, 16, 20, 32, 48, 64] } else { &[1, 1, 2, 3, 4, 8] },
            );
        }
        let element = self.trial.program.signature().parameters.iter().find(|parameter| parameter.name == "A");
        let depth = 32 / i64::from(element.map_or(Element::F32, |parameter| parameter.element).real().bytes());
        match (index.leads, index.group) {
            (true, Group::Reduced) => depth * pick(rng, &[1, 1, 2, 2, 3, 4, 4, 8]),
            (true, Group::Rows | Group::Columns) => {
                pick(rng, &[8, 16, 24, 32, 40, 48, 64, 64, 64, 64, 96, 104, 128, 128, 192])
            }
            _ => pick(rng, &[1, 1, 1, 1, 2, 3, 4]),
        }
    }

    fn per_index(&self, rng: &mut Rng, value: impl Fn(&mut Rng, &Index) -> Option<i64>) -> String {
        self.drawn.indices.iter().filter_map(|index| Some(format!("{}={}", index.name, value(rng, index)?))).join(", ")
    }

    fn per_tensor(&self, rng: &mut Rng, tensors: &[&str], values: &[&str]) -> String {
        let named = tensors.iter().filter(|_| !one_in(rng, 3)).collect_vec();
        named.iter().map(|tensor| format!("{tensor}={}", pick(rng, values))).join(", ")
    }
}
