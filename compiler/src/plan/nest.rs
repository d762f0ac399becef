//! What one kernel computes, as the planners see it: loops of products, with names resolved to indices and operands.

use super::error::{PlanError, find, require};
use super::product::{Operand, Product};
use crate::contraction::{Reduction, Store};
use crate::expression::{Access, Index, IndexId, LocalId, Precision, Value, tile_count};
use crate::layout::Dim;
use crate::schedule::{Method, Named};
use crate::setting::Setting;
use einsmith_runtime::{Element, HostExpr};
use itertools::Itertools;

/// A contraction whose products all have the same rows, columns and batch, so that one tile serves them.
#[derive(Clone, Debug)]
pub struct Nest {
    /// What it is scheduled for.
    pub setting: Setting,
    /// Its indices.
    pub indices: Vec<Index>,
    /// The names of its locals.
    pub locals: Vec<String>,
    /// Its loops, the costliest first. A statement with no reduction has one over no index.
    pub loops: Vec<Loop>,
    /// What it stores, the largest first. The locals in their values are the accumulators.
    pub stores: Vec<Store>,
    /// What it may lose for speed.
    pub precision: Precision,
    /// The way in which the source's product was taken apart, if it was.
    pub method: Option<Method>,
    /// The sum that the stores take, if the accumulators only stand for it.
    pub assembled: Option<Assembled>,
}

/// A sum that is put together from other accumulators, and is summed again from its terms where that is not finite.
#[derive(Clone, Debug)]
pub struct Assembled {
    /// The sum as it is written.
    pub sum: Reduction,
    /// Its type.
    pub element: Element,
    /// Its value, or its real and its imaginary part.
    pub parts: Vec<Value>,
}

/// The reductions over the same indices.
#[derive(Clone, Debug)]
pub struct Loop {
    /// Those with an accumulator for each row and column. All have the same groups.
    pub products: Vec<Product>,
    /// Those of one operand alone, such as the norm of each row.
    pub norms: Vec<Norm>,
}

/// A reduction of one operand beside the products that have two.
#[derive(Clone, Debug)]
pub struct Norm {
    /// 0 if it has an accumulator for each row, and 1 if for each column.
    pub position: usize,
    /// It has one operand, and the groups of its loop.
    pub product: Product,
}

impl Loop {
    /// Its first product.
    pub fn product(&self) -> &Product {
        &self.products[0]
    }

    /// The distinct operands of its products, each with its position in them.
    pub fn operands(&self) -> Vec<(usize, &Operand)> {
        let all = self.products.iter().flat_map(|product| product.operands.iter().enumerate());
        all.unique_by(|(_, operand)| &operand.name).collect()
    }

    /// Its products and its norms.
    pub fn reductions(&self) -> impl Iterator<Item = &Product> {
        self.products.iter().chain(self.norms.iter().map(|norm| &norm.product))
    }

    /// As [`Loop::reductions`], for changing them.
    pub fn reductions_mut(&mut self) -> impl Iterator<Item = &mut Product> {
        self.products.iter_mut().chain(self.norms.iter_mut().map(|norm| &mut norm.product))
    }
}

impl Norm {
    /// What it reduces.
    pub fn operand(&self) -> &Operand {
        &self.product.operands[0]
    }
}

impl Nest {
    /// The costliest product, for which the tile is chosen.
    pub fn product(&self) -> &Product {
        self.loops[0].product()
    }

    /// The products of all loops.
    pub fn products(&self) -> impl Iterator<Item = &Product> + Clone {
        self.loops.iter().flat_map(|each| &each.products)
    }

    /// The first product of each accumulator.
    pub fn accumulators(&self) -> impl Iterator<Item = &Product> {
        self.products().unique_by(|product| product.into)
    }

    /// The distinct operands of all loops.
    pub fn operands(&self) -> Vec<&Operand> {
        self.loops.iter().flat_map(Loop::operands).map(|(_, operand)| operand).collect()
    }

    /// The largest result, which has every parallel index.
    pub fn result(&self) -> &Access {
        &self.stores[0].to
    }

    /// The value of that result.
    pub fn epilogue(&self) -> &Value {
        &self.stores[0].value
    }

    /// The name of an index.
    pub fn name(&self, index: IndexId) -> &str {
        &self.indices[index].name
    }

