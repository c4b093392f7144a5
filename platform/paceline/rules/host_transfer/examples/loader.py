# Batches are pinned by their loader. A change of type is no upload.

# --- before
loader = DataLoader(data)  # <- loader
for x, y in loader:
    x, y = x.to(device), y.cuda().to(torch.half)  # <- suspect

# --- after: pin the batches, and copy without waiting
loader = DataLoader(data, pin_memory=True)
for x, y in loader:
    x, y = x.to(device, non_blocking=True), y.cuda(non_blocking=True).to(torch.half)
