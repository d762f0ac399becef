//! Reads a contraction's loop tree as a [`Nest`], or says why one tile cannot serve all its reductions.

use super::error::{PlanError, require};
use super::nest::{Assembled, Loop, Nest, Norm};
use super::product::{Product, Runs};
use super::{narrow, runs};
use crate::contraction::{Contraction, Reduction, Store};
use crate::expression::{BinaryOp, IndexId, LocalId, ReduceOp, Value};
use crate::layout::Dim;
use crate::setting::Setting;
use einsmith_runtime::Kind;
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Choices that change how the operands of a product are found.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Each second factor has the rows, if all operands can change places.
    pub swapped: bool,
    /// Operands are [narrowed](narrow) for a matrix instruction, where they can be.
    pub narrowed: bool,
}

/// The nest of `contraction`, with operands for the target's fastest instruction.
pub fn classify(setting: &Setting, contraction: &Contraction) -> Result<Nest, PlanError> {
    classify_as(setting, contraction, Reading { swapped: false, narrowed: !setting.target.mma.is_empty() })
}

/// The nest of `contraction` in one `reading`.
pub fn classify_as(setting: &Setting, contraction: &Contraction, reading: Reading) -> Result<Nest, PlanError> {
    let Reading { swapped, narrowed } = reading;
    let Contraction { indices, precision, .. } = contraction;
    let (mut stores, mut locals) = (contraction.stores(), contraction.locals.clone());
    stores.sort_by_key(|store| Reverse((store.to.subscripts.len(), store.to.tensor.element.bytes())));
    let (mut loops, mut assembled) = (loops(setting, contraction, narrowed)?, None);
    if let Some((shortcut, sum)) =
        contraction.shortcut.as_ref().and_then(|it| Some((it, contraction.reductions().pop()?)))
    {
        let (own, element) = (LocalId(locals.len() as u32), sum.term.element());
        locals.push(format!("{}_parts", locals[sum.into.0 as usize]));
        assembled = Some(Assembled { sum, element, parts: vec![Value::Local(element, own)] });
        loops =
            vec![(Vec::new(), Loop { products: vec![Product::unfactored(own, None, shortcut)], norms: Vec::new() })];
    } else if loops.is_empty() {
        // Each whole result is an operand, so that all loads come before the first store.
        let rank = stores[0].to.subscripts.len();
        let product = |store: &mut Store| {
            let into = LocalId(locals.len() as u32);
            locals.push(format!("{}_value", store.to.tensor.name));
            let local = Value::Local(store.value.element(), into);
            Product::unfactored(into, None, &std::mem::replace(&mut store.value, local))
        };
        let products = stores.iter_mut().filter(|store| store.to.subscripts.len() == rank).map(product).collect();
        loops.push((Vec::new(), Loop { products, norms: Vec::new() }));
    }
    let (reduced, mut loops): (Vec<_>, Vec<_>) = loops.into_iter().unzip();
    name_operands(&mut loops);
    let mut turned = loops.clone().into_iter().filter(|_| swapped).collect_vec();
    if swapped && turned.iter_mut().flat_map(|each| &mut each.products).all(Product::swap) {
        turned.iter_mut().flat_map(|each| &mut each.norms).for_each(|norm| norm.position ^= 1);
        loops = turned;
    }
    let parallel = parallel_groups(&loops, contraction.parallel);
    for (each, over) in loops.iter_mut().zip(reduced) {
        let others =
            (contraction.parallel..indices.len()).map(|index| if over.contains(&index) { Dim::K } else { Dim::Unused });
        let groups = parallel.iter().copied().chain(others).collect_vec();
        each.reductions_mut().for_each(|product| product.groups = groups.clone());
        for product in each.products.iter_mut().filter(|product| runs::is_long_float_sum(product, indices, setting)) {
            product.runs = Some(Runs::Compensated);
        }
    }
    for store in &mut stores {
        store.value = with_totals(&store.value.without_brackets(), &loops);
    }
    let (setting, indices) = (setting.clone(), indices.clone());
    let mut nest = Nest { setting, indices, locals, loops, stores, precision: *precision, method: None, assembled };
    share_accumulators(&mut nest);
    Ok(nest)
}

/// Loops, each with the indices that it runs over.
type Loops = Vec<(Vec<IndexId>, Loop)>;

