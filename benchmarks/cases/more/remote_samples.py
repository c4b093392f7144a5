"""Each sample takes a moment to arrive, as from a network drive."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Remote(Dataset):
    def __len__(self):
        return 2400

    def __getitem__(self, index):
        time.sleep(0.001)
        return torch.full((32,), index / 2400)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 32))
optimizer = torch.optim.Adam(model.parameters())
for rows in DataLoader(Remote(), batch_size=16, shuffle=True):
    loss = nn.functional.mse_loss(model(rows), rows)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
