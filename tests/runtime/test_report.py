"""bench/report.py, from end to end on the stand-in for HIP, the simulator and the CPU. report.sh runs these."""

import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import report_checks
import report_kinds
import report_timings
from report_examples import all_examples
from report_file import Report, Timing
from report_privacy import anonymous
from report_runner import ROOT, Runner

# A quick step of each kind that has one.
STEPS = [
    "matrix instructions/bf16*bf16 mfma m32n32k8 km,nk",
    "reductions and shuffles/ij->i f32",
    "split reductions/f32*f32 mk,nk split_k(5, atomic)",
    "elementwise/convert f16",
    "scalar products/min_plus:shortest_two_hops",
    "ragged edges/i8*i8 km,kn",
    "narrow and quantised formats/quantized:int4",
    "chains/attention:decode",
    "fused programs/linear:linear",
    "lookups, ragged sums and scatters/embedding:embedding_gradient",
    "gradients/norms:softmax",
    "split reductions/test atomic_sums_keep_subnormals",
]
LIBRARY, WORKLOAD = "general kernels and libraries/norms:layer_norm", "workloads square/square_f32_1024"
EXAMPLE = "examples/norms:rms_linear"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the stand-in for HIP, and a PyTorch whose import aborts."""
    folder = tmp_path_factory.mktemp("stand_ins")
    source, library = ROOT / "tests/runtime/hip_stand_in.c", folder / "libamdhip64.so.7"
    subprocess.run(["cc", "-shared", "-fPIC", "-DHIP_6", source, "-o", library], check=True)
    (folder / "torch.py").write_text("import os\nprint('no kernels in', __file__, flush=True)\nos.abort()")
    return folder


@dataclass
class Machine:
    """A folder in which the command runs, on a machine whose only GPUs are the stand-in's."""

    folder: Path
    variables: dict[str, str]

    def start(self, steps: list[str], *options: str, **variables: str) -> subprocess.Popen[str]:
        command = [sys.executable, str(ROOT / "bench/report.py"), "--filter", f"^({'|'.join(map(re.escape, steps))})$"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*command, *options], cwd=self.folder, env=self.variables | variables, **output)

    def run(self, status: int, steps: list[str], *options: str, **variables: str) -> str:
        process = self.start(steps, *options, **variables)
        printed = process.communicate(timeout=300)[0]
        assert process.returncode == status, printed
        return printed

    def report(self) -> str:
        assert os.listdir(self.folder) == ["einsmith-report.md"], "that is the only file left, scratch files included"
        return (self.folder / "einsmith-report.md").read_text()


