//! What the language says of schedules, apart from what each item does.

use super::{case, devices, program, source};
use crate::support::{Case, TestDevice};
use einsmith_compiler::layout::Dim;
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::Target;
use einsmith_compiler::tile::{RingId, Transfer};

const SIGNATURE: &str = "(A: f32[m, k], B: f32[k, n]) -> C: f32[m, n]";
const PRODUCT: &str = "C[m, n] = sum[k](A[m, k] * B[k, n])";

fn sized(body: &str) -> Case {
    case(SIGNATURE, body).sizes(&[("m", 21), ("n", 18), ("k", 150)])
}

#[test]
fn every_item_prints_as_it_is_read() {
    let text = "include(scale, Y_1) keep(H) fuse(a, b) fuse(c, d) tile(m=128, n=256) threads(m=16) waves(m=2, n=4) \
        micro(m=6) lanes(n) instruction(mma, m16n8k16) rows(B) stages(4) cluster(m=2) split_k(32, atomic) stream_k(off) \
        load(A=tma, B=async) repack(A=k) decode(B) method(split) store(staged) vector(A=4) producers(0) persistent(1) \
        order(m, n) band(8) stagger(32) multiple_of(k=8) for T { tile(i=32) } for U {}";
    assert_eq!(text.parse::<Schedules>().unwrap().to_string(), text);
    let loose = "stages( 4 ),\n tile(m = 1_024 n=8,) # why\n instruction(mfma, 16x16x4)".parse::<Schedules>();
    assert_eq!(loose.unwrap().to_string(), "tile(m=1024, n=8) instruction(mfma, m16n16k4) stages(4)");
}

#[test]
fn a_given_item_is_obeyed_and_the_printed_schedule_repeats_the_result_bit_for_bit() {
    let case = sized(PRODUCT).draw("A", |rng| rng.f64() - 0.5).draw("B", |rng| rng.f64() - 0.5).approximate();
    for device in devices() {
        let first = case.clone().schedule("split_k(3)").check(&device);
        let printed = first.plan.schedules().to_string();
        assert!(printed.contains("split_k(3"), "{printed}");
        let second = case.clone().schedule(&printed).check(&device);
        assert_eq!((second.plan.schedules().to_string(), second.values), (printed, first.values));
    }
}

/// LLVM has no back end for a target that is only simulated.
#[test]
fn a_failure_to_emit_code_prints_the_schedule_as_source() {
    let plan = sized(PRODUCT).schedule("split_k(3)").check(&TestDevice::named("sim:simt32")).plan;
    let message = plan.assembly().unwrap_err().to_string();
    assert!(message.ends_with(&format!("with the schedule `{}`", plan.schedules())), "{message}");
}

#[test]
fn a_block_serves_only_its_target() {
    let body = format!("{PRODUCT}  schedule sm_80 {{ stages(2) }}  schedule cpu {{ tile(m=8) }}");
    let program = program(&source(SIGNATURE, &body));
    let items =
        ["sm_80", "sm_90a", "x86-64-v3"].map(|name| program.schedules(Target::named(name).unwrap()).to_string());
    assert_eq!(items, ["stages(2)", "", "tile(m=8)"]);
}

#[test]
fn for_addresses_a_statement_and_its_absence_the_costliest() {
    let body = "let P[m, n] = sum[k](A[m, k] * B[k, n])  C[m, n] = P[m, n] + 1
        schedule simt32 { tile(m=3) }  schedule simt32 for C { tile(m=5) }";
    let schedules = sized(body).check(&TestDevice::named("sim:simt32")).plan.schedules();
    let tiles = schedules.0.iter().map(|(name, schedule)| (name.as_deref(), schedule.tile[0].1));
    assert_eq!(Vec::from_iter(tiles), [(None, 3), (Some("C"), 5)]);
}

