//! The schedule items that do not depend on the tile.

use super::classify::{Reading, classify_as};
use super::error::{PlanError, require};
use super::helpers::Helpers;
use super::nest::Nest;
use super::{decode, flatten, instruction, method};
use crate::contraction::Contraction;
use crate::range::Range;
use crate::schedule::Schedule;
use crate::setting::Setting;
use crate::target::MmaAtom;
use std::sync::Arc;

/// The nest after `fuse`, `rows`, `multiple_of`, `method`, `decode` and `repack`. Its temporaries follow the first `first_temporary`.
pub fn prepare(
    setting: &Setting,
    contraction: &Contraction,
    given: &Schedule,
    first_temporary: usize,
) -> Result<(Nest, Helpers), PlanError> {
    let contraction = flatten::fuse(setting, contraction, &given.fuse)?;
    let widened = (!given.decode.is_empty()).then(|| decode::with_vector_as_matrix(setting, &contraction));
    let contraction = widened.flatten().unwrap_or(contraction);
    let is_asked = |atom: &&MmaAtom| given.instruction.is_none_or(|asked| asked.admits(atom));
    let may_narrow = given.method.is_none() && setting.target.mma.iter().any(|atom| is_asked(&atom));
    let mut reading = Reading { swapped: false, narrowed: may_narrow };
    let narrowed = may_narrow.then(|| classify_as(setting, &contraction, reading).ok()).flatten();
    let narrowed = narrowed.filter(|nest| instruction::eligible(nest).is_ok_and(|atoms| atoms.iter().any(is_asked)));
    reading.narrowed = narrowed.is_some();
    let mut nest = narrowed.map_or_else(|| classify_as(setting, &contraction, reading), Ok)?;
    if let Some(rows) = &given.rows
        && nest.operand("rows", rows)?.1 == 1
    {
        nest = classify_as(setting, &contraction, Reading { swapped: true, ..reading })?;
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
    given.method.into_iter().try_for_each(|chosen| method::apply(&mut nest, &mut helpers, chosen))?;
    given.decode.iter().try_for_each(|name| decode::mark(&mut nest, name))?;
    for (name, inner) in &given.repack {
        require!(!given.decode.contains(name), "repack", "`{name}` is decoded, so it is read as it is stored");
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
