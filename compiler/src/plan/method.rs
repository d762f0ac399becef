//! The schedule item `method`: one product taken as several others, as `precision split` and `precision three` allow.
//!
//! Both make a NaN of an infinity, since they subtract. So a result that is not finite is summed again as it was written.

use super::error::PlanError;
use super::helpers::Helpers;
use super::nest::{Assembled, Nest};
use super::product::{Operand, Product};
use crate::contraction::Reduction;
use crate::expression::BinaryOp::{Add, Equal, Mul, Sub};
use crate::expression::UnaryOp::{Imag, Neg, Real};
use crate::expression::{Access, LocalId, ReduceOp, Subscript, Value};
use crate::layout::Dim::{self, Batch, K};
use crate::layout::OPERAND_DIMS;
use crate::schedule::Method;
use einsmith_runtime::{Element, HostOp, Kind, Number};
use itertools::Itertools;

/// The `bf16` values whose sum is an `f32`.
const PIECES: i64 = 3;
/// The products of two pieces that reach the 24 digits of an `f32`. The other three are under its last place.
const PAIRS: i64 = 6;

/// Why `nest` cannot use `method`, if it cannot.
pub fn obstacle(nest: &Nest, method: Method) -> Option<&'static str> {
    let sum = nest.product().accumulator();
    match method {
        Method::Split if !nest.precision.split => Some("the source does not say `precision split`"),
        Method::Three if !nest.precision.three => Some("the source does not say `precision three`"),
        _ if nest.loops.iter().flat_map(|each| each.reductions()).count() > 1 => Some("the kernel has several sums"),
        _ if !nest.product().is_sum_of_products() || !nest.product().is_outer() => Some("this is no matrix product"),
        _ if !nest.setting.ragged.is_empty() => Some("the extents of the product depend on the data"),
        Method::Split if sum.real() != Element::F32 || nest.product().is_scaled() => {
            Some("only products of `f32` and `c64` are split")
        }
        Method::Three if nest.operands().iter().any(|it| it.value.element().kind() != Kind::Complex) => {
            Some("both operands must be complex")
        }
        _ => None,
    }
}

/// Replaces the product of `nest` with those of `method`.
pub fn apply(nest: &mut Nest, helpers: &mut Helpers, method: Method) -> Result<(), PlanError> {
    obstacle(nest, method).map_or(Ok(()), |reason| Err(PlanError::refused("method", reason.to_owned())))?;
    let whole = nest.product().clone();
    let [a, b] = [0, 1].map(|position| factor(&whole, position));
    let sum = Reduction { into: whole.into, op: ReduceOp::Sum, over: whole.group(K).collect(), term: a.binary(Mul, b) };
    let take_apart = if method == Method::Split { in_pieces } else { in_three };
    nest.loops[0].products = take_apart(nest, helpers, &whole, sum);
    // The bounds on the error do not allow both.
    (nest.method, nest.precision.tf32) = (Some(method), false);
    Ok(())
}

/// The complex number with these parts, which have its type and are finite.
pub fn complex(real: Value, imaginary: Value) -> Value {
    let unit = Value::Const(real.element(), Number::Complex(0.0, 1.0));
    real.binary(Add, imaginary.binary(Mul, unit))
}

fn factor(whole: &Product, position: usize) -> Value {
    whole.operands[position].factor(whole.operands[position].value.clone(), whole.pair_type)
}

fn new_local(nest: &mut Nest, name: String, element: Element) -> (LocalId, Value) {
    nest.locals.push(name);
    let local = LocalId(nest.locals.len() as u32 - 1);
    (local, Value::Local(element, local))
}

/// A real product with an accumulator of its own. It has the groups of `whole`, and `group` for one more index.
fn real_product(nest: &mut Nest, whole: &Product, suffix: &str, operands: [Operand; 2], group: Dim) -> Product {
    let (pair_type, groups) = (whole.accumulator().real(), [&whole.groups[..], &[group]].concat());
    let (into, term) = new_local(nest, format!("{}_{suffix}", nest.local_name(whole.into)), pair_type);
    Product { into, operands: operands.into(), pair_type, term, runs: None, groups, ..whole.clone() }
}

fn in_plane(planes: &Access, plane: Subscript) -> Value {
    let mut read = planes.clone();
    *read.subscripts.last_mut().expect("the planes are the last axis") = plane;
    Value::Read(read)
}

/// Earlier launches store the real parts of each operand, its imaginary parts and their sums as three planes. The
/// kernel is a batch of three real products, and a later launch puts those together.
///
/// Within one kernel, three sets of accumulators leave too small a tile, and each addition stalls the matrix unit.
fn in_three(nest: &mut Nest, helpers: &mut Helpers, whole: &Product, sum: Reduction) -> Vec<Product> {
    let planes = [0, 1].map(|position| {
        store_planes(nest, helpers, whole, position, 3, |_, read, plane| {
            let [real, imaginary] = [Real, Imag].map(|op| read.clone().unary(op));
            pick(plane, vec![real.clone(), imaginary.clone(), real.binary(Add, imaginary)])
        })
    });
    let mut order = nest.setting.memory_order(nest.result(), nest.free());
    let plane = nest.add_index("plane", 3.into());
    order.push(plane);
    let operand = |position: usize| {
        Operand::named(whole.operands[position].name.clone(), in_plane(&planes[position], Subscript::Index(plane)))
    };
    let product = real_product(nest, whole, "real", [0, 1].map(operand), Batch);
    helpers.finish_later(nest, (product.term.clone(), &order), sum, |sums| {
        let [reals, imaginaries, both] = [0, 1, 2].map(|plane| in_plane(sums, Subscript::constant(plane)));
        let real = reals.clone().binary(Sub, imaginaries.clone());
        complex(
            real.cast(whole.accumulator()),
            both.binary(Sub, reals).binary(Sub, imaginaries).cast(whole.accumulator()),
        )
    });
    vec![product]
}

