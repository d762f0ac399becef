#!/usr/bin/env python3
"""Checks every kind of kernel on a GPU, times the suites beside PyTorch, and writes one report.

    scripts/report.sh        in a checkout
    scripts/gpu.sh report    on what scripts/pack.sh has packed

Both put `einsmith` and the test program `main` on the PATH. The report is rewritten after each result, so Ctrl-C
leaves what has been found so far. The exit status is 1 if einsmith failed or a check did not run, and 2 if nothing
could start.
"""

import argparse
import json
import os
import platform
import re
import resource
import shlex
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import report_checks
import report_timings
from report_file import Report
from report_runner import Runner

# The shares of --minutes by which each part ends, so that a slow or hanging one leaves time for the others.
CHECKS_END, WORKLOADS_END, PROGRAMS_END = 0.5, 0.75, 0.9
# Those that change which code a card loads, or how fast it is launched.
VARIABLES = ("HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK", "HIP_FORCE_DEV_KERNARG", "HIP_LAUNCH_BLOCKING")
INTERRUPTED = 130


class Refusal(Exception):
    """Why nothing can be checked."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--out", type=Path, default=Path("einsmith-report.md"), help="default: %(default)s")
    parser.add_argument("--device", help="as `einsmith devices` names it; default: the first GPU that einsmith can use")
    parser.add_argument("--filter", default="", help="run only the steps whose KIND/NAME this expression matches")
    parser.add_argument("--minutes", type=float, default=20, help="the most time in all; default: %(default)s")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which a kernel counts as hung")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 8), help="checks at one time")
    options = parser.parse_args()
    if not all(value > 0 for value in (options.minutes, options.timeout, options.jobs)):
        parser.error("--minutes, --timeout and --jobs must be above 0")
    try:
        options.filter = re.compile(options.filter)
    except re.error as error:
        parser.error(f"--filter is no regular expression: {error}")
    if not shutil.which("einsmith"):
        parser.error("`einsmith` is not on the PATH: run this through scripts/report.sh")
    if not os.access(options.out.parent, os.W_OK) or (options.out.exists() and not options.out.is_file()):
        parser.error(f"{options.out} cannot be written as a file: name another with --out")
    return options


def find_device(runner: Runner, wanted: str | None) -> tuple[str, str, str]:
    """The device's name, its description and its best target."""
    if wanted and wanted.startswith("sim:"):
        if (explained := runner.run(f"einsmith explain examples/matmul.contraction --device {wanted}")).fault:
            raise Refusal(explained.output)
        return wanted, "the simulator", wanted.removeprefix("sim:")
    listed = runner.run("einsmith devices")
    if listed.fault:
        raise Refusal(f"`einsmith devices` {listed.fault}:\n{listed.output}")
    for name, description, target in re.findall(r"^(\S+) +(.*); runs (\S+)", listed.output, re.MULTILINE):
        if wanted in (name, name.split(":")[0]) or (wanted is None and name != "cpu"):
            return name, description, target
    lack = f"device `{wanted}`" if wanted else "GPU"
    raise Refusal(
        f"there is no {lack} that einsmith can use. `einsmith devices` says:\n\n{listed.output}\n"
        "An AMD card needs ROCm's libamdhip64.so, and access to /dev/kfd, which the group `render` usually gives."
    )


def describe_build(runner: Runner) -> str:
    path = runner.folder / "build.json"
    done = runner.run(
        f"einsmith bench --einsum 'i->' --size i=8 --device cpu --rotate 0 --json {shlex.quote(str(path))}"
    )
    if done.fault:
        raise Refusal(f"einsmith {done.fault} on the CPU:\n{done.output}")
    form = "{library_version}, commit {GIT_COMMIT_HASH} ({GIT_CLEAN_STATUS}), {library_build_type} build"
    return form.format_map(json.loads(path.read_text())["context"])


def run_steps(options: argparse.Namespace, runner: Runner) -> Report:
    device, description, target = find_device(runner, options.device)
    report = Report(options.out)
    report.facts = {
        "Device": f"{device}: {description}",
        "Target": target,
        "einsmith": describe_build(runner),
        "System": f"{platform.system()} {platform.release()} {platform.machine()}, Python {platform.python_version()}",
        "Started": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "Options": f"--minutes {options.minutes:g} --timeout {options.timeout:g} --jobs {options.jobs}",
    } | {name: os.environ[name] for name in VARIABLES if name in os.environ}
    if options.filter.pattern:
        report.facts["Only the steps that match"] = options.filter.pattern
    print(f"{report.facts['Device']}; writing {options.out}, for at most {options.minutes:g} minutes", flush=True)

    def wanted(kind: str, name: str) -> bool:
        return bool(options.filter.search(f"{kind}/{name}"))

    peer = report_timings.find_peer(runner, device)
    report.facts["PyTorch"] = peer.description
    report.checks = report_checks.checks(runner, device, target, wanted, options.jobs)
    workloads = report_timings.workloads(device, peer, wanted)
    programs = report_timings.programs(device, peer, wanted)
    examples = report_timings.examples(device, peer, wanted)
    report.timings = [timing for suite in [*workloads, programs] for timing in suite.timings] + examples
    if not report.checks and not report.timings and not runner.is_interrupted:
        raise Refusal("--filter matches no step")

    report.save()
    report_checks.run_all(runner.until(CHECKS_END), report, options.jobs)
    for suite in workloads:
        suite.run(runner.until(WORKLOADS_END), report)
    programs.run(runner.until(PROGRAMS_END), report)
    report_timings.time_examples(runner, report, examples)
    return report


def main() -> int:
    options = parse_arguments()
    # A card that faults in every check would fill the disk with dumps.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder), options.timeout, options.minutes * 60)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: runner.interrupt())
        try:
            report = run_steps(options, runner)
        except Refusal as refusal:
            print(f"report: {'interrupted' if runner.is_interrupted else refusal}", file=sys.stderr)
            return INTERRUPTED if runner.is_interrupted else 2
    report.finish(runner.elapsed, runner.is_interrupted)
    print(f"\n{report.verdict()}\nThe report is {options.out}.")
    return INTERRUPTED if runner.is_interrupted else int(not report.has_passed)


if __name__ == "__main__":
    sys.exit(main())
