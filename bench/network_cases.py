"""Tensor networks of several kinds. They are generated from fixed seeds, so every run has the same ones."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
from opt_einsum import get_symbol


@dataclass
class Network:
    name: str
    tensors: list[list[int]] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    extents: list[int] = field(default_factory=list)

    def index(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    @property
    def subscripts(self) -> str:
        *inputs, output = ["".join(map(get_symbol, tensor)) for tensor in (*self.tensors, self.kept)]
        return f"{','.join(inputs)}->{output}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self.extents[index] for index in tensor) for tensor in self.tensors]

    def operands(self) -> list[Any]:
        """Positive `f64` arrays, so that no sum cancels. They are scaled so that the result is near 1."""
        generator, summed = numpy.random.default_rng(0), {i for t in self.tensors for i in t} - set(self.kept)
        scale = math.exp(-sum(math.log(self.extents[index]) for index in summed) / len(self.tensors))
        return [scale * generator.uniform(0.5, 1.5, shape) for shape in self.shapes]

    def terms(self, path: Sequence[Sequence[int]]) -> int:
        """The multiplications of a path in opt_einsum's form."""
        live, total = [set(tensor) for tensor in self.tensors], 0
        for step in path:
            looped = set().union(*[live.pop(position) for position in sorted(step, reverse=True)])
            total += math.prod(self.extents[index] for index in looped)
            live.append(looped & set(self.kept).union(*live))
        return total


def lattice(sides: Sequence[int], bond: int, is_periodic: bool = False) -> Network:
    network = Network(f"{'torus' if is_periodic else 'lattice'}_{'x'.join(map(str, sides))}_bond{bond}")
    sites: dict[tuple[int, ...], list[int]] = {site: [] for site in itertools.product(*map(range, sides))}
    for site, (axis, side) in itertools.product(sites, enumerate(sides)):
        if is_periodic or site[axis] + 1 < side:
            index = network.index(bond)
            sites[site].append(index)
            sites[(*site[:axis], (site[axis] + 1) % side, *site[axis + 1 :])].append(index)
    network.tensors = list(sites.values())
    return network


def regular(count: int, degree: int, bond: int) -> Network:
    generator, ends = random.Random(count * degree), [tensor for tensor in range(count) for _ in range(degree)]
    while any(a == b for a, b in zip(ends[::2], ends[1::2], strict=True)):
        generator.shuffle(ends)
    tensors = [[at // 2 for at, end in enumerate(ends) if end == tensor] for tensor in range(count)]
    return Network(f"regular_{count}_degree{degree}_bond{bond}", tensors, [], [bond] * (len(ends) // 2))


def circuit(rows: int, columns: int, depth: int, is_diagonal: bool = False) -> Network:
    """One amplitude. A diagonal gate on two qubits shares its indices with the gates on each."""
    network = Network(f"{'diagonal_' * is_diagonal}circuit_{rows}x{columns}_depth{depth}")
    wires = {qubit: network.index(2) for qubit in itertools.product(range(rows), range(columns))}
    network.tensors += [[wire] for wire in wires.values()]
    for layer, (row, column) in itertools.product(range(depth), wires):
        along, other = (row, (row + 1, column)) if layer % 4 < 2 else (column, (row, column + 1))
        if (along + layer) % 2 == 0 and other in wires:
            a, b, c, d = wires[row, column], wires[other], network.index(2), network.index(2)
            network.tensors += [[a, b], [a, c], [b, d]] if is_diagonal else [[a, b, c, d]]
            wires[row, column], wires[other] = c, d
    network.tensors += [[wire] for wire in wires.values()]
    return network


def train(length: int, bond: int, operator_bond: int = 0) -> Network:
    """The inner product of two tensor trains, with an operator between them if that has a bond."""
    network = Network(f"train_{length}_bond{bond}" + f"_operator{operator_bond}" * (operator_bond > 0))
    bra, ket, operator = ([network.index(it) for _ in range(length - 1)] for it in (bond, bond, operator_bond or 1))
    for site in range(length):
        up, around = network.index(2), slice(max(site - 1, 0), site + 1)
        down = network.index(2) if operator_bond else up
        network.tensors += [[*bra[around], up], [*ket[around], down]]
        network.tensors += [[*operator[around], up, down]] if operator_bond else []
    return network


def shared(count: int, indices: int, rank: int, extent: int) -> Network:
    """Each index is in many tensors, as in counting the solutions of a formula."""
    generator = random.Random(count)
    tensors = [generator.sample(range(indices), rank) for _ in range(count)]
    return Network(f"shared_{count}_rank{rank}", tensors, [], [extent] * indices)


def outer(length: int, bond: int) -> Network:
    """A chain of large tensors with three vectors each, which are best multiplied with each other first."""
    network = Network(f"outer_{length}_bond{bond}")
    bonds = [network.index(bond) for _ in range(length + 1)]
    for pair in itertools.pairwise(bonds):
        legs = [network.index(2) for _ in range(3)]
        network.tensors += [[*pair, *legs], *[[leg] for leg in legs]]
    network.kept = [bonds[0], bonds[-1]]
    return network


def chain(length: int, side: int) -> Network:
    return Network(f"chain_{length}", [[at, at + 1] for at in range(length)], [0, length], [side] * (length + 1))


def networks() -> Iterator[Network]:
    for sides, bond in [((3, 3), 12), ((4, 4), 4), ((6, 6), 2), ((6, 6), 6), ((8, 8), 3), ((10, 10), 4), ((12, 12), 2)]:
        yield lattice(sides, bond)
    yield from [lattice((5, 20), 4), lattice((16, 16), 2), lattice((3, 3, 3), 3), lattice((4, 4, 4), 2)]
    yield lattice((6, 6), 3, is_periodic=True)
    for case in [(8, 3, 10), (20, 3, 4), (50, 3, 2), (50, 3, 5), (100, 3, 2), (150, 3, 2), (40, 4, 3), (60, 4, 2)]:
        yield regular(*case)
    for case in [(3, 3, 8), (4, 4, 12), (5, 5, 12), (4, 5, 20), (1, 24, 40)]:
        yield circuit(*case)
    yield from [circuit(4, 4, 12, is_diagonal=True), circuit(5, 5, 16, is_diagonal=True)]
    yield from [train(10, 32), train(50, 64), train(20, 64, 5), train(60, 16, 8)]
    yield from [shared(30, 25, 3, 3), shared(80, 60, 2, 4), shared(60, 50, 3, 2), shared(150, 100, 2, 2)]
    yield from [outer(2, 100), outer(4, 200), outer(12, 64)]
