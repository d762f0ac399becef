//! An index of which a slice needs only a part, because a condition on indices masks the rest.
//!
//! Under `select(j <= i, …, -inf)`, the slice of rows from 0 to 127 needs `j` only up to 127. Where the mask holds, each
//! reduction's term is followed through the temporaries. It must be the same all along the index, as `-inf` is, or 0 times
//! anything. Such a 0 is NaN in a row that is wholly masked, so one masked position is always kept to stand for all.

use super::group::{Class, Group, has_one_plain_reduction};
use super::linear::{Linear, Reader};
use crate::expression::{BinaryOp, IndexId, LocalId, ReduceOp, UnaryOp, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, HostOp, Kind};
use itertools::Itertools;
use std::collections::HashMap;

/// A part starts and ends at multiples of this, which keeps vectors whole.
pub const GRANULE: i64 = 16;

/// A class, and inequalities that each hold wherever it is not masked.
pub struct Trim {
    pub class: usize,
    bounds: Vec<Linear>,
}

/// A value at the masked positions of the index.
#[derive(Clone, Copy, PartialEq)]
enum Masked {
    Varies,
    /// The same at all of them.
    Uniform,
    /// A condition that is known.
    Is(bool),
    /// 0 at all of them, or NaN at all.
    Zero,
    /// `-inf` at all of them, or NaN at all.
    Lowest,
    /// Such a 0, times something that varies.
    Skippable,
}

impl Masked {
    fn is_uniform(self) -> bool {
        !matches!(self, Masked::Varies | Masked::Skippable)
    }
}

impl Trim {
    pub fn find(group: &Group) -> Option<Trim> {
        let comparisons = group.kernels().flat_map(|(member, kernel)| {
            let nodes = kernel.values().flat_map(Value::nodes).cartesian_product([true, false]);
            nodes.filter_map(move |(node, outcome)| reader(group, member).inequality(node, outcome))
        });
        let is_consistent = |bound: &Linear| bound.factors.keys().all(|&class| group.classes[class].is_consistent);
        let candidates = comparisons.filter(is_consistent).unique().collect_vec();
        group.classes.iter().enumerate().find_map(|(number, class)| {
            let is_never_empty = group.flow.setting.facts.range(&class.index.extent).min > 0;
            let own = candidates.iter().filter(|bound| is_never_empty && bound.factors.contains_key(&number));
            let bounds = own.filter(|bound| may_skip(group, class, bound)).cloned().collect_vec();
            (!bounds.is_empty()).then_some(Trim { class: number, bounds })
        })
    }

    /// The start and the size of the part, where `span` gives those of each other class and the whole of this one.
    pub fn span(&self, span: impl Fn(usize) -> [HostExpr; 2]) -> [HostExpr; 2] {
        let (mut firsts, mut lasts) = (Vec::new(), Vec::new());
        for Linear { factors, constant } in &self.bounds {
            let others = factors.iter().filter(|(class, _)| **class != self.class);
            let most = others.fold(constant.clone(), |sum, (&class, &factor)| {
                let [start, size] = span(class);
                sum + (if factor > 0 { start + size - 1 } else { start }) * factor
            });
            match factors[&self.class] {
                own @ 1.. => firsts.push(most.apply(HostOp::Div, own) * -1),
                own => lasts.push(most.apply(HostOp::Div, -own)),
            }
        }
        let [_, extent] = span(self.class);
        let first = firsts.into_iter().reduce(|a, b| a.apply(HostOp::Max, b));
        let last = lasts.into_iter().reduce(|a, b| a.apply(HostOp::Min, b));
        let (first, last) = match (first, last) {
            (Some(a), Some(b)) => (Some(a.clone().apply(HostOp::Min, b.clone())), Some(a.apply(HostOp::Max, b))),
            open => open,
        };
        let start = first.map_or(0.into(), |first| {
            let inside = (first.apply(HostOp::Min, extent.clone()) - 1).apply(HostOp::Max, 0);
            inside.apply(HostOp::Div, GRANULE) * GRANULE
        });
        let end = |last: HostExpr| (last + 2).apply(HostOp::Max, 1).div_ceil(GRANULE) * GRANULE;
        let end = last.map_or(extent.clone(), |last| end(last).apply(HostOp::Min, extent));
        [start.clone(), end - start]
    }
}

fn reader<'a>(group: &'a Group, member: usize) -> Reader<'a> {
    let (facts, indices) = (&group.flow.setting.facts, &group.kernel(member).indices);
    Reader { facts, indices, class_of: &group.class_of[member] }
}

