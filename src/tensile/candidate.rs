//! From one combination of Tensile's parameters to a schedule.

use super::conditions::{self, Condition};
use super::parameters::{Parameters, Setting};
use super::problem::{ProblemType, letter};
use super::source::PACKED_INDEX;
use einsmith_compiler::schedule::{Instruction, Named, Schedule, Schedules, SplitK};
use einsmith_compiler::target::{Backend, Family, Target};
use einsmith_runtime::Element;
use thiserror::Error;

/// The widest load or store, in bytes.
const WIDEST: i64 = 16;

/// A schedule, and the runs that it is for. Parameters that give equal candidates are merged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Candidate {
    pub schedule: Schedule,
    pub conditions: Vec<Condition>,
}

/// Why parameters make no candidate. Files count on these rules to prune their products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Error)]
pub enum Rejection {
    #[error("GPU parameters do not apply on a CPU")]
    NotAGpu,
    #[error("ThreadTile is over 16 with no MatrixInstruction")]
    ThreadTile,
    #[error("ThreadTile and WorkGroup do not hold whole matrix instructions")]
    MatrixTile,
    #[error("VectorWidth does not divide ThreadTile")]
    VectorWidth,
    #[error("a vector is wider than {WIDEST} bytes")]
    WideVector,
    #[error("the tile is not one that MacroTile, MacroTileShapeMin and MacroTileShapeMax allow")]
    Shape,
    #[error("DepthU is not a multiple of LocalSplitU")]
    Depth,
    #[error("GlobalSplitU and StreamK are both on")]
    TwoSplits,
}

/// A work-group's tile and who computes it.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Along tile dimensions 0 and 1.
    pub sides: [i64; 2],
    /// Threads, or with a matrix instruction waves, along the two dimensions and the unrolled index.
    pub workers: [i64; 3],
    /// `[m, n, k, blocks]`.
    pub instruction: Option<[i64; 4]>,
    threads: i64,
}

impl Tile {
    pub fn of(parameters: &Parameters) -> Result<Tile, Rejection> {
        let numbers = [parameters.list("ThreadTile", &[4, 4]), parameters.list("WorkGroup", &[16, 16, 1])].concat();
        let [t0, t1, w0, w1, split] = numbers[..] else { unreachable!("the lengths were checked on reading") };
        let wave = parameters.number("WavefrontSize", 64);
        let (instruction, blocks0, repeats, waves) = match *parameters.list("MatrixInstruction", &[]) {
            [m, n, k, b, blocks0, r0, r1, g0, g1] => ([m, n, k, b], blocks0, [r0, r1], [g0, g1]),
            [m, n, k, b] if t1 % n == 0 => {
                let (across, waves) = (w0.max(m) / m, (w0 * w1 / wave).max(1));
                let g0 = (across / across.min(b)).min(waves);
                ([m, n, k, b], across.min(b), [t0, t1 / n], [g0, waves / g0])
            }
            [] if t0.max(t1) > 16 => return Err(Rejection::ThreadTile),
            [] => {
                let (sides, workers) = ([w0 * t0, w1 * t1], [w0, w1, split]);
                return Ok(Tile { sides, workers, instruction: None, threads: w0 * w1 * split });
            }
            _ => return Err(Rejection::MatrixTile),
        };
        let [m, n, _, blocks] = instruction;
        let sides = [m * blocks0 * repeats[0] * waves[0], n * (blocks / blocks0) * repeats[1] * waves[1]];
        if sides.iter().any(|side| !(1..=1 << 20).contains(side)) {
            return Err(Rejection::MatrixTile);
        }
        let threads = waves[0] * waves[1] * split * wave;
        Ok(Tile { sides, workers: [waves[0], waves[1], split], instruction: Some(instruction), threads })
    }

    fn check(&self, problem: &ProblemType, parameters: &Parameters) -> Result<(), Rejection> {
        let [first, second] = self.sides;
        let shapes = parameters.number("MacroTileShapeMin", 1)..=parameters.number("MacroTileShapeMax", 64);
        let exact = parameters.list("MacroTile", &[]);
        if !shapes.contains(&(first.max(second) / first.min(second))) || !(exact.is_empty() || exact == self.sides) {
            return Err(Rejection::Shape);
        }
        let width = parameters.number("VectorWidth", -1);
        if self.instruction.is_none() && width > 0 && !self.is_divided_by(width) {
            return Err(Rejection::VectorWidth);
        }
        if load_widths(parameters).into_iter().chain([width]).any(|width| width * problem.data.bytes() > WIDEST) {
            return Err(Rejection::WideVector);
        }
        Ok(())
    }