/// The loops of `contraction`. If its products do not suit one tile and gain nothing by their factors, each is one operand.
fn loops(setting: &Setting, contraction: &Contraction, narrowed: bool) -> Result<Loops, PlanError> {
    let factor = |reduction: Reduction| {
        let written = runs::narrowed(&reduction, &contraction.indices, &setting.facts);
        (if narrowed { narrow::narrowed(written, &reduction, &setting.facts) } else { written }, reduction)
    };
    let factored = contraction.reductions().into_iter().map(factor).collect_vec();
    let can_be_whole = factored.len() > 1 && factored.iter().all(|(product, _)| !product.is_outer());
    arrange(setting, contraction, factored).or_else(|refusal| {
        let whole = |reduction: Reduction| {
            (Product::unfactored(reduction.into, Some(reduction.op), &reduction.term), reduction)
        };
        if can_be_whole {
            arrange(setting, contraction, contraction.reductions().into_iter().map(whole).collect())
        } else {
            Err(refusal)
        }
    })
}

/// Puts each product in its loop, the costliest first.
fn arrange(
    setting: &Setting,
    contraction: &Contraction,
    mut factored: Vec<(Product, Reduction)>,
) -> Result<Loops, PlanError> {
    let length =
        |reduction: &Reduction| setting.volume(reduction.over.iter().map(|&index| &contraction.indices[index]));
    let is_alone = factored.len() == 1;
    factored.sort_by_cached_key(|(product, reduction)| {
        let parallel = reduction.term.indices().range(..contraction.parallel).count();
        Reverse((product.operands.len(), parallel, length(reduction) as u64))
    });
    let mut loops = Loops::new();
    for (mut product, reduction) in factored {
        let local = &contraction.locals[reduction.into.0 as usize];
        let name = local.rsplit_once('_').map_or(&local[..], |(statement, _)| statement);
        require!(reduction.term.locals().is_empty(), "include", "`{name}` needs the outcome of another loop");
        if product.operands.len() == 1 && product.runs.is_none() && !is_alone {
            // Taken as a function of a plain read, it can share that with the other reductions.
            let read = reduction
                .term
                .nodes()
                .into_iter()
                .find(|node| matches!(node, Value::Read(_)) && !node.indices().is_empty());
            product = read.and_then(|read| Product::of_part(&reduction, read)).unwrap_or(product);
        }
        let position = loops.iter().position(|(over, _)| *over == reduction.over);
        let Some(groups) =
            loops.first().map(|(_, first)| parallel_groups(std::slice::from_ref(first), contraction.parallel))
        else {
            loops.push((reduction.over, Loop { products: vec![product], norms: Vec::new() }));
            continue;
        };
        let is_like_first = product.operands.len() == loops[0].1.product().operands.len()
            && (product.operands.len() == 1
                || has_groups(&product, &groups)
                || (product.swap() && has_groups(&product, &groups)));
        match position {
            Some(position) if is_like_first => loops[position].1.products.push(product),
            None if is_like_first => loops.push((reduction.over, Loop { products: vec![product], norms: Vec::new() })),
            _ => {
                let norm =
                    position.and_then(|position| Some((position, norm(&loops[position].1, &reduction, &groups)?)));
                let reason = || {
                    format!("`{name}` does not have the rows and columns of the costliest product, nor a loop of one")
                };
                let (position, norm) = norm.ok_or_else(|| PlanError::refused("include", reason()))?;
                // A norm is not compensated, as it would be in a kernel of its own.
                let is_float_sum = reduction.op == ReduceOp::Sum && reduction.term.element().kind() >= Kind::Float;
                let is_long =
                    runs::is_long_product(reduction.over.iter().map(|&index| &contraction.indices[index]), setting);
                require!(!(is_float_sum && is_long), "include", "`{name}` can be too long a sum to share a loop");
                loops[position].1.norms.push(norm);
            }
        }
    }
    Ok(loops)
}

/// The group of each parallel index, by the operands in which it occurs.
fn parallel_groups(loops: &[Loop], parallel: usize) -> Vec<Dim> {
    let occurs = [0, 1].map(|position| {
        let products =
            loops.iter().flat_map(|each| &each.products).filter_map(|product| product.operands.get(position));
        let norms =
            loops.iter().flat_map(|each| &each.norms).filter(|norm| norm.position == position).map(Norm::operand);
        products.chain(norms).flat_map(|operand| operand.value.indices()).collect::<BTreeSet<_>>()
    });
    let group = |index| match occurs.each_ref().map(|indices| indices.contains(&index)) {
        [true, true] => Dim::Batch,
        [true, false] => Dim::M,
        [false, _] => Dim::N,
    };
    (0..parallel).map(group).collect()
}

