//! What `run`, `bench` and `tune` put in an integer tensor that steers a program.

use super::{Program, Statement};
use crate::expression::{Access, BinaryOp, Subscript, Value};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{HostExpr, HostOp, Problem};
use itertools::Itertools;

/// Random values that make sense as subscripts.
#[derive(Clone, Debug, PartialEq)]
pub enum Fill {
    /// Each from 0 to one less than this.
    Below(HostExpr),
    /// Running totals of uneven groups, which end at this.
    Offsets(HostExpr),
    /// Each number from 0 to one less than the count of elements, once.
    Permutation,
}

impl Program {
    /// How the input at `position` is filled for `problem`: as the `sizes` block of that problem says, or else the first
    /// block that says so, or else as the program uses it. `None` if it steers nothing.
    pub fn fill(&self, problem: &Problem, position: usize) -> Option<Fill> {
        let blocks = || self.sizes.iter().zip(&self.fills);
        let own =
            blocks().filter(|(sizes, _)| sizes.problem(&self.signature).is_ok_and(|it| it.extents == problem.extents));
        let given = own.chain(blocks()).flat_map(|(_, fills)| fills).find(|(filled, _)| *filled == position);
        let used = || {
            let windows = self.signature.windows.iter().positions(|window| window.parameter == position);
            let storages = windows.map(Storage::Window).chain([Storage::Parameter(position)]);
            let uses = storages
                .cartesian_product(self.written_statements())
                .flat_map(|(storage, statement)| uses(statement, storage));
            uses.reduce(|a, b| match (a, b) {
                (Fill::Below(a), Fill::Below(b)) => Fill::Below(a.apply(HostOp::Min, b)),
                (offsets @ Fill::Offsets(_), _) | (_, offsets) => offsets,
            })
        };
        given.map(|(_, fill)| fill.clone()).or_else(used)
    }
}

/// What each use of the tensor in `storage` asks of its values.
fn uses(statement: &Statement, storage: Storage) -> Vec<Fill> {
    let is_own = |access: &Access| access.tensor.storage == storage;
    let extent_of = |subscript: &Subscript| Some(statement.indices[*subscript.indices().first()?].extent.clone());
    let mut fills = Vec::new();
    for access in statement.value.accesses() {
        let axes = access.subscripts.iter().zip(&access.tensor.shape);
        fills.extend(axes.filter_map(|(subscript, extent)| room(subscript, extent.clone(), storage)).map(Fill::Below));
    }
    for part in statement.value.subscripts().flat_map(Subscript::parts) {
        if let Subscript::Segment(ends, place) = part
            && is_own(ends)
        {
            fills.extend(extent_of(place).map(Fill::Offsets));
        }
    }
    // A tensor that is compared with an index bounds it, or picks a value of it.
    for node in statement.value.nodes() {
        let Value::Binary(op @ (BinaryOp::Less | BinaryOp::LessEqual | BinaryOp::Equal), a, b) = node else { continue };
        for (index, other) in [(a, b), (b, a)] {
            let (Value::Integer(_, index @ Subscript::Index(_)), accesses) = (&**index, other.accesses()) else {
                continue;
            };
            let Some((access, extent)) = accesses.into_iter().find(|it| is_own(it)).zip(extent_of(index)) else {
                continue;
            };
            fills.push(match (op, access.plain_indices()) {
                _ if other.subscripts().any(|it| matches!(it, Subscript::Segment(..))) => continue,
                (BinaryOp::Equal, _) => Fill::Below(extent),
                (_, Some(_)) => Fill::Below(extent + 1),
                // As in `starts[i] <= p and p < starts[i + 1]`.
                (_, None) => Fill::Offsets(extent),
            });
        }
    }
    fills
}

/// The number below which a lookup in `storage` keeps `subscript` below `extent`, if that has such a lookup.
fn room(subscript: &Subscript, extent: HostExpr, storage: Storage) -> Option<HostExpr> {
    match subscript {
        Subscript::Lookup(access) if access.tensor.storage == storage => Some(extent),
        Subscript::Add(a, b) => room(a, extent.clone(), storage).or_else(|| room(b, extent, storage)),
        Subscript::Scale(a, by) => room(a, extent.apply(HostOp::Div, by.clone().apply(HostOp::Max, 1)), storage),
        Subscript::Div(a, by) => room(a, extent * by.clone(), storage),
        _ => None,
    }
}
