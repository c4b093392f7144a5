"""Healthy: a loader, accumulation, and one collection and checkpoint in each epoch."""

import gc
import io

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(4096, 3, 24, 24), torch.randint(10, (4096,)))
model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
)
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(3):
    for number, (images, labels) in enumerate(DataLoader(data, batch_size=32, shuffle=True)):
        nn.functional.cross_entropy(model(images), labels).backward()
        if number % 2:
            optimizer.step()
            optimizer.zero_grad()
    torch.save(model.state_dict(), io.BytesIO())
    gc.collect()
