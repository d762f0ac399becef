//! Random programs, divided into tasks along random cuts, against the reference.

use super::{
    chained, command, jobs, looked_up, one_in, program, require_all, require_quotas, rng_for, statements, without_panic,
};
use crate::support::{TestDevice, Trial, devices_or, in_parallel};
use einsmith::{Compiler, Tasks};
use einsmith_compiler::program::Total;
use einsmith_runtime::{Argument, Buffer, Number, Order};
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

const USUAL_CASES: u64 = 48;
const MOST_CUTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Shape {
    Joined,
    Reduced,
    Rounds,
}

const QUOTAS: [(Shape, usize); 3] = [(Shape::Joined, 40), (Shape::Reduced, 20), (Shape::Rounds, 20)];

fn combined(reduction: &str, a: Number, b: Number) -> Number {
    let ([w, x], [y, z]) = ([a.real(), a.imaginary()], [b.real(), b.imaginary()]);
    let is_greater = if let (Number::Integer(a), Number::Integer(b)) = (a, b) { a > b } else { w > y };
    match (reduction, a, b) {
        ("sum", Number::Integer(a), Number::Integer(b)) => Number::Integer(a + b),
        ("prod", Number::Integer(a), Number::Integer(b)) => Number::Integer(a.wrapping_mul(b)),
        ("sum", ..) => Number::Complex(w + y, x + z),
        ("prod", Number::Float(_), _) => Number::Float(w * y),
        ("prod", ..) => Number::Complex(w * y - x * z, w * z + x * y),
        _ if w.is_nan() || (!y.is_nan() && is_greater == matches!(reduction, "max" | "any")) => a,
        _ => b,
    }
}

/// The bytes of `total`, from the slices and the part of each task.
fn assembled<'a>(total: &Total, parts: impl Iterator<Item = (&'a [Range<i64>], &'a [u8])>) -> Vec<u8> {
    let (mut values, element, size) = (HashMap::new(), total.element, total.element.bytes() as usize);
    for (slices, part) in parts {
        let is_repeated = |cut: usize| !total.axes.contains(&Some(cut)) && !total.reduced.contains(&cut);
        if slices.iter().enumerate().any(|(cut, slice)| is_repeated(cut) && slice.start > 0) {
            continue;
        }
        let sides = total.axes.iter().zip(&total.shape).map(|(cut, &all)| cut.map_or(0..all, |it| slices[it].clone()));
        for (place, bytes) in sides.multi_cartesian_product().zip_eq(part.chunks(size)) {
            let new = element.read(bytes);
            values
                .entry(place)
                .and_modify(|old| *old = element.round(combined(&total.reduction, *old, new)))
                .or_insert(new);
        }
    }
    let places = total.shape.iter().map(|&extent| 0..extent).multi_cartesian_product();
    places.flat_map(|place| element.encode(values[&place]).to_le_bytes().into_iter().take(size)).collect()
}

fn compute(compiler: &Compiler, tasks: &Tasks, arguments: &[Argument], inputs: usize) -> Result<(), einsmith::Error> {
    fn views<'a>(totals: &'a [(Buffer, &Total)]) -> Vec<Argument<'a>> {
        let view = |(buffer, Total { element, shape, .. }): &'a (Buffer, &Total)| {
            buffer.view(*element, 0, shape, &Order::RowMajor.strides(shape)).unwrap().into()
        };
        totals.iter().map(view).collect()
    }
    let (worker, mut totals) = (compiler.worker(&tasks.encode())?, Vec::new());
    for (numbers, own) in tasks.rounds() {
        let known = [&arguments[..inputs], &views(&totals)].concat();
        // SAFETY: the arguments are on the compiler's device.
        let run = |task| Ok::<_, einsmith::Error>((tasks.locate(task).1, unsafe { worker.run(task, &known) }?));
        let done: Vec<_> = numbers.map(run).try_collect()?;
        for (number, total) in own.iter().enumerate() {
            let parts = done.iter().map(|(slices, parts)| (&slices[..], &parts[number][..]));
            totals.push((Buffer::from_slice(compiler.device(), &assembled(total, parts))?, total));
        }
    }
    compiler.finish(tasks, arguments, &views(&totals))
}

fn run(device: &TestDevice, seed: u64) -> Result<BTreeSet<Shape>, String> {
    let (mut rng, command, mut written) = (rng_for(device, seed), command(device, seed), String::new());
    let is_matrix = rng.bool();
    let case = match seed % 4 {
        0 => program::draw(&mut rng, device.target, is_matrix, None).case,
        1 => statements::draw(&mut rng, device.target, is_matrix).0.case.approximate(),
        2 => chained::draw(&mut rng, is_matrix).approximate(),
        _ => looked_up::draw(&mut rng, seed / 4, is_matrix).case,
    };
    let attempt = without_panic(|| {
        let compiler = Compiler::new(device.open()).with_cache(None);
        let mut trial = Trial::on(&case, device, compiler.device().clone())?;
        if trial.problem.extents.contains(&0) {
            return Ok(BTreeSet::new());
        }
        let (mut cuts, inputs) = ([0; 2], trial.program.signature().inputs().len());
        let spread = trial.program.spread_by(&trial.problem, |round, extent| {
            match cuts.get_mut(round).filter(|cuts| extent > 1 && **cuts < MOST_CUTS && !one_in(&mut rng, 3)) {
                Some(cuts) => *cuts += 1,
                None => return extent,
            }
            rng.i64(extent / 3 + 1..extent)
        });
        let spread = spread.map_err(|error| einsmith::Error::from(error).render())?;
        written =
            spread.rounds.iter().map(|it| format!("{:?}\n{}", it.cuts, it.task.text)).join("") + &spread.finish.text;
        let totals = || spread.rounds.iter().flat_map(|round| &round.totals);
        let found = [
            (Shape::Joined, totals().flat_map(|total| &total.axes).any(Option::is_some)),
            (Shape::Reduced, totals().any(|total| !total.reduced.is_empty())),
            (Shape::Rounds, spread.rounds.len() > 1),
        ];
        let tasks = Tasks::of_source(spread, None);
        trial.check_call(|arguments| compute(&compiler, &tasks, arguments, inputs).map_err(|error| error.render()))?;
        Ok(found.into_iter().filter_map(|(shape, is_found)| is_found.then_some(shape)).collect())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main in_tasks\n{problem}\n{case}\n{written}"))
}

#[test]
fn random_programs_match_the_reference_in_tasks() {
    let devices = devices_or(&["cpu"]);
    let shapes = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    require_quotas(&shapes, if shapes.len() >= 30 { &QUOTAS } else { &[] });
}
