//! Solves the conditions on a reduced index for its range.
//!
//! A bound that changes from row to row is exact if a tile has one row. Where the rows are those of a matrix product,
//! or the bound moves in step with them, a tile takes the widest range of its rows instead, and the condition stays.

use super::affine::{Affine, Relation};
use super::draft::{Draft, Indices};
use super::idle::{self, Idling};
use super::tables::{entry, point};
use crate::expression::ragged::RaggedRange;
use crate::expression::{Access, BinaryOp, IndexId, LARGEST_LOOKUP, Subscript, Tensor, UnaryOp, Value};
use crate::target::Backend;
use einsmith_runtime::{Element, HostExpr, HostOp, Number};
use itertools::Itertools;

/// A product with this many rows keeps them in one tile, though each has its own bound.
const MANY_ROWS: f64 = 64.0;
/// A range that a mask trims anyway starts and ends at multiples of this.
const GRANULE: u32 = 16;
/// The share of an index that a length typically takes.
const TYPICAL_LENGTH: f64 = 0.6;

/// Where an index starts at the earliest, or ends at the latest.
#[derive(Clone)]
struct Bound {
    is_upper: bool,
    value: Subscript,
}

/// The first place past the segment numbered `number`, which may be far outside.
pub fn end_of_segment(ends: &Access, number: Subscript) -> Subscript {
    let [zero, one, minus_one] = [0, 1, -1].map(Subscript::constant);
    let past = number.clone().plus(Subscript::Fixed(HostExpr::Const(1) - ends.tensor.shape[0].clone()));
    let above = past.extreme(HostOp::Max, zero.clone()).extreme(HostOp::Min, one);
    let below = number.clone().extreme(HostOp::Min, zero).extreme(HostOp::Max, minus_one);
    entry(&ends.tensor, number).plus(above.plus(below).times(LARGEST_LOOKUP))
}

/// The bound that `number >= 0` puts on `index`, if it does.
fn solve(number: &Affine, index: IndexId) -> Option<Bound> {
    let (part, factor) = number.terms.iter().filter(|(part, _)| part.uses(index)).exactly_one().ok()?;
    let (rest, is_upper, size) = (number.clone().without(part), *factor < 0, factor.abs());
    let divided =
        |it: Affine| if size == 1 { it.subscript() } else { Subscript::Div(it.subscript().into(), size.into()) };
    let end = divided(if is_upper { rest.shifted(size) } else { rest.times(-1).shifted(size - 1) });
    let value = match part {
        Subscript::Index(_) => end,
        Subscript::Segment(ends, place) => {
            let offset = Affine::of(place).plus(-1, &Affine::of(&Subscript::Index(index)));
            let end = end_of_segment(ends, Affine::of(&end).shifted(-1).subscript());
            (!offset.uses(index)).then(|| end.plus(offset.times(-1).subscript()))?
        }
        _ => return None,
    };
    Some(Bound { is_upper, value })
}

/// `value` with `new` in place of the condition `old`, and without the choices that are then settled.
fn with_condition(value: &Value, old: &Value, new: &Value) -> Value {
    let truth =
        |value: &Value| if let Value::Const(Element::Bool, number) = value { Some(!number.is_zero()) } else { None };
    match value {
        _ if value == old => return new.clone(),
        _ if matches!(old, Value::Unary(UnaryOp::Not, inner) if **inner == *value) => {
            return truth(new).map_or(new.clone().unary(UnaryOp::Not), |_| Value::zero(Element::Bool));
        }
        _ => {}
    }
    match value.map_operands(|operand| with_condition(operand, old, new)) {
        Value::Binary(BinaryOp::And, always, other) | Value::Binary(BinaryOp::And, other, always)
            if truth(&always) == Some(true) =>
        {
            *other
        }
        Value::Bracket(settled) if truth(&settled).is_some() => *settled,
        Value::Select(condition, a, b) if let Some(holds) = truth(&condition) => *if holds { a } else { b },
        other => other,
    }
}

