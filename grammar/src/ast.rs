//! A file as it was written, with the place of each part.

use crate::Span;

/// Any number of axes. It stands where a name could, and is a [`Name`] with this text.
pub const ELLIPSIS: &str = "...";

/// A word of the source.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    /// The word.
    pub text: String,
    /// Its place.
    pub span: Span,
}

/// `contraction name<generics>(inputs) -> results where definitions { … }`.
#[derive(Clone, Debug, PartialEq)]
pub struct Contraction {
    /// Its name.
    pub name: Name,
    /// What stands in angle brackets after that.
    pub generics: Generics,
    /// The parameters before the arrow.
    pub inputs: Vec<Parameter>,
    /// The parameters after it, of which there is at least one.
    pub results: Vec<Parameter>,
    /// What follows `where`.
    pub definitions: Vec<Definition>,
    /// The `let`s and assignments, in order.
    pub statements: Vec<Statement>,
    /// Statements such as `precision tf32`.
    pub settings: Vec<Setting>,
    /// The `sizes` blocks.
    pub sizes: Vec<Sizes>,
    /// The `schedule` blocks.
    pub schedules: Vec<Schedule>,
    /// All of it.
    pub span: Span,
}

/// `<T, I = i32, ... = 2>`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Generics {
    /// The type parameters, each with its default.
    pub types: Vec<(Name, Option<Name>)>,
    /// The default number of axes of `...`.
    pub axes: Option<Expr>,
    /// All of it. With no brackets, it is empty and follows the contraction's name.
    pub span: Span,
}

/// `name: element[shape] order`, or for a scalar `name: element = default`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its name.
    pub name: Name,
    /// The name of its type.
    pub element: Name,
    /// Its dimensions, if it has brackets.
    pub shape: Option<Vec<Expr>>,
    /// `column_major` or `row_major`.
    pub order: Option<Name>,
    /// What follows `=`.
    pub default: Option<Expr>,
    /// All of it.
    pub span: Span,
}

/// `name = value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    /// The left side.
    pub name: Name,
    /// The right side.
    pub value: Expr,
}

/// `name[indices] = value`, `let name: element[indices] = value`, or either with `(name, others…)` on the left.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Whether it starts with `let`.
    pub is_let: bool,
    /// The tensor that it defines.
    pub name: Name,
    /// The further tensors that it defines.
    pub others: Vec<Name>,
    /// The type that a `let` declares.
    pub element: Option<Name>,
    /// The subscripts on the left.
    pub indices: Vec<Expr>,
    /// The right side.
    pub value: Expr,
    /// The left side, from the name on.
    pub left: Span,
    /// All of it.
    pub span: Span,
}

/// `precision tf32, fast` or `temporaries bf16`.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The first word.
    pub name: Name,
    /// The words after it, of which there is at least one.
    pub values: Vec<Name>,
}

/// `sizes { m = 8, alpha = 2, strides A = [16, 1] }`.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// Extents and scalars.
    pub values: Vec<Definition>,
    /// Strides by tensor.
    pub strides: Vec<(Name, Vec<Expr>)>,
    /// What follows each `fill`.
    pub fills: Vec<Definition>,
    /// All of it.
    pub span: Span,
}

/// `schedule target for name { … }`.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The target.
    pub target: Name,
    /// Its own items, then each inner `for name { … }`.
    pub groups: Vec<ItemGroup>,
    /// All of it.
    pub span: Span,
}

/// The schedule items for one statement.
#[derive(Clone, Debug, PartialEq)]
pub struct ItemGroup {
    /// What follows `for`.
    pub statement: Option<Name>,
    /// The items, in order.
    pub items: Vec<Item>,
}

/// `name(arguments)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// Its name.
    pub name: Name,
    /// Its arguments.
    pub arguments: Vec<Argument>,
    /// All of it.
    pub span: Span,
}

/// `key=value` or `value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// What precedes `=`.
    pub key: Option<Name>,
    /// A word or a number.
    pub value: Name,
}

/// An expression and its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    /// What it is.
    pub kind: ExprKind,
    /// Its place, with any parentheses around it.
    pub span: Span,
}

