//! Integer expressions. Each is computed in 64 bits, once in its scope, and kept in a word of the frame.

use super::Translator;
use crate::kernel::{Expr, ExprOp, Node};
use crate::range::Range;
use crate::sim::effect::{Effect, Input, Word, fixed};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types::I64};

impl From<Word> for Input {
    fn from(word: Word) -> Input {
        Input { word, plus: 0 }
    }
}

impl Translator<'_> {
    /// Where the value of `expr` is from here to the end of the current list of statements.
    pub(super) fn input(&mut self, expr: Expr) -> Input {
        match *self.kernel.exprs.node(expr) {
            Node::Const(plus) => Input { word: fixed::ZERO, plus },
            Node::Param(param) => (fixed::PARAMS + param).into(),
            Node::ThreadId => fixed::THREAD.into(),
            Node::WaveId => fixed::WAVE.into(),
            Node::BlockId => fixed::BLOCK.into(),
            Node::Var(var) => (self.first_var + var).into(),
            Node::Offset(varying, constant) => {
                let Input { word, plus } = self.input(varying);
                Input { word, plus: plus.wrapping_add(constant) }
            }
            Node::Sum(ref terms) => self.keep(expr, |this| this.sum(terms)),
            Node::Binary(op, a, b) => self.keep(expr, |this| this.binary(op, a, b)),
            Node::Select(condition, then, otherwise) => self.keep(expr, |this| {
                let [condition, then, otherwise] = [condition, then, otherwise].map(|part| this.integer(part));
                this.code.ins().select(condition, then, otherwise)
            }),
        }
    }

    fn keep(&mut self, expr: Expr, compute: impl FnOnce(&mut Self) -> Value) -> Input {
        let word = *self.expr_words.entry(expr).or_insert(self.frame_words);
        self.frame_words = self.frame_words.max(word + 1);
        if !self.available.contains_key(&expr) {
            let value = compute(self);
            self.store(word, value);
            self.available.insert(expr, self.depth);
        }
        word.into()
    }

    pub(super) fn read(&mut self, input: Input) -> Value {
        if input.word == fixed::ZERO {
            return self.code.ins().iconst(I64, input.plus);
        }
        let word = self.load(I64, input.word);
        if input.plus == 0 { word } else { self.code.ins().iadd_imm_s(word, input.plus) }
    }

    pub(super) fn integer(&mut self, expr: Expr) -> Value {
        let input = self.input(expr);
        self.read(input)
    }

    /// Checks at run time that `expr` is at least `min`, unless that is known.
    pub(super) fn assume_at_least(&mut self, expr: Expr, min: i64) {
        if self.kernel.exprs.range(expr).min < min {
            let value = self.input(expr);
            self.defer(Effect::Assume(value, Range::between(min, i64::MAX)));
        }
    }

    fn sum(&mut self, terms: &[(Expr, i64)]) -> Value {
        let total = terms.iter().fold(None, |total, &(term, factor)| {
            let term = self.integer(term);
            let term = if factor == 1 { term } else { self.code.ins().imul_imm_s(term, factor) };
            Some(total.map_or(term, |total| self.code.ins().iadd(total, term)))
        });
        total.expect("a sum has terms")
    }

    fn binary(&mut self, op: ExprOp, a: Expr, b: Expr) -> Value {
        let (x, y) = (self.integer(a), self.integer(b));
        if matches!(op, ExprOp::Div | ExprOp::Mod | ExprOp::Xor | ExprOp::And) {
            self.assume_at_least(a, 0);
            self.assume_at_least(b, matches!(op, ExprOp::Div | ExprOp::Mod).into());
        }
        let power_of_two = self.kernel.exprs.value(b).filter(|divisor| divisor.count_ones() == 1);
        let code = &mut self.code;
        match (op, power_of_two) {
            (ExprOp::Div, Some(divisor)) => code.ins().ushr_imm_u(x, i64::from(divisor.trailing_zeros())),
            (ExprOp::Mod, Some(divisor)) => code.ins().band_imm_s(x, divisor - 1),
            (ExprOp::Div | ExprOp::Mod, None) => {
                // The check above is deferred, so a divisor of 0 must not trap before it.
                let one = code.ins().iconst(I64, 1);
                let divisor = code.ins().smax(y, one);
                if op == ExprOp::Div { code.ins().udiv(x, divisor) } else { code.ins().urem(x, divisor) }
            }
            (ExprOp::Mul, _) => code.ins().imul(x, y),
            (ExprOp::Xor, _) => code.ins().bxor(x, y),
            (ExprOp::And, _) => code.ins().band(x, y),
            (ExprOp::Min, _) => code.ins().smin(x, y),
            (ExprOp::Max, _) => code.ins().smax(x, y),
            (ExprOp::Less | ExprOp::Equal, _) => {
                let holds =
                    code.ins().icmp(if op == ExprOp::Less { IntCC::SignedLessThan } else { IntCC::Equal }, x, y);
                code.ins().uextend(I64, holds)
            }
        }
    }
}
