"""A job on NCCL whose second rank, if it has one, is late. For `paceline gpu-check`, under torchrun."""

import time

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
model, rows = nn.Linear(256, 256).cuda(), torch.randn(256, 256).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _step in range(80):
    if dist.get_rank() == 1:
        time.sleep(0.02)
    optimizer.zero_grad()
    model(rows).square().mean().backward()
    for weight in model.parameters():
        dist.all_reduce(weight.grad)
    optimizer.step()
dist.destroy_process_group()
