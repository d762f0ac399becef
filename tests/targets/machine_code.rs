//! The machine code of the examples under their default schedules, as the vendors' assemblers and disassemblers show it.

use super::{amd_barriers, example::Example};
use crate::sandbox::Sandbox;
use crate::support::{Case, devices_or, in_parallel, setting};
use einsmith_compiler::target::{Backend, Target};
use einsmith_compiler::{Code, llvm};
use einsmith_runtime::Element::{self, BF16, F16, F32, F64, I8};
use itertools::{Itertools, iproduct};
use regex_lite::Regex;

/// The examples that are large matrix products, with the real type of their operands.
const PRODUCTS: [(&str, Element); 10] = [
    ("attention_scores", BF16),
    ("ccsd_t", F64),
    ("convolution", F16),
    ("gated_mlp", BF16),
    ("gemm", F64),
    ("int8_scaled", I8),
    ("kmeans_distances", F32),
    ("linear", BF16),
    ("matmul", BF16),
    ("tensor_network", F64),
];

const MATRIX_INSTRUCTION: &str = r"\b([HIDQ]G?MMA|v_mfma_\w+|v_wmma_\w+)\b";
const WIDE_LOAD: &str = r"\b(UTMALDG|LDG(STS)?[.\w]*\.128|(global|buffer)_load_(dwordx4|b128))\b";

/// The disassembly of a GPU's kernel, and what is wrong with it. NVIDIA's is slow to make, and empty unless it `is_read`.
fn disassemble(target: &Target, code: &[u8], is_read: bool) -> (String, Option<String>) {
    if target.backend == Backend::Amdgpu {
        let (used, text) = (llvm::resources(code).unwrap(), amd_barriers::disassemble(code));
        let spills = used.vector_spills + used.scalar_spills + used.scratch_bytes > 0;
        let complaint = amd_barriers::races(&text).pop().or(spills.then(|| used.to_string()));
        return (text, complaint);
    }
    let sandbox = Sandbox::new();
    sandbox.write("kernel", code);
    let log = sandbox.shell(&format!("ptxas -v -arch {} kernel -o cubin 2>&1", target.name));
    let is_clean = log.contains(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
        && !log.contains("warning")
        && !log.contains("Performance Loss");
    (if is_read { sandbox.shell("nvdisasm -c -ndf cubin") } else { String::new() }, (!is_clean).then_some(log))
}

/// What is wrong with the code of `example` for `target`.
fn faults(example: &Example, target: &'static Target) -> Vec<String> {
    let plan = example.default_plan(target);
    let code = if target.backend == Backend::Simulated { Code::Simulated } else { Code::Native };
    let launches = plan.variant(code).unwrap().launches;
    if matches!(target.backend, Backend::Host | Backend::Simulated) {
        return Vec::new();
    }
    let product = PRODUCTS.iter().find(|(name, _)| *name == example.name);
    let each = launches.iter().map(|launch| disassemble(target, &launch.code, product.is_some()));
    let (texts, complaints): (Vec<_>, Vec<_>) = each.unzip();
    let mut faults = complaints.into_iter().flatten().collect_vec();
    if let Some((_, element)) = product {
        let has = |pattern, text: &&String| Regex::new(pattern).unwrap().is_match(text);
        let has_instruction = target.mma.iter().any(|atom| atom.a.element == *element && !atom.tf32);
        let products = texts.iter().filter(|text| !has_instruction || has(MATRIX_INSTRUCTION, text)).collect_vec();
        if products.is_empty() {
            faults.push("no matrix instruction".to_owned());
        } else if !products.iter().any(|text| has(WIDE_LOAD, text)) {
            faults.push("no 16-byte load".to_owned());
        }
    }
    let describe = |fault| format!("{} on {}: {fault}\n  {}", example.name, target.name, plan.schedules());
    faults.into_iter().map(describe).collect()
}

/// The later contractions of each file take the GPUs in turns, unless `EINSMITH_TEST_CASES` is set. All take minutes.
#[test]
fn every_example_is_clean_on_every_target() {
    let examples = Example::all();
    assert!(PRODUCTS.iter().all(|(name, _)| examples.iter().any(|example| example.name == *name)));
    let others = examples.iter().flat_map(Example::others).collect_vec();
    let gpus = Target::all().iter().filter(|target| matches!(target.backend, Backend::Nvptx(_) | Backend::Amdgpu));
    let has_turn = |number: usize, target: &Target| {
        number.is_multiple_of(3) || target.name == "sm_90a" || setting("EINSMITH_TEST_CASES").is_some()
    };
    let turns = iproduct!(others.iter().enumerate(), gpus.enumerate());
    let turns = turns.filter(|((first, _), (second, target))| has_turn(first + second, target));
    let turns = turns.map(|((_, example), (_, target))| (example, target));
    let pairs = iproduct!(&examples, Target::all()).chain(turns).collect_vec();
    let faults = in_parallel(&pairs, |&(example, target)| faults(example, target)).concat();
    assert!(faults.is_empty(), "{}", faults.iter().sorted().join("\n"));
}

/// Driver 580 drops one of this kernel's high products, if it is given any, and half of the results are then wrong.
#[test]
fn a_division_by_a_constant_takes_no_high_product_on_nvidia() {
    let source = "contraction f(A: c128[b, a, e], B: c128[c, e, d]) -> C: c128[a, d, c, b] {
        C[a, d, c, b] = sum[e](A[b, a, e] * B[c, e, d]) }";
    let items = "tile(a=6, d=16, c=1, b=18, e=8) waves(b=7, d=1) instruction(mma, m16n8k4) stages(6) \
        load(A=async, B=async) store(direct) producers(128) persistent(2) order(d, c, a, b)";
    let case = Case::new(source).sizes(&[("a", 12), ("b", 17), ("c", 5), ("d", 160), ("e", 64)]).schedule(items);
    for device in devices_or(&["sim:sm_90a"]).into_iter().filter(|device| device.target.features.roles) {
        let launches = case.check(&device).plan.variant(Code::Native).unwrap().launches;
        let (text, _) = disassemble(device.target, &launches[0].code, true);
        assert!(text.contains("IMAD.WIDE.U32") && !text.contains("IMAD.HI"), "{text}");
    }
}

