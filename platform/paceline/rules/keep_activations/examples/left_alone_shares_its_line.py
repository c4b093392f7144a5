# Removing the line would remove the other statement too.

# --- given
# setting = true

# --- left alone
model.gradient_checkpointing_enable(); model.enable_input_require_grads()
train(model)
