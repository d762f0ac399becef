//! Joins the partial sums of the threads that share a reduction, in a fixed order.

use super::Distributor;
use crate::kernel::{Buffer, Int, Slot};
use crate::layout::Dim::K;
use crate::lower::arithmetic::Val;
use crate::lower::memory::{Cell, Memory};
use crate::lower::shuffle::shuffle;
use crate::plan::gpu::resources::sharers;

impl<'b> Distributor<'b> {
    /// The thread's number among those that share its sums. The first ends with the whole.
    pub(super) fn sharer(&self) -> Int<'b> {
        self.thread / self.plan.tiling.thread_weight(K) % self.plan.tiling.issuers[K]
    }

    pub(super) fn reduce(&self, acc: &[Slot], exchange: Option<Buffer>) {
        let [shuffled, groups] = sharers(&self.plan.tiling, self.wave_size());
        let (lane, weight) = (self.thread % self.wave_size(), self.plan.tiling.thread_weight(K));
        for bit in 0..shuffled.ilog2() {
            self.join(acc, &shuffle(self.b, self.math, &self.all_sums(acc), lane ^ (weight << bit)));
        }
        if let Some(buffer) = exchange {
            self.exchange(acc, buffer, shuffled, groups);
        }
    }

    fn all_sums(&self, acc: &[Slot]) -> Vec<Val> {
        (0..self.sums(acc)).map(|reg| self.sum(acc, reg)).collect()
    }

    fn join(&self, acc: &[Slot], others: &[Val]) {
        let op = self.plan.nest.product.reduce.expect("only a reduction is shared").combine();
        for (reg, other) in others.iter().enumerate() {
            self.set_sum(acc, reg, self.math.binary(op, self.sum(acc, reg), *other));
        }
    }

    /// The first thread of each group but the first writes its sums, and the first of all adds them up.
    fn exchange(&self, acc: &[Slot], buffer: Buffer, shuffled: u32, groups: u32) {
        let (b, tiling) = (self.b, &self.plan.tiling);
        let (element, weight, sharers) =
            (tiling.accumulator(&self.plan.nest), tiling.thread_weight(K), tiling.issuers[K]);
        let (owners, sums) = (tiling.consumers() / sharers, self.sums(acc) as u32);
        let owner = self.thread % weight + self.thread / (weight * sharers) * weight;
        let cells = |group: Int<'b>| -> Vec<_> {
            let address = |reg| ((((group - 1) * sums + reg) * owners + owner) * element.bytes()).into_buffer(buffer);
            (0..sums).map(|reg| Cell { address: address(reg), mask: b.int(1) }).collect()
        };
        let (memory, sharer) = (Memory::shared(b, element), self.sharer());
        if self.plan.walk.clusters(&self.plan.nest, self.plan.resources.threads).1 {
            self.meet();
        }
        b.when(sharer.ge(1) & (sharer % shuffled).lt(1), || {
            let values: Vec<_> = self.all_sums(acc).into_iter().map(|sum| self.math.to_memory(sum)).collect();
            memory.store(&cells(sharer / shuffled), &values);
        });
        self.meet();
        b.when(sharer.lt(1), || {
            self.in_batches(groups - 1, (64 / sums).max(1), |others| {
                for other in others {
                    let loaded = memory.load(&cells(other + 1));
                    self.join(
                        acc,
                        &loaded.iter().map(|parts| self.math.from_memory(element, parts)).collect::<Vec<_>>(),
                    );
                }
            });
        });
    }
}