/// Whether all but one of the positions of `class` at which `bound` fails can be left out.
fn may_skip(group: &Group, class: &Class, bound: &Linear) -> bool {
    let mut stored = HashMap::new();
    group.kernels().all(|(member, kernel)| {
        let Some(index) = class.indices[member] else { return true };
        let follower = Follower { reader: reader(group, member), index, bound, stored: &stored };
        if index >= kernel.parallel {
            let is_idle = |op, term| match op {
                ReduceOp::Sum => matches!(term, Masked::Zero | Masked::Skippable),
                // A repeated factor changes a product.
                ReduceOp::Prod => false,
                _ => term.is_uniform(),
            };
            return has_one_plain_reduction(kernel)
                && kernel.reductions().iter().all(|it| is_idle(it.op, follower.value(&it.term, &[])));
        }
        let stores =
            kernel.stores().into_iter().map(|store| (store.to.tensor.storage, follower.value(&store.value, &[])));
        let stores = stores.collect_vec();
        stored.extend(stores);
        kernel.writes().all(|to| group.locals.contains(&to.tensor.storage))
    })
}

/// Follows the values of one kernel where `bound` fails.
struct Follower<'a> {
    reader: Reader<'a>,
    index: IndexId,
    bound: &'a Linear,
    stored: &'a HashMap<Storage, Masked>,
}

impl Follower<'_> {
    fn value(&self, value: &Value, locals: &[(LocalId, Masked)]) -> Masked {
        use BinaryOp::{Add, And, Div, Mul, Or, Sub};
        use Masked::{Is, Lowest, Skippable, Uniform, Varies, Zero};
        let fails = |outcome| self.reader.inequality(value, outcome).as_ref() == Some(self.bound);
        if let Some(outcome) = [true, false].into_iter().find(|&outcome| fails(outcome)) {
            return Is(!outcome);
        }
        if let Value::Let(local, named, body) = value {
            return self.value(body, &[locals, &[(*local, self.value(named, locals))]].concat());
        }
        let operands = value.operands().into_iter().map(|operand| self.value(operand, locals)).collect_vec();
        let is_real = value.element().kind() == Kind::Float;
        match (value, &operands[..]) {
            (Value::Const(_, number), _) if is_real && number.is_zero() => Zero,
            (Value::Const(_, number), _) if is_real && number.real() == f64::NEG_INFINITY => Lowest,
            (Value::Read(read), _) if read.uses(self.index) => {
                *self.stored.get(&read.tensor.storage).unwrap_or(&Varies)
            }
            (Value::Integer(_, subscript), _) if subscript.uses(self.index) => Varies,
            // Any other local is an accumulator.
            (Value::Local(_, own), _) => locals.iter().rfind(|(local, _)| local == own).map_or(Varies, |it| it.1),
            (Value::Select(..), &[Is(holds), a, b]) => [b, a][usize::from(holds)],
            (Value::Select(..), &[condition, a, b]) if condition.is_uniform() && a == b => a,
            (Value::Bracket(_) | Value::Stored(_), &[inner]) => inner,
            (Value::Cast(..), [Is(false)]) if is_real => Zero,
            (Value::Cast(to, _), &[same @ (Zero | Skippable | Lowest)]) if is_real && holds_infinity(*to) => same,
            (Value::Unary(UnaryOp::Not, _), &[Is(holds)]) => Is(!holds),
            (Value::Binary(And, ..), [Is(false), _] | [_, Is(false)]) => Is(false),
            (Value::Binary(Or, ..), [Is(true), _] | [_, Is(true)]) => Is(true),
            (Value::Unary(UnaryOp::Exp, _), [Lowest]) => Zero,
            (Value::Unary(UnaryOp::Neg, _), &[same @ (Zero | Skippable)]) => same,
            (Value::Binary(Add | Sub, ..), &[Lowest, other]) | (Value::Binary(Add, ..), &[other, Lowest])
                if other.is_uniform() =>
            {
                Lowest
            }
            (Value::Binary(Mul | Div, _, scale), [Lowest, _]) | (Value::Binary(Mul, scale, _), [_, Lowest])
                if scale.is_scale() =>
            {
                Lowest
            }
            (Value::Binary(Mul | Div, ..), &[same @ (Zero | Skippable), other])
            | (Value::Binary(Mul, ..), &[other, same @ (Zero | Skippable)])
                if other.is_uniform() =>
            {
                same
            }
            (Value::Binary(Mul, ..), [Zero | Skippable, _] | [_, Zero | Skippable]) => Skippable,
            _ if operands.iter().all(|operand| operand.is_uniform()) => Uniform,
            _ => Varies,
        }
    }
}

fn holds_infinity(element: Element) -> bool {
    element.bytes() > 1
}
