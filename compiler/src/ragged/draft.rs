//! A contraction that is being rewritten.

use super::Rewritten;
use crate::contraction::{Contraction, Reduction, Store};
use crate::expression::ragged::{Ragged, Sort};
use crate::expression::{Index, IndexId, Printer, ReduceOp, Subscript, Tensor, Value};
use crate::range::Range;
use crate::schedule::Named;
use crate::setting::Setting;
use crate::target::Backend;
use einsmith_runtime::{Element, HostExpr};
use std::collections::BTreeSet;
use std::sync::Arc;

pub type Indices = BTreeSet<IndexId>;

pub struct Draft {
    pub setting: Setting,
    pub indices: Vec<Index>,
    pub parallel: usize,
    pub is_chain: bool,
    locals: Vec<String>,
    pub reductions: Vec<Reduction>,
    pub stores: Vec<Store>,
    pub ragged: Ragged,
    /// The rows and columns of products, from before the index that is being bounded lost its conditions.
    pub rows: Indices,
    pub sorts: Vec<Sort>,
    pub first_temporary: usize,
    pub tables: Vec<Arc<Tensor>>,
    pub tile: Named<u32>,
    pub order: Vec<String>,
    pub notes: Vec<(String, String)>,
}

/// The factors of a matrix product's term, as the two operands that they make.
pub struct Sides<'a> {
    pub factors: [Vec<&'a Value>; 2],
    /// The indices of each that the other lacks, and that are not summed.
    pub own: [Indices; 2],
}

/// `value` with the `let`s that name a condition written out, so that each condition can be found where it acts.
fn with_conditions_in_place(value: &Value) -> Value {
    match value.map_operands(with_conditions_in_place) {
        Value::Let(local, named, body) if named.element() == Element::Bool && named.nodes().len() < 64 => {
            body.replace(local, &named)
        }
        other => other,
    }
}

impl Draft {
    pub fn new(setting: &Setting, contraction: &Contraction, first_temporary: usize) -> Draft {
        let mut draft = Draft {
            setting: setting.clone(),
            indices: contraction.indices.clone(),
            parallel: contraction.parallel,
            is_chain: contraction.is_chain(),
            locals: contraction.locals.clone(),
            reductions: contraction.reductions(),
            stores: contraction.stores(),
            ragged: Ragged::default(),
            rows: Indices::new(),
            sorts: Vec::new(),
            first_temporary,
            tables: Vec::new(),
            tile: Vec::new(),
            order: Vec::new(),
            notes: Vec::new(),
        };
        draft.map_values(&with_conditions_in_place);
        draft
    }

    pub fn finish(self, original: &Contraction) -> Rewritten {
        let Draft {
            setting,
            indices,
            parallel,
            locals,
            reductions,
            stores,
            ragged,
            sorts,
            tables,
            tile,
            order,
            notes,
            ..
        } = self;
        let contraction = Contraction::new(indices, parallel, locals, &reductions, stores, original.precision);
        let contraction = Contraction { name: original.name.clone(), chained: original.chained, ..contraction };
        Rewritten {
            setting: Setting { ragged: ragged.into(), ..setting },
            contraction,
            sorts,
            tables,
            tile,
            order,
            notes,
        }
    }

    pub fn map_values(&mut self, change: &dyn Fn(&Value) -> Value) {
        let terms = self.reductions.iter_mut().map(|reduction| &mut reduction.term);
        terms.chain(self.stores.iter_mut().map(|store| &mut store.value)).for_each(|value| *value = change(value));
    }

    /// Replaces the outermost parts of every subscript for which `replace` has an answer.
    pub fn rewrite_subscripts(&mut self, replace: &dyn Fn(&Subscript) -> Option<Subscript>) {
        self.map_values(&|value| value.map_subscripts(&|subscript| subscript.rewrite(replace)));
        self.stores.iter_mut().for_each(|store| store.to = store.to.map_subscripts(|it| it.rewrite(replace)));
    }

    /// Replaces each of some indices by a subscript, all at once.
    pub fn substitute(&mut self, pairs: &[(IndexId, Subscript)]) {
        let replacement = |part: &Subscript| pairs.iter().find(|(index, _)| *part == Subscript::Index(*index));
        self.rewrite_subscripts(&|part| replacement(part).map(|(_, new)| new.clone()));
    }

    fn renumber(&mut self, number: impl Fn(IndexId) -> IndexId) {
        self.rewrite_subscripts(&|part| {
            if let Subscript::Index(old) = part { Some(Subscript::Index(number(*old))) } else { None }
        });
        self.reductions.iter_mut().flat_map(|reduction| &mut reduction.over).for_each(|old| *old = number(*old));
    }

