//! Random programs whose reductions read each other: scores, what is done to them, and what sums them up.

use super::{one_in, pick, view};
use crate::support::Case;
use einsmith_runtime::Element::{self, BF16, F16, F32, F64, I8, I32};
use fastrand::Rng;
use itertools::Itertools;

/// A tensor's name, its type and its axes.
type Declared = (String, Element, String);

struct Writer<'a> {
    rng: &'a mut Rng,
    /// The type of the operands of products, and that of their sums.
    narrow: Element,
    wide: Element,
    /// The rows, which every statement has: a batch or none, and one or two more.
    batch: &'static str,
    rows: &'static str,
    is_orderly: bool,
    inputs: Vec<Declared>,
    results: Vec<Declared>,
    lines: Vec<String>,
}

/// A random program with its sizes and views. A `matrix` one has types and sizes that suit a matrix instruction.
pub fn draw(rng: &mut Rng, matrix: bool) -> Case {
    let narrow = if matrix { pick(rng, &[F16, BF16, BF16, BF16, F64]) } else { pick(rng, &[F32, F32, F64, BF16, I8]) };
    let wide = match narrow {
        I8 => I32,
        F64 => F64,
        _ => F32,
    };
    let (batch, rows, is_orderly) = (pick(rng, &["", "", "b"]), pick(rng, &["i", "i", "i", "gi"]), !one_in(rng, 4));
    let mut writer =
        Writer { rng, narrow, wide, batch, rows, is_orderly, inputs: vec![], results: vec![], lines: vec![] };
    match writer.rng.u8(..8) {
        0 => writer.permuted_products(),
        _ if wide == I32 => writer.two_products(),
        1 => writer.two_products(),
        2 => writer.moments(),
        _ => writer.normalised(),
    }
    writer.case(matrix)
}

fn listed(axes: &str) -> String {
    axes.chars().join(", ")
}

