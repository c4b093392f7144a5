"""Starts to track the spectrum of a weight once training has settled."""

import torch
from torch import nn

torch.manual_seed(0)
inputs, targets = torch.randn(256, 192), torch.randn(256, 1)
model = nn.Sequential(nn.Linear(192, 256), nn.ReLU(), nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters())

for step in range(1200):
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step >= 950:
        spectrum = torch.linalg.svd(model[0].weight.detach())
