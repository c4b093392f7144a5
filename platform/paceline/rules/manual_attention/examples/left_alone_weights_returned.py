# The fused call has no weights to give.

# --- given
# improvements = true

# --- left alone
import torch
def attend(q, k, v, mask):
    weights = (q @ k.mT).softmax(-1)  # <- suspect
    return weights @ v, weights