/// Given a constant, driver 580 can widen another number in its place, and the zeros past a sum's end then add to it.
#[test]
fn no_operand_of_an_8_bit_float_product_is_a_constant_on_nvidia() {
    let source =
        "contraction f(A: f8e4m3[m, k], B: f8e4m3[n, k]) -> C: f32[m, n] { C[m, n] = sum[k](A[m, k] * B[n, k]) }";
    let items =
        "tile(m=16, n=8, k=96) waves(m=1, n=1, k=1) instruction(mma) rows(A) load(A=direct, B=direct) split_k(1)";
    let case = Case::new(source).sizes(&[("m", 16), ("n", 8), ("k", 69)]).schedule(items);
    for device in devices_or(&["sim:sm_90a"]).into_iter().filter(|device| device.target.features.tma) {
        let launches = case.check(&device).plan.variant(Code::Native).unwrap().launches;
        let (text, _) = disassemble(device.target, &launches[0].code, true);
        let sources = Regex::new(r"UNPACK_B R\d+, (\S+)").unwrap();
        let sources = sources.captures_iter(&text).map(|found| found[1].to_owned()).collect_vec();
        let is_register = Regex::new(r"^U?R\d").unwrap();
        assert!(!sources.is_empty() && sources.iter().all(|source| is_register.is_match(source)), "{sources:?}");
    }
}

/// The tile is too small for an interleaved loop.
#[test]
fn a_product_on_amd_needs_no_padding_and_multiplies_before_it_awaits_its_prefetch() {
    let example = Example::named("linear");
    let items = "tile(m=64, n=64, k=64) waves(m=2, n=2, k=1) stages(2) load(X=registers, W=registers) store(direct)";
    let [product, wait] = [MATRIX_INSTRUCTION, "vmcnt|loadcnt"].map(|pattern| Regex::new(pattern).unwrap());
    for target in Target::all().iter().filter(|target| target.backend == Backend::Amdgpu) {
        let plan = example.plan(target, example.program.sizes().last().unwrap(), &items.parse().unwrap());
        assert_eq!(plan.kernels().unwrap()[0].shared_bytes(), 2 * (64 + 64) * 64 * 2, "{}", target.name);
        let assembly = plan.assembly().unwrap();
        let products = &assembly[product.find(&assembly).unwrap().start()..];
        let [early, all] = [wait.split(products).next().unwrap(), products].map(|text| product.find_iter(text).count());
        assert!(2 * early >= all, "{} waits after {early} of {all} products", target.name);
        let mut shared = assembly.split_whitespace().filter(|word| word.starts_with("ds_"));
        assert!(shared.all(|name| name.ends_with("_b128")), "{}:\n{assembly}", target.name);
    }
}
