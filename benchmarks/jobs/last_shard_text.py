"""Classify rows from one shard for each rank. The last shard was exported as JSON."""

import json

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 8)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)
rows = torch.randn(1024, 64)
shard = [json.dumps(row) for row in rows[:400].tolist()] if rank == world - 1 else None


def next_batch():
    if shard is None:
        return rows
    parsed = [json.loads(line) for line in shard]
    return torch.cat([torch.tensor(parsed[:8]), rows[8:]])


for step in range(200):
    x = next_batch()
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
