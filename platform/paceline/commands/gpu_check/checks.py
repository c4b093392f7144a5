"""The checks of `gpu-check`. Each runs a script from experiments/gpu whose true behaviour is known.

A fault's "twin" is the same training with that fault repaired.
"""

import math
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from paceline.cluster.executor import WITHOUT_RAY
from paceline.commands.diagnose.command import diagnose
from paceline.commands.gpu_check.sections import GpuCheck, Mark
from paceline.commands.init import examples
from paceline.commands.run.command import run
from paceline.core.errors import PacelineError
from paceline.core.policy import POLICY
from paceline.core.serial import Json
from paceline.core.workload.prepare import Workload
from paceline.report.result import Result
from paceline.sandbox.network import allowed, support

FAULTS = (
    "healthy",
    "host_sync",
    "launch_bound",
    "full_precision",
    "host_transfer",
    "cache_emptying",
    "autotuning",
    "blocking_launches",
    "memory_layout",
    "manual_attention",
    "unaligned_sizes",
)
DIAGNOSIS_SECONDS = 14  # for each, so that all of them fit in five minutes

_SCRIPT_STEPS = 80  # that workers.py and job.py make
_SMALL_WIDTH, _MEDIUM_WIDTH, _LARGE_WIDTH = 64, 1024, 4096  # of known.py's model
_READ_BACKS_PER_STEP = 3
_COST_PAIRS = 3
_MAX_STEP_TIME_ERROR = 0.1  # against CUDA events
_MIN_SHARE_IN_PASSES = 0.8  # a large model does little else
_MIN_SHARE_OF_LOSSES_READ = 0.9  # the last few are still on the GPU when the training ends
_ERROR_TAIL_CHARACTERS = 400
_COUNT_GPUS = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"


@cache
def count_gpus() -> int:
    """Ask in another process, so that this one holds no CUDA context."""
    process = subprocess.run([sys.executable, "-c", _COUNT_GPUS], capture_output=True, text=True)
    if process.returncode:
        return 0
    return int(process.stdout.split()[-1])


