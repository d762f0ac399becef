//! One step of the reduction: operands into registers, and the instructions that combine them.

use super::Distributor;
use crate::expression::UnaryOp;
use crate::kernel::{Descriptor, Int, MmaInput, Op, Operand, Queue, RingSlot, ScalarType, Slot, Source, Stmt, SyncOp};
use crate::layout::Dim::{Batch, K, M, N, Reg};
use crate::layout::Layout;
use crate::lower::arithmetic::{Val, memory_type};
use crate::lower::evaluate::Fetched;
use crate::lower::memory::{Cell, Memory, pack};
use crate::plan::gpu::resources::{repeats_loaded_together, slices, slices_unrolled};
use crate::plan::gpu::shared::SWIZZLE_ROWS;
use crate::plan::gpu::tiling::Feed;
use crate::plan::nest::{PerDim, SIDE_DIMS};
use crate::target::MmaAtom;
use itertools::iproduct;

/// A slice's operands in registers. For each side: the parts of each element, or else the words of its real
/// fragments and then those of any imaginary ones.
pub type Held = Vec<Vec<Vec<Operand>>>;

/// One instruction of a thread, by which accumulators and fragments it takes.
struct Issue {
    acc: usize,
    operands: [usize; 2],
}

impl<'b> Distributor<'b> {
    pub(super) fn multiply(&self, acc: &[Slot], sources: &[Source]) {
        let tiling = &self.plan.tiling;
        if let Some(atom) = tiling.atom.filter(|atom| atom.reads_shared) {
            return self.multiply_from_shared(atom, acc, sources);
        }
        self.in_batches(slices(self.plan), slices_unrolled(self.plan), |slices| {
            slices.into_iter().for_each(|slice| self.multiply_slice(acc, sources, slice, &self.read(sources, slice)));
        });
    }

    fn read(&self, sources: &[Source], slice: Int<'b>) -> Held {
        let count = repeats_loaded_together(self.plan);
        let read = |(side, source)| match self.plan.tiling.atom {
            Some(atom) => self.fragments(atom, side, source, slice * count, count),
            None => self.scalars(side, source, slice * count, count),
        };
        sources.iter().enumerate().map(read).collect()
    }

    /// Reads a slice for a later `Mma`. The first slice crosses from one step to the next, so it has fixed registers.
    pub(super) fn read_ahead(&self, sources: &[Source], slice: u32) {
        let (b, held, mut slices) = (self.b, self.read(sources, self.b.int(slice)), self.slices.borrow_mut());
        if slice > 0 {
            slices.insert(slice, held);
            return;
        }
        let register = |&like: &Operand| b.reg("ahead", b.type_of(like), 1)[0].into();
        let side = |side: &Vec<Vec<_>>| side.iter().map(|words| words.iter().map(register).collect()).collect();
        let kept = slices.entry(slice).or_insert_with(|| held.iter().map(side).collect());
        for (&to, &from) in kept.iter().flatten().flatten().zip(held.iter().flatten().flatten()) {
            let Operand::Slot(to) = to else { unreachable!("the first slice is kept in registers") };
            b.assign(to, Op::Move, &[from]);
        }
    }

    pub(super) fn multiply_slice(&self, acc: &[Slot], sources: &[Source], slice: Int<'b>, held: &Held) {
        let count = repeats_loaded_together(self.plan);
        match self.plan.tiling.atom {
            Some(atom) => self.multiply_fragments(atom, acc, held, count),
            None => self.multiply_scalars(acc, sources, held, slice * count, count),
        }
    }

    /// A thread's instructions for the repeat `k` along K, counted from the first that is loaded.
    fn issues(&self, k: u32) -> impl Iterator<Item = Issue> {
        let repeats = self.plan.tiling.repeats;
        iproduct!(0..repeats[Batch], 0..repeats[M], 0..repeats[N]).map(move |(batch, m, n)| {
            let operand = |own, count| ((k * repeats[Batch] + batch) * count + own) as usize;
            Issue {
                acc: ((batch * repeats[M] + m) * repeats[N] + n) as usize,
                operands: [operand(m, repeats[M]), operand(n, repeats[N])],
            }
        })
    }

