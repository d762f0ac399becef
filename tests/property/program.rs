//! Random contractions as source text, with hard data or with data on which their arithmetic is exact.

use super::data::Hardship;
use super::shape::Group::{Batch, Broadcast, Columns, Folded, Reduced, Rows};
use super::shape::{self, Group, Index};
use super::{aside, one_in, pick, view};
use crate::support::Case;
use einsmith_compiler::target::{Family, Target};
use einsmith_runtime::Element::{self, Bool, C64, C128, F32, F64, I32};
use einsmith_runtime::Kind;
use fastrand::Rng;
use itertools::Itertools;

/// The most multiply-adds in a case, which the reference evaluator's time follows.
const SCALAR_VOLUME: i64 = 60_000;
const MATRIX_VOLUME: i64 = 700_000;
/// The axes of the first operand, of the second and of the result.
const AXES: [&[Group]; 3] =
    [&[Rows, Reduced, Batch, Folded], &[Columns, Reduced, Batch], &[Rows, Columns, Batch, Broadcast]];

/// A case, and what a schedule for it can name.
pub struct Drawn {
    pub case: Case,
    pub indices: Vec<Index>,
    /// The family of matrix instructions that it is meant for.
    pub family: Option<Family>,
    /// The item that says what its main kernel fuses, if that is not left to the compiler.
    pub fusion: String,
}

/// A tensor or scalar of the signature.
struct Parameter {
    name: &'static str,
    element: Element,
    /// The name and value of each axis's extent; `None` for a scalar.
    axes: Option<Vec<(String, i64)>>,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    indices: &'a [Index],
    /// Whether the body must stay a product of two operands that a matrix instruction can take.
    matrix: bool,
    /// Whether the tensors are laid out for the fastest copies.
    orderly: bool,
    parameters: Vec<Parameter>,
    statements: Vec<String>,
    case: Case,
}

/// A random case. If `matrix` is asked for, it suits one of the target's matrix instructions, where there is any.
pub fn draw(rng: &mut Rng, target: &Target, matrix: bool, hardship: Option<Hardship>) -> Drawn {
    let families = target.mma.iter().map(|atom| atom.family).dedup().collect_vec();
    let family = families.get(usize::from(families.len() > 1 && one_in(rng, 3))).copied().filter(|_| matrix);
    let atoms = target.mma.iter().filter(|atom| Some(atom.family) == family);
    let kinds = atoms.map(|atom| ([atom.a.element, atom.b.element], atom.tf32)).unique().collect_vec();
    // Of the many pairs of narrow types, none is as important as the 16-bit and 64-bit ones.
    let usual = kinds.iter().copied().filter(|([a, _], _)| matches!(a.bytes(), 2 | 8)).collect_vec();
    let pool = if rng.bool() && hardship.is_none() { &usual } else { &kinds };
    let (mut inputs, tf32) = rng.choice(pool).copied().unwrap_or_else(|| (any_inputs(rng), one_in(rng, 10)));
    if inputs[0] == F64 && matrix && one_in(rng, 3) {
        inputs = pick(rng, &[[C128; 2], [C64; 2], [C128, F64]]);
    }
    let mut indices = shape::draw(rng, matrix, if matrix { MATRIX_VOLUME } else { SCALAR_VOLUME });
    if hardship == Some(Hardship::LongSum) {
        shape::lengthen(rng, &mut indices, matrix);
    }
    let (orderly, case) = (if matrix { !one_in(rng, 4) } else { one_in(rng, 4) }, Case::default().seed(rng.u64(..)));
    let writer =
        Writer { rng, indices: &indices, matrix, orderly, parameters: Vec::new(), statements: Vec::new(), case };
    let case = writer.contraction(inputs, tf32);
    let harden = |case: Case, (hardship, side): (Hardship, usize)| {
        case.draw(["A", "B"][side], move |rng| hardship.draw(rng, inputs[side], side)).approximate()
    };
    Drawn {
        case: hardship.into_iter().cartesian_product(0..2).fold(case, harden),
        indices,
        family,
        fusion: String::new(),
    }
}

fn any_inputs(rng: &mut Rng) -> [Element; 2] {
    let first = if one_in(rng, 3) {
        pick(rng, &[F32, F64, Element::F16, Element::BF16])
    } else {
        pick(rng, &Element::UNPACKED)
    };
    [first, if one_in(rng, 4) { pick(rng, &Element::UNPACKED) } else { first }]
}

