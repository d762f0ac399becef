//! What a newcomer's mistakes look like. The messages are in snapshots/diagnostics.

use crate::sandbox::{PRODUCT, Sandbox};

/// Runs each of `mistakes`, a name with a source and a command, and compares all that they print with a snapshot.
fn snapshot<'a>(topic: &str, mistakes: impl IntoIterator<Item = (&'a str, String, &'a str)>) {
    let sandbox = Sandbox::new();
    let transcript = mistakes.into_iter().map(|(name, source, command)| {
        sandbox.write("product.contraction", source);
        format!("## {name}\n$ einsmith {command}\n{}\n\n", sandbox.fails(command).trim_end())
    });
    let transcript: String = transcript.collect();
    insta::with_settings!({ snapshot_path => "../../snapshots/diagnostics", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(topic, transcript);
    });
}

/// Each mistake is a name, and a part of the product's source with what replaces it.
fn edits(topic: &str, command: &str, mistakes: &[(&str, &str, &str)]) {
    snapshot(topic, mistakes.iter().map(|&(name, right, wrong)| (name, PRODUCT.replacen(right, wrong, 1), command)));
}

fn commands(topic: &str, mistakes: &[(&str, &str)]) {
    snapshot(topic, mistakes.iter().map(|&(name, command)| (name, PRODUCT.to_owned(), command)));
}

const CHECK: &str = "check product.contraction";

#[test]
fn syntax() {
    edits(
        "syntax",
        CHECK,
        &[
            ("a bracket left open", "B[k, n])", "B[k, n]"),
            ("a file cut short", "12 }\n}", "12 }"),
            ("no result", " -> C: f32[m, n]", ""),
            ("a parameter as in C", "A: f32[m, k]", "f32 A[m, k]"),
            ("a misspelt keyword", "contraction", "contracton"),
            ("accumulation", "] = sum[k]", "] += "),
            ("subscripts as in C", "A[m, k]", "A[m][k]"),
            ("a power as in Python", "B[k, n])", "B[k, n] ** 2)"),
            ("a comment as in C", "B[k, n])", "B[k, n]) // the product"),
            ("a semicolon", "B[k, n])", "B[k, n]);"),
            ("a sign pasted from a paper", " * ", " × "),
            ("chained comparisons", "A[m, k]", "(0 < A[m, k] < 1)"),
        ],
    );
}

#[test]
fn habits() {
    const VALUE: &str = "sum[k](A[m, k] * B[k, n])";
    const STATEMENT: &str = "C[m, n] = sum[k](A[m, k] * B[k, n])";
    edits(
        "habits",
        CHECK,
        &[
            ("the operator of a matrix product", STATEMENT, "C = A @ B"),
            ("the function of a matrix product", STATEMENT, "C = matmul(A, B)"),
            ("an einsum string", STATEMENT, "C = einsum('mk,kn->mn', A, B)"),
            ("whole tensors", STATEMENT, "C = A * B"),
            ("a transpose", "B[k, n])", "B.T[n, k])"),
            ("a method", VALUE, "(A[m, k] * B[k, n]).sum(1)"),
            ("an axis by number", VALUE, "max(A[m, k] * B[k, n], axis = 1)"),
            ("a comprehension", VALUE, "sum(A[m, k] * B[k, n] for k in range(12))"),
            ("a module", "A[m, k]", "np.exp(A[m, k])"),
            ("a function of NumPy", "A[m, k]", "maximum(A[m, k], 0)"),
            ("a cast", "A[m, k]", "float32(A[m, k])"),
            ("a new axis", "A[m, k]", "A[m, None]"),
            ("a conditional expression", "A[m, k]", "(A[m, k] if k < 3 else 0)"),
            ("a constant", "A[m, k]", "select(True, A[m, k], 0)"),
            ("a return", STATEMENT, "return sum[k](A[m, k] * B[k, n])"),
            ("a function", "contraction", "def"),
        ],
    );
}

