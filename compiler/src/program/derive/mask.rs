//! Where a gradient flows. Outside its mask it is exactly 0, and whatever it would multiply is not looked at.

use super::draft::{Draft, Indices, StepKind, is_float};
use crate::expression::{BinaryOp, Condition, IndexId, Linear, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostExpr, HostOp, Number};
use itertools::Itertools;

/// The most distinct conditions whose every combination is tried, to see that some masks cover everything.
const MOST_CONDITIONS: usize = 8;

/// Conditions that all hold.
#[derive(Clone, Default)]
pub struct Mask {
    /// Those that follow the gradient into products, as a choice's do, which may hide a NaN.
    pub firm: Vec<Value>,
    /// Those that end at the first reduction of a product, as that of `relu` does. It hides no NaN, and would slow a matrix product.
    pub light: Vec<Value>,
}

pub fn negated(condition: &Value) -> Value {
    match condition {
        Value::Bracket(inner) => negated(inner),
        Value::Unary(UnaryOp::Not, inner) => (**inner).clone(),
        _ => condition.clone().unary(UnaryOp::Not),
    }
}

fn add(list: &mut Vec<Value>, condition: &Value) {
    let condition = if let Value::Bracket(inner) = condition { inner } else { condition };
    for part in condition.conjuncts() {
        list.extend((!list.contains(part)).then(|| part.clone()));
    }
}

impl Mask {
    pub fn and_firm(mut self, condition: &Value) -> Mask {
        add(&mut self.firm, condition);
        self
    }

    pub fn and_light(mut self, condition: &Value) -> Mask {
        add(&mut self.light, condition);
        self
    }

    pub fn and(self, other: &Mask) -> Mask {
        other.light.iter().fold(other.firm.iter().fold(self, Mask::and_firm), Mask::and_light)
    }

    pub fn all(&self) -> impl Iterator<Item = Value> {
        self.firm.iter().chain(self.light.iter().filter(|it| !self.firm.contains(it))).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.firm.is_empty() && self.light.is_empty()
    }

    pub fn map(&self, change: impl Fn(&Value) -> Value) -> Mask {
        let [firm, light] = [&self.firm, &self.light].map(|list| list.iter().map(&change).collect());
        Mask { firm, light }
    }

    /// The conditions that have none of `indices`, and the others.
    pub fn split(self, indices: &Indices) -> (Mask, Mask) {
        let [(firm, inner_firm), (light, inner_light)] = [self.firm, self.light]
            .map(|list| list.into_iter().partition::<Vec<_>, _>(|it| it.free_indices().is_disjoint(indices)));
        (Mask { firm, light }, Mask { firm: inner_firm, light: inner_light })
    }

    /// A mask that holds wherever one of `masks` does.
    pub fn any_of(masks: &[Mask]) -> Mask {
        let shared = masks[0].firm.iter().filter(|it| masks.iter().all(|mask| mask.firm.contains(it)));
        let mut firm = shared.cloned().collect_vec();
        let own = |mask: &Mask| Value::all_of(mask.firm.iter().filter(|it| !firm.contains(it)).cloned());
        let options: Option<Vec<_>> = masks.iter().map(own).collect();
        let either = options.and_then(|options| options.into_iter().reduce(|a, b| a.binary(BinaryOp::Or, b)));
        firm.extend(either.filter(|either| !is_tautology(either)));
        Mask { firm, light: Vec::new() }
    }
}

/// Whether `and`, `or` and `not` alone make `condition` true.
fn is_tautology(condition: &Value) -> bool {
    fn evaluate<'a>(condition: &'a Value, atom: &mut impl FnMut(&'a Value) -> bool) -> bool {
        match condition {
            Value::Unary(UnaryOp::Not, inner) => !evaluate(inner, atom),
            Value::Binary(BinaryOp::And, a, b) => evaluate(a, atom) & evaluate(b, atom),
            Value::Binary(BinaryOp::Or, a, b) => evaluate(a, atom) | evaluate(b, atom),
            _ => atom(condition),
        }
    }
    let mut atoms = Vec::new();
    evaluate(condition, &mut |atom| {
        atoms.extend((!atoms.contains(&atom)).then_some(atom));
        true
    });
    let holds_with = |bits: usize| {
        evaluate(condition, &mut |atom| atoms.iter().position(|it| *it == atom).is_some_and(|at| bits >> at & 1 == 1))
    };
    atoms.len() <= MOST_CONDITIONS && (0..1 << atoms.len()).all(holds_with)
}

