//! Typed expressions. Every promotion is an explicit [`Value::Cast`], so no later stage applies a typing rule.

use super::{Access, IndexId};
use einsmith_runtime::{Element, HostExpr, Kind, Number};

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

/// An expression. Operations work on `bool`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`, `c64` and `c128` only.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A constant that the type holds exactly.
    Const(Element, Number),
    /// A scalar parameter, by its position in the signature.
    Scalar(Element, usize),
    /// A subscript as a wrapped `i32` or `i64`: an index, or `len(k)`.
    Integer(Element, Subscript),
    /// An element of a tensor.
    Read(Access),
    /// Conversion to a type.
    Cast(Element, Box<Value>),
    /// A function of one value.
    Unary(UnaryOp, Box<Value>),
    /// A function of two values of one type.
    Binary(BinaryOp, Box<Value>, Box<Value>),
    /// A float product or quotient that was written in brackets: no factor moves into it or out of it.
    Bracket(Box<Value>),
    /// The second value where the first, a `bool`, holds, and else the third.
    Select(Box<Value>, Box<Value>, Box<Value>),
    /// Zero if the first value, a [`Value::Scalar`], is zero; else the second, which is only then read.
    UnlessZero(Box<Value>, Box<Value>),
    /// A reduction over some indices. It occurs in statements, never in a contraction.
    Reduce(ReduceOp, Vec<IndexId>, Box<Value>),
    /// In an epilogue, the outcome of the contraction's reduction.
    Reduced(Element),
}

/// A function of one value. `Abs`, `Real` and `Imag` of a complex value are real; the others keep the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    Not,
    Abs,
    Exp,
    Log,
    Sqrt,
    Erf,
    Tanh,
    /// To the nearest whole number, ties to even.
    Round,
    Floor,
    Sigmoid,
    Relu,
    Gelu,
    /// `Gelu` of an `f32`, with only the digits that matter once it is rounded to 16 bits or fewer.
    CoarseGelu,
    Silu,
    Conj,
    Real,
    Imag,
    /// A whole power; a negative one needs a float or complex value.
    Power(i32),
}

/// A function of two values of one type. Comparisons give `bool`; `Min` and `Max` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    And,
    Or,
    Equal,
    NotEqual,
    Less,
    LessEqual,
}

/// How the terms of a reduction combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
    Any,
    All,
}

impl ReduceOp {
    /// The outcome, as `element`, of a reduction over nothing.
    pub fn identity(self, element: Element) -> Number {
        let bits = if element == Element::Bool { 1 } else { 8 * element.bytes() };
        match (self, element.kind()) {
            (ReduceOp::Sum | ReduceOp::Any, _) => Number::Integer(0),
            (ReduceOp::All, _) => Number::Integer(1),
            (ReduceOp::Max, Kind::Float | Kind::Complex) => Number::Float(f64::NEG_INFINITY),
            (ReduceOp::Min, Kind::Float | Kind::Complex) => Number::Float(f64::INFINITY),
            (ReduceOp::Max, _) => Number::Integer(if element.is_unsigned() { 0 } else { -(1 << (bits - 1)) }),
            (ReduceOp::Min, _) => Number::Integer((1 << (bits - u32::from(!element.is_unsigned()))) - 1),
        }
    }

    /// The operation that joins two partial results.
    pub fn combine(self) -> BinaryOp {
        match self {
            ReduceOp::Sum => BinaryOp::Add,
            ReduceOp::Max => BinaryOp::Max,
            ReduceOp::Min => BinaryOp::Min,
            ReduceOp::Any => BinaryOp::Or,
            ReduceOp::All => BinaryOp::And,
        }
    }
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

impl Value {
    /// The type of the value.
    pub fn element(&self) -> Element {
        use BinaryOp::{Equal, Less, LessEqual, NotEqual};
        match self {
            Value::Const(element, _)
            | Value::Scalar(element, _)
            | Value::Integer(element, _)
            | Value::Cast(element, _)
            | Value::Reduced(element) => *element,
            Value::Read(access) => access.tensor.element,
            Value::Unary(UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag, operand) => operand.element().real(),
            Value::Binary(Equal | NotEqual | Less | LessEqual, ..) => Element::Bool,
            Value::Unary(_, same)
            | Value::Bracket(same)
            | Value::Binary(_, _, same)
            | Value::Select(_, _, same)
            | Value::UnlessZero(_, same)
            | Value::Reduce(_, _, same) => same.element(),
        }
    }

    /// This value as `element`, with no cast if it has that type.
    pub fn cast(self, element: Element) -> Value {
        if self.element() == element { self } else { Value::Cast(element, Box::new(self)) }
    }

    /// This value, which is about to be rounded to 16 bits or fewer, with the functions that suffice for that.
    ///
    /// Only a factor may be coarse: a sum could cancel the digits that are right.
    pub(crate) fn coarsened(&self) -> Value {
        self.rewrite(&mut |node| match node {
            Value::Unary(UnaryOp::Gelu, x) if x.element() == Element::F32 => {
                Some(Value::Unary(UnaryOp::CoarseGelu, x.clone()))
            }
            Value::Select(condition, a, b) => {
                Some(Value::Select(condition.clone(), a.coarsened().into(), b.coarsened().into()))
            }
            Value::Binary(BinaryOp::Mul, ..)
            | Value::Unary(UnaryOp::Neg, _)
            | Value::UnlessZero(..)
            | Value::Bracket(_) => None,
            _ => Some(node.clone()),
        })
    }

