"""`optimize` and `einsum_path`."""

import numpy as np
import opt_einsum
import pytest

import einsmith

CHAIN = "ij,jk,kl->il"
LEFT, RIGHT = [(0, 1), (0, 1)], [(1, 2), (0, 1)]


def telling():
    """Matrices whose product is finite from the left, and overflows from the right."""
    return [np.full((4, 4), scale, "f4") for scale in (2.0**-100, 2.0**100, 2.0**100)]


def assert_obeys(einsum, convert=np.asarray):
    operands = list(map(convert, telling()))
    assert (np.asarray(einsum(operands, LEFT)) == 2.0**104).all()
    assert np.isinf(np.asarray(einsum(operands, RIGHT))).all()


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda path: ["einsum_path", *path]])
@pytest.mark.parametrize("options", [{}, {"precision": "fast"}, {"order": "F"}])
def test_a_path_is_obeyed_in_each_form(form, options):
    assert_obeys(lambda operands, path: einsmith.einsum(CHAIN, *operands, optimize=form(path), **options))


def test_a_search_or_a_tree_gives_its_path():
    class Tree:
        def __init__(self, path):
            self.get_path = lambda: path

    def search(path):
        def find(inputs, output, extents):
            assert (inputs, output, extents) == ([{*"ij"}, {*"jk"}, {*"kl"}], {*"il"}, dict.fromkeys("ijkl", 4))
            return path

        return find

    for kind in Tree, search:
        assert_obeys(lambda operands, path: einsmith.einsum(CHAIN, *operands, optimize=kind(path)))  # noqa: B023
    operands = np.random.default_rng(0).integers(9, size=(3, 5, 5))
    result = einsmith.einsum(CHAIN, *operands, optimize=opt_einsum.DynamicProgramming())
    assert np.array_equal(result, np.einsum(CHAIN, *operands))


def test_pytorch_obeys_a_path_under_compile_and_differentiates_it():
    torch = pytest.importorskip("torch")

    def product(operands, path):
        return einsmith.einsum(CHAIN, *operands, optimize=path)

    for function in product, torch.compile(product, backend="aot_eager", fullgraph=True):
        assert_obeys(function, torch.as_tensor)
    operands = [torch.randn(3, 3, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(lambda *tensors: product(tensors, RIGHT), operands)
    assert einsmith.einsum_path(CHAIN, *operands, optimize=RIGHT)[0][1:] == RIGHT


def test_jax_obeys_a_path_under_jit_and_differentiates_it():
    jax = pytest.importorskip("jax")

    def product(operands, path):
        return einsmith.einsum(CHAIN, *operands, optimize=path)

    assert_obeys(product, jax.numpy.asarray)
    assert_obeys(lambda operands, path: jax.jit(lambda it: product(it, path))(operands), jax.numpy.asarray)
    ones = [jax.numpy.ones((2, 2))] * 3
    assert (jax.grad(lambda operands: product(operands, RIGHT).sum())(ones)[1] == 4).all()
    assert einsmith.einsum_path(CHAIN, *ones, optimize=RIGHT)[0][1:] == RIGHT


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ([(0, 1), (0, 2)], r"step 1 of the path, \(0, 2\), names position 2, but 2 operands are left"),
        ([(-1, 0), (0, 1)], "step 0 .* names position -1"),
        ([(0, 10**30), (0, 1)], "step 0 .* names position"),
        (["einsum_path", (0, 1), (1, 1)], "step 1 .* names position 1 twice"),
        ([(0, 1), ()], "step 1 of the path is empty"),
        ([(0, 1)], "ends before step 1, where 2 of the 3 operands are left"),
        ([], "ends before step 0"),
        ([(0, 1), (0, 1), (0, 1)], "step 2 .* names position 1, but 1 operands"),
        ([(0, 1), (0, 1.0)], "step 1 of the path must be a tuple of positions"),
        ([0, 1], "step 0 of the path must be a tuple of positions, but is 0"),
    ],
)
@pytest.mark.parametrize("function", [einsmith.einsum, einsmith.einsum_path])
def test_a_malformed_path_is_refused_with_its_position(function, path, cause):
    with pytest.raises(ValueError, match=cause):
        function(CHAIN, *telling(), optimize=path)


def test_a_lone_operand_has_its_path_checked_too():
    assert einsmith.einsum_path("ij->ji", np.eye(2))[0] == ["einsum_path", (0,)]
    with pytest.raises(ValueError, match="step 0"):
        einsmith.einsum("ij->ji", np.eye(2), optimize=[(0, 1)])
    with pytest.raises(TypeError, match="`optimize` is a bool, a name, a path or a search, not dict"):
        einsmith.einsum("ij->ji", np.eye(2), optimize={})


def test_the_paths_of_numpy_and_opt_einsum_give_their_results():
    subscripts, generator = "abx,bc,cdd,de,e,fa,g->fg", np.random.default_rng(0)
    extents = dict(zip("abcdefgx", (3, 4, 5, 2, 6, 3, 2, 4), strict=True))
    operands = [generator.integers(5, size=[extents[it] for it in term]) for term in subscripts[:-4].split(",")]
    paths = [np.einsum_path(subscripts, *operands, optimize=it)[0] for it in (False, "optimal", ("greedy", 10))]
    for path in *paths, opt_einsum.contract_path(subscripts, *operands, optimize="dp")[0]:
        assert np.array_equal(einsmith.einsum(subscripts, *operands, optimize=path), np.einsum(subscripts, *operands))


@pytest.mark.parametrize("specialize", ["never", "always"])
@pytest.mark.parametrize("count", [3, 4, 6, 12])
def test_the_path_that_is_reported_is_the_one_that_runs(count, specialize):
    """Each pair of neighbours in turn is made to overflow, which shows whether the two are multiplied together."""
    sides = np.random.default_rng(count).permutation(count + 1) + 2
    labels = [opt_einsum.get_symbol(at) for at in range(count + 1)]
    subscripts = ",".join(a + b for a, b in zip(labels, labels[1:], strict=False))
    einsmith.configure(specialize=specialize)
    try:
        for first in range(count - 1):
            scales = [2.0 ** (70 if at in (first, first + 1) else -100 / (count - 2)) for at in range(count)]
            operands = [np.full(sides[at : at + 2], scale, "f4") for at, scale in enumerate(scales)]
            with np.errstate(over="ignore", invalid="ignore"):
                expected = opt_einsum.contract(
                    subscripts, *operands, optimize=einsmith.einsum_path(subscripts, *operands)[0][1:]
                )
            np.testing.assert_allclose(einsmith.einsum(subscripts, *operands), expected, rtol=1e-4)
    finally:
        einsmith.configure(specialize="auto")


def test_the_report_counts_operations_and_slices():
    operands, subscripts = [np.ones((40, 40))] * 3, "ij,jk,ki->"
    assert "operations  1.312e5" in einsmith.einsum_path(subscripts, *operands, optimize=LEFT)[1]
    path, report = einsmith.einsum_path(subscripts, *operands, optimize=LEFT, max_workspace=4000)
    assert path[1:] == LEFT and "steps 0 to 1: 4 slices" in report and "ij,jk->ik" in report
    with pytest.raises(ValueError, match="the least that would do"):
        einsmith.einsum_path(subscripts, *operands, optimize=LEFT, max_workspace=10)
