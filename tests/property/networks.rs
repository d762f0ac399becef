//! Random products of many tensors against the reference: along a path, under a cap, as an einsum and as source.

use super::{command, jobs, one_in, pick, require_all, require_quotas, rng_for, view, without_panic};
use crate::support::{Case, TestDevice, Trial, devices_or, in_parallel};
use einsmith::{Compiler, Error, Precision, Specialize};
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_compiler::schedule::Schedules;
use einsmith_runtime::Element::*;
use einsmith_runtime::Parameter;
use fastrand::Rng;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

const CASES_ON_A_CPU: u64 = 48;
const CASES_ELSEWHERE: usize = 6;
const MOST_TERMS: i64 = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    SlicedEinsum,
    /// A product repeats for slices of an index that it lacks.
    RepeatsInSource,
}

const QUOTAS: [(Shape, usize); 2] = [(Shape::SlicedEinsum, 25), (Shape::RepeatsInSource, 10)];

/// The labels of operands that take them at random, so that there are diagonals, scalars and labels that many share.
fn jumble(rng: &mut Rng) -> (Vec<String>, BTreeMap<char, i64>) {
    let (mut extents, mut terms) = (BTreeMap::new(), 1);
    for label in ('a'..='z').take(rng.usize(4..10)) {
        let extent = pick(rng, &[1, 2, 3, 4, 4, 6, 8, 19, 23]).min(MOST_TERMS / terms);
        terms *= extent;
        extents.insert(label, extent);
    }
    let term =
        |rng: &mut Rng| (0..pick(rng, &[0, 1, 2, 2, 3, 3, 4])).map(|_| *rng.choice(extents.keys()).unwrap()).collect();
    ((0..rng.usize(3..14)).map(|_| term(rng)).collect(), extents)
}

/// Those of a ring with some chords, whose partial products are larger than its tensors.
fn ring(rng: &mut Rng) -> (Vec<String>, BTreeMap<char, i64>) {
    let (count, mut extents) = (rng.usize(4..12), BTreeMap::new());
    let mut inputs = vec![String::new(); count];
    for (edge, label) in ('a'..='z').take(count + 3).enumerate() {
        let ends = if edge < count { vec![edge, (edge + 1) % count] } else { rng.choose_multiple(0..count, 2) };
        ends.into_iter().for_each(|end| inputs[end].push(label));
        extents.insert(label, if edge == 0 { 19 } else { rng.i64(3..6) });
    }
    (inputs, extents)
}

/// Subscripts, operands and the case of their einsum. Its elements are -1, 0 and 1, so that every sum is exact.
fn draw(rng: &mut Rng) -> (String, Vec<EinsumOperand>, Case) {
    let (inputs, extents) = if rng.bool() { jumble(rng) } else { ring(rng) };
    let output: String = inputs.concat().chars().unique().filter(|_| one_in(rng, 6)).take(3).collect();
    let (subscripts, element) =
        (format!("{}->{output}", inputs.join(",")), pick(rng, &[F64, F64, F32, C128, I32, I8, Bool]));
    let shape = |term: &String| term.chars().map(|label| extents[&label]).collect_vec();
    let operands = inputs.iter().map(|term| EinsumOperand { element, shape: Some(shape(term)) }).collect_vec();
    let signature = Einsum::parse(&subscripts).unwrap().signature(&operands, None).unwrap();
    let mut case = Case::new(Einsum::source(&signature).text).seed(rng.u64(..));
    for (Parameter { name, .. }, term) in signature.parameters.iter().zip(inputs.iter().chain([&output])) {
        let is_input = *name != signature.result().name;
        case = case.shape(name, &shape(term));
        if is_input {
            case = case
                .draw(name, move |rng| i64::from(!one_in(rng, 8)) * if element == Bool || rng.bool() { 1 } else { -1 });
        }
        if one_in(rng, 5) {
            case = case.strides(name, &view::arbitrary(rng, &shape(term), is_input));
        }
    }
    (subscripts, operands, case)
}

