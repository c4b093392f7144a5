# Casts, types and autocast all go back to float32.

# --- given
# setting = "float32"

# --- before
import torch
net = Net().half()
x = torch.zeros(9, dtype=torch.float16)
with torch.autocast("cpu", dtype=torch.bfloat16):
    net(x)

# --- after: compute in float32
import torch
net = Net().float()
x = torch.zeros(9, dtype=torch.float32)
with torch.autocast("cpu", dtype=torch.bfloat16, enabled=False):
    net(x)
