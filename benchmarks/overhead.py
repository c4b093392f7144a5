"""What `paceline run` and its peers cost a step, all included, against plain `python`.

    python benchmarks/overhead.py [--pairs 12] [--peer-pairs 4]

The machine's noise is larger than the effect, so a tool and plain Python are two live processes on one core, which
take turns step by step. The figure is how much more CPU time the tool's training thread needs for the same steps,
plus the share of a core that its other threads and processes use. Processes differ too (memory layout), so the interval
is over several pairs of them. One-off start-up work is over before timing. hook_cost.py has a narrower interval.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import common
from paceline.analysis.statistics import mean_interval

# The plain one leads: with each turn it says how many rows to take, and whether to note the CPU time so far.
LOOP = """
import contextlib, json, struct
torch.set_num_threads(1)
inputs, labels = torch.randn(65536, 64), torch.randint(10, (65536,))
leads, folder, core, plan = json.loads(os.environ["TURNS"])
os.sched_setaffinity(0, [core])
open("ready", "w").close()
given, taken = (os.open(f"{folder}/{name}", os.O_RDWR) for name in (("go", "back") if leads else ("back", "go")))
def turn(rows, note):
    if note:
        with open("notes", "a") as notes:
            print(time.perf_counter(), time.thread_time(), time.process_time(), count, os.getpid(), file=notes)
    if rows:
        step(inputs[:rows], labels[:rows])
count, stack = 0, contextlib.ExitStack()
if leads:
    os.read(taken, 1)
    for rows, seconds in [*plan, (0, 0)]:
        until, note = time.perf_counter() + seconds, True
        while note or time.perf_counter() < until:
            turn(rows, note)
            os.write(given, struct.pack("i?", rows, note))
            os.read(taken, 1)
            count, note = count + 1, False
else:
    while True:
        if count % 200 == 0:
            stack.close()
            stack.enter_context(around())
        turn(*struct.unpack("i?", os.read(taken, 5)))
        os.write(given, b".")
        count += 1
"""
PLAIN = "from contextlib import nullcontext as around\n"
LOGGED = """
import mlflow
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.log_metric("loss", 0)
def step(batch, target, plain=step):
    mlflow.log_metric("loss", plain(batch, target).item())
"""
# The command, what is added to the script, the module that it needs, and the seconds that it takes to settle.
TOOLS = {
    "paceline run": (lambda _: [*common.PACELINE, "run"], PLAIN, "paceline", 33),
    "train-doctor": (lambda _: common.TRAIN_DOCTOR, PLAIN, "train_doctor", 3),
    "TraceML": (common.traceml, PLAIN + common.TRACED, "traceml_ai", 3),
    "torch.profiler": (lambda _: [sys.executable], "from torch.profiler import profile as around\n", "torch", 3),
    "mlflow.log_metric": (lambda _: [sys.executable], PLAIN + LOGGED, "mlflow", 1),
}
TIMED_SECONDS = 6


def start(command, source, folder, turns, stack):
    folder.mkdir()
    (folder / "loop.py").write_text(common.MLP + source + LOOP)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        [*command, "loop.py"], cwd=folder, env=common.environment(folder) | {"TURNS": turns}, **quiet
    )
    stack.callback(process.wait)
    stack.callback(lambda: common.tell(common.marked(str(folder)), "kill"))
    return process


def one_pair(tool, core, sizes):
    """For each size: the plain step's seconds, and the tool's cost as a share of that."""
    command, source, _, settling = TOOLS[tool]
    plan = [[rows, seconds] for at, rows in enumerate(sizes) for seconds in (1 if at else settling, TIMED_SECONDS)]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        plain, own = Path(scratch, "plain"), Path(scratch, "tool")
        for name in ("go", "back"):
            os.mkfifo(Path(scratch, name))
        start([sys.executable], PLAIN, plain, json.dumps([True, scratch, core, plan]), stack)
        process = start(command(core), source, own, json.dumps([False, scratch, core, []]), stack)
        used, family = -1, []
        while not ((plain / "ready").exists() and (own / "ready").exists()) or used < common.cpu_seconds(family) - 0.3:
            used = common.cpu_seconds(family := common.marked(str(own)))
            time.sleep(1)
        Path(scratch, "back").write_text(".")
        helpers = []
        while len(helpers) <= len(plan):
            if process.poll() is not None:
                sys.exit(f"{tool} has failed")
            notes = (own / "notes").read_text().splitlines() if (own / "notes").exists() else []
            if len(notes) > len(helpers):
                helpers.append(common.cpu_seconds(one for one in family if one.pid != int(notes[-1].split()[-1])))
            time.sleep(0.05)
        before, after = (np.diff(np.loadtxt(one / "notes"), axis=0)[1::2].T for one in (plain, own))
    beside = (after[2] - after[1] + np.diff(helpers)[1::2]) / after[0]
    return before[1] / before[3], after[1] / before[1] - 1 + beside


def rows_for(step_ms):
    names, rows = {}, 256
    exec(common.MLP, names)
    (torch := names["torch"]).set_num_threads(1)
    for _ in range(6):
        data = torch.randn(rows, 64), torch.randint(10, (rows,))
        seconds = np.median(timeit.repeat(lambda data=data: names["step"](*data), number=1, repeat=15))
        rows = int(np.clip(rows * step_ms / 1000 / seconds, 1, 65536))
    return rows


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--step-ms", type=float, nargs="+", default=[10.0, 1.0])
    parser.add_argument("--pairs", type=int, default=12, help="of processes")
    parser.add_argument("--peer-pairs", type=int, default=4)
    options = parser.parse_args()
    sizes, cores = [rows_for(ms) for ms in sorted(options.step_ms, reverse=True)], psutil.Process().cpu_affinity()[:4]
    for tool, (_, _, module, _) in TOOLS.items():
        pairs, found = options.pairs if module == "paceline" else options.peer_pairs, []
        while len(found) < pairs and common.installed(module):
            with ThreadPoolExecutor() as pool:
                found += pool.map(lambda core, tool=tool: one_pair(tool, core, sizes), cores[: pairs - len(found)])
        for plain, costs in np.transpose(found, (2, 1, 0)) if found else ():
            print(f"{tool:18}{1000 * plain.mean():5.2f} ms step: {common.percent(mean_interval(costs))}", flush=True)


if __name__ == "__main__":
    main()
