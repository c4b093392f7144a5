# The loader keeps its workers.

# --- given
# setting = true

# --- before
loader = DataLoader(data, num_workers=4)  # <- loader

# --- after: pass persistent_workers=True
loader = DataLoader(data, num_workers=4, persistent_workers=True)
