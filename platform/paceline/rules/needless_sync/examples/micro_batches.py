# With an inner loop, gradients are exchanged in its last iteration.

# --- given
# evidence.job.replicated.site = "@wrapped"

# --- before
model = DistributedDataParallel(net)  # <- wrapped
for step in range(steps):
    for micro in range(accumulation):
        loss = model(get_batch()).sum()
        loss.backward()  # <- suspect
    optimizer.step()  # <- update

# --- after: exchange the gradients once for each update
import contextlib

model = DistributedDataParallel(net)
for step in range(steps):
    for micro in range(accumulation):
        with contextlib.nullcontext() if micro == accumulation - 1 else model.no_sync():
            loss = model(get_batch()).sum()
            loss.backward()
    optimizer.step()
