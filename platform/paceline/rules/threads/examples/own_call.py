# The constant behind the script's own call is changed.

# --- given
# setting = 1

# --- before
THREADS = 8
torch.set_num_threads(THREADS)

# --- after: use 1 thread
THREADS = 1
torch.set_num_threads(THREADS)
