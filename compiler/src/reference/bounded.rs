//! Arithmetic on numbers that carry a bound on their error.

use crate::expression::BinaryOp;
use einsmith_runtime::{Element, Kind, NarrowFloat, Number};
use num_complex::Complex64;
use std::cmp::Ordering;

/// A value, worked out in `f64` or exactly, and how far from it a kernel that works in the stated types may be.
#[derive(Clone, Copy, Debug)]
pub struct Bounded {
    pub value: Number,
    /// Infinite when any outcome is possible, NaN included. A `bool` that could go either way has 1.
    pub error: f64,
}

/// The largest relative error of one rounding to a float or complex type.
///
/// That of `f64` is doubled, since the reference rounds as often as the kernel does.
#[inline]
pub fn unit(element: Element) -> f64 {
    let bits = match element.real() {
        Element::F64 => 52,
        narrow => NarrowFloat::of(narrow).map_or(24, |format| format.fraction_bits + 1),
    };
    1.0 / (1u64 << bits) as f64
}

/// The most that is lost when a value underflows a float or complex type.
#[inline]
pub fn underflow(element: Element) -> f64 {
    match element.real() {
        Element::F64 => f64::MIN_POSITIVE,
        Element::F32 | Element::BF16 => f32::MIN_POSITIVE.into(),
        narrow => narrow.decode(1).real(),
    }
}

#[inline]
pub fn complex(number: Number) -> Complex64 {
    Complex64::new(number.real(), number.imaginary())
}

#[inline]
pub fn is_whole(value: f64) -> bool {
    value as i64 as f64 == value
}

impl Bounded {
    #[inline]
    pub fn exact(value: Number) -> Bounded {
        Bounded { value, error: 0.0 }
    }

    pub fn truth(holds: bool, is_uncertain: bool) -> Bounded {
        Bounded { value: Number::Integer(holds.into()), error: f64::from(u8::from(is_uncertain)) }
    }

    /// The outcome of an operation in the float type `element`, with its `error` from all causes.
    #[inline]
    pub fn real(value: f64, error: f64, element: Element) -> Bounded {
        let largest = if element.real() == Element::F64 { f64::MAX } else { f32::MAX.into() };
        let (value, error) = match value.abs() {
            size if size + error <= largest => (value, error),
            size if size.is_finite() && size - error > largest => (f64::INFINITY.copysign(value), 0.0),
            size if size.is_finite() => (value, f64::INFINITY),
            _ => (value, 0.0),
        };
        Bounded { value: Number::Float(value), error }
    }

    /// As [`Bounded::real`], for a complex type.
    pub fn complex(value: Complex64, error: f64, element: Element) -> Bounded {
        let [re, im] = [value.re, value.im].map(|part| Bounded::real(part, error, element));
        Bounded { value: Number::Complex(re.value.real(), im.value.real()), error: re.error.max(im.error) }
    }

    #[inline]
    pub fn magnitude(self) -> f64 {
        if let Number::Complex(re, im) = self.value { re.hypot(im) } else { self.value.real().abs() }
    }

    /// This value, which may be anything if `cause` may be.
    #[inline]
    pub fn doubting(self, cause: Bounded) -> Bounded {
        if cause.error == f64::INFINITY { Bounded { error: f64::INFINITY, ..self } } else { self }
    }

    /// Whether a correct kernel may give `actual`.
    pub fn admits(self, actual: Number) -> bool {
        let distance = match (self.value, actual) {
            _ if self.error == f64::INFINITY => return true,
            (Number::Integer(a), Number::Integer(b)) => (a - b) as f64,
            // Which part of a complex value turns NaN and which infinite depends on the order of operations.
            (Number::Complex(..), _) if !complex(self.value).is_finite() => return !complex(actual).is_finite(),
            (Number::Float(a), _) if !a.is_finite() => {
                return a == actual.real() || (a.is_nan() && actual.real().is_nan());
            }
            (a, b) => (complex(a) - complex(b)).norm(),
        };
        distance.abs() <= self.error * (1.0 + 1e-6)
    }

