//! A program that takes tensors of rank 0 for some of its scalars, so that a framework can trace or batch those.

use super::adjoint::guarded;
use super::draft::{Draft, Input, StepKind, is_float};
use crate::expression::{Access, ReduceOp, Subscript, Value};
use einsmith_runtime::{HostExpr, HostOp, Order};

fn has_scalar(formula: &HostExpr, position: usize) -> bool {
    match formula {
        HostExpr::Binary(_, a, b) => has_scalar(a, position) || has_scalar(b, position),
        _ => *formula == HostExpr::Scalar(position),
    }
}

/// Makes the scalar at `position` a tensor. `None` if it is needed before a launch: in an extent, a step or a divisor.
pub fn into_tensor(draft: &mut Draft, position: usize) -> Option<()> {
    let parameter = &draft.signature.parameters[position];
    let tensor = draft.tensor(parameter.name.clone(), parameter.element, Vec::new());
    let lifter = Lifter { position, read: Access::plain(tensor.clone(), []) };
    draft.inputs[position] = Input::Tensor(tensor, Order::RowMajor);
    for mut step in std::mem::take(&mut draft.steps) {
        let value = step.value.map_subscripts(&|subscript| lifter.subscript(subscript));
        step.value = lifter.value(draft, &step.tensor.name, &value);
        draft.steps.push(step);
    }
    (!draft.formulas().contains(&HostExpr::Scalar(position))).then_some(())
}

struct Lifter {
    position: usize,
    read: Access,
}

impl Lifter {
    fn is_own(&self, value: &Value) -> bool {
        matches!(value, Value::Scalar(_, own) if *own == self.position)
    }

    /// `subscript` with a lookup for the scalar wherever one may stand.
    fn subscript(&self, subscript: &Subscript) -> Subscript {
        subscript.rewrite(&|part| {
            let inner = |formula: &HostExpr| self.subscript(&Subscript::Fixed(formula.clone()));
            let is_free = |formula: &HostExpr| !has_scalar(formula, self.position);
            let Subscript::Fixed(formula) = part else { return None };
            Some(match formula {
                _ if is_free(formula) => return None,
                HostExpr::Binary(HostOp::Add, a, b) => inner(a).plus(inner(b)),
                HostExpr::Binary(HostOp::Sub, a, b) => inner(a).plus(inner(b).times(-1)),
                HostExpr::Binary(HostOp::Mul, a, b) if is_free(b) => inner(a).times((**b).clone()),
                HostExpr::Binary(HostOp::Mul, a, b) if is_free(a) => inner(b).times((**a).clone()),
                HostExpr::Binary(HostOp::Div, a, b) if is_free(b) => Subscript::Div(inner(a).into(), (**b).clone()),
                HostExpr::Binary(HostOp::Mod, a, b) if is_free(b) => Subscript::Mod(inner(a).into(), (**b).clone()),
                HostExpr::Binary(..) => return None,
                _ => Subscript::Lookup(self.read.clone().into()),
            })
        })
    }

    /// `value` without the guards of the scalar on the product that it is, and whether it had one.
    fn unguarded(&self, value: &Value) -> (Value, bool) {
        match value {
            Value::UnlessZero(scalar, inner) if self.is_own(scalar) => ((**inner).clone(), true),
            Value::UnlessZero(_, inner) | Value::Reduce(ReduceOp::Sum, _, inner) => {
                let (bare, is_guarded) = self.unguarded(inner);
                (
                    value.map_operands(
                        |operand| if std::ptr::eq(operand, &**inner) { bare.clone() } else { operand.clone() },
                    ),
                    is_guarded,
                )
            }
            _ => (value.clone(), false),
        }
    }

    /// `value` with the tensor for the scalar. As before, a product that it makes 0 hides a NaN in its other factors.
    fn value(&self, draft: &mut Draft, name: &str, value: &Value) -> Value {
        value.rewrite(&mut |node| match self.unguarded(node) {
            _ if self.is_own(node) => Some(Value::Read(self.read.clone())),
            (product, true) if is_float(product.element()) => {
                let product = self.value(draft, name, &product);
                let product = draft.name_value(format!("{name}_scaled"), product, StepKind::Whole);
                Some(guarded(&Value::Read(self.read.clone()), product))
            }
            (product, true) => Some(self.value(draft, name, &product)),
            _ => None,
        })
    }
}
