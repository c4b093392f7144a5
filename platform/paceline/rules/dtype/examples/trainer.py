# A trainer's arguments are changed.

# --- given
# setting = "float32"

# --- before
trainer = Trainer(precision="16-mixed")
options = TrainingArguments(bf16=True)

# --- after: pass precision=32
trainer = Trainer(precision=32)
options = TrainingArguments(bf16=True)

# --- after: pass bf16=False
trainer = Trainer(precision="16-mixed")
options = TrainingArguments(bf16=False)
