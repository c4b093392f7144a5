"""Follow a run that is still training, reading only what is new."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from paceline.report.tracking import series
from paceline.report.tracking.series import Point
from paceline.storage.recording.info import RunInfo
from paceline.storage.recording.layout import main_process
from paceline.storage.recording.recording import public_steps
from paceline.storage.recording.rows import read_settled_rows
from paceline.storage.recording.steps import assemble

# At idle priority beside a training that fills every core, a few points are all there is time for.
_POINTS_EACH_TIME = 25


class Follower:
    def __init__(self, folder: Path, info: RunInfo) -> None:
        self._folder, self._info = folder, info
        self._process: Path | None = None
        self._rows = self._steps = 0

    def new_points(self) -> list[Point]:
        self._process = self._process or main_process(self._folder)
        if self._process is None:
            return []
        rows, device = read_settled_rows(self._process, self._rows)
        steps = assemble(rows, {}, device)[:-1]  # the last may be unfinished
        if steps.empty:
            return []
        count = self._steps + len(steps)
        by_key = defaultdict(list)
        for point in series.step_points(public_steps(steps, self._info, self._steps), final=False):
            by_key[point.key].append(point)
        done = int(series.window_edges(count, series.EVERY_RATE)[-1]) - self._steps
        if done > 0:
            self._rows += int(steps["rows"].iloc[done - 1])
            self._steps += done
        thinned = [
            points[at]
            for points in by_key.values()
            for at in np.unique(np.linspace(0, len(points) - 1, _POINTS_EACH_TIME).astype(int))
        ]
        return thinned + self._latest_hardware(count)

    def _latest_hardware(self, step: int) -> list[Point]:
        path = self._folder / "hardware.csv"
        if not path.exists():
            return []
        with path.open("rb") as file:
            names = file.readline().decode().strip().split(",")
            file.seek(max(file.tell(), path.stat().st_size - 8192))
            lines = file.read().decode().split("\n")[1:-1]
        if not lines:
            return []
        sample = {name: float(cell) for name, cell in zip(names, lines[-1].split(","), strict=False) if cell}
        timestamp = int(1000 * (self._info.started + sample.pop("time") - self._info.clock))
        return [Point(f"system/{name}", value, timestamp, step) for name, value in sample.items()]
