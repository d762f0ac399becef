//! What a kernel may assume of the sizes, strides and addresses of its calls.
//!
//! The same facts simplify the kernel's expressions and become its run-time guard, so the two cannot disagree.

use crate::expression::{Printer, Tensor};
use crate::range::Range;
use einsmith_runtime::manifest::{Condition, Storage};
use einsmith_runtime::{
    ArgumentLayout, HostExpr, HostOp, InputWindow, LARGEST_EXTENT, LARGEST_SUBSCRIPT, Problem, Signature,
};
use std::collections::BTreeMap;

/// The largest divisor worth knowing of: a vector of the narrowest elements.
const USEFUL_MULTIPLE: i64 = 16;

/// Ranges of extents, strides, alignments and scalars. With none, a kernel serves every call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Facts {
    known: BTreeMap<HostExpr, Range>,
    /// The alignment of each window, which follows from those.
    windows: BTreeMap<usize, u32>,
}

impl Facts {
    /// What is worth assuming of calls like `problem`, whose `varying` extents change from call to call.
    ///
    /// Extents and strides are exact, but for those that vary and for an extent that no stride depends on, such as a
    /// count of tokens.
    pub fn of(signature: &Signature, problem: &Problem, varying: &[usize]) -> Facts {
        let mut facts = Facts::default();
        let mut shapes_memory = vec![false; problem.extents.len()];
        for (position, (parameter, argument)) in signature.parameters.iter().zip(&problem.arguments).enumerate() {
            let (Some(shape), ArgumentLayout::Tensor { strides, alignment }) = (&parameter.shape, argument) else {
                continue;
            };
            let alignment = i64::from(*alignment).min(USEFUL_MULTIPLE);
            facts.assume(HostExpr::Alignment(position), Range { min: 1, max: 256, multiple: alignment as u64 });
            let moves = |axis: &usize| problem.extents[shape[*axis]] > 1 || varying.contains(&shape[*axis]);
            for axis in (0..shape.len()).filter(moves) {
                let stride = strides[axis];
                let inner: Vec<_> = (0..shape.len())
                    .filter(|&other| {
                        other != axis && moves(&other) && (strides[other].abs(), axis) < (stride.abs(), other)
                    })
                    .map(|other| shape[other])
                    .collect();
                let is_outermost = inner.len() + 1 == (0..shape.len()).filter(moves).count();
                shapes_memory[shape[axis]] |= !is_outermost;
                let follows_varying = inner.iter().any(|extent| varying.contains(extent));
                let range = if follows_varying { like(stride) } else { Range::between(stride, stride) };
                facts.assume(HostExpr::Stride(position, axis), range);
            }
        }
        for window in &signature.windows {
            let whole = signature.parameters[window.parameter].shape.as_deref().unwrap_or_default();
            window.axes.iter().for_each(|&(axis, extent)| shapes_memory[extent] |= shapes_memory[whole[axis]]);
        }
        for (extent, &value) in problem.extents.iter().enumerate() {
            let range = match (varying.contains(&extent), shapes_memory[extent]) {
                (false, false) if value <= 1 => Range::between(value, value),
                (false, true) => Range::between(value, value),
                (true, true) => like(value),
                (_, false) => Range { multiple: u64::from(value != 0), ..like(value) },
            };
            facts.assume(HostExpr::Extent(extent), range);
        }
        for (position, argument) in problem.arguments.iter().enumerate() {
            let scalar = HostExpr::Scalar(position);
            let size = scalar.evaluate(problem, 0).filter(|_| matches!(argument, ArgumentLayout::Scalar(_)));
            // A condition becomes a range of its index only where the arithmetic on such a scalar cannot overflow.
            let bound =
                size.and_then(|it| [1 << 15, 1 << 30].into_iter().find(|&bound| it.unsigned_abs() < bound as u64));
            facts.known.extend(bound.map(|bound: i64| (scalar, Range::between(-bound, bound))));
        }
        for InputWindow { offset, .. } in &signature.windows {
            let multiple = offset.evaluate(problem, 0).map_or(1, |bytes| num_integer::gcd(bytes, USEFUL_MULTIPLE));
            if !facts.range(offset).is_multiple_of(multiple as u32) {
                let range = Range { min: -LARGEST_SUBSCRIPT, max: LARGEST_SUBSCRIPT, multiple: multiple as u64 };
                facts.known.insert(offset.clone(), range);
            }
        }
        facts
    }

