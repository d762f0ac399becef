//! The schedule item `method`: one product taken as several others, as `precision split` and `precision three` allow.
//!
//! Both make a NaN of an infinity, since they subtract. So a result that is not finite is summed again as it was written.

use super::error::PlanError;
use super::helpers::Helpers;
use super::nest::{Assembled, Nest};
use super::product::{Operand, Part, Product};
use crate::expression::{Access, BinaryOp, LocalId, Subscript, UnaryOp, Value};
use crate::layout::Dim::K;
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
        Method::Split if sum.real() != Element::F32 || !nest.product().scales.is_empty() => {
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
    let (element, factor) = (whole.accumulator(), |operand: &Operand| operand.factor(operand.value.clone(), whole.pair_type));
    let (term, over) = (factor(&whole.operands[0]).binary(BinaryOp::Mul, factor(&whole.operands[1])), whole.group(K).collect());
    let products = if method == Method::Split { in_pieces(nest, helpers, &whole) } else { in_three(nest, &whole) };
    let sums = products.iter().map(|product| product.term.clone()).collect_vec();
    let less = |a: &Value, b: &Value| a.clone().binary(BinaryOp::Sub, b.clone());
    let parts = match &sums[..] {
        [reals, imaginaries, both] => vec![less(reals, imaginaries), less(&less(both, reals), imaginaries)],
        parts => parts.to_vec(),
    };
    nest.loops[0].products = products;
    nest.assembled = Some(Assembled { method, into: whole.into, element, parts, over, term });
    Ok(())
}

/// A real product like `whole`, with an accumulator of its own.
fn real_product(nest: &mut Nest, whole: &Product, suffix: &str, operands: Vec<Operand>) -> Product {
    let (into, real) = (LocalId(nest.locals.len() as u32), whole.accumulator().real());
    nest.locals.push(format!("{}_{suffix}", nest.local_name(whole.into)));
    Product { into, operands, pair_type: real, term: Value::Local(real, into), runs: None, ..whole.clone() }
}

fn in_three(nest: &mut Nest, whole: &Product) -> Vec<Product> {
    let mut product = |(part, suffix)| {
        let operands = whole.operands.iter().map(|operand| Operand { part: Some(part), ..operand.clone() });
        real_product(nest, whole, suffix, operands.collect())
    };
    [(Part::Real, "reals"), (Part::Imag, "imaginaries"), (Part::Sum, "both")].map(&mut product).to_vec()
}

/// Earlier launches store the pieces of each operand as planes, and a further reduced index walks their pairs.
///
/// For complex numbers it does so twice. The first operand's real parts meet the second's, and then its imaginary parts
/// meet the second's negated imaginary ones. That is the real part; the imaginary part takes each of those one later.
fn in_pieces(nest: &mut Nest, helpers: &mut Helpers, whole: &Product) -> Vec<Product> {
    let parts = i64::from(whole.accumulator().parts());
    let planes = [0, 1].map(|position| store_pieces(nest, helpers, whole, position));
    let index = nest.add_index("pair", (PAIRS * parts).into());
    let over = |a: Subscript, b: i64| Subscript::Div(a.into(), b.into());
    let within = |a: Subscript, b: i64| Subscript::Mod(a.into(), b.into());
    let (pair, part) = (within(Subscript::Index(index), PAIRS), over(Subscript::Index(index), PAIRS));
    // The pairs are (0, 0), (0, 1), (0, 2), (1, 0), (1, 1) and (2, 0).
    let first = over(pair.clone().times(2).plus(Subscript::constant(-3)).extreme(HostOp::Max, Subscript::constant(0)), 3);
    let second = within(within(pair, 5), 3);
    let operand = |position: usize, name: String, piece: &Subscript, part: Subscript| {
        let mut read = planes[position].clone();
        *read.subscripts.last_mut().expect("the planes are the last axis") = piece.clone().plus(part.times(PIECES));
        Operand::named(name, Value::Read(read))
    };
    let [rows, columns] = [0, 1].map(|position| whole.operands[position].name.clone());
    let whole = &Product { groups: [&whole.groups[..], &[K]].concat(), ..whole.clone() };
    let mut product = |(number, suffix): (i64, &str)| {
        let name = if number == 0 { columns.clone() } else { format!("{columns}_{suffix}") };
        let met = part.clone().times(-1).plus(Subscript::constant(number + parts - 1));
        real_product(nest, whole, suffix, vec![operand(0, rows.clone(), &first, part.clone()), operand(1, name, &second, met)])
    };
    (0..parts).zip(["real", "imaginary"]).map(&mut product).collect()
}

/// The planes of the operand at `position`, along the last axis of a new temporary.
fn store_pieces(nest: &Nest, helpers: &mut Helpers, whole: &Product, position: usize) -> Access {
    let (mut nest, operand) = (nest.clone(), &whole.operands[position]);
    let mut order = nest.setting.memory_order(nest.source(operand), operand.value.indices());
    let inner = order.iter().copied().find(|&index| [K, OPERAND_DIMS[position]].contains(&whole.groups[index]));
    order.sort_by_key(|&index| Some(index) != inner);
    let mut local = |name: &str, element| {
        nest.locals.push(name.to_owned());
        let id = LocalId(nest.locals.len() as u32 - 1);
        (id, Value::Local(element, id))
    };
    let [(read_id, read), (number_id, number), (rest_id, rest)] =
        [("read", whole.pair_type), ("number", Element::F32), ("rest", Element::F32)].map(|(name, of)| local(name, of));
    let [real, imaginary] = [UnaryOp::Real, UnaryOp::Imag].map(|op| read.clone().unary(op));
    let parts = match (whole.pair_type.kind(), position) {
        (Kind::Complex, 0) => vec![real, imaginary],
        (Kind::Complex, _) => vec![imaginary.clone().unary(UnaryOp::Neg), real, imaginary],
        _ => vec![read],
    };
    order.push(nest.add_index("piece", (PIECES * parts.len() as i64).into()));
    let plane = Box::new(Subscript::Index(nest.indices.len() - 1));
    let pick = |which: Subscript, values: Vec<Value>| {
        let is = |place: usize| {
            let place = Value::Const(Element::I32, Number::Integer(place as i128));
            Value::Integer(Element::I32, which.clone()).binary(BinaryOp::Equal, place)
        };
        let cases = values.into_iter().enumerate();
        cases.reduce(|(_, other), (place, value)| (0, Value::Select(is(place).into(), value.into(), other.into())))
    };
    let left = |x: &Value| x.clone().binary(BinaryOp::Sub, x.clone().cast(Element::BF16).cast(Element::F32));
    let [part, piece] = [
        pick(Subscript::Div(plane.clone(), PIECES.into()), parts),
        pick(Subscript::Mod(plane, PIECES.into()), vec![number.clone(), rest.clone(), left(&rest)]),
    ]
    .map(|picked| picked.expect("there are cases").1);
    let named = [(read_id, operand.factor(operand.value.clone(), whole.pair_type)), (number_id, part), (rest_id, left(&number))];
    let value = named.into_iter().rfold(piece, |body, (id, value)| Value::Let(id, value.into(), body.into()));
    helpers.store_first(&nest, format!("{}_pieces", operand.name), value.cast(Element::BF16), &order)
}
