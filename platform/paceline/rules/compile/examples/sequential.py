# Compiling torch's own Sequential in place does nothing, so it is wrapped.

# --- given
# setting = "reduce-overhead"

# --- before
import torch
net = nn.Sequential(first, second)
optimizer = torch.optim.SGD(net.parameters())  # <- optimizer

# --- after: compile the model with mode="reduce-overhead"
import torch
net = nn.Sequential(first, second)
net = torch.compile(net, mode="reduce-overhead")
optimizer = torch.optim.SGD(net.parameters())
