//! Random programs with lookups, segments and conditions, and integer tensors that a careless caller might pass.

use super::{aside, one_in, pick};
use crate::support::Case;
use einsmith_runtime::{Element, Number};
use fastrand::Rng;
use itertools::Itertools;

const INTEGERS: [Element; 8] =
    [Element::I32, Element::I32, Element::I32, Element::I64, Element::I64, Element::U64, Element::U32, Element::I16];

/// What an integer tensor may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hazard {
    /// Negative and huge values.
    Outside,
    Repeated,
    UnsortedEnds,
}

pub struct Drawn {
    pub case: Case,
    pub hazards: Vec<Hazard>,
}

/// A program that is being written.
struct Writer<'r> {
    rng: &'r mut Rng,
    case: Case,
    parameters: Vec<String>,
    extents: Vec<(String, i64)>,
    hazards: Vec<Hazard>,
    /// The type of the operands.
    element: &'static str,
}

/// A value outside `0..extent`, as near to it or as far as `element` goes.
fn outside(rng: &mut Rng, element: Element, extent: i64) -> Number {
    let (bits, extent) = (8 * element.bytes(), i128::from(extent));
    let [least, most] =
        if element.is_unsigned() { [0, (1 << bits) - 1] } else { [-1 << (bits - 1), (1 << (bits - 1)) - 1] };
    let values = [-1, -extent, extent, extent + 1, 1 << 31, 1 << 32, (1 << 32) + 1, 1 << 62, least, most, most - 1];
    let possible = values.into_iter().filter(|it| (least..=most).contains(it) && !(0..extent).contains(it));
    Number::Integer(pick(rng, &possible.collect_vec()))
}

