# A float32 training that is bound by arithmetic is offered autocast.

# --- given
# improvements = true
# evidence.recording.effect.dtype = "float32"
# evidence.recording.info.machine.cpu_types = ["bfloat16"]

# --- before
import torch
for x in loader:
    loss = net(x)  # <- suspect
    loss.backward()
    optimizer.step()  # <- update

# --- after: compute the forward pass in bfloat16
import torch
for x in loader:
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = net(x)
    loss.backward()
    optimizer.step()
