"""CuPy's arrays."""

import numpy
import pytest

import einsmith

cupy = pytest.importorskip("cupy")
A = numpy.arange(600.0).reshape(20, 30) % 3


@pytest.mark.parametrize("dtype", ["f8", "f2", "c8", "i4"])
def test_views_give_an_array_of_their_type(dtype):
    a = cupy.asarray(A.astype(dtype))
    result = einsmith.einsum("ij,kj->ik", a[::-1], a[3:, ::-1])
    assert isinstance(result, cupy.ndarray)
    numpy.testing.assert_array_equal(result.get(), (A[::-1] @ A[3:, ::-1].T).astype(dtype), strict=True)
    print(f"CuPy {cupy.__version__}: {dtype} is right")


def test_a_diagonal_is_a_view_and_out_may_overlap():
    a = cupy.asarray(A[:, :20].copy())
    einsmith.einsum("ii->i", a)[:] += 5
    expected = A[:, :20] + 5 * numpy.eye(20)
    einsmith.einsum("ij,jk", a, a, out=a)
    numpy.testing.assert_array_equal(a.get(), expected @ expected)


def test_managed_memory_is_computed_on_by_its_framework():
    memory = cupy.cuda.malloc_managed(A.nbytes)
    a = cupy.ndarray(A.shape, A.dtype, memory)
    a.set(A)
    assert float(einsmith.einsum("ij->", a).get()) == A.sum()
    on_host = numpy.from_dlpack(a)
    numpy.testing.assert_array_equal(einsmith.einsum("ij,kj", on_host, A), A @ A.T, strict=True)


def test_a_call_is_queued_on_the_current_stream():
    a, out = cupy.asarray(A), cupy.asarray(numpy.zeros((20, 20)))
    einsmith.einsum("ij,kj->ik", a, a, out=out)
    out.set(numpy.zeros((20, 20)))
    cupy.cuda.Device().synchronize()
    # Only work on this stream is held back for the graph.
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        einsmith.einsum("ij,kj->ik", a, a, out=out)
        graph = stream.end_capture()
        assert not out.get().any()
        graph.launch()
        numpy.testing.assert_array_equal(out.get(), A @ A.T)
