//! The schedule items that change what a kernel computes: fused indices, repacked operands and split reductions.

use super::nest::{Nest, find};
use super::runs::Runs;
use super::{PlanError, require};
use crate::contraction::{Contraction, Reduction};
use crate::expression::{Access, Index, IndexId, Precision, Subscript, Tensor, Value};
use crate::layout::Dim;
use crate::schedule::Schedule;
use crate::setting::{Setting, VECTOR_BYTES};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr};
use itertools::{Itertools, iproduct};
use std::collections::HashSet;
use std::sync::Arc;

/// The launches that a kernel needs around it, and their temporaries.
#[derive(Clone, Debug, Default)]
pub struct Helpers {
    /// The position in the workspace of the first temporary.
    pub first_temporary: usize,
    /// The bytes of each temporary.
    pub temporaries: Vec<HostExpr>,
    /// What runs before the kernel.
    pub before: Vec<Contraction>,
    /// What runs after it.
    pub after: Vec<Contraction>,
}

/// `contraction` with the index `outer` folded into `inner`, if that leaves every tensor a strided view.
fn fuse_pair(setting: &Setting, contraction: &Contraction, outer: IndexId, inner: IndexId) -> Option<Contraction> {
    let rank = contraction.result.subscripts.len();
    if outer == inner || (outer < rank) != (inner < rank) {
        return None;
    }
    let renumber = |index: IndexId| Subscript::Index(index - usize::from(index > outer));
    let merge = |access: &Access| {
        let axes = |index| (0..access.subscripts.len()).filter(move |&axis| access.subscripts[axis].uses(index));
        let mut merged = access.clone();
        match (&axes(outer).collect_vec()[..], &axes(inner).collect_vec()[..]) {
            ([], []) => {}
            (&[high], &[low]) if is_one_run(setting, access, high, low) => {
                let tensor = Arc::make_mut(&mut merged.tensor);
                tensor.shape[low] = tensor.shape[high].clone() * tensor.shape[low].clone();
                tensor.shape.remove(high);
                tensor.strides.remove(high);
                merged.subscripts.remove(high);
            }
            _ => return None,
        }
        merged.subscripts = merged.subscripts.iter().map(|subscript| subscript.substitute(&renumber)).collect();
        Some(merged)
    };
    let merge_value = |value: &Value| {
        let mut possible = true;
        let merged = value.rewrite(&mut |node| match node {
            Value::Read(access) => merge(access).map(Value::Read).or_else(|| {
                possible = false;
                None
            }),
            Value::Integer(..) => {
                possible &= !node.indices().contains(&outer) && !node.indices().contains(&inner);
                Some(node.substitute(&renumber))
            }
            _ => None,
        });
        possible.then_some(merged)
    };
    let result = merge(&contraction.result)?;
    let reduction = match &contraction.reduction {
        Some(reduction) => Some(Reduction { op: reduction.op, body: merge_value(&reduction.body)? }),
        None => None,
    };
    let mut indices = contraction.indices.clone();
    indices[inner].extent = indices[outer].extent.clone() * indices[inner].extent.clone();
    indices.remove(outer);
    Some(Contraction {
        indices,
        result,
        reduction,
        epilogue: merge_value(&contraction.epilogue)?,
        precision: contraction.precision,
    })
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

impl Helpers {
    /// A temporary over `order`, contiguous first, whose rows start on whole cache lines when they are long.
    fn temporary(&mut self, nest: &Nest, name: String, element: Element, order: &[IndexId]) -> Access {
        let (mut strides, mut size) = (Vec::new(), HostExpr::Const(1));
        for (position, &index) in order.iter().enumerate() {
            let row_bytes = if nest.extent(index) * u64::from(element.bytes()) > 1024 { 128 } else { VECTOR_BYTES };
            let multiple = if position == 0 { i64::from(row_bytes / element.bytes()) } else { 1 };
            strides.push(size.clone());
            size = size * (nest.indices[index].extent.clone().div_ceil(multiple) * multiple);
        }
        let storage = Storage::Workspace(self.first_temporary + self.temporaries.len());
        self.temporaries.push(size * i64::from(element.bytes()));
        let shape = order.iter().map(|&index| nest.indices[index].extent.clone()).collect();
        let tensor = Arc::new(Tensor { name, element, storage, shape, strides });
        Access { tensor, subscripts: order.iter().map(|&index| Subscript::Index(index)).collect() }
    }

    /// Makes `side` read a copy of itself, of type `element`, that is contiguous along `inner`.
    pub fn repack(&mut self, nest: &mut Nest, side: usize, inner: IndexId, element: Element) -> Result<(), PlanError> {
        let (name, value) = (nest.product.sides[side].name.clone(), nest.product.sides[side].value.clone());
        require!(value.indices().contains(&inner), "repack", "`{name}` has no index `{}`", nest.name(inner));
        let mut order = nest.setting.memory_order(nest.lead(side), value.indices());
        order.sort_by_key(|&index| (index != inner, nest.product.groups[index] != nest.product.groups[inner]));
        let packed = self.temporary(nest, format!("{name}_packed"), element, &order);
        self.before.push(statement(nest, &packed, None, &value.cast(element)));
        nest.product.sides[side].value = Value::Read(packed);
        Ok(())
    }

    /// Gives `nest` a new index, which it returns, over the `ways` parts of its reduction. Each part's sum goes to a
    /// temporary, and a later launch joins them in order and runs the epilogue.
    ///
    /// With `shared`, all parts add to one sum. With `shared` or `sparse`, a launch clears the sums first.
    pub fn split(&mut self, nest: &mut Nest, ways: HostExpr, shared: bool, sparse: bool) -> IndexId {
        let op = nest.product.reduce.expect("only a reduction is split");
        let (accumulator, part) = (nest.product.total(), nest.indices.len());
        let mut order = nest.setting.memory_order(&nest.result, nest.free());
        let name =
            (1..).map(|count| "part".to_owned() + &"_".repeat(count - 1)).find(|name| nest.index("", name).is_err());
        nest.indices.push(Index { name: name.unwrap_or_default(), extent: ways });
        nest.product.groups.push(Dim::Batch);
        order.extend((!shared).then_some(part));
        let sums = self.temporary(nest, format!("{}_parts", nest.result.tensor.name), accumulator, &order);
        if shared || sparse {
            self.before.push(statement(nest, &sums, None, &Value::Const(accumulator, op.identity(accumulator))));
        }
        let epilogue = |sum: Value| {
            nest.product.epilogue.rewrite(&mut |node| matches!(node, Value::Reduced(_)).then(|| sum.clone()))
        };
        self.after.push(if shared {
            statement(nest, &nest.result, None, &epilogue(Value::Read(sums.clone())))
        } else {
            // The parts are few, so they can be joined without losing what compensation has kept.
            let joined = match (nest.product.runs, accumulator) {
                (Some(Runs::Compensated), Element::F32) => Element::F64,
                (Some(Runs::Compensated), Element::C64) => Element::C128,
                _ => accumulator,
            };
            let reduction = Reduction { op, body: Value::Read(sums.clone()).cast(joined) };
            statement(nest, &nest.result, Some((part, reduction)), &epilogue(Value::Reduced(joined).cast(accumulator)))
        });
        (nest.result, nest.product.epilogue) = (sums, Value::Reduced(accumulator));
        part
    }
}

/// The contraction that writes `result` from values over the indices of `nest`, reducing over one of those or none.
fn statement(nest: &Nest, result: &Access, reduction: Option<(IndexId, Reduction)>, epilogue: &Value) -> Contraction {
    let free = result.subscripts.iter().flat_map(Subscript::indices);
    let kept = free.chain(reduction.iter().map(|(index, _)| *index)).collect_vec();
    let renumber = |index| Subscript::Index(kept.iter().position(|&kept| kept == index).expect("every index is kept"));
    let subscripts = (0..result.subscripts.len()).map(Subscript::Index).collect();
    Contraction {
        indices: kept.iter().map(|&index| nest.indices[index].clone()).collect(),
        result: Access { tensor: result.tensor.clone(), subscripts },
        reduction: reduction.map(|(_, Reduction { op, body })| Reduction { op, body: body.substitute(&renumber) }),
        epilogue: epilogue.substitute(&renumber),
        precision: Precision::default(),
    }
}
