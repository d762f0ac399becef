//! Typed expressions. Every promotion is an explicit [`Value::Cast`], so no later stage applies a typing rule.

use super::{Access, BinaryOp, IndexId, LocalId, ReduceOp, Subscript, UnaryOp};
use einsmith_runtime::{Element, Kind, Number};

/// An expression. Operations work on `bool`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`, `c64` and `c128` only.
#[derive(Clone, Debug)]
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
    /// Around a `bool`, it marks the condition of a reduction: see [`Value::taken_if`].
    Bracket(Box<Value>),
    /// An inlined float `let`, as if it had been stored and read: it keeps its type, and no rule of products looks inside.
    Stored(Box<Value>),
    /// The second value where the first, a `bool`, holds, and else the third.
    Select(Box<Value>, Box<Value>, Box<Value>),
    /// Zero if the first value, a [`Value::Scalar`], is zero; else the second, which is only then read.
    UnlessZero(Box<Value>, Box<Value>),
    /// A reduction over some indices. It occurs in statements, never in a contraction.
    Reduce(ReduceOp, Vec<IndexId>, Box<Value>),
    /// A value that is held on the chip: a local of a contraction, a tile of a kernel, or what a `Let` has named.
    Local(Element, LocalId),
    /// The second value, in which the local stands for the first. That is computed once, however often it is used.
    Let(LocalId, Box<Value>, Box<Value>),
}

