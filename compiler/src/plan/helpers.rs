//! The schedule items that add launches around a kernel: repacked operands and split reductions.

use super::error::{PlanError, require};
use super::nest::Nest;
use super::product::{Product, Runs};
use crate::contraction::{Contraction, Reduction, Store};
use crate::expression::{Access, IndexId, Precision, Subscript, Tensor, Value};
use crate::layout::{Dim, OPERAND_DIMS};
use crate::target::VECTOR_BYTES;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, HostExpr};
use itertools::Itertools;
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

    /// Has an earlier launch store `value` in a temporary over `order`.
    pub fn store_first(&mut self, nest: &Nest, name: String, value: Value, order: &[IndexId]) -> Access {
        let to = self.temporary(nest, name, value.element(), order);
        self.before.push(launch(nest, &[], vec![Store { to: to.clone(), value }]));
        to
    }

    /// Has the kernel store `value` in a temporary over `order`. A later launch then runs the epilogue, and takes for
    /// `sum` the `shortcut` that it makes of the temporary.
    pub fn finish_later(
        &mut self,
        nest: &mut Nest,
        (value, order): (Value, &[IndexId]),
        sum: Reduction,
        shortcut: impl Fn(&Access) -> Value,
    ) {
        let to = self.temporary(nest, format!("{}_planes", nest.result().tensor.name), value.element(), order);
        let stores = std::mem::replace(&mut nest.stores, vec![Store { to: to.clone(), value }]);
        let kept = kept_indices(std::slice::from_ref(&sum), &stores);
        let place = |index| Subscript::Index(kept.iter().position(|&kept| kept == index).expect("every index is kept"));
        self.after
            .push(Contraction { shortcut: Some(shortcut(&to).substitute(&place)), ..launch(nest, &[sum], stores) });
    }

    /// Makes the operand called `name` read a copy of itself, of type `element`, that is contiguous along `inner`.
    pub fn repack(&mut self, nest: &mut Nest, name: &str, inner: IndexId, element: Element) -> Result<(), PlanError> {
        let (each, _, operand) = nest.operand("repack", name)?;
        let (value, groups) = (operand.value.clone(), &each.product().groups);
        require!(value.indices().contains(&inner), "repack", "`{name}` has no index `{}`", nest.name(inner));
        let ragged = &nest.setting.ragged;
        let is_ragged =
            |index| ragged.range(index).is_some() || ragged.groups.as_ref().is_some_and(|it| it.index == index);
        require!(!value.indices().into_iter().any(is_ragged), "repack", "the extents of `{name}` depend on the data");
        let mut order = nest.setting.memory_order(nest.source(operand), value.indices());
        order.sort_by_key(|&index| (index != inner, groups[index] != groups[inner]));
        let packed = self.store_first(nest, format!("{name}_packed"), value.cast(element), &order);
        let operands =
            nest.loops.iter_mut().flat_map(|each| each.reductions_mut()).flat_map(|product| &mut product.operands);
        operands.filter(|operand| operand.name == name).for_each(|operand| operand.value = Value::Read(packed.clone()));
        Ok(())
    }

    /// Gives `nest` a new index, which it returns, over the `ways` parts of its loops. Each part's accumulators go to
    /// temporaries, and a later launch joins them in order and runs the epilogue.
    ///
    /// With `shared`, all parts add to one sum. With `shared` or `sparse`, launches clear the sums first.
    pub fn split(&mut self, nest: &mut Nest, ways: HostExpr, shared: bool, sparse: bool) -> IndexId {
        let order = nest.setting.memory_order(nest.result(), nest.free());
        let part = nest.add_index("part", ways);
        nest.loops
            .iter_mut()
            .flat_map(|each| each.reductions_mut())
            .for_each(|product| product.groups.push(Dim::Batch));
        let norms = nest
            .loops
            .iter()
            .flat_map(|each| &each.norms)
            .map(|norm| (&norm.product, Some(OPERAND_DIMS[1 - norm.position])));
        let (mut joins, mut stores, mut parts) = (Vec::new(), nest.stores.clone(), Vec::new());
        for (product, lacking) in nest.accumulators().map(|product| (product, None)).chain(norms) {
            let (into, total, op) = (product.into, product.total(), product.reduce.expect("only a reduction is split"));
            let own = order.iter().copied().filter(|&index| Some(product.groups[index]) != lacking);
            let owner = if parts.is_empty() { &nest.result().tensor.name } else { nest.local_name(into) };
            let sums = self.temporary(
                nest,
                format!("{owner}_parts"),
                total,
                &own.chain((!shared).then_some(part)).collect_vec(),
            );
            if shared || sparse {
                self.before.push(launch(
                    nest,
                    &[],
                    vec![Store { to: sums.clone(), value: Value::Const(total, op.identity(total)) }],
                ));
            }
            let whole =
                if shared { Value::Read(sums.clone()) } else { Value::Local(joined_type(product), into).cast(total) };
            stores.iter_mut().for_each(|store| store.value = store.value.replace(into, &whole));
            let term = Value::Read(sums.clone()).cast(joined_type(product));
            joins.extend((!shared).then_some(Reduction { into, op, over: vec![part], term }));
            parts.push(Store { to: sums, value: Value::Local(total, into) });
        }
        self.after.insert(0, launch(nest, &joins, stores));
        nest.stores = parts;
        part
    }
}

/// The type in which the parts of `product` are joined. They are few, so that need not lose what compensation has kept.
fn joined_type(product: &Product) -> Element {
    match (product.runs, product.total()) {
        (Some(Runs::Compensated), Element::F32) => Element::F64,
        (Some(Runs::Compensated), Element::C64) => Element::C128,
        (_, total) => total,
    }
}

/// The indices of the first of `stores`, and then those of `reductions`.
fn kept_indices(reductions: &[Reduction], stores: &[Store]) -> Vec<IndexId> {
    let parallel = stores[0].to.subscripts.iter().flat_map(Subscript::indices);
    parallel.chain(reductions.iter().flat_map(|reduction| reduction.over.iter().copied())).unique().collect()
}

/// The contraction of `reductions` and `stores`, which use some of the indices of `nest`.
fn launch(nest: &Nest, reductions: &[Reduction], stores: Vec<Store>) -> Contraction {
    let (parallel, kept) = (kept_indices(&[], &stores), kept_indices(reductions, &stores));
    let indices = kept.iter().map(|&index| nest.indices[index].clone()).collect();
    let mut launch =
        Contraction::new(indices, parallel.len(), nest.locals.clone(), reductions, stores, Precision::default());
    let renumber = |index| kept.iter().position(|&kept| kept == index).expect("every index is kept");
    launch.body.iter_mut().for_each(|item| *item = item.renumber(&renumber, &|local| local));
    launch
}
