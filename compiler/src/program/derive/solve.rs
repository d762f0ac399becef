//! Solves the subscripts of a read for the indices around it, so that its gradient gathers where the read spread.
//!
//! The gradient of `X[2*p + w]` at `x` is a sum over `w` alone, with `p = (x - w) / 2`. What cannot be solved, as a
//! lookup cannot, stays as a condition of the sum.

use super::draft::{Draft, map_accesses};
use crate::expression::{Access, BinaryOp, IndexId, Subscript, Value};
use einsmith_runtime::{Element, HostExpr, HostOp, Kind, Number};
use itertools::Itertools;

/// A number that is fixed for a call, plus multiples of distinct parts.
#[derive(Clone)]
struct Sum {
    terms: Vec<(Subscript, HostExpr)>,
    fixed: HostExpr,
}

fn opposite(number: &HostExpr) -> HostExpr {
    match number {
        HostExpr::Binary(HostOp::Sub, a, b) => (**b).clone() - (**a).clone(),
        _ => HostExpr::Const(0) - number.clone(),
    }
}

fn is_negative(number: &HostExpr) -> bool {
    matches!(number, HostExpr::Const(..0)) || matches!(number, HostExpr::Binary(HostOp::Sub, a, _) if **a == 0.into())
}

/// `number / by`, if that is plainly exact.
fn quotient(number: &HostExpr, by: &HostExpr) -> Option<HostExpr> {
    match (number, by) {
        _ if number == by => Some(1.into()),
        (HostExpr::Const(a), HostExpr::Const(b @ 1..)) => (a % b == 0).then(|| HostExpr::Const(a / b)),
        (HostExpr::Binary(HostOp::Mul, a, b), _) => {
            quotient(a, by).map(|a| a * (**b).clone()).or_else(|| quotient(b, by).map(|b| (**a).clone() * b))
        }
        _ => None,
    }
}

impl Sum {
    fn of(subscript: &Subscript) -> Sum {
        let is_padding = |it: &Subscript| it.parts().iter().take(2).any(|it| matches!(it, Subscript::Extreme(..)));
        match subscript {
            Subscript::Fixed(fixed) => Sum { terms: Vec::new(), fixed: fixed.clone() },
            Subscript::Add(a, b) if !is_padding(b) => Sum::of(a).plus(&Sum::of(b)),
            // A multiple of a lookup saturates.
            Subscript::Scale(a, by) if !a.looks_up() || *by == (-1).into() => Sum::of(a).times(by),
            _ => Sum { terms: vec![(subscript.clone(), 1.into())], fixed: 0.into() },
        }
    }

