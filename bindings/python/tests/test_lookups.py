"""The examples with lookups and conditions, against answers that share no code with them."""

from pathlib import Path

import numpy
import pytest

import einsmith

EXAMPLES = Path(__file__).parents[3] / "examples"
RANDOM = numpy.random.default_rng(0)


def example(name):
    return einsmith.compile((EXAMPLES / f"{name}.contraction").read_text().replace("bf16", "f32"))


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=numpy.float32)


def assert_close(found, expected):
    numpy.testing.assert_allclose(numpy.asarray(found), expected, rtol=1e-4, atol=1e-4)


def attention(q, k, v, taken=True):
    scores = numpy.where(taken, q @ k.T / q.shape[-1] ** 0.5, -numpy.inf)
    weights = numpy.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


def test_an_embedding_its_gradient_and_cross_entropy():
    module, table, rows, ids = example("embedding"), normal(300, 24), normal(1000, 24), RANDOM.integers(300, size=1000)
    assert numpy.array_equal(module.embedding(table, ids), table[ids])
    expected = numpy.zeros_like(table)
    numpy.add.at(expected, ids, rows)
    assert_close(module.embedding_gradient(rows, ids, v=300), expected)
    logits = rows @ table.T
    expected = numpy.logaddexp.reduce(logits, axis=1) - logits[numpy.arange(1000), ids]
    assert_close(module.cross_entropy(rows, table, ids), expected)


def test_a_sparse_matrix_in_compressed_rows():
    dense, x = normal(70, 90) * (RANDOM.random((70, 90)) < 0.03), normal(90, 20)
    rows, columns = dense.nonzero()
    parts = dense[rows, columns], columns.astype("i4"), (dense != 0).sum(1).cumsum().astype("i4")
    assert_close(example("sparse").sparse_times_dense(*parts, x), dense @ x)
    assert_close(example("sparse").sparse_times_vector(*parts, x[:, 0]), dense @ x[:, 0])


def test_experts():
    module, x, dy, w = example("experts"), normal(90, 40), normal(90, 48), normal(4, 48, 40)
    routes = RANDOM.choice([0, 1, 3], 90).astype("i4")
    assert_close(module.routed_experts(x, w, routes), numpy.einsum("tk,tnk->tn", x, w[routes]))
    routes.sort()
    ends = numpy.bincount(routes).cumsum().astype("i4")
    assert_close(module.sorted_experts(x, w, ends), numpy.einsum("tk,tnk->tn", x, w[routes]))
    assert_close(module.weight_gradient(dy, x, ends), numpy.einsum("te,tn,tk->enk", numpy.eye(4)[routes], dy, x))


def test_a_layer_of_experts():
    x, gate, up, down = normal(30, 40) / 6, normal(4, 48, 40), normal(4, 48, 40), normal(4, 40, 48)
    routes, weights = RANDOM.integers(4, size=(30, 2)), normal(30, 2)
    gated, plain = (numpy.einsum("td,tsnd->tsn", x, it[routes]) for it in (gate, up))
    expected = numpy.einsum("ts,tsn,tsdn->td", weights, gated / (1 + numpy.exp(-gated)) * plain, down[routes])
    assert_close(example("experts").expert_layer(x, gate, up, down, routes, weights), expected)


@pytest.mark.parametrize("page", [1, 5, 16])
def test_decoding_from_pages(page):
    q, k, v = normal(3, 2, 4, 8), normal(30, page, 2, 8), normal(30, page, 2, 8)
    table, lengths = RANDOM.permutation(30).reshape(3, 10).astype("i4"), numpy.array([1, 10 * page, 4 * page + 1], "i4")
    found = example("ragged_attention").paged_decode(q, k, v, table, lengths)
    for b, h in numpy.ndindex(3, 2):
        keys, values = (it[table[b], :, h].reshape(-1, 8)[: lengths[b]] for it in (k, v))
        assert_close(found[b, h], attention(q[b, h], keys, values))


def test_packed_sequences():
    q, k, v, ends = normal(200, 1, 8), normal(200, 1, 8), normal(200, 1, 8), numpy.array([3, 3, 130, 200], "i4")
    found = example("ragged_attention").packed_causal(q, k, v, ends)
    for own in numpy.split(numpy.arange(200), [3, 130]):
        assert_close(found[own, 0], attention(q[own, 0], k[own, 0], v[own, 0], numpy.tri(len(own), dtype=bool)))