/// Earlier launches store the pieces of each operand as planes, and a further reduced index walks their pairs.
///
/// For complex numbers it does so twice: the first operand has planes for its real and then its imaginary parts, and
/// the second for its negated imaginary, its real and its imaginary parts. Each part of the sum takes two of those.
fn in_pieces(nest: &mut Nest, helpers: &mut Helpers, whole: &Product, sum: Reduction) -> Vec<Product> {
    let parts = i64::from(whole.accumulator().parts());
    let planes = [0, 1].map(|position| {
        let count = if position == 0 { parts } else { 2 * parts - 1 };
        store_planes(nest, helpers, whole, position, PIECES * count, |nest, read, plane| {
            let [real, imaginary] = [Real, Imag].map(|op| read.clone().unary(op));
            let parts = match count {
                1 => vec![read],
                2 => vec![real, imaginary],
                _ => vec![imaginary.clone().unary(Neg), real, imaginary],
            };
            piece(nest, pick(over(plane.clone(), PIECES), parts), within(plane, PIECES))
        })
    });
    let index = Subscript::Index(nest.add_index("pair", (PAIRS * parts).into()));
    let (pair, part) = (within(index.clone(), PAIRS), over(index, PAIRS));
    // The pairs are (0, 0), (0, 1), (0, 2), (1, 0), (1, 1) and (2, 0).
    let first =
        over(pair.clone().times(2).plus(Subscript::constant(-3)).extreme(HostOp::Max, Subscript::constant(0)), 3);
    let second = within(within(pair, 5), 3);
    let [rows, columns] = [0, 1].map(|position| &whole.operands[position].name);
    let mut product = |(number, suffix): (i64, &str)| {
        let name = if number == 0 { columns.clone() } else { format!("{columns}_{suffix}") };
        let met = part.clone().times(-1).plus(Subscript::constant(number + parts - 1));
        let operands = [
            Operand::named(rows.clone(), in_plane(&planes[0], first.clone().plus(part.clone().times(PIECES)))),
            Operand::named(name, in_plane(&planes[1], second.clone().plus(met.times(PIECES)))),
        ];
        real_product(nest, whole, suffix, operands, K)
    };
    let products = (0..parts).zip(["real", "imaginary"]).map(&mut product).collect_vec();
    let parts = products.iter().map(|it| it.term.clone()).collect();
    nest.assembled = Some(Assembled { sum, element: whole.accumulator(), parts });
    products
}

fn over(subscript: Subscript, divisor: i64) -> Subscript {
    Subscript::Div(subscript.into(), divisor.into())
}

fn within(subscript: Subscript, modulus: i64) -> Subscript {
    Subscript::Mod(subscript.into(), modulus.into())
}

/// The one of `values` whose place is `which`.
fn pick(which: Subscript, values: Vec<Value>) -> Value {
    let or_else = |(_, other): (i128, Value), (place, value): (i128, Value)| {
        let is_it = Value::Integer(Element::I32, which.clone())
            .binary(Equal, Value::Const(Element::I32, Number::Integer(place)));
        (place, Value::Select(is_it.into(), value.into(), other.into()))
    };
    (0..).zip(values).reduce(or_else).expect("there are values").1
}

/// The piece of `number` whose place is `which`. Each is what the ones before it leave, rounded.
fn piece(nest: &mut Nest, number: Value, which: Subscript) -> Value {
    let [(whole_id, whole), (rest_id, rest)] =
        ["whole", "rest"].map(|name| new_local(nest, name.to_owned(), Element::F32));
    let left = |x: &Value| x.clone().binary(Sub, x.clone().cast(Element::BF16).cast(Element::F32));
    let piece = Value::Let(rest_id, left(&whole).into(), pick(which, vec![whole, rest.clone(), left(&rest)]).into());
    Value::Let(whole_id, number.into(), piece.into()).cast(Element::BF16)
}

/// Has an earlier launch store `count` planes of the operand at `position`, along the last axis of a temporary.
/// `value` takes an element of the operand and the number of the plane.
fn store_planes(
    nest: &Nest,
    helpers: &mut Helpers,
    whole: &Product,
    position: usize,
    count: i64,
    value: impl FnOnce(&mut Nest, Value, Subscript) -> Value,
) -> Access {
    let (nest, operand) = (&mut nest.clone(), &whole.operands[position]);
    let mut order = nest.setting.memory_order(nest.source(operand), operand.value.indices());
    let inner = order.iter().copied().find(|&index| [K, OPERAND_DIMS[position]].contains(&whole.groups[index]));
    order.sort_by_key(|&index| Some(index) != inner);
    let (plane, (local, read)) =
        (nest.add_index("plane", count.into()), new_local(nest, "read".to_owned(), whole.pair_type));
    order.push(plane);
    let value = Value::Let(local, factor(whole, position).into(), value(nest, read, Subscript::Index(plane)).into());
    helpers.store_first(nest, format!("{}_planes", operand.name), value, &order)
}
