//! Writes a kernel's statements: control flow here, and the rest by asking the other modules and the dialect.

mod access;
mod registers;
mod truth;

use super::integers::Integers;
use super::ir::{Ir, Value, built, lanes};
use super::polling::{self, Laps};
use super::{Dialect, LlvmError, operations};
use crate::kernel::{Buffer, Expr, Kernel, MmaInput, Operand, Role, ScalarType, Slot, Stmt, VarId};
use crate::target::{Argument, Spelling};
use einsmith_runtime::Element;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use registers::Registers;
use std::collections::HashSet;
use truth::is_truth;

type Written<T = ()> = Result<T, LlvmError>;

/// The state of writing one kernel.
pub struct Walker<'a, 'c> {
    pub ir: &'a Ir<'c>,
    pub kernel: &'a Kernel,
    pub dialect: &'a dyn Dialect,
    pub integers: Integers<'a, 'c>,
    /// The global buffers that the kernel both writes and reads.
    pub reread: HashSet<Buffer>,
    /// Whether it has a [`Stmt::CopyWave`].
    pub copies_by_waves: bool,
    registers: Registers<'c>,
}

impl<'a, 'c> Walker<'a, 'c> {
    /// Adds `kernel` to the module.
    pub fn write(ir: &'a Ir<'c>, kernel: &'a Kernel, dialect: &'a dyn Dialect) -> Written {
        let entry = dialect.enter(ir, kernel);
        let registers = Registers::new(ir, kernel);
        let integers = Integers::new(ir, kernel, dialect, entry);
        let (reread, mut copies_by_waves) = (access::reread(kernel), false);
        Stmt::walk(&kernel.body, &mut |stmt| copies_by_waves |= matches!(stmt, Stmt::CopyWave { .. }));
        let mut walker = Walker { ir, kernel, dialect, integers, reread, copies_by_waves, registers };
        walker.statements(&kernel.body)?;
        dialect.leave(&walker);
        built(ir.builder.build_return(None));
        Ok(())
    }

