# Gradients are exchanged only in the pass before an update.

# --- given
# evidence.job.replicated.site = "@wrapped"

# --- before
model = DistributedDataParallel(net)  # <- wrapped
for index, x in enumerate(loader):
    loss = model(x).sum()
    loss.backward()  # <- suspect
    if (index + 1) % 4 == 0:
        optimizer.step()  # <- update

# --- after: exchange the gradients once for each update
import contextlib

model = DistributedDataParallel(net)
for index, x in enumerate(loader):
    with contextlib.nullcontext() if (index + 1) % 4 == 0 else model.no_sync():
        loss = model(x).sum()
        loss.backward()
    if (index + 1) % 4 == 0:
        optimizer.step()
