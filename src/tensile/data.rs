//! What `DataInitType` puts in a tensor, as a function of the place in memory, so that no copy is kept on the host.

use super::error::Read;
use super::node::Node;
use crate::measure::harness::Contents;
use einsmith_runtime::{Element, Kind, Number};
use num_complex::Complex64;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

/// Constant and random data repeat after this many elements. It is prime, so no likely mistake in an address is a
/// multiple of it.
pub const PERIOD: usize = 65521;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fill {
    Zero,
    One,
    Two,
    /// Whole numbers, small enough that sums of their products are exact.
    Random,
    NaN,
    Infinity,
    Serial,
    /// The coordinate in this dimension.
    Coordinate(usize),
    Identity,
    /// The sine, or the cosine, of the serial number, or its magnitude.
    Wave {
        cosine: bool,
        magnitude: bool,
    },
    /// Small fractions of either sign.
    RandomNarrow,
    MinusOne,
    Largest,
    SmallestSubnormal,
    LargestSubnormal,
    /// Floats from -1 to 1, and integers from -128 to 128.
    RandomLimited,
    /// As [`Fill::Wave`], of a random angle.
    RandomWave {
        cosine: bool,
        magnitude: bool,
    },
}

impl Fill {
    pub fn read(code: &Node) -> Read<Fill> {
        use Fill::*;
        Ok(match code.integer_in(0..=26)? {
            code @ 0..=7 => [Zero, One, Two, Random, NaN, Infinity, NaN, Infinity][code as usize],
            code @ 8..=11 => [Serial, Coordinate(0), Coordinate(1), Identity][code as usize - 8],
            code @ 12..=15 => Wave { cosine: code % 2 == 1, magnitude: code >= 14 },
            21 => RandomLimited,
            22 => return Err(code.invalid("this fill needs a value, which a file cannot give")),
            code @ 23.. => RandomWave { cosine: code % 2 == 0, magnitude: code >= 25 },
            code => [RandomNarrow, MinusOne, Largest, SmallestSubnormal, LargestSubnormal][code as usize - 16],
        })
    }

    pub fn read_scalar(code: &Node) -> Read<Fill> {
        Some(Fill::read(code)?)
            .filter(|fill| fill.repeats())
            .ok_or_else(|| code.invalid("only a tensor can be filled so"))
    }

    pub fn scalar(self, element: Element, seed: u64) -> Number {
        self.draw(element, &mut fastrand::Rng::with_seed(seed))
    }

    fn repeats(self) -> bool {
        !matches!(self, Fill::Serial | Fill::Coordinate(_) | Fill::Identity | Fill::Wave { .. })
    }

    /// The next value of a fill that repeats.
    fn draw(self, element: Element, random: &mut fastrand::Rng) -> Number {
        let real = element.real();
        let is_integer = real.kind() == Kind::Integer;
        let bound = match real {
            Element::F32 => 100,
            Element::F64 => 1000,
            _ => 3,
        };
        let mut part = || match self {
            Fill::One => 1.0,
            Fill::Two => 2.0,
            Fill::MinusOne => -1.0,
            Fill::RandomNarrow if !is_integer => f64::from(random.i32(-64..=64)) / 512.0,
            Fill::Random | Fill::RandomNarrow => random.i32(-bound..=bound).into(),
            Fill::RandomLimited if is_integer => random.i32(-128..=128).into(),
            Fill::RandomLimited => 2.0 * random.f64() - 1.0,
            Fill::RandomWave { cosine, magnitude } => wave(random.i32(0..).into(), cosine, magnitude),
            Fill::NaN if !is_integer => f64::NAN,
            Fill::NaN | Fill::Infinity => f64::INFINITY,
            Fill::Largest => largest(real),
            Fill::SmallestSubnormal => real.decode(1).real(),
            Fill::LargestSubnormal => real.decode(fraction_mask(real)).real(),
            _ => 0.0,
        };
        let has_two_parts = element.kind() == Kind::Complex && !matches!(self, Fill::One | Fill::Two | Fill::MinusOne);
        element.round(if has_two_parts { Number::Complex(part(), part()) } else { Number::Float(part()) })
    }
}

fn wave(angle: f64, cosine: bool, magnitude: bool) -> f64 {
    let value = if cosine { angle.cos() } else { angle.sin() };
    if magnitude { value.abs() } else { value }
}

/// The largest finite value: the bits below those of infinity, in the types that have one.
fn largest(element: Element) -> f64 {
    let bits = element.encode(Number::Float(f64::INFINITY));
    element.decode(bits - u128::from(element.decode(bits).real().is_infinite())).real()
}

/// The bits of a float's fraction. Doubling a number adds 1 to the bits above them.
fn fraction_mask(element: Element) -> u128 {
    let [one, two] = [1.0, 2.0].map(|value| element.encode(Number::Float(value)));
    (two - one - 1).max(1)
}

