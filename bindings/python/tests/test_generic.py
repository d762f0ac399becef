"""Generic contractions, calls, slices and default values."""

import pickle
from typing import Any

import numpy
import pytest

import einsmith

MODULE = einsmith.compile("""
contraction rms_norm<T>(X: T[..., d], gain: T[d], eps: f32 = 1e-6) -> Y: T[..., d] {
    Y[..., d] = X[..., d] * rsqrt(mean[e](X[..., e] ^ 2) + eps) * gain[d]
}
contraction project<T>(X: T[t, d], gain: T[d], W: T[n, d]) -> Y: T[t, n] {
    let N = rms_norm(X, gain)
    Y[t, n] = sum[d](N[t, d] * W[n, d])
}
contraction affine<T, U>(scale: f64 = 2, X: T[...], shift: i32 = -1) -> Y: U[...] { Y[...] = scale * X[...] + shift }
contraction halve<T>(X: T[n]) -> Y: T[n] { Y[n] = X[n] >> 1 }
contraction window(X: f32[n], start: i64) -> Y: f32[8] { Y = X[start:start + 8] }
""")
RNG = numpy.random.default_rng(0)


def rms_norm(x: Any, gain: Any, eps: float = 1e-6) -> Any:
    return x / numpy.sqrt((x.astype("f8") ** 2).mean(-1, keepdims=True) + eps) * gain


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 2e-3), ("f4", 1e-6), ("f8", 1e-12)])
@pytest.mark.parametrize("shape", [(7,), (3, 7), (2, 1, 3, 7)])
def test_types_and_axes_follow_the_arrays(dtype: str, tolerance: float, shape: tuple[int, ...]) -> None:
    x, gain = RNG.standard_normal(shape).astype(dtype), RNG.random(7).astype(dtype)
    y = MODULE.rms_norm(x, gain)
    assert y.dtype == dtype
    numpy.testing.assert_allclose(y, rms_norm(x, gain), rtol=tolerance, atol=tolerance)


def test_a_generic_contraction_calls_another_and_survives_a_pickle() -> None:
    x, gain, w = RNG.standard_normal((5, 7)), RNG.random(7), RNG.standard_normal((3, 7))
    numpy.testing.assert_allclose(pickle.loads(pickle.dumps(MODULE.project))(x, gain, w), rms_norm(x, gain) @ w.T)
    assert repr(MODULE.halve) == "<contraction halve<T>(X: T[n]) -> Y: T[n]>"


def test_a_default_gives_way_to_a_position_or_a_name() -> None:
    x = numpy.arange(3)
    assert MODULE.affine(X=x).tolist() == [-1, 1, 3]
    assert MODULE.affine(3, x).tolist() == [-1, 2, 5]
    assert MODULE.affine(3, x, 1).tolist() == MODULE.affine(shift=1, X=x, scale=3).tolist() == [1, 4, 7]
    with pytest.raises(TypeError, match="nothing for `X`"):
        MODULE.affine(3)
    with pytest.raises(TypeError, match="`shift` twice"):
        MODULE.affine(3, x, 1, shift=2)


def test_a_type_that_only_a_result_has_comes_from_out() -> None:
    x = numpy.arange(3)
    assert MODULE.affine(X=x).dtype == "f4"
    assert MODULE.affine(X=x, out=numpy.empty(3, "i2")).tolist() == [-1, 1, 3]


def test_arrays_that_fit_no_instance_are_refused() -> None:
    assert MODULE.halve(numpy.array([-3, 9], "i1")).tolist() == [-2, 4]
    with pytest.raises(ValueError, match=r"(?s)`>>` takes integers.*T = f64"):
        MODULE.halve(numpy.ones(2))
    with pytest.raises((TypeError, ValueError), match=r"`gain: f32\[d\]` was given a tensor of type f64"):
        MODULE.rms_norm(numpy.ones(2, "f4"), numpy.ones(2))


def test_a_slice_moves_from_call_to_call_whatever_its_alignment() -> None:
    x = numpy.arange(40, dtype="f4")
    for start in [0, 16, 3, 4, 31, 32]:
        assert MODULE.window(x, start).tolist() == x[start : start + 8].tolist()
    with pytest.raises(ValueError, match="takes 33:41 of axis 0, whose extent is 40"):
        MODULE.window(x, 33)
