//! The tile form alone: kernels that no planner wrote are verified, lowered and run, and broken ones are refused.

mod builder;
mod refusals;

use crate::support::{Case, TestDevice, Trial, all_devices, in_parallel};
use builder::{Builder, Multiplier};
use einsmith_compiler::expression::{BinaryOp, Condition, IndexId, ReduceOp, Value};
use einsmith_compiler::target::Target;
use einsmith_compiler::tile::{Loop, Pipeline, TileId, TileKernel, TileStmt};
use einsmith_compiler::{launch, lower};
use einsmith_runtime::Element::{F16, F32};
use einsmith_runtime::Number;
use einsmith_runtime::manifest::Variant;
use itertools::{Itertools, iproduct};

const I: IndexId = 0;
const J: IndexId = 1;
const D: IndexId = 2;
const E: IndexId = 3;

/// Two products with a `Map` and a `Reduce` between them. The first's columns are the second's reduction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Chain {
    /// One tile holds all of `j`, and the second product takes the scores less their row's maximum.
    Whole,
    /// A loop over `j` holds both products, and keeps a running maximum.
    Looped,
}

/// Single threads, and one instruction of each of the target's families, each with one and with several along N.
fn multipliers(target: &'static Target) -> Vec<Multiplier> {
    let suits =
        target.mma.iter().filter(|atom| [atom.a.element, atom.b.element] == [F16; 2] && 32 % atom.shape[1] == 0);
    let atoms = suits.rev().unique_by(|atom| atom.family);
    let matrix = iproduct!(atoms, [[2, 1], [1, 2]]).map(|(atom, counts)| Multiplier { atom: Some(atom), counts });
    matrix.chain([[64, 1], [16, 4]].map(|counts| Multiplier { atom: None, counts })).collect()
}

fn tile(multiplier: Multiplier) -> [(&'static str, u32); 4] {
    let (rows, [width, depth]) =
        (multiplier.shape()[0] * multiplier.counts[0], if multiplier.atom.is_some() { [64, 32] } else { [8, 4] });
    [("i", rows.max(32)), ("j", width), ("d", depth), ("e", width)]
}

/// No extent is a whole number of tiles. All scores of a row can be negative, so padding would win its maximum.
fn case(chain: Chain, multiplier: Multiplier) -> Case {
    let rest = match chain {
        Chain::Whole => "O[i, e] = sum[j](f16(P[i, j] - top[i]) * V[e, j])",
        Chain::Looped => "O[i, e] = sum[j](f16(P[i, j]) * V[e, j]) - top[i]",
    };
    let source = format!(
        "contraction chain(Q: f16[i, d], K: f16[j, d], V: f16[e, j]) -> O: f32[i, e] {{
            let P[i, j] = min(sum[d](Q[i, d] * K[j, d]), 50) - 40
            let top[i] = max[j](P[i, j])
            {rest}
        }}"
    );
    let [i, j, d, e] = tile(multiplier).map(|(_, extent)| i64::from(extent));
    let j = if chain == Chain::Whole { j - 3 } else { 2 * j + 3 };
    let case = Case::new(source).sizes(&[("i", 2 * i + 5), ("j", j), ("d", 2 * d + 1), ("e", e + 3)]);
    case.draw("K", |rng| rng.i64(1..=3))
}

fn constant(value: f64) -> Value {
    Value::Const(F32, Number::from(value))
}

/// The statements that compute a tile of `P` and the maximum of each of its rows, with those two tiles.
fn scores(b: &mut Builder, pipeline: Pipeline) -> (Vec<TileStmt>, [TileId; 2]) {
    let ((sum, clear), (ring, operands, mut step)) =
        (b.accumulators("S", [I, J, D]), b.ring(2, [("Q", [I, D]), ("K", [J, D])]));
    step.extend(b.multiply(sum, operands, [I, J, D]).into_iter().chain([TileStmt::Release(ring)]));
    let (capped, top) = (b.like(sum, "P", |_| ()), b.rows_of(sum, "top"));
    let value = b.element(sum).binary(BinaryOp::Min, constant(50.0)).binary(BinaryOp::Sub, constant(40.0));
    let statements = vec![
        clear,
        TileStmt::Loop(Loop { over: vec![D], within: Condition::default(), pipeline, body: step, run: None }),
        TileStmt::Map { to: capped, value },
        TileStmt::Reduce { to: top, from: capped, op: ReduceOp::Max },
    ];
    (statements, [capped, top])
}

