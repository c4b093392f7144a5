# A trainer's argument is changed.

# --- given
# setting = false

# --- before
trainer = Trainer(benchmark=True)

# --- after: pass benchmark=False
trainer = Trainer(benchmark=False)
