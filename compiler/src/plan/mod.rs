//! From a contraction and a schedule to a plan. Every legality check is here.

pub mod cpu;
mod error;
pub(crate) mod gpu;
pub(crate) mod nest;
pub(crate) mod product;
pub(crate) mod rewrite;
pub(crate) mod runs;

use crate::contraction::Contraction;
use crate::range::Range;
use crate::schedule::Schedule;
use crate::setting::Setting;
pub use error::PlanError;
pub(crate) use error::require;
use gpu::instruction;
use nest::Nest;
use rewrite::Helpers;
use std::sync::Arc;

/// The nest after the items that do not depend on the tile: `fuse`, `rows`, `multiple_of` and `repack`.
pub(crate) fn prepare(
    setting: &Setting,
    contraction: &Contraction,
    given: &Schedule,
    first_temporary: usize,
) -> Result<(Nest, Helpers), PlanError> {
    let contraction = rewrite::fuse(setting, contraction, &given.fuse)?;
    let mut nest = Nest::new(setting, &contraction, false);
    if let Some(rows) = &given.rows
        && nest.side("rows", rows)? == 1
    {
        nest = Nest::new(setting, &contraction, true);
        require!(nest.side("rows", rows)? == 0, "rows", "the operands cannot change places in this expression");
    }
    for (index, multiple) in nest.per_index("multiple_of", &given.multiple_of)?.into_iter().enumerate() {
        let Some(multiple) = multiple else { continue };
        let extent = nest.indices[index].extent.clone();
        let (name, value) = (nest.name(index), setting.typical(&extent));
        require!(
            value % i64::from(multiple) == 0,
            "multiple_of",
            "`{name}` is {value}, which is no multiple of {multiple}"
        );
        let range = Range { multiple: multiple.into(), ..setting.facts.range(&extent) };
        Arc::make_mut(&mut nest.setting.facts).assume(extent, range);
    }
    let mut helpers = Helpers { first_temporary, ..Helpers::default() };
    for (name, inner) in &given.repack {
        let (side, inner) = (nest.side("repack", name)?, nest.index("repack", inner)?);
        let atoms = instruction::eligible(&nest).unwrap_or_default();
        let family = given.instruction.map(|instruction| instruction.family);
        let atom = atoms.into_iter().find(|atom| atom.reads_shared && Some(atom.family) == family);
        let element = atom.map_or(nest.product.sides[side].value.element(), |atom| [&atom.a, &atom.b][side].element);
        helpers.repack(&mut nest, side, inner, element)?;
    }
    Ok((nest, helpers))
}
