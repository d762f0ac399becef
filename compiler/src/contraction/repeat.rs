//! A large temporary that is reduced along different axes is computed again for each, so that none is stored.
//!
//! The gradient of attention sums its scores over the keys for `dQ`, and over the queries for `dK` and `dV`. No kernel
//! can do both without adding across work-groups. With a copy of the scores' statements each, they are two chains.

use super::{Contraction, Sequence};
use crate::expression::{Access, BinaryOp, ReduceOp, Tensor, UnaryOp, Value};
use crate::setting::Setting;
use einsmith_runtime::Kind;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// A product is worth computing again if it has this many times the elements of each of its operands.
const LEAST_GROWTH: f64 = 2.0;
/// A tensor is about as large as another if it has this share of its elements.
const ABOUT_AS_LARGE: f64 = 0.6;
/// Longer programs are left as they are.
const MOST_STATEMENTS: usize = 512;

type Statements = BTreeSet<usize>;

/// A sequence with copies of some statements.
pub struct Repeated {
    /// In an order that keeps the statements of each kernel together.
    pub sequence: Sequence,
    /// The names of the copies.
    pub copies: Vec<String>,
    /// The names of those and of their originals, which are what the copies are meant to keep on the chip.
    pub large: Vec<String>,
}

/// Large statements that read each other, and the groups of smaller ones that can each share a kernel.
struct Family {
    large: Statements,
    groups: Vec<Statements>,
}

struct Graph<'a> {
    setting: &'a Setting,
    statements: &'a [Contraction],
    /// For each statement, those that it reads, and all on which it depends.
    sources: Vec<Statements>,
    ancestors: Vec<Statements>,
}

fn tensor(statement: &Contraction) -> &Arc<Tensor> {
    &statement.writes().next().expect("a statement stores its tensor").tensor
}

/// `sequence` with a copy of each large statement for each group that reads it, if some have several such groups.
pub fn repeat(setting: &Setting, sequence: &Sequence) -> Option<Repeated> {
    let statements = Some(&sequence.contractions[..]).filter(|it| (3..=MOST_STATEMENTS).contains(&it.len()))?;
    let graph = Graph::new(setting, statements);
    let mut families: Vec<Family> = Vec::new();
    for seed in (0..statements.len()).filter(|&statement| graph.grows(statement)) {
        let is_new = families.iter().all(|family| !family.large.contains(&seed));
        let family = is_new.then(|| graph.family(seed)).flatten();
        let members =
            |family: &Family| family.groups.iter().flatten().chain(&family.large).copied().collect::<Statements>();
        families.extend(family.filter(|own| families.iter().all(|other| members(own).is_disjoint(&members(other)))));
    }
    let mut writer = Writer {
        graph: &graph,
        families: &families,
        is_begun: vec![false; statements.len()],
        out: Repeated {
            sequence: Sequence { contractions: Vec::new(), temporaries: sequence.temporaries.clone() },
            copies: Vec::new(),
            large: Vec::new(),
        },
    };
    let is_large = |statement: &usize| families.iter().any(|family| family.large.contains(statement));
    (0..statements.len()).filter(|statement| !is_large(statement)).for_each(|statement| writer.write(statement));
    Some(writer.out).filter(|out| !out.copies.is_empty() && is_in_order(&out.sequence))
}

/// Whether each temporary is written before it is read. Groups that need each other have no such order.
fn is_in_order(sequence: &Sequence) -> bool {
    let places: HashMap<_, _> = sequence.contractions.iter().map(|it| tensor(it).storage).zip(0..).collect();
    sequence.contractions.iter().zip(0..).all(|(statement, own): (_, usize)| {
        statement
            .reads()
            .chain(statement.lookups())
            .all(|read| places.get(&read.tensor.storage).is_none_or(|&it| it < own))
    })
}

