//! Sorts each statement into code, or an [`Effect`] for the scheduler.

use super::Translator;
use crate::kernel::{Address, Expr, Kernel, MmaInput, Operand, Queue, Slot, Stmt, SyncOp};
use crate::sim::effect::{AccumulatorId, Collective, Effect, Factor, Group, Input, Multiply, Place, Word, fixed};
use std::collections::{HashMap, HashSet};

/// The registers that an instruction which completes later keeps until then: its sums, and any operand.
fn kept(acc: &[Slot], inputs: [&MmaInput; 2]) -> Vec<Vec<Slot>> {
    let slot = |operand: &Operand| if let Operand::Slot(slot) = operand { Some(*slot) } else { None };
    let operands = inputs.into_iter().filter_map(|input| match input {
        MmaInput::Regs(operands) => Some(operands.iter().filter_map(slot).collect()),
        MmaInput::Shared(_) => None,
    });
    operands.chain([acc.to_vec()]).collect()
}

/// The distinct sets of registers that are [`kept`], and which of them each slot is part of.
pub fn asynchronous_accumulators(kernel: &Kernel) -> (Vec<Vec<Slot>>, HashMap<Slot, Vec<AccumulatorId>>) {
    let (mut accumulators, mut owners) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    Stmt::walk(&kernel.body, &mut |stmt| {
        let Stmt::Mma { atom, acc, a, b, .. } = stmt else { return };
        for set in kept(acc, [a, b]).into_iter().filter(|_| kernel.atoms[*atom].is_async()) {
            if !accumulators.contains(&set) {
                set.iter().for_each(|slot| owners.entry(*slot).or_default().push(accumulators.len()));
                accumulators.push(set);
            }
        }
    });
    (accumulators, owners)
}

