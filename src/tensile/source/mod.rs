//! A group as a contraction in einsmith's language, and its sizes as calls of that contraction.

mod activation;
mod lite;

use super::config::Group;
use super::globals::Globals;
use super::problem::{Operand, ProblemType, letter};
use super::sizes::{Size, TENSORS};
use einsmith_compiler::program::problem::{NamedProblem, Scalar};
use einsmith_runtime::{Kind, Number, Order, Signature};
use itertools::Itertools;
pub use lite::{Axis, DEPTHS, ENDS, Lite, ROW_DEPTHS};

/// The index that walks the four bytes of a `4xi8`.
pub const PACKED_INDEX: &str = "b";
/// The parts of a padded subscript, in the order of [`Window::terms`].
const WINDOW_TERMS: [&str; 3] = ["stride", "dilation", "pad"];

/// The one axis that the two indices of a padding walk, at one size. Outside it the language reads 0.
struct Window {
    extent: i64,
    stride: i64,
    /// The steps of the free and of the summed index along the axis, and how far before it they start.
    terms: [i64; 3],
}

impl Window {
    fn of(operand: &Operand, tensor: usize, padding: usize, size: &Size) -> Window {
        let (pair, [start, end]) = (operand.padding[padding], size.padding[tensor][padding]);
        let [free, summed] = [pair.free, pair.summed].map(|index| size.strides[tensor][operand.position(index)]);
        let reach = size.extents[pair.free]
            .saturating_mul(free)
            .saturating_add((size.extents[pair.summed] - 1).saturating_mul(summed));
        let length = reach.saturating_sub(start).saturating_sub(end).max(0);
        let stride = [free, summed, start, length].into_iter().fold(0, num_integer::gcd).max(1);
        Window { extent: length / stride, stride, terms: [free, summed, start].map(|elements| elements / stride) }
    }
}

/// An axis of a tensor in the source.
#[derive(Clone, Copy)]
enum SourceAxis {
    Packed,
    /// The index at this position of Tensile's tensor.
    Plain(usize),
    /// The [`Window`] of this padding.
    Padded(usize),
}

/// Writes the source of one group.
pub struct Translation<'a> {
    problem: &'a ProblemType,
    lite: Option<Lite<'a>>,
    /// For each padding of A and B, the [`Window::terms`] that all sizes share. The others are scalar parameters.
    constants: [Vec<[Option<i64>; 3]>; 2],
}

