"""PyTorch's tensors, on the GPU if it has one."""

import itertools
import subprocess
import sys
from typing import Any

import pytest

import einsmith

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def integers(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.randint(-3, 4, shape, device=DEVICE).to(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "complex64", "int32"])
def test_views_give_a_tensor_of_their_type_and_device(dtype: str) -> None:
    a = integers(2, 9, 41, dtype=getattr(torch, dtype))[:, 1:, 1::2]
    b = integers(1, 5, 20, dtype=a.dtype).expand(2, -1, -1).mT
    result = einsmith.einsum("bmk,bkn->bnm", a, b)
    assert (result.dtype, result.device, result.is_contiguous()) == (a.dtype, a.device, True)
    assert torch.equal(result.cdouble(), torch.einsum("bmk,bkn->bnm", a.cdouble(), b.cdouble()))


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()


def operands_of(subscripts: str, dtypes: tuple[str, ...]) -> list[Any]:
    """Sevens, whose sums overflow the narrowest types. The label `u` has extent 1, and the others 20."""
    shapes = [[1 if label == "u" else 20 for label in term] for term in subscripts.partition("->")[0].split(",")]
    return [torch.full(shape, 7).to(getattr(torch, dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)]


@pytest.mark.parametrize("subscripts", ["i->", "ii->", "u->", "i,i->i", "i,->i", ",->", "i,j->j", "u,j->j", "i,i->"])
def test_types_are_pytorchs(subscripts: str) -> None:
    from torch._subclasses import FakeTensorMode

    compared = 0
    for dtypes in itertools.product(DTYPES, repeat=subscripts.count(",") + 1):
        operands = operands_of(subscripts, dtypes)
        try:
            expected = torch.einsum(subscripts, *operands)
        except (RuntimeError, NotImplementedError):
            # Its matrix product takes one type, and no `bool`.
            assert subscripts == "i,i->"
            continue
        with FakeTensorMode() as mode:
            assert einsmith.einsum(subscripts, *map(mode.from_tensor, operands)).dtype == expected.dtype, dtypes
        # Each pair of types is a compilation, so only some spellings are run with all of them.
        if len(set(dtypes)) == 1 or (subscripts == "i,j->j" and dtypes[0] < dtypes[1]):
            result = einsmith.einsum(subscripts, *[operand.to(DEVICE) for operand in operands])
            torch.testing.assert_close(result.cpu(), expected, msg=str(dtypes))
            compared += 1
    assert compared >= len(DTYPES) - 1


def test_out_may_have_pytorchs_type_or_the_operands() -> None:
    counts, weights = operands_of("i,i", ("int64", "float32"))
    assert einsmith.einsum("i,i", counts, weights, out=torch.empty(())) == 980
    assert einsmith.einsum("i->", counts.int(), out=torch.empty((), dtype=torch.int32)) == 140
    with pytest.raises(TypeError, match="cannot hold"):
        einsmith.einsum("i,i", counts, weights, out=torch.empty((), dtype=torch.half))


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,ij->ij", "ij->i", "ij->ji"])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("float32", "float16"), ("float64", "float64")])
def test_autocast_gives_pytorchs_type_and_gradient(subscripts: str, dtypes: tuple[str, ...]) -> None:
    operands = [a.to(DEVICE).requires_grad_() for a in operands_of(subscripts, dtypes[: subscripts.count(",") + 1])]
    with torch.autocast(DEVICE):
        results = [einsum(subscripts, *operands) for einsum in (einsmith.einsum, torch.einsum)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(result.sum(), operands) for result in results])


@pytest.mark.parametrize("subscripts", ["iij->ji", "ijk->kij", "...", "iii->i"])
def test_a_rearranged_operand_is_a_view_with_a_gradient(subscripts: str) -> None:
    a = integers(3, 3, 3).requires_grad_()
    ours, theirs = einsmith.einsum(subscripts, a), torch.einsum(subscripts, a)
    assert (ours.data_ptr(), ours.shape, ours.stride()) == (theirs.data_ptr(), theirs.shape, theirs.stride())
    assert torch.equal(*(torch.autograd.grad(view.square().sum(), a)[0] for view in (ours, theirs)))
    assert einsmith.transpose(a).data_ptr() != a.data_ptr()


