//! The choices that decide a kernel's nest: fusion, the instruction's family, the method, the rows, decoding and repacking.

use super::Search;
use super::sketches::Kind;
use crate::expression::IndexId;
use crate::layout::Dim::{K, M, N};
use crate::layout::OPERAND_DIMS;
use crate::plan::flatten::fusions;
use crate::plan::nest::{Loop, Nest};
use crate::plan::product::{Operand, Product};
use crate::plan::{PlanError, decode, instruction, method, prepare};
use crate::schedule::{Instruction, Method, Named, Schedule};
use crate::target::VECTOR_BYTES;
use crate::target::{Family, MmaAtom};
use itertools::{Itertools, iproduct};

/// The times that each element must be used for a launch that prepares it to pay.
const REUSED: f64 = 128.0;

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
        let open = [Method::Split, Method::Three].into_iter().filter(|_| given.method.is_none());
        let open = open.filter(|&it| self.may_add_launches && method::obstacle(&nest, it).is_none());
        let mut ways = self.families(&nest).into_iter().map(|family| (given.clone(), family)).collect_vec();
        let open = open.filter(|_| nest.volume(M).min(nest.volume(N)) >= REUSED);
        let methods = open.map(|method| Schedule { method: Some(method), ..given.clone() });
        for given in methods.chain(decoding_for_vector(&nest, &given)) {
            let Ok((nest, _)) = prepare(self.setting, self.contraction, &given, self.first_temporary) else { continue };
            let families = Search { given: &given, ..self }.families(&nest);
            ways.extend(families.into_iter().map(|family| (given.clone(), family)));
        }
        let mut bases = Vec::new();
        for ((given, family), swapped) in iproduct!(ways, [false, true]) {
            let is_open = family != Family::Fma && given.rows.is_none() && names.len() == 2;
            let mut base = given.clone();
            base.instruction.get_or_insert(Instruction { family, shape: None });
            match (swapped, is_open) {
                (true, false) => continue,
                (true, true) => base.rows = Some(names[1].clone()),
                (false, _) => {}
            }
            let Ok((nest, _)) = prepare(self.setting, self.contraction, &base, self.first_temporary) else { continue };
            match fastest(&nest, &base) {
                Some(atom) => {
                    let decoding = Schedule { decode: self.decodable(&nest, atom), ..base.clone() };
                    let is_new = !decoding.decode.is_empty();
                    let decoded =
                        is_new.then(|| prepare(self.setting, self.contraction, &decoding, self.first_temporary).ok());
                    for (nest, base) in
                        decoded.flatten().map(|(nest, _)| (nest, decoding)).into_iter().chain([(nest, base)])
                    {
                        let Some(atom) = fastest(&nest, &base) else { continue };
                        let repacks = self.repacks(&nest, atom).into_iter();
                        bases.extend(repacks.map(|repack| (Kind::Matrix(atom), Schedule { repack, ..base.clone() })));
                    }
                }
                None if family != Family::Fma && self.given.instruction.is_none() => {}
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
        // Whether a family can take a decoded operand depends on which operand has the rows.
        let every = || self.setting.target.mma.iter().collect();
        let is_decoded = nest.operands().iter().any(|operand| operand.is_decoded);
        let atoms = if is_decoded { every() } else { instruction::eligible(nest).unwrap_or_default() };
        let matrix = atoms.into_iter().map(|atom| atom.family).unique();
        let matrix = matrix.filter(|_| self.given.threads.is_empty()).collect_vec();
        let needs_matrix = !self.given.waves.is_empty() || !self.given.decode.is_empty() || nest.pairs().is_some();
        let is_scalar_allowed = !needs_matrix || matrix.is_empty();
        matrix.into_iter().chain(is_scalar_allowed.then_some(Family::Fma)).collect()
    }

    /// The operands that are stored in fewer bytes than `atom` takes, and that no other way brings to its registers so.
    fn decodable(self, nest: &Nest, atom: &MmaAtom) -> Vec<String> {
        let is_open = |&(position, operand): &(usize, &Operand)| {
            let wanted = atom.operand(position);
            self.given.decode.is_empty()
                && self.given.repack.iter().all(|(name, _)| *name != operand.name)
                && (position == 0 || !wanted.is_shared())
                && (operand.plain().is_none() || wanted.is_shared())
                && wanted.element.bytes() <= 2
                && !operand.value.reads().is_empty()
                && decode::stored_bytes(nest, operand) < wanted.element.bytes().into()
        };
        nest.loops.iter().flat_map(Loop::operands).filter(is_open).map(|(_, operand)| operand.name.clone()).collect()
    }

    /// No repacking, and each set of operands that are reused enough and that the fastest copy cannot take as they are.
    fn repacks(self, nest: &Nest, atom: &MmaAtom) -> Vec<Named<String>> {
        if !self.given.repack.is_empty() || !self.may_add_launches {
            return vec![self.given.repack.clone()];
        }
        let operands = nest.products().flat_map(|product| [(product, 0), (product, 1)]);
        let reused = operands.filter(|&(product, position)| {
            let [own, other] = [position, 1 - position].map(|side| nest.volume(OPERAND_DIMS[side]));
            // A vector is too small a part of a decoded product to be worth a launch.
            let is_slight = own == 1.0 && product.operands[1 - position].is_decoded;
            other >= REUSED && !is_slight && !product.operands[position].is_decoded
        });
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

/// `given` with the matrix decoded, if `nest` multiplies a vector by one whose elements share their bytes. Scalar
/// arithmetic is too slow to keep up with memory there.
fn decoding_for_vector(nest: &Nest, given: &Schedule) -> Option<Schedule> {
    let product = nest.product();
    let matrix = &product.operands[nest.larger_operand(product)];
    let is_open = given.decode.is_empty() && given.rows.is_none() && product.reduce.is_some() && !product.is_outer();
    let name =
        (is_open && decode::stored_bytes(nest, matrix) < 1.0).then(|| nest.source(matrix).tensor.name.clone())?;
    Some(Schedule { rows: Some(name.clone()), decode: vec![name], ..given.clone() })
}

/// The fastest instruction for `nest` among those that `base` asks for.
fn fastest(nest: &Nest, base: &Schedule) -> Option<&'static MmaAtom> {
    let atoms = instruction::eligible(nest).unwrap_or_default().into_iter();
    let asked = atoms.filter(|atom| base.instruction.is_some_and(|asked| asked.admits(atom)));
    asked.max_by_key(|atom| (atom.rate, std::cmp::Reverse(atom.shape)))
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
