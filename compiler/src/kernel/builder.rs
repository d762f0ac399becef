//! Appends statements to a kernel, and gives its integer expressions operators.

use super::{
    Address, Buffer, Expr, ExprOp, Exprs, Kernel, Node, Op, Operand, Param, ParamId, Reg, ScalarType, SharedBuffer,
    Slot, Stmt, SyncOp, Type, VarId,
};
use crate::range::Range;
use crate::target::MmaAtom;
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::Arg;
use indexmap::IndexMap;
use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;

/// A kernel that is being written. Its methods take `&self`, so that calls nest.
pub struct Builder {
    kernel: RefCell<Kernel>,
    loop_depth: Cell<u32>,
    /// What [`Builder::once`] has made that is still in scope, by its key.
    made: RefCell<IndexMap<Key, Expr>>,
    /// Inside [`Builder::sharing`], the temporary that holds each operation.
    computed: RefCell<Option<HashMap<Operation, Operand>>>,
}

type Operation = (Op, Type, Vec<Operand>);

/// Says which integer some statements make: a word for their kind, and all that they depend on.
pub type Key = (&'static str, usize, Vec<Expr>);

/// An integer expression of the kernel that is being written. `/` rounds down.
#[derive(Clone, Copy)]
pub struct Int<'b> {
    builder: &'b Builder,
    /// The expression.
    pub expr: Expr,
}

impl Builder {
    /// An empty kernel, launched as `grid` work-groups of `threads`.
    pub fn new(name: &str, grid: HostExpr, threads: u32, wave: u32) -> Builder {
        Builder::resume(Kernel {
            name: name.to_owned(),
            grid,
            threads,
            wave,
            cluster: 1,
            blocks_per_unit: 1,
            params: Vec::new(),
            shared: Vec::new(),
            regs: Vec::new(),
            vars: Vec::new(),
            unpolled: None,
            uniform: Vec::new(),
            atoms: Vec::new(),
            exprs: Exprs::default(),
            body: Vec::new(),
        })
    }

    /// Goes on writing at the end of `kernel`.
    pub fn resume(kernel: Kernel) -> Builder {
        let (made, computed) = Default::default();
        Builder { kernel: RefCell::new(kernel), loop_depth: Cell::new(0), made, computed }
    }

    /// The kernel.
    pub fn finish(self) -> Kernel {
        self.kernel.into_inner()
    }

