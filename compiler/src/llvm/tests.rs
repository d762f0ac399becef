//! Small kernels written by hand, through the vendors' assemblers.

use super::*;
use crate::kernel::{
    Buffer, Builder, Comparison, Descriptor, Half, MmaInput, Operand, Queue, Role, ScalarType, Slot, SyncOp, verify,
};
use crate::layout::Dim;
use crate::target::{Fragment, MmaAtom};
use einsmith_runtime::manifest::{Arg, Storage, TensorMapSpec};
use einsmith_runtime::{Element, HostExpr};
use std::process::Command;

fn target(name: &str) -> &'static Target {
    Target::named(name).unwrap()
}

fn gpus() -> impl Iterator<Item = &'static Target> {
    Target::all().iter().filter(|target| matches!(target.backend, Backend::Nvptx(_) | Backend::Amdgpu))
}

/// A kernel of `threads` that `write` fills, given an input and an output.
fn kernel(target: &Target, threads: u32, write: impl FnOnce(&Builder, Buffer, Buffer)) -> Kernel {
    let builder = Builder::new("probe", HostExpr::Const(1), threads, target.wave);
    let [input, output] =
        [0, 1].map(|at| Buffer::Global(builder.param(&format!("p{at}"), Arg::Pointer(Storage::Parameter(at)))));
    write(&builder, input, output);
    builder.finish()
}

fn text(kernel: &Kernel, target: &Target, format: Format) -> String {
    String::from_utf8(emit(kernel, target, format).unwrap()).unwrap()
}

/// What a command prints, run in a folder where the file `in` holds `input`.
fn tool(command: &str, input: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in"), input).unwrap();
    let output = Command::new("sh").args(["-c", command]).current_dir(&folder).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command}: {printed}");
    printed
}

/// The machine code of `kernel`, after any remarks of the assembler.
fn disassemble(kernel: &Kernel, target: &Target) -> String {
    verify(kernel, target).unwrap();
    let command = match target.backend {
        Backend::Amdgpu => "llvm-objdump-22 -d in".to_owned(),
        _ => format!("ptxas -arch {} in -o out && nvdisasm -c out", target.name),
    };
    tool(&command, &emit(kernel, target, Format::Object).unwrap())
}

/// Loads each slot from, or stores it to, a place of its own.
struct Traffic<'b> {
    builder: &'b Builder,
    input: Buffer,
    output: Buffer,
    used: std::cell::Cell<u32>,
}

impl<'b> Traffic<'b> {
    fn new(builder: &'b Builder, input: Buffer, output: Buffer) -> Self {
        Traffic { builder, input, output, used: 0.into() }
    }

    fn place(&self, buffer: Buffer) -> crate::kernel::Address {
        self.used.update(|used| used + 1);
        (self.builder.thread() * 8 + self.used.get() * 8192).into_buffer(buffer)
    }

    fn load(&self, scalar: ScalarType, count: u32) -> Vec<Slot> {
        let (slots, mask) = (self.builder.reg("", scalar, count), self.builder.int(1).expr);
        for &slot in &slots {
            self.builder.push(Stmt::Load {
                to: vec![slot],
                from: self.place(self.input),
                align: scalar.bytes(),
                mask,
                apart: false,
            });
        }
        slots
    }

    fn one(&self, scalar: ScalarType) -> Operand {
        self.load(scalar, 1)[0].into()
    }

    fn fragment(&self, fragment: &Fragment) -> Vec<Slot> {
        let scalar = match fragment.element {
            Element::F32 => ScalarType::F32,
            Element::F64 => ScalarType::F64,
            _ => ScalarType::I32,
        };
        self.load(scalar, fragment.layout.size(Dim::Reg) * fragment.element.bytes() / scalar.bytes())
    }

    fn store(&self, value: impl Into<Operand>) {
        let (value, mask) = (value.into(), self.builder.int(1).expr);
        let align = self.builder.type_of(value).bytes();
        self.builder.push(Stmt::Store { values: vec![value], to: self.place(self.output), align, mask });
    }
}

fn issue(traffic: &Traffic, atom: &MmaAtom, tile: Buffer) {
    let builder = traffic.builder;
    let acc = traffic.fragment(&atom.acc);
    let [a, b] = [&atom.a, &atom.b].map(|fragment| match fragment.is_shared() {
        true => {
            let start = builder.int(1024).into_buffer(tile);
            MmaInput::Shared(Descriptor { start, bits: 1 << 62 | 64 << 32, transposed: false })
        }
        false => MmaInput::Regs(traffic.fragment(fragment).into_iter().map(Operand::from).collect()),
    });
    let multiply = Stmt::Mma { atom: builder.atom(atom), acc: acc.clone(), a, b, overwrites: false };
    if atom.is_async() {
        builder.sync(SyncOp::MmaFence { regs: acc.clone() });
        builder.push(multiply);
        builder.sync(SyncOp::Commit(Queue::Mma));
        builder.sync(SyncOp::WaitGroups { queue: Queue::Mma, pending: 0, regs: acc.clone() });
    } else {
        builder.push(multiply);
    }
    acc.into_iter().for_each(|slot| traffic.store(slot));
}