    /// A new parallel index, the last of those, under a name like `name`. No index may be ragged yet.
    pub fn add_parallel(&mut self, name: &str, extent: HostExpr) -> IndexId {
        let mut names = (0..).map(|count| name.to_owned() + &"_".repeat(count));
        let name = names.find(|name| self.indices.iter().all(|known| known.name != *name)).unwrap_or_default();
        let new = self.parallel;
        self.renumber(|old| old + usize::from(old >= new));
        self.indices.insert(new, Index { name, extent });
        self.parallel += 1;
        new
    }

    /// The indices along which `value` varies.
    pub fn span(&self, value: &Value) -> Indices {
        let outcomes = value.locals().into_iter().collect::<BTreeSet<_>>().into_iter();
        let reductions = outcomes.filter_map(|local| self.reductions.iter().find(|it| it.into == local));
        let kept = reductions.flat_map(|it| self.span(&it.term).into_iter().filter(|index| !it.over.contains(index)));
        kept.chain(value.indices()).collect()
    }

    /// The positions that `indices` span in the typical call.
    pub fn volume<'a>(&self, indices: impl IntoIterator<Item = &'a IndexId>) -> f64 {
        self.setting.volume(indices.into_iter().map(|&index| &self.indices[index]))
    }

    /// The factors of the term of a sum, without its condition.
    pub fn factors(reduction: &Reduction) -> Vec<&Value> {
        let mut term = reduction.term.as_taken().map_or(&reduction.term, |(_, term)| term);
        let is_zero = |other: &Value| matches!(other, Value::Const(_, number) if number.is_zero());
        loop {
            term = match term {
                Value::Let(_, _, body) => body,
                Value::Select(_, kept, other) if is_zero(other) => kept,
                _ => break,
            };
        }
        if reduction.op == ReduceOp::Sum { term.factors() } else { Vec::new() }
    }

    /// The operands of `reduction`, if it is a matrix product.
    pub fn sides<'a>(&self, reduction: &'a Reduction) -> Option<Sides<'a>> {
        let factors =
            Draft::factors(reduction).into_iter().map(|factor| (factor, self.span(factor))).collect::<Vec<_>>();
        let widest = factors.iter().map(|(_, span)| span).max_by_key(|span| span.len())?.clone();
        let (second, first): (Vec<_>, Vec<_>) = factors.into_iter().partition(|(_, span)| span.is_subset(&widest));
        let other: Indices = first.iter().flat_map(|(_, span)| span).copied().collect();
        let own = [&other - &widest, &widest - &other].map(|own| &own - &reduction.over.iter().copied().collect());
        let factors = [first, second].map(|side| side.into_iter().map(|(factor, _)| factor).collect());
        own.iter().all(|own| !own.is_empty()).then_some(Sides { factors, own })
    }

    /// Keeps the steps of a ragged product short on RDNA, which reads all fragments of a step ahead and would spill.
    pub fn limit_depth(&mut self) {
        const DEPTH: u32 = 32;
        let target = self.setting.target;
        if target.backend == Backend::Amdgpu && target.wave == 32 && !self.is_chain && !self.ragged.is_empty() {
            let products = self.reductions.iter().filter(|reduction| self.sides(reduction).is_some());
            let depths = products.filter_map(|it| it.over.first().filter(|&index| self.volume([index]) > DEPTH.into()));
            let tiles: Vec<_> = depths.map(|&index| (self.indices[index].name.clone(), DEPTH)).collect();
            self.tile.extend(tiles);
        }
    }

    /// Whether `index` is among the rows or the columns of a matrix product.
    pub fn is_row(&self, index: IndexId) -> bool {
        self.reductions
            .iter()
            .filter_map(|it| self.sides(it))
            .any(|sides| sides.own.iter().any(|own| own.contains(&index)))
    }

    /// An extent called after `index`, which is at most `most` and a multiple of `granule` if that is.
    pub fn add_extent(&mut self, index: IndexId, suffix: &str, most: Range, granule: u32, typical: f64) -> HostExpr {
        let range = Range {
            min: 0,
            max: most.max.max(granule.into()),
            multiple: num_integer::gcd(most.multiple, granule.into()),
        };
        self.setting.add_extent(format!("{}_{suffix}", self.indices[index].name), range, typical.ceil() as i64)
    }

    pub fn print<T>(&self, print: impl FnOnce(&Printer) -> T) -> T {
        let local = |local: crate::expression::LocalId| self.locals[local.0 as usize].clone();
        print(&Printer { indices: &self.indices, signature: &self.setting.signature, local: &local })
    }

    pub fn note(&mut self, topic: &str, text: String) {
        let note = (topic.to_owned(), text);
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }
}
