"""Does time grow linearly, and memory stay bounded, with the steps of a run, the runs of a study and the ranks?"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import common
from harness import Benchmark

TINY = """
import torch
weight = torch.ones(1, requires_grad=True)
for _ in range(20):
    weight.square().sum().backward()
"""
LONG = "import sys, paceline\nfor _ in range(int(sys.argv[1])):\n    paceline.step(samples=32, loss=1.0)\n"
STEPS_OF_A_RANK = 10_000


def timed_with_memory(command, folder):
    started, peak_mb = time.perf_counter(), 0.0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        if "VmHWM:" in status:  # a process that has ended has none
            peak_mb = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return {"seconds": time.perf_counter() - started, "peak_mb": peak_mb}


def analyse_steps(count):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.py").write_text(LONG)
        common.timed([*common.PACELINE, "run", "long.py", str(count)], folder)
        return timed_with_memory([sys.executable, "-c", "import paceline; paceline.load()"], folder)


def study_of_runs(count):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tiny.py").write_text(TINY)
        options = ["--times", str(count - 1), "--repeats", "1"]
        return timed_with_memory([*common.PACELINE, "retrain", *options, "tiny.py"], folder)


def analyse_ranks(count):
    """The recordings are made up, with one rank a third slower. The analysis has to name it."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from made_jobs import made_job
    from paceline.storage.study import Options
    from support import made_study

    work = np.random.default_rng(0).lognormal(np.log(0.1), 0.03, (count, STEPS_OF_A_RANK))
    slow_rank = count * 2 // 3
    work[slow_rank] *= 4 / 3
    with tempfile.TemporaryDirectory() as folder:
        made_job(made_study(folder, "run", Options()).folder / "runs" / "0001", work)
        code = f"import paceline; assert paceline.load(home='.').straggler == {slow_rank}"
        return timed_with_memory([sys.executable, "-c", code], folder)


def table(results):
    rows = [[name, f"{result['seconds']:.0f} s", f"{result['peak_mb']:.0f} MB"] for name, result in results.items()]
    return [["", "Time", "Peak memory"], *rows]


PIECES = {
    "Analyse 1 million steps": partial(analyse_steps, 10**6),
    "Analyse 10 million steps": partial(analyse_steps, 10**7),
    "Analyse 1,024 ranks": partial(analyse_ranks, 1024),
    "A study of 50 runs": partial(study_of_runs, 50),
    "A study of 500 runs": partial(study_of_runs, 500),
}
BENCHMARK = Benchmark("scale", PIECES, table)

if __name__ == "__main__":
    BENCHMARK.main(__doc__)
