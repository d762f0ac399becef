//! Kernels that might repeat together, and the indices along which they can.

use crate::contraction::{Contraction, Store};
use crate::expression::{Access, Index, IndexId, Subscript, Value};
use crate::setting::Setting;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// Which kernels write and read each tensor.
pub struct Flow<'a> {
    pub setting: &'a Setting,
    pub kernels: &'a [Contraction],
    pub writers: BTreeMap<Storage, (usize, &'a Access)>,
    pub readers: BTreeMap<Storage, BTreeSet<usize>>,
}

impl<'a> Flow<'a> {
    pub fn new(setting: &'a Setting, kernels: &'a [Contraction]) -> Flow<'a> {
        let mut flow = Flow { setting, kernels, writers: BTreeMap::new(), readers: BTreeMap::new() };
        for (position, kernel) in kernels.iter().enumerate() {
            flow.writers.extend(kernel.writes().map(|to| (to.tensor.storage, (position, to))));
            kernel.reads().for_each(|read| _ = flow.readers.entry(read.tensor.storage).or_default().insert(position));
        }
        flow
    }

    /// The kernels whose stores `kernel` reads.
    pub fn sources(&self, kernel: usize) -> impl Iterator<Item = usize> {
        self.kernels[kernel].reads().filter_map(|read| Some(self.writers.get(&read.tensor.storage)?.0))
    }
}

/// Indices of several kernels that are one, because a tensor that one writes along its own, the next reads along its own.
pub struct Class {
    /// The index in each member that has it.
    pub indices: Vec<Option<IndexId>>,
    /// The first of those.
    pub index: Index,
    /// Whether no member has two of them, and no member reads what another wrote along it at a computed subscript.
    pub is_consistent: bool,
    /// Whether some member has it in a loop.
    pub is_reduced: bool,
}

/// Some kernels in their order. No kernel outside both follows from one of them and leads to another.
pub struct Group<'a> {
    pub flow: &'a Flow<'a>,
    pub members: Vec<usize>,
    /// The temporaries that nothing outside needs, so that one slice of each is enough.
    pub locals: BTreeSet<Storage>,
    pub classes: Vec<Class>,
    /// For each member, the class of each of its indices.
    pub class_of: Vec<Vec<usize>>,
    /// Whether the last member is known to be linear in what each other stores. It can then add up the slices of any sum.
    pub is_linear: bool,
}

