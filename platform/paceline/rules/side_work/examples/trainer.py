# A trainer's interval is raised to one that divides the run's 100 steps, so that it comes at the end.

# --- given
# via = {module = "transformers.trainer", function = "Trainer._save_checkpoint", part = "saving", control = "@suspect"}

# --- before
options = TrainingArguments(save_steps=5)  # <- suspect

# --- after: save with save_steps=100
options = TrainingArguments(save_steps=100)
