//! NVIDIA GPUs: PTX, which the driver assembles.
//!
//! The assembler allocates registers and schedules, so LLVM is asked only to tidy up.

mod copies;
mod high_products;
mod matrix;
mod opaque;
mod ptx;
mod sync;

use super::ir::{Ir, Ty, Value};
use super::{Dialect, Entry, LlvmError, Predication, Processor, Walker};
use crate::kernel::{Kernel, Op, ScalarType, Slot, Stmt};
use crate::target::{Target, oldest_ptx};
use einsmith_runtime::manifest::Arg;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::targets::FileType;
use inkwell::values::FunctionValue;
use ptx::{GLOBAL, Ptx, SHARED};
use std::collections::HashSet;

const KERNEL_CALLING_CONVENTION: u32 = 71;
const WHOLE_WARP: i32 = -1;

/// The dialect of one target.
pub struct Nvptx<'a> {
    target: &'a Target,
    /// The version of PTX, times ten.
    version: u32,
    /// The operands of a matrix instruction that need not be [hidden](opaque::hidden).
    always_read: HashSet<Slot>,
}

impl<'a> Nvptx<'a> {
    /// The dialect for `kernel`, in a version of PTX from `least` on.
    pub fn new(kernel: &Kernel, target: &'a Target, least: u32) -> Nvptx<'a> {
        let version = kernel.atoms.iter().map(oldest_ptx).fold(least, u32::max);
        Nvptx { target, version, always_read: opaque::always_read(kernel) }
    }
}

impl Dialect for Nvptx<'_> {
    fn processor(&self) -> Processor {
        let (cpu, features) = (self.target.name.to_owned(), format!("+ptx{}", self.version));
        Processor { triple: "nvptx64-nvidia-cuda", cpu, features, object: FileType::Assembly }
    }

