"""Chooses the checks of report.py for a target, and runs them."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from report_file import FAILED, PASSED, Check, Report
from report_kinds import MATRIX_PRODUCTS, SHAPES, Product, command_checks, instruction_checks, test_checks
from report_runner import Outcome, Runner

# Whether a step of this kind and name is to run.
Wanted = Callable[[str, str], bool]

MOST_REPEATS = 8


def instructions(runner: Runner, device: str, target: str, wanted: Wanted, jobs: int) -> list[Check]:
    """The checks of each matrix instruction that the compiler accepts for the target."""

    def has(types: Product, instruction: str) -> bool:
        arguments = types.arguments((1, 1, 1), schedule=f"instruction({instruction})")
        explained = runner.run(f"einsmith explain {arguments} --target {target}")
        # After any other failure the check is kept, and shows it.
        return not explained.was_cut_short and "`instruction` cannot be obeyed" not in explained.output

    def of_family(pair: tuple[Product, str]) -> list[Check]:
        types, family = pair
        shapes = {
            shape: own
            for shape in SHAPES[family]
            if (own := [it for it in instruction_checks(device, types, family, shape) if wanted(it.kind, it.name)])
        }
        if not shapes or not has(types, family):
            return []
        return [check for shape, own in shapes.items() if has(types, f"{family}, {shape}") for check in own]

    with ThreadPoolExecutor(jobs) as pool:
        return [check for own in pool.map(of_family, product(MATRIX_PRODUCTS, SHAPES)) for check in own]


def checks(runner: Runner, device: str, target: str, wanted: Wanted, jobs: int) -> list[Check]:
    chosen = [check for check in command_checks(device, target) + test_checks(device) if wanted(check.kind, check.name)]
    return instructions(runner, device, target, wanted, jobs) + chosen


def attempt(runner: Runner, check: Check) -> Outcome:
    outcome = runner.run(check.command, check.patience)
    if not outcome.fault and not re.search(check.proof, outcome.output):
        outcome.fault = "checked nothing"
    return outcome


def run_all(runner: Runner, report: Report, jobs: int) -> None:
    def run(check: Check) -> None:
        if runner.must_stop or check.obstacle:
            return
        report.begin(check)
        outcome = attempt(runner, check)
        if not outcome.fault:
            check.state = PASSED
            check.notes += re.findall(r"this check shows little|^SKIPPED .*", outcome.output, re.MULTILINE)[:1]
        elif not outcome.was_cut_short:
            check.fail(f"It {outcome.fault}.", outcome.output)
        report.end(check)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(run, report.checks))
    # A driver that resets the card after one kernel's fault also ends the kernels that ran beside it.
    for check in [check for check in report.checks if check.state == FAILED and jobs > 1][:MOST_REPEATS]:
        if not (outcome := attempt(runner, check)).was_cut_short:
            check.notes.append(f"Run again alone, it {outcome.fault or 'passed'}.")
            report.save()