impl Draft {
    /// Gives the reduced `index` the range that the conditions of all its reductions leave it.
    pub fn bound(&mut self, index: IndexId) {
        self.rows = (0..self.parallel).filter(|&row| self.is_row(row)).collect();
        let is_stored =
            self.stores.iter().any(|store| store.to.uses(index) || self.span(&store.value).contains(&index));
        if is_stored || self.sort_terms(index) {
            return;
        }
        let (mut bounds, mut exact, mut keeps_one, mut is_widened) = (Vec::new(), Vec::new(), false, false);
        for (condition, how) in self.conditions_on(index) {
            let Some(own) = self.bounds_of(&condition, index) else { continue };
            let (looks_up, spread) =
                (own.iter().any(|it| it.value.looks_up()), own.iter().any(|it| !self.spread(&it.value).is_empty()));
            if how == Idling::Takes && spread {
                bounds.extend(own.iter().filter_map(|bound| self.over_all_rows(bound, index)));
            }
            // A chain leaves out the tiles that a condition on indices masks, and pairs long ones with short.
            if !looks_up && (how != Idling::Takes || (spread && self.is_chain)) {
                continue;
            }
            let text = self.print(|printer| printer.expression(&condition));
            let name = &self.indices[index].name;
            self.note(
                "condition",
                format!(
                    "{text} bounds {name}{}",
                    if spread { " for each tile, and is a mask within that" } else { "" }
                ),
            );
            exact.extend((!spread).then_some(condition));
            (keeps_one, is_widened) = (keeps_one || how == Idling::Masks, is_widened || spread);
            bounds.extend(own);
        }
        let (ends, others): (Vec<_>, Vec<_>) =
            bounds.into_iter().partition(|bound| self.fixed_end(bound).is_some() && !keeps_one);
        let always = Value::Const(Element::Bool, Number::Integer(1));
        if !keeps_one {
            exact.drain(..).for_each(|old| self.map_values(&|value| with_condition(value, &old, &always)));
        }
        let shorter = ends.iter().filter_map(|bound| self.fixed_end(bound)).reduce(|a, b| a.apply(HostOp::Min, b));
        shorter.into_iter().for_each(|end| self.shorten(index, end));
        if others.is_empty() {
            return;
        }
        let is_rounded = is_widened && others.iter().all(|bound| !self.spread(&bound.value).is_empty());
        let typical = self.typical_count(index, &others);
        let mut range = self.new_range(index, &others, if is_rounded { GRANULE } else { 1 }, typical);
        if is_widened {
            self.narrow_tiles(&others, typical);
        }
        let most = self.setting.facts.range(&range.whole);
        range.unmasked = keeps_one.then(|| self.add_extent(index, "unmasked", most, 1, typical));
        let place = self.place(&range);
        self.substitute(&[(index, place.clone())]);
        let holds = range.unmasked.clone().map_or(always, |count| {
            let [own, count] =
                [Subscript::Index(index), Subscript::Fixed(count)].map(|it| Value::Integer(Element::I64, it));
            own.binary(BinaryOp::Less, count)
        });
        for old in exact {
            let old = old.substitute(&|own| if own == index { place.clone() } else { Subscript::Index(own) });
            self.map_values(&|value| with_condition(value, &old, &holds));
        }
        self.add_range(range);
    }

    /// The conditions that every reduction over `index` needs of a term, each with the least that they do there.
    fn conditions_on(&self, index: IndexId) -> Vec<(Value, Idling)> {
        let each = self.reductions.iter().filter(|reduction| reduction.over.contains(&index)).map(idle::conditions);
        let common = each.reduce(|all, own| {
            let shared = |(condition, how): (Value, Idling)| {
                let most = own.iter().filter(|(other, _)| *other == condition).map(|(_, how)| *how).max()?;
                Some((condition, how.min(most)))
            };
            all.into_iter().filter_map(shared).collect()
        });
        let mut conditions = common.unwrap_or_default();
        conditions.sort_by_key(|(_, how)| std::cmp::Reverse(*how));
        let is_first =
            |(place, (own, _)): &(usize, &(Value, Idling))| conditions[..*place].iter().all(|(other, _)| other != own);
        conditions
            .iter()
            .enumerate()
            .filter(is_first)
            .map(|(_, it)| it.clone())
            .filter(|(it, _)| it.locals().is_empty())
            .collect()
    }

