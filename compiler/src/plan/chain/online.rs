//! The rule Online: a sum that needs a maximum over the same loop is taken in that loop, with the maximum so far.
//!
//! Let `top` be the maximum of `x`, and `f(x)` be `a * x` plus what the loop does not change. Then
//!
//! ```text
//! sum(exp(f(x)) * y) = sum(exp(a * (x - top)) * y) * exp(f(top))
//! ```
//!
//! The first factor on the right can follow a running maximum: when that grows, the sum so far is multiplied by
//! `exp(a * (old - new))`. The second is applied after the loop. It is usually `exp(top - top)`, which is 1, or NaN for
//! a row that is wholly masked, as in the formula. Any other factor that needs the finished loop, such as a division
//! by a total, is applied there too.

use super::graph::{Graph, Node, span_of};
use super::indices::IndexSet;
use super::weights::{Online, float};
use crate::expression::{BinaryOp, LocalId, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostOp, Kind};
use std::f64::consts::LOG2_E;

/// A term taken apart: it is `inner * outer` where `taken` and `kept` hold, and else 0.
struct Factored {
    /// What is summed.
    inner: Value,
    /// The factors that are applied after the loop.
    outer: Vec<Value>,
    /// What ties the exponential in `inner` to the maximum.
    online: Option<Online>,
    /// The conditions that vary along the loop, and those that do not.
    taken: Vec<Value>,
    kept: Vec<Value>,
}

/// One sum and one maximum.
struct Pair<'a> {
    graph: &'a Graph,
    over: IndexSet,
    top: LocalId,
    /// The maximum that runs: `top` without the positive factor `scale`.
    running: LocalId,
    scale: f64,
}

impl Graph {
    /// The maxima and minima of floats on which `value` depends.
    fn tops(&self, value: &Value) -> Vec<LocalId> {
        let is_top = |&id: &LocalId| {
            matches!(self.node(id).op, ReduceOp::Max | ReduceOp::Min)
                && self.node(id).term.element().kind() == Kind::Float
        };
        self.needed_by([value]).into_iter().filter(is_top).collect()
    }

