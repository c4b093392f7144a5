"""`run`: the user's real training, recorded."""

from __future__ import annotations

import importlib
import sys
import threading
from typing import TYPE_CHECKING, Unpack

from paceline.errors import UsageError
from paceline.runner import neighbours
from paceline.runner.foreground import run_in_foreground
from paceline.runner.request import Request
from paceline.studies import options as shared
from paceline.tracking.study import Study
from paceline.workload import WorkloadLike, prepare

if TYPE_CHECKING:
    from paceline.result import Result
    from paceline.tracking.writer import Writer

# A training shorter than this is never disturbed; MLflow hears of it when it has ended.
_QUIET_SECONDS = 10.0
_UPDATE_SECONDS = 20.0


class _Background:
    """Does Paceline's own start-up while the script imports torch, then updates MLflow now and then."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._next_update = _QUIET_SECONDS
        self.writer: Writer | None = None
        self.imports = threading.Thread(target=importlib.import_module, args=["paceline.studies.single"])

    def start(self) -> list[int]:
        from paceline.tracking.writer import Writer

        self.writer = Writer(self._study.folder, idle=True)
        self.imports.start()
        return [self.writer.pid]

    def training_for(self, seconds: float) -> None:
        assert self.writer is not None
        if seconds < _QUIET_SECONDS:
            self.writer.pause()
            return
        self.writer.resume()
        if seconds >= self._next_update and self.writer.wait(0):
            self.writer.request()
            self._next_update = seconds + min(max(_UPDATE_SECONDS, seconds / 20), 120)


def run(workload: WorkloadLike, **options: Unpack[shared.Shared]) -> Result:
    """Run a training once, as `python` would, and say how it went.

    Its output, files and exit code are its own; a failure is reported in `result.exit_code`,
    not raised. Ray is not used.

        result = paceline.run("train.py", settings={"threads": 1})
        print(result.shape, result.slowdown)
    """
    program = prepare(workload)
    checked = shared.check(options, [program])
    if checked.address:
        raise UsageError("`run` trains on this machine and uses no Ray. Leave out --address.")
    if options.get("max_memory") or options.get("hang_after"):
        raise UsageError("`run` never ends a real training. Leave out --max-memory and --hang-after.")
    _check_device(str(checked.settings.get("device", "cpu")))
    plan = {"workloads": [program.describe()], "options": checked.stored()}
    study = Study.create(checked.home, "run", program.name, plan)
    folder = study.folder / "runs" / "0001"
    folder.mkdir()
    request = Request(
        program=program,
        arm="as it is",
        settings=checked.settings,
        steps=checked.steps,
        seconds=checked.budget,
    )
    background = _Background(study)
    with neighbours.beside(request):
        run_in_foreground(request, folder, background)
    background.imports.join()

    from paceline.studies import ending, single

    assert background.writer is not None
    status = study.infos()[folder]["status"]
    return ending.conclude(study, single.read(study), background.writer, None if checked.quiet else sys.stderr, status)


def _check_device(device: str) -> None:
    if device == "mps" and sys.platform != "darwin":
        raise UsageError("device=mps needs a Mac. Choose cpu or cuda.")
    if device.startswith("cuda"):
        from paceline.runner.gpus import Gpus

        present = [f"cuda:{gpu['index']}" for gpu in Gpus().describe()]
        if (device if ":" in device else "cuda:0") not in present:
            raise UsageError(
                f"device={device} was asked for, but the devices here are: {', '.join(['cpu', *present])}."
            )
