"""Pick the lines that account for a slowdown. A slower machine stretches every line alike, and then none does."""

from paceline.analysis.arrays import TINY, weighted_quantile_index
from paceline.analysis.profile import FEWEST_SAMPLES, LineTime
from paceline.core.policy import POLICY
from paceline.storage.recording.profile import Place

_MOST_CULPRITS = 3


def culprits_among(lines: list[LineTime]) -> list[LineTime]:
    """The lines that grew much more than the rest. The training only waits at a line if the work is elsewhere."""
    large = [line for line in lines if line.sure and line.share >= POLICY.culprit_share]
    culprits = [line for line in large if _growth(line) >= POLICY.concentrated * _growth_of_the_rest(line, lines)]
    in_threads = [line for line in culprits if line.place == Place.THREAD]
    in_workers = [line for line in culprits if line.place == Place.WORKER]
    if in_threads:  # a busy thread makes every line of the training's wait for the GIL
        culprits = in_threads + in_workers
    elif in_workers:
        culprits = [line for line in culprits if line.place != Place.MAIN or line.phase != "data"]
    return culprits[:_MOST_CULPRITS]


def _growth(line: LineTime) -> float:
    return line.slow_ms / max(line.fast_ms, TINY)


def _growth_of_the_rest(suspect: LineTime, lines: list[LineTime]) -> float:
    """The growth of the steadier half of the step's other lines, since there may be a second culprit."""
    others = [line for line in lines if line is not suspect and line.place == Place.MAIN and line.fast_ms]
    if suspect.place == Place.WORKER:
        others = [line for line in others if line.phase != "data"]
    if not others:
        return 0.0
    others.sort(key=_growth)
    middle = others[weighted_quantile_index([line.fast_ms for line in others], 0.5)]
    growth = _growth(middle)
    if middle.samples < FEWEST_SAMPLES and suspect.rest_growth is not None:
        # A line that takes most of the step leaves the others too few samples to go by.
        growth = min(growth, suspect.rest_growth)
    return max(1.0, growth)
