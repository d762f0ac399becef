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
}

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

fn compute(compiler: &Compiler, tasks: &Tasks, arguments: &[Argument]) -> Result<(), einsmith::Error> {
    let worker = compiler.worker(&tasks.encode())?;
    // SAFETY: the arguments are on the compiler's device.
    let run = |task| Ok::<_, einsmith::Error>((tasks.slices(task), unsafe { worker.run(task, arguments) }?));
    let done: Vec<_> = (0..tasks.count()).map(run).try_collect()?;
    let buffer = |(number, total): (usize, &Total)| {
        let parts = done.iter().map(|(slices, parts)| (&slices[..], &parts[number][..]));
        Buffer::from_slice(compiler.device(), &assembled(total, parts)).unwrap()
    };
    let buffers = tasks.totals().iter().enumerate().map(buffer).collect_vec();
    let views = buffers.iter().zip(tasks.totals()).map(|(buffer, Total { element, shape, .. })| {
        buffer.view(*element, 0, shape, &Order::RowMajor.strides(shape)).unwrap().into()
    });
    compiler.finish(tasks, arguments, &views.collect_vec())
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
        let mut cuts = 0;
        let spread = trial.program.spread_by(&trial.problem, |extent| {
            let is_cut = extent > 1 && cuts < MOST_CUTS && !one_in(&mut rng, 3);
            cuts += usize::from(is_cut);
            if is_cut { rng.i64(extent / 3 + 1..extent.max(extent / 3 + 2)).min(extent - 1) } else { extent }
        });
        let spread = spread.map_err(|error| einsmith::Error::from(error).render())?;
        written = format!("{:?}\n{}{}", spread.cuts, spread.task.text, spread.finish.text);
        let found = [
            (Shape::Joined, spread.totals.iter().flat_map(|total| &total.axes).any(Option::is_some)),
            (Shape::Reduced, spread.totals.iter().any(|total| !total.reduced.is_empty())),
        ];
        let tasks = Tasks::of_source(spread, None);
        trial.check_call(|arguments| compute(&compiler, &tasks, arguments).map_err(|error| error.render()))?;
        Ok(found.into_iter().filter_map(|(shape, is_found)| is_found.then_some(shape)).collect())
    });
    attempt.map_err(|problem| format!("{command} cargo test --test main in_tasks\n{problem}\n{case}\n{written}"))
}

#[test]
fn random_programs_match_the_reference_in_tasks() {
    let devices = devices_or(&["cpu"]);
    let shapes = require_all(in_parallel(&jobs(&devices, USUAL_CASES), |&(device, seed)| run(device, seed)));
    require_quotas(&shapes, if shapes.len() >= 30 { &[(Shape::Joined, 40), (Shape::Reduced, 20)] } else { &[] });
}
