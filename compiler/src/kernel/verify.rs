//! Checks a kernel in thread form. What it accepts, the emitters and the simulator may assume:
//!
//! - **Types.** Each operation has the operands that [`Op`] documents. Vectors occur only on a CPU, and `Bool` never
//!   reaches memory. Arguments are used as what they are: pointers, integers, scalars or tensor maps.
//! - **Scopes.** Each slot lies in its register, and each integer is bound where it is used.
//! - **Accesses.** On a GPU, a load or store moves a power of two of up to 16 bytes, aligned to its size. Each address
//!   is in the kind of memory that its statement needs.
//! - **Fragments.** A matrix instruction has the registers or descriptors that its atom takes.
//! - **Roles.** They are whole sub-groups, follow each other from 0, cover the work-group and do not nest. No barrier
//!   of the whole work-group is inside one, and nothing that a whole sub-group must reach is inside an `Elect`.
//! - **Target.** It has each optional statement that is used, and the threads, cluster and shared memory asked for.
//! - **Buffers.** Those in shared memory are aligned.
//!
//! Bounds, alignment of run-time addresses and races are the simulator's to find.

use super::{
    Address, Buffer, Expr, Kernel, MmaInput, Node, Op, Operand, ParamId, Printer, Queue, Role, ScalarType, Slot, Stmt,
    SyncOp, TileOp, Type, VarId,
};
use crate::target::{Backend, DotInstruction, Family, Fragment, MmaAtom, Target};
use crate::verdict::{Check, require};
use einsmith_runtime::Element;
use einsmith_runtime::manifest::Arg;
use itertools::Itertools;
use miette::Diagnostic;
use std::collections::HashMap;
use thiserror::Error;

/// A kernel that breaks a rule of the IR, which is a fault of the pass that wrote it.
#[derive(Clone, Debug, Error, Diagnostic)]
#[error("kernel `{kernel}` is malformed: {problem}")]
#[diagnostic(code(kernel::malformed), help("this is a fault in einsmith; another schedule may avoid it"))]
pub struct VerifyError {
    kernel: String,
    problem: String,
}

impl VerifyError {
    pub(crate) fn new(kernel: &str, problem: String) -> VerifyError {
        VerifyError { kernel: kernel.to_owned(), problem }
    }
}

/// Checks that `kernel` is well formed for `target`.
pub fn verify(kernel: &Kernel, target: &Target) -> Result<(), VerifyError> {
    let bound = vec![false; kernel.vars.len()];
    let mut verifier = Verifier { kernel, target, bound, uses: HashMap::new() };
    let checked = verifier.resources().and_then(|()| verifier.body(&kernel.body, Scope::Block));
    checked.map_err(|problem| VerifyError::new(&kernel.name, problem))
}

/// The threads that can reach a statement together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Thread,
    Role,
    Block,
}

struct Verifier<'k> {
    kernel: &'k Kernel,
    target: &'k Target,
    bound: Vec<bool>,
    /// The integers that each expression seen so far uses.
    uses: HashMap<Expr, Vec<VarId>>,
}

