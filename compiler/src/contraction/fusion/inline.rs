//! The rule Inline: a statement with no reduction is computed where it is read.

use crate::contraction::{Contraction, Item, Store};
use crate::expression::{Access, IndexId, LARGEST_LOOKUP, Subscript, UnaryOp, Value};
use crate::setting::Setting;
use einsmith_runtime::{Kind, LARGEST_SUBSCRIPT};
use itertools::Itertools;

/// About the positions along the indices that an operand lacks which share one computation of it: a tile's worth.
const SHARED_IN_A_LOOP: f64 = 128.0;
/// The same for a value outside all loops, which one thread computes for the few results that it holds.
const SHARED_IN_AN_EPILOGUE: f64 = 4.0;

/// A contraction with a statement inlined, and what that costs.
pub struct Inlined {
    pub contraction: Contraction,
    /// Whether each element of the statement is still computed only once.
    pub is_computed_once: bool,
    /// About how many more instructions it takes than to compute each element once.
    pub repeated_work: f64,
}

/// `reader` with a `let` for each element of `statement` that it reads, or `None` if that has a reduction or
/// its subscripts could overflow.
pub fn inline(setting: &Setting, reader: &Contraction, statement: &Contraction) -> Option<Inlined> {
    let [Item::Store(store)] = &statement.body[..] else { return None };
    if reader
        .reads()
        .any(|read| read.tensor.storage == store.to.tensor.storage && may_overflow(setting, reader, read, store))
    {
        return None;
    }
    let mut inliner = Inliner { setting, store, result: reader.clone(), computed: 0.0, is_once: Vec::new() };
    let mut body = Vec::new();
    let (loops, rest) = reader.loops_and_rest();
    for item in loops {
        let Item::Loop { over, body: inner } = item else { continue };
        body.push(Item::Loop { over: over.clone(), body: inliner.items(inner, over) });
    }
    body.extend(inliner.items(rest, &[]));
    let repeated_work = (inliner.computed - setting.volume(&statement.indices)).max(0.0) * store.value.weight();
    Some(Inlined {
        is_computed_once: inliner.is_once == [true],
        repeated_work,
        contraction: Contraction { body, ..inliner.result },
    })
}

/// Whether a subscript of `store` could pass the limit at `read`. A call is checked only against those that are written.
fn may_overflow(setting: &Setting, reader: &Contraction, read: &Access, store: &Store) -> bool {
    let is_computed = |subscript: &Subscript| !matches!(subscript, Subscript::Index(_));
    let is_composed = |own: &&Subscript| {
        is_computed(own) && own.indices().into_iter().any(|index| is_computed(&read.subscripts[index]))
    };
    let mut composed =
        store.value.subscripts().filter(is_composed).map(|own| own.substitute(&|index| read.subscripts[index].clone()));
    composed.any(|subscript| size(setting, reader, &subscript) > LARGEST_SUBSCRIPT as f64)
}

/// A bound on the absolute value of `subscript` and of each part of it.
fn size(setting: &Setting, reader: &Contraction, subscript: &Subscript) -> f64 {
    let fixed = |value| {
        let range = setting.facts.range(value);
        (range.min as f64).abs().max((range.max as f64).abs()).max(1.0)
    };
    match subscript {
        Subscript::Index(index) => fixed(&reader.indices[*index].extent),
        Subscript::Fixed(value) => fixed(value),
        Subscript::Add(a, b) => size(setting, reader, a) + size(setting, reader, b),
        Subscript::Extreme(..) | Subscript::Start(..) | Subscript::Lookup(_) | Subscript::Segment(..) => {
            subscript.operands().into_iter().map(|it| size(setting, reader, it)).fold(LARGEST_LOOKUP as f64, f64::max)
        }
        Subscript::Scale(a, factor) => size(setting, reader, a) * fixed(factor),
        Subscript::Div(a, divisor) | Subscript::Mod(a, divisor) => size(setting, reader, a).max(fixed(divisor)),
    }
}

struct Inliner<'a> {
    setting: &'a Setting,
    store: &'a Store,
    result: Contraction,
    /// How many elements the `let`s so far compute.
    computed: f64,
    /// For each of them, whether it computes each element once.
    is_once: Vec<bool>,
}

impl Inliner<'_> {
    /// `items`, which stand in a loop `over` some indices or in none, after the `let`s that they need.
    fn items(&mut self, items: &[Item], over: &[IndexId]) -> Vec<Item> {
        let tensor = &self.store.to.tensor;
        let reads = items
            .iter()
            .flat_map(Item::values)
            .flat_map(Value::reads)
            .filter(|read| read.tensor.storage == tensor.storage);
        let (mut lets, mut locals) = (Vec::new(), Vec::new());
        for read in reads.unique() {
            let (local, value) = self.result.add_local(&tensor.name, tensor.element);
            lets.push(Item::Let(local, self.element(read)));
            locals.push((read, value));
            self.count(read, over);
        }
        let local = |node: &Value| {
            locals
                .iter()
                .find(|(read, _)| matches!(node, Value::Read(own) if own == *read))
                .map(|(_, local)| local.clone())
        };
        lets.into_iter().chain(items.iter().map(|item| item.map_values(&|value| value.rewrite(&mut &local)))).collect()
    }

    /// The value that `read` would find.
    fn element(&self, read: &Access) -> Value {
        let value = self.store.value.substitute(&|index| read.subscripts[index].clone());
        let is_copy = |value: &Value| matches!(value, Value::Read(_));
        let is_copy = is_copy(&value) || matches!(&value, Value::Unary(UnaryOp::Conj, inner) if is_copy(inner));
        let value = if is_copy || value.element().kind() < Kind::Float { value } else { Value::Stored(value.into()) };
        let computed = read
            .subscripts
            .iter()
            .zip(&read.tensor.shape)
            .filter(|(subscript, _)| !matches!(subscript, Subscript::Index(_)));
        // Outside its tensor, a read gives 0.
        match Value::all_of(computed.map(|(subscript, extent)| Value::is_within(subscript, extent))) {
            Some(inside) => Value::Select(inside.into(), value.into(), Value::zero(read.tensor.element).into()),
            None => value,
        }
    }

    fn count(&mut self, read: &Access, over: &[IndexId]) {
        let (own, lacking): (Vec<_>, Vec<_>) =
            (0..self.result.parallel).chain(over.iter().copied()).partition(|&index| read.uses(index));
        let volume =
            |indices: &[IndexId]| self.setting.volume(indices.iter().map(|&index| &self.result.indices[index]));
        let shared = if over.is_empty() { SHARED_IN_AN_EPILOGUE } else { SHARED_IN_A_LOOP };
        self.computed += volume(&own) * (volume(&lacking) / shared).max(1.0);
        self.is_once.push(lacking.is_empty() && read.plain_indices().is_some());
    }
}
