# The value is changed in the constant that holds it.

# --- given
# setting = 4

# --- before
WORKERS = 2
loader = DataLoader(data, num_workers=WORKERS)  # <- loader

# --- after: pass num_workers=4
WORKERS = 4
loader = DataLoader(data, num_workers=WORKERS)
