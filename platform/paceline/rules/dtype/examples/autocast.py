# The forward pass is found although the update stands in a block of its own.

# --- given
# setting = "bfloat16"
# evidence.recording.effect.device = "cuda:0"

# --- before
import torch
for x, y in loader:
    x = x.flatten(1)
    output = net(x)
    loss = criterion(output, y)
    loss.backward()
    if is_due:
        optimizer.step()  # <- update

# --- after: compute the forward pass in bfloat16
import torch
for x, y in loader:
    x = x.flatten(1)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        output = net(x)
        loss = criterion(output, y)
    loss.backward()
    if is_due:
        optimizer.step()
