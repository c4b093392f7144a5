"""Log the mean of each class over all ranks, now and then."""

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
for step in range(300):
    x = torch.randn(256, 64)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    means = [one.clone() for one in x.mean(dim=0)[:24]]
    for mean in means:
        dist.all_reduce(mean)
    if rank == 0 and step % 100 == 0:
        print(step, [round(mean.item() / world, 3) for mean in means])
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
