//! Elementwise work, masks, and moves between layouts.

use super::Writer;
use crate::expression::{Condition, Value};
use crate::plan::PlanError;
use crate::plan::chain::indices::IndexSet;
use crate::plan::chain::layouts::{projected, spanned};
use crate::tile::{Extents, Home, Mask, MoveWith, RegisterLayout, SharedLayout, Tile, TileId, TileStmt};
use einsmith_runtime::{Element, Kind, Number};
use itertools::Itertools;

/// A value that is the same everywhere gets a tile if it takes more instructions than this.
const CHEAP: f64 = 8.0;

/// A tile in shared memory through which elements pass from one layout to another.
pub struct Scratch {
    tile: TileId,
    /// The layouts that write or read it.
    users: Vec<RegisterLayout>,
    /// Whether it holds elements that have yet to be read.
    is_busy: bool,
}

impl Writer<'_> {
    /// The tile that holds `value`, if it has been computed, and the depth of its scope.
    pub(super) fn known(&self, value: &Value, within: IndexSet) -> Option<(TileId, usize)> {
        self.scopes.iter().enumerate().rev().find_map(|(depth, scope)| {
            let mut tiles = scope.known.iter().rev().filter(|(known, _)| known == value).map(|(_, tile)| *tile);
            Some((tiles.find(|&tile| self.tile(tile).indices.iter().all(|&index| within.contains(index)))?, depth))
        })
    }

    /// A tile that holds `value`, and the depth of its scope. It is in `layout` unless the value is at hand in another.
    pub(super) fn tile_of(&mut self, value: &Value, layout: &RegisterLayout) -> Result<(TileId, usize), PlanError> {
        if let Some(known) = self.known(value, spanned(layout)) {
            return Ok(known);
        }
        let (steps, depth) = (self.steps, self.depth(value));
        self.at_depth(depth, |writer| {
            if let Value::Local(_, node) = value {
                return writer.reduce(*node);
            }
            let own = steps.natural(value).cloned().unwrap_or_else(|| projected(layout, steps.frame.graph.span(value)));
            let tile = writer.compute(value, &own)?;
            writer.scope().known.push((value.clone(), tile));
            Ok(())
        })?;
        Ok(self.known(value, spanned(layout)).expect("the value has been computed"))
    }

    /// A new tile of `layout` that holds `value`.
    pub(super) fn compute(&mut self, value: &Value, layout: &RegisterLayout) -> Result<TileId, PlanError> {
        let name = self.name_of(value);
        let Some((keep, kept, fill)) = self.as_mask(value) else {
            let value = self.operands_in_tiles(value, layout)?;
            return Ok(self.map(&name, value, layout));
        };
        let kept = self.in_tiles(kept, layout)?;
        let tile = self.map(&format!("{name}_masked"), kept, layout);
        self.emit(TileStmt::Mask(Mask { tile, keep, fill }));
        Ok(tile)
    }

    /// A new tile of `layout` that holds `value`, whose locals are tiles.
    pub(super) fn map(&mut self, name: &str, value: Value, layout: &RegisterLayout) -> TileId {
        let to = self.add_in_registers(name, value.element(), layout);
        self.emit_reader(TileStmt::Map { to, value });
        to
    }

    /// A name for the tile of `value` in dumps: that of what it is first computed from.
    pub(super) fn name_of(&self, value: &Value) -> String {
        let graph = self.steps.frame.graph;
        let name = |part: &Value| match part {
            Value::Local(_, node) => Some(graph.node(*node).name.clone()),
            Value::Read(access) => Some(access.tensor.name.clone()),
            _ => None,
        };
        let name = value.nodes().into_iter().find_map(name).unwrap_or_else(|| "fixed".to_owned());
        format!("{}_value", name.strip_suffix("_sum").unwrap_or(&name))
    }

    /// `value` as a condition on indices, what it is where that holds, and the constant that it is elsewhere.
    fn as_mask<'v>(&self, value: &'v Value) -> Option<(Condition, &'v Value, Number)> {
        let (Value::Select(condition, a, b), graph) = (value, self.steps.frame.graph) else { return None };
        let fill = |value: &Value| match value {
            Value::Const(_, number) => Some(*number),
            _ => graph.constant(value).filter(|_| value.element().kind() == Kind::Float).map(Number::Float),
        };
        match (fill(a), fill(b)) {
            (_, Some(fill)) => Some((graph.condition(condition)?, a, fill)),
            (Some(fill), _) => Some((graph.condition(condition)?.negated(), b, fill)),
            _ => None,
        }
    }

    /// `value` as an expression of tiles that broadcast to `layout`. The statement that takes it must be written with
    /// [`Writer::emit_reader`].
    pub(super) fn in_tiles(&mut self, value: &Value, layout: &RegisterLayout) -> Result<Value, PlanError> {
        let graph = self.steps.frame.graph;
        if let Some(number) = graph.constant(value).filter(|_| value.element().kind() == Kind::Float) {
            return Ok(Value::Const(value.element(), Number::Float(number)));
        }
        if self.known(value, spanned(layout)).is_none() && !self.needs_tile(value, layout) {
            return self.operands_in_tiles(value, layout);
        }
        let (tile, depth) = self.tile_of(value, layout)?;
        let tile = self.conform(tile, depth, layout);
        Ok(self.element(tile))
    }

    /// As [`Writer::in_tiles`], but the outermost operation gets no tile of its own.
    pub(super) fn operands_in_tiles(&mut self, value: &Value, layout: &RegisterLayout) -> Result<Value, PlanError> {
        if matches!(value, Value::Local(..)) {
            return self.in_tiles(value, layout);
        }
        let operands = match value {
            // The scalar steers loads, so it stays where lowering looks for it.
            Value::UnlessZero(scalar, rest) => vec![(**scalar).clone(), self.in_tiles(rest, layout)?],
            _ => value.operands().into_iter().map(|operand| self.in_tiles(operand, layout)).try_collect()?,
        };
        let mut operands = operands.into_iter();
        Ok(value.map_operands(|_| operands.next().expect("each operand has been written")))
    }

    /// Whether `value`, a part of an expression in `layout`, is computed by a statement of its own.
    fn needs_tile(&self, value: &Value, layout: &RegisterLayout) -> bool {
        let (frame, locals) = (self.steps.frame, value.locals());
        let is_read = |value: &Value| matches!(value, Value::Read(_));
        let is_load = is_read(value) || matches!(value, Value::Cast(_, inner) if is_read(inner));
        let is_trivial = locals.is_empty() && value.reads().is_empty() && value.weight() <= CHEAP;
        let is_whole = |part: &Value| self.steps.natural(part).is_some() && frame.spread_of(part) == spanned(layout);
        let is_unknown =
            |part: &Value| part.locals().iter().any(|&id| self.known(&frame.graph.outcome(id), frame.spread).is_none());
        match value {
            Value::Local(..) => true,
            _ if self.as_mask(value).is_some() => true,
            _ if is_trivial || (value.element() == Element::Bool && locals.is_empty()) => false,
            _ if self.repeated.contains(value) || self.depth(value) + 1 < self.scopes.len() => true,
            _ if !is_load && frame.spread_of(value) != spanned(layout) => true,
            // Joining two outcomes at once frees the registers of one before the next is computed.
            Value::Binary(_, a, b) if [a, b].iter().all(|part| is_whole(part)) && is_unknown(b) => true,
            _ => self.steps.natural(value).is_some_and(|own| own != layout),
        }
    }

    /// A tile with the elements of `tile`, which is known at `depth`, that broadcasts to `layout`.
    pub(super) fn conform(&mut self, tile: TileId, depth: usize, layout: &RegisterLayout) -> TileId {
        let (source, Tile { name, element, .. }) = (self.layout(tile).clone(), self.tile(tile).clone());
        if source == *layout || layout.broadcast_from(&source).is_some() {
            return tile;
        }
        let wanted = projected(layout, spanned(&source));
        let to = self.add_in_registers(&format!("{name}_moved"), element, &wanted);
        let moved = |to, from| TileStmt::Move { to, from, with: MoveWith::Vectors };
        if wanted.renaming_from(&source).is_some() {
            self.at_depth(depth, |writer| writer.emit(moved(to, tile)));
            return to;
        }
        // It is written at once and read as late as can be, so that it takes no registers in between.
        let is_outside = depth + 1 < self.scopes.len();
        let shared = self.scratch_for(tile, [source, wanted]);
        self.at_depth(depth, |writer| {
            writer.emit(moved(shared, tile));
            is_outside.then(|| writer.emit(moved(to, shared)));
        });
        self.reads.extend((!is_outside).then(|| moved(to, shared)));
        self.scratch
            .iter_mut()
            .filter(|scratch| scratch.tile == shared)
            .for_each(|scratch| scratch.is_busy = !is_outside);
        to
    }

    /// Appends `stmt`, after the reads of shared memory that it needs.
    pub(super) fn emit_reader(&mut self, stmt: TileStmt) {
        for read in std::mem::take(&mut self.reads) {
            let inputs = read.inputs();
            self.scratch.iter_mut().filter(|it| inputs.contains(&it.tile)).for_each(|scratch| scratch.is_busy = false);
            self.emit(read);
        }
        self.emit(stmt);
    }

    /// A tile in shared memory that is like `tile` and is free.
    fn scratch_for(&mut self, tile: TileId, users: [RegisterLayout; 2]) -> TileId {
        let Tile { name, element, indices, .. } = self.tile(tile).clone();
        let suits = |scratch: &Scratch| {
            !scratch.is_busy && self.tile(scratch.tile).element == element && self.tile(scratch.tile).indices == indices
        };
        let position = self.scratch.iter().position(suits).unwrap_or_else(|| {
            let home = Home::Shared { layout: SharedLayout::padded(element, &[], 1, &[], 1), ring: None };
            let tile = self.add(Tile::new(&format!("{name}_shared"), element, indices, home));
            self.scratch.push(Scratch { tile, users: Vec::new(), is_busy: false });
            self.scratch.len() - 1
        });
        self.scratch[position].users.extend(users);
        self.scratch[position].tile
    }

    /// Pads each scratch tile for all its users, who are known only at the end.
    pub(super) fn lay_out_scratch(&mut self) {
        let (frame, banks) = (self.steps.frame, self.steps.frame.graph.setting.target.limits.banks);
        for Scratch { tile, users, .. } in std::mem::take(&mut self.scratch) {
            let Tile { element, indices, .. } = self.tile(tile).clone();
            let order = self.steps.memory.order.iter().copied().filter(|index| indices.contains(index));
            let runs = |index| users.iter().filter(|user| user.run_along(index) > 1).count();
            let order = order.sorted_by_cached_key(|&index| std::cmp::Reverse((runs(index), frame.tile[index])));
            let extents: Extents = order.map(|index| (index, frame.tile[index])).collect();
            let inner = extents.first().map(|(index, _)| *index);
            let accesses = users.iter().dedup().map(|user| frame.bank_access(user, inner, element)).collect_vec();
            let layout =
                SharedLayout::padded(element, &extents, element.bytes(), &accesses.iter().collect_vec(), banks);
            self.tile_mut(tile).home = Home::Shared { layout, ring: None };
        }
    }
}