@pytest.fixture
def machine(tmp_path: Path, stand_ins: Path) -> Machine:
    variables = dict.fromkeys(["LD_LIBRARY_PATH", "PYTHONPATH"], str(stand_ins))
    variables |= {"STAND_IN_TARGET": "gfx942", "CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(tmp_path)}
    return Machine(tmp_path, os.environ | variables)


@pytest.fixture
def runner(tmp_path: Path) -> Runner:
    return Runner(tmp_path, timeout=60, seconds=300)


def failures(report: str) -> dict[str, str]:
    return dict(re.findall(r"^### ([^\n]*)\n(.*?\n```)$", report, re.MULTILINE | re.DOTALL))


def test_a_card_that_computes_nothing_fails_every_step(machine: Machine, stand_ins: Path) -> None:
    steps = [*STEPS, LIBRARY, WORKLOAD, EXAMPLE]
    machine.run(1, steps, "--jobs", "1")
    report = machine.report()
    assert "**FAILED. Checks: 0 passed, 13 failed, 0 not run. Timings: 0 passed, 2 failed, 0 not run.**" in report
    assert "| hip:0: Stand-in 0, 104 units, 4.0 GiB, driver HIP 6.3 |\n| Target | gfx942 |" in report
    assert re.search(r"\| einsmith \| \d+\.\d+\.\d+, commit \w+", report)
    assert re.search(r"\| PyTorch \| none.*Aborted.*no kernels in <folder>/torch.py", report)
    assert sorted(failures(report)) == sorted(steps)
    assert all("should be" in text for text in failures(report).values()), "each is a wrong result"
    assert str(ROOT) not in report and str(stand_ins) not in report

    command = re.findall(r"^\$ (.*)", failures(report)["gradients/norms:softmax"], re.MULTILINE)[0]
    variables = machine.variables | dict.fromkeys(["T", "EINSMITH_CACHE"], str(machine.folder))
    repeated = subprocess.run(command, shell=True, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert re.findall("×.*", repeated.stderr)[0] in report


def test_the_same_checks_pass_on_the_simulator(machine: Machine) -> None:
    machine.run(0, STEPS, "--device", "sim:gfx942")
    assert "**Passed. Checks: 12 passed, 0 failed, 0 not run." in machine.report()


def test_timings_need_no_pytorch(machine: Machine) -> None:
    machine.run(0, [LIBRARY, WORKLOAD, EXAMPLE], "--device", "cpu")
    assert "**Passed. Checks: 1 passed, 0 failed, 0 not run. Timings: 2 passed," in machine.report()
    for name in ("square_f32_1024", "norms:rms_linear"):
        assert re.search(rf"\| {name} \| passed \| [\d,.]+ \|  \|  \| [\d.]+ \|  \| tile", machine.report())


def test_a_fault_is_quoted_and_the_other_steps_still_run(machine: Machine) -> None:
    machine.run(1, [*STEPS[1:3], WORKLOAD], "--jobs", "2", "--device", "hip:1", STAND_IN_LAUNCH="aborts")
    found = failures(machine.report())
    assert len(found) == 3 and all("memory access fault" in text and "hip:1" in text for text in found.values())
    assert "(Aborted). Run again alone, it was ended by a signal" in found[STEPS[1]]


def test_a_hang_fails_and_an_interrupt_leaves_the_report_so_far_and_no_process(machine: Machine) -> None:
    process = machine.start([STEPS[1], STEPS[-1]], "--jobs", "1", "--timeout", "2", STAND_IN_LAUNCH="hangs")
    path, children = machine.folder / "einsmith-report.md", []
    while not children:
        assert process.poll() is None
        time.sleep(0.05)
        if path.exists() and "- `EINSMITH_TEST_DEVICE=hip:0 main" in path.read_text():
            children = subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True, text=True).stdout.split()
    assert "**Unfinished. Checks: 0 passed, 1 failed, 1 not run." in path.read_text()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)
    assert process.returncode == 130 and not Path("/proc", children[0]).exists()
    assert "**Interrupted. Checks: 0 passed, 1 failed, 1 not run." in machine.report()
    assert "It gave no answer in 2 s." in failures(machine.report())[STEPS[1]]


def test_a_check_that_the_time_cuts_short_has_not_passed(machine: Machine) -> None:
    machine.run(1, STEPS[1:2], "--minutes", "0.05", STAND_IN_LAUNCH="hangs")
    assert "**Incomplete. Checks: 0 passed, 0 failed, 1 not run." in machine.report()


def test_what_cannot_start_is_refused_with_no_file(machine: Machine) -> None:
    printed = machine.run(2, STEPS, STAND_IN_TARGET="gfx1036")
    assert "there is no GPU that einsmith can use" in printed and "is a gfx1036" in printed
    assert "no device `hip:2`" in machine.run(2, STEPS, "--device", "hip:2")
    assert "matches no step" in machine.run(2, ["nothing"])
    assert "cannot be written" in machine.run(2, STEPS, "--out", "missing/report.md")
    assert not os.listdir(machine.folder)


def test_names_are_taken_out_of_what_is_quoted() -> None:
    home, host = Path.home(), socket.gethostname()
    text = f'File "{ROOT}/bench/a.py", {home}/env/lib/b.so: torchinductor_{home.name} on {host} /data/lab 1/2 /dev/kfd'
    assert anonymous(text) == 'File "bench/a.py", <folder>/b.so: torchinductor_<user> on <host> <path> 1/2 /dev/kfd'


