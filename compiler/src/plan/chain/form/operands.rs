//! A step of a reduction, with the loads of its operands.

use super::Writer;
use crate::expression::{Condition, LocalId, Value};
use crate::layout::Dim::K;
use crate::plan::chain::graph::Node;
use crate::plan::chain::layouts::spanned;
use crate::plan::chain::reduction::{Arithmetic, Operand, Read, Shared, Step, operand_local};
use crate::plan::{PlanError, instruction};
use crate::tile::{Home, Load, Mask, Mma, MmaOperand, MoveWith, RegisterLayout, Slices, Tile, TileId, TileStmt};
use einsmith_runtime::Number;
use itertools::Itertools;

/// The most instructions of one step that are written out without a loop.
const MOST_UNROLLED: u32 = 512;

/// Where the slices of an operand come from.
#[derive(Clone, Copy)]
enum Source {
    /// A tile in registers that has all of them.
    Registers(TileId),
    Shared(TileId, Read),
    Global,
}

impl Writer<'_> {
    /// Adds one step of the reduction `id` to `sums`.
    pub(super) fn step(&mut self, id: LocalId, sums: TileId, overwrites: bool) -> Result<(), PlanError> {
        let (step, node) = (&self.steps.steps[&id], self.steps.frame.graph.node(id));
        // What is computed comes first, since it may hold products that need the ring themselves.
        let mut sources = vec![Source::Global; step.operands.len()];
        let mut loads = Vec::new();
        for (position, operand) in
            step.operands.iter().enumerate().sorted_by_key(|(_, it)| it.value.locals().is_empty())
        {
            sources[position] = self.source(node, step, operand, &mut loads)?;
        }
        let ring = (!loads.is_empty()).then(|| self.stream());
        let fill = ring.map(|ring| self.fill(ring, loads));
        self.scope().body.extend(fill.into_iter().flatten());

        let outer = std::mem::take(&mut self.scope().body);
        let tiles =
            step.operands.iter().zip(&sources).map(|(operand, &source)| self.slice(node, step, operand, source));
        let tiles = tiles.collect_vec();
        let (stmt, instructions) = match &step.arithmetic {
            Arithmetic::Scalar(term) => {
                let with = |term: Value, (position, &tile)| term.replace(operand_local(position), &self.element(tile));
                let term = tiles.iter().enumerate().fold(term.clone(), with);
                (TileStmt::Fold { into: sums, op: node.op, term }, step.sums.registers())
            }
            Arithmetic::Matrix(matrix) => {
                let operands = [0, 1].map(|position| match sources[position] {
                    Source::Shared(tile, Read::InPlace { transposed }) => {
                        MmaOperand::Shared { tile, starts: step.operands[position].layout.clone(), transposed }
                    }
                    _ => MmaOperand::Registers { tile: tiles[position], conjugated: false },
                });
                let (atom, mut repeats) = (matrix.atom, matrix.tiling.repeats);
                repeats[K] /= step.slices;
                let promoted_after = instruction::promoted_after(&matrix.nest, matrix.nest.product(), atom);
                let instructions = 4 * repeats.0.iter().product::<u32>();
                let mma = Mma { acc: sums, operands, atom, repeats, promoted_after, scales: Vec::new(), overwrites };
                (TileStmt::Mma(mma), instructions)
            }
        };
        self.emit(stmt);
        let (body, count) = (std::mem::replace(&mut self.scope().body, outer), step.slices);
        let picks_registers = sources.iter().any(|source| matches!(source, Source::Registers(_)));
        let unrolled = if picks_registers { count } else { (MOST_UNROLLED / instructions).clamp(1, count) };
        self.scope().body.extend(if count > 1 {
            vec![TileStmt::Slices(Slices { count, unrolled, body })]
        } else {
            body
        });
        ring.inspect(|&ring| self.emit(TileStmt::Release(ring)));
        Ok(())
    }

    /// Where the schedule has several stages, passes each whole tile that a step reads from memory through the ring.
    /// Its threads keep meeting to reduce, and would otherwise all wait for their loads at once.
    pub(super) fn load_ahead(&mut self, node: &Node) {
        let (steps, graph, here) = (self.steps, self.steps.frame.graph, self.scopes.len() - 1);
        let is_whole = |read: &&Value| {
            matches!(read, Value::Read(_))
                && graph.span(read).covers(steps.frame.spread | node.over)
                && node.over.covers(graph.span(read) & steps.frame.looped)
        };
        let mut reads = Vec::new();
        for read in graph.values().flat_map(Value::nodes).filter(is_whole) {
            reads.extend((!reads.contains(&read)).then_some(read));
        }
        for value in reads.into_iter().filter(|_| !self.has_producers && steps.given.stages > Some(1)).collect_vec() {
            let layout = steps.layout_for(value, graph.span(value), graph.span(value));
            let (shared, name) = (steps.way_through(value, &layout, true), self.name_of(value));
            let operand = Operand { value: value.clone(), layout, shared: None, name: Some(name.clone()) };
            let from = self.load(node, &operand, &shared, here, &mut Vec::new());
            let to = self.add_in_registers(&format!("{name}_regs"), value.element(), &operand.layout);
            self.emit(TileStmt::Move { to, from, with: MoveWith::Vectors });
            self.scope().known.push((operand.value, to));
        }
    }

    /// Brings `operand` to where its slices are taken from. What producers are to load just for this step joins `loads`.
    fn source(
        &mut self,
        node: &Node,
        step: &Step,
        operand: &Operand,
        loads: &mut Vec<Load>,
    ) -> Result<Source, PlanError> {
        let (Operand { value, layout, shared, .. }, steps) = (operand, self.steps);
        let (indices, here) = (steps.frame.graph.span(value) | node.over, self.scopes.len() - 1);
        let depth = self.depth(value).max(self.depth_of(node.over));
        let in_registers = |writer: &mut Self, layout: &RegisterLayout| match step.padding {
            Some(fill) => writer.filled(value, layout, node, fill),
            None => writer.tile_in(value, layout),
        };
        match shared {
            Some(shared) if value.locals().is_empty() => {
                Ok(Source::Shared(self.load(node, operand, shared, depth, loads), shared.read))
            }
            Some(Shared { layout, read, .. }) => self.at_depth(depth, |writer| {
                let from = in_registers(writer, &steps.layout_for(value, indices, indices))?;
                let (tile, home) = (writer.tile(from), Home::Shared { layout: layout.clone(), ring: None });
                let to = writer.add(Tile { name: format!("{}_shared", tile.name), home, ..tile.clone() });
                writer.emit(TileStmt::Move { to, from, with: MoveWith::Vectors });
                Ok(Source::Shared(to, *read))
            }),
            None if step.slices > 1 && depth == here && value.locals().is_empty() => Ok(Source::Global),
            None => {
                let is_free = |held: &&RegisterLayout| layout.renaming_from(held).is_some();
                let held = steps.natural(value).filter(is_free).unwrap_or(layout);
                self.at_depth(depth, |writer| in_registers(writer, held)).map(Source::Registers)
            }
        }
    }

    /// The tile of a ring that holds `operand`, which is loaded in the scope at `depth`.
    fn load(&mut self, node: &Node, operand: &Operand, shared: &Shared, depth: usize, loads: &mut Vec<Load>) -> TileId {
        let (frame, value) = (self.steps.frame, &operand.value);
        let zero_past = (node.over & frame.spread).to_vec();
        let is_same = |load: &&Load| {
            load.value == *value && self.tile(load.to).shared() == Some(&shared.layout) && load.by.serves(&shared.by)
        };
        if let Some(&Load { to, .. }) = self.scopes[depth].loads.iter().find(is_same) {
            let own = &mut self.tile_mut(to).zero_past;
            *own = own.iter().chain(&zero_past).copied().sorted().dedup().collect();
            return to;
        }
        let indices = (frame.graph.span(value) | node.over) & frame.spread;
        let (name, home) =
            (operand.name.as_deref().unwrap_or("computed"), Home::Shared { layout: shared.layout.clone(), ring: None });
        let to = self.add(Tile {
            zero_past,
            ..Tile::new(&format!("{name}_tile"), shared.layout.element, indices.to_vec(), home)
        });
        let load = Load { to, value: value.clone(), by: shared.by.clone() };
        if self.has_producers && depth + 1 == self.scopes.len() {
            loads.push(load);
            return to;
        }
        if self.has_producers {
            let ring = self.add_ring();
            let fill = self.fill(ring, vec![load.clone()]);
            self.scopes[depth].body.extend(fill);
            self.scopes[depth].held.push(ring);
        }
        self.scopes[depth].loads.push(load);
        to
    }

    /// The tile with the current slice of `operand`, where its instruction finds it.
    fn slice(&mut self, node: &Node, step: &Step, operand: &Operand, source: Source) -> TileId {
        let (layout, summed) = (operand.layout.in_slices(step.slices), (node.over & self.steps.frame.spread).to_vec());
        let (from, with) = match source {
            Source::Shared(tile, Read::InPlace { .. }) => return tile,
            Source::Registers(tile)
                if *self.layout(tile) == layout && matches!(step.arithmetic, Arithmetic::Scalar(_)) =>
            {
                return tile;
            }
            Source::Registers(tile) => (Some(tile), MoveWith::Vectors),
            Source::Shared(tile, Read::Threads(with)) => (Some(tile), with),
            Source::Global => (None, MoveWith::Vectors),
        };
        let name = format!("{}_regs", operand.name.clone().unwrap_or_else(|| self.name_of(&operand.value)));
        let to = self.add_in_registers(&name, operand.value.element(), &layout);
        if step.padding.is_some() {
            let tile = self.tile_mut(to);
            tile.zero_past = if from.is_none() { summed.clone() } else { Vec::new() };
            tile.neutral_past = summed;
        }
        self.emit(from.map_or_else(
            || TileStmt::Map { to, value: operand.value.clone() },
            |from| TileStmt::Move { to, from, with },
        ));
        to
    }

    /// A new tile that holds `value` in `layout` itself.
    fn tile_in(&mut self, value: &Value, layout: &RegisterLayout) -> Result<TileId, PlanError> {
        let in_tiles = self.in_tiles(value, layout)?;
        Ok(self.map(&self.name_of(value), in_tiles, layout))
    }

    /// A new tile of `layout` that holds `value`, and past an edge of the indices of `node` that reduction's identity.
    pub(super) fn padded(&mut self, value: &Value, layout: &RegisterLayout, node: &Node) -> Result<TileId, PlanError> {
        self.filled(value, layout, node, node.op.identity(value.element()))
    }

    /// A new tile of `layout` that holds `value`, and `fill` past an edge of the indices of `node`.
    fn filled(
        &mut self,
        value: &Value,
        layout: &RegisterLayout,
        node: &Node,
        fill: Number,
    ) -> Result<TileId, PlanError> {
        let (frame, graph) = (self.steps.frame, self.steps.frame.graph);
        let summed = node.over & spanned(layout);
        let extents = summed.iter().map(|index| (index, &graph.indices[index].extent));
        let ragged =
            extents.filter(|&(index, extent)| !graph.setting.facts.range(extent).is_multiple_of(frame.tile[index]));
        let keep =
            ragged.map(|(index, extent)| Condition::below(index, extent)).fold(Condition::default(), Condition::and);
        let tile = match value {
            _ if keep.is_always() || self.vanishes_past_edges(value, node) => self.tile_in(value, layout)?,
            // Narrow elements share registers, so they are masked while they are still wide.
            Value::Cast(to, wide) if fill.is_zero() && to.bytes() < wide.element().bytes() => {
                let wide = self.filled(wide, layout, node, fill)?;
                self.map(&self.name_of(value), self.element(wide).cast(*to), layout)
            }
            _ => {
                let tile = self.tile_in(value, layout)?;
                self.emit(TileStmt::Mask(Mask { tile, keep, fill }));
                tile
            }
        };
        self.tile_mut(tile).neutral_past = summed.to_vec();
        Ok(tile)
    }

    /// Whether `value` is the weight of a term of `node` under a running maximum, which is 0 where that is masked.
    fn vanishes_past_edges(&self, mut value: &Value, node: &Node) -> bool {
        let graph = self.steps.frame.graph;
        let Some(online) = &node.online else { return false };
        while let Value::Cast(_, inner) = value {
            value = inner;
        }
        // A maximum and a minimum of one term pad it with opposite infinities.
        let running = self.scopes.iter().flat_map(|scope| &scope.running);
        running.filter(|&&top| graph.node(top).term == graph.node(online.top).term).eq([&online.top])
            && graph.node(online.top).over == node.over
            && graph.weighed(node, value).is_some()
    }
}
