"""Takes each sample from a NumPy file."""

import os
import tempfile

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        table = np.load(self.path)
        return torch.tensor(table[index])


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "rows.npy")
    np.save(path, np.random.default_rng(0).normal(size=(4000, 256)).astype("float32"))
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for rows in DataLoader(Rows(path), batch_size=32, shuffle=True):
            loss = nn.functional.mse_loss(model(rows), rows)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
