//! Expressions in the syntax of the source, with every promotion written out.

use super::ragged::{Ragged, RaggedRange};
use super::{Access, BinaryOp, Condition, Index, IndexId, Linear, LocalId, ReduceOp, Subscript, UnaryOp, Value};
use einsmith_runtime::{Element, HostExpr, Number, Signature};
use itertools::Itertools;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Whole,
    Or,
    And,
    Comparison,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
    Sign,
    Operand,
}

/// The names for the parts of an expression.
pub struct Printer<'a> {
    /// Its indices.
    pub indices: &'a [Index],
    /// The signature, which names scalars and extents.
    pub signature: &'a Signature,
    /// The text of a local.
    pub local: &'a dyn Fn(LocalId) -> String,
}

impl Printer<'_> {
    /// An expression.
    pub fn expression(&self, value: &Value) -> String {
        self.value(value, Level::Whole)
    }

    /// The names of `indices`, with commas between them.
    pub fn names(&self, indices: &[IndexId]) -> String {
        indices.iter().map(|&index| &self.indices[index].name).join(", ")
    }

    /// A subscript.
    pub fn coordinate(&self, subscript: &Subscript) -> String {
        self.subscript(subscript, Level::Whole)
    }

    /// `sum[k](term)`.
    pub fn reduction(&self, op: ReduceOp, over: &[IndexId], term: &Value) -> String {
        format!("{op}[{}]({})", self.names(over), self.expression(term))
    }

    /// A line for each ragged index, and for any groups.
    pub fn ragged(&self, Ragged { ranges, groups }: &Ragged) -> Vec<String> {
        let range = |range: &RaggedRange| {
            let [lower, upper] = [("from", &range.lower), ("below", &range.upper)].map(|(word, bounds)| {
                bounds.iter().map(|bound| format!(", {word} {}", self.coordinate(bound))).join("")
            });
            let granule =
                if range.granule > 1 { format!(", in multiples of {}", range.granule) } else { String::new() };
            let kept = if range.unmasked.is_some() { ", and never empty" } else { "" };
            format!("ragged {} < {}{lower}{upper}{granule}{kept}", self.names(&[range.index]), self.fixed(&range.whole))
        };
        let groups = groups
            .iter()
            .map(|it| format!("tiles of {} are listed in {}", self.names(&[it.index, it.rows]), it.tiles.name));
        ranges.iter().map(range).chain(groups).collect()
    }

    /// A condition on indices.
    pub fn condition(&self, condition: &Condition) -> String {
        let inequality = |Linear { terms, fixed }: &Linear| {
            let multiple = |&(index, factor): &(IndexId, i64)| match factor {
                1 => Subscript::Index(index),
                _ => Subscript::Scale(Subscript::Index(index).into(), factor.into()),
            };
            let terms = terms.iter().map(multiple).chain((*fixed != 0.into()).then(|| Subscript::Fixed(fixed.clone())));
            let sum = terms.reduce(|a, b| Subscript::Add(a.into(), b.into())).unwrap_or(Subscript::Fixed(0.into()));
            format!("{} >= 0", self.coordinate(&sum))
        };
        condition.fold(&inequality, &|parts| parts.join(" and "), &|parts| format!("({})", parts.join(" or ")))
    }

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
            Value::Const(Element::F32, Number::Float(number)) => (format!("{:?}", *number as f32), Level::Sign),
            Value::Const(_, number) => {
                (number.to_string(), if number.imaginary() == 0.0 { Level::Sign } else { Level::Sum })
            }
            Value::Scalar(_, position) => (self.signature.parameters[*position].name.clone(), Level::Operand),
            Value::Integer(_, subscript) => return self.subscript(subscript, outer),
            Value::Read(access) => (self.access(access), Level::Operand),
            Value::UnlessZero(_, inner) => return self.value(inner, outer),
            Value::Bracket(condition) if condition.element() == Element::Bool => return self.value(condition, outer),
            Value::Bracket(inner) => return self.value(inner, Level::Operand),
            Value::Stored(inner) => return self.value(inner, outer),
            Value::Unary(UnaryOp::Neg, a) => (format!("-{}", self.value(a, Level::Sign)), Level::Sign),
            Value::Unary(UnaryOp::Not, a) => (format!("not {}", self.value(a, Level::Comparison)), Level::And),
            Value::Unary(UnaryOp::Power(n), a) => (format!("{} ^ {n}", self.value(a, Level::Operand)), Level::Sign),
            Value::Binary(op, a, b) if let Some((sign, level, right)) = infix(*op) => {
                (format!("{} {sign} {}", self.value(a, level), self.value(b, right)), level)
            }
            Value::Cast(element, _) | Value::Unary(UnaryOp::Nibble(element), _) => {
                (call(element.to_string()), Level::Operand)
            }
            Value::Unary(UnaryOp::CoarseGelu, _) => (call("gelu".to_owned()), Level::Operand),
            Value::Unary(op, _) => (call(format!("{op:?}")), Level::Operand),
            Value::Binary(op, ..) => (call(format!("{op:?}")), Level::Operand),
            Value::Select(..) => (call("select".to_owned()), Level::Operand),
            Value::Reduce(op, over, term) => (self.reduction(*op, over, term), Level::Operand),
            Value::Local(_, local) => ((self.local)(*local), Level::Operand),
            Value::Let(local, value, body) => {
                let [value, body] = [value, body].map(|part| self.expression(part));
                (format!("(let {} = {value} in {body})", (self.local)(*local)), Level::Operand)
            }
        };
        enclose(text, level, outer)
    }

    /// An element of a tensor.
    pub fn access(&self, access: &Access) -> String {
        let mut subscripts = access.subscripts.iter().map(|subscript| self.subscript(subscript, Level::Whole));
        format!("{}[{}]", access.tensor.name, subscripts.join(", "))
    }

    fn subscript(&self, subscript: &Subscript, outer: Level) -> String {
        let factor = |inner| self.subscript(inner, Level::Product);
        let (text, level) = match subscript {
            Subscript::Index(index) => (self.indices[*index].name.clone(), Level::Operand),
            Subscript::Fixed(fixed) | Subscript::Start(fixed, _) => (self.fixed(fixed), Level::Operand),
            Subscript::Add(a, zero) if **zero == Subscript::constant(0) => return self.subscript(a, outer),
            Subscript::Add(a, b) => {
                let sum = format!("{} + {}", self.subscript(a, Level::Sum), self.subscript(b, Level::Sum));
                (sum.replace("+ -", "- "), Level::Sum)
            }
            Subscript::Scale(a, HostExpr::Const(-1)) => (format!("-{}", self.subscript(a, Level::Sign)), Level::Sign),
            Subscript::Scale(a, by) => {
                (format!("{}*{}", self.fixed(by), self.subscript(a, Level::Sign)), Level::Product)
            }
            Subscript::Div(a, divisor) => (format!("{} / {}", factor(a), self.fixed(divisor)), Level::Product),
            Subscript::Mod(a, divisor) => (format!("{} % {}", factor(a), self.fixed(divisor)), Level::Product),
            Subscript::Extreme(op, a, b) => {
                let name = format!("{op:?}").to_lowercase();
                (format!("{name}({}, {})", self.coordinate(a), self.coordinate(b)), Level::Operand)
            }
            Subscript::Lookup(access) => (self.access(access), Level::Operand),
            Subscript::Segment(ends, place) => {
                (format!("segment({}, {})", ends.tensor.name, self.coordinate(place)), Level::Operand)
            }
        };
        enclose(text, level, outer)
    }

    /// A number that is fixed for a call.
    pub fn fixed(&self, fixed: &HostExpr) -> String {
        match fixed {
            HostExpr::Const(value) => value.to_string(),
            HostExpr::Extent(extent) => format!("len({})", self.signature.extents[*extent].name),
            HostExpr::Scalar(position) => self.signature.parameters[*position].name.clone(),
            HostExpr::Binary(op, a, b) => match ["+", "-", "*", "/", "%"].get(*op as usize) {
                Some(sign) => format!("({} {sign} {})", self.fixed(a), self.fixed(b)),
                None => format!("{}({}, {})", format!("{op:?}").to_lowercase(), self.fixed(a), self.fixed(b)),
            },
            HostExpr::Stride(position, axis) => {
                format!("stride({}, {axis})", self.signature.parameters[*position].name)
            }
            HostExpr::Alignment(position) => format!("alignment({})", self.signature.parameters[*position].name),
            HostExpr::Units => "units".to_owned(),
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
        BinaryOp::FloorDiv => ("//", Level::Product, Level::Sign),
        BinaryOp::Mod => ("%", Level::Product, Level::Sign),
        BinaryOp::BitOr => ("|", Level::BitOr, Level::BitAnd),
        BinaryOp::BitAnd => ("&", Level::BitAnd, Level::Shift),
        BinaryOp::Shl => ("<<", Level::Shift, Level::Sum),
        BinaryOp::Shr => (">>", Level::Shift, Level::Sum),
        BinaryOp::Min | BinaryOp::Max | BinaryOp::Pow => return None,
    })
}

fn enclose(text: String, level: Level, outer: Level) -> String {
    if level < outer { format!("({text})") } else { text }
}
