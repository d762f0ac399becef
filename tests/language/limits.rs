//! The limits of docs/limits.md: what is within them works, and what is far past them is refused at once.

use super::{Literal, case, devices, program, source};
use crate::sandbox::{PRODUCT, Sandbox, assert_mentions, texts};
use crate::support::Case;
use einsmith_grammar::limits::{
    CALL_DEPTH, CALLED_BYTES, DEFINITIONS, EXTENTS, FORMULA, GRADIENT_FACTORS, ITEM_ARGUMENTS, NAME_LENGTH, NESTING,
    OPERANDS, OPERATORS, PARTS, RANK, RESULTS, SCHEDULES, SIZES, SOURCE_BYTES, TYPE_PARAMETERS,
};
use itertools::Itertools;

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).join(separator)
}

fn names(prefix: &str, count: usize) -> String {
    list(count, ", ", |n| format!("{prefix}{n}"))
}

fn of_x(value: &str) -> String {
    source("(X: f32[i]) -> Y: f32[i]", &format!("Y[i] = {value}  sizes {{ i = 3 }}"))
}

/// The product of a chain of matrices.
fn chain(operands: usize) -> String {
    let parameters = list(operands, ", ", |n| format!("T{n}: f32[n, n]"));
    let factors = list(operands, " * ", |n| format!("T{n}[i{n}, i{}]", n + 1));
    let body = format!("Y[i{operands}] = sum[{}]({factors})  sizes {{ n = 8 }}", names("i", operands));
    source(&format!("({parameters}) -> Y: f32[n]"), &body)
}

/// A sum of `count` ones, in groups so small that no other limit is reached.
fn tree(count: usize) -> String {
    if count <= 100 { vec!["1"; count].join("+") } else { vec![format!("({})", tree(count / 10)); 10].join("+") }
}

/// A limit, and a source that has about so many of what it counts.
type Limit = (usize, fn(usize) -> String);

/// `levels` contractions after a first one, each of which has `body` with `g` for the one before it.
fn callers(levels: usize, body: &str) -> String {
    let level = |n: usize, body: &str| format!("contraction g{n}(X: f32[i], s: f32) -> Y: f32[i] {{ {body} }}\n");
    level(0, "Y[i] = X[i] * s") + &list(levels, "", |n| level(n + 1, &body.replace("g(", &format!("g{n}("))))
}

const LIMITS: [Limit; 19] = [
    (SCHEDULES, |n| source("() -> Y: f32[]", &format!("Y[] = 1 {}", "schedule cpu{}\n".repeat(n)))),
    (ITEM_ARGUMENTS, |n| source("() -> Y: f32[]", &format!("Y[] = 1 schedule cpu {{ keep({}) }}", names("t", n)))),
    (CALL_DEPTH, |n| callers(n, "Y = g(X, s * s + s)")),
    (CALLED_BYTES, |n| {
        let long = format!("contraction g(X: f32[i]) -> Y: f32[i] {{ Y[i] = {} }}", vec!["X[i]"; 500].join(" + "));
        long + &list(n / 3600, "", |n| format!("contraction f{n}(X: f32[i]) -> Y: f32[i] {{ Y = g(X) }}"))
    }),
    (TYPE_PARAMETERS, |n| source(&format!("<{}>() -> Y: T0[]", names("T", n)), "Y[] = 1")),
    (SOURCE_BYTES, |n| "#".repeat(n)),
    (NAME_LENGTH, |n| PRODUCT.replace("product", &"p".repeat(n))),
    (NESTING, |n| of_x(&format!("{}X[i]{}", "exp(".repeat(n - 2), ")".repeat(n - 2)))),
    (NESTING, |n| of_x(&format!("{}X[i]", "-".repeat(n - 1)))),
    (OPERATORS, |n| of_x(&vec!["X[i]"; n + 1].join(" + "))),
    (PARTS, |n| of_x(&tree(n / 2))),
    (RANK, |n| source(&format!("(X: f32[{}]) -> Y: f32[]", names("i", n)), "Y[] = 1")),
    (OPERANDS, |n| source(&format!("({}) -> Y: f32[]", list(n, ", ", |n| format!("s{n}: f32"))), "Y[] = 1")),
    (RESULTS, |n| {
        source(&format!("() -> ({})", list(n, ", ", |n| format!("Y{n}: f32"))), &list(n, "\n", |n| format!("Y{n} = 1")))
    }),
    (EXTENTS, |n| {
        let parameters = list(n / RANK, ", ", |n| format!("T{n}: f32[{}]", names(&format!("t{n}_"), RANK)));
        source(&format!("({parameters}) -> Y: f32[]"), "Y[] = 1")
    }),
    (DEFINITIONS, |n| source("() -> Y: f32[]", &format!("{} Y[] = 1", list(n, "\n", |n| format!("let T{n} = 1"))))),
    (DEFINITIONS, |n| source(&format!("() -> Y: f32[] where {}", list(n, ", ", |n| format!("e{n} = 1"))), "Y[] = 1")),
    (SIZES, |n| PRODUCT.replace("    sizes", &format!("{} sizes", "sizes{m=1,n=1,k=1}\n".repeat(n - 1)))),
    (FORMULA, |n| {
        let sum = vec![format!("({})", ["n"; 4].join("*")); n / 4].join("+");
        source(&format!("(X: f32[n]) -> Y: f32[p] where p = {sum}"), "Y[p] = 1")
    }),
];