impl Translator<'_> {
    pub(super) fn translate(&mut self, stmt: &Stmt) {
        let wave = Group::Run(self.kernel.wave);
        let effect = match *stmt {
            Stmt::Let { var, value } => return self.bind(var, value),
            Stmt::For { var, start, end, step, ref body, .. } => return self.repeat(var, [start, end, step], body),
            Stmt::If { condition, ref then, ref otherwise } => {
                let condition = self.input(condition);
                return self.branch(|this| this.read(condition), then, |this| this.body(otherwise));
            }
            Stmt::Elect(ref body) => return self.elect(body),
            Stmt::Roles(ref roles) => return self.roles(roles),
            Stmt::LoadLanes { .. }
            | Stmt::StoreLanes { .. }
            | Stmt::StorePastCaches { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Tiles(_) => {
                unreachable!("the verifier keeps this statement out of a GPU's thread form")
            }
            Stmt::Assign { to, op, ref args } => return self.assign(to, op, args),
            Stmt::PrefetchMap(_) | Stmt::KeepOrder => return,
            Stmt::Sync(ref op) => return self.sync(op),

            Stmt::Load { ref to, from, mask, .. } => {
                let size = self.kernel.regs[to[0].reg].ty.bytes() as usize;
                Effect::Load { to: self.outputs(to), size, from: self.place(from), mask: self.input(mask) }
            }
            Stmt::Store { ref values, to, mask, .. } => {
                let size = self.kernel.type_of(values[0]).bytes() as usize;
                Effect::Store { values: self.values(values), size, to: self.place(to), mask: self.input(mask) }
            }
            Stmt::AtomicAdd { value, to, mask } => {
                let scalar = self.kernel.type_of(value).scalar;
                Effect::AtomicAdd { scalar, value: self.value(value), to: self.place(to), mask: self.input(mask) }
            }
            Stmt::CopyAsync { from, to, bytes, mask } => {
                let (from, to) = (self.place(from), self.place(to));
                Effect::CopyAsync { from, to, bytes: bytes as usize, mask: self.input(mask) }
            }
            Stmt::TensorLoad { map, ref origin, to, barrier, multicast } => {
                let (origin, to, barrier) = (self.inputs(origin), self.place(to), self.place(barrier));
                Effect::TensorLoad { map, origin, to, barrier, multicast }
            }
            Stmt::TensorStore { map, ref origin, from, adds } => {
                Effect::TensorStore { map, origin: self.inputs(origin), from: self.place(from), adds }
            }
            Stmt::Shuffle { to, value, lane } => {
                let (to, value, lane) = (self.lend(to), self.value(value), self.input(lane));
                Effect::Meet(wave, Collective::Shuffle { to, value, lane })
            }
            Stmt::LoadMatrices { ref to, row, transposed } => {
                Effect::Meet(wave, Collective::LoadMatrices { to: self.outputs(to), row: self.place(row), transposed })
            }
            Stmt::LoadTransposed { ref to, piece, element } => {
                let (to, piece) = (self.outputs(to), self.place(piece));
                Effect::Meet(wave, Collective::LoadTransposed { to, piece, element: element as usize })
            }
            Stmt::CopyWave { from, to, mask } => {
                let (from, to) = (self.place(from), self.place(to));
                Effect::Meet(wave, Collective::CopyWave { from, to, mask: self.input(mask) })
            }
            Stmt::StoreMatrices { ref values, row, transposed } => {
                let (values, row) = (self.values(values), self.place(row));
                Effect::Meet(wave, Collective::StoreMatrices { values, row, transposed })
            }
            Stmt::Mma { atom, ref acc, ref a, ref b, overwrites } => self.multiply(atom, acc, [a, b], overwrites),
        };
        self.defer(effect);
    }

    fn multiply(&mut self, atom: usize, acc: &[Slot], inputs: [&MmaInput; 2], overwrites: bool) -> Effect {
        let row = &self.kernel.atoms[atom];
        let sets = kept(acc, inputs).into_iter().filter(|_| row.is_async());
        let kept: Vec<_> = sets.filter_map(|set| self.accumulators.iter().position(|known| *known == set)).collect();
        // Its own registers may be in flight, but not other sets that share one with them.
        self.touched.extend(&kept);
        let factors = inputs.map(|input| match input {
            MmaInput::Regs(operands) => Factor::Regs(self.values(operands)),
            MmaInput::Shared(descriptor) => Factor::Shared(self.place(descriptor.start), *descriptor),
        });
        let acc = self.outputs(acc);
        self.touched.clear();
        let multiply = Multiply { atom, acc, kept, factors, overwrites };
        Effect::Meet(Group::Run(row.threads), Collective::Multiply(multiply))
    }

    fn sync(&mut self, op: &SyncOp) {
        if let SyncOp::MmaFence { .. } | SyncOp::Commit(Queue::Mma) | SyncOp::WaitGroups { queue: Queue::Mma, .. } = op
        {
            self.converge();
            self.touched.clear();
        }
        let meet = |group| Effect::Meet(group, Collective::Synchronize);
        let effect = match *op {
            SyncOp::Barrier => meet(Group::Block),
            SyncOp::NamedBarrier { id, threads } => meet(Group::Named { id: self.input(id), threads }),
            SyncOp::PassBarrier { id, threads } => Effect::Pass(Group::Named { id: self.input(id), threads }),
            SyncOp::WaveBarrier => meet(Group::Run(self.kernel.wave)),
            SyncOp::ClusterBarrier => meet(Group::Cluster),
            SyncOp::InitBarrier { at, count } => Effect::InitBarrier { at: self.place(at), count },
            SyncOp::FenceBarrierInit => Effect::FenceBarrierInit,
            SyncOp::Arrive { at, peer } => {
                Effect::Arrive { at: self.place(at), peer: peer.map(|peer| self.input(peer)), expect: 0 }
            }
            SyncOp::ArriveExpect { at, bytes } => Effect::Arrive { at: self.place(at), peer: None, expect: bytes },
            SyncOp::ArriveAfterCopies { at } => Effect::ArriveAfterCopies(self.place(at)),
            SyncOp::Wait { at, parity } => Effect::Wait { at: self.place(at), parity: self.input(parity) },
            SyncOp::Commit(queue) => Effect::Commit(queue),
            SyncOp::WaitGroups { queue, pending, ref regs } => {
                Effect::WaitGroups { queue, pending: pending as usize, accumulators: self.accumulators_within(regs) }
            }
            SyncOp::MmaFence { ref regs } => Effect::MmaFence(self.accumulators_within(regs)),
            SyncOp::ProxyFence => Effect::ProxyFence,
            SyncOp::AwaitPreviousLaunch => Effect::AwaitPreviousLaunch,
            SyncOp::AllowNextLaunch => return,
        };
        self.defer(effect);
    }

    /// Requires the whole sub-group to be at this statement.
    pub(super) fn converge(&mut self) {
        self.defer(Effect::Meet(Group::Run(self.kernel.wave), Collective::Converge));
    }

    fn accumulators_within(&self, regs: &[Slot]) -> Vec<AccumulatorId> {
        let regs: HashSet<_> = regs.iter().collect();
        (0..self.accumulators.len())
            .filter(|id| self.accumulators[*id].iter().all(|slot| regs.contains(slot)))
            .collect()
    }

    fn announce_use(&mut self, slot: Slot) {
        for id in self.accumulators_of.get(&slot).cloned().unwrap_or_default() {
            if self.touched.insert(id) {
                self.defer(Effect::Touch(id));
            }
        }
    }

    /// Prepares for code that uses these operands, by carrying out the deferred sites if they use one too.
    pub(super) fn make_ready(&mut self, operands: &[Operand]) {
        for operand in operands {
            if let Operand::Slot(slot) = operand {
                self.announce_use(*slot);
                if self.deferred.contains(slot) {
                    self.flush();
                }
            }
        }
    }

    /// The word of a slot that the next site uses.
    fn lend(&mut self, slot: Slot) -> Word {
        self.announce_use(slot);
        self.deferred.insert(slot);
        self.word(slot)
    }

    fn outputs(&mut self, slots: &[Slot]) -> Vec<Word> {
        slots.iter().map(|slot| self.lend(*slot)).collect()
    }

    fn value(&mut self, operand: Operand) -> Input {
        match operand {
            Operand::Slot(slot) => self.lend(slot).into(),
            Operand::Const(_, bits) => Input { word: fixed::ZERO, plus: bits as i64 },
            Operand::Expr(_, expr) => self.input(expr),
            Operand::Param(_, param) => (fixed::PARAMS + param).into(),
        }
    }

    fn values(&mut self, operands: &[Operand]) -> Vec<Input> {
        operands.iter().map(|operand| self.value(*operand)).collect()
    }

    fn inputs(&mut self, exprs: &[Expr]) -> Vec<Input> {
        exprs.iter().map(|expr| self.input(*expr)).collect()
    }

    fn place(&mut self, address: Address) -> Place {
        Place { buffer: address.buffer, offset: self.input(address.offset) }
    }
}
