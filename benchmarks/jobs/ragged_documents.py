"""Tag the tokens of documents, each rank taking one document a step."""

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
lengths = [luck.choice([400, 400, 8000]) for _ in range(150)]
tokens = torch.randn(8000, 64)
for length in lengths:
    x = tokens[:length] + 0.1 * torch.rand(length, 64)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
