//! An expression with the problem's numbers filled in and its reductions looked up in tables.

use super::Inputs;
use super::bounded::{Bounded, underflow, unit};
use super::functions::{binary, shifted_exp, unary};
use super::sample::Coordinates;
use crate::expression::{BinaryOp, IndexId, UnaryOp};
use einsmith_runtime::{Element, Number};

pub enum Node {
    Known(Bounded),
    Integer(Element, Position),
    /// A parameter's position and the offset to start from, its zero, and for each axis its subscript and stride.
    Input((usize, i64), Number, Vec<(Coordinate, i64)>),
    /// An earlier step's position, its zero, and the subscripts.
    Table(usize, Number, Vec<Coordinate>),
    /// A cast that may change the value.
    Narrow(Element, Box<Node>),
    /// A cast from a real type to a complex one that holds it.
    Complex(Box<Node>),
    Unary(UnaryOp, Element, Box<Node>),
    /// `exp(x - top)`, of which this holds the argument.
    ShiftedExp(Element, Box<Node>),
    Binary(BinaryOp, Element, Box<[Node; 2]>),
    Select(Box<[Node; 3]>),
    /// `x != x`, on which no rounding bears.
    IsNan(Box<Node>),
    /// Whether a condition holds, or could in a kernel.
    MayHold(Box<Node>),
    /// A value that a kernel may round in this way without being told to.
    Loss(Loss, Box<Node>),
}

#[derive(Clone, Copy)]
pub enum Loss {
    /// The low 13 bits of an `f32` may be dropped.
    Tf32,
    /// So may those of a product that it is part of.
    Tf32Product,
    /// A product that it is part of may be rounded to this type.
    Temporary(Element),
    /// It may be three `bf16` pieces, of which the least may be taken as 0, and whose least products are left out.
    Pieces,
    /// It may be taken as 0 if it is smaller than this.
    Flush(f64),
    /// It is a sum of this many products, each of which may be taken as 0 if it is subnormal, as may each partial sum.
    FlushedTerms(f64),
    /// Its factors may be applied in another order, in which an infinity or a NaN need not arise.
    Reordered,
    /// It may multiply the sum of several terms. If it is infinite, their signs then no longer make a NaN.
    Scale,
    /// It is a divisor, and its reciprocal may be rounded to this type and multiplied by.
    Reciprocal(Element),
    /// It is rounded to this type, but perhaps as a multiple of itself that is no smaller.
    Rescaled(Element),
    /// It may be anything.
    Unspecified,
}

/// A subscript.
pub enum Position {
    Index(IndexId),
    Fixed(i64),
    Add(Box<[Position; 2]>),
    Scale(Box<Position>, i64),
    /// A value that is held within this size.
    Saturated(Box<Position>, i64),
    /// A read of an integer tensor.
    Lookup(Box<Node>),
    /// A vector, which is read where the only index stands; its length; and the place whose segment is sought.
    Segment(Box<Node>, i64, Box<Position>),
    /// The greater of the two if the flag is set, and else the lesser.
    Extreme(bool, Box<[Position; 2]>),
    Div(Box<Position>, i64),
    Mod(Box<Position>, i64),
}

/// A subscript and the extent of its axis.
pub struct Coordinate(pub Position, pub i64);

/// The values of a step at the points of a grid, in row-major order.
#[derive(Default)]
pub struct Table {
    pub axes: Vec<Coordinates>,
    pub values: Vec<Bounded>,
}

/// All that a [`Node`] reads.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub inputs: Inputs<'a>,
    pub tables: &'a [Table],
}

