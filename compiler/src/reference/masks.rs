//! The conditions on indices alone under which a factor is exactly 0, so that a kernel may skip its term.

use crate::expression::{BinaryOp, UnaryOp, Value};
use crate::program::Program;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Kind, Number};
use std::collections::HashMap;

/// A condition that grows past this many nodes, as it can double with each `let`, is forgotten.
const MOST_NODES: usize = 4096;

/// What a mask makes of a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Outcome {
    /// 0, or false.
    Zero,
    True,
    /// The infinity that is added to an exponent, or else subtracted from it, to make the exponential 0.
    Infinite {
        is_negative: bool,
    },
}

const OUTCOMES: [Outcome; 4] =
    [Outcome::Zero, Outcome::True, Outcome::Infinite { is_negative: true }, Outcome::Infinite { is_negative: false }];

/// For each statement of a program, the condition on its indices that gives it each outcome.
pub struct Masks(HashMap<(Storage, Outcome), Value>);

/// The condition that holds where either does. `None` never holds.
pub fn either(a: Option<Value>, b: Option<Value>) -> Option<Value> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.binary(BinaryOp::Or, b)),
        (a, b) => a.or(b),
    }
}

fn both(a: Option<Value>, b: Option<Value>) -> Option<Value> {
    Some(a?.binary(BinaryOp::And, b?))
}

impl Masks {
    pub fn of(program: &Program) -> Masks {
        let mut masks = Masks(HashMap::new());
        for statement in &program.statements {
            for outcome in OUTCOMES {
                let condition = masks.when(&statement.value, outcome).filter(|it| it.nodes().len() <= MOST_NODES);
                masks.0.extend(condition.map(|condition| ((statement.tensor.storage, outcome), condition)));
            }
        }
        masks
    }

    /// The condition on indices that masks `factor`, if there is one.
    pub fn hiding(&self, factor: &Value) -> Option<Value> {
        self.when(factor, Outcome::Zero).filter(|condition| !condition.indices().is_empty())
    }

    fn when(&self, value: &Value, outcome: Outcome) -> Option<Value> {
        use BinaryOp::{Add, And, Div, Mul, Or, Sub};
        use Outcome::{Infinite, True, Zero};
        let same = |operand: &Value| self.when(operand, outcome);
        // An integer tensor may bound an index, and a kernel then skips terms as it does for a condition on indices.
        let is_data = |node: &&Value| match node {
            Value::Read(access) => access.tensor.element.kind() != Kind::Integer,
            _ => matches!(node, Value::Reduce(..)),
        };
        if value.element() == Element::Bool && !value.nodes().iter().any(is_data) {
            return match outcome {
                Zero => Some(value.clone().unary(UnaryOp::Not)),
                True => Some(value.clone()),
                Infinite { .. } => None,
            };
        }
        match (value, outcome) {
            (Value::Const(_, number), _) => {
                let holds = match outcome {
                    Zero => number.is_zero(),
                    True => false,
                    Infinite { is_negative } => number.real().is_infinite() && (number.real() < 0.0) == is_negative,
                };
                holds.then_some(Value::Const(Element::Bool, Number::Integer(1)))
            }
            (Value::Read(access), _) => {
                let condition = self.0.get(&(access.tensor.storage, outcome))?;
                Some(condition.substitute(&|index| access.subscripts[index].clone()))
            }
            (Value::Select(condition, a, b), _) => {
                let taken = |branch, side| same(branch).and_then(|it| both(self.when(condition, side), Some(it)));
                either(taken(a, True), taken(b, Zero))
            }
            (Value::Cast(to, _), _) if !to.has_zero() => None,
            (Value::Cast(_, a) | Value::Bracket(a) | Value::Stored(a) | Value::UnlessZero(_, a), _) => same(a),
            (Value::Binary(Mul | And, a, b), Zero) | (Value::Binary(Or, a, b), True) => either(same(a), same(b)),
            (Value::Binary(Or, a, b), Zero) | (Value::Binary(And, a, b), True) => both(same(a), same(b)),
            (Value::Unary(UnaryOp::Not, a), Zero) => self.when(a, True),
            (Value::Unary(UnaryOp::Not, a), True) => self.when(a, Zero),
            (Value::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Relu | UnaryOp::Power(1..), a), Zero) => same(a),
            (Value::Unary(UnaryOp::Exp, a), Zero) => self.when(a, Infinite { is_negative: true }),
            (Value::Binary(Div, a, _), Zero | Infinite { .. }) => same(a),
            (Value::Binary(Add | Mul, a, b), Infinite { .. }) => either(same(a), same(b)),
            (Value::Binary(Sub, a, b), Infinite { is_negative }) => {
                either(same(a), self.when(b, Infinite { is_negative: !is_negative }))
            }
            (Value::Unary(UnaryOp::Neg, a), Infinite { is_negative }) => {
                self.when(a, Infinite { is_negative: !is_negative })
            }
            _ => None,
        }
    }
}
