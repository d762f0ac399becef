//! The 4-bit types, and the scale type `f8e8m0`.

use super::{INF, Literal, NAN, case, devices, map, planned, program, refusal, source};
use crate::support::{Case, TestDevice};
use einsmith::Compiler;
use einsmith_compiler::program::ErrorKind;
use einsmith_runtime::{Argument, Element, Kind, Number, View};
use itertools::Itertools;

/// The value of each code, from the OCP's specification of the microscaling formats.
const E2M1: [f64; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];
const I4: [f64; 16] = [0., 1., 2., 3., 4., 5., 6., 7., -8., -7., -6., -5., -4., -3., -2., -1.];
const U4: [f64; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
const TABLES: [(Element, [f64; 16]); 3] = [(Element::I4, I4), (Element::U4, U4), (Element::F4E2M1, E2M1)];

/// The value of each `f8e8m0` code.
fn powers() -> Vec<f64> {
    let least = f64::from(f32::MIN_POSITIVE) / 2.0;
    std::iter::successors(Some(least), |power| Some(power * 2.0)).take(255).chain([NAN]).collect()
}

/// `case`, with these `codes` in the packed tensor `name`, in row-major order.
fn with_codes(case: Case, name: &str, shape: &[i64], codes: &[u8]) -> Case {
    let (bytes, mut stored) = (codes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect_vec(), shape.to_vec());
    *stored.last_mut().unwrap() /= 2;
    let place = move |at: &[i64]| at.iter().zip(&stored).fold(0, |place, (at, extent)| place * extent + at);
    case.shape(name, shape).fill(name, move |at| bytes[place(at) as usize])
}

/// A vector of type `from` cast to each of `types`, as that many results.
fn casts(from: Element, types: &[Element]) -> Case {
    let results = types.iter().map(|to| format!("Y_{to}: {to}[i]")).join(", ");
    case(&format!("(X: {from}[i]) -> ({results})"), &types.iter().map(|to| format!("Y_{to}[i] = X[i]")).join("\n"))
}

/// Requires each of `types` to get its rounding of `values`, with the signs of zeros.
fn require_casts(case: Case, types: &[Element], kind: Kind, values: &[f64]) {
    let number = |value: f64| if kind == Kind::Integer { Number::Integer(value as i128) } else { Number::Float(value) };
    let expected =
        types.iter().flat_map(|to| values.iter().map(|&value| to.round(number(value)).to_string())).collect_vec();
    for device in devices() {
        let found = case.check(&device).values.iter().map(Number::to_string).collect_vec();
        assert_eq!(found, expected, "on {}: {case}", device.name);
    }
}

#[test]
fn every_4_bit_code_converts_in_either_half_of_a_byte() {
    let codes = (0..=255).flat_map(|byte: u8| [byte & 15, byte >> 4]).collect_vec();
    for ((from, table), types) in TABLES.into_iter().cartesian_product(Element::UNPACKED.chunks(10)) {
        let values = codes.iter().map(|&code| table[usize::from(code)]).collect_vec();
        require_casts(with_codes(casts(from, types), "X", &[512], &codes), types, from.kind(), &values);
    }
}

#[test]
fn every_f8e8m0_code_converts() {
    let powers = powers();
    for (code, power) in (0..).zip(&powers) {
        assert_eq!(Element::F8E8M0.decode(code).to_string(), Number::Float(*power).to_string());
        assert_eq!(Element::F8E8M0.encode(Number::Float(*power)), code);
    }
    for types in Element::UNPACKED.chunks(10) {
        require_casts(casts(Element::F8E8M0, types).vector("X", &powers), types, Kind::Float, &powers);
    }
}

#[test]
fn a_cast_to_f8e8m0_takes_the_nearest_power_and_saturates() {
    let powers = powers();
    let (least, greatest) = (powers[0], powers[254]);
    let around = |pair: &[f64]| [(1.499 * pair[0], pair[0]), (1.5 * pair[0], pair[1]), (1.999 * pair[0], pair[1])];
    let ends = [(0.0, least), (-0.0, least), (-3.0, least), (-INF, least), (least / 4.0, least), (NAN, NAN)];
    let cases = powers[..255].windows(2).flat_map(around).chain(ends).chain([(3e38, greatest), (INF, greatest)]);
    let (values, expected): (Vec<_>, Vec<_>) = cases.unzip();
    for from in ["f32", "f64"] {
        map(from, &values, "X[i]", "f8e8m0").gives(&expected);
    }
    map("i64", &[(3i64 << 60) - 1, 3 << 60], "X[i]", "f8e8m0").gives(&[2f64.powi(61), 2f64.powi(62)]);
}

#[test]
fn a_type_holds_a_new_one_if_it_has_all_its_values() {
    let tables = TABLES.map(|(element, table)| (element, table.to_vec()));
    let others = [(Element::F8E8M0, powers()), (Element::Bool, vec![0.0, 1.0])];
    for ((narrow, values), wide) in tables.into_iter().chain(others).cartesian_product(Element::ALL) {
        let is_kept = |value: &f64| format!("{:?}", wide.round(Number::Float(*value)).real()) == format!("{value:?}");
        assert_eq!(wide.holds(narrow), values.iter().all(is_kept), "{wide} and {narrow}");
    }
}

#[test]
fn arithmetic_on_4_bit_integers_does_not_wrap() {
    for (value, expected) in [("A[i] - B[i]", [-15, 14]), ("A[i] * A[i] + B[i]", [15, 226]), ("A[i] << 4", [0, 240])] {
        let case = case("(A: u4[i], B: u4[i]) -> Y: i32[i]", &format!("Y[i] = {value}"));
        with_codes(with_codes(case, "A", &[2], &[0, 15]), "B", &[2], &[15, 1]).gives(&expected);
    }
}

#[test]
fn a_read_outside_gives_what_it_does_for_other_types() {
    let shifted = |element: &str, read: &str| {
        let case = case(&format!("(X: {element}[i]) -> Y: f32[p] where p = 4"), &format!("Y[p] = {read}"));
        with_codes(case, "X", &[2], &[3, 15])
    };
    shifted("i4", "X[p - 1]").gives(&[0, 3, -1, 0]);
    shifted("u4", "X[p - 1] else 99").gives(&[99, 3, 15, 99]);
    shifted("f4e2m1", "X[p - 1] else -inf").gives(&[-INF, 1.5, -6.0, -INF]);
    shifted("f4e2m1", "X[1] + X[2]").gives(&[-6; 4]);

    let scales =
        |read: &str| case("(S: f8e8m0[i]) -> Y: f64[p] where p = 2", &format!("Y[p] = {read}")).vector("S", &[4]);
    scales("S[p - 1]").gives(&[powers()[0], 4.0]);
    scales("S[p - 1] else 0").gives(&[0, 4]);
}

#[test]
fn no_padding_of_a_scale_reaches_a_sum() {
    let least = powers()[0];
    for term in ["sum[k](S[k])", "sum[k](f8e8m0(X[k]))", "sum[k if k < 9](S[k] * S[k]) / S[0]"] {
        let case = case("(S: f8e8m0[k], X: f32[k]) -> Y: f64[]", &format!("Y[] = {term}"));
        case.vector("S", &[least; 3]).vector("X", &[0; 3]).gives(&[3.0 * least]);
    }
}

#[test]
fn a_packed_tensor_is_looked_up_and_looks_up() {
    for (element, expected) in [("i4", [3.0, -4.0, 0.0, 0.0]), ("f4e2m1", [1.5, -2.0, NAN, NAN])] {
        let rows = case(&format!("(E: {element}[v, d], ids: i64[t]) -> Y: f32[t, d]"), "Y[t, d] = E[ids[t], d]");
        with_codes(rows, "E", &[2, 2], &[1, 2, 3, 12]).vector("ids", &[1, 2]).gives(&expected);
        let elements = case(&format!("(E: {element}[v], ids: i64[t]) -> Y: f32[t]"), "Y[t] = E[2 * ids[t] / 2]");
        with_codes(elements, "E", &[4], &[1, 2, 3, 12]).vector("ids", &[2, 3, -1, i64::MAX]).gives(&expected);
    }
    let (codes, book) = ((0..16).chain((0..16).rev()).collect_vec(), U4.map(|code| 100.0 + code));
    for (element, subscript, table) in [("u4", "W[k]", U4), ("i4", "W[k] + 8", I4.map(|value| value + 8.0))] {
        let case =
            case(&format!("(W: {element}[k], book: f32[16]) -> Y: f32[k]"), &format!("Y[k] = book[{subscript}]"));
        let expected = codes.iter().map(|&code| 100.0 + table[usize::from(code)]).collect_vec();
        with_codes(case, "W", &[32], &codes).vector("book", &book).gives(&expected);
    }
}

#[test]
fn slices_calls_and_lets_take_packed_tensors() {
    let codes = (0..12).collect_vec();
    let sliced = |slice: &str| {
        let case = case("(W: u4[n, k], o: i32) -> Y: i32[p]", &format!("let V = W[{slice}]  Y[p] = V[p - 1]"));
        with_codes(case, "W", &[2, 6], &codes).scalar("o", 1).sizes(&[("p", 5)])
    };
    sliced("1, 2:4").gives(&[0, 8, 9, 0, 0]);
    sliced("1, 2 * o:").gives(&[0, 8, 9, 10, 11]);
    sliced("0, o:4").gives(&[0, 1, 2, 3, 0]);
    sliced("1, :3").gives(&[0, 6, 7, 8, 0]);
    sliced("0, ::2").gives(&[0, 0, 2, 4, 0]);
    sliced(":, 3").gives(&[0, 3, 9, 0, 0]);

    let text = "
        contraction total<T>(W: T[..., k]) -> Y: f32[...] { let w[..., k] = W[..., k]  Y[...] = sum[k](w[..., k]) }
        contraction f(W: f4e2m1[n, k] column_major) -> Y: f32[n] { Y = total(W[:, 2:]) }";
    with_codes(Case::new(text).contraction("f"), "W", &[2, 6], &codes).gives(&[7.5, -3.0]);
}

#[test]
fn only_an_input_with_axes_is_packed() {
    for (signature, body) in [
        ("(X: f32[i]) -> Y: u4[i]", "Y[i] = X[i]"),
        ("(X: f32[i], s: i4) -> Y: f32[i]", "Y[i] = X[i]"),
        ("(X: f4e2m1[]) -> Y: f32[]", "Y[] = X[]"),
        ("(X: f32[i]) -> Y: f32[i]", "Y[i] = u4(X[i])"),
        ("(X: u4[i]) -> Y: f32[i]", "let T: u4[i] = X[i]  Y[i] = T[i]"),
        ("(X: u4[i]) -> Y: f32[i]", "let T: u4 = X  Y[i] = T[i]"),
        ("(X: f32[i]) -> Y: f32[i]", "Y[i] = X[i]  temporaries f4e2m1"),
        ("(X: f32[i]) -> Y: f32[i]", "Y[i] = X[i]  temporaries f8e8m0"),
        ("(ends: u4[e]) -> Y: f32[i]", "Y[i] = segment(ends, i)"),
    ] {
        assert_eq!(refusal(signature, body), ErrorKind::Type, "{signature} {body}");
    }
    assert_eq!(refusal("(X: u4[3]) -> Y: f32[]", "Y[] = X[0]"), ErrorKind::Extent);
}

#[test]
fn any_integer_array_is_taken_as_codes_with_its_low_bits_first() {
    let text = source("(W: u4[n, k], S: f8e8m0[n]) -> Y: f32[n, k]", "Y[n, k] = W[n, k] * S[n]");
    let kernel = Compiler::new(einsmith::open_device(Some("cpu")).unwrap()).compile("test", &text).unwrap().remove(0);
    let run = |weights: View| {
        let mut result = [0f32; 16];
        let others = [View::of_slice(&[127u8, 128], &[2]).unwrap(), View::of_slice_mut(&mut result, &[2, 8]).unwrap()];
        let arguments = [weights].into_iter().chain(others).map(Argument::from).collect_vec();
        kernel.run(&arguments).map_err(|error| error.to_string()).map(|()| result.map(f64::from))
    };
    let expected = Ok(U4.map(|code| if code < 8.0 { code } else { 2.0 * code }));
    let (bytes, halves) = ([0x10u8, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe], [0x3210u16, 0x7654, 0xba98, 0xfedc]);
    assert_eq!(run(View::of_slice(&bytes, &[2, 4]).unwrap()), expected);
    assert_eq!(run(View::of_slice(&halves, &[2, 2]).unwrap()), expected);
    assert_eq!(run(View::of_slice(&[0x7654_3210, 0xfedc_ba98u32 as i32], &[2, 1]).unwrap()), expected);

    let refusal = |weights| run(weights).unwrap_err();
    let transposed = View::of_slice(&halves, &[2, 2]).unwrap().restride(0, &[2, 2], &[1, 2]).unwrap();
    assert!(refusal(transposed).ends_with("an array of u16 whose last axis has the stride 2"));
    assert!(refusal(View::of_slice(&bytes, &[2, 2]).unwrap()).starts_with("`k` is 4 on the last axis of `W`"));
    assert!(refusal(View::of_slice(&[0f32; 2], &[2, 1]).unwrap()).contains("was given a tensor of type f32"));
    let odd = kernel.signature().problem().size("n", 1).unwrap().size("k", 7).unwrap().build().unwrap_err();
    assert_eq!(odd.to_string(), "`k` is given as 7, but the last axis of `W: u4[n, k]` needs an even extent");
}

#[test]
fn quantised_products_match_the_reference() {
    let signature = "(X: bf16[t, k], W: W_TYPE[n, k], Z: u4[n, g], S: S_TYPE[n, g]) -> Y: f32[t, n]";
    for (weights, scales, term) in [
        ("u4", "bf16", "X[t, k] * (bf16(W[n, k]) - 8) * S[n, k / 32]"),
        ("u4", "bf16", "X[t, k] * bf16((W[n, k] - Z[n, k / 32]) * S[n, k / 32])"),
        ("f4e2m1", "f8e8m0", "X[t, k] * W[n, k] * S[n, k / 32]"),
        ("i4", "f32", "X[t, k] * W[n, k]"),
    ] {
        let signature = signature.replace("W_TYPE", weights).replace("S_TYPE", scales);
        let case = case(&signature, &format!("Y[t, n] = sum[k]({term})"));
        let case = case.sizes(&[("t", 9), ("n", 35), ("k", 102), ("g", 4)]);
        devices().iter().for_each(|device| _ = case.check(device));
    }
}

#[test]
fn a_product_of_two_4_bit_types_is_never_a_short_sum() {
    let case = case("(A: u4[m, k], B: u4[n, k]) -> Y: f32[m, n]", "Y[m, n] = sum[k](f32(A[m, k]) * B[n, k])");
    let case =
        case.sizes(&[("m", 64), ("n", 8), ("k", 256)]).draw("A", |rng| rng.u8(0xe0..)).draw("B", |rng| rng.u8(0xe0..));
    case.schedule("instruction(wgmma)").check(&TestDevice::named("sim:sm_90a"));
}

#[test]
fn the_floor_counts_half_a_byte() {
    let plan = planned(&source("(W: u4[k]) -> Y: i32[]", "Y[] = sum[k](W[k])"), "sm_80", &[("k", 1 << 20)]);
    assert_eq!(plan.floor().bytes, f64::from((1 << 19) + 4));
}

#[test]
fn a_gradient_reads_packed_tensors_and_gives_them_none() {
    let signature = "(X: f32[t, k], W: f4e2m1[e, n, k], P: f8e8m0[e, n], s: f32[n], at: u4[t]) -> Y: f32[t, n]";
    let layer = program(&source(signature, "Y[t, n] = s[n] * sum[k](X[t, k] * W[at[t], n, k] * P[at[t], n])"));
    let text = layer.gradient_source(&[]).unwrap();
    assert_eq!(program(&text).signature().results().iter().map(|result| &result.name).collect_vec(), ["dX", "ds"]);
    let case = with_codes(with_codes(Case::new(text), "W", &[2, 1, 2], &[1, 2, 7, 11]), "at", &[2], &[1, 0]);
    let case = case.tensor("X", &[2, 2], &[1, 2, 3, 4]).tensor("P", &[2, 1], &[2, 4]).vector("s", &[3]);
    case.tensor("dY", &[2, 1], &[1, 10]).gives(&[72, -18, 30, 60, 12 + 110]);
    for name in ["W", "P"] {
        assert!(layer.gradient_source(&[name.to_owned()]).unwrap_err().to_string().contains("too coarse"));
    }
}
