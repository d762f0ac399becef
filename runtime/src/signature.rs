//! What a contraction takes and gives.

use crate::{Element, HostExpr, Number};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

/// The parameters of a contraction and the relations between their extents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// The contraction's name.
    pub name: String,
    /// Every named extent. A formula uses only extents that have none.
    pub extents: Vec<Extent>,
    /// The inputs in their declared order, then the results in theirs.
    pub parameters: Vec<Parameter>,
    /// How many of the parameters are results: at least one.
    #[doc(hidden)]
    pub result_count: usize,
    /// Extents with different names that the body needs to be equal.
    #[doc(hidden)]
    pub equalities: Vec<Equality>,
    /// Bounds on the size of the body's integer arithmetic, which a call keeps within [`LARGEST_SUBSCRIPT`].
    #[doc(hidden)]
    pub subscript_bounds: Vec<HostExpr>,
    /// The subscripts that a call must keep inside their tensors.
    #[doc(hidden)]
    pub subscript_ranges: Vec<SubscriptRange>,
    /// The scalars that declare a value: each one's position, and that value as its type encodes it.
    #[doc(hidden)]
    pub defaults: Vec<(usize, u128)>,
    /// The bounds of the body's slices, which a call must keep in order and inside their axes.
    #[doc(hidden)]
    pub slice_bounds: Vec<SliceBounds>,
    /// The slices of inputs. They are the first windows of each variant.
    #[doc(hidden)]
    pub windows: Vec<InputWindow>,
}

/// The limit on the size of a subscript, of each of its parts and of each scalar in it. Sums of a few do not overflow.
pub const LARGEST_SUBSCRIPT: i64 = 1 << 60;

/// A named extent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    /// Its name in the source.
    pub name: String,
    /// Its value, when `where` or a literal gives one.
    #[doc(hidden)]
    pub formula: Option<HostExpr>,
}

/// Two extents that must be equal because an index ranges over one and subscripts the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Equality {
    /// The two entries of [`Signature::extents`].
    pub extents: [usize; 2],
    /// The source text that joins them, such as `B[k, n]`.
    pub place: String,
}

/// One subscript of a read that has no `else`, where the 0 from outside the tensor would pass for an element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubscriptRange {
    /// The source text of the read, such as `X[p + w - 1]`.
    pub place: String,
    /// The function that takes it, such as `max`.
    pub user: String,
    /// Which subscript it is.
    pub axis: usize,
    /// Its least and its greatest value.
    pub ends: [HostExpr; 2],
    /// The extent of its axis.
    pub extent: HostExpr,
    /// The extents of the indices around the read. If one is 0, nothing is read.
    pub loops: Vec<HostExpr>,
}

/// One axis of a slice such as `G[:o, o:]`. Its expressions use only extents that have no formula.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SliceBounds {
    /// The source text of the slice.
    pub place: String,
    /// Which axis of the sliced tensor it is.
    pub axis: usize,
    /// The first position.
    pub start: HostExpr,
    /// The position after the last; `None` where the slice takes that one position, and drops the axis.
    pub end: Option<HostExpr>,
    /// The extent of the axis.
    pub extent: HostExpr,
}

/// A slice of an input, as a tensor that starts inside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InputWindow {
    /// The input's entry of [`Signature::parameters`].
    pub parameter: usize,
    /// The bytes from the input's element 0 to its own.
    pub offset: HostExpr,
    /// For each of its axes, the input's axis that it is part of, and its own entry of [`Signature::extents`].
    pub axes: Vec<(usize, usize)>,
}

/// A tensor or scalar parameter, or a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name in the source.
    pub name: String,
    /// The type of its elements.
    pub element: Element,
    /// For a tensor, each axis's entry in [`Signature::extents`]; `None` for a scalar.
    pub shape: Option<Vec<usize>>,
    /// The layout that is allocated for it when the caller gives no strides.
    pub order: Order,
    /// Whether the result may be the very same view as this input. Of several results, none may.
    #[doc(hidden)]
    pub may_be_result: bool,
}

/// Which end of a dense tensor's shape is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Order {
    /// The last axis.
    RowMajor,
    /// The first axis.
    ColumnMajor,
}

impl Signature {
    /// The parameters before the results.
    pub fn inputs(&self) -> &[Parameter] {
        &self.parameters[..self.result_position()]
    }

    /// The results, in their declared order.
    pub fn results(&self) -> &[Parameter] {
        &self.parameters[self.result_positions()]
    }

    /// The results' entries in [`Signature::parameters`].
    pub fn result_positions(&self) -> Range<usize> {
        self.result_position()..self.parameters.len()
    }

    /// The result, or the first of several.
    pub fn result(&self) -> &Parameter {
        &self.parameters[self.result_position()]
    }

    /// The entry of [`Signature::result`] in [`Signature::parameters`].
    pub fn result_position(&self) -> usize {
        self.parameters.len() - self.result_count
    }

    /// The entry of [`Signature::parameters`] called `name`.
    pub fn parameter(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name)
    }

    /// The entry of [`Signature::extents`] called `name`.
    pub fn extent(&self, name: &str) -> Option<usize> {
        self.extents.iter().position(|extent| extent.name == name)
    }

    /// The value that the source declares for the scalar at `position`, as in `eps: f32 = 1e-6`.
    pub fn default_of(&self, position: usize) -> Option<Number> {
        let (_, bits) = self.defaults.iter().find(|(scalar, _)| *scalar == position)?;
        Some(self.parameters.get(position)?.element.decode(*bits))
    }

    /// The value of the scalar at `position` in a problem that leaves it out: its default, or else 1.
    #[doc(hidden)]
    pub fn left_out(&self, position: usize) -> Number {
        self.default_of(position).unwrap_or_else(|| self.parameters[position].element.round(Number::Integer(1)))
    }

    /// A parameter as the source declares it, such as `A: f32[m, k]`.
    pub(crate) fn declaration(&self, parameter: &Parameter) -> String {
        let Parameter { name, element, shape, order, .. } = parameter;
        let Some(shape) = shape else { return format!("{name}: {element}") };
        let extents: Vec<_> = shape.iter().map(|&extent| self.extents[extent].name.as_str()).collect();
        let order = if *order == Order::ColumnMajor { " column_major" } else { "" };
        format!("{name}: {element}[{}]{order}", extents.join(", "))
    }
}

/// Prints as the source declares it: `name(A: f32[m, k], x: f32[k]) -> y: f32[m]`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [inputs, results] = [self.inputs(), self.results()]
            .map(|list| list.iter().map(|parameter| self.declaration(parameter)).collect::<Vec<_>>().join(", "));
        match self.result_count {
            1 => write!(f, "{}({inputs}) -> {results}", self.name),
            _ => write!(f, "{}({inputs}) -> ({results})", self.name),
        }
    }
}

impl Order {
    /// The strides of a dense tensor of this order. Those that would overflow saturate.
    ///
    /// ```
    /// use einsmith_runtime::Order;
    /// assert_eq!(Order::RowMajor.strides(&[2, 3, 4]), [12, 4, 1]);
    /// assert_eq!(Order::ColumnMajor.strides(&[2, 3, 4]), [1, 2, 6]);
    /// ```
    pub fn strides(self, shape: &[i64]) -> Vec<i64> {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1i64;
        for step in 0..shape.len() {
            let axis = if self == Order::RowMajor { shape.len() - 1 - step } else { step };
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        strides
    }
}
