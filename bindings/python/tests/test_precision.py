"""The option `precision` of `einsum`."""

import numpy
import pytest

import einsmith

RANDOM = numpy.random.default_rng(0)
A, B = RANDOM.standard_normal((20, 30), "f4"), RANDOM.standard_normal((30, 10), "f4")


@pytest.mark.parametrize("precision", ["split", "split, three", ["three", "split"], "", []])
def test_words_are_taken_in_every_form(precision):
    numpy.testing.assert_allclose(einsmith.einsum("ij,jk", A, B, precision=precision), A @ B, atol=1e-4)


def test_each_precision_has_its_own_kernels():
    def kernels_for(precision):
        before = sum(einsmith.statistics().values())
        einsmith.einsum("pq,qr->pr", A, B, precision=precision)
        return sum(einsmith.statistics().values()) - before

    assert [kernels_for(it) > 0 for it in ("tf32 fast", "fast", "fast, tf32")] == [True, True, False]


def test_a_word_joins_those_that_narrow_operands_have_already():
    a, b = A.astype("f2"), B.astype("f2")
    wanted = a.astype("f4") @ b @ b.T
    numpy.testing.assert_allclose(einsmith.einsum("ij,jk,lk", a, b, b, precision="fast"), wanted, rtol=0.01, atol=0.1)


@pytest.mark.parametrize(("precision", "error"), [("highest", ValueError), ("tf32 }", ValueError), (32, TypeError)])
def test_anything_else_is_refused(precision, error):
    with pytest.raises(error, match="precision"):
        einsmith.einsum("ij,jk", A, B, precision=precision)
