//! Makes the work of a kernel that of the terms which its conditions take, and its lookups those of a matrix product.
//!
//! It runs on one kernel's contraction, after fusion and before the search. Each step leaves an ordinary contraction.
//!
//! | Module | Turns | Into |
//! |---|---|---|
//! | `nans` | a factor that is NaN after a bad lookup | a plain read, and a check after the sum |
//! | `heads` | `K[h / group, j]` beside `Q[h]` | an index for the groups, and one for the rows in each |
//! | `groups` | `W[segment(ends, t), n, k]`, `W[route[t], n, k]` | a batch of products with ragged rows |
//! | `bounds` | `if j < length[b]`, `if ids[t] == v` | a ragged reduced index |
//! | `sparse` | a ragged sum that is no matrix product | tiles that suit it on a GPU |
//! | `masks` | any other condition of a matrix product | zeros in its operands |

mod affine;
mod bounds;
mod draft;
mod groups;
mod heads;
mod idle;
mod masks;
mod nans;
mod sparse;
mod tables;

use crate::contraction::Contraction;
use crate::expression::ragged::Sort;
use crate::expression::{Subscript, Tensor, Value};
use crate::schedule::Named;
use crate::setting::Setting;
use draft::Draft;
use einsmith_runtime::{HostExpr, Kind};
use std::sync::Arc;

/// A contraction after those steps.
#[derive(Clone, Debug)]
pub struct Rewritten {
    /// It has the ragged indices, and the extents that stand for their ranges.
    pub setting: Setting,
    pub contraction: Contraction,
    /// What earlier launches sort.
    pub sorts: Vec<Sort>,
    /// All tables, in the order of their entries in the workspace.
    pub tables: Vec<Arc<Tensor>>,
    /// The tiles that keep a range narrow, where the search would not see a reason to.
    pub tile: Named<u32>,
    /// Likewise, the indices along which work-groups advance first.
    pub order: Vec<String>,
    /// What became of each condition, by topic.
    pub notes: Vec<(String, String)>,
}

/// `contraction`, which is closed, after the steps that apply to it, if any might. Its tables take the entries of the
/// workspace from `first_temporary` on.
pub fn rewrite(setting: &Setting, contraction: &Contraction, first_temporary: usize) -> Option<Rewritten> {
    let is_ragged = asks_for_rewriting(contraction);
    let reads_integers = || contraction.reads().any(|read| read.tensor.element.kind() == Kind::Integer);
    if !contraction.reduces() || !(is_ragged || reads_integers()) {
        return None;
    }
    let mut draft = Draft::new(setting, contraction, first_temporary);
    let were_products: Vec<_> = draft.reductions.iter().map(|reduction| draft.sides(reduction).is_some()).collect();
    if is_ragged {
        draft.check_nans_afterwards();
        draft.split_heads();
        draft.form_groups();
    }
    (draft.parallel..draft.indices.len()).for_each(|index| draft.bound(index));
    draft.limit_depth();
    draft.mask_operands(&were_products);
    Some(draft.finish(contraction)).filter(|rewritten| is_ragged || !rewritten.setting.ragged.is_empty())
}

/// Whether `contraction` has an `if`, a lookup or a divisor that is no constant. If not, rewriting it is a choice.
pub fn asks_for_rewriting(contraction: &Contraction) -> bool {
    let is_new = |part: &Subscript| match part {
        Subscript::Div(_, divisor) => !matches!(divisor, HostExpr::Const(_)),
        _ => matches!(part, Subscript::Lookup(_) | Subscript::Segment(..)),
    };
    contraction.values().any(|value| {
        value.subscripts().filter(|it| !matches!(it, Subscript::Index(_))).flat_map(Subscript::parts).any(is_new)
            || value.nodes().into_iter().any(|node| Value::as_taken(node).is_some())
    })
}

/// The setting and the contraction whose typical extents give the work of `contraction`.
pub fn typical(setting: &Setting, contraction: &Contraction) -> (Setting, Contraction) {
    let rewritten = rewrite(setting, contraction, 0);
    rewritten.map_or_else(|| (setting.clone(), contraction.clone()), |it| (it.setting, it.contraction))
}
