//! CPUs: a relocatable object with one C function, `(arguments: *const u64, task: u64, scratch: *mut u8)`.
//!
//! The runtime links nothing, so whatever LLVM would turn into a library call is written out here.

use super::ir::{Ir, Ty, Value, lane_bits, lane_of, shaped_like};
use super::{Dialect, Entry, LlvmError, Processor, Walker, conversions, dots};
use crate::kernel::{Half, Kernel, Op, ScalarType, Stmt, TileOp};
use crate::target::{Level, Target};
use einsmith_runtime::manifest::Arg;
use inkwell::attributes::AttributeLoc;
use inkwell::targets::FileType;
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};

/// The dialect of one CPU level.
pub struct Host<'a> {
    pub target: &'a Target,
    pub level: &'a Level,
}

impl Host<'_> {
    fn fills_a_register(&self, ty: Ty) -> bool {
        matches!(ty, Ty::VectorType(vector) if vector.get_size() * lane_bits(ty) == 8 * self.level.vector_bytes)
    }
}

impl Dialect for Host<'_> {
    fn processor(&self) -> Processor {
        let Level { triple, processor, extensions, .. } = *self.level;
        Processor { triple, cpu: processor.to_owned(), features: extensions.to_owned(), object: FileType::Object }
    }

    /// The vectors and the unrolling are the kernel's own, so what is left is the arithmetic of addresses.
    fn passes(&self) -> &'static str {
        "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),loop(indvars),early-cse,adce)"
    }

    fn polls(&self) -> bool {
        true
    }

    /// The host runs signal handlers, which may use the tile registers and give them up. No sum is in them here.
    fn resume(&self, ir: &Ir, kernel: &Kernel) {
        if kernel.body.iter().any(|stmt| matches!(stmt, Stmt::Tiles(TileOp::Acquire))) {
            dots::configure_tiles(ir);
        }
    }

    fn enter<'c>(&self, ir: &Ir<'c>, kernel: &Kernel) -> Entry<'c> {
        let (pointer, word, bits) = (ir.pointer(0), ir.ty(ScalarType::I64), (8 * self.level.vector_bytes).to_string());
        let attributes =
            [("prefer-vector-width", bits.clone()), ("min-legal-vector-width", bits), ("no-builtins", String::new())];
        let function = ir.start_function(&kernel.name, &[pointer, word, pointer], &attributes);
        function.add_attribute(AttributeLoc::Param(2), ir.flag("noalias"));
        let [arguments, block, shared] = function.get_params()[..] else { unreachable!("it has three parameters") };
        let read = |(position, param): (i64, &crate::kernel::Param)| {
            let ty = if matches!(param.arg, Arg::Pointer(_)) { pointer } else { word };
            let value = ir.load(ty, ir.advance(arguments, ir.int(8 * position)), 8);
            value.set_name(&param.name);
            value
        };
        Entry { params: (0..).zip(&kernel.params).map(read).collect(), shared, thread: ir.int(0), block }
    }

    fn statement(&self, walker: &mut Walker, stmt: &Stmt) -> Result<(), LlvmError> {
        let (ir, pointer) = (walker.ir, walker.ir.pointer(0));
        match *stmt {
            Stmt::LoadLanes { to, from, count } => {
                let ty = ir.ty(walker.kernel.regs[to.reg].ty);
                let mask = first_lanes(ir, ty, walker.integers.value(count, ScalarType::I32));
                let args = [walker.integers.place(from).pointer(ir), mask, ty.const_zero()];
                walker.assign(&[to], [ir.intrinsic("llvm.masked.load", &[ty, pointer], &args)]);
            }
            Stmt::StoreLanes { value, to, count } => {
                let (value, mut count) = (walker.operand(value), walker.integers.value(count, ScalarType::I32));
                // Where LLVM 22 sees that one lane of a truncated vector is stored, it stores that lane untruncated.
                if self.level.lane_masks && lane_of(value.get_type()).is_int_type() {
                    count = opaque(ir, count, 'r');
                }
                let args = [value, walker.integers.place(to).pointer(ir), first_lanes(ir, value.get_type(), count)];
                ir.call_intrinsic("llvm.masked.store", &[value.get_type(), pointer], &args);
            }
            Stmt::StorePastCaches { value, to } => {
                let (value, to) = (walker.operand(value), walker.integers.place(to).pointer(ir));
                let (ty, hint) = (value.get_type(), ir.context.metadata_node(&[ir.int(1).into()]));
                let store = ir.store(to, value, ty.into_vector_type().get_size() * lane_bits(ty) / 8);
                store.set_metadata(hint, ir.context.get_kind_id("nontemporal")).expect("the hint is a node");
            }
            Stmt::Prefetch { at, cache } => {
                let (for_reading, locality, of_data) = (ir.int(0), ir.int(4 - cache), ir.int(1));
                let args = [walker.integers.place(at).pointer(ir), for_reading, locality, of_data];
                ir.call_intrinsic("llvm.prefetch", &[pointer], &args);
            }
            Stmt::Tiles(op) => dots::tiles(walker, self.level, op),
            ref other => return Err(LlvmError::unsupported(other)),
        }
        Ok(())
    }

    fn operation<'c>(&self, ir: &Ir<'c>, op: Op, result: Ty<'c>, args: &[Value<'c>]) -> Option<Value<'c>> {
        match (op, args) {
            (Op::MulAdd, &[a, b, c]) if self.target.features.basic_floats && lane_of(result).is_float_type() => {
                Some(ir.binary(Opcode::FAdd, ir.binary(Opcode::FMul, a, b), c))
            }
            (Op::Dot(operands), &[sums, a, b]) => Some(dots::vectors(ir, self.level, operands, sums, [a, b])),
            (Op::Convert | Op::ConvertUnsigned, &[value]) if result.is_vector_type() => {
                conversions::convert(ir, self.level, value, result, op == Op::Convert)
            }
            (Op::Narrow(Half::BF16), &[value]) => Some(round_to_bf16(ir, value, result)),
            (Op::Pin, &[value]) if self.fills_a_register(result) => Some(opaque(ir, value, self.level.register_class)),
            _ => None,
        }
    }
}

