"""How long Paceline and its peers keep a user waiting, before a short script trains and after it has ended."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
from harness import Benchmark

SCRIPT = """
batch, target = torch.randn(256, 64), torch.randint(10, (256,))
began = time.time()
for _ in range(500):
    step(batch, target)
open(os.environ["TIMES"], "w").write(f"{began} {time.time()}")
"""
# Each tool's command, what it needs in the script, and a word of its verdict.
TOOLS = {
    "python": ([sys.executable], "", None),
    "paceline run": ([*common.PACELINE, "run"], "", "train.py "),
    "train-doctor": (common.TRAIN_DOCTOR, "", "step time"),
    "TraceML": (common.traceml(), common.TRACED, "Verdict"),
}
ROUNDS = 5


def waits(command, source, verdict_word, folder):
    """Seconds until the training begins, from its end to the verdict, and from its end to the exit."""
    Path(folder, "train.py").write_text(common.MLP + source + SCRIPT)
    times_file = Path(folder, "times")
    environment = os.environ | {"TIMES": str(times_file), "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started, verdict_at = time.time(), None
    with subprocess.Popen([*command, "train.py"], cwd=folder, env=environment, **pipes) as process:
        for line in process.stdout:
            if verdict_at is None and verdict_word and verdict_word in line:
                verdict_at = time.time()
    began, ended = map(float, times_file.read_text().split())
    verdict = None if verdict_at is None else verdict_at - ended
    return {"start": began - started, "verdict": verdict, "exit": time.time() - ended}


def measure_round():
    common.require_peer("train_doctor")
    common.require_peer("traceml_ai")
    with tempfile.TemporaryDirectory() as folder:
        return {name: waits(*tool, folder) for name, tool in TOOLS.items()}


def median_seconds(values):
    values = [value for value in values if value is not None]
    return f"{statistics.median(values):.2f} s" if values else ""


def table(results):
    rounds = results.values()
    rows = [["", "Training starts later by", "From the last step to the verdict", "To the exit"]]
    for name in TOOLS:
        later = median_seconds(figures[name]["start"] - figures["python"]["start"] for figures in rounds)
        after = [median_seconds(figures[name][moment] for figures in rounds) for moment in ("verdict", "exit")]
        rows.append([name, "" if name == "python" else later, *after])
    return rows


BENCHMARK = Benchmark("waiting", {f"round {number + 1}": measure_round for number in range(ROUNDS)}, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