fn as_einsum(trial: &mut Trial, kernel: &einsmith::Kernel, rng: &mut Rng) -> Result<bool, String> {
    let whole = kernel.bind_once(&trial.problem).map_err(|error| error.render())?;
    trial.check_binding(&whole)?;
    let mut cap = whole.workspace_bytes() as u64 / rng.u64(2..10);
    let sliced = match kernel.with_max_workspace(cap).bind_once(&trial.problem) {
        Err(Error::Schedule(refusal)) => {
            cap = refusal.to_string().rsplit(' ').nth(1).and_then(|least| least.parse().ok()).ok_or("no least")?;
            kernel.with_max_workspace(cap).bind_once(&trial.problem)
        }
        other => other,
    };
    let sliced = sliced.map_err(|error| error.render())?;
    assert!(sliced.workspace_bytes() as u64 <= cap);
    let before = einsmith_runtime::progress::slices();
    trial.check_binding(&sliced).map_err(|problem| format!("under {cap} bytes: {problem}"))?;
    assert_eq!(einsmith_runtime::progress::slices() - before, sliced.slices());
    Ok(sliced.slices() > 0)
}

fn as_source(trial: &mut Trial, rng: &mut Rng) -> Result<bool, String> {
    let schedules = Schedules::default();
    let cap = trial.plan(&schedules).map_err(|error| error.to_string())?.workspace_bytes() / rng.u64(2..10);
    let (plan, cap) = trial.plan_within(&schedules, cap)?;
    let repeats = plan.explanation().operations > plan.floor().operations as u128;
    trial.run(plan).map(|_| repeats).map_err(|problem| format!("as source, under {cap} bytes: {problem}"))
}

fn run(device: &TestDevice, compiler: &Compiler, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let (subscripts, operands, case) = draw(&mut rng);
    let step = |left: i64| rng.choose_multiple(0..left, 2);
    // A random order of many tensors has partial products of nearly all indices.
    let in_turn = |left: i64| vec![if left == operands.len() as i64 { 1 } else { left - 1 }, 0];
    let lefts = (2..=operands.len() as i64).rev();
    let path = if operands.len() < 7 { lefts.map(step).collect_vec() } else { lefts.map(in_turn).collect() };
    let path = (operands.len() < 10 || rng.bool()).then_some(&path[..]);
    let attempt = without_panic(|| {
        let mut trial = Trial::on(&case, device, compiler.device().clone())?;
        let outlines = operands.iter().map(|it| (it.element, it.shape.as_deref().unwrap())).collect_vec();
        let kernel = compiler.einsum_along(&subscripts, &outlines, None, Precision::default(), path);
        let specialize = pick(&mut rng, &[Specialize::Auto, Specialize::Never, Specialize::Always]);
        let kernel = kernel.map_err(|error| error.render())?.with_specialize(specialize);
        let found = [as_einsum(&mut trial, &kernel, &mut rng)?, as_source(&mut trial, &mut rng)?];
        Ok(QUOTAS.iter().zip(found).filter_map(|((shape, _), is_found)| is_found.then_some(*shape)).collect())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main random_networks\n{problem}\n{path:?}\n{case}"))
}

#[test]
fn random_networks_match_the_reference_sliced_and_whole() {
    let devices = devices_or(&["cpu", "sim:sm_80"]);
    let compilers = devices.iter().map(|device| Compiler::new(device.open()).with_cache(None)).collect_vec();
    let of_device = |(device, compiler)| {
        let most = if TestDevice::is_simulated(device) { CASES_ELSEWHERE } else { usize::MAX };
        jobs(std::slice::from_ref(device), CASES_ON_A_CPU).into_iter().take(most).map(move |job| (job, compiler))
    };
    let jobs = devices.iter().zip(&compilers).flat_map(of_device).sorted_by_key(|((_, seed), _)| *seed).collect_vec();
    let shapes = require_all(in_parallel(&jobs, |&((device, seed), compiler)| run(device, compiler, seed)));
    require_quotas(&shapes, if shapes.len() >= 30 { &QUOTAS } else { &[] });
}
