# The parts are collected in a list, and joined after the loop.

# --- before
import torch
for step in range(9):
    output = model(x)
    optimizer.step()  # <- update
    kept = torch.cat((kept, output.detach()), dim=1)  # <- suspect

# --- after: collect the parts in a list, and join them once
import torch
kept_parts = [kept]
for step in range(9):
    output = model(x)
    optimizer.step()
    kept_parts.append(output.detach())
kept = torch.cat(kept_parts, dim=1)
