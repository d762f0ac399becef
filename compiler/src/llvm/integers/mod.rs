//! Integer expressions and addresses.
//!
//! Each instruction is written once per scope. One that an innermost loop does not change goes before that loop, and
//! no further: lifted out of the loop over tiles, an epilogue's addresses would hold registers all through the
//! reduction. That is why LLVM's own loop-invariant code motion is not run on GPUs.

mod window;

use super::ir::{Ir, Value, lane_bits};
use super::{Dialect, Entry};
use crate::kernel::{Address, Buffer, Expr, ExprOp, Kernel, Node, ScalarType, VarId};
use crate::range::Range;
use inkwell::IntPredicate;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode, InstructionValue};
use itertools::Itertools;
use std::collections::HashMap;
pub use window::{MaskedAccess, Window};

/// An address, as the register and the immediate of an instruction.
#[derive(Clone, Copy)]
pub struct Place<'c> {
    /// A pointer.
    pub base: Value<'c>,
    /// The bytes to add.
    pub offset: i32,
}

impl<'c> Place<'c> {
    /// The whole address.
    pub fn pointer(self, ir: &Ir<'c>) -> Value<'c> {
        if self.offset == 0 { self.base } else { ir.advance(self.base, ir.int(self.offset)) }
    }
}

/// A computed integer or pointer. An `i1` is 0 or 1, and any wider integer is signed.
#[derive(Clone, Copy)]
struct Known<'c> {
    value: Value<'c>,
    range: Range,
    /// The scope that computes it.
    level: usize,
    /// Whether all threads of a sub-group have the same value.
    uniform: bool,
}

/// An instruction with no effect but its result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pure {
    Arithmetic { opcode: Opcode, no_signed_wrap: bool },
    Less,
    Equal,
    NotZero,
    Select,
    Resize { to: ScalarType, signed: bool },
    Advance,
}

#[derive(Default)]
struct Scope<'c> {
    exprs: HashMap<Expr, Known<'c>>,
    instructions: HashMap<(Pure, Vec<Value<'c>>), Value<'c>>,
}

/// The integers that are available at the place being written.
pub struct Integers<'a, 'c> {
    ir: &'a Ir<'c>,
    kernel: &'a Kernel,
    dialect: &'a dyn Dialect,
    pub entry: Entry<'c>,
    /// The jump that ends the function's first block.
    entry_end: InstructionValue<'c>,
    wave: Option<Value<'c>>,
    vars: HashMap<VarId, Known<'c>>,
    scopes: Vec<Scope<'c>>,
    /// Inside an innermost loop: the scope around it, and the branch into it.
    preheader: Option<(usize, InstructionValue<'c>)>,
}

impl<'a, 'c> Integers<'a, 'c> {
    /// Ends the function's first block, and starts the outermost scope after it.
    pub fn new(ir: &'a Ir<'c>, kernel: &'a Kernel, dialect: &'a dyn Dialect, entry: Entry<'c>) -> Self {
        let body = ir.block("body");
        let entry_end = ir.jump(body);
        ir.builder.position_at_end(body);
        let (vars, scopes) = (HashMap::new(), vec![Scope::default()]);
        Integers { ir, kernel, dialect, entry, entry_end, wave: None, vars, scopes, preheader: None }
    }

    /// Starts a scope; that of an innermost loop comes with the branch into the loop.
    pub fn open(&mut self, into_loop: Option<InstructionValue<'c>>) {
        self.preheader = into_loop.map(|branch| (self.level(), branch)).or(self.preheader);
        self.scopes.push(Scope::default());
    }

    /// Ends the innermost scope.
    pub fn close(&mut self) {
        self.scopes.pop();
        self.preheader = self.preheader.filter(|(level, _)| *level < self.level());
    }

    fn level(&self) -> usize {
        self.scopes.len() - 1
    }

    /// Binds `var` to a value of this scope, which is uniform if all of `sources` are and there is one.
    pub fn bind(&mut self, var: VarId, value: Value<'c>, sources: &[Expr]) {
        let uniform = !sources.is_empty() && sources.iter().all(|&source| self.known(source).uniform);
        self.vars.insert(var, Known { value, range: ANY, level: self.level(), uniform });
    }