impl<'a> Translation<'a> {
    /// `calls` are the sizes of the group that will be run.
    pub fn new(group: &'a Group, calls: &[Size]) -> Translation<'a> {
        let problem = &*group.problem;
        let shared = |tensor: usize, padding: usize| {
            let windows =
                || group.sizes.iter(problem).map(|size| Window::of(&problem.operands[tensor], tensor, padding, &size));
            [0, 1, 2].map(|term| windows().map(|window| window.terms[term]).all_equal_value().ok())
        };
        let constants =
            [0, 1].map(|tensor| (0..problem.operands[tensor].padding.len()).map(|at| shared(tensor, at)).collect());
        Translation { problem, lite: Lite::of(problem, calls), constants }
    }

    /// The contraction called `name`, with `blocks` after its statements.
    pub fn contraction(&self, name: &str, blocks: &[String]) -> String {
        let [signature, body] = self.lite.map_or_else(|| self.parts(), |it| [it.signature(), it.body()]);
        // Tensile's kernels take the matrix instructions as they are built.
        let precision = if self.problem.tf32 { "tf32, fast" } else { "fast" };
        format!("contraction {name}{signature} {{\nprecision {precision}\n{body}\n\n{}\n}}\n", blocks.join("\n"))
    }

    /// The signature and the statement of one of Tensile's own problems.
    fn parts(&self) -> [String; 2] {
        let problem = self.problem;
        let scalar = |name| format!("{name}: {}", problem.compute.element());
        let mut parameters = vec![scalar("alpha"), self.declaration(0), self.declaration(1)];
        let summed = problem.summed().map(letter).chain((problem.data.packed > 1).then_some(PACKED_INDEX)).join(", ");
        let mut value = format!("alpha * sum[{summed}]({} * {})", self.read(0), self.read(1));
        if problem.use_beta {
            parameters.extend([scalar("beta"), self.declaration(2)]);
            value += &format!(" + beta * {}", self.read(2));
        }
        parameters.extend(self.variable_terms().map(|(tensor, at, term)| self.term_name(tensor, at, term) + ": i64"));
        parameters.extend(self.hidden_indices().map(|index| format!("size_{}: i64", letter(index))));
        let clauses = self.hidden_indices().map(|index| format!("{0} = size_{0}", letter(index))).join(", ");
        let clauses = if clauses.is_empty() { clauses } else { format!(" where {clauses}") };
        let (parameters, result) = (parameters.join(", "), self.declaration(3));
        [format!("({parameters}) -> {result}{clauses}"), format!("{} = {value}", self.read(3))]
    }

    /// The extents, scalars and strides of a call. Strides that the declaration implies are left out.
    pub fn call(&self, size: &Size, globals: &Globals) -> NamedProblem {
        let problem = self.problem;
        if let Some(lite) = self.lite {
            return lite.call(size, globals);
        }
        let window = |tensor: usize, at| Window::of(&problem.operands[tensor], tensor, at, size);
        let shown = (0..problem.index_count).filter(|index| !self.hidden_indices().contains(index));
        let mut extents = shown.map(|index| (letter(index).to_string(), size.extents[index])).collect_vec();
        let mut scalars = vec![("alpha".to_string(), globals.scalar(problem, 0))];
        scalars.extend(problem.use_beta.then(|| ("beta".into(), globals.scalar(problem, 1))));
        let integer = |value: i64| Number::Integer(value.into());
        for (tensor, at, term) in self.variable_terms() {
            scalars.push((self.term_name(tensor, at, term), integer(window(tensor, at).terms[term])));
        }
        scalars.extend(self.hidden_indices().map(|i| (format!("size_{}", letter(i)), integer(size.extents[i]))));
        let mut strides = Vec::new();
        for (tensor, indices) in
            problem.tensor_indices().iter().enumerate().filter(|(t, _)| *t != 2 || problem.use_beta)
        {
            let unit = if tensor < 2 { problem.data.packed } else { 1 };
            let mut measure = |axis: SourceAxis| match axis {
                SourceAxis::Packed => (unit, 1),
                SourceAxis::Plain(at) => (size.extents[indices[at]], size.strides[tensor][at].saturating_mul(unit)),
                SourceAxis::Padded(at) => {
                    let window = window(tensor, at);
                    extents.push((self.extent_name(tensor, axis), window.extent));
                    (window.extent, window.stride.saturating_mul(unit))
                }
            };
            let (shape, steps): (Vec<_>, Vec<_>) = self.axes(tensor).into_iter().map(&mut measure).unzip();
            strides.extend((steps != Order::ColumnMajor.strides(&shape)).then(|| (TENSORS[tensor].into(), steps)));
        }
        let scalars = scalars.into_iter().map(|(name, value)| (name, Scalar(value))).collect();
        NamedProblem { sizes: extents.into_iter().collect(), scalars, strides: strides.into_iter().collect() }
    }

    fn axes(&self, tensor: usize) -> Vec<SourceAxis> {
        let Some(operand) = self.problem.operands.get(tensor) else {
            return (0..self.problem.result_rank).map(SourceAxis::Plain).collect();
        };
        let axis = |(position, &index): (usize, &usize)| match operand.padding.iter().position(|pad| pad.free == index)
        {
            Some(at) => Some(SourceAxis::Padded(at)),
            None => operand.padding.iter().all(|pad| pad.summed != index).then_some(SourceAxis::Plain(position)),
        };
        let packed = (self.problem.data.packed > 1).then_some(SourceAxis::Packed);
        packed.into_iter().chain(operand.indices.iter().enumerate().filter_map(axis)).collect()
    }

    fn extent_name(&self, tensor: usize, axis: SourceAxis) -> String {
        match axis {
            SourceAxis::Packed => self.problem.data.packed.to_string(),
            SourceAxis::Plain(position) => letter(self.problem.tensor_indices()[tensor][position]).into(),
            SourceAxis::Padded(at) => {
                format!("{}_{}", letter(self.problem.operands[tensor].padding[at].free), TENSORS[tensor])
            }
        }
    }

    fn declaration(&self, tensor: usize) -> String {
        let element = self.problem.data.elements.get(tensor).copied().unwrap_or(self.problem.dest.element());
        let shape = self.axes(tensor).into_iter().map(|axis| self.extent_name(tensor, axis)).join(", ");
        format!("{}: {element}[{shape}] column_major", TENSORS[tensor])
    }

    fn read(&self, tensor: usize) -> String {
        let subscripts = self.axes(tensor).into_iter().map(|axis| self.subscript(tensor, axis)).join(", ");
        let element = format!("{}[{subscripts}]", TENSORS[tensor]);
        let is_complex = self.problem.data.element().kind() == Kind::Complex;
        let conjugate = is_complex && self.problem.operands.get(tensor).is_some_and(|operand| operand.conjugate);
        if conjugate { format!("conj({element})") } else { element }
    }

    fn subscript(&self, tensor: usize, axis: SourceAxis) -> String {
        let is_mirrored = |index| self.problem.operands.get(tensor).is_some_and(|it| it.mirrored.contains(&index));
        let coordinate = |index| match letter(index) {
            name if is_mirrored(index) => format!("len({name}) - 1 - {name}"),
            name => name.into(),
        };
        let at = match axis {
            SourceAxis::Packed => return PACKED_INDEX.into(),
            SourceAxis::Plain(position) => return coordinate(self.problem.tensor_indices()[tensor][position]),
            SourceAxis::Padded(at) => at,
        };
        let (pair, constants) = (self.problem.operands[tensor].padding[at], self.constants[tensor][at]);
        let term = |term: usize| constants[term].map_or_else(|| self.term_name(tensor, at, term), |n| n.to_string());
        let scaled = |step: usize, index| match constants[step] {
            Some(1) => coordinate(index),
            _ if is_mirrored(index) => format!("{} * ({})", term(step), coordinate(index)),
            _ => format!("{} * {}", term(step), coordinate(index)),
        };
        format!("{} + {} - {}", scaled(0, pair.free), scaled(1, pair.summed), term(2))
    }

    /// The terms of windows that differ between sizes, each as its tensor, its padding and its place in the window.
    fn variable_terms(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let windows = (0..2).flat_map(|tensor| self.constants[tensor].iter().enumerate().map(move |it| (tensor, it)));
        windows.flat_map(|(tensor, (at, terms))| {
            terms.iter().positions(Option::is_none).map(move |term| (tensor, at, term))
        })
    }

    fn term_name(&self, tensor: usize, padding: usize, term: usize) -> String {
        format!("{}_{}", WINDOW_TERMS[term], self.extent_name(tensor, SourceAxis::Padded(padding)))
    }

    /// The summed indices that both operands pad, so that no axis gives their extent.
    fn hidden_indices(&self) -> impl Iterator<Item = usize> {
        let is_padded = |operand: &Operand, index| operand.padding.iter().any(|pad| pad.summed == index);
        self.problem.summed().filter(move |&index| self.problem.operands.iter().all(|it| is_padded(it, index)))
    }
}

/// A call as a `sizes` block. Scalars of 1 are left out, that being their default.
pub fn sizes_block(call: &NamedProblem, signature: &Signature, problem: &ProblemType) -> String {
    // Tensile's indices come first, in the order of their letters. All else is in the order of declaration.
    let extents = call.sizes.iter().sorted_by_key(|(name, _)| signature.extent(name).filter(|_| name.len() > 1));
    let extents = extents.map(|(name, extent)| format!("{name} = {extent}"));
    let scalars = call.scalars.iter().sorted_by_key(|(name, _)| signature.parameter(name));
    let scalars = scalars.filter(|(_, Scalar(value))| (value.real(), value.imaginary()) != (1.0, 0.0));
    let scalars = scalars.map(|(name, Scalar(value))| match *value {
        Number::Complex(real, 0.0) => format!("{name} = {}", Number::Float(real)),
        value => format!("{name} = {value}"),
    });
    let strides = call.strides.iter().map(|(name, strides)| format!("strides {name} = {strides:?}"));
    let fills = Lite::of(problem, &[]).into_iter().flat_map(|lite| lite.fills());
    format!("sizes {{ {} }}", extents.chain(scalars).chain(strides).chain(fills).join(", "))
}
