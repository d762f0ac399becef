//! A contraction of the source, checked.

use super::{Contraction, Index, Precision, Tensor, Value, split};
use crate::schedule::Schedules;
use crate::schedule::syntax::WrittenSchedules;
use crate::target::{Backend, Target};
use einsmith_grammar::{Source, Span};
use einsmith_runtime::{Element, Number, Problem, Signature};
use std::sync::Arc;

/// One `contraction` of a source text, with its names resolved and its types settled.
#[derive(Clone, Debug)]
pub struct Program {
    pub(super) source: Arc<Source>,
    pub(super) span: Span,
    pub(super) definition: String,
    pub(super) signature: Signature,
    /// The `let`s, each stored in the workspace entry of its own position, and then the result's statement.
    pub(super) statements: Vec<Statement>,
    pub(super) precision: Precision,
    /// The type that partial products may be narrowed to.
    pub(super) temporaries: Option<Element>,
    pub(super) sizes: Vec<Sizes>,
    /// By the name of the target.
    pub(super) schedules: Vec<(String, WrittenSchedules)>,
}

/// `tensor[indices] = value`.
#[derive(Clone, Debug)]
pub(super) struct Statement {
    pub tensor: Arc<Tensor>,
    /// The indices on the left, then those of each reduction. Two reductions may use one name, never one entry.
    pub indices: Vec<Index>,
    /// It has the tensor's type.
    pub value: Value,
}

/// A `sizes` block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sizes {
    /// Extents by name.
    pub extents: Vec<(String, i64)>,
    /// Scalar parameters by name.
    pub scalars: Vec<(String, Number)>,
    /// Strides in elements, by the name of the tensor.
    pub strides: Vec<(String, Vec<i64>)>,
}

/// The contractions that compute a program, and the memory between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// In the order in which they run. The last writes the result, and no other does.
    pub contractions: Vec<Contraction>,
    /// The dense tensor in each entry of the workspace, from entry 0.
    pub temporaries: Vec<Arc<Tensor>>,
}

impl Program {
    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The whole text that it is part of.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Its own part of that text.
    pub fn text(&self) -> &str {
        self.span.of(&self.source.text)
    }

    /// What it computes, as one line of source that comments, layout, sizes and schedules do not change.
    pub fn definition(&self) -> String {
        self.definition.clone()
    }

    /// Its `sizes` blocks, in order.
    pub fn sizes(&self) -> &[Sizes] {
        &self.sizes
    }

    /// The items that its `schedule` blocks give for `target`.
    pub fn schedules(&self, target: &Target) -> Schedules {
        self.written_schedules(target).map(|written| written.schedules.clone()).unwrap_or_default()
    }

    /// Those items with their places. Blocks for `cpu` serve every CPU that has none of its own.
    pub fn written_schedules(&self, target: &Target) -> Option<&WrittenSchedules> {
        let named = |name: &str| self.schedules.iter().find(|(target, _)| target == name).map(|(_, written)| written);
        named(target.name).or_else(|| named("cpu").filter(|_| target.backend == Backend::Host))
    }

    /// Splits it into contractions of one reduction each. The outcome is right for every problem, and cheap for this.
    pub fn contractions(&self, problem: &Problem) -> Sequence {
        split::split(self, problem)
    }
}
