# Scale, mask, softmax and dropout all become arguments of the fused call.

# --- given
# improvements = true

# --- before
import math
import torch.nn.functional as F
def forward(self, q, k, v, mask):
    att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
    att = att.masked_fill(mask == 0, float("-inf"))
    att = F.softmax(att, dim=-1)  # <- suspect
    att = self.drop(att)
    return att @ v

# --- after: call scaled_dot_product_attention
import math
import torch.nn.functional as F
def forward(self, q, k, v, mask):
    return F.scaled_dot_product_attention(
        q,
        k,
        v,
        attn_mask=mask != 0,
        dropout_p=self.drop.p if self.drop.training else 0.0,
        scale=1.0 / math.sqrt(k.size(-1)),
    )
