//! Rows that pick the same matrix, or that lie in one segment, become a group. Each group is then a product of its own.

use super::affine::{Affine, Relation};
use super::bounds::end_of_segment;
use super::draft::{Draft, Indices};
use super::heads::ENOUGH_ROWS;
use super::idle::{self, Idling};
use super::tables::{entry, point};
use crate::contraction::Reduction;
use crate::expression::ragged::{Groups, RaggedRange};
use crate::expression::{Access, IndexId, Subscript, Value};
use crate::facts::Facts;
use crate::range::Range;
use einsmith_runtime::HostExpr;
use itertools::Itertools;

/// A matrix of fewer elements is cheaper to read again for each row than to sort the rows by.
const SMALLEST_MATRIX: f64 = 1024.0;
/// With more matrices than this, rows are sorted only if they typically share one.
const FEW_MATRICES: f64 = 1024.0;

/// A subscript by which rows pick a matrix, and the number of those.
struct Key {
    subscript: Subscript,
    extent: HostExpr,
}

impl Key {
    /// `value` with `group` for this along each axis of its extent. Past the last of those, the two are both outside.
    fn replaced(&self, value: &Value, group: &Subscript, facts: &Facts) -> Value {
        let is_alike = |extent: &HostExpr| {
            *extent == self.extent || facts.value(extent).is_some_and(|it| Some(it) == facts.value(&self.extent))
        };
        value.rewrite(&mut |node| match node {
            Value::Read(Access { tensor, subscripts }) => {
                let axes = subscripts.iter().zip(&tensor.shape);
                let subscripts =
                    axes.map(|(own, extent)| if *own == self.subscript && is_alike(extent) { group } else { own });
                Some(Value::Read(Access { tensor: tensor.clone(), subscripts: subscripts.cloned().collect() }))
            }
            Value::Binary(_, _, below)
                if let [_, Value::Integer(_, Subscript::Fixed(extent))] = below.operands()[..] =>
            {
                (is_alike(extent) && *node == Value::is_within(&self.subscript, extent))
                    .then(|| Value::is_within(group, extent))
            }
            _ => None,
        })
    }
}

/// The vector, the index and what is added to that, if `subscript` is `segment(ends, index + fixed)`.
fn segment_of_index(subscript: &Subscript) -> Option<(&Access, IndexId, Affine)> {
    let Subscript::Segment(ends, place) = subscript else { return None };
    let (place, index) = (Affine::of(place), place.indices().into_iter().exactly_one().ok()?);
    let is_plain = place.factor(&Subscript::Index(index)) == 1 && !place.subscript().looks_up();
    is_plain.then(|| (&**ends, index, place.without(&Subscript::Index(index))))
}

impl Draft {
    pub fn form_groups(&mut self) {
        let is_stored = |key: &Key| {
            key.subscript
                .indices()
                .iter()
                .all(|&index| index < self.parallel && self.stores.iter().all(|it| it.to.uses(index)))
        };
        let keys =
            self.reductions.iter().flat_map(|it| self.picked_matrices(it).into_iter().chain(self.shared_segments(it)));
        let Some(key) = keys.into_iter().find(is_stored) else { return };
        let (rows, text) = (
            key.subscript.indices().into_iter().sorted().dedup().collect_vec(),
            self.print(|it| it.coordinate(&key.subscript)),
        );
        let (names, own) = (self.print(|printer| printer.names(&rows)), rows[0]);
        let total = rows.iter().fold(HostExpr::Const(1), |all, &index| all * self.indices[index].extent.clone());
        let segment = segment_of_index(&key.subscript);
        // The last group has the rows whose key is past the others.
        let count = segment.as_ref().map_or(&key.extent, |(ends, ..)| &ends.tensor.shape[0]).clone() + 1;
        let typical_rows = self.setting.typical(&total).max(1);
        let typical = (self.setting.typical(&count) - 1).clamp(1, typical_rows);
        let counts = Range::between(1, self.setting.facts.range(&count).max.max(2));
        let extent = self.setting.add_extent("groups".to_owned(), counts, typical);
        let group = self.add_parallel("group", extent);

        let most = self.setting.facts.range(&total);
        let start = self.add_extent(own, "start", most, 1, 0.0);
        let size = self.add_extent(own, "count", most, 1, typical_rows as f64 / typical as f64);
        let place = Subscript::Start(start.clone(), vec![Subscript::Index(group)]).plus(Subscript::Index(own));
        let end = match segment {
            Some((ends, _, offset)) => {
                self.rewrite_subscripts(&|part| (*part == key.subscript).then(|| Subscript::loose(group)));
                self.substitute(&[(own, place)]);
                Affine::of(&end_of_segment(ends, Subscript::Index(0))).plus(-1, &offset).subscript()
            }
            None => {
                let sort = self.sort(&rows, &[(key.subscript.clone(), key.extent.clone())]);
                let facts = self.setting.facts.clone();
                self.map_values(&|value| key.replaced(value, &Subscript::loose(group), &facts));
                self.substitute(&rows.iter().copied().zip(point(&sort, place)).collect_vec());
                rows[1..].iter().for_each(|&index| self.retire(index));
                entry(&sort.starts, Subscript::Index(0).plus(Subscript::constant(1)))
            }
        };
        self.indices[own].extent = size.clone();
        let starts = self.table("group_starts", count.clone() + 1, &total);
        let tiles = self.table("group_tiles", count.clone(), &total);
        // A tile has at most 2^20 rows.
        let padded = self.add_extent(own, "padded", most.times(Range::between(1, 1 << 20)), 1, 0.0);
        let [lower, upper] =
            [0, 1].map(|by| vec![entry(&starts, Subscript::Index(group).plus(Subscript::constant(by)))]);
        let (whole, followed) = (total.clone(), vec![group]);
        self.ragged.ranges.push(RaggedRange {
            index: own,
            whole,
            lower,
            upper,
            granule: 1,
            followed,
            start,
            count: size,
            unmasked: None,
        });
        self.ragged.groups = Some(Groups { index: group, rows: own, count, total, end, starts, tiles, padded });
        self.note("groups", format!("{names} falls into groups by {text}, each with tiles of its own"));
    }

