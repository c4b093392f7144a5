"""Healthy: a small model, then a much larger one."""

import torch
from torch import nn

torch.manual_seed(0)
inputs, targets = torch.randn(256, 64), torch.randn(256, 1)
for width in (32, 512):
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(400):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
