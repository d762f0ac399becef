//! Random programs of several statements and results, built so that the rules of fusion have much to take.

use super::program::Drawn;
use super::shape::{Group, Index};
use super::{one_in, pick, view};
use crate::support::Case;
use einsmith_compiler::target::Target;
use einsmith_runtime::Element::{self, BF16, C64, F16, F32, F64, I8, I32};
use einsmith_runtime::Kind;
use fastrand::Rng;
use itertools::Itertools;

/// Whole numbers up to this are exact in `f32`, so their sums do not depend on the order.
const EXACT: f64 = 16e6;
/// The largest element of an input.
const LARGEST_INPUT: f64 = 3.0;
/// The batch, the rows, the columns, the main reduction and a second, shorter one.
const INDICES: [(char, Group); 5] =
    [('b', Group::Batch), ('m', Group::Rows), ('n', Group::Columns), ('k', Group::Reduced), ('r', Group::Reduced)];

/// A tensor that later statements may read.
#[derive(Clone)]
struct Known {
    name: String,
    element: Element,
    axes: Vec<char>,
    /// No element is larger.
    bound: f64,
}

/// An expression, and a bound on its size.
type Term = (String, f64);

struct Writer<'a> {
    rng: &'a mut Rng,
    /// The type of the operands of products, and the one that their sums have.
    narrow: Element,
    wide: Element,
    indices: Vec<Index>,
    /// Whether the tensors have the reduction contiguous, as the fastest copies need.
    orderly: bool,
    inputs: Vec<Known>,
    /// Each statement's tensor and its value.
    statements: Vec<(Known, String)>,
    is_exact: bool,
}

/// A random program, and whether its arithmetic is exact. A `matrix` one suits a matrix instruction, if there is any.
pub fn draw(rng: &mut Rng, target: &Target, matrix: bool) -> (Drawn, bool) {
    let atoms = target.mma.iter().filter(|atom| matrix && atom.a.element == atom.b.element && !atom.tf32);
    let kinds = atoms.map(|atom| (atom.family, atom.a.element)).unique();
    let kinds =
        kinds.flat_map(|kind| vec![kind; if kind.1.bytes() == 2 { 4 } else { usize::from(!kind.1.is_unsigned()) }]);
    let (family, narrow) = rng.choice(kinds.collect_vec()).unzip();
    let narrow = narrow.unwrap_or_else(|| pick(rng, &[F32, F32, F64, F16, BF16, I8, I32, C64]));
    let wide = match narrow.kind() {
        Kind::Float if narrow != F64 => F32,
        Kind::Float | Kind::Complex => narrow,
        _ => I32,
    };
    let long: &[i64] = if matrix { &[16, 24, 40, 64, 72, 96, 131] } else { &[1, 3, 8, 13, 24, 33, 40] };
    let has_batch = one_in(rng, 4);
    let mut index = |(name, group): (char, Group)| {
        let extent = pick(
            rng,
            if name == 'b' {
                &[2, 3]
            } else if name == 'r' {
                &[4, 8, 16, 19]
            } else {
                long
            },
        );
        Index { name: name.into(), group, extent, leads: name != 'b' }
    };
    let indices = INDICES[usize::from(!has_batch)..].iter().copied().map(&mut index).collect();
    let orderly = !one_in(rng, if matrix { 4 } else { 2 });
    let mut writer =
        Writer { rng, narrow, wide, indices, orderly, inputs: Vec::new(), statements: Vec::new(), is_exact: true };
    writer.body();
    let case = writer.case();
    (Drawn { case, indices: writer.indices, family, fusion: String::new() }, writer.is_exact)
}

impl Known {
    fn read(&self) -> Term {
        (format!("{}[{}]", self.name, self.axes.iter().format(", ")), self.bound)
    }

    fn declaration(&self) -> String {
        format!("{}: {}[{}]", self.name, self.element, self.axes.iter().format(", "))
    }

    fn lies_within(&self, indices: &str) -> bool {
        self.axes.iter().all(|&axis| axis == 'b' || indices.contains(axis))
    }
}