impl Verifier<'_> {
    fn is_host(&self) -> bool {
        self.target.backend == Backend::Host
    }

    fn resources(&self) -> Check {
        let (kernel, limits) = (self.kernel, self.target.limits);
        require!((1..=limits.threads_per_block).contains(&kernel.threads), "it has {} threads", kernel.threads);
        require!(kernel.wave == self.target.wave, "its sub-groups have {} threads", kernel.wave);
        require!((1..=limits.cluster).contains(&kernel.cluster), "its cluster has {} work-groups", kernel.cluster);
        for reg in &kernel.regs {
            require!(reg.ty.lanes == 1 || self.is_host(), "register `{}` holds vectors", reg.name);
        }
        let bytes = kernel.shared_bytes();
        require!(bytes <= limits.shared_per_block || self.is_host(), "it has {bytes} bytes of shared memory");
        for buffer in &kernel.shared {
            require!(buffer.offset.is_multiple_of(buffer.align), "buffer `{}` is not aligned", buffer.name);
        }
        Ok(())
    }

    fn body(&mut self, body: &[Stmt], scope: Scope) -> Check {
        for stmt in body {
            self.statement(stmt, scope)
                .map_err(|problem| format!("{problem}, in `{}`", Printer::new(self.kernel).statement(stmt)))?;
            match stmt {
                Stmt::Let { var, .. } => self.bound[*var] = true,
                Stmt::For { var, body, .. } => {
                    self.bound[*var] = true;
                    self.body(body, scope)?;
                    self.bound[*var] = false;
                }
                Stmt::Elect(body) => self.body(body, Scope::Thread)?,
                Stmt::Roles(roles) => roles.iter().try_for_each(|role| self.body(&role.body, Scope::Role))?,
                _ => stmt.bodies().into_iter().try_for_each(|inner| self.body(inner, scope))?,
            }
        }
        for stmt in body {
            if let Stmt::Let { var, .. } = stmt {
                self.bound[*var] = false;
            }
        }
        Ok(())
    }

    fn statement(&mut self, stmt: &Stmt, scope: Scope) -> Check {
        require!(self.is_supported(stmt), "{} lacks this statement", self.target.name);
        require!(scope >= needed_scope(stmt), "not all the threads that it needs can reach it");
        match stmt {
            Stmt::Let { var, value } => {
                let ty = self.operand(*value)?;
                require!(!ty.scalar.is_float() && ty.lanes == 1, "{ty} is no integer");
                require!(!self.bound[*var], "the name is already bound");
            }
            Stmt::For { start, end, step, .. } => {
                self.exprs(&[*start, *end, *step])?;
                require!(self.kernel.exprs.range(*step).max > 0, "the step is not positive");
            }
            Stmt::If { condition, .. } => self.exprs(&[*condition])?,
            Stmt::Elect(_) => {}
            Stmt::Roles(roles) => self.roles(roles)?,
            Stmt::Assign { to, op, args } => {
                let (to, args) = (self.slot(*to)?, self.operands(args)?);
                require!(is_well_typed(*op, to, &args), "operands ({}) cannot give {to}", args.iter().format(", "));
            }
            Stmt::Load { to, from, align, mask, .. } => self.access(&self.slots(to)?, *from, *align, *mask)?,
            Stmt::Store { values, to, align, mask } => {
                let types = self.operands(values)?;
                self.access(&types, *to, *align, *mask)?;
            }
            Stmt::LoadLanes { to, from, count } => self.access(&[self.slot(*to)?], *from, 1, *count)?,
            Stmt::StoreLanes { value, to, count } => {
                let ty = self.operand(*value)?;
                self.access(&[ty], *to, 1, *count)?;
            }
            Stmt::StorePastCaches { value, to } => {
                self.operand(*value)?;
                self.global(*to)?;
            }
            Stmt::Prefetch { at, .. } => self.exprs(&[at.offset])?,
            Stmt::AtomicAdd { value, to, mask } => {
                let ty = self.operand(*value)?;
                require!(ty.lanes == 1 && ty.bytes() >= 4, "there is no atomic sum of {ty}");
                self.global(*to)?;
                self.exprs(&[*mask])?;
            }
            Stmt::Shuffle { to, value, lane } => {
                words(&[self.slot(*to)?, self.operand(*value)?])?;
                self.exprs(&[*lane])?;
            }
            Stmt::Mma { atom, acc, a, b, overwrites } => {
                let atom = &self.kernel.atoms[*atom];
                require!(atom.is_async() || !overwrites, "this atom always adds to its accumulators");
                require!(self.target.has(atom) || atom.threads == 1, "{} lacks this atom", self.target.name);
                require!(scope > Scope::Thread || atom.threads == 1, "one thread cannot issue it");
                fragment(&atom.acc, &self.slots(acc)?)?;
                self.input(&atom.a, a)?;
                self.input(&atom.b, b)?;
            }
            Stmt::LoadMatrices { to, row, .. } => self.matrices(&self.slots(to)?, *row)?,
            Stmt::StoreMatrices { values, row, .. } => {
                let types = self.operands(values)?;
                self.matrices(&types, *row)?;
            }
            Stmt::CopyAsync { from, to, bytes, mask } => {
                require!(matches!(bytes, 4 | 8 | 16), "there is no copy of {bytes} bytes");
                self.global(*from)?;
                self.shared(*to)?;
                self.exprs(&[*mask])?;
            }
            Stmt::CopyWave { from, to, mask } => {
                self.global(*from)?;
                self.shared(*to)?;
                self.exprs(&[*mask])?;
            }
            Stmt::LoadTransposed { to, piece, element } => {
                require!(to.len() == 2 && matches!(element, 1 | 2), "there is no such transposing load");
                words(&self.slots(to)?)?;
                self.shared(*piece)?;
            }
            Stmt::KeepOrder => {}
            Stmt::TensorLoad { map, origin, to, barrier, .. } => {
                self.tensor_copy(*map, origin, *to)?;
                self.shared(*barrier)?;
            }
            Stmt::TensorStore { map, origin, from, .. } => self.tensor_copy(*map, origin, *from)?,
            Stmt::PrefetchMap(map) => {
                require!(matches!(self.kernel.params[*map].arg, Arg::TensorMap(_)), "the argument is no tensor map");
            }
            Stmt::Sync(op) => self.sync(op)?,
            Stmt::Tiles(op) => self.tiles(*op)?,
        }
        Ok(())
    }

    fn is_supported(&self, stmt: &Stmt) -> bool {
        use SyncOp::*;
        let features = self.target.features;
        match stmt {
            Stmt::Elect(_) => features.roles,
            Stmt::Roles(roles) => {
                features.roles && (features.role_registers || roles.iter().all(|role| role.registers.is_none()))
            }
            Stmt::Assign { op: Op::Exp2 | Op::Reciprocal, .. } => features.exp2,
            Stmt::Assign { op: Op::Pair(..) | Op::AndXor, .. } => features.half_pairs,
            Stmt::Assign { op: Op::PickBytes, .. } => features.picks_bytes,
            Stmt::Assign { op: Op::WidenE4m3, .. } => features.widens_e4m3,
            Stmt::LoadLanes { .. } | Stmt::StoreLanes { .. } | Stmt::StorePastCaches { .. } | Stmt::Prefetch { .. } => {
                self.is_host()
            }
            Stmt::Assign { op: Op::Dot(operands), .. } => self.has_dot(Family::Dot, *operands),
            Stmt::Tiles(TileOp::Multiply { operands, .. }) => self.has_dot(Family::Amx, *operands),
            Stmt::Tiles(_) => self.target.level().is_some_and(|it| it.dots.iter().any(DotInstruction::takes_tiles)),
            Stmt::Shuffle { .. } => !self.is_host(),
            Stmt::LoadMatrices { .. } => features.matrix_load,
            Stmt::StoreMatrices { .. } => features.matrix_store,
            Stmt::CopyAsync { .. } => features.async_copy,
            Stmt::CopyWave { .. } => features.wave_copy,
            Stmt::LoadTransposed { .. } => features.transposing_load,
            Stmt::KeepOrder => features.keeps_order,
            Stmt::TensorLoad { .. } | Stmt::TensorStore { .. } | Stmt::PrefetchMap(_) => features.tma,
            Stmt::Sync(op) => match op {
                Barrier | WaveBarrier => true,
                ClusterBarrier | Arrive { peer: Some(_), .. } => self.target.limits.cluster > 1,
                NamedBarrier { .. }
                | PassBarrier { .. }
                | InitBarrier { .. }
                | FenceBarrierInit
                | Arrive { .. }
                | Wait { .. } => features.roles,
                ArriveAfterCopies { .. } => features.roles && features.async_copy,
                Commit(Queue::Copies) => features.async_copy,
                WaitGroups { queue: Queue::Copies, .. } => features.async_copy || features.wave_copy,
                Commit(Queue::Mma) | WaitGroups { queue: Queue::Mma, .. } | MmaFence { .. } => {
                    self.target.mma.iter().any(MmaAtom::is_async)
                }
                Commit(Queue::TensorStores) | WaitGroups { .. } | ArriveExpect { .. } | ProxyFence => features.tma,
                AwaitPreviousLaunch | AllowNextLaunch => features.overlapped_launch,
            },
            _ => true,
        }
    }

    fn has_dot(&self, family: Family, operands: [Element; 2]) -> bool {
        self.target.level().is_some_and(|level| level.dot(family, operands).is_some())
    }

    fn tiles(&mut self, op: TileOp) -> Check {
        let tiles = match op {
            TileOp::Acquire | TileOp::Release => Vec::new(),
            TileOp::Zero { tile } => vec![tile],
            TileOp::Load { tile, from: at, .. } | TileOp::Store { tile, to: at, .. } => {
                self.shared(at).map(|()| vec![tile])?
            }
            TileOp::Multiply { sums, a, b, .. } => vec![sums, a, b],
        };
        require!(tiles.iter().all(|tile| *tile < DotInstruction::TILES), "there is no such tile register");
        require!(tiles.iter().all_unique(), "a product takes three different tile registers");
        Ok(())
    }

    fn sync(&mut self, op: &SyncOp) -> Check {
        use SyncOp::*;
        match op {
            NamedBarrier { id, threads } | PassBarrier { id, threads } => {
                let fits = *threads <= self.kernel.threads && threads.is_multiple_of(self.kernel.wave);
                require!(fits, "a named barrier takes whole sub-groups of the work-group");
                self.exprs(&[*id])
            }
            InitBarrier { at, count } => {
                require!((1..1 << 20).contains(count), "the count is out of range");
                self.shared(*at)
            }
            Arrive { at, peer } => self.shared(*at).and_then(|()| self.exprs(peer.as_slice())),
            ArriveExpect { at, bytes } => {
                require!(*bytes < 1 << 20, "too many bytes are expected");
                self.shared(*at)
            }
            ArriveAfterCopies { at } => self.shared(*at),
            Wait { at, parity } => self.shared(*at).and_then(|()| self.exprs(&[*parity])),
            WaitGroups { regs, .. } | MmaFence { regs } => self.slots(regs).map(drop),
            Barrier | WaveBarrier | ClusterBarrier | FenceBarrierInit | Commit(_) | ProxyFence => Ok(()),
            AwaitPreviousLaunch | AllowNextLaunch => Ok(()),
        }
    }

    fn roles(&self, roles: &[Role]) -> Check {
        let mut next = 0;
        for Role { name, threads, registers, .. } in roles {
            require!(threads.start == next && !threads.is_empty(), "role `{name}` does not follow on");
            require!(threads.end.is_multiple_of(self.kernel.wave), "role `{name}` ends inside a sub-group");
            let most = self.target.limits.registers_per_thread.next_multiple_of(8);
            require!(registers.is_none_or(|count| count <= most), "role `{name}` has too many registers");
            next = threads.end;
        }
        require!(next == self.kernel.threads, "the roles have {next} of {} threads", self.kernel.threads);
        Ok(())
    }

    fn access(&mut self, types: &[Type], address: Address, align: u32, mask: Expr) -> Check {
        require!(!types.is_empty() && types.iter().all_equal(), "the values are not of one type");
        require!(types[0].scalar != ScalarType::Bool, "a condition cannot be in memory");
        require!(align.is_power_of_two(), "an alignment of {align} is no power of two");
        let bytes = types[0].bytes() * types.len() as u32;
        require!(self.is_host() || (bytes == align && bytes <= 16), "there is no access of {bytes} bytes at {align}");
        self.exprs(&[mask])?;
        if matches!(address.buffer, Buffer::Global(_)) { self.global(address) } else { self.shared(address) }
    }

    fn matrices(&mut self, types: &[Type], row: Address) -> Check {
        require!(matches!(types.len(), 1 | 2 | 4), "there is no access of {} matrices", types.len());
        words(types)?;
        self.shared(row)
    }

    fn input(&mut self, wanted: &Fragment, input: &MmaInput) -> Check {
        match input {
            MmaInput::Regs(operands) => fragment(wanted, &self.operands(operands)?),
            MmaInput::Shared(descriptor) => {
                require!(wanted.is_shared(), "the atom takes this operand in registers");
                require!(!descriptor.transposed || wanted.element.bytes() == 2, "only 16-bit types can be transposed");
                self.shared(descriptor.start)
            }
        }
    }

    fn tensor_copy(&mut self, map: ParamId, origin: &[Expr], staging: Address) -> Check {
        let Arg::TensorMap(spec) = &self.kernel.params[map].arg else {
            return Err("the argument is no tensor map".to_owned());
        };
        let ranks = [origin.len(), spec.extents.len(), spec.sides.len(), spec.strides.len() + 1];
        require!(ranks.iter().all_equal() && origin.len() <= 5, "the origin and the map disagree on the rank");
        self.exprs(origin)?;
        self.shared(staging)
    }

    fn global(&mut self, address: Address) -> Check {
        let is_pointer = |param: ParamId| matches!(self.kernel.params[param].arg, Arg::Pointer(_));
        require!(matches!(address.buffer, Buffer::Global(param) if is_pointer(param)), "it needs a global address");
        self.exprs(&[address.offset])
    }

    fn shared(&mut self, address: Address) -> Check {
        require!(matches!(address.buffer, Buffer::Shared(_)), "it needs an address in shared memory");
        self.exprs(&[address.offset])
    }

    fn slot(&self, slot: Slot) -> Result<Type, String> {
        let reg = &self.kernel.regs[slot.reg];
        require!(slot.index < reg.len, "register `{}` has {} values", reg.name, reg.len);
        Ok(reg.ty)
    }

    fn slots(&self, slots: &[Slot]) -> Result<Vec<Type>, String> {
        slots.iter().map(|slot| self.slot(*slot)).collect()
    }

    fn operand(&mut self, operand: Operand) -> Result<Type, String> {
        match operand {
            Operand::Slot(slot) => return self.slot(slot),
            Operand::Const(ty, _) => {
                require!(ty.lanes == 1 || self.is_host(), "a constant is a vector");
            }
            Operand::Expr(scalar, expr) => {
                require!(!scalar.is_float(), "an integer expression is used as a float");
                self.exprs(&[expr])?;
            }
            Operand::Param(_, param) => {
                let arg = &self.kernel.params[param].arg;
                let is_address = self.is_host() && matches!(arg, Arg::Pointer(_));
                require!(is_address || matches!(arg, Arg::Scalar(..)), "the argument is no scalar");
            }
        }
        Ok(self.kernel.type_of(operand))
    }

    fn operands(&mut self, operands: &[Operand]) -> Result<Vec<Type>, String> {
        operands.iter().map(|operand| self.operand(*operand)).collect()
    }

    fn exprs(&mut self, exprs: &[Expr]) -> Check {
        for expr in exprs {
            self.learn_uses(*expr)?;
            let unbound = self.uses[expr].iter().find(|var| !self.bound[**var]);
            unbound.map_or(Ok(()), |var| Err(format!("`{}` is not bound here", self.kernel.vars[*var])))?;
        }
        Ok(())
    }

    fn learn_uses(&mut self, expr: Expr) -> Check {
        if self.uses.contains_key(&expr) {
            return Ok(());
        }
        let mut uses = Vec::new();
        match *self.kernel.exprs.node(expr) {
            Node::Var(var) => uses.push(var),
            Node::Param(param) => {
                require!(matches!(self.kernel.params[param].arg, Arg::Int(_)), "an argument is no integer");
            }
            _ => {}
        }
        for operand in self.kernel.exprs.operands(expr) {
            self.learn_uses(operand)?;
            uses.extend(&self.uses[&operand]);
        }
        uses.sort_unstable();
        uses.dedup();
        self.uses.insert(expr, uses);
        Ok(())
    }
}