impl<'a> Graph<'a> {
    fn new(setting: &'a Setting, statements: &'a [Contraction]) -> Graph<'a> {
        let writers: HashMap<_, _> = statements.iter().map(|it| tensor(it).storage).zip(0..).collect();
        let mut graph = Graph { setting, statements, sources: Vec::new(), ancestors: Vec::new() };
        for statement in statements {
            let reads = statement.reads().chain(statement.lookups());
            let sources: Statements = reads.filter_map(|read| writers.get(&read.tensor.storage).copied()).collect();
            graph
                .ancestors
                .push(sources.iter().flat_map(|&it| &graph.ancestors[it]).chain(&sources).copied().collect());
            graph.sources.push(sources);
        }
        graph
    }

    fn elements(&self, tensor: &Tensor) -> f64 {
        self.setting.bytes(tensor) / f64::from(tensor.element.bytes())
    }

    fn size(&self, statement: usize) -> f64 {
        self.elements(tensor(&self.statements[statement]))
    }

    /// Whether `statement` is a reduction that is much larger than all that it reads.
    fn grows(&self, statement: usize) -> bool {
        let own = &self.statements[statement];
        own.reduces() && own.reads().all(|read| LEAST_GROWTH * self.elements(&read.tensor) <= self.size(statement))
    }

    fn readers(&self, statement: usize) -> impl Iterator<Item = usize> {
        self.sources.iter().positions(move |sources| sources.contains(&statement))
    }

    /// The family of `seed`, if it has several groups and each could keep its copies on the chip.
    fn family(&self, seed: usize) -> Option<Family> {
        // For each index of a statement, the axis of the seed that it runs along.
        let mut axes =
            HashMap::from([(seed, (0..self.statements[seed].parallel).zip(0..).collect::<HashMap<_, usize>>())]);
        let (mut pending, mut large) = (vec![seed], Statements::new());
        let is_large = |statement: usize| self.size(statement) >= ABOUT_AS_LARGE * self.size(seed);
        while let Some(own) = pending.pop() {
            large.insert(own);
            let around = self.readers(own).map(|it| (it, own)).chain(self.sources[own].iter().map(|&it| (own, it)));
            for (reader, writer) in around.filter(|&(_, writer)| is_large(writer)) {
                let storage = tensor(&self.statements[writer]).storage;
                let is_own = |read: &&Access| read.tensor.storage == storage;
                let read = self.statements[reader].reads().filter(is_own).all_equal_value().ok()?.plain_indices()?;
                let (other, pairs) = (reader + writer - own, read.into_iter().enumerate());
                let pairs = pairs.map(|(axis, index)| if own == writer { (index, axis) } else { (axis, index) });
                let found = pairs.filter_map(|(its, mine)| Some((its, *axes[&own].get(&mine)?))).collect();
                pending.extend((is_large(other) && !axes.contains_key(&other)).then_some(other));
                axes.entry(other).or_insert(found);
            }
        }
        let is_stored = |&it: &usize| !matches!(tensor(&self.statements[it]).storage, Storage::Workspace(_));
        let sinks: Statements = axes.keys().copied().filter(|statement| !large.contains(statement)).collect();
        if large.iter().any(is_stored) || !sinks.iter().all(|&sink| self.statements[sink].reduces()) {
            return None;
        }
        let reduced = |sink: usize| {
            axes[&sink]
                .iter()
                .filter(|(index, _)| **index >= self.statements[sink].parallel)
                .map(|(_, axis)| *axis)
                .sorted()
                .collect_vec()
        };
        let mut groups: Vec<Statements> = Vec::new();
        for &sink in &sinks {
            // A reduction that stands between two sinks needs the first finished.
            let is_apart = |group: &Statements| {
                let is_between = |it: &usize| self.statements[*it].reduces() && !self.ancestors[*it].is_disjoint(group);
                (&self.ancestors[sink] - group).iter().any(is_between)
            };
            match groups
                .iter_mut()
                .rfind(|group| group.iter().all(|&it| reduced(it) == reduced(sink)) && !is_apart(group))
            {
                Some(group) => _ = group.insert(sink),
                None => groups.push(Statements::from([sink])),
            }
        }
        (groups.len() > 1 && !self.last_bits_matter(&large, &sinks)).then_some(Family { large, groups })
    }

    /// Whether two copies that differ in their last bits could meet in a comparison, or an element could pass the
    /// maximum of another copy anywhere but in an exponential.
    fn last_bits_matter(&self, large: &Statements, sinks: &Statements) -> bool {
        let writer = |read: &Access| self.statements.iter().position(|it| tensor(it).storage == read.tensor.storage);
        let depends = |value: &Value| {
            let writers = value.reads().into_iter().filter_map(writer);
            !value.locals().is_empty()
                || writers.into_iter().any(|it| large.contains(&it) || !self.ancestors[it].is_disjoint(large))
        };
        let is_extreme = |read: &&Access| {
            let reductions = writer(read).filter(|it| sinks.contains(it)).map(|it| self.statements[it].reductions());
            reductions.into_iter().flatten().any(|it| matches!(it.op, ReduceOp::Max | ReduceOp::Min))
        };
        large.iter().chain(sinks).flat_map(|&statement| self.statements[statement].values()).any(|value| {
            let compares = value.nodes().into_iter().any(|node| match node {
                Value::Binary(BinaryOp::Equal | BinaryOp::NotEqual | BinaryOp::Less | BinaryOp::LessEqual, a, b) => {
                    a.element().kind() >= Kind::Float && depends(a) && depends(b)
                }
                _ => false,
            });
            let outside = value.rewrite(&mut |node| {
                matches!(node, Value::Unary(UnaryOp::Exp, _)).then(|| Value::zero(node.element()))
            });
            compares || outside.reads().iter().any(is_extreme)
        })
    }
}

