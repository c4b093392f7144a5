"""A wide model, trained with eight small batches for each update."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(nn.Sequential(nn.Linear(64, 768), nn.ReLU(), nn.Linear(768, 768), nn.ReLU(), nn.Linear(768, 8)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(1 + rank)
PASSES = 8
for index in range(480):
    x = torch.randn(8, 64)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    (loss / PASSES).backward()
    if (index + 1) % PASSES == 0:
        optimizer.step()
        optimizer.zero_grad()
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
