//! The right results of one of TensileLite's GEMMs, by the steps of its client's reference.
//!
//! Each step is rounded as there, but for the sums and the inside of an activation, which are taken in `f64`.

use super::{MOST_VALIDATED, Results, Sample, activation, coordinates, ordinals};
use crate::tensile::problem::{Activation, Scales, Summed};
use crate::tensile::sizes::Size;
use crate::tensile::tensors::{Gemm, Memory, Place, Tensor};
use einsmith_runtime::{Element, Kind, Number};
use rayon::prelude::*;
use std::borrow::Cow;
use std::sync::OnceLock;

/// The most products that are worked out for one size, which takes some seconds.
const MOST_TERMS: u64 = 1 << 32;
/// A is converted only once if it has at most this many elements, and rows.
const MOST_KEPT: [u64; 2] = [1 << 26, 1 << 20];
/// What it costs, in products, to convert an element.
const CONVERSION_COST: u64 = 32;
/// How far a few roundings to `f32` can move a value, as a share of the largest that was rounded.
const ROUNDINGS: f64 = 1.0 / (1 << 20) as f64;

/// The most elements of D that are compared at this size.
pub fn most_validated(size: &Size) -> u64 {
    let cost = size.gemm_extents()[3].max(1) as u64 * if kept_rows(size) > 0 { 1 } else { CONVERSION_COST };
    (MOST_TERMS / cost).clamp(1, MOST_VALIDATED)
}

fn kept_rows(size: &Size) -> usize {
    let [m, _, batches, k] = size.gemm_extents().map(|extent| extent as u64);
    let rows = m.saturating_mul(batches);
    if rows.saturating_mul(k) <= MOST_KEPT[0] && rows <= MOST_KEPT[1] { rows as usize } else { 0 }
}

/// What to compare of each result.
pub fn results(gemm: Gemm) -> Vec<Results> {
    let (additions, reference) = (gemm.additions, Reference::new(gemm));
    let wanted = gemm.globals.elements_to_validate.unwrap_or(u64::MAX).min(most_validated(gemm.size));
    let [m, n, batches, _] = reference.extents;
    let chosen = ordinals((m * n * batches) as u64, Some(wanted));
    let columns: Vec<_> = chosen.chunk_by(|a, b| a / m as u64 == b / m as u64).collect();
    let column = |ordinals: &[u64]| {
        let number = ordinals[0] as i64 / m;
        reference.column(number % n, number / n, ordinals.iter().map(|&ordinal| ordinal as i64 % m))
    };
    let writes_e = additions.auxiliary.is_some() && !additions.gradient;
    let matrix = |tensor: Tensor, value: fn(&Point) -> f64| {
        let memory = gemm.memory(tensor);
        let sample = |(&ordinal, point): (&u64, Point)| {
            let doubt = if memory.element.kind() == Kind::Integer { point.doubt } else { 0.0 };
            sample(&memory, ordinal, point.place, value(&point), doubt)
        };
        let samples = columns.par_iter().flat_map_iter(|ordinals| ordinals.iter().zip(column(ordinals)).map(sample));
        let extents = gemm.size.extents[..gemm.problem.result_rank].to_vec();
        Results { name: tensor.name(), member: None, element: memory.element, extents, samples: samples.collect() }
    };
    let mut results = vec![matrix(Tensor::D, |point| point.scaled)];
    results.extend(writes_e.then(|| matrix(Tensor::E, |point| point.linear)));
    if wanted > 0 {
        results.extend(additions.amax.map(|_| reference.amax()));
        results.extend(additions.bias.and_then(|bias| bias.sums).map(|tensor| reference.bias_gradient(tensor, wanted)));
    }
    results
}

/// `value` as it is stored. If it is known only to within `doubt`, so is the result.
fn sample(memory: &Memory, ordinal: u64, place: Place, value: f64, doubt: f64) -> Sample {
    let store = |value: f64| match memory.element {
        Element::I8 => value.round_ties_even().clamp(-128.0, 127.0),
        element => element.round(Number::Float(value)).real(),
    };
    let moved = |by: f64| if by == 0.0 { 0.0 } else { (store(value + by) - store(value)).abs() };
    // Next to an overflow, the distance would be infinite.
    let slack = [doubt, -doubt].map(moved).into_iter().filter(|distance| distance.is_finite()).fold(0.0, f64::max);
    Sample { ordinal, offset: memory.offset(place), value: store(value).into(), slack }
}

/// One element of the result on its way, before any of it is stored.
struct Point {
    place: Place,
    /// Before the activation.
    linear: f64,
    activated: f64,
    /// After D's scale.
    scaled: f64,
    /// How far another order of the same roundings could move these.
    doubt: f64,
}

