//! `einsmith grad`, and running what it prints.

use crate::sandbox::{Sandbox, assert_mentions};

const LOOKUP: &str =
    "contraction f(E: f32[v, d], ids: i64[t], w: f32[d]) -> Y: f32[t] { Y[t] = sum[d](E[ids[t], d] ^ 2 * w[d]) }";

#[test]
fn the_printed_gradient_runs_and_gives_what_numpy_does() {
    let sandbox = Sandbox::new();
    sandbox.write("f.contraction", LOOKUP);
    sandbox.write("g.contraction", sandbox.succeeds("grad f.contraction --wrt w,E"));
    sandbox.numpy(
        "draw = lambda *shape: np.random.default_rng(len(shape)).normal(size=shape).astype('f4')
         np.savez('in', E=draw(4, 3), ids=np.array([2, 0, 2, 2, 1]), w=draw(3), dY=draw(5))",
    );
    sandbox.succeeds(
        "run g.contraction --device cpu --out out.npz --in E=in.npz --in ids=in.npz --in w=in.npz --in dY=in.npz",
    );
    sandbox.numpy(
        "(E, ids, w, dY), out = np.load('in.npz').values(), np.load('out.npz')
         dE = np.zeros_like(E); np.add.at(dE, ids, 2 * dY[:, None] * E[ids] * w)
         assert out.files == ['dw', 'dE'] and np.allclose(out['dw'], dY @ E[ids] ** 2) and np.allclose(out['dE'], dE)",
    );
}

#[test]
fn an_input_with_no_gradient_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("f.contraction", LOOKUP);
    assert_mentions(&sandbox.fails("grad f.contraction --wrt ids"), &["`ids` is `i64`"]);
}