/// The message of a command that fails within 2 s of processor time and 2 GB.
#[track_caller]
fn refused(sandbox: &Sandbox, arguments: &str) -> String {
    let script = format!("ulimit -t 2 -d 2000000; exec einsmith {arguments}");
    let message = texts(sandbox.program("bash").args(["-c", &script]).output().unwrap(), 1, arguments).1;
    assert!(message.len() < 5000, "the message for {arguments} has {} bytes", message.len());
    message.replace('│', "").split_whitespace().join(" ")
}

#[test]
fn a_source_at_each_limit_is_accepted_and_one_ten_times_past_it_is_refused_at_once() {
    let sandbox = Sandbox::new();
    for (limit, text) in LIMITS {
        sandbox.write("large.contraction", text(limit));
        sandbox.succeeds("check large.contraction");
        sandbox.write("large.contraction", text(10 * limit));
        assert_mentions(&refused(&sandbox, "check large.contraction"), &[&format!("limit of {limit}")]);
    }
}

#[test]
fn the_gradient_of_too_long_a_product_is_refused_at_once() {
    let sandbox = Sandbox::new();
    sandbox.write("long.contraction", of_x(&list(OPERATORS - 1, " * ", |n| format!("sin(X[i] + {n})"))));
    assert_mentions(&refused(&sandbox, "grad long.contraction"), &[&format!("limit of {GRADIENT_FACTORS}")]);
}

#[test]
fn other_input_far_past_a_limit_is_refused_at_once() {
    let sandbox = Sandbox::new();
    let level = |n: usize| format!("a{}: &a{0} [{}]", n + 1, vec![format!("*a{n}"); 10].join(", "));
    sandbox.write("aliases.yaml", format!("a0: &a0 x\n{}", list(30, "\n", level)));
    sandbox.write("deep.yaml", "[".repeat(640));
    sandbox.write("doubling.contraction", callers(30, "Y = g(g(X, s), s)"));
    let explain =
        |target: &str, items: &str| format!("explain product.contraction --target {target} --schedule '{items}'");
    for (arguments, cause) in [
        (format!("run --device cpu --einsum {}", vec!["i"; 10 * OPERANDS].join(",")), "limit of 1000"),
        (format!("run --device cpu --einsum {}", "i".repeat(10 * RANK)), "limit of 64"),
        ("run product.contraction --device cpu --size m=2814749767106560,n=1,k=1".into(), "2^48"),
        ("run product.contraction --device cpu --size m=4000000,n=4000000,k=1".into(), "not enough memory"),
        (explain("sm_90a", "tile(m=655360)"), "65536"),
        (explain("sm_90a", "stages(640)"), "64"),
        (explain("sm_90a", "split_k(655360)"), "65536"),
        (explain("x86-64-v3", "tile(m=4000000000)"), "1073741824"),
        (explain("x86-64-v3", "micro(m=640, n=8)"), "64"),
        ("tensile aliases.yaml --describe".into(), "4000000"),
        ("tensile deep.yaml --describe".into(), "64"),
        ("check doubling.contraction".into(), "limit of 1000"),
        ("check /dev/zero".into(), "limit"),
    ] {
        assert_mentions(&refused(&sandbox, &arguments), &[cause]);
    }
}

#[test]
fn a_tensor_of_the_highest_rank_is_contracted() {
    // Eight axes have two elements, and half of those are summed.
    let extent = |axis: usize| if axis.is_multiple_of(8) { 2 } else { 1 };
    let (all, kept, summed) = (names("i", RANK), list(32, ", ", |n| format!("i{}", 63 - n)), names("i", 32));
    let kept_twice = format!("{kept}, {}", names("j", 32));
    let contraction = case(
        &format!("(A: f32[{all}], B: f32[{summed}, {}]) -> Y: f32[{kept_twice}]", names("j", 32)),
        &format!("Y[{kept_twice}] = sum[{summed}](A[{all}] * B[{summed}, {}])", names("j", 32)),
    );
    let shape = Vec::from_iter((0..RANK).map(extent));
    let contraction = contraction.shape("A", &shape).shape("B", &shape);
    let contraction = contraction.fill("A", |at| 1 + at[56]).fill("B", |at| at[0] + 10 * at[56]);
    let answer = |place: i64| (1 + place / 128) * (8 + 160 * (place % 2));
    contraction.gives(&Vec::from_iter((0..256).map(answer)));
    contraction.general().gives(&Vec::from_iter((0..256).map(answer)));
}

