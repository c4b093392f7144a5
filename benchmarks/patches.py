"""Does the patch from `paceline fix` apply, keep the training, and gain under plain Python what it claims?"""

import functools
import math
import shutil
import tempfile
from pathlib import Path

import common
import corpus
import plain_python
from harness import Benchmark

# One of each kind of edit, as far as ten minutes allow; and two decoys, which invite an edit that spoils the training.
NAMES = ["feature_hook", "board_values", "row_by_row", "frequent_checkpoints", "jittered_table", "plateau_schedule"]
REPEATS = 2
# A decoy may get an edit that only rounds differently.
EXACT_TOLERANCE, DECOY_TOLERANCE = 1e-9, 1e-4


def keeps_its_word(result, before, after, *, decoy):
    """Whether the patched runs have the same steps, and the same weights and output where the result says so."""
    if not all(after) or after[0].updates != before[0].updates:
        return False
    checks = [change["checked"] for change in result["changes"]]
    weights_repeat = before[0].weights == before[-1].weights
    if weights_repeat and (decoy or all(check.startswith("the same weights") for check in checks)):
        tolerance = DECOY_TOLERANCE if decoy else EXACT_TOLERANCE
        if not math.isclose(before[0].weights, after[0].weights, rel_tol=tolerance):
            return False
    if before[0].output == before[-1].output and all("the same output" in check for check in checks):
        return after[0].output == before[0].output
    return True


def measure(case):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(case.script.parent, Path(scratch, case.name))
        result, seconds = common.ask_paceline("fix", case.script.name, folder=folder)
        figures = {"decoy": bool(case.decoy), "seconds": seconds}
        if result["patch_file"] is None:
            return figures
        arms = [(folder, case.script.name), (plain_python.patched_copy(folder, result["patch_file"]), case.script.name)]
        if case.repair:
            arms.append((folder, case.write_twin(folder)))
        before, after, *twin = plain_python.take_turns(arms, REPEATS)
    figures["keeps_its_word"] = keeps_its_word(result, before, after, decoy=bool(case.decoy))
    figures["claimed"] = result["speedup"]["value"]
    if all(after):
        figures["plain"] = plain_python.gain(before, after)
    if twin:
        figures["known_repair"] = plain_python.gain(before, twin[0])
    return figures


def table(results):
    rows = [["Script", "Claimed", "Under plain Python", "The known repair", "Keeps the training", "Time"]]
    for name, figures in results.items():
        gains = [f"{figures[key]:.1f}x" if key in figures else "" for key in ("claimed", "plain", "known_repair")]
        kept = {True: "yes", False: "**no**", None: "no patch"}[figures.get("keeps_its_word")]
        rows.append([f"{name} (decoy)" if figures["decoy"] else name, *gains, kept, f"{figures['seconds']:.0f} s"])
    return rows


PIECES = {case.name: functools.partial(measure, case) for case in corpus.load(only=NAMES, decoys=True)}
BENCHMARK = Benchmark("patches", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