#[test]
fn every_kind_of_matrix_instruction_assembles() {
    for target in gpus() {
        let atoms: Vec<_> = target.mma.iter().filter(|atom| !atom.is_async() || atom.shape[1] == 24).collect();
        let kernel = kernel(target, 128, |builder, input, output| {
            let (traffic, tile) = (Traffic::new(builder, input, output), builder.shared("tile", 32768, 1024));
            atoms.iter().for_each(|atom| issue(&traffic, atom, tile));
        });
        let code = disassemble(&kernel, target);
        let issued =
            code.lines().filter(|line| ["MMA.", "MMA ", "v_mfma", "v_wmma"].iter().any(|name| line.contains(name)));
        assert!(issued.count() >= atoms.len() && !code.contains("serialized"), "{}:\n{code}", target.name);
    }
}

#[test]
fn the_widest_warpgroup_instructions_assemble() {
    let target = target("sm_90a");
    let wide = |atom: &&MmaAtom| atom.shape[1] >= 240 && atom.a.element == Element::I8 && atom.b.element == Element::I8;
    let kernel = kernel(target, 128, |builder, input, output| {
        let (traffic, tile) = (Traffic::new(builder, input, output), builder.shared("tile", 32768, 1024));
        target.mma.iter().filter(wide).for_each(|atom| issue(&traffic, atom, tile));
    });
    assert!(disassemble(&kernel, target).contains("IGMMA.64x256x32"));
}

#[test]
fn every_operation_assembles_with_no_call_to_a_library() {
    use Op::*;
    use ScalarType::*;
    let write = |traffic: &Traffic| {
        let apply = |op, result: ScalarType, args: &[ScalarType]| {
            let args: Vec<_> = args.iter().map(|&scalar| traffic.one(scalar)).collect();
            traffic.store(traffic.builder.compute(op, result, &args));
        };
        for ty in [I8, I16, I32, I64, F32, F64] {
            let (unary, binary): (&[Op], &[Op]) = match ty.is_float() {
                true => (&[Sqrt, Floor, RoundEven], &[Div]),
                false => (&[], &[MinUnsigned, MaxUnsigned, And, Or, Xor, Shl, Shr, ShrUnsigned]),
            };
            [Neg, Abs].iter().chain(unary).for_each(|&op| apply(op, ty, &[ty]));
            [Add, Sub, Mul, Min, Max].iter().chain(binary).for_each(|&op| apply(op, ty, &[ty; 2]));
            apply(MulAdd, ty, &[ty; 3]);
            for from in [I8, I32, I64, F32, F64] {
                [Convert, ConvertUnsigned].into_iter().for_each(|op| apply(op, ty, &[from]));
            }
            let less = traffic.builder.compute(Compare(Comparison::Less), Bool, &[traffic.one(ty), traffic.one(ty)]);
            traffic.store(traffic.builder.compute(Select, ty, &[less, traffic.one(ty), traffic.one(ty)]));
            traffic.store(traffic.builder.compute(Convert, ty, &[less]));
        }
        for half in [Half::F16, Half::BF16] {
            apply(Widen(half), F32, &[I16]);
            apply(Narrow(half), I16, &[F32]);
            apply(Narrow(half), I32, &[F32; 2]);
        }
        apply(Exp2, F32, &[F32]);
        apply(Reciprocal, F32, &[F32]);
        apply(Pack, I32, &[I8; 4]);
        apply(Extract(3), I16, &[I64]);
        apply(Bitcast, F64, &[I64]);
    };
    for target in ["sm_80", "sm_120a", "gfx90a", "gfx950", "gfx1201"].map(target) {
        let kernel = kernel(target, 64, |builder, input, output| write(&Traffic::new(builder, input, output)));
        assert!(!disassemble(&kernel, target).contains("swappc"));
    }
}

#[test]
fn a_product_and_a_sum_are_not_fused_and_a_pair_is_narrowed_at_once() {
    let write = |builder: &Builder, input, output| {
        let traffic = Traffic::new(builder, input, output);
        let [a, b, c] = [(); 3].map(|()| traffic.one(ScalarType::F32));
        let sum = builder.compute(Op::Add, ScalarType::F32, &[builder.compute(Op::Mul, ScalarType::F32, &[a, b]), c]);
        traffic.store(builder.compute(Op::Narrow(Half::BF16), ScalarType::I32, &[sum, a]));
    };
    for (name, product, narrow) in [("sm_90a", "FMUL", "F2FP"), ("gfx950", "v_mul_f32", "v_cvt_pk_bf16_f32")] {
        let code = disassemble(&kernel(target(name), 64, write), target(name));
        assert!(code.contains(product) && code.matches(narrow).count() == 1, "{code}");
    }
}