/// Two expressions are equal if they are written alike, so a NaN equals a NaN.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        use Value::*;
        let alike = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
        match (self, other) {
            (Const(a, x @ Number::Integer(_)), Const(b, y)) | (Const(a, x), Const(b, y @ Number::Integer(_))) => {
                a == b && x == y
            }
            (Const(a, x), Const(b, y)) => a == b && alike(x.real(), y.real()) && alike(x.imaginary(), y.imaginary()),
            (Scalar(a, x), Scalar(b, y)) => (a, x) == (b, y),
            (Integer(a, x), Integer(b, y)) => (a, x) == (b, y),
            (Read(x), Read(y)) => x == y,
            (Cast(a, x), Cast(b, y)) => (a, x) == (b, y),
            (Unary(a, x), Unary(b, y)) => (a, x) == (b, y),
            (Binary(a, u, x), Binary(b, v, y)) => (a, u, x) == (b, v, y),
            (Bracket(x), Bracket(y)) | (Stored(x), Stored(y)) => x == y,
            (Select(a, u, x), Select(b, v, y)) => (a, u, x) == (b, v, y),
            (UnlessZero(a, x), UnlessZero(b, y)) => (a, x) == (b, y),
            (Reduce(a, u, x), Reduce(b, v, y)) => (a, u, x) == (b, v, y),
            (Local(a, x), Local(b, y)) => (a, x) == (b, y),
            (Let(a, u, x), Let(b, v, y)) => (a, u, x) == (b, v, y),
            _ => false,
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
            | Value::Unary(UnaryOp::Nibble(element), _)
            | Value::Local(element, _) => *element,
            Value::Read(access) => access.tensor.element,
            Value::Unary(UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag, operand) => operand.element().real(),
            Value::Binary(Equal | NotEqual | Less | LessEqual, ..) => Element::Bool,
            Value::Unary(_, same)
            | Value::Bracket(same)
            | Value::Stored(same)
            | Value::Binary(_, _, same)
            | Value::Select(_, _, same)
            | Value::UnlessZero(_, same)
            | Value::Let(_, _, same)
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

    /// This value with no [`Value::Bracket`] or [`Value::Stored`], for the stages that never change the order of operations.
    pub fn without_brackets(&self) -> Value {
        self.rewrite(&mut |node| {
            if let Value::Bracket(inner) | Value::Stored(inner) = node { Some(inner.without_brackets()) } else { None }
        })
    }

    /// Whether one tensor that it reads has all of its indices, so that computing it costs no more than reading that.
    pub(crate) fn is_spanned_by_a_read(&self) -> bool {
        let free = self.free_indices();
        let spans = |access: &&Access| free.iter().all(|&index| access.walks(index));
        self.reads().iter().any(spans)
    }

    /// The direct operands.
    pub fn operands(&self) -> Vec<&Value> {
        match self {
            Value::Const(..) | Value::Scalar(..) | Value::Integer(..) | Value::Read(_) | Value::Local(..) => vec![],
            Value::Cast(_, a) | Value::Unary(_, a) | Value::Bracket(a) | Value::Stored(a) | Value::Reduce(_, _, a) => {
                vec![a]
            }
            Value::Binary(_, a, b) | Value::UnlessZero(a, b) | Value::Let(_, a, b) => vec![a, b],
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

    /// Those of its reads, and those that it takes as integers.
    pub fn subscripts(&self) -> impl Iterator<Item = &Subscript> {
        self.nodes().into_iter().flat_map(|node| match node {
            Value::Read(access) => access.subscripts.as_slice(),
            Value::Integer(_, subscript) => std::slice::from_ref(subscript),
            _ => &[],
        })
    }

    /// The indices that occur anywhere inside.
    pub fn indices(&self) -> std::collections::BTreeSet<IndexId> {
        self.subscripts().flat_map(Subscript::indices).collect()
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
            Value::Const(..) | Value::Scalar(..) | Value::Integer(..) | Value::Read(_) | Value::Local(..) => {
                self.clone()
            }
            Value::Cast(element, a) => Value::Cast(*element, inner(a)),
            Value::Unary(op, a) => Value::Unary(*op, inner(a)),
            Value::Binary(op, a, b) => Value::Binary(*op, inner(a), inner(b)),
            Value::Bracket(a) => Value::Bracket(inner(a)),
            Value::Stored(a) => Value::Stored(inner(a)),
            Value::Select(a, b, c) => Value::Select(inner(a), inner(b), inner(c)),
            Value::UnlessZero(a, b) => Value::UnlessZero(inner(a), inner(b)),
            Value::Let(local, a, b) => Value::Let(*local, inner(a), inner(b)),
            Value::Reduce(op, indices, a) => Value::Reduce(*op, indices.clone(), inner(a)),
        }
    }

    /// About how many instructions compute it, apart from its loads.
    pub fn weight(&self) -> f64 {
        use UnaryOp::{CoarseGelu, Erf, Exp, Gelu, Log, Power, Sigmoid, Silu, Sqrt, Tanh};
        let is_eight_bit_float = |element: Element| element.kind() == Kind::Float && element.bytes() == 1;
        let own = |node: &Value| match node {
            Value::Const(..)
            | Value::Scalar(..)
            | Value::Read(_)
            | Value::Local(..)
            | Value::Let(..)
            | Value::Stored(_) => 0.0,
            Value::Unary(Exp | Log | Erf | Tanh | Sigmoid | Gelu | CoarseGelu | Silu, _) => 24.0,
            Value::Unary(UnaryOp::Log1p | UnaryOp::Expm1, _) => 32.0,
            Value::Unary(UnaryOp::Sin | UnaryOp::Cos, _) | Value::Binary(BinaryOp::Pow, ..) => 80.0,
            Value::Binary(BinaryOp::FloorDiv | BinaryOp::Mod, ..) => 24.0,
            Value::Unary(UnaryOp::Exp2, _) => 4.0,
            Value::Unary(Sqrt, _) | Value::Binary(BinaryOp::Div, ..) => 12.0,
            Value::Unary(Power(exponent), _) => f64::from(exponent.unsigned_abs().max(2).ilog2()),
            Value::Cast(_, from) if from.element() == Element::F8E8M0 => 4.0,
            Value::Cast(to, from) if is_eight_bit_float(*to) || is_eight_bit_float(from.element()) => 12.0,
            Value::Cast(Element::BF16, _) => 6.0,
            Value::Integer(..) | Value::Binary(BinaryOp::Min | BinaryOp::Max, ..) => 3.0,
            _ => 1.0,
        };
        self.nodes().into_iter().map(|node| own(node) * f64::from(node.element().parts())).sum()
    }

    /// Whether it is never negative, as a scale of scores is not.
    pub fn is_scale(&self) -> bool {
        match self {
            Value::Const(_, number) => number.real() > 0.0,
            Value::Unary(UnaryOp::Sqrt, inner) => {
                matches!(&**inner, Value::Cast(_, it) if it.element().kind() == Kind::Integer)
            }
            _ => false,
        }
    }

    /// This value, which holds no reduction, with each index replaced.
    pub fn substitute(&self, with: &impl Fn(IndexId) -> Subscript) -> Value {
        self.map_subscripts(&|subscript| subscript.substitute(with))
    }

    /// This value with what `change` makes of each of its [`Value::subscripts`].
    pub fn map_subscripts(&self, change: &impl Fn(&Subscript) -> Subscript) -> Value {
        self.rewrite(&mut |node| match node {
            Value::Integer(element, subscript) => Some(Value::Integer(*element, change(subscript))),
            Value::Read(access) => Some(Value::Read(access.map_subscripts(change))),
            _ => None,
        })
    }
}
