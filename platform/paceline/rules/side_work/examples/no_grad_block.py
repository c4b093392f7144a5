# In the training loop, the statements between eval() and train() build no graph.

# --- given
# improvements = true

# --- before
import torch
for step in range(9):
    optimizer.step()  # <- update
    model.eval()
    value = model(x).mean()  # <- suspect
    model.train()

# --- after: evaluate under no_grad
import torch
for step in range(9):
    optimizer.step()
    model.eval()
    with torch.no_grad():
        value = model(x).mean()
    model.train()