fn build(trial: &Trial, chain: Chain, multiplier: Multiplier) -> TileKernel {
    let mut b = Builder::new(trial, multiplier, &tile(multiplier), vec![E, I]);
    let (mut both, [capped, top]) =
        scores(&mut b, if multiplier.has_producers() { Pipeline::None } else { Pipeline::Slots });
    let (weights, (sum, clear)) = (b.narrowed(capped, "W", F16, J), b.accumulators("O_sum", [I, E, J]));
    let (ring, [values], fill) = b.ring(1, [("V", [E, J])]);
    let less_top = b.element(capped).binary(BinaryOp::Sub, b.element(top));
    both.push(TileStmt::Map {
        to: weights,
        value: if chain == Chain::Whole { less_top } else { b.element(capped) }.cast(F16),
    });
    both.extend([fill, b.multiply(sum, [weights, values], [I, E, J]), vec![TileStmt::Release(ring)]].concat());
    b.kernel.body = match chain {
        Chain::Whole => [vec![clear], both, vec![b.store("O", sum, b.element(sum))]].concat(),
        Chain::Looped => {
            let highest = b.like(top, "highest", |_| ());
            both.push(TileStmt::Map { to: highest, value: b.element(highest).binary(BinaryOp::Max, b.element(top)) });
            vec![
                clear,
                TileStmt::Map { to: highest, value: constant(f64::NEG_INFINITY) },
                TileStmt::Loop(Loop {
                    over: vec![J],
                    within: Condition::default(),
                    pipeline: Pipeline::None,
                    body: both,
                    run: None,
                }),
                b.store("O", sum, b.element(sum).binary(BinaryOp::Sub, b.element(highest))),
            ]
        }
    };
    b.kernel
}

/// The kernel for one multiplier of a simulated target.
fn example(target: &str, chain: Chain, choice: usize) -> TileKernel {
    let device = TestDevice::named(&format!("sim:{target}"));
    let multiplier = multipliers(device.target)[choice];
    build(&Trial::new(&case(chain, multiplier), &device).unwrap(), chain, multiplier)
}

#[test]
fn two_products_with_a_map_and_a_reduction_between_them_run_on_every_gpu() {
    let devices = all_devices().into_iter().filter(|device| !device.is_cpu()).collect_vec();
    let jobs = devices
        .iter()
        .flat_map(|device| iproduct!([device], multipliers(device.target), [Chain::Whole, Chain::Looped]));
    let failures = in_parallel(&jobs.enumerate().collect_vec(), |&(number, (device, multiplier, chain))| {
        let case = case(chain, multiplier).seed(number as u64);
        let mut trial = Trial::new(&case, device).unwrap();
        let mut form = build(&trial, chain, multiplier);
        // Two in three walk several tiles, so that the last tile's readers meet the next one's writers.
        form.order.persistent = u32::from(number % 3 > 0);
        let run = |trial: &mut Trial| {
            let kernel = lower::gpu::lower(&form).map_err(|error| error.to_string())?;
            let launches = vec![launch(kernel, device.target, device.code()).unwrap()];
            trial.check(Variant { guard: form.facts.guard(), launches, ..Variant::default() })
        };
        run(&mut trial).err().map(|problem| format!("on {}: {problem}\n{form}", device.name))
    });
    let failures = failures.into_iter().flatten().collect_vec();
    assert!(failures.is_empty(), "{} kernels failed. The first, {}", failures.len(), failures[0]);
}

#[test]
fn scores_stay_in_registers_where_the_layouts_allow_it() {
    let passes_through_shared_memory = |choice| example("sm_80", Chain::Whole, choice).to_string().contains("W_shared");
    assert_eq!([0, 1].map(passes_through_shared_memory), [false, true]);
}

#[test]
fn a_kernel_with_nested_loops_prints_as_recorded() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../snapshots/ir");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!("by_hand.sm_80.tile", example("sm_80", Chain::Looped, 1).to_string()));
}
