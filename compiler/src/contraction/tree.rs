//! The loop tree.

use crate::expression::{Access, Index, IndexId, LocalId, Precision, ReduceOp, Subscript, Value};
use einsmith_runtime::Element;

/// What one kernel computes.
#[derive(Clone, Debug, PartialEq)]
pub struct Contraction {
    /// The last tensor that it stores, by which `schedule … for NAME` addresses it.
    pub name: String,
    /// Every index, with distinct names: the parallel ones, then those of each loop.
    pub indices: Vec<Index>,
    /// How many are parallel: the body runs once for each value of those, in any order.
    pub parallel: usize,
    /// The name of each local.
    pub locals: Vec<String>,
    /// What it does, in order. No value in it holds a [`Value::Reduce`].
    pub body: Vec<Item>,
    /// What it may lose for speed.
    pub precision: Precision,
    /// Whether it is a *chain*. Each local is then a tensor over the indices that its value has: a term may use the
    /// outcome of an earlier loop, a `let` may use an index that a later loop reduces, and a store may have one too.
    pub chained: bool,
    /// A cheaper way to the outcome of its one sum, which is right wherever it is finite. Only a launch that serves
    /// another has one, and that is planned as it is.
    pub shortcut: Option<Value>,
}

/// A node of the tree.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Item {
    /// Names a value for the rest of this list.
    Let(LocalId, Value),
    /// Runs `body` for each value of the indices `over`, in any order.
    Loop {
        over: Vec<IndexId>,
        body: Vec<Item>,
    },
    /// Joins a term to an accumulator, which has the term's type. After the loop, that local holds the reduction.
    Fold {
        into: LocalId,
        op: ReduceOp,
        term: Value,
    },
    Store(Store),
}

/// `to = value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    /// Its subscripts are distinct parallel indices. If it lacks one, `value` does not depend on that index.
    pub to: Access,
    /// It has the tensor's type.
    pub value: Value,
}

/// An [`Item::Fold`] together with its loop.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Reduction {
    pub into: LocalId,
    pub op: ReduceOp,
    pub over: Vec<IndexId>,
    pub term: Value,
}

impl Item {
    /// Its values, and those of the items inside it.
    pub fn values(&self) -> Vec<&Value> {
        match self {
            Item::Let(_, value) | Item::Fold { term: value, .. } | Item::Store(Store { value, .. }) => vec![value],
            Item::Loop { body, .. } => body.iter().flat_map(Item::values).collect(),
        }
    }

    /// This item with what `change` makes of each value.
    pub fn map_values(&self, change: &impl Fn(&Value) -> Value) -> Item {
        match self {
            Item::Let(local, value) => Item::Let(*local, change(value)),
            Item::Loop { over, body } => {
                Item::Loop { over: over.clone(), body: body.iter().map(|item| item.map_values(change)).collect() }
            }
            Item::Fold { into, op, term } => Item::Fold { into: *into, op: *op, term: change(term) },
            Item::Store(Store { to, value }) => Item::Store(Store { to: to.clone(), value: change(value) }),
        }
    }

    /// This item with other numbers for its indices and its locals.
    pub fn renumber(&self, index: &impl Fn(IndexId) -> IndexId, local: &impl Fn(LocalId) -> LocalId) -> Item {
        let subscript = |old| Subscript::Index(index(old));
        let value = |old: &Value| old.substitute(&subscript).renumber_locals(local);
        match self {
            Item::Let(own, old) => Item::Let(local(*own), value(old)),
            Item::Loop { over, body } => Item::Loop {
                over: over.iter().map(|&old| index(old)).collect(),
                body: body.iter().map(|item| item.renumber(index, local)).collect(),
            },
            Item::Fold { into, op, term } => Item::Fold { into: local(*into), op: *op, term: value(term) },
            Item::Store(store) => {
                Item::Store(Store { to: store.to.substitute(&subscript), value: value(&store.value) })
            }
        }
    }
}

impl Contraction {
    /// The contraction that runs `reductions`, in one loop for each run of them over the same indices, and then `stores`.
    pub fn new(
        indices: Vec<Index>,
        parallel: usize,
        locals: Vec<String>,
        reductions: &[Reduction],
        stores: Vec<Store>,
        precision: Precision,
    ) -> Contraction {
        let fold =
            |Reduction { into, op, term, .. }: &Reduction| Item::Fold { into: *into, op: *op, term: term.clone() };
        let loops = reductions
            .chunk_by(|a, b| a.over == b.over)
            .map(|together| Item::Loop { over: together[0].over.clone(), body: together.iter().map(fold).collect() });
        let name = stores.last().expect("a contraction stores something").to.tensor.name.clone();
        let body = loops.chain(stores.into_iter().map(Item::Store)).collect();
        Contraction { name, indices, parallel, locals, body, precision, chained: false, shortcut: None }
    }

