//! Checks a kernel in tile form. What it accepts, lowering may assume:
//!
//! - **Shapes.** A tile's layout holds each of its elements, and spans no other index. An expression uses only the
//!   indices of the tile that it gives. A product sums only over indices past which both operands hold zeros.
//! - **Types.** An expression has the type of the tile or tensor that it gives, and takes each tile as its own type.
//! - **Homes.** Expressions take tiles in registers, and an instruction takes each operand where it finds it. Only a
//!   `Fill` writes a tile of a ring.
//! - **Layouts.** Outside a `Move` through shared memory and a `Reduce`, each thread holds all that it needs. The
//!   layouts of a product are those of its instruction. Partial results are read only by what joins them.
//! - **Rings.** In one list of statements, each `Fill` is followed by an `Await` and then a `Release`, and its tiles are
//!   read only between those two. A pipelined loop has the form that [`Pipeline`](super::Pipeline) describes.
//! - **Order.** A tile is written before it is read, in the same list of statements or in one around it.
//! - **Target.** It has the threads, the shared memory, the instructions and the copies that are used.

mod layouts;
mod statements;

use super::print::Printer;
use super::{Loop, Pipeline, RingId, Slices, Split, Tile, TileId, TileKernel, TileStmt, allocate};
use crate::expression::IndexId;
use crate::layout::Dim::Slice;
use crate::verdict::{Check, require};
use itertools::Itertools;

/// Checks that `kernel` is well formed, or says where it is not.
pub fn verify(kernel: &TileKernel) -> Result<(), String> {
    let verifier = Verifier { kernel };
    for (&id, tile) in &kernel.tiles {
        verifier.declaration(id, tile).map_err(|problem| format!("{problem}, in the tile `{}`", tile.name))?;
    }
    let outermost = Scope { walked: kernel.order.indices.clone(), slices: 1, ..Scope::default() };
    verifier.body(&kernel.body, outermost)?;
    verifier.resources()
}

#[derive(Clone, Copy)]
struct Verifier<'k> {
    kernel: &'k TileKernel,
}

/// What holds at a statement.
#[derive(Clone, Default)]
struct Scope {
    /// The tiles that may be read.
    readable: Vec<TileId>,
    /// The indices that the order of tiles or a loop walks.
    walked: Vec<IndexId>,
    /// The rings that are between a `Fill` and its `Release`.
    busy: Vec<RingId>,
    slices: u32,
    /// Whether all slices are written out, so that each is a constant.
    is_unrolled: bool,
}