    /// `op(self, other)`.
    pub fn binary(self, op: BinaryOp, other: Value) -> Value {
        Value::Binary(op, Box::new(self), Box::new(other))
    }

    /// `op(self)`.
    pub fn unary(self, op: UnaryOp) -> Value {
        Value::Unary(op, Box::new(self))
    }

    /// The zero of `element`.
    pub fn zero(element: Element) -> Value {
        Value::Const(element, element.round(Number::Integer(0)))
    }

    /// This value, made zero by any of `scalars` that is zero.
    pub(crate) fn unless_zero(self, scalars: Vec<Value>) -> Value {
        scalars.into_iter().rfold(self, |value, scalar| Value::UnlessZero(Box::new(scalar), Box::new(value)))
    }

    /// This value in brackets, if it is a product or a quotient whose order could change it.
    pub(crate) fn bracketed(self) -> Value {
        match self {
            Value::UnlessZero(scalar, product) => Value::UnlessZero(scalar, product.bracketed().into()),
            Value::Binary(BinaryOp::Mul | BinaryOp::Div, ..) if self.element().kind() >= Kind::Float => {
                Value::Bracket(self.into())
            }
            other => other,
        }
    }

    /// This value with no [`Value::Bracket`], for the stages that never change the order of operations.
    pub fn without_brackets(&self) -> Value {
        self.rewrite(&mut |node| if let Value::Bracket(inner) = node { Some(inner.without_brackets()) } else { None })
    }

    /// Whether one tensor that it reads has all of its indices, so that computing it costs no more than reading that.
    pub(crate) fn is_spanned_by_a_read(&self) -> bool {
        let free = self.free_indices();
        let spans = |access: &&Access| free.iter().all(|&index| access.subscripts.iter().any(|axis| axis.uses(index)));
        self.reads().iter().any(spans)
    }

    /// The direct operands.
    pub fn operands(&self) -> Vec<&Value> {
        match self {
            Value::Const(..) | Value::Scalar(..) | Value::Integer(..) | Value::Read(_) | Value::Reduced(_) => vec![],
            Value::Cast(_, a) | Value::Unary(_, a) | Value::Bracket(a) | Value::Reduce(_, _, a) => vec![a],
            Value::Binary(_, a, b) | Value::UnlessZero(a, b) => vec![a, b],
            Value::Select(a, b, c) => vec![a, b, c],
        }
    }

    /// This value and everything inside it, outermost first.
    pub fn nodes(&self) -> Vec<&Value> {
        let (mut nodes, mut pending) = (Vec::new(), vec![self]);
        while let Some(node) = pending.pop() {
            nodes.push(node);
            pending.extend(node.operands().into_iter().rev());
        }
        nodes
    }

    /// Every tensor element that is read, from left to right.
    pub fn reads(&self) -> Vec<&Access> {
        self.nodes()
            .into_iter()
            .filter_map(|node| if let Value::Read(access) = node { Some(access) } else { None })
            .collect()
    }

    /// The indices that occur anywhere inside.
    pub fn indices(&self) -> std::collections::BTreeSet<IndexId> {
        let subscripts = self.nodes().into_iter().flat_map(|node| match node {
            Value::Read(access) => access.subscripts.as_slice(),
            Value::Integer(_, subscript) => std::slice::from_ref(subscript),
            _ => &[],
        });
        subscripts.flat_map(Subscript::indices).collect()
    }

    /// The indices that occur inside and are not reduced there.
    pub(crate) fn free_indices(&self) -> std::collections::BTreeSet<IndexId> {
        let mut indices = self.indices();
        for node in self.nodes() {
            if let Value::Reduce(_, reduced, _) = node {
                reduced.iter().for_each(|index| _ = indices.remove(index));
            }
        }
        indices
    }

    /// This value with the outermost parts for which `replace` has an answer replaced by it.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Value) -> Option<Value>) -> Value {
        replace(self).unwrap_or_else(|| self.map_operands(|operand| operand.rewrite(replace)))
    }

    /// The same operation, on what `change` makes of each direct operand.
    pub fn map_operands(&self, mut change: impl FnMut(&Value) -> Value) -> Value {
        let mut inner = |operand: &Value| Box::new(change(operand));
        match self {
            Value::Const(..) | Value::Scalar(..) | Value::Integer(..) | Value::Read(_) | Value::Reduced(_) => {
                self.clone()
            }
            Value::Cast(element, a) => Value::Cast(*element, inner(a)),
            Value::Unary(op, a) => Value::Unary(*op, inner(a)),
            Value::Binary(op, a, b) => Value::Binary(*op, inner(a), inner(b)),
            Value::Bracket(a) => Value::Bracket(inner(a)),
            Value::Select(a, b, c) => Value::Select(inner(a), inner(b), inner(c)),
            Value::UnlessZero(a, b) => Value::UnlessZero(inner(a), inner(b)),
            Value::Reduce(op, indices, a) => Value::Reduce(*op, indices.clone(), inner(a)),
        }
    }

    /// This value, which holds no reduction, with each index replaced.
    pub fn substitute(&self, with: &impl Fn(IndexId) -> Subscript) -> Value {
        self.rewrite(&mut |node| match node {
            Value::Integer(element, subscript) => Some(Value::Integer(*element, subscript.substitute(with))),
            Value::Read(access) => Some(Value::Read(Access {
                tensor: access.tensor.clone(),
                subscripts: access.subscripts.iter().map(|subscript| subscript.substitute(with)).collect(),
            })),
            _ => None,
        })
    }
}
