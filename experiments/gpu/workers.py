"""A DataLoader that forks its workers anew in each epoch, after CUDA has started. For `paceline gpu-check`."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

rows = TensorDataset(torch.randn(1280, 64), torch.randn(1280, 1))
loader = DataLoader(rows, batch_size=64, num_workers=2, pin_memory=True, multiprocessing_context="fork")
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _epoch in range(4):
    for batch, target in loader:
        loss = nn.functional.mse_loss(model(batch.cuda(non_blocking=True)), target.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
