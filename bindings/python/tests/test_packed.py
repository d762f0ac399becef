"""The 4-bit types and `f8e8m0`, as integers and as each framework's own types."""

import numpy
import pytest

import einsmith

ml_dtypes = pytest.importorskip("ml_dtypes")

MODULE = einsmith.compile("""
contraction widen<T = u4>(W: T[n, k]) -> Y: f32[n, k] { Y[n, k] = W[n, k] }
contraction signed(W: i4[n, k]) -> Y: f32[n, k] { Y[n, k] = W[n, k] }
contraction floats(W: f4e2m1[n, k]) -> Y: f32[n, k] { Y[n, k] = W[n, k] }
contraction powers(S: f8e8m0[n]) -> Y: f32[n] { Y[n] = S[n] }
contraction nearest(X: f32[n]) -> S: f8e8m0[n] { S[n] = X[n] }
contraction layer(X: f32[t, n], W: f4e2m1[n, k], S: f8e8m0[n], gain: f32[n]) -> Y: f32[t, k] {
    Y[t, k] = sum[n](X[t, n] * (W[n, k] * S[n] * gain[n]))
}
""")
CODES = numpy.arange(16, dtype="u1").reshape(2, 8)
PAIRS = CODES[:, ::2] | CODES[:, 1::2] << 4
OF_TYPE = {"uint4": MODULE.widen, "int4": MODULE.signed, "float4_e2m1fn": MODULE.floats}
# The inputs of `layer` but for its weights, and its weights times its scales.
X, SCALES, GAIN = numpy.array([[1, 2], [3, 5], [7, 4]], "f4"), numpy.array([126, 129], "u1"), numpy.array([3, 2], "f4")
SCALED = CODES.view(ml_dtypes.float4_e2m1fn).astype("f4") * [[0.5], [4]]
RESULT = X * GAIN @ SCALED
# Those of X and of the gain, for the sum of the result.
GRADIENTS = numpy.broadcast_to(GAIN * SCALED.sum(1), X.shape), X.sum(0) * SCALED.sum(1)


@pytest.mark.parametrize("name", OF_TYPE)
def test_numpy_passes_codes_as_integers_or_in_their_own_type(name):
    own = CODES.view(getattr(ml_dtypes, name))
    for weights in own, PAIRS, PAIRS.view("i4"), numpy.asfortranarray(PAIRS):
        assert OF_TYPE[name](weights).tobytes() == own.astype("f4").tobytes()


def test_every_scale_agrees_with_ml_dtypes():
    codes = numpy.arange(256, dtype="u1")
    own = codes.view(ml_dtypes.float8_e8m0fnu)
    for scales in codes, own:
        numpy.testing.assert_array_equal(MODULE.powers(scales), own.astype("f4"))
    assert MODULE.nearest(own.astype("f4")).tobytes() == codes.tobytes()


def test_a_wrong_array_is_refused_by_name():
    with pytest.raises(TypeError, match="`W` has the type i4, but was given an array of uint4"):
        MODULE.signed(CODES.view(ml_dtypes.uint4))
    with pytest.raises(ValueError, match="the last axis of `W` needs an even extent"):
        MODULE.signed(CODES[:, :3].view(ml_dtypes.int4))
    with pytest.raises(ValueError, match="whose last axis has the stride 2"):
        MODULE.signed(PAIRS.view("u2").T)
    with pytest.raises(TypeError, match="can only be an input that a contraction declares"):
        MODULE.powers(CODES[0].view(ml_dtypes.uint4))


def test_pytorch_passes_its_own_types():
    torch = pytest.importorskip("torch")
    for name in "uint4", "int4":
        result = OF_TYPE[name](torch.from_numpy(CODES).view(getattr(torch, name)))
        numpy.testing.assert_array_equal(result, CODES.view(getattr(ml_dtypes, name)).astype("f4"))
    pairs = torch.from_numpy(PAIRS).view(torch.float4_e2m1fn_x2)
    numpy.testing.assert_array_equal(MODULE.widen(pairs), CODES.view(ml_dtypes.float4_e2m1fn).astype("f4"))
    with pytest.raises(TypeError, match="was given a tensor of type f4e2m1"):
        MODULE.signed(pairs)
    with pytest.raises(ValueError, match="an einsum cannot take an operand of type `f4e2m1`"):
        einsmith.einsum("ij,ij->i", pairs, pairs)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("types", [("int32", "uint8"), ("float4_e2m1fn_x2", "float8_e8m0fnu")])
def test_pytorch_differentiates_around_packed_weights(types, is_compiled):
    torch = pytest.importorskip("torch")
    weights, scales = (
        torch.from_numpy(it).view(getattr(torch, name)) for it, name in zip((PAIRS, SCALES), types, strict=True)
    )
    x, gain = (torch.tensor(it, requires_grad=True) for it in (X, GAIN))

    def layer(x, gain):
        return MODULE.layer(x, weights, scales, gain)

    result = (torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer)(x, gain)
    numpy.testing.assert_array_equal(result.detach(), RESULT)
    for found, expected in zip(torch.autograd.grad(result.sum(), (x, gain)), GRADIENTS, strict=True):
        numpy.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", OF_TYPE)
def test_jax_passes_its_own_types(name):
    jax = pytest.importorskip("jax")
    own = CODES.view(getattr(ml_dtypes, name))
    for call in OF_TYPE[name], jax.jit(OF_TYPE[name]):
        numpy.testing.assert_array_equal(call(jax.numpy.asarray(own)), own.astype("f4"))


@pytest.mark.parametrize("is_own", [False, True])
def test_jax_transforms_a_call_with_packed_weights(is_own):
    jax = pytest.importorskip("jax")
    own = CODES.view(ml_dtypes.float4_e2m1fn), SCALES.view(ml_dtypes.float8_e8m0fnu)
    inputs = [jax.numpy.asarray(it) for it in (X, *(own if is_own else (PAIRS.view("i4"), SCALES)), GAIN)]
    numpy.testing.assert_array_equal(MODULE.layer(*inputs), RESULT)
    gradients = jax.jit(jax.grad(lambda *inputs: MODULE.layer(*inputs).sum(), (0, 3)))(*inputs)
    for found, expected in zip(gradients, GRADIENTS, strict=True):
        numpy.testing.assert_array_equal(found, expected)
    inputs[1] = jax.numpy.stack([inputs[1]] * 3)
    numpy.testing.assert_array_equal(jax.vmap(MODULE.layer, (None, 0, None, None))(*inputs), [RESULT] * 3)