#[test]
fn several() {
    let source = "contraction layer(X: float32[t, d], Weight: f32[n, d]) -> Y: f32[t, n] {
    let H[t, n] = X[t, d] * Weigth[n, d]
    Y[t, n] = relu(H[t, n]) ** 2
}
";
    snapshot("several", [("four mistakes", source.to_owned(), CHECK)]);
}

#[test]
fn names() {
    edits(
        "names",
        CHECK,
        &[
            ("a misspelt tensor", "B[k, n])", "b[k, n])"),
            ("a misspelt type", "A: f32", "A: float32"),
            ("an unknown type", "A: f32", "A: f24"),
            ("a misspelt function", "A[m, k]", "sigmod(A[m, k])"),
            ("a misspelt reduction", "sum[k]", "Sum[k]"),
            ("a scalar that is not declared", "= sum", "= alpha * sum"),
            ("a name used twice", "B: f32", "A: f32"),
            ("subscripts in parentheses", "A[m, k]", "A(m, k)"),
            ("an intermediate without let", "    C[m, n] =", "    T[m, n] ="),
            ("reading the result", "= sum", "= C[m, n] + sum"),
        ],
    );
}

#[test]
fn indices() {
    edits(
        "indices",
        CHECK,
        &[
            ("an index that is not reduced", "sum[k]", ""),
            ("a reduction without its indices", "sum[k]", "sum"),
            ("reducing an index of the result", "sum[k]", "sum[k, n]"),
            ("a misspelt index", "sum[k]", "sum[k, l]"),
            ("too few subscripts", "A[m, k]", "A[k]"),
            ("too many subscripts on the left", "C[m, n] =", "C[m, n, k] ="),
            ("unequal extents", "B[k, n])", "B[n, k])"),
            ("unequal fixed extents", "A: f32[m, k], B: f32[k, n]", "A: f32[m, 3], B: f32[4, n]"),
            ("a subscript that is not affine", "A[m, k]", "A[m, k * k]"),
            ("a lookup", "A[m, k]", "A[m, B[k, n]]"),
            ("arithmetic on the left", "C[m, n] =", "C[m + 1, n] ="),
            ("arithmetic in a signature", "C: f32[m, n]", "C: f32[m, n + 1]"),
            ("definitions in a circle", "[m, n] {", "[m, n] where p = q + 1, q = p - 1 {"),
        ],
    );
}

#[test]
fn types() {
    edits(
        "types",
        CHECK,
        &[
            ("a complex value in a real result", "A: f32", "A: c64"),
            ("a number as a condition", "A[m, k]", "select(A[m, k], 1, 0)"),
            ("a fractional power", "A[m, k]", "A[m, k] ^ 0.5"),
            ("too many arguments", "A[m, k]", "relu(A[m, k], 0)"),
            ("an unknown precision", "    C[m", "    precision f16\n    C[m"),
        ],
    );
}

#[test]
fn results() {
    const RANGE: &str = "contraction range(X: f32[n]) -> (low: f32[], width: f32[]) {
    low[] = min[n](X[n])
    width[] = max[n](X[n]) - low[]
}
";
    let mistakes = [
        ("no parentheses", "(low: f32[], width: f32[])", "low: f32[], width: f32[]"),
        ("a parenthesis left open", "f32[]) {", "f32[] {"),
        ("no result in the parentheses", "low: f32[], width: f32[]", ""),
        ("nothing after the arrow", "(low: f32[], width: f32[]) ", ""),
        ("two results of one name", "width: f32", "low: f32"),
        ("a result that is never assigned", "    low[] =", "    let low[] ="),
        ("a result that is assigned twice", "    width[] =", "    low[] ="),
        ("a misspelt result", "    width[] =", "    widht[] ="),
        ("reading a later result", "min[n](X[n])", "max[n](X[n]) - width[]"),
        ("a result that reads itself", "- low[]", "- width[]"),
        ("a let after the last result", "\n}", "\n    let half = width / 2\n}"),
    ];
    snapshot("results", mistakes.map(|(name, right, wrong)| (name, RANGE.replacen(right, wrong, 1), CHECK)));
}

