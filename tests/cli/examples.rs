//! The examples that are put together from calls and slices or that read checkpoints, against answers that share nothing with them.

use crate::sandbox::Sandbox;

/// Runs `script`, in which `run(**inputs)` gives the results of `program` on each device.
fn check_with_numpy(program: &str, options: &str, script: &str) {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("examples");
    let prelude = format!(
        "import numpy as np, subprocess
rng = np.random.default_rng(1)
def run(**inputs):
    np.savez('inputs', **inputs)
    files = ' '.join(f'--in {{name}}=inputs.npz' for name in inputs)
    for device in ['cpu', 'sim:sm_90a']:
        command = f'einsmith run examples/{program} {options} --device {{device}} {{files}} --out out.npz'
        subprocess.run(command.split(), check=True)
        yield np.load('out.npz')
"
    );
    sandbox.write("check.py", prelude + script);
    sandbox.shell("python3 check.py");
}

const BLOCK: &str = "
t, d, h, g, e, f = 37, 48, 6, 2, 16, 80
shapes = dict(Wq=(h, e, d), Wk=(g, e, d), Wv=(g, e, d), Wo=(d, h, e), Gate=(f, d), Up=(f, d), Down=(d, f))
w = {name: rng.standard_normal(shape) / 7 for name, shape in shapes.items()}
w |= dict(X=rng.standard_normal((t, d)), gain_1=1 + rng.random(d), gain_2=1 + rng.random(d))
w = {name: value.astype('f4') for name, value in w.items()}

def norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain

def rotate(x):
    turns = np.exp(1j * np.outer(np.arange(t), 10_000 ** (-np.arange(0, e, 2) / e)))
    return (np.ascontiguousarray(x).view('c16') * turns).view('f8')

x = w['X'].astype('f8')
q, k, v = (norm(x, w['gain_1']) @ w[name].transpose(0, 2, 1) for name in ['Wq', 'Wk', 'Wv'])
q, k, v = rotate(q), rotate(k).repeat(h // g, 0), v.repeat(h // g, 0)
p = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(e)))
x = x + np.einsum('hte,dhe->td', p / p.sum(-1, keepdims=True) @ v, w['Wo'])
gate, up = (norm(x, w['gain_2']) @ w[name].T for name in ['Gate', 'Up'])
wanted = x + (gate / (1 + np.exp(-gate)) * up) @ w['Down'].T
for results in run(**w):
    assert np.abs(results['Y'] - wanted).max() < TOLERANCE * np.abs(wanted).max()
";

#[test]
fn the_transformer_block_agrees_with_numpy() {
    for (options, tolerance) in [("", "1e-5"), ("--dtype bf16", "3e-2")] {
        check_with_numpy("transformer_block.contraction:block", options, &BLOCK.replace("TOLERANCE", tolerance));
    }
}

/// The residuals are the parts of `e^-T H e^T |0>` along the excited determinants. Here `H` and `T` are matrices over
/// all occupations of the orbitals, so no intermediate of the example is used.
const CCSD: &str = "
from functools import reduce
o, v = 3, 4
p = o + v
def antisymmetric(x):
    x = x - x.transpose(1, 0, 2, 3)
    return x - x.transpose(0, 1, 3, 2)

core, G = rng.standard_normal((p, p)) / 10, antisymmetric(rng.standard_normal((p,) * 4)) / 30
core, G = core + core.T + np.diag(2.0 * np.arange(p)), G + G.transpose(2, 3, 0, 1)
F = core + np.einsum('piqi->pq', G[:, :o, :, :o])
t1, t2 = rng.standard_normal((o, v)) / 5, antisymmetric(rng.standard_normal((o, o, v, v))) / 10

lower = np.array([reduce(np.kron, [np.diag([1., -1.])] * n + [np.eye(2, k=1)] + [np.eye(2)] * (p - n - 1)) for n in range(p)])
lift = lower.transpose(0, 2, 1)
one, lift_two, lower_two = lift[:, None] @ lower, lift[:, None] @ lift, lower[None] @ lower[:, None]
def operator(singles, doubles, rows, columns):
    pairs = np.tensordot(doubles, lower_two[columns, columns], 2)
    return np.tensordot(singles, one[rows, columns], 2) + (lift_two[rows, rows] @ pairs).sum((0, 1)) / 4

H = operator(core, G, slice(None), slice(None))
T = operator(t1.T, t2.transpose(2, 3, 0, 1), slice(o, None), slice(o))
def exp(x):
    return np.eye(2**p) + x + x @ x / 2 + x @ x @ x / 6

