//! The schedule item `fuse`: indices that continue each other in every tensor act as one.

use super::error::{PlanError, find};
use super::grain::merged;
use crate::contraction::{Contraction, Item};
use crate::expression::{Access, IndexId, Subscript, Value};
use crate::schedule::Schedule;
use crate::setting::Setting;
use itertools::{Itertools, iproduct};
use std::collections::HashSet;

/// `contraction` with the index `outer` folded into `inner`, if that leaves every tensor a strided view.
fn fuse_pair(setting: &Setting, contraction: &Contraction, outer: IndexId, inner: IndexId) -> Option<Contraction> {
    let loop_of = |index| {
        contraction.body.iter().position(|item| matches!(item, Item::Loop { over, .. } if over.contains(&index)))
    };
    let axes =
        |access: &Access, index| access.subscripts.iter().positions(|subscript| subscript.uses(index)).collect_vec();
    let is_mergeable = |access: &Access| match (&axes(access, outer)[..], &axes(access, inner)[..]) {
        ([], []) => true,
        (&[high], &[low]) if high == low => continues(setting, contraction, &access.subscripts[low], [outer, inner]),
        (&[high], &[low]) => is_one_run(setting, access, high, low),
        _ => false,
    };
    let is_counted =
        |node: &Value| matches!(node, Value::Integer(_, subscript) if subscript.uses(outer) || subscript.uses(inner));
    let is_alike = outer != inner && loop_of(outer) == loop_of(inner) && contraction.shortcut.is_none();
    let is_plain = is_alike
        && setting.ragged.is_empty()
        && contraction.writes().chain(contraction.reads()).all(is_mergeable)
        && !contraction.values().flat_map(Value::nodes).any(is_counted);
    let merge = |access: &Access| match (&axes(access, outer)[..], &axes(access, inner)[..]) {
        (&[high], &[low]) if high == low => {
            let at_zero = |index| if index == outer { Subscript::constant(0) } else { Subscript::Index(index) };
            let mut merged = access.clone();
            merged.subscripts[low] = access.subscripts[low].substitute(&at_zero);
            merged
        }
        (&[high], &[low]) => access.with_axes_joined(high, low, Subscript::Index(inner)),
        _ => access.clone(),
    };
    let mut fused = match is_plain {
        true => contraction.map_accesses(&merge),
        false if is_alike && loop_of(inner).is_some() => in_blocks(setting, contraction, outer, inner)?,
        false => return None,
    };
    for item in &mut fused.body {
        if let Item::Loop { over, .. } = item {
            over.retain(|&index| index != outer);
        }
        *item = item.renumber(&|index| index - usize::from(index > outer), &|local| local);
    }
    fused.indices[inner].extent = fused.indices[outer].extent.clone() * fused.indices[inner].extent.clone();
    fused.indices.remove(outer);
    fused.parallel -= usize::from(outer < fused.parallel);
    Some(fused)
}

/// `contraction` with a quotient of `inner` for `outer` and the remainder for itself, if the two are the blocks and
/// the places in each of narrow weights, as in `sum[b, j](X[t, 32 * b + j] * W[n, b, j] * S[n, b])`.
fn in_blocks(setting: &Setting, contraction: &Contraction, outer: IndexId, inner: IndexId) -> Option<Contraction> {
    let (facts, [blocks, block]) = (&setting.facts, [outer, inner].map(|index| &contraction.indices[index].extent));
    let is_fixed = [outer, inner].iter().all(|&index| setting.ragged.range(index).is_none());
    let has_bytes = contraction.reads().any(|read| read.tensor.element.bytes() == 1 && read.uses(inner));
    let length = facts.value(block).filter(|length| *length > 0 && length % 16 == 0 && is_fixed && has_bytes)?;
    setting.target.mma.first()?;
    let [quotient, remainder] =
        [Subscript::Div, Subscript::Mod].map(|op| op(Subscript::Index(inner).into(), length.into()));
    let divided = |index| match index {
        _ if index == outer => quotient.clone(),
        _ if index == inner => remainder.clone(),
        _ => Subscript::Index(index),
    };
    let is_whole = |a: &Subscript, b: &Subscript| {
        matches!(a, Subscript::Scale(own, by) if **own == quotient && facts.value(by) == Some(length))
            && *b == remainder
    };
    let joined = |part: &Subscript| {
        matches!(part, Subscript::Add(a, b) if is_whole(a, b) || is_whole(b, a)).then(|| Subscript::loose(inner))
    };
    let total = facts.value(blocks).map(|blocks| blocks * length);
    let plainer = |access: &Access| {
        let mut access = merged(facts, access);
        for (subscript, extent) in access.subscripts.iter_mut().zip(&access.tensor.shape) {
            let is_own =
                [Subscript::loose(inner), Subscript::Div(Subscript::Index(inner).into(), 1.into())].contains(subscript);
            if is_own && total.is_some() && facts.value(extent) == total {
                *subscript = Subscript::Index(inner);
            }
        }
        access
    };
    let fused =
        contraction.map_subscripts(&|subscript| subscript.substitute(&divided).rewrite(&joined)).map_accesses(&plainer);
    let is_split = |read: &Access| read.subscripts.iter().flat_map(Subscript::parts).any(|part| *part == remainder);
    let is_gain = !fused.reads().any(is_split);
    is_gain.then_some(fused)
}