impl Position {
    /// Its value, and whether a lookup on the way could have gone otherwise.
    fn at(&self, point: &[i64], memory: Memory) -> (i128, bool) {
        let of = |inner: &Position, op: &dyn Fn(i128) -> i128| {
            let (value, is_doubtful) = inner.at(point, memory);
            (op(value), is_doubtful)
        };
        let whole = |read: Bounded| (if let Number::Integer(value) = read.value { value } else { 0 }, read.error > 0.0);
        match self {
            Position::Index(index) => (point[*index].into(), false),
            Position::Fixed(value) => ((*value).into(), false),
            Position::Add(parts) => {
                let [a, b] = parts.each_ref().map(|part| part.at(point, memory));
                (a.0.wrapping_add(b.0), a.1 || b.1)
            }
            Position::Extreme(is_greater, parts) => {
                let [a, b] = parts.each_ref().map(|part| part.at(point, memory));
                (if *is_greater { a.0.max(b.0) } else { a.0.min(b.0) }, a.1 || b.1)
            }
            Position::Scale(inner, factor) => of(inner, &|value| value.wrapping_mul((*factor).into())),
            Position::Saturated(inner, limit) => of(inner, &|value| value.clamp((-limit).into(), (*limit).into())),
            Position::Div(inner, divisor) => of(inner, &|value| value.div_euclid((*divisor).into())),
            Position::Mod(inner, divisor) => of(inner, &|value| value.rem_euclid((*divisor).into())),
            Position::Lookup(read) => whole(read.at(point, memory)),
            Position::Segment(ends, length, place) => {
                let ((place, mut is_doubtful), mut rest) = (place.at(point, memory), 0..*length);
                while !rest.is_empty() {
                    let middle = rest.start.midpoint(rest.end);
                    let (end, may_differ) = whole(ends.at(&[middle], memory));
                    (rest, is_doubtful) = (
                        if end <= place { middle + 1..rest.end } else { rest.start..middle },
                        is_doubtful || may_differ,
                    );
                }
                (rest.start.into(), is_doubtful)
            }
        }
    }

    /// Each table that it looks up. All of a vector of segments is needed, so that has no subscripts.
    fn tables(&self) -> Vec<(usize, &[Coordinate])> {
        match self {
            Position::Index(_) | Position::Fixed(_) => Vec::new(),
            Position::Add(parts) | Position::Extreme(_, parts) => parts.iter().flat_map(Position::tables).collect(),
            Position::Scale(inner, _)
            | Position::Saturated(inner, _)
            | Position::Div(inner, _)
            | Position::Mod(inner, _) => inner.tables(),
            Position::Lookup(read) => read.tables(),
            Position::Segment(ends, _, place) => {
                ends.tables().into_iter().map(|(table, _)| (table, &[][..])).chain(place.tables()).collect()
            }
        }
    }
}

impl Coordinate {
    /// Outside the axis, the error is what the read gives instead: `zero`, or anything if the place is in doubt.
    #[inline]
    fn at(&self, point: &[i64], memory: Memory, zero: Number) -> Result<i64, Bounded> {
        let (coordinate, is_doubtful) =
            if let Position::Index(index) = self.0 { (point[index].into(), false) } else { self.0.at(point, memory) };
        match is_doubtful {
            false if (0..self.1.into()).contains(&coordinate) => Ok(coordinate as i64),
            _ => Err(doubted(zero, is_doubtful)),
        }
    }
}

fn doubted(value: Number, is_doubtful: bool) -> Bounded {
    Bounded { value, error: if is_doubtful { f64::INFINITY } else { 0.0 } }
}

impl Node {
    /// The value where each index has its entry in `point`.
    pub fn at(&self, point: &[i64], memory: Memory) -> Bounded {
        match self {
            Node::Known(value) => *value,
            Node::Integer(element, position) => {
                let (value, is_doubtful) = position.at(point, memory);
                doubted(element.round(Number::Integer(value)), is_doubtful)
            }
            Node::Input((parameter, start), zero, axes) => {
                let mut offset = *start;
                for (coordinate, stride) in axes {
                    match coordinate.at(point, memory, *zero) {
                        Ok(coordinate) => offset += coordinate * stride,
                        Err(outside) => return outside,
                    }
                }
                Bounded::exact((memory.inputs)(*parameter, offset))
            }
            Node::Table(step, zero, subscripts) => {
                let (table, mut place) = (&memory.tables[*step], 0);
                for (coordinate, axis) in subscripts.iter().zip(&table.axes) {
                    match coordinate.at(point, memory, *zero) {
                        Ok(coordinate) => place = place * axis.len() + axis.place(coordinate),
                        Err(outside) => return outside,
                    }
                }
                table.values[place]
            }
            Node::Narrow(to, inner) => inner.at(point, memory).narrow(*to),
            Node::Complex(inner) => {
                let real = inner.at(point, memory);
                Bounded { value: Number::Complex(real.value.real(), 0.0), ..real }
            }
            Node::Unary(op, element, inner) => unary(*op, inner.at(point, memory), *element),
            Node::ShiftedExp(element, inner) => shifted_exp(inner.at(point, memory), *element),
            Node::Binary(op, element, sides) => {
                binary(*op, sides[0].at(point, memory), sides[1].at(point, memory), *element)
            }
            Node::Select(parts) => {
                let condition = parts[0].at(point, memory);
                let (taken, other) = if condition.value.is_zero() { (2, 1) } else { (1, 2) };
                let value = parts[taken].at(point, memory);
                if condition.error == 0.0 { value } else { value.or_else(parts[other].at(point, memory)) }
            }
            Node::IsNan(inner) => {
                let x = inner.at(point, memory);
                Bounded::truth(x.value.real().is_nan() || x.value.imaginary().is_nan(), x.error == f64::INFINITY)
            }
            Node::MayHold(inner) => {
                let condition = inner.at(point, memory);
                Bounded::truth(!condition.value.is_zero() || condition.error > 0.0, false)
            }
            Node::Loss(loss, inner) => loss.apply(inner.at(point, memory)),
        }
    }