    fn is_divided_by(&self, width: i64) -> bool {
        (0..2).all(|side| self.sides[side] / self.workers[side] % width == 0)
    }

    /// `DepthU`. A negative one asks for the first depth at which the threads share the loads evenly: -1 with loads
    /// of any width, -2 with those of one operand at full width, -3 with both, and each step below doubles that.
    pub fn depth(&self, problem: &ProblemType, parameters: &Parameters) -> Option<i64> {
        let asked = parameters.number("DepthU", -1);
        if asked > 0 {
            return Some(asked);
        }
        let automatic =
            [16, 8, 4, 2].into_iter().find(|&w| w * problem.data.bytes() <= WIDEST && self.is_divided_by(w));
        let fallback = Some(parameters.number("VectorWidth", -1)).filter(|&w| w > 0).or(automatic).unwrap_or(1);
        let widths = load_widths(parameters).map(|width| if width > 0 { width } else { fallback });
        let step = self.workers[2] * self.instruction.map_or(1, |[_, _, k, _]| k);
        let fits = |&depth: &i64| {
            let blocks = self.sides.map(|side| side * depth);
            let full = (0..2).filter(|&side| blocks[side] % (self.threads * widths[side]) == 0).count() as i64;
            depth % step == 0 && blocks.iter().all(|block| block % self.threads == 0) && full >= (-asked - 1).min(2)
        };
        (2..=256).step_by(2).find(fits).map(|depth| depth << (-asked - 3).max(0))
    }
}

/// The elements of A and of B in one load; negative for the compiler's choice.
fn load_widths(parameters: &Parameters) -> [i64; 2] {
    let both = parameters.number("GlobalReadVectorWidth", -1);
    ["GlobalLoadVectorWidthA", "GlobalLoadVectorWidthB"]
        .map(|name| Some(parameters.number(name, -1)).filter(|&width| width > 0).unwrap_or(both))
}

/// A candidate with its number in its group's fork.
pub struct Numbered {
    pub ordinal: u64,
    pub candidate: Candidate,
}

impl Candidate {
    /// `has_matrix` says whether some matrix instruction of the target can compute the problem.
    pub fn derive(
        problem: &ProblemType,
        parameters: &Parameters,
        target: &Target,
        has_matrix: bool,
    ) -> Result<Candidate, Rejection> {
        if let Some(Setting::Schedule(schedule)) = parameters.get("Schedule") {
            return Ok(Candidate { schedule: (**schedule).clone(), conditions: conditions::of(problem, parameters) });
        }
        if target.backend == Backend::Host {
            return Err(Rejection::NotAGpu);
        }
        let tile = Tile::of(parameters)?;
        tile.check(problem, parameters)?;
        let conditions = conditions::of(problem, parameters);
        let multiples = conditions.iter().filter_map(|condition| match *condition {
            Condition::Multiple(index, multiple) => Some((index, multiple)),
            _ => None,
        });
        let mut schedule = Schedule {
            tile: tile_item(problem, parameters, &tile)?,
            stages: stages(problem, parameters),
            vector: vector_item(problem, parameters),
            multiple_of: named(multiples),
            ..Schedule::default()
        };
        set_workers(&mut schedule, problem, &tile, target, has_matrix);
        set_grid(&mut schedule, problem, parameters)?;
        Ok(Candidate { schedule, conditions })
    }

    pub fn schedules(&self) -> Schedules {
        Schedules(vec![(None, self.schedule.clone())])
    }
}

fn named(numbers: impl IntoIterator<Item = (usize, i64)>) -> Named<u32> {
    numbers.into_iter().map(|(index, number)| (letter(index).into(), number as u32)).collect()
}

/// Tensile tiles three indices and walks the others one value at a time.
fn tile_item(problem: &ProblemType, parameters: &Parameters, tile: &Tile) -> Result<Named<u32>, Rejection> {
    let depth = tile.depth(problem, parameters);
    if depth.is_some_and(|depth| depth % tile.workers[2] != 0) {
        return Err(Rejection::Depth);
    }
    let side = |index| match problem.tiled().iter().position(|&tiled| tiled == index) {
        Some(dimension) => Some((index, tile.sides[dimension])),
        None if index == problem.unrolled() => depth.map(|depth| (index, depth)),
        // The batches of a grouped GEMM are columns.
        None => (!problem.is_grouped()).then_some((index, 1)),
    };
    let mut item = named((0..problem.index_count).filter_map(side));
    item.extend((problem.data.packed > 1).then(|| (PACKED_INDEX.into(), problem.data.packed as u32)));
    Ok(item)
}

