# The call is removed.

# --- given
# setting = true

# --- before
for batch in loader:
    train(batch)
    torch.cuda.empty_cache()  # <- suspect

# --- after: remove empty_cache()
for batch in loader:
    train(batch)
