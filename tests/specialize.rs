//! Which shapes get a kernel of their own, and what the others run.

use crate::embedding::{check_product, compiler, product};
use crate::sandbox::Sandbox;
use crate::support::in_parallel;
use einsmith::Specialize::{Always, Auto, Never};
use einsmith::runtime::{Element, Problem, View};
use einsmith::{Compiler, Kernel};
use einsmith_compiler::general::General;
use einsmith_compiler::network::Network;
use einsmith_compiler::program::{Einsum, check};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::Target;
use einsmith_compiler::{CompileRequest, plan};
use fastrand::Rng;
use itertools::{Itertools, iproduct};

/// The kernel of an einsum on dense operands of these shapes, and its problem.
fn pose(compiler: &Compiler, element: Element, subscripts: &str, shapes: &[&[i64]]) -> (Kernel, Problem) {
    let kernel =
        compiler.einsum(subscripts, &shapes.iter().map(|&shape| (element, shape)).collect_vec(), None).unwrap();
    let mut problem = kernel.signature().problem();
    for (parameter, shape) in kernel.signature().parameters.iter().zip(shapes) {
        problem.shape(&parameter.name, shape).unwrap();
    }
    let problem = problem.build().unwrap();
    (kernel, problem)
}

/// The schedule that one call of an einsum runs last.
fn call(compiler: &Compiler, subscripts: &str, shapes: &[&[i64]]) -> String {
    let (kernel, problem) = pose(compiler, Element::F32, subscripts, shapes);
    kernel.bind_once(&problem).unwrap().schedule().to_owned()
}

/// General kernels have indices such as `b0`, and a network's own have `x0`.
fn is_general(schedule: &str) -> bool {
    schedule.contains("b0=")
}

fn matrix_product(compiler: &Compiler) -> Kernel {
    pose(compiler, Element::F32, "mk,kn->mn", &[&[2, 2], &[2, 2]]).0
}

#[test]
fn three_hundred_random_products_compile_at_most_six_kernels() {
    let compiler = compiler("cpu");
    for kernel in [matrix_product(&compiler), product(&compiler)] {
        let mut rng = Rng::with_seed(1);
        (0..300).for_each(|_| check_product(&kernel, [(); 3].map(|()| rng.i64(1..=200))));
        assert!(kernel.variant_count() <= 6, "{kernel:?} has {} kernels", kernel.variant_count());
    }
}

#[test]
fn a_decoding_loop_compiles_at_most_ten_kernels() {
    for (device, batch) in [("sim:sm_90a", 1), ("sim:sm_90a", 32), ("cpu", 1)] {
        let decode = compiler(device).load("examples/attention.contraction:decode").unwrap();
        for keys in 1..=4096 {
            let (mut problem, cache) = (decode.signature().problem(), [batch, 8, keys, 128]);
            problem.shape("Q", &[batch, 8, 4, 128]).unwrap().shape("K", &cache).unwrap().shape("V", &cache).unwrap();
            let binding = decode.bind_once(&problem.build().unwrap()).unwrap();
            assert!(device == "cpu" || binding.schedule().contains("include("), "{keys} keys: {}", binding.schedule());
        }
        assert!(decode.variant_count() <= 10, "{} kernels on {device}", decode.variant_count());
    }
}

#[test]
fn equal_work_shares_a_kernel_and_a_count() {
    let spellings: [(&str, [&[i64]; 2]); 4] = [
        ("ij,jk->ik", [&[60, 50], &[50, 80]]),
        ("ba,cb->ca", [&[50, 80], &[60, 50]]),
        ("asb,btc->astc", [&[30, 2, 50], &[50, 2, 40]]),
        ("xijl,jlyk->ixyk", [&[1, 60, 5, 10], &[5, 10, 1, 80]]),
    ];
    let always = compiler("cpu").with_specialize(Always);
    spellings.iter().for_each(|(subscripts, shapes)| assert!(!is_general(&call(&always, subscripts, shapes))));
    assert_eq!(matrix_product(&always).variant_count(), 1);

    let early_calls = |count: usize| {
        let auto = compiler("cpu").with_specialize(Auto);
        let posed =
            spellings[..count].iter().map(|(text, shapes)| pose(&auto, Element::F32, text, shapes)).collect_vec();
        posed
            .iter()
            .cycle()
            .take_while(|(kernel, problem)| is_general(kernel.bind_once(problem).unwrap().schedule()))
            .count()
    };
    assert!((100..100_000).contains(&early_calls(1)));
    assert_eq!(early_calls(4), early_calls(1));
}

#[test]
fn a_large_problem_and_a_prepared_one_specialise_at_once() {
    let compiler = compiler("cpu").with_specialize(Auto);
    let large: &[i64] = &[20_000, 20_000];
    assert!(!is_general(&call(&compiler, "ij,jk->ik", &[large, large])));
    assert!(is_general(&call(&compiler.clone().with_specialize(Never), "ij,jk->ik", &[large, large])));

    let (kernel, a, mut c) = (matrix_product(&compiler), [1f32; 36], [0f32; 36]);
    for side in 2..=6 {
        let (shape, count) = ([side, side], (side * side) as usize);
        let views = [
            View::of_slice(&a[..count], &shape),
            View::of_slice(&a[..count], &shape),
            View::of_slice_mut(&mut c[..count], &shape),
        ];
        let arguments = views.map(|view| view.unwrap().into());
        let own = kernel.stages(&kernel.signature().problem_of(&arguments).unwrap()).unwrap().schedule();
        assert_eq!(kernel.prepare(&arguments).unwrap().binding().schedule(), own);
    }
}