    /// The kernel so far.
    pub fn kernel(&self) -> Ref<'_, Kernel> {
        self.kernel.borrow()
    }

    fn make(&self, build: impl FnOnce(&mut Exprs) -> Expr) -> Int<'_> {
        let expr = build(&mut self.kernel.borrow_mut().exprs);
        self.wrap(expr)
    }

    /// An expression of this kernel, with operators.
    pub fn wrap(&self, expr: Expr) -> Int<'_> {
        Int { builder: self, expr }
    }

    /// A constant.
    pub fn int(&self, value: impl Into<i64>) -> Int<'_> {
        self.make(|exprs| exprs.constant(value.into()))
    }

    /// The sum of each term times its factor.
    pub fn sum<'b>(&'b self, terms: impl IntoIterator<Item = (Int<'b>, i64)>) -> Int<'b> {
        let terms: Vec<_> = terms.into_iter().map(|(term, factor)| (term.expr, factor)).collect();
        self.make(|exprs| exprs.sum(&terms, 0))
    }

    /// The condition that all of these hold.
    pub fn all<'b>(&'b self, conditions: impl IntoIterator<Item = Int<'b>>) -> Int<'b> {
        conditions.into_iter().fold(self.int(1), |all, condition| all & condition)
    }

    /// The thread's number in its work-group.
    pub fn thread(&self) -> Int<'_> {
        let last = self.kernel().threads - 1;
        self.make(|exprs| exprs.leaf(Node::ThreadId, Range::between(0, last.into()), 0))
    }

    /// The sub-group's number in its work-group, as a uniform value.
    pub fn wave_id(&self) -> Int<'_> {
        let last = (self.kernel().threads - 1) / self.kernel().wave;
        self.make(|exprs| exprs.leaf(Node::WaveId, Range::between(0, last.into()), 0))
    }

    /// The work-group's number in a launch of at most `most`.
    pub fn block_id(&self, most: i64) -> Int<'_> {
        self.make(|exprs| exprs.leaf(Node::BlockId, Range::between(0, most.clamp(1, i32::MAX.into()) - 1), 0))
    }

    /// The argument `arg`, added unless the kernel has it.
    pub fn param(&self, name: &str, arg: Arg) -> ParamId {
        let params = &mut self.kernel.borrow_mut().params;
        params.iter().position(|param| param.arg == arg).unwrap_or_else(|| {
            params.push(Param { name: name.to_owned(), arg });
            params.len() - 1
        })
    }

    /// A number that the host computes, known to lie in `range`.
    pub fn host_int(&self, name: &str, value: HostExpr, range: Range) -> Int<'_> {
        if let Some(value) = range.exact() {
            return self.int(value);
        }
        let param = self.param(name, Arg::Int(value));
        self.make(|exprs| exprs.leaf(Node::Param(param), range, 0))
    }

    /// A new buffer in shared memory.
    pub fn shared(&self, name: &str, bytes: u32, align: u32) -> Buffer {
        let shared = &mut self.kernel.borrow_mut().shared;
        shared.push(SharedBuffer { name: name.to_owned(), bytes, align, offset: 0 });
        Buffer::Shared(shared.len() - 1)
    }

    /// The position of `atom` among the kernel's, added unless it is there.
    pub fn atom(&self, atom: &MmaAtom) -> usize {
        let atoms = &mut self.kernel.borrow_mut().atoms;
        atoms.iter().position(|known| known == atom).unwrap_or_else(|| {
            atoms.push(atom.clone());
            atoms.len() - 1
        })
    }

    /// The slots of a new register. A temporary has an empty name.
    pub fn reg(&self, name: &str, ty: impl Into<Type>, len: u32) -> Vec<Slot> {
        let regs = &mut self.kernel.borrow_mut().regs;
        regs.push(Reg { name: name.to_owned(), ty: ty.into(), len });
        (0..len).map(|index| Slot { reg: regs.len() - 1, index }).collect()
    }

    /// The type of an operand.
    pub fn type_of(&self, operand: Operand) -> Type {
        self.kernel().type_of(operand)
    }

    /// Appends a statement.
    pub fn push(&self, stmt: Stmt) {
        self.kernel.borrow_mut().body.push(stmt);
    }

    /// Appends a synchronisation.
    pub fn sync(&self, op: SyncOp) {
        self.push(Stmt::Sync(op));
    }

    /// Appends `to = op(args)`.
    pub fn assign(&self, to: Slot, op: Op, args: &[Operand]) {
        self.push(Stmt::Assign { to, op, args: args.to_vec() });
    }

    /// Appends `op(args)` into a new temporary of type `ty`.
    pub fn compute(&self, op: Op, ty: impl Into<Type>, args: &[Operand]) -> Operand {
        let ty = ty.into();
        let append = || {
            let to = self.reg("", ty, 1)[0];
            self.assign(to, op, args);
            to.into()
        };
        match &mut *self.computed.borrow_mut() {
            Some(computed) => *computed.entry((op, ty, args.to_vec())).or_insert_with(append),
            None => append(),
        }
    }

    /// Runs `write`, in which equal operations share one temporary. It must not change a register that it reads.
    pub fn sharing<T>(&self, write: impl FnOnce() -> T) -> T {
        let outer = self.computed.replace(Some(HashMap::new()));
        let outcome = write();
        self.computed.replace(outer);
        outcome
    }

    /// The operation that gave the temporary `operand`, if it is among the statements appended to the current list.
    pub fn definition(&self, operand: Operand) -> Option<(Op, Vec<Operand>)> {
        let (Operand::Slot(slot), kernel) = (operand, self.kernel()) else { return None };
        let defining = kernel.body.iter().rev().take_while(|_| kernel.regs[slot.reg].name.is_empty());
        defining.into_iter().find_map(|stmt| match stmt {
            Stmt::Assign { to, op, args } if *to == slot => Some((*op, args.clone())),
            _ => None,
        })
    }

    /// The integer that `make` gives, whose statements are appended only if none with this `key` is in scope. So the
    /// elements of a vector share one lookup, and their addresses are seen to be neighbours.
    pub fn once<'b>(&'b self, key: Key, make: impl FnOnce() -> Int<'b>) -> Int<'b> {
        self.made(&key).unwrap_or_else(|| {
            let made = make();
            self.made.borrow_mut().insert(key, made.expr);
            made
        })
    }

    /// The integer with this `key`, if one is in scope.
    pub fn made(&self, key: &Key) -> Option<Int<'_>> {
        self.made.borrow().get(key).map(|&expr| self.wrap(expr))
    }

    /// The statements that `write` appends, taken back out.
    pub fn capture(&self, write: impl FnOnce()) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.kernel.borrow_mut().body);
        let (in_scope, computed) = (self.made.borrow().len(), self.computed.take());
        write();
        self.computed.replace(computed);
        self.made.borrow_mut().truncate(in_scope);
        std::mem::replace(&mut self.kernel.borrow_mut().body, outer)
    }

    /// As [`Builder::capture`], for the body of a loop.
    pub fn capture_loop(&self, write: impl FnOnce()) -> Vec<Stmt> {
        self.loop_depth.update(|depth| depth + 1);
        let body = self.capture(write);
        self.loop_depth.update(|depth| depth - 1);
        body
    }

    /// Appends what `then` writes, to run where `condition` holds.
    pub fn when(&self, condition: Int, then: impl FnOnce()) {
        self.branch(condition, then, || ());
    }

    /// Appends what `then` writes where `condition` holds, and what `otherwise` writes where it does not.
    pub fn branch(&self, condition: Int, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.value() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let (then, otherwise) = (self.capture(then), self.capture(otherwise));
                self.push(Stmt::If { condition: condition.expr, then, otherwise });
            }
        }
    }

    fn var(&self, name: &str, range: Range) -> (VarId, Int<'_>) {
        let var = self.kernel().vars.len();
        self.kernel.borrow_mut().vars.push(name.to_owned());
        (var, self.make(|exprs| exprs.leaf(Node::Var(var), range, self.loop_depth.get())))
    }

    /// An integer in `range` that nothing binds. It must be [replaced](Int::substitute) wherever it is used.
    pub fn placeholder(&self, range: Range) -> Int<'_> {
        self.var("placeholder", range).1
    }

    /// Appends a loop from `start` to below `end`, whose body `write` appends. It is not unrolled.
    pub fn repeat<'b>(&'b self, name: &str, [start, end, step]: [Int<'b>; 3], write: impl FnOnce(Int<'b>)) {
        let multiple = start.range().plus(step.range()).multiple.max(1);
        let max = (end.range().max - 1).div_euclid(multiple as i64) * multiple as i64;
        let range = Range { min: start.range().min, max: max.max(start.range().min), multiple };
        let mut var = 0;
        let body = self.capture_loop(|| {
            let (id, counter) = self.var(name, range);
            var = id;
            write(counter);
        });
        self.push(Stmt::For { var, start: start.expr, end: end.expr, step: step.expr, unroll: 1, body });
    }

    /// As [`Builder::repeat`] from 0 in steps of 1, for a loop that LLVM unrolls so many `times`.
    pub fn repeat_unrolled<'b>(&'b self, name: &str, count: Int<'b>, times: u32, write: impl FnOnce(Int<'b>)) {
        self.repeat(name, [self.int(0), count, self.int(1)], write);
        if let Some(Stmt::For { unroll, .. }) = self.kernel.borrow_mut().body.last_mut() {
            *unroll = times;
        }
    }

    /// Names the current value of `value`, which the caller knows to lie in `range`.
    pub fn bind_operand(&self, name: &str, value: Operand, range: Range) -> Int<'_> {
        if let Some(value) = range.exact() {
            return self.int(value);
        }
        let (var, bound) = self.var(name, range);
        self.push(Stmt::Let { var, value });
        bound
    }

    /// Names `value`, which keeps dumps short and stops products from being multiplied out.
    pub fn bind(&self, name: &str, value: Int) -> Int<'_> {
        self.bind_within(name, value, value.range().min, value.range().max)
    }

    /// As [`Builder::bind_within`], where the caller also knows that all threads of the work-group have the same value.
    pub fn bind_uniform(&self, name: &str, value: Int, min: i64, max: i64) -> Int<'_> {
        let bound = self.bind_within(name, value, min, max);
        let kernel = &mut *self.kernel.borrow_mut();
        if let Node::Var(var) = kernel.exprs.node(bound.expr) {
            kernel.uniform.push(*var);
        }
        bound
    }

    /// As [`Builder::bind`], where the caller knows tighter bounds.
    pub fn bind_within(&self, name: &str, value: Int, min: i64, max: i64) -> Int<'_> {
        let known = value.range();
        let min = min.max(known.min);
        let range = Range { min, max: max.min(known.max).max(min), multiple: known.multiple };
        let width = self.kernel().exprs.width(value.expr);
        self.bind_operand(name, value.operand(width), range)
    }
}