def test_a_first_call_under_torch_compile_keeps_views_and_types() -> None:
    script = """if True:
        import einsmith, torch
        def step(a, b):
            einsmith.einsum("ii->i", a).add_(100)
            with torch.autocast("cpu"):
                return einsmith.einsum("ij->", a), einsmith.einsum("ij,jk", [b, b])
        a = torch.zeros(3, 3, dtype=torch.int8)
        total, product = torch.compile(step, fullgraph=True, backend="aot_eager")(a, torch.ones(2, 2))
        assert (total.item(), a[1, 1].item(), product.dtype) == (300, 100, torch.bfloat16)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_operands_may_come_in_a_list_and_out_may_overlap_them() -> None:
    a = integers(4, 4)
    expected = a @ a
    assert torch.equal(einsmith.einsum("ij,jk", [a, a]), expected)
    assert torch.equal(einsmith.einsum("ij->j", (a,)), a.sum(0))
    assert einsmith.einsum("ij,jk", a, a, out=a) is a and torch.equal(a, expected)


def test_an_ellipsis_that_the_result_lacks_is_summed() -> None:
    a, b = integers(2, 3, 4).requires_grad_(), integers(3, 5)
    results = [einsum("...i,...j->ij", a, b) for einsum in (einsmith.einsum, torch.einsum)]
    assert torch.equal(*results) and torch.equal(*(torch.autograd.grad(y.sum(), a)[0] for y in results))


def test_lazy_conjugates_and_negations_count() -> None:
    z = torch.complex(integers(7), integers(7))
    assert einsmith.einsum("i,i", z.conj(), z) == (z.conj() * z).sum()
    assert einsmith.einsum("i,i", z.conj().imag, z.real) == -(z.imag * z.real).sum()
    with pytest.raises(ValueError, match="conjugated"):
        einsmith.einsum("i->i", z, out=torch.empty_like(z).conj())


@pytest.mark.parametrize(
    ("subscripts", "shapes", "dtypes"),
    [
        ("ij,jk", [(2, 3), (3, 4)], "dd"),
        ("...ij,...jk->...ki", [(1, 2, 3), (2, 2, 3, 2)], "dd"),
        ("iij,k->j", [(3, 3, 2), (2,)], "dd"),
        ("ij,ij,j->", [(2, 1), (2, 3), (3,)], "ddd"),
        ("ij,j->i", [(2, 3), (3,)], "zd"),
        ("i,,i->i", [(2,), (), (2,)], "zzz"),
    ],
)
def test_gradients_match_differences(subscripts: str, shapes: list[tuple[int, ...]], dtypes: str) -> None:
    operands = [
        torch.randn(shape, dtype=torch.cdouble if dtype == "z" else torch.double, device=DEVICE, requires_grad=True)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    assert torch.autograd.gradcheck(lambda *tensors: einsmith.einsum(subscripts, *tensors), operands)
    assert torch.autograd.gradgradcheck(lambda *tensors: einsmith.einsum(subscripts, *tensors), operands)
    print(f"PyTorch {torch.__version__} on {DEVICE}: gradcheck and gradgradcheck pass for {subscripts}")


def test_torch_compile_takes_it_whole_with_changing_sizes() -> None:
    def layer(x: Any, w: Any) -> Any:
        return einsmith.einsum("...k,nk->...n", x + 1, w).relu()

    compiled = torch.compile(layer, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    for tokens in 5, 9, 12:
        x, w = integers(2, tokens, 8), integers(4, 8).requires_grad_()
        result, expected = compiled(x, w), ((x + 1) @ w.T).relu()
        assert torch.equal(result, expected)
        assert torch.equal(*(torch.autograd.grad(y.sum(), w)[0] for y in (result, expected)))


def test_a_tracer_records_it_as_an_operator() -> None:
    traced, x = make_fx(lambda x: einsmith.einsum("i,i", x, x))(integers(3) + 9), integers(3)
    assert traced(x) == (x * x).sum()


def test_other_kinds_of_array_are_refused() -> None:
    with pytest.raises(TypeError, match="expected a PyTorch tensor"):
        einsmith.einsum("i,i", [1.0, 2.0], integers(2))


def test_dtype_overrules_autocast_also_in_a_graph() -> None:
    def product(a: Any) -> Any:
        with torch.autocast(DEVICE):
            return einsmith.einsum("ij,jk", a, a, dtype=torch.float32)

    a = integers(3, 3, dtype=torch.int16) + 257
    for function in product, torch.compile(product, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(function(a), a.float() @ a.float(), rtol=0, atol=0)
