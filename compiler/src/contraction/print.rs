//! A contraction in the syntax of the source, with every promotion written out.

use super::Contraction;
use crate::expression::{Access, BinaryOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{HostExpr, Signature};
use itertools::Itertools;

impl Contraction {
    /// As a statement, with the names of `signature` for scalars and extents.
    pub fn describe(&self, signature: &Signature) -> String {
        let printer = Printer { contraction: self, signature };
        format!("{} = {}", printer.access(&self.result), printer.value(&self.epilogue, Level::Whole))
    }
}

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Whole,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Sign,
    Operand,
}

struct Printer<'a> {
    contraction: &'a Contraction,
    signature: &'a Signature,
}

impl Printer<'_> {
    /// `value`, in parentheses if it binds more loosely than `outer`.
    fn value(&self, value: &Value, outer: Level) -> String {
        let call = |name: String| {
            format!(
                "{}({})",
                name.to_lowercase(),
                value.operands().iter().map(|a| self.value(a, Level::Whole)).join(", ")
            )
        };
        let (text, level) = match value {
            Value::Const(_, number) => {
                (number.to_string(), if number.imaginary() == 0.0 { Level::Sign } else { Level::Sum })
            }
            Value::Scalar(_, position) => (self.signature.parameters[*position].name.clone(), Level::Operand),
            Value::Integer(_, subscript) => return self.subscript(subscript, outer),
            Value::Read(access) => (self.access(access), Level::Operand),
            Value::UnlessZero(_, inner) => return self.value(inner, outer),
            Value::Bracket(inner) => return self.value(inner, Level::Operand),
            Value::Unary(UnaryOp::Neg, a) => (format!("-{}", self.value(a, Level::Sign)), Level::Sign),
            Value::Unary(UnaryOp::Not, a) => (format!("not {}", self.value(a, Level::Comparison)), Level::And),
            Value::Unary(UnaryOp::Power(n), a) => (format!("{} ^ {n}", self.value(a, Level::Operand)), Level::Sign),
            Value::Binary(op, a, b) if let Some((sign, level, right)) = infix(*op) => {
                (format!("{} {sign} {}", self.value(a, level), self.value(b, right)), level)
            }
            Value::Cast(element, _) => (call(element.to_string()), Level::Operand),
            Value::Unary(UnaryOp::CoarseGelu, _) => (call("gelu".to_owned()), Level::Operand),
            Value::Unary(op, _) => (call(format!("{op:?}")), Level::Operand),
            Value::Binary(op, ..) => (call(format!("{op:?}")), Level::Operand),
            Value::Select(..) => (call("select".to_owned()), Level::Operand),
            Value::Reduce(..) | Value::Reduced(_) => (self.reduction(), Level::Operand),
        };
        enclose(text, level, outer)
    }

    fn reduction(&self) -> String {
        let Contraction { indices, result, reduction, .. } = self.contraction;
        let reduced = indices[result.subscripts.len()..].iter().map(|index| &index.name).join(", ");
        reduction.as_ref().map_or_else(String::new, |reduction| {
            let name = format!("{:?}", reduction.op).to_lowercase();
            format!("{name}[{reduced}]({})", self.value(&reduction.body, Level::Whole))
        })
    }

    fn access(&self, access: &Access) -> String {
        let mut subscripts = access.subscripts.iter().map(|subscript| self.subscript(subscript, Level::Whole));
        format!("{}[{}]", access.tensor.name, subscripts.join(", "))
    }

    fn subscript(&self, subscript: &Subscript, outer: Level) -> String {
        let factor = |inner| self.subscript(inner, Level::Product);
        let (text, level) = match subscript {
            Subscript::Index(index) => (self.contraction.indices[*index].name.clone(), Level::Operand),
            Subscript::Fixed(fixed) => (self.fixed(fixed), Level::Operand),
            Subscript::Add(a, b) => {
                let sum = format!("{} + {}", self.subscript(a, Level::Sum), self.subscript(b, Level::Sum));
                (sum.replace("+ -", "- "), Level::Sum)
            }
            Subscript::Scale(a, HostExpr::Const(-1)) => (format!("-{}", self.subscript(a, Level::Sign)), Level::Sign),
            Subscript::Scale(a, by) => {
                (format!("{}*{}", self.fixed(by), self.subscript(a, Level::Sign)), Level::Product)
            }
            Subscript::Div(a, divisor) => (format!("{} / {divisor}", factor(a)), Level::Product),
            Subscript::Mod(a, divisor) => (format!("{} % {divisor}", factor(a)), Level::Product),
        };
        enclose(text, level, outer)
    }

    fn fixed(&self, fixed: &HostExpr) -> String {
        match fixed {
            HostExpr::Const(value) => value.to_string(),
            HostExpr::Extent(extent) => format!("len({})", self.signature.extents[*extent].name),
            HostExpr::Scalar(position) => self.signature.parameters[*position].name.clone(),
            HostExpr::Binary(op, a, b) => match ["+", "-", "*", "/", "%"].get(*op as usize) {
                Some(sign) => format!("({} {sign} {})", self.fixed(a), self.fixed(b)),
                None => format!("{}({}, {})", format!("{op:?}").to_lowercase(), self.fixed(a), self.fixed(b)),
            },
            other => format!("{other:?}"),
        }
    }
}

/// An operator's sign, its level, and the level that its right operand needs.
fn infix(op: BinaryOp) -> Option<(&'static str, Level, Level)> {
    Some(match op {
        BinaryOp::Or => ("or", Level::Or, Level::And),
        BinaryOp::And => ("and", Level::And, Level::Comparison),
        BinaryOp::Equal => ("==", Level::Comparison, Level::Sum),
        BinaryOp::NotEqual => ("!=", Level::Comparison, Level::Sum),
        BinaryOp::Less => ("<", Level::Comparison, Level::Sum),
        BinaryOp::LessEqual => ("<=", Level::Comparison, Level::Sum),
        BinaryOp::Add => ("+", Level::Sum, Level::Product),
        BinaryOp::Sub => ("-", Level::Sum, Level::Product),
        BinaryOp::Mul => ("*", Level::Product, Level::Sign),
        BinaryOp::Div => ("/", Level::Product, Level::Sign),
        BinaryOp::Min | BinaryOp::Max => return None,
    })
}

fn enclose(text: String, level: Level, outer: Level) -> String {
    if level < outer { format!("({text})") } else { text }
}