/// Whether a step along `outer` moves `subscript` as far as the whole of `inner` does, as in `64 * a + b`. Only a CPU gains by
/// that, whose short rows would each be tested against the tensor's ends.
fn continues(
    setting: &Setting,
    contraction: &Contraction,
    subscript: &Subscript,
    [outer, inner]: [IndexId; 2],
) -> bool {
    let span =
        || slope(setting, subscript, inner)?.checked_mul(setting.facts.value(&contraction.indices[inner].extent)?);
    setting.target.level().is_some() && span().is_some_and(|span| Some(span) == slope(setting, subscript, outer))
}

/// How much each step along `index` changes `subscript`, if that is known for every call.
fn slope(setting: &Setting, subscript: &Subscript, index: IndexId) -> Option<i64> {
    match subscript {
        _ if !subscript.uses(index) => Some(0),
        Subscript::Index(_) => Some(1),
        Subscript::Add(a, b) => slope(setting, a, index)?.checked_add(slope(setting, b, index)?),
        Subscript::Scale(a, factor) if !a.looks_up() => {
            slope(setting, a, index)?.checked_mul(setting.facts.value(factor)?)
        }
        _ => None,
    }
}

fn is_one_run(setting: &Setting, access: &Access, high: usize, low: usize) -> bool {
    let (tensor, facts) = (&access.tensor, &setting.facts);
    let are_plain = [high, low].iter().all(|&axis| matches!(access.subscripts[axis], Subscript::Index(_)));
    let span = tensor.strides[low].clone() * tensor.shape[low].clone();
    are_plain && facts.value(&span).is_some() && facts.value(&span) == facts.value(&tensor.strides[high])
}

/// Every fusion that is possible and touches no index that the given items name.
pub fn fusions(setting: &Setting, contraction: &Contraction, given: &Schedule) -> Vec<Vec<String>> {
    let lists = [&given.tile, &given.micro, &given.threads, &given.waves, &given.cluster, &given.multiple_of];
    let named = lists
        .into_iter()
        .flatten()
        .map(|(name, _)| name)
        .chain(&given.order)
        .chain(&given.lanes)
        .chain(given.repack.iter().map(|(_, index)| index));
    let named: HashSet<_> = named.collect();
    let (mut fused, mut items) = (contraction.clone(), Vec::<Vec<String>>::new());
    loop {
        let is_open = |&index: &usize| {
            !named.contains(&fused.indices[index].name) && setting.typical(&fused.indices[index].extent) > 1
        };
        let open = (0..fused.indices.len()).filter(is_open).collect_vec();
        let next = iproduct!(&open, &open)
            .find_map(|(&outer, &inner)| Some((outer, inner, fuse_pair(setting, &fused, outer, inner)?)));
        let Some((outer, inner, next)) = next else { return items };
        let mut chain = |index: usize| {
            let name = &fused.indices[index].name;
            items
                .iter()
                .position(|item| item.last() == Some(name))
                .map_or(vec![name.clone()], |item| items.remove(item))
        };
        let joined = [chain(outer), chain(inner)].concat();
        items.push(joined);
        fused = next;
    }
}

/// Applies a schedule's `fuse` items.
pub fn fuse(setting: &Setting, contraction: &Contraction, items: &[Vec<String>]) -> Result<Contraction, PlanError> {
    let mut fused = contraction.clone();
    for names in items {
        let Some((last, outers)) = names.split_last() else { continue };
        for outer in outers.iter().rev() {
            let index = |name| find("fuse", "index", name, fused.indices.iter().map(|index| index.name.as_str()));
            fused = fuse_pair(setting, &fused, index(outer)?, index(last)?).ok_or_else(|| {
                let reason = format!("`{outer}` is not known to continue `{last}` in every tensor that has either");
                PlanError::refused("fuse", reason).help("give each index its own `tile` instead")
            })?;
        }
    }
    Ok(fused)
}