    /// The bounds on `index` that say all that `condition` does, if there are such and a tile's place settles them.
    fn bounds_of(&self, condition: &Value, index: IndexId) -> Option<Vec<Bound>> {
        let relations = Relation::of(condition, &self.setting.facts)?;
        let bounds: Vec<_> =
            relations.iter().flat_map(Relation::inequalities).map(|it| solve(&it, index)).collect::<Option<_>>()?;
        let is_settled = |bound: &Bound| {
            let is_affine = Affine::of(&bound.value).terms.iter().all(|(part, _)| {
                matches!(part, Subscript::Index(_)) || self.spread(&bound.value).iter().all(|&row| !part.uses(row))
            });
            bound.value.indices().iter().all(|&it| it < self.parallel)
                && (is_affine || self.spread(&bound.value).len() == 1)
        };
        bounds.iter().all(is_settled).then_some(bounds)
    }

    /// The indices of `bound` along which a tile may have several values.
    fn spread(&self, bound: &Subscript) -> Indices {
        let is_spread = |&index: &IndexId| {
            let is_looked_up = bound
                .parts()
                .into_iter()
                .any(|part| part.uses(index) && matches!(part, Subscript::Lookup(_) | Subscript::Segment(..)));
            let is_group = self.ragged.groups.as_ref().is_some_and(|groups| groups.index == index);
            !is_group && (!is_looked_up || (self.rows.contains(&index) && self.volume([&index]) >= MANY_ROWS))
        };
        bound.indices().into_iter().filter(|index| *index < self.parallel).filter(is_spread).collect()
    }

    /// The widest that `bound` is in any row, unless that says nothing. No term that is taken reads an element past
    /// it, so a matrix instruction must not either.
    fn over_all_rows(&self, bound: &Bound, index: IndexId) -> Option<Bound> {
        let mut widest = Affine::of(&bound.value);
        for row in self.spread(&bound.value) {
            let (own, extent) = (Subscript::Index(row), Subscript::Fixed(self.indices[row].extent.clone()));
            let (factor, last) = (widest.factor(&own), Affine::of(&extent).shifted(-1));
            widest = widest.without(&own).plus(if (factor > 0) == bound.is_upper { factor } else { 0 }, &last);
            if widest.uses(row) || !self.rows.contains(&row) {
                return None;
            }
        }
        let whole = Affine::of(&Subscript::Fixed(self.indices[index].extent.clone()));
        let slack = if bound.is_upper { widest.clone().plus(-1, &whole) } else { widest.times(-1) };
        (!slack.is_never_negative(&self.setting.facts)).then(|| Bound { value: widest.subscript(), ..bound.clone() })
    }

    /// The value of `bound`, if it is an upper one that the host can work out.
    fn fixed_end(&self, bound: &Bound) -> Option<HostExpr> {
        let Subscript::Fixed(end) = &bound.value else { return None };
        (bound.is_upper && self.ragged.is_empty()).then(|| end.clone())
    }

    /// Ends `index` at `end`, and with it each axis that it walks as a plain subscript.
    fn shorten(&mut self, index: IndexId, end: HostExpr) {
        let extent = end.apply(HostOp::Min, self.indices[index].extent.clone()).apply(HostOp::Max, 0);
        let shortened = |access: &Access| {
            let axes = access.subscripts.iter().zip(&access.tensor.shape);
            let shape = axes.map(|(own, whole)| if *own == Subscript::Index(index) { &extent } else { whole });
            let tensor = Tensor { shape: shape.cloned().collect(), ..Tensor::clone(&access.tensor) };
            Access { tensor: tensor.into(), ..access.clone() }
        };
        self.map_values(&|value| {
            value.rewrite(&mut |node| match node {
                Value::Read(access) => Some(Value::Read(shortened(access))),
                _ => None,
            })
        });
        self.indices[index].extent = extent;
    }