impl Writer<'_> {
    fn size(&self, extent: &str) -> i64 {
        self.extents.iter().find(|(name, _)| name == extent).expect("an extent is drawn before it is used").1
    }

    fn extent(&mut self, name: &str, sizes: &[i64]) -> String {
        self.extents.push((name.to_owned(), pick(self.rng, sizes)));
        name.to_owned()
    }

    fn new_extent(&mut self, sizes: &[i64]) -> String {
        self.extent(&format!("x{}", self.extents.len()), sizes)
    }

    fn tensor(&mut self, element: &str, axes: &[&str]) -> String {
        let name = format!("T{}", self.parameters.len());
        let is_even = self.extents.iter().any(|(axis, size)| axes.last() == Some(&axis.as_str()) && size % 2 == 0);
        let mut rng = aside(self.rng, self.parameters.len());
        let element = match rng.u8(..16) {
            0 | 1 if element == self.element && is_even => pick(&mut rng, &["f4e2m1", "f4e2m1", "i4"]),
            2 if element == self.element => "f8e8m0",
            _ => element,
        };
        self.parameters.push(format!("{name}: {element}[{}]", axes.join(", ")));
        name
    }

    /// A new integer tensor along `axes`, whose values are meant to lie below `extent`.
    fn integers(&mut self, axes: &[&str], extent: i64) -> String {
        let (element, rate) = (pick(self.rng, &INTEGERS), pick(self.rng, &[0.0, 0.0, 0.0, 0.01, 0.2]));
        let (name, favourite) = (self.tensor(&element.to_string(), axes), self.rng.i64(0..extent.max(1)));
        let repeats = if one_in(self.rng, 4) { pick(self.rng, &[0.7, 1.0]) } else { 0.0 };
        self.hazards.extend(
            [(rate, Hazard::Outside), (repeats, Hazard::Repeated)].iter().filter(|it| it.0 > 0.0).map(|it| it.1),
        );
        self.case = self.case.clone().draw(&name, move |rng| match rng.f64() {
            chance if chance < rate => outside(rng, element, extent),
            chance if chance < repeats => Number::Integer(favourite.into()),
            _ => Number::Integer(rng.i64(0..extent.max(1)).into()),
        });
        if let [axis] = axes
            && one_in(self.rng, 6)
            && self.size(axis) > 1
        {
            self.case = self.case.clone().strides(&name, &[pick(self.rng, &[3, -1])]);
        }
        name
    }

    fn lookup(&mut self, axes: &[&str], extent: i64) -> String {
        format!("{}[{}]", self.integers(axes, extent), axes.join(", "))
    }

    /// A new vector along `axis` of running totals that end near the extent of `index`.
    fn ends(&mut self, axis: &str, index: &str) -> String {
        let (element, total) = (pick(self.rng, &INTEGERS), self.size(index));
        let (name, last) = (
            self.tensor(&element.to_string(), &[axis]),
            pick(self.rng, &[total, total, total, total * 3 / 4, total + 9]),
        );
        let mut ends = (0..self.size(axis)).map(|_| i128::from(self.rng.i64(0..=last))).collect_vec();
        ends.last_mut().into_iter().for_each(|end| *end = last.into());
        for place in 1..ends.len() {
            ends[place - 1] = if one_in(self.rng, 5) { ends[place] } else { ends[place - 1] };
        }
        let is_wild = one_in(self.rng, 4);
        for end in ends.iter_mut().filter(|_| is_wild) {
            if let (true, Number::Integer(value)) = (one_in(self.rng, 3), outside(self.rng, element, total)) {
                *end = value;
            }
        }
        match one_in(self.rng, 6) {
            true => self.rng.shuffle(&mut ends),
            false => ends.sort(),
        }
        self.hazards.extend(is_wild.then_some(Hazard::Outside));
        self.hazards.extend((!ends.is_sorted()).then_some(Hazard::UnsortedEnds));
        self.case = self.case.clone().fill(&name, move |at| Number::Integer(ends[at[0] as usize]));
        name
    }

    /// An axis with its subscript, which depends on `index` through an integer tensor.
    fn picked(&mut self, index: &str, sizes: &[i64]) -> [String; 2] {
        let axis = self.new_extent(sizes);
        let extent = self.size(&axis);
        let subscript = match self.rng.u8(..10) {
            0..3 => format!("segment({}, {index})", self.ends(&axis, index)),
            3 => format!("{} % len({axis})", self.lookup(&[index], 1000)),
            4 => format!("2 * {} - 1", self.lookup(&[index], extent / 2 + 1)),
            5 => {
                let inner = self.new_extent(&[1, 9]);
                format!("{}[{}]", self.integers(&[&inner], extent), self.lookup(&[index], self.size(&inner)))
            }
            _ => self.lookup(&[index], extent),
        };
        [axis, subscript]
    }

    /// The axis and the subscript of `index`, which is looked up once in so many `times`.
    fn axis(&mut self, index: &str, times: u32) -> [String; 2] {
        if one_in(self.rng, times) { self.picked(index, &[1, 7, 40]) } else { [index; 2].map(str::to_owned) }
    }

    /// A read of a new operand.
    fn read(&mut self, axes: &[[String; 2]]) -> String {
        let name = self.tensor(self.element, &axes.iter().map(|[axis, _]| axis.as_str()).collect_vec());
        let is_padded = axes.iter().any(|[axis, subscript]| axis != subscript) && one_in(self.rng, 4);
        let padding = if is_padded { pick(self.rng, &[" else 0", " else 2"]) } else { "" };
        format!("{name}[{}]{padding}", axes.iter().map(|[_, subscript]| subscript).format(", "))
    }

    /// One comparison on `j`, given the indices of the result.
    fn comparison(&mut self, outer: &[&str]) -> String {
        let (own, whole) = (pick(self.rng, outer), self.size("j"));
        match self.rng.u8(..16) {
            0..3 => format!("j < {}", self.lookup(&[own], whole + 2)),
            3 => format!("{} <= j", self.lookup(&[own], whole)),
            4 => format!("3 * j + 1 <= {} + {own}", self.lookup(&[own], 3 * whole)),
            5 => format!("j <= {own} + {}", self.rng.u8(..20)),
            6 => format!("{own} - {} < j", self.rng.u8(..20)),
            7 | 8 => format!("{} == {own}", self.lookup(&["j"], self.size(own))),
            9 | 10 => {
                format!("segment({}, j) {} {own}", self.ends(own, "j"), pick(self.rng, &["==", "==", "==", "<="]))
            }
            11 | 12 => {
                let axis = self.new_extent(&[1, 3, 6]);
                let ends = self.ends(&axis, "j");
                format!("segment({ends}, j) == segment({ends}, {own})")
            }
            13 => format!("{}[{own}, j]", self.tensor("bool", &[own, "j"])),
            14 => format!("{} != 1", self.lookup(&["j"], 3)),
            _ => format!("({} or j < 2)", self.comparison(outer)),
        }
    }

    fn condition(&mut self, outer: &[&str]) -> String {
        (0..pick(self.rng, &[1, 1, 1, 2])).map(|_| self.comparison(outer)).join(" and ")
    }

    /// `op` over `j`, with the condition as an `if` or as a `select`.
    fn reduced(&mut self, op: &str, condition: Option<String>, term: String) -> String {
        let identity = [("sum", "0"), ("max", "-inf"), ("min", "inf")].into_iter().find(|(own, _)| *own == op);
        match (condition, identity.filter(|_| one_in(self.rng, 3))) {
            (None, _) => format!("{op}[j]({term})"),
            (Some(condition), None) => format!("{op}[j if {condition}]({term})"),
            (Some(condition), Some((_, other))) => format!("{op}[j](select({condition}, {term}, {other}))"),
        }
    }

    /// Reads with no reduction.
    fn gather(&mut self) -> String {
        self.extent("m", &[0, 1, 33, 200]);
        self.extent("n", &[1, 5, 64, 72]);
        let reads = [[1, 4], [3, 3]].map(|[rows, columns]| {
            let axes = [self.axis("m", rows), self.axis("n", columns)];
            format!("f32({})", self.read(&axes))
        });
        format!("[m, n] {{\n    Y[m, n] = {}", reads[..self.rng.usize(1..=2)].join(" - "))
    }

    /// A reduction that is no matrix product.
    fn reduction(&mut self) -> String {
        self.extent("m", &[1, 6, 70, 300]);
        self.extent("n", &[1, 3, 32]);
        self.extent("j", &[0, 1, 50, 130, 600]);
        let op = pick(self.rng, &["sum", "sum", "sum", "max", "min", "mean", "logsumexp"]);
        let (axes, weights) = ([self.axis("j", 3), self.axis("n", 8)], self.rng.bool().then(|| self.axis("j", 8)));
        let weight = weights.map(|axis| format!(" * {}", self.read(&[axis]))).unwrap_or_default();
        let (term, condition) = (self.read(&axes), self.condition(&["m", "m", "m", "n"]));
        format!("[m, n] {{\n    Y[m, n] = {}", self.reduced(op, Some(condition), format!("{term}{weight}")))
    }

    /// A matrix product, whose rows may pick the other operand.
    fn product(&mut self) -> String {
        self.extent("b", &[1, 2, 3]);
        self.extent("m", &[5, 64, 100, 200]);
        self.extent("n", &[24, 32, 64, 80]);
        self.extent("j", &[33, 48, 64, 160]);
        let mut operands = ["m", "n"].map(|own| {
            let mut axes = vec![self.axis(own, 6), self.axis("j", 12)];
            self.rng.shuffle(&mut axes);
            axes
        });
        let is_picked = self.rng.bool();
        match (is_picked, one_in(self.rng, 3)) {
            (true, true) => {
                let axis = self.new_extent(&[2, 5]);
                let key = self.lookup(&["m", "b"], self.size(&axis));
                operands[1].insert(0, [axis, key]);
            }
            (true, false) => operands[1].insert(0, self.picked("m", &[1, 3, 5])),
            _ => {}
        }
        let batched = pick(self.rng, &[0..0, 0..1, 0..2]);
        operands[batched].iter_mut().for_each(|axes| axes.insert(0, ["b"; 2].map(str::to_owned)));
        let [a, b] = operands.map(|axes| self.read(&axes));
        let is_conditional = !is_picked || one_in(self.rng, 4);
        let condition = is_conditional.then(|| self.condition(&["b", "b", "m"]));
        let bias = one_in(self.rng, 4).then(|| self.picked("m", &[4]));
        let bias = bias.map(|axis| format!(" + {}", self.read(&[axis]))).unwrap_or_default();
        format!("[b, m, n] {{\n    Y[b, m, n] = {}{bias}", self.reduced("sum", condition, format!("{a} * {b}")))
    }

    /// A softmax between two products, whose keys may lie in pages.
    fn attention(&mut self) -> String {
        self.extent("b", &[1, 2, 3]);
        self.extent("m", &[1, 4, 70, 140]);
        self.extent("d", &[16, 32, 64]);
        self.extent("j", &[32, 70, 140, 256]);
        let (element, queries) = (self.element, self.tensor(self.element, &["b", "m", "d"]));
        self.case = self.case.clone().draw(&queries, |rng| f64::from(rng.i8(-2..=2)) / 8.0);
        let (axes, place) = match pick(self.rng, &[1, 1, 5, 16, 16, 64]) {
            1 => (["b", "j", "d"].map(str::to_owned), "b, j".to_owned()),
            page => {
                let (pool, listed) =
                    (self.new_extent(&[3, 20]), self.new_extent(&[(self.size("j") + page - 1) / page]));
                let (table, within) = (self.integers(&["b", &listed], self.size(&pool)), self.new_extent(&[page]));
                let length = if self.rng.bool() { page.to_string() } else { format!("len({within})") };
                ([pool, within, "d".to_owned()], format!("{table}[b, j / {length}], j % {length}"))
            }
        };
        let [keys, values] = [(); 2].map(|()| self.tensor(element, &axes.each_ref().map(String::as_str)));
        let (condition, score) =
            (self.condition(&["b", "m"]), format!("sum[d]({queries}[b, m, d] * {keys}[{place}, d])"));
        let (score, over) = match self.rng.bool() {
            true => (score, format!("j if {condition}")),
            false => (format!("select({condition}, {score}, -inf)"), "j".to_owned()),
        };
        let statements = [
            format!("let S[b, m, j] = {score}"),
            format!("let top[b, m] = max[{over}](S[b, m, j])"),
            "let P[b, m, j] = exp(S[b, m, j] - top[b, m])".to_owned(),
            format!("Y[b, m, e] = sum[{over}]({element}(P[b, m, j]) * {values}[{place}, e]) / sum[{over}](P[b, m, j])"),
        ];
        format!("[b, m, d] {{\n    {}", statements.join("\n    "))
    }
}

