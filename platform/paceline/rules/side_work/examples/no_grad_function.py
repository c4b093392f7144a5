# A function that evaluates builds no graph.

# --- given
# improvements = true

# --- before
import torch
def check():
    model.eval()
    return model(x)  # <- suspect

# --- after: evaluate under no_grad
import torch
@torch.no_grad()
def check():
    model.eval()
    return model(x)
