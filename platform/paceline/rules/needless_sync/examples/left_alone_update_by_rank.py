# The ranks would disagree on when to exchange.

# --- given
# evidence.job.replicated.site = "@wrapped"

# --- left alone
model = DistributedDataParallel(net)  # <- wrapped
for index, x in enumerate(loader):
    loss = model(x).sum()
    loss.backward()  # <- suspect
    if rank == 0:
        optimizer.step()  # <- update
