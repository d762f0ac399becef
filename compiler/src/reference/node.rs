//! An expression with the problem's numbers filled in and its reductions looked up in tables.

use super::Inputs;
use super::bounded::{Bounded, underflow, unit};
use super::functions::{shifted_exp, unary};
use super::sample::Coordinates;
use crate::expression::{BinaryOp, IndexId, UnaryOp};
use einsmith_runtime::{Element, Number};

pub enum Node {
    Known(Bounded),
    Integer(Element, Position),
    /// A parameter's position, its zero, and for each axis its subscript and stride.
    Input(usize, Number, Vec<(Coordinate, i64)>),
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
    /// It may be taken as 0 if it is smaller than this.
    Flush(f64),
    /// Its factors may be applied in another order, in which an infinity or a NaN need not arise.
    Reordered,
    /// It is a divisor, and its reciprocal may be rounded to this type and multiplied by.
    Reciprocal(Element),
    /// It is rounded to this type, but perhaps as a multiple of itself that is no smaller.
    Rescaled(Element),
}

/// A subscript.
pub enum Position {
    Index(IndexId),
    Fixed(i64),
    Add(Box<[Position; 2]>),
    Scale(Box<Position>, i64),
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
    fn at(&self, point: &[i64]) -> i64 {
        match self {
            Position::Index(index) => point[*index],
            Position::Fixed(value) => *value,
            Position::Add(parts) => parts[0].at(point).wrapping_add(parts[1].at(point)),
            Position::Scale(inner, factor) => inner.at(point).wrapping_mul(*factor),
            Position::Div(inner, divisor) => inner.at(point).div_euclid(*divisor),
            Position::Mod(inner, divisor) => inner.at(point).rem_euclid(*divisor),
        }
    }
}

impl Coordinate {
    /// `None` outside the axis.
    #[inline]
    fn at(&self, point: &[i64]) -> Option<i64> {
        let coordinate = if let Position::Index(index) = self.0 { point[index] } else { self.0.at(point) };
        (coordinate >= 0 && coordinate < self.1).then_some(coordinate)
    }
}

impl Node {
    /// The value where each index has its entry in `point`.
    pub fn at(&self, point: &[i64], memory: Memory) -> Bounded {
        match self {
            Node::Known(value) => *value,
            Node::Integer(element, position) => {
                Bounded::exact(element.round(Number::Integer(position.at(point).into())))
            }
            Node::Input(parameter, zero, axes) => {
                let mut offset = 0;
                for (coordinate, stride) in axes {
                    let Some(coordinate) = coordinate.at(point) else { return Bounded::exact(*zero) };
                    offset += coordinate * stride;
                }
                Bounded::exact((memory.inputs)(*parameter, offset))
            }
            Node::Table(step, zero, subscripts) => {
                let (table, mut place) = (&memory.tables[*step], 0);
                for (coordinate, axis) in subscripts.iter().zip(&table.axes) {
                    let Some(coordinate) = coordinate.at(point) else { return Bounded::exact(*zero) };
                    place = place * axis.len() + axis.place(coordinate);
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
                sides[0].at(point, memory).binary(*op, sides[1].at(point, memory), *element)
            }
            Node::Select(parts) => {
                let condition = parts[0].at(point, memory);
                let (taken, other) = if condition.value.is_zero() { (2, 1) } else { (1, 2) };
                let value = parts[taken].at(point, memory);
                if condition.error == 0.0 { value } else { value.or_else(parts[other].at(point, memory)) }
            }
            Node::Loss(loss, inner) => loss.apply(inner.at(point, memory)),
        }
    }

    /// Each table that it reads, with the subscripts.
    pub fn tables(&self) -> Vec<(usize, &[Coordinate])> {
        match self {
            Node::Known(_) | Node::Integer(..) | Node::Input(..) => Vec::new(),
            Node::Table(step, _, subscripts) => vec![(*step, subscripts)],
            Node::Narrow(_, inner)
            | Node::Complex(inner)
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
            Loss::Reordered if !x.magnitude().is_finite() => f64::INFINITY,
            _ if x.magnitude() + x.error == 0.0 || !x.magnitude().is_finite() => 0.0,
            Loss::Tf32 if x.error == 0.0 && is_tf32(x.value.real()) && is_tf32(x.value.imaginary()) => 0.0,
            Loss::Tf32 | Loss::Tf32Product => (x.magnitude() + x.error) / 1024.0 + underflow(Element::F32),
            Loss::Temporary(element) => unit(element) * (x.magnitude() + x.error) + underflow(element),
            Loss::Reciprocal(_) if x.error == 0.0 && x.magnitude().to_bits().trailing_zeros() >= 52 => 0.0,
            Loss::Reciprocal(element) => unit(element) * (x.magnitude() + x.error),
            Loss::Rescaled(element) => {
                let most = x.magnitude() + x.error;
                let may_overflow = !element.round(Number::Float(most)).real().is_finite();
                if may_overflow { f64::INFINITY } else { (unit(element) * most).max(underflow(element).min(most)) }
            }
            Loss::Flush(least) if x.magnitude() - x.error < least => x.magnitude(),
            Loss::Flush(_) | Loss::Reordered => 0.0,
        };
        Bounded { error: x.error + error, ..x }
    }
}