fn subscripted(name: &str, axes: &[&Index]) -> String {
    format!("{name}[{}]", axes.iter().map(|index| &index.name).format(", "))
}

impl<'a> Writer<'a> {
    fn update(&mut self, change: impl FnOnce(Case) -> Case) {
        self.case = change(std::mem::take(&mut self.case));
    }

    fn axes(&mut self, groups: &[Group]) -> Vec<&'a Index> {
        shape::axes(self.rng, self.indices, groups, self.orderly)
    }

    /// Declares a tensor over `axes`, and gives its element.
    fn tensor(&mut self, name: &'static str, element: Element, axes: &[&Index]) -> String {
        let extents = axes.iter().map(|index| (index.name.clone(), index.extent)).collect();
        self.parameters.push(Parameter { name, element, axes: Some(extents) });
        subscripted(name, axes)
    }

    /// As [`Writer::tensor`], over some of the indices of `groups`.
    fn partial_tensor(&mut self, name: &'static str, element: Element, groups: &[Group]) -> String {
        let mut axes = self.axes(groups);
        axes.retain(|_| self.rng.bool());
        self.tensor(name, element, &axes)
    }

    fn scalar(&mut self, name: &'static str, element: Element, values: &[i64]) -> &'static str {
        let value = pick(self.rng, values);
        self.parameters.push(Parameter { name, element, axes: None });
        self.update(|case| case.scalar(name, if element.is_unsigned() { value.abs() } else { value }));
        name
    }

    /// Declares an operand, sometimes with an affine subscript or a diagonal, and gives its element.
    fn operand(&mut self, side: usize, element: Element) -> String {
        let (name, axes) = (["A", "B"][side], self.axes(AXES[side]));
        let plain = self.tensor(name, element, &axes);
        if !axes.is_empty() && one_in(self.rng, 8) {
            return self.slice(side, &axes);
        }
        if axes.is_empty() || !one_in(self.rng, 5) {
            return plain;
        }
        let mut subscripts = axes.iter().map(|index| index.name.clone()).collect_vec();
        let (axis, other) = (self.rng.usize(..axes.len()), pick(self.rng, &axes));
        // The axis grows by the other's extent, which must not square the size of the tensor.
        let other = if other.extent > 1000 { axes[axis] } else { other };
        let (i, j, extent, shift) = (&axes[axis].name, &other.name, axes[axis].extent, self.rng.i64(0..10));
        let (subscript, reach) = match self.rng.u8(..9) {
            0 | 1 => (format!("{i} + {j} - 1"), extent + other.extent),
            2 => (format!("2 * {i} + 3 * {j} - {shift}"), 2 * extent + 3 * other.extent),
            3 => (format!("{i} - {shift}"), extent),
            4 => (format!("len({i}) - 1 - {i}"), extent),
            5 => (format!("({i} - {shift}) / {}", pick(self.rng, &[2, 3, 8])), extent / 2 + 1),
            6 => (format!("({i} + {j}) % 5"), 5),
            7 => (format!("{i} + {}", self.scalar(["u", "v"][side], I32, &[-2, 0, 1, 8])), extent),
            _ => (String::new(), 0),
        };
        let declared =
            self.parameters.iter_mut().find(|parameter| parameter.name == name).unwrap().axes.as_mut().unwrap();
        if !subscript.is_empty() {
            declared[axis] = (["h", "w"][side].to_owned(), (reach - self.rng.i64(0..4)).max(0));
            subscripts[axis] = subscript;
        } else if extent <= 32 {
            declared.insert(0, declared[axis].clone());
            subscripts.insert(0, i.clone());
        }
        let outside = if element != Bool && one_in(self.rng, 3) { " else 2" } else { "" };
        format!("{name}[{}]{outside}", subscripts.join(", "))
    }

    /// Lengthens one axis of an operand, and gives the element of a slice that has the `axes` that it had.
    fn slice(&mut self, side: usize, axes: &[&Index]) -> String {
        let (name, axis) = (["A", "B"][side], self.rng.usize(..axes.len()));
        let (start, step) = (pick(self.rng, &[0, 1, 8, 16]), if one_in(self.rng, 4) { 2 } else { 1 });
        let end = start + step * axes[axis].extent;
        let declared = self.parameters.iter_mut().find(|parameter| parameter.name == name).unwrap();
        declared.axes.as_mut().unwrap()[axis] = (["h", "w"][side].to_owned(), end + pick(self.rng, &[0, 3, 8]));
        let ranges = (0..axes.len()).map(|own| if own == axis { format!("{start}:{end}:{step}") } else { ":".into() });
        self.statements.push(format!("let {name}_part = {name}[{}]", ranges.format(", ")));
        subscripted(&format!("{name}_part"), axes)
    }

    /// An operand, sometimes under a function that keeps its type.
    fn factor(&mut self, side: usize, element: Element) -> String {
        let operand = self.operand(side, element);
        match (element.kind(), self.rng.u8(..24)) {
            (Kind::Complex, 0..8) => format!("conj({operand})"),
            (Kind::Bool, 0..6) => format!("(not {operand})"),
            (Kind::Bool | Kind::Complex, _) => operand,
            (_, 0) => format!("{element}({operand} + 1)"),
            (_, 1) => format!("{element}(relu({operand}))"),
            (_, 2) => format!("{element}({operand} * {})", self.partial_tensor(["P", "Q"][side], element, AXES[side])),
            (_, 5) => {
                format!("{element}({}({}({operand})))", pick(self.rng, &["u8", "i8"]), pick(self.rng, &["f32", "i32"]))
            }
            (_, 6) => format!("{element}({}({operand}))", pick(self.rng, &["sign", "ceil"])),
            (Kind::Integer, 7..12) => {
                let (operator, by) = (pick(self.rng, &["//", "%", "&", "|", "<<", ">>"]), self.rng.u8(..4));
                format!("{element}(({operand}) {operator} {by})")
            }
            (_, 3) if !self.matrix => format!("{operand} ^ 2"),
            // An unsigned difference would wrap, and a float sum of such values is not exact.
            (_, 4) if !self.matrix && element.is_unsigned() => format!("{element}(abs(i32({operand}) - 2))"),
            (_, 4) if !self.matrix => format!("abs({operand} - 2)"),
            _ => operand,
        }
    }

    /// Replaces the operands' data, since small integers would give every maximum and conjunction the same value.
    fn redraw(&mut self, element: impl Fn(&mut Rng) -> i64 + Copy + Send + Sync + 'static) {
        self.update(|case| case.draw("A", element).draw("B", element));
    }

    /// The reduction, and the family of its type.
    fn reduction(&mut self, inputs: [Element; 2]) -> (String, Kind) {
        let [a, b] = [0, 1].map(|side| self.factor(side, inputs[side]));
        let reduced = self.indices.iter().filter(|index| index.is_reduced()).collect_vec();
        let over = |operation: &str, body: String| match reduced.as_slice() {
            [] => format!("({body})"),
            axes => format!("{}({body})", subscripted(operation, axes)),
        };
        let kind = inputs[0].kind().max(inputs[1].kind()).max(Kind::Integer);
        let length = reduced.iter().map(|index| index.extent).product::<i64>();
        let rarity = 2 + (length as f64).sqrt() as u32;
        let sign = if inputs.iter().any(|input| input.is_unsigned()) { 1 } else { pick(self.rng, &[1, -1]) };
        let is_ordered = kind != Kind::Complex;
        match if self.matrix { u8::MAX } else { self.rng.u8(..20) } {
            0..3 if is_ordered => {
                self.redraw(move |rng| sign * rng.i64(1..11));
                (over(pick(self.rng, &["min", "max"]), format!("{a} {} {b}", pick(self.rng, &["+", "*", "-"]))), kind)
            }
            3 if is_ordered => (over("sum", format!("abs({a} - {b})")), kind),
            4 => (over("sum", format!("({a} - {b}) ^ 2")), kind),
            5 | 6 => {
                self.redraw(move |rng| one_in(rng, rarity).into());
                let [a, b] =
                    [(a, inputs[0]), (b, inputs[1])].map(|(x, of)| if of == Bool { x } else { format!("{x} != 0") });
                let (operation, body) =
                    pick(self.rng, &[("any", format!("{a} and {b}")), ("all", format!("not ({a} and {b})"))]);
                (over(operation, body), Kind::Bool)
            }
            7 | 8 => {
                let third = self.partial_tensor("W", inputs[0], &[Rows, Columns, Reduced, Batch]);
                (over("sum", format!("{a} * {b} * {third}")), kind)
            }
            9 => {
                let axes = self.axes(AXES[0]);
                self.statements.push(format!("let {} = {a} + 2", subscripted("T", &axes)));
                (over("sum", format!("{} * {b}", subscripted("T", &axes))), kind)
            }
            10 => (format!("({} - {})", over("sum", format!("{a} * {b}")), over("sum", a)), kind),
            11 if is_ordered && reduced.len() > 1 => {
                let (outer, inner) = reduced.split_at(1);
                (format!("{}({}({a} * {b}))", subscripted("max", outer), subscripted("sum", inner)), kind)
            }
            15 => (over("sum", format!("({a} * {b} + {})", self.tensor("S", inputs[0], &[]))), kind),
            12..15 => (over(if is_ordered && self.rng.bool() { "max" } else { "sum" }, format!("{a} + 0")), kind),
            16 => {
                let third = self.partial_tensor("W", inputs[0], &[Rows, Columns, Reduced, Batch]);
                let term =
                    if self.rng.bool() { format!("({a} * {b}) * {third}") } else { format!("{a} * ({b} * {third})") };
                (over("sum", term), kind)
            }
            17 if is_ordered && !reduced.is_empty() => self.further_reduction(&reduced, format!("{a} * {b}"), kind),
            _ => (over("sum", format!("{a} * {b}")), kind),
        }
    }

    /// One of the rarer reductions of `term`, which is of the family `kind`, and the family of its own type.
    fn further_reduction(&mut self, reduced: &[&Index], term: String, kind: Kind) -> (String, Kind) {
        match pick(self.rng, &["prod", "mean", "logsumexp", "argmax", "argmin"]) {
            "prod" => (format!("{}(select({term} > 0, -1, 1))", subscripted("prod", reduced)), Kind::Integer),
            name @ ("mean" | "logsumexp") => {
                self.update(Case::approximate);
                (format!("{}({term})", subscripted(name, reduced)), kind.max(Kind::Float))
            }
            name => {
                let (outer, inner) = reduced.split_at(1);
                (format!("{}({}({term}))", subscripted(name, outer), subscripted("sum", inner)), Kind::Integer)
            }
        }
    }

    /// `value` with what usually follows a product. `axes` and `element` are the result's.
    fn epilogue(&mut self, mut value: String, kind: Kind, element: Element, axes: &[&Index]) -> String {
        let side = match kind {
            Kind::Float | Kind::Complex => pick(self.rng, &[F32, if element == Bool { F32 } else { element.real() }]),
            Kind::Integer | Kind::Bool => I32,
        };
        if one_in(self.rng, 4) {
            value = format!("{} * {value}", self.scalar("alpha", side, &[0, 1, 2, -1, 3]));
        }
        if one_in(self.rng, 5) {
            value = format!("{value} + {}", self.partial_tensor("bias", side, AXES[2]));
        }
        if one_in(self.rng, 4) {
            value =
                format!("{value} + {} * {}", self.scalar("beta", side, &[0, 1, -2]), self.tensor("C", element, axes));
        }
        match self.rng.u8(..16) {
            0 if kind.max(element.kind()) != Kind::Complex => format!("relu({value})"),
            1 if !axes.is_empty() => {
                format!("select({} <= {} + 3, {value}, 7)", pick(self.rng, axes).name, pick(self.rng, axes).name)
            }
            2 if kind == Kind::Float && element.kind() == Kind::Float => {
                self.update(Case::approximate);
                format!("{}(({value}) / 16)", pick(self.rng, &["gelu", "tanh", "silu", "erf", "sigmoid", "sin", "cos"]))
            }
            3 if kind == Kind::Float && element.kind() == Kind::Float => {
                self.update(Case::approximate);
                pick(self.rng, &["log1p(X)", "expm1(-X)", "rsqrt(X)", "pow(X, 0.7)"])
                    .replace('X', &format!("(abs({value}) + 1)"))
            }
            _ => value,
        }
    }

    fn result_type(&mut self, kind: Kind, input: Element) -> Element {
        // A wider result widens the whole statement, which a matrix instruction cannot follow.
        let fits = |element: &Element| element.real().bytes() <= input.real().bytes().max(4) || !self.matrix;
        let alike = Element::UNPACKED.into_iter().filter(|element| element.kind() == kind).filter(fits).collect_vec();
        match self.rng.u8(..10) {
            0..4 if input.kind() == kind => input,
            4 if kind != Kind::Complex && !self.matrix => pick(self.rng, &Element::UNPACKED),
            5 | 6 if kind != Kind::Complex => {
                if kind == Kind::Integer && self.rng.bool() {
                    I32
                } else {
                    F32
                }
            }
            _ => pick(self.rng, &alike),
        }
    }

    /// Sometimes gives a real operand a 4-bit type, which the body can take for its own.
    fn pack(&mut self, rng: &mut Rng, Parameter { name, element, axes }: &mut Parameter) {
        let is_even = axes.iter().flatten().last().is_some_and(|(_, extent)| extent % 2 == 0);
        let types: &[Element] = match element.kind() {
            Kind::Integer if element.is_unsigned() => &[Element::U4],
            Kind::Integer => &[Element::I4],
            Kind::Float => &[Element::F4E2M1, Element::F4E2M1, Element::I4, Element::U4],
            Kind::Bool | Kind::Complex => return,
        };
        if ["A", "B"].contains(name) && is_even && one_in(rng, 6) {
            *element = pick(rng, types);
            self.update(|case| case.draw(name, |rng| rng.u8(..)).approximate());
        }
    }

    /// Gives a tensor a view, and returns its declaration.
    fn declare(&mut self, parameter: &Parameter, is_written: bool) -> String {
        let Parameter { name, element, axes } = parameter;
        let Some(axes) = axes else { return format!("{name}: {element}") };
        let mut shape = axes.iter().map(|(_, extent)| *extent).collect_vec();
        shape.last_mut().into_iter().for_each(|last| *last /= if element.is_packed() { 2 } else { 1 });
        let strides = match self.orderly {
            true => Some(view::aligned(self.rng, *element, &shape)),
            false => self.rng.bool().then(|| view::arbitrary(self.rng, &shape, !is_written)),
        };
        let offset = (!self.orderly && one_in(self.rng, 4)).then(|| self.rng.i64(1..9));
        self.update(|case| strides.iter().fold(case, |case, strides| case.strides(name, strides)));
        self.update(|case| offset.iter().fold(case, |case, offset| case.offset(name, *offset)));
        let order = if one_in(self.rng, 5) { " column_major" } else { "" };
        format!("{name}: {element}[{}]{order}", axes.iter().map(|(extent, _)| extent).format(", "))
    }

    fn contraction(mut self, inputs: [Element; 2], tf32: bool) -> Case {
        self.statements.extend(tf32.then(|| "precision tf32".to_owned()));
        let (value, kind) = self.reduction(inputs);
        let (element, axes) = (self.result_type(kind, inputs[0]), self.axes(AXES[2]));
        let is_plain = kind == Kind::Bool || one_in(self.rng, 3);
        let value = if is_plain { value } else { self.epilogue(value, kind, element, &axes) };
        let result = self.tensor("D", element, &axes);
        self.statements.push(format!("{result} = {value}"));

        let mut parameters = std::mem::take(&mut self.parameters);
        let body = self.statements.join("\n    ");
        parameters.retain(|parameter| parameter.axes.is_none() || body.contains(&format!("{}[", parameter.name)));
        let mut rng = aside(self.rng, 0);
        parameters.iter_mut().for_each(|parameter| self.pack(&mut rng, parameter));
        if parameters.iter().any(|parameter| !parameter.element.has_zero()) {
            // In place of 0 it has 2^-127, beside which no sum is exact.
            self.update(Case::approximate);
        }
        let in_place = parameters.iter().any(|parameter| parameter.name == "C") && self.rng.bool();
        let is_written = |parameter: &Parameter| parameter.name == "D" || (in_place && parameter.name == "C");
        let mut declared =
            parameters.iter().map(|parameter| self.declare(parameter, is_written(parameter))).collect_vec();
        let result = declared.pop().unwrap();

        let named = parameters.iter().flat_map(|parameter| parameter.axes.iter().flatten()).unique().collect_vec();
        let unnamed = self.indices.iter().filter(|index| named.iter().all(|(name, _)| *name != index.name));
        let fixed = unnamed.map(|index| format!("{} = {}", index.name, index.extent)).join(", ");
        let fixed = if fixed.is_empty() { fixed } else { format!(" where {fixed}") };
        let source = format!("contraction f({}) -> {result}{fixed} {{\n    {body}\n}}", declared.join(", "));
        let sizes = named.iter().map(|(name, extent)| (name.as_str(), *extent)).collect_vec();
        let case = self.case.source(source).sizes(&sizes);
        let case = if in_place { case.in_place("C") } else { case };
        match self.rng.u8(..if self.orderly { 12 } else { 6 }) {
            0 => case.general(),
            1 | 2 => sizes.iter().filter(|_| self.rng.bool()).fold(case, |case, (name, _)| case.varying(name)),
            _ => case,
        }
    }
}
