//! The reductions that are written in terms of `sum`, `max` and `min`, so that every rule of fusion serves them.

use super::Body;
use crate::expression::{Access, BinaryOp, IndexId, ReduceOp, Subscript, UnaryOp, Value};
use crate::program::Role;
use crate::program::check::Checked;
use crate::program::check::functions::Reduction;
use crate::program::check::typing::Typed;
use einsmith_grammar::ast::Operator;
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use einsmith_runtime::{Element, HostExpr, Kind, Number};
use itertools::Itertools;
use std::collections::HashMap;

/// Which terms a reduction takes.
pub struct Terms {
    pub indices: Vec<IndexId>,
    pub condition: Option<Value>,
    /// The place of the reduction's name.
    pub span: Span,
}

impl Terms {
    fn reduce(&self, op: ReduceOp, term: Value) -> Value {
        let term = self.condition.iter().fold(term, |term, condition| term.taken_if(condition.clone(), op));
        if self.indices.is_empty() { term.bracketed() } else { Value::Reduce(op, self.indices.clone(), term.into()) }
    }
}

pub fn is_reduction(value: &Value) -> bool {
    matches!(value, Value::Reduce(..))
}

impl Body<'_, '_> {
    pub(super) fn reduce(&mut self, reduction: Reduction, terms: Terms, term: Value) -> Checked<Value> {
        match reduction {
            Reduction::Plain(op) => Ok(terms.reduce(op, term)),
            Reduction::Mean => self.mean(&terms, term),
            Reduction::LogSumExp => self.log_sum_exp(&terms, term),
            Reduction::Position(op) => self.position(op, &terms, term),
        }
    }

    fn mean(&mut self, terms: &Terms, term: Value) -> Checked<Value> {
        let count = if terms.condition.is_some() {
            let count = terms.reduce(ReduceOp::Sum, Value::Const(Element::I64, Number::Integer(1)));
            self.store_part("count", count, Role::Let, terms.span)?
        } else {
            limits::enforce(terms.indices.len(), limits::FORMULA, "indices of one mean", terms.span)?;
            let extents = terms.indices.iter().map(|&index| self.indices[index].extent.clone());
            Value::Integer(Element::I64, Subscript::Fixed(extents.fold(1.into(), |all: HostExpr, one| all * one)))
        };
        let [total, count] = [terms.reduce(ReduceOp::Sum, term), count].map(|value| Typed::value(value, terms.span));
        let mean = self.rules.binary(total, Operator::Div, count)?;
        Ok(self.rules.widen(mean, Kind::Float))
    }

    /// `top + log(sum(exp(x - top)))`, or `top` itself where that is infinite and the differences are NaN.
    fn log_sum_exp(&mut self, terms: &Terms, term: Value) -> Checked<Value> {
        let infinity = Value::Const(term.element(), Number::Float(f64::INFINITY));
        let (term, top) = self.with_top(ReduceOp::Max, terms, term, Role::Let)?;
        let total = terms.reduce(ReduceOp::Sum, term.binary(BinaryOp::Sub, top.clone()).unary(UnaryOp::Exp));
        let is_infinite = top.clone().unary(UnaryOp::Abs).binary(BinaryOp::Equal, infinity);
        let finite = top.clone().binary(BinaryOp::Add, total.unary(UnaryOp::Log));
        Ok(Value::Select(is_infinite.into(), top.into(), finite.into()))
    }

    /// The first position whose term is NaN or reaches the extreme `op`; with no term, the extent.
    fn position(&mut self, op: ReduceOp, terms: &Terms, term: Value) -> Checked<Value> {
        let [index] = terms.indices[..] else {
            return Err(SourceError::new(ErrorKind::Index, format!("`arg{op}` takes one index"))
                .at(terms.span, format!("given {}", terms.indices.len()))
                .advise(format!("reduce the others first, as in `arg{op}[i]({op}[j](…))`")));
        };
        let (term, top) = self.with_top(op, terms, term, Role::Winner)?;
        let [low, high] = if op == ReduceOp::Max { [top, term.clone()] } else { [term.clone(), top] };
        let mut wins = low.binary(BinaryOp::LessEqual, high);
        if term.element().kind() == Kind::Float {
            wins = wins.binary(BinaryOp::Or, term.clone().binary(BinaryOp::NotEqual, term));
        }
        let [own, end] = [Subscript::Index(index), Subscript::Fixed(self.indices[index].extent.clone())]
            .map(|place| Value::Integer(Element::I64, place));
        let first = terms.reduce(ReduceOp::Min, Value::Select(wins.into(), own.into(), end.clone().into()));
        Ok(first.binary(BinaryOp::Min, end))
    }

    /// `term`, fit to be used a second time, and its extreme `op`. A term with a reduction in it is computed once.
    fn with_top(&mut self, op: ReduceOp, terms: &Terms, mut term: Value, role: Role) -> Checked<(Value, Value)> {
        if term.nodes().into_iter().any(is_reduction) {
            term = self.store_part("terms", term, Role::Let, terms.span)?;
        }
        let top = self.store_part("top", terms.reduce(op, term.clone()), role, terms.span)?;
        Ok((term, top))
    }

    fn store_part(&mut self, part: &str, value: Value, role: Role, span: Span) -> Checked<Value> {
        let name = self.scope.new_name(&self.name, part);
        self.store(name, value, role, span)
    }

    /// Gives `value` a statement of its own before this one, over its free indices, and reads it from there.
    pub(super) fn store(&mut self, name: String, value: Value, role: Role, span: Span) -> Checked<Value> {
        let free = value.free_indices().into_iter().collect_vec();
        limits::enforce(free.len(), limits::RANK, "axes", span)?;
        let reduced =
            value.nodes().into_iter().flat_map(|it| if let Value::Reduce(_, own, _) = it { &own[..] } else { &[] });
        let order = free.iter().chain(reduced).copied().collect_vec();
        let positions: HashMap<IndexId, IndexId> = order.iter().copied().zip(0..).collect();
        let indices = order.iter().map(|&index| self.indices[index].clone()).collect();
        let declared =
            self.scope.temporary(name, value.element(), free.iter().map(|&it| self.extents[it]).collect(), span);
        let declared = self.scope.push(declared, indices, renumber(&value, &positions), role)?;
        Ok(Value::Read(Access::plain(declared.tensor, free)))
    }
}

fn renumber(value: &Value, positions: &HashMap<IndexId, IndexId>) -> Value {
    value.rewrite(&mut |node| match node {
        Value::Reduce(op, indices, term) => {
            let indices = indices.iter().map(|index| positions[index]).collect();
            Some(Value::Reduce(*op, indices, renumber(term, positions).into()))
        }
        Value::Read(_) | Value::Integer(..) => Some(node.substitute(&|index| Subscript::Index(positions[&index]))),
        _ => None,
    })
}
