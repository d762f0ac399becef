"""Einsums of many operands: their order, their number, and their memory."""

import functools
import statistics
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import opt_einsum
import pytest

import einsmith

BENCH = Path(__file__).parents[3] / "bench"
sys.path.append(str(BENCH))
import network_cases as cases  # noqa: E402


def test_orders_are_cheaper_than_those_of_opt_einsum():
    ratios = []
    for network in (it for it in cases.networks() if len(it.tensors) <= 40):
        theirs = functools.partial(opt_einsum.contract_path, network.subscripts, *network.shapes, shapes=True)
        better = min(network.terms(theirs(optimize=name)[0]) for name in ("greedy", "random-greedy-128"))
        ratios.append(network.terms(einsmith.einsum_path(network.subscripts, *network.operands())[0][1:]) / better)
    assert len(ratios) >= 10 and max(ratios) <= 2 and statistics.geometric_mean(ratios) <= 1


def test_ten_thousand_operands_are_taken_and_more_are_refused():
    chain = cases.chain(10_000, 2)
    operands, compiled = chain.operands(), einsmith.statistics()["compiled"]
    expected = functools.reduce(np.dot, operands)
    np.testing.assert_allclose(einsmith.einsum(chain.subscripts, *operands), expected)
    sublists = [item for pair in zip(operands, chain.tensors, strict=True) for item in pair]
    np.testing.assert_allclose(einsmith.einsum(*sublists), expected)
    assert einsmith.einsum(",".join("i" * 10_000), *[np.array([1, -1, 1])] * 10_000) == 3
    assert einsmith.statistics()["compiled"] - compiled <= 6
    with pytest.raises(ValueError, match="10001 operands are more than the limit of 10000"):
        einsmith.einsum(",".join("i" * 10_001), *[np.ones(2)] * 10_001)


def test_an_empty_sum_of_many_operands_is_zero():
    operands = [np.ones((2, 0)), np.ones((0, 2)), *[np.full((2, 2), np.inf)] * 1500]
    assert (einsmith.einsum(cases.chain(1502, 2).subscripts, *operands, precision="tf32") == 0).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "i1", "?"])
def test_a_sliced_network_has_the_type_and_the_value_of_a_whole_one(dtype):
    network = cases.lattice((4, 4), 7)
    network.kept = [0]
    operands = [(it if np.dtype(dtype).kind in "fc" else it > it.mean()).astype(dtype) for it in network.operands()]
    whole, sliced = (einsmith.einsum(network.subscripts, *operands, max_workspace=cap) for cap in (None, 12_000))
    assert sliced.dtype == dtype and whole.any()
    np.testing.assert_allclose(sliced.astype(complex), whole.astype(complex), rtol=2e-3 if dtype == "f2" else 1e-5)


def test_a_result_may_be_an_operand_of_a_sliced_network():
    generator, subscripts = np.random.default_rng(0), "ij,jk,kl,il->il"
    *factors, last = generator.integers(-3, 4, size=(4, 37, 37))
    expected = np.einsum(subscripts, *factors, last)
    einsmith.einsum(subscripts, *factors, last, out=last, optimize=[(0, 1), (0, 2), (0, 1)], max_workspace=3000)
    assert np.array_equal(last, expected)


def test_the_peak_of_the_process_obeys_the_cap():
    script = """
        import re, einsmith, network_cases
        def megabytes(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        def peak(cap):
            open("/proc/self/clear_refs", "w").write("5")
            before = megabytes("VmRSS")
            result = einsmith.einsum(network.subscripts, *operands, max_workspace=cap)
            return result, megabytes("VmHWM") - before
        network = network_cases.regular(40, 4, 3)
        operands = network.operands()
        # The first call compiles.
        (sliced, _), (_, small), (whole, large) = peak(32 << 20), peak(32 << 20), peak(None)
        assert small <= 33 and large > 16 * 32 and abs(sliced / whole - 1) < 1e-12, (small, large, sliced, whole)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=100, cwd=BENCH)


def test_a_long_sliced_call_shows_its_progress_unless_told_not_to(monkeypatch, capsys):
    monkeypatch.setattr("einsmith._progress.QUIET_SECONDS", 0.0)
    network = cases.lattice((10, 10), 4)
    call = functools.partial(einsmith.einsum, network.subscripts, *network.operands(), max_workspace=300e3)
    call()
    first, *_, last = capsys.readouterr().err.splitlines()
    assert "to go" in first and " slices (100%) in " in last
    monkeypatch.setattr("einsmith._progress.Progress.is_shown", True)
    einsmith.configure(progress=False)
    call()
    assert capsys.readouterr().err == ""