    /// Every value in it.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.body.iter().flat_map(Item::values)
    }

    /// Every tensor element that it reads or looks up.
    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.values().flat_map(Value::reads).chain(self.lookups())
    }

    /// Those of them that are in subscripts.
    pub fn lookups(&self) -> impl Iterator<Item = &Access> {
        let stored_at = self.writes().flat_map(|to| &to.subscripts).flat_map(Subscript::lookups);
        self.values().flat_map(Value::lookups).chain(stored_at)
    }

    /// Every tensor element that it writes.
    pub fn writes(&self) -> impl Iterator<Item = &Access> {
        self.body.iter().filter_map(|item| if let Item::Store(store) = item { Some(&store.to) } else { None })
    }

    /// Whether its reductions may read each other.
    pub fn is_chain(&self) -> bool {
        self.chained
    }

    /// Whether it has a loop.
    pub fn reduces(&self) -> bool {
        self.body.iter().any(|item| matches!(item, Item::Loop { .. }))
    }

    /// Its loops, which come first, and the items after them.
    pub fn loops_and_rest(&self) -> (&[Item], &[Item]) {
        self.body.split_at(self.body.iter().take_while(|item| matches!(item, Item::Loop { .. })).count())
    }

    /// How many [`Contraction::reductions`] it has, without building their terms.
    pub fn reduction_count(&self) -> usize {
        let loops =
            self.body.iter().filter_map(|item| if let Item::Loop { body, .. } = item { Some(body) } else { None });
        loops.flatten().filter(|item| matches!(item, Item::Fold { .. })).count()
    }

    /// Its reductions, each with the `let`s that its term uses written into it.
    pub fn reductions(&self) -> Vec<Reduction> {
        let mut reductions = Vec::new();
        for (position, item) in self.body.iter().enumerate() {
            let Item::Loop { over, body } = item else { continue };
            for inner in body {
                if let Item::Fold { into, op, term } = inner {
                    let term = closed(&closed(term, body), &self.body[..position]);
                    reductions.push(Reduction { into: *into, op: *op, over: over.clone(), term });
                }
            }
        }
        reductions
    }

    /// Its stores, each with the `let`s that it uses written into it. The locals that remain are accumulators.
    pub fn stores(&self) -> Vec<Store> {
        let stores = self.body.iter().filter_map(|item| if let Item::Store(store) = item { Some(store) } else { None });
        stores.map(|store| Store { to: store.to.clone(), value: closed(&store.value, &self.body) }).collect()
    }

    /// The same contraction with its `let`s written into what uses them.
    pub fn closed(&self) -> Contraction {
        let (indices, locals) = (self.indices.clone(), self.locals.clone());
        let closed =
            Contraction::new(indices, self.parallel, locals, &self.reductions(), self.stores(), self.precision);
        Contraction { chained: self.chained, ..closed }
    }

    /// This contraction with what `change` makes of each element that it reads or writes, but not of its lookups.
    pub fn map_accesses(&self, change: &impl Fn(&Access) -> Access) -> Contraction {
        let read = |node: &Value| if let Value::Read(access) = node { Some(Value::Read(change(access))) } else { None };
        let item = |item: &Item| match item.map_values(&|value| value.rewrite(&mut &read)) {
            Item::Store(store) => Item::Store(Store { to: change(&store.to), ..store }),
            other => other,
        };
        Contraction { body: self.body.iter().map(item).collect(), ..self.clone() }
    }

    /// This contraction with what `change` makes of each value.
    pub fn map_values(&self, change: &impl Fn(&Value) -> Value) -> Contraction {
        Contraction { body: self.body.iter().map(|item| item.map_values(change)).collect(), ..self.clone() }
    }

    /// This contraction with what `change` makes of each subscript.
    pub fn map_subscripts(&self, change: &impl Fn(&Subscript) -> Subscript) -> Contraction {
        let item = |item: &Item| match item.map_values(&|value| value.map_subscripts(change)) {
            Item::Store(store) => Item::Store(Store { to: store.to.map_subscripts(change), ..store }),
            other => other,
        };
        Contraction { body: self.body.iter().map(item).collect(), ..self.clone() }
    }

    /// Gives it an index like `index`, under a name that it does not have yet.
    pub fn add_index(&mut self, index: &Index) -> IndexId {
        let mut names = std::iter::once(index.name.clone()).chain((2..).map(|count| format!("{}_{count}", index.name)));
        let name = names.find(|name| self.indices.iter().all(|known| known.name != *name)).unwrap_or_default();
        self.indices.push(Index { name, extent: index.extent.clone() });
        self.indices.len() - 1
    }

    /// A new local, as a value of type `element`.
    pub(super) fn add_local(&mut self, name: &str, element: Element) -> (LocalId, Value) {
        let local = LocalId(self.locals.len() as u32);
        self.locals.push(name.to_owned());
        (local, Value::Local(element, local))
    }
}

/// `value` with the `let`s among `items` written into it.
fn closed(value: &Value, items: &[Item]) -> Value {
    items.iter().rfold(value.clone(), |value, item| match item {
        Item::Let(local, named) => value.bind(*local, named),
        _ => value,
    })
}