    /// These facts, and the alignment that follows from them for each slice of an input.
    pub fn with_windows(mut self, signature: &Signature) -> Facts {
        for (number, InputWindow { parameter, offset, .. }) in signature.windows.iter().enumerate() {
            let whole = self.range(&HostExpr::Alignment(*parameter)).multiple;
            let least = signature.parameters[*parameter].element.real().bytes();
            self.assume_window(number, least.max(num_integer::gcd(whole, self.range(offset).multiple) as u32));
        }
        self
    }

    /// All that holds of `problem`: every extent and stride is exact.
    pub fn exactly(signature: &Signature, problem: &Problem) -> Facts {
        let mut facts = Facts::of(signature, problem, &[]);
        let extents = problem.extents.iter().enumerate().map(|(extent, &value)| (HostExpr::Extent(extent), value));
        let strides = (0..problem.arguments.len()).flat_map(|position| {
            problem
                .strides(position)
                .iter()
                .enumerate()
                .map(move |(axis, &value)| (HostExpr::Stride(position, axis), value))
        });
        facts.known.extend(extents.chain(strides).map(|(name, value)| (name, Range::between(value, value))));
        facts
    }

    /// Facts that hold of these calls and of `other`'s. What must give way gives way far, so that it seldom must again.
    pub fn widen(&mut self, other: &Facts) {
        self.known.retain(|value, range| {
            let Some(&new) = other.known.get(value) else { return false };
            let both = range.either(new, i64::min, i64::max);
            if both != *range {
                *range = if let HostExpr::Alignment(_) = value { Range::between(1, 256) } else { opened(value, both) };
            }
            true
        });
    }

    /// Gives up every exact extent that has no constant formula, and every exact stride but 1.
    pub fn open(&mut self, signature: &Signature) {
        for (value, range) in &mut self.known {
            let is_fixed = match *value {
                HostExpr::Extent(extent) => matches!(signature.extents[extent].formula, Some(HostExpr::Const(_))),
                HostExpr::Stride(..) => range.exact() == Some(1),
                _ => true,
            };
            if !is_fixed && range.exact().is_some() {
                *range = opened(value, *range);
            }
        }
    }

    /// Adds the fact that `value` lies in `range`.
    pub fn assume(&mut self, value: HostExpr, range: Range) {
        let known = self.range(&value);
        let multiple = num_integer::lcm(known.multiple, range.multiple);
        self.known.insert(value, Range { min: known.min.max(range.min), max: known.max.min(range.max), multiple });
    }

    /// Adds the fact that `alignment` divides the address of a window in every slice.
    pub fn assume_window(&mut self, window: usize, alignment: u32) {
        self.windows.insert(window, alignment);
    }

    /// What is known of `value`.
    pub fn range(&self, value: &HostExpr) -> Range {
        if let Some(range) = self.known.get(value) {
            return *range;
        }
        let HostExpr::Binary(op, a, b) = value else {
            return match value {
                HostExpr::Const(value) => Range::between(*value, *value),
                HostExpr::Extent(_) => Range::between(0, LARGEST_EXTENT),
                HostExpr::Alignment(_) => Range::between(1, 256),
                HostExpr::Scalar(_) => Range::between(-LARGEST_SUBSCRIPT, LARGEST_SUBSCRIPT),
                HostExpr::Units => Range::between(1, 1 << 16),
                _ => Range::between(-LARGEST_EXTENT, LARGEST_EXTENT),
            };
        };
        let (a, b) = (self.range(a), self.range(b));
        if let Some(value) = a.exact().zip(b.exact()).and_then(|(a, b)| op.apply(a, b)) {
            return Range::between(value, value);
        }
        match op {
            HostOp::Add => a.plus(b),
            HostOp::Sub => a.plus(b.times(Range::between(-1, -1))),
            HostOp::Mul => a.times(b),
            HostOp::Div => a.over(b),
            HostOp::Mod => a.modulo(b),
            HostOp::Min => a.either(b, i64::min, i64::min),
            HostOp::Max => a.either(b, i64::max, i64::max),
        }
    }

