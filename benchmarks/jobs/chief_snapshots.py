"""Classify embeddings; the first rank keeps a snapshot to resume from."""

import os
import tempfile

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
bank = torch.randn(30_000, 64)
path = os.path.join(tempfile.mkdtemp(), "snapshot.pt")
for step in range(200):
    x = bank[torch.randint(len(bank), (1024,))]
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0:
        torch.save({"model": model.state_dict(), "bank": bank, "step": step}, path)
    dist.barrier()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