/// Rounds each step to the accumulator's type, and notes whether that lost anything.
struct Steps {
    accumulator: Element,
    largest: f64,
    is_exact: bool,
}

impl Steps {
    fn round(&mut self, value: f64) -> f64 {
        let rounded = accumulated(self.accumulator, value);
        self.largest = self.largest.max(value.abs());
        self.is_exact &= rounded == value || self.accumulator == Element::I32;
        rounded
    }
}

fn accumulated(accumulator: Element, value: f64) -> f64 {
    match accumulator {
        Element::F32 => f64::from(value as f32),
        Element::I32 => f64::from(value as i128 as i32),
        _ => value,
    }
}

struct Reference<'a> {
    gemm: Gemm<'a>,
    extents: Place,
    accumulator: Element,
    alpha: f64,
    beta: f64,
    arguments: [f64; 2],
    operands: [Memory; 2],
    /// Whether A and B are stored in more bytes than they are multiplied in.
    is_wide: [bool; 2],
    operand_scales: Option<[Memory; 2]>,
    c: Memory,
    result_scales: Option<[Memory; 2]>,
    alpha_vector: Option<Memory>,
    /// The bias of a forward pass.
    bias: Option<Memory>,
    /// The E of a backward pass.
    e: Option<Memory>,
    /// The rows of A, as they are multiplied, unless they are too many to keep.
    rows: Vec<OnceLock<Vec<f64>>>,
}

