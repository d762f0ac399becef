//! A CPU's dot products, on vectors and on tile registers.

use super::Walker;
use super::ir::{Ir, Ty, Value, lanes};
use crate::kernel::{ScalarType, TileOp};
use crate::target::{DotInstruction, Family, Level};
use einsmith_runtime::Element;
use inkwell::module::Linkage;
use inkwell::values::InstructionOpcode as Opcode;

const CONFIGURATION: &str = "einsmith.tiles";

/// `sums` plus the dot products of `words`.
pub fn vectors<'c>(
    ir: &Ir<'c>,
    level: &Level,
    operands: [Element; 2],
    sums: Value<'c>,
    words: [Value<'c>; 2],
) -> Value<'c> {
    let dot = level.dot(Family::Dot, operands).expect("the verifier has found the instruction");
    let lane: Ty = match operands[0] {
        Element::BF16 => ir.context.bf16_type().into(),
        integer => ir.ty(ScalarType::integer(integer.bytes())),
    };
    let [a, b] = words.map(|words| ir.bitcast(words, lanes(lane, level.vector_bytes / operands[0].bytes())));
    match dot.accumulates {
        true => ir.intrinsic(dot.intrinsic, &[], &[sums, a, b]),
        false => ir.binary(Opcode::Add, sums, ir.intrinsic(dot.intrinsic, &[], &[a, b])),
    }
}

/// Writes `op`. These intrinsics name their registers, so LLVM neither allocates nor reorders them.
pub fn tiles(walker: &mut Walker, level: &Level, op: TileOp) {
    let ir = walker.ir;
    let number = |tile: u32| ir.constant(ir.ty(ScalarType::I8), tile.into());
    let mut access = |tile, at, stride: u32| {
        vec![number(tile), walker.integers.place(at).pointer(ir), ir.constant(ir.ty(ScalarType::I64), stride.into())]
    };
    let (name, args) = match op {
        TileOp::Acquire => return configure_tiles(ir),
        TileOp::Release => ("llvm.x86.tilerelease", Vec::new()),
        TileOp::Zero { tile } => ("llvm.x86.tilezero", vec![number(tile)]),
        TileOp::Load { tile, from, stride, streams: false } => ("llvm.x86.tileloadd64", access(tile, from, stride)),
        TileOp::Load { tile, from, stride, streams: true } => ("llvm.x86.tileloaddt164", access(tile, from, stride)),
        TileOp::Store { tile, to, stride } => ("llvm.x86.tilestored64", access(tile, to, stride)),
        TileOp::Multiply { sums, a, b, operands } => {
            let dot = level.dot(Family::Amx, operands).expect("the verifier has found the instruction");
            (dot.intrinsic, [sums, a, b].map(number).to_vec())
        }
    };
    ir.call_intrinsic(name, &[], &args);
}

/// Gives every tile register its full size.
pub fn configure_tiles(ir: &Ir) {
    let define = || {
        // The palette is at byte 0, each tile's bytes in a row are 16-bit numbers from byte 16, and its rows are from 48.
        let (mut bytes, side) = ([0; 64], DotInstruction::TILE_SIDE as u8);
        bytes[0] = 1;
        for tile in 0..DotInstruction::TILES as usize {
            (bytes[16 + 2 * tile], bytes[48 + tile]) = (4 * side, side);
        }
        let bytes = ir.context.const_string(&bytes, false);
        let global = ir.module.add_global(bytes.get_type(), None, CONFIGURATION);
        global.set_initializer(&bytes);
        global.set_linkage(Linkage::Internal);
        global.set_constant(true);
        global.set_alignment(64);
        global
    };
    let configuration = ir.module.get_global(CONFIGURATION).unwrap_or_else(define);
    ir.call_intrinsic("llvm.x86.ldtilecfg", &[], &[configuration.as_pointer_value().into()]);
}
