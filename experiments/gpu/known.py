"""A training that times itself by CUDA events, for `paceline gpu-check`: python known.py WIDTH READ_BACKS RESULT_FILE

With no read-backs, any synchronisation during the training is an error.
"""

import sys
import time
import warnings
from pathlib import Path

import torch
from torch import nn

warnings.filterwarnings("ignore", "Synchronization debug mode")
width, reads = int(sys.argv[1]), int(sys.argv[2])
model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)).cuda()
rows, optimizer = torch.randn(width, width).cuda(), torch.optim.SGD(model.parameters(), lr=0.01)
first, last = (torch.cuda.Event(enable_timing=True) if rows.is_cuda else None for _ in range(2))
steps, began = 0, time.perf_counter()
while steps < 60 or time.perf_counter() - began < 2:
    if steps == 20 and first:
        first.record()
        began = time.perf_counter()
        torch.cuda.set_sync_debug_mode("default" if reads else "error")
    loss = model(rows).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    shown = [loss.item() for _ in range(reads)]
    steps += 1
if first:
    torch.cuda.set_sync_debug_mode("default")
    last.record()
    last.synchronize()
    Path(sys.argv[3]).write_text(str(first.elapsed_time(last) / (steps - 20)))
