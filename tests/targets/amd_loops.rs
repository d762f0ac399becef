//! The main loops of large products on AMD GPUs under their default schedules, as the disassembly shows them.

use super::amd_barriers::{amd_targets, default_kernels, product, races};
use crate::support::in_parallel;
use einsmith_compiler::target::{Family, Target};
use einsmith_runtime::Element::{self, I8, I32};
use itertools::{Itertools, iproduct};

/// The loop with the most matrix instructions, a line for each instruction or label after its first label.
struct MainLoop(Vec<String>);

fn is_product(line: &str) -> bool {
    line.starts_with("v_mfma") || line.starts_with("v_wmma")
}

fn is_read(line: &str) -> bool {
    line.starts_with("ds_read") || line.starts_with("ds_load")
}

fn is_load(line: &str) -> bool {
    ["buffer_load", "global_load", "flat_load", "scratch_load"].iter().any(|name| line.starts_with(name))
}

fn is_lds(line: &str) -> bool {
    line.starts_with("ds_")
}

/// How many loads and how many accesses to LDS a wait leaves unfinished.
fn left_by(line: &str) -> [Option<usize>; 2] {
    let named = |counter: &str| line.split_once(counter)?.1.split(')').next()?.parse().ok();
    let immediate = line.split_once(" 0x").and_then(|(_, digits)| usize::from_str_radix(digits, 16).ok());
    match line.split(' ').next() {
        Some("s_waitcnt") => [named("vmcnt("), named("lgkmcnt(")],
        Some("s_wait_loadcnt") => [immediate, None],
        Some("s_wait_dscnt") => [None, immediate],
        Some("s_wait_loadcnt_dscnt") => [immediate.map(|both| both >> 8), immediate.map(|both| both & 0xff)],
        _ => [None; 2],
    }
}

impl MainLoop {
    fn of(disassembly: &str) -> MainLoop {
        let lines = disassembly.lines().map(|line| line.split("//").next().unwrap().trim().to_owned()).collect_vec();
        let loops = lines.iter().enumerate().filter(|(_, line)| line.contains("branch")).filter_map(|(end, line)| {
            let label = format!("<{}>:", line.split(' ').next_back()?);
            Some(MainLoop(lines[lines[..end].iter().position(|line| line.ends_with(&label))? + 1..=end].to_vec()))
        });
        loops.max_by_key(|it| (it.count(is_product), usize::MAX - it.0.len())).expect("there is a loop")
    }

    fn count(&self, is_counted: impl Fn(&str) -> bool) -> usize {
        self.0.iter().filter(|line| is_counted(line)).count()
    }

    /// For each instruction that `is_wanted`, the positions from it to the wait for it, which may be in a later turn.
    /// Those that a `counter` counts finish in order.
    fn flights(&self, is_wanted: fn(&str) -> bool, counter: usize) -> Vec<std::ops::Range<usize>> {
        let flight = |start: usize| {
            let mut later = 0;
            let is_wait = |&position: &usize| {
                let line = &self.0[position % self.0.len()];
                later += usize::from([is_load, is_lds][counter](line));
                left_by(line)[counter].is_some_and(|left| left <= later)
            };
            start..(start + 1..8 * self.0.len()).find(is_wait).expect("it is waited for")
        };
        self.0.iter().positions(|line| is_wanted(line)).map(flight).collect()
    }

    fn products_in(&self, positions: std::ops::Range<usize>) -> usize {
        positions.filter(|position| is_product(&self.0[position % self.0.len()])).count()
    }

    /// The most products in a row, or the most accesses to memory.
    fn longest_run(&self, of_products: bool) -> usize {
        let kinds = self.0.iter().filter(|line| is_product(line) || is_lds(line) || is_load(line));
        let runs = kinds.map(|line| is_product(line)).dedup_with_count();
        runs.filter(|(_, kind)| *kind == of_products).map(|(length, _)| length).max().unwrap_or(0)
    }

    /// Which of the marks of a good loop it lacks.
    fn faults(&self, target: &Target, is_transposed: bool) -> Vec<&'static str> {
        let (products, features) = (self.count(is_product), target.features);
        let mnemonic_has =
            |line: &str, parts: [&str; 2]| parts.iter().any(|it| line.split(' ').next().unwrap().contains(it));
        let all = |is_wanted: fn(&str) -> bool, holds: &dyn Fn(&str) -> bool| {
            self.count(is_wanted) > 0 && self.count(|line| is_wanted(line) && !holds(line)) == 0
        };
        // A tile that is awaited in the next turn is published in that turn, and multiplied in the one after.
        let is_two_ahead =
            |flight: std::ops::Range<usize>| flight.end >= self.0.len() && 3 * self.products_in(flight) >= products;
        // What would stand between each two products if the accesses were spread perfectly.
        let even_share = self.count(|line| is_lds(line) || is_load(line)).div_ceil(products);
        let is_rdna = target.mma[0].family == Family::Wmma;
        let marks = [
            ("one basic block", self.count(|line| line.ends_with(">:") || line.contains("branch")) == 1),
            ("LDS reads of 8 bytes or more", all(is_read, &|line| mnemonic_has(line, ["b64", "b128"]))),
            ("no accumulator moves", self.count(|line| line.starts_with("v_accvgpr")) == 0),
            ("loads of 16 bytes", all(is_load, &|line| mnemonic_has(line, ["dwordx4", "b128"]))),
            ("loads two tiles ahead", self.flights(is_load, 0).into_iter().all(is_two_ahead)),
            ("reads ahead of their use", self.flights(is_read, 1).into_iter().all(|it| self.products_in(it) > 0)),
            (
                "accesses spread out",
                self.longest_run(false) <= 2 * even_share + 1 && 4 * self.longest_run(true) <= products,
            ),
            ("few other vector instructions", is_rdna || self.count(|line| line.starts_with("v_")) <= 2 * products),
            ("loads straight into LDS", !features.wave_copy || all(is_load, &|line| line.ends_with(" lds"))),
            (
                "transposing reads",
                (self.count(|line| line.contains("_tr_b")) > 0) == (features.transposing_load && is_transposed),
            ),
        ];
        marks.into_iter().filter(|(_, holds)| !holds).map(|(mark, _)| mark).collect()
    }
}