    /// `a`, if `argument` is `a` times the term of `top`, plus what does not vary along its indices.
    fn slope(&self, argument: &Value, top: LocalId) -> Option<Value> {
        let node = self.node(top);
        let is_fixed = |value: &Value| !self.span(value).meets(node.over);
        let is_factor = |value: &Value| is_fixed(value) && value.locals().is_empty();
        let inner = |operand| self.slope(operand, top);
        match argument {
            _ if *argument == node.term => Some(float(argument.element(), 1.0)),
            Value::Bracket(a) => inner(a),
            Value::UnlessZero(scalar, a) => Some(Value::UnlessZero(scalar.clone(), inner(a)?.into())),
            Value::Unary(UnaryOp::Neg, a) => Some(inner(a)?.unary(UnaryOp::Neg)),
            Value::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) if is_fixed(b) => inner(a),
            Value::Binary(BinaryOp::Add, a, b) if is_fixed(a) => inner(b),
            Value::Binary(BinaryOp::Sub, a, b) if is_fixed(a) => Some(inner(b)?.unary(UnaryOp::Neg)),
            Value::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), a, b) if is_factor(b) => {
                Some(inner(a)?.binary(*op, (**b).clone()))
            }
            Value::Binary(BinaryOp::Mul, a, b) if is_factor(a) => Some(inner(b)?.binary(BinaryOp::Mul, (**a).clone())),
            _ => None,
        }
    }

    /// The term of the running maximum of `node`, if `value` is its weight at a rate that is a number.
    pub fn weighed(&self, node: &Node, value: &Value) -> Option<&Value> {
        let online = node.online.as_ref().filter(|online| self.constant(&online.rate).is_some())?;
        Some(&self.node(online.top).term).filter(|&x| *value == online.weight(x.clone(), self.outcome(online.top)))
    }

    /// Whether `value` is the exponential of a number less its maximum.
    pub(super) fn is_shifted(&self, value: &Value) -> bool {
        matches!(value, Value::Unary(UnaryOp::Exp, a) if self.tops(a).into_iter().any(|top| self.slope(a, top).is_some()))
    }

    /// Takes each sum that can follow a running maximum in that way, where both need a loop over some of `looped`.
    pub fn run_online(&mut self, looped: IndexSet) {
        let before = self.clone();
        let altered = self.follow_tops(looped, true);
        // What else is computed from such a term would no longer agree with its maximum to the last bit.
        let is_seen = |(term, over): &(Value, IndexSet)| {
            self.values().flat_map(Value::nodes).any(|part| part == term)
                || self.stores.iter().any(|store| span_of(&store.to).meets(*over))
        };
        if altered.iter().any(is_seen) {
            *self = before;
            self.follow_tops(looped, false);
        }
    }

    /// Returns the terms in which it has turned a division into a multiplication, if it `may_alter` any, and their indices.
    fn follow_tops(&mut self, looped: IndexSet, may_alter: bool) -> Vec<(Value, IndexSet)> {
        let (mut running, mut altered) = (Vec::<(LocalId, LocalId)>::new(), Vec::new());
        for sum in self.live() {
            let (over, term) = (self.node(sum).over, self.node(sum).term.clone());
            if self.node(sum).op != ReduceOp::Sum || !over.meets(looped) || term.element().kind() != Kind::Float {
                continue;
            }
            for top in self.tops(&term) {
                let node = self.node(top).clone();
                if node.over & looped != over & looped || running.iter().any(|(_, own)| *own == top) {
                    continue;
                }
                let (unscaled, scale) = self.unscaled(&node.term);
                let known = running.iter().find(|(old, _)| *old == top).map(|(_, own)| *own);
                let own = known.unwrap_or_else(|| {
                    let is_free = may_alter && self.is_rounded(&node);
                    let term = if is_free { self.with_reciprocals(&unscaled) } else { unscaled.clone() };
                    self.add(&node.name, node.op, node.over, term)
                });
                let pair = Pair { graph: self, over: over | node.over, top, running: own, scale };
                if let Some(factored) = pair.factor(&term, false).filter(|factored| factored.online.is_some()) {
                    running.extend(known.is_none().then_some((top, own)));
                    altered.extend((self.node(own).term != unscaled).then_some((unscaled, node.over)));
                    self.take_online(sum, factored);
                    break;
                }
            }
        }
        for (top, own) in running {
            let (old, new) = (self.outcome(top), self.scaled_as(&self.node(top).term, self.outcome(own)));
            // A later maximum's term can hold an earlier one, and so can the weights that were made of that term.
            self.rewrite(|value| (*value == old).then(|| new.clone()));
        }
        altered
    }

    /// Whether the terms of `top` come of a sum, whose last place depends on the schedule anyway.
    fn is_rounded(&self, top: &Node) -> bool {
        let is_sum = |node: &Node| node.op == ReduceOp::Sum && node.indices.meets(top.over);
        top.term.locals().into_iter().any(|id| is_sum(self.node(id)))
    }

    fn take_online(&mut self, sum: LocalId, Factored { inner, outer, online, taken, mut kept }: Factored) {
        let (old, over, element) = (self.outcome(sum), self.node(sum).over, inner.element());
        let and = |a: Value, b| a.binary(BinaryOp::And, b);
        // A sum with no term is 0, whatever the factors are.
        let may_be_empty = over.iter().filter(|&index| self.setting.facts.range(&self.indices[index].extent).min < 1);
        let length = |index| match self.setting.ragged.range(index) {
            Some(range) => range.length(),
            None => Subscript::Fixed(self.indices[index].extent.clone()),
        };
        let shortest = may_be_empty.map(length).reduce(|a, b| a.extreme(HostOp::Min, b));
        if let Some(taken) = taken.into_iter().reduce(and) {
            let any = self.add(&format!("{}_any", self.node(sum).name), ReduceOp::Any, over, taken);
            kept.push(self.outcome(any));
        } else if let Some(shortest) = shortest {
            kept.push(Value::zero(Element::I64).binary(BinaryOp::Less, Value::Integer(Element::I64, shortest)));
        }
        let factor = outer.into_iter().map(|factor| factor.cast(element)).reduce(|a, b| a.binary(BinaryOp::Mul, b));
        let mut new = old.clone().binary(BinaryOp::Mul, factor.expect("the exponential leaves a factor"));
        if let Some(kept) = kept.into_iter().reduce(and) {
            new = Value::Select(kept.into(), new.into(), Value::zero(element).into());
        }
        let indices = self.span(&inner) - over;
        let node = &mut self.nodes[sum.0 as usize];
        (node.term, node.indices, node.online) = (inner, indices, online);
        self.rewrite(|value| (*value == old).then(|| new.clone()));
    }

    /// The operand of `x` and a positive number that it is multiplied by, if `x` is that or a mask of infinities.
    fn scaling<'v>(&self, x: &'v Value) -> Option<(&'v Value, f64)> {
        let positive = |value: &Value| self.constant(value).filter(|number| (1e-9..1e9).contains(number));
        let is_infinite = |value: &Value| self.constant(value).is_some_and(f64::is_infinite);
        Some(match x {
            _ if x.element() != Element::F32 => return None,
            Value::Bracket(a) => (a, 1.0),
            Value::Binary(BinaryOp::Mul, a, b) if let Some(factor) = positive(b) => (a, factor),
            Value::Binary(BinaryOp::Mul, a, b) => (b, positive(a)?),
            Value::Binary(BinaryOp::Div, a, b) => (a, positive(b)?.recip()),
            Value::Select(_, a, b) if is_infinite(b) => (a, 1.0),
            Value::Select(_, a, b) if is_infinite(a) => (b, 1.0),
            _ => return None,
        })
    }

    /// `x` as another value times a positive number, which does not change where the maximum is.
    fn unscaled(&self, x: &Value) -> (Value, f64) {
        let Some((operand, factor)) = self.scaling(x) else { return (x.clone(), 1.0) };
        let (inner, scale) = self.unscaled(operand);
        let is_mask = matches!(x, Value::Select(..));
        (if is_mask { with_operand(x, operand, &inner) } else { inner }, scale * factor)
    }

    /// `top`, after the operations that [`Graph::unscaled`] takes from `x`. They keep order, so that is a term of `x`.
    fn scaled_as(&self, x: &Value, top: Value) -> Value {
        let Some((operand, _)) = self.scaling(x) else { return top };
        let inner = self.scaled_as(operand, top);
        if matches!(x, Value::Select(..)) { inner } else { with_operand(x, operand, &inner) }
    }

    /// `x` with each division by a number that is fixed for the call as a multiplication.
    pub(super) fn with_reciprocals(&self, x: &Value) -> Value {
        let is_fixed = |value: &Value| self.span(value).is_empty() && value.locals().is_empty();
        match x {
            // These jump where their argument is exact, so one more rounding could change them by much.
            Value::Unary(UnaryOp::Floor | UnaryOp::Round | UnaryOp::Sign, _) => x.clone(),
            _ if x.element() != Element::F32 => x.clone(),
            Value::Binary(BinaryOp::Div, a, b) if is_fixed(b) => match self.unscaled(x) {
                (inner, scale) if inner != *x => {
                    self.with_reciprocals(&inner).binary(BinaryOp::Mul, float(Element::F32, scale))
                }
                _ => self.with_reciprocals(a).binary(BinaryOp::Mul, reciprocal(b)),
            },
            _ => x.map_operands(|operand| self.with_reciprocals(operand)),
        }
    }
}

