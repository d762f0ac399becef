#!/usr/bin/env python3
"""Measures einsmith on tensor networks, for the tables of docs/performance.md.

    bench/networks.py order     the operations of its order, beside opt_einsum's
    bench/networks.py cap       those in a sixteenth of the memory, beside cotengra's
    bench/networks.py calls     the times of calls on many small tensors, beside opt_einsum's with a ready path
    bench/networks.py workers   the times on Dask clusters of one process and of eight, or of one for each core

The exit status is 1 if a result is wrong.
"""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import network_cases as cases
import numpy
import opt_einsum
from network_cases import Network

import einsmith

# A cap of fewer bytes holds too few temporaries, each of which starts at a multiple of 256.
SMALLEST_CAP = 4096
FIRST_CALL = """
import time, einsmith, network_cases
chain = network_cases.chain({length}, 3)
subscripts, operands = chain.subscripts, chain.operands()
start = time.perf_counter()
einsmith.einsum(subscripts, *operands)
print(time.perf_counter() - start)
"""


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def check(name: str, found: Any, expected: Any) -> None:
    if not numpy.allclose(numpy.asarray(found.tolist()), numpy.asarray(expected.tolist()), rtol=1e-9, atol=0):
        sys.exit(f"wrong: {name} gives {found}, and not {expected}")


def reported(network: Network, cap: float | None = None) -> tuple[list[Any], float, int]:
    """einsmith's path, its terms in all slices, and its workspace."""
    path, report = einsmith.einsum_path(network.subscripts, *network.operands(), max_workspace=cap)
    operations, workspace = re.findall(r"^(?:operations|workspace) +(\S+)", report, re.MULTILINE)
    return path[1:], float(operations) / 2, int(workspace)


def order(networks: list[Network]) -> None:
    print("| Network | Tensors | Terms | Of `random-greedy-128`'s | Of the better | Search, ms |\n" + "|---" * 6 + "|")
    ratios = []
    for network in networks:
        (path, _, _), seconds = timed(functools.partial(reported, network))
        theirs = functools.partial(opt_einsum.contract_path, network.subscripts, *network.shapes, shapes=True)
        greedy, randomised = (network.terms(theirs(optimize=name)[0]) for name in ("greedy", "random-greedy-128"))
        terms = network.terms(path)
        ratios.append((terms / randomised, terms / min(greedy, randomised)))
        columns = f"{terms:.1e} | {ratios[-1][0]:.3f} | {ratios[-1][1]:.3f} | {seconds * 1e3:.0f}"
        print(f"| {network.name} | {len(network.tensors)} | {columns} |", flush=True)
    mean, worst = statistics.geometric_mean(it[0] for it in ratios), max(it[1] for it in ratios)
    print(f"\n{len(ratios)} networks: {mean:.2f} of `random-greedy-128`, and at worst {worst:.2f} of the better")


def cotengra_terms(network: Network, elements: int) -> tuple[float, float, float]:
    """cotengra's terms where its largest tensor has at most `elements`, its peak then, and its terms at that peak."""
    search = import_module("cotengra").HyperOptimizer(max_repeats=32, parallel=False, reconf_opts={}, optlib="random")
    inputs, output = network.subscripts.split("->")
    extents = {opt_einsum.get_symbol(index): extent for index, extent in enumerate(network.extents)}
    tree = search.search([tuple(term) for term in inputs.split(",")], tuple(output), extents)

    def peak(tree: Any) -> float:
        """Of the partial products alone, as `max_workspace` counts."""
        held, most = 0, 0
        for product, *factors in tree.traverse():
            held += tree.get_size(product) * (product != tree.root)
            most, held = max(most, held), held - sum(tree.get_size(it) for it in factors if not tree.is_leaf(it))
        return most

    loose = strict = tree.slice_and_reconfigure(elements)
    while peak(strict) > elements and strict.max_size() > 1:
        strict = strict.slice_and_reconfigure(strict.max_size() - 1)
    return float(loose.contraction_cost()), peak(loose), float(strict.contraction_cost())


