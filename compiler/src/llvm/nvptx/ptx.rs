//! Inline PTX, with its operands numbered and constrained as they are added.

use crate::kernel::{Expr, ScalarType, Slot};
use crate::llvm::Walker;
use crate::llvm::integers::Place;
use crate::llvm::ir::{Ir, Ty, Value, lane_bits};
use itertools::Itertools;

/// The address space of global memory.
pub const GLOBAL: u16 = 1;
/// The address space of shared memory, whose pointers have 32 bits.
pub const SHARED: u16 = 3;

/// The operands of a piece of PTX. Each method that adds some returns their spelling. Results are added first.
#[derive(Default)]
pub struct Ptx<'c> {
    results: Vec<Ty<'c>>,
    args: Vec<Value<'c>>,
    constraints: Vec<String>,
}

impl<'c> Ptx<'c> {
    /// A list of `count` results.
    pub fn results(&mut self, ty: Ty<'c>, count: usize) -> String {
        self.add_results(vec![ty; count])
    }

    /// A list of results that start as `values`.
    pub fn updated(&mut self, values: &[Value<'c>]) -> String {
        let list = self.add_results(values.iter().map(Value::get_type).collect());
        self.constraints.extend((0..values.len()).map(|result| result.to_string()));
        self.args.extend(values);
        list
    }

    fn add_results(&mut self, types: Vec<Ty<'c>>) -> String {
        assert!(self.constraints.is_empty(), "results come first");
        self.constraints.extend(types.iter().map(|&ty| format!("={}", register_class(ty))));
        self.results = types;
        format!("{{{}}}", (0..self.results.len()).map(|result| format!("${result}")).join(", "))
    }

    /// An operand.
    pub fn value(&mut self, value: Value<'c>) -> String {
        self.constraints.push(register_class(value.get_type()).to_string());
        self.args.push(value);
        format!("${}", self.constraints.len() - 1)
    }

    /// A list of operands.
    pub fn list(&mut self, values: &[Value<'c>]) -> String {
        format!("{{{}}}", values.iter().map(|&value| self.value(value)).join(", "))
    }

    /// A 32-bit operand, as an immediate if it is a constant.
    pub fn integer(&mut self, walker: &mut Walker<'_, 'c>, expr: Expr) -> String {
        match walker.kernel.exprs.value(expr) {
            Some(constant) => constant.to_string(),
            None => self.value(walker.integers.value(expr, ScalarType::I32)),
        }
    }

    /// An address, in brackets.
    pub fn place(&mut self, place: Place<'c>) -> String {
        match (self.value(place.base), place.offset) {
            (base, 0) => format!("[{base}]"),
            (base, offset) => format!("[{base}+{offset}]"),
        }
    }

    /// Writes `text`, and returns the results.
    pub fn run(mut self, ir: &Ir<'c>, text: impl Into<String>) -> Vec<Value<'c>> {
        self.constraints.push("~{memory}".to_owned());
        ir.assembly(text.into(), self.constraints.join(","), &self.results, &self.args)
    }

    /// Writes `text`, and gives the results to `slots`.
    pub fn run_into(self, walker: &mut Walker<'_, 'c>, slots: &[Slot], text: impl Into<String>) {
        let results = self.run(walker.ir, text);
        walker.assign(slots, results);
    }
}

/// Whether `ty` is a pointer into shared memory.
pub fn is_shared(ty: Ty) -> bool {
    matches!(ty, Ty::PointerType(pointer) if pointer.get_address_space() == SHARED.into())
}

fn register_class(ty: Ty) -> char {
    if ty.is_pointer_type() {
        return if is_shared(ty) { 'r' } else { 'l' };
    }
    match (lane_bits(ty), ty.is_float_type()) {
        (1, _) => 'b',
        (16, _) => 'h',
        (32, false) => 'r',
        (32, true) => 'f',
        (_, false) => 'l',
        (_, true) => 'd',
    }
}
