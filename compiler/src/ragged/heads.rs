//! Where consecutive values of an index share a matrix, as the heads of `K[h / group, j, d]` do, they become its rows.

use super::draft::{Draft, Indices};
use crate::contraction::Reduction;
use crate::expression::{IndexId, Subscript};
use crate::target::Backend;
use einsmith_runtime::{HostExpr, HostOp};

/// An operand with this many rows of its own needs no more.
pub const ENOUGH_ROWS: f64 = 16.0;

impl Draft {
    /// Splits such an index into its quotient and its remainder. Only a GPU masks the stores past its extent.
    pub fn split_heads(&mut self) {
        let found = self.reductions.iter().find_map(|reduction| self.shared_matrix(reduction));
        let Some((index, divisor)) = found.filter(|_| self.setting.target.backend != Backend::Host) else { return };
        let (name, extent) = (self.indices[index].name.clone(), self.indices[index].extent.clone());
        let size = divisor.clone().apply(HostOp::Max, 1);
        let group = self.add_parallel(
            &format!("{name}_group"),
            (extent.clone() + size.clone() - 1).apply(HostOp::Div, size.clone()),
        );
        self.indices[index].extent = size.clone().apply(HostOp::Min, extent);
        let own = Subscript::Index(index);
        self.rewrite_subscripts(&|part| match part {
            Subscript::Div(a, by) if **a == own && *by == divisor => Some(Subscript::loose(group)),
            _ => (*part == own).then(|| Subscript::Index(group).times(size.clone()).plus(own.clone())),
        });
        let divisor = self.print(|printer| printer.fixed(&divisor));
        self.note("groups", format!("each {divisor} values of {name} share an operand, and are the rows of a product"));
    }

    /// A parallel index that one factor of `reduction` only divides, and the divisor.
    fn shared_matrix(&self, reduction: &Reduction) -> Option<(IndexId, HostExpr)> {
        let factors = Draft::factors(reduction);
        factors.iter().enumerate().find_map(|(position, factor)| {
            let parts = || factor.subscripts().flat_map(Subscript::parts);
            let others = factors.iter().enumerate().filter(|(other, _)| *other != position);
            let (span, others) = (self.span(factor), others.flat_map(|(_, it)| self.span(it)).collect::<Indices>());
            let is_short = self.volume(others.difference(&span)) < ENOUGH_ROWS && !span.is_subset(&others);
            parts().filter(|_| is_short && factor.locals().is_empty()).find_map(|part| {
                let Subscript::Div(dividend, divisor) = part else { return None };
                let Subscript::Index(index) = **dividend else { return None };
                let is_only_divided =
                    parts().filter(|it| *it == part).count() == parts().filter(|it| *it == &**dividend).count();
                let is_shared = index < self.parallel && others.contains(&index) && self.setting.typical(divisor) > 1;
                let is_stored = self.stores.iter().all(|store| store.to.uses(index));
                (is_only_divided && is_shared && is_stored).then(|| (index, divisor.clone()))
            })
        })
    }
}
