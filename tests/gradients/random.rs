//! Random programs in `f64` and `c128` that use every differentiable construct, against finite differences.

use super::call::Call;
use crate::support::{devices, in_parallel, setting};
use fastrand::Rng;
use itertools::Itertools;

const USUAL_CASES: u64 = 150;
/// One case in so many also runs its gradient on a device.
const ON_A_DEVICE: u64 = 6;

const CALLEES: &str = "
contraction softmax(X: f64[..., d]) -> Y: f64[..., d] {
    let top[...] = max[d](X[..., d])
    Y[..., d] = exp(X[..., d] - top[...]) / sum[e](exp(X[..., e] - top[...]))
}
contraction moments(X: f64[..., d], gain: f64 = 2) -> (centre: f64[...], spread: f64[...]) {
    centre[...] = mean[d](X[..., d])
    spread[...] = gain * mean[d]((X[..., d] - centre[...]) ^ 2)
}
";
/// Each index, and the extent that it ranges over.
const INDICES: [(char, char); 5] = [('i', 'i'), ('j', 'i'), ('k', 'k'), ('l', 'k'), ('w', 'w')];
/// `_` is the operand. Each is smooth, or has a kink that random data misses.
const REAL_FUNCTIONS: [&str; 22] = [
    "exp(tanh(_))",
    "log(2 + sin(_))",
    "sqrt(1 + (_) ^ 2)",
    "rsqrt(2 + cos(_))",
    "sigmoid(_)",
    "silu(_)",
    "gelu(_)",
    "erf(_)",
    "expm1(sin(_))",
    "log1p(abs(_))",
    "relu(_)",
    "abs(_)",
    "-(_)",
    "tanh(_) ^ 3",
    "(2 + sin(_)) ^ -2",
    "pow(2 + cos(_), 1.5)",
    "pow(1.5, sin(_))",
    "max(_, 0.1)",
    "(_) * alpha",
    "(_) / len(k)",
    "floor(7 * sin(_) + 0.3)",
    "(_) * sign(alpha)",
];
const COMPLEX_FUNCTIONS: [&str; 7] =
    ["conj(_)", "exp(0.1 * (_))", "tanh(0.05 * (_))", "(_) ^ 2", "(_) * (1 - 2j)", "log(30 + _)", "sqrt(30 + _)"];

struct Known {
    name: String,
    /// The extent of each axis; `?` for that of a slice.
    axes: Vec<char>,
    is_complex: bool,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    has_complex: bool,
    inputs: Vec<Known>,
    computed: Vec<Known>,
}

fn extent(index: char) -> char {
    INDICES.iter().find(|(own, _)| *own == index).unwrap().1
}

fn declaration(tensor: &Known) -> String {
    format!("{}: {}[{}]", tensor.name, if tensor.is_complex { "c128" } else { "f64" }, tensor.axes.iter().join(", "))
}