impl<'k> Verifier<'k> {
    fn tile(self, id: TileId) -> Result<&'k Tile, String> {
        self.kernel.tiles.get(&id).ok_or_else(|| format!("there is no tile %{}", id.0))
    }

    fn resources(self) -> Check {
        let TileKernel { target, threads, order, .. } = self.kernel;
        require!(threads.producers == 0 || target.features.roles, "{} has no producers", target.name);
        require!(threads.total() <= target.limits.threads_per_block, "it has {} threads", threads.total());
        let bytes = allocate(self.kernel).bytes;
        require!(bytes <= target.limits.shared_per_block.into(), "it has {bytes} bytes of shared memory");
        let loops = self.kernel.outer_loops().count();
        require!(loops == 1 || !matches!(order.split, Split::Stream { .. }), "{loops} loops cannot be streamed");
        require!(
            !order.folded || (order.band == 0 && order.cluster.is_none()),
            "a folded order has no bands or clusters"
        );
        let filled = self.kernel.statements().into_iter().filter(|stmt| matches!(stmt, TileStmt::Fill { .. }));
        require!(filled.flat_map(TileStmt::outputs).all_unique(), "a tile is filled in two places");
        Ok(())
    }

    fn body(self, body: &[TileStmt], mut scope: Scope) -> Check {
        // The fills of this list that are not yet released, each with whether it has been awaited.
        let mut fills: Vec<(RingId, Vec<TileId>, bool)> = Vec::new();
        for stmt in body {
            let text = || Printer(self.kernel).statement(stmt).lines().next().unwrap_or_default().to_owned();
            let locate = |problem| format!("{problem}, in `{}`", text().trim_end_matches(" {"));
            self.uses(stmt, &scope).and_then(|()| self.statement(stmt, &scope)).map_err(locate)?;
            match stmt {
                TileStmt::Loop(Loop { over, body, run, .. }) => {
                    self.body(body, Scope { walked: [&scope.walked[..], over].concat(), ..scope.clone() })?;
                    run.iter().try_for_each(|run| self.body(&run.then, scope.clone()))?;
                }
                TileStmt::Slices(Slices { count, unrolled, body }) => {
                    self.body(body, Scope { slices: *count, is_unrolled: unrolled >= count, ..scope.clone() })?
                }
                TileStmt::Fill { ring, .. } => {
                    scope.busy.push(*ring);
                    fills.push((*ring, stmt.outputs(), false));
                }
                TileStmt::Await(ring) => {
                    let fill = fills.iter_mut().find(|(filled, _, is_awaited)| filled == ring && !is_awaited);
                    let (_, tiles, is_awaited) = fill.ok_or_else(|| locate("no slot is being filled".to_owned()))?;
                    scope.readable.extend(&*tiles);
                    *is_awaited = true;
                }
                TileStmt::Release(ring) => {
                    let position = fills.iter().position(|(filled, _, is_awaited)| filled == ring && *is_awaited);
                    let (_, tiles, _) =
                        fills.remove(position.ok_or_else(|| locate("no slot has been awaited".to_owned()))?);
                    scope.readable.retain(|tile| !tiles.contains(tile));
                    scope.busy.retain(|busy| busy != ring);
                }
                _ => scope.readable.extend(stmt.outputs()),
            }
        }
        fills.first().map_or(Ok(()), |(ring, ..)| Err(format!("a slot of {ring} is never released")))
    }

    fn uses(self, stmt: &TileStmt, scope: &Scope) -> Check {
        for id in stmt.inputs() {
            let Tile { name, .. } = self.tile(id)?;
            let why = if self.tile(id)?.ring().is_some() {
                "outside its `await` and `release`"
            } else {
                "before it is written"
            };
            require!(scope.readable.contains(&id), "`{name}` is read {why}");
        }
        for id in stmt.outputs() {
            let tile = self.tile(id)?;
            let is_filled = matches!(stmt, TileStmt::Fill { .. });
            require!(is_filled || tile.ring().is_none(), "only a `fill` may write `{}`", tile.name);
            let slices = tile.registers().map_or(1, |layout| layout.fragment.size(Slice));
            require!(slices == 1 || slices == scope.slices, "`{}` has {slices} slices", tile.name);
        }
        Ok(())
    }

    /// Whether a slice's reads change nothing that outlives it, and its products can be told from them.
    fn can_read_ahead(self, slices: &Slices) -> bool {
        let (reads, products) = slices.body.split_at(slices.reads());
        let layout = |id: &TileId| self.kernel.tiles.get(id).and_then(Tile::registers);
        let is_sliced = |id: &TileId| layout(id).is_some_and(|layout| layout.fragment.size(Slice) > 1);
        let is_apart = match slices.is_async() {
            // Two sets of registers take turns.
            true => slices.count.is_multiple_of(2),
            false => products.iter().flat_map(TileStmt::tiles).all(|id| layout(&id).is_some()),
        };
        slices.count > 1 && is_apart && reads.iter().flat_map(TileStmt::outputs).all(|id| is_sliced(&id))
    }

    fn pipeline(self, steps: &Loop, scope: &Scope) -> Check {
        let Loop { over, within, pipeline, body, .. } = steps;
        require!(over.iter().all(|index| !scope.walked.contains(index)), "an index is walked twice");
        let is_placed = |index: IndexId| {
            let longest = self.kernel.facts.range(&self.kernel.indices[index].extent).max;
            over.contains(&index) || scope.walked.contains(&index) || longest <= self.kernel.tile[index].into()
        };
        require!(within.indices().into_iter().all(is_placed), "its condition has an index that has no place yet");
        if *pipeline == Pipeline::None {
            return Ok(());
        }
        if *pipeline == Pipeline::Turns {
            let slots =
                steps.ends().and_then(|(_, ring)| self.kernel.rings.get(ring.0 as usize)).map(|ring| ring.slots);
            require!(
                self.kernel.threads.producers > 0 && slots > Some(1),
                "turns need producers, two slots, and products at both ends"
            );
            return Ok(());
        }
        let is_specialised = self.kernel.threads.producers > 0;
        let needs_producers = matches!(pipeline, Pipeline::Slices | Pipeline::Overlapped);
        require!(is_specialised || !needs_producers, "this pipeline needs producers");
        require!(!is_specialised || needs_producers, "producers run ahead by themselves");
        let [TileStmt::Fill { ring, loads }, TileStmt::Await(_), step @ .., TileStmt::Release(_)] = &body[..] else {
            return Err("a pipelined loop starts with `fill` and `await`, and ends with `release`".to_owned());
        };
        let is_fill = |stmt: &TileStmt| matches!(stmt, TileStmt::Fill { .. });
        require!(!step.iter().flat_map(TileStmt::walk).any(is_fill), "a pipelined loop has one `fill`");
        let slots = self.kernel.rings.get(ring.0 as usize).map_or(0, |ring| ring.slots);
        let fits = match pipeline {
            Pipeline::Registers => {
                slots == 1 && loads.iter().all(|load| matches!(load.by, super::Transfer::Registers(_)))
            }
            _ if pipeline.reads_ahead() => {
                let suits =
                    |it: &Slices| it.is_async() == (*pipeline == Pipeline::Overlapped) && self.can_read_ahead(it);
                let has_slots = match pipeline {
                    Pipeline::Interleaved => self.kernel.target.features.keeps_order && slots > 0,
                    _ => slots > 1,
                };
                has_slots && matches!(step, [TileStmt::Slices(slices)] if suits(slices))
            }
            _ => slots > 1,
        };
        require!(fits, "this pipeline does not suit the loop and its {slots} slots");
        Ok(())
    }
}
