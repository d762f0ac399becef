//! Computes an expression for the lanes of a vector.

use super::Task;
use super::access::Place;
use crate::expression::{BinaryOp, Subscript, Value};
use crate::kernel::{Op, Operand, Type};
use crate::lower::arithmetic::{Val, register_type};
use crate::lower::expression::{Evaluation, Locals, is_long};
use crate::range::Range;
use einsmith_runtime::{Element, Number};

impl<'b> Task<'b> {
    /// `value` at `place`.
    pub fn evaluate(&self, value: &Value, place: &Place<'b>, locals: &Locals) -> Val {
        match place.run {
            Some(run) if is_long(value) => self.evaluate_long(value, place, run, locals),
            _ => self.walk(value, place, locals),
        }
    }

    /// As [`Task::evaluate`], one operation after another.
    pub fn walk(&self, value: &Value, place: &Place<'b>, locals: &Locals) -> Val {
        let math = self.arithmetic(place.width());
        let leaf = |node: &Value, locals: &Locals| match node {
            Value::Integer(element, subscript) => Some(self.integer(*element, subscript, place)),
            Value::Read(access) => Some(self.read(access, place)),
            Value::UnlessZero(scalar, product) => {
                let result = self.variable("", math.constant(node.element(), Number::Integer(0)));
                let scalar = self.evaluate(scalar, &Place { at: Vec::new(), run: None }, &[]);
                let is_zero = self.b.bind_operand("is_zero", self.arithmetic(1).is_zero(scalar), Range::between(0, 1));
                self.b.when(is_zero.equals(0), || self.set(result, self.walk(product, place, locals)));
                Some(result)
            }
            _ => None,
        };
        Evaluation { math, signature: &self.form.signature, leaf: &leaf }.of(value, locals)
    }

    fn integer(&self, element: Element, subscript: &Subscript, place: &Place<'b>) -> Val {
        let (arithmetic, first) = (self.arithmetic(place.width()), self.addressing.subscript(subscript, &place.at));
        let everywhere = arithmetic.integer(element, first);
        let Some(run) = place.run.filter(|run| subscript.uses(run.index)) else { return everywhere };
        let ty = Type { scalar: register_type(element), lanes: run.width };
        let step = |lane| self.addressing.subscript(subscript, &place.moved(run.index, self.b.int(lane))) - first;
        let steps: Vec<_> = (0..run.width).map(|lane| step(lane).operand(ty.scalar)).collect();
        arithmetic.binary(BinaryOp::Add, everywhere, Val::from_parts(element, &[self.b.compute(Op::Join, ty, &steps)]))
    }

    /// New registers that hold `initial`, and that [`Task::set`] may change.
    pub fn variable(&self, name: &str, initial: Val) -> Val {
        let variable = initial.map(|part| self.b.reg(name, self.b.type_of(part), 1)[0].into());
        self.set(variable, initial);
        variable
    }

    pub fn set(&self, variable: Val, value: Val) {
        for (to, part) in variable.parts().into_iter().zip(value.parts()) {
            let Operand::Slot(to) = to else { unreachable!("a variable is held in registers") };
            self.b.assign(to, Op::Move, &[part]);
        }
    }
}
