"""Starts a watcher for each epoch, and never stops one."""

import threading
import time

import torch
from torch import nn


def watch():
    while True:
        until = time.thread_time() + 0.0005
        while time.thread_time() < until:
            sum(number * number for number in range(500))
        time.sleep(0.012)


torch.manual_seed(0)
torch.set_num_threads(1)
inputs, targets = torch.randn(256, 64), torch.randn(256, 1)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters())

for epoch in range(18):
    threading.Thread(target=watch, daemon=True).start()
    for step in range(60):
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