def test_the_instructions_come_from_the_compiler(runner: Runner) -> None:
    def found(target: str, types: str) -> list[str]:
        checks = report_checks.instructions(runner, "hip", target, lambda _, name: name.startswith(types), jobs=2)
        assert [check.name.split()[-1] for check in checks] == [*report_kinds.ORDERS] * (len(checks) // 4)
        return sorted(check.name.split()[-2] for check in checks[::4])

    assert found("gfx950", "i8*i8") == ["m16n16k32", "m16n16k64", "m32n32k16", "m32n32k32"]
    assert (found("gfx1100", "u8*i8"), found("gfx942", "u8*i8")) == (["m16n16k16"], [])


def test_the_lists_name_examples_and_tests_that_exist() -> None:
    named = {*report_kinds.GRADIENTS, *report_kinds.LIBRARIES, *report_kinds.SIZES, *report_timings.HARD_TO_CHECK}
    assert named <= {example.name for example in all_examples()}
    assert set(sum(report_kinds.EXAMPLES.values(), ())) <= {example.file for example in all_examples()}
    tests = subprocess.run(["main", "--list"], check=True, capture_output=True, text=True).stdout
    assert [name for name in sum(report_kinds.TESTS.values(), ()) if name not in tests] == []


SCRIPT = """import json, os, re, sys, time
cases, has_peer = [], "--no-torch" not in sys.argv
for name in re.findall(r"\\w+", sys.argv[-1]):
    if name == "ours_aborts" or (name == "peer_aborts" and has_peer):
        os.abort()
    time.sleep(100 * (name == "peer_hangs" and has_peer))
    cases.append(dict(name=name, einsmith=2, torch=has_peer and 3, floor=1, schedule="", error=None))
    json.dump({"cases": cases}, open(sys.argv[1] + "_", "w"))
    os.replace(sys.argv[1] + "_", sys.argv[1])
"""


def test_a_peer_that_aborts_or_hangs_costs_only_its_own_time(runner: Runner) -> None:
    (runner.folder / "script.py").write_text(SCRIPT)
    timings = [Timing("kind", name, "") for name in ("first", "peer_aborts", "peer_hangs", "ours_aborts", "last")]
    script = f"{report_timings.PYTHON} '{runner.folder}/script.py'"
    suite = report_timings.Suite(timings, script, report_timings.read_workload, "--no-torch")
    suite.run(replace(runner, timeout=0.4), Report(runner.folder / "report.md", timings=timings))
    assert [timing.state for timing in timings] == ["passed", "passed", "passed", "failed", "passed"]
    assert [timing.over_peer for timing in timings] == [1.5, None, None, None, 1.5]
    assert "Aborted" in timings[1].notes[0] and "no answer" in timings[2].notes[0]


def test_a_whole_program_is_timed_beside_pytorch(runner: Runner) -> None:
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    peer = report_timings.find_peer(runner, "cpu")
    suite = report_timings.programs("cpu", peer, lambda _, name: name == "layer_norm")
    suite.script = suite.script.replace("--device", "--shrink 64 --only-peers PyTorch --device")
    suite.run(runner, Report(runner.folder / "report.md", timings=suite.timings))
    [timing] = suite.timings
    assert (timing.state, list(timing.peers)) == ("passed", ["PyTorch"]), timing
    assert 0 < float(timing.notes[0].removeprefix("error ")) < 0.01


def test_on_rocm_no_event_is_recorded_inside_a_graph(monkeypatch: pytest.MonkeyPatch) -> None:
    torch = MagicMock(__version__="2.9", **{"version.hip": "6.4"})
    monkeypatch.setitem(sys.modules, "torch", torch)
    peer: dict = {}
    exec((ROOT / "bench/torch_peer.py").read_text(), peer)
    assert peer["select"]("hip:1") == "cuda" and torch.cuda.set_device.call_args.args == (1,)
    torch.cuda.Event().elapsed_time.return_value = 1.0
    torch.reset_mock()
    timer = peer["Timer"]()
    timer.replay(timer.capture(lambda: None, [[]], 2))
    assert [call.kwargs for call in torch.cuda.Event.call_args_list] == [{"enable_timing": True}] * 2
    calls = [call[0].split(".")[-1] for call in torch.cuda.mock_calls if re.match("Event..[.]|CUDAGraph..[.]", call[0])]
    assert calls == ["capture_begin", "capture_end", "record", "replay", "record", "elapsed_time"]