impl<'a> Group<'a> {
    pub fn new(flow: &'a Flow<'a>, members: Vec<usize>) -> Group<'a> {
        let is_inside = |kernel: &usize| members.binary_search(kernel).is_ok();
        let stores = members.iter().flat_map(|&kernel| flow.kernels[kernel].writes()).map(|to| to.tensor.storage);
        let is_local = |storage: &Storage| {
            matches!(storage, Storage::Workspace(_))
                && !members.iter().flat_map(|&it| flow.kernels[it].lookups()).any(|it| it.tensor.storage == *storage)
                && flow.readers.get(storage).is_some_and(|all| all.iter().all(is_inside))
        };
        let locals = stores.filter(is_local).collect();
        let mut group = Group { flow, members, locals, classes: Vec::new(), class_of: Vec::new(), is_linear: false };
        group.find_classes();
        group
    }

    pub fn kernel(&self, member: usize) -> &'a Contraction {
        &self.flow.kernels[self.members[member]]
    }

    pub fn kernels(&self) -> impl Iterator<Item = (usize, &'a Contraction)> {
        (0..self.members.len()).map(|member| (member, self.kernel(member)))
    }

    /// The member that stores `storage`, and where.
    pub fn writer(&self, storage: Storage) -> Option<(usize, &'a Access)> {
        let (kernel, to) = self.flow.writers.get(&storage)?;
        Some((self.members.binary_search(kernel).ok()?, to))
    }

    fn find_classes(&mut self) {
        // Each index starts as a class of its own, and takes the least label of those that it is tied to.
        let mut next = 0..;
        let mut labels = self.kernels().map(|(_, it)| next.by_ref().take(it.indices.len()).collect_vec()).collect_vec();
        let mut broken = Vec::new();
        for (reader, kernel) in self.kernels() {
            for lookup in kernel.lookups() {
                let written = self.writer(lookup.tensor.storage).into_iter();
                broken.extend(
                    written.flat_map(|(writer, _)| (0..self.kernel(writer).parallel).map(move |it| (writer, it))),
                );
            }
            for read in kernel.values().flat_map(Value::reads).unique() {
                let Some((writer, to)) = self.writer(read.tensor.storage) else { continue };
                for (written, read) in to.plain_indices().into_iter().flatten().zip(&read.subscripts) {
                    let Subscript::Index(read) = *read else {
                        broken.push((writer, written));
                        continue;
                    };
                    let (a, b) = (labels[writer][written], labels[reader][read]);
                    labels.iter_mut().flatten().filter(|label| **label == a.max(b)).for_each(|it| *it = a.min(b));
                }
            }
        }
        let distinct = labels.iter().flatten().copied().sorted().dedup().collect_vec();
        let class = |label: &usize| distinct.partition_point(|other| other < label);
        self.class_of = labels.iter().map(|own| own.iter().map(class).collect()).collect();
        let class = |class: usize| {
            let places = self.class_of.iter().map(|own| own.iter().positions(|&it| it == class).collect_vec());
            let places = places.collect_vec();
            let indices = places.iter().map(|own| own.first().copied()).collect_vec();
            let mut present =
                indices.iter().enumerate().filter_map(|(member, index)| Some((self.kernel(member), (*index)?)));
            let is_reduced = present.clone().any(|(kernel, index)| index >= kernel.parallel);
            let index = present.next().map(|(kernel, index)| kernel.indices[index].clone());
            let is_consistent = places.iter().all(|own| own.len() < 2)
                && broken.iter().all(|&(member, index)| self.class_of[member][index] != class);
            Class { indices, index: index.expect("a class has an index"), is_consistent, is_reduced }
        };
        self.classes = (0..distinct.len()).map(class).collect();
    }

    /// Whether the members give the same results when they repeat over slices of `class`.
    pub fn can_cut(&self, class: &Class) -> bool {
        let allows = |(member, kernel): (usize, &Contraction)| match class.indices[member] {
            _ if self.adds_up(member, class) => self.can_finish_later(kernel),
            // What lacks the index is computed again for each slice, and may not be seen from outside.
            index => kernel
                .writes()
                .all(|to| self.locals.contains(&to.tensor.storage) || index.is_some_and(|index| to.uses(index))),
        };
        class.is_consistent && self.kernels().all(allows) && self.spares_inputs(class)
    }

    /// Whether `member` adds up the slices along `class`.
    pub fn adds_up(&self, member: usize, class: &Class) -> bool {
        match self.is_linear {
            true => class.is_reduced && member + 1 == self.members.len(),
            false => class.indices[member].is_some_and(|index| index >= self.kernel(member).parallel),
        }
    }

    /// Whether `kernel` can leave its stores until after the last slice.
    fn can_finish_later(&self, kernel: &Contraction) -> bool {
        let is_independent = |Store { to, value }: &Store| {
            let readers = self.flow.readers.get(&to.tensor.storage).into_iter().flatten();
            value.accesses().iter().all(|read| self.writer(read.tensor.storage).is_none())
                && readers.into_iter().all(|reader| self.members.binary_search(reader).is_err())
        };
        has_one_plain_reduction(kernel) && kernel.stores().iter().all(is_independent)
    }

    /// Whether a result that is also an input overwrites, in each slice, only what no other slice reads.
    fn spares_inputs(&self, class: &Class) -> bool {
        let signature = &self.flow.setting.signature;
        let Some((writer, to)) = self.writer(Storage::Parameter(signature.result_position())) else { return true };
        let axis = class.indices[writer].and_then(|index| to.subscripts.iter().position(|it| it.uses(index)));
        let is_spared = |member: usize, read: &Access| match (read.tensor.storage, axis) {
            (Storage::Parameter(position), Some(axis)) if signature.parameters[position].may_be_result => {
                read.subscripts.get(axis) == class.indices[member].map(Subscript::Index).as_ref()
            }
            _ => true,
        };
        self.kernels().all(|(member, kernel)| kernel.reads().all(|read| is_spared(member, read)))
    }
}

/// Whether `kernel` has one reduction, and stores only along its parallel indices.
pub fn has_one_plain_reduction(kernel: &Contraction) -> bool {
    let is_outside = |Store { to, value }: &Store| {
        (kernel.parallel..kernel.indices.len()).all(|index| !to.uses(index) && !value.indices().contains(&index))
    };
    kernel.reduction_count() == 1 && kernel.stores().iter().all(is_outside)
}