impl Writer<'_> {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// An integer that is looked up along one of `scope`.
    fn lookup(&mut self, scope: &[char]) -> String {
        match self.pick(scope) {
            index if self.one_in(3) => format!("segment(ends, {index})"),
            index if extent(index) == 'i' => format!("ids[{index}]"),
            index => format!("ids[{index} + 1]"),
        }
    }

    fn subscript(&mut self, axis: char, scope: &[char]) -> String {
        let fitting = scope.iter().filter(|&&index| extent(index) == axis).collect_vec();
        if scope.is_empty() {
            return self.pick(&["0", "1", "shift"]).to_owned();
        } else if !fitting.is_empty() && !self.one_in(5) {
            return self.pick(&fitting).to_string();
        }
        let (a, b, lookup) = (self.pick(scope), self.pick(scope), self.lookup(scope));
        self.pick(&[
            format!("{a} + 0"),
            format!("{a} - 1"),
            format!("{a} + {b} - 1"),
            format!("2*{a} + {b}"),
            format!("{a} - {b}"),
            format!("len({a}) - 1 - {a}"),
            format!("{a} / 2"),
            format!("{a} % 2"),
            format!("({a} + shift) % 3"),
            format!("({a} + {b}) / 2"),
            format!("{a} * len({b}) + {b}"),
            format!("{a} / 2 * len({b}) + {b}"),
            format!("(3*{a} + 1) / 2"),
            format!("{a} + 1 - 2 * ({a} % 2)"),
            format!("step * {a}"),
            format!("{a} / step"),
            format!("{a} + shift"),
            format!("3*{a} - 2*{b}"),
            "1".to_owned(),
            lookup.clone(),
            lookup.clone(),
            format!("{lookup} + {a}"),
            format!("{lookup} / 2"),
            format!("ids[{a} - 1] else 1"),
        ])
    }

    fn read(&mut self, scope: &[char], is_complex: bool) -> String {
        let fits = |it: &&Known| it.is_complex == is_complex;
        let pool = if self.rng.bool() { &self.computed } else { &self.inputs };
        let known = pool.iter().filter(fits).map(|it| (it.name.clone(), it.axes.clone())).collect_vec();
        let (name, axes) = if known.is_empty() || (self.inputs.len() < 4 && self.one_in(4)) {
            let axes = (0..self.rng.usize(..4)).map(|_| self.pick(&['i', 'i', 'k', 'k', 'w'])).collect_vec();
            self.inputs.push(Known { name: format!("X{}", self.inputs.len()), axes: axes.clone(), is_complex });
            (format!("X{}", self.inputs.len() - 1), axes)
        } else {
            self.pick(&known)
        };
        let subscripts = axes.iter().map(|&axis| self.subscript(axis, scope)).collect_vec();
        let read = format!("{name}[{}]", subscripts.join(", "));
        match subscripts.iter().all(|it| it.len() == 1 && it != "0" && it != "1") {
            true => read,
            false if self.one_in(6) => format!("({read} else ({}))", self.value(scope, false, 0)),
            false => format!("({read} else {})", self.pick(&["0", "0", "0", "0.5"])),
        }
    }

    fn condition(&mut self, scope: &[char]) -> String {
        if scope.is_empty() {
            return format!("{} > 0.05", self.value(scope, false, 0));
        }
        let (a, b, lookup) = (scope[scope.len() - 1], self.pick(scope), self.lookup(scope));
        match self.rng.u8(..8) {
            0 => format!("{} > 0.05", self.value(scope, false, 1)),
            1 => format!("{} and {}", self.condition(scope), self.condition(scope)),
            _ => self.pick(&[
                format!("{a} <= {b}"),
                format!("{a} != {b}"),
                format!("{a} == {b}"),
                format!("{a} < {lookup}"),
                format!("{lookup} == {a}"),
                format!("{lookup} == {b}"),
                format!("{a} % 2 == 0"),
                format!("({a} < 2 or {b} > 2)"),
                format!("{b} - {a} < shift"),
            ]),
        }
    }

    fn reduction(&mut self, scope: &[char], is_complex: bool, depth: u32) -> String {
        let free = INDICES.iter().map(|(index, _)| *index).filter(|index| !scope.contains(index)).collect_vec();
        let own = (0..self.rng.usize(1..3)).map(|_| self.pick(&free)).unique().take(4 - scope.len()).collect_vec();
        let inner = [scope, &own].concat();
        let op = self
            .pick(&["sum", "sum", "sum", "mean", "prod", "max", "min", "logsumexp"][..if is_complex { 5 } else { 8 }]);
        let term = match op {
            "sum" if self.rng.bool() => {
                format!("{} * {}", self.value(&inner, is_complex, depth), self.read(&inner, false))
            }
            "prod" => self.read(&inner, is_complex),
            _ => self.value(&inner, is_complex, depth),
        };
        // The first term is always taken where none would not be finite.
        let first = own.iter().map(|index| format!("{index} == 0")).join(" and ");
        let condition = match op {
            _ if self.rng.bool() => String::new(),
            "sum" | "prod" => format!(" if {}", self.condition(&inner)),
            _ => format!(" if {first} or {}", self.condition(&inner)),
        };
        format!("{op}[{}{condition}]({term})", own.iter().join(", "))
    }

    fn value(&mut self, scope: &[char], is_complex: bool, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else { return self.read(scope, is_complex) };
        let (kind, is_other_complex) = (self.rng.u8(..12), is_complex && self.rng.bool());
        if kind < 4 && scope.len() < 4 {
            return self.reduction(scope, is_complex, depth);
        } else if kind == 4 && self.has_complex && !is_complex {
            return self.pick(&["real(_)", "imag(_)", "abs(_ + 0.3j)"]).replace('_', &self.value(scope, true, depth));
        }
        let a = self.value(scope, is_complex, depth);
        if kind < 8 {
            return format!(
                "({})",
                self.pick(if is_complex { &COMPLEX_FUNCTIONS } else { &REAL_FUNCTIONS[..] }).replace('_', &a)
            );
        }
        let (b, condition) = (self.value(scope, is_other_complex, depth), self.condition(scope));
        let mut forms = vec![
            format!("({a} + {b})"),
            format!("({b} - {a})"),
            format!("({a} * {b})"),
            format!("({b} * {a})"),
            format!(
                "({a} / (2 + {} ^ 2))",
                if is_other_complex { format!("abs({b} + 0.3j)") } else { format!("({b})") }
            ),
            format!("select({condition}, {a}, {b})"),
            format!("select({condition}, {a}, 0)"),
        ];
        forms.extend(if is_complex {
            vec![format!("({b} / (30 + {a}))")]
        } else {
            vec![format!("max({a}, {b})"), format!("min({a}, {b})")]
        });
        self.pick(&forms)
    }

    /// A call or a slice of a real tensor that has axes, if there is one.
    fn whole(&mut self, name: &str) -> Option<String> {
        let real = self.inputs.iter().chain(&self.computed).filter(|it| !it.is_complex && !it.axes.is_empty());
        let (of, mut axes) = self.rng.choice(real.map(|it| (it.name.clone(), it.axes.clone())).collect_vec())?;
        let text = match self.rng.u8(..3) {
            0 => format!("let {name} = softmax({of})"),
            1 => {
                axes.pop();
                format!("let (_, {name}) = moments({of}, gain = alpha)")
            }
            _ if axes[0] == '?' => return None,
            _ => {
                axes[0] = '?';
                format!("let {name} = {of}[{}, ...]", self.pick(&["1:", ":1", "::2", "1:2"]))
            }
        };
        self.computed.push(Known { name: name.to_owned(), axes, is_complex: false });
        Some(text)
    }

    fn program(&mut self) -> String {
        let (mut statements, mut results, count) = (Vec::new(), Vec::new(), self.rng.usize(1..5));
        for number in 0..count {
            let name = format!("T{number}");
            if let Some(whole) = (number + 1 < count && self.one_in(3)).then(|| self.whole(&name)).flatten() {
                statements.push(whole);
                continue;
            }
            let left = (0..self.rng.usize(..4)).map(|_| self.pick(&INDICES).0).unique().collect_vec();
            let (is_complex, depth) = (self.has_complex && self.rng.bool(), self.rng.u32(1..4));
            let value = self.value(&left, is_complex, depth);
            let own = Known { name: name.clone(), axes: left.iter().copied().map(extent).collect(), is_complex };
            let is_result = number + 1 == count || self.one_in(4);
            results.extend(is_result.then(|| declaration(&own)));
            statements.push(format!(
                "{}{name}[{}] = {value}",
                if is_result { "" } else { "let " },
                left.iter().join(", ")
            ));
            self.computed.push(own);
        }
        format!(
            "{CALLEES}contraction f({}, ids: i32[i], ends: i64[k], alpha: f64, shift: i32, step: i32) -> ({})\n    \
             where j = i, l = k, w = 3 {{\n    {}\n}}\n",
            self.inputs.iter().map(declaration).join(", "),
            results.join(", "),
            statements.join("\n    ")
        )
    }
}

