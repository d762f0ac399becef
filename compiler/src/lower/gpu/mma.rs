//! Matrix instructions, and the waits for those that complete later.

use super::layouts::Holder;
use super::{At, Lowering};
use crate::kernel::{Descriptor, MmaInput, Op, Operand, Queue, ScalarType, Slot, Stmt, SyncOp};
use crate::layout::Dim::{Batch, K, M, N, Reg};
use crate::lower::arithmetic::{Val, register_type};
use crate::tile::{Mma, MmaOperand, RegisterLayout, SWIZZLE_ROWS, TileId, TileStmt};
use einsmith_runtime::Element;
use itertools::{Itertools, iproduct};

/// One instruction of a thread, by which accumulators and fragments it takes.
struct Issue {
    acc: usize,
    operands: [usize; 2],
}

/// One real product. A complex one is four.
struct RealProduct {
    /// The words of each operand that is in registers.
    planes: [Vec<Operand>; 2],
    /// 0 if it adds to the real parts, and 1 if to the imaginary ones.
    part: usize,
}

/// A thread's instructions for the repeat `k` along K.
fn issues(mma: &Mma, k: u32) -> impl Iterator<Item = Issue> {
    let repeats = mma.repeats;
    iproduct!(0..repeats[Batch], 0..repeats[M], 0..repeats[N]).map(move |(batch, m, n)| {
        let operand = |own, count| ((k * repeats[Batch] + batch) * count + own) as usize;
        Issue {
            acc: ((batch * repeats[M] + m) * repeats[N] + n) as usize,
            operands: [operand(m, repeats[M]), operand(n, repeats[N])],
        }
    })
}

/// The instructions of `mma`, in chains of up to `most` that have the same accumulators.
fn chains(mma: &Mma, most: u32) -> Vec<Vec<Issue>> {
    let count = mma.repeats[K];
    let stretch = |first: u32| {
        let mut repeats: Vec<_> = (first..count.min(first + most)).map(|k| issues(mma, k)).collect();
        std::iter::from_fn(move || repeats.iter_mut().map(Iterator::next).collect())
    };
    (0..count).step_by(most as usize).flat_map(stretch).collect()
}

impl<'b> Lowering<'b> {
    /// Starts asynchronous products as one group.
    pub(super) fn start_products(&self, statements: &[TileStmt], at: &At<'b>) {
        let products =
            statements.iter().filter_map(|stmt| if let TileStmt::Mma(mma) = stmt { Some(mma) } else { None });
        self.b.sync(SyncOp::MmaFence { regs: self.slots_of(statements.iter().flat_map(TileStmt::inputs)) });
        products.for_each(|mma| self.multiply(mma, at));
        self.b.sync(SyncOp::Commit(Queue::Mma));
        self.in_flight.borrow_mut().extend(statements.iter().flat_map(TileStmt::inputs));
    }

    /// Whether `stmt` cannot run while products of the tiles `in_flight` do.
    pub(super) fn must_wait(&self, stmt: &TileStmt, in_flight: &[TileId]) -> bool {
        let is_in_registers = |tile: &TileId| self.tile(*tile).registers().is_some();
        match stmt {
            TileStmt::Loop(_) => !in_flight.is_empty(),
            TileStmt::Release(ring) => in_flight.iter().any(|&tile| self.tile(tile).ring() == Some(*ring)),
            TileStmt::Fill { .. } => false,
            _ => stmt.walk().into_iter().any(|stmt| {
                stmt.inputs()
                    .into_iter()
                    .filter(is_in_registers)
                    .chain(stmt.outputs())
                    .any(|tile| in_flight.contains(&tile))
            }),
        }
    }

