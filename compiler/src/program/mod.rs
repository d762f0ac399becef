//! What a source text means, apart from any target.
//!
//! A checked [`Program`] keeps its statements as they were written. The reference evaluator reads those, and so shares
//! no rewrite with the compiler.

mod check;
mod derive;
mod einsum;
mod fill;
pub mod problem;

use crate::expression::{Index, Precision, Tensor, Value};
use crate::schedule::Schedules;
use crate::schedule::syntax::WrittenSchedules;
use crate::target::{Backend, Target};
pub use check::{Analysis, BUILTINS, Builtin, Instance, Symbol, SymbolKind, check};
pub use derive::{DeriveError, Feed, Gradient, Procedure, Round, Spread, Total};
pub use einsmith_grammar::{ErrorKind, Source, SourceError};
use einsmith_runtime::{Element, HostExpr, Signature};
pub use einsum::{Einsum, EinsumOperand, result_type};
pub use fill::Fill;
pub use problem::NamedProblem;
use std::sync::Arc;

/// One `contraction` of a source text, with its names resolved and its types settled.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) source: Arc<Source>,
    pub(crate) text: String,
    /// The names of the contractions that it calls, directly or not.
    pub(crate) callees: Vec<String>,
    pub(crate) generic: Option<check::Generic>,
    pub(crate) definition: String,
    pub(crate) signature: Signature,
    /// In the order written, with the calls written out, which ends with a result's.
    /// The nth `let` is stored in the workspace's nth entry.
    pub(crate) statements: Vec<Statement>,
    /// If those read packed tensors as bytes: the same statements, with such tensors as the source has them.
    pub(crate) unpacked: Option<Vec<Statement>>,
    /// The slice that each of the signature's windows is.
    pub(crate) slices: Vec<Slice>,
    pub(crate) precision: Precision,
    /// The type that partial products may be narrowed to.
    pub(crate) temporaries: Option<Element>,
    pub(crate) sizes: Vec<NamedProblem>,
    /// For each of those blocks, its `fill`s by the position of their parameters.
    pub(crate) fills: Vec<Vec<(usize, Fill)>>,
    /// By the name of the target.
    pub(crate) schedules: Vec<(String, WrittenSchedules)>,
    /// The source of those, on one line and each after a space.
    pub(crate) schedule_blocks: String,
    /// The source of each of `sizes`.
    pub(crate) sizes_blocks: Vec<String>,
}

/// `tensor[indices] = value`.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub tensor: Arc<Tensor>,
    /// The indices on the left, then those of each reduction. Two reductions may use one name, never one entry.
    pub indices: Vec<Index>,
    /// It has the tensor's type.
    pub value: Value,
    pub role: Role,
}

/// `let tensor = whole[cuts]`.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub tensor: Arc<Tensor>,
    pub whole: Arc<Tensor>,
    pub cuts: Vec<Cut>,
}

/// What a slice takes of one axis.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub start: HostExpr,
    /// `None` for one position, whose axis is dropped.
    pub end: Option<HostExpr>,
    pub step: i64,
}

/// What a statement is in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It assigns a result, of the program or of a contraction that it calls.
    Result,
    /// A `let` that declares its type.
    TypedLet,
    /// Any other `let`.
    Let,
    /// The extreme of the terms of an `argmax` or an `argmin`, which nothing else reads.
    Winner,
}

impl Program {
    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Its statements as source could write them.
    fn written_statements(&self) -> &[Statement] {
        self.unpacked.as_ref().unwrap_or(&self.statements)
    }

    /// The whole text that it is part of.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Its own part of that text, after the contractions that it calls. Checked, it gives this program last.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its definition with its `schedule` blocks, on one line. Unlike [`Program::text`], it stays the same when `sizes` change.
    pub fn text_without_sizes(&self) -> String {
        format!("{}{} }}", self.definition.trim_end_matches([' ', '}']), self.schedule_blocks)
    }

    /// What it and its callees compute, as one line of source that comments, layout, sizes and schedules do not change.
    pub fn definition(&self) -> String {
        self.definition.clone()
    }

    /// The names of the contractions that it calls, directly or not.
    pub fn callees(&self) -> &[String] {
        &self.callees
    }

    /// Whether it is what [`Einsum::source`] writes for its signature.
    pub fn is_einsum(&self) -> bool {
        let written = || check(&Einsum::source(&self.signature));
        self.signature.name == "einsum" && written().is_ok_and(|programs| programs[0].definition == self.definition)
    }

    /// Its `sizes` blocks, in order.
    pub fn sizes(&self) -> &[NamedProblem] {
        &self.sizes
    }

    /// The items that its `schedule` blocks give for `target`.
    pub fn schedules(&self, target: &Target) -> Schedules {
        self.written_schedules(target).map(|written| written.schedules.clone()).unwrap_or_default()
    }

    /// Those items with their places. Blocks for `cpu` serve every CPU that has none of its own.
    pub fn written_schedules(&self, target: &Target) -> Option<&WrittenSchedules> {
        let named = |name: &str| self.schedules.iter().find(|(target, _)| target == name).map(|(_, written)| written);
        target.lineage().find_map(named).or_else(|| named("cpu").filter(|_| target.backend == Backend::Host))
    }
}
