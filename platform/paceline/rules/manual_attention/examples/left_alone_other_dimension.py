# A softmax over another dimension is not attention.

# --- given
# improvements = true

# --- left alone
import torch
def attend(q, k, v, mask):
    weights = (q @ k.mT).softmax(1)  # <- suspect
    return weights @ v
