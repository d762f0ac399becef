//! Matrix instructions, and the loads and stores of their fragments.

use super::opaque;
use super::ptx::Ptx;
use crate::kernel::{Address, Descriptor, MmaInput, Operand, ScalarType, Slot, Stmt};
use crate::llvm::integers::Place;
use crate::llvm::ir::Value;
use crate::llvm::{LlvmError, Walker};
use crate::target::Spelling;
use einsmith_runtime::Element;
use inkwell::values::InstructionOpcode as Opcode;
use itertools::Itertools;
use std::collections::HashSet;

pub fn multiply<'c>(walker: &mut Walker<'_, 'c>, stmt: &Stmt, always_read: &HashSet<Slot>) -> Result<(), LlvmError> {
    let Stmt::Mma { atom, acc, a, b, overwrites } = stmt else { return Err(LlvmError::unsupported(stmt)) };
    let atom = &walker.kernel.atoms[*atom];
    let mut ptx = Ptx::default();
    // Even sums that are overwritten keep their registers: given new ones, the assembler would hold both, and spill.
    let sums = ptx.updated(&walker.operands(acc));
    let text = match (&atom.spelling, a, b) {
        (Spelling::Asm(mnemonic), MmaInput::Regs(a), MmaInput::Regs(b)) => {
            let is_widened = atom.a.element.bytes() == 1 && atom.acc.element == Element::F32;
            let [a, b] = [a, b].map(|held| {
                let words = held.iter().zip(fragment(walker, held)).map(|(operand, word)| match operand {
                    Operand::Slot(slot) if always_read.contains(slot) => word,
                    _ if is_widened => opaque::hidden(walker.ir, word),
                    _ => word,
                });
                ptx.list(&words.collect_vec())
            });
            format!("{mnemonic} {sums}, {a}, {b}, {sums};")
        }
        (Spelling::Asm(mnemonic), a, MmaInput::Shared(b)) => {
            let mut descriptor = |ptx: &mut Ptx<'c>, name: &str, matrix: &Descriptor| {
                format!("mov.b64 {name}, {{{}, {}}};", ptx.value(low_word(walker, matrix)), matrix.bits >> 32)
            };
            let shared = if let MmaInput::Shared(a) = a { vec![("a", a), ("b", b)] } else { vec![("b", b)] };
            let moves = shared.iter().map(|(name, matrix)| descriptor(&mut ptx, name, matrix)).join(" ");
            // Floats take a sign for each operand, and those of 16 bits a transposition for each in shared memory.
            let modifiers = match atom.a.element {
                Element::I8 | Element::U8 => String::new(),
                Element::F16 | Element::BF16 => {
                    format!(", 1, 1, {}", shared.iter().map(|(_, matrix)| u8::from(matrix.transposed)).format(", "))
                }
                _ => ", 1, 1".to_owned(),
            };
            let a = if let MmaInput::Regs(held) = a { ptx.list(&fragment(walker, held)) } else { "a".to_owned() };
            let keep = ptx.value(walker.ir.constant(walker.ir.ty(ScalarType::Bool), (!overwrites).into()));
            format!("{{ .reg .b64 a, b; {moves} {mnemonic} {sums}, {a}, b, {keep}{modifiers}; }}")
        }
        _ => return Err(LlvmError::unsupported(stmt)),
    };
    ptx.run_into(walker, acc, text);
    Ok(())
}

/// The registers of an operand. Those of `tf32` are passed as bits.
fn fragment<'c>(walker: &mut Walker<'_, 'c>, held: &[Operand]) -> Vec<Value<'c>> {
    let (ir, values) = (walker.ir, walker.operands(held));
    let as_bits = |value: Value<'c>| match value.get_type() == ir.ty(ScalarType::F32) {
        true => ir.bitcast(value, ir.ty(ScalarType::I32)),
        false => value,
    };
    values.into_iter().map(as_bits).collect()
}

/// The low half of a descriptor. The constant part of the address is added last, so that the descriptors of one stage
/// share the rest.
fn low_word<'c>(walker: &mut Walker<'_, 'c>, matrix: &Descriptor) -> Value<'c> {
    let (ir, place) = (walker.ir, walker.integers.place(matrix.start));
    let base = Place { offset: place.offset.rem_euclid(16), ..place }.pointer(ir);
    // In a cluster, the high bits of an address name the work-group.
    let address = ir.by_constant(Opcode::And, ir.cast(Opcode::PtrToInt, base, ir.ty(ScalarType::I32)), 0x3_ffff);
    let constant = matrix.bits.wrapping_add_signed(place.offset.div_euclid(16).into());
    ir.by_constant(Opcode::Add, ir.by_constant(Opcode::LShr, address, 4), constant)
}

pub fn load(walker: &mut Walker, to: &[Slot], row: Address, transposed: bool) {
    let mut ptx = Ptx::default();
    let (results, row) = (ptx.results(walker.ir.ty(ScalarType::I32), to.len()), ptx.place(walker.integers.place(row)));
    ptx.run_into(walker, to, format!("ldmatrix.{} {results}, {row};", suffixes(to.len(), transposed)));
}

pub fn store(walker: &mut Walker, values: &[Operand], row: Address, transposed: bool) {
    let mut ptx = Ptx::default();
    let (row, list) = (ptx.place(walker.integers.place(row)), ptx.list(&walker.operands(values)));
    ptx.run(walker.ir, format!("stmatrix.{} {row}, {list};", suffixes(values.len(), transposed)));
}

fn suffixes(matrices: usize, transposed: bool) -> String {
    format!("sync.aligned.m8n8.x{matrices}{}.shared.b16", if transposed { ".trans" } else { "" })
}