/// An [`Int`], or a constant that becomes one.
pub trait IntoInt<'b> {
    /// The expression in `builder`'s kernel.
    fn into_int(self, builder: &'b Builder) -> Int<'b>;
}

impl<'b> IntoInt<'b> for Int<'b> {
    fn into_int(self, _: &'b Builder) -> Int<'b> {
        self
    }
}

impl<'b, T: Into<i64>> IntoInt<'b> for T {
    fn into_int(self, builder: &'b Builder) -> Int<'b> {
        builder.int(self)
    }
}

impl<'b> Int<'b> {
    /// What is known of its value.
    pub fn range(self) -> Range {
        self.builder.kernel().exprs.range(self.expr)
    }

    /// Its value, if it is a constant.
    pub fn value(self) -> Option<i64> {
        self.range().exact()
    }

    /// The part that varies, if any, and the constant added to it.
    pub fn split_constant(self) -> (Option<Expr>, i64) {
        self.builder.kernel().exprs.split_constant(self.expr)
    }

    /// As an operand of type `scalar`.
    pub fn operand(self, scalar: ScalarType) -> Operand {
        Operand::Expr(scalar, self.expr)
    }

    /// The place this many bytes into `buffer`.
    pub fn into_buffer(self, buffer: Buffer) -> Address {
        Address { buffer, offset: self.expr }
    }