#[test]
fn a_shape_that_the_general_order_of_products_suits_badly_soon_gets_its_own() {
    let source = "contraction f(A: f64[m, k], B: f64[k, n], C: f64[n, p]) -> D: f64[m, p] {
        D[m, p] = sum[k, n](A[m, k] * B[k, n] * C[n, p])
    }";
    let kernel = compiler("cpu").with_specialize(Auto).compile("f", source).unwrap().remove(0);
    let bind = |[m, k, n, p]: [i64; 4]| {
        let problem = kernel.signature().problem().size("m", m)?.size("k", k)?.size("n", n)?.size("p", p)?.build()?;
        kernel.bind_once(&problem).map(|binding| binding.workspace_bytes())
    };
    for earlier in [[5, 65, 65, 65], [5, 33, 35, 37], [101, 101, 101, 5], [301, 301, 301, 5]] {
        bind(earlier).unwrap();
    }
    // `B * C` has 9 million elements, and `A * B` 81.
    assert!((0..500).any(|_| bind([9, 3001, 9, 3001]).unwrap() < 10_000));
}

#[test]
fn a_transposition_is_done_in_squares_whichever_side_is_shorter() {
    for shape in [[40, 60, 400], [400, 60, 40]] {
        let schedule = call(&compiler("cpu").with_specialize(Never), "abc->cba", &[&shape]);
        assert!(schedule.contains("b0=128, b1=128"), "{shape:?}: {schedule}");
    }
}

#[test]
fn a_tuned_einsum_is_found_under_any_spelling() {
    let sandbox = Sandbox::new();
    let tile = "tile(m=12, n=10, k=20)";
    let tune =
        "tune --einsum 'mk,kn->mn' --dtype f32 --size m=24,n=20,k=12 --device sim:simt32 --budget 1 --tunings t.jsonl";
    sandbox.succeeds(&format!("{tune} --schedule '{tile}'"));
    let compiler = compiler("sim:simt32").with_specialize(Auto).with_tunings(sandbox.path("t.jsonl")).unwrap();
    assert!(call(&compiler, "mk,kn->mn", &[&[24, 12], &[12, 20]]).starts_with(tile));
    assert!(call(&compiler, "jxy,abj->abxy", &[&[12, 4, 5], &[3, 8, 12]]).starts_with(tile));
    assert!(is_general(&call(&compiler, "mk,kn->mn", &[&[25, 12], &[12, 20]])));
}

#[test]
fn general_kernels_keep_to_the_cap_on_the_workspace() {
    let side: &[i64] = &[64, 64];
    let (kernel, problem) = pose(&compiler("cpu").with_specialize(Never), Element::F32, "ij,jk,kl->il", &[side; 3]);
    assert_eq!(kernel.bind_once(&problem).unwrap().workspace_bytes(), 4 * 64 * 64);
    assert!(kernel.with_max_workspace(4096).bind_once(&problem).unwrap().workspace_bytes() <= 4096);
}

/// Their items are fixed, and a refusal of those would leave the choice to the compiler, which is right but may be slow.
#[test]
fn every_target_obeys_the_items_of_the_general_kernels() {
    let problems: [(&str, &[&[i64]]); 14] = [
        ("mk,kn->mn", &[&[70, 90], &[90, 50]]),
        ("mk,nk->mn", &[&[1024, 1024], &[1024, 1024]]),
        ("km,kn->mn", &[&[3001, 4001], &[3001, 4001]]),
        ("mk,kn->mn", &[&[40, 50_000], &[50_000, 40]]),
        ("mk,k->m", &[&[4096, 40_000], &[40_000]]),
        ("kn,k->n", &[&[40_000, 4096], &[40_000]]),
        ("kn->n", &[&[500, 40_000]]),
        ("k,k->", &[&[1 << 26], &[1 << 26]]),
        ("aibj,jbia->ab", &[&[7, 5, 6, 9], &[9, 6, 5, 7]]),
        ("ijk,kji->", &[&[7, 5, 6], &[6, 5, 7]]),
        ("mn,mn->mn", &[&[999, 999], &[999, 999]]),
        ("mn->nm", &[&[999, 999]]),
        ("abcdefghijkl->lkjihgfedcba", &[&[2; 12]]),
        ("mk,kn->mn", &[&[70, 0], &[0, 50]]),
    ];
    // Each target takes the problems in other types.
    let jobs = iproduct!(Target::all().iter().enumerate(), problems.iter().enumerate()).collect_vec();
    let compiler = compiler("cpu");
    in_parallel(&jobs, |&((turn, target), (number, (subscripts, shapes)))| {
        let element = Element::UNPACKED[(3 * turn + number) % Element::UNPACKED.len()];
        let (kernel, problem) = pose(&compiler, element, subscripts, shapes);
        let (units, network) = (target.speeds.units, Network::of(kernel.signature(), &problem).0);
        let general = General::new(target, units);
        for form in general.plan(&network, &[256; 3]).unwrap().launches.iter().map(|launch| launch.form) {
            let (program, problem) = (&check(&Einsum::source(&form.signature())).unwrap()[0], &form.guide());
            let (facts, schedules) = (general.facts(&form), &Schedules(vec![(None, general.schedule(&form))]));
            let planned = plan(&CompileRequest { program, target, problem, facts, schedules, units, cap: None });
            assert!(planned.is_ok(), "{subscripts} of {element} on {}: {planned:?}", target.name);
        }
    });
}
