# The call that turns checkpointing on is removed.

# --- given
# setting = true

# --- before
model.gradient_checkpointing_enable()
train(model)

# --- after: turn gradient checkpointing off
train(model)
