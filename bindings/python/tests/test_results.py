"""Contractions with several results, in each framework."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy
import pytest

import einsmith

MODULE = einsmith.compile("""
contraction moments(X: f32[r, c]) -> (centre: f32[r], spread: f32[r]) {
    centre[r] = sum[c](X[r, c]) / len(c)
    spread[r] = sum[c]((X[r, c] - centre[r]) ^ 2) / len(c)
}
contraction margins(X: f32[r, c]) -> (rows: f32[r], positive: bool[r, c] column_major, columns: f32[c]) {
    columns[c] = sum[r](X[r, c]) + 1
    rows[r] = sum[c](X[r, c]) + 1
    positive[r, c] = X[r, c] > 0
}
contraction ramps(start: i32) -> (up: i32[n], down: i32[p]) { up[n] = start + n  down[p] = start - p }
contraction negate(x: f32[n]) -> (y: f32[n],) { y[n] = -x[n] }
""")
X = (numpy.arange(7 * 13, dtype="f4").reshape(7, 13) ** 2) % 11 - 3


def assert_moments(results: Any, to_numpy: Callable[[Any], Any] = numpy.asarray) -> None:
    assert isinstance(results, tuple)
    numpy.testing.assert_allclose([to_numpy(result) for result in results], [X.mean(1), X.var(1)], rtol=1e-5)


def test_the_results_are_a_tuple_of_new_arrays() -> None:
    assert_moments(pickle.loads(pickle.dumps(MODULE.moments))(X))
    results = MODULE.margins(X)
    for result, expected in zip(results, [X.sum(1) + 1, X > 0, X.sum(0) + 1], strict=True):
        numpy.testing.assert_array_equal(result, expected, strict=True)
    assert results[1].flags.f_contiguous


def test_out_is_written_and_returned_and_may_leave_a_result_open() -> None:
    both = numpy.zeros((7, 2), "f4")
    centre, spread = both[::-1, 0], both[:, 1]
    for out in (centre, spread), [centre, None], (None, spread), (None, None):
        both[...] = numpy.nan
        results = MODULE.moments(X, out=out)
        assert_moments(results)
        assert [result is given for result, given in zip(results, out, strict=True)] == [o is not None for o in out]


def test_an_out_that_overlaps_an_input_gets_the_results_of_the_old_values() -> None:
    x = X.copy()
    assert_moments(MODULE.moments(x, out=(x[:, 0], x[:, 1])))
    assert_moments((x[:, 0], x[:, 1]))
    x = X.copy()
    assert_moments((MODULE.moments(x, out=(None, x[:, 5]))[0], x[:, 5]))


def test_a_bad_out_is_refused_unchanged() -> None:
    x, a, b = X.copy(), numpy.zeros(8, "f4"), numpy.zeros(7, "f4")
    cases: list[tuple[Any, type[Exception], str]] = [
        (b, TypeError, r"must be a tuple \(centre, spread\), not ndarray"),
        ((b,), ValueError, "one entry for each result .*: 2, not 1"),
        ((a[:7], b, b), ValueError, "2, not 3"),
        ((b, b), ValueError, "`centre` overlaps `spread`"),
        ((a[:7], a[1:]), ValueError, "`centre` overlaps `spread`"),
        ((x[:, 0], x[:, 0]), ValueError, "`centre` overlaps `spread`"),
        ((b, a), ValueError, "`spread`"),
        ((b, numpy.zeros(7)), TypeError, "spread"),
        ((b, [0.0] * 7), TypeError, "NumPy array"),
    ]
    for out, error, message in cases:
        with pytest.raises(error, match=message):
            MODULE.moments(x, out=out)
        assert not a.any() and not b.any() and (x == X).all()


def test_an_empty_result_leaves_the_others_to_be_computed() -> None:
    assert [result.tolist() for result in MODULE.margins(X[:0, :3])] == [[], [], [1, 1, 1]]
    assert [result.tolist() for result in MODULE.margins(X[:2, :0])] == [[1, 1], [[], []], []]


def test_an_extent_of_results_alone_comes_from_a_keyword_or_from_out() -> None:
    assert [result.tolist() for result in MODULE.ramps(5, p=2, out=(numpy.zeros(3, "i4"), None))] == [[5, 6, 7], [5, 4]]
    with pytest.raises(ValueError, match="`p`"):
        MODULE.ramps(5, n=2)


def test_one_result_in_parentheses_is_no_tuple() -> None:
    out = numpy.zeros(13, "f4")
    numpy.testing.assert_array_equal(MODULE.negate(X[0]), -X[0], strict=True)
    assert MODULE.negate(X[0], out=(out,)) is out and (out == -X[0]).all()


def test_pytorch_gets_tensors_and_learns_that_each_out_has_changed() -> None:
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, device="cuda" if torch.cuda.is_available() else "cpu")
    out = x.new_zeros(7), x.new_zeros(7)
    for results in MODULE.moments(x), MODULE.moments(x, out=out):
        assert_moments(results, lambda tensor: tensor.cpu().numpy())
    assert [tensor._version for tensor in out] == [1, 1]
    with pytest.raises(NotImplementedError, match="no gradient"):
        MODULE.moments(x, out=(out[0], out[1].requires_grad_()))


def test_jax_gets_an_array_for_each_and_takes_no_out() -> None:
    jax = pytest.importorskip("jax")
    results = MODULE.moments(jax.numpy.asarray(X))
    assert all(isinstance(result, jax.Array) for result in results)
    assert_moments(results)
    with pytest.raises(TypeError, match="`out` must be None"):
        MODULE.moments(jax.numpy.asarray(X), out=(None, results[1]))


def test_cupy_gets_an_array_for_each() -> None:
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(X)
    assert_moments(MODULE.moments(x), cupy.asnumpy)
    assert_moments(MODULE.moments(x, out=(x[:, 0], None)), cupy.asnumpy)
