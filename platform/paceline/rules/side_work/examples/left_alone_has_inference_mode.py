# It builds no graph already.

# --- given
# improvements = true

# --- left alone
import torch
@torch.inference_mode()
def check():
    model.eval()
    return model(x)  # <- suspect
