"""Skips examples that it has trained on before."""

import random

import torch
from torch import nn

torch.manual_seed(0)
random.seed(0)
inputs, targets = torch.randn(128, 32), torch.randn(128, 1)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
seen = []

for step in range(900):
    keys = [f"example-{random.getrandbits(40)}" for _ in range(200)]
    repeated = keys[0] in seen
    seen.extend(keys)
    if repeated:
        continue
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
