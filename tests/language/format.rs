//! `fmt`, and files as people save them.

use super::program;
use einsmith_grammar::Source;
use std::fs;

const TIDY: &str = "\
# Größe: a comment before.
contraction conv(I: f16[h, c], F: f16[r, c] column_major,
                 gain: f32) -> O: f16[p]
    where p = (h + 2 - r) / 2 + 1
{
    precision tf32
    let T: f32[p] = sum[r, c](I[2*p + r - 1, c] * F[r, c])  # beside a statement

    # between statements
    O[p] = select(not T[p] < -1e-3, -gain * T[p] ^ 2,
                  -inf)
    sizes { h = 4_096, c = 8, r = 3, strides I = [-8, 1] }
    schedule x86-64-v3 for T { tile(p=8, c=4) lanes(p) }
}

contraction second() -> Y: f32[] {
    Y[] = 1
}

# and one after
";

fn format(text: &str) -> String {
    einsmith_grammar::format(&Source::new("test", text)).unwrap()
}

#[test]
fn an_untidy_file_is_tidied_with_every_comment_kept() {
    let untidy = "\n\n  # Größe: a comment before.   \ncontraction  conv ( I:f16 [h,c] ,F : f16[ r,c ]column_major,
        gain:f32)->O:f16[p]\nwhere p=(h+2-r)/2+1\n  {\n\nprecision  tf32 let T:f32[p]=sum [r,c] (I[2 * p+r-1,c]*F[r,c])# beside a statement
        \n\n\n# between statements\nO[p]=select(not T[p]< - 1e-3,- gain*T[p]^2,\n- inf) sizes{h=4_096,c=8,r=3,strides I=[ -8,1]}
        schedule x86-64-v3 for T{tile(p = 8,c = 4)lanes(p)}} contraction second()->Y:f32[]{Y[]=1}\n# and one after";
    assert_eq!(format(untidy), TIDY);
    assert_eq!(format(TIDY), TIDY);
    assert_eq!(program(untidy).definition(), program(TIDY).definition());
}

#[test]
fn several_results_are_laid_out_as_inputs_are() {
    let body = "    a[] = X\n    b[] = a\n}\n";
    for (untidy, tidy) in [
        ("->( a:f32[],b:f32[] )where n=1", "-> (a: f32[], b: f32[]) where n = 1"),
        ("->(a:f32[],\nb:f32[])", "-> (a: f32[],\n                            b: f32[])"),
        ("->(\na:f32[],\nb:f32[],\n  )", "-> (\n    a: f32[],\n    b: f32[],\n)"),
    ] {
        let [untidy, tidy] = [untidy, tidy].map(|results| format!("contraction f(X: f32[]) {results} {{\n{body}"));
        assert_eq!([format(&untidy), format(&tidy)], [tidy.as_str(); 2]);
        assert_eq!(program(&untidy).definition(), program(&tidy).definition());
    }
}

#[test]
fn calls_generics_and_slices_are_laid_out_as_in_python() {
    let tidy = "\
contraction g<T, I = i32, ... = 2>(X: T[..., d], s: I = -1) -> (a: T[...], b: I[]) {
    a[...] = X[..., (s >> 1) // 2]
    b[] = s << 1 & 3 | 4
}

contraction f(G: f32[n, n, n], o: i32) -> (a: f32[n], b: i32[]) {
    let (c, _) = g(G[:o, o + 1:, ::2], s = 2)
    let H = G[:, 0, 1:o]
    (a, b) = g(H)
}
";
    let untidy = tidy.replace(", ", " ,").replace(':', " : ").replace("g<", "g < ").replace("2>(", "2 > (");
    let untidy = untidy.replace("let (", "let(").replace(" = ", "=").replace(" // ", "//").replace("]\n    (", "](");
    assert_eq!([format(&untidy), format(tidy)], [tidy; 2]);
    assert_eq!(einsmith_compiler::program::check(&Source::new("test", untidy)).unwrap().len(), 2);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for saved in [
        TIDY.replace('\n', "\r\n"),
        TIDY.replace('\n', "\r"),
        format!("\u{feff}{TIDY}"),
        TIDY.replace("    ", "\t"),
        TIDY.replace(" = ", "\u{a0}=\u{a0}"),
        TIDY.trim_end().to_owned(),
    ] {
        assert_eq!(format(&saved), TIDY, "{saved:?}");
        let (saved, tidy) = (program(&saved), program(TIDY));
        assert_eq!((saved.definition(), saved.sizes()), (tidy.definition(), tidy.sizes()));
    }
}

#[test]
fn every_example_is_tidy_and_says_what_it_is_for() {
    let paths = fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "contraction")) {
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(format(&text), text, "{}", path.display());
        assert!(text.starts_with("# "), "{}", path.display());
    }
}
