//! The right results, worked out from Tensile's own definition of a problem.
//!
//! This reads flat memory through Tensile's strides and shares nothing with the translation into source, so a run
//! checks the translation as well as the kernel.

mod activation;
pub mod lite;

use super::data::{Dimension, PERIOD, Values, complex, number};
use super::globals::Globals;
use super::problem::{Operand, ProblemType};
use super::sizes::Size;
use einsmith_runtime::{Element, Kind};
use itertools::iproduct;
use num_complex::Complex64;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// The most results that are compared for one size.
pub const MOST_VALIDATED: u64 = 1 << 24;

/// What is compared of one result.
pub struct Results {
    /// The name of its parameter.
    pub name: &'static str,
    /// The GEMM of a group that it belongs to.
    pub member: Option<usize>,
    pub element: Element,
    pub extents: Vec<i64>,
    pub samples: Vec<Sample>,
}

/// One element of a result.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Its place among the results, the first index fastest.
    pub ordinal: u64,
    /// Its place in memory.
    pub offset: usize,
    pub value: Complex64,
    /// How far from that a result is right, whatever the tolerance says.
    pub slack: f64,
}

/// The results to compare, in the order of memory. `data` is that of A, B and C.
pub fn samples(problem: &ProblemType, size: &Size, globals: &Globals, data: &[Arc<Values>]) -> Vec<Sample> {
    let extents = &size.extents[..problem.result_rank];
    let ordinals = ordinals(extents.iter().product::<i64>() as u64, globals.elements_to_validate);
    if ordinals.is_empty() {
        return Vec::new();
    }
    let [alpha, beta] = [0, 1].map(|which| complex(globals.scalar(problem, which)));
    let [a, b] = [0, 1].map(|tensor| Walk::new(problem, size, tensor, &data[tensor]));
    let (dest, axes_of_c) = (problem.dest.element(), first_axes(problem, size, 2));
    // Complex multiplication would turn an infinite real value into NaN.
    let is_complex = dest.kind() == Kind::Complex;
    let times = |x: Complex64, y: Complex64| if is_complex { x * y } else { (x.re * y.re).into() };
    // The longest summed index is walked in lines, one for each combination of the others.
    let along = problem.summed().max_by_key(|&index| size.extents[index]).unwrap_or_default();
    let others: Vec<_> = problem.summed().map(|index| if index == along { 1 } else { size.extents[index] }).collect();
    let lines = others.iter().fold(1, |lines, &extent| u64::saturating_mul(lines, extent as u64));
    let sum = |place: &[i64]| {
        let line = |(line, byte)| {
            let place = [place, &coordinates(line, &others)].concat();
            let first = |count: usize| {
                let factors = a.line(&place, along, byte).zip(b.line(&place, along, byte));
                factors.take(count).map(|(x, y)| times(x, y)).sum::<Complex64>()
            };
            match size.extents[along] as usize {
                // Whatever the strides, the terms repeat when the data do.
                terms if terms > PERIOD && a.repeats() && b.repeats() => {
                    first(PERIOD) * (terms / PERIOD) as f64 + first(terms % PERIOD)
                }
                terms => first(terms),
            }
        };
        iproduct!(0..lines, 0..problem.data.packed).map(line).sum()
    };
    let sample = |ordinal: u64| {
        let place = coordinates(ordinal, extents);
        let offset =
            |tensor: usize| place.iter().zip(&size.strides[tensor]).map(|(x, step)| x * step).sum::<i64>() as usize;
        let mut value = Complex64::ZERO;
        if alpha != Complex64::ZERO {
            value += times(alpha, sum(&place));
        }
        if beta != Complex64::ZERO {
            value += times(beta, data[2].at(offset(2), &axes_of_c));
        }
        Sample { ordinal, offset: offset(3), value: complex(dest.round(number(value, dest))), slack: 0.0 }
    };
    let mut samples: Vec<_> = ordinals.into_par_iter().map(sample).collect();
    samples.sort_unstable_by_key(|sample| sample.offset);
    samples
}

/// About `wanted` of `count` results and the last, at a step that is in tune with no extent.
fn ordinals(count: u64, wanted: Option<u64>) -> Vec<u64> {
    let wanted = wanted.unwrap_or(count).min(MOST_VALIDATED);
    if wanted == 0 || count == 0 {
        return Vec::new();
    }
    let step = ((count / wanted).max(1)..).find(|&step| num_integer::gcd(step, count) == 1).unwrap_or(1);
    (0..count - 1).step_by(step as usize).chain([count - 1]).collect()
}

