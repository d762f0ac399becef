//! No wave of an AMD kernel reaches a barrier while one of its accesses to LDS may be unfinished.

use super::example::Example;
use crate::sandbox::Sandbox;
use crate::support::in_parallel;
use einsmith_compiler::Code;
use einsmith_compiler::target::{Backend, Target};
use itertools::{Itertools, iproduct};
use std::collections::{HashMap, HashSet};

/// The disassembly of a code object, with labels in place of its branches' distances.
pub fn disassemble(code: &[u8]) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("kernel", code);
    sandbox.shell("llvm-objdump-22 -d --symbolize-operands kernel")
}

/// How many LDS operations may still be unfinished after an instruction, if it waits for them.
fn left_by_wait(words: &[&str]) -> Option<u32> {
    let hexadecimal = |word: &str| u32::from_str_radix(word.trim_start_matches("0x"), 16).unwrap();
    match words[0] {
        "s_waitcnt" => words.iter().find_map(|word| word.strip_prefix("lgkmcnt(")?.strip_suffix(')')?.parse().ok()),
        // The other counter of a joint wait is in the high byte.
        "s_wait_dscnt" | "s_wait_loadcnt_dscnt" | "s_wait_storecnt_dscnt" => Some(hexadecimal(words[1]) & 0xff),
        _ => None,
    }
}

/// A description of each barrier that some path reaches with an unfinished access to LDS.
///
/// It searches backwards from the barrier. LDS operations finish in order, so a wait that leaves `n` of them settles all
/// but the `n` before it, and the search ends once it has passed that many.
pub fn races(disassembly: &str) -> Vec<String> {
    let (mut code, mut labels) = (Vec::new(), HashMap::new());
    for line in disassembly.lines() {
        if let Some(label) = line.strip_suffix(">:").and_then(|start| start.split('<').next_back()) {
            labels.insert(label, code.len());
        } else if line.starts_with('\t') {
            code.push(line.split("//").next().unwrap().split_whitespace().collect_vec());
        }
    }
    let mut sources = vec![Vec::new(); code.len() + 1];
    for (at, words) in code.iter().enumerate() {
        assert!(!["s_setpc", "s_swappc"].iter().any(|jump| words[0].starts_with(jump)), "{words:?} may lead anywhere");
        if words[0] == "s_branch" || words[0].starts_with("s_cbranch") {
            sources[labels[words[1]]].push(at);
        }
        if !matches!(words[0], "s_branch" | "s_endpgm") {
            sources[at + 1].push(at);
        }
    }
    let unfinished_at = |barrier: usize| {
        let (mut paths, mut seen) = (vec![(barrier, None::<u32>)], HashSet::new());
        while let Some((at, mut left)) = paths.pop() {
            match code[at][0] {
                // These use LDS's queue, and none of its memory.
                "ds_bpermute_b32" | "ds_permute_b32" | "ds_swizzle_b32" => left = left.map(|left| left - 1),
                name if name.starts_with("ds_") => {
                    return Some(format!("`{name}`, instruction {at}, reaches the barrier at {barrier} unwaited"));
                }
                _ => left = left.into_iter().chain(left_by_wait(&code[at])).min(),
            }
            let earlier = sources[at].iter().map(|&source| (source, left));
            paths.extend(earlier.filter(|path| left != Some(0) && seen.insert(*path)));
        }
        None
    };
    code.iter()
        .positions(|words| matches!(words[0], "s_barrier" | "s_barrier_signal"))
        .filter_map(unfinished_at)
        .collect()
}

pub fn amd_targets() -> Vec<&'static Target> {
    Target::all().iter().filter(|target| target.backend == Backend::Amdgpu).collect()
}

/// `C[m, n]` from two matrices with these types and axes.
pub fn product([input, result]: [&str; 2], [a, b]: [&str; 2], reduction: &str, [m, n, k]: [i64; 3]) -> Example {
    let join = if reduction == "sum" { '*' } else { '+' };
    Example::of(&format!(
        "contraction f(A: {input}[{a}], B: {input}[{b}]) -> C: {result}[m, n] {{
            C[m, n] = {reduction}[k](A[{a}] {join} B[{b}])  sizes {{ m = {m}, n = {n}, k = {k} }}
        }}"
    ))
}

