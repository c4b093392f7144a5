# The call goes, with the `if` that it leaves empty and with its import.

# --- given
# setting = true

# --- before
import gc
import os
for step in range(9):
    optimizer.step()  # <- update
    if step % 2:
        gc.collect()  # <- suspect

# --- after: remove gc.collect()
import os
for step in range(9):
    optimizer.step()
