"""Distributed jobs for the tests: real ones over gloo, and made-up recordings of any size."""

import json
from pathlib import Path

import numpy as np

from paceline.probe.stream import UPDATE
from paceline.storage.recording.recording import Recording
from paceline.storage.recording.steps import ROW_TYPE, WAIT_TYPE
from support import PRELUDE, write_info

TORCHRUN = ["torchrun", "--nproc-per-node", "2"]
JOINED = f"""\
import os, sys, time
import torch.distributed as dist
{PRELUDE}dist.init_process_group("gloo")
rank = dist.get_rank()
model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
"""


def made_job(folder, work, exchange=0.002, sizes=None, nodes=None):
    """Write a job's recording. `work` has each rank's own seconds in each step, and `sizes` its input's elements.

    All ranks then stay in one exchange until the last has come.
    """
    folder = Path(folder)
    step_seconds = work.max(axis=0) + exchange
    for rank, own_seconds in enumerate(work):
        node = folder / f"node-{rank}" if nodes and rank else folder
        process = node / f"process-{rank + 1}-0"
        process.mkdir(parents=True)
        write_info(node, seconds=float(step_seconds.sum()), machine={"host": nodes[rank] if nodes else None})
        _write_steps(process, rank, own_seconds, step_seconds, 256 if sizes is None else sizes[rank])
        _write_events(process, rank, len(work))
    return Recording(folder)


def _write_steps(process, rank, own_seconds, step_seconds, elements):
    stay_seconds = step_seconds - own_seconds
    rows = np.zeros(len(step_seconds), ROW_TYPE)
    columns = {
        "kind": UPDATE,
        "source": 1,
        "samples": 32,
        "loader": 1,
        "loss": 1.0,
        "forward": own_seconds,
        "backward": stay_seconds,
        "elements": elements,
        "end": 1000 * rank + 1 + np.cumsum(step_seconds),  # no two clocks agree
    }
    for name, values in columns.items():
        rows[name] = values
    rows.tofile(process / "rows.bin")

    waits = np.zeros(len(step_seconds), WAIT_TYPE)
    waits["time"] = rows["end"] - stay_seconds
    waits["seconds"] = stay_seconds
    waits.tofile(process / "waits.bin")


def _write_events(process, rank, ranks):
    exchange = {"number": 0, "operation": "gradients", "lines": [], "call": None, "between_steps": False}
    events = [{"kind": "process", "rank": rank, "ranks": ranks}, {"kind": "collective", **exchange}]
    (process / "events.jsonl").write_text("".join(json.dumps(event | {"time": 0}) + "\n" for event in events))
