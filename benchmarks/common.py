"""What the benchmarks share."""

import argparse
import contextlib
import importlib.util
import os
import sys
import time
from pathlib import Path

import psutil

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


def parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def installed(module):
    if importlib.util.find_spec(module) is None:
        print(f"{module} is not installed, so it is not measured: pip install -e '.[peers]'", flush=True)
        return False
    return True


def traceml(number=0):
    """Each copy needs ports of its own."""
    ports = ["--aggregator-port", str(29700 + 2 * number), "--master-port", str(29701 + 2 * number)]
    return [str(BIN / "traceml"), "run", "--mode", "summary", *ports]


def tell(processes, order):
    """Suspend, resume or kill those that are still there."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            getattr(process, order)()


def environment(mark):
    """By its mark, the processes of one command are known, whoever their parents are."""
    # Freed memory is kept, or each process would settle on its own rate of page faults.
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    return os.environ | OFFLINE | allocator | {"BENCHMARK_MARK": str(mark)}


def marked(mark):
    return [
        one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get("BENCHMARK_MARK") == mark
    ]


def beside(process):
    return [one for one in marked(process.environ()["BENCHMARK_MARK"]) if one != process]


def cpu_seconds(processes):
    """To the nanosecond, by the kernel's clock for each: psutil's counts whole ticks."""
    total = 0.0
    for process in processes:
        with contextlib.suppress(OSError):
            total += time.clock_gettime((~process.pid << 3) | 2)
    return total


def percent(interval):
    return f"{interval.value:+.2%} (95%: {interval.low:+.2%} to {interval.high:+.2%})"