ground = reduce(np.dot, lift[:o])[:, 0]
image = exp(-T) @ H @ exp(T) @ ground
r1 = (one[o:, :o] @ ground @ image).T
r2 = np.einsum('abxy,ijy,x->ijab', lift_two[o:, o:], lower_two[:o, :o] @ ground, image, optimize=True)
gap = np.diag(F)[:o, None] - np.diag(F)[o:]
for results in run(F=F, G=G, t1=t1, t2=t2):
    assert np.abs(results['new_t1'] - t1 - r1 / gap).max() < 1e-12
    assert np.abs(results['new_t2'] - t2 - r2 / (gap[:, None, :, None] + gap[:, None])).max() < 1e-12
";

#[test]
fn the_ccsd_amplitudes_agree_with_the_hamiltonian_over_all_determinants() {
    check_with_numpy("ccsd.contraction:amplitudes", "", CCSD);
}

/// What the decoders of the quantised formats share. Each works from the stored words, as its format defines them.
const QUANTIZED: &str = "
t, n, k = 5, 24, 256
X = rng.integers(-4, 5, (t, k)).astype('f4')
def words(*shape):
    return rng.integers(-2**31, 2**31, shape).astype('i4')
def pairs(*shape):
    return rng.integers(0, 256, shape).astype('u1')
def scales(*shape):
    return (rng.integers(8, 16, shape) / 64).astype('f4')
def nibble(word, place):
    return (int(word) >> 4 * place) % 16
def matrix(weight):
    return np.array([[weight(row, column) for column in range(k)] for row in range(n)])
def e2m1(code):
    sign, exponent, fraction = code >> 3, code >> 1 & 3, code & 1
    return (-1) ** sign * (2.0 ** (exponent - 1) * (1 + fraction / 2) if exponent else fraction / 2)
def mxfp4(blocks, powers):
    return matrix(lambda i, j: e2m1(nibble(blocks[i, j // 32, j % 32 // 2], j % 2)) * 2.0 ** (int(powers[i, j // 32]) - 127))
def require(wanted, **inputs):
    # Every weight is exact in 16 bits, so only the result is rounded.
    for results in run(X=X, **inputs):
        assert (np.abs(results['Y'] - wanted) <= np.abs(wanted) / 256).all()
";

const GPTQ: &str = "
W, Z, S = words(k // 8, n), words(2, n // 8), scales(2, n)
def gptq(groups):
    zero = lambda i, j: nibble(Z[groups[j], i // 8], i % 8) + 1
    return matrix(lambda i, j: (nibble(W[j // 8, i], j % 8) - zero(i, j)) * S[groups[j], i])
";

const DECODERS: [(&str, &str); 7] = [
    (
        "int4",
        "W, S = words(n, k // 8), scales(n, 2)
require(X @ matrix(lambda i, j: (nibble(W[i, j // 8], j % 8) - 8) * S[i, j // 128]).T, W=W, S=S)",
    ),
    ("gptq", "require(X @ gptq(np.arange(k) // 128).T, qweight=W, qzeros=Z, scales=S)"),
    (
        "gptq_act_order",
        "groups = (rng.permutation(k) // 128).astype('i4')
require(X @ gptq(groups).T, qweight=W, qzeros=Z, scales=S, g_idx=groups)",
    ),
    (
        "awq",
        "W, Z, S = words(k, n // 8), words(2, n // 8), scales(2, n)
column = lambda row, i: nibble(row[i // 8], [0, 2, 4, 6, 1, 3, 5, 7].index(i % 8))
weights = matrix(lambda i, j: (column(W[j], i) - column(Z[j // 128], i)) * S[j // 128, i])
require(X @ weights.T, qweight=W, qzeros=Z, scales=S)",
    ),
    (
        "mxfp4",
        "blocks, powers = pairs(n, k // 32, 16), 124 + pairs(n, k // 32) % 5
require(X @ mxfp4(blocks, powers).T, blocks=blocks, scales=powers)",
    ),
    (
        "nvfp4",
        "W, S = pairs(n, k // 2), scales(n, k // 16)
weights = matrix(lambda i, j: e2m1(nibble(W[i, j // 2], j % 2)) * S[i, j // 16] * 0.375)
require(X @ weights.T, weight=W, weight_scale=S, weight_scale_2=np.float32(0.375))",
    ),
    (
        "mxfp4_experts",
        "blocks, powers = pairs(3, n, k // 32, 16), 124 + pairs(3, n, k // 32) % 5
wanted = np.vstack([X[:2] @ mxfp4(blocks[0], powers[0]).T, X[2:] @ mxfp4(blocks[2], powers[2]).T])
require(wanted, blocks=blocks, scales=powers, ends=np.array([2, 2, t], 'i4'))",
    ),
];

#[test]
fn each_quantised_layer_agrees_with_a_decoder_of_its_checkpoints() {
    for (layer, decoder) in DECODERS {
        check_with_numpy(&format!("quantized.contraction:{layer}"), "", &[QUANTIZED, GPTQ, decoder].concat());
    }
}