    /// The layout of a side, and the first and number of its registers for `count` repeats along K from `first`.
    fn registers(&self, side: usize, first: Int<'b>, count: u32) -> (Layout, Int<'b>, u32) {
        let layout = self.plan.tiling.operand_layout(side);
        let per_repeat = layout.size(Reg) / self.plan.tiling.repeats[K];
        (layout, first * per_repeat, count * per_repeat)
    }

    /// A thread's elements of `side` for `count` repeats along K from `first`.
    fn elements(&self, side: usize, (view, ring): &Source, first: Int<'b>, count: u32) -> Vec<Val> {
        let (layout, first, count) = self.registers(side, first, count);
        let locals = (0..count).map(|reg| self.coordinates(self.positions(&layout, self.thread, first + reg)));
        let (Some(ring), Some(tile)) = (ring, &self.plan.operands[side].shared) else {
            let points: Vec<_> = locals.map(|local| self.operand_point(view, &local, self.b.int(1))).collect();
            let fetched = self.evaluator.fetch(&self.plan.nest.product.sides[side].value, &points);
            return self.operand_values(side, &points, &fetched);
        };
        let address = |local: Vec<_>| self.shared_address(ring.buffer, self.b.wrap(ring.slot), tile, &local);
        let cells: Vec<_> = locals.map(|local| Cell { address: address(local), mask: self.b.int(1) }).collect();
        let (memory, at_once) = (Memory::shared(self.b, tile.element), self.plan.operands[side].fragment_bytes);
        let loaded = if at_once < tile.element.bytes() { memory.in_parts() } else { memory }.load(&cells);
        loaded.iter().map(|parts| self.math.from_memory(tile.element, parts)).collect()
    }

    /// The parts of a thread's elements of `side`, as the term takes them.
    fn scalars(&self, side: usize, source: &Source, first: Int<'b>, count: u32) -> Vec<Vec<Operand>> {
        let (product, math) = (&self.plan.nest.product, self.math);
        let widen = |value| {
            let value = math.cast(value, product.pair_type);
            if product.sides[side].conjugated { math.unary(UnaryOp::Conj, value) } else { value }.parts().to_vec()
        };
        self.elements(side, source, first, count).into_iter().map(widen).collect()
    }

    fn multiply_scalars(&self, acc: &[Slot], sources: &[Source], held: &Held, first: Int<'b>, count: u32) {
        let (product, tiling) = (&self.plan.nest.product, &self.plan.tiling);
        let is_padded_with_zeros =
            product.zeros_change_nothing() && !product.group(K).any(|index| tiling.overhangs(index));
        let invariants = self.evaluator.fetch(&product.term, &[self.evaluator.nowhere()]);
        for k in 0..count {
            let counts = if is_padded_with_zeros {
                self.b.int(1)
            } else {
                let (layout, reg, _) = self.registers(0, first + k, 1);
                let local = self.coordinates(self.positions(&layout, self.thread, reg));
                self.inside_reduction(&self.point(&sources[0].0, &local, self.b.int(1)))
            };
            self.b.when(counts, || {
                for issue in self.issues(k) {
                    let parts = held.iter().zip(issue.operands).map(|(side, which)| &side[which]);
                    let values: Vec<_> = parts.map(|parts| Val::from_parts(product.pair_type, parts)).collect();
                    let sum = self.sum_in(product.accumulator(), acc, issue.acc);
                    self.set_sum(acc, issue.acc, self.accumulate(sum, &values, &invariants));
                }
            });
        }
    }

    /// `sum` with the term of one element of each side. `invariants` is what the term itself reads.
    fn accumulate(&self, sum: Val, values: &[Val], invariants: &Fetched) -> Val {
        let (product, math) = (&self.plan.nest.product, self.math);
        if product.is_sum_of_products() {
            return math.multiply_add(values[0], values[1], sum);
        }
        let pair = if let [a, b] = values { math.binary(product.pair, *a, *b) } else { values[0] };
        let term = self.evaluator.compute(&product.term, invariants, 0, &self.evaluator.nowhere(), Some(pair));
        product.reduce.map_or(term, |op| math.binary(op.combine(), sum, term))
    }

