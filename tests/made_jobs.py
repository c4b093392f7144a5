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
    """`work` has each rank's own seconds in each step. All then stay in one exchange until the last has come."""
    folder, seconds = Path(folder), work.max(axis=0) + exchange
    for rank, own in enumerate(work):
        rows, waits = np.zeros(len(own), ROW_TYPE), np.zeros(len(own), WAIT_TYPE)
        rows["kind"], rows["source"], rows["samples"], rows["loader"], rows["loss"] = UPDATE, 1, 32, 1, 1.0
        rows["forward"], rows["backward"], rows["elements"] = own, seconds - own, 256 if sizes is None else sizes[rank]
        rows["end"] = 1000 * rank + 1 + np.cumsum(seconds)  # no two clocks agree
        waits["time"], waits["seconds"] = rows["end"] - (seconds - own), seconds - own
        node = folder / f"node-{rank}" if nodes and rank else folder
        (process := node / f"process-{rank + 1}-0").mkdir(parents=True)
        write_info(node, seconds=float(seconds.sum()), machine={"host": nodes and nodes[rank]})
        rows.tofile(process / "rows.bin")
        waits.tofile(process / "waits.bin")
        events = [
            {"kind": "process", "rank": rank, "ranks": len(work)},
            {
                "kind": "collective",
                "number": 0,
                "operation": "gradients",
                "lines": [],
                "call": None,
                "between_steps": False,
            },
        ]
        (process / "events.jsonl").write_text("".join(json.dumps(one | {"time": 0}) + "\n" for one in events))
    return Recording(folder)
