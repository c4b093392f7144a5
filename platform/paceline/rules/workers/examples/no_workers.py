# The arguments that need workers go too.

# --- given
# setting = 0

# --- before
loader = DataLoader(data, num_workers=2, persistent_workers=True)  # <- loader

# --- after: pass num_workers=0
loader = DataLoader(data, num_workers=0)
