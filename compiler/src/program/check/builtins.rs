//! The functions, reductions and constants of the language, each in a sentence.

/// A name that needs no declaration.
#[derive(Debug)]
pub struct Builtin {
    /// How it is written, such as `exp(x)`.
    pub usage: &'static str,
    /// What it gives.
    pub meaning: &'static str,
}

impl Builtin {
    /// Its name.
    pub fn name(&self) -> &'static str {
        self.usage.split(['(', '[']).next().unwrap_or_default()
    }

    /// Whether arguments follow its name.
    pub fn is_function(&self) -> bool {
        self.usage[self.name().len()..].starts_with('(')
    }

    /// Whether nothing follows its name.
    pub fn is_constant(&self) -> bool {
        self.usage == self.name()
    }
}

macro_rules! builtins {
    ($($usage:literal: $meaning:literal,)*) => { &[$(Builtin { usage: $usage, meaning: $meaning }),*] };
}

/// Every one but the casts, which have the names of the types.
pub const BUILTINS: &[Builtin] = builtins! {
    "sum[k](x)": "The sum of `x` over the indices in brackets. `sum[k if condition](x)` takes only some terms.",
    "prod[k](x)": "The product of `x` over the indices in brackets.",
    "mean[k](x)": "The mean of `x` over the indices in brackets.",
    "max[k](x)": "The largest `x` over the indices in brackets.",
    "min[k](x)": "The smallest `x` over the indices in brackets.",
    "argmax[k](x)": "The first `k` at which `x` is largest.",
    "argmin[k](x)": "The first `k` at which `x` is smallest.",
    "logsumexp[k](x)": "`log(sum[k](exp(x)))`, computed so that it does not overflow.",
    "any[k](condition)": "Whether the condition holds for some `k`.",
    "all[k](condition)": "Whether the condition holds for every `k`.",
    "abs(x)": "The absolute value.",
    "sign(x)": "-1, 0 or 1.",
    "exp(x)": "The exponential.",
    "expm1(x)": "`exp(x) - 1`, which stays accurate near 0.",
    "log(x)": "The natural logarithm.",
    "log1p(x)": "`log(1 + x)`, which stays accurate near 0.",
    "pow(x, y)": "`x` to the power `y`. For a whole constant, `x ^ 2` is the same.",
    "sqrt(x)": "The square root.",
    "rsqrt(x)": "`1 / sqrt(x)`.",
    "sin(x)": "The sine.",
    "cos(x)": "The cosine.",
    "tanh(x)": "The hyperbolic tangent.",
    "erf(x)": "The error function.",
    "round(x)": "The nearest whole number, and at a tie the even one.",
    "floor(x)": "`x` rounded down.",
    "ceil(x)": "`x` rounded up.",
    "sigmoid(x)": "`1 / (1 + exp(-x))`.",
    "relu(x)": "`max(x, 0)`.",
    "gelu(x)": "The exact GELU: `x * (1 + erf(x / sqrt(2))) / 2`.",
    "silu(x)": "`x * sigmoid(x)`.",
    "conj(x)": "The complex conjugate.",
    "real(x)": "The real part.",
    "imag(x)": "The imaginary part.",
    "max(a, b)": "The larger of two numbers.",
    "min(a, b)": "The smaller of two numbers.",
    "select(condition, a, b)": "`a` where the condition holds, and `b` elsewhere, as `numpy.where`.",
    "len(k)": "The extent of an index, or the value of an extent.",
    "segment(ends, t)": "The segment that holds place `t`: how many of the running totals `ends` are at most `t`.",
    "inf": "Infinity.",
    "nan": "Not a number.",
    "pi": "The number π.",
    "true": "The condition that holds.",
    "false": "The condition that does not hold.",
};
