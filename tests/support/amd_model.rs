//! A device that runs the LLVM IR that was emitted for an AMD GPU, on the host.
//!
//! The IR is compiled as it is, except that each AMD intrinsic becomes a call that suspends the thread, which is a
//! coroutine. A wave runs as far as it can before the next starts, so a missing barrier gives a wrong answer.

use super::amd_memory::WaveMemory;
use super::amd_tables::{Instruction, Tables, input_types};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use einsmith_compiler::target::Target;
use einsmith_runtime::{
    Cpu, Device, DeviceError, DeviceInfo, Element, LaunchArg, Module, Number, Prepared, ResolvedLaunch, Stream,
};
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::llvm_sys::core::LLVMSetInitializer;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module as LlvmModule};
use inkwell::targets::TargetMachine;
use inkwell::values::{AsValueRef, BasicMetadataValueEnum, FunctionValue};
use inkwell::{AddressSpace, OptimizationLevel};
use itertools::{Itertools, iproduct, izip};
use std::cell::Cell;
use std::sync::Arc;

/// The device. Its `code` is LLVM IR as text.
pub struct AmdModel {
    memory: Cpu,
    info: DeviceInfo,
    target: &'static Target,
    tables: &'static Tables,
}

impl AmdModel {
    /// A model of a small card.
    pub fn new(target: &'static Target, tables: &'static Tables) -> AmdModel {
        let memory = Cpu::new(Some(1)).unwrap();
        let (id, targets) = (format!("model:{}", target.name), vec![target.name.to_owned()]);
        AmdModel { info: DeviceInfo { id, targets, units: 3, ..memory.info().clone() }, memory, target, tables }
    }
}

// SAFETY (each `unsafe` block below): memory is the CPU device's, whose contract is the same.
// SAFETY: its name is its own, and it gives out only memory that it has allocated.
unsafe impl Device for AmdModel {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<u64, DeviceError> {
        self.memory.allocate(bytes)
    }

    unsafe fn free(&self, address: u64) {
        unsafe { self.memory.free(address) }
    }

    unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<(), DeviceError> {
        unsafe { self.memory.upload(address, bytes) }
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<(), DeviceError> {
        unsafe { self.memory.download(address, bytes) }
    }

    unsafe fn load(&self, code: &[u8], entry: &str) -> Result<Module, DeviceError> {
        Ok(Arc::new((code.to_vec(), entry.to_owned())))
    }

    fn prepare(&self, module: &Module, launch: &ResolvedLaunch) -> Result<Box<dyn Prepared>, DeviceError> {
        let (code, entry) = module.downcast_ref::<(Vec<u8>, String)>().unwrap().clone();
        Ok(Box::new(Launch { code, entry, launch: launch.clone(), target: self.target, tables: self.tables }))
    }

    fn synchronize(&self, _: Stream) -> Result<(), DeviceError> {
        Ok(())
    }
}

struct Launch {
    code: Vec<u8>,
    entry: String,
    launch: ResolvedLaunch,
    target: &'static Target,
    tables: &'static Tables,
}

/// The arguments of a call, and in the last row its result.
pub type Frame = [[u8; 64]; 10];
pub const RESULT: usize = 9;

/// A suspended call of the intrinsic with this number.
type Call = (usize, *mut Frame);
type Thread = Coroutine<(), Call, ()>;

thread_local!(static RUNNING: Cell<*const Yielder<(), Call>> = const { Cell::new(std::ptr::null()) });

extern "C" fn suspend(intrinsic: usize, frame: *mut Frame) {
    let thread = RUNNING.get();
    // SAFETY: a coroutine sets `RUNNING` to its own yielder whenever it starts or goes on.
    unsafe { &*thread }.suspend((intrinsic, frame));
    RUNNING.set(thread);
}

impl Prepared for Launch {
    unsafe fn launch(&self, _: Stream) -> Result<(), DeviceError> {
        let context = Context::create();
        let text = MemoryBuffer::create_from_memory_range_copy(&[&self.code[..], b"\0"].concat(), "kernel");
        let module = context.create_module_from_ir(text).unwrap();
        let names = move_to_host(&context, &module, module.get_function(&self.entry).unwrap(), &self.launch.args);
        let matrix = |name: &String| name.contains("ma.").then(|| self.tables.instruction(self.target.name, name));
        let intrinsics = names.iter().map(|name| (name.as_str(), matrix(name))).collect_vec();

        let engine = module.create_jit_execution_engine(OptimizationLevel::None).unwrap();
        let mut shared = vec![0u128; self.target.limits.shared_per_block as usize / 16];
        if let Some(global) = module.get_first_global() {
            global.set_linkage(Linkage::External);
            // SAFETY: with no initializer it is a declaration, which the next line resolves.
            unsafe { LLVMSetInitializer(global.as_value_ref(), std::ptr::null_mut()) };
            engine.add_global_mapping(&global.as_pointer_value(), shared.as_mut_ptr() as usize);
        }
        // SAFETY: `move_to_host` gave `thread` this type.
        let thread = unsafe { engine.get_function::<unsafe extern "C" fn()>("thread").unwrap().as_raw() };
        let mut stacks = (0..self.launch.block).map(|_| DefaultStack::new(256 << 10).unwrap()).collect();
        for block in 0..self.launch.grid {
            // All ones is NaN in most float types, so reading what was never written shows.
            shared.fill(u128::MAX);
            stacks = self.run_block(block, thread, &intrinsics, stacks);
        }
        Ok(())
    }
}

impl Launch {
    /// Runs a work-group with a thread on each of `stacks`, and gives them back.
    fn run_block(
        &self,
        block: u32,
        body: unsafe extern "C" fn(),
        intrinsics: &[(&str, Option<Instruction>)],
        stacks: Vec<DefaultStack>,
    ) -> Vec<DefaultStack> {
        let start = |stack| {
            Thread::with_stack(stack, move |yielder, ()| {
                RUNNING.set(yielder);
                // SAFETY: the caller of `launch` vouches for the kernel's memory.
                unsafe { body() }
            })
        };
        let mut threads = stacks.into_iter().map(start).collect_vec();
        let width = self.target.wave as usize;
        let mut memories = threads.chunks(width).map(|_| WaveMemory::default()).collect_vec();
        loop {
            let waves = izip!((0..).step_by(width), threads.chunks_mut(width), &mut memories);
            let waiting =
                waves.map(|(first, wave, memory)| self.run_wave(block, first, wave, memory, intrinsics)).collect_vec();
            assert!(waiting.iter().all_equal(), "only some waves reached a barrier");
            if !waiting[0] {
                assert!(memories.iter().all(WaveMemory::is_idle), "a copy outlives its work-group");
                return threads.into_iter().map(Thread::into_stack).collect();
            }
        }
    }