/// The forms of an expression.
#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// `4_096`.
    Integer(u64),
    /// `0.5`, `1e-3`.
    Float(f64),
    /// `2j`.
    Imaginary(f64),
    /// An index, a scalar or a constant.
    Name(Name),
    /// `A[m, k]`.
    Read(Name, Vec<Expr>),
    /// `A[m - 1] else 0`.
    Else(Box<Expr>, Box<Expr>),
    /// `exp(x)`, `f16(x)`.
    Call(Name, Vec<Expr>),
    /// `sum[k](x)`, or `sum[k if condition](x)`, whose condition is the last part.
    Reduce(Name, Vec<Name>, Box<Expr>, Option<Box<Expr>>),
    /// `start:end:step`, between the brackets of a slice. Each may be left out.
    Range(Box<[Option<Expr>; 3]>),
    /// `eps = 1e-5`, among the arguments of a call.
    Named(Name, Box<Expr>),
    /// `-x`.
    Negate(Box<Expr>),
    /// `not x`.
    Not(Box<Expr>),
    /// `x ^ 2`.
    Power(Box<Expr>, Box<Expr>),
    /// Operators of one precedence, applied from the left. It is flat so that its length costs no stack.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
}

/// An operator of a [`ExprKind::Chain`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    BitOr,
    BitAnd,
    Shl,
    Shr,
}

impl Contraction {
    /// The inputs, and then the results.
    pub fn parameters(&self) -> impl DoubleEndedIterator<Item = &Parameter> + Clone {
        self.inputs.iter().chain(&self.results)
    }
}

impl Statement {
    /// The tensors that it defines.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.name).chain(&self.others)
    }
}

impl Expr {
    /// The name, if that is all there is to it.
    pub fn as_name(&self) -> Option<&Name> {
        if let ExprKind::Name(name) = &self.kind { Some(name) } else { None }
    }

    /// Whether it is `...`.
    pub fn is_ellipsis(&self) -> bool {
        self.as_name().is_some_and(|name| name.text == ELLIPSIS)
    }

    /// Whether it is a tensor's name with a range among its subscripts.
    pub fn is_slice(&self) -> bool {
        matches!(&self.kind, ExprKind::Read(_, list) if list.iter().any(|it| matches!(it.kind, ExprKind::Range(_))))
    }

    /// Whether it is a chain of operators with parentheses around it.
    pub fn is_bracketed(&self) -> bool {
        matches!(&self.kind, ExprKind::Chain(first, _) if self.span.start < first.span.start)
    }

    /// This expression and everything inside it, from left to right.
    pub fn nodes(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.operands().into_iter().rev());
            Some(node)
        })
    }

    /// Its direct operands, to be changed.
    pub fn operands_mut(&mut self) -> Vec<&mut Expr> {
        match &mut self.kind {
            ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Imaginary(_) | ExprKind::Name(_) => Vec::new(),
            ExprKind::Read(_, list) | ExprKind::Call(_, list) => list.iter_mut().collect(),
            ExprKind::Reduce(_, _, body, condition) => {
                [&mut **body].into_iter().chain(condition.as_deref_mut()).collect()
            }
            ExprKind::Range(parts) => parts.iter_mut().flatten().collect(),
            ExprKind::Negate(inner) | ExprKind::Not(inner) | ExprKind::Named(_, inner) => vec![inner],
            ExprKind::Power(a, b) | ExprKind::Else(a, b) => vec![a, b],
            ExprKind::Chain(first, rest) => {
                [&mut **first].into_iter().chain(rest.iter_mut().map(|link| &mut link.1)).collect()
            }
        }
    }

    /// Its direct operands.
    pub fn operands(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Imaginary(_) | ExprKind::Name(_) => Vec::new(),
            ExprKind::Read(_, list) | ExprKind::Call(_, list) => list.iter().collect(),
            ExprKind::Reduce(_, _, body, condition) => [&**body].into_iter().chain(condition.as_deref()).collect(),
            ExprKind::Range(parts) => parts.iter().flatten().collect(),
            ExprKind::Negate(inner) | ExprKind::Not(inner) | ExprKind::Named(_, inner) => vec![inner],
            ExprKind::Power(a, b) | ExprKind::Else(a, b) => vec![a, b],
            ExprKind::Chain(first, rest) => [&**first].into_iter().chain(rest.iter().map(|link| &link.1)).collect(),
        }
    }
}