    /// The value, if it is known exactly.
    pub fn value(&self, value: &HostExpr) -> Option<i64> {
        self.range(value).exact()
    }

    /// The bytes that are known to divide the address of a tensor's element 0.
    pub fn alignment(&self, tensor: &Tensor) -> u32 {
        match tensor.storage {
            Storage::Workspace(_) => 256,
            Storage::Window(window) => self.windows.get(&window).copied().unwrap_or(tensor.element.real().bytes()),
            Storage::Parameter(position) => {
                (self.range(&HostExpr::Alignment(position)).multiple as u32).max(tensor.element.real().bytes())
            }
        }
    }

    /// The facts in words, a few to a line.
    pub fn describe(&self, signature: &Signature) -> Vec<String> {
        let printer = Printer { indices: &[], signature, local: &|_| String::new() };
        let fact = |(value, range): (&HostExpr, &Range)| {
            let (name, Range { min, max, multiple }) = (printer.fixed(value), range);
            match range.exact() {
                Some(value) => format!("{name} = {value}"),
                None if matches!(value, HostExpr::Alignment(_)) => format!("{name} >= {multiple}"),
                None if *multiple > 1 => format!("{name} in {min}..={max} step {multiple}"),
                None => format!("{name} in {min}..={max}"),
            }
        };
        let facts: Vec<_> = self.known.iter().map(fact).collect();
        facts.chunks(4).map(|facts| format!("assume {}", facts.join(", "))).collect()
    }

    /// The guard that admits exactly the calls of which these facts hold.
    pub fn guard(&self) -> Vec<Condition> {
        let clauses = self.known.iter().flat_map(|(value, range)| {
            let within = !matches!(value, HostExpr::Alignment(_));
            let multiple = range.exact().is_none() && range.multiple > 1;
            [
                within.then(|| Condition::Within(value.clone(), range.min, range.max)),
                multiple.then(|| Condition::MultipleOf(value.clone(), range.multiple as i64)),
            ]
        });
        clauses.flatten().collect()
    }
}

/// The numbers with the sign, the width and the useful divisors of `value`.
fn like(value: i64) -> Range {
    let multiple = num_integer::gcd(value, USEFUL_MULTIPLE) as u64;
    match value {
        0 => Range::between(0, 0),
        ..0 => Range { min: -LARGEST_EXTENT, max: -1, multiple },
        _ => Range {
            min: 1,
            max: [1 << 20, 1 << 30].into_iter().find(|&bound| value <= bound).unwrap_or(LARGEST_EXTENT),
            multiple,
        },
    }
}

/// One of a few wide ranges that includes `range`, which is that of an extent or a stride.
fn opened(value: &HostExpr, range: Range) -> Range {
    let multiple = [16, 8].into_iter().find(|&multiple| range.is_multiple_of(multiple)).unwrap_or(1).into();
    let size = range.max.max(-range.min);
    let bound =
        |least: i64| [1 << 20, 1 << 30].into_iter().find(|&bound| size.max(least) <= bound).unwrap_or(LARGEST_EXTENT);
    let max = match value {
        // A short, round extent is as a rule a width of a model, which a kernel may want whole in one tile.
        HostExpr::Extent(_) if multiple > 1 && size <= 256 => (size as u64).next_power_of_two() as i64,
        HostExpr::Extent(_) => bound(0),
        _ => bound(1 << 30),
    };
    Range { min: if range.min < 0 { -max } else { range.min.min(1) }, max, multiple }
}
