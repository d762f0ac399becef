//! From an element of a tensor to its address. Run-time sizes and strides enter a kernel here.

use crate::expression::{Access, Subscript, Tensor};
use crate::facts::Facts;
use crate::kernel::{Address, Buffer, Builder, Int};
use einsmith_runtime::manifest::Arg;
use einsmith_runtime::{HostExpr, HostOp, LARGEST_SUBSCRIPT, Signature};

/// Writes the integer expressions that depend on a call.
#[derive(Clone, Copy)]
pub struct Addressing<'b> {
    /// The kernel.
    pub b: &'b Builder,
    /// The names of its parameters and extents.
    pub signature: &'b Signature,
    /// What is known of its calls.
    pub facts: &'b Facts,
}

impl<'b> Addressing<'b> {
    /// `value` as a constant if the facts fix it, and else as an argument, or from the extents of ragged indices.
    pub fn host(&self, value: &HostExpr) -> Int<'b> {
        match self.facts.range(value) {
            range if range.exact().is_some() => self.b.int(range.min),
            _ => self.named(&self.spell(value), value),
        }
    }

    /// As [`Addressing::host`], under a name of the caller's.
    pub fn named(&self, name: &str, value: &HostExpr) -> Int<'b> {
        self.ragged(value).unwrap_or_else(|| self.b.host_int(name, value.clone(), self.facts.range(value)))
    }

    /// Gives its value to an extent that the kernel finds for itself, for the rest of this list of statements.
    pub fn define(&self, extent: &HostExpr, value: Int<'b>) {
        let (HostExpr::Extent(number), most) = (extent, self.facts.range(extent).max) else {
            unreachable!("a ragged index has extents of its own")
        };
        self.b.once(("extent", *number, Vec::new()), || self.b.bind_uniform(&self.spell(extent), value, 0, most));
    }

    /// `value`, if it depends on such an extent.
    fn ragged(&self, value: &HostExpr) -> Option<Int<'b>> {
        let (op, operands) = match value {
            HostExpr::Extent(number) => return self.b.made(&("extent", *number, Vec::new())),
            HostExpr::Binary(op, a, b) => (op, [a, b].map(|operand| (operand, self.ragged(operand)))),
            _ => return None,
        };
        operands.iter().find_map(|(_, ragged)| *ragged)?;
        let [a, b] = operands.map(|(operand, ragged)| ragged.unwrap_or_else(|| self.host(operand)));
        Some(match op {
            HostOp::Add => a + b,
            HostOp::Sub => a - b,
            HostOp::Mul => a * b,
            HostOp::Div => divide(a, b.max(1))[0],
            HostOp::Mod => divide(a, b.max(1))[1],
            HostOp::Min => a.min(b),
            HostOp::Max => a.max(b),
        })
    }

    fn spell(&self, value: &HostExpr) -> String {
        let signature = self.signature;
        match value {
            HostExpr::Const(value) => value.unsigned_abs().to_string(),
            HostExpr::Extent(extent) => signature.extents[*extent].name.clone(),
            HostExpr::Stride(tensor, axis) => format!("{}_stride{axis}", signature.parameters[*tensor].name),
            HostExpr::Scalar(position) | HostExpr::Alignment(position) => signature.parameters[*position].name.clone(),
            HostExpr::Units => "units".to_owned(),
            HostExpr::Binary(HostOp::Mul, a, b) => format!("{}_by_{}", self.spell(a), self.spell(b)),
            HostExpr::Binary(..) => "size".to_owned(),
        }
    }

    /// The value of `subscript` where index `i` is `at[i]`.
    pub fn subscript(&self, subscript: &Subscript, at: &[Int<'b>]) -> Int<'b> {
        // A division shifts its dividend by the least that it can be, and the range of a product knows of no limit.
        let dividend = |value| self.subscript(value, at).max(-LARGEST_SUBSCRIPT).min(LARGEST_SUBSCRIPT);
        match subscript {
            Subscript::Index(index) => at[*index],
            Subscript::Fixed(value) | Subscript::Start(value, _) => self.host(value),
            Subscript::Add(a, b) => self.subscript(a, at) + self.subscript(b, at),
            Subscript::Scale(a, factor) if a.looks_up() => self.multiple_of_lookup(self.subscript(a, at), factor),
            Subscript::Scale(a, factor) => self.subscript(a, at) * self.host(factor),
            Subscript::Div(a, divisor) | Subscript::Mod(a, divisor) => {
                let divisor = self.host(divisor).max(1);
                let [quotient, remainder] = match &**a {
                    Subscript::Lookup(access) if access.tensor.element.bytes() == 8 => {
                        self.divide_lookup(access, at, divisor)
                    }
                    _ => divide(dividend(a), divisor),
                };
                if matches!(subscript, Subscript::Div(..)) { quotient } else { remainder }
            }
            Subscript::Extreme(HostOp::Min, a, b) => self.subscript(a, at).min(self.subscript(b, at)),
            Subscript::Extreme(_, a, b) => self.subscript(a, at).max(self.subscript(b, at)),
            Subscript::Lookup(access) => self.lookup(access, at),
            Subscript::Segment(ends, place) => self.segment_of(&ends.tensor, place, at),
        }
    }

    /// The memory of `tensor`.
    pub fn buffer(&self, tensor: &Tensor) -> Buffer {
        Buffer::Global(self.b.param(&tensor.name, Arg::Pointer(tensor.storage)))
    }

    /// The address of `access` at `at`, and the condition that each subscript that is not a plain index stays inside
    /// the tensor. Keeping the indices themselves below their extents is the caller's part.
    pub fn locate(&self, access: &Access, at: &[Int<'b>]) -> (Address, Int<'b>) {
        let tensor = &access.tensor;
        let (mut terms, mut inside) = (Vec::new(), self.b.int(1));
        for ((subscript, extent), stride) in access.subscripts.iter().zip(&tensor.shape).zip(&tensor.strides) {
            let coordinate = self.subscript(subscript, at);
            if !matches!(subscript, Subscript::Index(_)) {
                inside = inside & coordinate.ge(0) & coordinate.lt(self.host(extent));
            }
            // The stride of an axis with one element means nothing, and must not spoil what is known of alignment.
            if self.facts.value(extent) != Some(1) {
                terms.push((coordinate * self.host(stride), tensor.element.bytes().into()));
            }
        }
        (self.b.sum(terms).into_buffer(self.buffer(tensor)), inside)
    }
}

/// The quotient, rounded down, and the remainder by a positive `divisor`.
fn divide<'b>(dividend: Int<'b>, divisor: Int<'b>) -> [Int<'b>; 2] {
    if divisor.value().is_some() || dividend.range().min >= 0 {
        return [dividend / divisor, dividend % divisor];
    }
    let mirrored = dividend.max(dividend * -1 - 1).max(0);
    unmirror(dividend.lt(0), [mirrored / divisor, mirrored % divisor], divisor)
}

/// The quotient and the remainder of `x`, from those of `-1 - x` where it `is_negative`.
pub fn unmirror<'b>(is_negative: Int<'b>, [quotient, remainder]: [Int<'b>; 2], divisor: Int<'b>) -> [Int<'b>; 2] {
    [is_negative.select(quotient * -1 - 1, quotient), is_negative.select((divisor - 1 - remainder).max(0), remainder)]
}
