"""`paceline gpu-check`: hold what Paceline says of a GPU against trainings whose truth is known."""

import math
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from paceline.cluster.executor import WITHOUT_RAY
from paceline.commands.diagnose.command import diagnose
from paceline.commands.gpu_check.sections import GpuCheck, Mark, line_of, report_of
from paceline.commands.init import examples
from paceline.commands.run.command import run
from paceline.core.errors import PacelineError, UsageError
from paceline.core.policy import POLICY
from paceline.core.workload.prepare import Workload
from paceline.report.result import Result
from paceline.sandbox.network import allowed, support

FAULTS = (
    *("healthy", "host_sync", "launch_bound", "full_precision", "host_transfer", "cache_emptying", "autotuning"),
    *("blocking_launches", "memory_layout", "manual_attention", "unaligned_sizes"),
)
REPORT_FILE = "gpu-check.md"
_SECONDS, _DIAGNOSIS_SECONDS, _COST_PAIRS = 290, 14, 3
_STEPS_OF_WORKERS = _STEPS_OF_JOB = 80
_COUNT_GPUS = "import torch; print(torch.cuda.is_available() and torch.cuda.device_count() or 0)"


@cache
def _count_gpus() -> int:
    asked = subprocess.run([sys.executable, "-c", _COUNT_GPUS], capture_output=True, text=True)
    return 0 if asked.returncode else int(asked.stdout.split()[-1])


def _check(name: str, passed: object, measured: object) -> GpuCheck:
    return GpuCheck(name, Mark.OK if passed else Mark.FAILED, str(measured))


class Checker:
    def __init__(self, home: Path) -> None:
        self._home, self._truth = home, home / "step_ms.txt"
        # Copied, so that whoever reads the report can run them again.
        self._scripts = Path(shutil.copytree(examples() / "experiments" / "gpu", home / "scripts", dirs_exist_ok=True))
        self._step_ms: dict[str, float] = {}
        self.last: Result | None = None

    def _plain(self, script: str, *args: str) -> str:
        done = subprocess.run([sys.executable, self._scripts / script, *args], capture_output=True, text=True)
        if done.returncode:
            raise PacelineError(f"{script} fails without Paceline: {done.stderr.strip()[-400:]}")
        return done.stdout

    def _watched(self, width: int, reads: int, **settings: str) -> Result:
        self._truth.unlink(missing_ok=True)
        workload = Workload(script=self._scripts / "known.py", args=[str(width), str(reads), str(self._truth)])
        result = run(workload, home=self._home, quiet=True, settings=settings)
        if result.exit_code or not (result.gpu or settings):
            raise PacelineError(f"The training failed or used no GPU. Its recording is in {result.folder}.")
        self.last = self.last or result
        return result

    def _diagnose(self, workload: Workload) -> Result:
        hosts = () if support.can_close() else allowed.ALL  # these scripts reach no service
        return diagnose(
            workload, home=self._home, address=WITHOUT_RAY, budget=_DIAGNOSIS_SECONDS, allow_hosts=hosts, quiet=True
        )

    def loader_workers(self) -> Iterator[GpuCheck]:
        result = run(self._scripts / "workers.py", home=self._home, quiet=True)
        is_whole = not result.exit_code and result.steps == _STEPS_OF_WORKERS
        yield _check("a DataLoader's workers fork in each epoch", is_whole, f"{result.steps} steps")

    def job(self) -> Iterator[GpuCheck]:
        ranks = 2 if _count_gpus() > 1 else 1
        words = [f"--nproc-per-node={ranks}", str(self._scripts / "job.py")]
        result = self._diagnose(Workload(script="torchrun", args=words))
        trained = result.gpu and result.steps == _STEPS_OF_JOB
        yield _check("a torchrun job is studied", trained, f"{result.steps} steps, ranks: {ranks}")
        blocked = [note for note in result.notes if allowed.OPTION in note]
        yield _check("the driver and NCCL need no service", not blocked, " ".join(blocked) or "none was blocked")
        if ranks == 1:
            yield GpuCheck("the late rank is named", Mark.NOT_RUN, "it takes two GPUs")
        else:
            late = result.to_dict().get("straggler")
            yield _check("the late rank is named", late == 1, f"rank {late}")

    def read_backs(self) -> Iterator[GpuCheck]:
        result = self._diagnose(Workload(script=self._scripts / "known.py", args=["64", "3", str(self._truth)]))
        reads = result.gpu and result.gpu["read_backs_per_step"]
        yield _check("three read-backs a step are counted", reads and round(reads, 1) == 3, reads)

    def large_model(self) -> Iterator[GpuCheck]:
        result = self._watched(4096, 1)
        error = result.step_ms / float(self._truth.read_text()) - 1
        yield _check("step time agrees with CUDA events", abs(error) < 0.1, f"{error:+.1%}")
        passes = result.phases["forward"] + result.phases["backward"]
        yield _check("GPU time goes to the passes, not to the read-back", passes > 0.8, f"{passes:.0%}")
        yield _check("a large model is bound by compute", result.bound == "compute", result.bound)
        yield _check("NVML's device is matched by UUID", result.gpu["name"], result.gpu["name"])
        yield _check("the allocator is read", result.gpu["allocated_bytes"], f"{result.gpu['allocated_bytes']} bytes")

    def no_synchronisation(self) -> Iterator[GpuCheck]:
        result = self._watched(1024, 0)
        failures = [note for note in result.notes if "probe failed" in note]
        yield _check("the probe adds no synchronisation", not failures, " ".join(failures) or "none")
        seen = result.timeline.query("detailed")["loss"].notna().mean()
        yield _check("losses are read late", seen > 0.9, f"{seen:.0%} of them")

    def on_the_cpu(self) -> Iterator[GpuCheck]:
        device = self._watched(64, 1, device="cpu").settings["in_effect"].get("device")
        yield _check("device=cpu holds against .cuda()", device == "cpu", device)

    def cost(self) -> Iterator[GpuCheck]:
        """Where the host limits the training, which is the worst case."""
        costs = []
        for _ in range(_COST_PAIRS):
            self._plain("known.py", "64", "3", str(self._truth))
            plain, result = float(self._truth.read_text()), self._watched(64, 3)
            costs.append(float(self._truth.read_text()) / plain - 1)
        yield _check("a small model is bound by overhead", result.bound == "overhead", result.bound)
        spread = f"{min(costs):+.1%} to {max(costs):+.1%} in {_COST_PAIRS} pairs"
        yield GpuCheck(
            "the probe's cost", Mark.MEASURED, f"{statistics.median(costs):+.1%} of {plain:.2f} ms ({spread})"
        )

    def time_twins(self, faults: Sequence[str]) -> Iterator[GpuCheck]:
        """Blocking holds for a whole process. The rest share one, and each repaired twin undoes its fault."""
        names = [one for fault in faults if fault != "healthy" for one in (fault, f"{fault}:repaired")]
        alone = [one for one in names if one == "blocking_launches"]
        for group in filter(None, [alone, [one for one in names if one not in alone]]):
            lines = map(str.split, self._plain("faults.py", *group).splitlines())
            self._step_ms |= {name: float(ms) for name, ms in lines}
        yield GpuCheck("faults and twins, timed under plain Python", Mark.MEASURED, f"{len(self._step_ms)} trainings")

    def diagnosed(self, fault: str) -> Iterator[GpuCheck]:
        script = self._scripts / "faults.py"
        result = self._diagnose(Workload(script=script, args=[fault]))
        found = [one for one in result.to_dict()["findings"] if one["status"] != "ruled_out"]
        said = ", ".join(f"{one['cause']} {one['status']}" for one in found) or "no finding"
        guilty = [n for n, line in enumerate(script.read_text().splitlines(), 1) if line.endswith(f"# {fault}")]
        if fault == "healthy":
            mark = Mark.FAILED if any(one["status"] != "suspected" for one in found) else Mark.OK
        else:
            gain = self._step_ms.get(fault, math.nan) / self._step_ms.get(f"{fault}:repaired", math.nan)
            lines = [one["where"] and one["where"]["line"] for one in found if one["cause"] == fault]
            right = any(line in guilty or not guilty for line in lines)
            mark = Mark.OK if right else Mark.NO_FAULT if gain < POLICY.proving_gain else Mark.FAILED
            said = f"{'its twin was not timed' if math.isnan(gain) else f'its twin is {gain:.2f}x as fast'}; {said}"
        yield GpuCheck(fault, mark, said, result.to_markdown() if mark == Mark.FAILED else "")