    /// Leaves a parallel `index` one place, which the stores still name, as they must each parallel index.
    fn retire(&mut self, index: IndexId) {
        self.indices[index].extent = 1.into();
        for store in &mut self.stores {
            let picked = store.to.subscripts.iter_mut().rfind(|subscript| subscript.looks_up());
            picked.into_iter().for_each(|subscript| *subscript = subscript.clone().plus(Subscript::Index(index)));
        }
    }

    /// Whether an `if` tells apart rows that have the same `key`. As zeros in one operand, it would not keep a NaN in
    /// their matrix from them.
    fn has_rows_that_differ(&self, key: &Key) -> bool {
        let conditions = self.reductions.iter().flat_map(idle::conditions).filter(|(_, how)| *how == Idling::Takes);
        conditions.into_iter().any(|(condition, _)| {
            let left = key.replaced(&condition, &Subscript::constant(0), &self.setting.facts).indices();
            key.subscript.indices().iter().any(|row| left.contains(row))
        })
    }

    /// The subscripts by which the rows of one factor of `reduction` pick a matrix as the other.
    fn picked_matrices(&self, reduction: &Reduction) -> Vec<Key> {
        let (factors, mut keys) = (Draft::factors(reduction), Vec::new());
        for (position, factor) in factors.iter().enumerate() {
            for access in factor.reads() {
                let walked: Indices = (0..self.indices.len()).filter(|&index| access.walks(index)).collect();
                for (subscript, extent) in
                    access.subscripts.iter().zip(&access.tensor.shape).filter(|(it, _)| it.looks_up())
                {
                    // A factor that the same subscript picks, such as the matrix's scales, is part of the matrix.
                    let is_apart = |(other, value): &(usize, &&Value)| {
                        *other != position && !value.reads().iter().any(|read| read.subscripts.contains(subscript))
                    };
                    let others = factors.iter().enumerate().filter(is_apart);
                    let others: Indices = others.flat_map(|(_, other)| self.span(other)).collect();
                    let rows: Indices = subscript.indices().into_iter().collect();
                    let matrices = self.setting.typical(extent) as f64;
                    let is_product = rows.is_disjoint(&walked)
                        && !rows.is_disjoint(&others)
                        && !walked.is_subset(&others)
                        && reduction.over.iter().any(|index| walked.contains(index));
                    let gains = self.volume(&walked) >= SMALLEST_MATRIX
                        && self.volume(others.difference(&self.span(factor))) < ENOUGH_ROWS
                        && (matrices <= FEW_MATRICES || self.volume(&rows) >= 2.0 * matrices);
                    keys.extend(
                        (is_product && gains).then(|| Key { subscript: subscript.clone(), extent: extent.clone() }),
                    );
                }
            }
        }
        keys.retain(|key| !self.has_rows_that_differ(key));
        keys
    }

    /// Each segment of a product's rows to which a condition of `reduction` keeps the terms.
    fn shared_segments(&self, reduction: &Reduction) -> Vec<Key> {
        let conditions = idle::conditions(reduction);
        let relations =
            conditions.iter().filter_map(|(condition, _)| Relation::of(condition, &self.setting.facts)).flatten();
        let bounding = relations.filter(|relation| reduction.over.iter().any(|&index| relation.number.uses(index)));
        let is_of_rows = |part: &Subscript| segment_of_index(part).is_some_and(|(_, index, _)| self.is_row(index));
        let parts = bounding.flat_map(|relation| relation.number.terms).map(|(part, _)| part);
        parts.filter(is_of_rows).map(|subscript| Key { subscript, extent: 0.into() }).collect()
    }
}
