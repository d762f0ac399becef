//! Dot products. A level that this machine lacks runs as a model, which checks all but the instruction itself.

use super::{levels, run_as_if_larger};
use crate::support::{Case, Lack, TestDevice, Trial, in_parallel, setting, skip, variable};
use einsmith_compiler::target::{Family, Target};
use einsmith_compiler::{PlanError, ProgramPlan, candidates};
use einsmith_runtime::{Cpu, Element, Kind, Number};
use fastrand::Rng;
use itertools::{Itertools, iproduct};

const AMX: &str = "x86-64-v4-amx";
const BF16: &str = "x86-64-v4-bf16";
const VNNI: &str = "x86-64-v4-vnni";

/// The types of the operands and of the result.
type Types = [&'static str; 3];

const BYTES: [Types; 7] = [
    ["i8", "i8", "i32"],
    ["u8", "i8", "i32"],
    ["i8", "u8", "i32"],
    ["u8", "u8", "i32"],
    ["i8", "i8", "i64"],
    ["bool", "i8", "i16"],
    ["u8", "u8", "u32"],
];
const SHORTS: [Types; 2] = [["i16", "i16", "i32"], ["u8", "i16", "i32"]];
const FLOATS: [Types; 4] =
    [["bf16", "bf16", "f32"], ["bf16", "bf16", "bf16"], ["bf16", "i8", "f32"], ["f8e5m2", "bf16", "f32"]];

/// Each device with each family that it has, and the types that this takes.
fn units() -> Vec<(TestDevice, Family, Vec<Types>)> {
    let mut devices = levels();
    if variable("EINSMITH_TEST_DEVICE").is_none() {
        // Between them, these two have the instructions of all levels that extend another.
        devices.retain(|device| device.target.lineage().count() == 1);
        devices.extend([BF16, AMX].map(|level| match Cpu::levels().contains(&level) {
            true => TestDevice::named(&format!("cpu:{level}")),
            false => {
                skip(Lack::Machine, &format!("on {level}: this CPU lacks the level, so a model stands in"));
                TestDevice::named(&format!("model:{level}"))
            }
        }));
    }
    let unit = |(device, family): (TestDevice, Family)| {
        let dots = device.target.level()?.dots.iter().filter(|dot| dot.family == family).collect_vec();
        let has = |element| dots.iter().any(|dot| dot.operands[0] == element);
        let kinds = [(&BYTES[..], true), (&SHORTS, has(Element::I16)), (&FLOATS, has(Element::BF16))];
        let types = kinds.into_iter().filter(|(_, is_taken)| *is_taken).flat_map(|(types, _)| types).copied().collect();
        let is_repeated = family == Family::Dot && device.name == format!("model:{AMX}");
        (!dots.is_empty() && !is_repeated).then_some((device, family, types))
    };
    iproduct!(devices, [Family::Dot, Family::Amx]).filter_map(unit).collect()
}

/// The product of `subscripts`, such as `mk,kn->mn`, in which `@` in `body` stands for the sum.
fn product(subscripts: &str, [x, y, z]: Types, body: &str) -> Case {
    let (a, b, c) = subscripts.split([',', '-']).map(|labels| labels.trim_start_matches('>')).collect_tuple().unwrap();
    let reduced = a.chars().filter(|label| !c.contains(*label)).join(", ");
    let [a, b, c] = [a, b, c].map(|labels| labels.chars().join(", "));
    let value = body.replace('@', &format!("sum[{reduced}](A[{a}] * B[{b}])"));
    Case::new(format!("contraction f(A: {x}[{a}], B: {y}[{b}]) -> C: {z}[{c}] {{ C[{c}] = {value} }}"))
}

fn ends(element: &str) -> [i128; 2] {
    let element = Element::from_name(element).unwrap();
    let count = if element == Element::Bool { 2 } else { 1 << (8 * element.bytes()) };
    if element.is_unsigned() { [0, count - 1] } else { [-count / 2, count / 2 - 1] }
}

/// Any order of one or two indices of each group, with odd extents, strides and blocks, and integers of every size.
fn draw(rng: &mut Rng, types: Types, family: Family) -> Case {
    let [rows, columns, reduced] = ["ma", "nc", "kj"].map(|labels| &labels[..1 + usize::from(rng.u8(..3) == 0)]);
    let batch = if rng.u8(..4) == 0 { "b" } else { "" };
    let [a, b, c] = [[rows, reduced], [reduced, columns], [rows, columns]].map(|groups| {
        let mut labels = groups.concat().chars().chain(batch.chars()).collect_vec();
        rng.shuffle(&mut labels);
        String::from_iter(labels)
    });
    let extent = |label: char| match label {
        'm' | 'n' => (label, rng.choice([2, 7, 16, 32, 37, 50]).unwrap()),
        'k' => (label, rng.choice([1, 3, 31, 64, 65, 130, 143]).unwrap()),
        _ => (label, rng.i64(2..4)),
    };
    let extents = [rows, columns, reduced, batch].concat().chars().map(extent).collect_vec();
    let body = rng.choice(["@", "@", "max(@, 0) + m - n"]).unwrap();
    let mut case = product(&format!("{a},{b}->{c}"), types, body).seed(rng.u64(..));
    for (label, extent) in &extents {
        case = case.sizes(&[(&label.to_string(), *extent)]);
    }
    let is_integer = Element::from_name(types[2]).unwrap().kind() == Kind::Integer;
    for (tensor, labels, element) in [("A", &a, types[0]), ("B", &b, types[1])] {
        if is_integer {
            let [least, most] = ends(element);
            case = case.draw(tensor, move |rng| Number::Integer([least, most, rng.i128(least..=most)][rng.usize(..3)]));
        }
        let mut stride = rng.choice([1, 1, 1, 1, 2]).unwrap();
        let mut strides = Vec::new();
        for label in labels.chars().rev() {
            strides.insert(0, stride);
            stride = stride * extents.iter().find(|(own, _)| *own == label).unwrap().1 + rng.i64(0..2);
        }
        case = case.strides(tensor, &strides);
    }
    let blocks = rng.choice(["", "", "tile(k=64)", "tile(k=27, m=20, n=24)", "tile(k=32) split_k(2)"]).unwrap();
    let case = case.schedule(format!("instruction({family}) rows({}) {blocks}", rng.choice(["A", "B"]).unwrap()));
    if rng.u8(..8) == 0 { case.general() } else { case }
}

#[test]
fn random_products_are_exact() {
    let (mut rng, mut jobs) = (Rng::with_seed(setting("EINSMITH_TEST_SEED").unwrap_or(0)), Vec::new());
    for (device, family, types) in units() {
        let usual = types.len() * if family == Family::Amx { 2 } else { 1 };
        let count = setting("EINSMITH_TEST_CASES").map_or(usual, |count| count as usize);
        jobs.extend(types.into_iter().cycle().take(count).map(|types| (draw(&mut rng, types, family), device.clone())));
    }
    in_parallel(&jobs, |(case, device)| {
        let plan = case.check(device).plan;
        assert!(plan.explain().contains("terms at a time"), "{}", plan.explain());
        let again = Trial::new(case, device).unwrap().plan(&plan.schedules()).unwrap();
        assert_eq!(again.schedules(), plan.schedules());
    });
}

#[test]
fn a_sum_past_32_bits_is_exact() {
    in_parallel(&iproduct!(units(), [["i8", "i8"], ["u8", "u8"]]).collect_vec(), |((device, family, _), [x, y])| {
        let extreme = |element| ends(element).into_iter().max_by_key(|end| end.abs()).unwrap();
        let (a, b, terms) = (extreme(x), extreme(y), 140_001);
        let case = product("mk,nk->mn", [x, y, "i64"], "@").sizes(&[("m", 2), ("n", 3), ("k", terms)]);
        let case = case.fill("A", move |_| Number::Integer(a)).fill("B", move |_| Number::Integer(b));
        let values = case.schedule(format!("instruction({family}) split_k(1)")).check(device).values;
        assert_eq!(values, [Number::Integer(a * b * i128::from(terms)); 6]);
    });
}

#[test]
fn infinities_and_nan_reach_only_their_own_sums() {
    let units = units().into_iter().filter(|(.., types)| types.contains(&FLOATS[0])).collect_vec();
    in_parallel(&iproduct!(units, ["mk,kn->mn", "km,nk->mn"]).collect_vec(), |((device, family, _), subscripts)| {
        // The last term shares its word with padding, which must be 0 in both operands.
        let special = |has_terms_first: bool| {
            move |at: &[i64]| match (at[usize::from(has_terms_first)], at[usize::from(!has_terms_first)]) {
                (1, 34) => f64::INFINITY,
                (2, 0) => f64::NEG_INFINITY,
                (3, 17) => f64::NAN,
                _ => 1.0,
            }
        };
        let case = product(subscripts, FLOATS[0], "@").sizes(&[("m", 5), ("n", 19), ("k", 35)]);
        let case = case.fill("A", special(subscripts.starts_with('k'))).fill("B", special(subscripts.starts_with('m')));
        let values = case.schedule(format!("instruction({family})")).check(device).reals();
        assert_eq!([values[0], values[1], values[2], values[20]], [35.0, f64::INFINITY, -f64::INFINITY, f64::INFINITY]);
        assert!(values[3].is_nan() && values[21].is_nan());
    });
}

#[test]
fn the_check_allows_for_products_that_are_flushed() {
    let case = product("mk,kn->mn", FLOATS[0], "@").sizes(&[("m", 3), ("n", 17), ("k", 9)]).approximate();
    let case = case.fill("A", |_| 1.1e-20).fill("B", |_| 1.3e-20);
    let device = TestDevice::named("cpu");
    assert!(!case.check(&device).is_sharp, "a result of 0 must be within the bound");
    assert!(case.fill("B", |_| 1.3e-10).check(&device).is_sharp);
}

#[test]
fn padded_looked_up_and_ragged_operands_are_packed_as_words() {
    let programs = [
        "(A: i8[p, k], B: i8[w, k, n]) -> C: i32[p, n] { C[p, n] = sum[w, k](A[p + w - 1, k] * B[w, k, n])
            sizes { p = 21, w = 3, k = 7, n = 18 } }",
        "(A: u8[k, p], B: i8[k, n], ids: i32[m]) -> C: i32[m, n] { C[m, n] = sum[k](A[k, ids[m]] * B[k, n])
            sizes { p = 9, m = 19, k = 70, n = 18 } }",
        "(A: i8[t, m], B: i8[t, n], ends: i32[e]) -> C: i32[e, m, n] {
            C[e, m, n] = sum[t if segment(ends, t) == e](A[t, m] * B[t, n])
            sizes { t = 90, m = 17, n = 18, e = 3 } }",
    ];
    in_parallel(&iproduct!(units(), programs).collect_vec(), |((device, family, _), program)| {
        let case = Case::new(format!("contraction f{program}")).schedule(format!("instruction({family})"));
        let case = case.fill("ids", |at| Number::Integer((at[0] * 5 % 9).into()));
        case.fill("ends", |at| Number::Integer([5, 5, 88][at[0] as usize])).check(device);
    });
}

