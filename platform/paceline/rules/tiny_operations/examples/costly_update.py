# An update that takes much of the step is offered both of torch's faster forms.

# --- given
# improvements = true
# row.passes.optimizer = 7.0
# evidence.owners.trained.optimizer = "Adam"

# --- before
import torch
optimizer = torch.optim.Adam(net.parameters())  # <- optimizer
optimizer.step()  # <- suspect, update

# --- after: pass fused=True
import torch
optimizer = torch.optim.Adam(net.parameters(), fused=True)
optimizer.step()

# --- after: pass foreach=True
import torch
optimizer = torch.optim.Adam(net.parameters(), foreach=True)
optimizer.step()
