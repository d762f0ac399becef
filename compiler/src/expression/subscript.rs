//! Subscripts: integer functions of the indices.

use super::IndexId;
use einsmith_runtime::HostExpr;

/// An integer function of the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subscript {
    /// An index.
    Index(IndexId),
    /// A number that is fixed for a call: a literal, an extent, an integer scalar, or arithmetic on those.
    Fixed(HostExpr),
    /// A sum.
    Add(Box<Subscript>, Box<Subscript>),
    /// A multiple.
    Scale(Box<Subscript>, HostExpr),
    /// Division by a positive constant, rounded down.
    Div(Box<Subscript>, i64),
    /// The remainder of that division.
    Mod(Box<Subscript>, i64),
}

impl Subscript {
    /// The indices that occur, with repeats.
    pub fn indices(&self) -> Vec<IndexId> {
        match self {
            Subscript::Index(index) => vec![*index],
            Subscript::Fixed(_) => Vec::new(),
            Subscript::Add(a, b) => [a.indices(), b.indices()].concat(),
            Subscript::Scale(a, _) | Subscript::Div(a, _) | Subscript::Mod(a, _) => a.indices(),
        }
    }

    /// The operations in it.
    pub fn operations(&self) -> usize {
        match self {
            Subscript::Index(_) | Subscript::Fixed(_) => 0,
            Subscript::Add(a, b) => 1 + a.operations() + b.operations(),
            Subscript::Scale(a, _) | Subscript::Div(a, _) | Subscript::Mod(a, _) => 1 + a.operations(),
        }
    }

    /// Whether `index` occurs in it.
    pub fn uses(&self, index: IndexId) -> bool {
        match self {
            Subscript::Index(own) => *own == index,
            Subscript::Fixed(_) => false,
            Subscript::Add(a, b) => a.uses(index) || b.uses(index),
            Subscript::Scale(a, _) | Subscript::Div(a, _) | Subscript::Mod(a, _) => a.uses(index),
        }
    }

    /// This subscript with each index replaced.
    pub fn substitute(&self, with: &impl Fn(IndexId) -> Subscript) -> Subscript {
        let inner = |part: &Subscript| Box::new(part.substitute(with));
        match self {
            Subscript::Index(index) => with(*index),
            Subscript::Fixed(_) => self.clone(),
            Subscript::Add(a, b) => Subscript::Add(inner(a), inner(b)),
            Subscript::Scale(a, factor) => Subscript::Scale(inner(a), factor.clone()),
            Subscript::Div(a, divisor) => Subscript::Div(inner(a), *divisor),
            Subscript::Mod(a, divisor) => Subscript::Mod(inner(a), *divisor),
        }
    }
}
