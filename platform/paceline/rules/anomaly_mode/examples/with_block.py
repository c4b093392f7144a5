# The block is unwrapped, and the text of its strings stays as it is.

# --- given
# setting = true

# --- before
with torch.autograd.detect_anomaly():  # <- suspect
    note = """first
    second"""
    loss.backward()

# --- after: turn anomaly detection off
note = """first
    second"""
loss.backward()