    /// The outcome of a function that never falls as its argument rises, and that adds no error of its own.
    pub fn monotonic(self, function: impl Fn(Number) -> Number) -> Bounded {
        let value = function(self.value);
        if self.error == 0.0 || self.error == f64::INFINITY {
            return Bounded { value, error: self.error };
        }
        let end = |sign: f64| function(Number::Float(self.value.real() + sign * self.error));
        let distance = |end: Number| if end == value { 0.0 } else { (end.real() - value.real()).abs() };
        Bounded { value, error: distance(end(-1.0)).max(distance(end(1.0))) }
    }

    /// The cast to `to`, from a type that it does not hold.
    pub fn narrow(self, to: Element) -> Bounded {
        match (self.value, to.kind()) {
            (Number::Integer(_), Kind::Integer) => Bounded { value: to.round(self.value), ..self },
            (Number::Complex(..), _) => {
                let rounding = if self.error == 0.0 { 0.0 } else { 2.0 * unit(to) * self.magnitude() + underflow(to) };
                Bounded::complex(complex(to.round(self.value)), self.error + rounding, to).doubting(self)
            }
            _ => self.monotonic(|value| to.round(value)),
        }
    }

    /// This value, where a kernel might have chosen `other` in its place.
    pub fn or_else(self, other: Bounded) -> Bounded {
        let distance = match (self.value, other.value) {
            (a, b) if a == b => 0.0,
            (Number::Integer(a), Number::Integer(b)) => (a - b).abs() as f64,
            (a, b) => (complex(a) - complex(b)).norm(),
        };
        Bounded {
            error: if distance.is_nan() { f64::INFINITY } else { self.error.max(distance + other.error) },
            ..self
        }
    }

    /// `op(self, other)`, both of type `element`.
    #[inline]
    pub fn binary(self, op: BinaryOp, other: Bounded, element: Element) -> Bounded {
        let is_uncertain = self.error + other.error > 0.0;
        let decides = |side: Bounded| side.error == 0.0 && side.value.is_zero() == (op == BinaryOp::And);
        let (a, b) = (!self.value.is_zero(), !other.value.is_zero());
        match op {
            BinaryOp::And => Bounded::truth(a && b, is_uncertain && !decides(self) && !decides(other)),
            BinaryOp::Or => Bounded::truth(a || b, is_uncertain && !decides(self) && !decides(other)),
            BinaryOp::Min | BinaryOp::Max => self.extreme(op == BinaryOp::Max, other),
            BinaryOp::Equal | BinaryOp::NotEqual | BinaryOp::Less | BinaryOp::LessEqual => self.compare(op, other),
            BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div => {
                let inherited = if is_uncertain { self.inherited_error(op, other) } else { 0.0 };
                let outcome = match (self.value, other.value) {
                    (Number::Integer(a), Number::Integer(b)) => integer_arithmetic(a, op, b, inherited, element),
                    (Number::Float(a), Number::Float(b)) => real_arithmetic(a, op, b, inherited, element),
                    (a, b) => complex_arithmetic(complex(a), op, complex(b), inherited, element),
                };
                if inherited == f64::INFINITY { Bounded { error: inherited, ..outcome } } else { outcome }
            }
            _ => unreachable!("{op:?} is one of the functions"),
        }
    }

    /// What the operands' errors add to that of `op`.
    fn inherited_error(self, op: BinaryOp, other: Bounded) -> f64 {
        let (a, b) = (self.magnitude(), other.magnitude());
        let may_be_zero = |side: Bounded| side.error > 0.0 && side.error >= side.magnitude();
        match op {
            _ if self.error + other.error == f64::INFINITY => f64::INFINITY,
            BinaryOp::Add | BinaryOp::Sub => self.error + other.error,
            BinaryOp::Div if may_be_zero(other) || (b == 0.0 && may_be_zero(self)) => f64::INFINITY,
            BinaryOp::Mul if (a.is_infinite() && may_be_zero(other)) || (b.is_infinite() && may_be_zero(self)) => {
                f64::INFINITY
            }
            _ if !(a + b).is_finite() || (op == BinaryOp::Div && b == 0.0) => 0.0,
            BinaryOp::Div => (self.error + a / b * other.error) / (b - other.error),
            _ => a * other.error + b * self.error + self.error * other.error,
        }
    }