    /// Waits for all products that are in flight.
    pub(super) fn finish_products(&self) {
        let tiles = self.in_flight.take();
        if !tiles.is_empty() {
            self.b.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 0, regs: self.slots_of(tiles) });
        }
    }

    /// The registers of those of `tiles` that live in some.
    pub(super) fn slots_of(&self, tiles: impl IntoIterator<Item = TileId>) -> Vec<Slot> {
        let held = tiles.into_iter().unique().filter(|&tile| self.tile(tile).registers().is_some());
        held.flat_map(|tile| self.registers.slots(tile)).collect()
    }

    pub(super) fn multiply(&self, mma: &Mma, at: &At<'b>) {
        let (acc, products) = (self.registers.slots(mma.acc), self.real_products(mma));
        let size = mma.atom.acc.layout.size(Reg) as usize;
        if let Some(most) = mma.promoted_after {
            return self.promote(mma, &products[0], most, at);
        }
        for (k, product) in iproduct!(0..mma.repeats[K], &products) {
            for issue in issues(mma, k) {
                let first = product.part * self.registers.len(mma.acc) as usize + issue.acc * size;
                self.issue(mma, product, &issue, &acc[first..][..size], mma.overwrites && k == 0, at);
            }
        }
    }

    /// The sign of each real product goes onto the operand that has fewer registers.
    fn real_products(&self, mma: &Mma) -> Vec<RealProduct> {
        let [left, right] = mma.operands.each_ref().map(|operand| match *operand {
            MmaOperand::Registers { tile, conjugated } => {
                let words = self.registers.words(tile);
                let planes = words.chunks(words.len() / self.tile(tile).element.parts() as usize);
                (planes.map(<[Operand]>::to_vec).collect_vec(), conjugated)
            }
            MmaOperand::Shared { .. } => (vec![Vec::new()], false),
        });
        let product = |(first, second): (usize, usize)| {
            let flips = [first * second == 1, first == 1 && left.1, second == 1 && right.1];
            let is_negative = flips.into_iter().filter(|&flips| flips).count() % 2 == 1;
            let mut planes = [left.0[first].clone(), right.0[second].clone()];
            let shorter = usize::from(planes[1].len() <= planes[0].len());
            for word in planes[shorter].iter_mut().filter(|_| is_negative) {
                *word = self.b.compute(Op::Neg, self.b.type_of(*word), &[*word]);
            }
            RealProduct { planes, part: (first + second) % 2 }
        };
        iproduct!(0..left.0.len(), 0..right.0.len()).map(product).collect()
    }

    fn issue(&self, mma: &Mma, product: &RealProduct, issue: &Issue, acc: &[Slot], overwrites: bool, at: &At<'b>) {
        let [a, b] = [0, 1].map(|position| match &mma.operands[position] {
            MmaOperand::Registers { tile, .. } => {
                let words = (mma.atom.operand(position).layout.size(Reg) / self.registers.per_word(*tile)) as usize;
                MmaInput::Regs(product.planes[position][issue.operands[position] * words..][..words].to_vec())
            }
            MmaOperand::Shared { tile, starts, transposed } => {
                MmaInput::Shared(self.descriptor(mma, *tile, (starts, issue.operands[position]), *transposed, at))
            }
        });
        self.b.push(Stmt::Mma { atom: self.b.atom(mma.atom), acc: acc.to_vec(), a, b, overwrites });
    }

    /// Takes each chain of instructions in a short sum, and adds that to the accumulators with all the bits of `f32`.
    fn promote(&self, mma: &Mma, product: &RealProduct, most: u32, at: &At<'b>) {
        let (b, acc, size) = (self.b, self.registers.slots(mma.acc), mma.atom.acc.layout.size(Reg));
        let ty = register_type(mma.atom.acc.element);
        let (short, mut promoted) = (b.reg("short", ty, size), &acc[..0]);
        for chain in chains(mma, most) {
            if mma.atom.is_async() {
                let used = [short.clone(), self.slots_of(mma.operands.iter().map(MmaOperand::tile))].concat();
                // The fence holds the additions before it in place, so that only one short sum needs registers at a time.
                b.sync(SyncOp::MmaFence { regs: [&used, promoted].concat() });
                chain
                    .iter()
                    .enumerate()
                    .for_each(|(place, issue)| self.issue(mma, product, issue, &short, place == 0, at));
                b.sync(SyncOp::Commit(Queue::Mma));
                b.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 0, regs: used });
            } else {
                short.iter().for_each(|&slot| b.assign(slot, Op::Move, &[Operand::Const(ty.into(), 0)]));
                chain.iter().for_each(|issue| self.issue(mma, product, issue, &short, false, at));
            }
            let first = chain[0].acc as u32 * size;
            promoted = &acc[first as usize..][..size as usize];
            b.sharing(|| {
                (first..).zip(promoted).zip(&short).for_each(|((reg, &to), &from)| self.add_scaled(mma, reg, to, from))
            });
        }
    }

    /// Adds the short sum `from` to `to`, which is register `reg` of the accumulators.
    fn add_scaled(&self, mma: &Mma, reg: u32, to: Slot, from: Slot) {
        let (b, scales) = (self.b, mma.scales.iter().map(|&scale| self.registers.get(scale, reg).re));
        let from = self.math.cast(Val::from_parts(mma.atom.acc.element, &[from.into()]), Element::F32).re;
        match scales.reduce(|x, y| b.compute(Op::Mul, ScalarType::F32, &[x, y])) {
            Some(scale) => b.assign(to, Op::MulAdd, &[from, scale, to.into()]),
            None => b.assign(to, Op::Add, &[to.into(), from]),
        }
    }

    /// The matrix of `tile` for one of its `starts`. Groups of 8 rows follow each other, and panels follow those.
    fn descriptor(
        &self,
        mma: &Mma,
        tile: TileId,
        (starts, reg): (&RegisterLayout, usize),
        transposed: bool,
        at: &At<'b>,
    ) -> Descriptor {
        let (shared, kept) = (self.shared_tile(tile, at), &self.tile(mma.acc).indices);
        let summed = self.tile(tile).indices.iter().filter(|index| !kept.contains(index));
        let (depth, swizzle) = (summed.map(|&index| self.form.tile[index]).product::<u32>(), shared.layout.swizzle);
        let next_panel = if transposed { depth * swizzle } else { 16 };
        let (next_rows, mode) = (SWIZZLE_ROWS * swizzle, 8 - swizzle.ilog2());
        let bits = u64::from(next_panel / 16) << 16 | u64::from(next_rows / 16) << 32 | u64::from(mode) << 62;
        let local = self.coordinates(starts, Holder { thread: self.first_of_wave(), ..self.own(reg as u32, at) });
        Descriptor { start: self.unswizzled_address(shared, &local), bits, transposed }
    }
}