    /// `op(self, other)`.
    pub fn apply(self, op: ExprOp, other: impl IntoInt<'b>) -> Int<'b> {
        let other = other.into_int(self.builder);
        self.builder.make(|exprs| exprs.binary(op, self.expr, other.expr))
    }

    /// This expression with each of `pairs`' first expressions replaced by the second.
    pub fn substitute(self, pairs: &[(Expr, Expr)]) -> Int<'b> {
        self.builder.make(|exprs| exprs.substitute(self.expr, pairs))
    }

    /// The lesser of the two.
    pub fn min(self, other: impl IntoInt<'b>) -> Int<'b> {
        self.apply(ExprOp::Min, other)
    }

    /// The greater of the two.
    pub fn max(self, other: impl IntoInt<'b>) -> Int<'b> {
        self.apply(ExprOp::Max, other)
    }

    /// The condition `self < other`.
    pub fn lt(self, other: impl IntoInt<'b>) -> Int<'b> {
        self.apply(ExprOp::Less, other)
    }

    /// The condition `self >= other`.
    pub fn ge(self, other: impl IntoInt<'b>) -> Int<'b> {
        (other.into_int(self.builder) - 1).lt(self)
    }

    /// The condition `self == other`.
    pub fn equals(self, other: impl IntoInt<'b>) -> Int<'b> {
        self.apply(ExprOp::Equal, other)
    }

    /// `then` where this condition holds, and else `otherwise`.
    pub fn select(self, then: impl IntoInt<'b>, otherwise: impl IntoInt<'b>) -> Int<'b> {
        let (then, otherwise) = (then.into_int(self.builder), otherwise.into_int(self.builder));
        self.builder.make(|exprs| exprs.select(self.expr, then.expr, otherwise.expr))
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, |$a:ident, $b:ident| $body:expr) => {
        impl<'b, T: IntoInt<'b>> std::ops::$name<T> for Int<'b> {
            type Output = Int<'b>;
            fn $method(self, other: T) -> Int<'b> {
                let ($a, $b) = (self, other.into_int(self.builder));
                $body
            }
        }
    };
}
operator!(Add, add, |a, b| a.builder.sum([(a, 1), (b, 1)]));
operator!(Sub, sub, |a, b| a.builder.sum([(a, 1), (b, -1)]));
operator!(Mul, mul, |a, b| a.apply(ExprOp::Mul, b));
operator!(Div, div, |a, b| a.apply(ExprOp::Div, b));
operator!(Rem, rem, |a, b| a.apply(ExprOp::Mod, b));
operator!(BitAnd, bitand, |a, b| a.apply(ExprOp::And, b));
operator!(BitXor, bitxor, |a, b| a.apply(ExprOp::Xor, b));