def check_all(home: Path, faults: Sequence[str] = FAULTS, seconds: float = _SECONDS) -> list[GpuCheck]:
    """The report is written after each check, so a run that is cut off leaves one too."""
    checker, deadline, checks = Checker(home), time.monotonic() + seconds, list[GpuCheck]()
    stages: dict[str, Callable[[], Iterator[GpuCheck]]] = {
        "a large model": checker.large_model,
        "no synchronisation": checker.no_synchronisation,
        "a DataLoader with workers": checker.loader_workers,
        "a torchrun job": checker.job,
        "the probe's cost": checker.cost,
        "read-backs": checker.read_backs,
        "the twins": partial(checker.time_twins, faults),
        **{fault: partial(checker.diagnosed, fault) for fault in faults},
        "device=cpu": checker.on_the_cpu,
    }
    for name, stage in stages.items():
        try:
            in_time = time.monotonic() + _DIAGNOSIS_SECONDS < deadline
            found = list(stage()) if in_time else [GpuCheck(name, Mark.NOT_RUN, "the five minutes were over")]
        except PacelineError as error:
            found = [_check(name, False, error)]
        print("\n".join(map(line_of, found)), flush=True)
        checks += found
        (home / REPORT_FILE).write_text(report_of(checks, checker.last), encoding="utf-8")
    return checks


def main(folder: str) -> int:
    if not _count_gpus():
        raise PacelineError("This torch sees no CUDA device, so nothing was checked. Run it on a machine with a GPU.")
    try:
        checks = check_all(Path(folder).resolve())
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Give a folder that you can write to.") from None
    failed = sum(one.mark == Mark.FAILED for one in checks)
    print(f"{failed} of {len(checks)} checks failed. The report, to paste: {Path(folder, REPORT_FILE)}")
    return int(failed > 0)
