# The loader gets the argument.

# --- given
# setting = true

# --- before
loader = DataLoader(data, batch_size=64)  # <- loader

# --- after: pass pin_memory=True
loader = DataLoader(data, batch_size=64, pin_memory=True)