/// `value` in a register of `class`, where LLVM cannot see how it was made.
fn opaque<'c>(ir: &Ir<'c>, value: Value<'c>, class: char) -> Value<'c> {
    let call = ir.assembly_call(String::new(), format!("={class},0"), Some(value.get_type()), &[value]);
    call.try_as_basic_value().unwrap_basic()
}

/// The mask of the first `count` lanes of a vector like `shape`.
fn first_lanes<'c>(ir: &Ir<'c>, shape: Ty<'c>, count: Value<'c>) -> Value<'c> {
    let numbers = ir.vector(&(0..shape.into_vector_type().get_size()).map(|lane| ir.int(lane)).collect::<Vec<_>>());
    ir.compare(IntPredicate::SLT, numbers, ir.splat(count, numbers.get_type()))
}

fn round_to_bf16<'c>(ir: &Ir<'c>, value: Value<'c>, result: Ty<'c>) -> Value<'c> {
    let bits = ir.bitcast(value, shaped_like(result, ir.context.i32_type()));
    let high = ir.by_constant(Opcode::LShr, bits, 16);
    let nudge = ir.by_constant(Opcode::Add, ir.by_constant(Opcode::And, high, 1), 0x7fff);
    let rounded = ir.by_constant(Opcode::LShr, ir.binary(Opcode::Add, bits, nudge), 16);
    let is_nan = ir.compare_floats(FloatPredicate::UNO, value, value);
    ir.resize(ir.select(is_nan, ir.by_constant(Opcode::Or, high, 0x40), rounded), result, false)
}