fn masked_copies(builder: &Builder, input: Buffer, output: Buffer) {
    let mask = builder.thread().lt(50).expr;
    let shapes =
        [(ScalarType::I8, 1), (ScalarType::I8, 2), (ScalarType::I16, 8), (ScalarType::F32, 4), (ScalarType::F64, 2)];
    let held = shapes.map(|(scalar, count)| (builder.reg("", scalar, count), scalar.bytes() * count));
    let place = |at: u32, buffer| (builder.thread() * 16 + at * 1024).into_buffer(buffer);
    for (at, (slots, align)) in (0..).zip(held.clone()) {
        builder.push(Stmt::Load { to: slots, from: place(at, input), align, mask, apart: false });
    }
    builder.sync(SyncOp::Barrier);
    for (at, (slots, align)) in (0..).zip(held) {
        let values = slots.into_iter().map(Operand::from).collect();
        builder.push(Stmt::Store { values, to: place(at, output), align, mask });
    }
}

#[test]
fn masked_accesses_are_wide_and_share_their_address_and_their_branch() {
    let ptx = text(&kernel(target("sm_80"), 64, masked_copies), target("sm_80"), Format::Assembly);
    assert!(!ptx.contains("bra") && ptx.matches("+4096]").count() == 2, "{ptx}");
    let code = disassemble(&kernel(target("sm_80"), 64, masked_copies), target("sm_80"));
    assert_eq!(code.matches("LDG.E.128").count(), 3, "{code}");

    // Only the stores need a branch.
    let code = disassemble(&kernel(target("gfx942"), 64, masked_copies), target("gfx942"));
    assert_eq!(code.matches("buffer_load_dwordx4").count(), 3, "{code}");
    assert!(code.matches("saveexec").count() == 1 && code.contains("offset:3072"), "{code}");
}

#[test]
fn shuffles_and_atomics_are_single_instructions() {
    let write = |builder: &Builder, input, output| {
        let traffic = Traffic::new(builder, input, output);
        let to = builder.reg("", ScalarType::I32, 1)[0];
        builder.push(Stmt::Shuffle {
            to,
            value: traffic.one(ScalarType::I32),
            lane: ((builder.thread() % 32) ^ 1).expr,
        });
        builder.sync(SyncOp::WaveBarrier);
        for value in
            [to.into(), traffic.one(ScalarType::F32), traffic.one(ScalarType::F64), traffic.one(ScalarType::I64)]
        {
            builder.push(Stmt::AtomicAdd { value, to: traffic.place(output), mask: builder.thread().lt(9).expr });
        }
    };
    for (name, shuffle, atomic) in [("sm_80", "SHFL", "RED.E.ADD"), ("gfx942", "ds_bpermute", "global_atomic_add")] {
        let code = disassemble(&kernel(target(name), 64, write), target(name));
        assert!(code.contains(shuffle) && code.matches(atomic).count() == 4, "{code}");
    }
}

#[test]
fn loops_are_unrolled_as_often_as_they_say() {
    for times in [1, 4] {
        let mut kernel = kernel(target("sm_80"), 64, |builder, input, output| {
            builder.repeat("k", [0, 64, 1].map(|bound| builder.int(bound)), |_| {
                let traffic = Traffic::new(builder, input, output);
                traffic.store(traffic.one(ScalarType::F32));
            });
        });
        let Stmt::For { unroll, .. } = &mut kernel.body[0] else { unreachable!() };
        *unroll = times;
        assert_eq!(disassemble(&kernel, target("sm_80")).matches("STG").count(), times as usize);
    }
}

fn producer(builder: &Builder, input: Buffer, tile: Buffer, barriers: Buffer) {
    let spec = TensorMapSpec {
        storage: Storage::Parameter(0),
        element: Element::F16,
        extents: vec![64.into(); 2],
        strides: vec![128.into()],
        sides: vec![64; 2],
        swizzle: 128,
    };
    let (map, origin) = (builder.param("map", Arg::TensorMap(spec)), vec![builder.int(0).expr; 2]);
    let [at, to] = [barriers, tile].map(|buffer| builder.int(0).into_buffer(buffer));
    builder.push(Stmt::Elect(builder.capture(|| {
        builder.push(Stmt::PrefetchMap(map));
        builder.sync(SyncOp::InitBarrier { at, count: 1 });
        builder.sync(SyncOp::FenceBarrierInit);
        builder.sync(SyncOp::ArriveExpect { at, bytes: 8192 });
        for multicast in [0, 3] {
            builder.push(Stmt::TensorLoad { map, origin: origin.clone(), to, barrier: at, multicast });
        }
        builder.sync(SyncOp::ProxyFence);
        builder.push(Stmt::TensorStore { map, origin: origin.clone(), from: to, adds: false });
    })));
    let from = (builder.thread() * 16).into_buffer(input);
    for (bytes, mask) in [(4, builder.int(1)), (16, builder.thread().lt(7))] {
        builder.push(Stmt::CopyAsync { from, to, bytes, mask: mask.expr });
    }
    builder.sync(SyncOp::ArriveAfterCopies { at });
    for queue in [Queue::Copies, Queue::TensorStores] {
        builder.sync(SyncOp::Commit(queue));
        builder.sync(SyncOp::WaitGroups { queue, pending: 0, regs: Vec::new() });
    }
}