    /// Binds `var` to an expression, wrapped to `scalar`.
    pub fn alias(&mut self, var: VarId, scalar: ScalarType, expr: Expr) {
        let known = self.known(expr);
        let mut known = self.convert(known, scalar);
        if !known.uniform && self.dialect.has_scalar_base() && self.kernel.uniform.contains(&var) {
            known = Known {
                value: self.dialect.uniform(self.ir, known.value),
                level: self.level(),
                uniform: true,
                ..known
            };
        }
        self.vars.insert(var, known);
    }

    /// `expr`, wrapped to `scalar`; as `Bool`, whether it is not 0.
    pub fn value(&mut self, expr: Expr, scalar: ScalarType) -> Value<'c> {
        let known = self.known(expr);
        self.convert(known, scalar).value
    }

    /// Whether `expr` is not 0.
    pub fn condition(&mut self, expr: Expr) -> Value<'c> {
        self.value(expr, ScalarType::Bool)
    }

    /// The sub-group's number.
    pub fn wave(&mut self) -> Value<'c> {
        let (ir, thread, wave) = (self.ir, self.entry.thread, self.kernel.wave);
        let read = || self.dialect.uniform(ir, ir.by_constant(Opcode::UDiv, thread, wave.into()));
        *self.wave.get_or_insert_with(|| ir.before(self.entry_end, read))
    }

    /// The pointer for `address`, less a constant that the instruction can add.
    pub fn place(&mut self, address: Address) -> Place<'c> {
        let exprs = &self.kernel.exprs;
        let (mut varying, mut constant) = exprs.split_constant(address.offset);
        let shared = matches!(address.buffer, Buffer::Shared(_));
        // A base below the start of shared memory would not survive being cut to the bits of a matrix descriptor.
        if i32::try_from(constant).is_err() || shared && varying.is_some_and(|part| exprs.range(part).min < 0) {
            (varying, constant) = (Some(address.offset), 0);
        }
        let (start, offset) = match address.buffer {
            Buffer::Global(param) => (self.entry.params[param], constant as i32),
            Buffer::Shared(id) => (self.entry.shared, constant as i32 + self.kernel.shared[id].offset as i32),
        };
        let terms = self.terms(varying);
        let scalar_base = !shared && self.dialect.has_scalar_base();
        let group = |term: &Term| if scalar_base && !term.known.uniform { u8::MAX } else { term.rank };
        let mut base = leaf(start, ANY, true);
        for (_, terms) in &terms.into_iter().sorted_by_key(group).chunk_by(group) {
            let bytes = self.sum(&terms.collect_vec(), if shared { ScalarType::I32 } else { ScalarType::I64 });
            let bytes = if shared { bytes } else { self.convert(bytes, ScalarType::I64) };
            base = self.pure(Pure::Advance, &[base, bytes], ANY);
        }
        Place { base: base.value, offset }
    }

    /// The terms of the part of an address that varies.
    fn terms(&mut self, varying: Option<Expr>) -> Vec<Term<'c>> {
        match varying.map(|part| (part, self.kernel.exprs.node(part))) {
            Some((_, Node::Sum(terms))) => self.ordered(terms),
            Some((part, _)) => self.ordered(&[(part, 1)]),
            None => Vec::new(),
        }
    }

    fn known(&mut self, expr: Expr) -> Known<'c> {
        if let Some(known) = self.scopes.iter().rev().find_map(|scope| scope.exprs.get(&expr)) {
            return *known;
        }
        let (range, width) = (self.kernel.exprs.range(expr), self.kernel.exprs.width(expr));
        let mut known = Known { range, ..self.compute(expr, range, width) };
        if !known.is_condition() {
            known = self.convert(known, width);
        }
        // A later scope may bind the same names anew, so the expression is forgotten even if its value is kept.
        let level = self.level();
        self.scopes[level].exprs.insert(expr, known);
        known
    }

    fn compute(&mut self, expr: Expr, range: Range, width: ScalarType) -> Known<'c> {
        match *self.kernel.exprs.node(expr) {
            Node::Const(value) => self.constant(value),
            Node::Param(param) => {
                let whole = leaf(self.entry.params[param], range, true);
                // Seeing that the high half is 0 lets a product with it be one widening multiplication.
                let narrow = range.min >= 0 && range.max <= u32::MAX.into();
                if narrow { self.convert(whole, ScalarType::I32) } else { whole }
            }
            Node::ThreadId => leaf(self.entry.thread, range, false),
            Node::WaveId => leaf(self.wave(), range, true),
            Node::BlockId => leaf(self.entry.block, range, true),
            Node::Var(var) => self.vars[&var],
            Node::Sum(ref terms) => {
                let terms = self.ordered(terms);
                self.sum(&terms, width)
            }
            Node::Offset(varying, constant) => {
                let operands = [self.known(varying), self.constant(constant)];
                self.wrapping(Opcode::Add, operands, range, width)
            }
            Node::Binary(op, a, b) => {
                let operands = [self.known(a), self.known(b)];
                self.binary(op, operands, range)
            }
            Node::Select(condition, then, otherwise) => {
                let args = [(condition, ScalarType::Bool), (then, width), (otherwise, width)].map(|(expr, scalar)| {
                    let known = self.known(expr);
                    self.convert(known, scalar)
                });
                self.pure(Pure::Select, &args, range)
            }
        }
    }

    fn binary(&mut self, op: ExprOp, operands @ [a, b]: [Known<'c>; 2], range: Range) -> Known<'c> {
        let plain = |opcode| Pure::Arithmetic { opcode, no_signed_wrap: false };
        let power_of_two = b.range.exact().filter(|&divisor| divisor > 0 && divisor.count_ones() == 1);
        let (pure, b) = match (op, power_of_two) {
            (ExprOp::Mul, _) => return self.wrapping(Opcode::Mul, operands, range, width_of(range)),
            (ExprOp::Min | ExprOp::Max, _) => {
                let less = self.binary(ExprOp::Less, operands, Range::between(0, 1));
                let [a, b] = operands.map(|operand| self.convert(operand, width_of(range)));
                return self.pure(Pure::Select, &if op == ExprOp::Min { [less, a, b] } else { [less, b, a] }, range);
            }
            (ExprOp::Div, Some(divisor)) => (plain(Opcode::LShr), self.constant(divisor.ilog2().into())),
            (ExprOp::Mod, Some(divisor)) => (plain(Opcode::And), self.constant(divisor - 1)),
            (ExprOp::Div, None) => (plain(Opcode::UDiv), b),
            (ExprOp::Mod, None) => (plain(Opcode::URem), b),
            (ExprOp::Xor, _) => (plain(Opcode::Xor), b),
            (ExprOp::And, _) => (plain(Opcode::And), b),
            (ExprOp::Less, _) => (Pure::Less, b),
            (ExprOp::Equal, _) => (Pure::Equal, b),
        };
        let widths = [a.range, b.range].map(width_of);
        let width = if matches!(op, ExprOp::And | ExprOp::Xor) && [a, b].iter().all(Known::is_condition) {
            ScalarType::Bool
        } else if widths.contains(&ScalarType::I64) || pure == plain(Opcode::LShr) && b.range.max >= 32 {
            ScalarType::I64
        } else {
            ScalarType::I32
        };
        let mut args = [a, b].map(|operand| self.convert(operand, width));
        if matches!(op, ExprOp::Div | ExprOp::Mod) && power_of_two.is_none() && b.range.min < 1 {
            // Only the conditions around it keep this divisor from being 0, so it stays inside them.
            args[1].level = self.level();
        }
        self.pure(pure, &args, range)
    }

    /// The terms of a sum, in an order that lets neighbouring addresses share their start.
    fn ordered(&mut self, terms: &[(Expr, i64)]) -> Vec<Term<'c>> {
        let terms = terms.iter().map(|&(expr, factor)| {
            let known = self.known(expr);
            // Multiples of a stride are what tells one element of a thread from the next.
            let stride = matches!(self.kernel.exprs.node(expr), Node::Param(_));
            let in_loop = self.preheader.is_some_and(|(level, _)| known.level > level);
            Term { known, factor, rank: if in_loop { 2 } else { stride.into() } }
        });
        terms.sorted_by_key(|term| term.rank).collect()
    }

    /// Each partial sum is as narrow as its range allows, and wraps at `widest`.
    fn sum(&mut self, terms: &[Term<'c>], widest: ScalarType) -> Known<'c> {
        let mut total: Option<Known<'c>> = None;
        for &Term { known, factor, .. } in terms {
            let term = match factor {
                1 => known,
                _ => {
                    let factor = self.constant(factor);
                    self.wrapping(Opcode::Mul, [known, factor], known.range.times(factor.range), widest)
                }
            };
            total = Some(
                total.map_or(term, |sum| self.wrapping(Opcode::Add, [sum, term], sum.range.plus(term.range), widest)),
            );
        }
        let total = total.expect("a sum has a term");
        self.convert(total, if widest == ScalarType::I32 { widest } else { width_of(total.range) })
    }

    fn wrapping(&mut self, opcode: Opcode, operands: [Known<'c>; 2], range: Range, widest: ScalarType) -> Known<'c> {
        let width = if widest == ScalarType::I32 { widest } else { width_of(range) };
        let no_signed_wrap = [operands[0].range, operands[1].range, range].iter().all(|range| fits(*range, width));
        let args = operands.map(|operand| self.convert(operand, width));
        self.pure(Pure::Arithmetic { opcode, no_signed_wrap }, &args, range)
    }

    fn constant(&self, value: i64) -> Known<'c> {
        let range = Range::between(value, value);
        leaf(self.ir.constant(self.ir.ty(width_of(range)), value as u64), range, true)
    }

    fn convert(&mut self, known: Known<'c>, to: ScalarType) -> Known<'c> {
        match to {
            _ if known.value.get_type() == self.ir.ty(to) => known,
            ScalarType::Bool => self.pure(Pure::NotZero, &[known], Range::between(0, 1)),
            _ => {
                let signed = known.range.min < 0 && !known.is_condition();
                self.pure(Pure::Resize { to, signed }, &[known], known.range)
            }
        }
    }

    /// The result of an instruction: one that is already available, or a new one in the right scope.
    fn pure(&mut self, pure: Pure, args: &[Known<'c>], range: Range) -> Known<'c> {
        let uniform = args.iter().all(|arg| arg.uniform);
        let key = (pure, args.iter().map(|arg| arg.value).collect_vec());
        let mut scopes = self.scopes.iter().enumerate();
        if let Some((level, &value)) = scopes.find_map(|(level, scope)| Some((level, scope.instructions.get(&key)?))) {
            return Known { value, range, level, uniform };
        }
        let write = || pure.write(self.ir, &key.1);
        let (level, value) = match self.preheader {
            Some((level, branch)) if args.iter().all(|arg| arg.level <= level) => {
                (level, self.ir.before(branch, write))
            }
            _ => (self.level(), write()),
        };
        self.scopes[level].instructions.insert(key, value);
        Known { value, range, level, uniform }
    }
}

/// A multiple of a value, and its group in the order of a sum.
#[derive(Clone, Copy)]
struct Term<'c> {
    known: Known<'c>,
    factor: i64,
    rank: u8,
}

impl Known<'_> {
    fn is_condition(&self) -> bool {
        lane_bits(self.value.get_type()) == 1
    }
}

impl Pure {
    fn write<'c>(self, ir: &Ir<'c>, args: &[Value<'c>]) -> Value<'c> {
        match self {
            Pure::Arithmetic { opcode, no_signed_wrap } => {
                let value = ir.binary(opcode, args[0], args[1]);
                if no_signed_wrap && let Some(instruction) = value.as_instruction_value() {
                    instruction.set_no_signed_wrap_flag(true).expect("sums and products take the flag");
                }
                value
            }
            Pure::Less => ir.compare(IntPredicate::SLT, args[0], args[1]),
            Pure::Equal => ir.compare(IntPredicate::EQ, args[0], args[1]),
            Pure::NotZero => ir.compare(IntPredicate::NE, args[0], args[0].get_type().const_zero()),
            Pure::Select => ir.select(args[0], args[1], args[2]),
            Pure::Resize { to, signed } => ir.resize(args[0], ir.ty(to), signed),
            Pure::Advance => ir.advance(args[0], args[1]),
        }
    }
}

const ANY: Range = Range { min: i64::MIN, max: i64::MAX, multiple: 1 };

fn leaf(value: Value, range: Range, uniform: bool) -> Known {
    Known { value, range, level: 0, uniform }
}

/// Ranges saturate, so one that reaches an end of `i64` may go beyond it.
fn fits(range: Range, width: ScalarType) -> bool {
    match width {
        ScalarType::I32 => i32::try_from(range.min).is_ok() && i32::try_from(range.max).is_ok(),
        _ => range.min > i64::MIN && range.max < i64::MAX,
    }
}

fn width_of(range: Range) -> ScalarType {
    if fits(range, ScalarType::I32) { ScalarType::I32 } else { ScalarType::I64 }
}
