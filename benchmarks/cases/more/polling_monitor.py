"""A monitor in another thread looks for new losses without ever resting."""

import threading

import torch
from torch import nn

losses, shown = [], {}


def monitor():
    while True:
        shown["best"] = min(losses[-200:], default=None)


torch.manual_seed(0)
inputs, targets = torch.randn(256, 64), torch.randn(256, 1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
threading.Thread(target=monitor, daemon=True).start()

for step in range(80):
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