#[test]
fn sizes() {
    edits(
        "sizes",
        CHECK,
        &[
            ("an unknown extent", "k = 12", "K = 12"),
            ("a negative extent", "k = 12", "k = -12"),
            ("a missing extent", ", k = 12", ""),
            ("too few strides", "k = 12", "k = 12, strides A = [1]"),
            ("an extent that where has fixed", "[m, n] {", "[m, n] where k = 16 {"),
        ],
    );
}

#[test]
fn schedules() {
    let block = |items: &str| PRODUCT.replace("    sizes", &format!("    schedule {items}\n    sizes"));
    let mistakes = [
        ("an unknown target", "sm_90 { stages(2) }"),
        ("a misspelt item", "sm_80 { tiles(m=64) }"),
        ("a tile without names", "sm_80 { tile(64, 64) }"),
        ("an item given twice", "sm_80 { tile(m=64) tile(n=64) }"),
        ("an unknown index", "sm_80 { tile(i=64) }"),
        ("an unknown statement", "sm_80 for T { stages(2) }"),
        ("a tile that does not fit in registers", "sm_80 { tile(m=1024, n=1024, k=8) }"),
        ("a tile that does not fit in shared memory", "sm_80 { tile(m=128, n=128, k=64) stages(4) }"),
        ("too many threads", "sm_80 { tile(m=64, n=64) threads(m=64, n=64) }"),
        ("an instruction that the target lacks", "sm_80 { instruction(wgmma) }"),
        ("a shape that would lower the precision", "sm_80 { instruction(mma, m16n8k16) }"),
    ];
    snapshot(
        "schedules",
        mistakes.map(|(name, items)| (name, block(items), "explain product.contraction --target sm_80")),
    );
}

#[test]
fn calls() {
    const CALLEE: &str =
        "contraction pool<T>(X: T[..., n], gain: T[n], step: i32 = 2) -> Y: T[..., p] where p = n / step {
    Y[..., p] = max(X[..., step*p], 0) * gain[step*p]
}
";
    let caller = |body| {
        format!(
            "{CALLEE}\ncontraction f(A: f32[m, k], g: f32[k], Z: c64[k], o: i32) -> C: f32[] {{\n    {body}\n    C = 1\n}}\n"
        )
    };
    let checked = [
        ("a misspelt contraction", "let P = poll(A, g)"),
        ("a missing argument", "let P = pool(A)"),
        ("a misspelt argument", "let P = pool(A, g, stop = 3)"),
        ("two types for one parameter", "let P = pool(A, Z)"),
        ("a wrong rank", "let P = pool(A, A)"),
        ("unequal extents", "let P = pool(A[:, :4], g[:5])"),
        ("a type that the body cannot take", "let P = pool(Z, Z)"),
        ("a scalar that the body cannot take", "let P = pool(A, g, 0)"),
        ("a call in an expression", "let P[m] = 2 * pool(A, g)"),
        ("too many results", "let (P, Q) = pool(A, g)"),
        ("a bound that counts from the end", "let P = g[:-1]"),
        ("a slice in an expression", "let P = 2 * g[:o]"),
    ];
    let run = [("a slice past the end", "let P = g[:o]"), ("unequal extents at a call", "let P = pool(A, g[2:])")];
    let command = "run product.contraction:f --device cpu --size m=2,k=6 --set o=7";
    let checked = checked.map(|(name, body)| (name, caller(body), CHECK));
    snapshot("calls", checked.into_iter().chain(run.map(|(name, body)| (name, caller(body), command))));
}

#[test]
fn einsum() {
    commands(
        "einsum",
        &[
            ("a digit", "run --einsum 'i1,1k->ik' --device cpu"),
            ("a new label in the output", "run --einsum 'ij,jk->il' --device cpu"),
            ("a label twice in the output", "run --einsum 'i->ii' --device cpu"),
            ("missing sizes", "run --einsum 'ij,jk->ik' --size i=2 --device cpu"),
        ],
    );
}
