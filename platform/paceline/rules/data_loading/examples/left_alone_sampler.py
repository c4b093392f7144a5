# The class that would replace the loader has no sampler.

# --- given
# setting = true

# --- left alone
loader = DataLoader(data, batch_size=64, sampler=weighted)  # <- loader
