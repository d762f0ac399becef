//! Type parameters, `...` and the default values of scalars.

use super::{Literal, case, program, refusal, source};
use crate::embedding::compiler;
use crate::sandbox::{Sandbox, assert_mentions, field};
use einsmith::runtime::{Element, View};
use einsmith_compiler::program::{ErrorKind, Instance};

const TOTAL: &str = "contraction total<T>(X: T[..., d], times: i32 = 2) -> Y: T[...] {
    let H: T[..., d] = T(X[..., d] * times)
    Y[...] = sum[d](H[..., d]) + len(...)
}
";

#[test]
fn a_kernel_takes_its_types_and_axes_from_each_call() {
    let kernel = compiler("cpu").compile("total", TOTAL).unwrap().remove(0);
    let (x, mut y) = ([1f64, 2., 3., 4.], [0f64; 2]);
    let arguments = [
        View::of_slice(&x, &[2, 1, 2]).unwrap().into(),
        10.into(),
        View::of_slice_mut(&mut y, &[2, 1]).unwrap().into(),
    ];
    kernel.run(&arguments).unwrap();
    let instance = kernel.instance(&arguments[..1]).unwrap();
    assert_eq!(instance.signature().to_string(), "total(X: f64[e0, e1, d], times: i32) -> Y: f64[e0, e1]");
    assert_eq!(instance.variant_count(), 1);
    drop(arguments);
    assert_eq!(y, [32., 72.]);

    let (x, mut y, mut wrong) = ([100i8, 1], [0i8], [0f32]);
    let x = || View::of_slice(&x, &[2]).unwrap().into();
    kernel.run(&[x(), 2.into(), View::of_slice_mut(&mut y, &[]).unwrap().into()]).unwrap();
    assert_eq!(y, [-53]);
    let refusal = kernel.run(&[x(), 2.into(), View::of_slice_mut(&mut wrong, &[]).unwrap().into()]).unwrap_err();
    assert_mentions(&refusal.render(), &["`Y: i8[]` was given a tensor of type f32"]);
}

#[test]
fn the_default_instance_is_the_declared_one_or_else_the_first_that_is_valid() {
    let instance = |signature, body| program(&source(signature, body)).instance().cloned().unwrap();
    let of = |types: &[Element], axes| Instance { types: types.to_vec(), axes };
    assert_eq!(instance("<T>(X: T[...]) -> Y: T[...]", "Y = X"), of(&[Element::F32], Some(1)));
    assert_eq!(instance("<T = u8, ... = 3>(X: T[...]) -> Y: T[...]", "Y = X"), of(&[Element::U8], Some(3)));
    assert_eq!(instance("(X: f32[...]) -> Y: f32[...]", "Y = X  sizes { e0 = 1, e1 = 2 }"), of(&[], Some(2)));
    let lookup = instance("<T, I>(E: T[v], ids: I[t]) -> Y: T[t]", "Y[t] = E[ids[t]]");
    assert_eq!(lookup, of(&[Element::F32, Element::I32], None));
}

#[test]
fn each_instance_has_a_definition_of_its_own_that_gives_it_again() {
    let (usual, instance) = (program(TOTAL), Instance { types: vec![Element::BF16], axes: Some(0) });
    let other = usual.instantiate(&instance).unwrap();
    assert_ne!(other.definition(), usual.definition());
    for text in [&other.definition(), other.text()] {
        assert_eq!(program(text).signature(), other.signature());
    }
}

#[test]
fn the_axes_of_an_ellipsis_stand_anywhere_and_clash_with_no_name() {
    let moved = case("<... = 2>(X: i32[e0, ...]) -> Y: i32[..., e0]", "Y[..., e0] = X[e0, ...]");
    moved.tensor("X", &[2, 1, 2], &[1, 2, 3, 4]).gives(&[1, 3, 2, 4]);
    case("<... = 2>(X: f32[...]) -> Y: f32[]", "Y = mean[...](X[...])").tensor("X", &[2, 2], &[1, 2, 3, 6]).gives(&[3]);
}

#[test]
fn misplaced_generics_and_defaults_are_refused() {
    for (signature, body, kind) in [
        ("(X: f32[n]) -> Y: f32[n]", "Y[...] = X[...]", ErrorKind::Rank),
        ("(X: f32[..., ...]) -> Y: f32[]", "Y = 1", ErrorKind::Rank),
        ("(X: f32[...]) -> Y: f32[...]", "Y[...] = X[... + 1]", ErrorKind::Syntax),
        ("<... = 65>(X: f32[...]) -> Y: f32[]", "Y = 1", ErrorKind::Limit),
        ("<T, T>() -> Y: T[]", "Y = 1", ErrorKind::Name),
        ("<T = f32>(X: T[n]) -> Y: T[n]", "Y[n] = X[n] >> 1", ErrorKind::Type),
        ("(s: u8 = 256) -> Y: f32[]", "Y = s", ErrorKind::Type),
        ("(X: f32[n] = 1) -> Y: f32[]", "Y = 1", ErrorKind::Type),
    ] {
        assert_eq!(refusal(signature, body), kind, "{signature}");
    }
}

#[test]
fn the_command_takes_types_and_axes_from_its_options_and_files() {
    let sandbox = Sandbox::new();
    sandbox.write("total.contraction", TOTAL);
    let run = |options: &str| sandbox.succeeds(&format!("run total.contraction --device cpu --check {options}"));
    assert_eq!(field(&run("--size d=5 --set times=2"), "problem:"), "total/d=5");
    assert_eq!(field(&run("--size e0=2,e1=3,d=5 --set times=1"), "problem:"), "total/e0=2,e1=3,d=5/times=1");
    sandbox.numpy("np.save('x', np.arange(24, dtype='f8').reshape(2, 3, 4))");
    run("--in X=x.npy --out y.npy");
    run("--in X=x.npy --out z.npy --dtype f16");
    sandbox.numpy(
        "x, y, z = map(np.load, ['x.npy', 'y.npy', 'z.npy'])
         assert (y.dtype, z.dtype) == ('f8', 'f2') and np.array_equal(y, 2 * x.sum(-1) + 6) and np.array_equal(y, z)",
    );
    assert_mentions(&sandbox.fails("run total.contraction --size d=5 --dtype U=f16"), &["`U`", "there are: T"]);
}

#[test]
fn an_instance_is_tuned_and_put_in_a_library() {
    let sandbox = Sandbox::new();
    let caller = "contraction twice<T>(X: T[..., d]) -> Y: T[...] { Y = total(X) }";
    sandbox.write("total.contraction", TOTAL.to_owned() + caller);
    let [run, tune, compile] =
        ["run --device cpu --check", "tune --device cpu --max-candidates 2", "compile --target cpu"]
            .map(|command| format!("{command} --size e0=3,e1=5,d=7 total.contraction:twice"));
    sandbox.succeeds(&format!("{tune} --dtype f64"));
    let from = |dtype| field(&sandbox.succeeds(&format!("{run} --dtype {dtype}")), "from:").to_owned();
    assert!(from("f64").contains("tun") && !from("f32").contains("tun"));
    sandbox.succeeds(&format!("{compile} --dtype T=i32 --emit library -o total.library"));
    sandbox.succeeds(&format!("{run} --dtype i32 --library total.library"));
}
