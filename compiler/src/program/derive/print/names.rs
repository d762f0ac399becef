//! Distinct names for a draft's tensors, extents and indices, under which each index has the right extent.

use crate::expression::{IndexId, Subscript, Tensor, Value};
use crate::program::derive::draft::{Draft, Input};
use einsmith_grammar::limits;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{HashMap, HashSet};

pub struct Names<'a> {
    draft: &'a Draft<'a>,
    tensors: HashMap<Storage, String>,
    /// Every extent that has a name or may get one.
    extents: Vec<(String, HostExpr)>,
    /// Those that have been used and that `where` must define, with their formulas.
    pub defined: Vec<(String, HostExpr)>,
    /// The indices in scope.
    bound: HashMap<IndexId, String>,
    /// The names that a new extent cannot have.
    taken: HashSet<String>,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// `name`, or else that with the first number after it, that `is_free`.
fn first_free(name: &str, is_free: impl Fn(&str) -> bool) -> String {
    let stem = &name[..name.len().min(limits::NAME_LENGTH - 8)];
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}{number}")));
    names.find(|name| name.len() <= limits::NAME_LENGTH && is_free(name)).expect("there are more numbers than names")
}

impl<'a> Names<'a> {
    pub fn new(draft: &'a Draft<'a>) -> Names<'a> {
        let scalars = draft.inputs.iter().filter_map(|input| match input {
            Input::Scalar(position) => Some(draft.signature.parameters[*position].name.clone()),
            Input::Tensor(..) => None,
        });
        let scalars: HashSet<_> = scalars.collect();
        let (mut used, mut tensors) = (scalars.clone(), HashMap::new());
        let parameters = draft.input_tensors().chain(draft.results.iter().map(|(tensor, _)| tensor));
        for tensor in parameters.chain(draft.steps.iter().map(|step| &step.tensor)).unique_by(|it| it.storage) {
            let name = first_free(&tensor.name, |name| !used.contains(name));
            used.insert(name.clone());
            tensors.insert(tensor.storage, name);
        }
        let named = draft.signature.extents.iter().enumerate().filter(|(_, it)| is_name(&it.name));
        let named = named.filter(|(_, it)| !scalars.contains(&it.name)).unique_by(|(_, it)| &it.name);
        let extents = named.map(|(extent, it)| (it.name.clone(), HostExpr::Extent(extent))).collect_vec();
        let taken = extents.iter().map(|(name, _)| name.clone()).chain(scalars).collect();
        Names { draft, tensors, extents, defined: Vec::new(), bound: HashMap::new(), taken }
    }

    pub fn tensor(&self, tensor: &Tensor) -> String {
        self.tensors[&tensor.storage].clone()
    }

    pub fn index(&self, index: IndexId) -> String {
        self.bound[&index].clone()
    }

    /// Whether something is called `name`, which then hides a built-in constant.
    pub fn hides(&self, name: &str) -> bool {
        self.taken.contains(name) || self.tensors.values().any(|own| own == name)
    }

    /// A name whose value is `extent`.
    pub fn extent(&mut self, extent: &HostExpr) -> String {
        match self.extents.iter().position(|(_, own)| own == extent) {
            Some(known) => self.used(known),
            None => self.new_extent("n", extent),
        }
    }

    /// The name of the entry `position` of `extents`, which `where` defines if it must.
    fn used(&mut self, position: usize) -> String {
        let (name, extent) = self.extents[position].clone();
        if !self.defined.iter().any(|(own, _)| *own == name) {
            self.defined.extend(self.formula(&extent).map(|formula| (name.clone(), formula)));
        }
        name
    }

    fn formula(&self, extent: &HostExpr) -> Option<HostExpr> {
        if let HostExpr::Extent(own) = extent { self.draft.signature.extents[*own].formula.clone() } else { None }
    }

    fn new_extent(&mut self, hint: &str, extent: &HostExpr) -> String {
        let name = first_free(hint, |name| !self.taken.contains(name));
        self.taken.insert(name.clone());
        self.defined.push((name.clone(), self.formula(extent).unwrap_or(extent.clone())));
        self.extents.push((name.clone(), extent.clone()));
        name
    }

    /// Brings `indices` into scope for `body`, and lists their names. With `have_axes`, a result gives their extents.
    pub fn bind(&mut self, indices: &[IndexId], body: &Value, have_axes: bool) -> String {
        let accesses = body.accesses();
        // Those that can keep their names come first, so that no other takes those.
        let order = indices.iter().sorted_by_key(|&&index| !is_name(&self.draft.indices[index].name));
        for &index in order {
            let has_axis = have_axes || accesses.iter().any(|it| it.subscripts.contains(&Subscript::Index(index)));
            let name = self.name_for(index, has_axis);
            self.taken.insert(name.clone());
            self.bound.insert(index, name);
        }
        indices.iter().map(|&index| self.index(index)).join(", ")
    }

    pub fn unbind(&mut self, indices: &[IndexId]) {
        indices.iter().for_each(|index| _ = self.bound.remove(index));
    }

    /// An index ranges over the extent of its own name, or else over an axis that it subscripts.
    fn name_for(&mut self, index: IndexId, has_axis: bool) -> String {
        let (own, extent) = (&self.draft.indices[index].name, &self.draft.indices[index].extent);
        let is_free = |name: &str| self.bound.values().all(|bound| bound != name);
        let is_unclaimed = |name: &str| {
            is_free(name)
                && self.extents.iter().all(|(own, _)| own != name)
                && self.draft.signature.inputs().iter().all(|it| it.shape.is_some() || it.name != name)
        };
        let fitting = self.extents.iter().enumerate().filter(|(_, (name, it))| {
            is_free(name) && self.draft.are_equal(it, extent) && (it == extent || self.is_declared(it))
        });
        let fitting = fitting.min_by_key(|(_, (name, it))| (name != own, it != extent));
        match fitting {
            Some((known, (name, _))) if name == own || !(has_axis && is_name(own) && is_unclaimed(own)) => {
                self.used(known)
            }
            _ => {
                let hint = if is_name(own) { own } else { "i" };
                if has_axis { first_free(hint, is_unclaimed) } else { self.new_extent(hint, extent) }
            }
        }
    }

    /// Whether the printed contraction is sure to have `extent`.
    fn is_declared(&self, extent: &HostExpr) -> bool {
        let mut parameters = self.draft.input_tensors().chain(self.draft.results.iter().map(|(tensor, _)| tensor));
        parameters.any(|tensor| tensor.shape.contains(extent))
            || self.formula(extent).is_some_and(|formula| matches!(formula, HostExpr::Const(_)))
            || !matches!(extent, HostExpr::Extent(_))
    }
}
