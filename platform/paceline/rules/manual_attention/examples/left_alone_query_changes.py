# The fused call would read the query too late.

# --- given
# improvements = true

# --- left alone
import torch
def attend(q, k, v, mask):
    weights = (q @ k.mT).softmax(-1)  # <- suspect
    q = q * 2
    return weights @ v
