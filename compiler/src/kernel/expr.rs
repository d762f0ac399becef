//! Pure integer expressions: interned, simplified as they are built, each with its range.
//!
//! An expression means a mathematical integer. Sums are kept flat with their constant outermost, so two addresses
//! are neighbours exactly when they differ in that constant alone; vectorization relies on nothing else.

use super::{ParamId, ScalarType, VarId};
use crate::range::Range;
use indexmap::IndexMap;
use num_integer::{Integer, gcd};
use serde::{Deserialize, Serialize};

/// An entry of [`Exprs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Expr(u32);

/// The outermost operation of an expression.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    /// A constant.
    Const(i64),
    /// An `Arg::Int`.
    Param(ParamId),
    /// The thread's number in its work-group.
    ThreadId,
    /// The thread's number over the sub-group size, read so that the code generator knows it to be uniform.
    WaveId,
    /// The work-group's number in the launch.
    BlockId,
    /// What a `Let` or `For` bound.
    Var(VarId),
    /// A sum of multiples, those that change least often first.
    Sum(Vec<(Expr, i64)>),
    /// An expression plus a constant.
    Offset(Expr, i64),
    /// An operation on two others.
    Binary(ExprOp, Expr, Expr),
    /// The second where the first is not 0, and else the third.
    Select(Expr, Expr, Expr),
}

/// An operation on two expressions. Comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum ExprOp {
    Mul,
    /// The dividend is never negative and the divisor is positive, as for `Mod`.
    Div,
    Mod,
    /// Neither operand is negative, as for `And`.
    Xor,
    And,
    Min,
    Max,
    Less,
    Equal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Known {
    range: Range,
    /// How many loops deep its most changeable part is bound.
    depth: u32,
}

/// The arena of a kernel's expressions. An expression comes after its operands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exprs {
    #[serde(with = "indexmap::map::serde_seq")]
    nodes: IndexMap<Node, Known>,
}

type Terms = Vec<(Expr, i64)>;

impl Exprs {
    /// The outermost operation.
    pub fn node(&self, expr: Expr) -> &Node {
        self.entry(expr).0
    }

    /// What is known of its value.
    pub fn range(&self, expr: Expr) -> Range {
        self.entry(expr).1.range
    }

    /// Its value, if it is a constant.
    pub fn value(&self, expr: Expr) -> Option<i64> {
        self.range(expr).exact()
    }

    /// `I32` if every value fits in that, else `I64`. Sums and products may be computed wrapping at this width; any
    /// other operation needs the width of its widest operand.
    pub fn width(&self, expr: Expr) -> ScalarType {
        let Range { min, max, .. } = self.range(expr);
        if i32::try_from(min).is_ok() && i32::try_from(max).is_ok() { ScalarType::I32 } else { ScalarType::I64 }
    }

    /// The part that varies, if any, and the constant added to it.
    pub fn split_constant(&self, expr: Expr) -> (Option<Expr>, i64) {
        match *self.node(expr) {
            Node::Const(value) => (None, value),
            Node::Offset(varying, constant) => (Some(varying), constant),
            _ => (Some(expr), 0),
        }
    }

    /// The expression that reads `var`, unless its range left it only one value.
    pub fn of_var(&self, var: VarId) -> Option<Expr> {
        self.nodes.get_index_of(&Node::Var(var)).map(|position| Expr(position as u32))
    }

    /// The direct operands.
    pub fn operands(&self, expr: Expr) -> Vec<Expr> {
        operands(self.node(expr))
    }

    /// Every expression, with what is known of its value.
    pub fn ranges(&self) -> impl Iterator<Item = (&Node, Range)> {
        self.nodes.iter().map(|(node, known)| (node, known.range))
    }

    fn entry(&self, expr: Expr) -> (&Node, &Known) {
        self.nodes.get_index(expr.0 as usize).expect("an expression belongs to its kernel")
    }

    /// A value that the arena cannot compute, bound `depth` loops deep.
    pub(super) fn leaf(&mut self, node: Node, range: Range, depth: u32) -> Expr {
        let node = range.exact().map_or(node, Node::Const);
        let known = match node {
            Node::Const(value) => Known { range: Range::between(value, value), depth: 0 },
            _ => Known { range, depth },
        };
        let entry = self.nodes.entry(node);
        let expr = Expr(entry.index() as u32);
        entry.or_insert(known);
        expr
    }

