//! Random einsums and programs against the reference, called as users call them, under each setting of `Specialize`.

use super::{chained, command, jobs, one_in, pick, program, require_all, rng_for, statements, view, without_panic};
use crate::support::{Case, TestDevice, Trial, devices, devices_at_each_level, in_parallel};
use einsmith::Specialize::{Always, Auto, Never};
use einsmith::{Compiler, Error};
use einsmith_compiler::program::{Einsum, EinsumOperand, NamedProblem};
use einsmith_runtime::Element::{self, *};
use fastrand::Rng;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

const EINSUMS: u64 = 40;
const PROGRAMS: u64 = 3;
/// The simulator's time goes by these.
const MOST_TERMS: i64 = 60_000;
/// A CPU copies its operands only where that pays, which takes larger problems.
const MOST_TERMS_ON_A_CPU: i64 = 2_000_000;

/// An einsum, with what `Compiler::einsum` takes.
struct Drawn {
    subscripts: String,
    operands: Vec<EinsumOperand>,
    case: Case,
}

/// Most cases of a device have its `usual` type, and so share their general kernels.
fn draw(rng: &mut Rng, usual: Element, most_terms: i64) -> Drawn {
    let (count, is_round) = (pick(rng, &[1, 2, 2, 2, 2, 3, 4]), one_in(rng, 4));
    let mut labels = Vec::from_iter('a'..='z');
    rng.shuffle(&mut labels);
    let is_deep = one_in(rng, 8);
    labels.truncate(if is_deep { rng.usize(9..15) } else { rng.usize(1..7) });
    let (mut extents, mut terms) = (BTreeMap::new(), 1);
    for &label in &labels {
        let wanted = match rng.u32(..20) {
            _ if is_deep => rng.i64(2..4),
            _ if is_round => 16 * rng.i64(1..5),
            0 if one_in(rng, 3) => 0,
            0 | 1 => 1,
            2 => rng.i64(100..9000),
            3..8 => rng.i64(10..70),
            _ => rng.i64(2..10),
        };
        let extent = wanted.min(most_terms / terms);
        terms *= extent.max(1);
        extents.insert(label, extent);
    }
    let some = |rng: &mut Rng, labels: &[char]| {
        let mut own = labels.iter().copied().filter(|_| !one_in(rng, 3)).collect_vec();
        if rng.bool() {
            rng.shuffle(&mut own);
        }
        own
    };
    let mut inputs = (0..count).map(|_| some(rng, &labels)).collect_vec();
    if let Some(&first) = inputs[0].first().filter(|label| extents[label] < 10 && one_in(rng, 6)) {
        inputs[0].push(first);
    }
    let output = some(rng, &labels.iter().copied().filter(|label| inputs.concat().contains(label)).collect_vec());
    let spell = |term: &Vec<char>| term.iter().collect::<String>();
    let subscripts = format!("{}->{}", inputs.iter().map(spell).join(","), spell(&output));
    let is_mixed = one_in(rng, 10);
    let operand = |term: &Vec<char>| EinsumOperand {
        element: if is_mixed { pick(rng, &[F64, F32, F16, BF16, C64, I8, U8, I32, I64, Bool]) } else { usual },
        shape: Some(term.iter().map(|label| extents[label]).collect()),
    };
    let operands = inputs.iter().map(operand).collect_vec();
    let signature = Einsum::parse(&subscripts).unwrap().signature(&operands, None).unwrap();
    let mut case = Case::new(Einsum::source(&signature).text).seed(rng.u64(..));
    for (parameter, term) in signature.parameters.iter().zip(inputs.iter().chain([&output])) {
        let (name, shape) = (&parameter.name, term.iter().map(|label| extents[label]).collect_vec());
        case = case.shape(name, &shape);
        if is_round {
            case = case.offset(name, 0);
        } else if one_in(rng, 3) && !is_deep {
            case = case.strides(name, &view::arbitrary(rng, &shape, *name != signature.result().name));
        }
    }
    // Partial products may be rounded, and those of several operands outgrow the whole numbers of a float.
    Drawn { subscripts, operands, case: if count > 2 { case.approximate() } else { case } }
}