    fn plus(mut self, other: &Sum) -> Sum {
        for (part, factor) in &other.terms {
            match self.terms.iter_mut().find(|(own, _)| own == part) {
                Some((_, own)) => *own = own.clone() + factor.clone(),
                None => self.terms.push((part.clone(), factor.clone())),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0.into());
        Sum { fixed: self.fixed + other.fixed.clone(), ..self }
    }

    fn times(&self, by: &HostExpr) -> Sum {
        let scaled = |it: &HostExpr| if *by == (-1).into() { opposite(it) } else { it.clone() * by.clone() };
        Sum {
            terms: self.terms.iter().map(|(part, it)| (part.clone(), scaled(it))).collect(),
            fixed: scaled(&self.fixed),
        }
    }

    fn negated(&self) -> Sum {
        self.times(&(-1).into())
    }

    fn without(&self, part: &Subscript) -> Sum {
        Sum { terms: self.terms.iter().filter(|(own, _)| own != part).cloned().collect(), fixed: self.fixed.clone() }
    }

    fn uses(&self, index: IndexId) -> bool {
        self.terms.iter().any(|(part, _)| part.uses(index))
    }

    fn subscript(&self) -> Subscript {
        let terms = self.terms.iter().sorted_by_key(|(_, factor)| is_negative(factor));
        let mut parts = terms.map(|(part, factor)| part.clone().times(factor.clone())).collect_vec();
        let starts_negative = self.terms.iter().all(|(_, factor)| is_negative(factor));
        parts.insert(if starts_negative { 0 } else { parts.len() }, Subscript::Fixed(self.fixed.clone()));
        parts.into_iter().fold(Subscript::constant(0), Subscript::plus)
    }
}

/// `subscript` with like terms added up. It is a plain index only if it was one.
fn collected(subscript: &Subscript) -> Subscript {
    if matches!(subscript, Subscript::Index(_)) {
        return subscript.clone();
    }
    let mut sum = Sum::of(subscript);
    for (part, _) in &mut sum.terms {
        match part {
            Subscript::Div(inner, _) | Subscript::Mod(inner, _) | Subscript::Segment(_, inner) => {
                **inner = collected(inner)
            }
            Subscript::Lookup(access) => **access = access.map_subscripts(collected),
            _ => {}
        }
    }
    match sum.subscript() {
        Subscript::Index(index) => Subscript::loose(index),
        other => other,
    }
}

fn compare(a: &Subscript, op: BinaryOp, b: &Subscript) -> Value {
    Value::Integer(Element::I64, a.clone()).binary(op, Value::Integer(Element::I64, b.clone()))
}

/// The integer `value` as a subscript, if it is one.
fn as_subscript(value: &Value) -> Option<Subscript> {
    match value {
        _ if value.element().kind() != Kind::Integer => None,
        Value::Integer(Element::I64, subscript) => Some(subscript.clone()),
        Value::Read(read) => Some(Subscript::Lookup(read.clone().into())),
        Value::Cast(to, inner) if to.holds(inner.element()) => as_subscript(inner),
        Value::Const(Element::I64, Number::Integer(number)) => {
            i32::try_from(*number).ok().map(|it| Subscript::constant(it.into()))
        }
        Value::Binary(op, a, b) if value.element() == Element::I64 && value.accesses().is_empty() => {
            match (op, as_subscript(a)?, as_subscript(b)?) {
                (BinaryOp::Add, a, b) => Some(a.plus(b)),
                (BinaryOp::Sub, a, b) => Some(a.plus(b.times(-1))),
                (BinaryOp::Mul, Subscript::Fixed(by), it) | (BinaryOp::Mul, it, Subscript::Fixed(by)) => {
                    Some(it.times(by))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// Equations in some unknown indices, as they are solved.
pub struct System<'a, 'd> {
    draft: &'a mut Draft<'d>,
    /// Those that are left, which the gradient sums over.
    pub unknown: Vec<IndexId>,
    equations: Vec<[Subscript; 2]>,
    solved: Vec<(IndexId, Subscript)>,
    /// What must hold for a solution to be one.
    pub conditions: Vec<Value>,
    /// The conditions that keep a solved index within its extent.
    pub ranges: Vec<(IndexId, Value)>,
    /// Indices that the conditions keep below a number.
    bounds: Vec<(IndexId, HostExpr)>,
}

impl<'a, 'd> System<'a, 'd> {
    pub fn solve(draft: &'a mut Draft<'d>, unknown: Vec<IndexId>, equations: Vec<[Subscript; 2]>) -> System<'a, 'd> {
        let (solved, conditions, ranges, bounds) = Default::default();
        let mut system = System { draft, unknown, equations, solved, conditions, ranges, bounds };
        // The plainest come first, so that they fix the indices that the others have too.
        let methods =
            [System::plain, System::linear, System::divided, System::resized, System::wrapped, System::in_digits];
        while methods.iter().any(|&method| system.step(method)) {}
        let left = std::mem::take(&mut system.equations).into_iter().filter(|[a, b]| a != b);
        system.conditions.extend(left.map(|[a, b]| compare(&a, BinaryOp::Equal, &b)));
        system
    }

    /// Applies `method` to the first equation that it suits.
    fn step(&mut self, method: fn(&mut Self, &[Subscript; 2]) -> bool) -> bool {
        (0..self.equations.len()).any(|position| {
            let equation = self.equations.remove(position);
            let is_solved = method(self, &equation);
            if !is_solved {
                self.equations.insert(position, equation);
            }
            is_solved
        })
    }

    /// Solves `condition` if it equates an unknown index with something else, as a scatter's does.
    pub fn solve_condition(&mut self, condition: &Value) -> bool {
        let Value::Binary(BinaryOp::Equal, a, b) = self.value(condition) else { return false };
        let (Some(a), Some(b)) = (as_subscript(&a), as_subscript(&b)) else { return false };
        self.plain(&[a.clone(), b.clone()]) || self.plain(&[b, a])
    }

    /// `value` with the solutions in it.
    pub fn value(&self, value: &Value) -> Value {
        let collected = |subscript: &Subscript| {
            let solved = subscript.substitute(&|index| self.place(index));
            if solved == *subscript { solved } else { collected(&solved) }
        };
        let tightened = |access: &Access| {
            let axes = access.subscripts.iter().zip(&access.tensor.shape).map(|(subscript, extent)| {
                match &subscript.indices()[..] {
                    &[index]
                        if *subscript == Subscript::loose(index)
                            && self.draft.are_equal(&self.extent(index), extent) =>
                    {
                        Subscript::Index(index)
                    }
                    _ => subscript.clone(),
                }
            });
            Access { tensor: access.tensor.clone(), subscripts: axes.collect() }
        };
        self.draft.settled(&map_accesses(&value.map_subscripts(&collected), &tightened))
    }

    pub fn place(&self, index: IndexId) -> Subscript {
        self.solved.iter().find(|(own, _)| *own == index).map_or(Subscript::Index(index), |(_, it)| it.clone())
    }

    fn extent(&self, index: IndexId) -> HostExpr {
        self.draft.indices[index].extent.clone()
    }

    fn as_unknown(&self, subscript: &Subscript) -> Option<IndexId> {
        if let Subscript::Index(index) = subscript { self.unknown.contains(index).then_some(*index) } else { None }
    }

    fn is_known(&self, sum: &Sum) -> bool {
        !self.unknown.iter().any(|&index| sum.uses(index))
    }

    /// Whether `index` is sure to be below `end`.
    fn is_below(&self, index: IndexId, end: &HostExpr) -> bool {
        matches!((self.extent(index), end), (HostExpr::Const(own), HostExpr::Const(end)) if own <= *end)
            || self.draft.are_equal(&self.extent(index), end)
            || self.bounds.contains(&(index, end.clone()))
    }

    /// The conditions that `place` is in `0..end`, but for those that plainly hold.
    fn within(&self, place: &Subscript, end: &HostExpr) -> Vec<Value> {
        fn is_natural(subscript: &Subscript) -> bool {
            match subscript {
                Subscript::Index(_) | Subscript::Mod(..) | Subscript::Segment(..) => true,
                Subscript::Fixed(it) => matches!(it, HostExpr::Const(0..) | HostExpr::Extent(_)),
                Subscript::Add(a, b) => is_natural(a) && is_natural(b),
                Subscript::Scale(a, by) => is_natural(a) && is_natural(&Subscript::Fixed(by.clone())),
                Subscript::Div(a, _) => is_natural(a),
                _ => false,
            }
        }
        let both = Value::is_within(place, end);
        let is_open = |(side, condition): &(usize, &Value)| {
            let is_plain = match (side, place) {
                (0, _) => is_natural(place),
                (_, Subscript::Mod(_, by)) => *by == divisor(end),
                _ => false,
            };
            !is_plain && !self.draft.always_holds(condition)
        };
        both.conjuncts().into_iter().enumerate().filter(is_open).map(|(_, condition)| condition.clone()).collect()
    }

    fn bind(&mut self, index: IndexId, place: Subscript) {
        let extent = self.extent(index);
        self.unknown.retain(|own| *own != index);
        let (place, ranges) = match place {
            Subscript::Index(other) if self.draft.are_equal(&self.extent(other), &extent) => (place, Vec::new()),
            Subscript::Index(other) => (Subscript::loose(other), self.within(&place, &extent)),
            _ => (place.clone(), self.within(&place, &extent)),
        };
        let with = |own| if own == index { place.clone() } else { Subscript::Index(own) };
        self.solved.iter_mut().for_each(|(_, it)| *it = it.substitute(&with));
        let conditions = self.conditions.iter_mut().chain(self.ranges.iter_mut().map(|(_, it)| it));
        conditions.for_each(|it| *it = it.substitute(&with));
        let equations =
            self.equations.iter().map(|sides| sides.each_ref().map(|it| self.simplified(&it.substitute(&with))));
        self.equations = equations.collect();
        self.ranges.extend(ranges.into_iter().map(|condition| (index, condition)));
        self.solved.push((index, place));
    }

    /// `subscript`, with `(c * q + r) / c` as `q` and its remainder as `r`.
    fn simplified(&self, subscript: &Subscript) -> Subscript {
        subscript.rewrite(&|part| {
            let (Subscript::Div(dividend, by) | Subscript::Mod(dividend, by)) = part else { return None };
            let sum = Some(Sum::of(dividend)).filter(|sum| sum.fixed == 0.into())?;
            let is_digit = |(it, factor): &&(Subscript, HostExpr)| {
                *factor == 1.into() && matches!(it, Subscript::Index(index) if self.is_below(*index, by))
            };
            let (digit, _) = sum.terms.iter().find(is_digit)?;
            let whole = sum.without(digit).terms.into_iter().map(|(it, factor)| Some((it, quotient(&factor, by)?)));
            let whole = Sum { terms: whole.collect::<Option<_>>()?, fixed: 0.into() };
            let outcome = if matches!(part, Subscript::Div(..)) { whole.subscript() } else { digit.clone() };
            // It may stand in a lookup, on an axis of another extent.
            Some(if let Subscript::Index(index) = outcome { Subscript::loose(index) } else { outcome })
        })
    }

    /// `u = place`.
    fn plain(&mut self, [a, b]: &[Subscript; 2]) -> bool {
        self.as_unknown(a).filter(|&index| !b.uses(index)).map(|index| self.bind(index, b.clone())).is_some()
    }

    /// A sum with a multiple of an unknown index.
    fn linear(&mut self, [a, b]: &[Subscript; 2]) -> bool {
        let sum = Sum::of(a).plus(&Sum::of(b).negated());
        let unknown = sum.terms.iter().filter_map(|(part, factor)| Some((self.as_unknown(part)?, factor.clone())));
        // Terms are sorted by a place that they look up. Solving for another index would test every pair instead.
        if sum.terms.iter().any(|(part, _)| part.looks_up() && !self.is_known(&Sum::of(part))) {
            return false;
        }
        let unknown = unknown.filter(|(index, _)| !sum.without(&Subscript::Index(*index)).uses(*index));
        // Solving for the longest index leaves the shortest sum. That of a window is constant, or is the later one.
        let unknown = unknown.sorted_by_key(|(index, _)| (matches!(self.extent(*index), HostExpr::Const(_)), *index));
        let unknown = unknown.collect_vec();
        if self.digits(&sum, &unknown) {
            return true;
        }
        unknown.into_iter().any(|(index, factor)| {
            let rest = sum.without(&Subscript::Index(index));
            let (rest, factor) =
                if is_negative(&factor) { (rest, opposite(&factor)) } else { (rest.negated(), factor) };
            if factor == 1.into() {
                self.bind(index, rest.subscript());
            } else if let Some(by) = self.as_divisor(&factor) {
                let remainder = Subscript::Mod(rest.subscript().into(), by.clone());
                self.conditions.push(compare(&remainder, BinaryOp::Equal, &Subscript::constant(0)));
                self.bind(index, Subscript::Div(rest.subscript().into(), by));
            }
            !self.unknown.contains(&index)
        })
    }

    /// `c * q + r = place`, where `r` is below `c`, as in a reshape.
    fn digits(&mut self, sum: &Sum, unknown: &[(IndexId, HostExpr)]) -> bool {
        let (terms, open) = sum.terms.iter().cloned().partition(|(part, _)| self.is_known(&Sum::of(part)));
        let (place, open): (_, Vec<_>) = (Sum { terms, fixed: sum.fixed.clone() }, open);
        let found = unknown.iter().cartesian_product(&open).find_map(|((low, one), (high, base))| {
            (!high.uses(*low) && *one == 1.into() && self.is_below(*low, base)).then_some(())?;
            let others = open.iter().filter(|(part, _)| !part.uses(*low));
            let terms = others.map(|(part, factor)| Some((part.clone(), quotient(factor, base)?)));
            Some((*low, self.as_divisor(base)?, Sum { terms: terms.collect::<Option<_>>()?, fixed: 0.into() }))
        });
        let Some((low, base, high)) = found else { return false };
        let place = Box::new(place.negated().subscript());
        self.equations.push([high.subscript(), Subscript::Div(place.clone(), base.clone())]);
        self.bind(low, Subscript::Mod(place, base));
        true
    }

    /// `factor` as a divisor, if it is positive in every call that has a term.
    fn as_divisor(&self, factor: &HostExpr) -> Option<HostExpr> {
        fn divides(formula: &HostExpr, by: &HostExpr) -> bool {
            matches!(formula, HostExpr::Binary(op, a, b)
                if (*op == HostOp::Div && **b == *by) || divides(a, by) || divides(b, by))
        }
        let formulas = || self.draft.signature.extents.iter().filter_map(|extent| extent.formula.as_ref());
        let indices = || self.unknown.iter().chain(self.solved.iter().map(|(index, _)| index));
        match factor {
            HostExpr::Const(value) => (*value > 0).then(|| factor.clone()),
            _ if formulas().any(|formula| divides(formula, factor)) => Some(factor.clone()),
            _ => indices().any(|&index| self.draft.are_equal(&self.extent(index), factor)).then(|| divisor(factor)),
        }
    }

    /// The one quotient or remainder in an equation that has an unknown index, and what it equals.
    fn isolated(&self, [a, b]: &[Subscript; 2]) -> Option<(Subscript, Sum)> {
        let sum = Sum::of(a).plus(&Sum::of(b).negated());
        let is_alone = |(part, factor): &&(Subscript, HostExpr)| {
            *factor == 1.into() && !self.is_known(&Sum::of(part)) && self.is_known(&sum.without(part))
        };
        let (part, _) = sum.terms.iter().find(is_alone)?;
        (!part.looks_up()).then(|| (part.clone(), sum.without(part).negated()))
    }

    fn new_unknown(&mut self, name: &str, extent: HostExpr) -> Subscript {
        self.unknown.push(self.draft.index(name, extent));
        Subscript::Index(self.draft.indices.len() - 1)
    }

    /// `dividend / c = place`, which is `dividend = c * place + r`.
    fn divided(&mut self, equation: &[Subscript; 2]) -> bool {
        let Some((Subscript::Div(dividend, by), place)) = self.isolated(equation) else { return false };
        let sum = Sum::of(&dividend);
        let is_unit = |(part, factor): &(Subscript, HostExpr)| {
            matches!(factor, HostExpr::Const(-1 | 1)) && !self.is_known(&Sum::of(part))
        };
        if sum.terms.iter().filter(|(part, _)| !self.is_known(&Sum::of(part))).count() != 1
            || !sum.terms.iter().any(is_unit)
        {
            return false;
        }
        let remainder = self.new_unknown("r", by.clone());
        self.equations.push([*dividend, place.subscript().times(by).plus(remainder)]);
        true
    }

    /// `(a * u + shift) / c = place`, as in resizing. The solutions are among the first `c / a`, rounded up, from the least.
    fn resized(&mut self, equation @ [a, b]: &[Subscript; 2]) -> bool {
        let Some((Subscript::Div(dividend, by), place)) = self.isolated(equation) else { return false };
        let sum = Sum::of(&dividend);
        let is_alone = |(part, factor): &(Subscript, HostExpr)| {
            let index = self.as_unknown(part).filter(|_| self.is_known(&sum.without(part)))?;
            matches!(factor, HostExpr::Const(1..) | HostExpr::Extent(_)).then(|| (index, factor.clone()))
        };
        let Some((index, factor)) = sum.terms.iter().find_map(is_alone) else { return false };
        // With a factor of 0, every `u` is a solution or none is. That is no matter if the axis is then empty.
        let is_axis = |&own: &IndexId| place.uses(own) && self.draft.are_equal(&self.extent(own), &factor);
        if !matches!(factor, HostExpr::Const(_)) && !(0..self.draft.indices.len()).any(|own| is_axis(&own)) {
            return false;
        }
        let (step, shift) = (divisor(&factor), sum.without(&Subscript::Index(index)));
        let least = place.times(&by).plus(&shift.negated()).subscript().plus(Subscript::Fixed(step.clone() - 1));
        let count = turns(by, &step);
        let offset = self.new_unknown("r", count);
        self.conditions.push(compare(a, BinaryOp::Equal, b));
        self.bind(index, Subscript::Div(least.into(), step).plus(offset));
        true
    }

    /// `(u + shift) % c = place`, which is `u = c * q + (place - shift) % c`.
    fn wrapped(&mut self, equation: &[Subscript; 2]) -> bool {
        let Some((Subscript::Mod(dividend, by), place)) = self.isolated(equation) else { return false };
        let sum = Sum::of(&dividend);
        let is_alone = |(part, factor): &(Subscript, HostExpr)| {
            self.as_unknown(part).filter(|_| *factor == 1.into() && self.is_known(&sum.without(part)))
        };
        let Some(index) = sum.terms.iter().find_map(is_alone) else { return false };
        let (shift, own) = (sum.without(&Subscript::Index(index)), place.subscript());
        self.conditions.extend(self.within(&own, &by));
        if let Subscript::Index(digit) = own {
            self.bounds.push((digit, by.clone()));
        }
        let low = match shift.subscript() == Subscript::constant(0) {
            true => own,
            false => Subscript::Mod(place.plus(&shift.negated()).subscript().into(), by.clone()),
        };
        let turns = turns(self.extent(index), &by);
        let high =
            if self.is_below(index, &by) { Subscript::constant(0) } else { self.new_unknown("q", turns).times(by) };
        self.bind(index, high.plus(low));
        true
    }

    /// Any other equation with `u / c` or `u % c`, which `u = c * q + r` makes simpler. It is left to be solved.
    fn in_digits(&mut self, equation @ [a, _]: &[Subscript; 2]) -> bool {
        let divided = |part: &Subscript| match part {
            Subscript::Div(inner, by) | Subscript::Mod(inner, by) => Some((self.as_unknown(inner)?, by.clone())),
            _ => None,
        };
        let Some((index, by)) = a.parts().into_iter().find_map(divided).filter(|_| !a.looks_up()) else { return false };
        let turns = turns(self.extent(index), &by);
        let place = self.new_unknown("q", turns).times(by.clone()).plus(self.new_unknown("r", by));
        self.equations.push(equation.clone());
        self.bind(index, place);
        true
    }
}

/// The steps of `by` that cover `length`.
fn turns(length: HostExpr, by: &HostExpr) -> HostExpr {
    (length + by.clone() - 1).apply(HostOp::Div, by.clone())
}

/// An extent as a divisor, which may not be 0 even where there is no term.
fn divisor(extent: &HostExpr) -> HostExpr {
    extent.clone().apply(HostOp::Max, 1)
}