/// A case of the kind that `seed` gives, with narrow operands if `matrix` instructions are wanted.
pub fn draw(rng: &mut Rng, seed: u64, matrix: bool) -> Drawn {
    let element = if matrix { pick(rng, &["f16", "bf16"]) } else { pick(rng, &["f32", "f32", "f16"]) };
    let case = Case::new("").seed(rng.u64(..)).approximate();
    let mut writer = Writer { rng, case, parameters: Vec::new(), extents: Vec::new(), hazards: Vec::new(), element };
    let body = match seed % 8 {
        0 => writer.gather(),
        1 | 5 => writer.reduction(),
        3 | 7 => writer.attention(),
        _ => writer.product(),
    };
    // An index that subscripts no axis takes the extent of its name.
    for (name, _) in writer.extents.clone().iter().filter(|(name, _)| !name.starts_with('x')) {
        writer.tensor("u8", &[name]);
    }
    let Writer { rng, case, parameters, extents, hazards, .. } = writer;
    let source = format!("contraction drawn({}) -> Y: f32{body}\n}}", parameters.join(", "));
    let sizes = extents.iter().map(|(name, size)| (name.as_str(), *size)).collect_vec();
    let case = case.source(source).sizes(&sizes);
    Drawn { case: if one_in(rng, 3) { case.general() } else { case }, hazards }
}