    /// The registers of a side for `count` repeats along K from `first`: its real parts, then any imaginary ones.
    fn fragments(&self, atom: &MmaAtom, side: usize, source: &Source, first: Int<'b>, count: u32) -> Vec<Vec<Operand>> {
        let element = [&atom.a, &atom.b][side].element;
        if let (Feed::Matrices { transposed }, Some(ring)) = (self.plan.tiling.feeds[side], source.1) {
            let words = self.load_matrices(side, ring, transposed, first, count).into_iter();
            let scalar = memory_type(element);
            return vec![
                words
                    .map(|word| if scalar.is_float() { self.b.compute(Op::Bitcast, scalar, &[word]) } else { word })
                    .collect(),
            ];
        }
        let values = self.elements(side, source, first, count);
        let plane = |part: usize| {
            let real = |value: &Val| Val::from_parts(value.element.real(), &value.parts()[part..=part]);
            let parts: Vec<_> =
                values.iter().map(|value| self.math.to_memory(self.math.cast(real(value), element))[0]).collect();
            parts
                .chunks((4 / element.bytes()).max(1) as usize)
                .map(|parts| pack(self.b, ScalarType::I32, parts))
                .collect()
        };
        (0..values[0].parts().len()).map(plane).collect()
    }

    fn load_matrices(&self, side: usize, ring: RingSlot, transposed: bool, first: Int<'b>, count: u32) -> Vec<Operand> {
        let tile = self.plan.operands[side].shared.as_ref().expect("matrices are loaded from a shared tile");
        let (layout, first, count) = self.registers(side, first, count);
        let packed = 4 / tile.element.bytes();
        let words = count / packed;
        let together = num_integer::gcd(words, 4);
        let load = |word: u32| {
            let to = self.b.reg("", ScalarType::I32, together);
            let local = self.coordinates(self.matrix_row(&layout, first + word * packed, packed, together, transposed));
            let row = self.shared_address(ring.buffer, self.b.wrap(ring.slot), tile, &local);
            self.b.push(Stmt::LoadMatrices { to: to.clone(), row, transposed });
            to.into_iter().map(Operand::from)
        };
        (0..words).step_by(together as usize).flat_map(load).collect()
    }