#[test]
fn an_index_that_no_operand_has_keeps_a_product_right() {
    let case = Case::new(
        "contraction f(A: i8[m, k], B: i8[k, n], D: i32[c]) -> C: i32[m, n, c] {
            C[m, n, c] = sum[k](A[m, k] * B[k, n]) + D[c]
            sizes { m = 32, n = 16, k = 64, c = 2 }
        }",
    );
    for (device, ..) in units() {
        case.clone().varying("m").check(&device);
    }
}

#[test]
fn dot_products_that_fetch_ahead_are_right() {
    in_parallel(&units(), |(device, family, _)| {
        let case = product("mk,kn->mn", BYTES[0], "@").sizes(&[("m", 70), ("n", 75), ("k", 403)]);
        let case = case.schedule(format!("instruction({family}) tile(m=2048, k=192) rows(A)"));
        assert!(run_as_if_larger(&case, device, 4000).plan.explain().contains("fetched ahead"));
    });
}

/// What `look` finds for `case` on `level`, with 2048 rows.
fn large<T>(case: Case, level: &str, look: impl FnOnce(&Trial) -> T) -> T {
    let case = case.sizes(&[("m", 2), ("n", 256), ("k", 256)]).varying("m");
    let device = TestDevice::named(&format!("model:{level}"));
    let mut trial = Trial::new(&case, &device).unwrap();
    trial.expect_larger(1024);
    look(&trial)
}

