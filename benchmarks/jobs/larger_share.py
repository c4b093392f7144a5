"""Train with a batch size that was meant to follow the memory of each card."""

import itertools

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 8)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)
points = torch.randn(40_960, 64)
size = 256 if rank == 0 else 8192
loader = DataLoader(range(len(points)), batch_size=size, collate_fn=lambda rows: points[rows[0] : rows[-1] + 1])
batches = (batch for _ in itertools.count() for batch in loader)
for step in range(100):
    x = next(batches)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
