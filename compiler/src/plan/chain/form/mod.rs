//! Writes a chain in tile form, from its stores backwards.
//!
//! Each value is computed when it is first needed, in the outermost loop where its indices have a place. What a loop
//! has computed is known until that loop ends. An index that fits in its tile has no loop, so the same code keeps a
//! short row in registers and passes over a long one twice.
//!
//! | Module | Writes |
//! |---|---|
//! | `values` | Elementwise work, masks, and moves between layouts |
//! | `reductions` | Loops, accumulators and running maxima |
//! | `operands` | A step of a reduction, with the loads of its operands |
//! | `shared_loads` | One load for a tile that several products of a step read |

mod operands;
mod reductions;
mod shared_loads;
mod values;

use super::graph::span_of;
use super::indices::IndexSet;
use super::layouts::spanned;
use super::reduction::Steps;
use crate::expression::{Condition, IndexId, LocalId, Value};
use crate::plan::{PlanError, require};
use crate::tile::{Home, Load, Loop, Pipeline, RegisterLayout, Ring, RingId, Store, StorePath, Tile, TileId, TileStmt};
use einsmith_runtime::Element;
use itertools::Itertools;
use std::collections::BTreeMap;
use values::Scratch;

/// The part of a kernel that is written here. Each ring has one slot, and each store is direct.
pub struct Body {
    pub tiles: BTreeMap<TileId, Tile>,
    pub rings: Vec<Ring>,
    /// The ring through which the innermost loops pass their operands in turn.
    pub stream: Option<RingId>,
    pub statements: Vec<TileStmt>,
}

/// A loop that is being written, or the kernel itself.
#[derive(Default)]
struct Scope {
    over: IndexSet,
    body: Vec<TileStmt>,
    /// The values that have been computed in it, each with its tile.
    known: Vec<(Value, TileId)>,
    /// The maxima that run in it.
    running: Vec<LocalId>,
    /// The loads whose tiles can be read now. Without producers, they are one fill at its start.
    loads: Vec<Load>,
    /// The rings that the loop inside it reads, to be released when that ends.
    held: Vec<RingId>,
}

struct Writer<'a> {
    steps: &'a Steps<'a>,
    has_producers: bool,
    /// The parts of values that are needed in several places.
    repeated: &'a [Value],
    body: Body,
    /// The outermost first.
    scopes: Vec<Scope>,
    /// Reads of shared memory that wait for the statement which needs them.
    reads: Vec<TileStmt>,
    scratch: Vec<Scratch>,
    /// The stores that wait for the first outer loop of reductions.
    passing: Vec<&'a crate::contraction::Store>,
    /// The reductions that are being written, one for the sake of another.
    begun: Vec<LocalId>,
}

/// The statements that compute a chain with these `steps`.
pub fn write(steps: &Steps, repeated: &[Value], has_producers: bool) -> Result<Body, PlanError> {
    let body = Body { tiles: BTreeMap::new(), rings: Vec::new(), stream: None, statements: Vec::new() };
    let (scopes, reads, scratch) = (vec![Scope::default()], Vec::new(), Vec::new());
    let (frame, graph) = (steps.frame, steps.frame.graph);
    let (passing, stores): (Vec<_>, Vec<_>) =
        graph.stores.iter().partition(|it| graph.is_made_in_passing(it, frame.looped));
    let mut writer =
        Writer { steps, has_producers, repeated, body, scopes, reads, scratch, passing, begun: Vec::new() };
    let walked = |store: &&crate::contraction::Store| span_of(&store.to) & frame.looped;
    for over in stores.iter().map(walked).unique() {
        writer.in_loop(over, Condition::default(), |writer| {
            stores.iter().filter(|store| walked(store) == over).try_for_each(|store| writer.store(store))
        })?;
    }
    writer.lay_out_scratch();
    let outermost = writer.scopes.pop().expect("the kernel is a scope");
    writer.body.statements = writer.with_fill(outermost, false);
    has_producers.then(|| writer.body.share_loads());
    Ok(writer.body)
}

/// The parts of `values` that occur more than once, and not only inside another such part.
pub fn repeated<'v>(values: impl Iterator<Item = &'v Value>) -> Vec<Value> {
    let (mut seen, mut repeated, mut pending) = (Vec::new(), Vec::new(), values.collect_vec());
    while let Some(value) = pending.pop() {
        if !seen.contains(&value) {
            seen.push(value);
            pending.extend(value.operands());
        } else if !repeated.contains(value) {
            repeated.push(value.clone());
        }
    }
    repeated
}