fn planned(case: Case, level: &str) -> Result<ProgramPlan, PlanError> {
    large(case, level, |trial| trial.plan(&trial.given_schedules().unwrap()))
}

#[test]
fn each_level_uses_its_best_instruction_and_none_that_it_lacks() {
    let expected = [
        ("x86-64", BYTES[0], "\tpmaddwd", "ymm"),
        ("x86-64-v3", SHORTS[0], "vpmaddwd", "zmm"),
        ("x86-64-v4", BYTES[0], "vpmaddwd", "vpdp"),
        (VNNI, BYTES[0], "vpdpbusd", "tmm"),
        (VNNI, SHORTS[0], "vpdpwssd", "tmm"),
        (VNNI, FLOATS[1], "vfmadd", "bf16"),
        (BF16, FLOATS[1], "vdpbf16ps", "tmm"),
        (AMX, FLOATS[1], "tdpbf16ps", "vfmadd"),
        (AMX, BYTES[0], "tdpbssd", "vpdp"),
        (AMX, BYTES[1], "tdpbusd", "vpdp"),
        (AMX, BYTES[2], "tdpbsud", "vpdp"),
        (AMX, BYTES[3], "tdpbuud", "vpdp"),
        (AMX, ["f16", "f16", "f32"], "vfmadd", "tmm"),
    ];
    in_parallel(&expected, |&(level, types, present, absent)| {
        let plan = planned(product("mk,kn->mn", types, "@").schedule("rows(A)"), level).unwrap();
        let assembly = plan.assembly().unwrap();
        assert!(assembly.contains(present) && !assembly.contains(absent), "{types:?} on {level}:\n{assembly}");
        assert!(["ldtilecfg", "tilerelease"].iter().all(|name| assembly.contains(name) == present.starts_with('t')));
    });
}

