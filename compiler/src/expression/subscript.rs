//! Subscripts: integer functions of the indices, and of the integer tensors that they look up.

use super::{Access, IndexId};
use einsmith_runtime::{HostExpr, HostOp};

/// A lookup, and any multiple of one, saturates here. That is outside every tensor, and a sum of a few cannot overflow.
pub const LARGEST_LOOKUP: i64 = 1 << 56;

/// An integer function of the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subscript {
    /// An index.
    Index(IndexId),
    /// A number that is fixed for a call: a literal, an extent, an integer scalar, or arithmetic on those.
    Fixed(HostExpr),
    /// A sum.
    Add(Box<Subscript>, Box<Subscript>),
    /// A multiple. If the first operand looks anything up, it is first held to [`Subscript::limit_under`] the second.
    Scale(Box<Subscript>, HostExpr),
    /// Division by a positive number, rounded down. It takes the whole of a dividend that is just a lookup.
    Div(Box<Subscript>, HostExpr),
    /// The remainder of that division.
    Mod(Box<Subscript>, HostExpr),
    /// The `Min` or the `Max` of two. No source has it.
    Extreme(HostOp, Box<Subscript>, Box<Subscript>),
    /// Where a ragged index starts: an extent that the kernel finds for each tile, and the indices that it follows.
    Start(HostExpr, Vec<Subscript>),
    /// An element of an integer tensor, or 0 outside that.
    Lookup(Box<Access>),
    /// How many elements of a sorted vector are at most the second operand. The first is the vector's element 0.
    Segment(Box<Access>, Box<Subscript>),
}

impl Subscript {
    /// A constant.
    pub fn constant(value: i64) -> Subscript {
        Subscript::Fixed(value.into())
    }

    /// `self + other`, without an operand that is 0.
    pub fn plus(self, other: Subscript) -> Subscript {
        match (self, other) {
            (Subscript::Fixed(a), Subscript::Fixed(b)) => Subscript::Fixed(a + b),
            (Subscript::Fixed(HostExpr::Const(0)), same) | (same, Subscript::Fixed(HostExpr::Const(0))) => same,
            (a, b) => Subscript::Add(a.into(), b.into()),
        }
    }

    /// `self * factor`.
    pub fn times(self, factor: impl Into<HostExpr>) -> Subscript {
        match (self, factor.into()) {
            (Subscript::Fixed(a), factor) => Subscript::Fixed(a * factor),
            (same, HostExpr::Const(1)) => same,
            (a, factor) => Subscript::Scale(a.into(), factor),
        }
    }

    /// The `Min` or the `Max` of the two.
    pub fn extreme(self, op: HostOp, other: Subscript) -> Subscript {
        match (self, other) {
            (Subscript::Fixed(a), Subscript::Fixed(b)) => Subscript::Fixed(a.apply(op, b)),
            (a, b) => Subscript::Extreme(op, a.into(), b.into()),
        }
    }

    /// The size at which a number that was looked up saturates, before it is multiplied by `factor`.
    pub fn limit_under(factor: &HostExpr) -> HostExpr {
        let size = factor.clone().apply(HostOp::Max, HostExpr::Const(0) - factor.clone()).apply(HostOp::Max, 1);
        HostExpr::Const(LARGEST_LOOKUP).apply(HostOp::Div, size).apply(HostOp::Max, 1)
    }

    /// The direct operands, which for a lookup are its own subscripts.
    pub fn operands(&self) -> Vec<&Subscript> {
        match self {
            Subscript::Index(_) | Subscript::Fixed(_) => Vec::new(),
            Subscript::Add(a, b) | Subscript::Extreme(_, a, b) => vec![a, b],
            Subscript::Scale(a, _) | Subscript::Div(a, _) | Subscript::Mod(a, _) | Subscript::Segment(_, a) => vec![a],
            Subscript::Start(_, followed) => followed.iter().collect(),
            Subscript::Lookup(access) => access.subscripts.iter().collect(),
        }
    }

    /// This subscript and everything inside it, outermost first.
    pub fn parts(&self) -> Vec<&Subscript> {
        std::iter::once(self).chain(self.operands().into_iter().flat_map(Subscript::parts)).collect()
    }

