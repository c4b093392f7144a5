# A trainer's argument is changed.

# --- given
# setting = true

# --- before
options = TrainingArguments(gradient_checkpointing=True)

# --- after: pass gradient_checkpointing=False
options = TrainingArguments(gradient_checkpointing=False)
