//! The choices that decide a kernel's nest: fusion, the instruction's family, the rows and repacking.

use super::Search;
use super::sketches::Kind;
use crate::expression::IndexId;
use crate::layout::Dim::K;
use crate::layout::OPERAND_DIMS;
use crate::plan::flatten::fusions;
use crate::plan::instruction;
use crate::plan::nest::Nest;
use crate::plan::product::Product;
use crate::plan::{PlanError, prepare};
use crate::schedule::{Instruction, Named, Schedule};
use crate::target::VECTOR_BYTES;
use crate::target::{Family, MmaAtom};
use itertools::{Itertools, iproduct};

impl Search<'_> {
    /// The given items with each such choice, and the kind of kernel that it makes.
    pub(super) fn bases(self) -> Result<Vec<(Kind, Schedule)>, PlanError> {
        let mut given = self.given.clone();
        if given.fuse.is_empty() {
            given.fuse = fusions(self.setting, self.contraction, self.given);
        }
        let (nest, _) = prepare(self.setting, self.contraction, &given, self.first_temporary)?;
        nest.per_index("tile", &given.tile)?;
        let names = nest.product().operands.iter().map(|side| side.name.clone()).collect_vec();
        let mut bases = Vec::new();
        for (family, swapped) in iproduct!(self.families(&nest), [false, true]) {
            let is_open = family != Family::Fma && given.rows.is_none() && names.len() == 2;
            let mut base = given.clone();
            base.instruction.get_or_insert(Instruction { family, shape: None });
            match (swapped, is_open) {
                (true, false) => continue,
                (true, true) => base.rows = Some(names[1].clone()),
                (false, _) => {}
            }
            let Ok((nest, _)) = prepare(self.setting, self.contraction, &base, self.first_temporary) else { continue };
            let atoms =
                instruction::eligible(&nest).unwrap_or_default().into_iter().filter(|atom| atom.family == family);
            let shape = base.instruction.and_then(|instruction| instruction.shape);
            let atom = atoms
                .filter(|atom| shape.is_none_or(|shape| shape == atom.shape))
                .max_by_key(|atom| (atom.rate, std::cmp::Reverse(atom.shape)));
            match atom {
                Some(atom) => {
                    let repacks = self.repacks(&nest, atom).into_iter();
                    bases.extend(repacks.map(|repack| (Kind::Matrix(atom), Schedule { repack, ..base.clone() })));
                }
                None if names.len() == 2 => bases.extend([(Kind::Blocked, base.clone()), (Kind::Streaming, base)]),
                None => bases.push((Kind::Streaming, base)),
            }
        }
        Ok(bases)
    }

    fn families(self, nest: &Nest) -> Vec<Family> {
        if let Some(instruction) = self.given.instruction {
            return vec![instruction.family];
        }
        let matrix = instruction::eligible(nest).unwrap_or_default().into_iter().map(|atom| atom.family).unique();
        let matrix = matrix.filter(|_| self.given.threads.is_empty()).collect_vec();
        let is_scalar_allowed = self.given.waves.is_empty() || matrix.is_empty();
        matrix.into_iter().chain(is_scalar_allowed.then_some(Family::Fma)).collect()
    }

    /// No repacking, and each set of operands that are reused enough and that the fastest copy cannot take as they are.
    fn repacks(self, nest: &Nest, atom: &MmaAtom) -> Vec<Named<String>> {
        if !self.given.repack.is_empty() || !self.may_add_launches {
            return vec![self.given.repack.clone()];
        }
        let operands = nest.products().flat_map(|product| [(product, 0), (product, 1)]);
        let reused = operands.filter(|&(_, position)| nest.volume(OPERAND_DIMS[1 - position]) >= 128.0);
        let needed = reused.filter_map(|(product, position)| {
            let inner = better_inner(nest, product, position, atom)?;
            Some((product.operands[position].name.clone(), nest.name(inner).to_owned()))
        });
        match needed.unique_by(|(name, _)| name.clone()).collect_vec() {
            needed if needed.len() > 2 => vec![Vec::new(), needed],
            needed => needed.into_iter().powerset().collect(),
        }
    }
}

/// The index along which an operand of `product` should be repacked for `atom`, unless it is good as it is.
fn better_inner(nest: &Nest, product: &Product, position: usize, atom: &MmaAtom) -> Option<IndexId> {
    let inner = |position: usize| nest.innermost(nest.source(&product.operands[position]));
    let along_k = |position: usize| inner(position).filter(|&index| product.groups[index] == K);
    let (operand, wanted) = (&product.operands[position], atom.operand(position));
    let (source, element) = (nest.source(operand), operand.value.element());
    let longest = product
        .group(K)
        .filter(|index| operand.value.indices().contains(index))
        .max_by_key(|&index| nest.extent(index));
    let reduced = along_k(1 - position).or(along_k(position)).or(longest)?;
    let may_stay = |&index: &IndexId| {
        index == reduced
            || (product.groups[index] == OPERAND_DIMS[position] && (!wanted.is_shared() || element.bytes() == 2))
    };
    let index = inner(position).filter(may_stay).unwrap_or(reduced);
    let is_ready = operand.plain().is_some()
        && (nest.setting.aligned_run(source, index) * element.bytes() == VECTOR_BYTES
            || (element.bytes() >= 4 && !wanted.is_shared()))
        && nest.setting.contiguous_axis(source, index).is_some()
        && (!wanted.is_shared() || element == wanted.element);
    (!is_ready).then_some(index)
}