pub fn coordinates(mut ordinal: u64, extents: &[i64]) -> Vec<i64> {
    let digit = |&extent: &i64| {
        let coordinate = ordinal % extent as u64;
        ordinal /= extent as u64;
        coordinate as i64
    };
    extents.iter().map(digit).collect()
}

/// A tensor's first two axes.
pub fn first_axes(problem: &ProblemType, size: &Size, tensor: usize) -> [Dimension; 2] {
    let (indices, unit) = (&problem.tensor_indices()[tensor], if tensor < 2 { problem.data.packed } else { 1 });
    [0, 1].map(|at| match indices.get(at) {
        Some(&index) => {
            Dimension { extent: size.extents[index], stride: size.strides[tensor][at].saturating_mul(unit) }
        }
        None => Dimension { extent: 1, stride: 1 },
    })
}

/// Tensile's test of a result of type `element`.
pub fn is_close(found: Complex64, sample: &Sample, element: Element, problem: &ProblemType) -> bool {
    let tolerance = match element.real() {
        // Products then keep the 10 bits of fraction that f16 has.
        Element::F32 if problem.tf32 => 0.01,
        Element::F64 => 1e-12,
        Element::F32 => 1e-4,
        Element::F16 => 0.01,
        Element::BF16 => 0.1,
        Element::F8E4M3Fnuz | Element::F8E4M3 => 0.125,
        Element::F8E5M2Fnuz | Element::F8E5M2 => 0.25,
        _ => 0.0,
    };
    let is_same = |x: f64, r: f64| x == r || x.is_nan() && r.is_nan() || (x - r).abs() <= sample.slack;
    let is_close = |x: f64, r: f64| is_same(x, r) || (x - r).abs() / (x.abs() + r.abs() + 1.0) < tolerance;
    is_close(found.re, sample.value.re) && is_close(found.im, sample.value.im)
}

/// How the terms of a sum read one operand.
struct Walk<'a> {
    data: &'a Values,
    axes: [Dimension; 2],
    operand: &'a Operand,
    size: &'a Size,
    packed: i64,
    /// The stride of each index; 0 for those that the operand lacks.
    strides: Vec<i64>,
    /// For each padding, the positions that are memory.
    windows: Vec<Range<i64>>,
}

impl<'a> Walk<'a> {
    fn new(problem: &'a ProblemType, size: &'a Size, tensor: usize, data: &'a Values) -> Walk<'a> {
        let (operand, extents, packed) = (&problem.operands[tensor], &size.extents, problem.data.packed);
        let stride = |index| size.strides[tensor].get(operand.position(index)).copied().unwrap_or(0);
        let windows = operand.padding.iter().zip(&size.padding[tensor]).map(|(pad, &[start, end])| {
            start..extents[pad.free] * stride(pad.free) + (extents[pad.summed] - 1) * stride(pad.summed) - end
        });
        let (axes, strides) = (first_axes(problem, size, tensor), (0..problem.index_count).map(stride).collect());
        Walk { data, axes, operand, size, packed, strides, windows: windows.collect() }
    }

    fn repeats(&self) -> bool {
        self.data.repeats() && self.windows.is_empty()
    }

    /// The operand's elements along `index` from `place`, where that index is 0. `byte` picks one of a packed element.
    fn line(&self, place: &[i64], index: usize, byte: i64) -> impl Iterator<Item = Complex64> {
        // What some indices add to the offset at `place`, and what each step along the line adds to that.
        let position = |indices: &[usize]| {
            indices.iter().fold((0, 0), |(first, step), &at| {
                let (stride, moves) = (self.strides[at], i64::from(at == index));
                match self.operand.mirrored.contains(&at) {
                    true => (first + (self.size.extents[at] - 1 - place[at]) * stride, step - moves * stride),
                    false => (first + place[at] * stride, step + moves * stride),
                }
            })
        };
        let (first, step) = position(&self.operand.indices);
        let first = first - self.windows.iter().map(|memory| memory.start).sum::<i64>();
        let padded: Vec<_> = self.operand.padding.iter().map(|pad| position(&[pad.free, pad.summed])).collect();
        (0..self.size.extents[index]).map(move |x| {
            if padded.iter().zip(&self.windows).any(|((first, step), memory)| !memory.contains(&(first + x * step))) {
                return Complex64::ZERO;
            }
            let value = self.data.at(((first + x * step) * self.packed + byte) as usize, &self.axes);
            if self.operand.conjugate { value.conj() } else { value }
        })
    }
}
