//! The sum of a run of products, with all that its error bound depends on.

use super::bounded::{Bounded, is_whole};
use einsmith_runtime::{Kind, Number};
use num_complex::Complex64;

/// One factor at a run of terms. Lists that do not apply to it are empty, and add nothing.
#[derive(Default)]
pub struct Row {
    integers: Vec<i64>,
    values: Numbers,
    magnitudes: Vec<f64>,
    errors: Numbers,
    /// Each error in the direction of its value.
    stretches: Numbers,
    has_fraction: bool,
    is_unbounded: bool,
    is_unknown: bool,
}

/// Real numbers, or with as many imaginary parts, complex ones.
#[derive(Default)]
struct Numbers {
    re: Vec<f64>,
    im: Vec<f64>,
}

/// The sum of the products of two rows.
#[derive(Clone, Copy, Default)]
pub struct Partial {
    pub integer: i64,
    pub value: Complex64,
    /// The sum of the terms' magnitudes.
    pub magnitude: f64,
    /// The largest that the running sum has been.
    pub peak: f64,
    pub has_fraction: bool,
    /// Whether a factor is infinite or NaN.
    pub is_unbounded: bool,
    pub is_unknown: bool,
    pub nans: Nans,
    /// What each factor's own errors add.
    inherited: [Inherited; 2],
}

/// Where the NaNs of a sum with a mask come from.
#[derive(Clone, Copy, Default)]
pub struct Nans {
    /// Whether a masked term is NaN, and whether another is.
    pub masked: bool,
    pub unmasked: bool,
    /// Whether some term is anything but a masked one whose own mask gives NaN, as all are in a row with no maximum.
    pub has_other_term: bool,
}

impl Nans {
    pub fn and(self, other: Nans) -> Nans {
        Nans {
            masked: self.masked || other.masked,
            unmasked: self.unmasked || other.unmasked,
            has_other_term: self.has_other_term || other.has_other_term,
        }
    }

    /// Whether a kernel that skips masked terms may meet none.
    pub fn may_be_skipped(self) -> bool {
        self.masked && !self.unmasked && self.has_other_term
    }
}

/// The errors of one factor times the values of the other, summed in several ways.
#[derive(Clone, Copy, Default)]
struct Inherited {
    /// If each error takes the sign that does most harm.
    worst: f64,
    /// The sum of their squares.
    squares: f64,
    /// If they all have one sign, as when the factor has a rounded mean subtracted.
    shift: Complex64,
    /// If each has the sign of its value, as when the factor is truncated.
    stretch: Complex64,
}

impl Row {
    pub fn fill(&mut self, factors: &[Bounded], kind: Kind) {
        fn refill<T>(list: &mut Vec<T>, is_wanted: bool, factors: &[Bounded], part: impl Fn(&Bounded) -> T) {
            list.clear();
            list.extend(factors[..if is_wanted { factors.len() } else { 0 }].iter().map(part));
        }
        let (is_float, is_complex) = (kind >= Kind::Float, kind == Kind::Complex);
        let has_error = factors.iter().any(|x| x.error > 0.0);
        let along = |x: &Bounded, part: f64| if part == 0.0 { 0.0 } else { part / x.magnitude() * x.error };
        let integer = |x: &Bounded| if let Number::Integer(value) = x.value { value as i64 } else { 0 };
        refill(&mut self.integers, !is_float, factors, integer);
        refill(&mut self.values.re, is_float, factors, |x| x.value.real());
        refill(&mut self.values.im, is_complex, factors, |x| x.value.imaginary());
        refill(&mut self.magnitudes, true, factors, |x| x.value.real().abs() + x.value.imaginary().abs());
        refill(&mut self.errors.re, has_error, factors, |x| x.error);
        refill(&mut self.stretches.re, has_error, factors, |x| along(x, x.value.real()));
        refill(&mut self.stretches.im, has_error && is_complex, factors, |x| along(x, x.value.imaginary()));
        self.has_fraction = !self.values.re.iter().chain(&self.values.im).all(|part| is_whole(*part));
        self.is_unbounded = !self.magnitudes.iter().all(|size| size.is_finite());
        self.is_unknown = self.errors.re.contains(&f64::INFINITY);
    }

    /// The real part of the factor at a term.
    pub fn real(&self, term: usize) -> f64 {
        self.values.re[term]
    }

