//! The functions, with their errors.

use super::bits;
use super::bounded::{Bounded, complex, underflow, unit};
use crate::expression::{BinaryOp, UnaryOp};
use einsmith_runtime::{Element, Kind, Number};
use num_complex::Complex64;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The error allowed to a kernel's own `exp`, `erf` and the like, in roundings: 8 units in the last place.
const ROUNDINGS: f64 = 16.0;

/// `op(x)`, where `x` has the type `element`.
pub fn unary(op: UnaryOp, x: Bounded, element: Element) -> Bounded {
    let keeping_error = |value: Number| Bounded { value, ..x };
    match (op, x.value) {
        (UnaryOp::Not, value) => keeping_error(Number::Integer(value.is_zero().into())),
        (UnaryOp::Power(exponent), _) => power(x, exponent, element),
        (UnaryOp::Nibble(to), word) => Bounded::exact(to.decode(element.encode(word))).doubting(x),
        (UnaryOp::Relu, _) => x.binary(BinaryOp::Max, Bounded::exact(element.round(Number::Integer(0))), element),
        (UnaryOp::Neg, Number::Integer(value)) => keeping_error(element.round(Number::Integer(-value))),
        (UnaryOp::Abs, Number::Integer(value)) => keeping_error(element.round(Number::Integer(value.abs()))),
        (UnaryOp::Neg, Number::Float(value)) => keeping_error(Number::Float(-value)),
        (UnaryOp::Abs, Number::Float(value)) => keeping_error(Number::Float(value.abs())),
        (UnaryOp::Neg, Number::Complex(re, im)) => keeping_error(Number::Complex(-re, -im)),
        (UnaryOp::Conj, Number::Complex(re, im)) => keeping_error(Number::Complex(re, -im)),
        (UnaryOp::Real | UnaryOp::Imag | UnaryOp::Abs, value) if !complex(value).is_finite() => {
            Bounded { value: Number::Float(f64::NAN), error: f64::INFINITY }
        }
        (UnaryOp::Real, value) => keeping_error(Number::Float(value.real())),
        (UnaryOp::Imag, value) => keeping_error(Number::Float(value.imaginary())),
        (UnaryOp::Abs, _) => {
            let error = x.error + 4.0 * unit(element) * x.magnitude() + underflow(element);
            Bounded::real(x.magnitude(), error, element).doubting(x)
        }
        (UnaryOp::Round, _) => x.monotonic(|value| Number::Float(value.real().round_ties_even())),
        (UnaryOp::Floor, _) => x.monotonic(|value| Number::Float(value.real().floor())),
        (UnaryOp::Sign, _) => {
            x.monotonic(|value| Number::Float(if value.is_zero() { 0.0 } else { value.real().signum() }))
        }
        (UnaryOp::Sin | UnaryOp::Cos, _) => sine_or_cosine(op, x, element).doubting(x),
        _ if element.kind() == Kind::Complex => complex_function(op, x, element).doubting(x),
        _ => real_function(op, x, element).doubting(x),
    }
}

/// `op(a, b)`, where both have the type `element`.
#[inline]
pub fn binary(op: BinaryOp, a: Bounded, b: Bounded, element: Element) -> Bounded {
    use BinaryOp::{BitAnd, BitOr, FloorDiv, Mod, Pow, Shl, Shr};
    match op {
        Pow => pow(a, b, element),
        FloorDiv | Mod | BitAnd | BitOr | Shl | Shr => bits::binary(op, a, b, element),
        _ => a.binary(op, b, element),
    }
}

/// `exp(x)`, where `x` has a maximum subtracted. A kernel may take it as `2^(x * c)`, with the constant factors of `x`
/// in `c`, and in `f32` it may flush a subnormal result.
pub fn shifted_exp(x: Bounded, element: Element) -> Bounded {
    /// Those of the product, of `c`, and of the two parts of `c`.
    const ROUNDINGS_OF_THE_ARGUMENT: f64 = 4.0;
    let moved = if x.magnitude().is_finite() { ROUNDINGS_OF_THE_ARGUMENT * unit(element) * x.magnitude() } else { 0.0 };
    let power = unary(UnaryOp::Exp, Bounded { error: x.error + moved, ..x }, element);
    let may_vanish = element == Element::F32 && power.magnitude() - power.error < underflow(element);
    if may_vanish { Bounded { error: power.error.max(power.magnitude()), ..power } } else { power }
}

