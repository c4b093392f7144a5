# Removing the line would remove the other statement too.

# --- given
# setting = true

# --- left alone
os.environ["CUDA_LAUNCH_BLOCKING"] = "1"; seed()  # <- suspect
train(model)