    pub fn times(&self, other: &Row) -> Partial {
        let products = self.integers.iter().zip(&other.integers).map(|(a, b)| a.wrapping_mul(*b));
        let value = self.values.dot(&other.values);
        Partial {
            integer: products.fold(0, i64::wrapping_add),
            value,
            magnitude: if self.integers.is_empty() { dot(&self.magnitudes, &other.magnitudes) } else { 0.0 },
            peak: value.l1_norm(),
            has_fraction: self.has_fraction || other.has_fraction,
            is_unbounded: self.is_unbounded || other.is_unbounded,
            is_unknown: self.is_unknown || other.is_unknown,
            nans: Nans { has_other_term: true, ..Nans::default() },
            inherited: [self.errors_times(other), other.errors_times(self)],
        }
    }

    fn errors_times(&self, other: &Row) -> Inherited {
        if self.errors.re.is_empty() {
            return Inherited::default();
        }
        Inherited {
            // Each factor answers for half of the product of the two errors.
            worst: dot(&self.errors.re, &other.magnitudes) + dot(&self.errors.re, &other.errors.re) / 2.0,
            squares: sum_of(&self.errors.re, &other.magnitudes, |a, b| (a * b) * (a * b)),
            shift: self.errors.dot(&other.values),
            stretch: self.stretches.dot(&other.values),
        }
    }
}

impl Numbers {
    fn dot(&self, other: &Numbers) -> Complex64 {
        if self.im.is_empty() && other.im.is_empty() {
            return dot(&self.re, &other.re).into();
        }
        let re = dot(&self.re, &other.re) - dot(&self.im, &other.im);
        Complex64::new(re, dot(&self.re, &other.im) + dot(&self.im, &other.re))
    }
}

impl Partial {
    pub fn then(self, next: Partial) -> Partial {
        let join = |a: Inherited, b: Inherited| Inherited {
            worst: a.worst + b.worst,
            squares: a.squares + b.squares,
            shift: a.shift + b.shift,
            stretch: a.stretch + b.stretch,
        };
        Partial {
            integer: self.integer.wrapping_add(next.integer),
            value: self.value + next.value,
            magnitude: self.magnitude + next.magnitude,
            peak: self.peak.max(self.value.l1_norm() + next.peak),
            has_fraction: self.has_fraction || next.has_fraction,
            is_unbounded: self.is_unbounded || next.is_unbounded,
            is_unknown: self.is_unknown || next.is_unknown,
            nans: self.nans.and(next.nans),
            inherited: [join(self.inherited[0], next.inherited[0]), join(self.inherited[1], next.inherited[1])],
        }
    }

    /// The most that the factors' own errors can add.
    pub fn worst_inherited(&self) -> f64 {
        self.inherited[0].worst + self.inherited[1].worst
    }

    /// The most that they add to a float sum, unless they were chosen to do harm.
    ///
    /// Terms of random sign add up to the square root of their number, so the worst case soon exceeds the sum itself:
    /// it would pass any result for three `bf16` matrices of side 256. An eighth of it is kept for periodic data.
    pub fn likely_inherited(&self) -> f64 {
        /// Seven standard deviations of a rounding error, as a multiple of its bound.
        const SPREAD: f64 = 3.0;
        let ([a, b], worst) = (self.inherited, self.worst_inherited());
        let squares = a.squares + b.squares;
        if !squares.is_normal() {
            return worst;
        }
        let leaning = (a.shift.norm() + b.shift.norm()).hypot(a.stretch.norm() + b.stretch.norm());
        (SPREAD * squares.sqrt()).hypot(leaning).max(worst / 8.0).min(worst)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_of(a, b, |a, b| a * b)
}

/// In four independent sums, so that the additions overlap.
#[inline]
fn sum_of(mut a: &[f64], mut b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let mut sums = [0.0; 4];
    while let ([a0, a1, a2, a3, rest_a @ ..], [b0, b1, b2, b3, rest_b @ ..]) = (a, b) {
        sums = [sums[0] + term(*a0, *b0), sums[1] + term(*a1, *b1), sums[2] + term(*a2, *b2), sums[3] + term(*a3, *b3)];
        (a, b) = (rest_a, rest_b);
    }
    a.iter().zip(b).fold(sums[0] + sums[1] + sums[2] + sums[3], |sum, (a, b)| sum + term(*a, *b))
}
