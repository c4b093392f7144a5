# The fused call cannot change the weights after the softmax.

# --- given
# improvements = true

# --- left alone
import torch
def attend(q, k, v, mask):
    weights = (q @ k.mT).softmax(-1)  # <- suspect
    weights = weights * mask
    return weights @ v
