"""Clamps gradients with a hook on each weight."""

import torch
from torch import nn


def clamp_gradients(model):
    for weight in model.parameters():
        weight.register_hook(lambda gradient: gradient.clamp(-1, 1))


torch.manual_seed(0)
inputs, targets = torch.randn(128, 32), torch.randn(128, 1)
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for epoch in range(150):
    clamp_gradients(model)
    for step in range(8):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
