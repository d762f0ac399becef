//! The rule of each operation. Complex gradients follow PyTorch: the flow is multiplied by the derivative's conjugate.

use super::Sweep;
use crate::expression::BinaryOp::{self, Add, And, Div, Equal, Less, LessEqual, Max, Min, Mul, NotEqual, Or, Pow, Sub};
use crate::expression::{IndexId, ReduceOp, UnaryOp, Value};
use crate::program::check::lookups::as_padded;
use crate::program::derive::flow::{Flow, Shortcut, real_part};
use crate::program::derive::mask::{Mask, negated};
use crate::program::derive::product::{Product, apply, common, conjugate, constant, only_if};
use crate::program::derive::zeros::Outside;
use einsmith_runtime::{Element, Kind, Number};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

fn select(condition: Value, a: Value, b: Value) -> Value {
    Value::Select(condition.into(), a.into(), b.into())
}

fn compare(value: &Value, op: BinaryOp, number: f64) -> Value {
    value.clone().binary(op, constant(value.element(), number))
}

/// The maximum and the finite value of what the checker writes for `logsumexp`.
pub fn as_log_sum_exp(value: &Value) -> Option<(&Value, &Value)> {
    let Value::Select(condition, top, finite) = value else { return None };
    let is_own = top.element().kind() == Kind::Float
        && **condition == compare(&top.clone().unary(UnaryOp::Abs), Equal, f64::INFINITY)
        && matches!(&**finite, Value::Binary(Add, own, log) if own == top && matches!(**log, Value::Unary(UnaryOp::Log, _)));
    is_own.then_some((top, finite))
}

/// `product`, or 0 where it is NaN only because its factor `scalar` is 0.
pub fn guarded(scalar: &Value, product: Value) -> Value {
    let wide = common(scalar.element(), scalar.element());
    let is_zero = compare(&scalar.clone().cast(wide), Equal, 0.0);
    let is_nan = product.clone().binary(NotEqual, product.clone());
    select(is_zero.binary(And, is_nan), Value::zero(product.element()), product)
}

/// The product in what [`guarded`] gives.
fn as_guarded(value: &Value) -> Option<&Value> {
    let Value::Select(condition, _, product) = value else { return None };
    let Value::Binary(And, is_zero, _) = &**condition else { return None };
    let Value::Binary(Equal, scalar, _) = &**is_zero else { return None };
    (scalar.indices().is_empty() && *value == guarded(scalar, (**product).clone())).then_some(product)
}

impl Sweep<'_, '_> {
    /// Passes `flow`, the gradient of `node`, on to what that reads.
    pub(super) fn back(&mut self, node: &Value, flow: Flow) {
        if !self.active.includes(node) {
            return;
        }
        let flow = self.shortened(node, flow);
        match node {
            Value::Read(read) => self.deliver(read, flow),
            Value::Scalar(_, position) => self.deliver(&self.scalar(*position), flow),
            // A shortcut takes a cast as exact, and what 8 bits round away is the whole gradient of a learned scale.
            Value::Cast(to, inner) if to.bytes() == 1 => self.back(inner, flow.with(|it| it)),
            Value::Cast(_, inner) | Value::Bracket(inner) | Value::UnlessZero(_, inner) => self.back(inner, flow),
            Value::Unary(op, operand) => self.unary(node, *op, operand, flow),
            Value::Binary(op, a, b) => self.binary(node, *op, [a, b], flow),
            // A row with no weight takes no gradient, where the formula would give NaN.
            _ if let Some((top, finite)) = as_log_sum_exp(node) => {
                let has_weight = compare(top, NotEqual, f64::NEG_INFINITY);
                self.back(finite, flow.with(|it| it).masked(|mask| mask.and_light(&has_weight)));
            }
            _ if let Some(product) = as_guarded(node) => self.back(product, flow),
            Value::Select(condition, a, b) => {
                self.back(b, flow.with(|it| it).masked(|mask| mask.and_firm(&negated(condition))));
                let shortcut = flow.shortcut(true).filter(|_| **b == Value::zero(b.element()));
                // The gradient of a read only reaches places inside its tensor anyway.
                let is_implied = as_padded(node).is_some();
                self.back(
                    a,
                    Flow { shortcut, ..flow }.masked(|it| if is_implied { it } else { it.and_firm(condition) }),
                );
            }
            Value::Reduce(op, indices, term) => {
                let scope = flow.scope.iter().chain(indices).copied().collect();
                let flow = Flow { scope, shortcut: None, ..flow };
                match op {
                    ReduceOp::Sum => self.sum(node, indices, term, flow),
                    ReduceOp::Prod => self.product(indices, term, flow),
                    _ => self.extreme(node, indices, term, flow),
                }
            }
            _ => unreachable!("no other node of a program has a gradient"),
        }
    }

