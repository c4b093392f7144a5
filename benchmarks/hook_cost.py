"""What `paceline run` costs a training, part by part, to a few hundredths of a percent.

    python benchmarks/hook_cost.py [--step-ms 1 10] [--seconds 900] [--alternate 90]

A one-thread training runs under `paceline run`. Over its early and its later seconds, the share of its steps in detail
is counted, and so is the CPU time of all else: the probe's chores and its thread, the watcher, and MLflow's writer.
That time is charged in full, as if it had no core to spare. Then the same process takes turns between no probe, a
resting probe, and one step in detail with its switching, which gives the cost of a stamp and of detail.
A longer step is the 1 ms one after further matrix products. Those are left out of the turns' timing, as mere noise.
"""

import itertools
import random
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import psutil

import common
from paceline.analysis.statistics import mean_interval
from paceline.probe import start

clock = time.perf_counter
START_UP_SECONDS = 15  # MLflow's start-up is over before the first step
# From the last of these on, all goes at its settled rate; up to 900 s that is one whole period of MLflow's updates.
EDGES = (15, 120, 300)


def sized(step, step_ms):
    import torch

    rows = 256
    for _ in range(6):
        data, times = (torch.randn(rows, 64), torch.randint(10, (rows,))), []
        for _ in range(15):
            started = clock()
            step(*data)
            times.append(clock() - started)
        rows = max(1, round(rows * step_ms / 1000 / np.median(times)))
    return lambda: step(*data)


def further_work(ms):
    import torch

    left, right = torch.randn(4096, 512), torch.randn(512, 16)  # enough to empty a core's caches
    each = np.median(timeit.repeat(lambda: left @ right, number=1, repeat=30))
    return lambda: [left @ right for _ in range(round(ms / 1000 / each))]


def left_alone(step, until):
    """The share of steps in detail, and shares of the time for the chores, the thread and the other processes."""
    tracker, helpers, chores = start.probe.tracker, common.beside(psutil.Process()), [0.0]

    def timed_chores(plain=tracker.on_step):
        started = time.thread_time()
        plain()
        chores[0] += time.thread_time() - started

    def used():
        return np.array([chores[0], time.process_time() - time.thread_time(), common.cpu_seconds(helpers)])

    tracker.on_step, plain = timed_chores, tracker.on_step
    before, began, steps, detailed = used(), clock(), 0, 0
    while clock() < until:
        steps, detailed = steps + 1, detailed + (not tracker.resting)
        step()
    tracker.on_step = plain
    return detailed / steps, (used() - before) / (clock() - began)


def alternating(step, more, seconds, warm_up):
    """The plain step's time, and what a stamp and a step in detail add to it, as shares."""
    import torch
    from torch.optim import optimizer

    tracker, rests, module = start.probe.tracker, start.probe.sampler.rests, torch.nn.Module
    tables = optimizer._global_optimizer_pre_hooks, optimizer._global_optimizer_post_hooks
    tracker.wake()
    tracker.due, tracker.after_step = np.inf, lambda: rests._begin(10**9, np.inf, np.inf)
    step()
    hooks, call = [dict(table) for table in tables], module.__call__

    def timed(way):
        module.__call__ = call.__wrapped__ if way == "none" else call
        for table, own in zip(tables, hooks, strict=True):
            table.clear()
            table.update({} if way == "none" else own)
        for _ in range(warm_up):  # Python specialises the changed code anew
            step()
        began = clock()
        more()
        started = clock()
        if way == "detail":
            rests._end_after_step()
        step()
        return clock() - started, started - began

    times, until = {way: [] for way in ("none", "stamp", "detail")}, clock() + seconds
    while clock() < until:
        for way in random.sample(list(times), len(times)):
            times[way].append(timed(way))
    plain = np.array(times.pop("none"))
    whole, extras = np.median(plain.sum(axis=1)), (np.array(one)[:, 0] - plain[:, 0] for one in times.values())
    return whole, *([np.median(part) / whole for part in np.array_split(one, 20)] for one in extras)


def measure(step_ms, seconds, alternate):
    names = {}
    exec(common.MLP, names)
    names["torch"].set_num_threads(1)
    time.sleep(START_UP_SECONDS)
    step, more, began = sized(names["step"], 1), further_work(step_ms - 1), clock()

    def whole():
        more()
        step()

    left_alone(whole, began + EDGES[0])
    step = sized(names["step"], 1)  # again, since the first sizing had the cost of detail in it
    edges = [*(one for one in EDGES if one < seconds), seconds]
    spans = {(first, last): left_alone(whole, began + last) for first, last in itertools.pairwise(edges)}
    plain, stamp, detail = alternating(step, more, alternate, 3 if step_ms < 5 else 1)
    lines = [f"A step of {1000 * plain:.2f} ms"]
    for name, costs in (("stamped", stamp), ("in detail", detail)):
        lines.append(f"  {name}: {1e6 * plain * np.mean(costs):+.0f} us, {common.percent(mean_interval(costs))}")
    for (first, last), (detailed, shares) in spans.items():
        whole = mean_interval((1 - detailed) * np.array(stamp) + detailed * np.array(detail) + shares.sum())
        parts = f"{detailed:.2%} of steps in detail; chores {{:.3%}}, thread {{:.3%}}, other processes {{:.3%}}"
        lines.append(f"  seconds {first:g} to {last:g}: in all {common.percent(whole)}; {parts.format(*shares)}")
    print("\n".join(lines), flush=True)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--step-ms", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--alternate", type=float, default=90, help="seconds")
    options = parser.parse_args()
    if start.armed:
        return measure(options.step_ms[0], options.seconds, options.alternate)
    for step_ms in options.step_ms:
        with tempfile.TemporaryDirectory() as home:
            command = [*common.PACELINE, "run", __file__, *sys.argv[1:], "--step-ms", str(step_ms)]
            done = subprocess.run(command, cwd=home, env=common.environment(home), stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(done.stderr)


if __name__ == "__main__":
    main()