/// TensileLite prefetches into registers, and gives a tile that needs it all of shared memory.
fn stages(problem: &ProblemType, parameters: &Parameters) -> Option<u32> {
    let ahead = parameters.number("PrefetchGlobalRead", 1) as u32;
    (ahead == 0 || problem.additions.is_none()).then_some(1 + ahead)
}

fn vector_item(problem: &ProblemType, parameters: &Parameters) -> Named<u32> {
    let [a, b] = load_widths(parameters).map(|width| width * problem.data.packed);
    let widths = [("A", a), ("B", b), ("D", parameters.number("VectorWidth", -1))];
    widths.into_iter().filter(|(_, width)| *width > 0).map(|(name, width)| (name.into(), width as u32)).collect()
}

/// Lays threads or waves over the tile. Where the target lacks the matrix instruction, only LocalSplitU is kept.
fn set_workers(schedule: &mut Schedule, problem: &ProblemType, tile: &Tile, target: &Target, has_matrix: bool) {
    let [first, second] = problem.tiled();
    let workers = [first, second, problem.unrolled()].into_iter().zip(tile.workers);
    let workers = named(workers);
    let Some([m, n, k, blocks]) = tile.instruction else {
        schedule.threads = workers;
        schedule.instruction = Some(Instruction { family: Family::Fma, shape: None });
        return;
    };
    let (shape, elements) = ([m, n, k].map(|side| side as u32), problem.factors().map(Element::real));
    let mut atoms = target.mma.iter().filter(|atom| matches!(atom.family, Family::Mfma | Family::Wmma) && blocks == 1);
    let found = atoms.find(|atom| {
        atom.shape == shape && [atom.a.element, atom.b.element] == elements && (problem.tf32 || !atom.tf32)
    });
    if let Some(atom) = found {
        schedule.waves = workers;
        schedule.instruction = Some(Instruction { family: atom.family, shape: Some(shape) });
    } else if tile.workers[2] > 1 {
        let sharers = if has_matrix { &mut schedule.waves } else { &mut schedule.threads };
        *sharers = named([(problem.unrolled(), tile.workers[2])]);
    }
}

