# The script's own compiling is disabled.

# --- given
# setting = false

# --- before
net = torch.compile(net)

# --- after: pass disable=True to torch.compile
net = torch.compile(net, disable=True)