/// Puts the statements of each group next to each other, after all else that they need.
struct Writer<'a> {
    graph: &'a Graph<'a>,
    families: &'a [Family],
    is_begun: Vec<bool>,
    out: Repeated,
}

impl<'a> Writer<'a> {
    fn write(&mut self, statement: usize) {
        if self.is_begun[statement] {
            return;
        }
        let (graph, families) = (self.graph, self.families);
        let mut groups = families.iter().flat_map(|family| family.groups.iter().map(move |group| (family, group)));
        let Some((family, group)) = groups.find(|(_, group)| group.contains(&statement)) else {
            self.is_begun[statement] = true;
            graph.sources[statement].iter().for_each(|&source| self.write(source));
            return self.out.sequence.contractions.push(graph.statements[statement].clone());
        };
        let members = self.members(family, group);
        members.difference(&family.large).for_each(|&member| self.is_begun[member] = true);
        let sources = members.iter().flat_map(|&member| &graph.sources[member]);
        sources.filter(|source| !members.contains(source)).sorted().for_each(|&source| self.write(source));

        let mut copies: HashMap<Storage, Arc<Tensor>> = HashMap::new();
        for &member in &members {
            let own = &graph.statements[member];
            // The last group to need a statement has the original, so that the costliest statement keeps its name.
            let is_waiting = |other: &&Statements| other.iter().any(|&it| !self.is_begun[it]);
            let is_copy = family.large.contains(&member)
                && family.groups.iter().filter(is_waiting).any(|other| self.members(family, other).contains(&member));
            let name = if is_copy { self.new_name(&own.name) } else { own.name.clone() };
            if is_copy {
                let storage = Storage::Workspace(self.out.sequence.temporaries.len());
                let copy = Arc::new(Tensor { name: name.clone(), storage, ..Tensor::clone(tensor(own)) });
                self.out.sequence.temporaries.push(copy.clone());
                self.out.copies.push(name.clone());
                copies.insert(tensor(own).storage, copy);
            }
            self.out.large.extend(family.large.contains(&member).then(|| name.clone()));
            let moved = |it: &Access| Access {
                tensor: copies.get(&it.tensor.storage).unwrap_or(&it.tensor).clone(),
                ..it.clone()
            };
            self.out.sequence.contractions.push(Contraction { name, ..own.map_accesses(&moved) });
        }
    }

    /// `group`, the large statements that it reads, and the small ones that stand between those.
    fn members(&self, family: &Family, group: &Statements) -> Statements {
        let (mut members, mut pending) = (Statements::new(), group.iter().copied().collect_vec());
        while let Some(member) = pending.pop() {
            let is_inside = |it: &&usize| family.large.contains(it) || !self.graph.ancestors[**it].is_disjoint(group);
            if members.insert(member) {
                pending.extend(self.graph.sources[member].iter().filter(is_inside));
            }
        }
        members
    }

    fn new_name(&self, name: &str) -> String {
        let is_free =
            |name: &String| !self.out.copies.contains(name) && self.graph.statements.iter().all(|it| it.name != *name);
        (1..).map(|number| format!("{name}_copy{number}")).find(is_free).unwrap_or_default()
    }
}
