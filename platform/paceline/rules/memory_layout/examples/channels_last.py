# The weights are converted. view() cannot flatten in that layout, so it becomes reshape().

# --- given
# setting = true

# --- before
import torch
def forward(x):
    return x.view(len(x), -1)
optimizer = torch.optim.SGD(net.parameters())  # <- optimizer

# --- after: put the channels last
import torch
def forward(x):
    return x.reshape(len(x), -1)
net.to(memory_format=torch.channels_last)
optimizer = torch.optim.SGD(net.parameters())
