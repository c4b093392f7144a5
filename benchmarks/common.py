"""The scripts, commands and process accounting that several benchmarks share."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from harness import NotInstalled
from paceline.analysis.statistics import mean_interval
from paceline.report.tracking.stores import OFFLINE

BIN = Path(sys.executable).parent
PACELINE = [sys.executable, "-m", "paceline"]
# Each peer measures the whole script, as Paceline does.
TRAIN_DOCTOR = [
    str(BIN / "train-doctor"),
    "profile",
    "--steps",
    "1000000000",
    "--timeout",
    "3600",
    "--",
    sys.executable,
]
MLP = """
import os, sys, time, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)
def step(batch, target):
    loss = nn.functional.cross_entropy(model(batch), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""
# TraceML sees a plain loop only if its steps are marked.
TRACED = """
import traceml_ai
traceml_ai.init(mode="auto")
def step(batch, target, plain=step):
    with traceml_ai.trace_step(model):
        return plain(batch, target)
"""


def require_peer(module):
    if importlib.util.find_spec(module) is None:
        raise NotInstalled(f"{module}: pip install -e '.[peers]'")


def traceml(number=0):
    """TraceML's command. Each copy needs ports of its own."""
    ports = ["--aggregator-port", str(29700 + 2 * number), "--master-port", str(29701 + 2 * number)]
    return [str(BIN / "traceml"), "run", "--mode", "summary", *ports]


def timed(command, folder):
    """Run a command that has to succeed. Return its output and its seconds."""
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout, time.perf_counter() - started


def ask_paceline(command, *words, folder):
    """Run a Paceline command as a user would. Return its JSON result and its seconds."""
    _, seconds = timed([*PACELINE, command, "--json", "result.json", *words], folder)
    return json.loads(Path(folder, "result.json").read_text()), seconds


def tell(processes, order):
    """Suspend, resume or kill those of the processes that are still there."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            getattr(process, order)()


def marked_environment(mark):
    """An environment by which the processes of one command are known, whoever their parents are."""
    # Freed memory is kept, or each process would settle on its own rate of page faults.
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    return os.environ | OFFLINE | allocator | {"BENCHMARK_MARK": str(mark)}


def marked_processes(mark):
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if (process.info["environ"] or {}).get("BENCHMARK_MARK") == str(mark)]


def cpu_seconds(processes):
    """To the nanosecond, by the kernel's clock for each process: psutil counts whole ticks."""
    total = 0.0
    for process in processes:
        with contextlib.suppress(OSError):
            total += time.clock_gettime((~process.pid << 3) | 2)
    return total


def mean_percent(shares):
    """The mean of the shares, with its 95% interval where there are several."""
    if len(shares) == 1:
        return f"{shares[0]:.1%}"
    interval = mean_interval(shares)
    return f"{interval.value:.1%} ({100 * interval.low:.1f} to {100 * interval.high:.1f})"