impl<'a> Reference<'a> {
    fn new(gemm: Gemm<'a>) -> Reference<'a> {
        let Gemm { problem, additions, size, globals, .. } = gemm;
        let memory = |tensor| gemm.memory(tensor);
        let reads_e = additions.gradient && additions.activation != Activation::None;
        Reference {
            gemm,
            extents: size.gemm_extents(),
            accumulator: problem.accumulator(),
            alpha: globals.scalar(problem, 0).real(),
            beta: globals.scalar(problem, 1).real(),
            arguments: globals.activation_arguments(problem).map(|argument| argument.real()),
            operands: [Tensor::A, Tensor::B].map(memory),
            is_wide: additions.stored.map(|stored| stored.bytes() > problem.data.bytes()),
            operand_scales: additions.operand_scales.map(|_| [Tensor::ScaleA, Tensor::ScaleB].map(memory)),
            c: memory(Tensor::C),
            result_scales: additions.result_scales.then(|| [Tensor::ScaleC, Tensor::ScaleD].map(memory)),
            alpha_vector: additions.alpha_vector.then(|| memory(Tensor::ScaleAlphaVec)),
            bias: additions.bias.filter(|_| !additions.gradient).map(|_| memory(Tensor::Bias)),
            e: reads_e.then(|| memory(Tensor::E)),
            rows: vec![OnceLock::new(); kept_rows(size)],
        }
    }

    /// The factors that A (0) or B (1) gives the sum at `place`. A wide operand is scaled, and then narrowed.
    fn factors(&self, side: usize, [i, j, batch, _]: Place) -> Vec<f64> {
        let stored = (0..self.extents[3]).map(|l| self.operands[side].at([i, j, batch, l]));
        if !self.is_wide[side] {
            return stored.collect();
        }
        let scales =
            self.operand_scales.as_ref().filter(|_| self.gemm.additions.operand_scales == Some(Scales::Scalar));
        let scale = scales.map(|scales| scales[side].at([0; 4]));
        let scaled = stored.map(|value| scale.map_or(value, |scale| accumulated(self.accumulator, value * scale)));
        let narrow = self.gemm.problem.data.elements[side];
        let number = |value: f64| match narrow.kind() {
            Kind::Integer => Number::Integer(value as i128),
            _ => Number::Float(value),
        };
        scaled.map(|value| narrow.round(number(value)).real()).collect()
    }

    /// The elements in these `rows` of one column of the result.
    fn column(&self, j: i64, batch: i64, rows: impl Iterator<Item = i64>) -> Vec<Point> {
        // With an alpha of 0, the operands are not read.
        let b = (self.alpha != 0.0).then(|| self.factors(1, [0, j, batch, 0]));
        let point = |i: i64| {
            let place = [i, j, batch, 0];
            let a = || match self.rows.get((batch * self.extents[0] + i) as usize) {
                Some(row) => Cow::Borrowed(&row.get_or_init(|| self.factors(0, place))[..]),
                None => Cow::Owned(self.factors(0, place)),
            };
            self.finish(place, b.as_ref().map_or(0.0, |b| dot(&a(), b)))
        };
        rows.map(point).collect()
    }

    fn finish(&self, place: Place, sum: f64) -> Point {
        let mut steps = Steps { accumulator: self.accumulator, largest: 0.0, is_exact: true };
        let mut alpha = self.alpha;
        for (scale, is_wide) in self.operand_scales.iter().flatten().zip(self.is_wide) {
            if !is_wide {
                alpha = steps.round(alpha * scale.at(place));
            }
        }
        let sum = steps.round(sum);
        let mut linear = steps.round(alpha * sum);
        if let Some(vector) = &self.alpha_vector {
            linear = steps.round(linear * vector.at(place));
        }
        if self.beta != 0.0 {
            let mut old = steps.round(self.beta * self.c.at(place));
            if let Some([scale_c, _]) = &self.result_scales {
                old = steps.round(old * scale_c.at(place));
            }
            linear = steps.round(linear + old);
        }
        if let Some(bias) = &self.bias {
            let bias = steps.round(bias.at(place));
            linear = steps.round(linear + bias);
        }
        let function = self.gemm.additions.activation;
        let argument = self.e.as_ref().map_or(linear, |e| steps.round(e.at(place)));
        let value = steps.round(activation::apply(function, argument, self.arguments));
        let activated = if self.e.is_some() { steps.round(linear * value) } else { value };
        let scale = self.result_scales.as_ref().map_or(1.0, |[_, scale_d]| scale_d.at(place));
        let is_exact = steps.is_exact && function.is_piecewise_linear();
        let (largest, scaled) = (steps.largest * scale.abs().max(1.0), steps.round(activated * scale));
        let doubt = if is_exact && steps.is_exact { 0.0 } else { ROUNDINGS * largest };
        Point { place, linear, activated, scaled, doubt }
    }

    /// The largest magnitude before D's scale, over every element. A NaN does not count.
    fn amax(&self) -> Results {
        let [m, n, batches, _] = self.extents;
        let columns = if m == 0 { 0 } else { n * batches };
        let points = (0..columns).into_par_iter().flat_map_iter(|at| self.column(at % n, at / n, 0..m));
        let largest = points.map(|point| point.activated.abs()).reduce(|| 0.0, f64::max).max(0.0);
        let memory = self.gemm.memory(Tensor::AmaxD);
        let samples = vec![sample(&memory, 0, [0; 4], largest, 0.0)];
        Results { name: Tensor::AmaxD.name(), member: None, element: memory.element, extents: Vec::new(), samples }
    }

    /// The sums along K of A or B as they are stored, or along N of the result before it is.
    fn bias_gradient(&self, tensor: Summed, wanted: u64) -> Results {
        let [m, n, batches, k] = self.extents;
        let (memory, length) = (self.gemm.memory(Tensor::Bias), if tensor == Summed::B { n } else { m });
        let chosen = ordinals((length * batches) as u64, Some(wanted));
        // Each sum comes with that of its terms' magnitudes.
        let add = |[sum, size]: [f64; 2], term: f64| [sum + term, size + term.abs()];
        let of_batch = |ordinals: &[u64]| {
            let (batch, lines) = (ordinals[0] as i64 / length, || ordinals.iter().map(|&at| at as i64 % length));
            let mut sums = vec![[0.0; 2]; ordinals.len()];
            if tensor == Summed::D {
                for j in 0..n {
                    let points = self.column(j, batch, lines());
                    sums.iter_mut().zip(points).for_each(|(sum, point)| *sum = add(*sum, point.scaled));
                }
            } else {
                let operand = &self.operands[usize::from(tensor == Summed::B)];
                let sum = |line| (0..k).map(|l| operand.at([line, line, batch, l])).fold([0.0; 2], add);
                sums = lines().map(sum).collect();
            }
            sums
        };
        let batches_of_lines: Vec<_> = chosen.chunk_by(|a, b| a / length as u64 == b / length as u64).collect();
        let parts = batches_of_lines.into_par_iter().flat_map(|ordinals| ordinals.par_chunks(256));
        let sums: Vec<_> = parts.flat_map_iter(of_batch).collect();
        let extents = vec![length, batches];
        let sample = |(&ordinal, [sum, size]): (&u64, [f64; 2])| {
            let [line, batch] = coordinates(ordinal, &extents)[..] else { unreachable!("there are two extents") };
            let doubt = if self.accumulator == Element::F32 { ROUNDINGS * size } else { 0.0 };
            sample(&memory, ordinal, [line, line, batch, 0], accumulated(self.accumulator, sum), doubt)
        };
        let samples = chosen.iter().zip(sums).map(sample).collect();
        Results { name: Tensor::Bias.name(), member: None, element: memory.element, extents, samples }
    }
}

/// In several partial sums, which the processor takes together.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sums, (a, rest_of_a), (b, rest_of_b)) = ([0.0; 8], a.as_chunks::<8>(), b.as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().chain(rest_of_a.iter().zip(rest_of_b).map(|(a, b)| a * b)).sum()
}