#[test]
fn the_longest_and_the_deepest_expression_run() {
    let sandbox = Sandbox::new();
    let deepest = format!("{}X[i]{}", "(1 + ".repeat(NESTING - 2), ")".repeat(NESTING - 2));
    for (value, device) in
        [vec!["X[i]"; OPERATORS + 1].join(" + "), deepest].iter().cartesian_product(["cpu", "sim:sm_90a"])
    {
        sandbox.write("long.contraction", of_x(value));
        sandbox.succeeds(&format!("run long.contraction --device {device} --check"));
    }
}

/// `2*A[i + first] + 3*A[i + first + 1] + …`, where `rest` follows each subscript.
fn filter(terms: usize, first: i64, rest: &str) -> String {
    list(terms, " + ", |n| format!("{}*A[i + {}{rest}]", n + 2, first + n as i64))
}

#[test]
fn a_filter_of_a_thousand_terms_compiles_in_seconds() {
    let sandbox = Sandbox::new();
    sandbox.write("long.contraction", source("(A: f32[i]) -> Y: f32[i]", &format!("Y[i] = {}", filter(1000, 0, ""))));
    for target in ["x86-64-v3", "sm_90a", "gfx942"] {
        let compile = format!("compile long.contraction --size i=100000 --target {target} --emit object -o kernel");
        sandbox.shell(&format!("ulimit -t 8; einsmith {compile}"));
    }
}

#[test]
fn a_long_filter_is_right_at_both_edges_and_wherever_it_stands() {
    let (signature, terms) = ("(A: f32[i, k], s: f32) -> Y: f32[i]", filter(70, -20, ", 0"));
    let alone = case(signature, &format!("Y[i] = {terms}")).sizes(&[("i", 131), ("k", 1)]);
    let epilogue = case(signature, &format!("Y[i] = sum[k](A[i, k]) + s * ({terms})"));
    let term = case(signature, &format!("Y[i] = max[k]({})", filter(70, -20, ", k").replacen("2*", "k*", 1)));
    let by_columns = |case: Case| case.sizes(&[("i", 131), ("k", 3)]).strides("A", &[1, 131]);
    let cases = [alone.clone(), alone.strides("A", &[3, 1]), by_columns(epilogue), by_columns(term)];
    for (case, device) in cases.iter().cartesian_product(devices()) {
        case.check(&device);
    }
}

#[test]
fn the_most_operands_are_contracted_through_small_temporaries() {
    let program = program(&chain(OPERANDS));
    let sequence =
        einsmith_compiler::contraction::split(&program, &program.sizes()[0].problem(program.signature()).unwrap());
    assert!(sequence.contractions.len() <= OPERANDS);
    assert!(sequence.temporaries.iter().all(|tensor| tensor.shape.len() <= 2));
}

#[test]
#[ignore = "it compares times"]
fn ten_times_the_input_costs_about_ten_times_as_much() {
    let sandbox = Sandbox::new();
    let contractions: fn(usize) -> String = |n| list(n, "\n", |n| PRODUCT.replace("product", &format!("p{n}")));
    let tensile = |n| {
        let sizes = list(n, ", ", |n| format!("{{Exact: [{}, 8, 1, 8]}}", n + 1));
        let problem = "{OperationType: GEMM, DataType: s, Batched: True}";
        format!("BenchmarkProblems: [[{problem}, {{BenchmarkFinalParameters: [ProblemSizes: [{sizes}]]}}]]")
    };
    for (command, text, count) in [
        ("check input", contractions, 2_500),
        ("fmt input", contractions, 2_500),
        ("explain input --target sm_90a", chain, OPERANDS / 10),
        ("explain input --target x86-64-v3", chain, OPERANDS / 10),
        ("tensile input --describe", tensile, 20_000),
    ] {
        let [small, large] = [count, 10 * count].map(|count| {
            sandbox.write("input", text(count));
            let times = sandbox.shell(&format!("TIMEFORMAT='%U %S'; {{ time einsmith {command} >output; }} 2>&1"));
            times.split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum::<f64>()
        });
        println!("{command}: {small:.2} s for {count}, and {large:.2} s for ten times that");
        assert!(large < 20.0 * small, "{command}");
    }
}
