//! inkwell with one type of value, since the kernel IR's verifier has already checked the types.

use crate::kernel::{ScalarType, Type};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use inkwell::types::{BasicType, BasicTypeEnum, FunctionType, VectorType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, CallSiteValue, FunctionValue,
    InstructionOpcode as Opcode, InstructionValue, MetadataValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use itertools::Itertools;

pub type Value<'c> = BasicValueEnum<'c>;
pub type Ty<'c> = BasicTypeEnum<'c>;

/// A module with one function, and the place in it where instructions go.
pub struct Ir<'c> {
    pub context: &'c Context,
    pub module: Module<'c>,
    pub builder: Builder<'c>,
}

/// The result of a builder's method, which fails only on a mistake in the emitter.
#[track_caller]
pub fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the emitter builds well-typed instructions inside a block")
}

/// The type of one lane of `ty`.
pub fn lane_of(ty: Ty) -> Ty {
    if let Ty::VectorType(vector) = ty { vector.get_element_type() } else { ty }
}

/// The bits in one lane of an integer or a float.
pub fn lane_bits(ty: Ty) -> u32 {
    match lane_of(ty) {
        Ty::FloatType(float) => float.get_bit_width(),
        other => other.into_int_type().get_bit_width(),
    }
}

/// `count` lanes of `lane`: a vector, or for 1 the lane itself.
pub fn lanes(lane: Ty, count: u32) -> Ty {
    match lane {
        _ if count == 1 => lane,
        Ty::FloatType(float) => float.vec_type(count).into(),
        other => other.into_int_type().vec_type(count).into(),
    }
}

/// As many lanes of `lane` as `shape` has.
pub fn shaped_like<'c>(shape: Ty<'c>, lane: impl Into<Ty<'c>>) -> Ty<'c> {
    lanes(lane.into(), if let Ty::VectorType(vector) = shape { vector.get_size() } else { 1 })
}

impl<'c> Ir<'c> {
    /// An empty module for `machine`.
    pub fn new(context: &'c Context, name: &str, machine: &TargetMachine) -> Ir<'c> {
        let module = context.create_module(name);
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        Ir { context, module, builder: context.create_builder() }
    }

    /// Adds a function that returns nothing, with string attributes, and goes to its first block.
    pub fn start_function(&self, name: &str, params: &[Ty<'c>], attributes: &[(&str, String)]) -> FunctionValue<'c> {
        let function = self.module.add_function(name, self.signature(None, params), None);
        function.add_attribute(AttributeLoc::Function, self.flag("nounwind"));
        for (key, value) in attributes {
            function.add_attribute(AttributeLoc::Function, self.context.create_string_attribute(key, value));
        }
        self.builder.position_at_end(self.context.append_basic_block(function, "entry"));
        function
    }

    /// An attribute that has no value.
    pub fn flag(&self, name: &str) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
    }

    /// The LLVM type of a register.
    pub fn ty(&self, ty: impl Into<Type>) -> Ty<'c> {
        let ty = ty.into();
        let lane = match ty.scalar {
            ScalarType::Bool => self.context.bool_type().into(),
            ScalarType::I8 => self.context.i8_type().into(),
            ScalarType::I16 => self.context.i16_type().into(),
            ScalarType::I32 => self.context.i32_type().into(),
            ScalarType::I64 => self.context.i64_type().into(),
            ScalarType::F32 => self.context.f32_type().into(),
            ScalarType::F64 => self.context.f64_type().into(),
        };
        lanes(lane, ty.lanes)
    }

    /// The type of pointers into an address space.
    pub fn pointer(&self, space: u16) -> Ty<'c> {
        self.context.ptr_type(AddressSpace::from(space)).into()
    }

    /// The low bits of `bits` in every lane of `ty`.
    pub fn constant(&self, ty: Ty<'c>, bits: u64) -> Value<'c> {
        let (lane, width) = (lane_of(ty), lane_bits(ty));
        let integer = if lane.is_int_type() { lane } else { self.ty(ScalarType::integer(width / 8)) };
        let value = integer.into_int_type().const_int(bits & (u64::MAX >> (64 - width)), false);
        self.splat(self.bitcast(value.into(), lane), ty)
    }

    /// An `i32`.
    pub fn int(&self, value: impl Into<i64>) -> Value<'c> {
        self.constant(self.ty(ScalarType::I32), value.into() as u64)
    }