    fn unary(&mut self, node: &Value, op: UnaryOp, x: &Value, flow: Flow) {
        use UnaryOp::*;
        let number = |number| constant(x.element(), number);
        let (of, value) = (|op| x.clone().unary(op), self.value_of(node, false));
        let one_minus = |value: Value| number(1.0).binary(Sub, value);
        let times = |factor: &Value| flow.with(|it| it.times(&conjugate(factor)));
        let bell = |scale: f64| number(-scale).binary(Mul, of(Power(2))).unary(Exp);
        let flow = match op {
            Neg => {
                let shortcut = flow
                    .shortcut
                    .clone()
                    .map(|it| if it.is_weighted { it } else { Shortcut { total: it.total.scaled(-1.0), ..it } });
                Flow { shortcut, ..flow.with(|it| it.scaled(-1.0)) }
            }
            Exp => {
                Flow { shortcut: flow.shortcut(true).map(|it| Shortcut { is_weighted: false, ..it }), ..times(&value) }
            }
            Abs if x.element().kind() == Kind::Complex => {
                let is_away = compare(&value, NotEqual, 0.0);
                flow.with(|it| real_part(it).times(x).over(&value)).masked(|mask| mask.and_light(&is_away))
            }
            Abs => times(&of(Sign)),
            Log => flow.with(|it| it.over(&conjugate(x))),
            Log1p => flow.with(|it| it.over(&number(1.0).binary(Add, x.clone()))),
            Expm1 => times(&of(Exp)),
            Sin => times(&of(Cos)),
            Cos => times(&of(Sin).unary(Neg)),
            Sqrt => flow.with(|it| it.scaled(0.5).over(&conjugate(&value))),
            Erf => times(&number(FRAC_2_SQRT_PI).binary(Mul, of(Power(2)).unary(Neg).unary(Exp))),
            Tanh => times(&one_minus(value.unary(Power(2)))),
            Sigmoid => times(&value.clone().binary(Mul, one_minus(value))),
            Silu => {
                times(&of(Sigmoid).binary(Mul, number(1.0).binary(Add, x.clone().binary(Mul, one_minus(of(Sigmoid))))))
            }
            Gelu | CoarseGelu => {
                let below = number(1.0).binary(Add, number(FRAC_1_SQRT_2).binary(Mul, x.clone()).unary(Erf));
                let density = number(FRAC_2_SQRT_PI * FRAC_1_SQRT_2).binary(Mul, x.clone()).binary(Mul, bell(0.5));
                times(&number(0.5).binary(Mul, below.binary(Add, density)))
            }
            // A NaN passes, as it does on the way forward.
            Relu => flow.with(|it| it).masked(|mask| mask.and_light(&negated(&compare(x, LessEqual, 0.0)))),
            Conj => flow.with(|it| it.map(conjugate)),
            Real => flow.with(real_part),
            Imag => flow.with(|it| real_part(it).times(&Value::Const(x.element(), Number::Complex(0.0, 1.0)))),
            Power(1) => flow,
            Power(power) => {
                let lower = if power == 2 { x.clone() } else { of(Power(power.saturating_sub(1))) };
                flow.with(|it| it.scaled(power.into()).times(&conjugate(&lower)))
            }
            Not | Exp2 | Sign | Round | Floor | UnaryOp::Nibble(_) => unreachable!("these have no gradient"),
        };
        self.back(x, flow);
    }

    fn binary(&mut self, node: &Value, op: BinaryOp, [a, b]: [&Value; 2], flow: Flow) {
        let number = |number| constant(node.element(), number);
        let conjugated = |product: Product, value: &Value| {
            let own = Product::of(value).map(conjugate);
            let product = own
                .factors
                .iter()
                .fold(Product { element: common(product.element, own.element), ..product }, Product::times);
            own.divisors.iter().fold(product.scaled(own.number), Product::over)
        };
        match op {
            Add | Sub => {
                for (part, sign) in [(a, 1.0), (b, if op == Sub { -1.0 } else { 1.0 })] {
                    let shortcut = flow.shortcut(false).map(|it| Shortcut { total: it.total.scaled(sign), ..it });
                    let whole = Flow { shortcut: shortcut.clone(), ..flow.with(|it| it.scaled(sign)) };
                    self.back(part, flow.by_shortcut(shortcut, part).unwrap_or(whole));
                }
            }
            Mul => {
                for (part, other) in [(a, b), (b, a)] {
                    let flow = Flow { shortcut: flow.shortcut(true), ..flow.with(|it| conjugated(it, other)) };
                    let flow = self.where_unmasked(flow, other);
                    // A kernel sees for itself where a condition on indices leaves no weight.
                    let weighs = self.draft.conditions_of(other, Outside::NoWeight);
                    let is_in_data = weighs.iter().any(|condition| !condition.accesses().is_empty());
                    self.back(part, flow.masked(|it| weighs.iter().filter(|_| is_in_data).fold(it, Mask::and_light)));
                }
            }
            Div => {
                self.back(a, Flow { shortcut: flow.shortcut(true), ..flow.with(|it| it.over(&conjugate(b))) });
                let weighted = flow.by_shortcut(flow.shortcut(true), b);
                let weighted = weighted.unwrap_or_else(|| {
                    self.where_unmasked(flow.with(|it| conjugated(it, &self.value_of(node, true))), a)
                });
                self.back(b, weighted.with(|it| it.scaled(-1.0).over(&conjugate(b))));
            }
            Pow => {
                let lower = match b {
                    Value::Const(_, power) => number(power.real() - 1.0),
                    _ => b.clone().binary(Sub, number(1.0)),
                };
                // At 0, the limits are 0 where the formulas give NaN.
                let unless = |flow: Flow, other: Value| {
                    flow.masked(|it| it.and_light(&compare(a, NotEqual, 0.0).binary(Or, other)))
                };
                let by_base = flow.with(|it| it.times(b).times(&a.clone().binary(Pow, lower)));
                let is_varying = matches!(b, Value::Const(_, power) if power.real() != 0.0);
                self.back(a, if is_varying { by_base } else { unless(by_base, compare(b, NotEqual, 0.0)) });
                let by_power =
                    flow.with(|it| it.times(&self.value_of(node, false)).times(&a.clone().unary(UnaryOp::Log)));
                self.back(b, unless(by_power, compare(b, Less, 0.0)));
            }
            Min | Max => {
                let share = select(a.clone().binary(Equal, b.clone()), number(0.5), number(1.0));
                for (part, other) in [(a, b), (b, a)] {
                    let [low, high] = if op == Max { [part, other] } else { [other, part] };
                    let (wins, flow) =
                        (negated(&low.clone().binary(Less, high.clone())), flow.with(|it| it.times(&share)));
                    let is_clamp = other.accesses().is_empty();
                    self.back(part, flow.masked(|it| if is_clamp { it.and_light(&wins) } else { it.and_firm(&wins) }));
                }
            }
            _ => unreachable!("no other operation gives a float"),
        }
    }

