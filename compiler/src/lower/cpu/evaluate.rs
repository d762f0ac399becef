//! Computes an expression for the lanes of a vector.

use super::Task;
use super::access::Place;
use crate::expression::{BinaryOp, Subscript, UnaryOp, Value};
use crate::kernel::{Comparison, Int, Op, Operand, ScalarType, Type};
use crate::lower::arithmetic::{Val, register_type};
use crate::lower::expression::{Evaluation, Locals, is_long};
use crate::range::Range;
use einsmith_runtime::{Element, Kind, Number};

/// A narrower type in which `op` gives the same for integers that were widened, where LLVM would not find that.
fn narrow_type(op: BinaryOp, a: &Value, b: &Value) -> Option<Element> {
    let widened = |value: &Value| match value {
        Value::Cast(to, inner) if inner.element().kind() == Kind::Integer && to.kind() == Kind::Integer => {
            Some(inner.element()).filter(|own| to.holds(*own))
        }
        _ => None,
    };
    let own = widened(a)?;
    match (op, b) {
        (BinaryOp::Min | BinaryOp::Max, _) => Some(own).filter(|_| widened(b) == Some(own)),
        (BinaryOp::FloorDiv | BinaryOp::Mod, Value::Const(_, Number::Integer(1..0x8000))) => {
            [Element::U16, Element::I16].into_iter().find(|short| short.holds(own) && a.element().holds(*short))
        }
        _ => None,
    }
}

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
            Value::Unary(op @ (UnaryOp::Sin | UnaryOp::Cos), angle) => {
                let angle = self.walk(angle, place, locals);
                let Some((near, is_far)) = math.near_sine(*op, angle) else { return Some(math.unary(*op, angle)) };
                // Each lane's own angle decides its way, so that a result does not depend on its neighbours.
                let result = self.variable("", near);
                self.b.when(self.any(is_far), || self.set(result, math.select(is_far, math.unary(*op, angle), near)));
                Some(result)
            }
            Value::Binary(op, a, b) if let Some(narrow) = narrow_type(*op, a, b) => {
                let [a, b] = [a, b].map(|operand| match &**operand {
                    Value::Const(_, number) => math.constant(narrow, *number),
                    other => math.cast(self.walk(other.operands()[0], place, locals), narrow),
                });
                Some(math.cast(math.binary(*op, a, b), node.element()))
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

    /// The condition that a `Bool` holds in some lane.
    fn any(&self, holds: Operand) -> Int<'b> {
        let (b, lanes) = (self.b, self.b.type_of(holds).lanes);
        let bytes = b.compute(Op::ConvertUnsigned, Type { scalar: ScalarType::I8, lanes }, &[holds]);
        let ty = Type { scalar: ScalarType::integer(lanes.min(8)), lanes: lanes.div_ceil(8) };
        let words = b.compute(Op::Bitcast, ty, &[bytes]);
        let word = |lane| if ty.lanes == 1 { words } else { b.compute(Op::Lane(lane), ty.scalar, &[words]) };
        let all = (1..ty.lanes).fold(word(0), |all, lane| b.compute(Op::Or, ty.scalar, &[all, word(lane)]));
        let zero = Operand::Const(ty.scalar.into(), 0);
        let any = b.compute(Op::Compare(Comparison::NotEqual), ScalarType::Bool, &[all, zero]);
        b.bind_operand("any", any, Range::between(0, 1))
    }

    /// A `Bool` that holds in the first `count` of so many `lanes`, unless those are known to be all.
    pub fn first_lanes(&self, count: Int<'b>, lanes: u32) -> Option<Operand> {
        let b = self.b;
        if count.range().min >= lanes.into() {
            return None;
        }
        if lanes == 1 {
            return Some(count.ge(1).operand(ScalarType::Bool));
        }
        let numbers: Vec<_> = (0..lanes).map(|lane| b.int(lane).operand(ScalarType::I32)).collect();
        let numbers = b.compute(Op::Join, Type { scalar: ScalarType::I32, lanes }, &numbers);
        let count = self.arithmetic(lanes).splat(count.operand(ScalarType::I32));
        Some(b.compute(Op::Compare(Comparison::Less), Type { scalar: ScalarType::Bool, lanes }, &[numbers, count]))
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
