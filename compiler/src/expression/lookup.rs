//! What lookups and the conditions of reductions are in an expression. Each is a `select`, so that a stage which knows
//! of neither is still right.

use super::{Access, BinaryOp, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostExpr, Kind, Number};

impl Value {
    /// The condition that all of `conditions` hold, if there are any.
    pub fn all_of(conditions: impl IntoIterator<Item = Value>) -> Option<Value> {
        conditions.into_iter().reduce(|a, b| a.binary(BinaryOp::And, b))
    }

    /// The operands that `and` joins in this condition.
    pub fn conjuncts(&self) -> Vec<&Value> {
        match self {
            Value::Binary(BinaryOp::And, a, b) if a.element() == Element::Bool => {
                [a.conjuncts(), b.conjuncts()].concat()
            }
            _ => vec![self],
        }
    }

    /// The condition `0 <= subscript < extent`.
    pub fn is_within(subscript: &Subscript, extent: &HostExpr) -> Value {
        let [at, end] =
            [subscript.clone(), Subscript::Fixed(extent.clone())].map(|it| Value::Integer(Element::I64, it));
        let is_above = Value::zero(Element::I64).binary(BinaryOp::LessEqual, at.clone());
        is_above.binary(BinaryOp::And, at.binary(BinaryOp::Less, end))
    }

    /// The NaN of a float or complex type.
    pub fn nan(element: Element) -> Value {
        let is_complex = element.kind() == Kind::Complex;
        Value::Const(element, if is_complex { Number::Complex(f64::NAN, f64::NAN) } else { Number::Float(f64::NAN) })
    }

    /// This value where `condition` holds, and else NaN.
    pub fn or_nan(self, condition: Value) -> Value {
        let nan = Value::nan(self.element());
        Value::Select(condition.into(), self.into(), nan.into())
    }

    /// The condition and the value of what [`Value::or_nan`] gives.
    pub fn as_or_nan(&self) -> Option<(&Value, &Value)> {
        let Value::Select(condition, value, other) = self else { return None };
        matches!(&**other, Value::Const(_, number) if number.real().is_nan()).then_some((condition, value))
    }

    /// This term of the reduction `op`, taken only if `condition` holds.
    pub fn taken_if(self, condition: Value, op: ReduceOp) -> Value {
        let element = self.element();
        let identity = Value::Const(element, element.round(op.identity(element)));
        Value::Select(Value::Bracket(condition.into()).into(), self.into(), identity.into())
    }

    /// The condition and the term of what [`Value::taken_if`] gives.
    pub fn as_taken(&self) -> Option<(&Value, &Value)> {
        let Value::Select(marked, term, _) = self else { return None };
        if let Value::Bracket(condition) = &**marked { Some((condition, term)) } else { None }
    }

    /// The operands that `*` joins in this value, from left to right.
    pub fn factors(&self) -> Vec<&Value> {
        match self {
            Value::Binary(BinaryOp::Mul, a, b) => [a.factors(), b.factors()].concat(),
            _ => vec![self],
        }
    }

    /// This term with each factor that may be NaN for want of a condition as if that held, where `can_leave` the
    /// condition. Those conditions join `left`: where one fails, the term is NaN.
    pub fn without_nans(&self, can_leave: &dyn Fn(&Value) -> bool, left: &mut Vec<Value>) -> Value {
        match self {
            _ if self.element().kind() < Kind::Float => self.clone(),
            _ if let Some((condition, value)) = self.as_or_nan().filter(|(condition, _)| can_leave(condition)) => {
                left.extend((!left.contains(condition)).then(|| condition.clone()));
                value.without_nans(can_leave, left)
            }
            // An inlined `let` that only looks up is a copy.
            Value::Stored(inner)
                if let Some((condition, Value::Read(_))) = inner.as_or_nan()
                    && can_leave(condition) =>
            {
                inner.without_nans(can_leave, left)
            }
            Value::Binary(BinaryOp::Mul, ..) | Value::Cast(..) | Value::Bracket(_) | Value::Unary(UnaryOp::Conj, _) => {
                self.map_operands(|operand| operand.without_nans(can_leave, left))
            }
            _ => self.clone(),
        }
    }

    /// The elements of integer tensors that its subscripts look up.
    pub fn lookups(&self) -> Vec<&Access> {
        self.subscripts().flat_map(Subscript::lookups).collect()
    }

    /// Its reads, and then its lookups.
    pub fn accesses(&self) -> Vec<&Access> {
        [self.reads(), self.lookups()].concat()
    }

    /// The condition that `subscript` has its true value, unless saturation could only move it further outside.
    pub fn is_exact(subscript: &Subscript) -> Option<Value> {
        /// The parts that may saturate, each with its limit, and whether a division lies above it.
        fn saturating<'a>(part: &'a Subscript, is_divided: bool, found: &mut Vec<(&'a Subscript, HostExpr, bool)>) {
            let is_wide = |access: &Access| access.tensor.element.bytes() == 8;
            let limit = super::LARGEST_LOOKUP.into();
            match part {
                Subscript::Lookup(access) => found.extend(is_wide(access).then_some((part, limit, is_divided))),
                Subscript::Div(a, _) if let Subscript::Lookup(access) = &**a => {
                    found.extend(is_wide(access).then_some((part, limit, is_divided)))
                }
                Subscript::Mod(a, _) if matches!(**a, Subscript::Lookup(_)) => {}
                Subscript::Div(a, _) | Subscript::Mod(a, _) => saturating(a, true, found),
                Subscript::Scale(a, factor) if a.looks_up() => {
                    found.push((a, Subscript::limit_under(factor), is_divided));
                    if !matches!(**a, Subscript::Lookup(_)) {
                        saturating(a, is_divided, found);
                    }
                }
                Subscript::Segment(..) => {}
                _ => part.operands().into_iter().for_each(|operand| saturating(operand, is_divided, found)),
            }
        }
        let mut found = Vec::new();
        saturating(subscript, false, &mut found);
        let may_cancel = found.len() > 1;
        Value::all_of(found.into_iter().filter(|(.., is_divided)| *is_divided || may_cancel).map(|(part, limit, _)| {
            let size = Value::Integer(Element::I64, part.clone()).unary(UnaryOp::Abs);
            size.binary(BinaryOp::Less, Value::Integer(Element::I64, Subscript::Fixed(limit)))
        }))
    }
}
