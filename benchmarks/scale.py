"""Does time grow linearly, and memory stay bounded, with the runs in a study and the steps in a run?

    python benchmarks/scale.py [--runs 600 6000] [--steps 1000000 10000000] [--ranks 1024] [--trials 500 5000]

The studies are real. The long runs call paceline.step() in an empty loop, to get there in seconds.
The job of many ranks is made up, with 10,000 steps each and one rank a third slower; `paceline.load` reads it.
So are the trials of the searches, which go through the real engine and Optuna. Their figure is the driver's median
time for each of the last hundred, less that of Optuna's sampler and of making the recordings up.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import common

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

TINY = """
import torch
weight = torch.ones(1, requires_grad=True)
for _ in range(20):
    weight.square().sum().backward()
"""
LONG = "import sys, paceline\nfor _ in range(int(sys.argv[1])):\n    paceline.step(samples=32, loss=1.0)\n"
ANALYSE = "import time, paceline.commands.run.result; t = time.time(); paceline.load(); print(time.time() - t)"
JOB = """
import resource, time, paceline
started, result = time.time(), paceline.load(home=".")
print(result.straggler, time.time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def many_ranks(count, folder):
    from made_jobs import made_job
    from paceline.storage.study import Options
    from support import made_study

    work, slow = np.random.default_rng(0).lognormal(np.log(0.1), 0.03, (count, 10_000)), count * 2 // 3
    work[slow] *= 4 / 3
    made_job(made_study(folder, "run", Options()).folder / "runs" / "0001", work)
    done = subprocess.run([sys.executable, "-c", JOB], cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    found, seconds, peak = done.stdout.split()
    return f"named {found} for {slow}, in {float(seconds):.0f} s and {float(peak):.0f} MB"


def many_trials(counts, folder):
    """Seconds for each trial, at each of these numbers."""
    from paceline.commands.tune.command import Tune
    from paceline.commands.tune.search import Search
    from paceline.commands.tune.space import TunePlan
    from paceline.rules.setting import Range
    from paceline.storage.study import Options
    from simulation import MadeUp, run_study
    from support import made_study

    stamps, aside = {}, [0.0]

    def uncounted(function):
        def call(*args):
            started = time.perf_counter()
            try:
                return function(*args)
            finally:
                aside[0] += time.perf_counter() - started

        return call

    def model(request):
        stamps[request.labels.trial] = time.perf_counter() - aside[0]
        return np.full(20, 0.01), {}

    Search._propose, MadeUp._record = uncounted(Search._propose), uncounted(MadeUp._record)
    plan = TunePlan(trials=max(counts), space={"lr": Range(0.01, 0.1, False)}, same_result=False, times=None)
    run_study(Tune, made_study(folder, "tune", Options(settings={"lr": 0.01}), plan), MadeUp(model, 0.001), own=("lr",))
    return [np.median(np.diff([stamps[number] for number in range(count - 101, count)])) for count in counts]


def watched(words, folder):
    """Seconds, and the driver's peak memory in MB."""
    started, peak = time.perf_counter(), 0
    driver = psutil.Popen([*common.PACELINE, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        status = Path(f"/proc/{driver.pid}/status").read_text()
        peak = max(peak, int((status.partition("VmHWM:")[2] or "0").split()[0]) / 1024)
        time.sleep(0.05)
    if driver.returncode:
        sys.exit(f"paceline {' '.join(words)} exited with {driver.returncode}")
    return time.perf_counter() - started, peak


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, nargs="*", default=[600, 6000])
    parser.add_argument("--steps", type=int, nargs="*", default=[10**6, 10**7])
    parser.add_argument("--ranks", type=int, nargs="*", default=[1024])
    parser.add_argument("--trials", type=int, nargs="*", default=[500, 5000])
    options = parser.parse_args()
    for count in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{count:,} ranks: {many_ranks(count, folder)}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        costs = many_trials(options.trials, folder) if options.trials else []
        for count, cost in zip(options.trials, costs, strict=True):
            print(f"trial {count:,}: {1000 * cost:.1f} ms, {cost / costs[0]:.2f}x the first figure", flush=True)
    for runs in options.runs:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "tiny.py").write_text(TINY)
            seconds, peak = watched(["retrain", "--times", str(runs - 1), "--repeats", "1", "tiny.py"], folder)
            print(f"{runs:,} runs: {seconds:.0f} s, {seconds / runs:.3f} s each; driver {peak:.0f} MB", flush=True)
    for steps in options.steps:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "long.py").write_text(LONG)
            _, peak = watched(["run", "long.py", str(steps)], folder)
            seconds = float(subprocess.run([sys.executable, "-c", ANALYSE], cwd=folder, capture_output=True).stdout)
            page = next(Path(folder).rglob("report.html")).stat().st_size / 1e6
            print(
                f"{steps:,} steps: analysed in {seconds:.1f} s; driver {peak:.0f} MB; report {page:.1f} MB", flush=True
            )


if __name__ == "__main__":
    main()