/// The 16-bit inputs, and each signed 8-bit one for which `target` has an instruction.
fn inputs(target: &Target) -> Vec<Element> {
    let elements = target.mma.iter().map(|atom| atom.a.element);
    elements.filter(|element| element.bytes() <= 2 && *element != Element::U8).unique().collect()
}

#[test]
fn large_products_have_the_main_loops_of_the_best_kernels() {
    let types =
        amd_targets().into_iter().flat_map(|target| inputs(target).into_iter().map(move |input| (target, input)));
    let jobs = iproduct!(types, ["m, k", "k, m"], ["n, k", "k, n"]).collect_vec();
    assert_eq!(jobs.len(), 4 * (3 + 5 + 5 + 3 + 5));
    let faults = in_parallel(&jobs, |&((target, input), a, b)| {
        let result = if input == I8 {
            I32
        } else if input.bytes() == 1 {
            Element::BF16
        } else {
            input
        };
        let example = product([&input.to_string(), &result.to_string()], [a, b], "sum", [4096; 3]);
        let [kernel] = &default_kernels(&example, target)[..] else {
            panic!("{} needs several launches", example.name)
        };
        assert_eq!(races(kernel), [""; 0]);
        let faults = MainLoop::of(kernel).faults(target, a.starts_with('k') || b.starts_with('k'));
        let schedule = || example.default_plan(target).schedules();
        (!faults.is_empty())
            .then(|| format!("{input}[{a}] x [{b}] on {} lacks {faults:?}: {}", target.name, schedule()))
    });
    assert!(faults.iter().all(Option::is_none), "{}", faults.iter().flatten().join("\n"));
}

#[test]
fn a_plain_loop_is_seen_to_lack_those_marks() {
    let (example, target) = (product(["f32"; 2], ["k, m", "n, k"], "sum", [1001, 515, 333]), amd_targets()[1]);
    let items = "instruction(mfma) tile(m=48, n=48, k=16) waves(m=1, n=3) stages(2) split_k(1)".parse().unwrap();
    let plan = example.plan(target, example.program.sizes().last().unwrap(), &items);
    let code = plan.variant(einsmith_compiler::Code::Native).unwrap().launches.remove(0).code;
    let faults = MainLoop::of(&super::amd_barriers::disassemble(&code)).faults(target, false);
    for mark in ["LDS reads of 8 bytes or more", "loads of 16 bytes", "loads two tiles ahead", "accesses spread out"] {
        assert!(faults.contains(&mark), "{mark} is not among {faults:?}");
    }
}

#[test]
fn explain_counts_what_the_disassembly_shows() {
    in_parallel(&amd_targets(), |&target| {
        let example = product(["bf16"; 2], ["m, k", "k, n"], "sum", [4096; 3]);
        let plan = example.default_plan(target);
        let (explanation, code) =
            (plan.explanation_with_code(), plan.variant(einsmith_compiler::Code::Native).unwrap());
        let (said, code) = (explanation.kernels[0].machine_code.clone().unwrap(), &code.launches[0].code);
        let (counts, shown) = (said.main_loop.unwrap(), MainLoop::of(&super::amd_barriers::disassemble(code)));
        let counted =
            [is_product, is_read, is_load, |line: &str| !line.is_empty()].map(|kind| shown.count(kind) as u32);
        assert_eq!([counts.matrix, counts.lds_reads, counts.global_loads, counts.instructions], counted);
        let used = einsmith_compiler::llvm::resources(code).unwrap();
        assert_eq!((said.vector_registers, counts.basic_blocks), (used.vector_registers, 1));

        let (limits, waves) = (target.limits, plan.kernels().unwrap()[0].threads / target.wave);
        let by_registers = limits.registers_per_unit / 4 / target.wave / used.vector_registers;
        let by_lds = (limits.shared_per_unit / used.shared_bytes * waves).div_ceil(4);
        assert!((waves.div_ceil(4)..=by_registers.min(by_lds)).contains(&said.waves_per_simd), "{explanation}");
        let text = explanation.to_string();
        assert!(text.contains(&format!("{} matrix", counts.matrix)) && text.contains("for each SIMD"), "{text}");
    });
}