impl Writer<'_> {
    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel is a scope")
    }

    fn emit(&mut self, stmt: TileStmt) {
        self.scope().body.push(stmt);
    }

    /// A new tile. Its number follows those of the reductions, so that a value can hold both.
    fn add(&mut self, tile: Tile) -> TileId {
        let tiles = &mut self.body.tiles;
        let mut names = std::iter::once(tile.name.clone()).chain((2..).map(|count| format!("{}{count}", tile.name)));
        let name = names.find(|name| tiles.values().all(|known| known.name != *name)).unwrap_or_default();
        let id = LocalId((self.steps.frame.graph.nodes.len() + tiles.len()) as u32);
        tiles.insert(id, Tile { name, ..tile });
        id
    }

    fn add_in_registers(&mut self, name: &str, element: Element, layout: &RegisterLayout) -> TileId {
        self.add(Tile::in_registers(name, element, spanned(layout).to_vec(), layout.clone()))
    }

    fn tile(&self, id: TileId) -> &Tile {
        &self.body.tiles[&id]
    }

    fn tile_mut(&mut self, id: TileId) -> &mut Tile {
        self.body.tiles.get_mut(&id).expect("the tile has been added")
    }

    fn layout(&self, id: TileId) -> &RegisterLayout {
        self.tile(id).registers().expect("the tile is in registers")
    }

    fn element(&self, id: TileId) -> Value {
        Value::Local(self.tile(id).element, id)
    }

    fn add_ring(&mut self) -> RingId {
        self.body.rings.push(Ring { slots: 1 });
        RingId(self.body.rings.len() as u32 - 1)
    }

    fn stream(&mut self) -> RingId {
        let ring = self.body.stream.unwrap_or_else(|| self.add_ring());
        *self.body.stream.insert(ring)
    }

    /// The statements that fill a slot of `ring` with `loads`, and wait for that.
    fn fill(&mut self, ring: RingId, loads: Vec<Load>) -> [TileStmt; 2] {
        for load in &loads {
            let Home::Shared { ring: own, .. } = &mut self.tile_mut(load.to).home else { continue };
            *own = Some(ring);
        }
        [TileStmt::Fill { ring, loads }, TileStmt::Await(ring)]
    }

    /// The outermost scope in which all of `indices` have a place.
    fn depth_of(&self, indices: IndexSet) -> usize {
        self.scopes.iter().rposition(|scope| scope.over.meets(indices)).unwrap_or(0)
    }

    /// The outermost scope in which `value` can be computed.
    fn depth(&self, value: &Value) -> usize {
        let uses =
            |scope: &Scope| !scope.running.is_empty() && value.locals().iter().any(|id| scope.running.contains(id));
        self.depth_of(self.steps.frame.graph.span(value)).max(self.scopes.iter().rposition(uses).unwrap_or(0))
    }

    /// Runs `write` in the scope at `depth`, so that what it writes comes before the loops that are open inside that.
    fn at_depth<T>(&mut self, depth: usize, write: impl FnOnce(&mut Self) -> T) -> T {
        let (inner, reads) = (self.scopes.split_off(depth + 1), std::mem::take(&mut self.reads));
        let outcome = write(self);
        self.scopes.extend(inner);
        self.reads = reads;
        outcome
    }

    /// The indices of the loops that are open.
    fn walked(&self) -> IndexSet {
        self.scopes.iter().fold(IndexSet::default(), |all, scope| all | scope.over)
    }

    /// Puts what `write` writes in a loop `over` some indices, if there are any.
    fn in_loop(
        &mut self,
        over: IndexSet,
        within: Condition,
        write: impl FnOnce(&mut Self) -> Result<(), PlanError>,
    ) -> Result<(), PlanError> {
        if over.is_empty() {
            return write(self);
        }
        let twice = (over & self.walked()).iter().map(|index| self.steps.frame.graph.name(index)).join(", ");
        require!(twice.is_empty(), "tile", "a loop over `{twice}` would lie in another, so a tile must hold all of it");
        // A loop that was begun earlier, and comes after this one, still needs what has been loaded for it.
        let (loaded, held) = (self.scope().loads.len(), self.scope().held.len());
        self.scopes.push(Scope { over, ..Scope::default() });
        write(self)?;
        let scope = self.scopes.pop().expect("the loop is a scope");
        let over: Vec<IndexId> =
            self.steps.memory.order.iter().copied().filter(|&index| over.contains(index)).collect();
        let body = self.with_fill(scope, true);
        self.emit(TileStmt::Loop(Loop { over, within, pipeline: Pipeline::None, body, run: None }));
        if self.has_producers {
            let scope = self.scope();
            scope.loads.truncate(loaded);
            scope.body.extend(scope.held.drain(held..).map(TileStmt::Release));
        }
        Ok(())
    }

    /// The statements of `scope`. Where all threads load, they start with its one fill, so that it can run ahead.
    fn with_fill(&mut self, Scope { body, loads, .. }: Scope, is_loop: bool) -> Vec<TileStmt> {
        if self.has_producers || loads.is_empty() {
            return body;
        }
        let fills_inside = body.iter().flat_map(TileStmt::walk).any(|stmt| matches!(stmt, TileStmt::Fill { .. }));
        let ring = if is_loop && !fills_inside { self.stream() } else { self.add_ring() };
        self.fill(ring, loads).into_iter().chain(body).chain([TileStmt::Release(ring)]).collect()
    }

    fn store(&mut self, crate::contraction::Store { to, value }: &crate::contraction::Store) -> Result<(), PlanError> {
        let indices = span_of(to);
        let layout = self.steps.layout_for(value, indices, indices);
        let value = self.operands_in_tiles(value, &layout)?;
        self.emit_reader(TileStmt::Store(Store { to: to.clone(), value, layout, path: StorePath::Direct }));
        Ok(())
    }
}
