"""A recurrent net that keeps its hidden state from one chunk of a sequence to the next."""

import torch
from torch import nn


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(8, 32), nn.Linear(32, 1)
        self.state = torch.zeros(16, 32)

    def forward(self, chunk):
        self.state = torch.tanh(self.embed(chunk) + 0.9 * self.state)
        return self.head(self.state)


torch.manual_seed(0)
model = Reader()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(300):
    chunk = torch.randn(16, 8)
    loss = (model(chunk) - chunk[:, :1]).square().mean()
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    optimizer.step()