#[test]
fn the_tuner_is_given_each_family() {
    let all = large(product("mk,kn->mn", FLOATS[0], "@"), AMX, |trial| candidates(&trial.request(&Default::default())));
    let families = all.iter().filter_map(|candidate| Some(candidate.schedules.0[0].1.instruction?.family));
    assert_eq!(families.unique().count(), 3);
}

#[test]
fn a_schedule_for_plain_avx512_serves_the_levels_above() {
    let source = "contraction f(A: bf16[m, k], B: bf16[k, n]) -> C: f32[m, n] {
        C[m, n] = sum[k](A[m, k] * B[k, n])
        schedule x86-64-v4 { tile(m=48, n=64, k=100) micro(m=6, n=64) lanes(n) load(A=registers, B=registers) }
    }";
    let schedule = planned(Case::new(source), AMX).unwrap().schedules().to_string();
    assert!(schedule.contains("k=100") && schedule.contains("instruction(fma)"), "{schedule}");
    assert_eq!(Target::named("x86-64-v3").unwrap().lineage().collect_vec(), ["x86-64-v3"]);
}

#[test]
fn what_a_dot_product_cannot_do_is_refused_with_the_reason() {
    let refusals = [
        (BF16, FLOATS[0], "instruction(amx)", "has no `amx`"),
        (AMX, ["f16", "f16", "f32"], "instruction(amx)", "f16 times f16"),
        (AMX, ["u16", "i8", "i32"], "instruction(dot)", "u16 times i8"),
        (AMX, BYTES[0], "instruction(amx) load(A=direct)", "packs both"),
        (AMX, BYTES[0], "instruction(amx) lanes(k)", "along the columns"),
        (AMX, BYTES[0], "instruction(amx) micro(m=32, n=32, k=32)", "64 terms"),
        (AMX, BYTES[0], "instruction(amx) micro(m=24, n=32, k=64)", "multiples of 16"),
        (AMX, BYTES[0], "instruction(amx) micro(m=16, n=64, k=64)", "9 tile registers"),
        (VNNI, BYTES[0], "instruction(dot) micro(m=4, n=8, k=4)", "16 lanes"),
    ];
    for (level, types, items, reason) in refusals {
        let Err(error) = planned(product("mk,kn->mn", types, "@").schedule(items), level) else { panic!("{items}") };
        assert!(error.to_string().contains(reason), "{items}: {error}");
    }
}