    /// `flow`, which has the factor `scores`, where no mask has made that `-inf`. There it would be 0 times infinity.
    fn where_unmasked(&self, flow: Flow, scores: &Value) -> Flow {
        flow.masked(|mask| self.draft.conditions_of(scores, Outside::MinusInfinity).iter().fold(mask, Mask::and_firm))
    }

    fn sum(&mut self, node: &Value, indices: &[IndexId], term: &Value, flow: Flow) {
        let value = self.value_of(node, true);
        let is_known =
            value != *node && flow.product.element.kind() == Kind::Float && node.element().kind() == Kind::Float;
        let shortcut = is_known.then(|| Shortcut {
            indices: indices.iter().copied().collect(),
            total: flow.product.clone().times(&value),
            is_weighted: true,
        });
        self.back(term, Flow { shortcut, ..flow });
    }

    /// The terms that reach the extreme share its gradient equally.
    fn extreme(&mut self, node: &Value, indices: &[IndexId], whole: &Value, flow: Flow) {
        let (condition, term) = whole.as_taken().map_or((None, whole), |(it, term)| (Some(it), term));
        let reaches = term.clone().binary(Equal, self.computed_again(node));
        let taken = Value::all_of(condition.cloned().into_iter().chain([reaches])).expect("there is a condition");
        let count = Value::Const(Element::I64, Number::Integer(1)).taken_if(taken.clone(), ReduceOp::Sum);
        let ties = self.name_part("ties", Value::Reduce(ReduceOp::Sum, indices.to_vec(), count.into()));
        self.back(term, flow.with(|it| it.over(&ties.cast(node.element()))).masked(|mask| mask.and_firm(&taken)));
    }

    /// A term's gradient is the product of the others, which must be found without dividing by a term that is 0.
    ///
    /// Two other zeros make it 0, and its own gradient too. One is kept as a factor, for the second order.
    fn product(&mut self, indices: &[IndexId], whole: &Value, flow: Flow) {
        let (condition, term) = whole.as_taken().map_or((None, whole), |(it, term)| (Some(it), term));
        let (is_zero, one) = (compare(term, Equal, 0.0), constant(term.element(), 1.0));
        let mut reduced = |name: &str, op: ReduceOp, own: Value, value: Value| {
            let taken = Value::all_of(condition.cloned().into_iter().chain([own])).expect("there is a condition");
            self.name_part(name, Value::Reduce(op, indices.to_vec(), value.taken_if(taken, op).into()))
        };
        let whole_number = |number| Value::Const(Element::I64, Number::Integer(number));
        let nonzero = reduced("nonzero", ReduceOp::Prod, compare(term, NotEqual, 0.0), term.clone());
        let count = reduced("zeros", ReduceOp::Sum, is_zero.clone(), whole_number(1));
        let zeros = reduced("zero", ReduceOp::Sum, is_zero.clone(), term.clone());
        let others =
            |number| count.clone().binary(Sub, is_zero.clone().cast(Element::I64)).binary(Equal, whole_number(number));
        let other_zero = only_if(apply(zeros, Sub, only_if(term.clone(), [is_zero.clone()])), [others(1)]);
        let [factor, divisor] =
            [select(others(0), one.clone(), other_zero), select(is_zero.clone(), one, term.clone())];
        let flow = flow.with(|it| it.times(&conjugate(&nonzero)).times(&conjugate(&factor)).over(&conjugate(&divisor)));
        self.back(term, flow.masked(|mask| condition.into_iter().fold(mask, Mask::and_firm)));
    }
}
