//! The commands on a contraction with several results.

use crate::sandbox::{Sandbox, assert_mentions};

const MOMENTS: &str = include_str!("../../examples/moments.contraction");
const RUN: &str = "run moments.contraction --device cpu --in X=x.npy";
/// Defines `right`, which judges a mean and a variance of the rows of `x.npy`.
const RIGHT: &str = "x = np.load('x.npy')
    right = lambda centre, spread: np.allclose(centre, x.mean(1)) and np.allclose(spread, x.var(1))";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("moments.contraction", MOMENTS);
    sandbox.numpy("x = np.arange(35, dtype='f4').reshape(5, 7) ** 2; np.save('x', x); np.savez('d', spread=x, X=x)");
    sandbox
}

#[test]
fn each_result_is_checked_and_goes_to_its_own_file() {
    let sandbox = sandbox();
    let printed = sandbox.succeeds(&format!("{RUN} --check --out spread=s.npy --out centre=c.npy"));
    assert_mentions(&printed, &["`centre` passed, on all 5 elements", "`spread` passed, on all 5 elements"]);
    sandbox.succeeds("run moments.contraction --device sim:sm_80 --in X=x.npy --out spread=alone.npy");
    sandbox.numpy(&format!("{RIGHT}\nassert all(right(np.load('c.npy'), np.load(s)) for s in ['s.npy', 'alone.npy'])"));
}

#[test]
fn results_share_an_archive_with_each_other_and_with_what_it_held() {
    let sandbox = sandbox();
    sandbox.succeeds("run moments.contraction --device cpu --in X=d.npz --out d.npz");
    sandbox.succeeds(&format!("{RUN} --out centre=new.npz:mean --out spread=./new.npz"));
    sandbox.succeeds(&format!("{RUN} --out centre=t.safetensors:earlier"));
    sandbox.succeeds(&format!("{RUN} --out t.safetensors"));
    sandbox.numpy(&format!(
        "{RIGHT}
         d, new = np.load('d.npz'), np.load('new.npz')
         assert d.files == ['spread', 'X', 'centre'] and right(d['centre'], d['spread']) and np.array_equal(d['X'], x)
         assert new.files == ['mean', 'spread'] and right(new['mean'], new['spread'])
         import json; t = open('t.safetensors', 'rb').read(); start = 8 + int.from_bytes(t[:8], 'little')
         t = {{key: np.frombuffer(t[start:][slice(*it['data_offsets'])], 'f4') for key, it in json.loads(t[8:start]).items()}}
         assert right(t['centre'], t['spread']) and right(t['earlier'], t['spread'])"
    ));
}

#[test]
fn a_mistake_in_out_is_refused_before_any_file_is_written() {
    let sandbox = sandbox();
    sandbox.shell("ln -s d.npz link.npz");
    let contents = || sandbox.shell("cksum *.np?");
    let before = contents();
    for (options, message) in [
        ("--out both.npy", "--out centre=both.npy"),
        ("--out both.npz:key", "does not say which result"),
        ("--out center=c.npy", "the results are: centre, spread"),
        ("--out X=c.npz", "`X`, which is not a result"),
        ("--out centre=", "names no file"),
        ("--out centre=a.npy --out centre=b.npy", "twice for `centre`"),
        ("--out all.npz --out spread=s.npy", "twice for `spread`"),
        ("--out centre=a.npy --out spread=./a.npy", "would overwrite"),
        ("--out centre=d.npz --out spread=link.npz", "would overwrite"),
        ("--out centre=a.npz:spread --out spread=a.npz", "`centre` and `spread` would both be"),
        ("--out centre=a.npy --out spread=x.npy", "would overwrite"),
        ("--out centre=a.npy --out spread=missing/b.npy", "missing/b.npy"),
        ("--out centre=a.npy --out spread=b.txt", "extension"),
        ("--in spread=x.npy", "`spread`, which is a result"),
    ] {
        assert_mentions(&sandbox.fails(&format!("{RUN} {options}")), &[message]);
    }
    assert_mentions(&sandbox.fails("run moments.contraction --in X=d.npz:spread --out d.npz"), &["would overwrite"]);
    assert_eq!(contents(), before);
}

#[test]
fn the_file_of_a_lone_result_needs_no_name_and_may_hold_an_equals_sign() {
    let sandbox = Sandbox::new();
    let remarks = |out: &str| sandbox.ends_with(0, &format!("run product.contraction --device cpu --out {out}")).1;
    assert_eq!([remarks("C=named.npy"), remarks("./C=1.npy")], ["", ""]);
    assert_mentions(&remarks("k=12.npy"), &["the result is `C`, not `k`"]);
    sandbox.shell("cmp named.npy C=1.npy; cmp named.npy k=12.npy");
}

#[test]
fn a_library_gives_every_result_and_a_wrong_one_fails_the_check() {
    let sandbox = sandbox();
    sandbox.succeeds("compile moments.contraction --target cpu --emit library -o kernels");
    sandbox.succeeds(&format!("{RUN} --library kernels --check"));
    for (name, right, wrong) in [("centre", "sum[c](X", "1 + sum[c](X"), ("spread", "^ 2", "^ 4")] {
        sandbox.write("moments.contraction", MOMENTS.replace(right, wrong));
        assert_mentions(&sandbox.fails(&format!("{RUN} --library kernels --check")), &[&format!("{name}[0] is")]);
    }
    let one_result = "contraction moments(X: f32[r, c], centre: f32[r]) -> spread: f32[r] { spread[r] = 1 }";
    sandbox.write("moments.contraction", one_result);
    assert_mentions(&sandbox.fails(&format!("{RUN} --library kernels")), &["library::signature"]);
}

#[test]
fn several_results_are_explained_tuned_and_timed() {
    let sandbox = sandbox();
    let problem = "moments.contraction --size r=9,c=33 --device cpu";
    assert_mentions(&sandbox.succeeds("explain moments.contraction --target sm_90a"), &["centre[r] =", "spread[r] ="]);
    sandbox.succeeds(&format!("tune {problem} --budget 0.5 --tunings t.jsonl"));
    assert_mentions(
        &sandbox.succeeds(&format!("run {problem} --tunings t.jsonl --check")),
        &["tun", "`spread` passed"],
    );
    assert_mentions(&sandbox.succeeds(&format!("bench {problem}")), &["moments/r=9,c=33"]);
}