/// The error of one rounding, subnormal results included, of a value of this size.
fn rounding(size: f64, element: Element) -> f64 {
    unit(element) * size + 2.0 * element.real().decode(1).real()
}

fn power(x: Bounded, exponent: i32, element: Element) -> Bounded {
    let one = Bounded::exact(element.round(Number::Integer(1)));
    let base = if exponent < 0 { one.binary(BinaryOp::Div, x, element) } else { x };
    let bits = (0..=exponent.unsigned_abs().max(1).ilog2()).rev();
    let product = bits.fold(one, |partial, bit| {
        let square = partial.binary(BinaryOp::Mul, partial, element);
        if exponent.unsigned_abs() >> bit & 1 == 1 { square.binary(BinaryOp::Mul, base, element) } else { square }
    });
    if element.kind() != Kind::Float || (-1..=4).contains(&exponent) || product.error == 0.0 {
        return product;
    }
    // A high power is a function like the others, and may not pile up the errors of so many products.
    let raised = |base: f64| libm::pow(base, exponent.into());
    let value = raised(x.value.real());
    let inherited = match x.error >= x.magnitude() {
        true if exponent < 0 => f64::INFINITY,
        true => value.abs() + raised(x.magnitude() + x.error),
        false => x.monotonic(|x| Number::Float(raised(x.real()))).error,
    };
    let own = ROUNDINGS * rounding(value.abs() + inherited, element);
    Bounded::real(value, inherited + own, element).doubting(Bounded { error: inherited, ..x })
}

fn sine_or_cosine(op: UnaryOp, x: Bounded, element: Element) -> Bounded {
    let (sin, cos) = libm::sincos(x.value.real());
    let (value, slope) = if op == UnaryOp::Sin { (sin, cos) } else { (cos, sin) };
    let inherited = if x.error == 0.0 { 0.0 } else { (x.error * (slope.abs() + x.error).min(1.0)).min(2.0) };
    Bounded::real(value, inherited + ROUNDINGS * rounding(value.abs() + inherited, element), element)
}