#[test]
fn an_item_that_cannot_be_obeyed_is_refused_and_not_dropped() {
    for device in devices() {
        for (items, cause) in [("tile(q=4)", "`q`"), ("instruction(wmma)", "`instruction`"), ("for T {}", "`T`")] {
            let refusal = sized(PRODUCT).schedule(items).run(&device).err().unwrap_or_default();
            assert!(refusal.contains(cause), "{items} on {}: {refusal}", device.name);
        }
    }
}

#[test]
fn items_that_would_have_no_effect_or_no_room_are_refused() {
    let scaled = case(&SIGNATURE.replace("(A", "(s: f32, A"), PRODUCT).sizes(&[("m", 21), ("n", 18), ("k", 150)]);
    for (items, cause) in [
        ("tile(m=7) for C { stages(2) }", "costliest"),
        ("order(part) split_k(2)", "`part`"),
        ("vector(s=1)", "`s`"),
        ("tile(m=65536, n=1, k=65536) threads(m=1, k=1)", "`tile`"),
    ] {
        let refusal = scaled.clone().schedule(items).run(&TestDevice::named("sim:sm_90a")).err().unwrap_or_default();
        assert!(refusal.contains(cause), "{items}: {refusal}");
    }
}

#[test]
fn a_vector_limit_holds_for_tma_and_for_the_launches_around() {
    let half = case(&SIGNATURE.replace("f32", "f16"), PRODUCT).sizes(&[("m", 64), ("n", 64), ("k", 128)]);
    let plan = |items: &str| half.clone().schedule(items).check(&TestDevice::named("sim:sm_90a")).plan;
    let chosen = plan("instruction(wgmma) vector(A=1, C=1)").schedules().to_string();
    assert!(!chosen.contains("A=tma") && !chosen.contains("store(tma)"), "{chosen}");
    let assembly = plan("instruction(fma) split_k(2) vector(C=1)").assembly().unwrap();
    let join = assembly.rsplit(".entry").next().unwrap();
    assert!(join.contains("st.global.b16") && !join.contains("st.global.v"), "{join}");
}

#[test]
fn the_launch_that_joins_many_parts_writes_the_result_itself() {
    let dot = case("(A: f32[k], B: f32[k]) -> C: f32[]", "C[] = sum[k](A[k] * B[k])").sizes(&[("k", 70_000)]);
    let dot = dot.fill("A", |_| 1).fill("B", |_| 2).schedule("tile(k=32) split_k(65536)");
    assert_eq!(dot.check(&TestDevice::named("sim:sm_80")).reals(), [140_000.0]);
}

#[test]
fn a_printed_schedule_never_names_the_index_of_a_split() {
    let product =
        case("(A: f16[b, m, k], B: f16[b, n, k]) -> C: f32[b, m, n]", "C[b, m, n] = sum[k](A[b, m, k] * B[b, n, k])");
    let (product, device) =
        (product.sizes(&[("b", 1), ("m", 3), ("n", 3), ("k", 512)]), TestDevice::named("sim:sm_80"));
    let given = product.clone().schedule("instruction(mma) tile(b=1, m=16, n=8, k=64) waves(b=2) split_k(3)");
    product.schedule(given.check(&device).plan.schedules().to_string()).check(&device);
}

#[test]
fn a_prime_number_of_copies_for_each_thread_is_still_made_in_long_batches() {
    let odd = case("(A: f16[k, m], B: f16[n, k]) -> C: f16[n, m]", "C[n, m] = sum[k](A[k, m] * B[n, k])");
    let items = "tile(n=64, m=40, k=128) instruction(wgmma) rows(B) load(A=registers) producers(128)";
    let outcome =
        odd.sizes(&[("m", 35), ("n", 70), ("k", 264)]).schedule(items).check(&TestDevice::named("sim:sm_90a"));
    let kernel = &outcome.plan.tile_kernels()[0];
    let Transfer::Registers(copy) = &kernel.loads(RingId(0))[1].by else { panic!("{kernel}") };
    assert_eq!(copy.layout(2, 128).size(Dim::Reg), 43);
    assert!(outcome.plan.assembly().unwrap().matches("ld.global").count() >= 43);
}
