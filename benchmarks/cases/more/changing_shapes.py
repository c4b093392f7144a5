"""A model compiled for fixed shapes, given batches of many lengths."""

import torch
from torch import nn

torch.manual_seed(0)
torch._dynamo.config.recompile_limit = 64
net = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 1))
model = torch.compile(net, backend="aot_eager", dynamic=False)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)

for step in range(300):
    length = 20 + step // 10
    loss = model(torch.randn(8, length, 32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
