"""How much does a study slow the script that it measures, by the script's own clock?

A plain process takes a turn right before each block, since a virtual machine's speed drifts within seconds.
"""

import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import psutil

import common
import paceline
from harness import Benchmark
from paceline.analysis.statistics import speedup
from paceline.report.words import ratio
from paceline.study.engine.blocks import BlockRunner

TIMED = """
batch, target = torch.randn(512, 64), torch.randint(10, (512,))
for number in range(550):
    if number == 50:
        started = time.perf_counter()
    step(batch, target)
print((time.perf_counter() - started) / 500)
"""
ON_DEMAND = common.MLP + "for _ in sys.stdin:" + textwrap.indent(TIMED, "    ")
STUDIES, BLOCKS = 2, 8


def plain_turn(plain):
    """The plain process's step time, while Ray and the rest of the study are stopped."""
    study = [process for process in psutil.Process().children(recursive=True) if process.pid != plain.pid]
    common.tell(study, "suspend")
    try:
        print(file=plain.stdin, flush=True)
        return float(plain.stdout.readline())
    finally:
        common.tell(study, "resume")


def measure():
    plain_seconds = []
    between_blocks = BlockRunner._between_blocks

    def with_a_plain_turn(runner):
        between_blocks(runner)
        plain_seconds.append(plain_turn(plain))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(common.MLP + TIMED)
        with subprocess.Popen([sys.executable, "-u", "-c", ON_DEMAND], **pipes) as plain:
            plain_turn(plain)  # to warm it up
            with mock.patch.object(BlockRunner, "_between_blocks", with_a_plain_turn):
                result = paceline.compare({"a": script, "b": script}, repeats=BLOCKS, home=folder, quiet=True)
        runs = result.timeline.query("arm == 'a'")["run"].unique()
        trial_seconds = [float((result.folder / "runs" / run / "stdout.txt").read_text()) for run in runs]
    return {"pairs": list(zip(plain_seconds, trial_seconds, strict=True))}


def table(results):
    plain, trial = zip(*(pair for result in results.values() for pair in result["pairs"]), strict=True)
    step_ms = 1000 * sum(plain) / len(plain)
    return [
        ["Step", "Speed in a trial, against plain Python", "Pairs"],
        [f"{step_ms:.1f} ms", ratio(speedup(plain, trial)), str(len(plain))],
    ]


BENCHMARK = Benchmark("distortion", {f"study {number + 1}": measure for number in range(STUDIES)}, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
