# Automatic collections are made rarer, and spared what the set-up has made.

# --- given
# setting = true

# --- before
import torch

records = load()
for step in range(9):
    optimizer.step()  # <- update

# --- after: quiet the collector
import gc

import torch

records = load()
gc.freeze()  # spare the collector what the set-up has made
gc.set_threshold(50_000, 20, 100)
for step in range(9):
    optimizer.step()
