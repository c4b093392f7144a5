# A module is compiled in place, so that its checkpoints keep their keys.

# --- given
# setting = true

# --- before
net = Net()
optimizer = torch.optim.SGD(net.parameters())  # <- optimizer

# --- after: compile the model
net = Net()
net.compile()
optimizer = torch.optim.SGD(net.parameters())
