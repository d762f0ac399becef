//! Moves integer arithmetic to 64 bits where it could wrap and its outcome becomes a float.
//!
//! Arithmetic that ends in an integer, by a store, a typed `let` or a cast, keeps its type and wraps.

use crate::expression::integers::{self, Extremes, Interval};
use crate::expression::{Access, BinaryOp, Index, ReduceOp, Tensor, Value};
use crate::program::{Role, Statement};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr, Kind, LARGEST_EXTENT};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Rewrites `statements`.
pub fn on_the_way_to_floats(statements: &mut [Statement]) {
    let is_open = |statement: &Statement| matches!(statement.role, Role::Let | Role::Winner);
    let mut lets = HashMap::new();
    for statement in statements.iter() {
        if is_open(statement) && statement.tensor.element.kind() == Kind::Integer {
            let Extremes { value, steps, wraps_early } = extremes(&lets, &statement.indices, &statement.value);
            let wide = (wraps_early || !value.fits(statement.tensor.element)).then(|| {
                let element = wide_type(statement.tensor.element, steps);
                Arc::new(Tensor { element, ..Tensor::clone(&statement.tensor) })
            });
            lets.insert(statement.tensor.storage, Let { values: value, wide });
        }
    }
    // A `let` is wide if a later statement needs it so, and that is known once those have been walked.
    // A subscript that wrapped could land inside its tensor, so what is looked up is wide too.
    let looked_up = statements.iter().flat_map(|statement| statement.value.lookups());
    let mut needed: HashSet<_> = looked_up.map(|access| access.tensor.storage).collect();
    for statement in statements.iter_mut().rev() {
        let Tensor { storage, element, .. } = *statement.tensor;
        let is_told_to_wrap = element.kind() == Kind::Integer && element.bytes() < 8;
        // A result has the same value whether or not a later statement reads it.
        let is_wide =
            statement.role != Role::Result && needed.contains(&storage) && (is_open(statement) || !is_told_to_wrap);
        let mut walker = Walker { lets: &lets, indices: &statement.indices, needed: &mut needed };
        statement.value = match lets.get(&storage).and_then(|known| known.wide.as_ref()).filter(|_| is_wide) {
            Some(wide) => {
                statement.tensor = wide.clone();
                walker.widen(&statement.value, wide.element)
            }
            None => walker.walk(&statement.value, is_wide),
        };
    }
    // The statements that are not wide take the low bits.
    for statement in statements {
        let looked_up = |access: &Access| match wide_read(&lets, access) {
            Some(Value::Read(wide)) if needed.contains(&access.tensor.storage) => wide,
            _ => access.clone(),
        };
        statement.value = statement.value.map_subscripts(&|subscript| subscript.map_lookups(&looked_up));
        statement.value = statement.value.rewrite(&mut |node| match node {
            Value::Read(access) if needed.contains(&access.tensor.storage) => {
                Some(wide_read(&lets, access)?.cast(access.tensor.element))
            }
            _ => None,
        });
    }
}

/// An integer `let` with no type of its own.
struct Let {
    values: Interval,
    /// What it is stored in if it must not wrap, unless its own type does.
    wide: Option<Arc<Tensor>>,
}

type Lets = HashMap<Storage, Let>;

fn wide_read(lets: &Lets, access: &Access) -> Option<Value> {
    let tensor = lets.get(&access.tensor.storage)?.wide.clone()?;
    Some(Value::Read(Access { tensor, subscripts: access.subscripts.clone() }))
}

fn extremes(lets: &Lets, indices: &[Index], value: &Value) -> Extremes {
    let read = |read: &Value| match read {
        // A read outside a tensor gives 0.
        Value::Read(access) if let Some(Let { values, .. }) = lets.get(&access.tensor.storage) => {
            Interval { min: values.min.min(0), max: values.max.max(0) }
        }
        _ => Interval::of(read.element()),
    };
    let extent = |index: usize| if let HostExpr::Const(fixed) = indices[index].extent { fixed } else { LARGEST_EXTENT };
    integers::extremes(value, &read, &extent)
}

/// The 64-bit type for arithmetic in `element` whose values lie within `steps`.
fn wide_type(element: Element, steps: Interval) -> Element {
    match element {
        Element::U32 if steps.min >= 0 => Element::U64,
        Element::U64 => Element::U64,
        _ => Element::I64,
    }
}

struct Walker<'a> {
    lets: &'a Lets,
    indices: &'a [Index],
    /// The tensors that are read where nothing may wrap.
    needed: &'a mut HashSet<Storage>,
}

impl Walker<'_> {
    /// `value`, with its integer arithmetic widened if it `is_wide` or becomes a float inside.
    fn walk(&mut self, value: &Value, is_wide: bool) -> Value {
        let is_integer = |value: &Value| value.element().kind() == Kind::Integer;
        match value {
            Value::Read(access) => {
                self.needed.extend(is_wide.then_some(access.tensor.storage));
                value.clone()
            }
            Value::Cast(to, inner) if inner.element().kind() <= Kind::Integer && to.kind() >= Kind::Float => {
                self.operands(&[inner]).remove(0).cast(*to)
            }
            Value::Cast(to, inner) if is_integer(inner) && to.bytes() < 8 && to.bytes() <= inner.element().bytes() => {
                self.walk(inner, false).cast(*to)
            }
            Value::Cast(to, inner) if is_wide && to.bytes() == 8 => self.operands(&[inner]).remove(0).cast(*to),
            Value::Binary(op @ (BinaryOp::Equal | BinaryOp::NotEqual | BinaryOp::Less | BinaryOp::LessEqual), a, b)
                if is_wide && is_integer(a) =>
            {
                let mut sides = self.operands(&[a, b]);
                sides.remove(0).binary(*op, sides.remove(0))
            }
            // What steers a choice between floats is on its way to a float too.
            _ => {
                let is_wide = is_wide || value.element().kind() >= Kind::Float;
                value.map_operands(|operand| self.walk(operand, is_wide))
            }
        }
    }

    /// Values of one type where nothing may wrap: all in 64 bits, if any could.
    fn operands(&mut self, operands: &[&Value]) -> Vec<Value> {
        let integers = operands.iter().filter(|operand| operand.element().kind() == Kind::Integer);
        let known: Vec<_> = integers.map(|operand| extremes(self.lets, self.indices, operand)).collect();
        let lowest = known.iter().map(|known| known.steps).min_by_key(|steps| steps.min);
        let lowest = lowest.filter(|_| known.iter().any(|known| known.wraps_early));
        match lowest.map(|steps| wide_type(operands[0].element(), steps)) {
            Some(wide) => operands.iter().map(|operand| self.widen(operand, wide)).collect(),
            None => operands.iter().map(|operand| self.walk(operand, true)).collect(),
        }
    }

    fn widen(&mut self, value: &Value, to: Element) -> Value {
        integers::retype(value, to, &mut |part, is_start| match part {
            Value::Read(access) if let Some(read) = wide_read(self.lets, access) => Some(self.walk(&read, true)),
            Value::Reduce(ReduceOp::Max | ReduceOp::Min, ..)
                if !extremes(self.lets, self.indices, part).wraps_early =>
            {
                Some(self.walk(part, true))
            }
            _ => is_start.then(|| self.walk(part, true)),
        })
    }
}
