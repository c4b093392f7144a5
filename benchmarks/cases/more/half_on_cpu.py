"""Mixed precision from a GPU tutorial, run on a CPU."""

import torch
from torch import nn

torch.manual_seed(0)
inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(120):
    with torch.autocast("cpu", dtype=torch.float16):
        loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