    fn intern(&mut self, node: Node, range: Range) -> Expr {
        let depth = operands(&node).into_iter().map(|operand| self.entry(operand).1.depth).max().unwrap_or(0);
        self.leaf(node, range, depth)
    }

    pub(super) fn constant(&mut self, value: i64) -> Expr {
        self.leaf(Node::Const(value), Range::between(value, value), 0)
    }

    fn terms(&self, expr: Expr) -> (Terms, i64) {
        let (varying, constant) = self.split_constant(expr);
        let terms = varying.map_or(Vec::new(), |varying| match self.node(varying) {
            Node::Sum(terms) => terms.clone(),
            _ => vec![(varying, 1)],
        });
        (terms, constant)
    }

    fn range_of(&self, terms: &[(Expr, i64)], constant: i64) -> Range {
        let scaled = terms.iter().map(|&(term, factor)| self.range(term).times(Range::between(factor, factor)));
        scaled.fold(Range::between(constant, constant), Range::plus)
    }

    /// `constant` plus each expression times its factor.
    pub(super) fn sum(&mut self, parts: &[(Expr, i64)], mut constant: i64) -> Expr {
        let mut terms = Terms::new();
        for &(part, scale) in parts {
            let (inner, offset) = self.terms(part);
            constant = constant.wrapping_add(offset.wrapping_mul(scale));
            for (term, factor) in inner {
                match terms.iter_mut().find(|(known, _)| *known == term) {
                    Some((_, total)) => *total = total.wrapping_add(factor.wrapping_mul(scale)),
                    None => terms.push((term, factor.wrapping_mul(scale))),
                }
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        if self.join_digits(&mut terms) {
            return self.sum(&terms, constant);
        }
        terms.sort_by_key(|&(term, _)| (self.entry(term).1.depth, term));
        let varying = match terms[..] {
            [] => return self.constant(constant),
            [(only, 1)] => only,
            _ => self.intern(Node::Sum(terms.clone()), self.range_of(&terms, 0)),
        };
        if constant == 0 {
            varying
        } else {
            self.intern(Node::Offset(varying, constant), self.range_of(&terms, constant))
        }
    }

    /// Rewrites one `x % a + a * (x / a)` as `x`, or one `x % a + a * (x / a % b)` as `x % (a * b)`.
    fn join_digits(&mut self, terms: &mut Terms) -> bool {
        for low in 0..terms.len() {
            let Some((x, a)) = self.by_constant(ExprOp::Mod, terms[low].0) else { continue };
            let (root, below) = self.by_constant(ExprOp::Div, x).unwrap_or((x, 1));
            for high in (0..terms.len()).filter(|&high| Some(terms[high].1) == terms[low].1.checked_mul(a)) {
                let wrapped = self.by_constant(ExprOp::Mod, terms[high].0);
                let quotient = wrapped.map_or(terms[high].0, |(quotient, _)| quotient);
                if self.by_constant(ExprOp::Div, quotient) == Some((root, below * a)) {
                    terms[low].0 = wrapped.map_or(x, |(_, b)| self.divide(x, a * b).1);
                    terms.swap_remove(high);
                    return true;
                }
            }
        }
        false
    }

    fn by_constant(&self, wanted: ExprOp, expr: Expr) -> Option<(Expr, i64)> {
        match *self.node(expr) {
            Node::Binary(op, a, b) if op == wanted => Some((a, self.value(b)?)),
            _ => None,
        }
    }

    /// The quotient, rounded down, and the remainder by a positive constant.
    pub(super) fn divide(&mut self, expr: Expr, divisor: i64) -> (Expr, Expr) {
        let (terms, constant) = self.terms(expr);
        let (whole, rest) = self.take_multiples(terms, divisor);
        let least = self.range_of(&rest, constant).min.div_euclid(divisor);
        // Taking out the least quotient leaves a dividend that is not negative.
        let (taken, constant) = match self.range_of(&rest, 0).min {
            0.. => constant.div_mod_floor(&divisor),
            _ => (least, constant.wrapping_sub(least.wrapping_mul(divisor))),
        };
        let (quotient, remainder) = self.divide_reduced(rest, constant, divisor);
        (self.sum(&[whole, vec![(quotient, 1)]].concat(), taken), remainder)
    }

    /// The terms that `divisor` divides, already divided, and the others.
    fn take_multiples(&mut self, terms: Terms, divisor: i64) -> (Terms, Terms) {
        let (mut whole, mut rest) = (Terms::new(), Terms::new());
        for (term, factor) in terms {
            let (common, range) = (gcd(factor, divisor), self.range(term));
            match divisor / common {
                1 => whole.push((term, factor / common)),
                left if range.min >= 0 && range.multiple.is_multiple_of(left as u64) => {
                    whole.push((self.raw_by_constant(ExprOp::Div, term, left), factor / common));
                }
                _ => rest.push((term, factor)),
            }
        }
        (whole, rest)
    }

    fn divide_reduced(&mut self, terms: Terms, constant: i64, divisor: i64) -> (Expr, Expr) {
        let (dividend, range) = (self.sum(&terms, constant), self.range_of(&terms, constant));
        if range.min / divisor == range.max / divisor {
            let quotient = range.min / divisor;
            return (self.constant(quotient), self.sum(&terms, constant - quotient * divisor));
        }
        // With `0 <= low < g` and `g` a factor of the divisor, `low` in `g * high + low` never carries.
        let factors = terms.iter().map(|term| gcd(self.range_of(&[*term], 0).multiple, divisor as u64) as i64);
        let mut factors: Vec<i64> = factors.filter(|&factor| 1 < factor && factor < divisor).collect();
        factors.sort_by(|a, b| b.cmp(a));
        for factor in factors {
            let (high, low) = self.take_multiples(terms.clone(), factor);
            let low_range = self.range_of(&low, constant % factor);
            if low_range.min >= 0 && low_range.max < factor {
                let high = self.sum(&high, constant / factor);
                let (quotient, remainder) = self.divide(high, divisor / factor);
                return (quotient, self.sum(&[low, vec![(remainder, factor)]].concat(), constant % factor));
            }
        }
        if let Some((x, modulus)) =
            self.by_constant(ExprOp::Mod, dividend).filter(|(_, modulus)| modulus % divisor == 0)
        {
            let (quotient, remainder) = self.divide(x, divisor);
            return (self.divide(quotient, modulus / divisor).1, remainder);
        }
        let (root, below) = self.by_constant(ExprOp::Div, dividend).unwrap_or((dividend, 1));
        (self.raw_by_constant(ExprOp::Div, root, below * divisor), self.raw_by_constant(ExprOp::Mod, dividend, divisor))
    }

    fn raw_by_constant(&mut self, op: ExprOp, a: Expr, b: i64) -> Expr {
        let b = self.constant(b);
        self.raw(op, a, b)
    }

    fn raw(&mut self, op: ExprOp, a: Expr, b: Expr) -> Expr {
        let (x, y) = (self.range(a), self.range(b));
        let range = match op {
            ExprOp::Mul => x.times(y),
            ExprOp::Div => x.over(y),
            ExprOp::Mod => x.modulo(y),
            ExprOp::Xor => Range::between(0, ((x.max.max(y.max) as u64 + 1).next_power_of_two() - 1) as i64),
            ExprOp::And => Range::between(0, x.max.min(y.max)),
            ExprOp::Min => x.either(y, i64::min, i64::min),
            ExprOp::Max => x.either(y, i64::max, i64::max),
            ExprOp::Less => Range::between((x.max < y.min).into(), (x.min < y.max).into()),
            ExprOp::Equal => Range::between(0, (x.min <= y.max && y.min <= x.max).into()),
        };
        self.intern(Node::Binary(op, a, b), range)
    }

    /// `op(a, b)`. Division by a constant takes any dividend. `And` is for conditions, which are 0 or 1.
    pub(super) fn binary(&mut self, op: ExprOp, a: Expr, b: Expr) -> Expr {
        let (x, y) = (self.range(a), self.range(b));
        match (op, x.exact(), y.exact()) {
            (ExprOp::Mul, ..) => self.multiply(a, b),
            (ExprOp::Div, _, Some(divisor)) => self.divide(a, divisor).0,
            (ExprOp::Mod, _, Some(divisor)) => self.divide(a, divisor).1,
            (ExprOp::Less, ..) => self.less(a, b),
            (ExprOp::Xor, Some(p), Some(q)) => self.constant(p ^ q),
            (ExprOp::Equal, ..) if a == b => self.constant(1),
            (ExprOp::Xor, Some(0), _) | (ExprOp::And, Some(1), _) => b,
            (ExprOp::Xor, _, Some(0)) | (ExprOp::And, _, Some(1)) => a,
            (ExprOp::And, ..) if a == b => a,
            (ExprOp::Min | ExprOp::Max, ..) if x.max <= y.min || y.max <= x.min => {
                if (x.max <= y.min) == (op == ExprOp::Min) { a } else { b }
            }
            _ => self.raw(op, a, b),
        }
    }

    /// Multiplies out, so that the parts of an address that a loop does not change can leave it.
    fn multiply(&mut self, a: Expr, b: Expr) -> Expr {
        let ((left, p), (right, q)) = (self.terms(a), self.terms(b));
        let mut terms: Terms = left.iter().map(|&(term, factor)| (term, factor.wrapping_mul(q))).collect();
        for &(y, g) in &right {
            terms.push((y, g.wrapping_mul(p)));
            terms.extend(left.iter().map(|&(x, f)| (self.raw(ExprOp::Mul, x.min(y), x.max(y)), f.wrapping_mul(g))));
        }
        self.sum(&terms, p.wrapping_mul(q))
    }

    /// Rounds the bound to the values that can occur, so that the elements of one vector share one mask.
    fn less(&mut self, a: Expr, b: Expr) -> Expr {
        let difference = self.sum(&[(a, 1), (b, -1)], 0);
        let (Some(varying), constant) = self.split_constant(difference) else {
            return self.constant((self.range(difference).max < 0).into());
        };
        let step = self.range(varying).multiple.max(1) as i64;
        self.raw_by_constant(ExprOp::Less, varying, -constant.div_euclid(step) * step)
    }

    /// `expr` with each of `pairs`' first expressions replaced by the second.
    pub(super) fn substitute(&mut self, expr: Expr, pairs: &[(Expr, Expr)]) -> Expr {
        if let Some(&(_, replacement)) = pairs.iter().find(|(replaced, _)| *replaced == expr) {
            return replacement;
        }
        let operands: Vec<_> = self.operands(expr).into_iter().map(|operand| self.substitute(operand, pairs)).collect();
        match self.node(expr).clone() {
            Node::Const(_) | Node::Param(_) | Node::ThreadId | Node::WaveId | Node::BlockId | Node::Var(_) => expr,
            Node::Sum(terms) => {
                self.sum(&operands.into_iter().zip(terms.iter().map(|term| term.1)).collect::<Terms>(), 0)
            }
            Node::Offset(_, constant) => self.sum(&[(operands[0], 1)], constant),
            Node::Binary(op, ..) => self.binary(op, operands[0], operands[1]),
            Node::Select(..) => self.select(operands[0], operands[1], operands[2]),
        }
    }

    pub(super) fn select(&mut self, condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        match self.value(condition) {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => {
                let range = self.range(then).either(self.range(otherwise), i64::min, i64::max);
                self.intern(Node::Select(condition, then, otherwise), range)
            }
        }
    }
}

fn operands(node: &Node) -> Vec<Expr> {
    match node {
        Node::Const(_) | Node::Param(_) | Node::ThreadId | Node::WaveId | Node::BlockId | Node::Var(_) => Vec::new(),
        Node::Sum(terms) => terms.iter().map(|(term, _)| *term).collect(),
        Node::Offset(a, _) => vec![*a],
        Node::Binary(_, a, b) => vec![*a, *b],
        Node::Select(a, b, c) => vec![*a, *b, *c],
    }
}
