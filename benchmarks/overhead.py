"""What `paceline run` costs a step, all included, against plain `python`.

    python benchmarks/overhead.py

The machine's noise is larger than the effect, so the two run side by side as two live processes
that take turns: each does a short burst of steps while the other waits. The probe's thread, the
hardware sampler and the MLflow writer only count if they spare the plain process, so Paceline's
whole process tree is stopped during the plain bursts. Processes differ too (memory layout), so the
interval is over several pairs of them.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from paceline.analysis.statistics import mean_interval

LOOP = """
import sys, time, torch
from torch import nn
torch.set_num_threads(int(sys.argv[1]))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)
inputs, labels = torch.randn(65536, 64), torch.randint(10, (65536,))
for line in sys.stdin:
    rows, steps = map(int, line.split())
    batch, target = inputs[:rows], labels[:rows]
    started = time.perf_counter()
    for _ in range(steps):
        loss = nn.functional.cross_entropy(model(batch), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print((time.perf_counter() - started) / steps, flush=True)
"""
BURST_SECONDS = 0.1


class Contender:
    def __init__(self, command, folder):
        # Freed memory is kept, or each process would settle on its own rate of page faults.
        allocator = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
        self.process = psutil.Popen(
            command,
            cwd=folder,
            env=os.environ | allocator,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def burst(self, rows, steps):
        print(rows, steps, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def freeze(self):
        # What Paceline has paused itself stays paused.
        family = [self.process, *self.process.children(recursive=True)]
        self.frozen = [member for member in family if member.status() != psutil.STATUS_STOPPED]
        for member in self.frozen:
            member.suspend()

    def timed_burst(self, rows, steps):
        for member in reversed(self.frozen):
            member.resume()
        time.sleep(0.002)
        seconds = self.burst(rows, steps)
        self.freeze()
        return seconds

    def close(self):
        for member in [*self.process.children(recursive=True), self.process]:
            with contextlib.suppress(psutil.Error):
                member.kill()
        self.process.wait()


def rows_for(plain, step_ms):
    rows = 256
    for _ in range(6):
        rows = int(np.clip(rows * step_ms / 1000 / min(plain.burst(rows, 20) for _ in range(3)), 1, 65536))
    return rows


def measure(threads, step_ms, bursts):
    """The plain step's seconds, and the cost as a share of them, for one pair of processes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "loop.py").write_text(LOOP)
        pair, rows = [], None
        for prefix in ([sys.executable], [sys.executable, "-m", "paceline", "run"]):
            contender = stack.enter_context(contextlib.closing(Contender([*prefix, "loop.py", str(threads)], folder)))
            contender.burst(256, 20)
            rows = rows or rows_for(contender, step_ms)
            contender.freeze()
            pair.append(contender)
        steps = max(5, round(1000 * BURST_SECONDS / step_ms))
        times = np.zeros((bursts, 2))
        for burst in range(bursts):
            for side in (0, 1) if burst % 2 else (1, 0):
                times[burst, side] = pair[side].timed_burst(rows, steps)
        return times[:, 0].mean(), times[:, 1].sum() / times[:, 0].sum() - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--step-ms", type=float, nargs="+", default=[1.0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, psutil.cpu_count(logical=False)])
    parser.add_argument("--pairs", type=int, default=6, help="of processes")
    parser.add_argument("--bursts", type=int, default=80, help="for each process")
    options = parser.parse_args()
    for step_ms in options.step_ms:
        for threads in options.threads:
            seconds, shares = np.array([measure(threads, step_ms, options.bursts) for _ in range(options.pairs)]).T
            cost = mean_interval(shares)
            print(
                f"{1000 * seconds.mean():.2f} ms step, {threads} thread(s): "
                f"{1e6 * cost.value * seconds.mean():+.0f} us, {cost.value:+.1%} "
                f"(95%: {cost.low:+.1%} to {cost.high:+.1%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
