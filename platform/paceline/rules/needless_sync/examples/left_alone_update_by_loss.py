# The loss differs between ranks, and is not known before the forward pass.

# --- given
# evidence.job.replicated.site = "@wrapped"

# --- left alone
model = DistributedDataParallel(net)  # <- wrapped
for index, x in enumerate(loader):
    loss = model(x).sum()
    loss.backward()  # <- suspect
    if loss > 1:
        optimizer.step()  # <- update
