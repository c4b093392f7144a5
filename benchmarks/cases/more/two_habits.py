"""Two faults at once: anomaly detection, and a log that is rewritten whole in every step."""

import json

import torch
from torch import nn

torch.manual_seed(0)
torch.autograd.set_detect_anomaly(True)
inputs, targets = torch.randn(64, 32), torch.randn(64, 1)
model = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.ReLU())), nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = []

for step in range(500):
    output = model(inputs)
    loss = nn.functional.mse_loss(output, targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history.append({"step": step, "outputs": output.flatten()[:24].tolist()})
    text = json.dumps(history)
