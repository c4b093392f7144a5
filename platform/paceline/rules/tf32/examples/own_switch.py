# The script's own assignment is changed.

# --- given
# setting = true

# --- before
torch.backends.cuda.matmul.allow_tf32 = False

# --- after: let float32 products use TF32
torch.backends.cuda.matmul.allow_tf32 = True