fn needed_scope(stmt: &Stmt) -> Scope {
    match stmt {
        Stmt::Roles(_) | Stmt::Sync(SyncOp::Barrier | SyncOp::ClusterBarrier) => Scope::Block,
        Stmt::Elect(_) | Stmt::Shuffle { .. } | Stmt::LoadMatrices { .. } | Stmt::StoreMatrices { .. } => Scope::Role,
        Stmt::Sync(SyncOp::NamedBarrier { .. } | SyncOp::WaveBarrier | SyncOp::MmaFence { .. }) => Scope::Role,
        _ => Scope::Thread,
    }
}

fn words(types: &[Type]) -> Check {
    require!(types.iter().all(|ty| *ty == ScalarType::I32.into()), "it moves only i32 values");
    Ok(())
}

fn fragment(wanted: &Fragment, types: &[Type]) -> Check {
    let scalar = match wanted.element {
        Element::F32 => ScalarType::F32,
        Element::F64 => ScalarType::F64,
        _ => ScalarType::I32,
    };
    let len = wanted.layout.size(crate::layout::Dim::Reg) * wanted.element.bytes() / scalar.bytes();
    let ty = Type::from(scalar);
    require!(types.len() == len as usize && types.iter().all(|given| *given == ty), "a fragment is {len} of {ty}");
    Ok(())
}

