//! Writes kernels in tile form by hand, with no help from the planner.

use crate::support::Trial;
use einsmith_compiler::contraction::split;
use einsmith_compiler::expression::{Access, BinaryOp, Index, IndexId, LocalId, ReduceOp, Value};
use einsmith_compiler::layout::Dim::{self, K, M, N, Reg, Thread};
use einsmith_compiler::layout::{Layout, PerDim};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::MmaAtom;
use einsmith_compiler::tile::{
    Home, Load, Mma, MmaOperand, MoveWith, RegisterLayout, Ring, RingId, SharedLayout, Store, StorePath, ThreadCopy,
    Threads, Tile, TileId, TileKernel, TileOrder, TileStmt, Transfer,
};
use einsmith_runtime::Element::{self, F16, F32};
use einsmith_runtime::HostExpr;
use std::sync::Arc;

/// What multiplies: a matrix instruction on `f16` or single threads, and how many lie side by side along M and N.
#[derive(Clone, Copy, Debug)]
pub struct Multiplier {
    pub atom: Option<&'static MmaAtom>,
    pub counts: [u32; 2],
}

/// The index along M, N and K of one product.
pub type Indices = [IndexId; 3];

pub struct Builder {
    pub kernel: TileKernel,
    multiplier: Multiplier,
    accesses: Vec<Access>,
}

impl Multiplier {
    pub fn shape(self) -> [u32; 3] {
        self.atom.map_or([1; 3], |atom| atom.shape)
    }

    fn threads(self) -> u32 {
        self.atom.map_or(1, |atom| atom.threads)
    }

    pub fn has_producers(self) -> bool {
        self.atom.is_some_and(MmaAtom::is_async)
    }
}

impl Builder {
    /// An empty kernel for the call of `trial`, with a name and a tile's extent for each index.
    pub fn new(trial: &Trial, multiplier: Multiplier, tile: &[(&str, u32)], parallel: Vec<IndexId>) -> Builder {
        let (schedules, signature) = (Schedules::default(), trial.program.signature());
        let request = trial.request(&schedules);
        let index = |name: &str| Index { name: name.into(), extent: HostExpr::Extent(signature.extent(name).unwrap()) };
        let (indices, tile): (_, Vec<_>) = tile.iter().map(|&(name, extent)| (index(name), extent)).unzip();
        let statements = split(&trial.program, &trial.problem).contractions;
        let accesses = statements.iter().flat_map(|statement| statement.reads().chain(statement.writes())).cloned();
        let kernel = TileKernel {
            name: "by_hand".into(),
            target: request.target,
            signature: Arc::new(signature.clone()),
            facts: Arc::new(request.facts),
            indices,
            ragged: Arc::default(),
            order: TileOrder::plain(parallel, &tile),
            tile,
            threads: Threads {
                consumers: multiplier.threads() * multiplier.counts[0] * multiplier.counts[1],
                producers: if multiplier.has_producers() { 128 } else { 0 },
                registers: None,
                blocks_per_unit: 1,
            },
            vector_limits: Vec::new(),
            tiles: Default::default(),
            rings: Vec::new(),
            body: Vec::new(),
        };
        Builder { kernel, multiplier, accesses: accesses.collect() }
    }

    fn access(&self, tensor: &str, indices: [IndexId; 2]) -> Access {
        Access::plain(self.accesses.iter().find(|access| access.tensor.name == tensor).unwrap().tensor.clone(), indices)
    }

    pub fn add(&mut self, tile: Tile) -> TileId {
        let id = LocalId(self.kernel.tiles.len() as u32);
        self.kernel.tiles.insert(id, tile);
        id
    }

    /// A new tile like `other`, but for what `change` does.
    pub fn like(&mut self, other: TileId, name: &str, change: impl FnOnce(&mut Tile)) -> TileId {
        let mut tile = Tile { name: name.into(), ..self.kernel.tiles[&other].clone() };
        change(&mut tile);
        self.add(tile)
    }

    pub fn element(&self, tile: TileId) -> Value {
        Value::Local(self.kernel.tiles[&tile].element, tile)
    }

    fn layout(&self, tile: TileId) -> &RegisterLayout {
        self.kernel.tiles[&tile].registers().unwrap()
    }

    /// How often each instruction is issued along each group.
    fn repeats(&self, indices: Indices) -> PerDim<u32> {
        let (shape, [rows, columns]) = (self.multiplier.shape(), self.multiplier.counts);
        let along = |group: usize, count| self.kernel.tile[indices[group]] / (shape[group] * count);
        PerDim([along(0, rows), along(1, columns), along(2, 1), 1])
    }

    /// The layout of the operand at `position`, or of the accumulators for 2. Each warp has one block of the tile.
    fn spread(&self, indices: Indices, position: usize) -> RegisterLayout {
        let (multiplier, repeats, dims) = (self.multiplier, self.repeats(indices), [[M, K], [N, K], [N, M]][position]);
        let ([m, n, k], counts) = (multiplier.shape(), multiplier.counts);
        let (shape, index) = (PerDim([m, n, k, 1]), PerDim([indices[0], indices[1], indices[2], 0]));
        let own =
            multiplier.atom.map_or_else(Layout::default, |atom| [&atom.a, &atom.b, &atom.acc][position].layout.clone());
        let (mut fragment, mut groups) =
            (own.clone().replicated(Thread, multiplier.threads() / own.size(Thread)), Layout::default());
        for (dim, count) in [M, N].into_iter().zip(counts) {
            fragment = match dims.contains(&dim) {
                true => fragment.with(Thread, [(count, dim, shape[dim] * repeats[dim])]),
                false => fragment.replicated(Thread, count),
            };
        }
        for dim in dims {
            fragment = fragment.with(Reg, [(repeats[dim], dim, shape[dim])]);
            groups = groups.with(dim, [(self.kernel.tile[index[dim]], Dim::Index(index[dim]), 1)]);
        }
        RegisterLayout::new(fragment, &groups)
    }