/// `pow(x, y)` of two real floats.
fn pow(x: Bounded, y: Bounded, element: Element) -> Bounded {
    let (base, exponent) = (x.value.real(), y.value.real());
    let value = libm::pow(base, exponent);
    // It is monotonic in each operand, as long as the base keeps its sign and a negative one keeps its exponent.
    let is_smooth = (x.error == 0.0 || x.error < base.abs()) && (y.error == 0.0 || base >= 0.0);
    let distance = |(a, b): (f64, f64)| match libm::pow(base + a * x.error, exponent + b * y.error) {
        corner if corner == value || (corner.is_nan() && value.is_nan()) => 0.0,
        corner => Some((corner - value).abs()).filter(|distance| !distance.is_nan()).unwrap_or(f64::INFINITY),
    };
    let corners = itertools::iproduct!([-1.0, 1.0], [-1.0, 1.0]).map(distance);
    let inherited =
        if is_smooth && x.error + y.error < f64::INFINITY { corners.fold(0.0, f64::max) } else { f64::INFINITY };
    let own = ROUNDINGS * rounding(value.abs() + inherited, element);
    Bounded::real(value, inherited + own, element).doubting(Bounded { error: inherited, ..x })
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn silu(x: f64) -> f64 {
    // In two halves, the exponential is never subnormal before it is multiplied.
    if x < -40.0 { x.max(-1e4) * (x / 2.0).exp() * (x / 2.0).exp() } else { x * sigmoid(x) }
}

/// `x * Phi(x)`. The tail magnifies the rounding of `x / sqrt(2)`, so that is undone through the derivative.
fn gelu(x: f64) -> f64 {
    const ROOT_HALF_REST: f64 = -4.833646656726457e-17;
    let near = x.clamp(-50.0, 50.0);
    let t = -near * FRAC_1_SQRT_2;
    let lost = libm::fma(-near, FRAC_1_SQRT_2, -t) - near * ROOT_HALF_REST;
    0.5 * x.max(near) * (libm::erfc(t) - lost * FRAC_2_SQRT_PI * (-t * t).exp())
}

fn real_function(op: UnaryOp, x: Bounded, element: Element) -> Bounded {
    // Each rises, but for the two that fall as far as their least value.
    let (function, turning_point): (fn(f64) -> f64, _) = match op {
        UnaryOp::Exp => (f64::exp, None),
        UnaryOp::Log => (f64::ln, None),
        UnaryOp::Log1p => (f64::ln_1p, None),
        UnaryOp::Expm1 => (f64::exp_m1, None),
        UnaryOp::Sqrt => (f64::sqrt, None),
        UnaryOp::Erf => (libm::erf, None),
        UnaryOp::Tanh => (f64::tanh, None),
        UnaryOp::Sigmoid => (sigmoid, None),
        UnaryOp::Silu => (silu, Some(-1.278_464_542_761_074)),
        UnaryOp::Gelu | UnaryOp::CoarseGelu => (gelu, Some(-0.751_791_524_693_564_5)),
        _ => unreachable!("{op:?} is exact"),
    };
    let (argument, value) = (x.value.real(), function(x.value.real()));
    let inherited = match op {
        _ if x.error == 0.0 => 0.0,
        UnaryOp::Log | UnaryOp::Sqrt if x.error >= argument.abs() => f64::INFINITY,
        UnaryOp::Log1p if x.error >= (1.0 + argument).abs() => f64::INFINITY,
        _ => {
            let passed = turning_point.filter(|point: &f64| (point - argument).abs() <= x.error);
            let at_ends = x.monotonic(|x| Number::Float(function(x.real()))).error;
            at_ends.max(passed.map_or(0.0, |point| value - function(point)))
        }
    };
    let roundings = match op {
        UnaryOp::Sqrt if x.error == 0.0 && f64::from(value as f32).powi(2) == argument => 0.0,
        UnaryOp::Sqrt => 1.0,
        // Its error grows along the lower tail, and this bound stays under a quarter of the last place of `f16` or `bf16`.
        UnaryOp::CoarseGelu => 512.0 + 40.0 * (x.error - argument).clamp(0.0, 15.0).powi(2),
        _ => ROUNDINGS,
    };
    let own = if roundings == 0.0 { 0.0 } else { roundings * rounding(value.abs() + inherited, element) };
    Bounded::real(value, inherited + own, element).doubting(Bounded { error: inherited, ..x })
}

/// `log z`, with all the digits of its real part where `z` is near 1, and no overflow or underflow of `|z|`.
fn complex_log(z: Complex64) -> Complex64 {
    let (large, small) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    if !z.is_finite() || large == 0.0 {
        return z.ln();
    }
    Complex64::new(large.ln() + 0.5 * (small / large).powi(2).ln_1p(), z.arg())
}

fn complex_function(op: UnaryOp, x: Bounded, element: Element) -> Bounded {
    let z = complex(x.value);
    let may_cross_cut = x.error > 0.0 && z.re <= x.error && z.im.abs() <= x.error;
    let nearest = z.norm() - x.error;
    let (value, slope) = match op {
        // In two halves, the exponential overflows only if a part of the result does.
        UnaryOp::Exp if z.re > 700.0 && z.re < 1400.0 => {
            (Complex64::new(z.re / 2.0, z.im).exp() * (z.re / 2.0).exp(), (z.re + x.error).exp())
        }
        UnaryOp::Exp => (z.exp(), (z.re + x.error).exp()),
        UnaryOp::Log => (complex_log(z), 1.0 / nearest),
        UnaryOp::Sqrt => (z.sqrt(), 0.5 / nearest.sqrt()),
        UnaryOp::Tanh => {
            let value = if z.re.abs() > 100.0 { z.re.signum().into() } else { z.sinh() / z.cosh() };
            (value, 2.0 * (1.0 + value.norm_sqr()))
        }
        _ => unreachable!("the checker refuses {op:?} of a complex value"),
    };
    let inherited = match op {
        _ if x.error == 0.0 => 0.0,
        UnaryOp::Log | UnaryOp::Sqrt if may_cross_cut => f64::INFINITY,
        _ => slope * x.error,
    };
    let own = ROUNDINGS * rounding(value.norm() + inherited, element);
    Bounded::complex(value, inherited + own, element).doubting(Bounded { error: inherited, ..x })
}
