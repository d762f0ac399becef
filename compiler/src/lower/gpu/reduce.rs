//! Reductions across threads. Parts are joined in a fixed order, so results repeat bit for bit.

use super::memory::{Cell, Memory};
use super::shuffle::shuffle;
use super::{At, Lowering};
use crate::expression::ReduceOp;
use crate::kernel::{Int, ScalarType};
use crate::layout::Dim::Thread;
use crate::lower::arithmetic::Val;
use crate::tile::{Joining, Owner, ThreadDigit, TileId};
use itertools::Itertools;

impl<'b> Lowering<'b> {
    pub(super) fn reduce(&self, to: TileId, from: TileId, op: ReduceOp, at: &At<'b>) {
        self.reduce_registers(to, from, op, at);
        let joining = self.layout(from).joining(self.layout(to), self.form.threads.consumers, self.wave_size());
        let lane = self.thread % self.wave_size();
        for &ThreadDigit { weight, size } in &joining.shuffled {
            for bit in 0..size.ilog2() {
                self.join(to, op, &shuffle(self.b, self.math, &self.registers.all(to), lane ^ (weight << bit)));
            }
        }
        if !joining.exchanged.is_empty() {
            self.exchange(to, op, &joining, at);
        }
    }

    /// Gives `to` the reduction of what each thread holds itself. Positions past an edge count as the identity.
    fn reduce_registers(&self, to: TileId, from: TileId, op: ReduceOp, at: &At<'b>) {
        let (layout, source, kept) = (self.layout(to), self.layout(from), &self.tile(to).indices);
        let reduced = self.tile(from).indices.iter().copied().filter(|index| !kept.contains(index)).collect_vec();
        let term = |reg: u32| {
            let value = self.registers.get(from, reg);
            let point = || self.point(&at.origin, &self.coordinates(source, self.own(reg, at)), self.b.int(1));
            let inside =
                if self.tile(from).is_neutral_past(&reduced) { self.b.int(1) } else { self.inside(&point(), &reduced) };
            let masked =
                || self.math.select(inside.operand(ScalarType::Bool), value, self.math.identity(op, value.element));
            if inside.value() == Some(1) { value } else { masked() }
        };
        let targets = source.broadcast_from(layout).expect("`to` is laid out as the reduction is");
        let whole = |reg: u32| {
            let terms = targets.iter().positions(|&target| target == reg).map(|reg| term(reg as u32));
            terms.tree_reduce(|a, b| self.math.binary(op.combine(), a, b)).expect("each result has a term")
        };
        self.registers.define(to, &(0..layout.registers()).map(whole).collect_vec());
    }

    fn join(&self, tile: TileId, op: ReduceOp, others: &[Val]) {
        for (reg, other) in (0..).zip(others) {
            self.registers.set(tile, reg, self.math.binary(op.combine(), self.registers.get(tile, reg), *other));
        }
    }

    /// One thread writes each part. Then every thread joins all parts, or only the first joins the others to its own.
    fn exchange(&self, tile: TileId, op: ReduceOp, joining: &Joining, at: &At<'b>) {
        let (b, element, buffer) = (self.b, self.tile(tile).element, self.buffer(Owner::Exchange(tile)));
        let (count, owners, owner) =
            (self.registers.len(tile), ThreadDigit::count(&joining.others), self.number(&joining.others));
        let (memory, first_written) = (Memory::shared(b, element), u32::from(!joining.is_broadcast));
        let cells = |part: Int<'b>| {
            let address =
                |reg| ((((part - first_written) * count + reg) * owners + owner) * element.bytes()).into_buffer(buffer);
            (0..count).map(|reg| Cell { address: address(reg), mask: b.int(1) }).collect_vec()
        };
        let load =
            |part| memory.load(&cells(part)).iter().map(|parts| self.math.from_memory(element, parts)).collect_vec();
        let part = self.number(&joining.exchanged);
        let speaks = self.number(&joining.shuffled).lt(1) & self.thread.lt(self.layout(tile).fragment.size(Thread));
        if at.repeats {
            self.meet();
        }
        b.when(part.ge(first_written) & speaks, || {
            memory.store(
                &cells(part),
                &self.registers.all(tile).into_iter().map(|sum| self.math.to_memory(sum)).collect_vec(),
            );
        });
        self.meet();
        if joining.is_broadcast {
            self.registers.define(tile, &load(b.int(0)));
        }
        b.when(if joining.is_broadcast { b.int(1) } else { part.lt(1) & speaks }, || {
            self.in_batches(ThreadDigit::count(&joining.exchanged) - 1, (64 / count).max(1), |others| {
                others.into_iter().for_each(|other| self.join(tile, op, &load(other + 1)));
            });
        });
    }
}
