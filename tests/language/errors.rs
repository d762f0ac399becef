//! One run reports each independent mistake of a file, and none that follows from another.

use einsmith_compiler::program::{Source, check};
use einsmith_grammar::limits::ERRORS;
use itertools::Itertools;

const VALID: &str = "# Écrit à la main 😀
contraction norm<T>(X: T[..., d], gain: T[d], eps: f32 = 1e-6) -> Y: T[..., d] {
    let square[...] = mean[e](X[..., e] ^ 2)
    Y[..., d] = X[..., d] * rsqrt(square[...] + eps) * gain[d]
}

contraction bits<I>(W: I[n]) -> low: I[n] {
    let high[n] = abs(W[n])
    low[n] = (W[n] & 15) + high[n]
}

contraction layer(X: f32[t, d], gain: f32[d], Weight: f32[n, d], ids: i32[t], scale: f32)
    -> (Y: f32[t, n], total: f32[]) {
    precision tf32
    let N = norm(X, gain)
    let H[t, n] = sum[d](N[t, d] * Weight[n, d])
    let place[t] = max(ids[t], 0)
    let G[t, n] = sigmoid(H[t, n])
        * scale
    Y[t, n] = G[place[t], n] + H[t, n] ^ 3
    total[] = sum[t, n](Y[t, n])

    sizes { t = 4, d = 8, n = 2 }
    schedule sm_80 { stages(2) }
}
";

/// What is right, what is written in its place, and what the error then points at. Each is on a line of its own.
const MISTAKES: [(&str, &str, &str); 16] = [
    ("X[..., e] ^ 2", "X[..., e] ** 2", "**"),
    ("+ eps)", "+ epsilon)", "epsilon"),
    ("abs(W[n])", "absolute(W[n])", "absolute"),
    ("high[n]\n", "hihg[n]\n", "hihg"),
    ("Weight: f32", "Weight: float32", "float32"),
    ("total: f32", "total: f24", "f24"),
    ("precision tf32", "precision tf16", "tf16"),
    ("norm(X, gain)", "norm(X, gain", "gain"),
    ("sum[d](N[t, d] * Weight[n, d])", "N[t, d] * Weight[n, d]", "d"),
    ("max(ids[t], 0)", "max(ids[t], 0) +", "+"),
    ("sigmoid(H[t, n])", "sigmod(H[t, n])", "sigmod"),
    ("* scale\n", "* sacle\n", "sacle"),
    ("G[place[t], n] +", "G[place[t], n] @", "@"),
    ("total[] =", "totl[] =", "totl"),
    ("n = 2", "n = -2", "-2"),
    ("stages(2)", "stage(2)", "stage"),
];

/// The line of each error of `text`, and what it points at.
fn errors(text: &str) -> Vec<(usize, &str)> {
    let error = check(&Source::new("test", text)).expect_err(text);
    error.all().flat_map(|it| it.span()).map(|span| (text[..span.start].lines().count(), span.of(text))).collect()
}

/// Requires an error for each of `mistakes`, and no other.
fn reports_exactly(mistakes: &[&(&str, &str, &str)]) {
    let text = mistakes.iter().fold(VALID.to_owned(), |text, (right, wrong, _)| text.replacen(right, wrong, 1));
    let line = |right: &str| VALID[..=VALID.find(right).unwrap()].lines().count();
    let expected = mistakes.iter().map(|(right, _, place)| (line(right), *place)).collect_vec();
    assert_eq!(errors(&text), expected, "{text}");
    assert_eq!(errors(&text.replace('\n', "\r\n")), expected);
}

#[test]
fn each_mistake_gives_one_error_whatever_others_there_are() {
    check(&Source::new("test", VALID)).unwrap();
    (1..=2).flat_map(|count| MISTAKES.iter().combinations(count)).for_each(|few| reports_exactly(&few));
    reports_exactly(&MISTAKES.iter().collect_vec());
}

#[test]
fn one_statement_can_have_several() {
    let text = "contraction f(Left: f32[m, k], Right: f32[k]) -> y: f32[m] { y[m] = alpha * epx(Lefft[m, k]) * Right[k, m] ** 2; }";
    let places = errors(text).into_iter().map(|(_, place)| place).collect_vec();
    assert_eq!(places, ["alpha", "epx", "Lefft", "k", "Right[k, m]", "**", ";"]);
}

#[test]
fn a_heading_that_does_not_parse_hides_neither_its_body_nor_its_callers() {
    let text = VALID
        .replacen("gain: T[d]", "gain T[d]", 1)
        .replacen("* gain[d]", "* * gain[d]", 1)
        .replacen("sigmoid", "sigmod", 1);
    assert_eq!(errors(&text), [(2, "T"), (4, "*"), (18, "sigmod")]);
}

#[test]
fn a_missing_brace_hides_no_later_contraction() {
    let text = VALID.replacen("gain[d]\n}", "gain[d]\n", 1).replacen("abs(", "abz(", 1);
    assert_eq!(errors(&text), [(4, "]"), (8, "abz")]);
}

#[test]
fn a_mistake_that_spans_or_splits_statements_is_one_error() {
    for (right, wrong) in [
        ("sizes {", "sizes"),
        ("sm_80 {", "sm_80"),
        ("let N =", "let N, M ="),
        ("let H", "letz H"),
        ("let H[t, n]", "let H[t]"),
        ("n] ^ 3", "n] ** 0.5"),
        ("    precision", "    \"\"\"Two\n    lines = 2.\"\"\"\n    precision"),
        ("    precision", "    /* Two\n    lines = 2. */ precision"),
        ("total[] = sum[t, n](Y[t, n])", "total[] = sum[t, n if t // 2 == n // 2 and t < 3](Y[t, n]);"),
    ] {
        assert_eq!(errors(&VALID.replacen(right, wrong, 1)).len(), 1, "{wrong}");
    }
}

#[test]
fn a_flood_of_errors_is_cut_off() {
    for statement in ["let a = b\n", "let a = * 1\n", "x = 1\n", ";"] {
        let text = format!("contraction f() -> y: f32[] {{ {} y = 1 }}", statement.repeat(900));
        let error = check(&Source::new("test", text)).unwrap_err();
        assert_eq!(error.all().count(), ERRORS + 1, "{statement}");
        assert!(error.all().last().unwrap().to_string().contains("more errors"));
    }
}