fn large_product() -> Example {
    product(["bf16"; 2], ["m, k", "n, k"], "sum", [8192, 4096, 4096])
}

pub fn default_kernels(example: &Example, target: &'static Target) -> Vec<String> {
    let launches = example.default_plan(target).variant(Code::Native).unwrap().launches;
    launches.iter().map(|launch| disassemble(&launch.code)).collect()
}

/// `machine_code` holds the examples to the same.
#[test]
fn default_kernels_wait_for_lds_before_every_barrier() {
    let programs = [
        large_product(),
        product(["bf16"; 2], ["k, m", "k, n"], "sum", [1024, 1024, 8192]),
        product(["f16"; 2], ["m, k", "k, n"], "sum", [5124, 700, 2048]),
        product(["f16"; 2], ["m, k", "n, k"], "sum", [16, 4096, 14336]),
        product(["f32"; 2], ["k, m", "n, k"], "sum", [1001, 515, 333]),
        product(["f64"; 2], ["m, k", "n, k"], "sum", [2048, 2048, 2048]),
        product(["i8", "i32"], ["m, k", "n, k"], "sum", [4096, 4096, 4096]),
        product(["c64"; 2], ["m, k", "k, n"], "sum", [256, 256, 4096]),
        product(["f32"; 2], ["m, k", "n, k"], "max", [512, 512, 512]),
        Example::of("contraction f(A: f32[m, k]) -> C: f32[m] { C[m] = sum[k](A[m, k]) sizes { m = 9, k = 999999 } }"),
        Example::of("contraction f(A: f16[m, n]) -> C: f16[n, m] { C[n, m] = A[m, n] sizes { m = 4096, n = 4100 } }"),
    ];
    let results = in_parallel(&iproduct!(&programs, amd_targets()).collect_vec(), |&(program, target)| {
        let kernels = default_kernels(program, target);
        let races = kernels.iter().flat_map(|kernel| races(kernel));
        let faults = races.map(|race| format!("on {}, {race}:\n{}", target.name, program.name)).collect_vec();
        (kernels.iter().any(|kernel| kernel.contains("s_barrier")), faults)
    });
    let (have_barriers, faults): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    assert!(faults.concat().is_empty(), "{}", faults.concat().join("\n"));
    assert!(4 * have_barriers.iter().filter(|&&has| has).count() >= 3 * have_barriers.len());
}

#[test]
fn a_kernel_that_loses_its_waits_before_barriers_is_found_to_race() {
    in_parallel(&amd_targets(), |target| {
        let kernel = default_kernels(&large_product(), target).remove(0);
        let pieces = kernel.split_inclusive("\ts_barrier").map(|piece| match piece.rsplit_once("\tds_") {
            Some((start, end)) => format!("{start}\tds_{}", end.replace("s_wait", "s_nop ")),
            None => piece.to_owned(),
        });
        assert!(!races(&pieces.collect::<String>()).is_empty(), "{}:\n{kernel}", target.name);
    });
}

#[test]
fn the_search_follows_a_loop_back_and_counts_what_a_wait_leaves() {
    let count = |end: &str| {
        let body = format!("s_barrier; ds_read_b32 v0, v1; s_waitcnt lgkmcnt(0); ds_write_b32 v1, v0; {end}");
        races(&format!("<L0>:\n\t{}\n\ts_cbranch_scc1 L0\n\ts_endpgm", body.replace("; ", "\n\t"))).len()
    };
    let racing = ["s_nop 0", "s_waitcnt vmcnt(0)", "s_waitcnt lgkmcnt(1)", "s_wait_loadcnt_dscnt 0x1"];
    assert_eq!(racing.map(count), [1; 4]);
    assert_eq!(count("s_cbranch_execz L0; s_waitcnt lgkmcnt(0)"), 1);
    let safe = ["s_waitcnt lgkmcnt(0)", "ds_bpermute_b32 v0; s_waitcnt lgkmcnt(1)", "s_wait_loadcnt_dscnt 0x300"];
    assert_eq!(safe.map(count), [0; 3]);
}