    /// A further index, whose name starts with `name`. The caller gives it a group.
    pub fn add_index(&mut self, name: &str, extent: HostExpr) -> IndexId {
        let mut names = (0..).map(|count| name.to_owned() + &"_".repeat(count));
        let name = names.find(|name| self.indices.iter().all(|index| index.name != *name)).unwrap_or_default();
        self.indices.push(Index { name, extent });
        self.indices.len() - 1
    }

    /// The index that walks the pairs of pieces of a split product. Its tile is 1.
    pub fn pairs(&self) -> Option<IndexId> {
        let sum = &self.assembled.as_ref()?.sum;
        self.product().group(Dim::K).find(|index| !sum.over.contains(index))
    }

    /// The name of a local.
    pub fn local_name(&self, local: LocalId) -> &str {
        &self.locals[local.0 as usize]
    }

    /// The index that `item` calls `name`.
    pub fn index(&self, item: &'static str, name: &str) -> Result<IndexId, PlanError> {
        find(item, "index", name, self.indices.iter().map(|index| index.name.as_str()))
    }

    /// The loop of the operand that `item` calls `name`, its position there, and the operand.
    pub fn operand(&self, item: &'static str, name: &str) -> Result<(&Loop, usize, &Operand), PlanError> {
        let of = |each| Loop::operands(each).into_iter().map(move |(position, operand)| (each, position, operand));
        let all = self.loops.iter().flat_map(of).collect_vec();
        Ok(all[find(item, "operand", name, all.iter().map(|(.., operand)| operand.name.as_str()))?])
    }

    /// The number that `item` gives each index, if any.
    pub fn per_index(&self, item: &'static str, given: &Named<u32>) -> Result<Vec<Option<u32>>, PlanError> {
        per_index(&self.indices, item, given)
    }

    /// The extent of an index in the typical call, and at least 1.
    pub fn extent(&self, index: IndexId) -> u64 {
        self.setting.typical(&self.indices[index].extent).max(1) as u64
    }

    /// The typical number of positions in a group of the costliest product.
    pub fn volume(&self, dim: Dim) -> f64 {
        self.product().group(dim).map(|index| self.extent(index) as f64).product()
    }

    /// The tiles of `tile` that cover the indices together.
    pub fn tiles(&self, indices: impl IntoIterator<Item = IndexId>, tile: &[u32]) -> HostExpr {
        tile_count(&self.indices, indices, tile)
    }

    /// Whether some loop runs over `index`.
    pub fn is_reduced(&self, index: IndexId) -> bool {
        matches!(self.product().groups[index], Dim::K | Dim::Unused)
    }

    /// The indices that are not reduced.
    pub fn free(&self) -> impl Iterator<Item = IndexId> {
        (0..self.indices.len()).filter(|&index| !self.is_reduced(index))
    }

    /// The largest tensor that `operand` reads, whose memory order its copies follow; the result if it reads none.
    pub fn source<'a>(&'a self, operand: &'a Operand) -> &'a Access {
        if let Some(access) = operand.plain() {
            return access;
        }
        let reads = operand.value.reads().into_iter().rev();
        reads.max_by_key(|access| self.setting.bytes(&access.tensor) as u64).unwrap_or(self.result())
    }

    /// The [`Nest::source`] of the costliest product's operand at `position`.
    pub fn largest_read(&self, position: usize) -> &Access {
        self.source(&self.product().operands[position])
    }

    /// The position of the operand of `product` whose source is the largest.
    pub fn larger_operand(&self, product: &Product) -> usize {
        let bytes = |&position: &usize| self.setting.bytes(&self.source(&product.operands[position]).tensor) as u64;
        (0..product.operands.len()).rev().max_by_key(bytes).unwrap_or(0)
    }

    /// The largest tensor that the costliest product reads.
    pub fn largest_source(&self) -> &Access {
        self.largest_read(self.larger_operand(self.product()))
    }

    /// The index along which `access` typically moves least.
    pub fn innermost(&self, access: &Access) -> Option<IndexId> {
        let steps = (0..self.indices.len()).filter_map(|index| Some((self.setting.step(access, index)?, index)));
        steps.min().map(|(_, index)| index)
    }
}

/// The number that `item` gives each of `indices`, if any.
pub fn per_index(indices: &[Index], item: &'static str, given: &Named<u32>) -> Result<Vec<Option<u32>>, PlanError> {
    let mut numbers = vec![None; indices.len()];
    for (name, number) in given {
        require!(*number > 0, item, "`{name}` is 0, and must be at least 1");
        numbers[find(item, "index", name, indices.iter().map(|index| index.name.as_str()))?] = Some(*number);
    }
    Ok(numbers)
}