    /// An operand's tile in shared memory, with K contiguous.
    fn shared(&mut self, name: &str, [own, summed]: [IndexId; 2], ring: Option<RingId>) -> TileId {
        let [inner, outer] = [summed, own].map(|index| (index, self.kernel.tile[index]));
        let layout = match self.multiplier.atom.is_some_and(MmaAtom::has_shared_operand) {
            true => SharedLayout::panels(F16, &[inner], &[outer], 64),
            false => SharedLayout::padded(F16, &[inner, outer], 2, &[], 1),
        };
        let (indices, home) = (vec![own, summed], Home::Shared { layout, ring });
        self.add(Tile { zero_past: vec![summed], ..Tile::new(name, F16, indices, home) })
    }

    /// A new ring, its tile of each of some tensors, and the statements that fill it and wait for that.
    pub fn ring<const COUNT: usize>(
        &mut self,
        slots: u32,
        tensors: [(&str, [IndexId; 2]); COUNT],
    ) -> (RingId, [TileId; COUNT], Vec<TileStmt>) {
        let ring = RingId(self.kernel.rings.len() as u32);
        self.kernel.rings.push(Ring { slots });
        let loads = tensors.map(|(tensor, indices)| {
            let extents = indices.iter().rev().map(|&index| (index, self.kernel.tile[index])).collect();
            Load {
                to: self.shared(&format!("{tensor}_tile"), indices, Some(ring)),
                value: Value::Read(self.access(tensor, indices)),
                by: Transfer::Registers(ThreadCopy::new(extents, 1)),
            }
        });
        (
            ring,
            loads.each_ref().map(|load| load.to),
            vec![TileStmt::Fill { ring, loads: loads.into() }, TileStmt::Await(ring)],
        )
    }

    /// The accumulators of a product, and the statement that clears them.
    pub fn accumulators(&mut self, name: &str, indices: Indices) -> (TileId, TileStmt) {
        let to = self.add(Tile::in_registers(name, F32, indices[..2].to_vec(), self.spread(indices, 2)));
        (to, TileStmt::Map { to, value: Value::zero(F32) })
    }

    /// A tile with one element for each row of `tile`, which every thread of that row holds.
    pub fn rows_of(&mut self, tile: TileId, name: &str) -> TileId {
        let (row, layout) = (self.kernel.tiles[&tile].indices[0], self.layout(tile).reduced(&[N], None));
        self.add(Tile::in_registers(name, F32, vec![row], layout))
    }

    /// Brings an operand to where the multiplier finds it. One in registers passes through shared memory if it must.
    fn operand(&mut self, mut tile: TileId, indices: Indices, position: usize, body: &mut Vec<TileStmt>) -> TileId {
        let (wanted, Tile { name, home, .. }) = (self.spread(indices, position), self.kernel.tiles[&tile].clone());
        let (spanned, stays) = (
            [indices[position], indices[2]],
            self.multiplier.atom.is_some_and(|atom| atom.operand(position).is_shared()),
        );
        let mut move_to =
            |to| body.push(TileStmt::Move { to, from: std::mem::replace(&mut tile, to), with: MoveWith::Vectors });
        if matches!(&home, Home::Registers(held) if stays || wanted.renaming_from(held).is_none()) {
            move_to(self.shared(&format!("{name}_shared"), spanned, None));
        }
        if !stays {
            let fragment = Tile::in_registers(&format!("{name}_regs"), F16, spanned.into(), wanted);
            move_to(self.add(Tile { zero_past: vec![indices[2]], ..fragment }));
        }
        tile
    }

    /// The statements that add the product of `operands` to `acc`.
    pub fn multiply(&mut self, acc: TileId, operands: [TileId; 2], indices: Indices) -> Vec<TileStmt> {
        let mut body = Vec::new();
        let tiles = [0, 1].map(|position| self.operand(operands[position], indices, position, &mut body));
        let Some(atom) = self.multiplier.atom else {
            let [a, b] = tiles.map(|tile| self.element(tile).cast(F32));
            body.push(TileStmt::Fold { into: acc, op: ReduceOp::Sum, term: a.binary(BinaryOp::Mul, b) });
            return body;
        };
        let operands = [0, 1].map(|position| match (tiles[position], atom.operand(position).is_shared()) {
            (tile, true) => MmaOperand::Shared { tile, starts: self.spread(indices, position), transposed: false },
            (tile, false) => MmaOperand::Registers { tile, conjugated: false },
        });
        body.push(TileStmt::Mma(Mma {
            acc,
            operands,
            atom,
            repeats: self.repeats(indices),
            promoted_after: None,
            scales: Vec::new(),
            overwrites: false,
        }));
        body
    }

    /// A copy of `tile` of type `element` that can be the first operand of a sum over `summed`.
    pub fn narrowed(&mut self, tile: TileId, name: &str, element: Element, summed: IndexId) -> TileId {
        self.like(tile, name, |tile| (tile.element, tile.zero_past) = (element, vec![summed]))
    }

    /// Writes `value` to `tensor` from the threads that hold `acc`.
    pub fn store(&self, tensor: &str, acc: TileId, value: Value) -> TileStmt {
        let to = self.access(tensor, self.kernel.tiles[&acc].indices[..].try_into().unwrap());
        TileStmt::Store(Store { to, value, layout: self.layout(acc).clone(), path: StorePath::Direct })
    }
}
