# This CPU would only emulate bfloat16.

# --- given
# improvements = true
# evidence.recording.effect.dtype = "float32"
# evidence.recording.info.machine.cpu_types = []

# --- left alone
import torch
for x in loader:
    loss = net(x)  # <- suspect
    loss.backward()
    optimizer.step()  # <- update
