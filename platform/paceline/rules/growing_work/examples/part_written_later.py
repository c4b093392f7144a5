# A join copies, so a part that is written to later is cloned.

# --- before
import torch
for step in range(9):
    output = model(x)
    optimizer.step()  # <- update
    kept = torch.cat((kept, weight.data), dim=1)  # <- suspect

# --- after: collect the parts in a list, and join them once
import torch
kept_parts = [kept]
for step in range(9):
    output = model(x)
    optimizer.step()
    kept_parts.append(weight.data.clone())
kept = torch.cat(kept_parts, dim=1)
