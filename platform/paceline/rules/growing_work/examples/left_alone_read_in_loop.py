# The loop needs the joined tensor.

# --- left alone
import torch
for step in range(9):
    output = model(x)
    optimizer.step()  # <- update
    kept = torch.cat((kept, output.detach()), dim=1)  # <- suspect
    print(kept.mean())