    /// The indices that occur, with repeats.
    pub fn indices(&self) -> Vec<IndexId> {
        match self {
            Subscript::Index(index) => vec![*index],
            _ => self.operands().into_iter().flat_map(Subscript::indices).collect(),
        }
    }

    /// The operations in it.
    pub fn operations(&self) -> usize {
        match self {
            Subscript::Index(_) | Subscript::Fixed(_) => 0,
            _ => 1 + self.operands().into_iter().map(Subscript::operations).sum::<usize>(),
        }
    }

    /// Whether `index` occurs in it.
    pub fn uses(&self, index: IndexId) -> bool {
        match self {
            Subscript::Index(own) => *own == index,
            _ => self.operands().into_iter().any(|operand| operand.uses(index)),
        }
    }

    /// Whether `index` occurs outside its lookups, so that it moves in step with that.
    pub fn walks(&self, index: IndexId) -> bool {
        match self {
            Subscript::Index(own) => *own == index,
            Subscript::Lookup(_) | Subscript::Segment(..) | Subscript::Start(..) => false,
            _ => self.operands().into_iter().any(|operand| operand.walks(index)),
        }
    }

    /// `index` as a subscript that may leave its axis, which a plain one may not.
    pub fn loose(index: IndexId) -> Subscript {
        Subscript::Add(Subscript::Index(index).into(), Subscript::constant(0).into())
    }

    /// Whether it depends on a tensor's data.
    pub fn looks_up(&self) -> bool {
        matches!(self, Subscript::Lookup(_) | Subscript::Segment(..))
            || self.operands().into_iter().any(Subscript::looks_up)
    }

    /// The elements of integer tensors on which it depends, outermost first.
    pub fn lookups(&self) -> Vec<&Access> {
        let own =
            if let Subscript::Lookup(access) | Subscript::Segment(access, _) = self { Some(&**access) } else { None };
        own.into_iter().chain(self.operands().into_iter().flat_map(Subscript::lookups)).collect()
    }

    /// This subscript with each index replaced.
    pub fn substitute(&self, with: &impl Fn(IndexId) -> Subscript) -> Subscript {
        self.rewrite(&|part| if let Subscript::Index(index) = part { Some(with(*index)) } else { None })
    }

    /// This subscript with the outermost parts for which `replace` has an answer replaced by it.
    pub fn rewrite(&self, replace: &dyn Fn(&Subscript) -> Option<Subscript>) -> Subscript {
        let inner = |part: &Subscript| Box::new(part.rewrite(replace));
        replace(self).unwrap_or_else(|| match self {
            Subscript::Index(_) | Subscript::Fixed(_) => self.clone(),
            Subscript::Add(a, b) => Subscript::Add(inner(a), inner(b)),
            Subscript::Scale(a, factor) => Subscript::Scale(inner(a), factor.clone()),
            Subscript::Div(a, divisor) => Subscript::Div(inner(a), divisor.clone()),
            Subscript::Mod(a, divisor) => Subscript::Mod(inner(a), divisor.clone()),
            Subscript::Extreme(op, a, b) => Subscript::Extreme(*op, inner(a), inner(b)),
            Subscript::Lookup(access) => Subscript::Lookup(access.map_subscripts(|it| it.rewrite(replace)).into()),
            Subscript::Segment(ends, place) => Subscript::Segment(ends.clone(), inner(place)),
            Subscript::Start(start, followed) => {
                Subscript::Start(start.clone(), followed.iter().map(|index| *inner(index)).collect())
            }
        })
    }

    /// This subscript with what `change` makes of each element that it looks up.
    pub fn map_lookups(&self, change: &dyn Fn(&Access) -> Access) -> Subscript {
        self.rewrite(&|part| match part {
            Subscript::Lookup(access) => {
                Some(Subscript::Lookup(change(&access.map_subscripts(|it| it.map_lookups(change))).into()))
            }
            Subscript::Segment(ends, place) => {
                Some(Subscript::Segment(change(ends).into(), place.map_lookups(change).into()))
            }
            _ => None,
        })
    }
}