impl Writer<'_> {
    fn extent(&self, name: char) -> Option<i64> {
        self.indices.iter().find(|index| index.name.starts_with(name)).map(|index| index.extent)
    }

    /// `indices` in some order, with the batch unless there is none or it `may_lack` that.
    fn axes(&mut self, indices: &str, may_lack_batch: bool) -> Vec<char> {
        let batch = self.extent('b').filter(|_| !may_lack_batch || self.rng.bool()).map(|_| 'b');
        let mut axes = batch.into_iter().chain(indices.chars()).collect_vec();
        if !self.orderly {
            self.rng.shuffle(&mut axes);
        }
        axes
    }

    fn input(&mut self, indices: &str, element: Element) -> Known {
        let (name, axes) =
            (char::from(b'A' + self.inputs.len() as u8).into(), self.axes(indices, !self.inputs.is_empty()));
        self.inputs.push(Known { name, element, axes, bound: LARGEST_INPUT });
        self.inputs.last().unwrap().clone()
    }

    /// Adds a statement over `indices`. It has the operands' type if it `is_operand`, and sometimes otherwise.
    fn statement(&mut self, indices: &str, (value, bound): Term, is_operand: bool) -> Known {
        let is_narrow = (is_operand || one_in(self.rng, 4)) && (self.narrow != F16 || bound < 6e4);
        let (name, axes) = (format!("T{}", self.statements.len()), self.axes(indices, false));
        self.is_exact &= bound < EXACT;
        self.statements
            .push((Known { name, element: if is_narrow { self.narrow } else { self.wide }, axes, bound }, value));
        self.statements.last().unwrap().0.clone()
    }

    /// An element of `tensor`: mostly the one at its own indices, and else a neighbour, which may lie outside.
    fn read(&mut self, tensor: &Known) -> Term {
        let ((text, bound), axis) = (tensor.read(), pick(self.rng, &tensor.axes));
        let moved =
            pick(self.rng, &[format!("{axis} - 1"), format!("{axis} + 2"), format!("len({axis}) - 1 - {axis}")]);
        // The product keeps a read that can leave its tensor from standing directly under `max`.
        if one_in(self.rng, 10) { (format!("(1 * {})", text.replace(axis, &moved)), bound) } else { (text, bound) }
    }

    fn function(&mut self, (x, bound): Term) -> Term {
        let is_real = self.wide.kind() != Kind::Complex;
        match self.rng.u8(..8) {
            0 => (format!("({x} - 1)"), bound + 1.0),
            1 => (format!("(2 * {x})"), 2.0 * bound),
            2 if is_real => (format!("relu({x})"), bound),
            3 if is_real => (format!("min({x}, 2)"), bound),
            2 | 3 => (format!("conj({x})"), bound),
            4 if self.wide.kind() == Kind::Float && one_in(self.rng, 2) => {
                self.is_exact = false;
                (format!("{}({x})", pick(self.rng, &["tanh", "sigmoid"])), 1.0)
            }
            _ => (x, bound),
        }
    }

    fn combine(&mut self, (a, first): Term, (b, second): Term) -> Term {
        let is_real = self.wide.kind() != Kind::Complex;
        match self.rng.u8(..7) {
            0 | 1 if first * second < EXACT / 4.0 => (format!("({a} * {b})"), 2.0 * first * second),
            2 if is_real => (format!("max({a}, {b})"), first.max(second)),
            3 if is_real => (format!("select({a} > 0, {b}, {a})"), first.max(second)),
            4 => (format!("({a} - {b})"), first + second),
            _ => (format!("({a} + {b})"), first + second),
        }
    }

    /// A function of `term` and perhaps of other tensors within `indices`.
    fn elementwise(&mut self, mut term: Term, indices: &str) -> Term {
        for _ in 0..self.rng.u8(..3) {
            let known = self.inputs.iter().chain(self.statements.iter().map(|(tensor, _)| tensor));
            let known = self.rng.choice(known.filter(|tensor| tensor.lies_within(indices)).cloned().collect_vec());
            let other = known
                .filter(|_| !one_in(self.rng, 4))
                .unwrap_or_else(|| self.input(&indices[indices.len() - 1..], self.narrow));
            let other = self.read(&other);
            term = self.combine(term, other);
        }
        self.function(term)
    }

    /// A new operand over `indices`: an input, or sometimes a statement that computes it from one.
    fn operand(&mut self, indices: &str) -> Known {
        let mut operand = self.input(indices, self.narrow);
        while one_in(self.rng, 4) {
            let read = self.read(&operand);
            let value = self.elementwise(read, indices);
            operand = self.statement(indices, value, true);
        }
        operand
    }

    fn product(&mut self, [a, b]: [&Known; 2], over: char) -> Term {
        let ((a, first), (b, second), terms) = (a.read(), b.read(), self.extent(over).unwrap() as f64);
        match self.wide.kind() != Kind::Complex && one_in(self.rng, 12) {
            true => (format!("max[{over}]({a} + {b})"), first + second),
            false => (format!("sum[{over}]({a} * {b})"), 2.0 * first * second * terms),
        }
    }

    /// A reduction of `operand` alone along `k`, as a statement over its other indices.
    fn norm(&mut self, operand: &Known, index: &str) -> Term {
        let ((x, bound), terms) = (operand.read(), self.extent('k').unwrap() as f64);
        let value = match self.rng.u8(..4) {
            0 if self.wide.kind() != Kind::Complex => (format!("max[k]({x} - 4)"), bound + 4.0),
            1 => (format!("sum[k]({x} + 1)"), (bound + 1.0) * terms),
            _ => (format!("sum[k]({x} ^ 2)"), 2.0 * bound * bound * terms),
        };
        self.statement(index, value, false).read()
    }

    /// One more value for the result's indices, which shares something with the product of `a` and `b`.
    fn sibling(&mut self, a: &Known, b: &Known) -> Term {
        let (operands, over) = match self.rng.u8(..9) {
            0 | 1 => return self.norm(a, "m"),
            2 => return self.norm(b, "n"),
            3 => ([self.operand("mk"), b.clone()], 'k'),
            4 => ([self.input("mr", self.narrow), self.operand("nr")], 'r'),
            5 => {
                let down = self.input("rk", self.narrow);
                let low = self.product([a, &down], 'k');
                ([self.statement("mr", low, true), self.input("nr", self.narrow)], 'r')
            }
            _ => ([a.clone(), self.operand("nk")], 'k'),
        };
        let product = self.product(operands.each_ref(), over);
        self.maybe_named(product)
    }

    fn maybe_named(&mut self, term: Term) -> Term {
        if self.rng.bool() {
            return term;
        }
        let tensor = self.statement("mn", term, false);
        self.read(&tensor)
    }

    /// Some reductions of the same elements, with no product beside them.
    fn moments(&mut self) -> Term {
        let (operand, other) = (self.operand("mk"), self.operand("mk"));
        let mut term = self.norm(&operand, "m");
        for _ in 0..self.rng.u8(1..4) {
            let next = match self.rng.u8(..4) {
                0 => self.product([&operand, &other], 'k'),
                1 => self.norm(&other, "m"),
                _ => self.norm(&operand, "m"),
            };
            term = self.combine(term, next);
        }
        term
    }

    fn body(&mut self) {
        let indices = if one_in(self.rng, 6) { "m" } else { "mn" };
        let mut term = if indices == "m" {
            self.moments()
        } else if one_in(self.rng, 8) {
            self.operand("mn").read()
        } else {
            let (a, b) = (self.operand("mk"), self.operand("nk"));
            let product = self.product([&a, &b], 'k');
            let mut term = self.maybe_named(product);
            for _ in 0..pick(self.rng, &[0, 1, 1, 1, 2, 2]) {
                let sibling = self.sibling(&a, &b);
                term = self.combine(term, sibling);
            }
            term
        };
        for _ in 0..self.rng.u8(1..4) {
            let value = self.elementwise(term, indices);
            let tensor = self.statement(indices, value, false);
            term = self.read(&tensor);
        }
    }

    /// The program, in which the last statement and some others are results.
    fn case(&mut self) -> Case {
        let (rng, last) = (&mut *self.rng, self.statements.len() - 1);
        let are_results = (0..=last).map(|position| position == last || one_in(rng, 4)).collect_vec();
        let statements = || self.statements.iter().zip(&are_results);
        let results = statements().filter(|(_, is_result)| **is_result).map(|((tensor, _), _)| tensor).collect_vec();
        let lines = statements().map(|((tensor, value), is_result)| match is_result {
            true => format!("{} = {value}", tensor.read().0),
            false => format!("let {} = {value}", tensor.declaration()),
        });
        let [inputs, outputs] = [self.inputs.iter().collect_vec(), results.clone()]
            .map(|all| all.into_iter().map(Known::declaration).join(", "));
        let mut case =
            Case::new(format!("contraction f({inputs}) -> ({outputs}) {{\n    {}\n}}", lines.format("\n    ")))
                .seed(rng.u64(..));
        let tensors = self.inputs.iter().chain(results).collect_vec();
        self.indices.retain(|index| tensors.iter().any(|tensor| index.name.starts_with(&tensor.axes[..])));
        for tensor in tensors {
            let extent = |&axis: &char| self.indices.iter().find(|index| index.name.starts_with(axis)).unwrap().extent;
            let shape = tensor.axes.iter().map(extent).collect_vec();
            let is_aligned = self.orderly || rng.bool();
            let strides = if is_aligned {
                view::aligned(rng, tensor.element, &shape)
            } else {
                view::arbitrary(rng, &shape, false)
            };
            case = case.shape(&tensor.name, &shape).strides(&tensor.name, &strides);
            case = if is_aligned { case.offset(&tensor.name, 0) } else { case };
        }
        case = if one_in(rng, 8) {
            case.general()
        } else if one_in(rng, 3) {
            case.varying("m")
        } else {
            case
        };
        if self.is_exact { case } else { case.approximate() }
    }
}
