# The batch size may be given by position.

# --- given
# setting = 128

# --- before
loader = DataLoader(data, 32, shuffle=True)  # <- loader

# --- after: pass batch_size=128
loader = DataLoader(data, 128, shuffle=True)
