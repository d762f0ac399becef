//! Runs of an index over which a subscript does not change. `k / 128` has a *grain* of 128 along `k`.

use crate::expression::{Access, IndexId, Subscript, Value};
use crate::facts::Facts;
use einsmith_runtime::HostExpr;
use num_integer::gcd;

/// A subscript that counts up by one every `grain` places, from a multiple of `period` until the next. With a period of
/// 0 it starts from 0 and never stops.
#[derive(Clone, Copy)]
struct Count {
    grain: u64,
    period: u64,
}

fn positive(facts: &Facts, number: &HostExpr) -> Option<u64> {
    facts.value(number).and_then(|value| u64::try_from(value).ok()).filter(|&value| value > 0)
}

/// A number that divides `subscript`.
fn multiple(facts: &Facts, subscript: &Subscript) -> u64 {
    match subscript {
        Subscript::Fixed(number) | Subscript::Scale(_, number) => facts.range(number).multiple,
        Subscript::Add(a, b) => gcd(multiple(facts, a), multiple(facts, b)),
        _ => 1,
    }
}

fn count(facts: &Facts, subscript: &Subscript, index: IndexId) -> Option<Count> {
    let shortened = |inner, by| count(facts, inner, index).map(|it| Count { period: gcd(it.period, by), ..it });
    match subscript {
        Subscript::Index(own) if *own == index => Some(Count { grain: 1, period: 0 }),
        Subscript::Add(a, b) if !b.uses(index) => shortened(a, multiple(facts, b)),
        Subscript::Add(a, b) if !a.uses(index) => shortened(b, multiple(facts, a)),
        Subscript::Mod(a, modulus) => shortened(a, positive(facts, modulus)?),
        Subscript::Div(a, divisor) => {
            let (Count { grain, period }, divisor) = (count(facts, a, index)?, positive(facts, divisor)?);
            let whole = gcd(period, divisor);
            Some(Count {
                grain: grain.checked_mul(whole)?,
                period: if whole == divisor { period / divisor } else { 1 },
            })
        }
        _ => None,
    }
}

/// The length of the aligned runs of `index` over which `subscript` is constant; 0 if it lacks the index.
fn of_subscript(facts: &Facts, subscript: &Subscript, index: IndexId) -> u64 {
    let inherited = || subscript.operands().into_iter().map(|operand| of_subscript(facts, operand, index)).fold(0, gcd);
    count(facts, subscript, index).map_or_else(inherited, |count| count.grain)
}

/// The length of the aligned runs of `index` over which `value` is constant; 0 if it lacks the index.
pub fn grain(facts: &Facts, value: &Value, index: IndexId) -> u64 {
    value.subscripts().map(|subscript| of_subscript(facts, subscript, index)).fold(0, gcd)
}

/// As [`grain`], within a tile of `extent`.
pub fn grain_in_tile(facts: &Facts, value: &Value, index: IndexId, extent: u32) -> u32 {
    gcd(grain(facts, value, index), extent.into()) as u32
}

/// `access` with each two axes made one that continue each other in memory and that one index walks in turn, as
/// `k` does in `W[k / 32, k % 32]`.
pub fn merged(facts: &Facts, access: &Access) -> Access {
    let (tensor, axes) = (&access.tensor, 0..access.subscripts.len());
    let joined = |high: usize, low: usize| {
        let Subscript::Div(place, run) = &access.subscripts[high] else { return None };
        let (within, grain) = match &access.subscripts[low] {
            Subscript::Div(within, grain) => (&**within, positive(facts, grain)?),
            within => (within, 1),
        };
        let extent = positive(facts, &tensor.shape[low])?;
        let is_one_run = *within == Subscript::Mod(place.clone(), run.clone())
            && positive(facts, run)? == grain * extent
            && positive(facts, &tensor.strides[high])? == positive(facts, &tensor.strides[low])? * extent;
        is_one_run.then(|| (high, low, Subscript::Div(place.clone(), (grain as i64).into())))
    };
    let found = axes.clone().find_map(|high| axes.clone().find_map(|low| joined(high, low)));
    found.map_or_else(|| access.clone(), |(high, low, subscript)| access.with_axes_joined(high, low, subscript))
}
