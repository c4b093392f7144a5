# A line that is only known to be costly gets the edits that go by syntax.

# --- before
import torch
for step in range(9):
    basis = torch.linalg.inv(gram)  # <- suspect
    optimizer.step()  # <- update

# --- after: compute it once, before the loop
import torch
basis = torch.linalg.inv(gram)
for step in range(9):
    optimizer.step()