    /// Each table that it reads, with the subscripts.
    pub fn tables(&self) -> Vec<(usize, &[Coordinate])> {
        match self {
            Node::Known(_) => Vec::new(),
            Node::Integer(_, position) => position.tables(),
            Node::Input(_, _, axes) => axes.iter().flat_map(|(coordinate, _)| coordinate.0.tables()).collect(),
            Node::Table(step, _, subscripts) => {
                [(*step, &subscripts[..])].into_iter().chain(subscripts.iter().flat_map(|it| it.0.tables())).collect()
            }
            Node::Narrow(_, inner)
            | Node::Complex(inner)
            | Node::IsNan(inner)
            | Node::MayHold(inner)
            | Node::Unary(_, _, inner)
            | Node::ShiftedExp(_, inner)
            | Node::Loss(_, inner) => inner.tables(),
            Node::Binary(_, _, sides) => sides.iter().flat_map(Node::tables).collect(),
            Node::Select(parts) => parts.iter().flat_map(Node::tables).collect(),
        }
    }
}

impl Loss {
    fn apply(self, x: Bounded) -> Bounded {
        let is_tf32 = |part: f64| part.to_bits().trailing_zeros() >= 42;
        let error = match self {
            Loss::Unspecified => f64::INFINITY,
            Loss::Reordered if !x.magnitude().is_finite() => f64::INFINITY,
            Loss::Scale if x.magnitude().is_infinite() => f64::INFINITY,
            _ if x.magnitude() + x.error == 0.0 || !x.magnitude().is_finite() => 0.0,
            Loss::Tf32 if x.error == 0.0 && is_tf32(x.value.real()) && is_tf32(x.value.imaginary()) => 0.0,
            Loss::Tf32 | Loss::Tf32Product => (x.magnitude() + x.error) / 1024.0 + underflow(Element::F32),
            Loss::Pieces => 2.0 * unit(Element::F32) * (x.magnitude() + x.error) + 4.0 * f64::from(f32::MIN_POSITIVE),
            Loss::Temporary(element) => unit(element) * (x.magnitude() + x.error) + underflow(element),
            Loss::Reciprocal(_) if x.error == 0.0 && x.magnitude().to_bits().trailing_zeros() >= 52 => 0.0,
            Loss::Reciprocal(element) => unit(element) * (x.magnitude() + x.error),
            Loss::Rescaled(element) => {
                let most = x.magnitude() + x.error;
                let may_overflow = !element.round(Number::Float(most)).real().is_finite();
                if may_overflow { f64::INFINITY } else { (unit(element) * most).max(underflow(element).min(most)) }
            }
            Loss::Flush(least) if x.magnitude() - x.error < least => x.magnitude(),
            Loss::FlushedTerms(terms) if x.error > 0.0 => 2.0 * terms * f64::from(f32::MIN_POSITIVE),
            Loss::Flush(_) | Loss::FlushedTerms(_) | Loss::Reordered | Loss::Scale => 0.0,
        };
        Bounded { error: x.error + error, ..x }
    }
}