    /// Arithmetic on two values of one type.
    pub fn binary(&self, opcode: Opcode, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        built(self.builder.build_binop(opcode, a, b, ""))
    }

    /// Arithmetic with a constant on the right.
    pub fn by_constant(&self, opcode: Opcode, a: Value<'c>, bits: u64) -> Value<'c> {
        self.binary(opcode, a, self.constant(a.get_type(), bits))
    }

    /// A conversion, or `value` itself if it has the type.
    pub fn cast(&self, opcode: Opcode, value: Value<'c>, to: Ty<'c>) -> Value<'c> {
        built(self.builder.build_cast(opcode, value, to, ""))
    }

    /// The same bits as another type.
    pub fn bitcast(&self, value: Value<'c>, to: Ty<'c>) -> Value<'c> {
        self.cast(Opcode::BitCast, value, to)
    }

    /// An integer at another width.
    pub fn resize(&self, value: Value<'c>, to: Ty<'c>, signed: bool) -> Value<'c> {
        let extend = if signed { Opcode::SExt } else { Opcode::ZExt };
        self.cast(if lane_bits(to) < lane_bits(value.get_type()) { Opcode::Trunc } else { extend }, value, to)
    }

    /// A comparison of integers.
    pub fn compare(&self, predicate: IntPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match (a, b) {
            (Value::VectorValue(a), Value::VectorValue(b)) => {
                built(self.builder.build_int_compare(predicate, a, b, "")).into()
            }
            _ => built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), "")).into(),
        }
    }

    /// A comparison of floats.
    pub fn compare_floats(&self, predicate: FloatPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match (a, b) {
            (Value::VectorValue(a), Value::VectorValue(b)) => {
                built(self.builder.build_float_compare(predicate, a, b, "")).into()
            }
            _ => built(self.builder.build_float_compare(predicate, a.into_float_value(), b.into_float_value(), ""))
                .into(),
        }
    }

    /// A float with its sign flipped.
    pub fn negate(&self, value: Value<'c>) -> Value<'c> {
        match value {
            Value::VectorValue(vector) => built(self.builder.build_float_neg(vector, "")).into(),
            _ => built(self.builder.build_float_neg(value.into_float_value(), "")).into(),
        }
    }

    /// `then` where `condition` holds, and else `otherwise`.
    pub fn select(&self, condition: Value<'c>, then: Value<'c>, otherwise: Value<'c>) -> Value<'c> {
        built(match condition {
            Value::VectorValue(lanes) => self.builder.build_select(lanes, then, otherwise, ""),
            _ => self.builder.build_select(condition.into_int_value(), then, otherwise, ""),
        })
    }

    /// A vector of these lanes; one lane alone stays a scalar.
    pub fn vector(&self, values: &[Value<'c>]) -> Value<'c> {
        if let [only] = values {
            return *only;
        }
        let ty = lanes(values[0].get_type(), values.len() as u32).into_vector_type();
        (0..).zip(values).fold(ty.get_poison().into(), |vector, (lane, value)| self.with_lane(vector, lane, *value))
    }

    /// `value` in every lane of `ty`.
    pub fn splat(&self, value: Value<'c>, ty: Ty<'c>) -> Value<'c> {
        let Ty::VectorType(ty) = ty else { return value };
        let poison = ty.get_poison().into();
        self.shuffle(self.with_lane(poison, 0, value), poison, (0..ty.get_size()).map(|_| 0))
    }

    /// These lanes of two vectors, counting on from the first into the second.
    pub fn shuffle(&self, a: Value<'c>, b: Value<'c>, sources: impl Iterator<Item = u32>) -> Value<'c> {
        let sources = VectorType::const_vector(&sources.map(|lane| self.int(lane)).collect_vec());
        built(self.builder.build_shuffle_vector(a.into_vector_value(), b.into_vector_value(), sources, "")).into()
    }

    /// `vector` with one lane replaced.
    pub fn with_lane(&self, vector: Value<'c>, lane: u32, value: Value<'c>) -> Value<'c> {
        let lane = self.int(lane).into_int_value();
        built(self.builder.build_insert_element(vector.into_vector_value(), value, lane, "")).into()
    }

    /// One lane of a vector.
    pub fn lane(&self, vector: Value<'c>, lane: u32) -> Value<'c> {
        built(self.builder.build_extract_element(vector.into_vector_value(), self.int(lane).into_int_value(), ""))
    }

    /// The lanes of a vector, the fields of a structure, or a scalar alone.
    pub fn parts(&self, value: Value<'c>) -> Vec<Value<'c>> {
        match value {
            Value::VectorValue(vector) => (0..vector.get_type().get_size()).map(|at| self.lane(value, at)).collect(),
            Value::StructValue(fields) => (0..fields.get_type().count_fields())
                .map(|at| built(self.builder.build_extract_value(fields, at, "")))
                .collect(),
            _ => vec![value],
        }
    }

    /// The address `bytes` after `pointer`. It may lie outside the object, as that of a masked access does.
    pub fn advance(&self, pointer: Value<'c>, bytes: Value<'c>) -> Value<'c> {
        let (byte, index) = (self.context.i8_type(), [bytes.into_int_value()]);
        // SAFETY: one index into bytes suits any pointer.
        built(unsafe { self.builder.build_gep(byte, pointer.into_pointer_value(), &index, "") }).into()
    }

    /// Reads a `ty`.
    pub fn load(&self, ty: Ty<'c>, pointer: Value<'c>, align: u32) -> Value<'c> {
        let value = built(self.builder.build_load(ty, pointer.into_pointer_value(), ""));
        set_alignment(value.as_instruction_value().expect("a load is an instruction"), align);
        value
    }

    /// As `load`, in an access that nothing merges with another.
    pub fn load_volatile(&self, ty: Ty<'c>, pointer: Value<'c>, align: u32) -> Value<'c> {
        let value = self.load(ty, pointer, align);
        value.as_instruction_value().and_then(|load| load.set_volatile(true).ok()).expect("it is a load");
        value
    }

    /// Writes `value`.
    pub fn store(&self, pointer: Value<'c>, value: Value<'c>, align: u32) -> InstructionValue<'c> {
        let store = built(self.builder.build_store(pointer.into_pointer_value(), value));
        set_alignment(store, align);
        store
    }

    /// Calls the function with this exact name, declaring it if it is new.
    pub fn call(&self, name: &str, result: Ty<'c>, args: &[Value<'c>]) -> Value<'c> {
        self.call_named(name, Some(result), args).try_as_basic_value().unwrap_basic()
    }

    /// As [`Ir::call`], for a function with or without a result.
    pub fn call_named(&self, name: &str, result: Option<Ty<'c>>, args: &[Value<'c>]) -> CallSiteValue<'c> {
        let declare = || self.module.add_function(name, self.signature(result, &types_of(args)), None);
        let function = self.module.get_function(name).unwrap_or_else(declare);
        built(self.builder.build_call(function, &as_arguments(args), ""))
    }

    /// Calls the intrinsic that is overloaded on `types`.
    pub fn intrinsic(&self, name: &str, types: &[Ty<'c>], args: &[Value<'c>]) -> Value<'c> {
        self.call_intrinsic(name, types, args).try_as_basic_value().unwrap_basic()
    }

    /// Says that the branch which ends `block` nearly always goes to its first target.
    pub fn expect_taken(&self, block: BasicBlock<'c>) {
        let weights =
            [self.context.metadata_string("branch_weights").into(), self.int(1000).into(), self.int(1).into()];
        self.attach(block.get_terminator().expect("the block has ended"), "prof", self.context.metadata_node(&weights));
    }

    /// As [`Ir::intrinsic`], for one that may have no result.
    pub fn call_intrinsic(&self, name: &str, types: &[Ty<'c>], args: &[Value<'c>]) -> CallSiteValue<'c> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(&self.module, types));
        built(self.builder.build_call(function.expect("LLVM has the intrinsic"), &as_arguments(args), ""))
    }

    /// Runs inline assembly in place: it is never dropped, reordered with memory accesses or moved across a branch.
    pub fn assembly(
        &self,
        text: String,
        constraints: String,
        results: &[Ty<'c>],
        args: &[Value<'c>],
    ) -> Vec<Value<'c>> {
        let result = match results {
            [] => None,
            [only] => Some(*only),
            _ => Some(self.context.struct_type(results, false).into()),
        };
        let call = self.assembly_call(text, constraints, result, args);
        call.add_attribute(AttributeLoc::Function, self.flag("convergent"));
        call.try_as_basic_value().basic().map_or(Vec::new(), |value| self.parts(value))
    }

    /// The call of inline assembly that has side effects.
    pub fn assembly_call(
        &self,
        text: String,
        constraints: String,
        result: Option<Ty<'c>>,
        args: &[Value<'c>],
    ) -> CallSiteValue<'c> {
        let signature = self.signature(result, &types_of(args));
        let code = self.context.create_inline_asm(signature, text, constraints, true, false, None, false);
        built(self.builder.build_indirect_call(signature, code, &as_arguments(args), ""))
    }

    /// One instruction whose result depends on its operands alone.
    pub fn pure_assembly(&self, text: &str, constraints: &str, result: Ty<'c>, args: &[Value<'c>]) -> Value<'c> {
        let signature = self.signature(Some(result), &types_of(args));
        let code =
            self.context.create_inline_asm(signature, text.into(), constraints.into(), false, false, None, false);
        let call = built(self.builder.build_indirect_call(signature, code, &as_arguments(args), ""));
        for flag in ["memory", "nounwind", "willreturn"] {
            call.add_attribute(AttributeLoc::Function, self.flag(flag));
        }
        call.try_as_basic_value().basic().expect("the instruction has a result")
    }

    fn signature(&self, result: Option<Ty<'c>>, params: &[Ty<'c>]) -> FunctionType<'c> {
        let params = params.iter().map(|&ty| ty.into()).collect_vec();
        result.map_or_else(|| self.context.void_type().fn_type(&params, false), |ty| ty.fn_type(&params, false))
    }

    /// The block that instructions go to.
    pub fn current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("the function has been started")
    }

    /// A new block, right after the current one.
    pub fn block(&self, name: &str) -> BasicBlock<'c> {
        self.context.insert_basic_block_after(self.current_block(), name)
    }

    /// Ends the current block with a jump.
    pub fn jump(&self, to: BasicBlock<'c>) -> InstructionValue<'c> {
        built(self.builder.build_unconditional_branch(to))
    }

    /// Ends the current block with a choice.
    pub fn branch(
        &self,
        condition: Value<'c>,
        then: BasicBlock<'c>,
        otherwise: BasicBlock<'c>,
    ) -> InstructionValue<'c> {
        built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise))
    }

    /// Writes instructions before `anchor`, and then goes back to the end of the current block.
    pub fn before<T>(&self, anchor: InstructionValue<'c>, write: impl FnOnce() -> T) -> T {
        let current = self.current_block();
        self.builder.position_before(&anchor);
        let written = write();
        self.builder.position_at_end(current);
        written
    }

    /// Attaches metadata of the named kind.
    pub fn annotate(&self, instruction: InstructionValue<'c>, kind: &str, fields: &[BasicMetadataValueEnum<'c>]) {
        self.attach(instruction, kind, self.context.metadata_node(fields));
    }

    /// Tells LLVM that the result of a call is below `end`.
    pub fn below(&self, call: Value<'c>, end: u32) -> Value<'c> {
        let instruction = call.as_instruction_value().expect("a call is an instruction");
        self.annotate(instruction, "range", &[self.int(0).into(), self.int(end).into()]);
        call
    }

    /// Tells LLVM to unroll the loop that `latch` closes exactly `times` times.
    pub fn unroll(&self, latch: InstructionValue<'c>, times: u32) {
        let hint = match times {
            ..=1 => vec![self.context.metadata_string("llvm.loop.unroll.disable").into()],
            _ => vec![self.context.metadata_string("llvm.loop.unroll.count").into(), self.int(times).into()],
        };
        let hint = self.context.metadata_node(&hint);
        let node = self.context.metadata_node(&[hint.into(), hint.into()]);
        // SAFETY: the node has an operand 0. Referring to itself there makes it distinct, as a loop's name must be.
        unsafe {
            core::LLVMReplaceMDNodeOperandWith(node.as_value_ref(), 0, core::LLVMValueAsMetadata(node.as_value_ref()))
        };
        self.attach(latch, "llvm.loop", node);
    }

    fn attach(&self, instruction: InstructionValue<'c>, kind: &str, node: MetadataValue<'c>) {
        instruction.set_metadata(node, self.context.get_kind_id(kind)).expect("the metadata is a node");
    }
}

fn set_alignment(access: InstructionValue, align: u32) {
    access.set_alignment(align).expect("an alignment is a power of two");
}

fn types_of<'c>(values: &[Value<'c>]) -> Vec<Ty<'c>> {
    values.iter().map(Value::get_type).collect()
}

fn as_arguments<'c>(values: &[Value<'c>]) -> Vec<BasicMetadataValueEnum<'c>> {
    values.iter().map(|&value| value.into()).collect()
}
