//! The rule Siblings: statements over the same parallel indices share a kernel, and loops that read the same elements
//! become one.

use crate::contraction::{Contraction, Item, Store};
use crate::expression::{Access, IndexId, LocalId, Value};
use crate::facts::Facts;
use itertools::{Itertools, iproduct};

/// For each index of the sibling, the kernel's index that it becomes, where that is known.
type Renaming = Vec<Option<IndexId>>;

/// `kernel` with all of `sibling` in it, or why that cannot be. With `is_stored`, the sibling's tensor is still written.
///
/// The sibling may lack some parallel indices. Its work is then repeated along those, so it must share a loop.
pub fn merge(
    facts: &Facts,
    kernel: &Contraction,
    sibling: &Contraction,
    is_stored: bool,
) -> Result<Contraction, &'static str> {
    let (own_loop, store) = match &sibling.body[..] {
        [Item::Loop { over, body }, Item::Store(store)] => (Some((over, body)), store),
        [Item::Store(store)] => (None, store),
        _ => return Err("it is not one statement"),
    };
    let is_own = |read: &&Access| read.tensor.storage == store.to.tensor.storage;
    let (loops, rest) = kernel.loops_and_rest();
    if reads(loops).any(|read| is_own(&read)) {
        return Err("a reduction reads it");
    }
    let mut renaming: Renaming = vec![None; sibling.indices.len()];
    let pairs = Pairs { kernel, sibling };
    let uses = reads(rest).filter(is_own).unique().collect_vec();
    match uses[..] {
        [] => {}
        [read] => {
            renaming = pairs.equate(renaming, &store.to, read).ok_or("it is not read at the place of the result")?
        }
        _ => return Err("it is read at several places"),
    }
    let shared_loop = own_loop.and_then(|(_, body)| {
        loops.iter().enumerate().find_map(|(position, item)| {
            let Item::Loop { over, body: other } = item else { return None };
            Some((position, pairs.share_a_read(&renaming, body, other, over)?))
        })
    });
    let has_every_index = sibling.parallel == kernel.parallel;
    let renaming = match &shared_loop {
        Some((_, renaming)) => renaming.clone(),
        None if !has_every_index => return Err("it lacks an index of the result, and shares no loop"),
        None if !uses.is_empty() => renaming,
        None => {
            let alone = own_loop.is_none().then(|| pairs.share_a_read(&renaming, &sibling.body, rest, &[]));
            alone.flatten().ok_or("it shares no read")?
        }
    };
    let mut lacking = (0..kernel.parallel).filter(|&index| !renaming.contains(&Some(index)));
    if is_stored && lacking.any(|index| facts.range(&kernel.indices[index].extent).min < 1) {
        return Err("it must be stored even where the result is empty");
    }

    let mut merged = Contraction { body: loops.to_vec(), ..kernel.clone() };
    let indices =
        renaming.iter().zip(&sibling.indices).map(|(known, index)| known.unwrap_or_else(|| merged.add_index(index)));
    let (indices, first_local) = (indices.collect_vec(), kernel.locals.len() as u32);
    merged.locals.extend(sibling.locals.iter().cloned());
    let (local, value) = merged.add_local(&sibling.name, store.to.tensor.element);
    let mut after = Vec::new();
    for item in &sibling.body {
        match (item.renumber(&|index| indices[index], &|local| LocalId(first_local + local.0)), &shared_loop) {
            (Item::Loop { body, .. }, Some((position, _))) => {
                let Item::Loop { body: shared, .. } = &mut merged.body[*position] else { continue };
                shared.extend(body);
            }
            (Item::Store(Store { to, value: stored }), _) => {
                after.push(Item::Let(local, stored));
                after.extend(is_stored.then(|| Item::Store(Store { to, value: value.clone() })));
            }
            (own_loop, _) => merged.body.push(own_loop),
        }
    }
    let on_chip = |node: &Value| matches!(node, Value::Read(read) if is_own(&read)).then(|| value.clone());
    merged.body.extend(
        after.into_iter().chain(rest.iter().map(|item| item.map_values(&|value| value.rewrite(&mut &on_chip)))),
    );
    Ok(merged)
}

fn reads(items: &[Item]) -> impl Iterator<Item = &Access> {
    items.iter().flat_map(Item::values).flat_map(Value::reads)
}

/// Pairs the indices of a sibling with those of a kernel.
#[derive(Clone, Copy)]
struct Pairs<'a> {
    kernel: &'a Contraction,
    sibling: &'a Contraction,
}

impl Pairs<'_> {
    /// Whether the sibling's index `own` can also become the kernel's `other`.
    fn can_pair(self, renaming: &Renaming, own: IndexId, other: IndexId) -> bool {
        (own < self.sibling.parallel) == (other < self.kernel.parallel)
            && self.sibling.indices[own].extent == self.kernel.indices[other].extent
            && renaming[own].map_or(!renaming.contains(&Some(other)), |known| known == other)
    }

    /// `renaming` with what it takes for the sibling's element `own` to be the kernel's `other`.
    fn equate(self, mut renaming: Renaming, own: &Access, other: &Access) -> Option<Renaming> {
        let [own_indices, other_indices] =
            [own, other].map(|access| access.subscripts.iter().flat_map(|axis| axis.indices()).collect_vec());
        if own.tensor != other.tensor || own_indices.len() != other_indices.len() {
            return None;
        }
        for (own, other) in own_indices.into_iter().zip(other_indices) {
            renaming[own] = Some(self.can_pair(&renaming, own, other).then_some(other)?);
        }
        let renamed = own.substitute(&|index| crate::expression::Subscript::Index(renaming[index].unwrap_or(index)));
        (renamed == *other).then_some(renaming)
    }

    /// `renaming` made whole, such that the sibling's `own` items read an element that the kernel's `other` ones do, and
    /// its reduced indices are those of `over`.
    fn share_a_read(self, renaming: &Renaming, own: &[Item], other: &[Item], over: &[IndexId]) -> Option<Renaming> {
        if self.sibling.indices.len() - self.sibling.parallel != over.len() {
            return None;
        }
        let varies = |read: &&Access| {
            if over.is_empty() { !read.subscripts.is_empty() } else { over.iter().any(|&index| read.uses(index)) }
        };
        let (own, other) = (reads(own).unique().collect_vec(), reads(other).filter(varies).unique().collect_vec());
        iproduct!(own, &other).find_map(|(own, other)| {
            let mut renaming = self.equate(renaming.clone(), own, other)?;
            for index in 0..renaming.len() {
                let candidates = (0..self.kernel.parallel)
                    .chain(over.iter().copied())
                    .filter(|&other| self.can_pair(&renaming, index, other));
                renaming[index] = Some(
                    candidates
                        .min_by_key(|&other| self.kernel.indices[other].name != self.sibling.indices[index].name)?,
                );
            }
            Some(renaming)
        })
    }
}
