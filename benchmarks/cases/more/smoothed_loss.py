"""Shows a smoothed loss, with a meter from another module."""

import torch
from meters import Meter
from torch import nn

torch.manual_seed(0)
inputs, targets = torch.randn(96, 32), torch.randn(96, 1)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters())
meter = Meter()

for step in range(1000):
    errors = (model(inputs) - targets).square().flatten()
    optimizer.zero_grad()
    errors.mean().backward()
    optimizer.step()
    meter.add(errors.tolist())
    shown = meter.median()
