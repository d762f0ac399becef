"""Series of calls whose shapes keep changing. Each is seeded, so every run makes the same calls."""

import math
import random
import string
from collections.abc import Iterator

# The subscripts of an einsum or the name of a contraction, and the shape of each operand.
Call = tuple[str, list[tuple[int, ...]]]

MOST_ELEMENTS = 12**6


def products(count: int = 300, largest: int = 200, seed: int = 1) -> Iterator[Call]:
    """Matrix products with three extents from 1 to `largest`."""
    generator = random.Random(seed)
    for _ in range(count):
        m, n, k = (generator.randint(1, largest) for _ in range(3))
        yield "mk,kn->mn", [(m, k), (k, n)]


def contractions(count: int = 500, largest: int = 12, seed: int = 2) -> Iterator[Call]:
    """Two operands and a result of rank up to 6, with shuffled labels. One label in eight is a batch or a lone sum."""
    generator = random.Random(seed)
    while count:
        labels = generator.sample(string.ascii_letters, generator.randint(2, 9))
        roles = generator.choices(["ab", "ac", "bc", "abc", "a", "b"], [7, 7, 7, 2, 0.5, 0.5], k=len(labels))
        terms = [[label for label, role in zip(labels, roles, strict=True) if tensor in role] for tensor in "abc"]
        if not terms[0] or not terms[1] or max(map(len, terms)) > 6:
            continue
        a, b, c = ("".join(generator.sample(term, len(term))) for term in terms)
        extents = {label: generator.randint(1, largest) for label in labels}
        shapes = [tuple(extents[label] for label in term) for term in (a, b, c)]
        if max(map(math.prod, shapes)) <= MOST_ELEMENTS:
            count -= 1
            yield f"{a},{b}->{c}", shapes[:2]


def bonds(count: int = 60, seed: int = 3) -> Iterator[Call]:
    """Two neighbouring tensors of a matrix product state, with bonds from 20 to 400."""
    generator = random.Random(seed)
    for _ in range(count):
        a, b, c = (generator.randint(20, 400) for _ in range(3))
        yield "asb,btc->astc", [(a, 2, b), (b, 2, c)]


def assorted(count: int = 40, largest: int = 1000, seed: int = 4) -> Iterator[Call]:
    """Transposed and batched products, products with a vector, sums and products of elements."""
    kinds = [
        "mk,nk->mn",
        "km,kn->mn",
        "bmk,bkn->bmn",
        "mk,k->m",
        "kn,k->n",
        "mk,mk->m",
        "mn,mn->mn",
        "mn,nm->mn",
        "mk->m",
        "mk,kn,nb->mb",
    ]
    generator = random.Random(seed)
    for number in range(count):
        subscripts = kinds[number % len(kinds)]
        extents = {label: round(math.exp(generator.uniform(math.log(16), math.log(largest)))) for label in "mnk"}
        extents["b"] = generator.randint(2, 16)
        yield subscripts, [tuple(extents[label] for label in term) for term in subscripts.split("->")[0].split(",")]


def programs(most_tokens: int, seed: int = 5) -> Iterator[Call]:
    """Contractions of `examples/`, by name, each with four counts of tokens."""
    generator = random.Random(seed)
    for _ in range(4):
        t = generator.randint(1, most_tokens)
        for name in "attention", "causal":
            yield name, [(1, 8, t, 64)] * 3
        yield "decode", [(4, 8, 4, 128), (4, 8, t, 128), (4, 8, t, 128)]
        yield "softmax", [(t, t)]
        yield "layer_norm", [(t, 1024), (1024,), (1024,)]
        yield "rms_linear", [(t, 1024), (1024, 1024)]
        yield "swiglu", [(t, 512), (1024, 512), (1024, 512)]
