//! The bounds and the divisor of an integer, and how they follow through arithmetic.

use num_integer::gcd;
use serde::{Deserialize, Serialize};

/// What is known of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    /// Its least value.
    pub min: i64,
    /// Its greatest value.
    pub max: i64,
    /// A number that divides it; 0 if it is 0.
    pub multiple: u64,
}

impl Range {
    /// Any integer from `min` to `max`.
    pub fn between(min: i64, max: i64) -> Range {
        Range { min, max, multiple: if min == max { min.unsigned_abs() } else { 1 } }
    }

    /// The one value, if there is only one.
    pub fn exact(self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    /// Whether `divisor` is known to divide it.
    pub fn is_multiple_of(self, divisor: u32) -> bool {
        self.multiple.is_multiple_of(divisor.into())
    }

    /// The range of a sum.
    pub fn plus(self, other: Range) -> Range {
        let (min, max) = (self.min.saturating_add(other.min), self.max.saturating_add(other.max));
        Range { min, max, multiple: gcd(self.multiple, other.multiple) }
    }

    /// The range of a product.
    pub fn times(self, other: Range) -> Range {
        let corners = [self.min, self.max].map(|a| [other.min, other.max].map(|b| a.saturating_mul(b))).concat();
        let multiple = self.multiple.checked_mul(other.multiple).unwrap_or(self.multiple);
        Range {
            min: corners.iter().fold(i64::MAX, |a, b| a.min(*b)),
            max: corners.iter().fold(i64::MIN, |a, b| a.max(*b)),
            multiple,
        }
    }

    /// The range of the quotient by a positive number, rounded down.
    pub fn over(self, divisor: Range) -> Range {
        let (least, most) = (divisor.min.max(1), divisor.max.max(1));
        let min = self.min.div_euclid(least).min(self.min.div_euclid(most));
        let mut range = Range::between(min, self.max.div_euclid(least).max(self.max.div_euclid(most)));
        if least == most && self.multiple.is_multiple_of(least as u64) {
            range.multiple = self.multiple / least as u64;
        }
        range
    }

    /// The range of the remainder by a positive number.
    pub fn modulo(self, divisor: Range) -> Range {
        let multiple = gcd(self.multiple, divisor.multiple).max(1);
        let max = (divisor.max - multiple as i64).max(0);
        Range { min: 0, max: if self.min >= 0 { max.min(self.max) } else { max }, multiple }
    }

    /// The range of one of two values, given how their bounds combine.
    pub fn either(self, other: Range, min: fn(i64, i64) -> i64, max: fn(i64, i64) -> i64) -> Range {
        Range {
            min: min(self.min, other.min),
            max: max(self.max, other.max),
            multiple: gcd(self.multiple, other.multiple),
        }
    }
}
