# The fused call scales by default, so it is told not to.

# --- given
# improvements = true

# --- before
import torch
def attend(q, k, v, mask):
    weights = (q @ k.mT).softmax(-1)  # <- suspect
    return weights @ v

# --- after: call scaled_dot_product_attention
import torch
def attend(q, k, v, mask):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=1.0)