    fn typical_count(&self, index: IndexId, bounds: &[Bound]) -> f64 {
        let (whole, followed) = (self.volume([&index]), self.followed(bounds));
        let looks_up = |is_upper| bounds.iter().any(|bound| bound.is_upper == is_upper && bound.value.looks_up());
        let in_the_middle = |bound: &Bound| {
            let middle = bound.value.substitute(&|row| Subscript::constant(self.volume([&row]) as i64 / 2));
            let Subscript::Fixed(value) = Affine::of(&middle).subscript() else { return None };
            Some(self.setting.typical(&value) as f64)
        };
        let ends = |is_upper| bounds.iter().filter(move |bound| bound.is_upper == is_upper).filter_map(in_the_middle);
        let between = ends(true).fold(whole, f64::min) - ends(false).fold(0.0, f64::max);
        let count = match [false, true].map(looks_up) {
            // The ranges typically lie end to end.
            [true, true] => {
                let vectors = bounds.iter().flat_map(|bound| bound.value.lookups().into_iter().take(1));
                let lengths = vectors.map(|it| self.setting.bytes(&it.tensor) / f64::from(it.tensor.element.bytes()));
                whole / lengths.fold(self.volume(&followed), f64::min).max(1.0)
            }
            [false, false] => between,
            _ => between * TYPICAL_LENGTH,
        };
        let is_widened = bounds.iter().any(|bound| !self.spread(&bound.value).is_empty());
        (count.max(1.0) + if is_widened { MANY_ROWS } else { 0.0 }).min(whole)
    }

    fn followed(&self, bounds: &[Bound]) -> Vec<IndexId> {
        let own = |bound: &Bound| &bound.value.indices().into_iter().collect::<Indices>() - &self.spread(&bound.value);
        bounds.iter().flat_map(own).sorted().dedup().collect()
    }

    fn new_range(&mut self, index: IndexId, bounds: &[Bound], granule: u32, typical: f64) -> RaggedRange {
        let whole = self.indices[index].extent.clone();
        let most = self.setting.facts.range(&whole);
        let start = self.add_extent(index, "start", crate::range::Range { multiple: 0, ..most }, granule, 0.0);
        let count = self.add_extent(index, "count", most, granule, typical);
        let [lower, upper] = [false, true]
            .map(|is_upper| bounds.iter().filter(|it| it.is_upper == is_upper).map(|it| it.value.clone()).collect());
        RaggedRange {
            index,
            whole,
            lower,
            upper,
            granule,
            followed: self.followed(bounds),
            start,
            count,
            unmasked: None,
        }
    }

    /// What the index of `range` was before it counted from the start.
    fn place(&self, range: &RaggedRange) -> Subscript {
        let followed = range.followed.iter().map(|&index| Subscript::Index(index)).collect();
        Subscript::Start(range.start.clone(), followed).plus(Subscript::Index(range.index))
    }

    fn add_range(&mut self, range: RaggedRange) {
        self.indices[range.index].extent = range.count.clone();
        self.shape_sparse_rows(&range);
        self.ragged.ranges.push(range);
    }

    /// The range of a tile grows with its rows, which the search does not see. A GPU's matrix tiles are small anyway.
    fn narrow_tiles(&mut self, bounds: &[Bound], typical: f64) {
        let is_host = self.setting.target.backend == Backend::Host;
        let rows = bounds.iter().flat_map(|bound| self.spread(&bound.value)).sorted().dedup();
        let rows = rows.filter(|&row| is_host || !(self.is_chain || self.rows.contains(&row))).collect_vec();
        let most = if is_host { ((typical / 4.0) as u32).next_multiple_of(48).clamp(48, 480) } else { 64 };
        for row in rows {
            self.tile
                .push((self.indices[row].name.clone(), most.min((self.volume([&row]) as u32).next_power_of_two())));
        }
    }

