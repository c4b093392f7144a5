"""A sharded model. The last rank watches the spectrum of the inputs."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 8))
fully_shard(model, mesh=init_device_mesh("cpu", (world,)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
torch.manual_seed(1 + rank)
for step in range(100):
    x = torch.randn(1024, 64)
    loss = nn.functional.cross_entropy(model(x), x[:, :8].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == world - 1:
        spectrum = torch.linalg.eigvalsh(x[:640] @ x[:640].T)
if rank == 0:
    print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