impl Draft<'_> {
    /// Whether `condition` is sure to hold for all values of its indices.
    pub fn always_holds(&self, condition: &Value) -> bool {
        match condition {
            Value::Const(_, truth) => !truth.is_zero(),
            Value::Binary(BinaryOp::Equal | BinaryOp::LessEqual, a, b) if a == b => !is_float(a.element()),
            _ => Condition::of(condition, &|_, element| element == Element::I64).is_some_and(|it| {
                it.fold(&|it| self.is_never_negative(it), &|all| !all.contains(&false), &|any| any.contains(&true))
            }),
        }
    }

    /// `value` without the choices whose conditions always hold.
    pub fn settled(&self, value: &Value) -> Value {
        match value.map_operands(|operand| self.settled(operand)) {
            Value::Select(condition, taken, _) if condition.conjuncts().into_iter().all(|it| self.always_holds(it)) => {
                *taken
            }
            other => other,
        }
    }

    /// `mask` without the conditions that always hold.
    pub fn pruned(&self, mut mask: Mask) -> Mask {
        [&mut mask.firm, &mut mask.light].into_iter().for_each(|list| list.retain(|it| !self.always_holds(it)));
        mask
    }

    fn is_never_negative(&self, Linear { terms, fixed }: &Linear) -> bool {
        let least = |&(index, factor): &(IndexId, i64)| (self.indices[index].extent.clone() - 1) * factor.min(0);
        let least = terms.iter().map(least).fold(fixed.clone(), |sum, term| sum + term);
        let least = self.canonical(&self.canonical(&least));
        let (mut pending, mut constant, mut parts) = (vec![(&least, 1i128)], 0i128, Vec::new());
        while let Some((part, factor)) = pending.pop() {
            match part {
                HostExpr::Const(value) => constant = constant.saturating_add(factor.saturating_mul((*value).into())),
                HostExpr::Binary(HostOp::Add, a, b) => pending.extend([(&**a, factor), (&**b, factor)]),
                HostExpr::Binary(HostOp::Sub, a, b) => pending.extend([(&**a, factor), (&**b, -factor)]),
                HostExpr::Binary(HostOp::Mul, a, b)
                    if let (&HostExpr::Const(by), other) | (other, &HostExpr::Const(by)) = (&**a, &**b) =>
                {
                    pending.push((other, factor.saturating_mul(by.into()).clamp(-1 << 64, 1 << 64)))
                }
                _ => parts.push((part, factor)),
            }
        }
        let sums = parts.into_iter().into_grouping_map().sum();
        constant >= 0 && sums.iter().all(|(part, &sum)| sum == 0 || (sum > 0 && matches!(part, HostExpr::Extent(_))))
    }

    /// The condition that some values of `summed` meet all of `conditions`, unless that is plainly always so.
    pub fn support(&mut self, name: &str, conditions: Vec<Value>, summed: &Indices) -> Option<Value> {
        let all = Value::all_of(conditions.into_iter().filter(|it| !self.always_holds(it)))?;
        let (summed, others): (Vec<_>, Vec<_>) = all.free_indices().into_iter().partition(|it| summed.contains(it));
        let witnesses = |&index: &IndexId| {
            let extent = &self.indices[index].extent;
            let alike = others.iter().filter(|&&other| self.are_equal(&self.indices[other].extent, extent));
            let ends = [Subscript::constant(0), Subscript::Fixed(extent.clone() - 1)];
            alike.map(|&other| Subscript::Index(other)).chain(ends).collect_vec()
        };
        let is_met = |values: Vec<Subscript>| {
            let place = |index| summed.iter().position(|it| *it == index).map(|at| values[at].clone());
            let met = all.substitute(&|index| place(index).unwrap_or(Subscript::Index(index)));
            met.conjuncts().into_iter().all(|condition| self.always_holds(condition))
        };
        if summed.iter().map(witnesses).multi_cartesian_product().take(1 << MOST_CONDITIONS).any(is_met) {
            return None;
        }
        let term = Value::Const(Element::Bool, Number::Integer(1)).taken_if(all, ReduceOp::Any);
        let any = Value::Reduce(ReduceOp::Any, summed, term.into());
        Some(self.define(format!("{name}_used"), others, any, StepKind::Whole))
    }
}