fn rendered(error: Error) -> String {
    error.render()
}

fn run_einsum(device: &TestDevice, compiler: &Compiler, seed: u64) -> Result<(), String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let usual = pick(&mut rng_for(device, seed / EINSUMS), &[F32, F64, BF16, F16, C64, C128, I8, I32]);
    let most_terms = if device.is_simulated() { MOST_TERMS } else { MOST_TERMS_ON_A_CPU };
    let Drawn { subscripts, operands, case } = draw(&mut rng, usual, most_terms);
    let attempt = without_panic(|| {
        let mut trial = Trial::on(&case, device, compiler.device().clone())?;
        let outlines = operands.iter().map(|it| (it.element, it.shape.as_deref().unwrap())).collect_vec();
        let kernel = compiler.einsum(&subscripts, &outlines, None).map_err(rendered)?;
        assert_eq!(kernel.signature(), trial.program.signature());
        for specialize in [Never, Auto, Always].into_iter().take(if seed.is_multiple_of(4) { 3 } else { 2 }) {
            let binding = kernel.with_specialize(specialize).bind_once(&trial.problem).map_err(rendered)?;
            trial.check_binding(&binding).map_err(|problem| format!("under {specialize:?}: {problem}"))?;
        }
        Ok(())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main random_einsums\n{problem}\n{case}"))
}

#[test]
fn random_einsums_match_the_reference_under_each_setting() {
    let devices = devices_at_each_level();
    let compiler = |device: &TestDevice| (device.name.clone(), Compiler::new(device.open()).with_cache(None));
    let compilers: HashMap<_, _> = devices.iter().map(compiler).collect();
    // One simulator runs one launch at a time, so neighbouring jobs are for different devices.
    let jobs = jobs(&devices, EINSUMS).into_iter().sorted_by_key(|(_, seed)| *seed).collect_vec();
    require_all(in_parallel(&jobs, |&(device, seed)| run_einsum(device, &compilers[&device.name], seed)));
}

fn run_program(device: &TestDevice, seed: u64) -> Result<(), String> {
    let (mut rng, command) = (rng_for(device, seed), command(device, seed));
    let is_matrix = rng.bool();
    let case = match seed % 3 {
        0 => program::draw(&mut rng, device.target, is_matrix, None).case,
        1 => statements::draw(&mut rng, device.target, is_matrix).0.case.approximate(),
        _ => chained::draw(&mut rng, is_matrix).approximate(),
    };
    let attempt = without_panic(|| {
        let compiler = Compiler::new(device.open()).with_cache(None);
        let mut trial = Trial::on(&case, device, compiler.device().clone())?;
        for specialize in [Never, Auto, Always] {
            let compiler = compiler.clone().with_specialize(specialize);
            let kernel = compiler.compile("case", trial.program.text()).map_err(rendered)?.remove(0);
            if specialize == Auto {
                // The first shape gets its own variant, and the second a general one.
                let mut first = NamedProblem::of(kernel.signature(), &trial.problem);
                first.sizes.values_mut().filter(|_| rng.bool()).for_each(|extent| *extent = (*extent + 1) / 2);
                first.problem(kernel.signature()).iter().for_each(|problem| drop(kernel.bind_once(problem)));
            }
            let binding = kernel.bind_once(&trial.problem).map_err(rendered)?;
            trial.check_binding(&binding).map_err(|problem| format!("under {specialize:?}: {problem}"))?;
        }
        Ok(())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main random_programs_match\n{problem}\n{case}"))
}

#[test]
fn random_programs_match_the_reference_under_each_setting() {
    require_all(in_parallel(&jobs(&devices(), PROGRAMS), |&(device, seed)| run_program(device, seed)));
}
