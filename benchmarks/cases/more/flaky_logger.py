"""Sends metrics to a service that sometimes takes its time."""

import random
import time

import torch
from torch import nn


class Client:
    def __init__(self):
        self.luck = random.Random(1)

    def send(self, value):
        if self.luck.random() < 0.015:
            time.sleep(0.12)


torch.manual_seed(0)
inputs, targets = torch.randn(256, 64), torch.randn(256, 1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters())
client = Client()

for step in range(1000):
    loss = nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    client.send(loss.item())
