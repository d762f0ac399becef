//! The tables that launches before a kernel make for it.

use super::draft::Draft;
use crate::expression::ragged::Sort;
use crate::expression::{Access, IndexId, Subscript, Tensor};
use crate::target::Backend;
use einsmith_runtime::{Element, HostExpr, HostOp};
use std::sync::Arc;

/// The element of `table` at `place`.
pub fn entry(table: &Arc<Tensor>, place: Subscript) -> Subscript {
    let place = if let Subscript::Index(index) = place { Subscript::loose(index) } else { place };
    Subscript::Lookup(Access { tensor: table.clone(), subscripts: vec![place] }.into())
}

impl Draft {
    /// A new vector of `length` in the workspace, for numbers of up to `most`.
    pub fn table(&mut self, name: &str, length: HostExpr, most: &HostExpr) -> Arc<Tensor> {
        let element = if self.setting.facts.range(most).max < i32::MAX.into() { Element::I32 } else { Element::I64 };
        let table = Tensor::temporary(name.to_owned(), element, self.first_temporary + self.tables.len(), vec![length]);
        self.tables.push(table.into());
        self.tables[self.tables.len() - 1].clone()
    }

    /// Has earlier launches sort the points of `indices` by `key`, which uses no other index.
    pub fn sort(&mut self, indices: &[IndexId], key: &[(Subscript, HostExpr)]) -> Sort {
        let own = |index| {
            Subscript::Index(indices.iter().position(|&known| known == index).expect("the key's indices are sorted"))
        };
        let product =
            |extents: &mut dyn Iterator<Item = HostExpr>| extents.fold(HostExpr::Const(1), |all, it| all * it);
        let points = product(&mut indices.iter().map(|&index| self.indices[index].extent.clone()));
        let keys = product(&mut key.iter().map(|(_, extent)| extent.clone()));
        let (order, starts) =
            (self.table("order", points.clone(), &points), self.table("starts", keys.clone() + 2, &points));
        let bits = i64::BITS - self.setting.facts.range(&keys).max.leading_zeros();
        let passes =
            if self.setting.target.backend == Backend::Host { 0 } else { bits.div_ceil(Sort::DIGIT_BITS).max(1) };
        let mut scratch = Vec::new();
        if passes > 0 {
            scratch.push(self.table("counts", Sort::work_groups(points.clone()) * (1 << Sort::DIGIT_BITS), &points));
        }
        if passes > 1 {
            scratch.push(self.table("earlier_order", points.clone(), &points));
            scratch.extend(["keys", "other_keys"].map(|name| self.table(name, points.clone(), &keys)));
        }
        let by =
            self.print(|printer| key.iter().map(|(digit, _)| printer.coordinate(digit)).collect::<Vec<_>>().join(", "));
        let names = self.print(|printer| printer.names(indices));
        self.note("first", format!("a stable sort of {names} by {by}"));
        let key = key.iter().map(|(digit, extent)| (digit.substitute(&own), extent.clone())).collect();
        let indices = indices.iter().map(|&index| self.indices[index].clone()).collect();
        self.sorts.push(Sort { indices, key, order, starts, passes, scratch });
        self.sorts[self.sorts.len() - 1].clone()
    }
}

/// The value of each index of `sort` at the point that is number `place` in its order.
pub fn point(sort: &Sort, place: Subscript) -> Vec<Subscript> {
    let (mut rest, mut point) = (entry(&sort.order, place), Vec::new());
    for index in sort.indices[1..].iter().rev() {
        let extent = index.extent.clone().apply(HostOp::Max, 1);
        point.insert(0, Subscript::Mod(rest.clone().into(), extent.clone()));
        rest = Subscript::Div(rest.into(), extent);
    }
    point.insert(0, rest);
    point
}
