"""A dataset that keeps count of what it has served, in a loader worker."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Audited(Dataset):
    def __init__(self):
        self.rows, self.served = torch.randn(16_000, 16), []

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.served.append(index)
        distinct = len(set(self.served))
        return self.rows[index], distinct


torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 16))
optimizer = torch.optim.Adam(model.parameters())
for rows, _ in DataLoader(Audited(), batch_size=48, shuffle=True, num_workers=1):
    loss = nn.functional.mse_loss(model(rows), rows)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