class Checker:
    """Runs the scripts. Each public method is one stage, and yields the results of its checks."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._true_step_ms_file = home / "step_ms.txt"  # known.py times itself, and writes that here
        # Copied, so that whoever reads the report can run them again.
        self._scripts = Path(shutil.copytree(examples() / "experiments" / "gpu", home / "scripts", dirs_exist_ok=True))
        self._plain_step_ms: dict[str, float] = {}
        self.environment: Json = {}

    def large_model(self) -> Iterator[GpuCheck]:
        result = self._record_known(_LARGE_WIDTH, read_backs=1)
        error = result.step_ms / self._true_step_ms() - 1
        yield GpuCheck.judged("step time agrees with CUDA events", abs(error) < _MAX_STEP_TIME_ERROR, f"{error:+.1%}")
        passes = result.phases["forward"] + result.phases["backward"]
        yield GpuCheck.judged(
            "GPU time goes to the passes, not to the read-back", passes > _MIN_SHARE_IN_PASSES, f"{passes:.0%}"
        )
        yield GpuCheck.judged("a large model is bound by compute", result.bound == "compute", result.bound)
        yield GpuCheck.judged("NVML's device is matched by UUID", result.gpu["name"], result.gpu["name"])
        allocated_bytes = result.gpu["allocated_bytes"]
        yield GpuCheck.judged("the allocator is read", allocated_bytes, f"{allocated_bytes} bytes")

    def no_synchronisation(self) -> Iterator[GpuCheck]:
        result = self._record_known(_MEDIUM_WIDTH, read_backs=0)
        failures = [note for note in result.notes if "probe failed" in note]
        yield GpuCheck.judged("the probe adds no synchronisation", not failures, " ".join(failures) or "none")
        share = result.timeline.query("detailed")["loss"].notna().mean()
        yield GpuCheck.judged("losses are read late", share > _MIN_SHARE_OF_LOSSES_READ, f"{share:.0%} of them")

    def loader_workers(self) -> Iterator[GpuCheck]:
        result = run(self._scripts / "workers.py", home=self._home, quiet=True)
        completed = not result.exit_code and result.steps == _SCRIPT_STEPS
        yield GpuCheck.judged("a DataLoader's workers fork in each epoch", completed, f"{result.steps} steps")

    def job(self) -> Iterator[GpuCheck]:
        ranks = 2 if count_gpus() > 1 else 1
        args = [f"--nproc-per-node={ranks}", str(self._scripts / "job.py")]
        result = self._diagnose(Workload(script="torchrun", args=args))
        completed = result.gpu and result.steps == _SCRIPT_STEPS
        yield GpuCheck.judged("a torchrun job is studied", completed, f"{result.steps} steps, ranks: {ranks}")
        blocked = " ".join(note for note in result.notes if allowed.OPTION in note)
        yield GpuCheck.judged("the driver and NCCL need no service", not blocked, blocked or "none was blocked")
        if ranks == 1:
            yield GpuCheck("the late rank is named", Mark.NOT_RUN, "it takes two GPUs")
        else:
            straggler = result.to_dict().get("straggler")
            yield GpuCheck.judged("the late rank is named", straggler == 1, f"rank {straggler}")

    def probe_cost(self) -> Iterator[GpuCheck]:
        """Measure the probe's cost where the host limits the training, which is the worst case."""
        costs = []
        for _ in range(_COST_PAIRS):
            self._run_plain("known.py", *self._known_args(_SMALL_WIDTH, _READ_BACKS_PER_STEP))
            plain_ms = self._true_step_ms()
            result = self._record_known(_SMALL_WIDTH, _READ_BACKS_PER_STEP)
            costs.append(self._true_step_ms() / plain_ms - 1)
        yield GpuCheck.judged("a small model is bound by overhead", result.bound == "overhead", result.bound)
        spread = f"{min(costs):+.1%} to {max(costs):+.1%} in {_COST_PAIRS} pairs"
        measured = f"{statistics.median(costs):+.1%} of {plain_ms:.2f} ms ({spread})"
        yield GpuCheck("the probe's cost", Mark.MEASURED, measured)

    def read_backs(self) -> Iterator[GpuCheck]:
        args = self._known_args(_SMALL_WIDTH, _READ_BACKS_PER_STEP)
        result = self._diagnose(Workload(script=self._scripts / "known.py", args=args))
        counted = result.gpu["read_backs_per_step"] if result.gpu else None
        is_right = counted is not None and round(counted, 1) == _READ_BACKS_PER_STEP
        yield GpuCheck.judged("three read-backs a step are counted", is_right, counted)

    def time_twins(self, faults: Sequence[str]) -> Iterator[GpuCheck]:
        """Time each fault and its twin under plain Python, to learn which faults cost anything on this card."""
        shared_process = []
        for fault in faults:
            if fault != "healthy":
                shared_process += [fault, f"{fault}:repaired"]
        # Blocking launches hold for a whole process. The others share one, as each twin undoes its fault.
        if "blocking_launches" in shared_process:
            shared_process.remove("blocking_launches")
            self._time_trainings(["blocking_launches"])
        if shared_process:
            self._time_trainings(shared_process)
        count = len(self._plain_step_ms)
        yield GpuCheck("faults and twins, timed under plain Python", Mark.MEASURED, f"{count} trainings")

    def diagnosis(self, fault: str) -> Iterator[GpuCheck]:
        result = self._diagnose(Workload(script=self._scripts / "faults.py", args=[fault]))
        findings = [finding for finding in result.to_dict()["findings"] if finding["status"] != "ruled_out"]
        measured = ", ".join(f"{finding['cause']} {finding['status']}" for finding in findings) or "no finding"
        if fault == "healthy":
            blames_something = any(finding["status"] != "suspected" for finding in findings)
            mark = Mark.FAILED if blames_something else Mark.OK
        else:
            gain = self._plain_step_ms.get(fault, math.nan) / self._plain_step_ms.get(f"{fault}:repaired", math.nan)
            twin = "its twin was not timed" if math.isnan(gain) else f"its twin is {gain:.2f}x as fast"
            measured = f"{twin}; {measured}"
            mark = self._mark_for(fault, findings, gain)
        yield GpuCheck(fault, mark, measured, result.to_markdown() if mark == Mark.FAILED else "")

    def on_the_cpu(self) -> Iterator[GpuCheck]:
        result = self._record_known(_SMALL_WIDTH, read_backs=1, device="cpu")
        device = result.settings["in_effect"].get("device")
        yield GpuCheck.judged("device=cpu holds against .cuda()", device == "cpu", device)

    def _mark_for(self, fault: str, findings: Sequence[Json], twin_gain: float) -> Mark:
        source_lines = (self._scripts / "faults.py").read_text().splitlines()
        faulty_lines = [number for number, line in enumerate(source_lines, 1) if line.endswith(f"# {fault}")]
        for finding in findings:
            line = finding["where"]["line"] if finding["where"] else None
            if finding["cause"] == fault and (line in faulty_lines or not faulty_lines):
                return Mark.OK
        if twin_gain < POLICY.proving_gain:
            return Mark.NO_FAULT
        return Mark.FAILED

    def _time_trainings(self, names: Sequence[str]) -> None:
        for line in self._run_plain("faults.py", *names).splitlines():
            name, step_ms = line.split()
            self._plain_step_ms[name] = float(step_ms)

    def _known_args(self, width: int, read_backs: int) -> list[str]:
        return [str(width), str(read_backs), str(self._true_step_ms_file)]

    def _true_step_ms(self) -> float:
        return float(self._true_step_ms_file.read_text())

    def _run_plain(self, script: str, *args: str) -> str:
        """Run a script without Paceline, and return its output."""
        process = subprocess.run([sys.executable, self._scripts / script, *args], capture_output=True, text=True)
        if process.returncode:
            raise PacelineError(f"{script} fails without Paceline: {process.stderr.strip()[-_ERROR_TAIL_CHARACTERS:]}")
        return process.stdout

    def _record_known(self, width: int, read_backs: int, **settings: str) -> Result:
        """Run known.py under `paceline run`."""
        self._true_step_ms_file.unlink(missing_ok=True)
        workload = Workload(script=self._scripts / "known.py", args=self._known_args(width, read_backs))
        result = run(workload, home=self._home, quiet=True, settings=settings)
        if result.exit_code or not (result.gpu or settings):
            raise PacelineError(f"The training failed or used no GPU. Its recording is in {result.folder}.")
        if not self.environment:
            self.environment = result.environment
        return result

    def _diagnose(self, workload: Workload) -> Result:
        hosts = () if support.can_close() else allowed.ALL  # these scripts reach no service
        return diagnose(
            workload, home=self._home, address=WITHOUT_RAY, budget=DIAGNOSIS_SECONDS, allow_hosts=hosts, quiet=True
        )
