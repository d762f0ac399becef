//! The tensors that TensileLite's client gives a GEMM: their types, their strides, and what they hold.

use super::data::{Dimension, PERIOD, Values};
use super::globals::Globals;
use super::problem::{Additions, ProblemType, Scales, Summed};
use super::sizes::Size;
use einsmith_runtime::Element;
use std::sync::Arc;

/// How much further into the random data each GEMM of a group starts, so that no two have the same.
const MEMBER_SHIFT: usize = 7919;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tensor {
    A,
    B,
    C,
    D,
    E,
    Bias,
    ScaleA,
    ScaleB,
    ScaleC,
    ScaleD,
    ScaleAlphaVec,
    AmaxD,
}

/// Each with the name of its parameter.
const NAMES: [(Tensor, &str); 12] = [
    (Tensor::A, "A"),
    (Tensor::B, "B"),
    (Tensor::C, "C"),
    (Tensor::D, "D"),
    (Tensor::E, "E"),
    (Tensor::Bias, "bias"),
    (Tensor::ScaleA, "scaleA"),
    (Tensor::ScaleB, "scaleB"),
    (Tensor::ScaleC, "scaleC"),
    (Tensor::ScaleD, "scaleD"),
    (Tensor::ScaleAlphaVec, "scaleAlphaVec"),
    (Tensor::AmaxD, "amaxD"),
];

impl Tensor {
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Tensor> {
        NAMES.iter().find(|(_, own)| *own == name).map(|(tensor, _)| *tensor)
    }
}

/// A row, a column, a batch and a term of the sum: a place along M, N, the batch and K.
pub type Place = [i64; 4];

/// One GEMM, alone or of a group.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub problem: &'a ProblemType,
    pub additions: &'a Additions,
    pub size: &'a Size,
    pub globals: &'a Globals,
    /// Its number in its group.
    pub member: usize,
}

/// The memory of one tensor before a call.
pub struct Memory {
    pub element: Element,
    /// What a step along each axis of a [`Place`] adds to the offset.
    strides: [i64; 4],
    pub values: Arc<Values>,
    pub first_axes: [Dimension; 2],
    shift: usize,
}

impl Gemm<'_> {
    pub fn memory(&self, tensor: Tensor) -> Memory {
        let Gemm { problem, additions, size, globals, member } = *self;
        let element = match tensor {
            Tensor::A | Tensor::B => Some(additions.stored[tensor as usize].elements[tensor as usize]),
            Tensor::C | Tensor::D => Some(problem.dest.element()),
            Tensor::E => additions.auxiliary.map(|each| each.element()),
            Tensor::Bias => additions.bias.map(|bias| bias.data_type.element()),
            Tensor::AmaxD => additions.amax.map(|each| each.element()),
            _ => None,
        };
        let element = element.unwrap_or(problem.compute.element());
        let (axes, extents, mut strides) = (self.axes(tensor), size.gemm_extents(), [0; 4]);
        axes.iter().for_each(|&(axis, stride)| strides[axis] = stride);
        let first_axes = [0, 1].map(|at| match axes.get(at) {
            Some(&(axis, stride)) => Dimension { extent: extents[axis], stride },
            None => Dimension { extent: 1, stride: 1 },
        });
        // C and D share a seed, for they are one tensor when a run is in place.
        let seed = 2 + if tensor == Tensor::D { Tensor::C } else { tensor } as u64;
        let values = Values::shared(globals.fill(tensor as usize), element, seed);
        let shift = if values.repeats() { member * MEMBER_SHIFT % PERIOD } else { 0 };
        Memory { element, strides, values, first_axes, shift }
    }

    /// The axes of a [`Place`] that a tensor has, fastest first, each with its stride.
    fn axes(&self, tensor: Tensor) -> Vec<(usize, i64)> {
        let Gemm { problem, additions, size, .. } = *self;
        let of = |matrix: usize| {
            let axis = |index| if index == problem.unrolled() { 3 } else { index };
            problem.tensor_indices()[matrix].iter().copied().map(axis).zip(size.strides[matrix].clone()).collect()
        };
        let has_vectors = additions.operand_scales == Some(Scales::Vector);
        match (tensor, additions.bias) {
            (Tensor::A | Tensor::B | Tensor::C | Tensor::D, _) => of(tensor as usize),
            (Tensor::E, _) => of(Tensor::D as usize),
            (Tensor::ScaleA, _) if has_vectors => vec![(0, 1)],
            (Tensor::ScaleB, _) if has_vectors => vec![(1, 1)],
            (Tensor::ScaleAlphaVec, _) => vec![(additions.along, 1)],
            (Tensor::Bias, Some(bias)) => {
                let axis = bias.sums.map_or(additions.along, |tensor| usize::from(tensor == Summed::B));
                // Batches cannot share a result.
                let is_dense = bias.batch_stride < 0 || bias.batch_stride == 0 && bias.sums.is_some();
                vec![(axis, 1), (2, if is_dense { size.extents[axis] } else { bias.batch_stride })]
            }
            _ => Vec::new(),
        }
    }
}

impl Memory {
    pub fn offset(&self, place: Place) -> usize {
        place.iter().zip(self.strides).map(|(at, stride)| at * stride).sum::<i64>() as usize
    }

    pub fn at(&self, place: Place) -> f64 {
        self.values.at(self.offset(place) + self.shift, &self.first_axes).re
    }
}