impl Writer<'_> {
    /// The batch, the rows and `more`.
    fn with_rows(&self, more: &str) -> String {
        format!("{}{}{more}", self.batch, self.rows)
    }

    /// An element of a new input.
    fn input(&mut self, axes: &str, element: Element) -> String {
        let (name, mut axes) = (char::from(b'A' + self.inputs.len() as u8), axes.chars().collect_vec());
        if !self.is_orderly {
            self.rng.shuffle(&mut axes);
        }
        self.inputs.push((name.into(), element, String::from_iter(&axes)));
        format!("{name}[{}]", axes.iter().format(", "))
    }

    /// An element of a new `let`.
    fn named(&mut self, axes: &str, value: &str) -> String {
        let element = format!("T{}[{}]", self.lines.len(), listed(axes));
        self.lines.push(format!("let {element} = {value}"));
        element
    }

    fn maybe_named(&mut self, axes: &str, value: String) -> String {
        if self.rng.bool() { self.named(axes, &value) } else { format!("({value})") }
    }

    fn result(&mut self, axes: &str, value: &str) {
        let element = if self.narrow == BF16 && self.rng.bool() { BF16 } else { self.wide };
        self.results.push((format!("Y{}", self.results.len()), element, axes.to_owned()));
        self.lines.push(format!("Y{}[{}] = {value}", self.results.len() - 1, listed(axes)));
    }

    /// A number for each row and each `j`.
    fn scores(&mut self) -> String {
        if one_in(self.rng, 5) {
            let scores = self.input(&self.with_rows("j"), self.narrow);
            return format!("{}({scores})", self.wide);
        }
        let (mut left, right) =
            (self.input(&self.with_rows("d"), self.narrow), self.input(&format!("{}jd", self.batch), self.narrow));
        if one_in(self.rng, 8) {
            left = format!("{}({left} - 1)", self.narrow);
        }
        match self.rng.u8(..8) {
            0 => format!("-sum[d](({left} - {right}) ^ 2)"),
            _ => format!("sum[d]({left} * {right})"),
        }
    }

    fn condition(&mut self) -> String {
        let width = pick(self.rng, &[1, 7, 40, 64]);
        let conditions = [
            "j <= i".to_owned(),
            "j <= i".to_owned(),
            "j <= i + len(j) - len(i)".to_owned(),
            "not (j < i)".to_owned(),
            format!("j <= i and i - j < {width}"),
            format!("abs(i - j) < {width}"),
            format!("j < 3 or (j <= i and j > i - {width})"),
            format!("2 * j + {width} > 3 * i"),
            format!("j != i - {width}"),
        ];
        let condition = pick(self.rng, &conditions);
        if one_in(self.rng, 8) { format!("({condition}) and {} > -2", self.input("j", I32)) } else { condition }
    }

    /// The scores, scaled, biased and masked in some way.
    fn adjusted(&mut self) -> String {
        let (axes, mut scores) = (self.with_rows("j"), self.scores());
        for _ in 0..self.rng.u8(..3) {
            let adjusted = match self.rng.u8(..6) {
                0 => format!("{scores} / sqrt(len(j))"),
                1 => format!("0.125 * {scores}"),
                2 => format!("{scores} / 3 + {}", self.input("ij", self.narrow)),
                3 => format!("5 * tanh({scores} / 5)"),
                4 => format!("{scores} - 0.25 * (i - j)"),
                _ => format!("{scores} + {}", self.input("j", self.wide)),
            };
            scores = self.maybe_named(&axes, adjusted);
        }
        let condition = self.condition();
        let masked = match self.rng.u8(..8) {
            0..3 => format!("select({condition}, {scores}, -inf)"),
            3 => format!("{scores} + select({condition}, 0, -inf)"),
            4 => format!("select({condition}, {scores}, -1e9)"),
            _ => scores,
        };
        self.named(&axes, &masked)
    }

    /// `weights` summed against a new input, for each row and each `e`.
    fn weighted(&mut self, weights: &str) -> String {
        let values = self.input(&format!("{}je", self.batch), self.narrow);
        format!("sum[j]({}({weights}) * {values})", self.narrow)
    }

    /// The exponentials of scores less their maximum, and one or two things that are made of them.
    fn normalised(&mut self) {
        let (rows, all, scores) = (self.with_rows(""), self.with_rows("j"), self.adjusted());
        let is_least = !self.lines.iter().any(|line| line.contains("select")) && one_in(self.rng, 6);
        let top = self.named(&rows, &format!("{}[j]({scores})", if is_least { "min" } else { "max" }));
        let exponent = match self.rng.u8(..8) {
            _ if is_least => format!("{top} - {scores}"),
            0 => format!("({scores} - {top}) / 2"),
            1 => format!("{scores} * 0.5 - {top} * 0.5"),
            2 => format!("{scores} - select({top} == -inf, 0, {top})"),
            _ => format!("{scores} - {top}"),
        };
        let mut weights = format!("exp({exponent})");
        if one_in(self.rng, 8) {
            weights = format!("select({scores} == -inf, 0, {weights})");
        }
        let weights = self.maybe_named(&all, weights);
        let total = self.maybe_named(&rows, format!("sum[j]({weights})"));
        let is_named = total.starts_with('T');
        let first = self.rng.u8(..7);
        for kind in [first].into_iter().chain(one_in(self.rng, 4).then_some(4)).dedup() {
            let (axes, value) = match kind {
                0 | 1 => ("e", format!("{} / {total}", self.weighted(&weights))),
                2 if is_named => ("e", self.weighted(&format!("{weights} / {total}"))),
                3 if is_named => ("j", format!("{weights} / {total}")),
                5 if is_named => ("e", self.weighted(&format!("exp({exponent} - log({total}))"))),
                6 => ("", format!("sum[j]({weights} * {}) / {total}", self.input("j", self.wide))),
                _ => ("", format!("{top} + log({total})")),
            };
            self.result(&self.with_rows(axes), &value);
        }
    }

    /// A function of a product, which is then multiplied again, or reduced along one side or both.
    fn two_products(&mut self) {
        let (all, scores) = (self.with_rows("j"), self.scores());
        let value = match self.rng.u8(..4) {
            0 => format!("select({}, min({scores}, 5), 0)", self.condition()),
            1 => format!("max(min({scores}, 2), -2) * max(min({}, 2), -2)", self.scores()),
            _ => format!("min(relu({scores}), 9)"),
        };
        let hidden = self.named(&all, &value);
        let (axes, value) = match self.rng.u8(..6) {
            0 => (self.with_rows(""), format!("min[j]({hidden} - {})", self.input("j", self.wide))),
            1 => (String::new(), format!("sum[{}]({hidden} ^ 2)", listed(&all))),
            2 => (self.with_rows("e"), format!("{} - max[j]({hidden})", self.weighted(&hidden))),
            _ => (self.with_rows("e"), self.weighted(&hidden)),
        };
        self.result(&axes, &value);
    }

    /// Rows less their mean, over their spread.
    fn moments(&mut self) {
        let (rows, all, scores) = (self.with_rows(""), self.with_rows("j"), self.scores());
        let x = self.named(&all, &scores);
        let mean = self.named(&rows, &format!("sum[j]({x}) / len(j)"));
        let spread = self.named(&rows, &format!("sum[j](({x} - {mean}) ^ 2) + 1"));
        let (gain, is_product) = (self.input("j", self.narrow), one_in(self.rng, 4));
        let normed = format!("({x} - {mean}) / sqrt({spread}) * {gain}");
        let (axes, value) = if is_product { (self.with_rows("e"), self.weighted(&normed)) } else { (all, normed) };
        self.result(&axes, &value);
    }

    /// Products over the same three indices, each with other rows and columns: added, or one after another.
    fn permuted_products(&mut self) {
        let (all, narrow) = (format!("{}pqr", self.batch), self.narrow);
        let value = if self.rng.bool() {
            let mut product = |own, rest| {
                format!(
                    "sum[l]({} * {})",
                    self.input(own, narrow),
                    self.input(&format!("{}{rest}", self.batch), narrow)
                )
            };
            format!("{} - {} + {}", product("pl", "lqr"), product("ql", "plr"), product("rl", "pql"))
        } else {
            let (first, inner) = (self.input("pl", narrow), self.input(&format!("{}lmr", self.batch), narrow));
            let half = self.named(&format!("{}pmr", self.batch), &format!("sum[l]({first} * {inner})"));
            format!("sum[m]({} * {half})", self.input("qm", narrow))
        };
        match one_in(self.rng, 3) {
            true => self.result("", &format!("sum[{}](abs({value}))", listed(&all))),
            false => self.result(&all, &value),
        }
    }

    fn case(&mut self, matrix: bool) -> Case {
        let declare = |all: &[Declared]| {
            all.iter().map(|(name, element, axes)| format!("{name}: {element}[{}]", listed(axes))).join(", ")
        };
        let (inputs, results, lines) = (declare(&self.inputs), declare(&self.results), self.lines.join("\n    "));
        let mut case =
            Case::new(format!("contraction f({inputs}) -> ({results}) {{\n    {lines}\n}}")).seed(self.rng.u64(..));
        let extents = "bgijdepqrlm".chars().map(|axis| {
            let choices: &[i64] = match (axis, matrix) {
                ('b' | 'g', _) => &[2, 3],
                ('i', true) => &[4, 40, 64, 150],
                ('j', true) => &[24, 64, 128, 137, 300],
                ('d' | 'e', true) => &[16, 24, 32, 64],
                ('i', false) => &[1, 5, 16, 33],
                ('j', false) => &[1, 7, 32, 100, 1100],
                _ => &[3, 6, 8, 16],
            };
            (axis, pick(self.rng, choices))
        });
        let extents = extents.collect_vec();
        for (name, element, axes) in self.inputs.iter().chain(&self.results) {
            let shape = axes.chars().map(|axis| extents.iter().find(|(own, _)| *own == axis).unwrap().1).collect_vec();
            let strides = if self.is_orderly {
                view::aligned(self.rng, *element, &shape)
            } else {
                view::arbitrary(self.rng, &shape, false)
            };
            case = case.shape(name, &shape).strides(name, &strides);
            case = if self.is_orderly { case.offset(name, 0) } else { case };
        }
        match self.rng.u8(..8) {
            0 => case.general(),
            1 | 2 => case.varying("j").varying("i"),
            _ => case,
        }
        .approximate()
    }
}
