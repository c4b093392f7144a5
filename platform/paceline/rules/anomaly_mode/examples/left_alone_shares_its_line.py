# Removing the line would remove the other statement too.

# --- given
# setting = true

# --- left alone
seed(); torch.autograd.set_detect_anomaly(True)  # <- suspect
train(model)
