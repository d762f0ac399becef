//! A call with its addresses and data left out.

use crate::{HostExpr, Number, Signature, strided};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The sizes, strides, alignments and scalars of one call: all that selects a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// The value of each of the signature's extents.
    #[doc(hidden)]
    pub extents: Vec<i64>,
    /// One entry for each of the signature's parameters.
    #[doc(hidden)]
    pub arguments: Vec<ArgumentLayout>,
}

/// What a [`Problem`] keeps of one argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArgumentLayout {
    /// A tensor.
    Tensor {
        /// The step along each axis, in elements. For a packed type, in bytes.
        strides: Vec<i64>,
        /// The largest power of two, up to 256, that divides the address of element 0.
        alignment: u32,
    },
    /// A scalar's value.
    Scalar(Number),
}

impl Problem {
    /// The extents of a parameter's axes; none for a scalar.
    pub fn shape(&self, signature: &Signature, parameter: usize) -> Vec<i64> {
        signature.parameters[parameter].shape.iter().flatten().map(|&extent| self.extents[extent]).collect()
    }

    /// The shape that a parameter's strides belong to. For a packed type, its last axis counts bytes.
    pub fn stored_shape(&self, signature: &Signature, parameter: usize) -> Vec<i64> {
        let mut shape = self.shape(signature, parameter);
        if let Some(last) = shape.last_mut().filter(|_| signature.parameters[parameter].element.is_packed()) {
            *last /= 2;
        }
        shape
    }

    /// The strides of a parameter's axes; none for a scalar.
    pub fn strides(&self, parameter: usize) -> &[i64] {
        match &self.arguments[parameter] {
            ArgumentLayout::Tensor { strides, .. } => strides,
            ArgumentLayout::Scalar(_) => &[],
        }
    }

    /// The value of a parameter, if it is a scalar.
    pub fn scalar(&self, parameter: usize) -> Option<Number> {
        match self.arguments[parameter] {
            ArgumentLayout::Tensor { .. } => None,
            ArgumentLayout::Scalar(value) => Some(value),
        }
    }

    /// The offsets from element 0, in elements, of the memory that a tensor needs: `0..0` if it is empty.
    /// For a packed type they are in bytes.
    ///
    /// Allocate `end - start` elements, and put element 0 at `-start`, which is 0 unless a stride is negative.
    pub fn span(&self, signature: &Signature, parameter: usize) -> Range<i64> {
        strided::span(&self.stored_shape(signature, parameter), self.strides(parameter))
    }

    /// Whether no result has an element, so that a call has nothing to do.
    pub fn is_empty(&self, signature: &Signature) -> bool {
        signature.result_positions().all(|result| self.shape(signature, result).contains(&0))
    }

    /// The extents that no formula gives, as `--size` takes them: `m=8,n=9`.
    pub fn sizes(&self, signature: &Signature) -> String {
        let free = signature.extents.iter().zip(&self.extents).filter(|(extent, _)| extent.formula.is_none());
        free.map(|(extent, value)| format!("{}={value}", extent.name)).collect::<Vec<_>>().join(",")
    }
}

impl HostExpr {
    /// The value for `problem` on a device of `units`, or `None` on overflow or a reference to something absent.
    pub fn evaluate(&self, problem: &Problem, units: u32) -> Option<i64> {
        match self {
            HostExpr::Const(value) => Some(*value),
            HostExpr::Extent(extent) => problem.extents.get(*extent).copied(),
            HostExpr::Stride(parameter, axis) => match problem.arguments.get(*parameter)? {
                ArgumentLayout::Tensor { strides, .. } => strides.get(*axis).copied(),
                ArgumentLayout::Scalar(_) => None,
            },
            HostExpr::Alignment(parameter) => match problem.arguments.get(*parameter)? {
                ArgumentLayout::Tensor { alignment, .. } => Some((*alignment).into()),
                ArgumentLayout::Scalar(_) => None,
            },
            HostExpr::Scalar(parameter) => match problem.arguments.get(*parameter)? {
                ArgumentLayout::Scalar(Number::Integer(value)) => i64::try_from(*value).ok(),
                _ => None,
            },
            HostExpr::Units => Some(units.into()),
            HostExpr::Binary(op, a, b) => op.apply(a.evaluate(problem, units)?, b.evaluate(problem, units)?),
        }
    }
}
