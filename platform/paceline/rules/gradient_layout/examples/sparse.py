# A large table gets sparse gradients.

# --- given
# setting = "sparse"

# --- before
table = nn.Embedding(1_000_000, 64)  # <- suspect

# --- after: pass sparse=True
table = nn.Embedding(1_000_000, 64, sparse=True)