def cap(networks: list[Network]) -> None:
    print(
        "| Network | Cap, kB | Over unsliced | Over cotengra: at that peak | at that largest tensor | whose peak is |"
    )
    print("|---" * 6 + "|")
    ratios = []
    for network in networks:
        _, whole, workspace = reported(network)
        if (limit := workspace // 16) < SMALLEST_CAP:
            continue
        loose, peak, strict = cotengra_terms(network, limit // 8)
        try:
            terms = reported(network, limit)[1]
        except ValueError:
            print(f"| {network.name} | {limit / 1e3:,.0f} | refused; cotengra has {loose / whole:.0e} | | | |")
            continue
        if terms < 1e10:
            contract = functools.partial(einsmith.einsum, network.subscripts, *network.operands())
            check(network.name, contract(max_workspace=limit), contract())
        ratios.append((terms / strict, terms / loose))
        columns = f"{terms / whole:.2f} | {terms / strict:.2f} | {terms / loose:.2f} | {8 * peak / limit:.1f}x the cap"
        print(f"| {network.name} | {limit / 1e3:,.0f} | {columns} |", flush=True)
    for name, own in zip(("peak", "largest tensor"), zip(*ratios, strict=True), strict=False):
        print(f"At that {name}: {statistics.median(own):.2f} of cotengra's as a median, and at worst {max(own):.2f}")


def calls(_: list[Network]) -> None:
    for length in 1000, 10_000:
        with tempfile.TemporaryDirectory() as cache:
            command, variables = [sys.executable, "-c", FIRST_CALL.format(length=length)], {"EINSMITH_CACHE": cache}
            seconds = float(subprocess.check_output(command, cwd=Path(__file__).parent, env=os.environ | variables))
        print(f"The first call on a chain of {length:,} matrices, with an empty cache: {seconds:.2f} s")
    frameworks: dict[str, tuple[Callable[[Any], Any], Callable[[], None]]] = {"NumPy": (numpy.asarray, lambda: None)}
    if find_spec("torch"):
        torch = import_module("torch")
        frameworks["PyTorch"] = torch.as_tensor, lambda: None
        if torch.cuda.is_available():
            frameworks["PyTorch on a GPU"] = functools.partial(torch.as_tensor, device="cuda"), torch.cuda.synchronize
    print("\n| Network | Arrays | opt_einsum, us | einsmith, us | Ratio |\n" + "|---" * 5 + "|")
    for network in cases.chain(100, 4), cases.lattice((10, 10), 2), cases.train(50, 4):
        expression = opt_einsum.contract_expression(network.subscripts, *network.shapes, optimize="random-greedy")
        for name, (convert, wait) in frameworks.items():
            operands = list(map(convert, network.operands()))
            both = (
                functools.partial(expression, *operands),
                functools.partial(einsmith.einsum, network.subscripts, *operands),
            )
            check(network.name, both[1](), both[0]())
            theirs, own = (min(timed(lambda: (call(), wait()))[1] for _ in range(100)) for call in both)  # noqa: B023
            print(f"| {network.name} | {name} | {theirs * 1e6:,.0f} | {own * 1e6:,.0f} | {theirs / own:.1f} |")


def workers(_: list[Network]) -> None:
    distributed, generator = import_module("distributed"), numpy.random.default_rng(0)
    triples = einsmith.load(Path(__file__).parent.parent / "examples" / "triples.contraction").triples
    o, v = 12, 72
    tensors = [generator.normal(size=shape) for shape in [(o, o, v, v), (o, v, v, v), (o, v, v, o), (o, o, v, o)]]
    network = cases.lattice((12, 12), 4)
    programs = {
        "triples": functools.partial(triples, *tensors, -1 - generator.random(o), 1 + generator.random(v)),
        network.name: functools.partial(einsmith.einsum, network.subscripts, *network.operands(), max_workspace=64e6),
    }
    print("| Program | Workers | First call, s | Second, s |\n" + "|---" * 4 + "|")
    results: dict[str, Any] = {}
    for count in min(8, len(os.sched_getaffinity(0))), 1:
        with (
            distributed.LocalCluster(n_workers=count, threads_per_worker=1, dashboard_address=None) as cluster,
            cluster.get_client() as client,
        ):
            for name, program in programs.items():
                (result, first), (_, second) = (timed(functools.partial(program, executor=client)) for _ in range(2))
                if results.setdefault(name, result) != result:
                    sys.exit(f"wrong: {name} gives {result} with one worker, and {results[name]} with more")
                print(f"| {name} | {count} | {first:.2f} | {second:.2f} |", flush=True)
    for name, program in programs.items():
        check(name, results[name], program())


def main() -> None:
    parts = {part.__name__: part for part in (order, cap, calls, workers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--filter", default="", help="for `order` and `cap`, only the networks that this matches")
    options = parser.parse_args()
    einsmith.configure(progress=False)
    parts[options.part]([network for network in cases.networks() if re.search(options.filter, network.name)])


if __name__ == "__main__":
    main()