    /// Where the row starts that this thread names when its sub-group moves `count` matrices: the words, of `packed`
    /// elements each, from register `first` of `layout`. That is an element which some other thread holds.
    pub(super) fn matrix_row(
        &self,
        layout: &Layout,
        first: Int<'b>,
        packed: u32,
        count: u32,
        transposed: bool,
    ) -> PerDim<Int<'b>> {
        let (row, matrix) = (self.thread % 8, self.thread / 8 % count);
        let (lane, element) = if transposed { (row / 2, row % 2) } else { (row * 4, self.b.int(0)) };
        self.positions(layout, self.thread / 32 * 32 + lane, first + matrix * packed + element)
    }

    fn multiply_fragments(&self, atom: &MmaAtom, acc: &[Slot], planes: &Held, count: u32) {
        let (b, sides) = (self.b, &self.plan.nest.product.sides);
        let repeats = self.plan.tiling.repeats;
        let words =
            [0, 1].map(|side| planes[side][0].len() / (count * repeats[Batch] * repeats[SIDE_DIMS[side]]) as usize);
        // A complex product is four real ones. The sign of each goes onto the columns' operand.
        let products = iproduct!(0..planes[0].len(), 0..planes[1].len()).map(|(left, right)| {
            let flips = [left * right == 1, left == 1 && sides[0].conjugated, right == 1 && sides[1].conjugated];
            let is_negative = flips.into_iter().filter(|&flips| flips).count() % 2 == 1;
            let sign = |&word: &Operand| if is_negative { b.compute(Op::Neg, b.type_of(word), &[word]) } else { word };
            (&planes[0][left], planes[1][right].iter().map(sign).collect::<Vec<_>>(), (left + right) % 2)
        });
        let products: Vec<_> = products.collect();
        let (id, size) = (b.atom(atom), atom.acc.layout.size(Reg) as usize);
        let multiply = |acc: &[Slot], issue: &Issue, planes: [&[Operand]; 2]| {
            let [left, right] = [0, 1]
                .map(|side| MmaInput::Regs(planes[side][issue.operands[side] * words[side]..][..words[side]].to_vec()));
            b.push(Stmt::Mma { atom: id, acc: acc.to_vec(), a: left, b: right, overwrites: false });
        };
        if let Some(most) = self.plan.promoted_after() {
            for chain in self.chains(count, most) {
                let short = b.reg("short", ScalarType::F32, size as u32);
                short.iter().for_each(|&slot| b.assign(slot, Op::Move, &[Operand::Const(ScalarType::F32.into(), 0)]));
                chain.iter().for_each(|issue| multiply(&short, issue, [&planes[0][0], &planes[1][0]]));
                self.promote(&short, &acc[chain[0].acc * size..]);
            }
            return;
        }
        for (k, (left, right, plane)) in iproduct!(0..count, &products) {
            for issue in self.issues(k) {
                multiply(&acc[plane * self.sums(acc) + issue.acc * size..][..size], &issue, [left, right]);
            }
        }
    }

    /// The instructions of `count` repeats along K, in chains of up to `most` that have the same accumulators.
    fn chains(&self, count: u32, most: u32) -> Vec<Vec<Issue>> {
        let stretch = |first: u32| {
            let mut repeats: Vec<_> = (first..count.min(first + most)).map(|k| self.issues(k)).collect();
            std::iter::from_fn(move || repeats.iter_mut().map(Iterator::next).collect())
        };
        (0..count).step_by(most as usize).flat_map(stretch).collect()
    }

    /// Adds a short sum to the accumulators, with all the bits of `f32`.
    fn promote(&self, short: &[Slot], acc: &[Slot]) {
        for (&to, &from) in acc.iter().zip(short) {
            self.b.assign(to, Op::Add, &[to.into(), from.into()]);
        }
    }

    fn multiply_from_shared(&self, atom: &MmaAtom, acc: &[Slot], sources: &[Source]) {
        let (b, tiling) = (self.b, &self.plan.tiling);
        let (id, size) = (b.atom(atom), atom.acc.layout.size(Reg) as usize);
        let layouts = [0, 1].map(|side| tiling.operand_layout(side));
        let multiply = |acc: &[Slot], issue: &Issue, overwrites: bool| {
            let [left, right] = [0, 1].map(|side| {
                let start = self.positions(&layouts[side], self.first_of_wave(), b.int(issue.operands[side] as u32));
                let ring = sources[side].1.expect("such an instruction's operands are in the ring");
                MmaInput::Shared(self.descriptor(side, ring, &self.coordinates(start)))
            });
            b.push(Stmt::Mma { atom: id, acc: acc.to_vec(), a: left, b: right, overwrites });
        };
        let Some(most) = self.plan.promoted_after() else {
            b.sync(SyncOp::MatrixFence { regs: acc.to_vec() });
            for issue in (0..tiling.repeats[K]).flat_map(|k| self.issues(k)) {
                multiply(&acc[issue.acc * size..][..size], &issue, false);
            }
            return b.sync(SyncOp::Commit(Queue::Matrix));
        };
        // The fence holds the additions before it in place, so that only one short sum needs registers at a time.
        let (short, mut promoted) = (b.reg("short", ScalarType::F32, size as u32), &acc[..0]);
        for chain in self.chains(tiling.repeats[K], most) {
            b.sync(SyncOp::MatrixFence { regs: [&short, promoted].concat() });
            chain.iter().enumerate().for_each(|(place, issue)| multiply(&short, issue, place == 0));
            b.sync(SyncOp::Commit(Queue::Matrix));
            b.sync(SyncOp::WaitGroups { queue: Queue::Matrix, pending: 0, regs: short.clone() });
            promoted = &acc[chain[0].acc * size..][..size];
            self.promote(&short, promoted);
        }
    }

    /// The matrix of `side` that starts at `local`. Groups of 8 rows follow each other, and panels follow those.
    fn descriptor(&self, side: usize, ring: RingSlot, local: &[Int<'b>]) -> Descriptor {
        let operand = &self.plan.operands[side];
        let tile = operand.shared.as_ref().expect("such an instruction's operands are in shared memory");
        let next_panel = if operand.transposed { self.plan.tiling.size(K) * tile.swizzle } else { 16 };
        let next_rows = SWIZZLE_ROWS * tile.swizzle;
        let mode = 8 - tile.swizzle.ilog2();
        let bits = u64::from(next_panel / 16) << 16 | u64::from(next_rows / 16) << 32 | u64::from(mode) << 62;
        let start = (self.b.wrap(ring.slot) * tile.bytes + self.plain_offset(tile, local)).into_buffer(ring.buffer);
        Descriptor { start, bits, transposed: operand.transposed }
    }
}
