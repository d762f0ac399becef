//! Masked accesses, atomics and asynchronous copies.

use super::ptx::{Ptx, is_shared};
use crate::kernel::{Address, Expr, Operand, ParamId, ScalarType};
use crate::llvm::integers::Place;
use crate::llvm::ir::{Ir, Ty, Value, lane_bits};
use crate::llvm::{Predication, Walker};
use inkwell::values::InstructionOpcode as Opcode;

/// Accesses under a predicate. Behind branches they would each be a block, and none could be moved past another.
pub struct Predicated;

impl Predication for Predicated {
    fn load<'c>(&self, ir: &Ir<'c>, from: Place<'c>, word: Ty<'c>, count: usize, mask: Value<'c>) -> Vec<Value<'c>> {
        let mut ptx = Ptx::default();
        let words = ptx.updated(&vec![in_register(ir, word.const_zero()); count]);
        let text = format!("@{} ld.{} {words}, {};", ptx.value(mask), access(from, word, count), ptx.place(from));
        ptx.run(ir, text).into_iter().map(|held| ir.resize(held, word, false)).collect()
    }

    fn store<'c>(&self, ir: &Ir<'c>, to: Place<'c>, words: &[Value<'c>], mask: Value<'c>) {
        let mut ptx = Ptx::default();
        let access = access(to, words[0].get_type(), words.len());
        let words: Vec<_> = words.iter().map(|&word| in_register(ir, word)).collect();
        let text = format!("@{} st.{access} {}, {};", ptx.value(mask), ptx.place(to), ptx.list(&words));
        ptx.run(ir, text);
    }
}

/// No register is narrower than 16 bits.
fn in_register<'c>(ir: &Ir<'c>, word: Value<'c>) -> Value<'c> {
    if lane_bits(word.get_type()) == 8 { ir.resize(word, ir.ty(ScalarType::I16), false) } else { word }
}

/// The suffixes of a load or a store, such as `global.v4.b32`.
fn access(place: Place, word: Ty, count: usize) -> String {
    let space = if is_shared(place.base.get_type()) { "shared" } else { "global" };
    let vector = if count > 1 { format!(".v{count}") } else { String::new() };
    format!("{space}{vector}.b{}", lane_bits(word))
}

pub fn atomic_add(walker: &mut Walker, value: Operand, to: Address) {
    let scalar = walker.kernel.type_of(value).scalar;
    let ty = format!("{}{}", if scalar.is_float() { 'f' } else { 'u' }, 8 * scalar.bytes());
    let mut ptx = Ptx::default();
    let (to, value) = (ptx.place(walker.integers.place(to)), ptx.value(walker.operand(value)));
    let add = format!("red.relaxed.gpu.global.add.{ty} {to}, {value};");
    // In `f32` the instruction flushes subnormals. Adding 2^-101 or more, it meets none that matter; the rest take a loop.
    let text = match scalar {
        ScalarType::F32 => format!(
            "{{ .reg .pred large, over; .reg .b32 size, old, sum, seen; \
             abs.f32 size, {value}; setp.geu.f32 large, size, 0f0D000000; @large {add} \
             setp.eq.or.f32 over, size, 0f00000000, large; @over bra done; mov.b32 seen, 0; \
             again: mov.b32 old, seen; add.rn.f32 sum, old, {value}; \
             atom.relaxed.gpu.global.cas.b32 seen, {to}, old, sum; \
             setp.eq.b32 over, seen, old; @!over bra again; done: }}"
        ),
        _ => add,
    };
    ptx.run(walker.ir, text);
}

pub fn copy_async(walker: &mut Walker, from: Address, to: Address, bytes: u32, mask: Expr) {
    let mut ptx = Ptx::default();
    let [to, from] = [to, from].map(|address| ptx.place(walker.integers.place(address)));
    // Only a copy of 16 bytes may pass by the first-level cache.
    let cache = if bytes == 16 { "cg" } else { "ca" };
    // The last operand makes the copy write zeros without touching its source.
    let ignore_source = match walker.kernel.exprs.value(mask) {
        Some(1..) => String::new(),
        _ => format!(", {}", ptx.value(walker.ir.by_constant(Opcode::Xor, walker.integers.condition(mask), 1))),
    };
    ptx.run(walker.ir, format!("cp.async.{cache}.shared.global {to}, {from}, {bytes}{ignore_source};"));
}

pub fn tensor_load(walker: &mut Walker, map: ParamId, origin: &[Expr], to: Address, barrier: Address, multicast: u16) {
    let mut ptx = Ptx::default();
    let [to, barrier] = [to, barrier].map(|address| ptx.place(walker.integers.place(address)));
    let operands = format!("{to}, {}, {barrier}", tensor_box(&mut ptx, walker, map, origin));
    let copy = format!("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes", origin.len());
    let text = match multicast {
        0 => format!("{copy} {operands};"),
        peers => {
            let peers = ptx.value(walker.ir.constant(walker.ir.ty(ScalarType::I16), peers.into()));
            format!("{copy}.multicast::cluster {operands}, {peers};")
        }
    };
    ptx.run(walker.ir, text);
}

pub fn tensor_store(walker: &mut Walker, map: ParamId, origin: &[Expr], from: Address, adds: bool) {
    let mut ptx = Ptx::default();
    let (to, from) = (tensor_box(&mut ptx, walker, map, origin), ptx.place(walker.integers.place(from)));
    let ((copy, op), rank) = (if adds { ("cp.reduce", ".add") } else { ("cp", "") }, origin.len());
    ptx.run(walker.ir, format!("{copy}.async.bulk.tensor.{rank}d.global.shared::cta{op}.bulk_group {to}, {from};"));
}

pub fn prefetch_map(walker: &mut Walker, map: ParamId) {
    let mut ptx = Ptx::default();
    let map = ptx.value(walker.integers.entry.params[map]);
    ptx.run(walker.ir, format!("prefetch.tensormap [{map}];"));
}

fn tensor_box<'c>(ptx: &mut Ptx<'c>, walker: &mut Walker<'_, 'c>, map: ParamId, origin: &[Expr]) -> String {
    let origin: Vec<_> = origin.iter().map(|&coordinate| walker.integers.value(coordinate, ScalarType::I32)).collect();
    format!("[{}, {}]", ptx.value(walker.integers.entry.params[map]), ptx.list(&origin))
}