/// `value` with `new` in place of its operand `old`.
fn with_operand(value: &Value, old: &Value, new: &Value) -> Value {
    value.map_operands(|operand| if std::ptr::eq(operand, old) { new } else { operand }.clone())
}

pub(super) fn reciprocal(value: &Value) -> Value {
    float(value.element(), 1.0).binary(BinaryOp::Div, value.clone())
}

impl Pair<'_> {
    fn needs_top(&self, value: &Value) -> bool {
        self.graph.needed_by([value]).iter().any(|id| [self.top, self.running].contains(id))
    }

    fn varies(&self, value: &Value) -> bool {
        self.graph.span(value).meets(self.over)
    }

    /// `value` taken apart, if the loop needs the top only in one exponential. It `is_rounded` to 16 bits or not.
    fn factor(&self, value: &Value, is_rounded: bool) -> Option<Factored> {
        let plain = |inner| Factored { inner, outer: Vec::new(), online: None, taken: Vec::new(), kept: Vec::new() };
        if !self.needs_top(value) {
            return Some(plain(value.clone()));
        }
        let inner = |operand| self.factor(operand, is_rounded);
        let around =
            |factored: Factored, wrap: &dyn Fn(Value) -> Value| Factored { inner: wrap(factored.inner), ..factored };
        let after = |mut factored: Factored, factor: Value| {
            factored.outer.push(factor);
            factored
        };
        let is_outer = |factor: &Value| self.needs_top(factor) && !self.varies(factor);
        let is_zero = |value: &Value| self.graph.constant(value) == Some(0.0);
        Some(match value {
            Value::Unary(UnaryOp::Exp, argument) => self.exponential(argument)?,
            Value::Unary(UnaryOp::Neg, a) => around(inner(a)?, &|a| a.unary(UnaryOp::Neg)),
            Value::UnlessZero(scalar, a) => {
                let mut factored = inner(a)?;
                factored.kept.push((**scalar).clone().cast(Element::Bool));
                factored
            }
            // Nothing moves out of brackets, but a rounding to 16 bits may be done at another scale.
            Value::Bracket(a) => Some(inner(a)?).filter(|factored| is_rounded || factored.outer.len() == 1)?,
            Value::Cast(to, a) if to.kind() == Kind::Float && to.bytes() >= 2 && a.element().kind() == Kind::Float => {
                let factored = self.factor(a, is_rounded || to.bytes() == 2)?;
                // At another scale, anything but a weight could leave the narrow range of `f16`.
                let is_safe =
                    *to != Element::F16 || factored.online.is_none() || self.is_about_a_weight(&factored.inner);
                around(is_safe.then_some(factored)?, &|a| a.cast(*to))
            }
            Value::Binary(BinaryOp::Mul, a, b) if is_outer(b) => after(inner(a)?, (**b).clone()),
            Value::Binary(BinaryOp::Mul, a, b) if is_outer(a) => after(inner(b)?, (**a).clone()),
            Value::Binary(BinaryOp::Div, a, b) if is_outer(b) => after(inner(a)?, reciprocal(b)),
            Value::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), a, b) if !self.needs_top(b) => {
                around(inner(a)?, &|a| a.binary(*op, (**b).clone()))
            }
            Value::Binary(BinaryOp::Mul, a, b) if !self.needs_top(a) => {
                around(inner(b)?, &|b| (**a).clone().binary(BinaryOp::Mul, b))
            }
            Value::Select(condition, a, b) if is_zero(a) || is_zero(b) => {
                let holds = if is_zero(b) { (**condition).clone() } else { (**condition).clone().unary(UnaryOp::Not) };
                let kept = self.masked_as_top(if is_zero(b) { a } else { b }, &holds);
                let mut factored = self.factor(&kept, is_rounded)?;
                if !self.varies(condition) {
                    factored.kept.push(holds);
                    return Some(factored);
                }
                factored.taken.push(Some(holds.clone()).filter(|holds| !self.needs_top(holds))?);
                around(factored, &|a| {
                    Value::Select(holds.clone().into(), a.into(), Value::zero(value.element()).into())
                })
            }
            _ => return None,
        })
    }

    /// `value`, which counts only where `holds`, in terms of the top's own term if that has the same mask.
    fn masked_as_top(&self, value: &Value, holds: &Value) -> Value {
        let term = &self.graph.node(self.top).term;
        match term {
            Value::Select(condition, x, _) if **condition == *holds && self.varies(x) => {
                value.rewrite(&mut |part| (part == term || *part == **x).then(|| term.clone()))
            }
            _ => value.clone(),
        }
    }

    /// Whether `value` is an exponential, but for masks and modest factors.
    fn is_about_a_weight(&self, value: &Value) -> bool {
        let is_modest = |factor| self.graph.constant(factor).is_some_and(|number| number.abs().log2().abs() <= 4.0);
        match value {
            Value::Unary(UnaryOp::Exp | UnaryOp::Exp2, _) => true,
            Value::Unary(UnaryOp::Neg, a) | Value::Cast(_, a) | Value::Select(_, a, _) => self.is_about_a_weight(a),
            Value::Binary(BinaryOp::Mul | BinaryOp::Div, a, b) if is_modest(b) => self.is_about_a_weight(a),
            Value::Binary(BinaryOp::Mul, a, b) if is_modest(a) => self.is_about_a_weight(b),
            _ => false,
        }
    }

    fn exponential(&self, argument: &Value) -> Option<Factored> {
        let (graph, element, top) = (self.graph, argument.element(), self.graph.node(self.top));
        let factor = self.scale * if element == Element::F32 { LOG2_E } else { 1.0 };
        let slope = graph.slope(argument, self.top)?;
        let at = |value: &Value| value.rewrite(&mut |part| (*part == top.term).then(|| graph.outcome(self.top)));
        let at_top = at(argument);
        if self.varies(&at_top) || !top.indices.covers(graph.span(&slope)) {
            return None;
        }
        // With the wrong sign the weights overflow. Of a rate that is not known, the formula's own must then do so too.
        let is_difference =
            |part: &Value| matches!(part, Value::Binary(BinaryOp::Sub, a, b) if a != b && at(a) == at(b));
        let rate = match graph.constant(&slope) {
            Some(slope) if !(slope * factor).is_normal() || (slope > 0.0) != (top.op == ReduceOp::Max) => return None,
            Some(slope) => float(element, slope * factor),
            None if !argument.nodes().into_iter().any(is_difference) => return None,
            None => slope.binary(BinaryOp::Mul, float(element, factor)),
        };
        let may_contract = element == Element::F32 && graph.is_rounded(top);
        let contracted = graph.constant(&rate).filter(|rate| may_contract && (1e-9..2.0).contains(&rate.abs()));
        let online = Online { top: self.running, rate, contracted };
        let inner = online.weight(graph.node(self.running).term.clone(), graph.outcome(self.running));
        let outer = vec![online.correction(at_top.unary(UnaryOp::Exp), graph.outcome(self.running))];
        Some(Factored { inner, outer, online: Some(online), taken: Vec::new(), kept: Vec::new() })
    }
}