fn is_well_typed(op: Op, to: Type, args: &[Type]) -> bool {
    use ScalarType::{Bool, F32, I16, I32};
    let like = |scalar| Type { scalar, lanes: to.lanes };
    let alike = |count: usize| args.len() == count && args.iter().all(|arg| *arg == to);
    let is_integer = |ty: Type| !ty.scalar.is_float() && ty.scalar != Bool;
    let (float, number) = (to.scalar.is_float(), to.scalar != Bool);
    match (op, args) {
        (Op::Move | Op::Pin, _) => alike(1),
        (Op::Add | Op::Sub | Op::Mul | Op::Min | Op::Max, _) => number && alike(2),
        (Op::MulAdd, _) => number && alike(3),
        (Op::Div, _) => float && alike(2),
        (Op::DivUnsigned, _) => is_integer(to) && alike(2),
        (Op::Neg | Op::Abs, _) => number && alike(1),
        (Op::MinUnsigned | Op::MaxUnsigned | Op::Shl | Op::Shr | Op::ShrUnsigned, _) => is_integer(to) && alike(2),
        (Op::And | Op::Or | Op::Xor, _) => !float && alike(2),
        (Op::Compare(_), [a, b]) => a == b && to == Type { scalar: Bool, lanes: a.lanes },
        (Op::Select, [condition, a, b]) => [like(Bool), Bool.into()].contains(condition) && *a == to && *b == to,
        (Op::Sqrt | Op::Floor | Op::RoundEven, _) => float && alike(1),
        (Op::Exp2 | Op::Reciprocal, _) => to.scalar == F32 && alike(1),
        (Op::Convert | Op::ConvertUnsigned, [from]) => number && from.lanes == to.lanes,
        (Op::Bitcast, [from]) => number && from.scalar != Bool && from.bytes() == to.bytes(),
        (Op::Widen(_), _) => to.scalar == F32 && args == [like(I16)],
        (Op::Narrow(_), _) => {
            matches!((to.scalar, args.len()), (I16, 1) | (I32, 2)) && args.iter().all(|arg| *arg == like(F32))
        }
        (Op::Pair(..), _) => to == I32.into() && alike(2),
        (Op::AndXor | Op::PickBytes, _) => to == I32.into() && alike(3),
        (Op::WidenE4m3, _) => to == I32.into() && args == [I16.into()],
        (Op::Pack, _) => {
            let bytes: u32 = args.iter().map(|arg| arg.bytes()).sum();
            is_integer(to) && args.iter().all(|arg| is_integer(*arg)) && bytes == to.bytes()
        }
        (Op::Extract(part), [from]) => is_integer(to) && is_integer(*from) && (part + 1) * to.bytes() <= from.bytes(),
        (Op::Join, _) => to.lanes > 1 && args == vec![Type::from(to.scalar); to.lanes as usize],
        (Op::Lane(lane), _) => matches!(args, [from] if from.lanes > lane.max(1) && to == from.scalar.into()),
        (Op::Permute(_), _) => to.lanes > 1 && alike(2),
        (Op::Dot([a, _]), _) => {
            to.scalar == if a == Element::BF16 { F32 } else { I32 } && args == [to, like(I32), like(I32)]
        }
        (Op::Splat, _) => args == [to.scalar.into()],
        (Op::Compare(_) | Op::Select | Op::Convert | Op::ConvertUnsigned | Op::Bitcast | Op::Extract(_), _) => false,
    }
}