/// Whether the case was one to judge by: its values are finite, and small enough for differences.
fn run(seed: u64) -> Result<bool, String> {
    let mut rng = Rng::with_seed(seed);
    let has_complex = rng.u8(..4) == 0;
    let text = Writer { rng: &mut rng, has_complex, inputs: Vec::new(), computed: Vec::new() }.program();
    let sizes = [("i", rng.i64(2..6)), ("k", rng.i64(2..5)), ("shift", rng.i64(-1..3)), ("step", rng.i64(1..4))];
    let mut attempt = || {
        let call = Call::new(&text, &sizes, &mut rng)?;
        if !call.results()?.iter().flatten().all(|it| it.norm() < 1e3) {
            return Ok(false);
        }
        call.check_forms(&mut rng)?;
        let gradient = call.check_derivatives(&mut rng)?;
        gradient
            .check_derivatives(&mut rng)
            .map_err(|error| format!("at second order, {error}\n{}", gradient.program.text()))?;
        if seed.is_multiple_of(ON_A_DEVICE) {
            gradient.run_on(&rng.choice(devices()).unwrap())?;
        }
        Ok(true)
    };
    let command = format!("EINSMITH_TEST_SEED={seed} EINSMITH_TEST_CASES=1 cargo test --test main random_gradients");
    attempt().map_err(|error: String| format!("{command}\n{error}\n{}sizes {sizes:?}", &text[CALLEES.len()..]))
}

#[test]
fn random_gradients_match_finite_differences_to_second_order() {
    let first = setting("EINSMITH_TEST_SEED").unwrap_or(0);
    let seeds = (first..first + setting("EINSMITH_TEST_CASES").unwrap_or(USUAL_CASES)).collect_vec();
    let (judged, failures): (Vec<_>, Vec<_>) = in_parallel(&seeds, |&seed| run(seed)).into_iter().partition_result();
    let shown = failures.iter().sorted_by_key(|it| it.len()).take(6).join("\n\n");
    assert!(failures.is_empty(), "{} of {} cases failed. The shortest:\n\n{shown}", failures.len(), seeds.len());
    let count = judged.iter().filter(|&&is_judged| is_judged).count();
    assert!(10 * (count + 1) >= 9 * seeds.len(), "only {count} of {} cases had values to judge by", seeds.len());
}
