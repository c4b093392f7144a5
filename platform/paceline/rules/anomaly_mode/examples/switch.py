# A call that turns it on for the whole script is removed.

# --- given
# setting = true

# --- before
torch.autograd.set_detect_anomaly(True)  # <- suspect
train()

# --- after: turn anomaly detection off
train()