/// Says which work-group takes which tile, and which part of its sum.
fn set_grid(schedule: &mut Schedule, problem: &ProblemType, parameters: &Parameters) -> Result<(), Rejection> {
    // TensileLite has 0 for no split, and -1 for one that is chosen for each call.
    let asked = parameters.number("GlobalSplitU", 1);
    let ways = asked.max(1) as u32;
    let streams = parameters.number("StreamK", 0) > 0;
    if streams && ways > 1 {
        return Err(Rejection::TwoSplits);
    }
    // As in Tensile, sums that the result's type cannot hold go through a workspace.
    let holds_sums = matches!(problem.dest.element(), Element::F32 | Element::F64 | Element::I32);
    let is_split = ways > 1;
    let algorithm = parameters.get("GlobalSplitUAlgorithm");
    let adds_in_place = match &problem.additions {
        None => matches!(algorithm, None | Some(Setting::Word("SingleBuffer"))),
        Some(additions) => {
            let is_plain = additions.are_none(problem.data) && problem.dest.element() == problem.accumulator();
            is_plain && matches!(algorithm, Some(Setting::Word("SingleBuffer")))
        }
    };
    schedule.split_k = (asked >= 0 || streams).then_some(SplitK {
        ways,
        atomic: is_split && holds_sums && adds_in_place,
        interleaved: is_split && parameters.number("GlobalSplitUSummationAssignmentRoundRobin", 1) == 1,
        adjacent: is_split && parameters.number("GlobalSplitUWorkGroupMappingRoundRobin", 0) == 0,
    });
    schedule.stream_k = Some(streams);
    schedule.persistent = u32::try_from(parameters.number("PersistentKernel", 0)).ok().filter(|&n| n > 0 || !streams);

    let mapping = parameters.number("WorkGroupMapping", 8);
    let [first, second] = problem.tiled().map(|index| letter(index).to_string());
    schedule.order = if mapping < -1 { vec![first, second] } else { vec![second, first] };
    schedule.band = Some(mapping.unsigned_abs().max(1) as u32);

    // Tensile staggers only a plain sum over one index.
    let is_plain = problem.summed().len() == 1 && problem.operands.iter().all(|operand| operand.padding.is_empty());
    let stagger = parameters.number("StaggerU", 32) as u32;
    schedule.stagger = (is_plain && !streams && stagger > 1).then_some(stagger);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensile::{fork::Fork, yaml};

    fn derive(problem: &str, parameters: &str, target: &str) -> Result<Schedule, Rejection> {
        let problem = ProblemType::read(&yaml::parse(problem).unwrap(), Default::default()).unwrap();
        let fork = Fork::read(&yaml::parse(&format!("ForkParameters: [{{{parameters}}}]")).unwrap()).unwrap();
        Candidate::derive(&problem, &fork.candidate(0), Target::named(target).unwrap(), true).map(|it| it.schedule)
    }

    fn schedule(text: &str) -> Result<Schedule, Rejection> {
        Ok(text.parse().unwrap())
    }

    #[test]
    fn portable_parameters_become_schedule_items() {
        let parameters = "ThreadTile: [[1, 3]], WorkGroup: [[32, 4, 2]], DepthU: [16], GlobalSplitU: [32],
            GlobalSplitUWorkGroupMappingRoundRobin: [True], WorkGroupMapping: [-4], GlobalReadVectorWidth: [2],
            VectorWidth: [1], PrefetchGlobalRead: [2], StaggerU: [8], AssertSummationElementMultiple: [4]";
        let expected = "tile(i=32, j=12, k=16) threads(i=32, j=4, k=2) instruction(fma) stages(3)
            split_k(32, atomic, interleaved) stream_k(off) vector(A=2, B=2, D=1) persistent(0) order(i, j) band(4)
            stagger(8) multiple_of(k=4)";
        assert_eq!(derive("DataType: d", parameters, "sm_90a"), schedule(expected));
    }

    #[test]
    fn a_matrix_instruction_sets_the_tile_and_is_named_only_where_it_exists() {
        let tile = |parameters, target| derive("DataType: s", parameters, target).unwrap();
        let short = "MatrixInstruction: [[32, 32, 1, 2]], ThreadTile: [[2, 32]], WorkGroup: [[64, 4, 1]], DepthU: [8]";
        assert_eq!(tile(short, "gfx942").tile, named([(0, 128), (1, 128), (2, 8)]));
        let long = "MatrixInstruction: [[16, 16, 4, 1, 1, 4, 2, 2, 2]], DepthU: [16]";
        let (amd, nvidia) = (tile(long, "gfx942"), tile(long, "sm_90a"));
        assert_eq!(amd.tile, named([(0, 128), (1, 64), (2, 16)]));
        assert_eq!(amd.waves, named([(0, 2), (1, 2), (2, 1)]));
        assert_eq!(amd.instruction, Some(Instruction { family: Family::Mfma, shape: Some([16, 16, 4]) }));
        assert_eq!((nvidia.tile, nvidia.instruction), (amd.tile, None));
        assert_eq!(tile(&format!("{long}, WorkGroup: [[8, 8, 2]]"), "sm_90a").waves, named([(2, 2)]));
    }

    #[test]
    fn a_negative_depth_is_searched_for() {
        for (asked, found) in [(-1, 4), (-2, 16), (-3, 16), (-4, 32)] {
            let schedule = derive("DataType: s", &format!("DepthU: [{asked}]"), "gfx942").unwrap();
            assert_eq!(schedule.tile[2].1, found, "DepthU {asked}");
        }
    }

    #[test]
    fn structural_rules_prune() {
        let rejection = |parameters| derive("DataType: d", parameters, "gfx942").unwrap_err();
        assert_eq!(rejection("ThreadTile: [[1, 3]], VectorWidth: [2]"), Rejection::VectorWidth);
        assert_eq!(rejection("GlobalReadVectorWidth: [4]"), Rejection::WideVector);
        assert_eq!(rejection("ThreadTile: [[8, 1]], MacroTileShapeMax: [4]"), Rejection::Shape);
        assert_eq!(rejection("StreamK: [1], GlobalSplitU: [2]"), Rejection::TwoSplits);
    }
}
