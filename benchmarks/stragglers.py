"""Does `paceline diagnose torchrun` name the rank that the others wait for, and its line?"""

import functools
import shutil
import statistics
import tempfile
from pathlib import Path

import common
import corpus
from diagnoses import is_right
from harness import Benchmark, count_of


def measure(case):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(case.script, folder)
        words = ["torchrun", "--nproc-per-node", "2", case.script.name]
        result, seconds = common.ask_paceline("diagnose", *words, folder=folder)
        right = is_right(case, result) and result["findings"][0]["rank"] == case.rank == result["straggler"]
    return {"right": right, "seconds": seconds}


def table(results):
    cases = results.values()
    return [
        ["", "Result"],
        ["Faults with the right rank and line on top", count_of(case["right"] for case in cases)],
        ["Median time to the answer", f"{statistics.median(case['seconds'] for case in cases):.0f} s"],
    ]


PIECES = {case.name: functools.partial(measure, case) for case in corpus.load([Path(__file__).with_name("jobs")])}
BENCHMARK = Benchmark("stragglers", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