/// Whether `value` may be the operand at `position` of a product whose parallel indices have `groups`.
fn fits(value: &Value, position: usize, groups: &[Dim]) -> bool {
    let foreign = crate::layout::OPERAND_DIMS[1 - position];
    value.indices().into_iter().all(|index| groups.get(index) != Some(&foreign))
}

fn has_groups(product: &Product, groups: &[Dim]) -> bool {
    product.operands.iter().enumerate().all(|(position, operand)| fits(&operand.value, position, groups))
}

/// `reduction` as a function of an operand of `each`, or else as an operand of its own.
fn norm(each: &Loop, reduction: &Reduction, groups: &[Dim]) -> Option<Norm> {
    let shared = each
        .operands()
        .into_iter()
        .find_map(|(position, operand)| Some(Norm { position, product: Product::of_part(reduction, &operand.value)? }));
    shared.or_else(|| {
        let position = (0..2).find(|&position| fits(&reduction.term, position, groups))?;
        Some(Norm { position, product: Product::unfactored(reduction.into, Some(reduction.op), &reduction.term) })
    })
}

/// Gives operands the same name exactly where they are the same tile.
fn name_operands(loops: &mut [Loop]) {
    let mut named: Vec<((usize, usize, Value), String)> = Vec::new();
    for (number, each) in loops.iter_mut().enumerate() {
        let products = each.products.iter_mut().flat_map(|product| product.operands.iter_mut().enumerate());
        for (position, operand) in
            products.chain(each.norms.iter_mut().map(|norm| (norm.position, &mut norm.product.operands[0])))
        {
            let key = (number, position, operand.value.clone());
            let same = named.iter().find(|(known, _)| *known == key).map(|(_, name)| name.clone());
            operand.name = same.unwrap_or_else(|| {
                let mut names =
                    std::iter::once(operand.name.clone()).chain((2..).map(|count| format!("{}_{count}", operand.name)));
                names.find(|name| named.iter().all(|(_, known)| known != name)).unwrap_or_default()
            });
            named.push((key, operand.name.clone()));
        }
    }
}

/// `value` with each accumulator in the type of its total, where a sum of integers has been narrowed.
fn with_totals(value: &Value, loops: &[Loop]) -> Value {
    let narrowed = |node: &Value| {
        let Value::Local(element, local) = *node else { return None };
        let product = loops.iter().flat_map(Loop::reductions).find(|product| product.into == local)?;
        (product.total() != element).then(|| Value::Local(product.total(), local))
    };
    value.rewrite(&mut |node| match node {
        Value::Cast(to, inner) => narrowed(inner).map(|total| total.cast(*to)),
        _ => narrowed(node).map(|total| total.cast(node.element())),
    })
}

/// Lets float sums that are only added to each other go into one accumulator, which leaves room for a larger tile.
///
/// The longer sum comes first, so its total takes at most as many roundings again.
fn share_accumulators(nest: &mut Nest) {
    while let Some((sum, [first, second])) = added_sums(nest) {
        let total = Value::Local(sum.element(), first);
        for store in &mut nest.stores {
            store.value = store.value.rewrite(&mut |node| (*node == sum).then(|| total.clone()));
        }
        for product in
            nest.loops.iter_mut().flat_map(|each| &mut each.products).filter(|product| product.into == second)
        {
            product.term = product.term.renumber_locals(&|local| if local == second { first } else { local });
            product.into = first;
        }
    }
}

/// A sum of two accumulators that nothing else uses, and those in the order of their first products.
fn added_sums(nest: &Nest) -> Option<(Value, [LocalId; 2])> {
    nest.products().nth(1)?;
    let uses = nest.stores.iter().flat_map(|store| store.value.locals()).counts();
    let place = |value: &Value| {
        let Value::Local(element, local) = value else { return None };
        let is_free = element.kind() >= Kind::Float && uses.get(local) == Some(&1);
        let (place, product) = nest.products().find_position(|product| product.into == *local)?;
        (is_free && product.reduce == Some(ReduceOp::Sum)).then_some((place, *local))
    };
    nest.stores.iter().flat_map(|store| store.value.nodes()).find_map(|node| {
        let Value::Binary(BinaryOp::Add, a, b) = node else { return None };
        let (a, b) = (place(a)?, place(b)?);
        Some((node.clone(), [a.min(b).1, a.max(b).1]))
    })
}
