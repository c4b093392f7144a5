# The loop may call a function that needs the joined tensor.

# --- left alone
import torch
def report():
    return kept
for step in range(9):
    output = model(x)
    optimizer.step()  # <- update
    kept = torch.cat((kept, output.detach()), dim=1)  # <- suspect