    /// The current value of an operand.
    pub fn operand(&mut self, operand: Operand) -> Value<'c> {
        let ir = self.ir;
        match operand {
            Operand::Slot(slot) if is_truth(self.kernel.regs[slot.reg].ty) => {
                ir.compare(IntPredicate::NE, self.held(slot), ir.int(0))
            }
            Operand::Slot(slot) => self.held(slot),
            Operand::Const(ty, bits) => ir.constant(ir.ty(ty), bits),
            Operand::Expr(scalar, expr) => self.integers.value(expr, scalar),
            Operand::Param(scalar, param) if self.integers.entry.params[param].is_pointer_value() => {
                ir.cast(Opcode::PtrToInt, self.integers.entry.params[param], ir.ty(scalar))
            }
            Operand::Param(scalar, param) => {
                let bits = if scalar.is_float() { ScalarType::integer(scalar.bytes()) } else { scalar };
                ir.bitcast(ir.resize(self.integers.entry.params[param], ir.ty(bits), false), ir.ty(scalar))
            }
        }
    }

    /// The current values of operands or slots.
    pub fn operands(&mut self, operands: &[impl Into<Operand> + Copy]) -> Vec<Value<'c>> {
        operands.iter().map(|&operand| self.operand(operand.into())).collect()
    }

    /// Gives each slot its value.
    pub fn assign(&mut self, slots: &[Slot], values: impl IntoIterator<Item = Value<'c>>) {
        for (&slot, value) in slots.iter().zip(values) {
            let (ir, ty) = (self.ir, self.kernel.regs[slot.reg].ty);
            self.registers.write(
                ir,
                slot,
                if is_truth(ty) { ir.resize(value, ir.ty(truth::WORD), false) } else { value },
            );
        }
    }

    /// What the register of `slot` holds, which for a `Bool` is a word.
    pub fn held(&self, slot: Slot) -> Value<'c> {
        self.registers.read(self.ir, slot)
    }

    fn statements(&mut self, body: &[Stmt]) -> Written {
        if access::is_crowded(body) && self.dialect.predication().is_none() {
            return body.chunk_by(access::share_a_mask).try_for_each(|run| self.run_in_place(run));
        }
        let (before, deposit) = body.split_at(access::deposit(body).unwrap_or(body.len()));
        before.chunk_by(access::share_a_mask).try_for_each(|run| self.run(run))?;
        if !deposit.is_empty() {
            let mut sums = Vec::new();
            Stmt::walk(before, &mut |stmt| match *stmt {
                Stmt::Assign { to, .. } if self.registers.is_variable(to) && !sums.contains(&to) => sums.push(to),
                _ => {}
            });
            self.dialect.keep_order(self, &sums);
        }
        deposit.chunk_by(access::share_a_mask).try_for_each(|run| self.run(run))
    }

    /// As [`Walker::run`], and keeps the code generator from sinking an operation down to its use.
    fn run_in_place(&mut self, run: &[Stmt]) -> Written {
        self.run(run)?;
        if let Stmt::Assign { to, .. } = run[0] {
            self.ir.call_intrinsic("llvm.fake.use", &[], &[self.held(to)]);
        }
        Ok(())
    }

    /// Writes one statement, or several accesses under one mask.
    fn run(&mut self, run: &[Stmt]) -> Written {
        match run[0] {
            Stmt::Let { var, value: Operand::Expr(scalar, expr) } => self.integers.alias(var, scalar, expr),
            Stmt::Let { var, value } => {
                let value = self.operand(value);
                self.integers.bind(var, value, &[]);
            }
            Stmt::For { var, start, end, step, unroll, ref body } => {
                self.repeat(var, [start, end, step], unroll, body)?
            }
            Stmt::If { condition, ref then, ref otherwise } => {
                let condition = self.integers.condition(condition);
                self.either(condition, |walker| walker.statements(then), |walker| walker.statements(otherwise))?;
            }
            Stmt::Elect(ref body) => {
                let first = self.dialect.elect(self.ir).unwrap_or_else(|| self.is_first_in_wave());
                self.when(first, |walker| walker.statements(body))?;
            }
            Stmt::Roles(ref roles) => self.roles(roles)?,
            Stmt::KeepOrder => self.dialect.keep_order(self, &[]),
            Stmt::Assign { to, op, ref args } if let Some(value) = truth::compute(self, to, op, args) => {
                self.assign(&[to], [value]);
            }
            Stmt::Assign { to, op, ref args } => {
                let (result, args) = (self.ir.ty(self.kernel.regs[to.reg].ty), self.operands(args));
                let special = self.dialect.operation(self.ir, op, result, &args);
                self.assign(&[to], [special.unwrap_or_else(|| operations::general(self.ir, op, result, &args))]);
            }
            Stmt::Load { mask, .. } | Stmt::Store { mask, .. } | Stmt::AtomicAdd { mask, .. } => {
                access::write(self, run, mask)?;
            }
            Stmt::Mma { atom, ref acc, a: MmaInput::Regs(ref a), b: MmaInput::Regs(ref b), .. }
                if let Spelling::Intrinsic { name, lane, arguments } = &self.kernel.atoms[atom].spelling =>
            {
                let inputs = [a, b].map(|held| self.fragment(held, *lane));
                self.call_matrix_intrinsic(name, arguments, inputs, acc);
            }
            ref other => self.dialect.statement(self, other)?,
        }
        Ok(())
    }

    /// Writes code that runs where `condition` holds. Returns what `then` does.
    pub fn when<T>(&mut self, condition: Value<'c>, then: impl FnOnce(&mut Self) -> Written<T>) -> Written<T> {
        let [after, inside] = ["after", "then"].map(|name| self.ir.block(name));
        self.ir.branch(condition, inside, after);
        self.ir.builder.position_at_end(inside);
        let result = self.scoped(then)?;
        self.ir.jump(after);
        self.ir.builder.position_at_end(after);
        Ok(result)
    }

    fn either(
        &mut self,
        condition: Value<'c>,
        then: impl FnOnce(&mut Self) -> Written,
        otherwise: impl FnOnce(&mut Self) -> Written,
    ) -> Written {
        let [after, second, first] = ["after", "else", "then"].map(|name| self.ir.block(name));
        self.ir.branch(condition, first, second);
        self.ir.builder.position_at_end(first);
        self.scoped(then)?;
        self.ir.jump(after);
        self.ir.builder.position_at_end(second);
        self.scoped(otherwise)?;
        self.ir.jump(after);
        self.ir.builder.position_at_end(after);
        Ok(())
    }

    fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.integers.open(None);
        let result = write(self);
        self.integers.close();
        result
    }

    fn is_first_in_wave(&self) -> Value<'c> {
        let lane = self.ir.by_constant(Opcode::URem, self.integers.entry.thread, self.kernel.wave.into());
        self.ir.compare(IntPredicate::EQ, lane, lane.get_type().const_zero())
    }

    fn roles(&mut self, roles: &[Role]) -> Written {
        let Some((role, later)) = roles.split_first() else { return Ok(()) };
        let play = |walker: &mut Self| {
            if let Some(count) = role.registers {
                walker.dialect.set_registers(walker.ir, walker.kernel, count);
            }
            walker.statements(&role.body)
        };
        if later.is_empty() {
            return self.scoped(play);
        }
        let end = self.ir.int(role.threads.end / self.kernel.wave);
        let belongs = self.ir.compare(IntPredicate::ULT, self.integers.wave(), end);
        self.either(belongs, play, |walker| walker.roles(later))
    }

    /// Writes a loop with its test at the end, behind a first test unless the ranges settle that.
    fn repeat(&mut self, var: VarId, bounds: [Expr; 3], unroll: u32, body: &[Stmt]) -> Written {
        let (ir, exprs) = (self.ir, &self.kernel.exprs);
        let [first, limit, stride] = bounds.map(|bound| exprs.range(bound));
        // The counter passes the end by less than a step, which can take the sign bit of one that starts from 0.
        let beyond = limit.max.saturating_add(stride.max - 1);
        let signed = first.min < 0 || beyond <= i32::MAX.into();
        let most = if signed { i32::MAX.into() } else { i64::from(u32::MAX) };
        let narrow = beyond <= most && bounds.iter().all(|&bound| exprs.width(bound) == ScalarType::I32);
        let [start, end, step] =
            bounds.map(|bound| self.integers.value(bound, if narrow { ScalarType::I32 } else { ScalarType::I64 }));

        let name = &self.kernel.vars[var];
        let [after, head] = [format!("{name}.done"), format!("{name}.loop")].map(|name| ir.block(&name));
        let before = ir.current_block();
        let lap_length = (self.dialect.polls() && self.kernel.unpolled != Some(var))
            .then(|| polling::lap_length(exprs, bounds, body))
            .flatten();
        let entry = lap_length.map_or(head, |_| ir.block("laps"));
        let into = if first.max < limit.min {
            ir.jump(entry)
        } else {
            ir.branch(ir.compare(IntPredicate::SLT, start, end), entry, after)
        };
        let laps = lap_length.map(|length| {
            ir.builder.position_at_end(entry);
            let laps = Laps::open(ir, before, [start, end], length);
            ir.jump(head);
            laps
        });
        let (before, [start, end]) = laps.as_ref().map_or((before, [start, end]), |laps| (entry, laps.bounds));
        ir.builder.position_at_end(head);
        let counter = built(ir.builder.build_phi(start.get_type(), name));
        let mut hoists = !access::is_crowded(body);
        Stmt::walk(body, &mut |stmt| match stmt {
            Stmt::For { .. } => hoists = false,
            Stmt::If { then, otherwise, .. } => hoists &= !access::is_crowded(then) && !access::is_crowded(otherwise),
            _ => {}
        });
        self.integers.open(hoists.then_some(into));
        self.integers.bind(var, counter.as_basic_value(), &[bounds[0], bounds[2]]);
        self.statements(body)?;
        self.integers.close();

        let (now, step) = (counter.as_basic_value().into_int_value(), step.into_int_value());
        let (next, less) = match signed {
            true => (ir.builder.build_int_nsw_add(now, step, ""), IntPredicate::SLT),
            false => (ir.builder.build_int_nuw_add(now, step, ""), IntPredicate::ULT),
        };
        let next = Value::from(built(next));
        counter.add_incoming(&[(&start, before), (&next, ir.current_block())]);
        let exit = laps.as_ref().map_or(after, |_| ir.block("lap.done"));
        ir.unroll(ir.branch(ir.compare(less, next, end), head, exit), unroll);
        if let Some(laps) = laps {
            ir.builder.position_at_end(exit);
            laps.close(ir, next, less, after, || self.dialect.resume(ir, self.kernel));
        }
        ir.builder.position_at_end(after);
        Ok(())
    }

    /// A thread's part of a matrix, as a vector of `lane`.
    fn fragment(&mut self, held: &[Operand], lane: Element) -> Value<'c> {
        let ir = self.ir;
        let bytes: u32 = held.iter().map(|&operand| self.kernel.type_of(operand).bytes()).sum();
        let ty = match lane {
            Element::F16 => ir.context.f16_type().into(),
            Element::BF16 => ir.context.bf16_type().into(),
            Element::F32 => ir.ty(ScalarType::F32),
            Element::F64 => ir.ty(ScalarType::F64),
            integer => ir.ty(ScalarType::integer(integer.bytes())),
        };
        ir.bitcast(ir.vector(&self.operands(held)), lanes(ty, bytes / lane.bytes()))
    }

    fn call_matrix_intrinsic(&mut self, name: &str, arguments: &[Argument], [a, b]: [Value<'c>; 2], acc: &[Slot]) {
        let ir = self.ir;
        self.registers.update_vector(ir, acc, |sums| {
            let value = |argument: &Argument| match *argument {
                Argument::A => a,
                Argument::B => b,
                Argument::Accumulator => sums,
                Argument::Flag(flag) => ir.constant(ir.ty(ScalarType::Bool), flag.into()),
                Argument::Int(value) => ir.int(value),
            };
            ir.call(name, sums.get_type(), &arguments.iter().map(value).collect::<Vec<_>>())
        });
    }
}