    /// Runs a wave to its next barrier, or to its end, and says whether it was a barrier.
    fn run_wave(
        &self,
        block: u32,
        first: u32,
        wave: &mut [Thread],
        memory: &mut WaveMemory,
        intrinsics: &[(&str, Option<Instruction>)],
    ) -> bool {
        loop {
            let advance = |(id, thread): (u32, &mut Thread)| loop {
                let CoroutineResult::Yield((intrinsic, frame)) = thread.resume(()) else { return None };
                // SAFETY: the frame is on the stack of a coroutine that stays suspended while it is used.
                let frame = unsafe { &mut *frame };
                let name = intrinsics[intrinsic].0;
                if !serve_alone(name, frame, id, block) && !memory.serve_lane(name, frame) {
                    return Some((intrinsic, frame));
                }
            };
            let calls = (first..).zip(wave.iter_mut()).map(advance).collect_vec();
            let called = calls.iter().map(|call| call.as_ref().map(|(intrinsic, _)| *intrinsic)).all_equal_value();
            let Some(intrinsic) = called.expect("the lanes of a wave diverged") else { return false };
            let mut lanes = calls.into_iter().flatten().map(|(_, frame)| frame).collect_vec();
            match &intrinsics[intrinsic] {
                ("llvm.amdgcn.s.barrier", _) => return true,
                ("llvm.amdgcn.wave.barrier", _) => {}
                (name, _) if name.starts_with("llvm.amdgcn.readfirstlane") => {
                    assert!(lanes.iter().map(|frame| frame[0]).all_equal(), "it is only used on uniform values");
                    permute(&mut lanes, 0, |_| 0);
                }
                ("llvm.amdgcn.ds.bpermute", _) => {
                    permute(&mut lanes, 1, |frame| usize::from(frame[0][0]) / 4 % self.target.wave as usize);
                }
                (name, Some(instruction)) => multiply(self.target.name, name, instruction, &mut lanes),
                (name, None) => assert!(memory.serve_wave(name, &mut lanes), "{name} has no model"),
            }
        }
    }
}

/// Answers a call that involves no other thread.
fn serve_alone(name: &str, frame: &mut Frame, thread: u32, block: u32) -> bool {
    let float = Element::F32.read(&frame[0][..4]).real();
    let (element, value) = match name {
        "llvm.amdgcn.workitem.id.x" => (Element::U32, Number::Integer(thread.into())),
        "llvm.amdgcn.workgroup.id.x" => (Element::U32, Number::Integer(block.into())),
        "llvm.amdgcn.exp2.f32" => (Element::F32, Number::Float(float.exp2())),
        "llvm.amdgcn.rcp.f32" => (Element::F32, Number::Float(float.recip())),
        "llvm.amdgcn.sched.barrier" | "llvm.amdgcn.s.wait.dscnt" => return true,
        NARROW_TO_BF16 => (Element::BF16, Number::Float(float)),
        _ => return false,
    };
    element.write(value, &mut frame[RESULT][..element.bytes() as usize]);
    true
}

/// Gives each lane an argument of the lane that `source` picks; of a lane that is absent, 0.
fn permute(lanes: &mut [&mut Frame], argument: usize, source: impl Fn(&Frame) -> usize) {
    for lane in 0..lanes.len() {
        lanes[lane][RESULT] = lanes.get(source(lanes[lane])).map_or([0; 64], |frame| frame[argument]);
    }
}

fn multiply(target: &str, name: &str, instruction: &Instruction, lanes: &mut [&mut Frame]) {
    let [left, right] = input_types(target, name, |argument| lanes[0][argument][0]);
    let sum = name.split('.').find_map(Element::from_name).unwrap();
    let [a, b, c] = if name.contains("iu8") { [1, 3, 4] } else { [0, 1, 2] };
    let bytes = |element: Element, slot: usize| slot * element.bytes() as usize..(slot + 1) * element.bytes() as usize;
    let kept = if name.contains("xf32") { !0x1fff } else { u128::MAX };
    let read = |argument: usize, element: Element, holders: &Vec<Vec<Vec<[usize; 2]>>>, kept: u128| {
        let value = |held: &Vec<[usize; 2]>| {
            let copies = held.iter().map(|&[lane, slot]| &lanes[lane][argument][bytes(element, slot)]);
            let value =
                element.read(copies.clone().all_equal_value().expect("lanes that must repeat each other differ"));
            element.decode(element.encode(value) & kept).real()
        };
        holders.iter().map(|row| row.iter().map(value).collect_vec()).collect_vec()
    };
    let (a, b) = (read(a, left, &instruction.a, kept), read(b, right, &instruction.b, kept));
    let c = read(c, sum, &instruction.d, u128::MAX);
    for (m, n) in iproduct!(0..c.len(), 0..c[0].len()) {
        let total = c[m][n] + a[m].iter().zip(&b).map(|(a, row)| a * row[n]).sum::<f64>();
        let total = if sum == Element::I32 { Number::Integer(total as i128) } else { Number::Float(total) };
        let [lane, slot] = instruction.d[m][n][0];
        sum.write(total, &mut lanes[lane][RESULT][bytes(sum, slot)]);
    }
}

/// The helper that the host's code generator calls for it, which the C library may lack.
const NARROW_TO_BF16: &str = "__truncsfbf2";

/// Retargets `module`, and adds the function `thread`, which calls `kernel` with `args`. Returns the names of the
/// functions that now suspend the thread, by number.
fn move_to_host<'c>(
    context: &'c Context,
    module: &LlvmModule<'c>,
    kernel: FunctionValue<'c>,
    args: &[LaunchArg],
) -> Vec<String> {
    inkwell::targets::Target::initialize_native(&Default::default()).unwrap();
    module.set_triple(&TargetMachine::get_default_triple());
    module.set_data_layout(&inkwell::targets::TargetData::create("").get_data_layout());
    kernel.set_call_conventions(0);
    let features = TargetMachine::get_host_cpu_features().to_string();
    let for_host = |function: FunctionValue| {
        function.add_attribute(AttributeLoc::Function, context.create_string_attribute("target-features", &features));
    };
    for_host(kernel);

    let (builder, word) = (context.create_builder(), context.i64_type());
    let narrow =
        module.add_function(NARROW_TO_BF16, context.bf16_type().fn_type(&[context.f32_type().into()], false), None);
    let mut shims = vec![(NARROW_TO_BF16.to_owned(), narrow)];
    for intrinsic in module.get_functions().collect_vec() {
        let name = intrinsic.get_name().to_str().unwrap();
        if name.starts_with("llvm.amdgcn.") {
            let shim = module.add_function("shim", intrinsic.get_type(), None);
            intrinsic.replace_all_uses_with(shim);
            shims.push((name.to_owned(), shim));
        }
    }
    for (number, &(_, shim)) in (0..).zip(&shims) {
        for_host(shim);
        builder.position_at_end(context.append_basic_block(shim, ""));
        let row_type = context.i8_type().vec_type(64);
        let frame = builder.build_alloca(row_type.array_type(RESULT as u32 + 1), "").unwrap();
        builder.build_store(frame, row_type.const_zero()).unwrap();
        // SAFETY: the index is that of a row of the frame.
        let row =
            |at: usize| unsafe { builder.build_gep(row_type, frame, &[word.const_int(at as u64, false)], "") }.unwrap();
        for (at, value) in shim.get_param_iter().enumerate() {
            builder.build_store(row(at), value).unwrap();
        }
        let signature = context.void_type().fn_type(&[word.into(), frame.get_type().into()], false);
        let callee = word
            .const_int(suspend as *const () as u64, false)
            .const_to_pointer(context.ptr_type(AddressSpace::default()));
        builder
            .build_indirect_call(signature, callee, &[word.const_int(number, false).into(), frame.into()], "")
            .unwrap();
        let result = shim.get_type().get_return_type().map(|ty| builder.build_load(ty, row(RESULT), "").unwrap());
        builder.build_return(result.as_ref().map(|value| value as _)).unwrap();
    }

    let thread = module.add_function("thread", context.void_type().fn_type(&[], false), None);
    builder.position_at_end(context.append_basic_block(thread, ""));
    let constant = |arg: &LaunchArg| match *arg {
        LaunchArg::Pointer(address, _) => {
            word.const_int(address, false).const_to_pointer(context.ptr_type(1.into())).into()
        }
        LaunchArg::Word(bits) => word.const_int(bits, false).into(),
        LaunchArg::TensorMap(_) => panic!("AMD GPUs have no tensor maps"),
    };
    builder.build_call(kernel, &args.iter().map(constant).collect::<Vec<BasicMetadataValueEnum>>(), "").unwrap();
    builder.build_return(None).unwrap();
    shims.into_iter().map(|(name, _)| name).collect()
}