    #[inline]
    fn order(self, other: Bounded) -> Option<Ordering> {
        match (self.value, other.value) {
            (Number::Integer(a), Number::Integer(b)) => Some(a.cmp(&b)),
            (Number::Float(a), Number::Float(b)) => a.partial_cmp(&b),
            (a, b) => (complex(a) == complex(b)).then_some(Ordering::Equal),
        }
    }

    fn compare(self, op: BinaryOp, other: Bounded) -> Bounded {
        let order = self.order(other);
        let holds = match op {
            BinaryOp::Equal => order.is_some_and(Ordering::is_eq),
            BinaryOp::NotEqual => !order.is_some_and(Ordering::is_eq),
            BinaryOp::Less => order.is_some_and(Ordering::is_lt),
            _ => order.is_some_and(Ordering::is_le),
        };
        let error = self.error + other.error;
        let is_close = || (complex(self.value) - complex(other.value)).norm() <= error;
        Bounded::truth(holds, error == f64::INFINITY || (error > 0.0 && is_close()))
    }

    #[inline]
    fn extreme(self, is_max: bool, other: Bounded) -> Bounded {
        let (winner, loser) = match self.order(other) {
            Some(order) if order.is_gt() == is_max => (self, other),
            None if self.value.real().is_nan() => (self, other),
            _ => (other, self),
        };
        let margin = (winner.value.real() - loser.value.real()).abs();
        Bounded { error: winner.error.max(loser.error - margin), ..winner }.doubting(loser)
    }
}

fn integer_arithmetic(a: i128, op: BinaryOp, b: i128, error: f64, element: Element) -> Bounded {
    let value = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        _ => a.wrapping_mul(b),
    };
    Bounded { value: element.round(Number::Integer(value)), error }
}

#[inline]
fn real_arithmetic(a: f64, op: BinaryOp, b: f64, inherited: f64, element: Element) -> Bounded {
    let (value, is_exact) = match op {
        BinaryOp::Add => (a + b, a + b - a == b && a + b - b == a),
        BinaryOp::Sub => (a - b, a - (a - b) == b && a - b + b == a),
        BinaryOp::Mul => (a * b, element == Element::F32 || is_product(a * b, a, b)),
        _ => (a / b, b.is_infinite() || is_product(a, a / b, b)),
    };
    let is_held = element == Element::F64 || f64::from(value as f32) == value;
    let rounding = match inherited == 0.0 && is_exact && is_held {
        true => 0.0,
        false => unit(element) * (value.abs() + inherited) + underflow(element),
    };
    Bounded::real(value, inherited + rounding, element)
}

/// Whether `product` is exactly `a * b`.
#[inline]
fn is_product(product: f64, a: f64, b: f64) -> bool {
    // What a tiny product has lost would itself underflow, unless it is scaled up.
    let scale = if product.abs() < 1e-280 && b != 0.0 { 2f64.powi(200) } else { 1.0 };
    (a * scale).mul_add(b, -product * scale) == 0.0
}

fn complex_arithmetic(a: Complex64, op: BinaryOp, b: Complex64, inherited: f64, element: Element) -> Bounded {
    let (value, roundings) = match op {
        BinaryOp::Add => (a + b, 1.0),
        BinaryOp::Sub => (a - b, 1.0),
        BinaryOp::Mul => (a * b, 3.0),
        _ => (a * b.finv(), 8.0),
    };
    let is_small = a.l1_norm().max(1.0) * b.l1_norm().max(1.0) * unit(element) < 0.5;
    let is_exact = op != BinaryOp::Div && is_small && [a.re, a.im, b.re, b.im].into_iter().all(is_whole);
    let rounding = match inherited == 0.0 && is_exact {
        true => 0.0,
        false => roundings * (unit(element) * (value.norm() + inherited) + underflow(element)),
    };
    Bounded::complex(value, inherited + rounding, element)
}