    /// If conditions equate lookups along `index` with parallel indices, as in a scatter: sorts the terms by those,
    /// and makes `index` walk the terms of one key.
    fn sort_terms(&mut self, index: IndexId) -> bool {
        let equated = self.conditions_on(index).into_iter().filter(|(_, how)| *how == Idling::Takes);
        let equated = equated.filter_map(|(condition, _)| Some((self.equated(&condition, index)?, condition)));
        let equated = equated.unique_by(|((target, _), _)| *target).collect_vec();
        let sorted = equated.iter().flat_map(|((_, key), _)| key.indices()).sorted().dedup().collect_vec();
        let (batch, terms): (Vec<IndexId>, Vec<IndexId>) = sorted.iter().partition(|&&it| it < self.parallel);
        let is_free = |&other: &IndexId| {
            self.ragged.range(other).is_none()
                && self.reductions.iter().all(|it| it.over.contains(&other) == it.over.contains(&index))
        };
        let targets = equated.iter().map(|((target, _), _)| *target);
        let followed = batch.iter().copied().chain(targets).collect_vec();
        let is_whole =
            |&other: &IndexId| self.ragged.groups.as_ref().is_none_or(|it| ![it.index, it.rows].contains(&other));
        if equated.is_empty()
            || !terms.iter().all(is_free)
            || !followed.iter().all_unique()
            || !followed.iter().all(is_whole)
        {
            return false;
        }
        let digits =
            batch.iter().map(|&it| Subscript::Index(it)).chain(equated.iter().map(|((_, key), _)| key.clone()));
        let key = digits.zip(followed.iter().map(|&it| self.indices[it].extent.clone())).collect_vec();
        let sort = self.sort(&sorted, &key);
        for (_, old) in &equated {
            let text = self.print(|printer| {
                format!("{} bounds {}, in sorted order", printer.expression(old), printer.names(&terms))
            });
            self.note("condition", text);
            self.map_values(&|value| with_condition(value, old, &Value::Const(Element::Bool, Number::Integer(1))));
        }
        let own = followed.iter().fold(Subscript::constant(0), |all, &it| {
            all.times(self.indices[it].extent.clone()).plus(Subscript::Index(it))
        });
        let bounds = [false, true].map(|is_upper| Bound {
            is_upper,
            value: entry(&sort.starts, own.clone().plus(Subscript::constant(is_upper.into()))),
        });
        let typical = self.volume(&sorted) / self.volume(&followed);
        terms.iter().for_each(|&other| self.indices[other].extent = 1.into());
        self.indices[index].extent = sort.points();
        let range = RaggedRange {
            followed: followed.into_iter().sorted().collect(),
            ..self.new_range(index, &bounds, 1, typical)
        };
        let point = sorted.iter().copied().zip(point(&sort, self.place(&range)));
        self.substitute(&point.filter(|(it, _)| terms.contains(it)).collect_vec());
        self.add_range(range);
        true
    }

    /// The parallel index that `condition` equates with a lookup along `index`, and what it equates it with.
    fn equated(&self, condition: &Value, index: IndexId) -> Option<(IndexId, Subscript)> {
        let [Relation { number, is_equation: true }] = &Relation::of(condition, &self.setting.facts)?[..] else {
            return None;
        };
        let is_looked_up = number.terms.iter().any(|(part, _)| part.uses(index) && part.looks_up());
        (0..self.parallel).filter(|_| is_looked_up && solve(number, index).is_none()).find_map(|target| {
            let own = Subscript::Index(target);
            let key = number.clone().without(&own).times(-number.factor(&own));
            (number.factor(&own).abs() == 1 && !key.uses(target)).then(|| (target, key.subscript()))
        })
    }
}