fn consumer(builder: &Builder, tile: Buffer, barriers: Buffer) {
    let (at, row) = (builder.int(0).into_buffer(barriers), (builder.thread() * 16).into_buffer(tile));
    builder.sync(SyncOp::Wait { at, parity: builder.int(0).expr });
    let held = builder.reg("", ScalarType::I32, 4);
    builder.push(Stmt::LoadMatrices { to: held.clone(), row, transposed: true });
    builder.sync(SyncOp::NamedBarrier { id: (builder.wave_id() / 4 + 1).expr, threads: 128 });
    builder.push(Stmt::StoreMatrices { values: vec![held[1].into()], row, transposed: false });
    for peer in [None, Some((builder.thread() % 2).expr)] {
        builder.sync(SyncOp::Arrive { at, peer });
    }
}

#[test]
fn every_asynchronous_statement_assembles() {
    let mut kernel = kernel(target("sm_90a"), 384, |builder, input, _| {
        let (tile, barriers) = (builder.shared("tile", 8192, 1024), builder.shared("barriers", 8, 8));
        let role = |threads, registers, body| Role { name: String::new(), threads, registers: Some(registers), body };
        builder.sync(SyncOp::AwaitPreviousLaunch);
        builder.push(Stmt::Roles(vec![
            role(0..128, 40, builder.capture(|| producer(builder, input, tile, barriers))),
            role(128..384, 232, builder.capture(|| consumer(builder, tile, barriers))),
        ]));
        builder.sync(SyncOp::AllowNextLaunch);
        builder.sync(SyncOp::ClusterBarrier);
    });
    (kernel.cluster, kernel.shared[1].offset) = (2, 8192);
    let code = disassemble(&kernel, target("sm_90a"));
    for instruction in
        ["DEALLOC", "TRY_ALLOC", "UTMALDG.2D.MULTICAST", "UTMASTG", "LDGSTS.E.BYPASS.128", "LDSM", "STSM"]
    {
        assert!(code.contains(instruction), "no {instruction} in {code}");
    }
}

#[test]
fn failures_inside_llvm_are_errors_and_later_kernels_still_compile() {
    let good = kernel(target("gfx90a"), 64, masked_copies);
    let before = emit(&good, target("gfx90a"), Format::Object).unwrap();

    let mut foreign = target("gfx942").mma.iter().find(|atom| atom.a.element == Element::F8E4M3Fnuz);
    let unselectable = kernel(target("gfx90a"), 64, |builder, input, output| {
        issue(&Traffic::new(builder, input, output), foreign.take().unwrap(), output);
    });
    let oversized = kernel(target("gfx90a"), 64, |builder, input, _| {
        masked_copies(builder, input, builder.shared("tile", 1 << 20, 16));
    });
    for (kernel, reason) in [(unselectable, "Cannot select"), (oversized, "local memory")] {
        let error = emit(&kernel, target("gfx90a"), Format::Object).unwrap_err();
        assert!(matches!(&error, LlvmError::Failed(message) if message.contains(reason)), "{error}");
    }
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(emit(&good, target("gfx90a"), Format::Object).unwrap(), before));
        }
    });
    assert!(matches!(emit(&good, target("simt64"), Format::Ir), Err(LlvmError::Simulated(_))));
}

#[test]
fn resources_come_from_the_code_object() {
    let kernel = kernel(target("gfx1100"), 64, |builder, input, _| {
        masked_copies(builder, input, builder.shared("tile", 6000, 16));
    });
    let used = resources(&emit(&kernel, target("gfx1100"), Format::Object).unwrap()).unwrap();
    let assembly = text(&kernel, target("gfx1100"), Format::Assembly);
    assert!(assembly.contains(&format!(".vgpr_count:     {}\n", used.vector_registers)), "{used} in {assembly}");
    assert_eq!((used.shared_bytes, used.scratch_bytes, used.vector_spills), (6000, 0, 0));
    assert!(resources(b"not an object").is_err());
}
