# A tensor that the loop takes slices of is pinned before the loop.

# --- before
import torch
for start in starts:
    x = images[start : start + 9].to(device)  # <- suspect

# --- after: pin the batches, and copy without waiting
import torch
if torch.cuda.is_available():
    images = images.pin_memory()
for start in starts:
    x = images[start : start + 9].to(device, non_blocking=True)
