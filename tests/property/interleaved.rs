//! Random products in the loops that are ordered by hand, with their transposing copies and copies by sub-groups.
//!
//! The other generators draw tiles that are too small for these. Each case also runs as emitted IR, since the masks of
//! buffer loads and the counts of waits exist only there.

use super::{command, jobs, require_all, require_quotas, rng_for, without_panic};
use crate::support::amd_tables::Tables;
use crate::support::{Case, TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::kernel::{Op, Stmt};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::BTreeSet;

const USUAL_CASES: u64 = 8;
/// How many schedules are drawn in search of a legal one.
const ATTEMPTS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    Interleaved,
    TransposingCopy,
    TransposingLoad,
    WaveCopy,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn draw(rng: &mut Rng, device: &TestDevice) -> Case {
    let inputs =
        device.target.mma.iter().filter(|atom| atom.a.element.bytes() <= 2 && atom.a.element == atom.b.element);
    let atom = pick(rng, &inputs.collect_vec());
    let (input, sum, bytes) = (atom.a.element, atom.acc.element, atom.a.element.bytes());
    let [a, b] = ["m", "n"].map(|own| pick(rng, &["b, {}, k", "b, k, {}", "b, k, {}", "k, b, {}"]).replace("{}", own));
    let left = if rng.u8(..6) == 0 && bytes == 2 { format!("{input}(A[{a}] + 1)") } else { format!("A[{a}]") };
    let source = format!(
        "contraction f(A: {input}[{a}], B: {input}[{b}]) -> C: {sum}[b, m, n] {{
            precision fast  C[b, m, n] = sum[k]({left} * B[{b}])
        }}"
    );
    let waves = pick(rng, &[[1, 1], [1, 1], [2, 1], [1, 2], [2, 2]]);
    let sides = pick(rng, &[[64, 64], [64, 64], [128, 32], [32, 128], [96, 64]]);
    let tile = [waves[0] * sides[0], waves[1] * sides[1] * device.target.wave / 64];
    let depth = (pick(rng, &[64, 128]) / bytes).max(2 * atom.shape[2]);
    // A contiguous extent must be whole vectors for the fast copies, and any other may end anywhere.
    let mut extent = |name: &str, least: u32, most: u32| {
        let is_aligned = (a.ends_with(name) || b.ends_with(name)) && rng.u8(..12) > 0;
        i64::from(rng.u32(least..most).next_multiple_of(if is_aligned { 16 } else { 1 }))
    };
    let sizes = [extent("m", 20, tile[0] + 40), extent("n", 20, tile[1] + 40), extent("k", 2 * depth + 1, 5 * depth)];
    let case = Case::new(source).sizes(&[("b", rng.i64(1..3)), ("m", sizes[0]), ("n", sizes[1]), ("k", sizes[2])]);
    let ([m, n, k], most) = (atom.shape, if device.target.features.wave_copy { 4 } else { 2 });
    let more = [
        "split_k(1)",
        "split_k(1) persistent(1) store(staged)",
        "split_k(1) load(B=registers)",
        "split_k(2, interleaved)",
    ];
    case.schedule(format!(
        "instruction({}, m{m}n{n}k{k}) tile(b=1, m={}, n={}, k={depth}) waves(m={}, n={}, k=1) stages({}) {}",
        atom.family,
        tile[0],
        tile[1],
        waves[0],
        waves[1],
        rng.u32(1..=most),
        pick(rng, &more)
    ))
}

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let is_legal = |case: &Case| {
        let trial = Trial::new(case, device).unwrap();
        trial.plan(&trial.given_schedules().unwrap()).is_ok()
    };
    let case = (0..ATTEMPTS).map(|_| draw(&mut rng, device)).find(is_legal).ok_or("no schedule was legal")?;
    let attempt = without_panic(|| {
        let (plan, mut shapes) = (case.run(device)?.plan, BTreeSet::new());
        if device.is_simulated() && Tables::find().is_some() {
            case.run(&TestDevice::named(&format!("model:{}", device.target.name)))?;
        }
        for kernel in plan.kernels().unwrap() {
            Stmt::walk(&kernel.body, &mut |stmt| {
                shapes.extend(match stmt {
                    Stmt::KeepOrder => Some(Shape::Interleaved),
                    Stmt::Assign { op: Op::PickBytes, .. } => Some(Shape::TransposingCopy),
                    Stmt::LoadTransposed { .. } => Some(Shape::TransposingLoad),
                    Stmt::CopyWave { .. } => Some(Shape::WaveCopy),
                    _ => None,
                })
            });
        }
        Ok(shapes)
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main property::interleaved\n{problem}\n{case}"))
}

#[test]
fn random_interleaved_loops_match_the_reference() {
    let devices = all_devices().into_iter().filter(|device| device.target.features.keeps_order).collect_vec();
    let cases = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    // One target, or a few cases that reproduce a failure, cannot have every shape.
    if devices.len() > 1 && cases.len() >= devices.len() * USUAL_CASES as usize {
        let quotas =
            [(Shape::Interleaved, 33), (Shape::TransposingCopy, 30), (Shape::TransposingLoad, 5), (Shape::WaveCopy, 5)];
        require_quotas(&cases, &quotas);
    }
}
