//! The schedule items that do not depend on the tile.

use super::classify::classify;
use super::error::{PlanError, require};
use super::helpers::Helpers;
use super::nest::Nest;
use super::{flatten, instruction};
use crate::contraction::Contraction;
use crate::range::Range;
use crate::schedule::Schedule;
use crate::setting::Setting;
use std::sync::Arc;

/// The nest after `fuse`, `rows`, `multiple_of` and `repack`. Its temporaries follow the first `first_temporary`.
pub fn prepare(
    setting: &Setting,
    contraction: &Contraction,
    given: &Schedule,
    first_temporary: usize,
) -> Result<(Nest, Helpers), PlanError> {
    let contraction = flatten::fuse(setting, contraction, &given.fuse)?;
    let mut nest = classify(setting, &contraction, false)?;
    if let Some(rows) = &given.rows
        && nest.operand("rows", rows)?.1 == 1
    {
        nest = classify(setting, &contraction, true)?;
        require!(nest.operand("rows", rows)?.1 == 0, "rows", "the operands cannot change places in this expression");
    }
    for (index, multiple) in nest.per_index("multiple_of", &given.multiple_of)?.into_iter().enumerate() {
        let Some(multiple) = multiple else { continue };
        let extent = nest.indices[index].extent.clone();
        let (name, value) = (nest.name(index), setting.typical(&extent));
        let is_known =
            setting.ragged.range(index).is_none() && setting.ragged.groups.as_ref().is_none_or(|it| it.index != index);
        require!(is_known, "multiple_of", "the extent of `{name}` depends on the data");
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
        let ((_, position, operand), inner) = (nest.operand("repack", name)?, nest.index("repack", inner)?);
        let family = given.instruction.map(|instruction| instruction.family);
        // An operand that the instruction reads in place is converted on its way to the workspace.
        let mut atoms = instruction::eligible(&nest).unwrap_or_default().into_iter();
        let atom = atoms.find(|atom| atom.operand(position).is_shared() && Some(atom.family) == family);
        let element = atom.map_or(operand.value.element(), |atom| atom.operand(position).element);
        helpers.repack(&mut nest, name, inner, element)?;
    }
    Ok((nest, helpers))
}