    fn passes(&self) -> &'static str {
        "function(early-cse,simplifycfg,adce)"
    }

    fn amend(&self, code: &[u8]) -> Vec<u8> {
        high_products::widen(&String::from_utf8_lossy(code)).into_bytes()
    }

    fn enter<'c>(&self, ir: &Ir<'c>, kernel: &Kernel) -> Entry<'c> {
        let ty = |arg: &Arg| match arg {
            Arg::Pointer(_) => ir.pointer(GLOBAL),
            Arg::TensorMap(_) => ir.pointer(0),
            Arg::Scalar(..) | Arg::Int(_) => ir.ty(ScalarType::I64),
        };
        let types: Vec<_> = kernel.params.iter().map(|param| ty(&param.arg)).collect();
        let mut attributes =
            vec![("nvvm.maxntid", kernel.threads.to_string()), ("nvvm.minctasm", kernel.blocks_per_unit.to_string())];
        if kernel.cluster > 1 {
            attributes.push(("nvvm.cluster_dim", format!("{},1,1", kernel.cluster)));
        }
        let function = ir.start_function(&kernel.name, &types, &attributes);
        function.set_call_conventions(KERNEL_CALLING_CONVENTION);
        function.add_attribute(AttributeLoc::Function, ir.flag("convergent"));
        for ((position, param), value) in (0..).zip(&kernel.params).zip(function.get_params()) {
            value.set_name(&param.name);
            if matches!(param.arg, Arg::TensorMap(_)) {
                pass_tensor_map(ir, function, position);
            }
        }
        // The name has a character that no kernel's name has.
        let shared = ir.module.add_global(ir.context.i8_type().array_type(0), Some(SHARED.into()), "shared$memory");
        shared.set_alignment(1024);
        let special =
            |name, end| ir.below(ir.call(&format!("llvm.nvvm.read.ptx.sreg.{name}"), ir.ty(ScalarType::I32), &[]), end);
        Entry {
            params: function.get_params(),
            shared: shared.as_pointer_value().into(),
            thread: special("tid.x", kernel.threads),
            block: special("ctaid.x", i32::MAX as u32),
        }
    }

    fn statement(&self, walker: &mut Walker, stmt: &Stmt) -> Result<(), LlvmError> {
        match stmt {
            Stmt::Shuffle { to, value, lane } => {
                let (value, lane) = (walker.operand(*value), walker.integers.value(*lane, ScalarType::I32));
                walker.assign(&[*to], [shuffle(walker.ir, value, lane)]);
            }
            Stmt::AtomicAdd { value, to, .. } => copies::atomic_add(walker, *value, *to),
            Stmt::CopyAsync { from, to, bytes, mask } => copies::copy_async(walker, *from, *to, *bytes, *mask),
            Stmt::TensorLoad { map, origin, to, barrier, multicast } => {
                copies::tensor_load(walker, *map, origin, *to, *barrier, *multicast);
            }
            Stmt::TensorStore { map, origin, from, adds } => copies::tensor_store(walker, *map, origin, *from, *adds),
            Stmt::PrefetchMap(map) => copies::prefetch_map(walker, *map),
            Stmt::LoadMatrices { to, row, transposed } => matrix::load(walker, to, *row, *transposed),
            Stmt::StoreMatrices { values, row, transposed } => matrix::store(walker, values, *row, *transposed),
            Stmt::Mma { .. } => return matrix::multiply(walker, stmt, &self.always_read),
            Stmt::Sync(op) => sync::write(walker, op),
            other => return Err(LlvmError::unsupported(other)),
        }
        Ok(())
    }

    fn operation<'c>(&self, ir: &Ir<'c>, op: Op, result: Ty<'c>, args: &[Value<'c>]) -> Option<Value<'c>> {
        match op {
            Op::Exp2 => Some(ir.intrinsic("llvm.nvvm.ex2.approx.ftz", &[result], args)),
            Op::Reciprocal => Some(ir.call("llvm.nvvm.rcp.approx.ftz.f", result, args)),
            Op::AndXor => Some(ir.pure_assembly("lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r", result, args)),
            Op::PickBytes => Some(ir.call("llvm.nvvm.prmt", result, args)),
            Op::WidenE4m3 => Some(ir.pure_assembly("cvt.rn.f16x2.e4m3x2 $0, $1;", "=r,h", result, args)),
            _ => None,
        }
    }

    fn uniform<'c>(&self, ir: &Ir<'c>, value: Value<'c>) -> Value<'c> {
        shuffle(ir, value, ir.int(0))
    }

    fn elect<'c>(&self, ir: &Ir<'c>) -> Option<Value<'c>> {
        self.target.features.roles.then(|| {
            let result = ir.context.struct_type(&[ir.ty(ScalarType::I32), ir.ty(ScalarType::Bool)], false);
            ir.parts(ir.call("llvm.nvvm.elect.sync", result.into(), &[ir.int(WHOLE_WARP)]))[1]
        })
    }

    fn set_registers(&self, ir: &Ir, kernel: &Kernel, count: u32) {
        let at_launch = self.target.launch_registers(kernel.threads, kernel.blocks_per_unit);
        let direction = if count < at_launch { "dec" } else { "inc" };
        Ptx::default().run(ir, format!("setmaxnreg.{direction}.sync.aligned.u32 {count};"));
    }

    fn predication(&self) -> Option<&dyn Predication> {
        Some(&copies::Predicated)
    }
}

/// Without `grid_constant` TMA would be given the address of a copy in local memory.
fn pass_tensor_map<'c>(ir: &Ir<'c>, function: FunctionValue<'c>, position: u32) {
    let (context, kind) = (ir.context, Attribute::get_named_enum_kind_id);
    for attribute in [
        context.create_type_attribute(kind("byval"), context.i8_type().array_type(128).into()),
        context.create_enum_attribute(kind("align"), 64),
        context.create_string_attribute("nvvm.grid_constant", ""),
    ] {
        function.add_attribute(AttributeLoc::Param(position), attribute);
    }
}

fn shuffle<'c>(ir: &Ir<'c>, value: Value<'c>, lane: Value<'c>) -> Value<'c> {
    ir.call("llvm.nvvm.shfl.sync.idx.i32", value.get_type(), &[ir.int(WHOLE_WARP), value, lane, ir.int(31)])
}
