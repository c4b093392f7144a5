"""Learn from play, keeping a record of every move."""

import gc
import random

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
luck = random.Random(rank)
archive = [{"move": [number]} for number in range(40_000)]
for step in range(300):
    x = torch.randn(512, 64)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if luck.random() < 0.06:
        gc.collect()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
