"""`paceline gpu-check`: run the checks within a time limit, and write their report."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from paceline.commands.gpu_check.checks import DIAGNOSIS_SECONDS, FAULTS, Checker, count_gpus
from paceline.commands.gpu_check.sections import GpuCheck, Mark, build_report
from paceline.core.errors import PacelineError, UsageError
from paceline.report.render import markdown

REPORT_FILE = "gpu-check.md"
_TIME_LIMIT_SECONDS = 290  # the five minutes that its help promises

_Stage = Callable[[], Iterator[GpuCheck]]


def main(folder: str) -> int:
    """Run every check, and return the exit code."""
    if not count_gpus():
        raise PacelineError("This torch sees no CUDA device, so nothing was checked. Run it on a machine with a GPU.")
    try:
        checks = check_all(Path(folder).resolve())
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Give a folder that you can write to.") from None
    failed = sum(check.mark == Mark.FAILED for check in checks)
    print(f"{failed} of {len(checks)} checks failed. The report, to paste: {Path(folder, REPORT_FILE)}")
    return 1 if failed else 0


def check_all(home: Path, faults: Sequence[str] = FAULTS, seconds: float = _TIME_LIMIT_SECONDS) -> list[GpuCheck]:
    """Run the checks in order. The report is rewritten after each stage, so a run that is cut off leaves one too."""
    checker = Checker(home)
    deadline = time.monotonic() + seconds
    checks: list[GpuCheck] = []
    for name, stage in _stages(checker, faults).items():
        stage_checks = _run_stage(name, stage, deadline)
        print(*stage_checks, sep="\n", flush=True)
        checks += stage_checks
        report = build_report(checks, checker.environment)
        (home / REPORT_FILE).write_text(markdown.render(report), encoding="utf-8")
    return checks


def _stages(checker: Checker, faults: Sequence[str]) -> dict[str, _Stage]:
    return {
        "a large model": checker.large_model,
        "no synchronisation": checker.no_synchronisation,
        "a DataLoader with workers": checker.loader_workers,
        "a torchrun job": checker.job,
        "the probe's cost": checker.probe_cost,
        "read-backs": checker.read_backs,
        "the twins": partial(checker.time_twins, faults),
        **{fault: partial(checker.diagnosis, fault) for fault in faults},
        "device=cpu": checker.on_the_cpu,
    }


def _run_stage(name: str, stage: _Stage, deadline: float) -> list[GpuCheck]:
    if time.monotonic() + DIAGNOSIS_SECONDS >= deadline:
        return [GpuCheck(name, Mark.NOT_RUN, "the five minutes were over")]
    try:
        return list(stage())
    except PacelineError as error:
        return [GpuCheck(name, Mark.FAILED, str(error))]
