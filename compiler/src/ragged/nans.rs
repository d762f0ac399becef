//! A factor that is NaN where a lookup fails makes its whole sum NaN. So it can be read as it is, by TMA if need be.

use super::draft::Draft;
use crate::expression::{BinaryOp, ReduceOp, Subscript, Value};
use einsmith_runtime::{Element, HostOp};

impl Draft {
    /// Moves each check of a lookup that a sum does not change from the terms to the outcome.
    pub fn check_nans_afterwards(&mut self) {
        for position in 0..self.reductions.len() {
            let (reduction, mut checks) = (&self.reductions[position], Vec::new());
            let is_fixed = |check: &Value| {
                check.locals().is_empty() && check.indices().iter().all(|it| !reduction.over.contains(it))
            };
            let term = reduction.term.without_nans(&is_fixed, &mut checks);
            let Some(mut holds) = Value::all_of(checks).filter(|_| reduction.op == ReduceOp::Sum) else { continue };
            let extents = reduction.over.iter().map(|&index| self.indices[index].extent.clone());
            let may_be_empty = extents.filter(|extent| self.setting.facts.range(extent).min < 1);
            if let Some(shortest) = may_be_empty.reduce(|a, b| a.apply(HostOp::Min, b)) {
                let length = Value::Integer(Element::I64, Subscript::Fixed(shortest));
                holds = holds.binary(BinaryOp::Or, length.binary(BinaryOp::Equal, Value::zero(Element::I64)));
            }
            let (into, checked) = (reduction.into, Value::Local(term.element(), reduction.into).or_nan(holds));
            self.reductions[position].term = term;
            self.map_values(&|value| value.replace(into, &checked));
        }
    }
}
