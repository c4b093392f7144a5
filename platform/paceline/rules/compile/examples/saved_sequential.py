# A wrapper would change the keys of the checkpoint, so there is none.

# --- given
# setting = true

# --- before
import torch
net = nn.Sequential(first, second)
optimizer = torch.optim.SGD(net.parameters())  # <- optimizer
torch.save(net.state_dict(), path)

# --- after: compile the model
import torch
net = nn.Sequential(first, second)
net.compile()
optimizer = torch.optim.SGD(net.parameters())
torch.save(net.state_dict(), path)