/// One of a tensor's first two axes, which some fills depend on.
#[derive(Clone, Copy)]
pub struct Dimension {
    pub extent: i64,
    pub stride: i64,
}

/// The contents of one tensor.
pub struct Values {
    element: Element,
    fill: Fill,
    /// One period of the values, if they repeat.
    pool: Vec<Complex64>,
    /// The pool as it lies in memory.
    bytes: Vec<u8>,
}

impl Values {
    /// They are made once, since each of many sizes needs the same.
    pub fn shared(fill: Fill, element: Element, seed: u64) -> Arc<Values> {
        type Key = (Fill, Element, u64);
        static MADE: LazyLock<Mutex<HashMap<Key, Arc<Values>>>> = LazyLock::new(Mutex::default);
        let mut made = MADE.lock().expect("no thread panics while it makes values");
        Arc::clone(made.entry((fill, element, seed)).or_insert_with(|| Arc::new(Values::new(fill, element, seed))))
    }

    fn new(fill: Fill, element: Element, seed: u64) -> Values {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = if fill.repeats() { PERIOD } else { 0 };
        let pool: Vec<_> = (0..count).map(|_| complex(fill.draw(element, &mut random))).collect();
        Values { element, fill, bytes: encode(pool.iter().copied(), element), pool }
    }

    /// The memory of a tensor whose first two axes have these extents and strides.
    pub fn contents(self: Arc<Values>, axes: [Dimension; 2]) -> Contents {
        if self.repeats() {
            return Contents::Repeated(self.bytes.clone());
        }
        Contents::Computed(Box::new(move |offsets| encode(offsets.map(|offset| self.at(offset, &axes)), self.element)))
    }

    pub fn repeats(&self) -> bool {
        self.fill.repeats()
    }

    /// The element `offset` places into a tensor whose first two axes have these extents and strides.
    #[inline]
    pub fn at(&self, offset: usize, axes: &[Dimension; 2]) -> Complex64 {
        match self.pool.get(offset % PERIOD) {
            Some(value) => *value,
            None => complex(self.element.round(Number::Float(self.pattern(offset as i64, axes)))),
        }
    }

    fn pattern(&self, offset: i64, axes: &[Dimension; 2]) -> f64 {
        let [Dimension { extent: rows, stride: down }, Dimension { extent: columns, stride: across }] = axes;
        let within_column = if across > down { offset % across } else { offset };
        let coordinates = [within_column / down.max(&1) % rows.max(&1), offset / across.max(&1) % columns.max(&1)];
        match self.fill {
            Fill::Coordinate(dimension) => coordinates[dimension] as f64,
            Fill::Identity => f64::from(coordinates[0] == coordinates[1]),
            Fill::Wave { cosine, magnitude } => wave(offset as f64, cosine, magnitude),
            _ => offset as f64,
        }
    }
}

pub fn encode(values: impl ExactSizeIterator<Item = Complex64>, element: Element) -> Vec<u8> {
    let width = element.bytes() as usize;
    let mut bytes = vec![0; values.len() * width];
    values.zip(bytes.chunks_exact_mut(width)).for_each(|(value, place)| element.write(number(value, element), place));
    bytes
}

/// A value of any of Tensile's types, all of which two `f64` hold exactly.
pub fn complex(number: Number) -> Complex64 {
    Complex64::new(number.real(), number.imaginary())
}

/// The opposite of [`complex`], before rounding to `element`. Integers wrap.
pub fn number(value: Complex64, element: Element) -> Number {
    match element.kind() {
        Kind::Complex => Number::Complex(value.re, value.im),
        Kind::Float => Number::Float(value.re),
        Kind::Integer | Kind::Bool => Number::Integer(value.re as i128),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_fills_are_the_extremes_of_each_type() {
        let value = |fill: Fill, element| fill.scalar(element, 0).real();
        assert_eq!(value(Fill::Largest, Element::F64), f64::MAX);
        assert_eq!(value(Fill::Largest, Element::F16), 65504.0);
        assert_eq!(value(Fill::Largest, Element::F8E4M3Fnuz), 240.0);
        assert_eq!(value(Fill::Largest, Element::I8), 127.0);
        assert_eq!(value(Fill::SmallestSubnormal, Element::F16), 0.5f64.powi(24));
        assert_eq!(value(Fill::LargestSubnormal, Element::F32), f64::from(f32::MIN_POSITIVE.next_down()));
    }

    #[test]
    fn patterns_follow_the_strides() {
        let axes = [Dimension { extent: 3, stride: 1 }, Dimension { extent: 4, stride: 10 }];
        let column = |fill| [20, 21, 22].map(|offset| Values::new(fill, Element::F32, 0).at(offset, &axes).re);
        assert_eq!(column(Fill::Coordinate(0)), [0.0, 1.0, 2.0]);
        assert_eq!(column(Fill::Coordinate(1)), [2.0; 3]);
        assert_eq!(column(Fill::Identity), [0.0, 0.0, 1.0]);
    }
}
